"""Exact convolution of events with a response curve.

An event at `onset` adds h(t − onset) to the frame at time t if it is an impulse, and otherwise
H(t − onset) − H(t − onset − duration), where H is the integral of h. Only the frames within the
curve's support are visited, so the work is linear in the run's length.
"""

import numpy as np
from numpy.typing import ArrayLike

from glmfmri.design.kernels import Kernel
from glmfmri.errors import DesignError

MAX_PAIRS = 10_000_000


def convolve_events(
    onsets: ArrayLike,
    durations: ArrayLike,
    frame_times: ArrayLike,
    kernel: Kernel,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """The response to each event, (frames, events). Times are in seconds; frame times increase.

    With `weights`, (events, columns), the result is that matrix times the weights,
    (frames, columns), computed without forming it.
    """
    onsets, times = np.asarray(onsets, float), np.asarray(frame_times, float)
    durations = np.broadcast_to(np.asarray(durations, float), onsets.shape)
    frames, events = _pairs_in_reach(onsets, durations, times, kernel)
    values = _response(kernel, times[frames] - onsets[events], durations[events])
    if weights is None:
        result = np.zeros((len(times), len(onsets)))
        result[frames, events] = values
        return result
    sums = [np.bincount(frames, values * column[events], len(times)) for column in weights.T]
    return np.column_stack(sums).astype(float, copy=False)


def _pairs_in_reach(
    onsets: np.ndarray, durations: np.ndarray, times: np.ndarray, kernel: Kernel
) -> tuple[np.ndarray, np.ndarray]:
    """Frame and event indices of every pair for which the response may differ from zero."""
    start, stop = kernel.support
    first = np.searchsorted(times, onsets + start)
    counts = np.searchsorted(times, onsets + durations + stop, side="right") - first
    if counts.sum() > MAX_PAIRS:
        raise DesignError(
            f"{len(onsets):,} events reach {counts.sum():,} volumes between them, and the limit is "
            f"{MAX_PAIRS:,}. Check that times are in seconds, or merge adjoining events."
        )
    events = np.repeat(np.arange(len(onsets)), counts)
    return np.arange(len(events)) + (first - np.cumsum(counts) + counts)[events], events


def _response(kernel: Kernel, lags: np.ndarray, durations: np.ndarray) -> np.ndarray:
    values = np.empty(len(lags))
    boxcar = durations > 0
    if not boxcar.all():
        values[~boxcar] = kernel.value(lags[~boxcar])
    if boxcar.any():
        lags = lags[boxcar]
        values[boxcar] = kernel.integral(lags) - kernel.integral(lags - durations[boxcar])
    return values
