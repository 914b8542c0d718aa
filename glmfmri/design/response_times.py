"""Time on task: how long each event's response took, and the one term that models it.

Much of the brain works for as long as a response takes. Conditions that differ only in speed then
differ there too, unless one term over all conditions takes that up (Mumford et al., 2024). A
modulator cannot, because it is centred within its condition.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from glmfmri.design import cells
from glmfmri.design.checks import LONG_EVENT
from glmfmri.design.events import KIND, Events, onsets_of
from glmfmri.design.options import DesignOptions
from glmfmri.design.queries import query_numbers
from glmfmri.design.stimuli import Stimulus
from glmfmri.errors import InputError, OptionError, listing
from glmfmri.notices import Notice

TERM = "response_time"
_USUAL_HEADER = re.compile(r"(.*[\W_])?(rt|(response|reaction)[\W_]?time)([\W_]?(ms|s))?", re.I)


@dataclass(frozen=True, eq=False)
class ResponseTimes:
    """One run's response times, whether or not they are modelled."""

    source: str
    """What the option `response_time` is, or would have to be."""
    by_condition: dict[str, np.ndarray]
    """Seconds, for the events that have a response. A condition with none is left out."""
    term: str | None = None
    """The design's term for them, if it has one."""


def likely_source(events: Events) -> tuple[str, np.ndarray] | None:
    """The option `response_time` that the headers suggest, and each event's seconds or NaN."""
    headers = cells.headers(events.table)
    matches = [(_USUAL_HEADER.fullmatch(header), k) for k, header in enumerate(headers)]
    # A plain "rt" goes before the likes of "rating_rt".
    for _, position in sorted((bool(match[1]), k) for match, k in matches if match):
        header = headers[position]
        with suppress(InputError):  # nobody asked for this column, so it may hold anything
            values = cells.numbers(events.table, KIND, position)
            if not (values > 0).any():
                continue
            if np.median(values[values > 0]) >= LONG_EVENT:
                header = f"{header if header.isidentifier() else f'`{header}`'} / 1000"
                values = values / 1000
            return header, np.where((values > 0) & (values < LONG_EVENT), values, np.nan)
    return None


def unmodelled_times(events: Events) -> ResponseTimes | None:
    """The response times of a design without the option, unless they are its durations."""
    if (likely := likely_source(events)) is None or _are_durations(events, likely[1]):
        return None
    return ResponseTimes(likely[0], _by_condition(events, likely[1]))


def time_on_task(
    events: Events, options: DesignOptions, term: str, notices: list[str]
) -> tuple[Stimulus, ResponseTimes]:
    """The events of the `term`: one for each answered row, from its onset to its response.

    A row counts once, however many derived conditions take it and wherever they move it to.
    """
    source = str(options.response_time)
    seconds, onsets = _seconds(events, source), onsets_of(events.table) + options.onset_shift
    seconds[np.isnan(onsets)] = np.nan
    times = ResponseTimes(source, _by_condition(events, seconds), term)
    _refuse_twice(events, options, seconds, times)
    is_answered = ~np.isnan(seconds)
    is_missed = ~is_answered & np.isin(events.labels, list(times.by_condition))
    if is_missed.any():
        text = (
            f"{is_missed.sum()} of the events of {listing(dict.fromkeys(events.labels[is_missed]))}"
            f" have no response time above 0 ({cells.rows(events.table, is_missed)}), and add "
            f"nothing to {term!r}. If they took time too, give them a condition of their own."
        )
        notices.append(Notice("missed_responses", text))
    onsets, seconds = np.unique([onsets[is_answered], seconds[is_answered]], axis=1)
    if not len(onsets):
        text = f"No event has a response time above 0, so this run has no {term!r}."
        notices.append(Notice("no_responses", text, "warning"))
    return Stimulus(onsets, seconds, np.ones(len(onsets))), times


def _seconds(events: Events, source: str) -> np.ndarray:
    """Each event's response time. Logs write n/a, 0 or -1 for no response, and those give NaN."""
    table = events.table
    if cells.find_column(table, KIND, source) is None and re.search(r"[-+*/`]", source):
        values = query_numbers(table, source, KIND)
    else:
        values = cells.numbers(table, KIND, cells.require_column(table, KIND, source))
    if (too_long := (values >= LONG_EVENT) & (values > events.durations)).any():
        name = f"({source})" if re.search(r"[-+*/`]", source) else f"`{source}`"
        raise InputError(
            f"{cells.place(table, KIND, too_long)}: a response time of {values[too_long][0]:g} s "
            f'is too long to be one. For milliseconds, set response_time to "{name} / 1000". If '
            "it is a code for no response, name it in missing_values."
        )
    return np.where(values > 0, values, np.nan)


def _by_condition(events: Events, seconds: np.ndarray) -> dict[str, np.ndarray]:
    answered = {name: seconds[rows] for name, rows in events.by_condition().items()}
    return {name: s[~np.isnan(s)] for name, s in answered.items() if not np.isnan(s).all()}


def _are_durations(events: Events, seconds: np.ndarray) -> bool:
    is_answered = ~np.isnan(seconds)
    return bool(is_answered.any()) and np.allclose(
        events.durations[is_answered], seconds[is_answered], atol=1e-3
    )


def _refuse_twice(
    events: Events, options: DesignOptions, seconds: np.ndarray, times: ResponseTimes
) -> None:
    """Refuse models in which the conditions' own columns would add up to the term's."""
    if _are_durations(events, seconds):
        raise OptionError(
            "The events already last as long as their responses, so response_time would repeat "
            "them. Give them one duration with the option duration, or leave response_time out."
        )
    is_modulated = [
        cells.spelt_like(times.source, [*options.modulators, *events.modulators.get(name, ())])
        or cells.spelt_like(f"{name}:{times.source}", options.modulators)
        for name in times.by_condition
    ]
    if is_modulated and all(is_modulated):
        raise OptionError(
            f"{times.source!r} modulates every condition that has responses, so response_time "
            "could not be told from those modulators. Take it out of the modulators."
        )
