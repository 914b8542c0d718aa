import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import PredefinedSplit

import glmfmri as gf
from glmfmri.decoding.options import DecodingOptions
from glmfmri.decoding.shuffles import Draws, Shuffles, shuffle_within
from glmfmri.decoding.task import make_task


def test_five_runs_of_two_patterns_allow_no_p_under_one_in_sixteen(make):
    x, y, groups = make(per_run=2, signal=5)
    result = gf.decode(x, y, groups, permutations=1000)
    assert (result.accuracy, len(result.null)) == (1, 31)
    assert result.p == result.smallest_p == 2 / 32
    assert "The smallest possible p is 0.0625" in result.notices[0]
    assert gf.decode(x, y, groups, permutations=25).p >= 2 / 32


@pytest.mark.parametrize("options", [{}, {"select": 4}, {"model": "ridge"}, {"model": "l1"}])
def test_each_permutation_redoes_the_whole_validation(make, options):
    x, y, groups = make(runs=3, classes=3, voxels=10, signal=0.5)
    result = gf.decode(x, y, groups, permutations=2, **options)
    redone = [
        gf.decode(x, row, groups, **options).score for row in result.fits.task.shuffles.labels[1:]
    ]
    np.testing.assert_allclose(result.null, redone)
    assert result.p == (1 + sum(score >= result.score for score in redone)) / 3


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 2)), max_size=4))
def test_exact_shuffles_are_every_labelling_within_runs_once(extra):
    strata, labels = np.array([(0, 0), (0, 1), *extra]).T
    shuffles = shuffle_within(Draws(labels, 1000, 0), strata, None, strata >= 0)
    orders = map(list, itertools.permutations(range(len(labels))))
    expected = {tuple(labels[order]) for order in orders if (strata[order] == strata).all()}
    assert shuffles.exact
    assert sorted(map(tuple, shuffles.labels)) == sorted(expected)
    assert (shuffles.labels[0] == labels).all()


def test_random_shuffles_stay_within_runs_and_follow_the_seed():
    labels, strata = np.arange(40), np.arange(40) % 4
    first, again, other = (
        shuffle_within(Draws(labels, 50, s), strata, None, strata >= 0).labels for s in (0, 0, 1)
    )
    assert (first % 4 == strata).all()
    assert (np.sort(first) == labels).all()
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("noisy", ["training", "test"])
def test_cross_decoding_needs_information_on_both_sides(make, as_image, noisy):
    rejected = []
    for seed in range(20):
        x, y, groups = make(runs=4, per_run=20, voxels=8, seed=seed)
        train = groups < 3
        x += 4 * (y * (train != (noisy == "training")))[:, None]
        options = {"train": train, "permutations": 19, "alpha": 8, "seed": seed}
        result = gf.decode(x, y, groups, atlas=np.ones(8, int), **options)
        spheres = gf.searchlight(as_image(x, (2, 2, 2)), y, groups, radius=6, **options)
        rejected.append(np.array([result.p, result.regions["p_fwe"][0], spheres.p.min()]) <= 0.05)
    assert (np.sum(rejected, axis=0) <= 3).all()


def test_a_cross_decoding_p_is_the_larger_of_each_sides(make):
    x, y, groups = make(per_run=2, signal=1)
    result = gf.decode(x, y, groups, train=groups < 4, alpha=30, permutations=99)
    labellings = result.fits.task.shuffles.labels[1:]
    assert len(labellings) == 7 + 3
    assert (labellings[:7, 6:] == y[6:]).all()
    assert (labellings[7:, :6] == y[:6]).all()
    redone = [gf.decode(x, row, groups, train=groups < 4, alpha=30).score for row in labellings]
    np.testing.assert_allclose(result.null, redone, atol=1e-4)
    assert (result.score, result.p, result.smallest_p) == (1, 1 / 4, 1 / 4)


@pytest.mark.parametrize(("classes", "signal"), [(2, 0.5), (2, 5), (3, 5)])
def test_a_shared_code_is_significant_however_strong(make, as_image, classes, signal):
    x, y, groups = make(per_run=18, classes=classes, voxels=27, signal=signal)
    options = {"train": groups < 4, "permutations": 39}
    assert gf.decode(x, y, groups, **options).p <= 0.05
    assert gf.decode(x, y, groups, alpha=300, **options).p <= 0.05
    assert gf.searchlight(as_image(x, (3, 3, 3)), y, groups, radius=6, **options).p.min() <= 0.05


def test_a_shuffle_that_empties_a_training_class_is_refused():
    table = pd.DataFrame({"run": 1, "trial_type": [0, 0, 0, 1] * 2})
    halves = PredefinedSplit(np.arange(8) // 4)
    with pytest.raises(gf.GlmfmriError, match="moves a whole class"), pytest.warns(match="groups"):
        make_task(table, DecodingOptions(permutations=99), halves)


@pytest.fixture
def blocked():
    trials = np.arange(96)
    columns = {"run": trials // 24, "trial_type": trials // 6 % 2, "block": trials // 6 % 4}
    return pd.DataFrame(columns | {"onset": trials % 24 * 4.0})


def test_a_block_column_is_shuffled_whole(blocked):
    task = make_task(blocked.drop(columns="onset"), DecodingOptions(permutations=200))
    by_block = task.shuffles.labels.reshape(201, 4, 4, 6)
    assert (by_block == by_block[..., :1]).all()
    assert (by_block.sum(axis=(2, 3)) == 12).all()
    assert len(np.unique(by_block, axis=0)) > 150
    assert not task.notices


def test_blocks_with_mixed_labels_are_refused(blocked):
    with pytest.raises(gf.GlmfmriError, match="Pattern 7: its block has more than one label"):
        make_task(blocked.assign(block=blocked["block"] // 2), DecodingOptions(permutations=9))


def test_an_order_that_is_not_random_is_named(blocked, rng):
    def notices(table, **options):
        return " ".join(make_task(table, DecodingOptions(permutations=200, **options)).notices)

    assert "labels cluster in time" in notices(blocked, blocks="none")
    plain = blocked.drop(columns="block")
    assert "labels alternate in time" in notices(plain.assign(trial_type=np.arange(96) % 2))
    assert not notices(plain.assign(onset=rng.random(96)))
    assert "only 16 labellings" in notices(plain, blocks="trial_type")


def test_by_default_shuffles_keep_an_order_that_is_not_random(blocked):
    def labellings(table, count):
        return make_task(table, DecodingOptions(permutations=count)).shuffles.labels

    plain = blocked.drop(columns="block")
    for count in (9, 200):
        changes = np.diff(labellings(plain, count).reshape(-1, 4, 24)) != 0
        assert (changes == changes[0]).all()
    rotated = labellings(plain.assign(trial_type=plain["onset"] + 0.5), 50).reshape(-1, 4, 24)
    assert (np.diff(rotated) % 96 == 4).all()
    assert len(np.unique(rotated, axis=0)) > 15 and (rotated == rotated[:, :1]).all()


def one_order(rng, runs=4, trials=16):
    order, rows = np.tile(rng.permutation(trials) % 2, runs), np.arange(runs * trials)
    return pd.DataFrame({"run": rows // trials, "trial_type": order, "onset": rows % trials})


def test_habituation_in_one_order_of_trials_does_not_pass_for_information():
    rng, rejected = np.random.default_rng(0), []
    for seed in range(30):
        table = one_order(rng, runs=8)
        response = 1 - 0.4 * table["onset"].to_numpy() / 15
        options, p = DecodingOptions(permutations=19, seed=seed), []
        for known in (table, table.drop(columns="onset")):
            # A decoder of the response's size does as well as the labels follow it.
            scores = np.abs((make_task(known, options).shuffles.labels - 0.5) @ response)
            p.append(np.mean(scores >= scores[0] - 1e-9))
        rejected.append(np.array(p) <= 0.05)
    shared, apart = np.sum(rejected, axis=0)
    assert shared <= 4 and apart >= 10


def test_runs_share_a_shuffle_if_they_share_an_order(rng):
    table = pd.concat([one_order(rng), one_order(rng, 2).eval("run = run + 4")], ignore_index=True)
    table = table.assign(usable=table.index != 3).drop(31)  # and the second run ends early
    task = make_task(table, DecodingOptions(permutations=50))
    shuffled = pd.DataFrame(task.shuffles.labels.T, table.index[task.rows])
    labellings = shuffled.groupby([table["run"] // 4, table["onset"]]).nunique()
    assert (labellings == 1).all(axis=None)
    assert len(np.unique(task.shuffles.labels, axis=0)) > 45
    assert "shuffles_shared" in [notice.code for notice in task.notices]


def test_an_order_that_no_shuffle_can_test_draws_a_warning(blocked, rng):
    def is_warned(table, **options):
        task = make_task(table, DecodingOptions(permutations=99, **options))
        return "order_confounded" in [notice.code for notice in task.notices]

    assert is_warned(blocked) and is_warned(blocked.drop(columns="block"))
    assert is_warned(one_order(rng), train="run=0,1")
    assert is_warned(one_order(rng).eval("id = run // 2"), subjects="id")
    pairs = pd.DataFrame({"run": np.arange(16) // 2, "trial_type": np.arange(16) % 2})
    assert not is_warned(pairs.assign(onset=rng.random(16)))  # two orders must recur


def test_the_corrected_p_of_cross_decoding_holds_when_places_lack_different_sides():
    # Each of two places varies under one side's shuffles alone, which is the worst case.
    rng, count = np.random.default_rng(0), 39
    sides = slice(count), slice(count, None)
    shuffles = Shuffles(np.zeros((1 + 2 * count, 1)), False, 1 / (1 + count), sides)
    draws = [(rng.random(2), rng.random(2 * count)) for _ in range(3000)]
    assert 0.04 < np.mean([shuffles.family_p(*draw).min() <= 0.05 for draw in draws]) < 0.06
    assert np.mean([shuffles.p_value(*draw).min() <= 0.05 for draw in draws]) > 0.06


def test_a_side_with_few_labellings_bounds_the_corrected_p():
    shuffles = Shuffles(np.zeros((1 + 3 + 99, 1)), False, 1 / 4, (slice(3), slice(3, None)))
    maxima = np.concatenate([np.zeros(3), np.arange(99) < 40])
    best, worse = shuffles.family_p([2, 0.5], maxima)
    assert best == 1 / 4
    assert worse == pytest.approx(1 - 0.75 * 0.6, abs=0.06)
