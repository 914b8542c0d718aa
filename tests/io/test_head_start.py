"""A run whose reading began early gives what it would have given anyway."""

import nibabel as nib
import numpy as np
import pytest

from glmfmri.errors import InputError
from glmfmri.io import head_start, stored
from glmfmri.io.masks import resolve_space
from glmfmri.io.series import open_series
from glmfmri.io.stream import read_columns


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("GLMFMRI_THREADS", "2")
    monkeypatch.setattr(stored, "_CHUNK_BYTES", 2000)
    monkeypatch.setattr(head_start, "_waiting", [])

    def write(dtype):
        rng, bold, mask = np.random.default_rng(0), tmp_path / "b.nii.gz", tmp_path / "m.nii.gz"
        data = rng.normal(1000, 10, (6, 7, 5, 30))
        data[..., 9] = 0
        nib.Nifti1Image(data, np.eye(4), dtype=dtype).to_filename(bold)
        nib.Nifti1Image(rng.integers(0, 2, (6, 7, 5), np.uint8), np.eye(4)).to_filename(mask)
        return str(bold), str(mask)

    return write


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.float64])
@pytest.mark.parametrize("change", [None, "smooth", "mask"])
def test_the_columns_are_the_same(files, dtype, change):
    bold, mask = files(dtype)
    series, kept = open_series(bold), ~np.isin(np.arange(30), [0, 1, 2, 3, 4, 17])
    space = resolve_space([series], np.ones(series.shape, bool) if change == "mask" else mask)[0]
    request = series, space, kept, 3 if change == "smooth" else None
    expected = read_columns(*request, unsmoothed=[3, 8])
    head_start.start_reading(bold, mask)
    begun = [each.values for each in head_start._waiting]
    found = read_columns(*request, unsmoothed=[3, 8])
    assert any(found.values is each for each in begun) == (not change and dtype != np.float64)
    for name, values in vars(expected).items():
        np.testing.assert_array_equal(getattr(found, name), values)


def test_damage_is_reported_to_the_reader(files):
    bold, mask = files(np.float32)
    with open(bold, "r+b") as file:  # noqa: PTH123
        file.seek(-8, 2)
        file.write(b"oops")
    series = open_series(bold)
    head_start.start_reading(bold, mask)
    assert head_start._waiting
    with pytest.raises(InputError, match="corrupt"):
        read_columns(series, resolve_space([series], mask)[0])
