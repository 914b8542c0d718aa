import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import linear_model as peer
from sklearn.feature_selection import SelectKBest, f_classif, f_regression
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, r2_score
from sklearn.model_selection import (
    GroupKFold,
    GroupShuffleSplit,
    LeaveOneGroupOut,
    PredefinedSplit,
    StratifiedKFold,
    cross_val_predict,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import glmfmri as gf
from glmfmri.errors import GlmfmriWarning


def held_out(steps, x, y, groups, method="predict", cv=None):
    pipeline = make_pipeline(StandardScaler(), *steps)
    return cross_val_predict(
        pipeline, x, y, groups=groups, cv=cv or LeaveOneGroupOut(), method=method
    )


def logistic(alpha):
    return peer.LogisticRegression(C=1 / alpha, class_weight="balanced", tol=1e-10, max_iter=2000)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("select", [None, 7])
def test_probabilities_equal_a_scikit_learn_pipeline(make, centred, classes, select):
    x, y, groups = make(per_run=7, classes=classes, signal=0.4)
    x = x * np.geomspace(0.1, 10, x.shape[1]) + groups[:, None]
    result = gf.decode(x, y, groups, alpha=3, select=select)
    steps = [SelectKBest(f_classif, k=select or "all"), logistic(3)]
    expected = held_out(steps, centred(x, groups), y, groups, "predict_proba")
    np.testing.assert_allclose(result.probabilities, expected, atol=1e-4)
    np.testing.assert_array_equal(result.predictions, expected.argmax(axis=1))
    np.testing.assert_array_equal(result.confusion, confusion_matrix(y, result.predictions))
    assert result.accuracy == np.mean(result.predictions == y)
    assert result.balanced_accuracy == pytest.approx(balanced_accuracy_score(y, result.predictions))
    per_run = pd.Series(result.predictions == y).groupby(groups).mean()
    np.testing.assert_allclose(result.folds["accuracy"], per_run)


@pytest.mark.parametrize("centre", [True, False])
@pytest.mark.parametrize(("rank", "unit"), [(2000, 1), (5, 1), (2000, 1e-24), (2000, 1e24)])
def test_single_precision_changes_nothing_even_at_a_weak_penalty(make, rng, centre, rank, unit):
    x, _, groups = make(voxels=rank)
    x = (unit * (x if rank == 2000 else x @ rng.standard_normal((rank, 2000)))).astype(np.float32)
    y = rng.standard_normal(40) + groups
    single, double = (
        gf.decode(data, y, groups, alpha=0.01, centre=centre).predictions
        for data in (x, x.astype(np.float64))
    )
    np.testing.assert_allclose(single, double, atol=1e-3)


def test_ridge_classifier_equals_scikit_learn_with_its_splitter(make, centred):
    x, y, groups = make(per_run=7, classes=3, signal=0.3)
    result = gf.decode(x, y, groups, model="ridge", alpha=20, cv=GroupKFold(3))
    model = peer.RidgeClassifier(20, class_weight="balanced")
    expected = held_out([model], centred(x, groups), y, groups, cv=GroupKFold(3))
    np.testing.assert_array_equal(result.predictions, expected)
    assert result.probabilities is None


@pytest.mark.parametrize("select", [None, 5])
def test_regression_equals_scikit_learn(make, rng, select):
    x, _, groups = make()
    y = 50 + x[:, :3].sum(axis=1) + rng.standard_normal(len(x))
    result = gf.decode(x, y, groups, alpha=5, centre=False, select=select)
    expected = held_out([SelectKBest(f_regression, k=select or "all"), peer.Ridge(5)], x, y, groups)
    np.testing.assert_allclose(result.predictions, expected, atol=1e-3)
    assert (result.model, result.accuracy, result.chance) == ("regression", None, 0)
    assert result.r2 == pytest.approx(r2_score(y, expected), abs=1e-3)
    both = pd.DataFrame({"y": y, "fit": expected})
    within = both - both.groupby(groups).transform("mean")
    assert result.correlation == pytest.approx(within.corr().iloc[0, 1], abs=1e-3)


def test_tuned_regression_finds_a_planted_target(make, rng):
    x, _, groups = make(per_run=24, voxels=20)
    result = gf.decode(x, x[:, 0] + 0.3 * rng.standard_normal(len(x)), groups, permutations=19)
    assert result.r2 > 0.7
    assert result.p == 0.05


def test_gives_a_sparse_map_of_the_right_voxels(make):
    x, y, groups = make(runs=3, per_run=20, voxels=60)
    x[:, :2] += 2.5 * y[:, None]
    result = gf.decode(x, y, groups, model="l1")
    assert result.accuracy > 0.85
    assert set(np.argsort(result.weights[0])[-2:]) == {0, 1}
    assert np.count_nonzero(result.weights) < 20


def test_patterns_show_signal_where_weights_also_show_suppressors(make, rng):
    x, y, groups = make(per_run=60, voxels=3)
    shared = 4 * rng.standard_normal(len(y))
    x[:, 0] += shared + 4 * y
    x[:, 1] += shared
    result = gf.decode(x, y, groups, alpha=0.01)
    assert result.outputs == ("1 - 0",)
    assert result.weights[0, 1] < -0.7 * result.weights[0, 0] < 0
    assert result.patterns[0, 0] == pytest.approx(2, abs=0.8)
    assert abs(result.patterns[0, 1]) < 0.8


def test_softmax_maps_follow_haufes_formula(make, centred):
    x, y, groups = make(per_run=9, classes=3, signal=0.5)
    result, x = gf.decode(x, y, groups, alpha=4), centred(x, groups)
    z = StandardScaler().fit_transform(x)
    weights = logistic(4).fit(z, y).coef_
    np.testing.assert_allclose(result.weights, weights, atol=1e-4)
    scores = z @ weights.T / (z @ weights.T).std()
    expected = x.T @ scores @ np.linalg.pinv(scores.T @ scores, rtol=1e-8)
    np.testing.assert_allclose(result.patterns, expected.T, atol=1e-3)


def test_noise_in_eight_classes_is_at_one_in_eight(make):
    results = [gf.decode(*make(runs=4, per_run=32, classes=8, seed=seed)) for seed in range(5)]
    assert {result.chance for result in results} == {1 / 8}
    assert np.mean([result.accuracy for result in results]) == pytest.approx(1 / 8, abs=0.04)


@pytest.mark.parametrize("options", [{}, {"select": 5}, {"model": "ridge"}, {"model": "l1"}])
def test_a_runs_labels_have_no_part_in_its_predictions(make, options):
    x, y, groups = make(runs=3, signal=0.4)
    first = groups == 1
    results = [gf.decode(x, labels, groups, **options) for labels in (y, np.where(first, 1 - y, y))]
    np.testing.assert_array_equal(
        results[0].fits.trained[0].scores, results[1].fits.trained[0].scores
    )
    assert not np.allclose(results[0].fits.trained[1].scores, results[1].fits.trained[1].scores)


def test_tuning_and_selection_leave_noise_at_chance(make):
    data = (make(runs=3, per_run=20, voxels=200, seed=seed) for seed in range(12))
    accuracies = [gf.decode(*noise, select=10).accuracy for noise in data]
    assert np.mean(accuracies) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("select", [None, 5])
def test_a_prediction_does_not_depend_on_the_other_test_patterns(make, select):
    x, y, groups = make(signal=0.5)
    others = (groups == 1) & (y == 1)
    changed = np.where(others[:, None], 100 + x * np.arange(x.shape[1]), x)
    results = [gf.decode(data, y, groups, centre=False, select=select) for data in (x, changed)]
    kept = (groups == 1) & ~others
    np.testing.assert_allclose(*(result.probabilities[kept] for result in results), atol=1e-9)


@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_labels_confounded_with_runs_are_refused(make):
    x, y, groups = make(runs=6)
    with pytest.raises(gf.GlmfmriError, match="confounded with the runs: each run has only one"):
        gf.decode(x + groups[:, None], groups % 2, groups)
    with pytest.raises(gf.GlmfmriError, match="confounded"):
        gf.decode(x, groups % 2, groups, cv=StratifiedKFold(3))
    with pytest.raises(gf.GlmfmriError, match="no run has both '0', '1' and another"):
        gf.decode(x, y + 2 * (groups > 3), groups)


@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_folds_keep_runs_whole_and_a_splitter_that_does_not_is_named(make):
    x, y, groups = make()
    for fold in gf.decode(x, y, groups).fits.task.folds:
        assert len(set(groups[fold.test])) == 1
        assert not set(groups[fold.test]) & set(groups[fold.train])
    with pytest.warns(GlmfmriWarning, match="trains and tests on the same run"):
        assert not gf.decode(x, y, groups, cv=StratifiedKFold(4)).fits.task.centred


def test_centring_removes_run_offsets_unless_proportions_differ(make, rng):
    x, y, groups = make(signal=0.6)
    offsets = 20 * rng.standard_normal((6, x.shape[1]))[groups]
    np.testing.assert_allclose(
        gf.decode(x + offsets, y, groups).probabilities,
        gf.decode(x, y, groups).probabilities,
        atol=1e-3,
    )
    lopsided = (np.arange(len(y)) % 8 < np.where(groups % 2, 2, 6)).astype(int)
    with pytest.warns(GlmfmriWarning, match="not centred"):
        assert not gf.decode(x, lopsided, groups).fits.task.centred


def test_a_small_class_is_not_swamped_in_wide_data(make):
    labels = (np.arange(120) % 5 == 0).astype(int)
    result = gf.decode(*make(runs=6, per_run=20, voxels=1500, signal=0.11, labels=labels))
    assert (result.chance, result.balanced_chance) == (0.8, 0.5)
    assert (np.diag(result.confusion) / [96, 24] > 0.7).all()


def test_tuning_finds_the_weak_penalty_that_shared_noise_needs(make, rng):
    x, y, groups = make(runs=6, per_run=24, classes=4, voxels=300, signal=0.2)
    x += 0.5 * rng.standard_normal((len(y), 10)) @ rng.standard_normal((10, 300))
    tuned, strong, weak = (gf.decode(x, y, groups, alpha=alpha) for alpha in (None, 3000, 0.3))
    assert tuned.accuracy >= weak.accuracy - 0.03 > strong.accuracy + 0.1


def test_probabilities_are_as_confident_as_they_are_right(make):
    results = [gf.decode(*make(per_run=40, voxels=200, signal=size)) for size in (0, 0.1, 0.2)]
    confidence = [result.probabilities.max(axis=1).mean() for result in results]
    np.testing.assert_allclose(confidence, [result.accuracy for result in results], atol=0.08)


def test_cross_decoding_trains_on_one_side_and_other_runs(make):
    x, y, groups = make(runs=4, signal=1, labels=np.arange(32) % 2)
    seen = np.arange(32) % 4 < 2
    table = pd.DataFrame({"run": groups, "phase": np.where(seen, "seen", "imagined")})
    table["trial_type"] = np.array(["face", "house"])[y]
    result = gf.decode(x + 30 * seen[:, None], table=table, train="phase=seen")
    assert result.accuracy == 1
    assert pd.isna(result.predictions).tolist() == seen.tolist()
    for fold in result.fits.task.folds:
        assert seen[fold.train].all()
        assert not set(groups[fold.test]) & set(groups[fold.train])
    assert gf.decode(x * np.where(seen, 1, -1)[:, None], y, groups, train=seen).accuracy == 0
    by_runs = gf.decode(x, table=table, test="run=3,4")
    assert by_runs.folds[["fold", "n_train"]].values.tolist() == [["run 3", 16], ["run 4", 16]]


def test_classes_can_be_chosen_and_merged(make):
    x, y, groups = make(classes=4, signal=1.5)
    names = np.array(["cat", "face", "house", "shoe"])[y]
    pair = gf.decode(x, names, groups, classes=["house", "face"])
    kept = np.isin(names, pair.classes)
    alone = gf.decode(x[kept], names[kept], groups[kept])
    np.testing.assert_allclose(pair.probabilities[kept], alone.probabilities)
    assert np.isnan(pair.probabilities[~kept]).all()
    merged = gf.decode(x, names, groups, classes=["alive=cat,face", "house"])
    assert merged.confusion.sum(axis=1).to_dict() == {"alive": 20, "house": 10}


def test_a_splitter_may_test_patterns_twice_or_never(make):
    x, y, groups = make(signal=1.5)
    result = gf.decode(x, y, groups, cv=GroupShuffleSplit(3, test_size=2, random_state=0))
    assert len(result.table) == result.confusion.to_numpy().sum() == 48
    tested = pd.notna(result.predictions)
    assert set(result.table["pattern"]) == set(np.flatnonzero(tested) + 1)
    assert (result.predictions[tested] == y[tested]).all()


def test_flagged_patterns_and_bad_voxels_are_left_out(make):
    x, y, groups = make(signal=0.5)
    table = pd.DataFrame({"trial_type": y, "run": groups, "usable": np.arange(40) != 7})
    spoilt = np.column_stack([x, np.ones(40), x[:, 0]])
    spoilt[7], spoilt[3, -1] = np.nan, np.nan
    with pytest.warns(GlmfmriWarning) as caught:
        result = gf.decode(spoilt, table=table)
    assert [str(w.message)[:16] for w in caught] == ["Left out 1 of 40", "Left out 2 of 32"]
    clean = gf.decode(*(np.delete(array, 7, axis=0) for array in (x, y, groups)))
    np.testing.assert_allclose(np.delete(result.probabilities, 7, axis=0), clean.probabilities)
    assert np.isnan(result.weights[0]).tolist() == [False] * 30 + [True] * 2


def test_each_region_is_decoded_alone_and_an_empty_one_is_named(make):
    x, y, groups = make()
    x[:, :10] += 1.5 * y[:, None]
    x[:, 25:] = np.nan
    atlas = np.repeat([4, 7, 0, 9], [10, 10, 5, 5])
    with pytest.warns(GlmfmriWarning) as caught:
        regions = gf.decode(x, y, groups, atlas=atlas, permutations=19).regions.set_index("region")
    assert "no usable voxel have no result: '9'" in str(caught[-1].message)
    assert regions["voxels"].to_dict() == {4: 10, 7: 10, 9: 0}
    alone = gf.decode(x, y, groups, mask=atlas == 7, permutations=19)
    assert regions.loc[7, ["accuracy", "p"]].tolist() == [alone.accuracy, alone.p]
    assert regions.loc[4, "p_fwe"] == 0.05 < regions.loc[7, "p"] <= regions.loc[7, "p_fwe"]


@settings(max_examples=8)
@given(st.integers(0, 1000), st.integers(2, 3), st.integers(-12, 12))
def test_units_and_the_order_of_patterns_change_nothing(seed, classes, power):
    rng = np.random.default_rng(seed)
    y, groups = np.arange(21) % classes, np.arange(21) // 7
    x = rng.standard_normal((21, 12)) + np.eye(12)[y]
    order = rng.permutation(21)
    plain = gf.decode(x, y, groups)
    other = gf.decode(
        (x * 2.0 ** rng.integers(-3, 3, 12) * 4.0**power)[order], y[order], groups[order]
    )
    np.testing.assert_allclose(other.probabilities, plain.probabilities[order], atol=0.01)


def test_an_accent_is_one_letter_however_it_is_encoded(rng):
    labels = ["caf\u00e9", "tea", "cafe\u0301", "tea"] * 6
    result = gf.decode(rng.normal(size=(24, 5)), labels, np.arange(24) // 8)
    assert result.classes == ("café", "tea")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"groups": np.ones(40)}, "a single run"),
        ({"groups": None}, "Give labels and groups"),
        ({"labels": np.r_[2, np.arange(39) % 2]}, "With run 1 held out, no pattern of '2'"),
        ({"labels": np.zeros(40)}, "at least two classes"),
        ({"labels": ["face", "Face"] * 20}, "spelt nearly alike"),
        ({"labels": np.arange(40), "model": "logistic"}, "'regression' for numbers"),
        ({"labels": ["a", "b"] * 20, "model": "regression"}, "Pattern 1: labels is 'a'"),
        ({"groups": np.arange(39)}, "one value for each of the 40"),
        ({"data": np.ones((30, 40))}, "40 labels but 30 patterns"),
        ({"data": np.ones((40, 3))}, "All 3 voxels are constant"),
        ({"data": np.r_[np.eye(39), np.full((1, 39), np.nan)]}, "Pattern 40: .* no finite value"),
        ({"data": np.tile(np.vander(range(8), 4), (5, 1))}, "Runs 1 and 2 hold the same"),
        ({"mask": np.zeros(30, bool)}, "mask is empty"),
        ({"classes": [0, 5]}, "No row has labels '5'"),
        ({"classes": ["a=0,1", "b=1"]}, "in two classes"),
        ({"train": "phase=seen"}, "no column 'phase'"),
        ({"train": "seen"}, "as in run=1,2,3"),
        ({"train": np.ones(40, bool)}, "No pattern is left to test"),
        ({"train": np.arange(40)}, "Give True or False"),
        ({"test": "labels=1", "train": np.ones(40, bool)}, "'0' is ever tested"),
        ({"cv": 5}, "scikit-learn splitter"),
        ({"cv": GroupKFold(9)}, "cannot split"),
        ({"permutation": 10}, "Did you mean 'permutations'"),
    ],
)
def test_misuse_gets_a_clear_message(make, change, message):
    arguments = dict(zip(("data", "labels", "groups"), make(), strict=True))
    with pytest.raises(gf.GlmfmriError, match=message):
        gf.decode(**arguments | change)


def test_decoding_does_not_import_scikit_learn():
    code = "import sys, glmfmri.analyses.decoding.analysis; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("widths", [(3, 5, 9), (4, 30, 50)])
def test_regions_fitted_together_equal_each_alone(make, widths):
    x, y, runs = make(classes=3, per_run=9, voxels=sum(widths), signal=0.3)
    atlas = np.repeat([7, 2, 5], widths)
    regions = gf.decode(x, y, runs, atlas=atlas).regions.set_index("region")
    for name, found in regions["balanced_accuracy"].items():
        assert found == gf.decode(x[:, atlas == name], y, runs).balanced_accuracy


@pytest.mark.parametrize("model", ["softmax", "regression"])
@pytest.mark.parametrize("voxels", [6, 60])
def test_inner_folds_fitted_apart_equal_those_fitted_together(make, monkeypatch, model, voxels):
    x, y, runs = make(classes=3, per_run=9, voxels=voxels, signal=0.4)
    together = gf.decode(x, y, runs, model=model, permutations=3)
    monkeypatch.setattr("glmfmri.decoding.learners._MOST_TOGETHER", 0)
    apart = gf.decode(x, y, runs, model=model, permutations=3)
    assert apart.null == pytest.approx(together.null)
    assert apart.weights == pytest.approx(together.weights, abs=1e-6)


@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_many_runs_are_dealt_into_ten_folds(make):
    data, labels, runs = make(runs=22, per_run=4, signal=0.3)
    given = {"groups": runs, "model": "ridge", "alpha": 10}
    dealt, alone = (gf.decode(data, labels, **given, folds=count) for count in (None, 22))
    by_hand = gf.decode(data, labels, **given, cv=PredefinedSplit((runs - 1) % 10))
    assert (len(dealt.folds), len(alone.folds)) == (10, 22)
    assert dealt.folds["accuracy"].tolist() == by_hand.folds["accuracy"].tolist()
