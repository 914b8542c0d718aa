"""The voxels within a radius of each voxel, or the vertices within it along a surface."""

from dataclasses import dataclass

import numpy as np

from glmfmri.errors import OptionError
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
    """A padded, flat volume of voxel numbers, with one past the last outside the mask. Without a
    grid it holds the members of each sphere in turn."""

    def members(self, batch: slice) -> np.ndarray:
        """(centres, most voxels) in order, so that the numbers that stand for no voxel are last."""
        members = np.sort(self.lookup[self.centres[batch, None] + self.steps], axis=1)
        return members[:, : (members < len(self.centres)).any(axis=0).sum()]


def check_radius(space: Space, radius: float) -> None:
    """Raise now if a searchlight of `radius` mm cannot be made in this space."""
    space.check_distances("A searchlight")
    if space.grid is not None:
        _sphere_offsets(space, radius)
    for mesh in space.mesh_of.values():
        count = np.pi * radius**2 / mesh.areas.mean()
        if not 2 <= count <= MOST_VOXELS:
            raise OptionError(
                f"The number of vertices within {radius:g} mm on this mesh is about "
                f"{max(count, 1):,.0f}, and must be from 2 to {MOST_VOXELS:,}. Give another "
                "radius, in mm; 6 to 12 mm is usual."
            )


def _sphere_offsets(space: Space, radius: float) -> np.ndarray:
    """The steps (voxels, 3) in indices that are at most `radius` mm long."""
    assert space.grid is not None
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
    """Spheres among `columns` of `space`, which rise, and are numbered from 0 in that order.

    On a surface they are discs by geodesic distance, and in CIFTI data each keeps to its structure.
    """
    check_radius(space, radius)
    if space.grid is None:
        table = space.nearby(radius, columns).padded()
        count, most = table.shape
        return Spheres(most * np.arange(count), np.arange(most), table.ravel())
    offsets = _sphere_offsets(space, radius)
    margin = offsets.max(axis=0)
    shape = space.mask.shape + 2 * margin
    strides = np.array([shape[1] * shape[2], shape[2], 1])
    centres = (np.argwhere(space.mask)[columns] + margin) @ strides
    lookup = np.full(shape.prod(), len(columns), np.int32)
    lookup[centres] = np.arange(len(columns))
    return Spheres(centres, offsets @ strides, lookup)
