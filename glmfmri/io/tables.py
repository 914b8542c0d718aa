"""The one reader of users' tables, and the writer of ours."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from glmfmri.design.cells import numbers, refuse_repeated
from glmfmri.errors import InputError, listing
from glmfmri.io.delimited import (
    Line,
    Sheet,
    has_number,
    is_data,
    is_number,
    read_sheet,
    standard_name,
)
from glmfmri.io.frames import MISSING, guarded, headed_frame, text_frame, unguarded
from glmfmri.notices import Notice

EVENT_COLUMNS = ("onset", "duration", "trial_type")

_PARADIGM_COLUMNS = ("session", "trial_type", "onset", "duration", "amplitude")
_NUMBER_WORDS = {"nan": np.nan, "na": np.nan, "true": 1.0, "false": 0.0}  # from MATLAB, pandas or R
_is_plain = re.compile(r"[-+.0-9eE]*").fullmatch


def read_table(path: str | os.PathLike[str], known: Sequence[str] = ()) -> pd.DataFrame:
    """Read a table with a header. Each cell is a stripped string, or NaN for `n/a` or nothing.

    The file is a workbook, or text that is separated by tabs, semicolons, commas or spaces, of at
    most 100 MB, 500,000 lines and five million cells. Empty rows, titles above the header, trailing
    separators and an unnamed column of row numbers are left out. `NA`, `None` and `null` stay text.

    In columns of numbers, decimal commas become points, unless they may all mark thousands, as in
    `1,250`. A row of another length than the header is an error. Different columns with one name
    become `NAME (copy 1)` and so on, which is an error if the name is `known` or is used.

    Headers that spell one of the `known` names in another case or spacing are given that name.
    The index holds 1-based line numbers; `.attrs` holds "source" (the path) and "notices".
    """
    sheet = read_sheet(Path(path), known)
    if is_data(sheet.lines[0]):
        raise InputError(f"{path} has no header. Add a first line that names each column.")
    table = headed_frame(sheet, known)
    refuse_repeated(table, "", known)
    return table


def read_own_table(path: Path, text: Iterable[str] = ()) -> pd.DataFrame:
    """Read a table of any length as `format_table` wrote it, with none of `read_table`'s guesses.

    Its columns are numbers, apart from those named in `text`.
    """
    as_text = dict.fromkeys((guarded(name, too) for name in text for too in (False, True)), object)
    table = pd.read_csv(path, sep="\t", dtype=as_text, na_values=["n/a"], keep_default_na=False)
    for name in as_text.keys() & set(table):
        if guarded_cells := [cell for cell in table[name].dropna().unique() if cell[0] == "'"]:
            table[name] = table[name].replace({cell: unguarded(cell) for cell in guarded_cells})
    return table.rename(columns=unguarded)


def read_events(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read an events table as `read_table` does, with BIDS's column names in any letter case.

    The only file that needs no header is a one-session PyHRF paradigm, whose columns are session,
    name, onset, duration and perhaps amplitude.
    """
    sheet = read_sheet(Path(path), EVENT_COLUMNS, stray_quotes=True)
    for row in sheet.lines:  # an accent can be stored in two ways, which must be one condition
        row.cells[:] = [unicodedata.normalize("NFC", cell) for cell in row.cells]
    first = sheet.lines[0]
    is_named = any(standard_name(cell, EVENT_COLUMNS) in EVENT_COLUMNS for cell in first.cells)
    if not is_named and has_number(first):
        return _paradigm(sheet)
    events = headed_frame(sheet, EVENT_COLUMNS)
    refuse_repeated(events, "events", ["onset"])
    return events


def read_confounds(path: str | os.PathLike[str], keep_text: bool = False) -> pd.DataFrame:
    """Read a table of numbers, a row per volume, as float64; `n/a`, `NaN` and `NA` are missing.

    The rules are `read_table`'s. With no header, the columns are confound_1, confound_2 and so on.
    True and false are 1 and 0. A column of remarks, which has words and no digit, is left out with
    a notice; any other text is an error. With `keep_text`, a column that has some stays text
    instead, so that it is an error only if the model uses it.
    """
    return numbers_of(read_sheet(Path(path)), keep_text)


def numbers_of(sheet: Sheet, keep_text: bool = False, keep_words: bool = False) -> pd.DataFrame:
    """A sheet as `read_confounds` reads it. With `keep_words`, no column counts as remarks."""
    table = _confound_cells(sheet)
    notices = table.attrs["notices"]
    columns = dict(zip(table.columns, table.to_numpy().T.tolist(), strict=True))
    remarks = [name for name, cells in columns.items() if _are_remarks(cells)]
    if not keep_words and 0 < len(remarks) < len(columns):
        columns = {name: cells for name, cells in columns.items() if name not in remarks}
        left_out = f"{sheet.path}: left out {listing(remarks)}, which holds text and no numbers."
        notices += (Notice("remarks_left_out", left_out),)
    for name, cells in columns.items():
        try:
            columns[name] = _numbers(table, name, cells)
        except InputError:
            if not keep_text:
                raise
    confounds = pd.DataFrame(columns, table.index)
    confounds.attrs = table.attrs | {"notices": notices}
    return confounds


def format_table(frame: pd.DataFrame) -> str:
    """A table as tab-separated text, without its index, with `n/a` and numbers in full precision.

    Text that a spreadsheet would run as a formula, or that would read back as something else,
    gets a leading apostrophe, which `read_table` takes off. Spaces around text are not kept.
    """
    names = [str(name).strip() for name in frame.columns]
    looks_like_data = is_data(Line(1, names))
    # Spreadsheets may split at commas and semicolons too, and so start a cell with a formula.
    needs_quotes = re.compile('[\t\r\n",;]' if len(names) > 1 else r'[\s",;]').search

    def quoted(cell: str) -> str:
        return '"' + cell.replace('"', '""') + '"' if needs_quotes(cell) else cell

    @lru_cache(maxsize=4096)  # a long table repeats its labels
    def written(text: str) -> str:
        return quoted(guarded(text.strip())) or "n/a"

    def cells(column: pd.Series) -> list[str]:
        values = column.to_numpy()
        if values.dtype.kind in "iuf" and np.isfinite(values).all():  # these need no guard
            return list(map(str, column.tolist()))
        both = zip(column.tolist(), column.isna().tolist(), strict=True)
        return [written("" if is_missing else str(cell)) for cell, is_missing in both]

    header = [quoted(guarded(name, numbers_too=looks_like_data)) for name in names]
    rows = zip(*(cells(column) for _, column in frame.items()), strict=True)
    return "".join("\t".join(row) + "\n" for row in (header, *rows))


def _confound_cells(sheet: Sheet) -> pd.DataFrame:
    first = sheet.lines[0]
    fractions = [cell for cell in first.cells if is_number(cell) and not cell.isdigit()]
    is_blank = all(cell in MISSING or cell.lower() in _NUMBER_WORDS for cell in first.cells)
    if not is_blank and not is_data(first) and 2 * len(fractions) < first.reach:
        return headed_frame(sheet)
    if sheet.separator == "," and all(is_number(",".join(line.cells)) for line in sheet.lines):
        raise InputError(
            f"{sheet.path}, line {first.number}: {','.join(first.cells)!r} may be one number or "
            "two. Add a first line that names each column."
        )
    width = max(line.reach for line in sheet.lines[:2])
    return text_frame(sheet, [f"confound_{k + 1}" for k in range(width)], sheet.lines)


def _are_remarks(cells: list[str | float]) -> bool:
    texts = [cell for cell in cells if isinstance(cell, str)]
    return not re.search(r"\d", "".join(texts)) and any(
        text.lower() not in _NUMBER_WORDS for text in texts
    )


def _numbers(table: pd.DataFrame, name: str, cells: list[str | float]) -> np.ndarray:
    """Most columns hold only plain numbers and gaps, and need no look at each cell."""
    if _is_plain("".join([cell for cell in cells if isinstance(cell, str)])):
        with suppress(ValueError):
            if not np.isinf(values := np.array(list(map(float, cells)))).any():
                return values
    # This names any cell that is no number. Its values are not used, as pandas rounds them.
    numbers(table, "confounds", list(table).index(name))
    return np.array([float(_NUMBER_WORDS.get(str(cell).lower(), cell)) for cell in cells])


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
    return text_frame(sheet, names, sheet.lines, Notice("pyhrf_paradigm", notice))


def _is_paradigm(lines: list[Line], width: int) -> bool:
    if any(line.reach != width for line in lines):
        return False
    sessions, names, *times = zip(*(line.cells[:width] for line in lines), strict=True)
    if not all(map(str.isdigit, sessions)) or any(map(is_number, names)):
        return False
    if not all(is_number(cell) for column in times for cell in column):
        return False
    # Onsets spread over the run, so they range more widely than durations and amplitudes do.
    points = np.char.replace(np.char.replace(times, ",", "."), "−", "-")
    onsets, *others = np.ptp(points.astype(float), axis=1)
    return bool(onsets > max(others))
