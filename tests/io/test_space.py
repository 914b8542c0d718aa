import gzip

import nibabel as nib
import numpy as np
import pytest
from nilearn.masking import unmask

from glmfmri.errors import InputError
from glmfmri.io.masks import resolve_space
from glmfmri.io.series import open_series


@pytest.fixture
def mask(rng):
    return rng.random((4, 5, 6)) < 0.6


@pytest.fixture
def bold(nifti):
    return nifti(np.ones((4, 5, 6, 3), "i2"), tr=2)


def space_of(bold, mask):
    return resolve_space([open_series(bold)], mask)[0]


def saved(space, image):
    return type(image).from_bytes(gzip.decompress(space.encode(image)))


def test_maps_of_an_int16_run_are_float32(bold, mask, rng):
    space = space_of(bold, mask)
    values = rng.normal(size=space.n_columns)
    values[:2] = 0, np.nan
    image = saved(space, space.to_image(values))
    assert image.get_data_dtype() == np.float32
    np.testing.assert_array_equal(image.get_fdata()[mask], values.astype("f4"))
    assert np.isnan(image.get_fdata()[~mask]).all()


@pytest.mark.parametrize("leading", [(), (3,)])
def test_columns_are_in_nilearns_order(bold, mask, rng, leading):
    space = space_of(bold, mask)
    values = rng.normal(size=(*leading, space.n_columns)).astype("f4")
    image = space.to_image(values)
    expected = unmask(values, space.mask_image()).get_fdata()
    np.testing.assert_array_equal(np.nan_to_num(image.get_fdata()), expected)
    np.testing.assert_array_equal(space.to_columns(image), values)


@pytest.mark.parametrize(
    ("intent", "parameters", "code"),
    [("t", (20.5,), 3), ("t", (), 3), ("F", (2, 30), 4), ("z score", (), 5), ("p", (), 22)],
)
def test_intents(bold, mask, intent, parameters, code):
    space = space_of(bold, mask)
    header = saved(space, space.to_image(np.ones(space.n_columns), intent, parameters)).header
    assert header["intent_code"] == code
    assert header.get_intent()[1][: len(parameters)] == parameters


@pytest.mark.parametrize(("sform", "qform"), [(4, 4), (4, 1), (0, 1), (2, 0), (0, 0)])
def test_both_transforms_and_their_codes_are_kept(bold, mask, sform, qform):
    turned = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.3, 0.1), [1, 2, 3]) @ bold.affine
    bold.set_qform(turned, qform)
    bold.set_sform(bold.header.get_sform(), sform)
    bold = nib.Nifti1Image.from_bytes(bold.to_bytes())
    space = space_of(bold, mask)
    for image in (space.mask_image(), space.to_image(np.ones(space.n_columns))):
        image = saved(space, image)
        assert (image.header["sform_code"], image.header["qform_code"]) == (sform, qform)
        np.testing.assert_allclose(image.affine, bold.affine, atol=1e-5)
        if qform:
            np.testing.assert_allclose(image.get_qform(), turned, atol=1e-5)


def test_a_broken_qform_is_dropped(bold, mask):
    bold.header["qform_code"], bold.header["quatern_b"] = 1, 5
    assert space_of(bold, mask).mask_image().header["qform_code"] == 0


def test_an_axis_too_long_for_nifti1(nifti):
    bold = nifti(np.ones((40000, 2, 1, 2), "f4"), kind=nib.Nifti2Image)
    space = space_of(bold, np.ones((40000, 2, 1), bool))
    assert saved(space, space.to_image(np.ones(80000))).shape == (40000, 2, 1)


def test_encoding_is_reproducible(bold, mask):
    space = space_of(bold, mask)
    content = space.encode(space.mask_image())
    assert content == space.encode(space.mask_image())
    assert content[3:8] == bytes(5)  # the flags that announce a name, and the time


def test_coordinates(bold, mask):
    i, j, k = np.argwhere(mask)[17]
    assert space_of(bold, mask).coordinates(17) == (10 - 2 * i, -20 + 3 * j, 5 + 4 * k)


@pytest.mark.parametrize(("unit", "size"), [("meter", 0.002), ("micron", 2000), ("meter", 2)])
def test_coordinates_are_in_mm(nifti, unit, size):
    bold = nifti(np.ones((1, 1, 3, 2)), np.diag([size, size, size, 1]))
    bold.header.set_xyzt_units(unit)
    assert space_of(bold, np.ones((1, 1, 3))).coordinates(2) == pytest.approx((0, 0, 4))


def test_what_does_not_fit_is_refused(bold, mask, nifti):
    space = space_of(bold, mask)
    with pytest.raises(InputError, match="one value for each"):
        space.to_image(np.ones(1))
    with pytest.raises(InputError, match="not on the data's grid"):
        space.to_columns(nifti(np.ones(mask.shape), np.eye(4)))


def test_plain_columns_have_no_image():
    space = space_of(np.ones((5, 3)), None)
    assert (space.n_columns, space.coordinates(0)) == (3, None)
    with pytest.raises(InputError, match="came as an array"):
        space.to_image(np.ones(3))
