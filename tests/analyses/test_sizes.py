"""Tests that an effect lies beyond a size or within it."""

import itertools

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.weightstats import DescrStatsW, ttost_ind, ttost_paired

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.datasets import simulate_run
from glmfmri.errors import OptionError

EFFECTS = np.repeat([-3.0, -1, 0, 1, 3], 6)
MAPS = EFFECTS + np.random.default_rng(0).normal(0, 0.6, (10, 30))
SUBJECTS = [f"sub-{k:02}" for k in range(10)]


def long_table(maps, **columns):
    wide = pd.DataFrame(maps).assign(participant_id=SUBJECTS, **columns)
    return wide.melt(["participant_id", *columns], var_name="region", value_name="effect")


def test_equivalence_is_statsmodels_tost():
    p = DescrStatsW(MAPS).ttost_mean(-1, 1)[0]
    tests = gf.region_tests(long_table(MAPS), within=1)
    np.testing.assert_allclose(tests["p"], p, rtol=1e-5)
    np.testing.assert_allclose(tests["p_fwe"], multipletests(p, method="holm")[1], rtol=1e-5)
    assert set(tests["hypothesis"]) == {"within ±1"}
    for ours, theirs in {"fdr": "fdr_bh", "bonferroni": "bonferroni"}.items():
        result = gf.threshold(gf.fit_group(MAPS).contrast("mean"), ours, within=1)
        np.testing.assert_array_equal(result.survives, multipletests(p, method=theirs)[0])
        assert result.survives.any() and "within ±1" in result.label


def test_equivalence_of_groups_and_of_conditions():
    table = {"participant_id": SUBJECTS, "group": ["a"] * 4 + ["b"] * 6}
    given = {"contrasts": ["a - b"], "equal_variances": True, "within": 1}
    tests = gf.region_tests(long_table(MAPS), table, "group", **given)
    np.testing.assert_allclose(tests["p"], ttost_ind(MAPS[:4], MAPS[4:], -1, 1)[0], rtol=1e-5)
    other = np.roll(MAPS, 1, axis=0)
    values = pd.concat([long_table(MAPS, contrast="a"), long_table(other, contrast="b")])
    tests = gf.region_tests(values, within={"k": ["a", "b"]}, contrasts=["a - b"], within_size=1)
    np.testing.assert_allclose(tests["p"], ttost_paired(MAPS, other, -1, 1)[0], rtol=1e-5)


@pytest.mark.parametrize("sided", ["two", "positive", "negative"])
def test_beyond_has_the_closed_form(sided):
    mean, error = MAPS.mean(axis=0), stats.sem(MAPS)
    p = {
        "two": stats.t.sf((abs(mean) - 0.2) / error, 9) + stats.t.sf((abs(mean) + 0.2) / error, 9),
        "positive": stats.ttest_1samp(MAPS, 0.2, alternative="greater").pvalue,
        "negative": stats.ttest_1samp(MAPS, -0.2, alternative="less").pvalue,
    }[sided]
    tests = gf.region_tests(long_table(MAPS), beyond=0.2, sided=sided)
    np.testing.assert_allclose(tests["p"], p, rtol=1e-5)
    result = gf.threshold(gf.fit_group(MAPS).contrast("mean"), beyond=0.2, sided=sided)
    np.testing.assert_array_equal(result.survives, multipletests(p, method="fdr_bh")[0])
    assert (result.z * EFFECTS >= 0).all()


@pytest.mark.parametrize("test", ["beyond", "within"])
def test_sign_flips_are_those_of_both_edges(test):
    """The contrast is scaled, as the size must be in its unit and not in that of the maps."""
    signs = np.array([*itertools.product([1, -1], repeat=10)])[..., None]
    edges = np.hstack([MAPS - 1, -MAPS - 1]) * (1 if test == "beyond" else -1)
    t = stats.ttest_1samp(signs * edges, 0, axis=1).statistic
    observed = (np.max if test == "beyond" else np.min)(t[0].reshape(2, -1), axis=0)
    p = (t.max(axis=1)[:, None] >= observed - 1e-9).mean(axis=0)
    fit = gf.fit_group(MAPS)
    result = gf.threshold(fit.contrast("2*mean"), permutable=fit.permutable("2*mean"), **{test: 2})
    tests = gf.region_tests(long_table(MAPS), permutations=5000, **{test: 1})
    np.testing.assert_allclose([result.p["voxel"], tests["p_fwe"]], [p, p], atol=0.005)
    assert result.survives.any()


def test_one_subject_and_the_saved_contrast(tmp_path):
    run = simulate_run(voxel_size=12, volumes=90, artefacts=False)
    fit = gf.fit_glm(gf.Run(run.image(), run.events))
    contrast = fit.contrast("face")
    reach = np.sqrt(contrast.variance) * stats.t.isf(0.05, contrast.dof)
    result = gf.threshold(contrast, "uncorrected", alpha=0.05, within=1)
    np.testing.assert_array_equal(result.survives, abs(contrast.effect) + reach < 1)
    given = {"permutable": fit.permutable("face"), "permutations": 50}
    permuted, ordinary = gf.threshold(contrast, within=3, **given), gf.threshold(contrast, **given)
    assert permuted.survives.any() and permuted.cutoff == pytest.approx(ordinary.cutoff)
    saved, out = contrast.save(tmp_path / "fit", report=False), tmp_path / "again"
    flags = ["--threshold", "uncorrected", "--alpha", "0.05", "--within", "1", "-o", str(out)]
    assert main(["threshold", str(saved), *flags]) == 0
    np.testing.assert_array_equal(gf.load(out).survives, result.survives)
    assert list(out.glob("*_desc-uncorrectedWithin_thresholded.nii.gz"))
    assert "Schuirmann, D." in next(out.glob("*.html")).read_text(encoding="utf-8")


def test_clusters_beyond_a_size_keep_their_signs():
    images = nib.Nifti1Image(MAPS.T.reshape(5, 3, 2, 10), np.eye(4))
    fit = gf.fit_group(images)
    given = {"permutable": fit.permutable("mean"), "permutations": 200, "fwe": "cluster"}
    result = gf.threshold(fit.contrast("mean"), beyond=1.2, tfce=True, **given)
    np.testing.assert_array_equal(np.sign(result.image().get_fdata()[:, 0, 0]), [-1, 0, 0, 0, 1])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"within": 1, "beyond": 1}, "beyond"),
        ({"within": 1, "within_size": 2}, "both give a size"),
        ({"within": 1, "sided": "positive"}, "both sides"),
        ({"within": 1, "permutations": 99, "tfce": True}, "cannot hold their level"),
        ({"within": 1, "permutations": 99, "fwe": "cluster"}, "cannot hold their level"),
        ({"within": 0}, "greater than 0"),
    ],
)
def test_options_that_cannot_hold_are_refused(options, words):
    with pytest.raises(OptionError, match=words):
        gf.threshold(gf.fit_group(MAPS).contrast("mean"), **options)


def test_tests_without_one_effect_are_refused():
    fit = gf.fit_group(MAPS, {"group": list("aaabbbcccc")}, "group")
    mean = fit.contrast("mean")
    for contrast in (fit.contrast("group"), gf.conjunction([mean, mean])):
        with pytest.raises(OptionError, match="beyond needs"):
            gf.threshold(contrast, beyond=1)
