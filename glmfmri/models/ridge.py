"""Least squares and ridge regression in closed form, for one or many targets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dpocon, dpotrf, dpotrs

from glmfmri.errors import OptionError
from glmfmri.models.checks import checked_alphas, checked_shapes, finite
from glmfmri.models.linalg import truncated_svd
from glmfmri.models.objective import EPS, FeatureMatrix
from glmfmri.parallel import blocks, map_threads, serial_blas

_LEAST_WORK = 1e6  # samples × features², below which the SVD takes no time either
_WORST_CONDITION = 1e8  # beyond it, one step of refinement may not reach the SVD's accuracy
_HARMLESS_CONDITION = 1e3
# A block of rows stays in cache, yet is much larger than the Gram matrix that it leaves.
_BLOCK_VALUES, _ROWS_PER_FEATURE = 200_000, 16


@dataclass(frozen=True)
class LinearModel:
    """`coef` (..., outputs, features) and `intercept` (..., outputs). A path leads with alpha."""

    coef: np.ndarray
    intercept: np.ndarray

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Predictions or logits (..., samples, outputs) for features (samples, features)."""
        return features @ self.coef.mT + self.intercept[..., None, :]


@dataclass(frozen=True)
class Solution(LinearModel):
    """A model from the normal equations."""

    minimum: np.ndarray | None
    """(targets,) Σ weight·residual² + α‖w‖², unless only the residuals can give it accurately."""


@dataclass(frozen=True)
class RidgeFactor:
    """X = U·diag(s)·Vᵀ, with diag(s)·Vᵀ left as `left @ right`, which is cheaper when X is wide."""

    u: np.ndarray
    s_squared: np.ndarray
    left: np.ndarray
    right: np.ndarray

    def coef(self, projected: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        """Weights (..., targets, p) from Uᵀy (rank, targets) and `alphas` (..., targets or 1)."""
        mix = (projected.T / (self.s_squared + alphas[..., None])) @ self.left
        return np.tensordot(mix, self.right, axes=1)


class LeastSquares:
    """The problem of minimising Σ weight·(y − Xw − b)², for X (n, p) and y (n,) or (n, t).

    Its solutions are weights (t, p), to which `model` adds the intercepts.
    """

    def __init__(
        self, features: ArrayLike, targets: ArrayLike, weights: ArrayLike | None, intercept: bool
    ) -> None:
        self._x, y, self.weights = checked_shapes(features, targets, weights)
        self._has_intercept = intercept
        with serial_blas():  # or its threads would still be spinning when ours begin
            self._targets = FeatureMatrix.of(y, self.weights, intercept)
        self.y = self._targets.centred
        """√weight·(y − mean), (n, t)."""

    @cached_property
    def design(self) -> FeatureMatrix:
        """The features are checked only here, as `by_normal_equations` declines any NaN unaided."""
        return FeatureMatrix.of(finite(self._x, "X"), self.weights, self._has_intercept)

    def model(self, coef: np.ndarray) -> LinearModel:
        return LinearModel(coef, self._targets.means - coef @ self.design.means)

    def _moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The features' means (p,), and XᵀWX (p, p) and yᵀWX (t, p) about them, in one pass.

        Each block of rows is centred on its own mean, and the spread of those means is added.
        """
        (n, p), roots = self._x.shape, np.sqrt(self.weights)

        def of_rows(rows: slice) -> tuple[np.ndarray, ...]:
            x, y, weights = self._x[rows], self.y[rows], self.weights[rows]
            with np.errstate(over="ignore", invalid="ignore"):
                mean = self._has_intercept * weights / (weights.sum() or 1) @ x
                # Means that are small beside the spread can be taken out of the products instead.
                is_plain = (weights == 1).all() and (2 * mean**2 <= (x[::32] ** 2).mean(0)).all()
                x, left = (x, mean) if is_plain else (x - mean, 0 * mean)
                if (weights != 1).any():
                    x *= roots[rows, None]
                total, of_targets = weights.sum(), roots[rows] @ y
                gram = x.T @ x - np.outer(total * left, left)
                return total, mean, of_targets, gram, y.T @ x - np.outer(of_targets, left)

        parts = map_threads(of_rows, blocks(n, max(_BLOCK_VALUES // p, _ROWS_PER_FEATURE * p)))
        totals, means, of_targets, grams, pulls = map(np.array, zip(*parts, strict=True))
        mean = totals / totals.sum() @ means
        apart = means - mean
        gram = grams.sum(axis=0) + apart.T * totals @ apart
        return mean, gram, pulls.sum(axis=0) + of_targets.T @ apart

    def by_normal_equations(self, alpha: float) -> Solution | None:
        """The solution of (XᵀWX + αI)·w = XᵀWy, which is much quicker than an SVD of tall data.

        It is None where the SVD should be used: for small or wide data, and for features that are
        nearly constant or nearly dependent.
        """
        n, p = self._x.shape
        if n <= p or n * p**2 < _LEAST_WORK:
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            means, gram, pull = self._moments()
            rounding = 1e-16 * self.weights.sum() * means**2
        if not (np.isfinite(gram.diagonal()) & (gram.diagonal() > rounding + 1e-200)).all():
            return None
        units = 1 / np.sqrt(gram.diagonal() + alpha)  # so that no unit sets the condition
        system = gram * units * units[:, None]
        np.fill_diagonal(system, 1)
        norm = np.abs(system).sum(axis=0).max()
        factor, failed = dpotrf(system.T, overwrite_a=True, clean=False)
        if failed or (rcond := dpocon(factor, norm)[0]) < 1 / _WORST_CONDITION:
            return None

        def solved(pull: np.ndarray) -> np.ndarray:
            return units * dpotrs(factor, (units * pull).T)[0].T

        coef = solved(pull)
        # Squaring X squares its condition. So do sizeable residuals, whatever the method, so only
        # a close fit gains from a step of refinement.
        total = np.square(self.y).sum(axis=0)
        minimum = total - np.vecdot(pull, coef)
        if rcond < 1 / _HARMLESS_CONDITION and (minimum < 0.01 * total).any():
            design, roots = self.design, np.sqrt(self.weights)
            fitted = coef @ design.features.T - (coef @ design.offsets)[:, None]
            pull = design.coef(design.slopes((self.y.T - fitted * roots) * roots))
            coef += solved(pull - alpha * coef)
        is_accurate = (total + np.square(coef / units).sum(axis=1) < 1e3 * minimum).all()
        return Solution(coef, self._targets.means - coef @ means, minimum if is_accurate else None)

    def least_norm(self) -> tuple[np.ndarray, int]:
        """Of all solutions the one of least ‖w‖, and the rank of the centred features."""
        x, means = self.design.centred, self.design.means
        # The rank is judged on columns of unit length before centring, so that neither a feature's
        # unit nor the rounding error of its mean decides it.
        lengths = np.sqrt((x**2).sum(axis=0) + self.weights.sum() * means**2)
        lengths[lengths == 0] = 1
        svd = truncated_svd(x / lengths)
        kept = svd.s > max(x.shape) * EPS
        axes = svd.vt[kept]
        coef = (self.y.T @ svd.u[:, kept] / svd.s[kept]) @ axes / lengths
        if len(axes) < len(lengths):
            row_space = np.linalg.qr((axes * lengths).T).Q
            coef = coef @ row_space @ row_space.T
        return coef, len(axes)

    def factor(self, least_alpha: float = 0.0) -> RidgeFactor:
        """From the Gram matrix if X is wide, unless squaring X would cost accuracy."""
        x = self.design.centred
        if x.shape[1] > len(x) > 1:
            values, u = np.linalg.eigh(x @ x.T)
            lost_to_centring = int(self.design.constant > 0)
            if values[lost_to_centring] > 1e-8 * values[-1]:
                u = u[:, lost_to_centring:]
                return RidgeFactor(u, values[lost_to_centring:], u.T, x)
            if least_alpha > 1e-8 * values[-1]:
                return RidgeFactor(u, np.maximum(values, 0), u.T, x)
        svd = truncated_svd(x)
        return RidgeFactor(svd.u, svd.s**2, np.diag(svd.s), svd.vt)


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
    target. `coef` is (a, t, p). α = 0 gives least squares, with the least ‖w‖.
    """
    alphas = np.atleast_1d(checked_alphas(alphas, allow_zero=True))
    data = LeastSquares(features, targets, weights, fit_intercept)
    if alphas.size == 1 and (model := data.by_normal_equations(alphas.item())):
        return Solution(model.coef[None], model.intercept[None], model.minimum)
    alphas = alphas.reshape(len(alphas), -1)
    if alphas.shape[1] not in (1, data.y.shape[1]):
        raise OptionError(
            f"There are {alphas.shape[1]} alphas for {data.y.shape[1]} targets. "
            "Give one for all, or one for each."
        )
    positive = np.where(alphas > 0, alphas, np.inf)
    factor = data.factor(positive.min())
    coef = factor.coef(factor.u.T @ data.y, positive)
    if not alphas.all():
        coef = np.where(alphas[..., None] > 0, coef, data.least_norm()[0])
    return data.model(coef)
