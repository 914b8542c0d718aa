import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from glmfmri.models.linalg import ridge_log_evidence, ridge_minimum, truncated_svd


@pytest.mark.parametrize("shape", [(9, 5), (5, 9)])
def test_svd_drops_the_null_space(rng, shape):
    matrix = rng.standard_normal((shape[0], 3)) @ rng.standard_normal((3, shape[1]))
    svd = truncated_svd(matrix)
    assert svd.rank == 3
    assert_allclose(svd.u * svd.s @ svd.vt, matrix, atol=1e-12)
    assert truncated_svd(np.diag([1, 1e-3]), rtol=1e-2).rank == 1


@pytest.mark.parametrize("columns", [0, 2])
def test_svd_of_nothing(columns):
    svd = truncated_svd(np.zeros((4, columns)))
    assert (svd.u.shape, svd.rank, svd.vt.shape) == ((4, 0), 0, (0, columns))


@pytest.mark.parametrize("p", [4, 30])
def test_evidence_is_the_gaussian_density_of_the_targets(rng, p):
    x, y = rng.standard_normal((12, p)), rng.standard_normal((12, 2))
    svd, alphas = truncated_svd(x), [0.1, 5.0, np.inf]
    projected = svd.u.T @ y
    fit = (svd.s**2, projected, ((y - svd.u @ projected) ** 2).sum(axis=0))
    given, best = ridge_log_evidence(*fit, 12, alphas, 0.7), ridge_log_evidence(*fit, 12, alphas)
    for row, alpha in enumerate(alphas):
        shape = np.eye(12) + x @ x.T / alpha
        variance = y[:, 1] @ np.linalg.solve(shape, y[:, 1]) / 12
        assert_allclose(given[row], multivariate_normal(cov=0.7 * shape).logpdf(y.T))
        assert_allclose(best[row, 1], multivariate_normal(cov=variance * shape).logpdf(y[:, 1]))
        assert_allclose(ridge_minimum(*fit, alpha)[1] / 12, variance)
