"""The columns within a distance of each column: along the mesh, or among a structure's voxels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from glmfmri.io.grayordinates import Structure
from glmfmri.io.grid import Grid
from glmfmri.io.memory import require_memory
from glmfmri.io.meshes import Mesh
from glmfmri.parallel import blocks, map_threads

_BYTES_PER_PAIR = 32
_PAIRS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False, repr=False)
class Nearby:
    """Centre k has the columns `columns[starts[k] : starts[k + 1]]`, itself among them."""

    starts: np.ndarray
    columns: np.ndarray
    distances: np.ndarray
    """In mm, for each of `columns`."""

    def padded(self) -> np.ndarray:
        """A row of columns for each centre, filled up with the number of centres."""
        counts = np.diff(self.starts)
        table = np.full((len(counts), counts.max()), len(counts), np.int32)
        table[np.arange(counts.max()) < counts[:, None]] = self.columns
        return table


@dataclass(frozen=True, eq=False)
class Spheres:
    """Spheres around the columns in use, which stop where those columns stop.

    Unlike `Nearby`, on a grid they take no more memory than a volume, whatever their radius.
    """

    centres: np.ndarray
    """Each column's place in `lookup`."""
    steps: np.ndarray
    """From a centre's place to those of its sphere."""
    lookup: np.ndarray
    """A padded, flat volume of column numbers, with one past the last outside the mask. Without a
    grid it holds the members of each sphere in turn."""

    @classmethod
    def of_voxels(cls, indices: np.ndarray, offsets: np.ndarray) -> "Spheres":
        """Around the voxels at `indices` (voxels, 3), with the `offsets` of `sphere_offsets`."""
        margin = offsets.max(axis=0)
        shape = np.ptp(indices, axis=0) + 1 + 2 * margin
        strides = np.array([shape[1] * shape[2], shape[2], 1])
        centres = (indices - indices.min(axis=0) + margin) @ strides
        lookup = np.full(shape.prod(), len(centres), np.int32)
        lookup[centres] = np.arange(len(centres))
        return cls(centres, offsets @ strides, lookup)

    def by_step(self, batch: slice) -> np.ndarray:
        """(centres, steps): the column that each step leads to, or else the number of centres."""
        return self.lookup[self.centres[batch, None] + self.steps]

    def members(self, batch: slice) -> np.ndarray:
        """(centres, most columns) in order, so that the numbers that stand for none are last."""
        members = np.sort(self.by_step(batch), axis=1)
        return members[:, : (members < len(self.centres)).any(axis=0).sum()]


def sphere_offsets(grid: Grid, radius: float, longest: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The steps in indices (steps, 3) that are at most `radius` mm long, and their lengths in mm.

    No step goes further along an axis than that axis's `longest`, in voxels.
    """
    to_mm = grid.mm_affine[:3, :3]
    reach = np.minimum(radius * np.linalg.norm(np.linalg.inv(to_mm), axis=1), longest).astype(int)
    offsets = np.indices(2 * reach + 1, np.int16).reshape(3, -1).T - reach
    lengths = np.linalg.norm(offsets @ to_mm.T, axis=1)
    return offsets[lengths <= radius], lengths[lengths <= radius].astype(np.float32)


def find_nearby(
    structures: Sequence[Structure], meshes: Mapping[str, Mesh], columns: np.ndarray, radius: float
) -> Nearby:
    """Neighbourhoods among `columns`, in rising order, which are numbered from 0 in that order."""
    parts = [part for whole in structures if len((part := _among(whole, columns)).columns)]
    require_memory(
        int(_BYTES_PER_PAIR * sum(_pairs(part, meshes.get(part.name), radius) for part in parts)),
        f"Neighbourhoods of {radius:.3g} mm",
        "Give a smaller width or radius, and check that the mesh is in mm.",
    )

    def of_part(part: Structure) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if part.grid:
            starts, members, distances = _among_voxels(part, radius)
        else:
            from glmfmri.io.geodesics import geodesics  # numba is slow to import

            mesh = meshes[part.name]
            starts, members, distances = geodesics(mesh.points, mesh.faces, part.places, radius)
        return np.diff(starts), members + np.int32(part.columns[0]), distances

    # A structure's columns are consecutive, and the structures come in their order.
    counts, members, distances = map(np.concatenate, zip(*map_threads(of_part, parts), strict=True))
    return Nearby(np.append(0, counts.cumsum()), members, distances)


def _among(part: Structure, columns: np.ndarray) -> Structure:
    _, kept, numbers = np.intersect1d(part.columns, columns, True, return_indices=True)
    return replace(part, columns=numbers, places=part.places[kept])


def _pairs(part: Structure, mesh: Mesh | None, radius: float) -> float:
    """Roughly how many pairs of a centre and a member there will be."""
    if part.grid:
        each = 4 / 3 * np.pi * radius**3 / part.grid.voxel_mm.prod()
    else:
        assert mesh is not None
        each = np.pi * radius**2 / max(mesh.areas.mean(), 1e-12)
    return len(part.places) * min(each, len(part.places))


def _among_voxels(part: Structure, radius: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What `geodesics` returns, for straight lines between the voxels of one structure."""
    assert part.grid is not None
    indices = part.grid.indices(part.places)
    offsets, lengths = sphere_offsets(part.grid, radius, np.ptp(indices, axis=0))
    spheres, pieces = Spheres.of_voxels(indices, offsets), []
    for batch in blocks(len(indices), 1 + _PAIRS_AT_ONCE // len(offsets)):
        members = spheres.by_step(batch)
        inside = members < len(indices)
        distances = np.broadcast_to(lengths, members.shape)[inside]
        pieces.append((inside.sum(axis=1), members[inside], distances))
    counts, members, distances = map(np.concatenate, zip(*pieces, strict=True))
    return np.append(0, counts.cumsum()), members, distances
