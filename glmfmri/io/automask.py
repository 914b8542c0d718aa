"""Find the head in a run, from its first volumes.

Keeping some scalp costs a little time, and losing brain loses results, so every doubt keeps voxels.
"""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from glmfmri.io.grid import Grid
from glmfmri.io.series import Series

_FEWEST_VOLUMES = 8
_VALUES_SAMPLED = 2**23
_DARK = 0.1  # of the 98th percentile of mean intensity
_LEAST_AIR = 0.15  # of the voxels with signal; fewer dark ones are dropout in a masked brain
_SPECK = 0.01  # of the largest bright piece
_DENT_RADIUS = 0.06  # of the field of view: about 13 mm


@dataclass(frozen=True, eq=False)
class _Sample:
    """Each voxel's finite values over the first volumes. `whole` if those are all there are."""

    mean: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    whole: bool


def find_head(series: Series, grid: Grid) -> np.ndarray:
    """A boolean volume: the voxels that have signal, less the air around the head."""
    with np.errstate(all="ignore"):
        sample = _sample(series, grid)
        signal = sample.highest > sample.lowest
        if not sample.whole:  # what has been constant so far may yet vary
            signal |= np.isfinite(sample.mean) & (sample.mean != 0)
        if not signal.any():
            return signal if sample.whole else ~signal
        bright = _bright_tissue(sample, signal)
    if bright is None:
        return signal
    head = signal & _enclose(_without_specks(bright), grid)
    return head if head.sum() <= (1 - _LEAST_AIR) * signal.sum() else signal


def _sample(series: Series, grid: Grid) -> _Sample:
    wanted = max(_FEWEST_VOLUMES, _VALUES_SAMPLED // series.n_voxels)
    total, count = np.zeros(series.n_voxels), np.zeros(series.n_voxels, np.int32)
    lowest, highest = np.full((2, series.n_voxels), np.nan)
    seen = 0
    with closing(series.chunks()) as chunks:
        for volume in (volume for chunk in chunks for volume in chunk):
            finite = np.isfinite(volume)
            np.add(total, volume, out=total, where=finite)
            np.fmin(lowest, volume, out=lowest, where=finite)
            np.fmax(highest, volume, out=highest, where=finite)
            count += finite
            seen += 1
            if seen == wanted:
                break
    if series.slope < 0:
        lowest, highest = highest, lowest
    mean, lowest, highest = (
        (stored * series.slope + series.intercept).reshape(grid.shape, order="F")
        for stored in (total / count, lowest, highest)
    )
    return _Sample(mean, lowest, highest, whole=seen == series.n_volumes)


def _bright_tissue(sample: _Sample, signal: np.ndarray) -> np.ndarray | None:
    """Voxels well above the level of air; None if the data have no baseline to tell them by."""
    low, high = np.percentile(sample.mean[signal], [2, 98])
    bright = signal & (sample.mean > _DARK * high)
    if not bright.any() or low < -_DARK * high or (sample.lowest[bright] > 0).mean() < 0.9:
        return None
    return bright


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
