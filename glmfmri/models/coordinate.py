"""The elastic net on few features, by whole Newton steps that coordinate descent finds.

A step costs little, and many targets, such as one for each voxel, take theirs together. Importing
this module loads numba.
"""

import numpy as np

from glmfmri.compiling import compiled
from glmfmri.models.losses import SquaredLoss
from glmfmri.models.objective import Objective
from glmfmri.models.optimisers import Minimum, Optimiser
from glmfmri.models.penalties import least_slope

_MOST_STEPS = 20
_MOST_MOVES = 500_000  # of single parameters, which cost about as much as `minimise` would


def descend(objective: Objective, optimiser: Optimiser, start: np.ndarray | None) -> list[Minimum]:
    """Fit each target of a squared loss by itself, or the one target of a logistic loss.

    A target is done when no slope exceeds δ·l1 with δ = tol/2, for it is then within 2δ times its
    objective of the minimum. Needs l1 > 0. There is no line search, so a step that does not help
    ends the descent. Those that have not converged should go on with `minimise`.
    """
    design, penalty, x = objective.design, objective.penalty, objective.design.matrix
    loss = type(objective.loss)(objective.loss.targets[:, None], objective.loss.weights)
    params = objective.null_point().params if start is None else start
    is_squared = isinstance(loss, SquaredLoss)
    # Only the squared loss places its intercept exactly, so a huge l1 must not excuse that slope.
    unit = penalty.l1 if is_squared else min(penalty.l1, design.norms.max())
    goal = optimiser.tolerance * unit / 2
    history, trial, slopes = list[np.ndarray](), params, np.full(len(params), np.inf)
    for _ in range(1 + min(optimiser.most_steps, 1 if is_squared else _MOST_STEPS)):
        local = loss.at((trial @ x.T)[:, None])
        values = local.value + penalty.value(design.coef(trial), axis=1)
        if history and not values.sum() <= (1 + 1e-13) * history[-1].sum():
            break
        params, gradient = trial, local.gradient[:, 0] @ x + objective.l2 * trial
        slopes = np.abs(least_slope(params, gradient, objective.l1)).max(axis=1)
        history.append(values)
        if (steepest := slopes.max()) <= goal or (is_squared and len(history) > 1):
            break
        rows = x if is_squared else x * np.sqrt(local.diagonal[0].T)
        hessian = (design.gram if is_squared else rows.T @ rows) + np.diag(objective.l2)
        # Far from the minimum, the logistic loss is not worth solving its model exactly.
        enough = 0 if is_squared else 0.1 * steepest * min(steepest / unit, 0.1)
        trial = params.copy()
        _sweep(hessian, trial, gradient, objective.l1, max(enough, goal / 4))
    gaps = (2 * slopes / unit).tolist()
    return [
        Minimum(row[None], values, gap * values[-1], gap <= optimiser.tolerance)
        for row, values, gap in zip(params, np.transpose(history), gaps, strict=True)
    ]


@compiled
def _sweep(
    hessian: np.ndarray, params: np.ndarray, gradients: np.ndarray, l1: np.ndarray, enough: float
) -> None:
    """Move each row of `params` towards the minimum of a quadratic plus Σ l1·|params|, in place.

    One parameter moves at a time, and its row of `gradients` follows. A row is done when a whole
    sweep changes the slopes by less than `enough`.
    """
    for target in range(len(params)):
        x, gradient = params[target], gradients[target]
        for _ in range(_MOST_MOVES // max(len(x), 100)):
            moved = 0.0
            for j in range(len(x)):
                pull, curvature = hessian[j, j] * x[j] - gradient[j], max(hessian[j, j], 1e-300)
                change = (pull - min(max(pull, -l1[j]), l1[j])) / curvature - x[j]
                if change != 0:
                    x[j] += change
                    moved += abs(change) * curvature
                    for k in range(len(x)):
                        gradient[k] += change * hessian[j, k]
            if moved <= enough:
                break
