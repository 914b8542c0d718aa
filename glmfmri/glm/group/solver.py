"""Weighted least squares across subjects, with other weights in every voxel.

A weight is 0 for a subject without data, and otherwise 1, or 1/(vᵢ + τ²) under mixed effects.
Voxels lead each array here, as NumPy's batched linear algebra wants. Weights with a single row
serve all voxels, so that complete data need only one factorisation.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

SMALL_GROUP = 5
"""Below this many subjects, a group's variance is too uncertain to set degrees of freedom."""

_NO_DIRECTION = 1e-9
# Maps are float32, so residuals this small beside the data are rounding error.
_ROUNDING = float(np.finfo(np.float32).eps) ** 2


@dataclass(frozen=True)
class Coverage:
    """The subjects that each voxel has, and what of the design they can estimate."""

    basis: np.ndarray
    """Q (subjects, rank), orthonormal."""
    present: np.ndarray
    """(voxels or 1, subjects), boolean."""

    @cached_property
    def products(self) -> np.ndarray:
        """The outer product qᵢqᵢᵀ of each subject's row of the basis, (subjects, rank²)."""
        return (self.basis[:, :, None] * self.basis[:, None, :]).reshape(len(self.basis), -1)

    @cached_property
    def unseen(self) -> np.ndarray:
        """Projectors (voxels or 1, rank, rank) on the directions that lost all their subjects."""
        sizes, directions = np.linalg.eigh(self.gram(self.present))
        return (directions * (sizes < _NO_DIRECTION)[:, None, :]) @ directions.mT

    def gram(self, weights: np.ndarray) -> np.ndarray:
        return (weights @ self.products).reshape(len(weights), *2 * self.basis.shape[1:])

    def estimates(self, rows: np.ndarray) -> np.ndarray:
        """Whether each voxel can estimate the contrast `rows` (q, rank), which are orthonormal."""
        return np.abs(rows @ self.unseen).max(axis=(1, 2)) < 1e-5


@dataclass(frozen=True)
class Solution:
    weights: np.ndarray
    """(voxels or 1, subjects)."""
    gram: np.ndarray
    """QᵀWQ, filled up in unseen directions so that it has an inverse."""
    inverse: np.ndarray
    coordinates: np.ndarray
    """θ, (measures, voxels, rank)."""
    residuals: np.ndarray
    """y − Qθ, (measures, voxels, subjects)."""
    freedom: np.ndarray
    """The diagonal of the residual-forming matrix, 0 for a subject without data."""


def solve(values: np.ndarray, weights: np.ndarray, layout: Coverage) -> Solution:
    """Fit `values` (measures, voxels, subjects), which are finite even where they are missing."""
    gram = layout.gram(weights) + layout.unseen * weights.max(axis=1)[:, None, None]
    inverse = 1 / gram if gram.shape[1] == 1 else np.linalg.inv(gram)
    coordinates = np.einsum("vrs,kvs->kvr", inverse, (weights * values) @ layout.basis)
    leverage = weights * (inverse.reshape(len(inverse), -1) @ layout.products.T)
    residuals = values - coordinates @ layout.basis.T
    return Solution(weights, gram, inverse, coordinates, residuals, layout.present - leverage)


@dataclass(frozen=True)
class Tested:
    """q × measures estimates in each voxel, row by row, and their joint test."""

    effect: np.ndarray
    covariance: np.ndarray
    f: np.ndarray
    """t², for a single estimate. NaN where there is no test."""
    dof: np.ndarray
    epsilon: np.ndarray
    """What multiplies the numerator's degrees of freedom: 1, except in a univariate F."""


def joint_test(
    values: np.ndarray,
    solution: Solution,
    layout: Coverage,
    rows: np.ndarray,
    groups: np.ndarray,
    mixed: bool = False,
    univariate: bool = False,
) -> Tested:
    """Test `rows` (q, rank) on every measure, with a covariance for each of the `groups`.

    An estimate is Σ aᵢ·√wᵢ·yᵢ, so its covariance is Σ_g (Σ_{i∈g} aᵢaᵢᵀ) ⊗ S_g. S_g is the group's
    weighted residual products over ν_g, its share of the residual degrees of freedom. With one
    group this is the usual t or F, and with several Welch's. Under `mixed` effects S_g is at
    least 1 (Knapp and Hartung's truncated correction), and the error of the weights is added.

    Winkler's G has the covariance (XᵀWX)⁻¹ instead, which belongs to another estimator. The two
    agree for cell means, but G is far too liberal for a slope that groups share.
    """
    root = np.sqrt(solution.weights)
    influence = rows @ solution.inverse @ layout.basis.T * root[:, None, :]
    residuals = (solution.residuals * root).transpose(1, 0, 2)
    rounding = _ROUNDING * ((values * root) ** 2).mean(axis=2).sum(axis=0)
    size, usable = len(rows) * len(values), layout.estimates(rows) & (rounding > 0)
    spreads, scatters, dofs, has_small_group = [], [], [], np.zeros(1, bool)
    for group in np.unique(groups):
        members = slice(None) if np.ptp(groups) == 0 else groups == group
        dof = solution.freedom[:, members].sum(axis=1)
        a, r = influence[..., members], residuals[..., members]
        scatter = r @ r.mT / np.maximum(dof, 1e-6)[:, None, None]
        is_known = (dof > 0.5) & (np.einsum("vkk->v", scatter) > rounding)
        is_unused = (a**2).sum(axis=(1, 2)) <= _NO_DIRECTION * (influence**2).sum(axis=(1, 2))
        usable = usable & (is_known | is_unused)
        is_small = layout.present[:, members].sum(axis=1) < SMALL_GROUP
        has_small_group = has_small_group | (is_small & ~is_unused)
        spread = a @ a.mT
        if mixed:
            scatter = np.maximum(scatter, 1)
            spread += _from_weights(influence, solution, layout, groups == group)
        spreads.append(spread)
        scatters.append(scatter)
        dofs.append(np.maximum(dof, 0.5))
    parts = [
        np.einsum("vab,vkl->vakbl", spread, scatter).reshape(-1, size, size)
        for spread, scatter in zip(spreads, scatters, strict=True)
    ]
    effect = np.einsum("qr,kvr->vqk", rows, solution.coordinates).reshape(-1, size)
    covariance = np.sum(parts, axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        if univariate:
            f, dof, epsilon = _univariate_f(effect, covariance, spreads, scatters, dofs)
        else:
            precision, invertible = _inverse(covariance)
            wald = np.einsum("va,vab,vb->v", effect, precision, effect)
            f, dof = _as_f(wald, [precision @ part for part in parts], dofs, len(values))
            usable, epsilon = usable & invertible, np.ones(len(f))
        if len(parts) > 1 and has_small_group.any():
            most = _dof_of_design(spreads, dofs) * (len(values) * epsilon if univariate else 1)
            dof = np.where(has_small_group, np.minimum(dof, most), dof)
    tested = np.where(usable & (dof > 0.5), 1.0, np.nan)
    return Tested(
        effect * tested[:, None],
        covariance * tested[:, None, None],
        f * tested,
        dof * tested,
        epsilon * tested,
    )


def _univariate_f(
    effect: np.ndarray,
    covariance: np.ndarray,
    spreads: list[np.ndarray],
    scatters: list[np.ndarray],
    dofs: list[np.ndarray],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """F = ‖effect‖² / tr(C), its denominator's dof and ε, for the covariance C = Σ_g A_g ⊗ S_g.

    Box's approximation gives the numerator tr(C)² / tr(C²) degrees of freedom, which is ε times
    the number of estimates, and the denominator tr(C)² / Σ_g [tr(A_g)² tr(S_g²) / ν_g]. With one
    group these are the F of a repeated-measures ANOVA and Greenhouse and Geisser's correction.
    """
    total = np.einsum("vaa->v", covariance)
    epsilon = total**2 / np.einsum("vab,vab->v", covariance, covariance) / effect.shape[1]
    error = sum(
        np.einsum("vaa->v", spread) ** 2 * np.einsum("vkl,vkl->v", scatter, scatter) / dof
        for spread, scatter, dof in zip(spreads, scatters, dofs, strict=True)
    )
    return np.einsum("va,va->v", effect, effect) / total, total**2 / error, epsilon


def _dof_of_design(spreads: list[np.ndarray], dofs: list[np.ndarray]) -> np.ndarray:
    """The degrees of freedom if all groups had one variance, after Bell and McCaffrey.

    Welch's come from the estimated variances. Where a few subjects agree by chance, t grows and so
    do its degrees of freedom: 3 subjects against 54 then give p < 0.001 up to 15 times too often.
    An F test also gets no more than the comparison that leans most on one group would have.
    """
    precision = _inverse(np.sum(spreads, axis=0))[0]
    shares = [precision @ spread for spread in spreads]
    most = _as_f(np.zeros(1), shares, dofs, measures=1)[1]
    for share, dof in zip(shares, dofs, strict=True):
        most = np.minimum(most, dof / np.linalg.eigvals(share).real.max(axis=1) ** 2)
    return most


def _from_weights(
    influence: np.ndarray, solution: Solution, layout: Coverage, members: np.ndarray
) -> np.ndarray:
    """What the error of one group's τ² adds to the covariance, after Kackar and Harville.

    It is Var(τ²) · Cov(∂estimate/∂τ²), with Var(τ²) = 2 / tr(PDPD) for REML's projector P and the
    group's indicator D. Without it, eight subjects can reject over 7% of true nulls.
    """
    weights, inverse = solution.weights * members, solution.inverse
    leverage = layout.present - solution.freedom
    squared = inverse @ layout.gram(weights**2)
    information = (weights**2 * (1 - 2 * leverage)).sum(1) + np.einsum(
        "vab,vba->v", squared, squared
    )
    slope = influence * weights[:, None, :]
    fitted = slope * np.sqrt(weights)[:, None, :] @ layout.basis
    change = slope @ slope.mT - fitted @ inverse @ fitted.mT
    is_known = information > _NO_DIRECTION * (weights**2).sum(axis=1)
    return change * (2 / np.where(is_known, information, np.inf))[:, None, None]


def _inverse(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sizes, directions = np.linalg.eigh(covariance)
    invertible = sizes[:, 0] > 1e-12 * sizes[:, -1]
    sizes[~invertible] = 1
    return (directions / sizes[:, None, :]) @ directions.mT, invertible


def _as_f(
    wald: np.ndarray, shares: list[np.ndarray], dofs: list[np.ndarray], measures: int
) -> tuple[np.ndarray, np.ndarray]:
    """F and its denominator dof, given each group's share M_g of the covariance.

    A = Σ_g [tr(M_g²) + tr(M_g)²] / 2ν_g measures the error of that covariance. For one estimate,
    both approximations below are Satterthwaite's, with 1/A degrees of freedom.
    """
    q = shares[0].shape[1]
    if len(shares) == measures == 1:
        return wald / q, np.round(dofs[0])
    error = sum(
        (np.einsum("vab,vba->v", share, share) + np.einsum("vaa->v", share) ** 2) / (2 * dof)
        for share, dof in zip(shares, dofs, strict=True)
    )
    if measures == 1:  # Johansen's, which for one factor is Welch's ANOVA
        return wald / (q + 2 * error - 6 * error / (q + 2)), np.asarray(q * (q + 2) / (3 * error))
    wishart_dof = np.asarray(q * (q + 1) / (2 * error))  # Hotelling's T², exact for one group
    return wald * (wishart_dof - q + 1) / (wishart_dof * q), wishart_dof - q + 1
