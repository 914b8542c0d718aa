"""What each task column was made from, so that it can be made again with another response."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from glmfmri.design.convolution import convolve_events
from glmfmri.design.kernels import Kernel
from glmfmri.design.responses import Response

if TYPE_CHECKING:
    from glmfmri.design.matrix import Design

_GRID_STEP = 0.1  # seconds; linear interpolation of a response is then exact to 0.05% of its peak


@dataclass(frozen=True, eq=False)
class Stimulus:
    """The events behind one task column. Each array has a value per event; times are in seconds."""

    onsets: np.ndarray
    durations: np.ndarray
    weights: np.ndarray
    """What each event's response is multiplied by: its amplitude, or its modulator's value."""


def with_response(design: "Design", response: Response) -> "Design":
    """The same design, with its task columns made from the one curve of `response`."""
    kernel, times, frame = response.kernels[""], design.frame_times, design.frame.copy()
    for term, made_of in design.stimuli.items():
        weights = made_of.weights[:, None]
        frame[term] = convolve_events(made_of.onsets, made_of.durations, times, kernel, weights)
    return replace(design, frame=frame, response=response)


def delayed_columns(
    stimuli: Mapping[str, Stimulus], times: np.ndarray, kernel: Kernel, delays: ArrayLike
) -> np.ndarray:
    """The task columns (volumes, delays, terms) if the response came `delays` seconds later.

    They are interpolated from one convolution on a fine grid, so many delays cost little.
    """
    start, stop = kernel.support
    lags = np.arange(math.floor(start / _GRID_STEP), math.ceil(stop / _GRID_STEP) + 2) * _GRID_STEP
    wanted = times[:, None] - np.asarray(delays, float)
    origin = wanted.min() - lags[-1] - _GRID_STEP
    count = math.ceil((wanted.max() - lags[0] - origin) / _GRID_STEP) + 2
    size = fft.next_fast_len(count + len(lags), real=True)
    of_impulse = fft.rfft(kernel.value(lags), size)
    of_step = fft.rfft(np.diff(kernel.integral(lags), prepend=0), size)
    grid = origin + lags[0] + _GRID_STEP * np.arange(count)
    columns = []
    for stimulus in stimuli.values():
        impulses, boxes = _on_grid(stimulus, origin, count)
        spectrum = fft.rfft(impulses, size) * of_impulse + fft.rfft(boxes, size) * of_step
        columns.append(np.interp(wanted, grid, fft.irfft(spectrum, size)[:count]))
    return np.stack(columns, axis=-1)


def _on_grid(stimulus: Stimulus, origin: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The impulses and the boxcars at `count` grid points. An edge is shared by its neighbours."""

    def spread(times: np.ndarray, weights: np.ndarray) -> np.ndarray:
        position = np.clip((times - origin) / _GRID_STEP, 0, count)
        before = position.astype(int)
        share_after = position - before
        earlier = np.bincount(before, weights * (1 - share_after), count + 2)
        return (earlier + np.bincount(before + 1, weights * share_after, count + 2))[:count]

    onsets, weights = stimulus.onsets, stimulus.weights
    edges = spread(onsets, weights) - spread(onsets + stimulus.durations, weights)
    return spread(onsets, np.where(stimulus.durations == 0, weights, 0)), np.cumsum(edges)
