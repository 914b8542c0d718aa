"""Freedman and Lane's statistics, for a batch of rearrangements in a tile of columns.

The residuals r of the null model are scaled to unit length once. Rearranging the design's basis Q
instead of the data, a batch then needs the one product Q*ᵀr. Every statistic is given as a partial
correlation ρ, with ρ² = qF / (qF + ν).

A map keeps its missing values when it is rearranged, so a column that lacks some has its own
Q*ᵀQ*. Those small matrices are on the first two axes, and are factorised for all columns at once.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmfmri.inference.partition import Partition
from glmfmri.inference.rearrangements import BlockPermutations, Flips

_NO_PIVOT = 1e-10


class Statistic(NamedTuple):
    """The last two broadcast to the first."""

    partial: np.ndarray
    """ρ (batch, columns), 0 where there is no test."""
    dof: np.ndarray
    testable: np.ndarray


@dataclass(frozen=True, eq=False)
class RearrangedDesigns:
    """A batch of rearrangements. What they leave alone has one entry on the batch's axis."""

    basis: np.ndarray
    """(rank, batch or 1, maps), permuted but not flipped."""
    signs: np.ndarray
    """(batch or 1, maps) of ±1."""
    relearnt: np.ndarray | float = 1.0
    """(batch, 1): how much noisier the influential maps would be found, if learnt after it."""

    @classmethod
    def observed(cls, hypothesis: Partition) -> "RearrangedDesigns":
        return cls(hypothesis.basis.T[:, None], np.ones((1, len(hypothesis.basis))))

    @classmethod
    def of(
        cls, hypothesis: Partition, scheme: Flips | BlockPermutations, numbers: slice
    ) -> "RearrangedDesigns":
        observed = cls.observed(hypothesis)
        if isinstance(scheme, Flips):
            return cls(observed.basis, scheme.signs(numbers))
        return cls(hypothesis.basis.T.take(scheme.orders(numbers), axis=1), observed.signs)

    @cached_property
    def loadings(self) -> np.ndarray:
        """The signed basis, (rank, batch, maps)."""
        return self.basis * self.signs

    @cached_property
    def products(self) -> np.ndarray:
        """(rank, rank, batch or 1, maps), which sum to Q*ᵀQ* over the maps that are present."""
        return self.basis[:, None] * self.basis


class Tile:
    """Some columns of the data, (maps, columns): all complete, or all with missing values."""

    def __init__(self, hypothesis: Partition, data: np.ndarray) -> None:
        self.hypothesis = hypothesis
        present = np.isfinite(data)
        self.present = None if present.all() else present.astype(float)
        values = np.where(present, data, 0).astype(float, copy=False)
        residuals = self._null_residuals(values)
        length = np.linalg.norm(residuals, axis=0)
        self.varies = length > 1e-12 * np.linalg.norm(values, axis=0)
        self.residuals = residuals * _reciprocal(length, self.varies)

    def statistic(self, batch: RearrangedDesigns, signed: bool) -> Statistic:
        """The classical t or F of each rearrangement."""
        fits = sum_maps(batch.loadings, self.residuals)
        count, rank, testable = len(self.residuals), len(fits), np.array(True)
        if self.present is not None:
            factor, count = _Cholesky(self._grams(batch)), self.present.sum(axis=0)
            fits, rank = factor.solve(fits), factor.kept.sum(axis=0)
            testable = np.asarray(factor.kept[self.hypothesis.nuisance :].all(axis=0))
        dof = (count - rank - np.sign(self._per_map).sum(axis=0)).astype(fits.dtype)
        partial, testable = self._ordinary(fits, signed), testable & (dof > 0.5)
        if not testable.all():
            partial *= testable
        return Statistic(partial, np.atleast_2d(np.maximum(dof, 0.5)), testable & self.varies)

    def for_null_maps(self) -> "Tile":
        """The tile to rearrange, once the observed statistic has been taken."""
        return self

    def _ordinary(self, fits: np.ndarray, signed: bool) -> np.ndarray:
        nuisance = self.hypothesis.nuisance
        partial = fits[-1] if signed else np.sqrt(_dot(fits[nuisance:], fits[nuisance:]))
        if nuisance:
            left = 1 - _dot(fits[:nuisance], fits[:nuisance])
            partial /= np.sqrt(np.maximum(left, 1e-12, out=left), out=left)
        return partial

    def _null_residuals(self, values: np.ndarray) -> np.ndarray:
        """The values less their fit by the nuisance columns, from the maps that each voxel has."""
        hypothesis = self.hypothesis
        nuisance, values = hypothesis.basis[:, : hypothesis.nuisance], self._centred(values)
        if not hypothesis.nuisance:
            return values
        if self.present is None:
            return values - nuisance @ (nuisance.T @ values)
        gram = self._grams(RearrangedDesigns.observed(hypothesis))[:, :, 0]
        size = hypothesis.nuisance
        inverse = _Cholesky(gram[:size, :size]).solve(np.eye(size)[:, :, None])
        for _ in range(2):  # the second pass mends the rounding of the normal equations
            beta = _dot(inverse, _dot(inverse.swapaxes(0, 1), nuisance.T @ values))
            values = values - self._centred(nuisance @ beta * self.present)
        return values

    def _centred(self, values: np.ndarray) -> np.ndarray:
        """Less each subject's own mean, where those are absorbed."""
        absorbed = self.hypothesis.absorbed
        if not len(absorbed):
            return values
        means = absorbed.T @ (absorbed @ values * self._per_map)
        return values - (means if self.present is None else means * self.present)

    def _grams(self, batch: RearrangedDesigns) -> np.ndarray:
        """Q*ᵀQ* over the maps that are present: (rank, rank, batch or 1, columns)."""
        assert self.present is not None
        grams = sum_maps(batch.products, self.present)
        if len(absorbed := self.hypothesis.absorbed):
            totals = sum_maps(batch.basis * absorbed, self.present)
            grams -= (totals[:, None] * (totals * self._per_map)).sum(axis=2, keepdims=True)
        return grams

    @cached_property
    def _per_map(self) -> np.ndarray:
        """1 over the number of maps that each absorbed subject has in each column."""
        absorbed = self.hypothesis.absorbed
        counts = absorbed.sum(1, keepdims=True) if self.present is None else absorbed @ self.present
        return _reciprocal(counts, counts > 0)


class _Cholesky:
    """LLᵀ of many matrices (k, k, ...). A column that adds nothing to earlier ones is skipped."""

    def __init__(self, matrices: np.ndarray) -> None:
        self.lower = matrices.copy()
        self.kept = np.empty(matrices.shape[1:], bool)
        self._scales = np.empty(matrices.shape[1:], matrices.dtype)
        for k in range(len(matrices)):
            column = self.lower[k:, k]
            if k:
                column -= _dot(self.lower[k:, :k].swapaxes(0, 1), self.lower[k, :k, None])
            self.kept[k] = column[0] > _NO_PIVOT
            self._scales[k] = self.kept[k] / np.sqrt(np.maximum(column[0], _NO_PIVOT))
            column *= self._scales[k]
            self.lower[:k, k] = 0

    def solve(self, values: np.ndarray) -> np.ndarray:
        """L⁻¹ times `values` (k, ...)."""
        shape = np.broadcast(values[0], self._scales[0]).shape
        solved = np.empty((len(values), *shape), values.dtype)
        for k in range(len(values)):
            rest = values[k] - _dot(self.lower[k, :k], solved[:k]) if k else values[0]
            np.multiply(rest, self._scales[k], out=solved[k])
        return solved


def sum_maps(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(..., maps) times (maps, columns), as one matrix product."""
    rows = weights.reshape(-1, len(values)).astype(values.dtype, copy=False)
    return (rows @ values).reshape(*weights.shape[:-1], -1)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The sum of products over the first axis; the other axes broadcast."""
    total = first[0] * second[0]
    for k in range(1, len(first)):
        total += first[k] * second[k]
    return total


def _reciprocal(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros_like(values), where=where)
