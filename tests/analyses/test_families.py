"""Families of maps, small volumes, z images, peaks and conjunctions."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, stats

import glmfmri as gf
from glmfmri.errors import InputError, OptionError
from glmfmri.inference.options import InferenceOptions
from glmfmri.io.space import Space
from glmfmri.thresholds.family import decide
from glmfmri.thresholds.member import examine

SHAPE = (20, 18, 12)
AFFINE = np.array([[-2.0, 0, 0, 19], [0, 2, 0, -20], [0, 0, 3, 0], [0, 0, 0, 1]])


def z_image(rng, scale=14):
    z = scale * ndimage.gaussian_filter(rng.normal(size=SHAPE), 1)
    image = nib.Nifti1Image(z.astype(np.float32), AFFINE)
    image.header.set_intent("z score")
    return image


def t_contrast(t, name="a", dof=30):
    t = np.asarray(t, float)
    return gf.Contrast(
        name, "t", 2 * t, 4 * t**0, t, 0 * t + dof, Space(np.ones(len(t), bool)), "%"
    )


@pytest.fixture
def effects(rng):
    return rng.normal(size=(12, 60)) + np.linspace(0, 2, 60)


def permuted(parts, spec="mean", table=None, formula="1", **settings):
    # With equal variances no part's statistic depends on which other columns it has.
    model = {"in_order": table is not None, "equal_variances": True}
    fits = [gf.fit_group(part, table, formula, **model) for part in parts]
    return gf.threshold(
        [fit.contrast(spec) for fit in fits],
        permutable=[fit.permutable(spec) for fit in fits],
        permutations=199,
        **settings,
    )


@pytest.mark.parametrize("method", ["fdr", "bonferroni"])
def test_two_halves_are_corrected_as_the_whole_is(method, effects):
    whole = gf.threshold(gf.fit_group(effects).contrast(), method)
    halves = [gf.fit_group(half).contrast() for half in np.hsplit(effects, [35])]
    results = gf.threshold(halves, method)
    assert 0 < whole.survives.sum() < 60
    assert np.array_equal(np.concatenate([one.survives for one in results]), whole.survives)
    assert [one.cutoff for one in results] == pytest.approx([whole.cutoff] * 2)
    assert results[0].label.endswith("over 2 maps together")


@pytest.mark.parametrize("spec", ["mean", "age"])
def test_two_halves_are_permuted_as_the_whole_is(spec, effects, rng):
    model = spec, pd.DataFrame({"age": rng.normal(size=12)}), "age"
    (whole,), halves = permuted([effects], *model), permuted(np.hsplit(effects, [35]), *model)
    assert np.allclose(np.concatenate([half.p["voxel"] for half in halves]), whole.p["voxel"])


def test_a_map_with_few_rearrangements_joins_a_family(effects):
    (alone,), (beside, few) = permuted([effects]), permuted([effects, effects[:6]])
    assert few.permutation.count == 64
    assert (beside.p["voxel"] >= alone.p["voxel"]).all()
    assert (beside.p["voxel"] > alone.p["voxel"]).any()
    with pytest.raises(OptionError, match="with one each"):
        gf.threshold([t_contrast([1])] * 2, permutable=[None])


@pytest.mark.parametrize("sided", ["two", "negative"])
def test_a_family_may_mix_t_and_f(sided, rng):
    t = t_contrast(rng.normal(0, 3, 80))
    f = replace(t_contrast(rng.gamma(1, 3, 80)), kind="F", numerator_dof=2)
    of_t = 2 * stats.t.sf(abs(t.stat), 30) if sided == "two" else stats.t.cdf(t.stat, 30)
    expected = stats.false_discovery_control(np.append(of_t, stats.f.sf(f.stat, 2, 30))) <= 0.05
    first, second = gf.threshold([t, f], sided=sided)
    assert np.array_equal(np.append(first.survives, second.survives), expected)
    assert np.array_equal(second.survives, f.z >= second.cutoff)


def test_a_mask_corrects_for_its_own_columns_alone(effects):
    fit, inside = gf.fit_group(effects), np.arange(60) % 3 == 0
    for method in "fdr", "bonferroni":
        result = gf.threshold(fit.contrast(), method, mask=inside)
        expected = gf.threshold(gf.fit_group(effects[:, inside]).contrast(), method)
        assert np.allclose(result.z[inside], expected.z)
        assert np.isnan(result.z[~inside]).all()
    (result,), (expected,) = permuted([effects], mask=inside), permuted([effects[:, inside]])
    assert np.allclose(result.p["voxel"][inside], expected.p["voxel"])
    assert "within a mask" in result.label
    with pytest.raises(InputError, match="none of the"):
        gf.threshold(t_contrast([1, np.nan]), mask=[False, True])


def test_a_z_image_is_thresholded_within_a_mask_on_another_grid(rng, tmp_path):
    image = z_image(rng)
    image.dataobj[0] = 0
    image.to_filename(tmp_path / "zstat1.nii.gz")
    mask = nib.Nifti1Image(np.ones((8, 18, 6), np.uint8), AFFINE)
    result = gf.threshold(tmp_path / "zstat1.nii.gz", "bonferroni", mask=mask)
    assert result.cutoff == pytest.approx(stats.norm.isf(0.025 / (7 * 18 * 6)))
    z = image.get_fdata()[1:8, :, :6]
    assert np.allclose(result.image().get_fdata()[1:8, :, :6], z * (abs(z) > result.cutoff))
    peaks = result.peaks
    assert np.allclose(peaks["p_corrected"], 2 * stats.norm.sf(abs(peaks["z"])) * z.size, atol=0)


def test_what_is_not_a_whole_z_map_is_refused(rng):
    with pytest.raises(InputError, match="thresholded already"):
        gf.threshold(gf.threshold(z_image(rng)).image())


@pytest.mark.parametrize("most, distance", [(3, 8), (5, 12)])
def test_peaks_equal_a_direct_search(most, distance, rng):
    image = z_image(rng, 30)
    settings = {} if most == 3 else {"peaks_per_cluster": most, "peak_distance": distance}
    result, z, expected = gf.threshold(image, **settings), image.get_fdata(), []
    for height in z, -z:
        labels, count = ndimage.label(height >= result.cutoff)
        for label in range(1, count + 1):
            inside = np.where(labels == label, height, -np.inf)
            is_top = (inside == ndimage.maximum_filter(inside, 3)) & (labels == label)
            kept = []
            for index in np.argwhere(is_top)[np.argsort(-inside[is_top])]:
                mm = nib.affines.apply_affine(AFFINE, index)
                if all(np.linalg.norm(mm - other) >= distance for other in kept):
                    kept.append(mm)
            expected.append((-inside.max(), np.array(kept[:most]).tolist()))
    found = [rows[["x_mm", "y_mm", "z_mm"]] for _, rows in result.peaks.groupby("cluster")]
    assert [rows.to_numpy().tolist() for rows in found] == [mm for _, mm in sorted(expected)]
    assert result.peaks["peak"].max() == most


@pytest.mark.parametrize(
    ("name", "code", "side"),
    [
        ("space-T1w_z", "mni", None),
        ("z", "aligned", None),
        ("space-MNIInfant_z", "aligned", "right"),
        ("z", "mni", "right"),
    ],
)
def test_only_a_template_gives_a_peak_its_side(tmp_path, name, code, side):
    z = np.full(SHAPE, 0.1, np.float32)
    z[7, 3, 3] = 8  # at x = 5, which is left of a subject's own midline at x = 12
    image = nib.Nifti1Image(z, AFFINE)
    image.set_sform(AFFINE, code)
    image.to_filename(path := tmp_path / f"sub-01_{name}.nii")
    assert gf.threshold(path).peaks["hemisphere"].dropna().tolist() == [side] * bool(side)


def test_a_region_has_the_bound_of_the_same_cluster(rng):
    z = rng.normal(size=SHAPE)
    z[2:8, 2:8, 2:8] += 4.5
    result = gf.threshold(
        nib.Nifti1Image(z, AFFINE), "uncorrected", statistic="z", min_cluster_size=20
    )
    (share,) = result.clusters["min_active_share"]
    assert 0.7 < share < 1
    assert result.min_active_share(result.survives) == share
    assert result.min_active_share(~result.survives) == 0


def test_a_conjunction_in_a_list_takes_its_list_of_permutables(effects):
    fits = [gf.fit_group(part) for part in (effects, effects[::-1] + 0.5)]
    both = gf.conjunction([fit.contrast("mean") for fit in fits])
    data = [fit.permutable("mean") for fit in fits]
    (listed,) = gf.threshold([both], permutable=[data], permutations=100)
    alone = gf.threshold(both, permutable=data, permutations=100)
    np.testing.assert_array_equal(listed.p["voxel"], alone.p["voxel"])


def test_a_conjunction_is_the_weakest_of_effects_that_agree():
    first, second = t_contrast([5, -5, 5, np.nan, 2]), t_contrast([3, -4, -6, 9, 7], "b")
    both = gf.conjunction([first, second])
    assert np.array_equal(both.stat, [3, -4, 0, np.nan, 2], equal_nan=True)
    assert np.array_equal(both.effect, 2 * both.stat, equal_nan=True)
    assert gf.threshold(both).peaks["effect"].tolist() == [-8, 6]
    with pytest.raises(InputError, match="two"):
        gf.conjunction([first])
    with pytest.raises(InputError, match="one grid"):
        gf.conjunction([first, t_contrast([1])])


def test_a_conjunction_with_an_f_test_has_the_largest_p(rng):
    t = t_contrast(rng.normal(0, 9, 50))
    f = replace(t_contrast(rng.gamma(1, 30, 50), dof=19), kind="F", numerator_dof=3)
    expected = np.maximum(2 * stats.t.sf(abs(t.stat), 30), stats.f.sf(f.stat, 3, 19))
    assert np.allclose(gf.conjunction([t, f]).p, expected, atol=0)


@pytest.mark.parametrize("real", [9, -9])
def test_a_conjunction_holds_its_level_when_one_effect_is_real(real, rng):
    shared = rng.normal(size=(12, 8000))
    maps = shared + real, shared + rng.normal(size=shared.shape)
    both = gf.conjunction([gf.fit_group(one).contrast() for one in maps])
    for sided in "two", "positive", "negative":
        assert gf.threshold(both, "uncorrected", alpha=0.05, sided=sided).survives.mean() < 0.056


def test_a_conjunction_is_permuted_against_each_of_its_contrasts(effects, rng):
    fits = [gf.fit_group(one) for one in (effects, np.abs(effects) * 9 + 50)]
    both, permutables = (
        gf.conjunction([fit.contrast() for fit in fits]),
        [fit.permutable("mean") for fit in fits],
    )
    settings = {"permutations": 199, "sided": "positive"}
    result = gf.threshold(both, permutable=permutables, **settings)
    alone = [
        gf.threshold(fit.contrast(), permutable=one, **settings).permutation.tests["voxel"].null
        for fit, one in zip(fits, permutables, strict=True)
    ]
    expected = np.max([(null[:, None] >= both.z - 1e-4).mean(axis=0) for null in alone], axis=0)
    assert np.allclose(result.p["voxel"], expected)
    assert 0 < result.survives.sum() < 60
    with pytest.raises(OptionError, match="with one each"):
        gf.threshold(both, permutable=permutables[0])


@pytest.mark.filterwarnings("ignore::glmfmri.GlmfmriWarning")
def test_a_permuted_conjunction_under_mixed_effects_uses_the_statistic_of_its_nulls(effects, rng):
    maps = effects, effects + rng.normal(size=effects.shape)
    variances = rng.uniform(0.1, 3, effects.shape)

    def thresholded(**model):
        fits = [gf.fit_group(one, **model) for one in maps]
        both = gf.conjunction([fit.contrast() for fit in fits])
        permutables = [fit.permutable("mean") for fit in fits]
        return gf.threshold(both, permutable=permutables, permutations=199)

    mixed, plain = thresholded(method="mixed", variances=variances), thresholded()
    assert np.allclose(mixed.p["voxel"], plain.p["voxel"])
    assert "permuted_unweighted" in [notice.code for notice in mixed.notices]


@pytest.mark.parametrize("settings", [{}, {"threshold": "bonferroni"}, {"permutations": 199}])
def test_one_hemisphere_of_two_gets_half_of_the_error_rate(settings, effects):
    fit, options = gf.fit_group(effects), InferenceOptions(**settings)
    permutable = fit.permutable("mean") if options.permutations else None
    member = examine(fit.contrast(), options, permutable)
    (half,) = decide([member], options, parts=2)
    (expected,) = decide([member], InferenceOptions(alpha=0.025, **settings))
    assert half.cutoff == expected.cutoff > decide([member], options)[0].cutoff
    assert np.array_equal(half.survives, expected.survives)
    assert np.allclose(half.peaks["p_corrected"], 2 * expected.peaks["p_corrected"])
