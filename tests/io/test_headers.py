"""Images whose headers hold a surface, contradict themselves or give no orientation."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import glmfmri as gf
from glmfmri import report
from glmfmri.errors import GlmfmriError, InputError
from glmfmri.io.series import open_series
from glmfmri.io.surface import Surface

EVENTS = pd.DataFrame({"onset": np.arange(10.0, 110, 30), "duration": 12.0, "trial_type": "a"})
AFFINE = np.diag([3.0, 3, 3, 1])


def responding(rng, shape, peak):
    """60 volumes of noise, with a response of 20% in one voxel."""
    data = 100 + 0.1 * rng.standard_normal((*shape, 60), np.float32)
    data[peak] += 20 * gf.design_matrix(EVENTS, 2.0 * np.arange(60)).frame["a"].to_numpy()
    return data


def contrast_of(bold, **options):
    return gf.fit_glm(gf.Run(bold, EVENTS, tr=2), noise="ols", **options).contrast("a")


@pytest.mark.parametrize("ending", [".mgz", ".mgh", ".nii.gz"])
def test_freesurfer_surface_data_are_a_surface(tmp_path, rng, ending):
    kind = nib.Nifti1Image if ending == ".nii.gz" else nib.MGHImage
    bold, mask = tmp_path / f"lh.bold{ending}", tmp_path / f"lh.cortex{ending}"
    nib.save(kind(responding(rng, (162, 1, 1), (40, 0, 0)), AFFINE), bold)
    nib.save(kind(np.float32(np.arange(162) >= 10).reshape(-1, 1, 1), AFFINE), mask)
    found = contrast_of(bold, mask=mask)
    assert found.space.place(found.peak) == "vertex 40 of CortexLeft"
    assert found.image("effect").agg_data()[40] == pytest.approx(20, rel=0.1)
    with pytest.raises(GlmfmriError, match=r"(?i)smooth"):
        contrast_of(bold, smooth=6)


def test_a_folded_surface_keeps_the_order_of_its_vertices():
    vertices = np.arange(10242, dtype=np.float32)
    folded = np.stack([vertices.reshape((1707, 1, 6), order="F")] * 2, axis=-1)
    series = open_series(nib.Nifti1Image(folded, AFFINE))
    assert series.layout == Surface(10242)
    np.testing.assert_array_equal(series.scaled()[0], vertices)


def test_transforms_that_mirror_each_other_are_refused(tmp_path, rng):
    image = nib.Nifti1Image(responding(rng, (4, 4, 4), (1, 2, 3)), AFFINE)
    image.set_qform(np.diag([-3.0, 3, 3, 1]), 1, update_affine=False)
    nib.save(image, tmp_path / "bold.nii")
    with pytest.raises(InputError, match=r"left and right.*RAS.*LAS"):
        contrast_of(tmp_path / "bold.nii")
    image.set_qform(image.get_sform(), 1)
    assert contrast_of(image).estimable


def test_without_an_orientation_no_side_or_coordinate_is_claimed(rng):
    image = nib.Nifti1Image(responding(rng, (6, 6, 6), (1, 2, 3)), None)
    fit = gf.fit_glm(gf.Run(image, EVENTS, tr=2), noise="ols")
    assert (fit.notices[0].code, fit.notices[0].level) == ("no_orientation", "warning")
    found = fit.contrast("a")
    assert found.space.coordinates(found.peak) is None
    assert found.space.place(found.peak) == "voxel 1, 2, 3"
    peak = gf.threshold(found).peaks.iloc[0]
    assert peak[["i", "j", "k"]].tolist() == [1, 2, 3]
    assert "x_mm" not in peak and pd.isna(peak["hemisphere"])
    written = {text.get_text() for text in report.plot_map(found.image("z")).findobj(Text)}
    assert "k = 3" in written and not written & {"L", "R"}
    assert not any(text.endswith(" mm") for text in written)


def test_an_analyze_image_says_that_its_sides_are_assumed(tmp_path, rng):
    data = responding(rng, (4, 4, 4), (1, 2, 3))
    nib.AnalyzeImage(data, AFFINE).to_filename(tmp_path / "bare.img")
    nib.Spm2AnalyzeImage(data, AFFINE).to_filename(tmp_path / "placed.img")
    assert [each.code for each in open_series(tmp_path / "bare.img").notices] == [
        "analyze_orientation"
    ]
    assert not open_series(tmp_path / "placed.img").notices
