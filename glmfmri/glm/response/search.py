"""p-values that pay for choosing each voxel's latency.

A voxel's departure maximises χ²(δ) − penalty(δ), where χ² is that of the whole task. Split χ² into
the contrast's part z²(δ) and the rest, and count the rest with the penalty. The test statistic is
the penalised likelihood ratio
    M = max over δ of [z²(δ) − cost(δ)],   with cost ≥ 0, and 0 at the best δ under the null.
Under the null, z(δ) is a smooth Gaussian process, and M exceeds m if |z(δ)| ever rises above the
curve √(m + cost(δ)). Rice's formula gives the chance of that. Where other conditions fix the
latency, the cost is steep and the search is nearly free.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from glmfmri.glm.across_runs import independent_rows
from glmfmri.glm.combine import Combined
from glmfmri.glm.expressions import Weights
from glmfmri.glm.response.departures import (
    BLOCK,
    NO_DEPARTURE,
    DepartureEvidence,
    sums_of_squares,
)
from glmfmri.glm.response.subject import evidence_weight
from glmfmri.parallel import blocks, map_threads

# Beyond this excess of χ² over its mean, p < 1e-15 or so, and the search's price stays the same.
_FAR_TAIL = 120.0
_MOST_MISFIT = 0.5  # of a voxel's estimated noise variance
# What a delay gains lies partly at higher frequencies than those that set a contrast's variance.
# Counting all of it made differences between equal responses significant too often.
_MISFIT_OVERLAP = 0.5
_TABLE_SIZE = 8192


class LatencySearch:
    """The departure that each voxel chose, and what a contrast must pay for that choice."""

    def __init__(self, evidence: DepartureEvidence) -> None:
        self.evidence = evidence
        self._rows, self._roots = evidence.estimators()
        explained = evidence.explained()
        penalty = -2 * evidence.subject.log_prior / evidence_weight(len(evidence.terms))
        self._objective = explained - penalty[:, None].astype(np.float32)
        self.departure = self._objective.argmax(axis=0).astype(np.uint8)
        """(voxels,) index in `DEPARTURES`."""
        self.explained = _at(explained, self.departure)
        """(voxels,) χ² of the whole task at that departure."""
        self._gain = self.explained - explained[NO_DEPARTURE]

    def pay(self, combined: Combined, weights: Weights) -> Combined:
        """Lower F to the value that has the right p-value, and raise the variance to match."""
        rows, count = self._contrast_rows(weights), len(independent_rows(weights)[0])
        if not rows.size:
            return combined
        turns, null = self._turns(rows), _ChiTail(count)

        def kept_share(block: slice) -> np.ndarray:
            of_contrast = sums_of_squares(rows, self.evidence.scores[:, block])
            objective, chosen = self._objective[:, block], self.departure[block]
            under_null = objective - of_contrast
            cost = under_null.max(axis=0) - under_null
            # The search used one spectrum for all voxels. Only its proportions carry over.
            share = 1 - _at(cost, chosen) / np.maximum(_at(of_contrast, chosen), 1e-20)
            dof = np.nan_to_num(combined.dof[block], nan=1.0)
            wald = np.maximum(count * np.nan_to_num(combined.f[block]), 1e-12)
            # The noise was estimated with the subject's curve, so it includes what the delay gains.
            misfit = np.minimum(_MISFIT_OVERLAP * self._gain[block] / dof, _MOST_MISFIT)
            statistic = wald * np.clip(share, 1e-6, 1) / (1 - misfit)
            return null.equivalent(statistic, dof, cost, turns) / wald

        share = np.concatenate(map_threads(kept_share, blocks(len(self.departure), BLOCK)))
        return replace(combined, f=combined.f * share, variance=combined.variance / share)

    def _contrast_rows(self, weights: Weights) -> np.ndarray:
        """(departures, rows, scores): what turns a voxel's scores into the contrast's z(δ)."""
        is_task = np.isin(weights.columns, list(weights.task))
        places = (np.array(weights.columns)[:, None] == self.evidence.terms) & is_task[:, None]
        directions = weights.matrix @ places @ self._roots.mT
        lengths = np.linalg.norm(directions, axis=-1, keepdims=True)
        _, sizes, axes = np.linalg.svd(directions / np.maximum(lengths, 1e-300), False)
        return axes[:, sizes[NO_DEPARTURE] > 1e-8] @ self._rows

    def _turns(self, rows: np.ndarray) -> np.ndarray:
        """The angle, in radians, by which z's directions turn from one departure to the next."""
        cosines = rows[:-1] @ self.evidence.gram @ rows[1:].mT
        mean_square = np.square(cosines).sum(axis=(1, 2)) / rows.shape[1]
        return np.maximum(np.arccos(np.sqrt(np.clip(mean_square, 0, 1))), 1e-6)


class _ChiTail:
    """Tables of Λ(c) = −log P(χ ≤ c) and of its slope, for χ with `count` degrees of freedom."""

    def __init__(self, count: int) -> None:
        self._count, self._far = count, count + _FAR_TAIL
        self._step = np.sqrt(2 * self._far) / (_TABLE_SIZE - 1)
        radii = self._step * (np.arange(_TABLE_SIZE) + 0.5)
        hazard = self._hazard(radii**2)
        self._hazards = hazard.astype(np.float32)
        self._slopes = (-np.gradient(hazard, self._step)).astype(np.float32)
        self._log_squares = np.linspace(np.log(1e-20), np.log(self._far), _TABLE_SIZE)
        self._log_hazards = np.log(self._hazard(np.exp(self._log_squares)))

    def _hazard(self, squares: np.ndarray) -> np.ndarray:
        above, below = special.chdtrc(self._count, squares), special.chdtr(self._count, squares)
        in_tail = -np.log1p(-np.minimum(above, 0.5))
        return np.where(above < 0.5, in_tail, -np.log(np.maximum(below, 1e-300)))

    def equivalent(
        self, statistic: np.ndarray, dof: np.ndarray, cost: np.ndarray, turns: np.ndarray
    ) -> np.ndarray:
        """The Wald statistic that, with no search, has the p-value of `statistic` (voxels,).

        `cost` is (departures, voxels), and `turns` has one angle fewer.
        """
        # Bartlett's transform takes count·F to χ². Its small errors cancel on the way back.
        factor = dof + self._count / 2 - 1 + np.maximum(1 - dof, 0)
        square = factor * np.log1p(statistic / dof)
        near = np.minimum(square, self._far)
        level = (dof * np.expm1(near / factor)).astype(np.float32)
        curve = np.log1p((level + cost) / dof.astype(np.float32)) * factor.astype(np.float32)
        crossings = self._crossings(np.sqrt(curve), cost.argmin(axis=0), turns)
        at_start = np.exp(np.interp(np.log(near), self._log_squares, self._log_hazards))
        log_total = np.log(at_start + crossings)
        paid = np.minimum(
            np.exp(np.interp(-log_total, -self._log_hazards, self._log_squares)), near
        )
        return dof * np.expm1((square - near + paid) / factor)

    def _crossings(self, curve: np.ndarray, start: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """The hazard that χ(δ) first rises above `curve`, on the way out from index `start`."""
        places = np.minimum(curve / np.float32(self._step), _TABLE_SIZE - 1).astype(np.int32)
        angle = turns[:, None].astype(np.float32)
        steepness = np.abs(np.diff(curve, axis=0)) / angle
        # E(Z − x)₊ for standard normal Z, to 1% of its value at zero.
        overtaking = 0.3989 * np.exp(-steepness * (1.2533 + 0.31 * steepness))
        rising = self._slopes.take((places[1:] + places[:-1]) >> 1) * angle * overtaking
        # Where the curve itself comes down, it also catches all that lay between its two heights.
        falling = np.diff(self._hazards.take(places), axis=0)
        np.negative(falling, out=falling, where=np.arange(len(turns))[:, None] < start)
        return (rising + np.maximum(falling, 0)).sum(axis=0)


def _at(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """One value from each column of `values`."""
    return values[rows, np.arange(len(rows))]
