"""The manual is right: its examples run and print what it shows, and its lists are current."""

import re

import pytest
from cyclopts import CycloptsError

from glmfmri.cli import COMMANDS
from glmfmri.cli.app import make_app
from tools.manual import examples, options
from tools.manual.examples import EXAMPLE_STUDY, PAGES, ROOT, RUNNABLE, agrees, blocks_of, refreshed

FIRST_RESULT = ROOT / "docs/start/first-result.md"  # it needs real data, and has a test of its own
WITH_EXAMPLES = [
    page
    for page in PAGES
    if page not in (EXAMPLE_STUDY, FIRST_RESULT)
    and any(block.kind in RUNNABLE for block in blocks_of(page))
]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def assert_shows_what_it_prints(page, folder):
    for block, printed in examples.run_page(page, folder):
        current = refreshed(block.text, printed)
        assert block.text.strip(), "An output is empty. Run make examples."
        assert agrees(block.text, current), f"Run make examples. It now prints:\n{current}"


@pytest.fixture(scope="module")
def example_study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example-study")
    assert_shows_what_it_prints(EXAMPLE_STUDY, folder)
    return folder


@pytest.mark.long
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=name_of)
def test_examples_run_and_print_what_is_shown(page, example_study, tmp_path):
    examples.copy_study(example_study, tmp_path)
    assert_shows_what_it_prints(page, tmp_path)


@pytest.mark.parametrize(
    ("shown", "printed", "is_right"),
    [
        ("z 4.31\n", "z   4.33\n", True),
        ("z 4.31\n", "z 5.31\n", False),
        ("z 4.31\n", "z -4.31\n", False),
        ("z 4.31\n", "t 4.31\n", False),
        ("12 subjects\n", "11 subjects\n", False),
        ("p 1.2e-05\n", "p 1.2e-03\n", False),
        ("In 3.1 s: done\n", "In 9.4 s: done\n", True),
        ("a\n", "a\nb\n", False),
        ("...\nb 2\n...\n", "b 1\nb 2\nc\n", True),
        ("...\nb 7\n...\n", "b 1\nb 2\nc\n", False),
        ("a\nc\n", "a\nb\nc\n", False),
    ],
)
def test_an_output_is_accepted_only_if_it_quotes_the_run(shown, printed, is_right):
    assert agrees(shown, refreshed(shown, printed)) == is_right


def test_commands_that_cannot_run_here_are_still_well_formed():
    blocks = [block for page in PAGES for block in blocks_of(page) if block.kind == "bash"]
    lines = re.findall(r"^glmfmri .*", "".join(b.text for b in blocks).replace("\\\n", " "), re.M)
    assert lines
    app, refused = make_app(COMMANDS), {}
    for _, *words in examples.commands_in("\n".join(lines)):
        try:
            app.parse_args(words, exit_on_error=False, print_error=False)
        except CycloptsError as error:
            refused[" ".join(words)] = str(error)
    assert refused == {}


def test_the_lists_of_options_are_current():
    pages = options.pages()
    outdated = [path.name for path, text in pages.items() if path.read_text("utf-8") != text]
    assert outdated == [], "Run make reference."


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("C*.md")], ids=name_of)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
