"""Where a space's columns lie and which of them touch."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from nibabel.affines import apply_affine

from glmfmri.errors import OptionError
from glmfmri.inference.clusters import Neighbours
from glmfmri.inference.options import InferenceOptions
from glmfmri.io.space import Space


@dataclass(frozen=True, eq=False, repr=False)
class Geometry:
    element: str
    """What the columns are, in the plural."""
    neighbours: Neighbours | None = None
    mm: np.ndarray | None = None
    """(columns, 3)."""
    extents: dict[str, np.ndarray] = field(default_factory=dict)
    """Each column's volume or area, under the name that the cluster table gives to their sum."""
    names: dict[str, np.ndarray] = field(default_factory=dict)
    """Other ways to say where a column is."""
    lacks_mesh: bool = False
    notices: tuple[str, ...] = ()


def geometry_of(space: Space, options: InferenceOptions) -> Geometry:
    """Raises if the options need neighbours that the space lacks, so call it before long work."""
    if space.grid is not None:
        geometry = _of_volume(space, options.connectivity)
    else:
        geometry = Geometry("columns", names={"column": space.voxels})
    clustered = options.min_cluster_size > 1 or options.needs_tfce or options.fwe == "cluster"
    if clustered and geometry.neighbours is None:
        raise OptionError("Clusters and TFCE need neighbours.")
    return geometry


@lru_cache(maxsize=1)  # a fit's contrasts share their space
def _of_volume(space: Space, connectivity: int) -> Geometry:
    assert space.grid is not None
    indices, affine = np.argwhere(space.mask), space.grid.mm_affine
    volume = np.broadcast_to(abs(np.linalg.det(affine[:3, :3])), len(indices))
    neighbours = Neighbours.of_voxels(indices, connectivity)
    return Geometry("voxels", neighbours, apply_affine(affine, indices), {"volume_mm3": volume})
