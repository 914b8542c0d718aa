"""Where a space's columns lie and which of them touch."""

from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from glmfmri.errors import OptionError
from glmfmri.inference.clusters import Neighbours
from glmfmri.inference.options import ThresholdOptions
from glmfmri.io.grayordinates import Structure
from glmfmri.io.space import Space
from glmfmri.io.templates import has_midline_at_zero

AXES = ("x_mm", "y_mm", "z_mm")


@dataclass(frozen=True, eq=False, repr=False)
class Geometry:
    """Each array has a value for each column."""

    neighbours: Neighbours | None = None
    fields: dict[str, np.ndarray] = field(default_factory=dict)
    """Ways to say where a column is, by their headings in a cluster table."""
    extents: dict[str, np.ndarray] = field(default_factory=dict)
    """Volume or area, likewise."""
    lacks_mesh: bool = False
    unoriented_mm: np.ndarray | None = None
    """(columns, 3) along the file's axes, for a volume whose header gives no coordinates."""

    def positions(self, columns: np.ndarray) -> np.ndarray:
        """(len(columns), 3) in mm, from which distances follow."""
        if self.unoriented_mm is not None:
            return self.unoriented_mm[columns]
        return np.column_stack([self.fields[axis][columns] for axis in AXES])


def check_geometry(space: Space, options: ThresholdOptions) -> None:
    """Raise before any long work if the options do not suit the space."""
    # A volume suits all but a mesh, and its geometry would take up memory during the fit.
    if space.grid is None or options.mesh:
        geometry_of(space, options)


def geometry_of(space: Space, options: ThresholdOptions) -> Geometry:
    """Raises if the options do not suit the space. Their meshes replace the space's own."""
    space = space.with_meshes(options.mesh)
    if not space.structures:
        geometry = Geometry(fields={"column": space.voxels})
    elif space.parcels:
        geometry = Geometry(fields={"parcel": _structure_names(space)})
    elif space.surfaces and not space.meshes:
        geometry = Geometry(lacks_mesh=True)
    else:
        geometry = _joined(space, options.connectivity)
    if options.needs_neighbours and geometry.neighbours is None:
        remedy = (
            "Give the surface with --mesh." if geometry.lacks_mesh else "Leave those options out."
        )
        raise OptionError(
            "A cluster size, cluster mass and TFCE need to know which values are neighbours, and "
            f"these maps do not say. {remedy}"
        )
    return geometry


def hemispheres(space: Space, columns: np.ndarray) -> np.ndarray:
    """For each of these columns "left", "right", "midline", or None where that is not known.

    A surface or a CIFTI structure names its side. In a volume the side is the sign of x, but only
    in a template: a subject's own midline can lie anywhere.
    """
    sides = np.full(len(columns), None, object)
    if (grid := space.grid) is None:
        uses = np.sum([np.isin(columns, part.columns) for part in space.anatomy], axis=0)
        for part in space.anatomy:
            for side in "left", "right":
                if part.name.casefold().endswith(side):  # a parcel may lie on both sides
                    sides[np.isin(columns, part.columns) & (uses == 1)] = side
        return sides
    if grid.is_oriented and has_midline_at_zero(grid):
        x = grid.in_mm(space.voxels[columns])[:, 0].round(3)
        sides[:] = np.select([x < 0, x > 0], ["left", "right"], "midline").tolist()
    return sides


@lru_cache(maxsize=4)  # a fit's contrasts share their space, and a few fits may run in threads
def _joined(space: Space, connectivity: int) -> Geometry:
    """Clusters never cross from one structure of a CIFTI file into another."""
    parts = [_of_structure(space, part, connectivity) for part in space.structures]
    if len(parts) == 1:
        return parts[0]
    fields, placed = {"structure": _structure_names(space)}, []
    extents: dict[str, np.ndarray] = {}
    for structure, part in zip(space.structures, parts, strict=True):
        for whole, of_part in (fields, part.fields), (extents, part.extents):
            for name, values in of_part.items():
                whole.setdefault(name, np.full(space.n_columns, np.nan))[structure.columns] = values
        assert part.neighbours is not None
        neighbours = part.neighbours
        if space.surfaces and structure.grid:  # beside vertices in mm², a voxel counts as a face
            neighbours = replace(neighbours, extents=part.extents["volume_mm3"] ** (2 / 3))
        placed.append((structure.columns, neighbours))
    return Geometry(Neighbours.apart(placed, space.n_columns), fields, extents)


def _of_structure(space: Space, part: Structure, connectivity: int) -> Geometry:
    points = space.points(part)
    axes = {} if points is None else dict(zip(AXES, points.T, strict=True))
    if part.grid is None:
        mesh = space.mesh_of[part.name]
        neighbours = Neighbours.of_faces(mesh.faces, mesh.areas).among(part.places)
        areas = {"area_mm2": mesh.areas[part.places]}
        return Geometry(neighbours, {"vertex": part.places} | axes, areas)
    indices, affine = part.grid.indices(part.places), part.grid.mm_affine
    neighbours = Neighbours.of_voxels(indices, connectivity)
    volumes = {"volume_mm3": np.broadcast_to(abs(np.linalg.det(affine[:3, :3])), len(indices))}
    if axes:
        return Geometry(neighbours, axes, volumes)
    by_index = dict(zip("ijk", indices.T, strict=True))
    return Geometry(neighbours, by_index, volumes, unoriented_mm=part.grid.in_mm(part.places))


def _structure_names(space: Space) -> np.ndarray:
    names = np.empty(space.n_columns, object)
    for part in space.structures:
        names[part.columns] = part.name
    return names
