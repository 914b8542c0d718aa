"""Group tests of maps of scores, whose p has a floor on the variance."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import glmfmri as gf


@pytest.mark.parametrize(("formula", "spec"), [("1", "mean"), ("two", "a - b"), ("three", "three")])
def test_scores_of_three_values_hold_in_the_far_tail(rng, formula, spec):
    scores = rng.integers(-1, 2, (12, 300_000)) / 4
    model = {"table": {"two": [*"ab"] * 6, "three": [*"xyz"] * 4}, "in_order": True}
    plain = gf.fit_group(scores, formula=formula, zeros="data", **model).contrast(spec)
    floored = gf.fit_group(scores + 0.5, formula=formula, chance=0.5, **model).contrast(spec)
    np.testing.assert_allclose(floored.stat, plain.stat, rtol=1e-4, atol=1e-5)
    assert np.mean(plain.p < 1e-4) > 2e-4 and np.mean(floored.p < 1e-4) < 1e-4


def test_the_floor_is_on_the_variance_between_those_who_have_data(rng):
    scores = rng.normal(size=(10, 1500))
    scores[:4, :500] = np.nan
    count, between = np.isfinite(scores).sum(axis=0), np.nanvar(scores, axis=0, ddof=1)
    t = np.nanmean(scores, 0) / np.sqrt(np.maximum(between, np.quantile(between, 0.1)) / count)
    contrast = gf.fit_group(scores, chance=0).contrast("mean")
    np.testing.assert_allclose(contrast.p, stats.t.sf(t, count - 1), rtol=1e-4)
    assert gf.fit_group(scores[:, :900], chance=0).contrast("mean").allowance is None


@pytest.mark.parametrize("permutations", [0, 20])
def test_searchlights_have_the_floor_however_they_reach_the_group(rng, tmp_path, permutations):
    table = pd.DataFrame({"trial_type": [*"abc"] * 3, "run": np.repeat([1, 2, 3], 3)})
    table["kind"] = [*"xxy"] * 3
    images = (nib.Nifti1Image(rng.normal(size=(11, 11, 10, 9)), np.eye(4)) for _ in range(6))
    results = [gf.rsa(image, "kind", table=table, noise="none", searchlight=1) for image in images]
    folders = [result.save(tmp_path / str(k), report=False) for k, result in enumerate(results)]
    fit = gf.fit_group(results, map_name="rsa kind")
    contrast = fit.contrast("mean")
    assert contrast.allowance[0][np.isfinite(contrast.z)].max() > 1.2
    of_files = gf.fit_group([next(folder.glob("*fisherz*.nii.gz")) for folder in folders])
    np.testing.assert_allclose(of_files.contrast("mean").z, contrast.z, atol=1e-4)

    threshold = gf.InferenceOptions(permutations=permutations)
    out = fit.save(tmp_path / "group", threshold=threshold)
    assert "tenth percentile" in (out / "report.html").read_text().rpartition("Methods")[2]
    again = gf.threshold(next(out.glob("*stat-z_statmap.nii.gz")), "uncorrected", alpha=0.05)
    expected = gf.threshold(contrast, "uncorrected", alpha=0.05)
    assert again.survives.sum() == expected.survives.sum() > 0
    np.testing.assert_allclose(gf.load(out).contrast("mean").z, contrast.z, atol=1e-4)
