"""Average a dense series over parcels, as it is read."""

from dataclasses import replace
from functools import partial

import numpy as np

from glmfmri.errors import InputError
from glmfmri.io.grayordinates import Grayordinates
from glmfmri.io.series import Series
from glmfmri.io.space import Space
from glmfmri.io.stored import Chunks


def as_read_in(series: Series, space: Space) -> Series:
    """The series itself or, if it is dense and the space's columns are parcels, their means.

    A space of parcels lists each one's voxels and vertices, also when it comes from a saved map.
    """
    if space.parcels is None or space.parcels.matches(series.layout):
        return series
    whole = Space(np.ones(series.shape, bool), series.layout)
    dense, owners = space.parcels.within
    places = dense.resample(whole.voxels + 1, Grayordinates(whole.structures, True, b""))
    if places is None or not places.all():
        raise InputError(f"{series.name} does not cover the parcels. Give data on their grid.")
    order, count = np.argsort(owners, kind="stable"), space.mask.size
    chunks = partial(_means, series, places[order].astype(np.intp) - 1, owners[order], count)
    return replace(series, layout=space.layout, n_voxels=count, chunks=chunks, slope=1, intercept=0)


def _means(series: Series, places: np.ndarray, owners: np.ndarray, count: int) -> Chunks:
    """One chunk (volumes, `count`), from the `places` of parcels whose numbers `owners` rise.

    Values that are never finite are left out. One that is missing only at times makes its parcel
    NaN there, since the mean of the rest would jump.
    """
    filled, starts = np.unique(owners, return_index=True)
    totals, sizes = [], []
    for chunk in series.chunks():
        values = chunk.take(places, axis=1)
        finite = np.isfinite(values)
        totals.append(np.add.reduceat(np.where(finite, values, 0), starts, 1, dtype=np.float64))
        sizes.append(np.add.reduceat(finite, starts, 1, dtype=np.intp))
    size, means = np.vstack(sizes), np.full((series.n_volumes, count), np.nan)
    is_whole = (size == size.max(axis=0)) & (size > 0)
    means[:, filled] = np.vstack(totals) / np.where(is_whole, size, np.nan)
    yield means * series.slope + series.intercept
