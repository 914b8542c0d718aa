"""The columns of a CIFTI-2 file: vertices and voxels of several structures, or parcels.

nibabel takes about a second to parse or build the header of one whole-brain file, and a fit writes
dozens. So the XML is read here, and is copied as it is into the maps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import nibabel as nib
import numpy as np
from nibabel.dataobj_images import DataobjImage

from glmfmri.io.grid import Grid

DENSE, PARCELS = "CIFTI_INDEX_TYPE_BRAIN_MODELS", "CIFTI_INDEX_TYPE_PARCELS"
EXTENSION_CODE = 32


@dataclass(frozen=True, eq=False)
class Structure:
    """Columns that are vertices of a surface of `n_vertices`, voxels of a `grid`, or one parcel.

    `places` has each column's vertex number, or its voxel's place in the grid, x changing fastest.
    """

    name: str
    columns: np.ndarray
    places: np.ndarray
    n_vertices: int | None = None
    grid: Grid | None = None

    def lies_on(self, other: "Structure") -> bool:
        """Whether the two number their places alike."""
        if self.grid and other.grid:
            return self.grid.matches(other.grid)
        return self.grid is other.grid and self.n_vertices == other.n_vertices


@dataclass(frozen=True, eq=False)
class Grayordinates:
    """`xml` is the header's element that describes `structures`."""

    structures: tuple[Structure, ...]
    is_dense: bool
    xml: bytes = field(repr=False)

    @classmethod
    def of(cls, mapping: Element) -> "Grayordinates":
        if mapping.get("IndicesMapToDataType") == PARCELS:
            names = [parcel.attrib["Name"] for parcel in mapping.findall("Parcel")]
            parcels = [
                Structure(name, np.array([k]), np.array([0])) for k, name in enumerate(names)
            ]
            return cls(tuple(parcels), False, tostring(mapping))
        volume = mapping.find("Volume")
        grid = None if volume is None else _grid(volume)
        models = [_structure(model, grid) for model in mapping.findall("BrainModel")]
        models.sort(key=lambda model: model.columns[0])
        columns = np.concatenate([model.columns for model in models])
        if not np.array_equal(columns, np.arange(len(columns))):
            raise ValueError("its structures overlap or leave gaps")
        return cls(tuple(models), True, tostring(mapping))

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(len(structure.places) for structure in self.structures),)

    @property
    def extension(self) -> str:
        return ".dscalar.nii" if self.is_dense else ".pscalar.nii"

    @property
    def noun(self) -> str:
        return "grayordinates" if self.is_dense else "parcels"

    def __str__(self) -> str:
        first, more = self.structures[0], len(self.structures) - 1
        described = f"{self.shape[0]:,} {self.noun}: {first.name}"
        if first.n_vertices:
            described += f" ({len(first.places):,} of {first.n_vertices:,} vertices)"
        return f"{described} and {more} more" if more else described

    def matches(self, other: object) -> bool:
        """Whether each column lies at the same place in both."""
        if not isinstance(other, Grayordinates) or len(self.structures) != len(other.structures):
            return False
        return all(
            ours.name == theirs.name
            and ours.lies_on(theirs)
            and np.array_equal(ours.places, theirs.places)
            for ours, theirs in zip(self.structures, other.structures, strict=True)
        )

    def resample(self, values: np.ndarray, source: "Grayordinates") -> np.ndarray | None:
        """`values` at our vertices and voxels, 0 where `source` lacks them.

        None if `source` lies on another mesh or grid. A voxel may change its structure's name.
        """
        placed = np.zeros(self.shape)
        for ours in self.structures:
            for theirs in source.structures:
                if ours.name == theirs.name or (ours.grid and theirs.grid):
                    if not ours.lies_on(theirs):
                        return None
                    _, here, there = np.intersect1d(ours.places, theirs.places, return_indices=True)
                    placed[ours.columns[here]] = values[theirs.columns[there]]
        return placed

    def coordinates(self, index: int) -> tuple[float, float, float] | None:
        structure, place = self._find(index)
        return structure.grid.coordinates(place) if structure.grid else None

    def place(self, index: int) -> str:
        structure, place = self._find(index)
        if structure.grid:
            return f"{structure.grid.place(place)} in {structure.name}"
        return f"vertex {place} of {structure.name}" if self.is_dense else structure.name

    def map_image(
        self, rows: np.ndarray, intent: str, parameters: Sequence[float]
    ) -> nib.Cifti2Image:
        """(columns,) or (k, columns) as a float32 image. CIFTI has names in place of intents."""
        rows = np.atleast_2d(rows).astype(np.float32, copy=False)
        name = "map" if intent == "none" else intent
        if parameters:
            name += f" ({', '.join(f'{dof:g}' for dof in parameters)} dof)"
        maps = Element("MatrixIndicesMap", AppliesToMatrixDimension="0")
        maps.set("IndicesMapToDataType", "CIFTI_INDEX_TYPE_SCALARS")
        for number in range(1, len(rows) + 1):
            label = SubElement(SubElement(maps, "NamedMap"), "MapName")
            label.text = name if len(rows) == 1 else f"{name} {number}"
        xml = b'<CIFTI Version="2"><Matrix>%s%s</Matrix></CIFTI>' % (tostring(maps), self.xml)
        return _Scalars(rows, xml, "ConnDenseScalar" if self.is_dense else "ConnParcelScalr")

    def encode(self, image: nib.Cifti2Image) -> bytes:
        return image.to_bytes()

    def _find(self, index: int) -> tuple[Structure, int]:
        structure = next(found for found in self.structures if index <= found.columns[-1])
        return structure, int(structure.places[index - structure.columns[0]])


class _Scalars(nib.Cifti2Image):
    """A CIFTI image whose XML is parsed only if someone asks for its header."""

    def __init__(self, rows: np.ndarray, xml: bytes, intent: str) -> None:
        DataobjImage.__init__(self, rows)
        self._nifti_header = nib.Nifti2Header()
        self._nifti_header.set_intent(intent, name=intent)
        self._xml = xml

    @cached_property
    def header(self) -> Any:  # type: ignore[override]
        return nib.cifti2.Cifti2Extension.from_bytes(self._xml).get_object()

    def to_file_map(self, file_map: Any = None, dtype: Any = None, **_: Any) -> None:
        if "header" in vars(self):  # it may have been changed
            super().to_file_map(file_map, dtype)
            return
        stored = np.asarray(self.dataobj)[None, None, None, None]
        image = nib.Nifti2Image(stored, None, self._nifti_header, dtype=dtype)
        image.header.extensions.append(nib.nifti1.Nifti1Extension(EXTENSION_CODE, self._xml))
        image.to_file_map(file_map or self.file_map)


def _grid(volume: Element) -> Grid:
    shape = tuple(map(int, volume.attrib["VolumeDimensions"].split(",")))
    (matrix,) = volume.findall("TransformationMatrixVoxelIndicesIJKtoXYZ")
    affine = np.array((matrix.text or "").split(), float).reshape(4, 4)
    affine[:3] *= 10.0 ** (int(matrix.get("MeterExponent", -3)) + 3)
    return Grid(shape, affine)


def _structure(model: Element, grid: Grid | None) -> Structure:
    name = model.attrib["BrainStructure"].removeprefix("CIFTI_STRUCTURE_").title().replace("_", "")
    start, count = int(model.attrib["IndexOffset"]), int(model.attrib["IndexCount"])
    if model.attrib["ModelType"] == "CIFTI_MODEL_TYPE_SURFACE":
        vertices = np.array(model.findtext("VertexIndices", "").split(), int).reshape(count)
        n_vertices = int(model.attrib["SurfaceNumberOfVertices"])
        if not 0 <= vertices.min() <= vertices.max() < n_vertices:
            raise ValueError(f"{name} has vertices that its surface lacks")
        return Structure(name, start + np.arange(count), vertices, n_vertices)
    if grid is None:
        raise ValueError(f"{name} has voxels, but there is no volume")
    voxels = np.array(model.findtext("VoxelIndicesIJK", "").split(), int).reshape(count, 3)
    places = np.ravel_multi_index(tuple(voxels.T), grid.shape, order="F")
    return Structure(name, start + np.arange(count), np.asarray(places), grid=grid)
