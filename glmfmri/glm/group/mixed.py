"""The between-subject variance τ² of every voxel, by restricted maximum likelihood.

With yᵢ ~ N(xᵢᵀβ, vᵢ + τ²) and wᵢ = 1/(vᵢ + τ²), REML minimises

    −Σ log wᵢ + log|XᵀWX| + Σ wᵢrᵢ².

That can have several minima when the vᵢ differ widely, so a grid finds the lowest before it is
refined.
"""

import numpy as np

from glmfmri.glm.group.solver import Coverage, Solution, solve

_GRID_POINTS = 16
_REFINEMENTS = 7
_MOST_SWEEPS = 20


def between_variances(
    values: np.ndarray, within: np.ndarray, layout: Coverage, groups: np.ndarray
) -> np.ndarray:
    """Each subject's τ², which is shared within each of the `groups`.

    `values`, their positive first-level variances `within` and the result are (voxels, subjects).
    """
    plain = solve(values[None], layout.present.astype(float), layout)
    squares = layout.present * plain.residuals[0] ** 2
    ceiling = (squares + layout.present * within).sum(axis=1)
    members = [groups == group for group in np.unique(groups)]
    between = np.zeros_like(within)
    for in_group in members:
        between[:, in_group] = (squares @ in_group / np.maximum(plain.freedom @ in_group, 0.5))[
            :, None
        ]
    # Groups that share a slope depend on each other, so they take turns until none moves.
    voxels = np.arange(len(values))
    for sweep in range(1 if len(members) == 1 else _MOST_SWEEPS):
        part = Coverage(layout.basis, layout.present[voxels if len(layout.present) > 1 else [0]])
        y, v, tau = values[voxels], within[voxels], between[voxels]
        for in_group in members:
            near = tau[:, in_group.argmax()] if sweep else None
            tau[:, in_group] = _best(y, v + tau * ~in_group, in_group, part, ceiling[voxels], near)[
                :, None
            ]
        moved = (np.abs(tau - between[voxels]) / (v + tau)).max(axis=1) > 1e-3
        between[voxels] = tau
        if not len(voxels := voxels[moved]):
            break
    return between


def _best(
    values: np.ndarray,
    rest: np.ndarray,
    in_group: np.ndarray,
    layout: Coverage,
    ceiling: np.ndarray,
    near: np.ndarray | None,
) -> np.ndarray:
    """The best variance to add to the subjects `in_group`, anywhere or else `near` an earlier one.

    It is sought as u = log(1 + τ²/smallest vᵢ).
    """
    smallest = np.where(layout.present & in_group, rest, ceiling[:, None]).min(axis=1)

    def fit(u: np.ndarray) -> Solution:
        added = (smallest * np.expm1(u))[:, None] * in_group
        return solve(values[None], layout.present / (rest + added), layout)

    if near is None:
        grid = np.linspace(0, np.log1p(ceiling / smallest), _GRID_POINTS)
    else:
        grid = np.maximum(np.log1p(near / smallest) + np.array([[-0.3], [0.3]]), 0)
    losses, pulls = np.empty((2, *grid.shape))
    for index, solution in enumerate(map(fit, grid)):
        losses[index], pulls[index] = _loss(solution, layout), _pull(solution, in_group)
    voxels, best = np.arange(len(values)), losses.argmin(axis=0)
    beside = np.clip(best + np.where(pulls[best, voxels] > 0, 1, -1), 0, len(grid) - 1)
    u, pull = grid[best, voxels], pulls[best, voxels]
    other, other_pull = grid[beside, voxels], pulls[beside, voxels]
    for _ in range(_REFINEMENTS if near is None else 4):  # false position, in its Illinois form
        is_open = pull * other_pull < 0
        step = np.divide(pull * (other - u), pull - other_pull, np.zeros_like(u), where=is_open)
        new_pull = _pull(fit(u + step), in_group)
        crossed = new_pull * pull < 0
        other, other_pull = np.where(crossed, u, other), np.where(crossed, pull, other_pull / 2)
        u, pull = u + step, new_pull
    return smallest * np.expm1(u)


def _loss(solution: Solution, layout: Coverage) -> np.ndarray:
    weights = solution.weights
    terms = weights * solution.residuals[0] ** 2 - np.log(weights + ~layout.present)
    filled_in = np.einsum("vrr->v", layout.unseen) * np.log(weights.max(axis=1))
    return terms.sum(axis=1) + np.linalg.slogdet(solution.gram)[1] - filled_in


def _pull(solution: Solution, in_group: np.ndarray) -> np.ndarray:
    """log(Σ w²r² / Σ w(1 − h)): positive if τ² should grow, and nearly linear in u."""
    seen = (solution.weights * solution.residuals[0]) ** 2 @ in_group
    expected = (solution.weights * solution.freedom) @ in_group
    return np.log(np.maximum(seen, 1e-300)) - np.log(np.maximum(expected, 1e-300))
