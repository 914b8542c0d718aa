import nibabel as nib
import numpy as np
import pytest

from glmfmri.io.masks import resolve_space
from glmfmri.io.series import open_series
from glmfmri.io.stream import read_columns


@pytest.fixture(scope="session")
def nifti():
    """Makes an image, by default with voxels of 2×3×4 mm."""

    def make(data, affine=None, tr=None, unit="sec", kind=nib.Nifti1Image):
        if affine is None:
            affine = nib.affines.from_matvec(np.diag([-2.0, 3.0, 4.0]), [10, -20, 5])
        image = kind(data, affine, dtype=data.dtype)
        if tr is not None:
            image.header["pixdim"][4] = tr
            image.header.set_xyzt_units("mm", unit)
        return image

    return make


@pytest.fixture(scope="session")
def read_back():
    """Reads a run as float64 (volumes, columns), by default at every voxel."""

    def read(bold, mask=None, **options):
        series = open_series(bold)
        if mask is None and series.grid:
            mask = np.ones(series.grid.shape, bool)
        columns = read_columns(series, resolve_space([series], mask)[0], **options)
        return columns.offset + columns.values

    return read
