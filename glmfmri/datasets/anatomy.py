"""Where simulated voxels lie: in the MNI template's brain, or nowhere, as plain columns."""

from dataclasses import dataclass
from functools import lru_cache

import nibabel as nib
import numpy as np

from glmfmri.errors import OptionError
from glmfmri.io.grid import Grid
from glmfmri.io.templates import MNI_CODE

# At 2 mm this field of view is the 97 × 115 × 97 grid of fMRIPrep's default space.
_CORNER_MM = np.array([-96.0, -132.0, -78.0])
_EXTENT_MM = np.array([193, 229, 193])
_FWHM_PER_SD = np.sqrt(8 * np.log(2))


@dataclass(frozen=True, eq=False, repr=False)
class Anatomy:
    """The voxels of a study. Arrays have one value per column, in the order of `volume[mask]`."""

    baseline: np.ndarray
    """Mean intensity."""
    white_matter: np.ndarray
    csf: np.ndarray
    edges: np.ndarray
    """Sensitivity to head motion, largest where intensity changes fastest; its RMS is 1."""
    mask: np.ndarray
    """A boolean volume, or all true and one-dimensional for plain columns."""
    affine: np.ndarray | None

    @property
    def n_voxels(self) -> int:
        return len(self.baseline)

    @property
    def coordinates(self) -> np.ndarray:
        """MNI positions in mm, shape (voxels, 3)."""
        return nib.affines.apply_affine(self._require_affine(), np.argwhere(self.mask))

    def image(self, values: np.ndarray, dtype: type = np.float32) -> nib.Nifti1Image:
        """(voxels,) as a 3D image or (n, voxels) as a 4D one, with 0 outside the brain."""
        grid = Grid(self.mask.shape, self._require_affine(), MNI_CODE, MNI_CODE)
        volumes: np.ndarray = np.zeros(grid.shape + np.shape(values)[:-1], dtype, order="F")
        volumes[self.mask] = np.transpose(values)
        return grid.image(volumes)

    def series_image(self, rows: np.ndarray, tr: float) -> nib.Nifti1Image:
        """(volumes, voxels) as an image with the TR in its header."""
        image = self.image(rows)
        set_repetition_time(image.header, tr)
        return image

    def mask_image(self) -> nib.Nifti1Image:
        return self.image(np.ones(self.n_voxels), np.uint8)

    def random_fields(self, count: int, fwhm: float, rng: np.random.Generator) -> np.ndarray:
        """Independent Gaussian maps of unit variance and `fwhm` mm, float32 (count, voxels)."""
        if self.affine is None or fwhm < 0.1:
            return rng.standard_normal((count, self.n_voxels), np.float32)
        shape, positions = self._noise_box()
        sd = fwhm / _FWHM_PER_SD / self.affine[0, 0]
        along_x, along_y, along_z = (_smoother(length, sd) for length in shape)
        fields = np.empty((count, self.n_voxels), np.float32)
        for field in fields:
            box = along_y @ rng.standard_normal(shape, np.float32) @ along_z.T
            field[:] = (along_x @ box.reshape(len(box), -1)).ravel()[positions]
        return fields

    def _noise_box(self) -> tuple[tuple[int, ...], np.ndarray]:
        """The shape of the volume in which noise is made, and each column's flat place in it."""
        inside = self.mask[tuple(slice(at.min(), at.max() + 1) for at in np.nonzero(self.mask))]
        return inside.shape, np.flatnonzero(inside)

    def _require_affine(self) -> np.ndarray:
        if self.affine is None:
            raise OptionError("Plain columns have no geometry. Leave out `columns` to get images.")
        return self.affine


def set_repetition_time(header: nib.Nifti1Header, tr: float) -> None:
    header.set_zooms((*header.get_zooms()[:3], tr))
    header.set_xyzt_units("mm", "sec")


def _smoother(length: int, sd: float) -> np.ndarray:
    """A Gaussian filter as a matrix whose rows have unit norm, so that it keeps the variance."""
    distances = np.subtract.outer(np.arange(length), np.arange(length)) / sd
    weights = np.exp(-(distances**2) / 2) * (np.abs(distances) < 6)
    return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)


def plain_columns(count: int) -> Anatomy:
    """Columns with a mean of 1000. The last two tenths stand for white matter and CSF."""
    tenth = 10 * np.arange(count) // count
    baseline, edges, mask = np.full(count, 1000.0), np.ones(count), np.ones(count, bool)
    is_white, is_csf = tenth == 8, tenth == 9
    return Anatomy(baseline, is_white, is_csf, edges, mask, affine=None)


@lru_cache(maxsize=4)
def mni_brain(voxel_size: float) -> Anatomy:
    """nilearn's MNI152 template on cubic voxels, with the tissue contrast of a BOLD image."""
    from nilearn import datasets

    affine = nib.affines.from_matvec(voxel_size * np.eye(3), _CORNER_MM)
    brain = _voxel_means(datasets.load_mni152_brain_mask(), affine)
    grey = _voxel_means(datasets.load_mni152_gm_template(), affine)
    white = _voxel_means(datasets.load_mni152_wm_template(), affine)
    mask = brain >= 0.5
    fluid = np.clip(brain - grey - white, 0, 1)
    intensity = 1000 * grey + 780 * white + 1250 * fluid
    slope = np.linalg.norm(np.gradient(intensity), axis=0)[mask]
    is_white = white[mask] >= np.quantile(white[mask], 0.9)
    is_csf = fluid[mask] >= np.quantile(fluid[mask], 0.98)
    edges = slope / np.sqrt(np.mean(slope**2))
    anatomy = Anatomy(intensity[mask], is_white, is_csf, edges, mask, affine)
    for array in vars(anatomy).values():
        array.flags.writeable = False  # every study of this voxel size shares them
    return anatomy


def _voxel_means(template: nib.Nifti1Image, affine: np.ndarray) -> np.ndarray:
    """The mean of an axis-aligned 1 mm template within each voxel of the coarser grid."""
    values = np.asarray(template.dataobj, np.float32)
    size = affine[0, 0]
    for axis, extent in enumerate(_EXTENT_MM):
        fine = template.affine[axis, 3] + template.affine[axis, axis] * np.arange(len(values))
        coarse = affine[axis, 3] + np.arange(0, extent, size)
        overlap = np.clip((size + 1) / 2 - np.abs(fine[:, None] - coarse), 0, 1)
        values = np.tensordot(values, (overlap / size).astype(np.float32), axes=(0, 0))
    return np.ascontiguousarray(values, np.float64)
