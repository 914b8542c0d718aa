"""From a user's events table to the events that are modelled, with a notice for each decision."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.conditions import LabelledRows, derive
from glmfmri.design.options import DesignOptions
from glmfmri.design.rows import KIND, rows_of_run
from glmfmri.design.stated import Stated
from glmfmri.design.timing import FrameTimes
from glmfmri.errors import DesignError, InputError, counted, listing, suggestion
from glmfmri.notices import Level, Notice

ONLY_CONDITION = "event"
MAX_CONDITIONS = 10_000


class LogOutlastsScanError(DesignError):
    """Most events come after the last volume, as they do when a scan is stopped early."""

    last_onset = np.inf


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
    modulators: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The columns that each defined condition names as its own modulators."""
    matches: np.ndarray | None = None
    """For each of the run's rows, the number of defined conditions that take it."""

    def by_condition(self) -> dict[str, np.ndarray]:
        """The positions of each condition's events, for the conditions that have any."""
        groups = defaultdict(list)
        for position, name in enumerate(self.labels):
            groups[name].append(position)
        return {name: np.array(groups[name]) for name in self.conditions if name in groups}

    def as_frame(self, options: DesignOptions) -> pd.DataFrame:
        """onset, duration and trial_type as modelled, then the table's other columns.

        Where an option has replaced one of the three, the table's own stays as `original_NAME`.
        """
        columns = {"onset": self.onsets, "duration": self.durations, "trial_type": self.labels}
        moved = any(definition.onset for definition in options.define)
        lengths = [options.duration, options.duration_column, *(d.duration for d in options.define)]
        is_replaced = {
            "onset": moved or options.onset_shift != 0,
            "duration": any(length is not None for length in lengths),
            "trial_type": options.condition_column is not None or bool(options.define),
        }
        headers = cells.headers(self.table)
        present = [name for name in columns if cells.spelt_like(name, headers)]
        usual = {cells.find_column(self.table, KIND, name): name for name in present}
        taken = set(columns)
        for position, header in enumerate(headers):
            if position not in usual or is_replaced[usual[position]]:
                name = f"original_{usual[position]}" if position in usual else header
                columns[cells.claim(name, taken)] = self.table.iloc[:, position].to_numpy()
        frame = pd.DataFrame(columns, index=self.table.index)
        frame.attrs = dict(self.table.attrs)
        return frame.sort_values("onset", kind="stable")


def clean_events(
    table: pd.DataFrame, options: DesignOptions, notices: list[str], stated: Stated | None = None
) -> Events:
    """Choose the rows to model and read their times. Rows that are left out may hold anything."""
    table = rows_of_run(table, options, notices)
    cells.require_column(table, KIND, "onset")
    if not options.define:
        labels = _labels(table, options, notices)
        names = {*labels, *(stated.conditions if stated else ())}
        parts, matches = [LabelledRows(table, labels, names)], None
    elif stated and any(stated.modulators.values()):
        raise DesignError(
            "The timing files have modulators for their own conditions, which defined conditions "
            "would lose. Give an events table."
        )
    else:
        parts, matches = derive(table, options.define, notices)
    modulators = {name: part.modulators for part in parts for name in part.names}
    conditions = _chosen_conditions(table, set(modulators), options.conditions, notices)
    if stated and not options.amplitude_column:
        options = options.model_copy(update={"amplitude_column": stated.amplitude_column})
    timed = [_timed(part, set(conditions), options, notices) for part in parts if len(part.rows)]
    tables, *arrays = zip(*timed, strict=True)
    rows = pd.concat(tables)
    rows.attrs = dict(table.attrs)
    if not len(rows) and not stated:
        raise DesignError(f"{cells.source(table, KIND)} has no event with an onset to model.")
    onsets, durations, scales, labels = map(np.concatenate, arrays)
    return Events(rows, onsets, durations, scales, labels, conditions, stated, modulators, matches)


def _timed(
    part: LabelledRows, conditions: set[str], options: DesignOptions, notices: list[str]
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The rows of `conditions` that have an onset, and their times, amplitudes and labels."""
    chosen = np.flatnonzero([name in conditions for name in part.labels])
    table = part.rows.iloc[chosen]
    onsets = onsets_of(table) if part.onsets is None else part.onsets[chosen]
    is_timed = ~np.isnan(onsets)
    if not is_timed.all():
        notices.append(untimed_notice(table, ~is_timed))
        chosen, table = chosen[is_timed], table.iloc[is_timed]
    amplitudes = np.ones(len(table))
    if scale_by := options.amplitude_column:
        amplitudes = cells.numbers(table, KIND, cells.require_column(table, KIND, scale_by))
        _require(table, amplitudes, scale_by, "Give it one, or use the column as a modulator.")
    given = None if part.durations is None else part.durations[chosen]
    durations = _durations(table, options, given)
    return table, onsets[is_timed] + options.onset_shift, durations, amplitudes, part.labels[chosen]


def onsets_of(table: pd.DataFrame) -> np.ndarray:
    return cells.numbers(table, KIND, cells.require_column(table, KIND, "onset"))


def untimed_notice(table: pd.DataFrame, untimed: np.ndarray) -> Notice:
    count = counted(untimed.sum(), "event")
    text = f"Left out {count} with no onset ({cells.rows(table, untimed)})."
    return Notice("events_without_onset", text)


def _labels(table: pd.DataFrame, options: DesignOptions, notices: list[str]) -> np.ndarray:
    """Each row's condition, or '' if it has none."""
    if options.condition_column is None:
        position = cells.find_column(table, KIND, "trial_type")
    else:
        position = cells.require_column(table, KIND, options.condition_column)
    if position is None:
        text = (
            f"There is no trial_type column, so all events form one condition, "
            f"{ONLY_CONDITION!r}.{_condition_candidates(table)}"
        )
        notices.append(Notice("one_condition", text))
        return np.full(len(table), ONLY_CONDITION, object)
    cells.refuse_open_quotes(table, KIND, position)
    labels = cells.labels(table.iloc[:, position])
    header, unlabelled = cells.headers(table)[position], labels == ""
    if unlabelled.all():
        raise DesignError(
            f"{cells.source(table, KIND)} has no events to model: {header!r} is n/a in every row."
            f"{_condition_candidates(table)}"
        )
    if unlabelled.any():
        text = (
            f"Left out {counted(unlabelled.sum(), 'row')} with no {header} "
            f"({cells.rows(table, unlabelled)})."
        )
        notices.append(Notice("unlabelled_events", text))
    return labels


def _condition_candidates(table: pd.DataFrame) -> str:
    """A sentence that offers the columns that sort the events into a few kinds, text first."""
    candidates = []
    for position, header in enumerate(cells.headers(table)):
        kinds = {cells.label(cell) for cell in table.iloc[:, position]} - {""}
        textual = any(character.isalpha() for kind in kinds for character in kind)
        few = len(kinds) <= 20 and (textual or len(kinds) < len(table))
        if len(kinds) > 1 and few and header.casefold() not in ("onset", "duration"):
            candidates.append((not textual, position, header))
    names = listing(header for *_, header in sorted(candidates))
    return names and f" To tell conditions apart, set condition_column to one of {names}."


def _chosen_conditions(
    table: pd.DataFrame, named: set[str], wanted: tuple[str, ...], notices: list[str]
) -> tuple[str, ...]:
    """The conditions to model, in natural order: those that match `wanted`, or else all.

    A plain name that matches nothing is kept, since another run may have that condition.
    """
    present = cells.in_natural_order(named - {""})
    if len(present) > MAX_CONDITIONS:
        raise DesignError(
            f"{cells.source(table, KIND)} names {len(present):,} conditions, and the limit is "
            f"{MAX_CONDITIONS:,}. Set condition_column to the column that names them."
        )
    if not wanted:
        return tuple(present)
    matches = {name: cells.matching(name, present) for name in map(cells.label, wanted)}
    chosen = {name for names in matches.values() for name in names}
    if not chosen:
        raise DesignError(
            f"{cells.source(table, KIND)} has no events of {listing(wanted)}. "
            f"{suggestion(wanted[0], present)}"
        )
    if others := [name for name in present if name not in chosen]:
        text = f"Not modelled, and so part of the baseline: {listing(others)}."
        notices.append(Notice("conditions_in_baseline", text))
    # A name that matches nothing here may be a condition of another run.
    for name in [name for name, names in matches.items() if not names]:
        text = f"No event is {name!r}. {suggestion(name, present)}"
        notices.append(Notice("no_such_condition", text))
        if name and "*" not in name and "?" not in name:
            chosen.add(name)
    return tuple(cells.in_natural_order(chosen))


def _require(table: pd.DataFrame, values: np.ndarray, name: str, remedy: str) -> None:
    if (missing := np.isnan(values)).any():
        raise InputError(f"{cells.place(table, KIND, missing)}: the event has no {name}. {remedy}")


def _durations(table: pd.DataFrame, options: DesignOptions, given: np.ndarray | None) -> np.ndarray:
    """Each row's duration in seconds: those `given`, else the option's, else the column's."""
    if given is not None:
        durations, name = given, "duration"
    elif options.duration is not None:
        return np.full(len(table), options.duration)
    else:
        for_all = "The option duration gives all events one duration."
        position = cells.require_column(table, KIND, options.duration_column or "duration", for_all)
        durations, name = cells.numbers(table, KIND, position), cells.headers(table)[position]
    if options.missing_duration is not None:
        durations = np.nan_to_num(durations, nan=options.missing_duration)
    remedy = "Set missing_duration (--missing-duration) to the seconds that such events last."
    _require(table, durations, name, f"{remedy} 0 makes them impulses.")
    if (negative := durations < 0).any():
        raise InputError(
            f"{cells.place(table, KIND, negative)}: {name} is {durations[negative][0]:g}, which is "
            "negative. Give 0 for an impulse, or the event's length in seconds."
        )
    return durations


def within_run(
    events: Events,
    timing: FrameTimes,
    support: tuple[float, float],
    notices: list[str],
    stopped_early: bool = False,
) -> Events:
    """The events whose response, which lasts over the lags `support`, can reach the run."""
    first, last = timing.times[[0, -1]]
    late = events.onsets + support[0] > last
    outside = late | (events.onsets + events.durations + support[1] < first)
    if 2 * outside.sum() > len(outside):
        error = _outside_error(events, timing, outside, late)
        if not (stopped_early and isinstance(error, LogOutlastsScanError)):
            raise error
        text = (
            f"The scan stopped early, at {last:g} s, and its events go on to "
            f"{events.onsets.max():g} s. The {(~outside).sum()} of {len(outside)} events that "
            "were scanned are fitted."
        )
        notices.append(Notice("stopped_early", text, "warning"))
    elif outside.any():
        named = [f"{events.labels[k]} at {events.onsets[k]:g} s" for k in np.flatnonzero(outside)]
        text = (
            f"Left out {counted(len(named), 'event')} outside the run ({first:g} to {last:g} "
            f"s): {listing(named, 5)} ({cells.rows(events.table, outside)})."
        )
        level: Level = "warning" if outside.mean() > 0.25 else "info"
        notices.append(Notice("events_outside_run", text, level))
    per_event = ("onsets", "durations", "amplitudes", "labels")
    inside = {name: getattr(events, name)[~outside] for name in per_event}
    return replace(events, table=events.table.iloc[~outside], **inside)


def _outside_error(
    events: Events, timing: FrameTimes, outside: np.ndarray, late: np.ndarray
) -> DesignError:
    """The error for events outside the run, with the remedy that suits where they lie."""
    onsets, (first, last) = events.onsets, timing.times[[0, -1]]
    facts = (
        f"{cells.source(events.table, KIND)}: {outside.sum()} of {counted(len(outside), 'event')} "
        f"lie outside the run. Onsets go from {onsets.min():g} to {onsets.max():g} s, and the "
        f"volumes from {first:g} to {last:g} s."
    )
    remedy = "Check the TR, and that the events are this run's, in seconds from its first volume."
    if timing.span / 4 < np.ptp(onsets) <= timing.span:
        remedy = "Count onsets from the first volume of this run, or set onset_shift."
    elif (
        10 * timing.span < onsets.max() <= 1000 * (last + timing.span / 10)
        and ((onsets > 0) & ~outside).sum() < 2
    ):
        remedy = "They would fit if they were milliseconds: divide onsets and durations by 1000."
    elif not outside.all() and (outside == late).all():
        error = LogOutlastsScanError(
            f"{facts} If the scan was stopped early, set stopped_early (--stopped-early) to fit "
            f"what was acquired, or leave the run out. If not: {remedy}"
        )
        error.last_onset = float(onsets.max())
        return error
    return DesignError(f"{facts} {remedy}")
