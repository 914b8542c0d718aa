"""Bayesian linear regression: y = Xw + b + e, with e ~ N(0, σ²), w ~ N(0, σ²/α·I) and a flat b."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit
from sklearn.utils.validation import check_is_fitted

from glmfmri.errors import InputError, OptionError, warn_of
from glmfmri.models.estimators.base import Regressor
from glmfmri.models.linalg import ridge_log_evidence, ridge_minimum
from glmfmri.models.penalties import Penalty
from glmfmri.models.ridge import LeastSquares
from glmfmri.notices import Notice
from glmfmri.parallel import blocks

GRID_STEP = 0.04
"""The spacing of log α in the search for the best evidence, which a parabola then refines."""


def _interval(
    mean: np.ndarray, variance: np.ndarray, dof: float, level: float
) -> tuple[np.ndarray, np.ndarray]:
    if not 0 < level < 1:
        raise OptionError(f"level is {level!r}. Give a probability between 0 and 1, such as 0.95.")
    tail = (1 + level) / 2
    half_width = (ndtri(tail) if np.isinf(dof) else stdtrit(dof, tail)) * np.sqrt(variance)
    return mean - half_width, mean + half_width


@dataclass(frozen=True)
class Predictive:
    """The distribution of new observations. Arrays have one row per sample.

    >>> from glmfmri.models import BayesianRegression
    >>> model = BayesianRegression(alpha=2, noise_variance=1).fit([[0], [1], [2]], [1, 3, 5])
    >>> new = model.predictive([[1]])
    >>> new.mean.round(2).tolist(), new.variance.round(2).tolist()
    ([3.0], [1.33])
    """

    mean: np.ndarray
    """The expected value of each new observation."""
    aleatoric: np.ndarray
    """The variance of the noise, which more data would not lower."""
    epistemic: np.ndarray
    """The variance that comes from not knowing the weights and the intercept."""
    dof: float
    """Intervals use Student's t if σ² was estimated. Infinite if σ² was given."""

    @property
    def variance(self) -> np.ndarray:
        return self.aleatoric + self.epistemic

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds for a new observation."""
        return _interval(self.mean, self.variance, self.dof, level)

    def mean_interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds for the noise-free value."""
        return _interval(self.mean, self.epistemic, self.dof, level)


@dataclass(frozen=True)
class Posterior:
    """The weights' covariance σ²·(XᵀX + αI)⁻¹, kept in factors so that no (p, p) matrix is needed.

    `alpha` and `noise_variance` are (targets,). The centred X has the singular vectors `axes`
    (rank, features) and the squared singular values `s_squared`.
    """

    alpha: np.ndarray
    noise_variance: np.ndarray
    axes: np.ndarray
    s_squared: np.ndarray

    def variance(self, along_axes: np.ndarray, off_axes: np.ndarray) -> np.ndarray:
        """Var(x·w) as (vectors, targets), from the squares of x along each axis and off them all.

        Off the data's axes, only the prior holds w.
        """
        variance = along_axes @ (1 / (self.s_squared[:, None] + self.alpha))
        if len(self.axes) < self.axes.shape[1]:
            variance += off_axes[:, None] / self.alpha
        return self.noise_variance * variance

    def covariance(self, target: int = 0) -> np.ndarray:
        """The posterior covariance (features, features) of one target's weights."""
        rank, features = self.axes.shape
        covariance = self.axes.T / (self.s_squared + self.alpha[target]) @ self.axes
        if rank < features:
            covariance += (np.eye(features) - self.axes.T @ self.axes) / self.alpha[target]
        return self.noise_variance[target] * covariance


@dataclass(eq=False, repr=False)
class BayesianRegression(Regressor):
    """y = Xw + b + e, with noise e ~ N(0, σ²) and the prior w ~ N(0, σ²/alpha·I).

    The posterior mean `coef_` is that of `Ridge(alpha)`. Where `alpha` or `noise_variance` is None,
    each target gets the value that maximises its evidence. A fit has `alpha_`, `noise_variance_`,
    `log_evidence_` and, for the weights' `covariance()`, the `posterior_`.

    With `fit_intercept`, the model has the intercept b, which is not penalised.

    >>> model = BayesianRegression(alpha=2, noise_variance=1).fit([[0], [1], [2]], [1, 3, 5])
    >>> [bound.round(2).tolist() for bound in model.credible_interval(0.95)]
    [[0.02], [1.98]]
    """

    alpha: float | None = None
    _: KW_ONLY
    noise_variance: float | None = None
    fit_intercept: bool = True

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit X (samples, features) to y (samples,) or (samples, targets)."""
        X, y = self._training_data(X, y)
        dof, given = len(X) - self.fit_intercept, self.noise_variance
        if dof < 1:
            raise InputError("One sample (n_samples = 1) says nothing of the weights. Give more.")
        if self.alpha is not None and not Penalty.of(self.alpha).l2:
            raise OptionError("alpha is 0, which is no prior. Make it positive, or leave it out.")
        if given is not None and not 0 < given < np.inf:
            raise OptionError(f"noise_variance is {given!r}. Make it positive, or omit it.")
        data = LeastSquares(X, y, None, self.fit_intercept)
        factor = data.factor()
        s_squared, projected = factor.s_squared, factor.u.T @ data.y
        residual_ss = ((data.y - factor.u @ projected) ** 2).sum(axis=0)
        grid = _log_alpha_grid(s_squared)
        alphas, evidence, variances = np.empty((3, len(residual_ss)))
        for block in blocks(len(alphas), 256):
            fit = (s_squared, projected[:, block], residual_ss[block])
            alphas[block] = self.alpha or np.exp(
                _peak(grid, ridge_log_evidence(*fit, dof, np.exp(grid), given))
            )
            evidence[block] = ridge_log_evidence(*fit, dof, alphas[block], given).diagonal()
            variances[block] = given or ridge_minimum(*fit, alphas[block]).diagonal() / dof
        self._keep(data.model(factor.coef(projected, alphas)), single_target=y.ndim == 1)
        axes = factor.left / np.sqrt(s_squared)[:, None] @ factor.right
        self.posterior_ = Posterior(alphas, variances, axes, s_squared)
        self.alpha_, self.noise_variance_ = alphas[self._targets], variances[self._targets]
        self.log_evidence_, self._dof = evidence[self._targets], np.inf if given else dof
        self._x_mean, self._mean_leverage = data.design.means, self.fit_intercept / len(X)
        self.notices_ = () if self.alpha else tuple(_edge_notices(np.log(alphas), grid))
        warn_of(self.notices_)
        return self

    @property
    def _targets(self) -> int | slice:
        """The index that drops the axis of targets if y had none."""
        return 0 if self.coef_.ndim == 1 else slice(None)

    def credible_interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds of the weights, each shaped like `coef_`."""
        check_is_fitted(self)
        along = self.posterior_.axes.T**2
        variance = self.posterior_.variance(along, np.maximum(1 - along.sum(axis=1), 0))
        return _interval(self.coef_, variance.T[self._targets], self._dof, level)

    def predictive(self, X: ArrayLike) -> Predictive:
        """New observations: `.mean`, `.aleatoric`, `.epistemic`, `.interval`."""
        mean, centred = self._scores(X), self._new_features(X) - self._x_mean
        along = centred @ self.posterior_.axes.T
        off = ((centred - along @ self.posterior_.axes) ** 2).sum(axis=1)
        aleatoric = np.full(mean.shape, self.noise_variance_)
        of_weights = self.posterior_.variance(along**2, off)[:, self._targets]
        return Predictive(mean, aleatoric, of_weights + self._mean_leverage * aleatoric, self._dof)

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The predictive mean and, with `return_std`, the standard deviation too."""
        if not return_std:
            return super().predict(X)
        predictive = self.predictive(X)
        return predictive.mean, np.sqrt(predictive.variance)


def _log_alpha_grid(s_squared: np.ndarray) -> np.ndarray:
    """From a penalty that shrinks nothing to one that shrinks everything."""
    low, high = (s_squared.min(), s_squared.max()) if s_squared.size else (1.0, 1.0)
    return np.arange(np.log(1e-12 * low), np.log(1e8 * high), GRID_STEP)


def _peak(grid: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Where each column of `values` is greatest, by a parabola through the best three points."""
    best = values.argmax(axis=0)
    middle = np.clip(best, 1, len(grid) - 2)
    before, at, after = np.take_along_axis(values, middle + np.array([[-1], [0], [1]]), axis=0)
    bend = before - 2 * at + after
    inside = (best == middle) & (bend < 0)
    return grid[best] + inside * GRID_STEP * (before - after) / (2 * np.where(inside, bend, 1))


def _edge_notices(log_alphas: np.ndarray, grid: np.ndarray) -> Iterator[Notice]:
    """Warnings of targets whose best alpha lies near an end of the grid that was searched."""
    margin = np.log(1e3)
    counts = np.sum(log_alphas > grid[-1] - margin), np.sum(log_alphas < grid[0] + margin)
    findings = (
        "no signal, so the weights and their intervals shrink to zero. Give alpha to set a prior",
        "no noise, so nearly all predictive variance counts as epistemic. Give noise_variance if "
        "you know it",
    )
    for count, finding in zip(counts, findings, strict=True):
        if count:
            text = f"For {count} of {len(log_alphas)} targets the evidence favours {finding}."
            yield Notice("evidence_at_edge", text, "warning")
