"""Turn what a user gives into patterns and one table with a row for each.

Python may give values where a command names columns, and several subjects' patterns in place of
one set. Inputs from pandas are joined to the table by the names in their index.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype

from glmfmri.decoding.columns import place_of, spelling
from glmfmri.decoding.options import DecodingOptions
from glmfmri.errors import InputError, listing
from glmfmri.group.table import label_key, unpadded_label
from glmfmri.paths import user_path
from glmfmri.patterns.patterns import Patterns, stacked

SUBJECT_COLUMN = "participant_id"


def named_columns(options: DecodingOptions) -> list[str]:
    """The columns that `options` name, which a table's file may have in any letter case."""
    choices = [text.partition("=")[0].strip() for text in (options.train, options.test) if text]
    named = [options.target, options.groups, options.blocks or "block", *choices]
    return [*named, *options.covariates, *filter(None, [options.subjects])]


def open_described(
    data: Any, table: Any, columns: Mapping[str, Any], options: DecodingOptions, mask: Any
) -> tuple[Patterns, pd.DataFrame]:
    """The patterns within `mask`, which are not read yet, and their table with `columns` added."""
    subjects, is_frame = options.subjects, isinstance(data, pd.DataFrame)
    has_values = "labels" in columns and {"groups", "subjects"} & columns.keys()
    if table is None and has_values and not is_a_set(data):
        table = _bare_table(data, columns)
    patterns = Patterns.open(
        data.to_numpy() if is_frame else data,
        table,
        mask,
        columns=named_columns(options),
        several_each=bool(subjects),
    )
    table = patterns.table.copy()
    if table.columns.empty and not has_values:
        raise InputError(
            "Give labels and groups (each pattern's run) or subjects as arrays, or a table with "
            "those columns."
        )
    # The subjects come first, since the others may be indexed by them.
    for name, values in sorted(columns.items(), key=lambda item: item[0] != subjects):
        if np.shape(values) != (len(table),):
            raise InputError(
                f"{name} has the shape {np.shape(values)}. Give one value for each of the "
                f"{len(table)} patterns."
            )
        table[name] = pd.Series(in_table_order(values, name, table, subjects)).to_numpy()
    if is_frame:
        ordered = in_table_order(data, "the data", table, subjects)
        patterns = Patterns.open(ordered.to_numpy(), table, mask)
    if subjects in table:
        _refuse_other_order(patterns.files, table, str(subjects))
    return patterns, table


def is_a_set(given: Any) -> bool:
    """Whether `given` is one subject's `Patterns`, or a folder that has them."""
    if isinstance(given, str | os.PathLike):
        return user_path(given).is_dir()
    return isinstance(given, Patterns)


def _bare_table(data: Any, columns: Mapping[str, Any]) -> pd.DataFrame:
    """Rows for `columns` to fill, which have the names of the first input that has any."""
    count = np.size(columns["labels"])
    if isinstance(data, np.ndarray) and data.ndim == 2 and len(data) != count:
        raise InputError(
            f"There are {count} labels but {len(data)} patterns. Give a label for each; an array "
            "has a pattern in each row."
        )
    indexes = map(names_of, [columns.get("subjects"), data, *columns.values()])
    named = (index for index in indexes if index is not None and len(index) == count)
    return pd.DataFrame(index=next(named, range(count)))


def _refuse_other_order(files: Sequence[str], table: pd.DataFrame, column: str) -> None:
    """Where paths name subjects that the table has, each row must be its own pattern's."""
    labels = [unpadded_label(spelling(cell)) for cell in table[column]]
    known = set(labels)
    for row, (file, label) in enumerate(zip(files, labels, strict=False)):
        named = [unpadded_label(name) for name in re.findall(r"sub-([A-Za-z0-9]+)", file)]
        if named and named[-1] in known and named[-1] != label:
            raise InputError(
                f"{place_of(table, row)} is of {table[column].iloc[row]}, but its pattern is "
                f"{file}. Put the table's rows in the order of the files."
            )


def names_of(values: Any) -> pd.Index | None:
    """The index of a Series or DataFrame, unless it only counts the rows."""
    if not isinstance(values, pd.Series | pd.DataFrame):
        return None
    if isinstance(values.index, pd.RangeIndex) and values.index.name is None:
        return None
    return values.index


def in_table_order(values: Any, what: str, table: pd.DataFrame, subjects: str | None) -> Any:
    """`values` with its rows in the order of `table`, if its index names the table's rows.

    The names may be those of the table's index, of its column `subjects`, or of a column that is
    called as the index is. A name that recurs is matched in order. Whole numbers that are none of
    those names go by position, as does any index where the table has no names.
    """
    index = names_of(values)
    if index is None or len(index) != len(table):
        return values
    # Selecting or sorting rows leaves their old numbers, which may look like subjects' numbers.
    may_be_positions = index.name is None and is_integer_dtype(index)
    if may_be_positions and index.equals(table.index):
        return values
    candidates = [table[name] for name in (index.name, subjects) if name and name in table]
    if (own := names_of(table)) is not None:
        candidates.append(own)
    compared = [_comparable(index, names) for names in candidates]
    for given, wanted in compared:
        if np.array_equal(np.sort(given), np.sort(wanted)):
            ranks = np.argsort(np.argsort(wanted, kind="stable"))
            return values.iloc[np.argsort(given, kind="stable")[ranks]]
    # Text cannot count rows, so it must match wherever the table has names of its own.
    has_names = any(names is not own or not is_integer_dtype(names) for names in candidates)
    must_match = has_names and not is_integer_dtype(index)
    for given, wanted in compared:
        if must_match or (not may_be_positions and np.isin(given, wanted).any()):
            surplus = (
                pd.Series(given).value_counts().sub(pd.Series(wanted).value_counts(), fill_value=0)
            )
            raise InputError(
                f"The index of {what} does not match the table's names: they differ in "
                f"{listing(surplus.index[surplus != 0], 6)}. Give both the same rows, or give "
                f"{what} as an array to join them by position."
            )
    return values


def _comparable(*lists: Iterable[Any]) -> list[np.ndarray]:
    """Each list's names as text in which sub-01 and 1 are the same."""
    spelt = [[spelling(name) for name in names] for names in lists]
    key = label_key(*spelt)
    return [np.array([key(name) for name in names]) for names in spelt]


def join_subjects(patterns: Mapping[Any, Any] | Sequence[Any], names: Any = None) -> Patterns:
    """Several subjects' patterns or folders as one set, whose table has the column participant_id.

    A dict names its subjects. A list's are `names`, or else are numbered from 1.
    """
    if isinstance(patterns, Mapping):
        names, patterns = list(patterns) if names is None else names, list(patterns.values())
    names = range(1, len(patterns) + 1) if names is None else names
    if np.shape(names) != (len(patterns),) or len(set(names)) != len(patterns):
        raise InputError(
            f"There are {len(patterns)} sets of patterns. Give subjects a different name for each, "
            "or leave it out."
        )
    parts = dict(zip(names, map(Patterns.open, patterns), strict=True))
    tables = [part.table.assign(**{SUBJECT_COLUMN: name}) for name, part in parts.items()]
    return stacked(parts, pd.concat(tables, ignore_index=True))
