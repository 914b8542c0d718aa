"""Mixed effects: every voxel's between-subject variance τ², and the test that it weights.

With yᵢ ~ N(xᵢᵀβ, vᵢ + τ²) and wᵢ = 1/(vᵢ + τ²), REML minimises

    −Σ log wᵢ + log|XᵀWX| + Σ wᵢrᵢ².

That can have several minima when the vᵢ differ widely, so a grid finds the lowest before it is
refined.
"""

import numpy as np

from glmfmri.glm.group.solver import (
    NO_DIRECTION,
    ROUNDING,
    Coverage,
    Solution,
    Tested,
    invert,
    solve,
)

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
        start = squares @ in_group / np.maximum(plain.freedom @ in_group, 0.5)
        between[:, in_group] = start[:, None]
    # Groups that share a slope depend on each other, so they take turns until none moves.
    voxels = np.arange(len(values))
    for sweep in range(1 if len(members) == 1 else _MOST_SWEEPS):
        part = Coverage(layout.basis, layout.present[voxels if len(layout.present) > 1 else [0]])
        y, v, tau = values[voxels], within[voxels], between[voxels]
        for in_group in members:
            near = tau[:, in_group.argmax()] if sweep else None
            best = _best(y, v + tau * ~in_group, in_group, part, ceiling[voxels], near)
            tau[:, in_group] = best[:, None]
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


def weighted_test(
    values: np.ndarray, within: np.ndarray, layout: Coverage, rows: np.ndarray, groups: np.ndarray
) -> Tested:
    """Test `rows` (q, rank) on `values` with first-level variances `within`, (voxels, subjects).

    An estimate is Σ aᵢ·√wᵢ·yᵢ, so its covariance is Σ_g s_g Σ_{i∈g} aᵢaᵢᵀ over the `groups`. s_g is
    the group's mean weighted squared residual, but at least 1 (Knapp and Hartung's truncated
    correction), and the error of the weights is added.
    """
    between = between_variances(values, within, layout, groups)
    weights = layout.present / (within + between)
    solution, root = solve(values[None], weights, layout), np.sqrt(weights)
    influence = rows @ solution.inverse @ layout.basis.T * root[:, None, :]
    squares = weights * solution.residuals[0] ** 2
    rounding = ROUNDING * (weights * values**2).mean(axis=1)
    usable, parts, dofs, sizes = layout.estimates(rows) & (rounding > 0), [], [], []
    for members in groups == np.unique(groups)[:, None]:
        dof, own = solution.freedom @ members, influence[..., members]
        scatter = squares @ members / np.maximum(dof, 1e-6)
        is_unused = (own**2).sum(axis=(1, 2)) <= NO_DIRECTION * (influence**2).sum(axis=(1, 2))
        usable = usable & ((dof > 0.5) & (scatter > rounding) | is_unused)
        added, dof_of_weights = _from_weights(influence, solution, layout, members)
        parts.append((own @ own.mT + added) * np.maximum(scatter, 1)[:, None, None])
        # Where a few precise subjects dominate, the residual degrees of freedom are twice too
        # lenient at p = 0.001. Satterthwaite's are far too strict, as s_g is never below 1.
        dofs.append(np.maximum(np.minimum(dof, (dof + dof_of_weights) / 2), 0.5))
        sizes.append(np.linalg.norm(rows @ layout.basis[members].T, 2) ** 2)
    effect, covariance, q = solution.coordinates[0] @ rows.T, np.sum(parts, axis=0), len(rows)
    precision, invertible = invert(covariance)
    f, dof = np.einsum("va,vab,vb->v", effect, precision, effect) / q, dofs[0]
    if len(parts) > 1:  # Johansen's F, which for one row is Satterthwaite's t
        shares = precision @ np.array(parts)
        squared = np.einsum("gvab,gvba->gv", shares, shares) + np.einsum("gvaa->gv", shares) ** 2
        error = (squared / np.array(dofs)).sum(axis=0) / 2 + 1e-300
        f = f * q / (q + 2 * error - 6 * error / (q + 2))
        # Where a small group agrees by chance, F and these degrees of freedom would grow together.
        # So they never exceed what the design gives if all variances are equal.
        most = 1 / (np.square(sizes)[:, None] / np.array(dofs)).max(axis=0)
        dof = np.minimum(q * (q + 2) / (3 * error), most)
    of_groups = between[:, np.unique(groups, return_index=True)[1]].T
    return Tested(effect, covariance, f, dof, between=of_groups).only(usable & invertible)


def _from_weights(
    influence: np.ndarray, solution: Solution, layout: Coverage, members: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What the error of one group's τ² adds to the covariance, and its Satterthwaite's dof.

    After Kackar and Harville, the first is
    Var(τ²) · Cov(∂estimate/∂τ²), with Var(τ²) = 2 / tr(PDPD) for REML's projector P and the
    group's indicator D. Without it, eight subjects can reject over 7% of true nulls.
    """
    weights, inverse = solution.weights * members, solution.inverse
    leverage = layout.present - solution.freedom
    squared = inverse @ layout.gram(weights**2)
    information = (weights**2 * (1 - 2 * leverage)).sum(axis=1)
    information += np.einsum("vab,vba->v", squared, squared)
    slope = influence * weights[:, None, :]
    fitted = slope * np.sqrt(weights)[:, None, :] @ layout.basis
    change = slope @ slope.mT - fitted @ inverse @ fitted.mT
    is_known = information > NO_DIRECTION * (weights**2).sum(axis=1)
    squares = (influence**2).sum(axis=1) * members
    dof = information * (squares.sum(axis=1) / ((squares * weights).sum(axis=1) + 1e-300)) ** 2
    return change * (2 / np.where(is_known, information, np.inf))[:, None, None], dof
