"""Gaussian smoothing along a mesh, and among the voxels of each structure of a CIFTI file."""

from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from glmfmri.io.smoothing import FWHM_PER_SIGMA
from glmfmri.io.space import Space
from glmfmri.parallel import blocks, map_threads

_SIGMAS_KEPT = 3.5  # on a surface this narrows the kernel by 0.7%
_VOLUMES_AT_ONCE = 64


def smooth_in_place(values: np.ndarray, offset: np.ndarray, space: Space, fwhm_mm: float) -> None:
    """Smooth the series `offset` (columns,) + `values` (volumes, columns; float32).

    Column i becomes Σⱼ wᵢⱼ·xⱼ / Σⱼ wᵢⱼ, where wᵢⱼ = aⱼ·exp(−dᵢⱼ² / 2σ²), d is the distance within
    their structure and a is a vertex's area. A series that is constant or not finite, as in a
    medial wall, stays as it is. It gives nothing to its neighbours, and no path leads across it.
    """
    lowest, highest = values.min(axis=0), values.max(axis=0)
    is_measured = np.isfinite(offset + lowest + highest) & (lowest < highest)
    if not is_measured.any():
        return
    weights = _weights(space, fwhm_mm, is_measured.tobytes())

    def smooth(rows: slice) -> None:
        values[rows] = (weights @ np.ascontiguousarray(values[rows].T)).T

    map_threads(smooth, blocks(len(values), _VOLUMES_AT_ONCE))
    # In float32 the weights of a row add up to 1 only roughly.
    offset[:] = (weights @ offset) / (weights @ np.ones(len(offset)))


@lru_cache(maxsize=1)  # a subject's runs share them
def _weights(space: Space, fwhm_mm: float, measured: bytes) -> csr_array:
    """(columns, columns). `measured` has a boolean for each column."""
    is_measured, sigma = np.frombuffer(measured, bool), fwhm_mm / FWHM_PER_SIGMA
    columns = np.flatnonzero(is_measured).astype(np.int32)
    nearby = space.nearby(_SIGMAS_KEPT * sigma, columns)
    areas = np.ones(space.n_columns, np.float32)
    for part in space.surfaces:
        areas[part.columns] = space.mesh_of[part.name].areas[part.places].clip(1e-9)
    members, counts = columns[nearby.columns], np.diff(nearby.starts)
    weights = np.exp(nearby.distances**2 / np.float32(-2 * sigma**2)) * areas[members]
    weights /= np.add.reduceat(weights, nearby.starts[:-1]).repeat(counts)
    # Each of the other columns has a row with a 1 for itself.
    others = np.flatnonzero(~is_measured)
    slots = nearby.starts[np.searchsorted(columns, others)]
    sizes = np.ones(space.n_columns, int)
    sizes[columns] = counts
    starts = np.append(0, sizes.cumsum()).astype(np.int32 if sizes.sum() < 2**31 else np.int64)
    matrix = np.insert(weights, slots, 1), np.insert(members, slots, others), starts
    return csr_array(matrix, shape=(space.n_columns, space.n_columns))
