"""Cut a text file into rows of cells, and find its separator and its header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from glmfmri.errors import InputError
from glmfmri.io.text import read_table_text

MAX_LINES = 500_000
MAX_CELLS = 5_000_000
NUMBER = r"[-+−]?(?:[0-9]+(?:\.[0-9]*|,[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
is_number = re.compile(NUMBER).fullmatch

_UNIT_OR_SPACING = re.compile(r"[(\[](s|secs?|seconds)[)\]]$|[\s_.#-]")
_SEPARATORS = "\t;, "
_NO_SEPARATOR = "\0"
_SAMPLE_ROWS = 60
_SAMPLE_CHARACTERS = 1_000_000


class Line(NamedTuple):
    """A row that is not empty: the 1-based line where it starts, and its stripped cells."""

    number: int
    cells: list[str]

    @property
    def reach(self) -> int:
        """The number of cells up to the last filled one."""
        reach = len(self.cells)
        while not self.cells[reach - 1]:
            reach -= 1
        return reach


class Sheet(NamedTuple):
    """A file's `lines` from the header on (if it has one), and the `titles` above them."""

    path: Path
    separator: str
    titles: list[Line]
    lines: list[Line]


def read_sheet(path: Path, known: Sequence[str] = (), stray_quotes: bool = False) -> Sheet:
    """Read a file. A line that holds some of the `known` column names is taken for its header."""
    text = read_table_text(path)
    if max(map(text.count, "\r\n")) > MAX_LINES:
        raise InputError(f"{path} has over {MAX_LINES:,} lines. Is it the right file?")
    too_many_cells = InputError(f"{path} has over {MAX_CELLS:,} cells. Is it the right file?")
    if max(map(text.count, "\t;,")) > MAX_CELLS:
        raise too_many_cells
    if stray_quotes:
        text = _with_stray_quotes_as_text(text)
    samples = {mark: _sample(path, text, mark) for mark in _SEPARATORS}
    separator, start = _by_known_names(samples, known) or _by_shape(samples)
    lines, size = [], 0
    for line in _lines(path, text, separator):
        lines.append(line)
        size += len(line.cells)
        if size > MAX_CELLS:
            raise too_many_cells
    if not lines:
        raise InputError(f"{path} is empty. A table needs at least a line of column names.")
    return Sheet(path, separator, lines[:start], lines[start:])


def standard_name(cell: str, known: Sequence[str]) -> str:
    """The known name that a header cell spells, as `Trial Type` or `Onset (s)` do, or the cell."""
    bare = _UNIT_OR_SPACING.sub("", cell.lower())
    return next((name for name in known if name.lower().replace("_", "") == bare), cell)


def is_data(line: Line) -> bool:
    """Whether a line holds numbers and nothing that could name a column."""
    cells = [cell for cell in line.cells if cell.lower() not in ("", "n/a", "nan")]
    return bool(cells) and all(map(is_number, cells))


def has_number(line: Line) -> bool:
    return any(map(is_number, line.cells))


def _with_stray_quotes_as_text(text: str) -> str:
    """Where each line is a full tab-separated row, an unclosed quote is part of its cell.

    Such a cell may be the first word of a quotation in a reading task.
    """
    rows = [line for line in re.split("[\r\n]", text) if line.strip()]
    if '"' not in text or len({row.count("\t") for row in rows}) > 1 or "\t" not in rows[0]:
        return text
    return re.sub(r'(?<![^\t\r\n])"([^"\t\r\n]*)(?![^\t\r\n])', r'"""\1"', text)


def _lines(path: Path, text: str, separator: str) -> Iterator[Line]:
    source: Iterator[str] = io.StringIO(text, newline="")
    if separator == " ":
        source = (line.replace("\t", " ").strip() + "\n" for line in source)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    number = 1
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            if any(cells):
                yield Line(number, cells)
            number = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {number}: a line or quoted cell is too long. "
            "Look for a quotation mark that is never closed."
        ) from None


def _sample(path: Path, text: str, separator: str) -> list[Line]:
    """The first rows. A wrong separator can make an endless cell, which only ends the sample."""
    lines: list[Line] = []
    with suppress(InputError):
        lines.extend(islice(_lines(path, text[:_SAMPLE_CHARACTERS], separator), _SAMPLE_ROWS))
    return lines


def _by_known_names(samples: dict[str, list[Line]], known: Sequence[str]) -> tuple[str, int] | None:
    """The separator and header position that show the most known names."""
    if not known:
        return None
    most, best = 0, None
    for separator, lines in samples.items():
        for position, line in enumerate(lines):
            if has_number(line) and best and best[0] == separator:
                continue
            found = len({standard_name(cell, known) for cell in line.cells} & set(known))
            # Prose splits at spaces too, so one word is no evidence of a header.
            needed = 2 if separator == " " or position > 0 else 1
            is_better = found > most and (separator != " " or most < 2)
            follows_prose = separator == " " and best and best[0] == " " and found >= most
            if found >= needed and (
                is_better or (follows_prose and not any(map(has_number, lines[1:position])))
            ):
                most, best = found, (separator, position)
    return best


def _by_shape(samples: dict[str, list[Line]]) -> tuple[str, int]:
    """The separator under which most rows agree in width. Spaces are the last resort."""
    most, best = 0, None
    for separator, lines in samples.items():
        if separator == "," and 2 * _count_rows_of_numbers(samples[" "]) >= len(lines):
            continue  # the commas of "0,5 1,5" are decimal
        start = _count_comments(lines)
        widths = Counter(len(line.cells) for line in lines[start:])
        width = max(widths, key=lambda width: (widths[width], width), default=0)
        if width < 2 or widths[width] <= most or (separator == " " and best):
            continue
        if (titles := _count_titles(lines[start:], width, separator)) is not None:
            most, best = widths[width], (separator, start + titles)
            if separator == "\t" and len(widths) == 1:
                break
    return best or (_NO_SEPARATOR, _count_comments(samples["\t"]))


def _count_rows_of_numbers(lines: list[Line]) -> int:
    return sum(len(line.cells) > 1 and is_data(line) for line in lines)


def _count_comments(lines: list[Line]) -> int:
    """Leading lines that start with #, bar a last one that names the columns, as NumPy's does."""
    count = next((k for k, line in enumerate(lines) if not line.cells[0].startswith("#")), 0)
    if count and has_number(lines[count]):
        last, width = lines[count - 1].cells, len(lines[count].cells)
        if len(last) == width or (last[0] == "#" and len(last) == width + 1):
            return count - 1
    return count


def _count_titles(lines: list[Line], width: int, separator: str) -> int | None:
    """How many lines lie above the header; None if there is no header under this separator."""
    width = min(width, max(line.reach for line in lines))
    for position, line in enumerate(lines):
        if separator == " ":
            is_title = 1 < line.reach != width
        else:
            is_title = line.reach < width and line.reach <= max(1, width // 2)
        if is_data(line) or not is_title:
            if position and has_number(line):
                # What looked like a title was the header, of one column or of too few.
                return 0 if lines[0].reach > 1 else None
            return None if line.reach < 2 and separator == " " else position
    return 0
