import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from glmfmri.models import Lasso, LinearRegression, LogisticRegression, Ridge, SoftmaxRegression
from glmfmri.models.checks import DivergenceError

MODELS = [
    LinearRegression(),
    Ridge(5.0),
    Lasso(10.0),
    LogisticRegression(0),
    LogisticRegression(3.0, l1_ratio=0.5),
    SoftmaxRegression(),
]


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(
    ("solver", "closeness"),
    [("newton", 1e-8), ("lbfgs", 1e-5), ("gd", 1e-4), ("sgd", 0.03)],
)
def test_every_solver_reaches_the_same_optimum(classification, model, solver, closeness):
    if solver == "lbfgs" and getattr(model, "l1_ratio", 0):
        with pytest.raises(ValueError, match="cannot fit an L1 penalty"):
            clone(model).set_params(solver=solver).fit(*classification(20, 4, 2))
        return
    x, y = classification(100, 4, 3 if isinstance(model, SoftmaxRegression) else 2)
    best = clone(model).fit(x, y)
    fit = clone(model).set_params(solver=solver).fit(x, y)
    assert_allclose(fit.coef_, best.coef_, atol=closeness)
    assert_allclose(fit.loss_history_[-1], best.loss_history_[-1], rtol=closeness / 10)
    assert fit.converged_
    if solver != "sgd":
        assert (np.diff(fit.loss_history_) <= 1e-10).all()


@pytest.mark.filterwarnings("ignore:Solver 'random' did not converge")
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_random_search_improves_and_knows_whether_it_arrived(classification, model):
    x, y = classification(100, 4, 3 if isinstance(model, SoftmaxRegression) else 2)
    minimum = clone(model).fit(x, y).loss_history_[-1]
    fit = clone(model).set_params(solver="random", max_iter=2000).fit(x, y)
    excess = fit.loss_history_ / minimum - 1
    assert excess[-1] < excess[0] / 10
    assert fit.converged_ == (excess[-1] < 1.01e-4)
    assert fit.converged_ or model.l1_ratio  # the corners of an L1 penalty trap it


@pytest.mark.parametrize("solver", ["gd", "sgd"])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_default_step_is_safe_in_any_unit(regression, solver, unit):
    x, y = regression(70, 3)
    fit = LinearRegression(solver=solver).fit(unit * (x + 100), y)
    assert_allclose(fit.coef_ * unit, LinearRegression().fit(x, y).coef_, atol=0.02)


def test_sgd_with_single_samples_is_reproducible(regression):
    x, y = regression(30, 3)
    fits = [
        Ridge(solver="sgd", batch_size=1, tol=1e-3, random_state=seed).fit(x, y).coef_
        for seed in (0, 0, 1)
    ]
    assert (fits[0] == fits[1]).all()
    assert (fits[0] != fits[2]).all()
    assert_allclose(fits[0], Ridge().fit(x, y).coef_, atol=0.05)


@pytest.mark.parametrize("solver", ["auto", "newton", "lbfgs", "gd", "sgd", "random"])
@pytest.mark.parametrize("p", [5, 80])
def test_stopping_early_is_reported(classification, solver, p):
    with pytest.warns(ConvergenceWarning, match="did not converge in 1 steps"):
        fit = SoftmaxRegression(solver=solver, max_iter=1).fit(*classification(45, p, 3))
    assert not fit.converged_
    assert len(fit.loss_history_) == 2
    assert "Raise max_iter" in fit.notices_[0]


def test_slow_progress_is_not_taken_for_convergence(regression):
    x, y = regression(50, 2)
    with pytest.warns(ConvergenceWarning):
        fit = LinearRegression(solver="gd", max_iter=300).fit(x * [1, 1e-8], y)
    assert abs(fit.loss_history_[-1] - fit.loss_history_[-2]) < 1e-10
    best = LinearRegression().fit(x, y).loss_history_[-1]
    assert_allclose(fit.excess_, fit.loss_history_[-1] - best)


@pytest.mark.parametrize("model", [LinearRegression, LogisticRegression])
@pytest.mark.parametrize(("solver", "scale"), [("gd", 50), ("gd", 1e300), ("sgd", 1e9)])
def test_divergence_is_an_error(classification, model, solver, scale):
    with pytest.raises(DivergenceError, match="Lower step_scale"):
        model(solver=solver, step_scale=scale, max_iter=100).fit(*classification(60, 4, 2))
