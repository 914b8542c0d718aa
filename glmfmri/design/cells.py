"""Numbers, labels and column names from users' tables, with errors that say where."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import AfterValidator

from glmfmri.errors import InputError, listing, suggestion
from glmfmri.options import Names

_MISSING_LABELS = ("", "n/a")  # "NA" and "None" can be conditions
_MISSING_NUMBERS = (*_MISSING_LABELS, "na", "nan")
_TRUTH_VALUES = {"true": "1", "false": "0"}
_COPY = re.compile(r"(.*) \(copy \d+\)")


def source(table: pd.DataFrame, kind: str) -> str:
    """How a message names the table: by its file if it came from one."""
    return str(table.attrs.get("source") or f"The {kind} table")


def rows(table: pd.DataFrame, which: np.ndarray, most: int = 5) -> str:
    """'line 3' or 'rows 3, 8' for the rows that a mask or positions pick."""
    labels = table.index[which]
    noun = table.attrs.get("row_noun") or ("line" if table.attrs.get("source") else "row")
    if len(labels) > 1:
        noun += "s"
    rest = f" and {len(labels) - most} more" if len(labels) > most else ""
    return f"{noun} {', '.join(map(str, labels[:most]))}{rest}"


def place(table: pd.DataFrame, kind: str, faulty: np.ndarray) -> str:
    """'FILE, line 3' for the first row of the mask `faulty`, and how many more there are."""
    positions = np.flatnonzero(faulty)
    rest = f" (and {len(positions) - 1} more)" if len(positions) > 1 else ""
    return f"{source(table, kind)}, {rows(table, positions[:1])}{rest}"


def headers(table: pd.DataFrame) -> list[str]:
    return [str(name).strip() for name in table.columns.tolist()]


def copy_name(name: str, number: int) -> str:
    """What one of several columns with the same header is called once it is read."""
    return f"{name} (copy {number})"


def repeated_headers(table: pd.DataFrame) -> list[str]:
    copies = (_COPY.fullmatch(name) for name in headers(table) if name.endswith(")"))
    return [match[1] for match in copies if match]


def refuse_repeated(table: pd.DataFrame, kind: str, patterns: Iterable[str]) -> None:
    """Raise if one of these names or patterns means a header that the file has more than once."""
    repeated = repeated_headers(table)
    if not repeated:
        return
    for pattern in patterns:
        if meant := matching(pattern, repeated) or spelt_like(pattern, repeated):
            raise InputError(
                f"{source(table, kind)}: more than one column is named {meant[0]!r}. Rename or "
                "remove the extra ones."
            )


def refuse_open_quotes(table: pd.DataFrame, kind: str, position: int) -> None:
    """Raise if a cell of this column opens a quotation mark and never closes it.

    In a column that names conditions, `"go` would become a condition beside `go`.
    """
    texts = labels(table.iloc[:, position])
    is_open = np.array([text.count('"') == 1 and text[0] == '"' for text in texts])
    if is_open.any():
        raise InputError(
            f"{place(table, kind, is_open)}: a quotation mark in {headers(table)[position]!r} is "
            "never closed. Close it, or remove it."
        )


def find_column(table: pd.DataFrame, kind: str, name: str) -> int | None:
    """The position of the column `name`; case and spacing matter only to tell two apart."""
    refuse_repeated(table, kind, [name])
    names = headers(table)
    for spell in (str, str.casefold, _bare):
        if positions := [k for k, header in enumerate(names) if spell(header) == spell(name)]:
            break
    if len(positions) > 1:
        raise InputError(
            f"{source(table, kind)} has {len(positions)} columns that could be {name!r}: "
            f"{listing(names[k] for k in positions)}. Rename or remove all but one."
        )
    return positions[0] if positions else None


def spelt_like(name: str, names: Sequence[str]) -> list[str]:
    bare = _bare(name)
    return [other for other in names if _bare(other) == bare]


@lru_cache(maxsize=4096)  # every run of a study has the same headers
def _bare(name: str) -> str:
    """`Response Time`, `response-time` and `ResponseTime` alike. `rt_1_2` is not `rt_12`."""
    return re.sub(r"(?<=[^\W\d_])[\s_.-]+(?=[^\W_])", "", name.casefold())


def require_column(table: pd.DataFrame, kind: str, name: str, remedy: str = "") -> int:
    position = find_column(table, kind, name)
    if position is None:
        hint = suggestion(name, headers(table))
        raise InputError(f"{source(table, kind)} has no column {name!r}. {hint} {remedy}".strip())
    return position


def numbers(table: pd.DataFrame, kind: str, position: int) -> np.ndarray:
    """A column as float64, with NaN for missing cells. Text and infinities are errors."""
    column = table.iloc[:, position]
    if pd.api.types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan, copy=True)
        faulty = np.isinf(values)
    else:
        lowered = (_text(cell).lower() for cell in column.tolist())
        text = np.array([_TRUTH_VALUES.get(cell, cell) for cell in lowered], object)
        values = np.array(pd.to_numeric(text, errors="coerce"), float)
        faulty = ~np.isfinite(values)
        faulty[faulty] = [cell not in _MISSING_NUMBERS for cell in text[faulty]]
    if faulty.any():
        cell = _text(column.iloc[faulty.argmax()])
        problem = "is not a finite number. Write a number like 1.5, or n/a for a missing value"
        if re.fullmatch(r"-?\d+,\d+", cell):
            problem = "has a comma that may mark decimals or thousands. Write it with a point"
        raise InputError(
            f"{place(table, kind, faulty)}: {headers(table)[position]!r} is {cell[:60]!r}, which "
            f"{problem}."
        )
    return values


def numbers_at(table: pd.DataFrame, kind: str, positions: Sequence[int]) -> list[np.ndarray]:
    """The `numbers` of several columns. Those of a table of finite floats are taken at once."""
    if all(dtype == np.float64 for dtype in table.dtypes.tolist()):
        columns = table.to_numpy().T[list(positions)]
        if not np.isinf(columns).any():
            return list(columns)
    return [numbers(table, kind, position) for position in positions]


def label(cell: object) -> str:
    """A cell as a condition's name, or '' if it is missing. 1, 1.0 and '1' are all '1'."""
    return _label_of_text(_text(cell))


@lru_cache(maxsize=4096)  # a column has few labels, and many rows
def _label_of_text(text: str) -> str:
    text = unicodedata.normalize("NFC", text)
    if text.lower() in _MISSING_LABELS:
        return ""
    return text.partition(".")[0] if re.fullmatch(r"-?\d+\.0+", text) else text


Labels = Annotated[Names, AfterValidator(lambda names: tuple(map(label, names)))]
"""The type of an option whose names are compared with the `label` of cells."""


def labels(column: Iterable[object]) -> np.ndarray:
    """The `label` of each cell."""
    listed = column.tolist() if isinstance(column, pd.Series) else column  # far quicker to walk
    return np.array([label(cell) for cell in listed], object)


def _text(cell: object) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    return "" if pd.isna(cell) is True else str(cell).strip()


def matching(pattern: str, names: Sequence[str]) -> list[str]:
    """The names that `pattern` means: itself, else itself in any case, else as a wildcard."""
    folded = pattern.casefold()
    return (
        [name for name in names if name == pattern]
        or [name for name in names if name.casefold() == folded]
        or [name for name in names if fnmatchcase(name.casefold(), folded)]
    )


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sorted so that 'level2' comes before 'level10'."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(20), name), name))


def claim(name: str, taken: set[str]) -> str:
    """Add `name` to `taken`, with as many trailing underscores as make it new, and return it."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name
