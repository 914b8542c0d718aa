"""Find the head in a run, from its first volumes.

Keeping some scalp costs a little time, and losing brain loses results, so every doubt keeps voxels.
"""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from glmfmri.io.empty import is_blank
from glmfmri.io.grid import Grid
from glmfmri.io.series import Series

_FEWEST_VOLUMES = 8
_VALUES_SAMPLED = 2**23
_SURELY_AIR, _SURELY_TISSUE = 0.02, 0.1  # of the 98th percentile of mean intensity
_TIMES_AIR = 3
_LEAST_AIR = 0.15  # of the voxels with signal; fewer dark ones are dropout in a masked brain
_SPECK = 0.01  # of the largest bright piece
_DENT_RADIUS = 0.06  # of the field of view: about 13 mm


@dataclass(frozen=True, eq=False)
class _Sample:
    """Each voxel's finite values over the first volumes. `whole` if those are all there are."""

    mean: np.ndarray
    varies: np.ndarray
    always_positive: np.ndarray
    whole: bool


def find_head(series: Series, grid: Grid) -> np.ndarray:
    """A boolean volume: the voxels that have signal, less the air around the head."""
    with np.errstate(all="ignore"):
        sample = _sample(series)
    signal = sample.varies
    if not sample.whole:  # what has been constant so far may yet vary
        signal = signal | (np.abs(sample.mean) > 0)
    everything = signal.reshape(grid.shape, order="F")
    if not signal.any():
        return everything if sample.whole else ~everything
    bright = _bright_tissue(sample, signal)
    most_kept = (1 - _LEAST_AIR) * signal.sum()
    if bright is None or bright.sum() > most_kept:
        return everything
    head = everything & _enclose(_without_specks(bright.reshape(grid.shape, order="F")), grid)
    return head if head.sum() <= most_kept else everything


def _sample(series: Series) -> _Sample:
    wanted = max(_FEWEST_VOLUMES, _VALUES_SAMPLED // series.n_voxels)
    total, missing = np.zeros(series.n_voxels), np.zeros(series.n_voxels, np.int32)
    lowest = highest = np.empty(0)
    seen = blank = 0
    with closing(series.chunks()) as chunks:
        for volume in (volume for chunk in chunks for volume in chunk):
            if is_blank(volume, series):
                blank += 1
                continue
            if (finite := np.isfinite(volume)).all():
                total += volume
            else:
                total += np.where(finite, volume, 0)
                missing += ~finite
                volume = np.where(finite, volume, np.nan)
            lowest = np.fmin(lowest, volume) if seen else volume
            highest = np.fmax(highest, volume) if seen else volume
            seen += 1
            if seen == wanted:
                break
    if not seen:
        lowest = highest = total
    mean = total / (seen - missing) * series.slope + series.intercept
    positive = (lowest if series.slope > 0 else highest) * series.slope > -series.intercept
    return _Sample(mean, highest > lowest, positive, whole=seen + blank == series.n_volumes)


def _bright_tissue(sample: _Sample, signal: np.ndarray) -> np.ndarray | None:
    """Voxels well above the level of air; None if the data have no baseline to tell them by."""
    means = sample.mean[signal]
    low, high = np.percentile(means, [2, 98])
    dark = means <= _SURELY_TISSUE * high
    if dark.all() or low < -_SURELY_TISSUE * high:
        return None
    if sample.always_positive[signal][~dark].mean() < 0.9:
        return None
    # Far from the coil, brain can be under a tenth of the brightest, yet well above the noise.
    air = np.median(means[dark]) if dark.any() else 0.0
    threshold = np.clip(_TIMES_AIR * air, _SURELY_AIR * high, _SURELY_TISSUE * high)
    return signal & (sample.mean > threshold)


def _without_specks(bright: np.ndarray) -> np.ndarray:
    pieces, _ = ndimage.label(bright)
    sizes = np.bincount(pieces.ravel())
    sizes[0] = 0
    return (sizes >= _SPECK * sizes.max())[pieces]


def _enclose(bright: np.ndarray, grid: Grid) -> np.ndarray:
    """Close dents, fill holes and add a margin of one voxel, which takes in signal dropout."""
    field_of_view = (grid.voxel_mm * grid.shape).max()
    reach = np.clip(np.round(_DENT_RADIUS * field_of_view / grid.voxel_mm), 1, grid.shape)
    reach = reach.astype(int)
    # Room to grow into, or the edge of the grid would hold on to the air between it and the head.
    padded = np.pad(bright, [(radius, radius) for radius in reach])
    grown = ndimage.maximum_filter(padded, 2 * reach + 1, mode="constant")
    shrunk = ndimage.minimum_filter(grown, 2 * reach - 1, mode="constant")
    inner = tuple(slice(radius, -radius) for radius in reach)
    return _fill_holes(shrunk[inner], axis=int(np.argmin(grid.voxel_mm * grid.shape)))


def _fill_holes(solid: np.ndarray, axis: int) -> np.ndarray:
    """Fill within each slice across `axis`, so that a hole that runs through a slab is filled."""
    slices = np.moveaxis(solid, axis, 0)
    within_slice = np.zeros((3, 3, 3), bool)
    within_slice[1] = ndimage.generate_binary_structure(2, 1)
    gaps, _ = ndimage.label(
        np.pad(~slices, [(0, 0), (1, 1), (1, 1)], constant_values=True), within_slice
    )
    return np.moveaxis((gaps != gaps[:, :1, :1])[:, 1:-1, 1:-1], 0, axis)
