import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, ndimage, stats

from glmfmri.errors import DesignError, InputError, NotEstimableError
from glmfmri.inference import rearranged
from glmfmri.inference.clusters import Neighbours
from glmfmri.inference.options import InferenceOptions
from glmfmri.inference.permutation import Permutable, permutation_test
from glmfmri.inference.rearrangements import BlockPermutations, Flips

SHAPE = (4, 3, 3)
GRID = Neighbours.of_voxels(np.argwhere(np.ones(SHAPE)))


def run(permutable, permutations=19, neighbours=None, **settings):
    options = InferenceOptions(permutations=permutations, **settings)
    return permutation_test(permutable, options, neighbours)


def one_sample(data):
    return Permutable(data, np.ones((len(data), 1)), [[1]], "t")


def two_sample(data, second, **labels):
    return Permutable(data, np.eye(2)[second.astype(int)], [[-1, 1]], "t", True, **labels)


def test_an_f_near_zero_has_a_modest_z(rng):
    data = rng.normal(size=(12, 3))
    data += [0, 1e-4, 5e-3] - data.mean(axis=0)
    found = run(Permutable(data, np.ones((12, 1)), [[1]], "F"))
    exact = stats.norm.ppf(stats.f.cdf(found.stat[1:], 1, 11))
    np.testing.assert_allclose(found.z, [-5, *exact], atol=0.002)


def as_statistic_and_z(f, effect, dof, kind):
    if kind == "F":
        return f, stats.norm.isf(stats.f.sf(f, len(effect), max(dof, 1)))
    sign = np.sign(effect[0])
    return sign * f**0.5, sign * stats.norm.isf(stats.t.sf(f**0.5, max(dof, 1)))


def direct(y, x, c, kind):
    """The statistic and z of one column from textbook formulas; NaN if there is no test."""
    a, dof = c @ np.linalg.pinv(x), len(x) - np.linalg.matrix_rank(x)
    if not np.allclose(a @ x, c) or dof < 1:
        return np.nan, np.nan
    variance = ((y - x @ np.linalg.pinv(x) @ y) ** 2).sum() / dof
    f = (a @ y) @ np.linalg.solve(a @ a.T * variance, a @ y) / len(c)
    return as_statistic_and_z(f, a @ y, dof, kind)


def direct_unequal(y, design, has, c, kind, noise, relearnt):
    """The same and the ratio B, from dense matrices and what was learnt of the noise."""
    logs, x = np.log(noise.complete.variances), design[has]
    trend = np.exp(np.clip(design @ np.linalg.pinv(design) @ logs, logs.min(), logs.max()))[has]
    a, sd = c @ np.linalg.pinv(x), np.exp(logs[has] / 2)
    if not np.allclose(a @ x, c):
        return np.nan, np.nan, np.nan
    forming = np.eye(len(x)) - x / sd[:, None] @ np.linalg.pinv(x / sd[:, None])
    squares, dof = (forming @ (y / sd)) ** 2, np.trace(forming)
    direction = np.linalg.solve(a * sd**2 @ a.T, a @ y)
    weights = (direction @ a) ** 2 * trend / (1 - np.diag(x @ np.linalg.pinv(x)))
    ratio = weights @ squares / (weights @ np.diag(forming)) / (squares.sum() / dof)
    (factor,), (fewer,) = noise.correct(np.array([ratio / relearnt]), dof, noise.design(has[None]))
    f = direction @ a @ y / len(c) / (factor * relearnt * squares.sum() / dof)
    return *as_statistic_and_z(f, a @ y, fewer, kind), ratio


def refit(permutable, noise, order, signs, relearnt=1.0):
    """Freedman and Lane's procedure, a column at a time: (2, columns) statistics and z."""
    x, c, found = permutable.design, np.array(permutable.weights, float), []
    null = x @ linalg.null_space(c)
    sd = np.ones(len(x)) if noise is None else np.sqrt(noise.complete.variances)
    for y in permutable.data.T:
        has = np.isfinite(y)
        root = 1 / sd[has]
        residuals = y[has] - null[has] @ np.linalg.pinv(null[has] * root[:, None], rtol=1e-9) @ (
            y[has] * root
        )
        if noise is not None:  # a second fit allows for this column's own trend in the noise
            squares = np.zeros(len(y))
            squares[has] = (residuals * root) ** 2
            trend = np.maximum(x @ np.linalg.pinv(x) @ squares, 0) / squares.mean()
            root = root / np.sqrt(1 + trend[has])
            weighted = null[has] * root[:, None]
            hat = weighted @ np.linalg.pinv(weighted, rtol=1e-9)
            residuals = y[has] - hat @ (y[has] * root) / root
            residuals /= np.sqrt(1 - np.diag(hat)) if (signs < 0).any() else 1
        flipped = residuals * signs[has]
        if noise is None:
            found.append(direct(flipped, x[order][has], c, permutable.kind))
        else:
            found.append(direct_unequal(flipped, x, has, c, permutable.kind, noise, relearnt))
    return np.array(found).T


def rearranged_test(permutable, noise, order, signs):
    """`refit`, with the noise's level learnt again from the complete columns' mean B."""
    if noise is None:
        return refit(permutable, noise, order, signs)
    complete = np.isfinite(permutable.data).all(axis=0)
    flipped, observed = (refit(permutable, noise, order, s)[2, complete] for s in (signs, signs**0))
    level = (flipped.mean() / observed.mean()) ** (noise.independent / (noise.independent + 1))
    noise = replace(noise, corrections=noise.of_flips) if (signs < 0).any() else noise
    return refit(permutable, noise, order, signs, level)[:2]


def designs():
    rng = np.random.default_rng(1)
    group, person = np.repeat([0, 1, 2], [5, 6, 7]), np.repeat(np.arange(6), 3)
    age, cells, ones = rng.normal(40, 9, 18), np.eye(3)[group], np.ones(18)
    repeated = np.column_stack([np.eye(3)[np.arange(18) % 3], np.eye(6)[person]])
    levels = np.pad([[1, -1, 0], [0, 1, -1]], ((0, 0), (0, 6)))
    halves, late = person // 3, (np.arange(18) % 3 == 0) * 1.0
    mixed = np.column_stack([late * halves, late, np.eye(6)[person]])
    ancova, between = np.column_stack([cells, age]), [[1, -1, 0, 0], [0, 1, -1, 0]]
    equal = {"equal_variances": True}
    return {
        "mean": (ones[:, None], [[1]], "t", {}),
        "mean beside age": (np.column_stack([ones, age - 40]), [[-1, 0]], "t", equal),
        "slope": (ancova, [[0, 0, 0, 1]], "t", {"blocks": group, **equal}),
        "difference": (ancova, between[:1], "t", equal),
        "anova": (ancova, between, "F", equal),
        "F of one row": (ancova, between[:1], "F", equal),
        "unequal difference": (ancova, between[:1], "t", {}),
        "unequal slope": (ancova, [[0, 0, 0, 1]], "t", {"blocks": group}),
        "unequal mean": (cells, [[1, 1, 1]], "t", {}),
        "unequal anova": (ancova, between, "F", {}),
        "unequal F of one row": (ancova, between[:1], "F", {}),
        "blocks that the model lacks": (ancova, between, "F", {"blocks": late}),
        "paired": (repeated, levels[:1], "t", {"subjects": person}),
        "repeated": (repeated, levels, "F", {"subjects": person}),
        "mixed": (mixed, np.eye(8)[:1], "t", {"subjects": person}),
    }


@pytest.mark.parametrize("name", designs())
def test_every_rearrangement_matches_a_direct_refit(name, rng):
    design, weights, kind, labels = designs()[name]
    data = rng.normal(size=(18, 36)) + rng.normal(size=(18, 1)) + design @ design[0][:, None] / 99
    data[:, ::2][rng.random((18, 18)) < 0.15] = np.nan
    data[:3, 0] = np.nan
    permutable = Permutable(data, design, weights, kind, **labels)
    result = run(permutable, 5, GRID, cluster_threshold=0.2)
    scheme, numbers = permutable.rearrangements(5), slice(0, 6)
    flips = isinstance(scheme, Flips)
    assert flips == ("mean" in name or "unequal" in name or "subjects" in labels)
    noise = permutable.noise(scheme)
    assert (noise is not None) == ("unequal" in name)
    orders = np.tile(np.arange(18), (6, 1)) if flips else scheme.orders(numbers)
    signs = scheme.signs(numbers) if flips else np.ones((6, 18))
    stat, z = np.array(
        [rearranged_test(permutable, noise, *pair) for pair in zip(orders, signs, strict=True)]
    ).swapaxes(0, 1)
    assert np.allclose(result.stat, stat[0], rtol=1e-7, equal_nan=True)

    z = np.nan_to_num(z + 0 * z[0])
    sides, forming = ((1, -1), stats.norm.isf(0.1)) if kind == "t" else ((1,), stats.norm.isf(0.2))
    masses = np.zeros(6)
    for k, side in itertools.product(range(6), sides):
        excess = (side * z[k] - forming).reshape(SHAPE)
        labels, count = ndimage.label(excess > 0)
        masses[k] = max([masses[k], *ndimage.sum(excess, labels, range(1, count + 1))])
    peaks = np.max([side * z for side in sides], axis=(0, 2))
    assert np.allclose(result.tests["voxel"].null, peaks, atol=0.002)
    assert np.allclose(result.tests["cluster"].null, masses, rtol=0.002, atol=0.002)


def test_the_contrast_is_what_is_tested(rng):
    a, b = rng.normal(0, 3, 20), rng.normal(0, 1, 20)
    data = (a + b)[:, None] + rng.normal(size=(20, 200))
    design, weights = np.column_stack([a, b, np.ones(20)]), np.array([[1.0, -1, 0]])
    result = run(Permutable(data, design, weights, "t", True), 199)
    expected = [direct(y, design, weights, "t")[0] for y in data.T]
    assert np.allclose(result.stat, expected)
    assert abs(result.stat.mean()) < 0.3
    assert result.tests["voxel"].p.min() > 0.05


@given(st.integers(0, 999), st.integers(1, 3), st.booleans())
def test_holds_for_any_design_and_contrast(seed, rows, redundant):
    rng = np.random.default_rng(seed)
    design, data = rng.normal(size=(12, 4)) * [1, 1e3, 1e-3, 1], rng.normal(size=(12, 3))
    design = np.column_stack([design, design[:, 0]]) if redundant else design
    weights, kind = rng.normal(size=(rows, 12)) @ design, "F" if rows > 1 else "t"
    permutable = Permutable(data, design, weights, kind, True)
    expected = [direct(y, design, weights, kind)[0] for y in data.T]
    assert np.allclose(run(permutable, 1).stat, expected, rtol=1e-5)


@pytest.mark.parametrize("sided", ["two", "positive", "negative"])
def test_few_possibilities_give_scipys_exact_p(sided, rng):
    alternative = {"two": "two-sided", "positive": "greater", "negative": "less"}[sided]
    for y in rng.normal(0.5, size=(3, 8)), rng.integers(-2, 5, (3, 8)) * 1.0:  # with ties
        for row in y:
            flipped = run(one_sample(row[:, None]), 1000, sided=sided)
            exact = stats.permutation_test(
                (row,), np.mean, permutation_type="samples", alternative=alternative
            )
            assert (flipped.exact, flipped.count) == (True, 256)
            assert flipped.tests["voxel"].p[0] == pytest.approx(exact.pvalue)
            moved = run(two_sample(row[:, None], np.arange(8) % 2), 1000, sided=sided)
            exact = stats.permutation_test(
                (row[1::2], row[::2]),
                lambda a, b, axis: a.mean(axis) - b.mean(axis),
                alternative=alternative,
            )
            assert (moved.exact, moved.count) == (True, 70)
            assert moved.tests["voxel"].p[0] == pytest.approx(exact.pvalue)


def test_the_smallest_possible_p_is_stated_and_reached(rng):
    result = run(one_sample(rng.normal(50, size=(5, 36))), 5000, GRID, tfce=True)
    assert result.smallest_p == 2 / 32
    assert all(test.p.min() == 2 / 32 for test in result.tests.values())
    assert "0.0625" in result.notices[0]
    assert "Nothing can reach" in result.notices[1]
    assert run(one_sample(rng.normal(50, size=(5, 3))), 5000, sided="positive").smallest_p == 1 / 32
    assert run(one_sample(rng.normal(50, size=(30, 3))), 99).tests["voxel"].p.max() == 0.01


def test_exact_tests_reject_their_share_of_all_labellings_despite_missing_values(rng):
    data = rng.normal(size=(8, 36)) + rng.normal(size=(8, 1))
    data[rng.integers(8, size=18), np.arange(18)] = np.nan
    smallest = []
    for chosen in itertools.combinations(range(8), 3):
        result = run(two_sample(data, np.isin(range(8), chosen)), 99, GRID, tfce=True)
        smallest.append([result.tests[name].p.min() for name in ("voxel", "tfce")])
    assert np.allclose(np.sort(smallest, axis=0).T, np.arange(1, 57) / 56)


def test_pairs_are_tested_as_their_differences(rng):
    data, person = (
        rng.normal(size=(14, 9)) + np.repeat(rng.normal(0, 9, (7, 9)), 2, 0),
        np.arange(14) // 2,
    )
    data[3, :4] = np.nan
    design = np.column_stack([np.arange(14) % 2, np.eye(7)[person]])
    expected = run(one_sample(data[1::2] - data[::2]), 500)
    paired = run(Permutable(data, design, np.eye(8)[:1], "t", subjects=person), 500)
    assert paired.count == 128
    assert np.allclose(paired.stat, expected.stat)
    assert np.allclose(paired.tests["voxel"].p, expected.tests["voxel"].p)


def test_permutations_stay_within_blocks_and_are_all_there():
    blocks, kinds = np.array([1, 0, 1, 0, 0, 1, 0]), np.array([0, 0, 2, 3, 3, 5, 0])
    exact = BlockPermutations(1000, 0, kinds, blocks)
    every = {tuple(row) for row in kinds[exact.orders(slice(0, exact.count))]}
    assert len(every) == exact.count == 6 * 6
    assert np.array_equal(kinds[exact.orders(slice(0, 1))[0]], kinds)
    drawn = replace(exact, asked=1).orders(slice(0, 3600))
    assert (blocks[drawn] == blocks).all()
    found, counts = np.unique(kinds[drawn], axis=0, return_counts=True)
    assert set(map(tuple, found)) == every
    assert stats.chisquare(counts).pvalue > 0.01


def test_blocks_that_leave_nothing_to_permute_are_refused(rng):
    data, second = rng.normal(size=(12, 3)), np.arange(12) >= 6
    with pytest.raises(DesignError, match="same throughout each"):
        run(two_sample(data, second, blocks=np.arange(12) // 3))
    assert "play no part" in run(replace(one_sample(data), blocks=second)).notices[0]


@pytest.mark.parametrize(("sided", "equal"), [("two", True), ("negative", True), ("two", False)])
def test_threads_batches_and_tfce_change_nothing_else(sided, equal, rng, monkeypatch):
    data = rng.normal(size=(14, 36))
    data[2, :9] = np.nan
    permutable = replace(two_sample(data, np.arange(14) < 6), equal_variances=equal)
    settings = {"sided": sided, "cluster_threshold": 0.05}
    first = run(permutable, 150, GRID, tfce=True, **settings)
    assert not np.allclose(
        run(permutable, 150, seed=1, **settings).tests["voxel"].null, first.tests["voxel"].null
    )
    monkeypatch.setenv("GLMFMRI_THREADS", "1")
    monkeypatch.setattr(rearranged, "_BATCH", 7)
    monkeypatch.setattr(rearranged, "_TILE_WIDTHS", (4, 4))
    for name, test in run(permutable, 150, GRID, **settings).tests.items():
        assert np.allclose(test.null, first.tests[name].null, rtol=1e-5, atol=1e-5)
        assert np.array_equal(test.p <= 0.3, test.scores > test.critical(0.3))


def test_columns_without_a_test_stay_out_of_the_family(rng):
    data, second = rng.normal(size=(12, 8)), np.arange(12) >= 6
    data[:, 0], data[:, 1], data[:, 2], data[:6, 3] = np.nan, 7.0, second, np.nan
    permutable, options = two_sample(data, second), InferenceOptions(permutations=99)
    marked = ~np.isin(np.arange(8), [2, 4])
    found = permutation_test(permutable, options, tested=marked).tests["voxel"]
    assert np.isnan(found.p[:5]).all() and np.isnan(run(permutable, 99).z[:4]).all()
    # A perfect fit is kept only where the caller has a test of it.
    assert np.isinf(permutation_test(permutable, options, tested=~marked).stat[2])
    assert np.allclose(found.null, run(two_sample(data[:, 5:], second), 99).tests["voxel"].null)
    for hopeless in data[:, :1], data[:, :4]:
        with pytest.raises(InputError, match="No voxel has a test"):
            run(two_sample(hopeless, second))


def test_arrays_that_do_not_fit_are_refused(rng):
    data = rng.normal(size=(6, 2))
    with pytest.raises(InputError, match="do not fit"):
        Permutable(data, np.ones((5, 1)), [[1]], "t")
    with pytest.raises(NotEstimableError):
        run(Permutable(data, np.ones((6, 2)), [[1, 0]], "t"))
