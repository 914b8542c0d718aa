import gzip

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from glmfmri.errors import InputError
from glmfmri.io.series import open_series


@pytest.fixture
def data(rng):
    return rng.uniform(10, 120, (4, 5, 3, 12))


def as_columns(data):
    return data.reshape(-1, data.shape[-1]).T


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("code", ["u1", "i2", "u2", "i4", "i8", "f4", "f8"])
@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (nib.Nifti1Image, "run.nii"),
        (nib.Nifti1Image, "run.nii.gz"),
        (nib.Nifti2Image, "run.nii.gz"),
        (nib.Nifti1Pair, "run.hdr"),
        (nib.Spm2AnalyzeImage, "run.img"),
    ],
)
def test_files_read_as_nibabel_reads_them(tmp_path, read_back, data, kind, name, code, order):
    if kind is nib.Spm2AnalyzeImage and code in ("u2", "i8"):
        code = "i2"
    header = kind.header_class(endianness=order)
    header.set_data_dtype(code)
    kind(data, np.eye(4), header).to_filename(tmp_path / name)
    expected = nib.load(tmp_path / name).get_fdata()
    np.testing.assert_allclose(expected, data, atol=0.5)
    np.testing.assert_allclose(read_back(tmp_path / name), as_columns(expected), atol=2e-5)


@pytest.mark.parametrize("name", ["RUN.NII.GZ", "run.nii.bz2", "run.mgz", "run.img.gz"])
def test_less_usual_files(tmp_path, nifti, read_back, data, name):
    nib.save(nifti(data.astype("f4")), tmp_path / name)
    np.testing.assert_allclose(read_back(str(tmp_path / name)), as_columns(data), atol=2e-5)


def test_header_extensions_are_skipped(tmp_path, nifti, read_back, data):
    image = nifti(data)
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"history " * 40))
    image.to_filename(tmp_path / "run.nii.gz")
    np.testing.assert_allclose(read_back(tmp_path / "run.nii.gz"), as_columns(data), atol=2e-5)


def test_gzip_in_several_parts_or_padded(tmp_path, nifti, read_back, data):
    content, path = nifti(data).to_bytes(), tmp_path / "run.nii.gz"
    path.write_bytes(gzip.compress(content[:1001]) + gzip.compress(content[1001:]) + bytes(16))
    np.testing.assert_allclose(read_back(path), as_columns(data), atol=2e-5)


def test_nibabel_images(tmp_path, nifti, read_back, rng):
    data = rng.normal(size=(4, 5, 3, 40))
    nifti(data).to_filename(tmp_path / "run.nii.gz")
    for image in (
        nifti(data),
        nifti(np.asfortranarray(data)),
        nifti(data[:, :, :, None]),
        nifti(data[..., None]),
        nib.Nifti1Image(data, None),
        nib.Nifti1Image.from_bytes(nifti(data).to_bytes()),
        nib.load(tmp_path / "run.nii.gz"),
    ):
        np.testing.assert_allclose(read_back(image), as_columns(data), atol=1e-6)
    assert open_series(image).path == tmp_path / "run.nii.gz"


def test_arrays(read_back, rng):
    data = rng.normal(size=(9, 4))
    for bold in (data, np.asfortranarray(data), data.tolist(), pd.DataFrame(data)):
        np.testing.assert_allclose(read_back(bold), data, atol=1e-6)
    np.testing.assert_allclose(read_back(data[:, 0]), data[:, :1], atol=1e-6)
    np.testing.assert_array_equal(read_back(data > 0), data > 0)
    assert np.isnan(read_back(np.ma.masked_equal(data, data[3, 1]))[3, 1])
    assert (open_series(data).n_volumes, open_series(data).path) == (9, None)


@pytest.mark.parametrize(
    "bold",
    [np.ones((3, 3, 3, 9)), np.ones((1, 5)), np.ones((5, 0)), 3.0, None, ["a.nii"], [[1, 2], [3]]],
)
def test_unusable_arrays(bold):
    with pytest.raises(InputError, match=r"\(time, voxels\)"):
        open_series(bold)


@pytest.mark.parametrize("ending", [".nii", ".nii.gz", ".img"])
def test_folder_in_natural_order_with_a_scale_per_volume(tmp_path, read_back, data, ending):
    data = data * np.arange(1, 13)
    for index in range(12):
        image = nib.Nifti1Image(data[..., index], np.eye(4), dtype="i2")
        nib.save(image, tmp_path / f"vol{index + 1}{ending}")
    (tmp_path / f"._vol1{ending}").write_text("left by macOS")
    (tmp_path / "rp_vol1.txt").write_text("0 0 0 0 0 0")
    np.testing.assert_allclose(read_back(tmp_path), as_columns(data), atol=0.05)
    assert open_series(tmp_path).notices == ()
    (tmp_path / f"vol7{ending}").unlink()
    assert f"vol8{ending} follows vol6{ending}" in open_series(tmp_path).notices[0]


def test_folders_that_are_not_one_run(tmp_path, nifti, data):
    with pytest.raises(InputError, match="holds no NIfTI"):
        open_series(tmp_path)
    nifti(data[..., 0]).to_filename(tmp_path / "f1.nii")
    with pytest.raises(InputError, match="single 3-D image"):
        open_series(tmp_path)
    nifti(data).to_filename(tmp_path / "f2.nii")
    with pytest.raises(InputError, match=r"f2\.nii has 12 volumes"):
        open_series(tmp_path)
    nifti(data[..., 1], np.eye(4)).to_filename(tmp_path / "f2.nii")
    with pytest.raises(InputError, match="reslice"):
        open_series(tmp_path)
    nifti(data[..., 1]).to_filename(tmp_path / "meanf1.nii")
    with pytest.raises(InputError, match=r"different kinds of name.*meanf1\.nii"):
        open_series(tmp_path)


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ((3, 3, 3), "f4", "single 3-D image"),
        ((3, 3, 3, 1), "f4", "single 3-D image"),
        ((3, 3, 3, 5, 2), "f4", "more than one axis"),
        ((3, 3, 3, 0), "f4", "no voxels"),
        ((3, 3, 3, 5), "c8", "complex64"),
    ],
)
def test_images_that_are_not_a_series(nifti, shape, dtype, message):
    with pytest.raises(InputError, match=message):
        open_series(nifti(np.ones(shape, dtype)))


@pytest.mark.parametrize("name", ["run.nii", "run.nii.gz", "run.img"])
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.999])
def test_truncated_files_are_refused_when_opened(tmp_path, nifti, data, name, share):
    nib.save(nifti(data), path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=r"run\..*(truncated|damaged)"):
        open_series(path)


def test_no_flipped_bit_of_a_gzip_file_goes_unnoticed(tmp_path, nifti, read_back, rng):
    path = tmp_path / "run.nii.gz"
    content = gzip.compress(nifti(rng.normal(size=(12, 12, 12, 12))).to_bytes())
    for place in [*np.linspace(200, len(content) - 20, 20, dtype=int), -6, -2]:
        damaged = bytearray(content)
        damaged[place] ^= 4
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"run\.nii\.gz is (a corrupt|truncated|damaged)"):
            read_back(path)


@pytest.mark.parametrize("name", ["run.nii", "run.nii.gz"])
@pytest.mark.parametrize("shape", [(100, 100, 100, 30000), (30000, 30000, 30000, 300)])
def test_header_that_claims_too_much(tmp_path, name, shape):
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    with nib.openers.Opener(tmp_path / name, "wb") as file:
        header.write_to(file)
        file.write(bytes(5000))
    with pytest.raises(InputError, match="header claims"):
        open_series(tmp_path / name)


def test_missing_and_foreign_files(tmp_path, nifti, data):
    with pytest.raises(InputError, match="does not exist"):
        open_series(tmp_path / "run.nii")
    for name in ("events.tsv", "run.nii", "run.nii.gz", "run.gii"):
        (tmp_path / name).write_text("onset\tduration\n" * 50)
        with pytest.raises(InputError, match="not an image"):
            open_series(tmp_path / name)
    nib.save(nifti(data), tmp_path / "pair.img")
    (tmp_path / "pair.img").unlink()
    with pytest.raises(InputError, match=r"pair\.img"):
        open_series(tmp_path / "pair.hdr")


def test_affine_that_collapses_an_axis(tmp_path, nifti, data):
    header = nifti(data).header
    header["srow_y"] = 0
    nib.Nifti1Image(data, None, header).to_filename(tmp_path / "run.nii")
    with pytest.raises(InputError, match="no usable orientation"):
        open_series(tmp_path / "run.nii")
