"""The events of conditions that are defined by queries, by neighbouring trials and by crossing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.definitions import Definition
from glmfmri.design.queries import QUOTE_TEXT, query_numbers, query_rows
from glmfmri.design.rows import KIND
from glmfmri.errors import DesignError, counted, listing, located
from glmfmri.notices import Notice

_STEPS = {"previous": 1, "next": -1}


class LabelledRows(NamedTuple):
    """Rows of an events table, with the condition that each is an event of."""

    rows: pd.DataFrame
    """With a column for each of the `modulators`."""
    labels: np.ndarray
    names: set[str]
    """The conditions that were named, whether or not any row is theirs."""
    onsets: np.ndarray | None = None
    """Seconds that take the place of the table's. So do the `durations`."""
    durations: np.ndarray | None = None
    modulators: tuple[str, ...] = ()


def derive(
    table: pd.DataFrame, definitions: Sequence[Definition], notices: list[str]
) -> tuple[list[LabelledRows], np.ndarray]:
    """Each definition's events, and for each row the number of definitions that take it."""
    parts: list[LabelledRows] = []
    matches = np.zeros(len(table), int)
    for definition in definitions:
        with located(f"The condition {definition.name!r}"):
            part, is_taken = _part(table, definition)
        if twice := sorted(name for other in parts for name in other.names & part.names):
            raise DesignError(f"Two definitions make the condition {twice[0]!r}. Rename one.")
        parts.append(part)
        matches += is_taken
    if not matches.any():
        raise DesignError(
            f"No row of {cells.source(table, KIND)} meets any of the conditions "
            f"{listing(rule.name for rule in definitions)}. Check their queries: text must be "
            "spelt as in the table, letter case too."
        )

    def describe(which: np.ndarray) -> str:
        return f"{counted(which.sum(), 'row')} of {len(table)} ({cells.rows(table, which)})"

    if (none := matches == 0).any():
        text = f"No condition takes {describe(none)}. Such events are part of the baseline."
        notices.append(Notice("unmatched_events", text))
    if (many := matches > 1).any():
        text = f"Several conditions take {describe(many)}. Such events are modelled in each."
        notices.append(Notice("shared_events", text))
    return parts, matches


def _part(table: pd.DataFrame, definition: Definition) -> tuple[LabelledRows, np.ndarray]:
    """The rows that one definition takes, and a mask of them among the table's rows."""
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
    names = set(labels) if definition.cross else {definition.name}
    return LabelledRows(rows, labels, names, *timing, definition.modulators), taken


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
            position = cells.require_column(self.table, KIND, name, QUOTE_TEXT)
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
