"""From a file's rows of cells to a rectangular table of text."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmfmri.design.cells import claim, copy_name
from glmfmri.errors import InputError, counted, listing
from glmfmri.io.delimited import NUMBER, Line, Sheet, has_number, is_number, standard_name
from glmfmri.notices import Notice

MISSING = frozenset({"", "n/a", "N/A", "N/a", "n/A"})
_has_line_break = re.compile(r"[\r\n]").search
_may_be_thousands = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}").fullmatch
# Text that a spreadsheet or our reader would take for something else, behind any apostrophes.
_needs_guard = re.compile(rf"'*(?:[-+=@#]|(?:[nN]/[aA]|{NUMBER})\Z|.*[\r\n])").match


def guarded(text: str, numbers_too: bool = False) -> str:
    """The text, behind an apostrophe if it would otherwise not be read as text."""
    is_plain_number = is_number(text) and "," not in text and "−" not in text
    return "'" + text if (numbers_too or not is_plain_number) and _needs_guard(text) else text


def unguarded(cell: str) -> str:
    """The text that `guarded` was given."""
    return cell[1:] if cell.startswith("'") and _needs_guard(cell) else cell


def headed_frame(sheet: Sheet, known: Sequence[str] = ()) -> pd.DataFrame:
    """The `text_frame` of a sheet whose first line names the columns."""
    header, *rows = sheet.lines
    cells = header.cells[: header.reach]
    if sheet.separator == " " and cells[0] == "#" and rows and len(rows[0].cells) < len(cells):
        cells = cells[1:]
    cells[0] = cells[0].removeprefix("# ")
    for line in sheet.titles:
        if line.reach == len(cells) and sum(1 for cell in line.cells if is_number(cell)) > 1:
            raise InputError(
                f"{sheet.path}, line {line.number}: data lie above the header, which is on line "
                f"{header.number}. Move the header to the top."
            )
    # A file may have both trial_type and TrialType; the exact name is then the one meant.
    lacking = [name for name in known if name not in cells]
    names = [standard_name(cell, lacking) for cell in map(unguarded, cells)]
    return text_frame(sheet, names, rows)


def text_frame(sheet: Sheet, names: Sequence[str], rows: list[Line], *notices: str) -> pd.DataFrame:
    """The `rows` as strings and NaN, under `names` and indexed by line."""
    for row in rows:
        _check_row(sheet, len(names), row)
    columns = _named_columns(names, rows)
    _use_decimal_points(list(columns.values()), sheet.separator)
    values = np.empty((len(rows), len(columns)), dtype=object)
    for position, cells in enumerate(columns.values()):
        texts = map(unguarded, cells) if "'" in "".join(cells) else cells
        both = zip(cells, texts, strict=True)
        values[:, position] = [np.nan if cell in MISSING else text for cell, text in both]
    index = pd.Index(np.array([row.number for row in rows], np.int64), name="line")
    frame = pd.DataFrame(values, index, list(columns), dtype=object)
    if sheet.titles:
        start = sheet.lines[0].number
        skipped = f"{sheet.path}: the text above line {start} was skipped as a title."
        notices += (Notice("title_skipped", skipped),)
    frame.attrs = {"source": str(sheet.path), "notices": notices}
    return frame


def _named_columns(names: Sequence[str], rows: list[Line]) -> dict[str, list[str]]:
    """Different columns of one name are numbered, so that only the use of that name is an error."""
    versions: dict[str, list[list[str]]] = {}
    for position, name in enumerate(names):
        cells = [row.cells[position] for row in rows]
        # pandas and R write the rows' numbers in a column with no name.
        counts_rows = not name and all(map(str.isdigit, cells)) and len({*cells}) == len(cells)
        if name or (any(cells) and not counts_rows):
            same_name = versions.setdefault(name or claim(f"column_{position + 1}", {*names}), [])
            if cells not in same_name[:1]:
                same_name.append(cells)
    return {
        copy_name(name, number) if len(same_name) > 1 else name: cells
        for name, same_name in versions.items()
        for number, cells in enumerate(same_name, 1)
    }


def _check_row(sheet: Sheet, width: int, row: Line) -> None:
    where = f"{sheet.path}, line {row.number}"
    if _has_line_break("".join(row.cells)):
        for cell in row.cells:
            spans_lines = ("\n" in cell or "\r" in cell) and not cell.startswith("'")
            if spans_lines and cell.count(sheet.separator) >= width - 1:
                raise InputError(
                    f"{where}: a quotation mark opens a cell that runs on over the next rows. "
                    "Close it on its own line, or remove it."
                )
    if len(row.cells) < width or row.reach > width:
        found = min(len(row.cells), max(row.reach, width))
        raise InputError(
            f"{where} has {counted(found, 'cell')} ({listing(row.cells[:found], 6)}) but "
            f"the table has {counted(width, 'column')}. Write n/a for a missing value, "
            "quote a cell that holds the separator, and remove lines that are not data."
        )
    header = sheet.lines[0]
    if width > 1 and row is not header and row.cells == header.cells and not has_number(row):
        raise InputError(f"{where} repeats the header. Give each table a file of its own.")


def _use_decimal_points(columns: list[list[str]], separator: str) -> None:
    """Rewrite, in place, the decimal commas and typographic minus signs in columns of numbers."""
    numeric = []
    for cells in columns:
        if re.search("[,−]", "".join(cells)):
            numbers = [cell for cell in cells if is_number(cell)]
            # Most, not all: the error about a stray word should name that word.
            if 2 * len(numbers) >= sum(cell not in MISSING for cell in cells):
                numeric.append((cells, numbers))
    commas_are_decimal = any(
        "," in cell and not _may_be_thousands(cell) for _, numbers in numeric for cell in numbers
    )
    for cells, numbers in numeric:
        is_mixed = any("." in cell for cell in numbers) and any(map(_may_be_thousands, numbers))
        mark = "." if (commas_are_decimal or separator == ";") and not is_mixed else ","
        cells[:] = [c.replace(",", mark).replace("−", "-") if is_number(c) else c for c in cells]
