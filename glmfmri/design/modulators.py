"""Parametric modulators: which conditions have which, and their centred values."""

from collections import defaultdict

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.events import KIND, Events
from glmfmri.design.options import DesignOptions
from glmfmri.design.stated import Modulator
from glmfmri.errors import listing, suggestion
from glmfmri.notices import Notice

NILEARN_COLUMN = "modulation"
AMPLITUDE_COLUMNS = (NILEARN_COLUMN, "amplitude", "weight")

_Request = tuple[str, Modulator]
"""A condition and one of its modulators."""


def modulator_values(
    events: Events, options: DesignOptions, notices: list[str]
) -> dict[str, dict[str, np.ndarray | None]]:
    """Per condition and modulator, the centred value of each of the condition's events.

    An event with no value gets 0. A modulator that has nothing to estimate in this run is None.
    Those that timing files define are centred as their package would.
    """
    groups, stated = events.by_condition(), events.stated.modulators if events.stated else {}
    requests = [(name, each) for name in events.conditions for each in stated.get(name, ())]
    requests += [pair for text in options.modulators for pair in _resolve(text, events, notices)]
    for name in events.conditions:
        requests += [(name, Modulator(own, own)) for own in events.modulators.get(name, ())]
    if events.stated is None and options._notes_amplitudes:
        used = {cells.find_column(events.table, KIND, each.column) for _, each in requests}
        requests += _unrequested(events, options, used, notices)
    result: dict[str, dict[str, np.ndarray | None]] = defaultdict(dict)
    for condition, modulator in requests:
        if condition in groups and modulator.name not in result[condition]:
            rows = events.table.iloc[groups[condition]]
            result[condition][modulator.name] = _centred(rows, condition, modulator, notices)
        result[condition].setdefault(modulator.name, None)
    return result


def _resolve(request: str, events: Events, notices: list[str]) -> list[_Request]:
    """The modulator that `[CONDITION:]COLUMN` asks for, with each condition that it is for.

    Either name may hold colons itself, so the column is the longest ending that the table has.
    The modulator is spelt as requested, and so alike in runs whose headers differ in case.
    """
    parts = request.split(":")
    splits = [(":".join(parts[:k]), ":".join(parts[k:]).strip()) for k in range(len(parts))]
    pattern, column = next(
        (split for split in splits if cells.find_column(events.table, KIND, split[1]) is not None),
        splits[-1],
    )
    cells.require_column(events.table, KIND, column)
    conditions = list(events.conditions)
    if pattern and not (conditions := cells.matching(cells.label(pattern), conditions)):
        text = (
            f"The modulator {request!r} is left out, as this run has no condition {pattern!r}. "
            f"{suggestion(pattern, events.conditions)}"
        )
        notices.append(Notice("modulator_left_out", text))
    return [(name, Modulator(column, column)) for name in conditions]


def _unrequested(
    events: Events, options: DesignOptions, used: set[int | None], notices: list[str]
) -> list[_Request]:
    """Account for columns that other packages take as amplitudes without being asked."""
    requests, is_asked = [], used or options.modulators or options.amplitude_column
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
        if name == NILEARN_COLUMN and varying and not is_asked:
            requests += [(condition, Modulator(name, header)) for condition in varying]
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
    rows: pd.DataFrame, condition: str, modulator: Modulator, notices: list[str]
) -> np.ndarray | None:
    """A modulator less its centre, with 0 where it is missing. None if that is 0 throughout."""
    name, column, centre, power = modulator
    values = cells.numbers(rows, KIND, cells.require_column(rows, KIND, column))
    known = values[~np.isnan(values)]
    if centre is None:
        centre = known.mean() if len(known) else 0.0
    if np.allclose(known, centre, rtol=1e-12, atol=0):
        reason = "does not vary" if len(known) else "has no values"
        text = f"{name!r} {reason} within {condition!r}, so it is no modulator there."
        notices.append(Notice("constant_modulator", text))
        return None
    if len(known) < len(values):
        text = (
            f"{name!r} is missing for {len(values) - len(known)} of {len(values)} events of "
            f"{condition!r}. They count in the main effect and add nothing to the modulator."
        )
        notices.append(Notice("incomplete_modulator", text))
    return np.nan_to_num(values - centre) ** power
