import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import linear_model as peer

from glmfmri.models import ElasticNet, Lasso, LinearRegression, Ridge, quadratic
from glmfmri.models.fitting import elastic_net_path, fit_regression
from glmfmri.models.penalties import Penalty
from glmfmri.models.ridge import ridge_path

tall_and_wide = pytest.mark.parametrize("shape", [(60, 8), (30, 120)])


def assert_same_model(ours, theirs, atol=1e-6):
    assert_allclose(ours.coef_, theirs.coef_, atol=atol)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=atol)


def test_least_squares_matches_statsmodels(regression):
    x, y = regression(50, 4, targets=2)
    ours = LinearRegression().fit(x, y)
    for target in range(2):
        theirs = sm.OLS(y[:, target], sm.add_constant(x)).fit()
        assert_allclose([ours.intercept_[target], *ours.coef_[target]], theirs.params)
        assert_allclose(ours.noise_variance_[target], theirs.ssr / 50)
        assert_allclose(ours.log_likelihood_[target], theirs.llf)
    assert ours.rank_ == 5


def test_one_hot_columns_with_an_intercept_get_the_minimum_norm(rng):
    groups = np.repeat([0, 1, 2], [5, 10, 20])
    y = np.array([1.0, 2, 6])[groups]
    fit = LinearRegression().fit(np.eye(3)[groups], y)
    assert fit.rank_ == 3
    assert_allclose([fit.intercept_, *fit.coef_], [3, -2, -1, 3])


@given(st.integers(0, 999), st.integers(2, 12), st.integers(1, 12), st.integers(1, 12))
def test_least_squares_equals_the_pseudo_inverse(seed, n, p, rank):
    rng = np.random.default_rng(seed)
    x = rng.integers(-3, 4, (n, rank)) @ rng.integers(-3, 4, (rank, p))
    y = rng.standard_normal(n)
    fit = LinearRegression(fit_intercept=False).fit(x, y)
    assert_allclose(fit.coef_, np.linalg.pinv(x, rtol=1e-10) @ y, atol=1e-8)
    assert fit.rank_ == np.linalg.matrix_rank(x)


def test_units_and_offsets_do_not_decide_the_rank(regression):
    x, y = regression(40, 3)
    units = np.array([1e-10, 1, 1e10])
    assert_allclose(
        LinearRegression().fit(x * units, y).coef_ * units, LinearRegression().fit(x, y).coef_
    )
    repeated = np.column_stack([x, x[:, 0] + 1e6, np.full(40, 0.1)])
    assert LinearRegression().fit(repeated, y).rank_ == 4


@tall_and_wide
@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_matches_scikit_learn(regression, rng, shape, intercept):
    x, y = regression(*shape, targets=3)
    weights = rng.integers(0, 4, len(x))
    for alpha in (2.5, np.array([0.1, 1, 100])):
        ours = Ridge(alpha, fit_intercept=intercept).fit(x, y, weights)
        assert_same_model(ours, peer.Ridge(alpha, fit_intercept=intercept).fit(x, y, weights))


@tall_and_wide
def test_ridge_path_runs_from_least_squares(regression, shape):
    x, y = regression(*shape, targets=2)
    path = ridge_path(x, y, [0, 0.1, 30])
    peers = [peer.LinearRegression(), peer.Ridge(0.1), peer.Ridge(30)]
    assert_allclose(path.coef, [model.fit(x, y).coef_ for model in peers], atol=1e-8)
    assert_allclose(path.scores(x), [model.predict(x) for model in peers], atol=1e-8)


def test_wide_ridge_stays_accurate_where_the_gram_matrix_would_not(rng):
    x, y = np.linspace(0, 1, 14)[:, None] ** np.arange(1, 20), rng.standard_normal(14)
    assert_same_model(Ridge(1e-14).fit(x, y), peer.Ridge(1e-14, solver="svd").fit(x, y), atol=10)
    assert np.abs(Ridge(1e-14).fit(x, y).coef_).max() > 1e5


@tall_and_wide
@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
@pytest.mark.parametrize("intercept", [True, False])
def test_elastic_net_matches_scikit_learn(regression, rng, shape, l1_ratio, intercept):
    x, y = regression(*shape, targets=2)
    weights = rng.integers(0, 4, len(x))
    settings = {"l1_ratio": l1_ratio, "fit_intercept": intercept}
    ours = ElasticNet(4.0, **settings).fit(x, y, weights)
    theirs = peer.ElasticNet(4.0 / weights.sum(), tol=1e-13, max_iter=10**5, **settings)
    assert_same_model(ours, theirs.fit(x, y, weights))
    assert ((ours.coef_ == 0) == (theirs.coef_ == 0)).all()
    assert ours.excess_ <= 1e-10 * ours.loss_history_[-1]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
@pytest.mark.parametrize("shared", [0, 30])
def test_many_targets_together_equal_one_at_a_time(regression, rng, intercept, l1_ratio, shared):
    x, y = regression(40, 12, targets=10)
    x += shared * rng.standard_normal((40, 1))
    x[:, -1], y[:, 0], weights = 0, 1e4 * y[:, 0], rng.integers(0, 4, 40)
    settings = {"l1_ratio": l1_ratio, "fit_intercept": intercept}
    together = elastic_net_path(x, y, [20, 2], weights, **settings)
    assert together.converged.all()
    for target in range(10):
        alone = ElasticNet(2, solver="newton", **settings).fit(x, y[:, target], weights)
        assert_allclose(together.coef[1, target], alone.coef_, atol=1e-6)
        assert_allclose(together.intercept[1, target], alone.intercept_, atol=1e-6)


def test_large_working_sets_need_no_stored_hessian(regression, monkeypatch):
    x, y = regression(30, 120)
    dense = ElasticNet(2.0).fit(x, y)
    monkeypatch.setattr(quadratic, "MOST_DENSE", 0)
    assert_same_model(ElasticNet(2.0, solver="newton").fit(x, y), dense, atol=1e-4)


@pytest.mark.parametrize("solver", ["auto", "newton"])
@given(st.integers(0, 999), st.integers(3, 25), st.integers(2, 70), st.floats(-3, 0.5))
def test_lasso_meets_the_optimality_conditions(solver, seed, n, p, log_share):
    rng = np.random.default_rng(seed)
    x, y = rng.standard_normal((n, p)).cumsum(axis=1), rng.standard_normal(n)
    x[:, -1] = x[:, 0]
    alpha = 10**log_share * np.abs(x.T @ (y - y.mean())).max()
    fit = Lasso(alpha, solver=solver).fit(x, y)
    pull, used = x.T @ (y - fit.predict(x)) / alpha, fit.coef_ != 0
    assert fit.converged_
    assert np.abs(pull).max() <= 1 + 1e-6
    assert_allclose(pull[used], np.sign(fit.coef_[used]), atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
def test_path_starts_at_zero_and_matches_scikit_learn(regression, l1_ratio):
    x, y = regression(40, 60)
    path = elastic_net_path(x, y, l1_ratio=l1_ratio)
    _, theirs, _ = peer.enet_path(
        x - x.mean(axis=0),
        y[:, 0] - y.mean(),
        l1_ratio=l1_ratio,
        alphas=path.alphas / 40,
        tol=1e-13,
        max_iter=10**5,
    )
    assert_allclose(path.coef[:, 0], theirs.T, atol=1e-5)
    assert np.abs(path.coef[0]).max() < 1e-12 < np.abs(path.coef[1]).max()
    assert path.converged.all()
    shuffled = elastic_net_path(x, y, path.alphas[[30, 5, 20]], l1_ratio=l1_ratio)
    assert_allclose(shuffled.coef, path.coef[[30, 5, 20]], atol=1e-5)


def test_a_warm_start_saves_steps(regression):
    x, y = regression(60, 400)
    cold = fit_regression(x, y, Penalty(l1=2.0))
    warm = fit_regression(x, y, Penalty(l1=2.0), start=fit_regression(x, y, Penalty(l1=2.1)))
    assert_allclose(warm.coef, cold.coef, atol=1e-7)
    assert len(warm.history) < len(cold.history)


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), Lasso(), Ridge(solver="sgd")])
def test_constant_features_and_targets(model, rng):
    y = rng.standard_normal(7)
    assert_allclose(model.fit(np.full((7, 9), 0.1), y).predict(np.ones((1, 9))), y.mean())
    assert model.converged_
    assert_allclose(model.fit(rng.standard_normal((7, 2)), np.full(7, 0.1)).coef_, 0, atol=1e-14)
    assert model.converged_
