"""Freedman and Lane's statistics, for a batch of rearrangements in a tile of columns.

The residuals r of the null model are scaled to unit length once. Rearranging the design's basis Q
instead of the data, a batch then needs the one product Q*ᵀr. Every statistic is given as a partial
correlation ρ, with ρ² = qF / (qF + ν).

A map keeps its missing values when it is rearranged, so a column that lacks some has its own
Q*ᵀQ*. Those small matrices are on the first two axes, and are factorised for all columns at once.
"""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmfmri.inference.partition import Partition
from glmfmri.inference.rearrangements import BlockPermutations, Flips

_NO_PIVOT = 1e-10
_NO_VARIANCE = 1e-15
_REWEIGHTINGS = 3
_LEAST_VARIANCE_RATIO = 1e-4
_TINY = 1e-18  # keeps 0/0 out of columns that have no test


class Statistic(NamedTuple):
    """The last two broadcast to the first."""

    partial: np.ndarray
    """ρ (batch, columns), 0 where there is no test."""
    dof: np.ndarray
    testable: np.ndarray


@dataclass(frozen=True, eq=False)
class RearrangedDesigns:
    """Rearranged designs. What signs do not change has a single entry on the batch's axis."""

    basis: np.ndarray
    """(rank, batch or 1, maps), permuted but not flipped."""
    members: np.ndarray
    """(groups, batch or 1, maps) indicators of variance groups."""
    signs: np.ndarray | float = 1.0

    @classmethod
    def observed(
        cls, hypothesis: Partition, signs: np.ndarray | float = 1.0
    ) -> "RearrangedDesigns":
        return cls._ordered(hypothesis, np.arange(len(hypothesis.basis))[None], signs)

    @classmethod
    def of(
        cls, hypothesis: Partition, scheme: Flips | BlockPermutations, numbers: slice
    ) -> "RearrangedDesigns":
        if isinstance(scheme, Flips):
            return cls.observed(hypothesis, scheme.signs(numbers))
        return cls._ordered(hypothesis, scheme.orders(numbers), 1.0)

    @classmethod
    def _ordered(
        cls, of: Partition, orders: np.ndarray, signs: np.ndarray | float
    ) -> "RearrangedDesigns":
        members = of.groups[orders] == np.arange(of.groups.max() + 1)[:, None, None]
        return cls(of.basis.T.take(orders, axis=1), members.astype(float), signs)

    @cached_property
    def loadings(self) -> np.ndarray:
        """The signed basis, kept only for each group's maps: (rank, groups, batch, maps)."""
        return (self.basis * self.signs)[:, None] * self.members

    @cached_property
    def products(self) -> np.ndarray:
        """(rank, rank, groups, batch or 1, maps)."""
        return (self.basis[:, None] * self.basis)[:, :, None] * self.members


class Tile:
    """Some columns of the data, (maps, columns): all complete, or all with missing values.

    `flips` says that the residuals will change sign, and so stay in their variance groups.
    """

    def __init__(self, hypothesis: Partition, data: np.ndarray, flips: bool) -> None:
        self.hypothesis = hypothesis
        present = np.isfinite(data)
        self.present = None if present.all() else present.astype(float)
        values = np.where(present, data, 0).astype(float, copy=False)
        residuals = self._null_residuals(values)
        if flips and hypothesis.groups.any() and hypothesis.nuisance:
            for _ in range(_REWEIGHTINGS):
                residuals = self._reweighted(residuals)
        length = np.linalg.norm(residuals, axis=0)
        self.varies = length > 1e-12 * np.linalg.norm(values, axis=0)
        self.residuals = residuals * _reciprocal(length, self.varies)

    def statistic(self, batch: RearrangedDesigns, signed: bool) -> Statistic:
        fits = _sum_maps(batch.loadings, self.residuals)
        is_welch = len(batch.members) > 1
        if self.present is None:
            grams, counts = (sums.astype(fits.dtype) for sums in self._complete_sums)
            rank, testable = len(fits), np.array(True)
        else:
            grams, counts = self._grams(batch), _sum_maps(batch.members, self.present)
            factor = _Cholesky(grams.sum(axis=2))
            fits, rank = factor.solve(fits), factor.kept.sum(axis=0)
            testable = np.asarray(factor.kept[self.hypothesis.nuisance :].all(axis=0))
            if is_welch:
                grams = factor.solve(factor.solve(grams).swapaxes(0, 1))
        counts = np.subtract(counts, self._own_means, dtype=fits.dtype)
        if is_welch:
            dofs = counts - np.trace(grams)
            testable = testable & (dofs > 0.5).all(axis=0)
            partial, dof = self._welch(batch, fits, grams, np.maximum(dofs, 0.5), signed)
        else:
            partial, dof = self._ordinary(fits[:, 0], signed), counts[0] - rank
            testable = testable & (dof > 0.5)
        if not testable.all():
            partial *= testable
        return Statistic(partial, np.maximum(dof, 0.5), testable & self.varies)

    def silence(self, columns: np.ndarray) -> None:
        """Give these columns a statistic of 0 from now on."""
        self.residuals[:, columns] = 0

    def in_single_precision(self) -> "Tile":
        """Twice as fast. Only for complete columns, which need no pivots."""
        tile = copy(self)
        tile.residuals = self.residuals.astype(np.float32)
        return tile

    def _ordinary(self, fits: np.ndarray, signed: bool) -> np.ndarray:
        nuisance = self.hypothesis.nuisance
        partial = fits[-1] if signed else np.sqrt(_dot(fits[nuisance:], fits[nuisance:]))
        if nuisance:
            left = 1 - _dot(fits[:nuisance], fits[:nuisance])
            partial /= np.sqrt(np.maximum(left, 1e-12, out=left), out=left)
        return partial

    def _welch(
        self,
        batch: RearrangedDesigns,
        fits: np.ndarray,
        grams: np.ndarray,
        dofs: np.ndarray,
        signed: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The OLS estimate over its covariance Σ_g s²_g·Q_gᵀQ_g, as `glm.group.solver` tests it."""
        q, tested = self.hypothesis.rows, slice(self.hypothesis.nuisance, None)
        beta = fits.sum(axis=1)
        change = _dot(beta[:, None], _dot(grams, beta[:, None, None]) - 2 * fits)
        squares = np.maximum(_sum_maps(batch.members, self.residuals**2) + change, _NO_VARIANCE)
        parts = grams[tested, tested] / dofs * squares
        if q == 1:
            variance = parts[0, 0].sum(axis=0) + _TINY
            dof = variance**2 / (_dot(parts[0, 0], parts[0, 0] / dofs) + _TINY**2)
            partial = beta[-1] / np.sqrt(beta[-1] ** 2 + variance * dof)
            return partial if signed else np.abs(partial), dof
        factor = _Cholesky(parts.sum(axis=2))
        scores, shares = (
            factor.solve(beta[tested]),
            factor.solve(factor.solve(parts).swapaxes(0, 1)),
        )
        error = (((shares**2).sum(axis=(0, 1)) + np.trace(shares) ** 2) / (2 * dofs)).sum(axis=0)
        dof = q * (q + 2) / (3 * error + _TINY)
        wald = q * _dot(scores, scores) / (q + 2 * error - 6 * error / (q + 2))
        return np.sqrt(wald / (wald + dof)), dof

    def _null_residuals(self, values: np.ndarray) -> np.ndarray:
        hypothesis = self.hypothesis
        nuisance, values = hypothesis.basis[:, : hypothesis.nuisance], self._centred(values)
        if not hypothesis.nuisance:
            return values
        if self.present is None:
            return values - nuisance @ (nuisance.T @ values)
        gram = self._grams(RearrangedDesigns.observed(hypothesis)).sum(axis=2)[:, :, 0]
        size = hypothesis.nuisance
        inverse = _Cholesky(gram[:size, :size]).solve(np.eye(size)[:, :, None])
        for _ in range(2):  # the second pass mends the rounding of the normal equations
            beta = _dot(inverse, _dot(inverse.swapaxes(0, 1), nuisance.T @ values))
            values = values - self._centred(nuisance @ beta * self.present)
        return values

    def _reweighted(self, residuals: np.ndarray) -> np.ndarray:
        """Fit the null model again, weighting each group by 1 over its mean squared residual.

        An unweighted fit passes part of a small, noisy group's error on to the other groups. Flips
        then scatter it, the observed statistic stands out, and twice too many nulls are rejected.
        """
        batch, size = RearrangedDesigns.observed(self.hypothesis), self.hypothesis.nuisance
        nuisance, members = self.hypothesis.basis[:, :size], batch.members[:, 0]
        if self.present is None:
            grams, counts = self._complete_sums[0], members.sum(axis=1, keepdims=True)
        else:
            grams, counts = self._grams(batch), members @ self.present
        squares = members @ residuals**2 / np.maximum(counts, 1)
        largest = squares.max(axis=0)
        weights = 1 / np.maximum(squares * _reciprocal(largest, largest > 0), _LEAST_VARIANCE_RATIO)
        factor = _Cholesky((grams[:size, :size, :, 0] * weights).sum(axis=2))
        scores = factor.solve(nuisance.T @ (residuals * weights[self.hypothesis.groups]))
        fitted = nuisance @ _dot(factor.solve(np.eye(size)[:, :, None]), scores)
        return residuals - self._centred(fitted if self.present is None else fitted * self.present)

    def _centred(self, values: np.ndarray) -> np.ndarray:
        """Less each subject's own mean, where those are absorbed."""
        absorbed = self.hypothesis.absorbed
        if not len(absorbed):
            return values
        means = absorbed.T @ (absorbed @ values * self._per_map)
        return values - (means if self.present is None else means * self.present)

    def _grams(self, batch: RearrangedDesigns) -> np.ndarray:
        """Q*ᵀQ* over each group's present maps: (rank, rank, groups, batch or 1, columns)."""
        assert self.present is not None
        grams = _sum_maps(batch.products, self.present)
        if len(absorbed := self.hypothesis.absorbed):
            totals = _sum_maps(batch.basis * absorbed, self.present)
            outer = totals[:, None] * (totals * self._per_map)
            grams -= (self._subjects_in_groups @ outer)[:, :, :, None]
        return grams

    @cached_property
    def _complete_sums(self) -> tuple[np.ndarray, np.ndarray]:
        """Each group's Q*ᵀQ* and count. Without missing values no rearrangement changes them."""
        batch = RearrangedDesigns.observed(self.hypothesis)
        return batch.products.sum(-1, keepdims=True), batch.members.sum(-1, keepdims=True)

    @cached_property
    def _per_map(self) -> np.ndarray:
        """1 over the number of maps that each absorbed subject has in each column."""
        absorbed = self.hypothesis.absorbed
        counts = absorbed.sum(1, keepdims=True) if self.present is None else absorbed @ self.present
        return _reciprocal(counts, counts > 0)

    @cached_property
    def _subjects_in_groups(self) -> np.ndarray:
        return np.sign(
            RearrangedDesigns.observed(self.hypothesis).members[:, 0] @ self.hypothesis.absorbed.T
        )

    @cached_property
    def _own_means(self) -> np.ndarray | int:
        """The degrees of freedom that absorbed means take from each group."""
        if not len(self.hypothesis.absorbed):
            return 0
        return (self._subjects_in_groups @ np.sign(self._per_map))[:, None]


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
        solved = np.empty(
            (len(values), *np.broadcast(values[0], self._scales[0]).shape), values.dtype
        )
        for k in range(len(values)):
            rest = values[k] - _dot(self.lower[k, :k], solved[:k]) if k else values[0]
            np.multiply(rest, self._scales[k], out=solved[k])
        return solved


def _sum_maps(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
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
