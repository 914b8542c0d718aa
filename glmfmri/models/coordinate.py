"""Coordinate descent for the elastic net on many targets at once, such as one for each voxel."""

import numpy as np

from glmfmri.models.objective import FeatureMatrix
from glmfmri.models.optimisers import Minimum, Optimiser
from glmfmri.models.penalties import Penalty, least_slope, soft_threshold

SWEEPS_PER_CHECK = 5


def descend_together(
    design: FeatureMatrix,
    targets: np.ndarray,
    penalty: Penalty,
    optimiser: Optimiser,
    start: np.ndarray | None,
) -> list[Minimum]:
    """Sweep over the features, moving the weight of every target (n, t) in one operation.

    A target is done when no slope exceeds δ·l1 with δ = tol/2, for its duality gap is then under
    2δ times its objective. Needs l1 > 0. A history holds only the first and last objective.
    """
    x, weights = design.coef(design.matrix), design.weights
    means = np.average(targets, axis=0, weights=weights) * bool(design.constant)
    y = targets - means
    covariance, pull = design.gram[: len(x.T), : len(x.T)].copy(), (x.T * weights) @ y
    curvature = covariance.diagonal() + penalty.l2
    np.fill_diagonal(covariance, 0)
    coef = np.zeros_like(pull) if start is None else design.coef(start).T.copy()
    coef[curvature == 0] = 0

    def values() -> np.ndarray:
        return weights @ (y - x @ coef) ** 2 / 2 + penalty.value(coef, axis=0)

    first = values()
    # Stop at about the cost of fitting each target alone by Newton's method.
    sweeps = optimiser.max_iter or min(200 * y.shape[1] // len(coef), 2000)
    gaps, active = np.empty(y.shape[1]), np.arange(y.shape[1])
    for _ in range(0, sweeps, SWEEPS_PER_CHECK):
        moving, pulls = coef.take(active, axis=1), pull.take(active, axis=1)
        for j in np.tile(np.flatnonzero(curvature), min(sweeps, SWEEPS_PER_CHECK)):
            moving[j] = soft_threshold(pulls[j] - covariance[j] @ moving, penalty.l1) / curvature[j]
        gradient = covariance @ moving + curvature[:, None] * moving - pulls
        coef[:, active] = moving
        gaps[active] = 2 * np.abs(least_slope(moving, gradient, penalty.l1)).max(0) / penalty.l1
        active = np.flatnonzero(gaps > optimiser.tolerance)
        if not active.size:
            break
    params = design.params(coef.T, means - design.means @ coef)
    histories = np.column_stack([first, values()])
    return [
        Minimum(row[None], history, gap * history[-1], gap <= optimiser.tolerance)
        for row, history, gap in zip(params, histories, gaps.tolist(), strict=True)
    ]
