"""Confound columns: chosen, completed, and cleared of what censoring or drift already does."""

import re

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.errors import DesignError, InputError, counted, listing, suggestion
from glmfmri.notices import Notice

KIND = "confounds"
MAX_COLUMNS = 10_000
HOW_TO_CHOOSE = (
    "Choose columns with confound_columns (--confound-columns), "
    "such as 'trans_?' and 'rot_?' for fMRIPrep's six motion parameters."
)

COSINE = re.compile(r"cosine[_ ]?\d+", re.IGNORECASE)
NON_STEADY = re.compile(r"non[_ ]?steady[_ ]?state[_ ]?outlier[_ ]?\d+", re.IGNORECASE)
_DIFFERENCE = re.compile(r"deriv|diff", re.IGNORECASE)
_CHANGE = re.compile(r"dvars|framewise|rmsd|^fd$", re.IGNORECASE)

Columns = dict[str, np.ndarray]


def confound_columns(
    table: pd.DataFrame | None, wanted: tuple[str, ...], kept: np.ndarray, notices: list[str]
) -> tuple[Columns, np.ndarray]:
    """The chosen columns with no gaps, and the volumes kept once spike columns have censored."""
    if table is None:
        if wanted:
            raise DesignError(
                f"confound_columns asks for {listing(wanted)}, but no confounds were given."
            )
        return {}, kept
    if np.ndim(table) not in (1, 2):
        raise InputError("Confounds must be a DataFrame or an array, with a row per volume.")
    table = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table)
    check_rows(table, len(kept))
    table = with_distinct_names(table, set())
    names = cells.headers(table)
    chosen = chosen_columns(table, wanted)
    places = {name: k for k, name in enumerate(names) if name in chosen}
    columns = dict(zip(places, cells.numbers_at(table, KIND, [*places.values()]), strict=True))
    spikes = [name for name, values in columns.items() if _is_spike(values)]
    if spikes:
        flagged = np.any([np.nan_to_num(columns.pop(name)) for name in spikes], axis=0)
        kept = kept & ~flagged
        text = (
            f"Censored {counted(flagged.sum(), 'volume')} marked by the confounds "
            f"{listing(spikes, 3)}, which get no column."
        )
        notices.append(Notice("spike_columns", text))
    for position, name in enumerate(names):
        is_unused = name not in chosen and NON_STEADY.fullmatch(name)
        if is_unused and (cells.numbers(table, KIND, position)[kept] == 1).any():
            text = (
                "The confounds mark non-steady-state volumes, which are still fitted. "
                f"To censor them, add '{name.rstrip('0123456789')}*' to confound_columns."
            )
            notices.append(Notice("non_steady_fitted", text))
            break
    if flags := [name for name, values in columns.items() if _flags_volumes(values)]:
        text = (
            f"The confound {listing(flags, 3)} is 0 or 1 and marks a few volumes, but as one "
            "regressor it censors none of them. To leave them out, give them as censor "
            "(--censor), which also takes AFNI's censor.1D."
        )
        notices.append(Notice("flags_as_confound", text, "warning"))
    if not wanted and len(columns) > max(40, len(kept) / 4):
        text = f"All {len(columns)} confounds in the table are used. {HOW_TO_CHOOSE}"
        notices.append(Notice("all_confounds_used", text, "warning"))
    return {name: _filled(table, name, x, kept, notices) for name, x in columns.items()}, kept


def check_rows(table: pd.DataFrame, volumes: int, kind: str = KIND) -> None:
    """Raise unless the table has a row for each volume, and not too many columns."""
    name = cells.source(table, kind)
    if len(table) != volumes:
        raise InputError(
            f"{name} has {counted(len(table), 'row')}, but the run has {volumes} volumes. Give "
            f"this run's {kind}; if volumes were removed from the run, remove their rows too."
        )
    if table.shape[1] > MAX_COLUMNS:
        raise InputError(f"{name} has {table.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}.")


def with_distinct_names(table: pd.DataFrame, taken: set[str]) -> pd.DataFrame:
    names = [
        cells.claim(str(header).strip() if isinstance(header, str) else f"confound_{k}", taken)
        for k, header in enumerate(table.columns.tolist(), 1)
    ]
    return table if names == table.columns.tolist() else table.set_axis(names, axis=1)


def chosen_columns(table: pd.DataFrame, wanted: tuple[str, ...]) -> set[str]:
    """The headers that match the `wanted` names or patterns; all of them if none is wanted."""
    names = cells.headers(table)
    chosen = set() if wanted else set(names)
    for request in wanted:
        for pattern in [request] if request in names else map(str.strip, request.split(",")):
            cells.refuse_repeated(table, KIND, [pattern])
            matches = cells.matching(pattern, names) or cells.spelt_like(pattern, names)
            if not matches and not may_be_lacking(pattern):
                raise InputError(
                    f"{cells.source(table, KIND)} has no column that matches {pattern!r}. "
                    f"{suggestion(pattern, names)}"
                )
            chosen.update(matches)
    return chosen


def may_be_lacking(pattern: str) -> bool:
    """fMRIPrep writes these only for the runs that need them."""
    optional = ["motion_outlier00", "non_steady_state_outlier00", "cosine00"]
    return "*" in pattern and bool(cells.matching(pattern, optional))


def _is_spike(values: np.ndarray) -> bool:
    return np.count_nonzero(np.abs(values) > 0) == 1 and not np.isnan(values[1:]).any()


def _flags_volumes(values: np.ndarray) -> bool:
    """Whether a column marks volumes to keep or to drop. One step between two parts does not."""
    if not ((values == 0) | (values == 1)).all():
        return False
    rare = min(values.sum(), len(values) - values.sum())
    return bool(1 < rare < 0.4 * len(values) and np.count_nonzero(np.diff(values)) > 1)


def _filled(
    table: pd.DataFrame, name: str, values: np.ndarray, kept: np.ndarray, notices: list[str]
) -> np.ndarray:
    """Fill the first row, where a difference has no value, and censored rows, which are unused."""
    missing = np.isnan(values)
    if not missing.any():
        return values
    if missing.all():
        raise InputError(
            f"{cells.source(table, KIND)}: {name!r} is n/a in every row. {HOW_TO_CHOOSE}"
        )
    faulty = missing & kept
    faulty[0] = False
    if faulty.any():
        raise InputError(
            f"{cells.place(table, KIND, faulty)}: {name!r} has no value. Fill it in, censor that "
            "volume, or leave the column out with confound_columns."
        )
    if _DIFFERENCE.search(name):
        return np.where(missing, 0.0, values)
    if missing[0] and kept[0] and not _CHANGE.search(name):
        text = f"The confound {name!r} has no value in its first row; its mean is used."
        notices.append(Notice("first_row_filled", text))
    known = values[kept & ~missing]
    return np.where(missing, known.mean() if len(known) else 0.0, values)


def with_one_drift(
    columns: Columns, drift: np.ndarray, cosine: bool, kept: np.ndarray, notices: list[str]
) -> tuple[Columns, np.ndarray]:
    """Confounds and drift terms, (frames, terms), with no drift modelled twice.

    Two sets of cosines, one rounded or built on fewer volumes, are nearly but not exactly
    dependent, so the rank would not reveal them. The set that reaches the higher frequency stays.
    """
    cosines = [name for name in columns if COSINE.fullmatch(name)]
    if cosines and drift.shape[1]:
        if cosine and len(cosines) > drift.shape[1]:
            drift = drift[:, :0]
            text = (
                f"The confounds' {len(cosines)} cosines filter more than high_pass asks for, "
                "so they are the only drift terms."
            )
            notices.append(Notice("cosines_as_drift", text))
        else:
            columns = {name: values for name, values in columns.items() if name not in cosines}
            text = (
                f"Left out the confounds' cosines ({listing(cosines, 3)}), as the design has "
                "its own drift terms. To use the confounds' instead, set drift to 'none'."
            )
            notices.append(Notice("cosines_left_out", text))
    if redundant := _explained(columns, drift, kept):
        text = (
            f"Left out confounds that are constant or repeat the drift terms: {listing(redundant)}."
        )
        notices.append(Notice("redundant_confounds", text))
    return {name: values for name, values in columns.items() if name not in redundant}, drift


def _explained(columns: Columns, drift: np.ndarray, kept: np.ndarray) -> list[str]:
    """The columns that drift and the constant explain, to the rounding of a text file."""
    if not columns:
        return []
    values = np.column_stack(list(columns.values()))[kept]
    centred = values - values.mean(axis=0)
    basis = np.column_stack([drift[kept], np.ones(len(values))])
    rest = np.linalg.norm(centred - basis @ np.linalg.lstsq(basis, centred)[0], axis=0)
    floor = 1e-3 * np.linalg.norm(centred, axis=0) + 1e-12 * np.linalg.norm(values, axis=0)
    return [name for name, small in zip(columns, rest <= floor, strict=True) if small]
