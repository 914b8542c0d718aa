"""The voxels within a radius of each voxel, or the vertices within it along a surface."""

import numpy as np

from glmfmri.errors import OptionError
from glmfmri.io.nearby import Spheres, sphere_offsets
from glmfmri.io.space import Space

MOST_VOXELS = 5_000


def check_radius(space: Space, radius: float) -> None:
    """Raise now if a searchlight of `radius` mm cannot be made in this space."""
    space.check_distances("A searchlight")
    if space.grid is not None:
        _checked_offsets(space, radius)
    for mesh in space.mesh_of.values():
        count = np.pi * radius**2 / mesh.areas.mean()
        if not 2 <= count <= MOST_VOXELS:
            raise OptionError(
                f"The number of vertices within {radius:g} mm on this mesh is about "
                f"{max(count, 1):,.0f}, and must be from 2 to {MOST_VOXELS:,}. Give another "
                "radius, in mm; 6 to 12 mm is usual."
            )


def _checked_offsets(space: Space, radius: float) -> np.ndarray:
    """The steps (voxels, 3) in indices that are at most `radius` mm long."""
    assert space.grid is not None
    reach = radius * (1 + 1e-5)  # headers are float32
    offsets, _ = sphere_offsets(space.grid, reach, np.array(space.mask.shape) - 1)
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
    if space.grid is None:
        table = space.nearby(radius, columns).padded()
        count, most = table.shape
        return Spheres(most * np.arange(count), np.arange(most), table.ravel())
    return Spheres.of_voxels(np.argwhere(space.mask)[columns], _checked_offsets(space, radius))
