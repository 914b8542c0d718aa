"""Logistic and softmax fits from a Gram matrix, in batches. `kernel` gives the conventions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from glmfmri.errors import InputError
from glmfmri.models.checks import checked_alphas
from glmfmri.models.kernel import CentredGram, DualModel, per_problem, total
from glmfmri.models.losses import Expansion, Loss, SoftmaxLoss, inner

_ROUGH_FORCING = 1e-6  # float32 cannot be trusted to shrink a squared residual by more
_MOST_ROUGH_STEPS = 20

_State = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Dual weights, their scores and the intercept; or how a step changes each."""


@dataclass(frozen=True)
class GramFit(DualModel):
    """The result of `fit_gram`. Check `converged`, which like `excess` is (...,)."""

    history: np.ndarray
    """The objective at the start and after each step: (steps + 1, ...)."""
    excess: np.ndarray
    converged: np.ndarray
    fitted: np.ndarray
    """The scores (..., outputs, samples), those of samples of weight zero included."""


def fit_gram(
    gram: ArrayLike | CentredGram,
    loss: Loss,
    alpha: ArrayLike,
    *,
    fit_intercept: bool = True,
    start: DualModel | None = None,
    tol: float = 1e-10,
    max_iter: int = 200,
    rough: CentredGram | None = None,
) -> GramFit:
    """Minimise loss + α·½‖w‖² by Newton's method with conjugate gradients.

    `gram` is (..., n, n), `alpha` is (...,) and `loss` comes from `classification_loss`. A problem
    has converged when its duality gap is under `tol` times its objective; 1e-4 is enough to choose
    between penalties. A gap as small as K's rounding allows also counts, up to 1e-4.

    `start` is a fit to the same samples, perhaps with other weights or alpha. A `CentredGram` may
    stand for `gram`, if it was made with the same weights and intercept. The work has the precision
    of `loss`, and float32 is enough for a `tol` of 1e-3.

    `rough` is the same kernel in float32. It finds the steps, in half the time, for as long as they
    work; the gradients and the test of convergence keep their precision.
    """
    precision = np.finfo(loss.weights.dtype)
    alpha = checked_alphas(alpha, allow_zero=False).astype(precision.dtype)
    kernel = (
        gram if isinstance(gram, CentredGram) else CentredGram(gram, loss.weights, fit_intercept)
    )
    dual, offset = _starting_point(kernel, loss, alpha, start)
    scores = np.zeros_like(dual) if start is None else kernel.times(dual)
    local = loss.at(scores + offset)
    history = [local.value + alpha / 2 * inner(dual, scores)]
    # The mean eigenvalue of the centred Gram matrix, over the number of samples.
    spread = np.maximum(kernel.mean(kernel.diagonal - kernel.typical), 0) * total(kernel.shares**2)
    stuck = np.zeros(dual.shape[:-2], dtype=bool)
    while True:
        # The intercept rides along as Σ dual, scaled to be as curved as a typical weight.
        curvature = total(local.curvature).mean(axis=-2, keepdims=True)
        reach = per_problem(alpha) / np.maximum(curvature, 1e-30) + spread
        gradient = local.gradient + per_problem(alpha) * dual
        image = kernel.times(gradient, reach)
        slope = np.maximum(inner(gradient, image), 0)
        rounding = precision.eps * inner(kernel.diagonal, (gradient**2).sum(axis=-2, keepdims=True))
        goal = np.maximum(2 * alpha * tol * history[-1], 4 * rounding)
        active = (slope > goal) & ~stuck
        if not active.any() or len(history) > max_iter:
            break
        forcing = np.clip(np.sqrt(slope / (2 * alpha * history[-1] + precision.tiny)), 0, 0.03)
        enough = np.where(active, np.maximum(forcing * slope, goal / 4), np.inf)
        if rough is None:
            step, moved = _conjugate_gradients(kernel, local, alpha, reach, gradient, image, enough)
        else:
            enough = np.maximum(enough, _ROUGH_FORCING * slope)
            step = _rough_step(rough, local, alpha, reach, gradient, image, enough)
            moved = kernel.times(step, reach)
        shift = reach * total(step) * fit_intercept
        state, change = (dual, scores, offset), (kernel.zero_sum(step), moved - shift, shift)
        length, (dual, scores, offset), local, value = _line_search(
            loss, alpha, state, change, history[-1], inner(step, image)
        )
        if rough is None:
            stuck |= length == 0
        elif (length < 0.1).any() or len(history) > _MOST_ROUGH_STEPS:
            rough = None
        history.append(value)
    intercept = offset[..., 0] - np.vecdot(dual, kernel.typical) * kernel.fit_intercept
    if isinstance(loss, SoftmaxLoss):
        intercept = intercept - intercept.mean(axis=-1, keepdims=True)
    excess = (slope + rounding) / (2 * alpha)
    converged = (slope <= goal) & (rounding / (2 * alpha) <= max(tol, 1e-4) * history[-1])
    return GramFit(dual, intercept, np.array(history), excess, converged, scores + offset)


def _starting_point(
    kernel: CentredGram, loss: Loss, alpha: np.ndarray, start: DualModel | None
) -> tuple[np.ndarray, np.ndarray]:
    """Dual weights, and the intercept on centred features, with every batch axis."""
    shape = np.broadcast_shapes(
        loss.targets.shape, loss.weights.shape, kernel.diagonal.shape, per_problem(alpha).shape
    )
    if start is None:
        return np.zeros(shape, alpha.dtype), loss.best_constant() * kernel.fit_intercept
    if start.dual.shape[-2:] != shape[-2:]:
        raise InputError(
            f"The start has (outputs, samples) = {start.dual.shape[-2:]}, and this fit has "
            f"{shape[-2:]}. Start from a fit to the same samples and classes."
        )
    dual = np.broadcast_to(start.dual, shape)
    offset = (start.intercept + np.vecdot(dual, kernel.typical))[..., None]
    return kernel.zero_sum(dual * (loss.weights > 0)), offset * kernel.fit_intercept


def _rough_step(kernel: CentredGram, local: Expansion, *arrays: np.ndarray) -> np.ndarray:
    """The step of `_conjugate_gradients`, found in float32. It is 0 where that overflows."""
    single = {
        name: part.astype(np.float32) for name, part in vars(local).items() if part is not None
    }
    with np.errstate(all="ignore"):
        rounded = (array.astype(np.float32) for array in arrays)
        step = _conjugate_gradients(kernel, Expansion(**single), *rounded)[0]
    return np.where(np.isfinite(step), step, 0).astype(np.float64)


def _conjugate_gradients(
    kernel: CentredGram,
    local: Expansion,
    alpha: np.ndarray,
    reach: np.ndarray,
    gradient: np.ndarray,
    image: np.ndarray,
    enough: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The Newton step, to a squared residual of `enough`, and the kernel times it.

    `image` is the kernel times `gradient`. Inner products go through the kernel, so the iterates
    are those of the same method in feature space, and each one is a direction of descent.
    """
    step, moved, residual = np.zeros_like(gradient), np.zeros_like(image), gradient.copy()
    direction, direction_image = gradient.copy(), image.copy()
    size = inner(residual, image)
    active = size > enough
    for _ in range(max(200, 4 * gradient.shape[-1])):
        product = local.hessian_times(direction_image)
        product += per_problem(alpha) * kernel.zero_sum(direction)
        curvature = inner(product, direction_image)
        active &= curvature > 0
        length = per_problem(size * active / np.where(active, curvature, 1))
        step -= length * direction
        moved -= length * direction_image
        residual -= length * product
        image = kernel.times(residual, reach)
        previous, size = size, inner(residual, image)
        active &= size > enough
        if not active.any():
            break
        memory = per_problem(size * active / np.where(active, previous, 1))
        direction *= memory
        direction += residual
        direction_image *= memory
        direction_image += image
    return step, moved


def _line_search(
    loss: Loss, alpha: np.ndarray, start: _State, step: _State, value: np.ndarray, slope: np.ndarray
) -> tuple[np.ndarray, _State, Expansion, np.ndarray]:
    """Halve each problem's step until it lowers the objective enough, or give it length 0.

    Returns those lengths, and the state, the loss and the objective that they reach.
    """
    length, slack = np.ones_like(value), 1 + 450 * np.finfo(alpha.dtype).eps
    while True:
        parts = zip(start, step, strict=True)
        dual, scores, offset = (part + per_problem(length) * change for part, change in parts)
        local = loss.at(scores + offset)
        reached = local.value + alpha / 2 * inner(dual, scores)
        good = (reached <= value * slack + 1e-4 * length * slope) | (length == 0)
        if good.all():
            return length, (dual, scores, offset), local, reached
        length = np.where(good, length, length / 2 * (length > 1e-18))
