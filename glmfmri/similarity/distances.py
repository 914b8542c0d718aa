"""Distances between conditions, from products of patterns that come from different runs.

Pairs of conditions are in the order of `np.triu_indices(conditions, 1)` throughout.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

Distance = Literal["crossnobis", "correlation"]

# The ways to split four runs evenly. Further runs repeat the pattern.
_HALVES = np.array([[0, 1, 0, 1], [0, 0, 1, 1], [0, 1, 1, 0]], bool)
SPLITS = len(_HALVES)


@dataclass(frozen=True, eq=False)
class Pairs:
    """How each pair of conditions is measured. Patterns are (sets, runs, conditions, voxels)."""

    member: np.ndarray
    """(runs, conditions, estimates): True where an estimate is of that run and condition."""
    distance: Distance
    splits: int = 0
    """How many ways, up to 3, the runs are also split in two. See `crossnobis`."""

    @cached_property
    def counts(self) -> np.ndarray:
        return self.member.sum(axis=-1)

    @cached_property
    def _averaging(self) -> np.ndarray:
        weights = self.member / np.maximum(self.counts, 1)[..., None]
        return weights.reshape(self.counts.size, -1).astype(np.float32)

    def means(self, estimates: np.ndarray) -> np.ndarray:
        """(..., runs, conditions, voxels) from (..., estimates, voxels); 0 where there is none."""
        return (self._averaging @ estimates).reshape(*estimates.shape[:-2], *self.counts.shape, -1)

    def compared(self, estimates: np.ndarray) -> np.ndarray:
        """What the distance is taken between: the `means`, or (1, estimates, voxels) themselves."""
        return self.means(estimates) if self.distance == "crossnobis" else estimates[None]

    @cached_property
    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        first, second = np.triu_indices(self.counts.shape[1], 1)
        return first, second

    @cached_property
    def is_measured(self) -> np.ndarray:
        """(pairs,) whether the runs allow a distance."""
        if self.distance == "correlation":
            return self._run_pairs > 0
        return np.count_nonzero(self._weights, axis=1) > 1

    def crossnobis(self, patterns: np.ndarray, solved: np.ndarray) -> np.ndarray:
        """(1 + splits, sets, pairs): Σ wₘwₙ δₘᵀΣ⁻¹δₙ / Σ wₘwₙ, not yet divided by the voxels.

        δₘ is the pair's difference in run m, and `solved` is Σ⁻¹ times the patterns. A difference
        is always taken within a run, so whatever a run adds to all its patterns cancels.

        The first sum is over all runs m ≠ n. In the others, m is in one half of the runs and n in
        the other. If conditions do not differ, changing the signs of one half changes the signs of
        all those distances. They are therefore symmetric about 0, while the first are skewed.
        """
        distances = np.full((1 + self.splits, len(patterns), len(self.is_measured)), np.nan)
        within = patterns @ solved.mT
        for (ours, theirs), pairs, used, first, second in self._alike:
            left = np.einsum("hm,smkv->hskv", ours, patterns[:, :, used])
            gram = left @ np.einsum("hm,smkv->hskv", theirs, solved[:, :, used]).mT
            gram[0] -= np.einsum("m,smij->sij", ours[0] * theirs[0], within[:, :, used][..., used])
            squares = gram[..., first, first] + gram[..., second, second]
            distances[..., pairs] = squares - gram[..., first, second] - gram[..., second, first]
        return distances

    def _run_weights(self, weights: np.ndarray) -> np.ndarray:
        """(2, 1 + splits, runs): wₘ and wₙ, scaled so that the products which count sum to 1."""
        turns = np.cumsum(weights > 0) - 1
        # Two runs have only one split.
        halves = _HALVES[np.arange(self.splits) * (turns[-1] > 1)][:, turns % 4]
        sides = np.insert([weights * halves, weights * ~halves], 0, weights, axis=1)
        sides /= sides.sum(axis=-1, keepdims=True)
        sides[0, 0] /= 1 - sides[0, 0] @ sides[1, 0]
        return sides

    def correlation(self, estimates: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """(sets, pairs): 1 − the mean correlation between a pair's estimates from different runs.

        Means of many estimates are less noisy, and would correlate more with everything, so single
        `estimates` (sets, estimates, voxels) are correlated. They are 0 where not `inside`.
        """
        inside = inside[:, None]
        means = estimates.sum(axis=-1, keepdims=True) / inside.sum(axis=-1, keepdims=True)
        centred = np.where(inside, estimates - means, 0)
        lengths = np.linalg.norm(centred, axis=-1, keepdims=True)
        unit = self.means(centred / np.where(lengths > 0, lengths, np.nan))
        total = unit.sum(axis=1)
        across = total @ total.mT - (unit @ unit.mT).sum(axis=1)
        return 1 - across[:, *self.ends] / np.where(self.is_measured, self._run_pairs, np.nan)

    @cached_property
    def _run_pairs(self) -> np.ndarray:
        present = (self.counts > 0).astype(int)
        runs = present.sum(axis=0)
        return (np.outer(runs, runs) - present.T @ present)[self.ends]

    @cached_property
    def _weights(self) -> np.ndarray:
        """(pairs, runs): the precision of a difference of two means, 0 if either is missing."""
        first, second = (self.counts.T[end] for end in self.ends)
        return first * second / np.maximum(first + second, 1)

    @cached_property
    def _alike(self) -> list[tuple]:
        """The pairs that weigh the runs alike, as all do in a balanced design, share products."""
        measured = np.flatnonzero(self.is_measured)
        kinds, kind_of = np.unique(self._weights[measured], axis=0, return_inverse=True)
        groups = []
        for kind, weights in enumerate(kinds):
            pairs = measured[kind_of == kind]
            used, places = np.unique([end[pairs] for end in self.ends], return_inverse=True)
            is_all = len(used) == self.counts.shape[1]
            where = slice(None) if is_all else used
            groups.append((self._run_weights(weights), pairs, where, *places.reshape(2, -1)))
        return groups
