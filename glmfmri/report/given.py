"""The tables that the public charts draw, from whatever a user has at hand."""

import os
from typing import Any

import pandas as pd

from glmfmri import hooks
from glmfmri.errors import InputError


def loaded(given: Any) -> Any:
    """The result that is saved in a folder, or anything else as it is."""
    return hooks.load(given) if isinstance(given, str | os.PathLike) else given


def table_of(given: Any, attribute: str, column: str | None = None) -> pd.DataFrame:
    """`given` if it is a table, or else the table in its `attribute`. It must have any `column`."""
    table = given if isinstance(given, pd.DataFrame) else getattr(given, attribute, None)
    if not isinstance(table, pd.DataFrame) or (column and column not in table):
        which = f"with the column {column!r}" if column else f"of {attribute}"
        raise InputError(
            f"This {type(given).__name__} has no table {which}. Give a result whose `{attribute}` "
            "is that table, or the table itself."
        )
    return table
