"""Distances, scores and ceilings against rsatoolbox and direct sums, and the ways to get them."""

import shutil
from itertools import combinations, permutations

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import rsatoolbox
from scipy import stats

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.io.tables import read_table

pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered in cast")  # rsatoolbox

NAMES = list("abcde")
PAIRS = np.triu_indices(5, 1)
AFFINE = np.diag([3.0, 3, 3, 1])


def table_of(runs=4):
    table = pd.DataFrame({"run": np.repeat(range(runs), 5), "trial_type": NAMES * runs})
    return table.assign(size=[1, 2, 4, 7, 8] * runs, kind=list("xxyyy") * runs)


def noisy(rng, rows, voxels):
    return (rng.normal(size=(rows, voxels)) + rng.normal(size=(rows, 1))) * (
        1 + np.arange(voxels) % 3
    )


def vector(rdm):
    return rdm.loc[NAMES, NAMES].to_numpy()[PAIRS]


def theirs(data, table, residuals, method="shrinkage_diag"):
    noise = rsatoolbox.data.prec_from_residuals(residuals, method=method)
    labels = {key: table[key].to_numpy() for key in ("run", "trial_type")}
    dataset = rsatoolbox.data.Dataset(data, obs_descriptors=labels)
    rdms = rsatoolbox.rdm.calc_rdm(dataset, "crossnobis", "trial_type", noise, "run")
    return rdms.dissimilarities[0]


@pytest.mark.parametrize(
    ("voxels", "noise", "method"),
    [(12, "full", "shrinkage_diag"), (90, "full", "shrinkage_diag"), (12, "diagonal", "diag")],
)
def test_distances_equal_rsatoolbox(voxels, noise, method):
    rng, table = np.random.default_rng(0), table_of()
    data, residuals = noisy(rng, 20, voxels), noisy(rng, 60, voxels)
    result = gf.rsa(data, table=table, residuals=residuals, noise=noise)
    expected = theirs(data, table, residuals, method)
    np.testing.assert_allclose(vector(result.rdm), expected, atol=1e-5)


@pytest.mark.parametrize("distance", ["crossnobis", "correlation"])
def test_each_sphere_equals_its_region(distance):
    rng, table = np.random.default_rng(1), table_of().drop([3, 9])
    data, residuals = noisy(rng, 18, 120), noisy(rng, 50, 120)
    data[:, 7] = np.nan
    image = nib.Nifti1Image(data.T.reshape(6, 5, 4, 18), AFFINE)
    given = {"table": table, "residuals": residuals, "distance": distance}
    given |= {"noise": "diagonal"} if distance == "correlation" else {}
    given["residuals"] = np.delete(residuals, 7, axis=1)
    spheres = gf.rsa(image, "size", searchlight=5, **given)
    places = 3 * np.argwhere(spheres.space.mask)
    regions = {f"r{k}": (*map(float, places[k]), 5) for k in (0, 50, 118)}
    found = gf.rsa(image, "size", regions=regions, **given)
    for k in (0, 50, 118):
        np.testing.assert_allclose(
            spheres.sphere_rdms[:, k], vector(found.rdms[f"r{k}"]), atol=1e-5
        )
        assert spheres.maps["size"][k] == pytest.approx(found.scores.loc[f"r{k}", "size"])
    masked = gf.rsa(image, "size", regions=regions, mask="r50", **given)
    pd.testing.assert_frame_equal(masked.rdms["r50"], found.rdms["r50"])


def test_missing_conditions_and_unbalanced_runs_follow_the_definitions():
    rng = np.random.default_rng(2)
    table = pd.concat([table_of(), table_of(2)[1:]]).reset_index(drop=True).drop([10, 15, 17])
    data = rng.normal(size=(len(table), 9)) + 50 * rng.normal(size=(4, 9))[table["run"]]
    data = data.astype(np.float32)
    groups = pd.DataFrame(data).groupby([table["run"].values, table["trial_type"].values])
    means, counts = {key: rows.mean().to_numpy() for key, rows in groups}, groups.size()
    crossnobis = gf.rsa(data, table=table, noise="none").rdm
    correlation = gf.rsa(data, table=table, distance="correlation").rdm
    for a, b in combinations(NAMES, 2):
        runs = [m for m in range(4) if (m, a) in means and (m, b) in means]
        weight = {m: 1 / (1 / counts[m, a] + 1 / counts[m, b]) for m in runs}
        apart = {m: means[m, a] - means[m, b] for m in runs}
        terms = [(apart[m] @ apart[n] / 9, weight[m] * weight[n]) for m, n in permutations(runs, 2)]
        values, weights = np.transpose(terms)
        assert crossnobis.loc[a, b] == pytest.approx(np.average(values, weights=weights), abs=1e-4)
        both = [(m, n) for m, n in permutations(range(4), 2) if {(m, a), (n, b)} <= means.keys()]
        r = [
            np.corrcoef(data)[np.ix_(groups.indices[m, a], groups.indices[n, b])].mean()
            for m, n in both
        ]
        assert correlation.loc[a, b] == pytest.approx(1 - np.mean(r), abs=1e-5)


@pytest.mark.parametrize("compare", ["spearman", "whitened-cosine"])
def test_noise_does_not_favour_a_model_that_follows_the_trial_counts(compare):
    trials, regions = np.array([9, 9, 9, 1, 1]), 800
    table = table_of().assign(n_trials=np.tile(trials, 4))
    model = (2.5 - np.add.outer(1 / trials, 1 / trials)) * ~np.eye(5, dtype=bool)
    models = {"common": pd.DataFrame(model, NAMES, NAMES)}
    data = (
        np.random.default_rng(0).normal(size=(20, 3 * regions)) / table[["n_trials"]].values ** 0.5
    )
    options = {"noise": "none", "compare": compare, "regions": np.arange(3 * regions) // 3 + 1}
    result = gf.rsa(data, models, table=table, **options)
    assert [notice.code for notice in result.notices] == ["scores_corrected"]
    assert abs(stats.ttest_1samp(result.scores["common"], 0).statistic) < 2.5
    if compare == "spearman":
        ranks = stats.rankdata([rdm.to_numpy()[PAIRS] for rdm in result.rdms.values()], axis=1)
        plain = stats.pearsonr(ranks, [stats.rankdata(model[PAIRS])], axis=1).statistic
        assert stats.ttest_1samp(plain, 0).statistic > 4


def test_the_correction_for_trial_counts_keeps_a_true_model():
    table = table_of().assign(n_trials=[9, 9, 4, 1, 1] * 4).drop([3, 8])
    result = gf.rsa(np.outer(table["size"] ** 1.5, [1, 2]), "size", table=table, noise="none")
    expected = stats.spearmanr(vector(result.rdm), vector(result.models["size"])).statistic
    assert result.notices and result.scores.loc["all", "size"] == pytest.approx(expected)


def test_one_order_in_every_run_draws_a_warning():
    data, table = np.eye(20), table_of().assign(onset=np.arange(20) % 5)
    with pytest.warns(gf.GlmfmriWarning, match="share one order"):
        gf.rsa(data, table=table, noise="none")
    shuffled = table.assign(onset=np.random.default_rng(0).random(20))
    assert not gf.rsa(data, table=shuffled, noise="none").notices


def subjects(count, table=None, **options):
    rng, table = np.random.default_rng(3), table_of() if table is None else table
    results = []
    for _ in range(count):
        data = np.outer(table["size"], rng.normal(0, 0.2, 30)) + rng.normal(size=(len(table), 30))
        results.append(gf.rsa(data, ["size", "kind"], table=table, noise="none", **options))
    return results


@pytest.mark.parametrize("name", ["spearman", "rho-a", "whitened-cosine"])
def test_scores_and_ceilings_equal_rsatoolbox(name):
    results, method = subjects(6, compare=name), name.replace("whitened-cosine", "cosine_cov")
    rdms = rsatoolbox.rdm.RDMs(np.array([vector(each.rdm) for each in results]))
    models = rsatoolbox.rdm.RDMs(np.array([*map(vector, results[0].models.values())]))
    scores = rsatoolbox.rdm.compare(rdms, models, method)
    np.testing.assert_allclose([each.scores.iloc[0] for each in results], scores, atol=1e-6)
    group = gf.rsa_group(results)
    test = group.tests.set_index("model").loc["size"]
    ceiling = rsatoolbox.inference.boot_noise_ceiling(rdms, method)
    assert (test["lower_ceiling"], test["upper_ceiling"]) == pytest.approx(ceiling, abs=1e-6)
    assert test["p"] == pytest.approx(stats.ttest_1samp(scores[:, 0], 0, alternative="greater")[1])
    assert test["p_fwe"] == 1 / 64
    assert group.differences["p"].item() == pytest.approx(stats.ttest_rel(*scores.T)[1])


def test_regression_recovers_planted_slopes():
    table = table_of()
    data = np.column_stack([table["size"], 3 * (table["kind"] == "x"), np.ones(20)])
    found = gf.rsa(data, ["size", "kind"], table=table, noise="none", compare="regression")
    np.testing.assert_allclose(found.scores.iloc[0], [1 / 3, 3], rtol=1e-5)


def test_a_score_that_is_the_same_in_everyone_is_still_tested():
    table = table_of()
    data = [np.outer(table["size"], [1, k]) for k in range(6)]
    group = gf.rsa_group([gf.rsa(each, "kind", table=table, noise="none") for each in data])
    assert group.tests.set_index("model").loc["kind", "p_fwe"] == 1 / 64


def test_a_group_joins_conditions_by_name():
    results = subjects(4)
    expected = gf.rsa_group(results).tests
    results[1] = subjects(2, conditions=NAMES[::-1])[1]
    pd.testing.assert_frame_equal(gf.rsa_group(results).tests, expected, rtol=1e-5)
    results[1] = subjects(2, conditions=NAMES[1:])[1]
    group = gf.rsa_group(results)
    others = np.mean([results[k].rdm.loc["a", "b"] for k in (0, 2, 3)])
    assert group.rdms["all"].loc["a", "b"] == pytest.approx(others)
    assert group.tests["lower_ceiling"].iloc[1] > 0.3
    with pytest.raises(gf.GlmfmriError, match="same options"):
        gf.rsa_group([*results, *subjects(1, compare="rho-a")])


MODEL = pd.DataFrame(np.abs(np.subtract.outer(*2 * [[0, 1.5, 2, 5, 9]])), NAMES, NAMES)
SAVED = {
    "pandas.csv": lambda path: MODEL.iloc[::-1].to_csv(path),
    "german.csv": lambda path: MODEL.to_csv(path, sep=";", decimal=","),
    "r.txt": lambda path: MODEL.to_csv(path, sep=" ", index_label=False),
    "triangle.tsv": lambda path: MODEL.where(np.tri(5, k=-1) > 0).to_csv(path, sep="\t"),
    "titled.tsv": lambda path: path.write_text("Ratings\n\n" + MODEL.to_csv(sep="\t")),
    "capitals.csv": lambda path: MODEL.rename(columns=str.upper).to_csv(path),
    "book.xlsx": MODEL.to_excel,
}


@pytest.mark.parametrize("name", SAVED)
def test_a_model_is_read_as_users_save_it(name, tmp_path):
    SAVED[name](tmp_path / name)
    found = gf.rsa(np.eye(20), {"m": tmp_path / name}, table=table_of(), noise="none")
    pd.testing.assert_frame_equal(found.models["m"], MODEL)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"models": {"m": MODEL.rename(index={"a": "aa"}, columns={"a": "aa"})}}, "names 'aa'"),
        ({"models": {"m": MODEL.iloc[1:, 1:]}}, "lacks the conditions 'a'"),
        ({"models": {"m": MODEL.to_numpy()}}, "names no conditions"),
        ({"models": {"m": 9 - MODEL}}, "similarities"),
        ({"models": {"m": MODEL + np.tri(5, k=-1)}}, "symmetric"),
        ({"models": "run"}, "several values"),
        ({"models": "sise"}, "no column 'sise'"),
        ({"models": "C(size)"}, "for every pair"),
        ({"models": {"m": MODEL, "n": 2 * MODEL}, "compare": "regression"}, "tell them apart"),
        ({"table": table_of().assign(run=1)}, "at least two runs"),
        (
            {
                "models": "size",
                "distance": "correlation",
                "table": table_of().eval("n_trials = size"),
            },
            "biases their correlations",
        ),
        ({"noise": "full"}, "residuals"),
    ],
)
def test_slips_are_refused(given, message):
    with pytest.raises(gf.GlmfmriError, match=message):
        gf.rsa(np.eye(20), **{"table": table_of(), "noise": "none"} | given)


def write_subject(folder, seed):
    rng, runs = np.random.default_rng(seed), []
    folder.mkdir()
    pattern = rng.normal(0, 3, 60)
    for k in range(3):
        events = table_of(1).drop(columns="run").sample(frac=1, random_state=rng)
        events = events.assign(onset=8 + 20.0 * np.arange(5), duration=8)
        signal = gf.design_matrix(events, 2.0 * np.arange(60)).frame[NAMES] @ [1, 2, 4, 7, 8]
        data = 1000 + np.outer(signal, pattern) + 3 * noisy(rng, 60, 60)
        image = nib.Nifti1Image(data.T.reshape(5, 4, 3, 60).astype(np.float32), AFFINE)
        runs.append(gf.Run(folder / f"bold{k}.nii", folder / f"events{k}.tsv", tr=2, censor=[k]))
        nib.save(image, runs[-1].bold)
        events.to_csv(runs[-1].events, sep="\t", index=False)
    nib.save(nib.Nifti1Image(np.ones((5, 4, 3), np.uint8), AFFINE), folder / "mask.nii")
    return runs


def command(*words):
    return main([str(word) for word in words])


def test_commands_use_the_residuals_of_the_saved_fit(tmp_path, capsys):
    results = []
    for seed, folder in enumerate(tmp_path / name for name in ("one", "two", "three")):
        runs, mask = write_subject(folder, seed), folder / "mask.nii"
        flags = ["--events", *(run.events for run in runs), "--tr", 2, "--mask", mask]
        flags += [word for k in range(3) for word in ("--censor", k)]
        bold = [run.bold for run in runs]
        assert command("betas", *bold, *flags, "--no-report", "-o", folder / "betas") == 0
        flags = ["--models", "size", "kind", "--searchlight", 4, "--no-report"]
        assert command("rsa", folder / "betas", *flags, "-o", folder / "rsa") == 0
        results.append(
            gf.rsa(patterns := gf.fit_trials(runs, mask), ["size", "kind"], searchlight=4)
        )
    saved = read_table(folder / "rsa" / "desc-rsa_distances.tsv")["distance"].astype(float)
    np.testing.assert_allclose(saved, vector(results[-1].rdm), rtol=1e-4, atol=1e-5)
    assert results[-1].scores.loc["all", "size"] > 0.9

    fits = patterns.runs.values()
    residuals = np.vstack([run.residuals() for run in fits])
    residuals = residuals[np.isfinite(residuals[:, 0])].astype(float)
    noise = rsatoolbox.data.prec_from_residuals(residuals, sum(run.dof for run in fits))
    labels = {key: patterns.table[key].to_numpy() for key in ("run", "trial_type")}
    dataset = rsatoolbox.data.Dataset(patterns.data.astype(float), obs_descriptors=labels)
    expected = rsatoolbox.rdm.calc_rdm(dataset, "crossnobis", "trial_type", noise, "run")
    np.testing.assert_allclose(saved, expected.dissimilarities[0], rtol=1e-4, atol=1e-5)

    folders = [tmp_path / name / "rsa" for name in ("one", "two", "three")]
    assert command("rsa-group", *folders, "-o", tmp_path / "group") == 0
    assert "report lacks" not in capsys.readouterr().err
    written = nib.load(tmp_path / "group" / "stat-upperCeiling_statmap.nii.gz").get_fdata()
    rdms = rsatoolbox.rdm.RDMs(np.array([each.sphere_rdms[:, 0] for each in results]))
    upper = rsatoolbox.inference.boot_noise_ceiling(rdms, "spearman")[1]
    assert written[0, 0, 0] == pytest.approx(upper, abs=1e-5)

    with pytest.raises(gf.GlmfmriError, match="out of order"):
        gf.rsa(folder / "betas", table=patterns.table.sort_values("trial_type"))
    shutil.copy(runs[1].bold, runs[0].bold)
    assert command("rsa", folder / "betas", "-o", folder / "again") == 1
    assert "gone or changed" in capsys.readouterr().err


@pytest.mark.parametrize("compare", ["spearman", "rho-a"])
def test_group_models_get_unranked_distances_for_a_model_of_one_pair(rng, tmp_path, compare):
    table = pd.DataFrame({"trial_type": [*"abcd"] * 3, "run": np.repeat([1, 2, 3], 4)})
    table = table.assign(pair=[*"xxyz"] * 3, halves=[*"xxyy"] * 3)
    options = {"table": table, "noise": "none", "searchlight": 1, "compare": compare}
    images = (nib.Nifti1Image(rng.normal(size=(3, 3, 2, 12)), np.eye(4)) for _ in range(3))
    results = [gf.rsa(image, ["pair", "halves"], **options) for image in images]
    first = results[0]
    pearson = np.corrcoef([0, 1, 1, 1, 1, 1], first.sphere_rdms.T)[0, 1:]
    np.testing.assert_allclose(np.tanh(first.output("pair z")), pearson, atol=1e-5)
    np.testing.assert_allclose(np.tanh(first.output("halves z")), first.maps["halves"])
    assert len(np.unique(first.maps["pair"].round(9))) <= 6
    assert first.record.unranked == ["pair"]

    folders = [result.save(tmp_path / str(k), report=False) for k, result in enumerate(results)]
    mean = np.mean([result.output("pair z") for result in results], axis=0)
    for given in (results, folders, [*map(gf.load, folders)]):
        effect = gf.fit_group(given, map_name="rsa pair").contrast("mean").effect
        np.testing.assert_allclose(effect, mean, atol=1e-5)


def test_a_group_test_of_three_conditions_holds_in_the_far_tail(rng):
    table = pd.DataFrame({"trial_type": [*"abc"] * 4, "run": np.repeat([1, 2, 3, 4], 3)})
    image = nib.Nifti1Image(rng.normal(size=(24, 24, 24, 12)), np.eye(4))
    table["kind"] = [*"xxy"] * 4
    z = gf.rsa(image, "kind", table=table, noise="none", searchlight=2).output("kind z")
    groups = rng.choice(z - z.mean(), (12, 500_000))
    t = groups.mean(axis=0) / groups.std(axis=0, ddof=1) * np.sqrt(12)
    assert abs(z.mean()) < 0.1 * z.std()
    assert np.mean(t > stats.t.isf(1e-4, 11)) < 2e-4
