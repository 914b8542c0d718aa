"""The voxels within a radius of each voxel."""

from dataclasses import dataclass

import numpy as np

from glmfmri.errors import InputError, OptionError
from glmfmri.io.space import Space

MOST_VOXELS = 5_000


@dataclass(frozen=True, eq=False)
class Spheres:
    """Spheres around the voxels in use, which stop where those voxels stop."""

    centres: np.ndarray
    """Each voxel's place in `lookup`."""
    steps: np.ndarray
    """From a centre's place to those of its sphere."""
    lookup: np.ndarray
    """A padded, flat volume of voxel numbers, with one past the last outside the mask."""

    def members(self, batch: slice) -> np.ndarray:
        """(centres, most voxels) in order, so that the numbers that stand for no voxel are last."""
        members = np.sort(self.lookup[self.centres[batch, None] + self.steps], axis=1)
        return members[:, : (members < len(self.centres)).any(axis=0).sum()]


def sphere_offsets(space: Space, radius: float) -> np.ndarray:
    """The steps (voxels, 3) in indices that are at most `radius` mm long."""
    if space.grid is None or space.mask.ndim != 3:
        raise InputError(
            "A searchlight needs a grid of voxels, and these patterns are surfaces or plain "
            "columns. Give volume images, or decode the regions of an atlas."
        )
    to_mm, reach_mm = space.grid.mm_affine[:3, :3], radius * (1 + 1e-5)  # headers are float32
    reach = reach_mm * np.linalg.norm(np.linalg.inv(to_mm), axis=1)
    reach = np.minimum(reach, np.array(space.mask.shape) - 1).astype(int)
    offsets = np.indices(2 * reach + 1, np.int16).reshape(3, -1).T - reach
    offsets = offsets[np.linalg.norm(offsets @ to_mm.T, axis=1) <= reach_mm]
    sizes = "×".join(f"{size:.3g}" for size in space.grid.voxel_mm)
    if len(offsets) == 1:
        raise OptionError(
            f"A radius of {radius:g} mm holds one voxel of {sizes} mm. Give a larger one, in mm."
        )
    if len(offsets) > MOST_VOXELS:
        raise OptionError(
            f"A radius of {radius:g} mm holds {len(offsets):,} voxels of {sizes} mm, and the limit "
            f"is {MOST_VOXELS:,}. Give a smaller one; 6 to 12 mm is usual."
        )
    return offsets


def make_spheres(space: Space, columns: np.ndarray, radius: float) -> Spheres:
    """Spheres among `columns` of `space`, which are numbered from 0 in that order."""
    offsets = sphere_offsets(space, radius)
    margin = offsets.max(axis=0)
    shape = space.mask.shape + 2 * margin
    strides = np.array([shape[1] * shape[2], shape[2], 1])
    centres = (np.argwhere(space.mask)[columns] + margin) @ strides
    lookup = np.full(shape.prod(), len(columns), np.int32)
    lookup[centres] = np.arange(len(columns))
    return Spheres(centres, offsets @ strides, lookup)
