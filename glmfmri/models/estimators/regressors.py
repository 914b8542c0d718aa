"""Least squares, ridge, lasso and the elastic net, for one target or many."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from glmfmri.models.checks import checked_alphas, sample_weights
from glmfmri.models.estimators.base import IterativeEstimator, Regressor
from glmfmri.models.fitting import IterativeFit, fit_regression
from glmfmri.models.penalties import Penalty
from glmfmri.models.ridge import LeastSquares, LinearModel, Solution, ridge_path


class _PenalisedRegressor(Regressor, IterativeEstimator):
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit X (samples, features) to y (samples,) or (samples, targets)."""
        X, y = self._training_data(X, y)
        fit = self._solve(X, y, sample_weights(sample_weight, len(X)))
        self._keep(fit, single_target=y.ndim == 1)
        return self

    def _solve(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> IterativeFit:
        penalty = Penalty.of(getattr(self, "alpha", 0), getattr(self, "l1_ratio", 0))
        return fit_regression(X, y, penalty, weights, **self._how)


def _squared_errors(fit: LinearModel, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Any:
    """Σ weight·residual², for each target if y has an axis of them."""
    return weights @ (y - fit.scores(X).reshape(y.shape)) ** 2


def _exact(model: LinearModel, objective: np.ndarray) -> IterativeFit:
    """A closed form, as a fit whose history is its objective."""
    return IterativeFit(model.coef, model.intercept, np.array([objective.sum()]), 0.0, True, ())


class LinearRegression(_PenalisedRegressor):
    """Least squares: minimises ½ Σ weight·(y − Xw − b)², with the least ‖w‖ if there is a choice.

    Besides `coef_` and `intercept_`, a fit has `rank_` (counting the intercept's column) and, for
    each target, the maximum-likelihood `noise_variance_` and the Gaussian `log_likelihood_`.

    With `fit_intercept`, the model has an intercept b, which is never penalised. `solver` is "auto"
    (a closed form where there is one), "newton", "lbfgs", "gd", "sgd" or "random". It stops within
    the share `tol` of the minimum, or after `max_iter` steps. `step_scale` multiplies the step of
    "gd" and "sgd", `batch_size` is the samples in a step of "sgd", and `random_state` seeds "sgd"
    and "random".

    >>> LinearRegression().fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(6).tolist()
    [7.0]
    """

    def _solve(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> IterativeFit:
        data = LeastSquares(X, y, weights, self.fit_intercept)
        fit: LinearModel | None = data.by_normal_equations(0)
        rank = X.shape[1]
        if fit is None:
            coef, rank = data.least_norm()
            fit = data.model(coef)
        if self._how["optimiser"].solver != "auto":
            fit = super()._solve(X, y, weights)
        errors, count = _squared_errors(fit, X, y, weights), weights.sum()
        self.rank_, self.noise_variance_ = rank + self.fit_intercept, errors / count
        with np.errstate(divide="ignore"):  # a perfect fit is infinitely likely
            self.log_likelihood_ = -count / 2 * (np.log(2 * np.pi * self.noise_variance_) + 1)
        return fit if isinstance(fit, IterativeFit) else _exact(fit, errors / 2)


@dataclass(eq=False, repr=False)
class Ridge(_PenalisedRegressor):
    """Minimises ½ Σ weight·(y − Xw − b)² + alpha·½‖w‖². `alpha` may differ by target.

    `fit_intercept` and the optimiser's settings are those of `LinearRegression`.

    >>> Ridge(alpha=2).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6).tolist()
    [1.0]
    """

    alpha: float = 1.0

    def _solve(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> IterativeFit:
        if self._how["optimiser"].solver != "auto":
            return super()._solve(X, y, weights)
        alpha = checked_alphas(self.alpha, allow_zero=True).ravel()
        path = ridge_path(X, y, alpha[None], weights, fit_intercept=self.fit_intercept)
        model = LinearModel(path.coef[0], path.intercept[0])
        if isinstance(path, Solution) and path.minimum is not None:
            return _exact(model, path.minimum / 2)
        penalty = alpha * (model.coef**2).sum(axis=1)
        return _exact(model, (_squared_errors(model, X, y, weights) + penalty) / 2)


@dataclass(eq=False, repr=False)
class ElasticNet(_PenalisedRegressor):
    """Minimises ½ Σ weight·(y − Xw − b)² + alpha·(l1_ratio·‖w‖₁ + (1 − l1_ratio)·½‖w‖²).

    The loss is a sum, so `alpha` is scikit-learn's times the number of samples. `excess_` is the
    duality gap.

    `l1_ratio` runs from 0, which is ridge, to 1, which is the lasso. `fit_intercept` and the
    optimiser's settings are those of `LinearRegression`.

    >>> ElasticNet(alpha=2, l1_ratio=0.5).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(3).tolist()
    [1.0]
    """

    alpha: float = 1.0
    _: KW_ONLY
    l1_ratio: float = 0.5


@dataclass(eq=False, repr=False)
class Lasso(ElasticNet):
    """Minimises ½ Σ weight·(y − Xw − b)² + alpha·‖w‖₁: the elastic net with `l1_ratio` 1.

    A larger `alpha` sets more weights to exactly 0. The other settings are `LinearRegression`'s.

    >>> Lasso(alpha=1).fit([[0, 1], [1, 0], [2, 1]], [1, 3, 5]).coef_.round(3).tolist()
    [1.5, 0.0]
    """

    l1_ratio: float = field(default=1.0, init=False)
