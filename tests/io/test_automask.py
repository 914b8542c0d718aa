from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from nilearn.masking import compute_epi_mask

from glmfmri.errors import InputError
from glmfmri.io import automask
from glmfmri.io.masks import resolve_space
from glmfmri.io.series import open_series

X, Y, Z = np.mgrid[-24:24, -24:24, -18:18]
RADIUS = np.sqrt(X**2 + Y**2 + Z**2)
BRAIN, FAR_AIR = RADIUS < 14, RADIUS > 19


@pytest.fixture
def mask_of(nifti):
    def compute(*runs):
        series = [open_series(nifti(data, np.diag([4.0, 4, 4, 1]))) for data in runs]
        return resolve_space(series)[0].mask

    return compute


@pytest.fixture
def scan(rng):
    """Magnitude images of an object, with the scanner's noise in the air too."""

    def acquire(intensity, noise=10):
        real, imaginary = noise * rng.standard_normal((2, *intensity.shape, 10), "f4")
        return np.hypot(intensity[..., None] + real, imaginary)

    return acquire


@pytest.mark.parametrize(
    "intensity",
    [
        np.full(BRAIN.shape, 1000),
        np.where(RADIUS < 8, 0, 1000),
        np.where(X**2 + (Y - 13) ** 2 + Z**2 < 9, 0, 1000),
        1000 * np.exp((Y - 14) / 8),
    ],
    ids=["even", "dark centre", "dropout at the edge", "surface coil"],
)
def test_all_the_brain_is_kept_and_the_air_is_not(mask_of, scan, intensity):
    mask = mask_of(scan(BRAIN * intensity, noise=5))
    assert mask[BRAIN].all()
    assert not mask[FAR_AIR].any()


def test_noisy_air_bright_first_volumes_and_missing_values(mask_of, scan):
    data = scan(BRAIN * 1000, noise=55)
    data[..., :3] *= 2
    data[24, 24, 18, 0], data[24, 24, 19, 4], data[:2] = np.nan, np.inf, np.nan
    mask = mask_of(data)
    assert mask[BRAIN].all()
    assert not mask[FAR_AIR].any()


def test_one_slice(mask_of, scan):
    mask = mask_of(scan(1000 * (BRAIN & (RADIUS > 8))[:, :, 18:19]))[..., 0]
    assert mask[BRAIN[:, :, 18]].all()
    assert not mask[FAR_AIR[:, :, 18]].any()


def test_masked_data_keep_their_mask_with_its_dim_parts(mask_of, scan):
    data = scan(np.where(Y > 9, 0, 1000)) * BRAIN[..., None]
    np.testing.assert_array_equal(mask_of(data), BRAIN)


@pytest.mark.parametrize("bright_start", [1, 2])
def test_demeaned_data_keep_whatever_varies(mask_of, scan, bright_start):
    data = scan(BRAIN * 1000)
    data[..., :3] *= bright_start
    data -= data.mean(axis=3, keepdims=True)
    data[0] = 0
    np.testing.assert_array_equal(mask_of(data), X > -24)


@pytest.mark.parametrize("baseline", [0, 1, 100, -100])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 2, 1), (10, 10, 10)])
def test_small_images_with_no_background(mask_of, rng, baseline, shape):
    data = baseline + rng.normal(size=(*shape, 40))
    data[:3, :3, :3, 20:30] += 20
    assert mask_of(data).all()


def test_runs_pool_their_heads(mask_of, scan):
    assert mask_of(scan(1000 * (BRAIN & (X < 0))), scan(1000 * (BRAIN & (X >= 0))))[BRAIN].all()


def test_a_run_that_never_varies(mask_of):
    with pytest.raises(InputError, match="varies over time"):
        mask_of(np.ones((3, 3, 3, 9)))


def test_a_long_run_is_not_read_to_its_end(nifti, monkeypatch):
    monkeypatch.setattr(automask, "_VALUES_SAMPLED", 1)
    series, read = open_series(nifti(np.ones((3, 3, 3, 300)))), []

    def chunks():
        for volume in range(300):
            read.append(volume)
            yield np.ones((1, 27))

    space, _ = resolve_space([replace(series, chunks=chunks)])
    assert len(read) == 8
    assert space.mask.all()  # constant so far, but it may yet vary


def test_real_runs_lose_no_brain(real_data):
    haxby, pyhrf = real_data / "haxby/openfmri/sub001", real_data / "pyhrf-localizer"
    whole = real_data / "fsl-audiovisual/filtered_func_data.nii.gz"
    for bold, brain in [
        (haxby / "BOLD/task001_run001/bold_25mm.nii.gz", haxby / "masks/25mm/brain.nii.gz"),
        (haxby / "BOLD/task001_run001/bold_1slice.nii.gz", "haxby/concatenated/mask.nii.gz"),
        (
            pyhrf / "real_data_vol_4_regions_BOLD.nii.gz",
            pyhrf / "real_data_vol_4_regions_mask.nii.gz",
        ),
        (whole, None),
    ]:
        brain = nib.load(real_data / brain) if brain else compute_epi_mask(whole)
        mask = resolve_space([open_series(bold)])[0].mask
        assert mask[brain.get_fdata() > 0].all()
        assert mask.mean() < 0.9
