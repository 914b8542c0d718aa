"""Parametric modulators: which conditions have which, and their centred values."""

from collections import defaultdict
from typing import Any

import numpy as np

from glmfmri.design import cells
from glmfmri.design.events import KIND, Events
from glmfmri.design.options import DesignOptions
from glmfmri.errors import listing, suggestion
from glmfmri.notices import Notice

NILEARN_COLUMN = "modulation"
AMPLITUDE_COLUMNS = (NILEARN_COLUMN, "amplitude", "weight")

_Request = tuple[list[str], Any, str]
"""The conditions that a modulator is for, its column's position, and its name."""


def modulator_values(
    events: Events, options: DesignOptions, notices: list[str]
) -> dict[str, dict[str, np.ndarray | None]]:
    """Per condition and modulator, the centred value of each of the condition's events.

    An event with no value gets 0. A modulator that has nothing to estimate in this run is None.
    Those that timing files define are centred as their package would.
    """
    groups = events.by_condition()
    requests = [_resolve(request, events, notices) for request in options.modulators]
    result: dict[str, dict[str, np.ndarray | None]] = defaultdict(dict)
    for condition in events.conditions:
        for column in events.modulators.get(condition, ()):
            requests.append(([condition], cells.find_column(events.table, KIND, column), column))
        for stated in events.stated.modulators.get(condition, ()) if events.stated else ():
            raw = events.table[stated.column].to_numpy(float)[groups.get(condition, [])]
            varies = not np.allclose(raw, stated.centre, rtol=1e-12, atol=0)
            values = (raw - stated.centre) ** stated.power
            result[condition][stated.name] = values if varies else None
            if len(raw) and not varies:
                notices.append(_no_modulator(stated.name, "does not vary", condition))
    if events.stated is None and options._notes_amplitudes:
        used = {position for _, position, _ in requests}
        requests += _unrequested(events, options, used, notices)
    for conditions, position, column in requests:
        for condition in conditions:
            if condition in groups and column not in result[condition]:
                values = cells.numbers(events.table.iloc[groups[condition]], KIND, position)
                result[condition][column] = _centred(values, condition, column, notices)
            result[condition].setdefault(column, None)
    return result


def _no_modulator(name: str, reason: str, condition: str) -> Notice:
    text = f"{name!r} {reason} within {condition!r}, so it is no modulator there."
    return Notice("constant_modulator", text)


def _resolve(request: str, events: Events, notices: list[str]) -> _Request:
    """The conditions, the column's position and the modulator's name in `[CONDITION:]COLUMN`.

    Either name may hold colons itself, so the column is the longest ending that the table has.
    The modulator is spelt as requested, and so alike in runs whose headers differ in case.
    """
    parts = request.split(":")
    splits = [(":".join(parts[:k]), ":".join(parts[k:]).strip()) for k in range(len(parts))]
    pattern, column = next(
        (split for split in splits if cells.find_column(events.table, KIND, split[1]) is not None),
        splits[-1],
    )
    position = cells.require_column(events.table, KIND, column)
    if not pattern:
        return list(events.conditions), position, column
    conditions = cells.matching(cells.label(pattern), events.conditions)
    if not conditions:
        text = (
            f"The modulator {request!r} is left out, as this run has no condition {pattern!r}. "
            f"{suggestion(pattern, events.conditions)}"
        )
        notices.append(Notice("modulator_left_out", text))
    return conditions, position, column


def _unrequested(
    events: Events, options: DesignOptions, used: set[int], notices: list[str]
) -> list[_Request]:
    """Account for columns that other packages take as amplitudes without being asked."""
    requests = []
    for position, header in enumerate(cells.headers(events.table)):
        name = header.casefold()
        is_used = position in used or name == (options.amplitude_column or "").casefold()
        if name not in AMPLITUDE_COLUMNS or is_used:
            continue
        values = cells.labels(events.table.iloc[:, position])
        if set(values) <= {"1", ""}:
            continue
        as_amplitude = f"To scale the responses by it, set amplitude_column to {header!r}."
        varying = [
            c for c, rows in events.by_condition().items() if len({*values[rows]} - {""}) > 1
        ]
        if name == NILEARN_COLUMN and varying and not (used or options.amplitude_column):
            requests.append((varying, position, name))
            text = (
                f"The column {header!r} is a centred modulator beside the main effect: "
                f"{listing(f'{condition}:{name}' for condition in varying)}. In nilearn it "
                f"would scale the main effect instead. {as_amplitude}"
            )
            notices.append(Notice("modulation_column", text))
        else:
            text = f"The column {header!r} is not used. {as_amplitude}"
            notices.append(Notice("unused_amplitudes", text))
    return requests


def _centred(
    values: np.ndarray, condition: str, column: str, notices: list[str]
) -> np.ndarray | None:
    """A modulator less its mean, with 0 where it is missing. None if it does not vary."""
    known = values[~np.isnan(values)]
    if len(known) == 0 or np.ptp(known) <= 1e-12 * np.abs(known).max():
        reason = "does not vary" if len(known) else "has no values"
        notices.append(_no_modulator(column, reason, condition))
        return None
    if len(known) < len(values):
        text = (
            f"{column!r} is missing for {len(values) - len(known)} of {len(values)} events of "
            f"{condition!r}. They count in the main effect and add nothing to the modulator."
        )
        notices.append(Notice("incomplete_modulator", text))
    return np.nan_to_num(values - known.mean())
