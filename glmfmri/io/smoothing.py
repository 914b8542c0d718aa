"""Gaussian smoothing of volumes as three banded matrix products, computed only around the mask."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from glmfmri.errors import OptionError
from glmfmri.io.space import Space
from glmfmri.parallel import blocks

WIDEST_FWHM_MM = 100.0
FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))

_WIDEST_FWHM_VOXELS = 500
_SIGMAS_KEPT = 4.0
_BAND_ROWS = 16  # fewer multiply fewer zeros, but give BLAS too little to work on
_SLAB_PLANES = 8


def check_smoothing(space: Space, smooth: float | None) -> None:
    """Refuse a FWHM that cannot be applied to this space. None and 0 mean no smoothing."""
    if smooth is None:
        return
    if not isinstance(smooth, Real) or not 0 <= float(smooth) <= WIDEST_FWHM_MM:
        raise OptionError(f"smooth = {smooth!r}: give a FWHM in mm, from 0 to {WIDEST_FWHM_MM:g}.")
    if smooth:
        space.check_distances("Smoothing")
    for name, mesh in space.mesh_of.items():
        if smooth > (width := np.ptp(mesh.points, axis=0).max()):
            raise OptionError(
                f"smooth = {smooth:g} mm is wider than the whole mesh of {name}, which spans "
                f"{width:.3g}. Give a mesh whose coordinates are in mm."
            )
    if space.grid is not None and smooth > _WIDEST_FWHM_VOXELS * space.grid.voxel_mm.min():
        raise OptionError(
            f"smooth = {smooth:g} mm spans over {_WIDEST_FWHM_VOXELS} voxels of this grid "
            f"({space.grid}). Check the voxel size in the header."
        )


@dataclass(frozen=True, eq=False)
class _Axis:
    """Smoothing along one axis: `reads` of the grid give `length` values that span the mask."""

    reads: slice
    length: int
    bands: list[tuple[slice, slice, np.ndarray]]  # the places written, the places read, weights

    @classmethod
    def spanning(cls, places: np.ndarray, size: int, sigma: float) -> "_Axis":
        radius = int(_SIGMAS_KEPT * sigma + 0.5)
        offsets = np.arange(-radius, radius + 1)
        kernel = np.exp(-0.5 * (offsets / sigma) ** 2)
        centres = np.arange(places.min(), places.max() + 1)
        reads = slice(max(centres[0] - radius, 0), min(centres[-1] + radius + 1, size))
        bands = []
        for rows in blocks(len(centres), _BAND_ROWS):
            sources = (centres[rows, None] + offsets) % (2 * size)
            sources = np.minimum(sources, 2 * size - 1 - sources) - reads.start  # mirrored edges
            first, last = sources.min(), sources.max()
            weights = np.zeros((len(sources), last - first + 1))
            np.add.at(weights, (np.arange(len(sources))[:, None], sources - first), kernel)
            bands.append((rows, slice(first, last + 1), (weights / kernel.sum()).astype("f4")))
        return cls(reads, len(centres), bands)

    def down_rows(self, stack: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Smooth `stack` (..., places read, any) into `out` (..., `length`, any)."""
        if out is None:
            out = np.empty((*stack.shape[:-2], self.length, stack.shape[-1]), stack.dtype)
        for written, read, weights in self.bands:
            np.matmul(weights, stack[..., read, :], out=out[..., written, :])
        return out


class Smoother:
    """Smooths as nilearn does: the kernel is cut at 4σ and mirrored at the edges of the grid.

    Voxels outside the mask contribute. Boxes are (volumes, z, y, x), the order of a file. They are
    smoothed in slabs of a few planes, each only as wide and long as the mask is there.
    """

    def __init__(self, space: Space, fwhm_mm: float) -> None:
        assert space.grid is not None
        self._shape = space.grid.shape[::-1]
        sigmas = fwhm_mm / FWHM_PER_SIGMA / space.grid.voxel_mm[::-1]
        places = np.array(np.unravel_index(space.voxels, self._shape))
        self._reads = [axis.reads for axis in map(_Axis.spanning, places, self._shape, sigmas)]
        # In the box's own indices. It ends short of the grid only where no kernel reaches its edge.
        places -= [[reads.start] for reads in self._reads]
        sizes = [reads.stop - reads.start for reads in self._reads]
        self._slabs: list[tuple[slice, list[_Axis]]] = []
        self._columns, self._size = np.empty(len(space.voxels), np.intp), 0
        slab_of = (places[0] - places[0].min()) // _SLAB_PLANES
        for slab in np.unique(slab_of):
            inside = np.flatnonzero(slab_of == slab)
            axes = list(map(_Axis.spanning, places[:, inside], sizes, sigmas))
            z, y, x = (along - along.min() for along in places[:, inside])
            depth, height, width = (axis.length for axis in axes)
            self._columns[inside] = self._size + (x * depth + z) * height + y
            self._slabs.append((slice(self._size, self._size + depth * height * width), axes))
            self._size += depth * height * width

    def box(self, chunk: np.ndarray) -> np.ndarray:
        """The part of (volumes, voxels) that reaches the mask."""
        return chunk.reshape(-1, *self._shape)[:, *self._reads]

    def columns(self, box: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """A box, smoothed, at the voxels of the mask: (volumes, columns), in `out` if it is given.

        A value that is not finite spoils every column that it reaches, and some others.
        """
        count, width = len(box), box.shape[-1]
        smoothed = np.empty((count, self._size), box.dtype)
        for span, (along_z, along_y, along_x) in self._slabs:
            stack = box[:, along_z.reads, along_y.reads]
            stack = along_z.down_rows(stack.reshape(*stack.shape[:2], -1))
            stack = stack.reshape(count, along_z.length, -1, width)[..., along_x.reads]
            stack = along_y.down_rows(stack).reshape(count, -1, stack.shape[-1])
            along_x.down_rows(stack.mT, smoothed[:, span].reshape(count, along_x.length, -1))
        return smoothed.take(self._columns, axis=1, out=out, mode="wrap")  # "raise" would copy
