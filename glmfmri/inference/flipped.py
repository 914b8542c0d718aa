"""A group contrast's own statistic under sign flips, where subjects may differ in their noise.

A flip leaves each residual with its subject, so every map keeps its noise, place by place. Each
flip gets its own pooled variance and its own sandwich. See `glm.group.unequal` for those.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from glmfmri.glm.group.map_noise import varying
from glmfmri.glm.group.solver import Coverage, times
from glmfmri.glm.group.unequal import UnequalNoise, learning_places
from glmfmri.inference.partition import Partition
from glmfmri.inference.statistics import RearrangedDesigns, Statistic, Tile, sum_maps

_PLACES_TO_RELEARN = 500
_TINY = 1e-18  # keeps 0/0 out of columns that have no test


class FlippedTile(Tile):
    """Some columns of the data (maps, columns), tested as `noise` says."""

    def __init__(self, hypothesis: Partition, data: np.ndarray, noise: UnequalNoise) -> None:
        self.noise, self.design = noise, noise.design(np.isfinite(data).T)
        super().__init__(hypothesis, data / np.sqrt(self.design.variances)[:, None])
        # Rows that are rescaled so that their estimates are uncorrelated, with a variance of 1.
        whitening = np.linalg.inv(np.linalg.cholesky(self.design.spread))
        self._influence = whitening @ self.design.influence
        self._loadings = whitening @ self.design.loadings

    def _null_residuals(self, values: np.ndarray) -> np.ndarray:
        """Fit the null model with weights, lest noisy maps leak into quiet ones.

        Flips would scatter what has leaked, and the observed signs would stand out. So a second fit
        also weights by each column's own trend in the squared residuals, drawn halfway to flat.
        """
        present, basis = self.design.layout.present, self.design.layout.basis
        squares = self._weighted_residuals(values, present * 1.0) ** 2
        trend = np.maximum(basis @ (basis.T @ squares), 0) / (squares.mean(axis=0) + _TINY**2)
        return self._weighted_residuals(values, present / (1 + trend.T))

    def _weighted_residuals(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The null model's residuals (maps, columns), under `weights` (columns or 1, maps)."""
        null_model = Coverage(self.hypothesis.basis[:, : self.hypothesis.nuisance], weights > 0)
        basis, root = null_model.orthonormal(weights / self.design.variances), np.sqrt(weights)
        self._null_freedom = np.maximum(1 - (basis**2).sum(axis=2).T, 1e-3)
        fitted = times(times((values.T * root)[:, None], basis), basis.mT)[:, 0]
        return values - (fitted / np.maximum(root, _TINY)).T

    def for_null_maps(self) -> Tile:
        """Give each residual back the variance that the null model's fit took from it.

        Subjects at the ends of a covariate lose most, and they carry a slope. Without this, flips
        of a slope beside other covariates find something in up to twice too many null studies.
        """
        inflated = self.residuals / np.sqrt(self._null_freedom)
        length = np.linalg.norm(inflated, axis=0)
        self.residuals = (inflated / (length + _TINY)).astype(self.residuals.dtype)
        self.noise = replace(self.noise, corrections=self.noise.of_flips)
        vars(self).pop("_expansion", None)
        return self

    def statistic(self, batch: RearrangedDesigns, signed: bool) -> Statistic:
        """The statistic of `ordinary_test`, for each flip."""
        effect, pooled, ratio = self.estimate(batch.signs)
        dof = self.design.freedom.sum(axis=1).round().astype(effect.dtype)
        testable = self.design.layout.estimates(self.design.rows) & (dof > 0.5)
        relearnt = np.asarray(batch.relearnt, effect.dtype)
        factor, dof = self.noise.correct(ratio / relearnt, np.maximum(dof, 0.5), self.design)
        factor *= relearnt
        partial = effect / np.sqrt(effect**2 + pooled * factor * dof) * testable
        return Statistic(partial if signed else np.abs(partial), dof, testable & self.varies)

    def estimate(self, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The estimate, the pooled variance and the sandwich's ratio B, each (batch, columns)."""
        is_single = self.hypothesis.rows == 1
        effect, left, sandwich = (self._one_row if is_single else self._several_rows)(signs)
        dof = np.maximum(self.design.freedom.sum(axis=1), 0.5).astype(effect.dtype)
        pooled = np.maximum(left, _TINY) / dof
        return effect, pooled, sandwich / pooled

    def _one_row(self, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The estimate, the residual sum of squares and the scaled sandwich, (batch, columns).

        With θ = UᵀSr for the signs S, the sandwich of the residuals Sr − Uθ under weights C is
        rᵀCr + θᵀ(UᵀCU·Uᵀ − 2UᵀC)Sr. So one matrix product serves, and no residual is formed.
        """
        rows, unflipped = self._expansion
        if self.present is None:
            sums = sum_maps(rows * signs, self.residuals)
        else:
            sums = signs @ (rows.mT * self.residuals)
        fits, changes = np.split(sums[1:], 2)
        sandwich = np.einsum("rbv,rbv->bv", fits, changes) + unflipped.astype(sums.dtype)
        return sums[0], 1 - np.einsum("rbv,rbv->bv", fits, fits), sandwich

    @cached_property
    def _expansion(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows (1 + 2·rank, columns or 1, maps) that `_one_row` applies, and its rᵀCr."""
        basis, weights = self.design.basis, self._loadings**2 + _TINY
        weights /= weights @ self.design.freedom[:, :, None] + _TINY
        weighted = basis.mT * weights
        rows = np.hstack([self._influence, basis.mT, weighted @ basis @ basis.mT - 2 * weighted])
        return rows.swapaxes(0, 1), (weights[:, 0].T * self.residuals**2).sum(axis=0)

    def _several_rows(self, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The same for the estimate's length, with the sandwich in the estimate's direction."""
        parts = self.design.basis, self._influence, self._loadings, self.design.freedom, signs
        basis, influence, loadings, freedom, signs = (p.astype(self.residuals.dtype) for p in parts)
        flipped = np.einsum("iv,bi->vbi", self.residuals, signs, order="C")
        effect, fits = times(flipped, influence.mT), times(flipped, basis)
        flipped -= times(fits, basis.mT)
        flipped *= times(effect, loadings)
        expected = times(effect, loadings * freedom[:, None] @ loadings.mT)
        sandwich = _dots(flipped, flipped) / (_dots(expected, effect) + _TINY)
        return np.sqrt(_dots(effect, effect)), 1 - _dots(fits, fits), sandwich


class Relearning:
    """What learning the noise again after a flip would change most: its level where it matters.

    If the subjects who carry an effect agree by chance over much of the brain, their residuals are
    small, they are taken for quiet, and every statistic grows. That happens to the observed signs,
    so it must happen to the flips too. The mean of B over some places measures it.
    """

    def __init__(self, hypothesis: Partition, data: np.ndarray, noise: UnequalNoise) -> None:
        places = learning_places(np.isfinite(data))
        sample = data[:, places[:: 1 + len(places) // _PLACES_TO_RELEARN]].astype(float)
        self._tile = FlippedTile(hypothesis, varying(sample, hypothesis.basis), noise)
        self._observed = self._level(np.ones((1, len(data))))
        self._tile.for_null_maps()
        self._trust = noise.independent / (noise.independent + 1)

    def __call__(self, batch: RearrangedDesigns) -> RearrangedDesigns:
        return replace(batch, relearnt=(self._level(batch.signs) / self._observed) ** self._trust)

    def _level(self, signs: np.ndarray) -> np.ndarray:
        return self._tile.estimate(signs)[2].sum(axis=1, keepdims=True) + _TINY


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Sums of products over the last axis of (columns, batch, k), as (batch, columns)."""
    return np.einsum("vbk,vbk->vb", first, second).T
