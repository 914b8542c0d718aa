"""L2-penalised fits in sample space, from the Gram matrix K = X·Xᵀ alone.

The best weights are a mix of the training samples, `coef = dual @ X`, so the cost does not depend
on the number of features. Every array may have leading axes, which broadcast: one call fits a whole
batch of folds, penalties, permutations or spheres, far faster than a loop. A sample of weight zero
has no effect on the fit, so folds can share one Gram matrix.

K must be computed in float64 from roughly centred features, as `gram_matrix` does: a large mean
uses up its precision.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from glmfmri.errors import InputError
from glmfmri.models.checks import checked_alphas, finite, sample_weights
from glmfmri.models.losses import Expansion, Loss, SoftmaxLoss, inner
from glmfmri.models.objective import EPS
from glmfmri.parallel import blocks


def gram_matrix(features: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """(X − origin)·(X − origin)ᵀ in float64 for X (n, p) and `origin` (p,), without copying X.

    A model fitted to it is a model of X − origin. With an intercept, any origin gives the same
    predictions, and the first sample will do.
    """
    gram = np.zeros((len(features), len(features)))
    for block in blocks(features.shape[1], 4096):
        shifted = np.subtract(features[:, block], origin[block], dtype=np.float64)
        gram += shifted @ shifted.T
    return gram


@dataclass(frozen=True)
class DualModel:
    """Linear models as `dual` (..., outputs, samples) and `intercept` (..., outputs)."""

    dual: np.ndarray
    intercept: np.ndarray

    def scores(self, cross_gram: np.ndarray) -> np.ndarray:
        """Scores (..., new samples, outputs), given X_new·Xᵀ (..., new samples, samples)."""
        return cross_gram @ self.dual.mT + self.intercept[..., None, :]

    def coef(self, features: np.ndarray) -> np.ndarray:
        """Weights (..., outputs, features), given X (..., samples, features)."""
        return self.dual @ features


@dataclass(frozen=True)
class GramFit(DualModel):
    """The result of `fit_gram`. Check `converged`, which like `excess` is (...,)."""

    history: np.ndarray
    """The objective at the start and after each step: (steps + 1, ...)."""
    excess: np.ndarray
    converged: np.ndarray


class _Kernel:
    """Products with the Gram matrix of features that are centred on each problem's own mean."""

    def __init__(self, gram: ArrayLike, weights: np.ndarray, fit_intercept: bool) -> None:
        self.gram = finite(gram, "The Gram matrix")
        n = weights.shape[-1]
        if self.gram.shape[-2:] != (n, n):
            raise InputError(
                f"The Gram matrix has shape {self.gram.shape}, but there are {n} samples. "
                "Give gram[np.ix_(train, train)]."
            )
        self.fit_intercept = fit_intercept
        self.shares = weights / weights.sum(axis=-1, keepdims=True)
        self.diagonal = self.gram.diagonal(axis1=-2, axis2=-1)[..., None, :]

    def raw_times(self, dual: np.ndarray) -> np.ndarray:
        """dual·K. Problems that share a Gram matrix become the rows of one product."""
        gram = self.gram
        shared = 0
        while gram.ndim > 2 and gram.shape[-3] == 1:
            gram, shared = gram[..., 0, :, :], shared + 1
        if gram.ndim == 2:
            shared = dual.ndim - 2
        rows = dual.reshape(*dual.shape[: dual.ndim - 2 - shared], -1, dual.shape[-1])
        return (rows @ gram).reshape(dual.shape)

    def mean(self, scores: np.ndarray) -> np.ndarray:
        """The weighted mean over samples that an intercept absorbs: (..., outputs, 1)."""
        return np.vecdot(scores, self.shares)[..., None] * self.fit_intercept

    def zero_sum(self, dual: np.ndarray) -> np.ndarray:
        """The mix of raw samples that equals this mix of centred samples."""
        return dual - self.shares * _total(dual) if self.fit_intercept else dual

    def times(self, dual: np.ndarray, reach: np.ndarray | float = 0.0) -> np.ndarray:
        """The scores of `dual` on centred features, plus `reach`·Σ dual as an intercept."""
        scores = self.raw_times(self.zero_sum(dual))
        if self.fit_intercept:
            scores += reach * _total(dual) - self.mean(scores)
        return scores

    def centred(self) -> np.ndarray:
        """The centred Gram matrix itself."""
        if not self.fit_intercept:
            return self.gram
        means = self.shares @ self.gram
        return self.gram - means - (means - self.mean(means)).mT


def _total(values: np.ndarray) -> np.ndarray:
    return np.einsum("...n->...", values)[..., None]


def _each(per_problem: np.ndarray) -> np.ndarray:
    return per_problem[..., None, None]


def fit_gram(
    gram: ArrayLike,
    loss: Loss,
    alpha: ArrayLike,
    *,
    fit_intercept: bool = True,
    start: DualModel | None = None,
    tol: float = 1e-10,
    max_iter: int = 200,
) -> GramFit:
    """Minimise loss + α·½‖w‖² by Newton's method with conjugate gradients.

    `gram` is (..., n, n), `alpha` is (...,) and `loss` comes from `classification_loss`. A problem
    has converged when its duality gap is under `tol` times its objective; 1e-4 is enough to choose
    between penalties. A gap as small as K's rounding allows also counts, up to 1e-4.

    `start` is a fit to the same samples, perhaps with other weights or alpha.
    """
    alpha = checked_alphas(alpha, allow_zero=False)
    kernel = _Kernel(gram, loss.weights, fit_intercept)
    dual, offset = _starting_point(kernel, loss, alpha, start)
    scores = kernel.times(dual)
    local = loss.at(scores + offset)
    history = [local.value + alpha / 2 * inner(dual, scores)]
    spread = _spread(kernel, dual.shape)
    stuck = np.zeros(dual.shape[:-2], dtype=bool)
    while True:
        # The intercept rides along as Σ dual, scaled to be as curved as a typical weight.
        curvature = _total(local.curvature).mean(axis=-2, keepdims=True)
        reach = _each(alpha) / np.maximum(curvature, 1e-30) + spread
        gradient = local.gradient + _each(alpha) * dual
        image = kernel.times(gradient, reach)
        slope = np.maximum(inner(gradient, image), 0)
        rounding = EPS * inner(kernel.diagonal, (gradient**2).sum(axis=-2, keepdims=True))
        goal = np.maximum(2 * alpha * tol * history[-1], 4 * rounding)
        active = (slope > goal) & ~stuck
        if not active.any() or len(history) > max_iter:
            break
        forcing = np.clip(np.sqrt(slope / (2 * alpha * history[-1] + 1e-300)), 0, 0.03)
        enough = np.where(active, np.maximum(forcing * slope, goal / 4), np.inf)
        step = _conjugate_gradients(kernel, local, alpha, reach, gradient, image, enough)
        shift = reach * _total(step) * fit_intercept
        step_scores = kernel.times(step)
        line = _Line(dual, scores, offset, kernel.zero_sum(step), step_scores, shift)
        length, local, value = line.search(loss, alpha, history[-1], inner(step, image))
        dual, scores, offset = line.at(length)
        stuck |= length == 0
        history.append(value)
    intercept = (offset - kernel.mean(kernel.raw_times(dual)))[..., 0]
    if isinstance(loss, SoftmaxLoss):
        intercept = intercept - intercept.mean(axis=-1, keepdims=True)
    excess = (slope + rounding) / (2 * alpha)
    converged = (slope <= goal) & (rounding / (2 * alpha) <= max(tol, 1e-4) * history[-1])
    return GramFit(dual, intercept, np.array(history), excess, converged)


def _starting_point(
    kernel: _Kernel, loss: Loss, alpha: np.ndarray, start: DualModel | None
) -> tuple[np.ndarray, np.ndarray]:
    """Dual weights, and the intercept on centred features, with every batch axis."""
    shape = np.broadcast_shapes(
        loss.targets.shape, loss.weights.shape, kernel.diagonal.shape, _each(alpha).shape
    )
    if start is None:
        return np.zeros(shape), loss.best_constant() * kernel.fit_intercept
    if start.dual.shape[-2:] != shape[-2:]:
        raise InputError(
            f"The start has (outputs, samples) = {start.dual.shape[-2:]}, and this fit has "
            f"{shape[-2:]}. Start from a fit to the same samples and classes."
        )
    dual = np.broadcast_to(start.dual, shape)
    offset = start.intercept[..., None] + kernel.mean(kernel.raw_times(dual))
    return kernel.zero_sum(dual * (loss.weights > 0)), offset * kernel.fit_intercept


def _spread(kernel: _Kernel, shape: tuple[int, ...]) -> np.ndarray:
    """The mean eigenvalue of the centred Gram matrix, over the number of samples."""
    shares = np.broadcast_to(kernel.shares, (*shape[:-2], 1, shape[-1]))
    variance = kernel.mean(kernel.diagonal - kernel.raw_times(shares))
    return np.maximum(variance, 0) * _total(kernel.shares**2)


def _conjugate_gradients(
    kernel: _Kernel,
    local: Expansion,
    alpha: np.ndarray,
    reach: np.ndarray,
    gradient: np.ndarray,
    image: np.ndarray,
    enough: np.ndarray,
) -> np.ndarray:
    """The Newton step, to a squared residual of `enough`. `image` is the kernel times `gradient`.

    Inner products go through the kernel, so the iterates are those of the same method in feature
    space, and each one is a direction of descent.
    """
    step, residual = np.zeros_like(gradient), gradient.copy()
    direction, direction_image = gradient.copy(), image.copy()
    size = inner(residual, image)
    active = size > enough
    for _ in range(max(200, 4 * gradient.shape[-1])):
        product = local.hessian_times(direction_image)
        product += _each(alpha) * kernel.zero_sum(direction)
        curvature = inner(product, direction_image)
        active &= curvature > 0
        length = _each(size * active / np.where(active, curvature, 1))
        step -= length * direction
        residual -= length * product
        image = kernel.times(residual, reach)
        previous, size = size, inner(residual, image)
        active &= size > enough
        if not active.any():
            break
        memory = _each(size * active / np.where(active, previous, 1))
        direction *= memory
        direction += residual
        direction_image *= memory
        direction_image += image
    return step


@dataclass(frozen=True)
class _Line:
    """Dual weights, their scores and the intercept, and how one step changes each."""

    dual: np.ndarray
    scores: np.ndarray
    offset: np.ndarray
    dual_step: np.ndarray
    scores_step: np.ndarray
    offset_step: np.ndarray

    def at(self, length: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return (
            self.dual + _each(length) * self.dual_step,
            self.scores + _each(length) * self.scores_step,
            self.offset + _each(length) * self.offset_step,
        )

    def search(
        self, loss: Loss, alpha: np.ndarray, value: np.ndarray, slope: np.ndarray
    ) -> tuple[np.ndarray, Expansion, np.ndarray]:
        """Halve each problem's step until it lowers the objective enough, or give it length 0."""
        length = np.ones(np.shape(value))
        while True:
            dual, scores, offset = self.at(length)
            local = loss.at(scores + offset)
            reached = local.value + alpha / 2 * inner(dual, scores)
            good = (reached <= value * (1 + 1e-13) + 1e-4 * length * slope) | (length == 0)
            if good.all():
                return length, local, reached
            length = np.where(good, length, length / 2 * (length > 1e-18))


def ridge_gram(
    gram: ArrayLike,
    targets: ArrayLike,
    alpha: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    fit_intercept: bool = True,
) -> DualModel:
    """Minimise ½ Σ weight·(target − score)² + α·½‖w‖² by one linear solve for each problem.

    `gram` is (..., n, n), `targets` (..., n, outputs), `alpha` (...,) and `weights` (..., n).
    Further outputs cost little, so put permutations of the targets side by side.
    """
    alpha = checked_alphas(alpha, allow_zero=False)
    system = _RidgeSystem(gram, targets, weights, fit_intercept)
    matrix = system.matrix + _each(alpha) * np.eye(system.matrix.shape[-1])
    return system.model(np.linalg.solve(matrix, system.right_side))


def ridge_gram_path(
    gram: ArrayLike,
    targets: ArrayLike,
    alphas: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    fit_intercept: bool = True,
) -> DualModel:
    """`ridge_gram` for each of `alphas`, along a new first axis, from one eigendecomposition."""
    alphas = checked_alphas(alphas, allow_zero=False).ravel()
    system = _RidgeSystem(gram, targets, weights, fit_intercept)
    values, vectors = np.linalg.eigh(system.matrix)
    projected = vectors.mT @ system.right_side
    values = np.maximum(values, 0)[..., None]
    return system.model(np.stack([vectors @ (projected / (values + alpha)) for alpha in alphas]))


class _RidgeSystem:
    """(√W·K·√W + αI)·z = √W·y for centred K and y, where dual = √W·z."""

    def __init__(
        self, gram: ArrayLike, targets: ArrayLike, weights: ArrayLike | None, fit_intercept: bool
    ) -> None:
        targets = finite(targets, "y")
        rows = targets[None] if targets.ndim == 1 else targets.mT
        weights = sample_weights(weights, rows.shape[-1])[..., None, :]
        self.kernel = _Kernel(gram, weights, fit_intercept)
        self.roots = np.sqrt(weights)
        self.means = self.kernel.mean(rows)
        self.matrix = self.kernel.centred() * (self.roots * self.roots.mT)
        self.right_side = (self.roots * (rows - self.means)).mT

    def model(self, solution: np.ndarray) -> DualModel:
        dual = self.kernel.zero_sum(self.roots * solution.mT)
        mean_score = dual @ (self.kernel.shares @ self.kernel.gram).mT * self.kernel.fit_intercept
        return DualModel(dual, (self.means - mean_score)[..., 0])
