import warnings
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.maskers import NiftiLabelsMasker
from scipy import stats

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.errors import InputError, OptionError
from glmfmri.inference.cutoffs import holm

AFFINE, SHAPE = np.diag([3.0, 3, 3, 1]), (6, 5, 4)
LABELS = np.broadcast_to(np.array([1, 1, 2, 2, 3, 0], np.int16)[:, None, None], SHAPE)
ATLAS = gf.Regions(atlas=nib.Nifti1Image(LABELS, AFFINE), names={1: "a", 2: "b", 3: "c"})


def image(values):
    return nib.Nifti1Image(np.asarray(values, np.float32), AFFINE)


def tidy(values, **columns):
    """(subjects, regions) as a table of region values."""
    frame = pd.DataFrame(values).rename_axis(columns="region")
    frame["participant_id"] = [f"sub-{k:02}" for k in range(len(frame))]
    return frame.melt("participant_id", value_name="effect").assign(**columns)


def runs_of(rng, count, gain=0.0, columns=200):
    """Runs in which `a` adds `gain` percent to the first ten columns."""
    onsets, runs = 10.0 + 30 * np.arange(6), []
    for _ in range(count):
        events = pd.DataFrame({"onset": onsets, "duration": 6, "trial_type": [*"ababab"]})
        data = rng.normal(100, 1, (100, columns))
        data[:, :10] += gain * gf.design_matrix(events, 2.0 * np.arange(100)).frame[["a"]].values
        runs.append(gf.Run(data, events, tr=2))
    return runs


def quiet_fit(runs, **options):
    with warnings.catch_warnings(action="ignore"):
        return gf.fit_glm(runs, **options)


def test_the_table_equals_nilearns_masker_for_a_list_and_for_one_image(rng):
    maps = [image(rng.normal(size=SHAPE)) for _ in range(18)]
    masker = NiftiLabelsMasker(ATLAS.atlas[0], standardize=None)
    expected = masker.fit_transform(nib.concat_images(maps))
    for given in (maps, nib.concat_images(maps)):
        table = gf.region_table(given, ATLAS)
        np.testing.assert_allclose(table["effect"], expected.ravel(), atol=1e-6)
        assert list(table["region"][:3]) == [*"abc"] and list(table["voxels"][:3]) == [40, 40, 20]


def test_zeros_of_other_programs_are_outside_the_brain_unless_they_are_data(rng):
    values = rng.normal(5, 1, SHAPE)
    values[0] = 0
    with pytest.warns(gf.GlmfmriWarning, match="outside the brain"):
        table = gf.region_table(image(values), ATLAS)
    assert (table["voxels"][0], table["effect"][0]) == (20, pytest.approx(values[1].mean()))
    assert gf.region_table(image(values), ATLAS, zeros="data")["voxels"][0] == 40


def test_one_sample_tests_equal_scipys(rng):
    values = rng.normal([0, 0.5, 1], 1, (15, 3))
    values[:2, 1] = np.nan
    tests = gf.region_tests(tidy(values))
    expected = stats.ttest_1samp(values, 0, nan_policy="omit")
    np.testing.assert_allclose(tests["p"], expected.pvalue)
    np.testing.assert_allclose(tests[["ci_low", "ci_high"]].T, expected.confidence_interval())
    d = np.nanmean(values, axis=0) / np.nanstd(values, axis=0, ddof=1)
    np.testing.assert_allclose(tests["cohens_d"], d)
    np.testing.assert_allclose(tests["p_fdr"], stats.false_discovery_control(expected.pvalue))
    assert list(tests["subjects"]) == [15, 13, 15]
    directed = gf.region_tests(tidy(values), sided="negative")
    np.testing.assert_allclose(directed["p"], stats.t.cdf(tests["t"], tests["dof"]))


def test_holms_p_never_falls_and_skips_what_was_not_tested():
    found = holm(np.array([0.04, np.nan, 0.01, 0.03]))
    np.testing.assert_allclose(found, [0.06, np.nan, 0.03, 0.06])


def test_groups_slopes_and_paired_cells_get_their_standardised_effects(rng):
    values, other, age = *rng.normal(size=(2, 14, 2)), rng.uniform(20, 60, 14)
    ids, x, y = tidy(values)["participant_id"][:14], values[:6], values[6:]
    people = pd.DataFrame({"participant_id": ids, "arm": ["x"] * 6 + ["y"] * 8, "age": age})
    tests = gf.region_tests(tidy(values), people, "arm", contrasts="2*x - 2*y")
    pooled = np.sqrt((6 * x.var(axis=0) + 8 * y.var(axis=0)) / 12)
    np.testing.assert_allclose(tests["cohens_d"], (x.mean(axis=0) - y.mean(axis=0)) / pooled)
    tests = gf.region_tests(tidy(values), people, "arm", contrasts="x - y", equal_variances=True)
    np.testing.assert_allclose(tests["p"], stats.ttest_ind(x, y).pvalue)
    tests = gf.region_tests(tidy(values), people, "age", contrasts="age")
    np.testing.assert_allclose(tests["partial_r"], np.corrcoef(age, values.T)[0, 1:])
    both = pd.concat([tidy(values, contrast="lo"), tidy(other, contrast="hi")])
    tests = gf.region_tests(both, within={"load": ["lo", "hi"]}, contrasts="hi - lo")
    change = other - values
    np.testing.assert_allclose(tests["cohens_d"], change.mean(axis=0) / change.std(axis=0, ddof=1))
    np.testing.assert_allclose(tests["p"], stats.ttest_rel(other, values).pvalue)


def test_permutations_compare_each_region_with_the_best(rng):
    values = rng.normal(0.7, 1, (7, 4))
    with pytest.warns(gf.GlmfmriWarning, match="all were used"):
        tests = gf.region_tests(tidy(values), permutations=999)
    signs = 1 - 2 * np.indices([2] * 7).reshape(7, -1, 1)
    best = np.abs(stats.ttest_1samp(signs * values[:, None], 0).statistic).max(axis=1)
    expected = [(best >= abs(t) - 1e-6).mean() for t in tests["t"]]
    np.testing.assert_allclose(tests["p_fwe"], expected)


def test_what_cannot_take_effect_is_refused(rng):
    values = tidy(rng.normal(size=(5, 2)))
    for options in ({"method": "mixed"}, {"tfce": True}):
        with pytest.raises(OptionError):
            gf.region_tests(values, **options)
    with pytest.raises(InputError, match="two values"):
        gf.region_tests(pd.concat([values, values]))


def test_a_functional_region_is_chosen_without_the_run_that_is_measured(rng):
    runs, parcel = runs_of(rng, 3, gain=0.3), np.arange(200) < 150
    asked = {"top": {"parcel": "all", "contrast": "a - b", "best": 12}}
    regions = gf.Regions(masks={"all": parcel}, functional=asked)
    table = gf.region_table(quiet_fit(runs, noise="ols"), regions, "a").set_index("region")
    expected = []
    for k in range(3):
        z = quiet_fit(runs[:k] + runs[k + 1 :], noise="ols").contrast("a - b").z[parcel]
        expected.append(quiet_fit(runs[k], noise="ols").contrast("a").effect[z.argsort()[-12:]])
    assert table["effect"]["top"] == pytest.approx(np.mean(expected), rel=1e-4)
    assert table["voxels"]["top"] == 12
    with pytest.raises(InputError, match="other runs"):
        gf.region_table(quiet_fit(runs[0]), regions)
    with pytest.raises(OptionError, match="differ from run to run"):
        gf.region_table(np.ones((2, 200)), regions)


@pytest.fixture
def z_map(rng):
    z = rng.normal(size=SHAPE) * 0.5
    z[:3, :2, :2], z[0, 0, 0], z[5, 4, 3] = 6, 7, 6.5
    z_image = image(z)
    z_image.header.set_intent("z score")
    return z_image


def test_clusters_and_peaks_are_named_and_regions_get_bounds(z_map):
    found = gf.threshold(z_map, atlas=ATLAS)
    assert list(found.clusters["make_up"]) == ["a (67%); b (33%)", "no label (100%)"]
    assert found.clusters["region"][0] == found.peaks["region"].iloc[0] == "a"
    assert pd.isna(found.clusters["region"][1])
    assert list(found.regions["min_active_share"]) == [8 / 40, 4 / 40, 0]
    assert found.min_active_share(ATLAS.named("b")) == 4 / 40
    assert "region" not in gf.threshold(z_map).clusters
    weak = image(z_map.get_fdata() / 3)
    assert gf.threshold(weak, atlas=ATLAS, statistic="z").clusters["region"].empty


def test_a_mask_may_be_a_name_or_a_sphere(z_map, rng):
    named = gf.threshold(z_map, mask="b", atlas=ATLAS)
    np.testing.assert_array_equal(named.z, gf.threshold(z_map, mask=LABELS == 2).z)
    assert np.isfinite(gf.threshold(z_map, mask=(6, 6, 6, 3)).z).sum() == 7
    maps = [image(rng.normal(size=SHAPE)) for _ in range(4)]
    assert gf.fit_group(maps, mask=(6, 6, 6, 3)).effects.shape == (4, 7)
    with pytest.raises(OptionError, match="no region 'd'"):
        gf.threshold(z_map, mask="d", atlas=ATLAS)


def test_a_fetched_atlas_names_clusters_in_mni_space_alone(z_map, tmp_path, monkeypatch):
    monkeypatch.setenv("GLMFMRI_CACHE", str(tmp_path))
    (folder := tmp_path / "atlases/allen/Allen").mkdir(parents=True)
    nib.Nifti1Image(LABELS, AFFINE).to_filename(folder / "AllenAtlas.nii.gz")
    (folder / "AllenAtlas.tsv").write_text("index\tname\n1\tpole\n2\tb\n3\tc\n")
    assert "region" not in gf.threshold(z_map).clusters
    z_map.set_sform(AFFINE, "mni")
    assert gf.threshold(z_map).clusters["region"][0] == "pole"


def test_the_command_tests_each_contrast_and_draws_its_page(rng, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    values = rng.normal(size=(2, 6, *SHAPE))
    values[0, :, 4] += 3
    for (name, k), each in zip(np.ndindex(2, 6), values.reshape(-1, *SHAPE), strict=True):
        image(each).to_filename(f"sub-{k}_contrast-{'xy'[name]}_stat-effect.nii")
    nib.Nifti1Image(LABELS, AFFINE).to_filename("atlas.nii")
    maps = sorted(map(str, Path().glob("sub-*")))
    assert main(["regions", *maps, "--atlas", "atlas.nii", "--sphere", "s=3,3,3,4", "-o", "o"]) == 0
    assert "Regions, x. 1 of 4 regions at family-wise p ≤ 0.05: '3'" in capsys.readouterr().out
    tests = pd.read_csv("o/desc-tests_regions.tsv", sep="\t").set_index(["contrast", "region"])
    assert tests["effect"]["y", "3"] == pytest.approx(values[1, :, 4].mean(), abs=1e-6)
    page = Path("o/report.html").read_text("utf-8")
    assert "Holm" in page and "could not be drawn" not in page
    dry = ["regions", *maps, "--dry-run", "-o", "none", "--sphere"]
    assert main([*dry, "s=3,3,3,4"]) == 0 and not Path("none").exists()
    for slip in (
        ["s=200,0,0,4"],
        ["s=3,3,3,4", "--formula", "g"],
        ["s=3,3,3,4", "--contrast", "g"],
    ):
        assert main([*dry, *slip]) == 1


def test_regions_are_compared_as_the_error_says(rng):
    maps = rng.normal(size=(8, 2))
    values = gf.region_table(maps, {"a": np.array([True, False]), "b": np.array([False, True])})
    for model in ({"formula": "region"}, {"within": {"region": ["a", "b"]}}):
        with pytest.raises(gf.GlmfmriError, match="Comparing two regions"):
            gf.region_tests(values, **model)
    values = values.assign(contrast=values["region"], region="all")
    tests = gf.region_tests(values, formula="contrast", contrasts={"d": "a - b"})
    assert tests["t"].item() == pytest.approx(stats.ttest_rel(*maps.T).statistic)


def test_an_atlas_and_a_mask_mean_what_they_do_in_other_analyses(rng):
    maps, atlas = rng.normal(size=(3, 6)), np.array([1, 1, 1, 2, 2, 3])
    by_atlas = gf.region_table(maps, atlas=atlas)
    pd.testing.assert_frame_equal(by_atlas, gf.region_table(maps, atlas))
    with pytest.warns(gf.GlmfmriWarning, match="in the mask, and are left out: '3'"):
        masked = gf.region_table(maps, atlas=atlas, mask=np.array([0, 1, 1, 1, 0, 0], bool))
    expected = np.column_stack([maps[:, 1:3].mean(axis=1), maps[:, 3]])
    np.testing.assert_allclose(masked["effect"], expected.ravel())
    with pytest.raises(gf.GlmfmriError, match=r"only to name the mask.*only=\["):
        gf.region_table(maps, ["2"], atlas=atlas)
    with pytest.raises(gf.GlmfmriError, match="as `regions`"):
        gf.region_table(maps, mask=atlas > 1)


def test_patterns_warn_of_emptied_regions_and_of_smoothing(rng):
    patterns = gf.fit_trials(runs_of(rng, 4, columns=20), method="lsa", noise="ols")
    places = {"atlas": np.repeat([1, 2], 10), "mask": np.arange(20) < 10}
    with pytest.warns(gf.GlmfmriWarning, match="no usable voxel have no result: '2'"):
        gf.rsa(patterns, **places)
    with pytest.warns(gf.GlmfmriWarning, match="in the mask, and are left out: '2'"):
        gf.beta_series(patterns, **places)
    with pytest.warns(gf.GlmfmriWarning, match="trials were smoothed by 4 mm"):
        gf.region_table([patterns._changed(smooth=4)], places["atlas"])


def test_contrasts_may_differ_in_their_units_unless_they_share_a_model(rng, tmp_path):
    for subject in range(4):
        for contrast, unit in {"faces": "percent", "seed": "Fisher z"}.items():
            stem = tmp_path / f"sub-{subject}_contrast-{contrast}_stat-effect"
            image(rng.normal(size=SHAPE)).to_filename(f"{stem}.nii")
            Path(f"{stem}.json").write_text(f'{{"Units": "{unit}"}}')
    values = gf.region_table(sorted(tmp_path.glob("*.nii")), (3, 3, 3, 4))
    assert values["unit"].tolist() == ["percent", "Fisher z"] * 4
    assert gf.region_tests(values)["contrast"].tolist() == ["faces", "seed"]
    with pytest.raises(gf.GlmfmriError, match="would mix 'percent', 'Fisher z'"):
        gf.region_tests(values, formula="contrast")
    Path(f"{stem}.json").write_text('{"Units": "percent"}')
    with pytest.raises(gf.GlmfmriError, match="differ in their units"):
        gf.region_table(sorted(tmp_path.glob("*.nii")), (3, 3, 3, 4))
