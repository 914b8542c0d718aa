import subprocess
import sys
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.image import smooth_img
from scipy import ndimage

from glmfmri.errors import InputError, OptionError
from glmfmri.io import stored
from glmfmri.io.masks import resolve_space
from glmfmri.io.series import open_series
from glmfmri.io.stream import check_readable, read_columns

SHAPE = (7, 6, 5)
EVERYWHERE = np.ones(SHAPE, bool)
SIGMAS_OF_6_MM = 6 / np.sqrt(8 * np.log(2)) / np.array([2, 3, 4])


@pytest.fixture
def data(rng):
    return rng.normal(100, 1, (*SHAPE, 11))


def columns_of(bold, mask=EVERYWHERE, **options):
    series = open_series(bold)
    return read_columns(series, resolve_space([series], mask)[0], **options)


@pytest.mark.parametrize("smooth", [None, 6])
@pytest.mark.parametrize("dtype", ["f8", "i2", "i4"])
def test_a_large_baseline_costs_no_precision(tmp_path, nifti, rng, dtype, smooth):
    image = nifti(rng.normal(10_000, 0.01, (*SHAPE, 9)))
    image.to_filename(tmp_path / "run.nii.gz", dtype=dtype)
    exact = nib.load(tmp_path / "run.nii.gz").get_fdata()
    if smooth:
        exact = ndimage.gaussian_filter(exact, (*SIGMAS_OF_6_MM, 0))
    columns = columns_of(tmp_path / "run.nii.gz", smooth=smooth)
    assert (columns.values.dtype, columns.offset.dtype) == (np.float32, np.float64)
    assert columns.values.flags.c_contiguous
    np.testing.assert_allclose(columns.offset + columns.values, exact[EVERYWHERE].T, 0, 2e-8)


def test_differences_do_not_wrap_around(read_back):
    for data in (np.array([32767, -32768], "i2"), np.array([255, 0], "u1")):
        np.testing.assert_array_equal(read_back(data)[:, 0], data)


def test_the_callers_array_is_left_alone():
    data = np.ones((4, 3), "f4")
    columns_of(data, None).values[:] = 7
    assert (data == 1).all()


@pytest.mark.parametrize("smooth", [None, 6])
@pytest.mark.parametrize(("threads", "volumes_at_once"), [(1, 1), (2, 1), (4, 2), (2, 100)])
def test_censored_volumes_leave_no_trace(
    nifti, data, monkeypatch, threads, volumes_at_once, smooth
):
    kept = np.isin(np.arange(11), [0, 1, 2, 7], invert=True)
    expected = columns_of(nifti(data[..., kept]), smooth=smooth)
    monkeypatch.setenv("GLMFMRI_THREADS", str(threads))
    monkeypatch.setattr(stored, "_CHUNK_BYTES", volumes_at_once * data[..., 0].nbytes)
    data[..., ~kept] = np.nan, np.inf, 1e300, np.nan
    steps = []
    columns = columns_of(nifti(data), kept=kept, smooth=smooth, progress=lambda *s: steps.append(s))
    assert (columns.values[~kept] == 0).all()
    assert (columns.values[3] == 0).all()
    np.testing.assert_allclose(columns.values[kept], expected.values, atol=1e-5)
    np.testing.assert_allclose(columns.offset, expected.offset)
    assert steps[-1][1:] == (11, 11)


@pytest.mark.parametrize("smooth", [None, 6])
def test_non_finite_series_stay_so_and_spoil_no_other(nifti, data, smooth):
    data[0, 0, 0], data[1, 1, 1, 0], data[2, 2, 2, 5], data[3, 3, 3] = (
        np.nan,
        np.inf,
        np.nan,
        np.inf,
    )
    columns, finite = columns_of(nifti(data), smooth=smooth), np.isfinite(data).all(axis=3).ravel()
    for series in (columns.values, columns.offset + columns.values):
        np.testing.assert_array_equal(np.isfinite(series).all(axis=0), finite)


@given(
    shape=st.tuples(*[st.integers(1, 40)] * 3),
    sizes=st.tuples(*[st.floats(1, 5)] * 3),
    fwhm=st.floats(0.5, 14),
    seed=st.integers(0, 1000),
)
def test_smoothing_agrees_with_nilearn(nifti, read_back, shape, sizes, fwhm, seed):
    rng = np.random.default_rng(seed)
    affine = nib.affines.from_matvec(nib.eulerangles.euler2mat(*rng.normal(size=3)) * sizes)
    image, mask = nifti(rng.normal(size=(*shape, 3)), affine), np.zeros(shape, bool)
    mask[tuple(rng.integers(0, shape, (rng.integers(1, 30), 3)).T)] = True
    expected = smooth_img(image, fwhm).get_fdata()[mask].T
    np.testing.assert_allclose(read_back(image, mask, smooth=fwhm), expected, atol=3e-6)


def test_missing_voxels_get_no_weight(nifti, read_back, data):
    data[:3] = np.nan
    finite, sigmas = np.isfinite(data), (*SIGMAS_OF_6_MM, 0)
    total = ndimage.gaussian_filter(np.nan_to_num(data), sigmas)
    expected = total / ndimage.gaussian_filter(finite * 1.0, sigmas)
    mask = finite.all(axis=3)
    np.testing.assert_allclose(read_back(nifti(data), mask, smooth=6), expected[mask].T, atol=1e-5)


def test_a_voxel_missing_once_puts_no_spike_in_its_neighbours(nifti, rng):
    signal = np.arange(8.0)
    data = rng.uniform(100, 1000, (*SHAPE, 1)) + signal
    data[3, 3, 3, 4] = np.nan
    values = columns_of(nifti(data), np.isfinite(data).all(axis=3), smooth=6).values
    np.testing.assert_allclose(values - signal[:, None], 0, atol=1e-5)


def test_smoothing_does_not_make_a_constant_series_vary(nifti, data):
    data[0], data[4, 4, 4] = 0, 50
    data[4, 4, 4, 2] = 60
    columns = columns_of(nifti(data), kept=np.arange(11) != 2, smooth=6)
    constant = np.isin(data[..., 0], [0, 50]).ravel()
    np.testing.assert_array_equal((columns.values == 0).all(axis=0), constant)


def test_smoothing_that_cannot_be_done(nifti, data):
    with pytest.raises(OptionError, match="no geometry"):
        columns_of(data[0, 0], None, smooth=6)
    for fwhm in (-1, np.nan, 1e9, "6"):
        with pytest.raises(OptionError, match="FWHM in mm"):
            columns_of(nifti(data), smooth=fwhm)
    with pytest.raises(OptionError, match="voxel size"):
        columns_of(nifti(data, np.diag([1e-3, 1e-3, 1e-3, 1])), smooth=6)
    assert columns_of(data[0, 0], None, smooth=0).values.shape == (5, 11)


@pytest.mark.parametrize("kept", [np.zeros(11, bool), np.ones(10, bool), np.arange(11)])
def test_unusable_censoring(nifti, data, kept):
    with pytest.raises(InputError, match="volume"):
        columns_of(nifti(data), kept=kept)


def test_a_run_beyond_memory_is_refused_unread(nifti, data):
    series = replace(open_series(nifti(data)), n_volumes=10**12, chunks=None)
    space, _ = resolve_space([series], EVERYWHERE)
    for attempt in (check_readable, read_columns):
        with pytest.raises(InputError, match=r"840,000\.2 GB of memory"):
            attempt(series, space)


def test_reading_imports_no_heavy_package():
    code = (
        "import sys, glmfmri.io.automask, glmfmri.io.masks, glmfmri.io.stream, glmfmri.io.timing;"
        "sys.exit(' '.join({'nilearn', 'sklearn', 'matplotlib'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
