"""The task's columns: each condition and modulator convolved with each curve of the response."""

from dataclasses import dataclass, field, replace

import numpy as np

from glmfmri.design import cells
from glmfmri.design.convolution import convolve_events
from glmfmri.design.events import Events
from glmfmri.design.modulators import modulator_values
from glmfmri.design.options import DesignOptions
from glmfmri.design.response_times import TERM, ResponseTimes, time_on_task, unmodelled_times
from glmfmri.design.responses import Response
from glmfmri.design.stimuli import Stimulus
from glmfmri.errors import OptionError, listing
from glmfmri.notices import Notice

# A condition has data if a kept volume sees this share of the peak response to one of its events.
MIN_SEEN = 0.01


@dataclass(eq=False)
class TaskColumns:
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    terms: dict[str, tuple[str, ...]] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)
    stimuli: dict[str, Stimulus] = field(default_factory=dict)
    response_times: ResponseTimes | None = None


def task_columns(
    events: Events,
    response: Response,
    times: np.ndarray,
    kept: np.ndarray,
    options: DesignOptions,
    notices: list[str],
) -> TaskColumns:
    """Convolve each condition, modulator and response-time term with the response's curves.

    `times` are the volumes' times in seconds, and `kept` marks those that are fitted. A term that
    no kept volume shows is listed as absent, and gets no column.
    """
    task, taken = TaskColumns(), set(events.conditions)
    groups = events.by_condition()
    modulators = modulator_values(events, options, notices)
    if options.orthogonalize and not (modulators or options.modulators or options.define):
        raise OptionError("orthogonalize would have no effect. Name modulators, or leave it out.")
    sources = {}
    for condition in events.conditions:
        rows = groups.get(condition, np.empty(0, int))
        timing = events.onsets[rows], events.durations[rows]
        sources[condition] = Stimulus(*timing, events.amplitudes[rows])
    if options.response_time is None:
        task.response_times = unmodelled_times(events)
    else:
        term = cells.claim(TERM, taken)
        sources[term], task.response_times = time_on_task(events, options, term, notices)
    for condition, source in sources.items():
        values = {condition: source.weights}
        for column, centred in modulators.get(condition, {}).items():
            name = cells.claim(f"{condition}:{column}", taken)
            if centred is None:
                task.absent.append(name)
            else:
                values[name] = centred * source.weights
        weights = np.column_stack(list(values.values()))
        if (blocks := _convolved(source, weights, response, times, kept)) is None:
            task.absent += values
            continue
        in_order = events.stated is not None and condition in events.stated.orthogonal
        is_serial, plain = options.orthogonalize or in_order, blocks[:, kept, 0].T
        _orthogonalise(blocks, kept, response.has_canonical, is_serial)
        is_one_curve = list(response.kernels) == [""]
        if is_one_curve and is_serial:
            # Each column is now a mixture of the plain ones, and so are its events' weights.
            weights = weights @ np.linalg.lstsq(plain, blocks[:, kept, 0].T)[0]
        for term, block, of_term in zip(values, blocks, weights.T, strict=True):
            names = [cells.claim(term + end, taken) if end else term for end in response.kernels]
            task.terms[term] = tuple(names)
            task.columns.update(zip(names, block.T, strict=True))
            if is_one_curve:
                task.stimuli[term] = replace(source, weights=of_term)
    notices += absent_notices([name for name in events.conditions if name not in task.terms])
    if empty := [name for name, column in task.columns.items() if not column[kept].any()]:
        text = f"Zero in every fitted volume, and so not estimable: {listing(empty)}."
        notices.append(Notice("empty_columns", text, "warning"))
    return task


def absent_notices(absent: list[str]) -> list[Notice]:
    """The notice of the conditions that a run lacks, if there are any."""
    text = f"Absent from this run, as no fitted volume shows it: {listing(absent)}."
    return [Notice("absent_conditions", text)] if absent else []


def _convolved(
    source: Stimulus, weights: np.ndarray, response: Response, times: np.ndarray, kept: np.ndarray
) -> np.ndarray | None:
    """(terms, frames, curves) for `weights` (events, terms). None if no kept volume sees any."""
    onsets, durations, kernels = source.onsets, source.durations, list(response.kernels.values())
    if not len(onsets):
        return None
    weights = np.column_stack([weights, source.weights != 0])
    sums = np.stack([convolve_events(onsets, durations, times, k, weights).T for k in kernels], -1)
    lags = np.linspace(*kernels[0].support, 65)
    peak = np.abs(convolve_events([0], durations.min(), lags, kernels[0])).max()
    seen = sums[-1, kept, :1] if response.has_canonical else sums[-1, kept]
    return sums[:-1] if np.abs(seen).max() > MIN_SEEN * peak else None


def _orthogonalise(blocks: np.ndarray, kept: np.ndarray, derivatives: bool, terms: bool) -> None:
    """Serial orthogonalisation over the kept volumes, in place, without centring, as in SPM."""
    for index, block in enumerate(blocks):
        if terms and index:
            block[:] = _residual(block, np.hstack(list(blocks[:index])), kept)
        for k in range(1, block.shape[1] if derivatives else 0):
            block[:, [k]] = _residual(block[:, [k]], block[:, :k], kept)


def _residual(columns: np.ndarray, basis: np.ndarray, kept: np.ndarray) -> np.ndarray:
    sizes = np.linalg.norm(basis[kept], axis=0)
    basis = basis / np.where(sizes > 0, sizes, 1)
    rest = columns - basis @ np.linalg.lstsq(basis[kept], columns[kept])[0]
    # What remains of a dependent column is rounding, which a solver would take for a regressor.
    real = np.linalg.norm(rest[kept], axis=0) > 1e-10 * np.linalg.norm(columns[kept], axis=0)
    return rest * real
