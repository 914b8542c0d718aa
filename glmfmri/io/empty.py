"""Volumes that hold no data, as an aborted scan, a padded file or zero-filled censoring leaves."""

from contextlib import closing

import numpy as np

from glmfmri.errors import InputError
from glmfmri.io.parcels import as_read_in
from glmfmri.io.series import Series
from glmfmri.io.space import Space

_FEWEST_COLUMNS = 4  # fewer may all be 0 by chance
_PROBES = 64


class EmptyVolumesError(InputError):
    """A volume that was to be fitted turned out to be empty when it was read."""


def is_blank(stored: np.ndarray, series: Series) -> np.ndarray:
    """Whether all `stored` numbers along the last axis stand for 0 or are not finite."""
    zero = -series.intercept / series.slope
    if stored.dtype.kind != "f":
        zero = round(zero)
    return ((stored == zero) | ~np.isfinite(stored)).all(axis=-1)


def empty_in(chunk: np.ndarray, series: Series, space: Space) -> np.ndarray:
    """For each of a chunk's volumes, whether it is blank throughout the mask."""
    if space.n_columns < _FEWEST_COLUMNS:
        return np.zeros(len(chunk), bool)
    # A few voxels clear nearly every volume, at no cost.
    empty = is_blank(chunk[:, space.voxels[:: 1 + space.n_columns // _PROBES]], series)
    if empty.any():
        empty[empty] = is_blank(chunk[empty][:, space.voxels], series)
    return empty


def empty_volumes(series: Series, space: Space) -> np.ndarray:
    """A boolean for each volume. This reads the whole run."""
    series = as_read_in(series, space)
    with closing(series.chunks()) as chunks:
        return np.concatenate([empty_in(chunk, series, space) for chunk in chunks])


def name_volumes(flags: np.ndarray) -> str:
    """The flagged volumes' indices from 0, with consecutive ones as a range.

    >>> name_volumes(np.array([True, False, True, True, True]))
    '0, 2–4'
    """
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    return ", ".join(
        f"{start}–{stop - 1}" if stop - start > 1 else str(start) for start, stop in edges
    )
