import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn import linear_model as peer

from glmfmri.errors import GlmfmriWarning
from glmfmri.models import BayesianRegression

tall_and_wide = pytest.mark.parametrize("shape", [(40, 6), (15, 40)])


@tall_and_wide
def test_posterior_mean_is_the_ridge_solution(regression, shape):
    x, y = regression(*shape, targets=2)
    for fit in (BayesianRegression(3.0).fit(x, y), BayesianRegression().fit(x, y)):
        ridge = peer.Ridge(fit.alpha_, solver="svd").fit(x, y)
        assert_allclose(fit.coef_, ridge.coef_, atol=1e-8)
        assert_allclose(fit.intercept_, ridge.intercept_, atol=1e-8)


@tall_and_wide
def test_variances_match_the_direct_inverse(regression, rng, shape):
    x, y = regression(*shape)
    fit = BayesianRegression(2.0, noise_variance=0.5).fit(x, y[:, 0])
    design, new = sm.add_constant(x), sm.add_constant(rng.standard_normal((5, shape[1])))
    covariance = 0.5 * np.linalg.inv(design.T @ design + np.diag([0] + [2.0] * shape[1]))
    assert_allclose(fit.posterior_.covariance(), covariance[1:, 1:], atol=1e-10)
    lower, upper = fit.credible_interval()
    assert_allclose(upper - lower, 2 * 1.959964 * np.sqrt(covariance.diagonal()[1:]), rtol=1e-6)
    predictive = fit.predictive(new[:, 1:])
    assert_allclose(predictive.epistemic, (new @ covariance @ new.T).diagonal())
    assert_allclose(predictive.aleatoric, 0.5)
    assert_allclose(fit.predict(new[:, 1:], return_std=True)[1] ** 2, predictive.epistemic + 0.5)


def test_evidence_picks_the_same_hyperparameters_as_scikit_learn(regression):
    x, y = regression(60, 12)
    ours = BayesianRegression(fit_intercept=False).fit(x, y[:, 0])
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    theirs = peer.BayesianRidge(fit_intercept=False, tol=1e-12, compute_score=True, **flat)
    theirs.fit(x, y[:, 0])
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    assert_allclose(ours.alpha_, theirs.lambda_ / theirs.alpha_, rtol=1e-3)
    assert_allclose(ours.noise_variance_, 1 / theirs.alpha_, rtol=1e-4)
    assert_allclose(ours.log_evidence_, theirs.scores_[-1])


@pytest.mark.parametrize(("n", "p"), [(15, 3), (100, 20), (60, 300)])
def test_95_percent_intervals_cover(rng, n, p):
    x = rng.standard_normal((n + 50, p))
    weights = rng.standard_normal((p, 1000)) * 2 / np.sqrt(p)
    y = x @ weights + 5 + rng.standard_normal((n + 50, 1000))
    lower, upper = BayesianRegression().fit(x[:n], y[:n]).predictive(x[n:]).interval()
    assert 0.93 < np.mean((lower < y[n:]) & (y[n:] < upper)) < 0.97
    lower, upper = BayesianRegression(p / 4).fit(x[:n], y[:n]).credible_interval()
    assert 0.93 < np.mean((lower < weights.T) & (upper > weights.T)) < 0.97


def test_a_target_without_signal_is_reported(rng):
    x = np.tile([[1.0], [-1.0]], (10, 1))
    with pytest.warns(GlmfmriWarning, match="1 of 1 targets the evidence favours no signal"):
        fit = BayesianRegression().fit(x, np.repeat(rng.standard_normal(10), 2))
    assert abs(fit.coef_[0]) < 1e-12
