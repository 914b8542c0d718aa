"""The manual is right: its Python runs, its commands parse and its model files load."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
from cyclopts import CycloptsError

import glmfmri as gf
from glmfmri.cli import COMMANDS
from glmfmri.cli.app import make_app

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)
    return [text for kind, text in found if kind == language]


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("python")
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for example in blocks(page, "python"):
        exec(compile(example, str(page), "exec"), namespace)


def test_commands_parse():
    scripts = "".join(block for page in PAGES for block in blocks(page, "sh"))
    lines = re.findall(r"^glmfmri (.*)", scripts.replace("\\\n", " "), re.M)
    assert len(lines) > 30
    app, refused = make_app(COMMANDS), {}
    for line in lines:
        try:
            app.parse_args(shlex.split(line, comments=True), exit_on_error=False, print_error=False)
        except CycloptsError as error:
            refused[line] = str(error)
    assert refused == {}


@pages_with("toml")
def test_model_files_load(page, tmp_path):
    for text in blocks(page, "toml"):
        (tmp_path / "model.toml").write_text(text, encoding="utf-8")
        gf.read_model_file(tmp_path / "model.toml")


def test_the_whole_study_is_the_one_whose_results_are_tested():
    (shown,) = blocks(ROOT / "docs/study.md", "toml")
    assert tomllib.loads(shown) == tomllib.loads((ROOT / "pipelines/stop_signal.toml").read_text())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
