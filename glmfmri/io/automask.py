"""Find the head in a run, from its first volumes.

Keeping some scalp costs a little time, and losing brain loses results, so every doubt keeps voxels.
"""

from contextlib import closing
from itertools import islice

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


def find_head(series: Series, grid: Grid) -> np.ndarray:
    """A boolean volume: the voxels that have signal, less the air around the head."""
    wanted = max(_FEWEST_VOLUMES, _VALUES_SAMPLED // series.n_voxels)
    with np.errstate(all="ignore"):
        sample = _first_volumes(series, wanted)
        finite = np.isfinite(sample)
        mean = sample.sum(axis=0, dtype=float, where=finite) / finite.sum(axis=0, dtype=np.int32)
    lowest = np.fmin.reduce(sample, initial=np.nan)
    signal = np.fmax.reduce(sample, initial=np.nan) > lowest
    is_whole = len(sample) < wanted or len(sample) == series.n_volumes
    if not is_whole:  # what has been constant so far may yet vary
        signal |= np.abs(mean) > 0
    everything = signal.reshape(grid.shape, order="F")
    if not signal.any():
        return everything if is_whole else ~everything
    bright = signal & (mean > _level_of_tissue(mean[signal], lowest[signal]))
    most_kept = (1 - _LEAST_AIR) * signal.sum()
    if bright.sum() > most_kept:
        return everything
    head = everything & _enclose(_without_specks(bright.reshape(grid.shape, order="F")), grid)
    return head if head.sum() <= most_kept else everything


def _first_volumes(series: Series, count: int) -> np.ndarray:
    """Up to `count` volumes that are not blank, (volumes, voxels), with NaN for any infinity."""
    with closing(series.chunks()) as chunks:
        filled = (volume for chunk in chunks for volume in chunk if not is_blank(volume, series))
        stored = np.reshape([*islice(filled, count)], (-1, series.n_voxels))
    sample = stored.astype(np.result_type(stored, np.float32), copy=False)
    sample[np.isinf(sample)] = np.nan
    sample *= series.slope
    sample += series.intercept
    return sample


def _level_of_tissue(means: np.ndarray, lowest: np.ndarray) -> float:
    """A mean well above that of air. All voxels exceed it if the data have no baseline."""
    low, high = np.percentile(means, [2, 98])
    dark = means <= _SURELY_TISSUE * high
    if dark.all() or low < -_SURELY_TISSUE * high or np.mean(lowest[~dark] > 0) < 0.9:
        return -np.inf
    # Far from the coil, brain can be under a tenth of the brightest, yet well above the noise.
    air = np.median(means[dark]) if dark.any() else 0.0
    return float(np.clip(_TIMES_AIR * air, _SURELY_AIR * high, _SURELY_TISSUE * high))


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
    # Slice by slice, so that a hole that runs through a thin slab is filled.
    within_slice = np.argsort(grid.voxel_mm * grid.shape, kind="stable")[1:]
    return ndimage.binary_fill_holes(shrunk[inner], axes=tuple(within_slice))
