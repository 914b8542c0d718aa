"""The columns of a CIFTI-2 file: vertices and voxels of several structures, or parcels.

nibabel takes about a second to parse or build the header of one whole-brain file, and a fit writes
dozens. So the XML is read here, and is copied as it is into the maps.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

import nibabel as nib
import numpy as np
from nibabel.dataobj_images import DataobjImage

from glmfmri.io.grid import Grid

DENSE, PARCELS = "CIFTI_INDEX_TYPE_BRAIN_MODELS", "CIFTI_INDEX_TYPE_PARCELS"
EXTENSION_CODE = 32
_AFFINE = "TransformationMatrixVoxelIndicesIJKtoXYZ"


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

    def only(self, kept: np.ndarray) -> "Structure":
        """The same structure with just the columns that a boolean mask keeps."""
        return replace(self, columns=self.columns[kept], places=self.places[kept])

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
            parts = [Structure(name, np.array([k]), np.array([0])) for k, name in enumerate(names)]
            return cls(tuple(parts), False, tostring(mapping))
        volume = mapping.find("Volume")
        grid = None if volume is None else _grid(volume)
        models = [_structure(model, grid) for model in mapping.findall("BrainModel")]
        models.sort(key=lambda model: model.columns[0])
        columns = np.concatenate([model.columns for model in models])
        if not np.array_equal(columns, np.arange(len(columns))):
            raise ValueError("its structures overlap or leave gaps")
        return cls(tuple(models), True, tostring(mapping))

    @classmethod
    def of_parcels(
        cls, names: Sequence[str], parts: Sequence[Structure], owners: np.ndarray
    ) -> "Grayordinates":
        """Parcels of the columns of `parts`. `owners` has each one's index in `names`, or −1."""
        mapping = Element("MatrixIndicesMap", AppliesToMatrixDimension="1")
        mapping.set("IndicesMapToDataType", PARCELS)
        parcels = [Element("Parcel", Name=name) for name in names]
        for part in parts:
            if part.n_vertices:
                name = "CIFTI_STRUCTURE" + re.sub("(?=[A-Z])", "_", part.name).upper()
                size = str(part.n_vertices)
                SubElement(mapping, "Surface", BrainStructure=name, SurfaceNumberOfVertices=size)
                for index, places in _by_owner([part], owners):
                    SubElement(parcels[index], "Vertices", BrainStructure=name).text = _text(places)
        volumes = [part for part in parts if part.grid]
        if volumes and (grid := volumes[0].grid):
            shape = ",".join(map(str, grid.shape))
            volume = SubElement(mapping, "Volume", VolumeDimensions=shape)
            SubElement(volume, _AFFINE, MeterExponent="-3").text = _text(grid.mm_affine)
            for index, places in _by_owner(volumes, owners):
                SubElement(parcels[index], "VoxelIndicesIJK").text = _text(grid.indices(places))
        mapping.extend(parcels)
        return cls.of(mapping)

    @cached_property
    def within(self) -> tuple["Grayordinates", np.ndarray]:
        """The vertices and voxels that these parcels consist of, and the parcel of each."""
        mapping, parts, owners = fromstring(self.xml), [], np.empty(0, np.intp)
        for element in (*mapping.findall("Surface"), *mapping.findall("Volume")):
            name = element.get("BrainStructure")
            path = f"Vertices[@BrainStructure='{name}']" if name else "VoxelIndicesIJK"
            lists = [parcel.findtext(path, "").split() for parcel in mapping.findall("Parcel")]
            places, sizes = np.array([*chain(*lists)], np.intp), np.array([*map(len, lists)])
            grid = None if name else _grid(element)
            if grid:
                places, sizes = grid.places(places.reshape(-1, 3)), sizes // 3
            if len(places):
                columns = len(owners) + np.arange(len(places))
                size = int(element.attrib["SurfaceNumberOfVertices"]) if name else None
                parts.append(
                    Structure(_name_of(element) if name else "volume", columns, places, size, grid)
                )
                owners = np.append(owners, np.repeat(np.arange(len(lists)), sizes))
        return Grayordinates(tuple(parts), True, b""), owners  # it is never saved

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


def _name_of(element: Element) -> str:
    name = element.attrib["BrainStructure"].removeprefix("CIFTI_STRUCTURE_")
    return name.title().replace("_", "")


def _text(numbers: np.ndarray) -> str:
    return " ".join(map(str, numbers.ravel().tolist()))


def _by_owner(parts: Sequence[Structure], owners: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each parcel that has columns in these structures, with their places."""
    places = np.concatenate([part.places for part in parts])
    owned = owners[np.concatenate([part.columns for part in parts])]
    return [(index, places[owned == index]) for index in np.unique(owned[owned >= 0])]


def _grid(volume: Element) -> Grid:
    shape = tuple(map(int, volume.attrib["VolumeDimensions"].split(",")))
    (matrix,) = volume.findall(_AFFINE)
    affine = np.array((matrix.text or "").split(), float).reshape(4, 4)
    affine[:3] *= 10.0 ** (int(matrix.get("MeterExponent", -3)) + 3)
    return Grid(shape, affine)


def _structure(model: Element, grid: Grid | None) -> Structure:
    name = _name_of(model)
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
    return Structure(name, start + np.arange(count), grid.places(voxels), grid=grid)
