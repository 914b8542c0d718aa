"""Refuse a table whose rows cannot be those of the patterns, in their order."""

import numpy as np
import pandas as pd

from glmfmri.decoding.columns import place_of, source_of
from glmfmri.errors import InputError


def check_count(table: pd.DataFrame, patterns: int) -> None:
    if len(table) != patterns:
        raise InputError(
            f"{source_of(table)} has {len(table)} rows, but there are {patterns} patterns, so they "
            "do not match. Give a row for each pattern, in the same order; choose among them with "
            "a column 'usable'."
        )


def check_rows(table: pd.DataFrame, original: pd.DataFrame) -> None:
    """Refuse a table whose rows cannot be those of the patterns' `original` one."""
    check_count(table, len(original))
    # Sorting keeps the runs' numbers. A table with other numbers has regrouped its runs.
    runs = [sorted(map(str, rows.get("run", ()))) for rows in (table, original)]
    if runs[0] == runs[1] and _first_out_of_order(original) is None:
        refuse_reordered(table)
    if "onset" in table and "onset" in original:
        given, known = (pd.to_numeric(rows["onset"], errors="coerce") for rows in (table, original))
        if not np.allclose(given, known, atol=0.01, equal_nan=True):
            raise InputError(
                "The table's onsets do not match those of the patterns. Give a row for each "
                "pattern, in the same order."
            )


def _first_out_of_order(table: pd.DataFrame) -> int | None:
    if not {"run", "onset"} <= set(table.columns):
        return None
    run, onset = (pd.to_numeric(table[name], errors="coerce").diff() for name in ("run", "onset"))
    return next(iter(np.flatnonzero((run < 0) | ((run == 0) & (onset < 0))).tolist()), None)


def refuse_reordered(table: pd.DataFrame) -> None:
    """Our own estimates are in the order of run and onset, so any other was made by sorting."""
    if (back := _first_out_of_order(table)) is not None:
        raise InputError(
            f"{place_of(table, back)} is out of order, so the rows do not match the patterns, "
            "which are by run and onset. Sort the table that way again. To regroup runs for "
            "decoding, add a column and name it with the option 'groups'."
        )
