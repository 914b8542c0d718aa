"""Weighted least squares across subjects, with other weights in every voxel.

A weight is 0 for a subject without data, and otherwise 1, or 1/(vᵢ + τ²) under mixed effects.
Voxels lead each array here, as NumPy's batched linear algebra wants. Weights with a single row
serve all voxels, so that complete data need only one factorisation.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmfmri.parallel import blocks

NO_DIRECTION = 1e-9
# Maps are float32, so residuals this small beside the data are rounding error.
ROUNDING = float(np.finfo(np.float32).eps) ** 2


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
        return (directions * (sizes < NO_DIRECTION)[:, None, :]) @ directions.mT

    @cached_property
    def estimators(self) -> np.ndarray:
        """(voxels or 1, rank, subjects): the subjects' weights in the ordinary estimates."""
        inverse = invert(self.gram(self.present) + self.unseen)[0]
        return inverse @ self.basis.T * self.present[:, None, :]

    def orthonormal(self, weights: np.ndarray) -> np.ndarray:
        """An orthonormal basis (voxels or 1, subjects, rank) of √W·Q, with 0 for what is unseen."""
        sizes, directions = np.linalg.eigh(self.gram(weights))
        scales = np.where(sizes > NO_DIRECTION * weights.max(), sizes, np.inf) ** -0.5
        return self.basis @ (directions * scales[:, None, :]) * np.sqrt(weights)[:, :, None]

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
    epsilon: np.ndarray | float = 1.0
    """What multiplies the numerator's degrees of freedom: 1, except in a univariate F."""
    allowance: np.ndarray | float = np.nan
    """Of a mixed model, (2, voxels or 1), as in `Contrast`."""
    between: np.ndarray | float = np.nan
    """Under mixed effects, τ² (variance groups, voxels)."""

    def only(self, usable: np.ndarray) -> "Tested":
        """The same, with NaN in the voxels that are not `usable` or have no degrees of freedom."""
        kept = np.where(usable & (self.dof > 0.5), 1.0, np.nan)
        effect, covariance = self.effect * kept[:, None], self.covariance * kept[:, None, None]
        others = self.f, self.dof, self.epsilon, self.allowance, self.between
        return Tested(effect, covariance, *(values * kept for values in others))


def in_blocks(wanted: np.ndarray, present: np.ndarray, size: int) -> list[np.ndarray]:
    """The `wanted` columns of `present` (maps, columns), in blocks of indices.

    Complete columns stay together, so that they share their weights.
    """
    complete = present.all(axis=0)
    kinds = np.flatnonzero(wanted & complete), np.flatnonzero(wanted & ~complete)
    return [columns[part] for columns in kinds for part in blocks(len(columns), size)]


def invert(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverses of symmetric matrices (voxels, k, k), and whether each has one."""
    if covariance.shape[1] == 1:
        return 1 / np.where(covariance > 0, covariance, 1), covariance[:, 0, 0] > 0
    sizes, directions = np.linalg.eigh(covariance)
    invertible = sizes[:, 0] > 1e-12 * sizes[:, -1]
    sizes[~invertible] = 1
    return (directions / sizes[:, None, :]) @ directions.mT, invertible


def times(rows: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Each voxel's `rows` (voxels, k, a) times its matrix (voxels or 1, a, b)."""
    if len(matrices) > 1:
        return rows @ matrices
    return (rows.reshape(-1, rows.shape[2]) @ matrices[0]).reshape(*rows.shape[:2], -1)
