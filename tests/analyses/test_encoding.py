"""Encoding models against direct solutions, himalaya and planted weights."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from himalaya.ridge import RidgeCV
from scipy import stats

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.glm.encoding.splits import Split

PLAIN = {"delays": [0], "drift": "none", "scale": "none", "standardize": False}


def simulate(features=6, runs=4, volumes=40, voxels=30, signal=1.0, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(runs, volumes, features))
    weights = rng.normal(0, signal / np.sqrt(features), (features, voxels))
    y = x @ weights + rng.normal(size=(runs, volumes, voxels))
    return x - x.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True), weights


def as_runs(y, events=None):
    return [gf.Run(run, None if events is None else events[k], tr=2) for k, run in enumerate(y)]


def ridge(x, y, penalties):
    x, y = np.vstack(x), np.concatenate(y)
    return np.linalg.solve(x.T @ x + penalties * np.eye(x.shape[1]), x.T @ y)


@pytest.mark.parametrize("features", [6, 200])
def test_a_fixed_penalty_equals_the_direct_solution(features):
    x, y, _ = simulate(features)
    found = gf.encode(as_runs(y), list(x), alpha=30, **PLAIN)
    errors = [y[k] - x[k] @ ridge(np.delete(x, k, 0), np.delete(y, k, 0), 30) for k in range(4)]
    expected = 1 - np.square(errors).sum(axis=(0, 1)) / np.square(y).sum(axis=(0, 1))
    np.testing.assert_allclose(found.r_squared, expected, atol=1e-5)
    np.testing.assert_allclose(found.weights, ridge(x, y, 30), atol=1e-5)
    from_others = [stats.pearsonr(y[k], y[k] - errors[k]).statistic for k in range(4)]
    np.testing.assert_allclose(found.fold_correlation, from_others, atol=1e-5)
    forward = [stats.pearsonr(y[k], x[k] @ ridge(x[:k], y[:k], 30)).statistic for k in (1, 2, 3)]
    expected = np.average(forward, axis=0, weights=np.sqrt([1, 2, 3]))
    np.testing.assert_allclose(found.correlation, expected, atol=1e-5)


def test_the_group_test_of_correlations_holds_in_the_far_tail():
    x, y, _ = simulate(3, volumes=20, voxels=24_000, signal=0)
    null = gf.encode(as_runs(y), x, weights=False, **PLAIN).correlation
    # Sign flips need symmetry. The mean of `fold_correlation` has a skew of about −0.25 here.
    assert abs(stats.skew(null)) < 0.05
    groups = np.random.default_rng(0).choice(null - null.mean(), (12, 200_000))
    assert np.mean(stats.ttest_1samp(groups, 0, alternative="greater").pvalue < 0.001) < 0.0014
    assert abs(null.mean()) < 3 * stats.sem(null)


def test_validation_errors_equal_those_of_direct_predictions():
    x, y, _ = simulate(30)
    split = Split(np.vstack(x), np.arange(120), alphas := [1.0, 100.0])
    predictor = split.to_predictions(np.arange(120, 160))
    gains = split.gains(split.project(np.vstack(y)), predictor, y[3])
    errors = [np.square(y[3] - x[3] @ ridge(x[:3], y[:3], alpha)).sum(axis=0) for alpha in alphas]
    np.testing.assert_allclose(np.square(y[3]).sum(axis=0) - gains, errors, rtol=1e-4)


@pytest.mark.parametrize("features", [10, 200])
def test_held_out_r_squared_is_at_least_himalayas(features):
    x, y, _ = simulate(features, voxels=200, signal=0.6)
    errors, rows = [], np.arange(120)
    inner = [(rows[rows // 40 != k], rows[rows // 40 == k]) for k in range(3)]
    for k in range(4):
        model = RidgeCV(np.logspace(-1, 6, 15), cv=inner, solver_params={"warn": False})
        model.fit(np.vstack(np.delete(x, k, 0)), np.vstack(np.delete(y, k, 0)))
        errors.append(y[k] - model.predict(x[k]))
    theirs = 1 - np.square(errors).sum(axis=(0, 1)) / np.square(y).sum(axis=(0, 1))
    assert gf.encode(as_runs(y), x, **PLAIN).r_squared.mean() >= theirs.mean()


@pytest.mark.parametrize("runs", [2, 4])
def test_a_held_out_run_has_no_say_in_its_own_prediction(runs):
    x, y, _ = simulate(runs=runs)
    options = PLAIN | {"groups": {"a": "*_[123]", "b": "*_[456]"}, "candidates": 4}
    errors = []
    for factor in (1, -1, 3):
        changed = np.concatenate([factor * y[:1], y[1:]])
        fold = gf.encode(as_runs(changed), x, **options).fold_r_squared[0]
        errors.append(-fold * np.square(changed[0]).sum(axis=0))
    # Each is ŷᵀŷ − 2·factor·yᵀŷ, which is linear in the factor only if ŷ stays the same.
    np.testing.assert_allclose(errors[2], 2 * errors[0] - errors[1], atol=1e-3)


def test_neighbouring_runs_are_held_out_together_when_folds_are_fewer():
    x, y, _ = simulate(runs=4)
    assert len(gf.encode(as_runs(y), x, folds=2, **PLAIN).fold_r_squared) == 2


def test_each_group_gets_its_own_penalty():
    x, y, _ = simulate(4, voxels=40)
    x = np.concatenate([x, simulate(80, seed=1)[0]], axis=2)
    tables = [pd.DataFrame(run, columns=[f"{'ab'[k > 3]}{k}" for k in range(84)]) for run in x]
    banded = gf.encode(as_runs(y), tables, groups={"good": "a*", "idle": "b*"}, **PLAIN)
    assert banded.r_squared.mean() > gf.encode(as_runs(y), tables, **PLAIN).r_squared.mean() + 0.1
    assert np.median(banded.penalty[1] / banded.penalty[0]) > 100
    expected = ridge(x, y[..., 0], np.repeat(banded.penalty[:, 0], [4, 80]))
    np.testing.assert_allclose(banded.weights[:, 0], expected, atol=1e-4)


def test_delays_confounds_censoring_and_units():
    rng = np.random.default_rng(0)
    x, nuisance = rng.normal(size=(3, 80, 2)) * [1, 1000], rng.normal(size=(3, 80, 1))
    y = 500 + 9 * nuisance + rng.normal(0, 0.05, (3, 80, 4))
    y[:, 2:, 0] += 5 * x[:, :-2, 0]
    y[:, 1:, 1] += 0.01 * x[:, :-1, 1]
    y[:, 30], y[1, :, 3] = 900, 500
    confounds = [pd.DataFrame(each, columns=["pulse"]) for each in nuisance]
    runs = [gf.Run(y[k], None, confounds[k], tr=2, censor=[30]) for k in range(3)]
    tables = [pd.DataFrame(run, columns=["u", "v"]) for run in x]
    tables[1] = tables[1][["v", "u"]]
    found = gf.encode(runs, tables, delays=[2, 4])
    assert found.regressors == ("u_delay_2s", "u_delay_4s", "v_delay_2s", "v_delay_4s")
    np.testing.assert_allclose(found.weights[1, 0], 1, rtol=0.02)
    np.testing.assert_allclose(found.weights[2, 1], 0.002, rtol=0.02)
    assert found.r_squared[:2].min() > 0.99 and found.r_squared[2] < 0.05
    assert np.isnan(found.r_squared[3]) and np.isnan(found.weights[:, 3]).all()


def test_features_of_events_and_of_volumes_are_convolved_as_a_design_is():
    rng, events, y = np.random.default_rng(0), [], []
    for _ in range(3):
        table = pd.DataFrame({"onset": rng.permutation(70) * 2.0, "duration": 2})
        table = table.assign(trial_type="word", loud=rng.normal(size=70))
        column = gf.design_matrix(table, 2.0 * np.arange(70), amplitude_column="loud").frame["word"]
        events.append(table)
        y.append(3 * column.to_numpy()[:, None] + rng.normal(0, 0.01, (70, 2)))
    by_volume = [table.sort_values("onset")[["loud"]] for table in events]
    for found in (
        gf.encode(as_runs(y, events), columns="loud"),
        gf.encode(as_runs(y, events), [table["loud"].to_numpy() for table in events], per="event"),
        gf.encode(as_runs(y), by_volume),
    ):
        np.testing.assert_allclose(found.weights, 3, rtol=0.01)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x: [x[0], x[1][1:], *x[2:]], {}, "Run 2: .* 39 rows, but the run has 40 volumes"),
        (lambda x: list(x[:3]), {}, "4 runs but 3 features tables"),
        (lambda x: [x[0][:, 1:], *x[1:]], {}, "Run 1 lacks"),
        (lambda x: x * np.nan, {}, "has no value"),
        (lambda x: x * 0 + 1, {"delays": 0}, "No feature varies"),
        (list, {"delays": [1, 2]}, "no multiple of the TR"),
        (list, {"delays": [2], "hrf": "glover"}, "not both"),
        (list, {"groups": {"a": "feature_1"}}, "exactly one group"),
        (list, {"onset_shift": 2}, "is for events"),
        (list, {"per": "event"}, "need the run's events"),
        (list, {"noise": "ar1"}, "does not apply"),
    ],
)
def test_slips_are_refused_before_any_voxel_is_read(change, options, message, monkeypatch):
    monkeypatch.setattr("glmfmri.runs.plan.read_columns", None)
    x, y, _ = simulate()
    with pytest.raises(gf.GlmfmriError, match=message):
        gf.encode(as_runs(y), change(x), **options)


def test_one_run_is_refused():
    x, y, _ = simulate(runs=1)
    with pytest.raises(gf.GlmfmriError, match="at least two"):
        gf.encode(as_runs(y), x)


def test_the_command_writes_what_the_function_gives(tmp_path):
    x, y, _ = simulate(runs=3, voxels=60)
    bold, tables = ([tmp_path / f"run-{k}.{end}" for k in range(3)] for end in ("nii", "tsv"))
    for k in range(3):
        nib.save(nib.Nifti1Image(100 + y[k].T.reshape(5, 4, 3, -1), np.eye(4)), bold[k])
        pd.DataFrame(x[k], columns=list("abcdef")).to_csv(tables[k], sep="\t", index=False)
    flags = ["--features", *tables, "--tr", 2, "--delays", 0, 2, "--groups", "x=a,b", "y=[c-f]"]
    assert main([*map(str, ["encode", *bold, *flags, "--no-report", "-o", tmp_path])]) == 0
    groups = {"x": ["a", "b"], "y": "[c-f]"}
    found = gf.encode(as_runs(bold), tables, delays=[0, 2], groups=groups)
    for name, file in {"r_squared": "stat-rSquare_statmap", "weights": "weights"}.items():
        written = nib.load(tmp_path / f"desc-encoding_{file}.nii.gz").get_fdata()
        np.testing.assert_array_equal(written, found.image(name).get_fdata())


def test_planted_shares_of_variance_are_recovered(tmp_path):
    """Both groups have the feature c, and the data are a·√0.3 + c·√0.2 + noise·√0.5."""
    rng = np.random.default_rng(0)
    a, b, c = rng.standard_normal((3, 3, 300, 1))
    x = [
        pd.DataFrame(np.hstack(run), columns=["a", "ac", "b", "bc"])
        for run in zip(a, c, b, c, strict=True)
    ]
    y = 0.3**0.5 * a + 0.2**0.5 * c + 0.5**0.5 * rng.standard_normal((3, 300, 20))
    options = {"groups": {"first": "a*", "second": "b*"}, "partition": True, "candidates": 3}
    result = gf.encode(as_runs(y), x, **options, **PLAIN)
    for found in (result, gf.load(result.save(tmp_path, report=False))):
        shares = [found.unique["first"].mean(), found.unique["second"].mean(), found.shared.mean()]
        assert shares == pytest.approx([0.3, 0, 0.2], abs=0.04)
        assert found.unique_correlation["first"].mean() == pytest.approx(0.3**0.5, abs=0.04)
        assert abs(found.unique_correlation["second"].mean()) < 0.025
    assert "encoding unique second" in result.offers()
    with pytest.warns(gf.GlmfmriWarning, match="has no test"):
        copies = gf.encode(as_runs(y), [run[["a", "ac", "bc"]] for run in x], **options, **PLAIN)
    assert list(copies.unique_correlation) == ["first"]


def test_a_prediction_is_the_new_design_times_the_weights(tmp_path):
    rng, times = np.random.default_rng(0), 2.0 * np.arange(80)
    events = [
        pd.DataFrame({"onset": np.arange(4, 140, 9), "duration": 2, "size": rng.normal(size=16)})
        for _ in range(3)
    ]
    named = [run.assign(trial_type="a") for run in events]
    truth = [gf.design_matrix(run, times, amplitude_column="size").frame["a"] for run in named]
    y = [np.outer(run, [1, -2, 0]) + rng.normal(0, [1e-3, 1e-3, 0], (80, 3)) for run in truth]
    runs = [gf.Run(data, run, tr=2) for data, run in zip(y[:2], named, strict=False)]
    with pytest.warns(gf.GlmfmriWarning, match="constant"):
        result = gf.encode(runs, columns="size", scale="none")
    predicted = result.predict(events=named[2], volumes=80)
    np.testing.assert_allclose(predicted, y[2] * [1, 1, np.nan], atol=0.01)
    x = [pd.DataFrame({"u": run, "v": rng.normal(size=80)}) for run in map(np.array, truth)]
    result = gf.encode(as_runs([run[:, :2] for run in y[:2]]), x[:2], **PLAIN)
    loaded = gf.load(result.save(tmp_path, report=False))
    np.testing.assert_allclose(loaded.predict(x[2][["v", "u"]]), y[2][:, :2], atol=0.01)
    with pytest.raises(gf.GlmfmriError, match="These differ"):
        result.predict(x[2][["u"]])
    worded = [run.assign(word=[*"ab"] * 40) for run in x[:2]]
    with pytest.raises(gf.GlmfmriError, match="These differ: 'word'"):
        gf.encode(as_runs([run[:, :2] for run in y[:2]]), worded, **PLAIN).predict(x[2])
