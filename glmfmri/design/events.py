"""From a user's events table to the events that are modelled, with a notice for each decision."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.cells import counted
from glmfmri.design.options import DesignOptions
from glmfmri.design.stated import Stated
from glmfmri.design.timing import Timing
from glmfmri.errors import DesignError, InputError, listing, suggestion

KIND = "events"
ONLY_CONDITION = "event"
MAX_EVENTS = 200_000
MAX_CONDITIONS = 10_000


@dataclass(frozen=True, eq=False)
class Events:
    """One entry per event; `table` has the user's rows as they were given."""

    table: pd.DataFrame
    onsets: np.ndarray
    durations: np.ndarray
    amplitudes: np.ndarray
    labels: np.ndarray
    conditions: tuple[str, ...]  # all that were named, whether or not any event of theirs is left
    stated: Stated | None = None

    def take(self, which: np.ndarray) -> "Events":
        return replace(
            self,
            table=self.table.iloc[which],
            onsets=self.onsets[which],
            durations=self.durations[which],
            amplitudes=self.amplitudes[which],
            labels=self.labels[which],
        )

    def by_condition(self) -> dict[str, np.ndarray]:
        """The positions of each condition's events, for the conditions that have any."""
        groups = pd.Series(self.labels).groupby(self.labels).indices
        return {name: groups[name] for name in self.conditions if name in groups}

    def as_frame(self, options: DesignOptions) -> pd.DataFrame:
        """onset, duration and trial_type as modelled, then the table's other columns.

        Where an option has replaced one of the three, the table's own stays as `original_NAME`.
        """
        columns = {"onset": self.onsets, "duration": self.durations, "trial_type": self.labels}
        replaced = {
            "onset": options.onset_shift != 0,
            "duration": options.duration is not None or options.duration_column is not None,
            "trial_type": options.condition_column is not None,
        }
        usual = {cells.find_column(self.table, KIND, name): name for name in columns}
        taken = set(columns)
        for position, header in enumerate(cells.headers(self.table)):
            if position not in usual or replaced[usual[position]]:
                name = f"original_{usual[position]}" if position in usual else header
                columns[cells.claim(name, taken)] = self.table.iloc[:, position].to_numpy()
        frame = pd.DataFrame(columns, index=self.table.index)
        frame.attrs = dict(self.table.attrs)
        return frame.sort_values("onset", kind="stable")


def clean_events(
    table: pd.DataFrame, options: DesignOptions, notices: list[str], stated: Stated | None = None
) -> Events:
    """Choose the rows to model and read their times. Rows that are left out may hold anything."""
    _check_size(table)
    onset = cells.require_column(table, KIND, "onset")
    labels = _labels(table, options, notices)
    named = {*labels, *(stated.conditions if stated else ())}
    conditions = _chosen_conditions(table, named, options.conditions, notices)
    chosen = pd.Series(labels).isin(conditions).to_numpy()
    table = table.iloc[chosen]
    amplitudes = np.ones(len(table))
    if scale_by := options.amplitude_column or (stated and stated.amplitude_column):
        position = cells.require_column(table, KIND, scale_by)
        amplitudes = _complete(table, position, "Give it one, or use the column as a modulator.")
    onsets = _complete(table, onset, "Give it one, or remove the row.") + options.onset_shift
    durations = _durations(table, options)
    return Events(table, onsets, durations, amplitudes, labels[chosen], conditions, stated)


def _check_size(table: pd.DataFrame) -> None:
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"Events must be a DataFrame with onset, duration and trial_type, "
            f"not a {type(table).__name__}."
        )
    name = cells.source(table, KIND)
    if table.empty:
        raise DesignError(f"{name} has no events, so there is no task to model.")
    if len(table) > MAX_EVENTS:
        raise InputError(f"{name} has {len(table):,} rows, and the limit is {MAX_EVENTS:,}.")


def _labels(table: pd.DataFrame, options: DesignOptions, notices: list[str]) -> np.ndarray:
    """Each row's condition, or '' if it has none."""
    if options.condition_column is None:
        position = cells.find_column(table, KIND, "trial_type")
    else:
        position = cells.require_column(table, KIND, options.condition_column)
    if position is None:
        notices.append(
            f"There is no trial_type column, so all events form one condition, "
            f"{ONLY_CONDITION!r}.{_condition_candidates(table)}"
        )
        return np.full(len(table), ONLY_CONDITION, object)
    labels = np.array([cells.label(cell) for cell in table.iloc[:, position]], object)
    header, unlabelled = cells.headers(table)[position], labels == ""
    if unlabelled.all():
        raise DesignError(
            f"{cells.source(table, KIND)} has no events to model: {header!r} is n/a in every row."
            f"{_condition_candidates(table)}"
        )
    if unlabelled.any():
        notices.append(
            f"Left out {counted(unlabelled.sum(), 'row')} with no {header} "
            f"({cells.rows(table, unlabelled)})."
        )
    return labels


def _condition_candidates(table: pd.DataFrame) -> str:
    """A sentence that offers the columns that sort the events into a few kinds, text first."""
    found = []
    for position, header in enumerate(cells.headers(table)):
        kinds = {cells.label(cell) for cell in table.iloc[:, position]} - {""}
        textual = any(character.isalpha() for kind in kinds for character in kind)
        few = len(kinds) <= 20 and (textual or len(kinds) < len(table))
        if len(kinds) > 1 and few and header.casefold() not in ("onset", "duration"):
            found.append((not textual, position, header))
    names = listing(header for *_, header in sorted(found))
    return f" To tell conditions apart, set condition_column to one of {names}." if found else ""


def _chosen_conditions(
    table: pd.DataFrame, named: set[str], wanted: tuple[str, ...], notices: list[str]
) -> tuple[str, ...]:
    present = cells.in_natural_order(named - {""})
    if len(present) > MAX_CONDITIONS:
        raise DesignError(
            f"{cells.source(table, KIND)} names {len(present):,} conditions, and the limit is "
            f"{MAX_CONDITIONS:,}. Set condition_column to the column that names them."
        )
    if not wanted:
        return tuple(present)
    matches = {name: cells.matching(name, present) for name in map(cells.label, wanted)}
    chosen = {name for found in matches.values() for name in found}
    if not chosen:
        raise DesignError(
            f"{cells.source(table, KIND)} has no events of {listing(wanted)}. "
            f"{suggestion(wanted[0], present)}"
        )
    if others := [name for name in present if name not in chosen]:
        notices.append(f"Not modelled, and so part of the baseline: {listing(others)}.")
    # A name that matches nothing here may be a condition of another run.
    unmatched = [name for name, found in matches.items() if not found]
    notices += [f"No event is {name!r}. {suggestion(name, present)}" for name in unmatched]
    chosen.update(name for name in unmatched if name and "*" not in name and "?" not in name)
    return tuple(cells.in_natural_order(chosen))


def _complete(table: pd.DataFrame, position: int, remedy: str) -> np.ndarray:
    values = cells.numbers(table, KIND, position)
    if (missing := np.isnan(values)).any():
        raise InputError(
            f"{cells.place(table, KIND, missing)}: the event has no "
            f"{cells.headers(table)[position]}. {remedy}"
        )
    return values


def _durations(table: pd.DataFrame, options: DesignOptions) -> np.ndarray:
    if options.duration is not None:
        return np.full(len(table), options.duration)
    for_all = "The option duration gives all events one duration."
    position = cells.require_column(table, KIND, options.duration_column or "duration", for_all)
    remedy = "Give it one (0 is an impulse), or leave it out by making its condition n/a."
    durations = _complete(table, position, f"{remedy} {for_all}")
    if (negative := durations < 0).any():
        raise InputError(
            f"{cells.place(table, KIND, negative)}: {cells.headers(table)[position]} is "
            f"{durations[negative][0]:g}, which is negative. Give 0 for an impulse, or the "
            "event's length in seconds."
        )
    return durations


def within_run(
    events: Events, timing: Timing, support: tuple[float, float], notices: list[str]
) -> Events:
    """The events whose response, which lasts over the lags `support`, can reach the run."""
    first, last = timing.times[[0, -1]]
    outside = (events.onsets + support[0] > last) | (
        events.onsets + events.durations + support[1] < first
    )
    if outside.mean() > 0.5:
        raise DesignError(
            f"{cells.source(events.table, KIND)}: {outside.sum()} of "
            f"{counted(len(outside), 'event')} lie outside the run. Onsets go from "
            f"{events.onsets.min():g} to {events.onsets.max():g} s, and the volumes from "
            f"{first:g} to {last:g} s. {_why_outside(events.onsets, timing)}"
        )
    if outside.any():
        lost = events.take(outside)
        named = [f"{name} at {at:g} s" for name, at in zip(lost.labels, lost.onsets, strict=True)]
        notices.append(
            f"Left out {counted(len(named), 'event')} outside the run ({first:g} to {last:g} s): "
            f"{listing(named, 5)} ({cells.rows(events.table, outside)})."
        )
    return events.take(~outside)


def _why_outside(onsets: np.ndarray, timing: Timing) -> str:
    if timing.span / 4 < np.ptp(onsets) <= timing.span:
        return "Count onsets from the first volume of this run, or set onset_shift."
    if 10 * timing.span < onsets.max() <= 1000 * (timing.times[-1] + timing.span / 10):
        return "They would fit if they were milliseconds: divide onsets and durations by 1000."
    return "Check the TR, and that the events are this run's, in seconds from its first volume."
