import numpy as np
import pytest

from glmfmri.models.fold_ridge import held_out_scores


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(12))
def test_scores_equal_a_direct_solution(seed, dtype):
    rng = np.random.default_rng(seed)
    count, n, p = rng.integers(1, 9), rng.integers(9, 60), rng.integers(1, 50)
    x, alpha = rng.standard_normal((count, n, p)) + 0.5, rng.uniform(1, 9, count)
    targets = rng.standard_normal((rng.choice([1, 2, 40]), n))
    tests = np.split(rng.permutation(n), [n // 4, n // 2])
    folds = [(np.delete(np.arange(n), test)[1:], test) for test in tests]
    scales = rng.uniform(0.5, 2, (count, 3, p)) * (rng.random((count, 3, p)) > 0.2)
    training = np.array([np.isin(range(n), train) for train, _ in folds])
    (found,) = held_out_scores(x.astype(dtype), scales, alpha, training, tests, [targets])
    for problem in range(count):
        expected = []
        for (train, test), scale in zip(folds, scales[problem], strict=True):
            z = (x[problem] - x[problem, train].mean(axis=0)) * scale
            matrix = z[train].T @ z[train] + alpha[problem] * np.eye(p)
            expected.append(z[test] @ np.linalg.solve(matrix, z[train].T @ targets[:, train].T))
        tolerance = 1e-3 if dtype is np.float32 else 1e-10
        assert np.abs(found[problem] - np.vstack(expected).T).max() < tolerance


@pytest.mark.parametrize("n_targets", [1, 40])
def test_features_that_are_constant_in_training_predict_exactly_nothing(rng, n_targets):
    x, training = rng.standard_normal((2, 30, 4)).astype(np.float32), np.arange(30)[None] >= 7
    x[:, 7:] = 0.3
    tests, targets = [np.arange(7)], rng.standard_normal((n_targets, 30))
    (found,) = held_out_scores(x, np.zeros((2, 1, 4)), np.ones(2), training, tests, [targets])
    assert not found.any()
