"""Sphinx's settings. The sources are read from the repository's root, so that a link is the same
on the site as in the repository.
"""

import re
from pathlib import Path

from sphinx.ext.napoleon import Config, NumpyDocstring

from glmfmri import __version__

project, release = "glmfmri", __version__
root_doc = "docs/index"
include_patterns = ["docs/**", "CHANGELOG.md", "CONTRIBUTING.md", "data_fetch/README.md"]
exclude_patterns = ["docs/_templates"]
templates_path = [str(Path(__file__).with_name("_templates"))]
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_copybutton",
]
myst_heading_anchors = 4
default_role = "code"
smartquotes = False  # they would turn the -- of a flag into a dash

autosummary_imported_members = True
autosummary_ignore_module_all = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False

html_theme = "pydata_sphinx_theme"
html_title = "glmfmri"
html_static_path = ["_static"]
html_css_files = ["style.css"]
html_show_sourcelink = html_show_copyright = False
html_show_search_summary = False  # summaries are fetched, which a browser refuses for plain files
html_theme_options = {"header_links_before_dropdown": 6, "navbar_align": "left"}


def _as_plain_text(app, what, name, target, options, lines):
    """Docstrings are plain text: *, | and a final _ stand for themselves outside backticks, and
    an indented paragraph, such as an equation, is shown as it is.
    """
    paragraphs = []
    for paragraph in "\n".join(lines).split("\n\n"):
        if paragraph.startswith("    "):
            paragraphs.append(f"::\n\n{paragraph}")
        elif paragraph.startswith(">>>"):
            paragraphs.append(paragraph)
        else:
            parts = re.split(r"(`[^`]+`)", paragraph)
            parts[::2] = [re.sub(r"([*|\\]|_\b)", r"\\\1", part) for part in parts[::2]]
            paragraphs.append("".join(parts))
    # Not told `what` it is, Napoleon does not take an attribute's first words for its type.
    style = Config(napoleon_use_param=False, napoleon_use_ivar=True)
    lines[:] = NumpyDocstring("\n\n".join(paragraphs), style, what="function").lines()


def _is_not_ours(app, what, name, member, skip, options):
    """Methods that come from pydantic or scikit-learn are left to those packages' manuals."""
    home = getattr(member, "__module__", None) or "glmfmri"
    is_foreign_method = what == "class" and callable(member) and not home.startswith("glmfmri")
    return True if is_foreign_method or name.startswith("set_") else None


def setup(app):
    app.connect("autodoc-process-docstring", _as_plain_text)
    app.connect("autodoc-skip-member", _is_not_ours)
