"""`fit_group` on files and tables as users bring them."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import glmfmri as gf
from glmfmri.datasets import simulate_study
from glmfmri.errors import DesignError, InputError
from glmfmri.glm import Contrast
from glmfmri.io.space import Space
from glmfmri.io.surface import Surface

SHAPE = (5, 6, 4)


def save(folder, names, values, affine=None):
    paths = [folder / name for name in names]
    for path, row in zip(paths, values, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        volume = row.reshape(SHAPE).astype(np.float32)
        nib.save(nib.Nifti1Image(volume, np.eye(4) if affine is None else affine), path)
    return paths


def noise(rng, count):
    return rng.normal(size=(count, np.prod(SHAPE))).astype(np.float32).astype(float)


def noticed(fit, text):
    return any(text in notice for notice in fit.notices)


@pytest.mark.parametrize(
    ("file", "column", "label"),
    [
        ("s{}.nii", "subject", "s{}"),
        ("s{}/con_0001.nii", "Code", "S{}"),
        ("sub-{}_contrast-a_stat-effect_statmap.nii.gz", "participant_id", "sub-{}"),
        ("sub-{:02}/con_0001.nii", "Subject ID", "{}"),
        ("sub-pat-{}.nii", "id", "pat-{}"),
        ("subj{}.gfeat/cope1.nii", "id", "{:03}"),
        ("maps/x{}.nii", "map", "maps/x{}.nii"),
        ("maps/x{}.nii", "image", "x{}.nii"),
    ],
)
def test_maps_join_the_table_by_label(tmp_path, rng, file, column, label):
    score = rng.normal(size=12)
    y = score[:, None] + 0.05 * noise(rng, 12)
    paths = save(tmp_path, [file.format(k) for k in range(1, 13)], y)
    table = pd.DataFrame({column: [label.format(k) for k in range(1, 13)], "score": score})
    table.sample(frac=1, random_state=1).to_csv(tmp_path / "table.csv", index=False)
    contrast = gf.fit_group(sorted(paths), tmp_path / "table.csv", "score").contrast("score")
    assert_allclose(contrast.effect, np.polyfit(score, y, 1)[0], rtol=1e-5)


def test_unlabelled_maps_pair_in_order_only_where_that_is_safe(tmp_path, rng):
    y, score = noise(rng, 12), rng.normal(size=12)
    labels = [f"s{k}" for k in range(1, 13)]
    paths = save(tmp_path, [f"{label}.nii" for label in labels], y)
    bare, named = pd.DataFrame({"x": score}), pd.DataFrame({"subject": labels, "x": score})
    for maps, table in [(sorted(paths), bare), (y, named), (y, named[::-1])]:
        with pytest.raises(InputError, match="sorted in another way"):
            gf.fit_group(maps, table, "x")
    with pytest.raises(InputError, match="12 maps and 11 rows"):
        gf.fit_group(y, bare[1:], "x")
    assert noticed(gf.fit_group(y, bare, "x"), "paired in order")
    by_label = dict(zip(labels, y, strict=True))
    for fit in (
        gf.fit_group(y, named, "x", in_order=True),
        gf.fit_group(by_label, named[::-1], "x"),
        gf.fit_group(by_label, named[::-1].set_index("subject"), "x"),
    ):
        assert_allclose(fit.contrast("x").effect, np.polyfit(score, y, 1)[0], atol=1e-6)


def test_whoever_is_left_out_is_named(tmp_path, rng):
    y = noise(rng, 6)
    paths = save(tmp_path, [f"sub-{k}.nii" for k in range(6)], y)
    table = pd.DataFrame({"participant_id": range(7), "age": [30, None, 41, 25, 33, 52, 28]})
    fit = gf.fit_group(paths, table, "age")
    assert noticed(fit, "no value of 'age', of '1'")
    assert noticed(fit, "1 row with no map: '6'")
    assert_allclose(fit.contrast("mean").effect, np.delete(y, 1, 0).mean(axis=0), atol=1e-7)
    with pytest.raises(InputError, match=r"no row for 1 of 6 maps: .*sub-0\.nii"):
        gf.fit_group(paths, table[1:], "age")
    with pytest.raises(InputError, match="all fit"):
        gf.fit_group(paths, pd.concat([table, table[:1]], ignore_index=True), "age")
    with pytest.raises(InputError, match="needs a table"):
        gf.fit_group(paths, formula="age")


@pytest.mark.parametrize("outside", [np.nan, 0])
def test_outside_is_missing_however_it_is_marked(tmp_path, rng, outside):
    y = 1 + 0.1 * noise(rng, 12)
    y[:4, 7] = outside
    fit = gf.fit_group(save(tmp_path, [f"sub-{k}.nii" for k in range(12)], y))
    contrast = fit.contrast("mean")
    assert contrast.effect[7] == pytest.approx(y[4:, 7].mean())
    assert (contrast.dof[7], contrast.dof[8], fit.coverage[7]) == (7, 11, 8)


def test_accuracy_at_chance_is_data(tmp_path, rng):
    accuracy = rng.binomial(16, 0.5, (10, np.prod(SHAPE))) / 16
    names = [f"sub-{k}.nii" for k in range(10)]
    expected = stats.ttest_1samp(accuracy, 0.5).statistic
    centred = gf.fit_group(save(tmp_path, names, accuracy - 0.5)).contrast("mean")
    assert_allclose(centred.stat, expected, atol=1e-6)
    paths = save(tmp_path, names, accuracy)
    assert_allclose(gf.fit_group(paths, chance=0.5).contrast("mean").stat, expected, atol=1e-6)
    assert noticed(gf.fit_group(paths), "level of chance")


def test_maps_of_one_subject_are_never_independent(tmp_path, rng):
    y = noise(rng, 16)
    names = [f"sub-{k}/ses-{when}/con.nii" for when in ("pre", "post") for k in range(8)]
    paths, paired = save(tmp_path, names, y), stats.ttest_rel(y[8:], y[:8]).statistic
    averaged = gf.fit_group(paths)
    assert noticed(averaged, "were averaged")
    assert_allclose(averaged.contrast("mean").stat, stats.ttest_1samp(y[:8] + y[8:], 0).statistic)
    assert_allclose(gf.fit_group(paths, formula="session").contrast("post - pre").stat, paired)
    table = pd.DataFrame({"subject": [*"abcdefgh"] * 2, "time": ["pre"] * 8 + ["post"] * 8})
    paths = save(tmp_path, table["subject"] + "_" + table["time"] + ".nii", y)
    assert_allclose(gf.fit_group(sorted(paths), table, "time").contrast("post - pre").stat, paired)
    assert_allclose(gf.fit_group(y, table, "time").contrast("post - pre").stat, paired)
    with pytest.raises(DesignError, match="two subjects"):
        gf.fit_group(save(tmp_path, ["sub-1_run-1.nii", "sub-1_run-2.nii"], y[:2]))
    with pytest.raises(InputError, match="must not count as independent"):
        gf.fit_group(save(tmp_path, ["ab/run1.nii", "ab/run2.nii", "cd/run1.nii"], y[:3]))


@pytest.mark.parametrize(
    ("first", "second", "complaint"),
    [
        ("stat-effect", "stat-z", "different kinds"),
        ("contrast-face", "contrast-house", "formula 'contrast'"),
        ("stat-variance", "stat-variance", "not a map of effects"),
        ("space-T1w", "space-T1w", "own space"),
    ],
)
def test_a_pattern_that_catches_the_wrong_maps(tmp_path, rng, first, second, complaint):
    paths = save(tmp_path, [f"sub-1_{first}.nii", f"sub-2_{second}.nii"], noise(rng, 2))
    with pytest.raises(InputError, match=complaint):
        gf.fit_group(paths)


def test_a_pattern_may_catch_headers_and_sidecars(tmp_path, rng):
    save(tmp_path, [f"con_{k}.img" for k in range(4)], noise(rng, 4))
    (tmp_path / "con_0.json").write_text("{}")
    fit = gf.fit_group(sorted(tmp_path.glob("con_*")))
    assert fit.design.subjects == tuple(f"con_{k}.img" for k in range(4))


def test_maps_that_do_not_belong_together(tmp_path, rng):
    y = noise(rng, 10) + 2 * noise(rng, 1)
    paths = save(tmp_path, [f"sub-{k}.nii" for k in range(10)], y)
    assert gf.fit_group(paths).notices == ()
    with pytest.raises(InputError, match="count twice"):
        gf.fit_group([*paths, *save(tmp_path, ["sub-x.nii"], y[:1])])
    with pytest.raises(InputError, match=r"sub-x\.nii"):
        gf.fit_group([*paths, *save(tmp_path, ["sub-x.nii"], y[:1], np.diag([-1, 1, 1, 1]))])
    scaled = gf.fit_group([*paths[1:], *save(tmp_path, ["sub-x.nii"], y[:1] * 100)])
    assert noticed(scaled, "other units")
    flipped = gf.fit_group([*paths[1:], *save(tmp_path, ["sub-x.nii"], -y[:1])])
    assert noticed(flipped, "sub-x.nii': these maps correlate negatively")
    expected = np.corrcoef(-y[0], y[1:].mean(axis=0))[0, 1]
    assert flipped.inputs["correlation"].iloc[-1] == pytest.approx(expected, abs=1e-5)
    for path, unit in zip(paths, ["percent", "data units"], strict=False):
        path.with_suffix(".json").write_text(json.dumps({"Units": unit}))
    with pytest.raises(InputError, match="differ in their units"):
        gf.fit_group(paths)


def test_variances_are_found_beside_the_maps(tmp_path, rng):
    y, v = noise(rng, 8), np.exp(noise(rng, 8))
    paths = save(tmp_path, [f"sub-{k}/cope1.nii" for k in range(8)], y)
    with pytest.raises(InputError, match="need the variance"):
        gf.fit_group(paths, method="mixed")
    variances = save(tmp_path, [f"sub-{k}/varcope1.nii" for k in range(8)], v)
    found = gf.fit_group(paths, method="mixed").contrast("mean")
    weights = 1 / (v + found.between_variance)
    assert_allclose(found.effect, np.average(y, axis=0, weights=weights), atol=1e-6)
    of_arrays = gf.fit_group(y, method="mixed", variances=v).contrast("mean")
    assert_allclose(of_arrays.stat, found.stat, atol=1e-5)
    with pytest.raises(InputError, match="of another subject"):
        gf.fit_group(paths, method="mixed", variances=variances[::-1])


def test_first_level_contrasts_are_maps():
    study = simulate_study(subjects=5, runs=1, volumes=60, columns=30)
    runs = [study.run(subject, 1) for subject in range(1, 6)]
    fits = [gf.fit_glm(gf.Run(run.data, run.events, tr=2.0), noise="ols") for run in runs]
    contrasts = [fit.contrast("face - house") for fit in fits]
    effects, variances = ([getattr(c, name) for c in contrasts] for name in ("effect", "variance"))
    found = gf.fit_group(contrasts).contrast("mean")
    assert isinstance(found, gf.Contrast)
    assert found.unit == contrasts[0].unit
    assert_allclose(found.stat, stats.ttest_1samp(effects, 0).statistic, atol=1e-4)
    mixed = gf.fit_group(effects, method="mixed", variances=variances).contrast("mean")
    assert_allclose(gf.fit_group(contrasts, method="mixed").contrast("mean").stat, mixed.stat)
    with pytest.raises(InputError, match="first-level fits"):
        gf.fit_group(fits)
    paired = gf.fit_group(fits, within={"object": ["house", "face"]}).contrast("face - house")
    assert_allclose(paired.stat, found.stat, atol=1e-4)


def test_surfaces(tmp_path, rng):
    y, paths = noise(rng, 6), [tmp_path / f"sub-{k}_hemi-L.func.gii" for k in range(6)]
    for path, row in zip(paths, y, strict=True):
        nib.save(nib.GiftiImage(darrays=[nib.gifti.GiftiDataArray(row.astype("f4"))]), path)
    image = gf.fit_group(paths).contrast("mean").image("t")
    assert_allclose(image.darrays[0].data, stats.ttest_1samp(y, 0).statistic, rtol=1e-5)


def test_a_true_null_between_unlike_covariates_stays_null(rng):
    a, b = rng.normal(size=(2, 20)) * [[3], [1]]
    y = (a + b)[:, None] + noise(rng, 20)
    fit = gf.fit_group(y, {"a": a, "b": b}, "a + b")
    contrast = fit.contrast("a - b")
    peer = sm.OLS(y[:, 0], sm.add_constant(np.column_stack([a, b]))).fit().t_test([0, 1, -1])
    classical = gf.fit_group(y, {"a": a, "b": b}, "a + b", equal_variances=True).contrast("a - b")
    assert classical.stat[0] == pytest.approx(peer.tvalue.item(), abs=1e-5)
    result = gf.threshold(contrast, permutable=fit.permutable("a - b"), permutations=200)
    assert_allclose(result.permutation.stat, contrast.stat, atol=1e-5)
    assert not result.survives.any()


@pytest.mark.parametrize("equal", [False, True])
@pytest.mark.parametrize(
    "spec",
    ["mean", "-mean", "age", "a - b", "c", "group", "pre - post", "-post", "group:time", "b:post"],
)
def test_the_unpermuted_statistic_is_the_parametric_one(rng, spec, equal):
    table = pd.DataFrame({"subject": range(24), "group": np.repeat([*"abc"], [10, 7, 7])})
    table["age"] = rng.normal(size=24)
    table = pd.concat([table.assign(time="pre"), table.assign(time="post")], ignore_index=True)
    y = noise(rng, 48) * np.where(table["group"] == "b", 3, 1)[:, None]
    y[rng.random(y.shape) < np.linspace(-0.2, 0.25, y.shape[1])] = np.nan
    fit = gf.fit_group(y, table, "group*time + age", equal_variances=equal)
    contrast = fit.contrast(spec)
    result = gf.threshold(contrast, permutable=fit.permutable(spec), permutations=20)
    # Permutations also skip a voxel where a group outside the contrast has a single subject.
    tested = np.isfinite(result.permutation.stat)
    assert tested.sum() >= max(90, np.isfinite(contrast.stat).sum() - 1)
    assert_allclose(result.permutation.stat[tested], contrast.stat[tested], rtol=1e-4, atol=1e-5)
    # Where a group has under five subjects, the parametric test has fewer degrees of freedom.
    present = np.isfinite(y[:24] + y[24:])
    sizes = [present[table["group"][:24] == group].sum(axis=0) for group in "abc"]
    evident = tested & ((contrast.z > 0) | (contrast.kind == "t")) & (np.min(sizes, axis=0) >= 5)
    assert_allclose(result.permutation.z[evident], contrast.z[evident], atol=1e-3)


def test_three_sessions_are_permuted_by_whole_subjects(rng):
    y = noise(rng, 24)
    y[:8, 0] += 8
    table = {"subject": [*range(8)] * 3, "time": np.repeat([*"xyz"], 8)}
    fit = gf.fit_group(y, table, "time")
    result = gf.threshold(fit.contrast("time"), permutable=fit.permutable("time"))
    cells = y.reshape(3, 8, -1) - y.reshape(3, 8, -1).mean(axis=0)
    effect = cells.mean(axis=1, keepdims=True)
    anova = (8 * (effect**2).sum(axis=(0, 1)) / 2) / (((cells - effect) ** 2).sum(axis=(0, 1)) / 14)
    assert_allclose(result.permutation.stat, anova, rtol=1e-4)
    assert result.permutation.count == 2**8
    assert result.survives[0]


def test_wager_maps(real_data):
    folder = real_data / "group-wager2008"
    paths, table = sorted(folder.glob("con_*.img")), folder / "X_Y_data.txt"
    volumes = np.array([nib.load(path).get_fdata()[..., 0] for path in paths])
    complete = np.isfinite(volumes).all(axis=0) & (volumes != 0).all(axis=0)
    y = volumes[:, complete]
    t = gf.fit_group(paths).contrast("mean").image("t").get_fdata()[complete]
    assert_allclose(t, stats.ttest_1samp(y, 0).statistic, atol=1e-5)
    assert t.max() == pytest.approx(7.2547, abs=5e-5)
    fit = gf.fit_group(paths, table, "Y_Reappraisal_Success", equal_variances=True)
    found = [fit.contrast(name).image("t").get_fdata()[complete] for name in fit.design.frame]
    score = pd.read_csv(table, sep="\t")["Y_Reappraisal_Success"].to_numpy()
    x = sm.add_constant(score - score.mean())
    peer = [sm.OLS(column, x).fit().tvalues for column in y.T[::200]]
    assert_allclose(np.transpose(found)[::200], peer, atol=1e-5)


def contrast_of(effect, space, expression="a"):
    ones = np.ones_like(effect)
    return Contrast(expression, "t", effect, ones, effect, 50 * ones, space, "percent")


@pytest.mark.parametrize("method", ["ols", "mixed"])
def test_surface_contrasts_keep_their_hemisphere(rng, method):
    left, right = (
        Space(np.arange(130) >= 10, Surface(130, f"Cortex{s}")) for s in ("Left", "Right")
    )
    y = noise(rng, 6)
    maps = [contrast_of(row, left) for row in y]
    image = gf.fit_group(maps, method=method).contrast().image("effect")
    assert image.meta["AnatomicalStructurePrimary"] == "CortexLeft"
    assert_allclose(image.agg_data()[10:], y.mean(axis=0), atol=1e-6)
    with pytest.raises(InputError, match="CortexRight"):
        gf.fit_group([*maps[1:], contrast_of(y[0], right)], method=method)


def test_contrasts_of_arrays_line_up_despite_their_masks(rng):
    y, masks = noise(rng, 6), np.arange(120) != np.arange(6)[:, None]
    maps = [contrast_of(row[mask], Space(mask)) for row, mask in zip(y, masks, strict=True)]
    assert_allclose(gf.fit_group(maps).contrast().effect, y.mean(axis=0, where=masks))


def test_a_reversed_contrast_and_an_unknown_unit_are_named(rng):
    y, space = noise(rng, 6), Space(np.ones(120, bool))
    maps = [contrast_of(row, space, "a - b") for row in y[2:]]
    fit = gf.fit_group([*maps, contrast_of(y[0], space, "b - a"), y[1]])
    assert noticed(fit, "1 of b - a") and noticed(fit, "unit of 'map 6'")


@pytest.mark.parametrize(
    ("effect", "other", "complaint"),
    [
        ("cope1", "varcope1", "not a map of effects"),
        ("x_cope1", "x_varcope1", "not a map of effects"),
        ("con_0001", "spmT_0001", "different kinds"),
        ("faces_effect_size", "faces_z_score", "different kinds"),
    ],
)
def test_effects_are_not_averaged_with_other_maps(tmp_path, rng, effect, other, complaint):
    names = [f"sub-{k}/{name}.nii" for k in range(3) for name in (effect, other)]
    with pytest.raises(InputError, match=complaint):
        gf.fit_group(save(tmp_path, names, noise(rng, 6)))


def test_z_images_in_memory_are_noticed(rng):
    images = [nib.Nifti1Image(row.reshape(SHAPE), np.eye(4)) for row in noise(rng, 4)]
    assert not noticed(gf.fit_group(images), "hold statistics")
    for image in images:
        image.header.set_intent("z score")
    assert noticed(gf.fit_group(images), "hold statistics")


@pytest.mark.parametrize("name", ["sub-{}/con_0001.nii", "s{}.nii"])
def test_subject_numbers_in_another_order_are_not_paired_in_order(tmp_path, rng, name):
    paths = save(tmp_path, [name.format(k) for k in range(101, 107)], noise(rng, 6))
    table = pd.DataFrame({"Nr": [103, 101, 102, 106, 105, 104], "score": rng.normal(size=6)})
    for shuffled in table, table.set_index("Nr").rename_axis(None):
        with pytest.raises(InputError, match="another order"):
            gf.fit_group(paths, shuffled, "score")
    assert noticed(gf.fit_group(paths, table.sort_values("Nr"), "score"), "paired in order")


def test_labels_without_their_zeros_are_not_paired_in_another_order(tmp_path, rng):
    paths = save(tmp_path, [f"P0{k}.nii" for k in range(1, 6)], noise(rng, 5))
    table = pd.DataFrame({"Code": ["P3", "P1", "P2", "P5", "P4"], "score": rng.normal(size=5)})
    with pytest.raises(InputError, match="another order"):
        gf.fit_group(paths, table, "score")


def test_a_subjects_unnamed_maps_pair_in_order_with_a_notice(rng):
    maps = {name: list(noise(rng, 2)) for name in "abcd"}
    table = pd.DataFrame({"subject": list("aabbccdd"), "session": ["pre", "post"] * 4})
    assert noticed(gf.fit_group(maps, table, "session"), "paired in order")


def test_a_map_does_not_take_the_row_of_another_session(tmp_path, rng):
    table = pd.DataFrame({"subject": np.repeat([1, 2, 3, 4], 2), "time": ["pre", "post"] * 4})
    paths = save(tmp_path, [f"sub-{s}/{t}.nii" for s, t in table.to_numpy()], noise(rng, 8))
    assert gf.fit_group(paths[:-1], table, "time").contrast("post - pre").dof[0] == 2
    with pytest.raises(InputError, match=r"no row for 1 of 8 maps: .*post"):
        gf.fit_group(paths, table[:-1], "time")


@pytest.mark.parametrize("name", ["sub-1_ses-{}_{}.nii", "scan{}_{}.nii"])
def test_variances_in_another_order_are_refused(tmp_path, rng, name):
    def files(kind, values):
        names = [name.format(k, kind) for k in range(2)]
        others = [each.replace("sub-1", "sub-2").replace("scan", "scan1") for each in names]
        return save(tmp_path / "days_0_to_1", names + others, values)

    maps, variances = files("b", noise(rng, 4)), files("v", noise(rng, 4) ** 2)
    gf.fit_group(maps, method="mixed", variances=variances)
    with pytest.raises(InputError, match="order of the maps"):
        gf.fit_group(maps, method="mixed", variances=[*variances[1::-1], *variances[2:]])


def test_subjects_under_another_heading_are_not_independent(tmp_path, rng):
    table = pd.DataFrame({"person": list("aabbccdde"), "time": ["pre", "post"] * 4 + ["pre"]})
    y = noise(rng, 9)
    paths = save(tmp_path, [f"{who}_{when}.nii" for who, when in table.to_numpy()], y)
    for maps, rows in (y, table), (None, table.assign(map=[*map(str, paths)])):
        with pytest.raises(InputError, match="each value of 'person'"):
            gf.fit_group(maps, rows, "time")
    fit = gf.fit_group(y, table.rename(columns={"person": "subject_label"}), "time")
    assert len(fit.design.subjects) == 5
    runs = save(tmp_path, [f"sub0{k}run{run}.nii" for k in (1, 2) for run in (1, 2)], y[:4])
    with pytest.raises(InputError, match="must not count as independent"):
        gf.fit_group(runs)


def test_mixed_effects_refuse_the_permutable_of_another_contrast(rng):
    table = {"age": rng.normal(size=8)}
    fit = gf.fit_group(noise(rng, 8), table, "age", method="mixed", variances=noise(rng, 8) ** 2)
    with pytest.raises(InputError, match="not that of 'age'"):
        gf.threshold(fit.contrast("age"), permutable=fit.permutable("mean"), permutations=19)


def test_zeros_of_scaled_integers_are_outside(tmp_path, rng):
    y, paths = noise(rng, 6), [tmp_path / f"sub-{k}.nii" for k in range(6)]
    y[:, :40] = y[0, 40] = 0
    for row, path in zip(y, paths, strict=True):
        nib.save(nib.Nifti1Image(row.reshape(SHAPE), np.eye(4), dtype=np.int16), path)
    assert nib.load(paths[0]).get_fdata().all()
    effect = gf.fit_group(paths).contrast().image("effect").get_fdata().ravel()
    assert np.isnan(effect[:40]).all()
    assert_allclose(effect[40:], y[:, 40:].mean(axis=0, where=y[:, 40:] != 0), atol=1e-3)


def test_names_and_columns_that_only_look_wrong_are_accepted(tmp_path, rng):
    table = pd.DataFrame({"subject": np.repeat([1, 2, 3, 4], 2), "session": ["on", "off"] * 4})
    table["before"] = ["none", "on"] * 4
    names = [f"sub-{s}/ses-{d}/contrast-zscore_stat-effect.nii" for s, d, _ in table.to_numpy()]
    fit = gf.fit_group(save(tmp_path, names, noise(rng, 8)), table, "session")
    assert [notice.code for notice in fit.notices] == ["column_taken"]


def test_a_path_that_names_two_levels_is_a_question(tmp_path, rng):
    table = pd.DataFrame({"subject": np.repeat([1, 2, 3], 2), "time": ["pre", "post"] * 3})
    names = [f"pre_post/sub-{s}/{t}.nii" for s, t in table.to_numpy()]
    y = noise(rng, 6)
    found = gf.fit_group(save(tmp_path, names, y)[::-1], table, "time").contrast("post - pre")
    assert_allclose(found.effect, (y[1::2] - y[::2]).mean(axis=0), atol=1e-6)
    names[0] = "sub-1/pre_or_post.nii"
    with pytest.raises(InputError, match="all fit"):
        gf.fit_group(save(tmp_path, names, y), table, "time")


def test_labels_with_a_slip_are_not_paired_in_order(tmp_path, rng):
    names = ["ann", "bob", "cat", "dan", "eve"]
    paths = save(tmp_path, [f"{name}.nii" for name in names], noise(rng, 5))
    table = {"who": ["bob", "ann", "cat", "dan", "eev"], "score": rng.normal(size=5)}
    with pytest.raises(InputError, match="another order"):
        gf.fit_group(paths, table, "score")


def test_small_values_of_a_float_map_are_never_taken_for_zero(tmp_path, rng):
    y = noise(rng, 6)
    y[:, :40] = 1e-4 * np.sign(y[:, :40])
    fit = gf.fit_group(save(tmp_path, [f"sub-{k}.nii" for k in range(6)], y))
    assert np.isfinite(fit.effects).all()


def test_two_columns_that_could_name_the_subjects_are_a_question(tmp_path, rng):
    names = ["ann", "bob", "cat", "dan"]
    paths = save(tmp_path, [f"{name}.nii" for name in names], noise(rng, 4))
    table = {"partner": names[::-1], "who": names, "score": rng.normal(size=4)}
    with pytest.raises(InputError, match="'partner', 'who' could each name"):
        gf.fit_group(paths, table, "score")
