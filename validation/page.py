"""The generated parts of docs/validation.md."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    top, *body = ("| " + " | ".join(map(str, line)) + " |" for line in (header, *rows))
    return "\n".join([top, "|---" * len(header) + "|", *body])


def write_section(name: str, markdown: str, page: Path = DOCS / "validation.md") -> None:
    """Replace the section that `name` wrote last time, or else add it at the end."""
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    section = f"{begin}\n{markdown.strip()}\n{end}"
    text = page.read_text(encoding="utf-8")
    text, found = re.subn(f"{begin}.*{end}", lambda _: section, text, flags=re.DOTALL)
    page.write_text(text if found else f"{text}\n{section}\n", encoding="utf-8")
