"""Group tests of maps of scores, whose p has a floor on the variance."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import glmfmri as gf
from glmfmri.group.places.wording import outcome


@pytest.mark.parametrize(("formula", "spec"), [("1", "mean"), ("two", "a - b"), ("three", "three")])
def test_scores_of_three_values_hold_in_the_far_tail(rng, formula, spec):
    scores = rng.integers(-1, 2, (12, 300_000)) / 4
    model = {"table": {"two": [*"ab"] * 6, "three": [*"xyz"] * 4}, "in_order": True}
    plain = gf.fit_group(scores, formula=formula, zeros="data", **model).contrast(spec)
    floored = gf.fit_group(scores + 0.5, formula=formula, chance=0.5, **model).contrast(spec)
    varies = np.isfinite(plain.stat)
    np.testing.assert_allclose(floored.stat[varies], plain.stat[varies], rtol=1e-4, atol=1e-5)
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
    of_images = gf.fit_group([result.image(result.offers()["rsa kind"].name) for result in results])
    assert of_images.contrast("mean").is_one_sided

    threshold = gf.InferenceOptions(permutations=permutations)
    out = fit.save(tmp_path / "group", threshold=threshold)
    assert "tenth percentile" in (out / "report.html").read_text().rpartition("Methods")[2]
    again = gf.threshold(next(out.glob("*stat-z_statmap.nii.gz")), "uncorrected", alpha=0.05)
    expected = gf.threshold(contrast, "uncorrected", alpha=0.05)
    assert again.survives.sum() == expected.survives.sum() > 0
    np.testing.assert_allclose(gf.load(out).contrast("mean").z, contrast.z, atol=1e-4)


@pytest.mark.parametrize("places", [60, 1200])
@pytest.mark.parametrize(
    ("formula", "spec", "found"),
    [("1", "mean", [0, 1]), ("two", "a - b", [1]), ("dose", "dose", [1]), ("three", "three", [2])],
)
def test_scores_that_do_not_vary_are_found_unless_they_are_padding(
    rng, places, formula, spec, found
):
    table = {"two": [*"ab"] * 6, "dose": [7.5, 2.5] * 6, "three": [*"xyz"] * 4}
    scores = rng.binomial(24, 1 / 3, (12, places)) / 24
    kinds = [1] * 12, [1, 0.75] * 6, [1, 0, 0] * 4, [1 / 3] * 12, [0] * 12
    scores[:, :25] = np.tile(np.transpose(kinds), 5)
    scores[0, :5] = np.nan
    formula = formula.replace("dose", "slope(dose)")
    fit = gf.fit_group(scores, table, formula, chance=0.333, zeros="data", in_order=True)
    contrast, expected = fit.contrast(spec), np.isin(np.arange(25) % 5, found)
    for asked in ({}, {"permutable": fit.permutable(spec), "permutations": 199}):
        result = gf.threshold(contrast, sided="two", **asked)
        assert result.survives[:25].tolist() == expected.tolist()
    assert np.isnan(contrast.z[[3, 4, 8, 9]]).all()
    if formula == "1":
        between = np.nanvar(scores, axis=0, ddof=1)
        floor = np.quantile(between[between > 1e-9], 0.1)
        np.testing.assert_allclose(contrast.stat[[0, 5]], 0.667 / np.sqrt(floor / [11, 12]), 1e-5)
        assert any("did not vary" in notice for notice in contrast.notices)
        assert np.isnan(gf.fit_group(scores, zeros="data").contrast("mean").z[0])


def test_sign_flips_find_a_constant_region_unless_it_is_the_rounding_of_chance():
    scores = {"perfect": 1.0, "blank": 1 / 3}
    rows = [(f"s{k}", *pair) for k in range(8) for pair in scores.items()]
    values = pd.DataFrame(rows, columns=["participant_id", "region", "effect"])
    tests = gf.region_tests(values, chance=0.3333, permutations=256).set_index("region")
    assert tests["p_fwe"]["perfect"] == 2 / 256 and np.isnan(tests["p_fwe"]["blank"])


def test_a_lone_mean_of_scores_is_one_sided_wherever_it_is_thresholded(rng, tmp_path):
    scores = rng.normal(0.5, 0.1, (10, 40)) + np.repeat([0.3, -0.3, 0, 0], 10)
    fit = gf.fit_group(scores, chance=0.5)
    mean, plain = fit.contrast("mean"), gf.fit_group(scores - 0.5).contrast("mean")
    grouped = gf.fit_group(scores, {"two": [*"ab"] * 5}, "two", chance=0.5, in_order=True)
    one_sided = [
        gf.threshold(mean),
        gf.threshold(mean, permutable=fit.permutable("mean"), permutations=99),
        gf.threshold(gf.conjunction([mean, mean])),
        gf.threshold([mean, plain])[0],
    ]
    two_sided = [
        gf.threshold(mean, sided="two"),
        gf.threshold(fit.contrast("-mean")),
        gf.threshold(grouped.contrast("mean")),
        gf.threshold([mean, plain])[1],
    ]
    assert all(one.survives[:10].all() and not one.survives[10:20].any() for one in one_sided)
    assert all(one.survives[:20].all() for one in two_sided)
    assert not gf.threshold(mean, within=0.15).survives[:20].any()
    for number, contrasts in enumerate([None, "average=mean"]):
        saved = gf.load(fit.save(tmp_path / str(number), contrasts, report=False))
        assert saved.record.options.sided == "positive"
    assert "positive" in gf.threshold(saved.contrast("average")).label


def test_regions_without_a_test_do_not_read_as_a_null_finding(rng):
    rows = [(f"s{k}", *pair) for k in range(8) for pair in (("top", 0.5), ("low", rng.normal()))]
    tests = gf.region_tests(pd.DataFrame(rows, columns=["participant_id", "region", "effect"]))
    assert outcome(tests, 0.001, "region").endswith("Not tested: 'top'.")
    assert outcome(tests[tests["region"] == "top"], 0.05, "region").startswith("Not tested")
