"""The generated parts of docs/validation.md: the opening table, and each validation's section."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from validation.rates import NOMINAL, percent

DOCS = Path(__file__).resolve().parents[1] / "docs"
OPENING = "defaults"
OPENING_HEADER = ["Default", "Tried on", "p < 0.05", "p < 0.001", "Any finding", "Details"]


@dataclass(frozen=True)
class Default:
    """A row of the opening table."""

    name: str
    tried_on: str
    rates: Sequence[float]
    """The shares rejected at 5% and at 0.1%, and of studies with a finding. NaN is not measured."""


@dataclass(frozen=True)
class Section:
    """What a validation found."""

    text: str
    """Markdown that starts with a heading."""
    defaults: Sequence[Default]
    missed: Sequence[str]
    """The checks that failed. They are for whoever runs the validation, and not for the page."""


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join([_line(header), "|---" * len(header) + "|", *map(_line, rows)])


def publish(name: str, section: Section, page: Path = DOCS / "validation.md") -> None:
    """Put a section and its rows of the opening table in the place of those that `name` had.

    Other runs may be writing too, so the page is locked, and replaced in one step.
    """
    with FileLock(DOCS.parent / "build/validation.lock"):
        text = page.read_text(encoding="utf-8")
        earlier_rows = _part(text, OPENING).splitlines()
        text = _with_part(text, name, section.text)
        rows = []
        for other in re.findall(r"<!-- begin (\w+) -->\n#", text):
            link = _link(_part(text, other))
            if other == name:
                rows += [_opening_row(default, link) for default in section.defaults]
            else:
                rows += [row for row in earlier_rows if link in row]
        text = _with_part(text, OPENING, "\n".join([markdown_table(OPENING_HEADER, []), *rows]))
        draft = page.with_name(f".{page.name}.draft")
        draft.write_text(text, encoding="utf-8")
        draft.replace(page)


def _line(cells: Iterable[object]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def _opening_row(default: Default, link: str) -> str:
    return _line([default.name, default.tried_on, *map(percent, default.rates, NOMINAL), link])


def _link(section: str) -> str:
    title = section.partition("\n")[0].lstrip("# ")
    anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
    return f"[{title}](#{anchor})"


def _part(text: str, name: str) -> str:
    return text.partition(f"<!-- begin {name} -->")[2].partition(f"<!-- end {name} -->")[0].strip()


def _with_part(text: str, name: str, markdown: str) -> str:
    """A part that the page lacks is added at its end."""
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    part = f"{begin}\n{markdown.strip()}\n{end}"
    text, count = re.subn(f"{begin}.*{end}", lambda _: part, text, flags=re.DOTALL)
    return text if count else f"{text}\n{part}\n"
