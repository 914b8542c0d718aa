import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.image import resample_to_img

from glmfmri.errors import InputError
from glmfmri.io.masks import read_labels, resolve_space
from glmfmri.io.series import open_series

SHAPE = (6, 7, 8)


@pytest.fixture(scope="module")
def bold(nifti):
    return nifti(np.ones((*SHAPE, 2)))


@pytest.fixture(scope="module")
def runs(bold):
    return [open_series(bold)]


@pytest.fixture(scope="module")
def whole(runs):
    return resolve_space(runs, np.ones(SHAPE, bool))[0]


def shifted(affine, mm):
    return nib.affines.from_matvec(np.eye(3), [mm, 0, 0]) @ affine


def test_every_form_of_a_mask(tmp_path, nifti, runs, rng):
    inside = rng.random(SHAPE) < 0.5
    nifti(inside.astype("u1")).to_filename(tmp_path / "mask.nii.gz")
    for mask in (
        inside,
        tmp_path / "mask.nii.gz",
        nifti(inside[..., None] * 255.0),
        nifti(np.where(inside, 1, np.nan)),
        nifti(np.where(inside, 1, 1e-17)),
    ):
        space, notices = resolve_space(runs, mask)
        np.testing.assert_array_equal(space.mask, inside)
        assert notices == ()


def test_probabilities_as_a_mask_get_a_notice(runs, rng):
    assert "not binary" in resolve_space(runs, rng.random(SHAPE))[1][0]


def test_a_mask_stored_in_another_orientation_selects_the_same_voxels(nifti, runs, rng):
    inside = rng.random(SHAPE) < 0.5
    turned = nifti(inside.astype("u1")).as_reoriented([[2, -1], [0, 1], [1, -1]])
    space, (notice,) = resolve_space(runs, turned)
    np.testing.assert_array_equal(space.mask, inside)
    assert "resampled" in notice


@given(st.integers(0, 10**6))
def test_labels_are_resampled_as_nilearn_does(nifti, bold, whole, seed):
    rng = np.random.default_rng(seed)
    axes = nib.eulerangles.euler2mat(*rng.uniform(-3, 3, 3)) * rng.uniform(2, 4, 3)
    affine = nib.affines.from_matvec(axes, [5, -10, 20] - axes @ [15, 15, 15])
    atlas = nifti(rng.integers(0, 9, (30, 30, 30), "i2"), affine)
    expected = resample_to_img(atlas, bold, interpolation="nearest").get_fdata()
    places = nib.affines.apply_affine(np.linalg.solve(affine, bold.affine), np.argwhere(whole.mask))
    untied = (np.abs(places % 1 - 0.5) > 2e-4).all(axis=1)
    np.testing.assert_array_equal(read_labels(atlas, whole)[0][untied], expected.ravel()[untied])


@pytest.mark.parametrize("rounding", [-1e-5, 0, 1e-5])
def test_ties_go_one_way_whatever_the_rounding(nifti, bold, whole, rounding):
    rows = np.broadcast_to(np.arange(1.0, 8)[:, None, None], (7, 7, 8))
    labels, _, _ = read_labels(nifti(rows, shifted(bold.affine, 1 + rounding)), whole)
    assert labels.reshape(SHAPE)[:, 0, 0].tolist() == [2, 3, 4, 5, 6, 7]


def test_a_mask_that_overlaps_in_part_or_not_at_all(nifti, bold, runs):
    space, (notice,) = resolve_space(runs, nifti(np.ones(SHAPE), shifted(bold.affine, 6)))
    assert space.mask.all(axis=(1, 2)).tolist() == [True] * 3 + [False] * 3
    assert "Only 50%" in notice
    with pytest.raises(InputError, match="does not overlap"):
        resolve_space(runs, nifti(np.ones(SHAPE), shifted(bold.affine, 500)))


def test_unusable_masks(nifti, bold, runs):
    for mask, message in [
        (nifti(np.zeros(SHAPE)), "empty"),
        (nifti(np.full((2, 2, 2), np.nan)), "empty"),
        (bold, "2 volumes"),
        (np.ones(5, bool), r"\(6, 7, 8\)"),
        ("no-such-mask.nii", "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            resolve_space(runs, mask)


def test_runs_must_share_a_grid(nifti, bold, runs):
    rounded = nifti(np.ones((*SHAPE, 5)), shifted(bold.affine, 1e-4))
    assert resolve_space([*runs, open_series(rounded)], np.ones(SHAPE))[0].n_columns == 336
    for other in (
        nifti(np.ones((*SHAPE, 2)), shifted(bold.affine, 0.5)),
        nifti(np.ones((6, 7, 9, 2))),
        np.ones((2, 336)),
    ):
        with pytest.raises(InputError, match=r"different grids.*run 2"):
            resolve_space([*runs, open_series(other)])


def test_masks_of_plain_columns(nifti, read_back, rng):
    data = rng.normal(size=(5, 3))
    np.testing.assert_allclose(read_back(data, [True, False, True]), data[:, ::2], atol=1e-6)
    with pytest.raises(InputError, match="has no grid"):
        read_back(data, nifti(np.ones(SHAPE)))
    with pytest.raises(InputError, match="2 plain columns"):
        resolve_space([open_series(data), open_series(data[:, :2])])


def test_atlas_labels_and_those_left_out(nifti, runs):
    atlas = np.broadcast_to(np.arange(8.0), SHAPE)
    space, _ = resolve_space(runs, atlas < 7)
    labels, present, _ = read_labels(nifti(atlas - 1e-5), space)
    assert labels.dtype.kind == "i"
    assert labels.tolist() == list(range(7)) * 42
    assert present == list(range(1, 8))
    with pytest.raises(InputError, match="whole-number"):
        read_labels(nifti(atlas / 7), space)
