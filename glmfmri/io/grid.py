"""Where an image's voxels lie, and moving labels from one grid to another."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import nibabel as nib
import numpy as np
from isal import isal_zlib
from nibabel.affines import apply_affine, voxel_sizes
from nibabel.spatialimages import HeaderDataError

from glmfmri.errors import InputError
from glmfmri.io.entities import parse_entities

_SAME_PLACE_VOXELS = 0.01  # far above the rounding of a header, far below any real displacement
_MM_PER_SPACE_CODE = {1: 1000.0, 3: 0.001}
_LARGEST_NIFTI1_AXIS = 32767
_GZIP_WRAPPER = 31  # with no name and no time in it, so equal images give equal bytes


@dataclass(frozen=True, eq=False)
class Grid:
    """Three axes of voxels. `affine` takes voxel indices to world coordinates.

    The other fields are what a NIfTI header says of that world, kept for the images we write.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    sform_code: int = 2
    qform_code: int = 0
    qform: np.ndarray | None = None
    space_code: int = 2
    template: str | None = None
    """The space that the file's name gives, such as MNI152NLin6Asym or T1w."""
    subject: str | None = None
    """The subject that the file's name gives, such as 01."""

    extension: ClassVar[str] = ".nii.gz"
    noun: ClassVar[str] = "voxels"

    @classmethod
    def of(cls, image: Any, name: str) -> "Grid":
        header = image.header
        shape = tuple(int(length) for length in (*image.shape, 1, 1)[:3])
        affine = np.array(header.get_best_affine() if image.affine is None else image.affine)
        if not _usable(affine):
            raise InputError(
                f"{name} has no usable orientation: its affine is {affine[:3].tolist()}. "
                "Repair the sform or qform in its header."
            )
        entities = parse_entities(Path(name).name)
        template = entities.get("space") or entities.get("tpl")
        grid = cls(shape, affine, template=template, subject=entities.get("sub"))
        if not isinstance(header, nib.Nifti1Header):
            return grid
        grid = replace(grid, space_code=int(header["xyzt_units"]) % 8)
        if not np.allclose(header.get_best_affine(), affine, atol=1e-3):
            return grid  # the image's affine was changed after its header was read
        sform_code, (qform_code, qform) = int(header["sform_code"]), _sound_qform(header)
        if sform_code and qform is not None and np.linalg.det(affine @ qform) < 0:
            raise InputError(
                f"The header of {name} contradicts itself about left and right: its sform has the "
                f"axes {_axis_letters(affine)} and its qform {_axis_letters(qform)}, which mirror "
                "each other. Find out which is right, and copy it over the other, for example with "
                "`fslorient -copysform2qform` or `fslorient -copyqform2sform`."
            )
        return replace(grid, sform_code=sform_code, qform_code=qform_code, qform=qform)

    @property
    def is_oriented(self) -> bool:
        """False if the header sets neither transform. `affine` then gives only the voxels' size."""
        return bool(self.sform_code or self.qform_code)

    @property
    def mm_affine(self) -> np.ndarray:
        """Voxel indices to millimetres. A unit that would make absurd voxels is a slip for mm."""
        scale = _MM_PER_SPACE_CODE.get(self.space_code, 1.0)
        if not 0.01 <= scale * voxel_sizes(self.affine).max() <= 100:
            scale = 1.0
        return np.diag([scale, scale, scale, 1.0]) @ self.affine

    @property
    def voxel_mm(self) -> np.ndarray:
        return voxel_sizes(self.mm_affine)

    def __str__(self) -> str:
        counts = "×".join(map(str, self.shape))
        sizes = "×".join(f"{size:.4g}" for size in self.voxel_mm)
        if not self.is_oriented:
            return f"{counts} voxels of {sizes} mm, with no orientation"
        corner = ", ".join(f"{place:.5g}" for place in self.mm_affine[:3, 3])
        axes = _axis_letters(self.affine)
        return f"{counts} voxels of {sizes} mm, {axes}, first voxel at ({corner})"

    def matches(self, other: object) -> bool:
        """Whether each voxel lies at the same place in both grids."""
        if not isinstance(other, Grid) or self.shape != other.shape:
            return False
        corners = np.array(list(itertools.product(*((0, length) for length in self.shape))))
        moved = apply_affine(self._indices_in(other), corners)
        return bool(np.abs(moved - corners).max() <= _SAME_PLACE_VOXELS)

    def resample(self, volume: np.ndarray, source: "Grid") -> np.ndarray:
        """At each of our voxels, the nearest voxel of `volume`, or 0 beyond its edge."""
        transform = self._indices_in(source)
        axes = np.ix_(*(np.arange(length) for length in self.shape))
        nearest = []
        for row, length in zip(transform[:3], source.shape, strict=True):
            # Without the terms that are 0, the places along aligned axes stay one-dimensional.
            place = sum(row[k] * axes[k] for k in np.flatnonzero(row[:3])) + row[3]
            # The nudge sends every exact tie the same way, whatever the rounding of the headers.
            nearest.append(np.clip(np.floor(place + 0.5001), -1, length).astype(np.intp) + 1)
        return np.pad(volume, 1)[tuple(nearest)]

    def indices(self, places: np.ndarray) -> np.ndarray:
        """The indices (voxels, 3) of the voxels at these `places` in a file, where x is fastest."""
        return np.transpose(np.unravel_index(places, self.shape, order="F"))

    def in_mm(self, places: np.ndarray) -> np.ndarray:
        """The coordinates (voxels, 3) of the voxels at these `places` in a file."""
        affine = self.mm_affine
        return (affine[:3, :3] @ self.indices(places).T + affine[:3, 3:]).T

    def places(self, indices: np.ndarray) -> np.ndarray:
        """The inverse of `indices`."""
        return np.asarray(np.ravel_multi_index(tuple(indices.T), self.shape, order="F"))

    def map_image(
        self, rows: np.ndarray, intent: str, parameters: Sequence[float]
    ) -> nib.Nifti1Image:
        """(voxels,) or (k, voxels), in a file's order, as a 3-D or 4-D image."""
        image = self.image(rows.reshape(*rows.shape[:-1], *self.shape[::-1]).T)
        image.header.set_intent(intent, tuple(parameters))
        return image

    def image(self, data: np.ndarray) -> nib.Nifti1Image:
        """`data` as a NIfTI image on this grid, to be stored in its own type and unscaled."""
        kind = nib.Nifti1Image if max(data.shape) <= _LARGEST_NIFTI1_AXIS else nib.Nifti2Image
        header = kind.header_class()
        header.set_data_shape(data.shape)
        header.set_data_dtype(data.dtype)
        header.set_qform(self.affine if self.qform is None else self.qform, self.qform_code)
        header.set_sform(self.affine, self.sform_code)
        header["xyzt_units"] = self.space_code
        return kind(data, header.get_best_affine(), header)

    def _indices_in(self, other: "Grid") -> np.ndarray:
        return np.linalg.solve(other.mm_affine, self.mm_affine)


def _axis_letters(affine: np.ndarray) -> str:
    return "".join(nib.aff2axcodes(affine))


def gzip_pieces(pieces: Iterable[bytes | memoryview]) -> Iterator[bytes]:
    """One gzip stream of all the pieces."""
    compressor = isal_zlib.compressobj(1, wbits=_GZIP_WRAPPER)
    yield from map(compressor.compress, pieces)
    yield compressor.flush()


def _sound_qform(header: nib.Nifti1Header) -> tuple[int, np.ndarray | None]:
    """The code and the matrix. A broken qform beside a good sform is dropped."""
    try:
        qform, code = header.get_qform(coded=True)
    except (HeaderDataError, ValueError):
        return 0, None
    return (code, qform) if code and _usable(qform) else (0, None)


def _usable(affine: np.ndarray) -> bool:
    return bool(np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3)
