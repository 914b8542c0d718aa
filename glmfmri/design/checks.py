"""Signs that an events table does not say what its author meant."""

import unicodedata
from collections import defaultdict

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.events import KIND, Events
from glmfmri.design.timing import Timing
from glmfmri.errors import DesignError, listing

LONG_EVENT = 50.0  # seconds; hardly any stimulus is shorter than this many milliseconds


def check_events(events: Events, timing: Timing) -> list[str]:
    """Notices on events that are allowed but suspect. Durations in milliseconds are an error."""
    groups = events.by_condition()
    _refuse_milliseconds(events, groups, timing)
    return [
        *_duplicates(events),
        *_mixed_durations(events, groups),
        *_same_timing(events, groups),
        *_spelt_alike(groups),
        *_onsets_in_scans(events, timing),
    ]


def _refuse_milliseconds(events: Events, groups: dict[str, np.ndarray], timing: Timing) -> None:
    for name, positions in groups.items():
        durations = events.durations[positions]
        if durations[durations >= LONG_EVENT].sum() > 2 * timing.span:
            raise DesignError(
                f"{cells.source(events.table, KIND)}: the events of {name!r} last up to "
                f"{durations.max():g} s each and {durations.sum():g} s in all, in a run of "
                f"{timing.span:g} s. If durations are in milliseconds, divide them by 1000."
            )


def _duplicates(events: Events) -> list[str]:
    repeated = pd.DataFrame({0: events.onsets, 1: events.durations, 2: events.labels}).duplicated()
    if not repeated.any():
        return []
    return [
        f"Found {cells.counted(repeated.sum(), 'duplicate event')}, with the onset, duration and "
        f"condition of an earlier one ({cells.rows(events.table, repeated.to_numpy())}). "
        "Their responses add; remove them if each event happened once."
    ]


def _mixed_durations(events: Events, groups: dict[str, np.ndarray]) -> list[str]:
    impulse = events.durations == 0
    mixed = [name for name, positions in groups.items() if 0 < impulse[positions].mean() < 1]
    if not mixed:
        return []
    return [
        f"Impulses (duration 0) are mixed with longer events in {listing(mixed)}. An impulse "
        "weighs as much as an event of 1 s, so more than any shorter one."
    ]


def _same_timing(events: Events, groups: dict[str, np.ndarray]) -> list[str]:
    described = np.column_stack([events.onsets, events.durations, events.amplitudes])
    twins = defaultdict(list)
    for name, positions in groups.items():
        twins[tuple(sorted(map(tuple, described[positions].tolist())))].append(name)
    return [
        f"The conditions {listing(names)} have the same timing, so their effects cannot be told "
        "apart. If one is parametric, use modulators or amplitude_column."
        for names in twins.values()
        if len(names) > 1
    ]


def _spelt_alike(groups: dict[str, np.ndarray]) -> list[str]:
    spellings = defaultdict(list)
    for name in groups:
        spellings[unicodedata.normalize("NFKC", name).casefold().rstrip(".,;")].append(name)
    return [
        f"{listing(names)} differ only in letter case or punctuation, but are modelled as "
        "separate conditions. If they are one, spell them the same."
        for names in spellings.values()
        if len(names) > 1
    ]


def _onsets_in_scans(events: Events, timing: Timing) -> list[str]:
    end, volumes = (events.onsets + events.durations).max(), len(timing.times)
    if len(events.onsets) < 4 or timing.tr < 1.5 or not 0.8 * volumes <= end <= 1.02 * volumes:
        return []
    return [
        f"The events end at {end:g} s in a run of {timing.span:g} s and {volumes} volumes. "
        f"If their times count volumes, multiply them by the TR, {timing.tr:g} s."
    ]
