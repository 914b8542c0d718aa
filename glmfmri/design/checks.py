"""Signs that an events table does not say what its author meant."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from unicodedata import normalize

import numpy as np

from glmfmri.design import cells
from glmfmri.design.events import KIND, Events
from glmfmri.design.options import DesignOptions
from glmfmri.design.timing import FrameTimes
from glmfmri.errors import DesignError, counted, listing
from glmfmri.notices import Notice

LONG_EVENT = 50.0  # seconds; hardly any stimulus is shorter than this many milliseconds
SLIGHT_OVERLAP = 2.0  # seconds; ordinary in a rapid design
_VOUCH = "If they really overlap, set allow_overlap (--allow-overlap)."


def check_events(events: Events, timing: FrameTimes, options: DesignOptions) -> list[str]:
    """Notices on events that are allowed but suspect. Durations that cannot be meant are errors."""
    groups = events.by_condition()
    if not options.allow_overlap:
        _refuse_end_times(events)
    _refuse_milliseconds(events, groups, timing)
    if not options.allow_overlap:
        _refuse_piled_up(events, groups)
    return list(_doubts(events, groups, timing))


def _refuse_milliseconds(events: Events, groups: dict[str, np.ndarray], timing: FrameTimes) -> None:
    for name, positions in groups.items():
        durations = events.durations[positions]
        if durations[durations >= LONG_EVENT].sum() > 2 * timing.span:
            raise DesignError(
                f"{cells.source(events.table, KIND)}: the events of {name!r} last up to "
                f"{durations.max():g} s each and {durations.sum():g} s in all, in a run of "
                f"{timing.span:g} s. If durations are in milliseconds, divide them by 1000."
            )


def _spans(events: Events, positions: np.ndarray | slice) -> np.ndarray:
    """(2, events): onsets and durations in order of onset, with exact duplicates counted once."""
    return np.unique([events.onsets[positions], events.durations[positions]], axis=1)


def _refuse_end_times(events: Events) -> None:
    """Raise if the durations seem to be end times: they overlap, and grow with the onsets."""
    onsets, durations = _spans(events, slice(None))
    overlap = (onsets + durations)[:-1] > onsets[1:]
    if len(set(onsets)) < 3 or (durations < onsets).any() or not overlap.any():
        return
    if np.ptp(durations) > 0 and np.corrcoef(onsets, durations)[0, 1] > 0.9:
        raise DesignError(
            f"{cells.source(events.table, KIND)}: the events overlap, and their durations grow "
            f"with their onsets, up to {durations[-1]:g} s at {onsets[-1]:g} s. The durations "
            f"seem to be end times: subtract the onsets from them. {_VOUCH}"
        )


def _refuse_piled_up(events: Events, groups: dict[str, np.ndarray]) -> None:
    """Refuse a condition in which a quarter of the events start before another is half over."""
    for name, positions in groups.items():
        onsets, durations = _spans(events, positions)
        remaining = (onsets + durations)[:-1] - onsets[1:]
        piled = (remaining > SLIGHT_OVERLAP) & (remaining >= 0.45 * durations[:-1])
        piled &= durations[1:] > 0
        if piled.sum() >= max(2, len(onsets) / 4):
            k = piled.argmax()
            raise DesignError(
                f"{cells.source(events.table, KIND)}: the events of {name!r} overlap, so their "
                f"responses would pile up. That at {onsets[k]:g} s lasts {durations[k]:g} s, but "
                f"the next starts at {onsets[k + 1]:g} s. Does each trial carry its block's "
                "duration? Then keep one row for each block, or give the trials' own length with "
                f"the option duration. {_VOUCH}"
            )


def _doubts(events: Events, groups: dict[str, np.ndarray], timing: FrameTimes) -> Iterator[Notice]:
    """A notice for each thing in the events that can be meant, but is more often a slip."""
    first: dict[tuple[float, float, str], int] = {}
    described = zip(events.onsets.tolist(), events.durations.tolist(), events.labels, strict=True)
    repeated = np.array([first.setdefault(event, k) != k for k, event in enumerate(described)])
    if repeated.any():
        text = (
            f"Found {counted(repeated.sum(), 'duplicate event')}, with the onset, duration "
            f"and condition of an earlier one ({cells.rows(events.table, repeated)}). "
            "Their responses add; remove them if each event happened once."
        )
        yield Notice("duplicate_events", text)

    is_impulse = events.durations == 0
    if mixed := [name for name, rows in groups.items() if 0 < is_impulse[rows].mean() < 1]:
        text = (
            f"Impulses (duration 0) are mixed with longer events in {listing(mixed)}. An impulse "
            "weighs as much as an event of 1 s, so more than any shorter one."
        )
        yield Notice("mixed_durations", text)

    timed = np.column_stack([events.onsets, events.durations, events.amplitudes])
    for names in _alike(groups, lambda name: tuple(sorted(map(tuple, timed[groups[name]])))):
        text = (
            f"The conditions {listing(names)} have the same timing, so their effects cannot be "
            "told apart. If one is parametric, use modulators or amplitude_column."
        )
        yield Notice("same_timing", text, "warning")

    for names in _alike(groups, lambda name: normalize("NFKC", name).casefold().rstrip(".,;")):
        text = (
            f"{listing(names)} differ only in letter case or punctuation, but are modelled as "
            "separate conditions. If they are one, spell them the same."
        )
        yield Notice("spelt_alike", text, "warning")

    # Times that count volumes end near the number of those.
    end, volumes = (events.onsets + events.durations).max(), len(timing.times)
    if len(events.onsets) >= 4 and timing.tr >= 1.5 and 0.8 * volumes <= end <= 1.02 * volumes:
        text = (
            f"The events end at {end:g} s in a run of {timing.span:g} s and {volumes} volumes. "
            f"If their times count volumes, multiply them by the TR, {timing.tr:g} s."
        )
        yield Notice("onsets_in_volumes", text, "warning")


def _alike(names: Iterable[str], key: Callable[[str], Hashable]) -> list[list[str]]:
    """Each set of two or more `names` that have the same `key`."""
    by_key = defaultdict(list)
    for name in names:
        by_key[key(name)].append(name)
    return [same for same in by_key.values() if len(same) > 1]
