"""Least squares and ridge regression in closed form, for one or many targets."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from glmfmri.errors import OptionError
from glmfmri.models.checks import checked_alphas, checked_data
from glmfmri.models.linalg import truncated_svd
from glmfmri.models.normal import solve_normal
from glmfmri.models.objective import EPS, FeatureMatrix


@dataclass(frozen=True)
class LinearModel:
    """`coef` (..., outputs, features) and `intercept` (..., outputs). A path leads with alpha."""

    coef: np.ndarray
    intercept: np.ndarray

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Predictions or logits (..., samples, outputs) for features (samples, features)."""
        return features @ self.coef.mT + self.intercept[..., None, :]


@dataclass(frozen=True)
class LeastSquaresFit(LinearModel):
    rank: int
    """The rank of the design, counting the intercept's column."""


@dataclass(frozen=True)
class Centred:
    """√weight·(X − mean) and √weight·(y − mean): a problem without weights or an intercept."""

    x: np.ndarray
    y: np.ndarray
    x_mean: np.ndarray
    y_mean: np.ndarray
    total_weight: float
    fit_intercept: bool

    @classmethod
    def of(
        cls, features: ArrayLike, targets: ArrayLike, weights: ArrayLike | None, fit_intercept: bool
    ) -> Self:
        x, y, w = checked_data(features, targets, weights)
        inputs, outputs = (
            FeatureMatrix.of(x, w, fit_intercept),
            FeatureMatrix.of(y, w, fit_intercept),
        )
        x, y = inputs.matrix[:, : x.shape[1]], outputs.matrix[:, : y.shape[1]]
        if weights is not None:
            x, y = x * np.sqrt(w)[:, None], y * np.sqrt(w)[:, None]
        return cls(x, y, inputs.means, outputs.means, float(w.sum()), fit_intercept)

    def intercept(self, coef: np.ndarray) -> np.ndarray:
        return self.y_mean - coef @ self.x_mean

    def least_squares(self) -> LeastSquaresFit:
        # The rank is judged on columns of unit length before centring, so that neither a feature's
        # unit nor the rounding error of its mean decides it.
        lengths = np.sqrt((self.x**2).sum(axis=0) + self.total_weight * self.x_mean**2)
        lengths[lengths == 0] = 1
        svd = truncated_svd(self.x / lengths)
        kept = svd.s > max(self.x.shape) * EPS
        axes = svd.vt[kept]
        coef = (self.y.T @ svd.u[:, kept] / svd.s[kept]) @ axes / lengths
        if len(axes) < len(lengths):
            row_space = np.linalg.qr((axes * lengths).T).Q
            coef = coef @ row_space @ row_space.T
        return LeastSquaresFit(coef, self.intercept(coef), len(axes) + self.fit_intercept)


@dataclass(frozen=True)
class RidgeFactor:
    """X = U·diag(s)·Vᵀ, with diag(s)·Vᵀ left as `left @ right`, which is cheaper when X is wide."""

    u: np.ndarray
    s_squared: np.ndarray
    left: np.ndarray
    right: np.ndarray

    @classmethod
    def of(cls, data: Centred, least_alpha: float = 0.0) -> Self:
        """From the Gram matrix if X is wide, unless squaring X would cost accuracy."""
        n, p = data.x.shape
        if p > n > 1:
            values, u = np.linalg.eigh(data.x @ data.x.T)
            lost_to_centring = int(data.fit_intercept)
            if values[lost_to_centring] > 1e-8 * values[-1]:
                u = u[:, lost_to_centring:]
                return cls(u, values[lost_to_centring:], u.T, data.x)
            if least_alpha > 1e-8 * values[-1]:
                return cls(u, np.maximum(values, 0), u.T, data.x)
        svd = truncated_svd(data.x)
        return cls(svd.u, svd.s**2, np.diag(svd.s), svd.vt)

    def coef(self, projected: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        """Weights (..., targets, p) from Uᵀy (rank, targets) and `alphas` (..., targets or 1)."""
        mix = (projected.T / (self.s_squared + alphas[..., None])) @ self.left
        return np.tensordot(mix, self.right, axes=1)


def least_squares(
    features: ArrayLike,
    targets: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    fit_intercept: bool = True,
) -> LeastSquaresFit:
    """Minimise Σ weight·(y − Xw − b)². Of many solutions, take the one of least ‖w‖."""
    x, y, w = checked_data(features, targets, weights)
    if solved := solve_normal(x, y, w, 0.0, fit_intercept):
        return LeastSquaresFit(*solved, x.shape[1] + fit_intercept)
    return Centred.of(features, targets, weights, fit_intercept).least_squares()


def ridge_path(
    features: ArrayLike,
    targets: ArrayLike,
    alphas: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    fit_intercept: bool = True,
) -> LinearModel:
    """Minimise ½ Σ weight·(y − Xw − b)² + α·½‖w‖² for each α, from one factorisation.

    `features` is (n, p), `targets` (n,) or (n, t), and `alphas` (a,), or (a, t) for a penalty per
    target. `coef` is (a, t, p). α = 0 gives `least_squares`.
    """
    alphas = np.atleast_1d(checked_alphas(alphas, allow_zero=True))
    if alphas.size == 1:
        checked = checked_data(features, targets, weights)
        if solved := solve_normal(*checked, alphas.item(), fit_intercept):
            return LinearModel(solved[0][None], solved[1][None])
    data = Centred.of(features, targets, weights, fit_intercept)
    alphas = alphas.reshape(len(alphas), -1)
    if alphas.shape[1] not in (1, data.y.shape[1]):
        raise OptionError(
            f"There are {alphas.shape[1]} alphas for {data.y.shape[1]} targets. "
            "Give one for all, or one for each."
        )
    positive = np.where(alphas > 0, alphas, np.inf)
    factor = RidgeFactor.of(data, positive.min())
    coef = factor.coef(factor.u.T @ data.y, positive)
    if not alphas.all():
        coef = np.where(alphas[..., None] > 0, coef, data.least_squares().coef)
    return LinearModel(coef, data.intercept(coef))
