"""Triangle meshes, which say which vertices of a surface are neighbours."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import nibabel as nib
import numpy as np

from glmfmri.errors import InputError, listing
from glmfmri.io.gifti import is_gifti
from glmfmri.io.grayordinates import Structure
from glmfmri.io.images import load_file
from glmfmri.io.stored import parsing
from glmfmri.io.surface import STRUCTURE_KEY
from glmfmri.notices import Notice
from glmfmri.paths import user_path

MeshFiles = Sequence[str | os.PathLike[str]] | str | os.PathLike[str] | None
"""A mesh's file, or one for each hemisphere."""

_GIVE = "Give a GIFTI surface (.surf.gii) or a FreeSurfer one, such as lh.white."
_HEMISPHERES = {"CortexLeft": {"l", "lh", "left"}, "CortexRight": {"r", "rh", "right"}}
_DISTORTED = {"sphere", "inflated", "veryinflated", "vinflated", "infl", "flat"}


@dataclass(frozen=True, eq=False, repr=False)
class Mesh:
    """A surface's vertices and triangles, as `read_mesh` gives them."""

    points: np.ndarray
    faces: np.ndarray

    @classmethod
    def of(cls, part: Structure, file: Path) -> "Mesh":
        """The mesh in `file`, which must have the vertices of `part`'s surface."""
        mesh = cls(*read_mesh(file))
        if len(mesh.points) != part.n_vertices:
            raise InputError(
                f"{file} has {len(mesh.points):,} vertices, but the data of {part.name} lie on a "
                f"surface of {part.n_vertices:,}. Give the mesh that the data were sampled on."
            )
        if _hemisphere(file) is None and is_gifti(file):
            image = load_file(file, "mesh")
            stated = image.meta.get(STRUCTURE_KEY) or image.darrays[0].meta.get(STRUCTURE_KEY)
            if {part.name, stated} == _HEMISPHERES.keys():
                raise InputError(
                    f"{file} is the mesh of the other hemisphere by its header, and these data are "
                    f"of {part.name}. Give that one's mesh; of two, the left one comes first."
                )
        return mesh

    @cached_property
    def areas(self) -> np.ndarray:
        """(vertices,) in mm². A vertex has a third of the area of each of its triangles."""
        a, b, c = self.points[self.faces.T]
        thirds = np.linalg.norm(np.cross(b - a, c - a), axis=1) / 6
        return np.bincount(self.faces.ravel(), thirds.repeat(3), len(self.points))


def mesh_paths(files: MeshFiles) -> tuple[Path, ...]:
    listed = [files] if isinstance(files, str | os.PathLike) else files or ()
    return tuple(user_path(file).absolute() for file in listed)


def distortion_notices(files: Sequence[Path]) -> list[Notice]:
    """A warning if a mesh that is to give distances is named as inflated, spherical or flat."""
    distorted = [file.name for file in files if _words(file) & _DISTORTED]
    text = (
        f"Distances are measured on {listing(distorted)}, which by its name is not the shape of "
        "the cortex, so they are not its mm. Give the midthickness surface as the mesh."
    )
    return [Notice("distorted_mesh", text, "warning")] if distorted else []


def read_mesh(source: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray]:
    """Coordinates, float64 (vertices, 3), and faces, (triangles, 3) vertex numbers from 0."""
    # A damaged header may claim more vertices than memory holds.
    with parsing(source, "a mesh", _GIVE, MemoryError), np.errstate(all="ignore"):
        if is_gifti(source):
            image = load_file(source, "mesh")
            points, sets = map(image.get_arrays_from_intent, ("pointset", "triangle"))
            if len(points) != 1 or len(sets) != 1:
                raise ValueError(f"it has {len(points)} sets of points, {len(sets)} of triangles")
            coordinates, faces = points[0].data, sets[0].data
        else:
            coordinates, faces = nib.freesurfer.read_geometry(user_path(source))[:2]
        if coordinates.shape[1:] != (3,) or faces.shape[1:] != (3,) or not len(faces):
            raise ValueError(f"its points have the shape {coordinates.shape}, faces {faces.shape}")
        if not np.isfinite(coordinates).all():
            raise ValueError("it has points that are not finite")
        if (low := faces.min()) < 0 or faces.max() >= len(coordinates):
            raise ValueError(f"faces name vertices {low} to {faces.max()}, of {len(coordinates):,}")
    return coordinates.astype(np.float64), faces.astype(np.intp)


def mesh_for(part: Structure, surfaces: list[Structure], meshes: tuple[Path, ...]) -> Path:
    """By the hemisphere in its file name, else by order. Both may have equally many vertices."""
    sides = [_hemisphere(mesh) for mesh in meshes]
    if sides.count(part.name) == 1:
        return meshes[sides.index(part.name)]
    order = [surface.name for surface in surfaces]
    if len(meshes) == 2 and set(order) <= _HEMISPHERES.keys():
        order = list(_HEMISPHERES)
    index = order.index(part.name)
    if len(meshes) != len(order) or (sides[index] and part.name in _HEMISPHERES):
        raise InputError(
            f"Of the meshes {listing(meshes)}, none is clearly that of {part.name}. Give one for "
            f"each of {listing(order)}, in that order."
        )
    return meshes[index]


def _hemisphere(mesh: Path) -> str | None:
    named = [name for name, signs in _HEMISPHERES.items() if _words(mesh) & signs]
    return named[0] if len(named) == 1 else None


def _words(mesh: Path) -> set[str]:
    return set(re.split(r"[-_.]", mesh.name.casefold()))
