"""Iterative fits from features: choose the space and the optimiser, and report how it went.

BLAS keeps to one thread here: on the many small products of a fit, more threads only wait.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from glmfmri.errors import InputError
from glmfmri.models.checks import SeparationError, checked_alphas, checked_data
from glmfmri.models.gram import fit_gram
from glmfmri.models.kernel import gram_matrix
from glmfmri.models.losses import Loss, SoftmaxLoss, SquaredLoss, classification_loss
from glmfmri.models.objective import FeatureMatrix, Objective
from glmfmri.models.optimisers import Minimum, Optimiser, minimise
from glmfmri.models.penalties import Penalty
from glmfmri.models.ridge import LinearModel
from glmfmri.models.separation import is_separable
from glmfmri.notices import Notice
from glmfmri.parallel import serial_blas

AUTOMATIC = Optimiser()
_FEW, _MOST_SWEPT = 200, 2000
"""Coordinate descent takes few features, or up to twice as many as there are targets."""


@dataclass(frozen=True)
class IterativeFit(LinearModel):
    """A fitted model. If it has not converged, `notices` says so."""

    history: np.ndarray
    """The objective at the start and after each step."""
    excess: float
    """How far the objective may be above its minimum: with an L1 term, the duality gap."""
    converged: bool
    notices: tuple[Notice, ...]


@dataclass(frozen=True)
class Path(LinearModel):
    """Fits along a penalty path: `coef` is (alphas, targets, features)."""

    alphas: np.ndarray
    converged: np.ndarray
    notices: tuple[Notice, ...]


@serial_blas()
def fit_classifier(
    features: ArrayLike,
    labels: ArrayLike,
    penalty: Penalty,
    weights: ArrayLike | None = None,
    *,
    multinomial: bool = False,
    fit_intercept: bool = True,
    optimiser: Optimiser = AUTOMATIC,
    start: LinearModel | None = None,
) -> IterativeFit:
    """Logistic regression for two classes; softmax for more, or if `multinomial`.

    `features` is (n, p) and `labels` (n,) count from 0. `start` is an earlier fit to begin from. An
    L2 fit to wide data goes to `fit_gram`, which has its own kind of start and ignores this one.
    """
    x, _, w = checked_data(features, labels, weights)
    codes = np.asarray(labels)
    if codes.ndim != 1:
        raise InputError(f"The labels have shape {codes.shape}. Give one label for each sample.")
    loss = classification_loss(codes, w, multinomial=multinomial)
    loss = loss if w.all() else loss.subset(np.flatnonzero(w))
    x, codes, w = _with_weight(x, codes, w)
    if x.shape[1] > len(x) and penalty.l2 and not penalty.l1 and optimiser.solver == "auto":
        fit = _fit_in_sample_space(x, loss, penalty.l2, fit_intercept, optimiser)
        if fit.converged or len(fit.history) > optimiser.most_steps:
            return fit
        # The Gram matrix was too coarse, as it is when the features' units differ hugely.
    design = FeatureMatrix.of(x, w, fit_intercept)
    if penalty == Penalty() and is_separable(design, codes):
        raise SeparationError(
            "The classes are perfectly separable, wholly or in part, so without a penalty the "
            "weights would grow for ever. Set alpha above 0."
        )
    objective = Objective(design, loss, penalty)
    (minimum,) = _minima(objective, optimiser, start)
    params = minimum.params
    if len(params) > 1:
        # Softmax ignores what all classes share. Take the answer in which they share nothing.
        params = params - params.mean(axis=0) * (objective.l1 == 0)
    return _report(design.coef(params), design.intercept(params), [minimum], optimiser)


@serial_blas()
def fit_regression(
    features: ArrayLike,
    targets: ArrayLike,
    penalty: Penalty,
    weights: ArrayLike | None = None,
    *,
    fit_intercept: bool = True,
    optimiser: Optimiser = AUTOMATIC,
    start: LinearModel | None = None,
) -> IterativeFit:
    """Minimise ½ Σ weight·(y − Xw − b)² + penalty for each target in (n,) or (n, t)."""
    x, y, weights = _with_weight(*checked_data(features, targets, weights))
    return _fit_targets(FeatureMatrix.of(x, weights, fit_intercept), y, penalty, optimiser, start)


@serial_blas()
def elastic_net_path(
    features: ArrayLike,
    targets: ArrayLike,
    alphas: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    *,
    l1_ratio: float = 1.0,
    fit_intercept: bool = True,
    optimiser: Optimiser = AUTOMATIC,
) -> Path:
    """Lasso or elastic-net fits in the order of `alphas`, each started from the next stronger one.

    By default there are 50, from the least α that leaves every weight zero down to a hundredth.

    `features` are (samples, features), `targets` are (samples,) or (samples, targets), and
    `weights` has one for each sample. `l1_ratio` and `fit_intercept` are those of `ElasticNet`, and
    `optimiser` holds the solver's settings. The result's `coef` is (alphas, targets, features).

    >>> path = elastic_net_path([[0], [1], [2]], [1, 3, 5], alphas=[4, 2, 1])
    >>> path.coef.ravel().round(3).tolist()
    [0.0, 1.0, 1.5]
    """
    x, y, weights = _with_weight(*checked_data(features, targets, weights))
    design = FeatureMatrix.of(x, weights, fit_intercept)
    if alphas is None:
        residual = y - fit_intercept * np.average(y, axis=0, weights=weights)
        steepest = np.abs(design.coef(design.slopes(residual.T * weights))).max() or 1.0
        alphas = steepest / max(Penalty.of(1, l1_ratio).l1, 1e-3) * np.geomspace(1, 0.01, 50)
    alphas = checked_alphas(alphas, allow_zero=True).ravel()
    fits: dict[float, IterativeFit] = {}
    fit = None
    for alpha in np.unique(alphas)[::-1]:
        fit = _fit_targets(design, y, Penalty.of(alpha, l1_ratio), optimiser, fit)
        fits[alpha] = fit
    return Path(
        np.stack([fits[alpha].coef for alpha in alphas]),
        np.stack([fits[alpha].intercept for alpha in alphas]),
        alphas,
        np.array([fits[alpha].converged for alpha in alphas]),
        tuple(notice.concerning([f"At alpha = {a:g}"]) for a in fits for notice in fits[a].notices),
    )


def _with_weight(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The samples whose weight is positive."""
    kept = slice(None) if weights.all() else weights > 0
    return x[kept], y[kept], weights[kept]


def _minima(objective: Objective, optimiser: Optimiser, start: LinearModel | None) -> list[Minimum]:
    """One for each target of a squared loss, or one for all the outputs of any other."""
    design, loss, penalty = objective.design, objective.loss, objective.penalty
    count, p = len(loss.targets), len(design.means)
    if start is not None and start.coef.shape != (count, p):
        raise InputError(
            f"The start has weights of shape {start.coef.shape}, and this fit needs "
            f"{(count, p)}. Start from a fit to the same features and outputs."
        )
    params = None if start is None else design.params(start.coef, start.intercept)
    if isinstance(loss, SoftmaxLoss):
        return [minimise(objective, optimiser, params)]

    def alone(index: int, begin: np.ndarray | None, how: Optimiser = optimiser) -> Minimum:
        of_target = type(loss)(loss.targets[[index]], loss.weights)
        return minimise(Objective(design, of_target, penalty), how, begin)

    def finished(index: int, begun: Minimum) -> Minimum:
        """Go on from a descent, whose steps count towards max_iter and stay in the history."""
        steps_left = optimiser.most_steps + 1 - len(begun.history)
        if begun.converged or not steps_left:
            return begun
        rest = alone(index, begun.params, optimiser.model_copy(update={"max_iter": steps_left}))
        return replace(rest, history=np.append(begun.history, rest.history[1:]))

    if penalty.l1 and optimiser.solver == "auto" and p <= np.clip(2 * count, _FEW, _MOST_SWEPT):
        from glmfmri.models.coordinate import descend

        return [finished(i, one) for i, one in enumerate(descend(objective, optimiser, params))]
    return [alone(i, None if params is None else params[[i]]) for i in range(count)]


def _fit_targets(
    design: FeatureMatrix,
    targets: np.ndarray,
    penalty: Penalty,
    optimiser: Optimiser,
    start: LinearModel | None,
) -> IterativeFit:
    """Minimise the penalised squared error of each target."""
    loss = SquaredLoss(targets.T, design.weights[None])
    minima = _minima(Objective(design, loss, penalty), optimiser, start)
    params = np.concatenate([one.params for one in minima])
    return _report(design.coef(params), design.intercept(params), minima, optimiser)


def _fit_in_sample_space(
    x: np.ndarray, loss: Loss, alpha: float, fit_intercept: bool, optimiser: Optimiser
) -> IterativeFit:
    origin = x[0] * fit_intercept
    fit = fit_gram(
        gram_matrix(x, origin),
        loss,
        alpha,
        fit_intercept=fit_intercept,
        tol=optimiser.tolerance**2,  # about one more step, which is cheap beside the Gram matrix
        max_iter=optimiser.most_steps,
    )
    coef = fit.coef(x)  # the dual weights sum to zero, so the origin drops out
    converged = bool(fit.excess <= optimiser.tolerance * fit.history[-1])
    minimum = Minimum(fit.dual, fit.history, float(fit.excess), converged)
    return _report(coef, fit.intercept - coef @ origin, [minimum], optimiser)


def _report(
    coef: np.ndarray, intercept: np.ndarray, minima: Sequence[Minimum], optimiser: Optimiser
) -> IterativeFit:
    """One result for all targets, whose objectives add up."""
    steps = np.arange(max(len(one.history) for one in minima))
    history = np.sum([one.history.take(steps, mode="clip") for one in minima], axis=0)
    excess = sum(one.excess for one in minima)
    converged = all(one.converged for one in minima)
    other_remedy = "raise alpha" if optimiser.solver == "auto" else "use solver='auto'"
    text = (
        f"Solver {optimiser.solver!r} did not converge in {steps[-1]} steps: the objective, "
        f"{history[-1]:.6g}, may be {excess:.2g} above its minimum. Raise max_iter, standardise "
        f"the features or {other_remedy}."
    )
    notices = () if converged else (Notice("not_converged", text, "warning"),)
    return IterativeFit(coef, intercept, history, excess, converged, notices)
