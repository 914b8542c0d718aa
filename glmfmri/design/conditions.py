"""The events of conditions that are defined by queries, by neighbouring trials and by crossing."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.definitions import Definition
from glmfmri.design.queries import query_numbers, query_rows
from glmfmri.design.rows import KIND
from glmfmri.errors import DesignError, counted, listing, located
from glmfmri.notices import Notice

_STEPS = {"previous": 1, "next": -1}


class DefinedRows(NamedTuple):
    """The rows that one definition takes. Its own onsets and durations are None if it has none."""

    definition: Definition
    rows: pd.DataFrame
    """With a column for each of the definition's modulators."""
    positions: np.ndarray
    labels: np.ndarray
    onsets: np.ndarray | None
    durations: np.ndarray | None

    @property
    def names(self) -> set[str]:
        return set(self.labels) if self.definition.cross else {self.definition.name}


def derive(table: pd.DataFrame, definitions: Sequence[Definition]) -> list[DefinedRows]:
    """Each definition's events. A row may be an event of several conditions, or of none."""
    parts: list[DefinedRows] = []
    for definition in definitions:
        with located(f"The condition {definition.name!r}"):
            part = _part(table, definition)
        if twice := sorted(name for other in parts for name in other.names & part.names):
            raise DesignError(f"Two definitions make the condition {twice[0]!r}. Rename one.")
        parts.append(part)
    if not any(len(part.rows) for part in parts):
        raise DesignError(
            f"No row of {cells.source(table, KIND)} meets any of the conditions "
            f"{listing(rule.name for rule in definitions)}. Check their queries: text must be "
            "spelt as in the table, letter case too."
        )
    return parts


def match_counts(parts: Sequence[DefinedRows], rows: int) -> np.ndarray:
    """For each of the table's rows, how many conditions it is an event of."""
    return np.bincount(np.concatenate([part.positions for part in parts]), minlength=rows)


def match_notices(table: pd.DataFrame, matches: np.ndarray) -> Iterator[Notice]:
    """Notices of rows that no defined condition takes, and of rows that several take."""
    if (none := matches == 0).any():
        yield Notice(
            "unmatched_events",
            f"No condition takes {counted(none.sum(), 'row')} of {len(table)} "
            f"({cells.rows(table, none)}). Such events are part of the baseline.",
        )
    if (several := matches > 1).any():
        yield Notice(
            "shared_events",
            f"Several conditions take {counted(several.sum(), 'row')} of {len(table)} "
            f"({cells.rows(table, several)}). Such events are modelled in each of them.",
        )


def _part(table: pd.DataFrame, definition: Definition) -> DefinedRows:
    """The rows that one definition takes, with their conditions and any times that it sets."""
    trials = _Trials(table, definition.among)
    taken = trials.is_trial
    if definition.where is not None:
        taken = taken & (query_rows(table, definition.where, KIND, trials.column) == 1)
    levels = [cells.labels(trials.column(name)) for name in definition.cross]
    for values in levels:
        taken = taken & (values != "")

    def column_of_taken(name: str) -> pd.Series:
        return trials.column(name).iloc[taken]

    def seconds(total: float | str | None) -> np.ndarray | None:
        if isinstance(total, str):
            return query_numbers(table.iloc[taken], total, KIND, column_of_taken)
        return None if total is None else np.full(taken.sum(), total)

    rows = table.iloc[taken].copy()
    for name in definition.modulators:
        if cells.find_column(table, KIND, name) is None:
            rows[name] = column_of_taken(name).to_numpy()
    labels = _labels(definition, [values[taken] for values in levels], len(rows))
    timing = seconds(definition.onset), seconds(definition.duration)
    return DefinedRows(definition, rows, np.flatnonzero(taken), labels, *timing)


def _labels(definition: Definition, levels: list[np.ndarray], count: int) -> np.ndarray:
    parts = [[definition.name] * count, *levels] if definition.prefix else levels
    combinations = list(zip(*parts, strict=True))
    labels = np.array(["_".join(combination) for combination in combinations], object)
    if len(set(labels)) < len(set(combinations)):
        raise DesignError(
            f"Different values of {listing(definition.cross)} give the same name when they are "
            "joined by _. Define those conditions one by one."
        )
    return labels


class _Trials:
    """A table's columns, and those of the trials before and after each row in order of onset."""

    def __init__(self, table: pd.DataFrame, among: str | None) -> None:
        self.table = table
        self.is_trial = np.ones(len(table), bool)
        if among is not None:
            self.is_trial = query_rows(table, among, KIND) == 1

    def column(self, name: str) -> pd.Series:
        side, dot, rest = name.partition(".")
        if not dot or side not in _STEPS or name in cells.headers(self.table):
            remedy = "If it is text to compare with, put it in quotation marks."
            position = cells.require_column(self.table, KIND, name, remedy)
            cells.refuse_open_quotes(self.table, KIND, position)
            return self.table.iloc[:, position]
        order, shifted = self._order(), np.full(len(self.table), np.nan, object)
        shifted[order] = self.column(rest).iloc[order].astype(object).shift(_STEPS[side])
        return pd.Series(shifted, self.table.index)

    def _order(self) -> np.ndarray:
        """A trial with no onset still took place, after the one in the row above it."""
        trials = self.table.iloc[self.is_trial]
        onsets = cells.numbers(trials, KIND, cells.require_column(trials, KIND, "onset"))
        filled = pd.Series(onsets).ffill().fillna(-np.inf).to_numpy()
        return np.flatnonzero(self.is_trial)[np.argsort(filled, kind="stable")]
