"""The one reader of users' tables, and the writer of ours."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from glmfmri.errors import InputError, listing
from glmfmri.io.delimited import (
    NUMBER,
    Line,
    Sheet,
    has_number,
    is_data,
    is_number,
    read_sheet,
    standard_name,
)

EVENT_COLUMNS = ("onset", "duration", "trial_type")

_PARADIGM_COLUMNS = ("session", "trial_type", "onset", "duration", "amplitude")
_MISSING = frozenset({"", "n/a", "N/A", "N/a", "n/A"})
_MISSING_NUMBERS = frozenset({"nan", "na"})  # as MATLAB, NumPy and R write them
_may_be_thousands = re.compile(r"[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}").fullmatch
# Text that a spreadsheet or our reader would take for something else, behind any apostrophes.
_needs_guard = re.compile(rf"'*(?:[-+=@#]|(?:[nN]/[aA]|{NUMBER})\Z|.*[\r\n])").match


def read_table(path: str | os.PathLike[str], known: Sequence[str] = ()) -> pd.DataFrame:
    """Read a table with a header. Each cell is a stripped string, or NaN for `n/a` or nothing.

    The file is UTF-8 text of at most 100 MB and ten million cells, separated by tabs, semicolons,
    commas or spaces. Empty rows, titles above the header, trailing separators and an unnamed
    column of row numbers are left out. `NA`, `None` and `null` stay text. In columns of numbers,
    decimal commas become points, unless they may all be thousands separators, as in `1,250`.
    A repeated column name, or a row of another length than the header, is an error.

    Headers that spell one of the `known` names in another case or spacing are given that name.
    The index holds 1-based line numbers; `.attrs` holds "source" (the path) and "notices".
    """
    sheet = read_sheet(Path(path), known)
    if is_data(sheet.lines[0]):
        raise InputError(f"{path} has no header. Add a first line that names each column.")
    return _headed_frame(sheet, known)


def read_events(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read an events table as `read_table` does, with BIDS's column names in any letter case.

    The only file that needs no header is a one-session PyHRF paradigm, whose columns are session,
    name, onset, duration and perhaps amplitude.
    """
    sheet = read_sheet(Path(path), EVENT_COLUMNS)
    first = sheet.lines[0]
    is_named = any(standard_name(cell, EVENT_COLUMNS) in EVENT_COLUMNS for cell in first.cells)
    if not is_named and has_number(first):
        return _paradigm(sheet)
    events = _headed_frame(sheet, EVENT_COLUMNS)
    for name in events.columns.intersection(["onset", "duration"]):
        for line, cell in events[name].dropna().items():
            if "," in cell and is_number(cell):
                raise _not_a_number(sheet.path, line, name, cell)
    return events


def read_confounds(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read a table of numbers, a row per volume, as float64; `n/a`, `NaN` and `NA` are missing.

    The rules are `read_table`'s. With no header, the columns are confound_1, confound_2 and so on.
    """
    sheet = read_sheet(Path(path))
    first = sheet.lines[0]
    fractions = [cell for cell in first.cells if is_number(cell) and not cell.isdigit()]
    is_blank = all(cell in _MISSING or cell.lower() in _MISSING_NUMBERS for cell in first.cells)
    if not is_blank and not is_data(first) and 2 * len(fractions) < first.reach:
        table = _headed_frame(sheet)
    elif sheet.separator == "," and all(is_number(",".join(line.cells)) for line in sheet.lines):
        raise InputError(
            f"{path}, line {first.number}: {','.join(first.cells)!r} may be one number or two. "
            "Add a first line that names each column."
        )
    else:
        width = max(line.reach for line in sheet.lines[:2])
        table = _frame(sheet, [f"confound_{k + 1}" for k in range(width)], sheet.lines)
    cells = table.to_numpy()
    values = np.empty(cells.shape)
    for row, line in enumerate(table.index):
        values[row] = [
            _number(sheet.path, line, name, cell)
            for name, cell in zip(table.columns.tolist(), cells[row], strict=True)
        ]
    confounds = pd.DataFrame(values, table.index, table.columns)
    confounds.attrs = table.attrs
    return confounds


def format_table(frame: pd.DataFrame) -> str:
    """A table as tab-separated text, without its index, with `n/a` and numbers in full precision.

    Text that a spreadsheet would run as a formula, or that would read back as something else,
    gets a leading apostrophe, which `read_table` takes off. Spaces around text are not kept.
    """
    names = [str(name).strip() for name in frame.columns]
    looks_like_data = is_data(Line(1, names))
    rows = [[_guarded(name, numbers_too=looks_like_data) for name in names]]
    columns = [map(_written, column.tolist()) for _, column in frame.items()]
    rows += map(list, zip(*columns, strict=True))
    # Spreadsheets may split at commas and semicolons too, and so start a cell with a formula.
    needs_quotes = re.compile('[\t\r\n",;]' if len(names) > 1 else r'[\s",;]').search
    return "".join(
        "\t".join('"' + c.replace('"', '""') + '"' if needs_quotes(c) else c for c in row) + "\n"
        for row in rows
    )


def _written(value: object) -> str:
    if pd.isna(value) is True:
        return "n/a"
    return _guarded(str(value).strip()) or "n/a"


def _guarded(text: str, numbers_too: bool = False) -> str:
    is_plain_number = is_number(text) and "," not in text and "−" not in text
    return "'" + text if (numbers_too or not is_plain_number) and _needs_guard(text) else text


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _needs_guard(cell) else cell


def _headed_frame(sheet: Sheet, known: Sequence[str] = ()) -> pd.DataFrame:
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
    names = [standard_name(cell, lacking) for cell in map(_unguarded, cells)]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(
            f"{sheet.path}, line {header.number}: more than one column is named "
            f"{listing(repeated)}. Rename or remove the extra ones."
        )
    return _frame(sheet, names, rows)


def _frame(sheet: Sheet, names: Sequence[str], rows: list[Line], *notices: str) -> pd.DataFrame:
    for row in rows:
        _check_row(sheet, len(names), row)
    columns = {}
    for position, name in enumerate(names):
        cells = [row.cells[position] for row in rows]
        if name or (any(cells) and not _counts_rows(cells)):
            columns[name or _unused(f"column_{position + 1}", names)] = cells
    _use_decimal_points(list(columns.values()), sheet.separator)
    values = np.empty((len(rows), len(columns)), dtype=object)
    for position, cells in enumerate(columns.values()):
        values[:, position] = [np.nan if cell in _MISSING else _unguarded(cell) for cell in cells]
    index = pd.Index([row.number for row in rows], dtype="int64", name="line")
    frame = pd.DataFrame(values, index, list(columns), dtype=object)
    if sheet.titles:
        start = sheet.lines[0].number
        notices += (f"{sheet.path}: the text above line {start} was skipped as a title.",)
    frame.attrs = {"source": str(sheet.path), "notices": notices}
    return frame


def _check_row(sheet: Sheet, width: int, row: Line) -> None:
    where = f"{sheet.path}, line {row.number}"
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
            f"{where} has {found} cell{'s' * (found != 1)} ({listing(row.cells[:found], 6)}) but "
            f"the table has {width} column{'s' * (width != 1)}. Write n/a for a missing value, "
            "quote a cell that holds the separator, and remove lines that are not data."
        )
    header = sheet.lines[0]
    if width > 1 and row is not header and row.cells == header.cells and not has_number(row):
        raise InputError(f"{where} repeats the header. Give each table a file of its own.")


def _counts_rows(cells: list[str]) -> bool:
    """Whether the cells are the row labels that pandas and R write."""
    return all(cell.isascii() and cell.isdigit() for cell in cells) and len({*cells}) == len(cells)


def _unused(name: str, names: Sequence[str]) -> str:
    while name in names:
        name += "_"
    return name


def _use_decimal_points(columns: list[list[str]], separator: str) -> None:
    """Rewrite, in place, the decimal commas and typographic minus signs in columns of numbers."""
    numeric = []
    for cells in columns:
        if re.search("[,−]", "".join(cells)):
            numbers = [cell for cell in cells if is_number(cell)]
            # Most, not all: the error about a stray word should name that word.
            if 2 * len(numbers) >= sum(cell not in _MISSING for cell in cells):
                numeric.append((cells, numbers))
    commas_are_decimal = any(
        "," in cell and not _may_be_thousands(cell) for _, numbers in numeric for cell in numbers
    )
    for cells, numbers in numeric:
        is_mixed = any("." in cell for cell in numbers) and any(map(_may_be_thousands, numbers))
        mark = "." if (commas_are_decimal or separator == ";") and not is_mixed else ","
        cells[:] = [c.replace(",", mark).replace("−", "-") if is_number(c) else c for c in cells]


def _number(path: Path, line: int, column: str, cell: str | float) -> float:
    if not isinstance(cell, str) or cell.lower() in _MISSING_NUMBERS:
        return np.nan
    if "," in cell or not is_number(cell) or abs(value := float(cell)) == np.inf:
        raise _not_a_number(path, line, column, cell)
    return value


def _not_a_number(path: Path, line: object, column: str, cell: str) -> InputError:
    problem = "is not a finite number. Write a number, or n/a for a missing one"
    if "," in cell and is_number(cell):
        problem = (
            "has a comma that may mark decimals or thousands. "
            "Write numbers with a decimal point and no thousands separator"
        )
    return InputError(f"{path}, line {line}: {cell[:60]!r} in column {column!r} {problem}.")


def _paradigm(sheet: Sheet) -> pd.DataFrame:
    """Events with no header, which are read only in PyHRF's layout."""
    first = sheet.lines[0]
    names = _PARADIGM_COLUMNS[: first.reach]
    if first.reach not in (4, 5) or sheet.titles or not _is_paradigm(sheet.lines, first.reach):
        raise InputError(
            f"{sheet.path} has no header: line {first.number} holds {listing(first.cells, 6)}. Add "
            "a first line that names each column, with 'onset', 'duration' and 'trial_type' "
            "above the start times, the lengths (both in seconds) and the conditions."
        )
    if len({line.cells[0] for line in sheet.lines}) > 1:
        raise InputError(
            f"{sheet.path} has no header, and its first column may number several sessions. Give "
            "each run a file of its own, with a first line that names the columns; for a PyHRF "
            f"paradigm that is '{' '.join(names)}'."
        )
    notice = f"{sheet.path} has no header and was read as a PyHRF paradigm: {', '.join(names)}."
    if len({line.cells[4] for line in sheet.lines if len(names) == 5}) > 1:
        notice += " The amplitudes vary, and count only if amplitude_column is 'amplitude'."
    return _frame(sheet, names, sheet.lines, notice)


def _is_paradigm(lines: list[Line], width: int) -> bool:
    if any(line.reach != width for line in lines):
        return False
    sessions, names, *numbers = zip(*(line.cells[:width] for line in lines), strict=True)
    if not all(map(str.isdigit, sessions)) or any(map(is_number, names)):
        return False
    if not all(is_number(cell) for column in numbers for cell in column):
        return False
    # Onsets spread over the run, so they range more widely than durations and amplitudes do.
    onsets, *others = (
        np.ptp([float(cell.replace(",", ".").replace("−", "-")) for cell in column])
        for column in numbers
    )
    return bool(onsets > max(others))
