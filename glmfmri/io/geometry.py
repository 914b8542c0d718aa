"""Where a space's columns lie and which of them touch."""

from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
from nibabel.affines import apply_affine

from glmfmri.errors import OptionError
from glmfmri.inference.clusters import Neighbours
from glmfmri.inference.options import ThresholdOptions
from glmfmri.io.grayordinates import Structure
from glmfmri.io.meshes import Mesh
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
    surfaces = [] if space.parcels else space.surfaces
    if surfaces and not space.meshes:
        geometry = Geometry(lacks_mesh=True)
    elif surfaces:
        geometry = _joined(space, options.connectivity, space.mesh_of)
    elif any(part.grid for part in space.structures):
        geometry = _of_voxels_alone(space, options.connectivity)
    elif space.structures:
        geometry = Geometry(fields={"parcel": _structure_names(space)})
    else:
        geometry = Geometry(fields={"column": space.voxels})
    if options.needs_neighbours and geometry.neighbours is None:
        remedy = "Give the surface with --mesh." if surfaces else "Leave those options out."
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
        indices = np.transpose(np.unravel_index(space.voxels[columns], grid.shape, order="F"))
        x = apply_affine(grid.mm_affine, indices)[:, 0].round(3)
        sides[:] = np.select([x < 0, x > 0], ["left", "right"], "midline").tolist()
    return sides


@lru_cache(maxsize=1)  # a fit's contrasts share their space
def _of_voxels_alone(space: Space, connectivity: int) -> Geometry:
    return _joined(space, connectivity, {})


def _joined(space: Space, connectivity: int, meshes: dict[str, Mesh]) -> Geometry:
    """Clusters never cross from one structure of a CIFTI file into another."""
    parts = [
        _of_voxels(part, connectivity) if part.grid else _of_vertices(part, meshes[part.name])
        for part in space.structures
    ]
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
        if meshes and structure.grid:  # beside vertices in mm², a voxel counts as one of its faces
            neighbours = replace(neighbours, extents=part.extents["volume_mm3"] ** (2 / 3))
        placed.append((structure.columns, neighbours))
    return Geometry(Neighbours.apart(placed, space.n_columns), fields, extents)


def _of_voxels(part: Structure, connectivity: int) -> Geometry:
    assert part.grid is not None
    indices = np.array(np.unravel_index(part.places, part.grid.shape, order="F")).T
    affine = part.grid.mm_affine
    volume = np.broadcast_to(abs(np.linalg.det(affine[:3, :3])), len(indices))
    neighbours = Neighbours.of_voxels(indices, connectivity)
    mm, extents = apply_affine(affine, indices), {"volume_mm3": volume}
    if part.grid.is_oriented:
        return Geometry(neighbours, _axes(mm), extents)
    return Geometry(neighbours, dict(zip("ijk", indices.T, strict=True)), extents, unoriented_mm=mm)


def _of_vertices(part: Structure, mesh: Mesh) -> Geometry:
    points, faces, areas = mesh.points, mesh.faces, mesh.areas
    return Geometry(
        Neighbours.of_faces(faces, areas).among(part.places),
        {"vertex": part.places} | _axes(points[part.places]),
        {"area_mm2": areas[part.places]},
    )


def _axes(mm: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(AXES, mm.T, strict=True))


def _structure_names(space: Space) -> np.ndarray:
    names = np.empty(space.n_columns, object)
    for part in space.structures:
        names[part.columns] = part.name
    return names
