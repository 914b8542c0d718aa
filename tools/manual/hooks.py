"""MkDocs's hooks, which add to the site what the plain pages in docs/ leave out.

A line such as `<!-- options: confounds -->` becomes that table's options, and a link to a model
file or script in pipelines/ leads to a page that shows it. Commands and the API get a page each.
"""

import json
import posixpath
import re
from pathlib import Path

from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File

from glmfmri.cli import COMMANDS
from glmfmri.study.tables import OPTION_TABLES
from tools.manual.api import api_pages
from tools.manual.options import command_page, model_file_table

ROOT = Path(__file__).parents[2]
BESIDE_DOCS = ["CHANGELOG.md", "CONTRIBUTING.md", "data_fetch/README.md"]
OPTIONS = re.compile(r"<!-- options: (\w+) -->")
LINK = re.compile(r"(?<=\]\()(?!https?:|#)[^)#]+")

_generated: dict[str, str] = {}


def on_config(config):
    """Write the generated pages, and list them in the navigation."""
    commands = {name: f"commands/{name}.md" for name in COMMANDS}
    _generated.update({path: command_page(name) for name, path in commands.items()})
    api = {}
    for title, text in api_pages().items():
        api[title] = f"api/{title.lower().replace(' ', '-')}.md"
        _generated[api[title]] = text
    (reference,) = [tab["Reference"] for tab in config.nav if "Reference" in tab]
    reference[-2:] = [
        {title: [{name: path} for name, path in pages.items()]}
        for title, pages in {"Python API": api, "Commands": commands}.items()
    ]
    for name in BESIDE_DOCS:
        _generated[name] = (ROOT / name).read_text(encoding="utf-8")
    for path in [*ROOT.glob("pipelines/*.toml"), *ROOT.glob("pipelines/*.py")]:
        source = f"```{path.suffix[1:]}\n{path.read_text(encoding='utf-8')}```"
        _generated[f"pipelines/{path.name}.md"] = f"# pipelines/{path.name}\n\n{source}"
    for path in ROOT.glob("docs/*.ipynb"):
        _generated[f"{path.name}.md"] = _notebook_page(path)


def on_files(files, config):
    for path, text in _generated.items():
        files.append(File.generated(config, path, content=text))
    return files


def on_page_markdown(markdown, page, config, files):
    name = page.file.src_uri
    if name == "model-file.md" and (missing := {*OPTION_TABLES} - {*OPTIONS.findall(markdown)}):
        raise PluginError(f"{name} needs a line <!-- options: {min(missing)} -->.")
    if name in _generated:  # a search should lead to the written pages first
        page.meta["search"] = {"boost": 0.3}
    if name == "reference.md":
        markdown = re.sub(r"\| (`glmfmri ([\w-]+)[^`]*`)", r"| [\1](commands/\2.md)", markdown)
    markdown = OPTIONS.sub(lambda match: model_file_table(match[1]), markdown)
    return LINK.sub(lambda match: _on_site(match[0], name), markdown)


def _on_site(target: str, page: str) -> str:
    """A link that is right in the repository, as it must be on the site, whose root is docs/."""
    folder = posixpath.dirname(page)
    source = folder if page in BESIDE_DOCS else posixpath.join("docs", folder)
    path = posixpath.normpath(posixpath.join(source, target)).removeprefix("docs/")
    return posixpath.relpath(f"{path}.md" if f"{path}.md" in _generated else path, folder or ".")


def _notebook_page(path: Path) -> str:
    """A notebook's text and code, with a link to the file itself."""
    parts = []
    for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]:
        text = "".join(cell["source"])
        parts.append(f"```py\n{text}\n```" if cell["cell_type"] == "code" else text)
    parts.insert(1, f'<a href="{path.name}" download>Download the notebook</a> to run it.')
    return "\n\n".join(parts)
