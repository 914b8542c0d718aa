"""A simulated brain of two cortical surfaces and, for CIFTI, the voxels of the thalami."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.cifti2 import BrainModelAxis, ScalarAxis, SeriesAxis
from nibabel.gifti import GiftiDataArray, GiftiImage, GiftiMetaData

from glmfmri.datasets.anatomy import Anatomy, plain_columns
from glmfmri.io.meshes import read_mesh
from glmfmri.io.standard_meshes import fsaverage5_cortex, installed_fsaverage5
from glmfmri.io.surface import STRUCTURE_KEY, Surface

SIDES = {"L": "Left", "R": "Right"}
SPACES = {642: "fsaverage3", 2562: "fsaverage4", 10242: "fsaverage5"}

_THALAMUS_MM, _THALAMUS_RADIUS_MM = np.array([12, -18, 8]), 10
_CORNER_MM, _EXTENT_MM = np.array([-24.0, -30, -4]), np.array([49, 25, 25])


@dataclass(frozen=True, eq=False, repr=False)
class Cortex(Anatomy):
    """Columns are the left vertices, the right ones and then any voxels, with no medial wall.

    As in real data, noise is made in a volume and sampled at the vertices. `affine` is that
    volume's.
    """

    points: np.ndarray
    axis: BrainModelAxis
    meshes: dict[str, GiftiImage]
    """The midthickness surfaces, by L and R."""

    @property
    def space_label(self) -> str:
        return SPACES[len(self.meshes["L"].darrays[0].data)]

    @property
    def coordinates(self) -> np.ndarray:
        return self.points

    def image(self, values: np.ndarray, dtype: type = np.float32) -> Any:
        """(columns,) or (maps, columns) as CIFTI dense scalars."""
        rows: np.ndarray = np.atleast_2d(values).astype(dtype)
        names = [f"map {number}" for number in range(1, len(rows) + 1)]
        return self._cifti(rows, ScalarAxis(names), "ConnDenseScalar")

    def series_image(self, rows: np.ndarray, tr: float) -> Any:
        return self._cifti(rows, SeriesAxis(0, tr, len(rows)), "ConnDenseSeries")

    def hemisphere_image(self, rows: np.ndarray, side: str) -> GiftiImage:
        """(volumes, columns) as the GIFTI series of side L or R, with NaN in the medial wall."""
        name = BrainModelAxis.to_cifti_brain_structure_name(f"Cortex{SIDES[side]}")
        columns, count = self.axis.name == name, self.axis.nvertices[name]
        series = np.full((len(rows), count), np.nan, np.float32)
        series[:, self.axis.vertex[columns]] = rows[:, columns]
        return Surface(count, f"Cortex{SIDES[side]}").map_image(series, "none", ())

    def _noise_box(self) -> tuple[tuple[int, ...], np.ndarray]:
        step = self._require_affine()[0, 0]
        indices = np.rint((self.points - self.points.min(axis=0)) / step).astype(int)
        shape = tuple(indices.max(axis=0) + 1)
        return shape, np.asarray(np.ravel_multi_index(tuple(indices.T), shape))

    def _cifti(self, rows: np.ndarray, first_axis: Any, intent: str) -> nib.Cifti2Image:
        image = nib.Cifti2Image(rows, (first_axis, self.axis))
        image.nifti_header.set_intent(intent, name=intent)
        return image


@lru_cache(maxsize=2)
def fsaverage_cortex(vertices: int, voxel_size: float | None) -> Cortex:
    """fsaverage with this many vertices in a hemisphere. With a `voxel_size` it has thalami."""
    meshes, axes, points = {}, [], []
    for letter, side in SIDES.items():
        middle, faces, is_cortex = _hemisphere(side, vertices)
        meshes[letter] = mesh_image(middle, faces, f"Cortex{side}")
        axes.append(BrainModelAxis.from_mask(is_cortex, f"Cortex{side}"))
        points.append(middle[is_cortex])
    if voxel_size:
        affine = nib.affines.from_matvec(voxel_size * np.eye(3), _CORNER_MM)
        indices = np.indices(np.ceil(_EXTENT_MM / voxel_size).astype(int))
        mm = nib.affines.apply_affine(affine, np.moveaxis(indices, 0, -1))
        for sign, side in zip((-1, 1), SIDES.values(), strict=True):
            inside = np.linalg.norm(mm - _THALAMUS_MM * (sign, 1, 1), axis=-1) < _THALAMUS_RADIUS_MM
            axes.append(BrainModelAxis.from_mask(inside, f"Thalamus{side}", affine))
            points.append(mm[inside])
    axis = sum(axes[1:], axes[0])
    step = 200 / np.sqrt(vertices)  # mm; about half of the distance between vertices
    plain = vars(plain_columns(len(axis))) | {"affine": np.diag([step, step, step, 1])}
    return Cortex(**plain, points=np.vstack(points), axis=axis, meshes=meshes)


def _hemisphere(side: str, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Midthickness points, faces, and which vertices lie outside the medial wall.

    The vertices of a coarser fsaverage are the first ones of a finer one.
    """
    white, pial, sphere = (
        read_mesh(installed_fsaverage5(kind, side))[0][:count]
        for kind in ("white", "pial", "sphere")
    )
    return (white + pial) / 2, sphere_faces(sphere), fsaverage5_cortex(side)[:count]


def sphere_faces(points: np.ndarray) -> np.ndarray:
    """Outward triangles that join points on a sphere around the origin."""
    from scipy.spatial import ConvexHull  # slow to import

    faces = ConvexHull(points).simplices
    is_inward = np.linalg.det(points[faces]) < 0
    faces[is_inward] = faces[is_inward, ::-1]
    return faces


def mesh_image(points: np.ndarray, faces: np.ndarray, structure: str) -> GiftiImage:
    """A GIFTI surface of a structure such as CortexLeft."""
    meta = {STRUCTURE_KEY: structure, "GeometricType": "Anatomical"}
    arrays = [
        GiftiDataArray(points.astype(np.float32), "pointset", meta=GiftiMetaData(meta)),
        GiftiDataArray(faces.astype(np.int32), "triangle"),
    ]
    return GiftiImage(darrays=arrays)
