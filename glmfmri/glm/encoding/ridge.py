"""Nested cross-validation of ridge, with a penalty for each voxel and each band of features.

Each voxel minimises ‖y − Xw‖² + Σ α_b‖w_b‖² over bands b, where α_b = α / share_b. A fold is
predicted with penalties and weights from the other folds alone.

Those folds' scores depend on each other, since any two runs train for each other. Without signal
their mean is skewed, and a group test of it rejects too often. So the correlation that groups test
predicts each fold with weights from the earlier folds only. Every two runs still meet, but once,
and each fold adds a term that is symmetric about 0 whatever came before it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from glmfmri.glm.encoding import penalties
from glmfmri.glm.encoding.splits import Split
from glmfmri.parallel import Progress, blocks, map_threads, no_progress

_BLOCK_VOXELS = 1024


class RidgeMaps(NamedTuple):
    """The last axis of each is the voxels."""

    r_squared: np.ndarray
    """1 − the held-out errors' sum of squares over that of the data."""
    correlation: np.ndarray
    """Of each fold and its prediction from the earlier folds, as a weighted mean."""
    fold_r_squared: np.ndarray
    fold_correlation: np.ndarray
    """Of each fold and its prediction from all other folds."""
    penalties: np.ndarray
    """(bands, voxels), of the fit to all folds."""
    weights: np.ndarray | None
    """(features, voxels), of the fit to all folds."""


class _Tried(NamedTuple):
    """What one set of shares gives. The last row of `gain` is for the fit to all folds."""

    gain: np.ndarray
    error_ss: np.ndarray
    correlation: np.ndarray
    forward_correlation: np.ndarray
    alpha: np.ndarray


@dataclass(eq=False, repr=False)
class NestedRidge:
    """`features` (volumes, features) and `data` (volumes, voxels) are float32, less nuisance."""

    features: np.ndarray
    data: np.ndarray
    folds: np.ndarray
    """Each volume's fold, from 0. There are at least two."""
    bands: np.ndarray
    """Each feature's band, from 0."""
    alpha: float | None = None
    """One penalty for all voxels and bands, in place of the search."""
    progress: Progress = no_progress

    def __post_init__(self) -> None:
        self._held = [np.flatnonzero(self.folds == fold) for fold in range(self.folds.max() + 1)]
        self._fold_ss = np.empty((len(self._held), self.data.shape[1]))

        def add_up(voxels: slice) -> None:
            squares = np.square(self.data[:, voxels], dtype=np.float64)
            self._fold_ss[:, voxels] = [squares[rows].sum(axis=0) for rows in self._held]

        self._over_voxels(add_up)
        # What each fold's model, and then the model of all folds, may learn from: a sum of
        # squares, and a number of volumes.
        total_ss, volumes = self._fold_ss.sum(axis=0), len(self.folds)
        self._known = [
            (total_ss - ss, volumes - len(rows))
            for ss, rows in zip(self._fold_ss, self._held, strict=True)
        ]
        self._known.append((total_ss, volumes))

    def fit(self, candidates: int = 12, with_weights: bool = True) -> RidgeMaps:
        """`candidates` is how many sets of shares are tried, if there are several bands."""
        shares = penalties.band_shares(int(self.bands.max()) + 1, candidates)
        stages = [f"Ridge {k + 1} of {len(shares)}" for k in range(len(shares))]
        tried = _Tried(*map(np.array, zip(*map(self._try, shares, stages), strict=True)))
        beliefs = (penalties.belief(tried.gain[:, k], *of) for k, of in enumerate(self._known))
        best = np.array([belief.argmax(axis=0) for belief in beliefs])
        error_ss, correlation, forward = (
            np.take_along_axis(scores, best[None, :-1], axis=0)[0]
            for scores in (tried.error_ss, tried.correlation, tried.forward_correlation)
        )
        # A weak correlation grows with the root of the training volumes, and its precision with
        # the held-out ones. The first fold has nothing before it, and so no weight.
        volumes = np.bincount(self.folds)
        fold_weights = volumes * np.sqrt(np.cumsum(volumes) - volumes)
        alpha = np.take_along_axis(tried.alpha, best[-1:], axis=0)[0]
        fold_ss = np.where(self._fold_ss > 0, self._fold_ss, np.nan)
        return RidgeMaps(
            1 - error_ss.sum(axis=0) / fold_ss.sum(axis=0),
            np.average(forward, axis=0, weights=fold_weights),
            1 - error_ss / fold_ss,
            correlation,
            alpha / shares[best[-1]].T,
            self._weights(shares, best[-1], alpha) if with_weights else None,
        )

    def _over_voxels(self, work: Callable[[slice], None]) -> None:
        map_threads(work, blocks(self.data.shape[1], _BLOCK_VOXELS))

    def _scaled(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Features that have the bands' penalties under one α, and the factor on each."""
        factors = np.sqrt(shares[self.bands]).astype(np.float32)
        return self.features * factors, factors

    def _inner_splits(self) -> Iterator[tuple[np.ndarray, dict[int, np.ndarray]]]:
        """Training rows, and for each fold that they serve, the rows that judge its penalties."""
        if len(self._held) == 2:  # the one training fold is cut in two
            for fold, rows in enumerate(reversed(self._held)):
                first, second = np.array_split(rows, 2)
                yield from ((first, {fold: second}), (second, {fold: first}))
            return
        for one, other in combinations(range(len(self._held)), 2):
            train = np.flatnonzero((self.folds != one) & (self.folds != other))
            yield train, {one: self._held[other], other: self._held[one]}

    def _try(self, shares: np.ndarray, stage: str) -> _Tried:
        """Score one division of the penalty among the groups of features, by nested validation.

        Each fold's penalties are chosen on the other folds, and those of the final model on all.
        """
        features, count = self._scaled(shares)[0], len(self._held)
        typical = penalties.typical_eigenvalue(features)
        path = typical * penalties.PATH
        gains = np.zeros((count + 1, len(path), self.data.shape[1]), np.float32)
        inner = [] if self.alpha else list(self._inner_splits())

        def choose(fold: int) -> tuple[np.ndarray, np.ndarray]:
            if self.alpha:
                return np.full(gains.shape[-1], self.alpha), gains[fold, 0]
            return penalties.choose_penalty(gains[fold], *self._known[fold], typical)

        for done, (train, judges) in enumerate(inner):
            self.progress(stage, done, len(inner) + count)
            self._validate(Split(features, train, path), judges, gains)
        chosen, scores = [], []
        for fold, rows in enumerate(self._held):
            self.progress(stage, len(inner) + fold, len(inner) + count)
            chosen.append(choose(fold))
            split = Split(features, np.flatnonzero(self.folds != fold), path)
            scores.append(self._test(split, rows, chosen[-1][0], gains[count]))
        chosen.append(choose(count))
        error_ss, correlation = np.swapaxes(scores, 0, 1)
        forward = np.zeros_like(correlation)
        forward[-1] = correlation[-1]  # all other folds come before the last
        for fold in range(1, count - 1):
            split = Split(features, np.flatnonzero(self.folds < fold))
            forward[fold] = self._test(split, self._held[fold], chosen[fold][0])[1]
        expected_gains = np.array([gain for _, gain in chosen])
        return _Tried(expected_gains, error_ss, correlation, forward, chosen[-1][0])

    def _validate(self, split: Split, judges: dict[int, np.ndarray], gains: np.ndarray) -> None:
        """Add to each served fold's `gains` (folds, penalties, voxels)."""
        predictors = {fold: split.to_predictions(rows) for fold, rows in judges.items()}

        def validate(voxels: slice) -> None:
            data = self.data[:, voxels]
            projected = split.project(data)
            for fold, rows in judges.items():
                gains[fold, :, voxels] += split.gains(projected, predictors[fold], data[rows])

        self._over_voxels(validate)

    def _test(
        self, split: Split, rows: np.ndarray, alpha: np.ndarray, gains: np.ndarray | None = None
    ) -> np.ndarray:
        """A fold's error and correlation, (2, voxels). It adds to `gains`, if they are given."""
        predictor, scores = split.to_predictions(rows), np.empty((2, len(alpha)))

        def test(voxels: slice) -> None:
            projected, held = split.project(self.data[:, voxels]), self.data[rows, voxels]
            if gains is not None:
                gains[:, voxels] += split.gains(projected, predictor, held)
            predicted = (predictor @ split.shrunk(projected, alpha[voxels])).astype(np.float64)
            scores[0, voxels] = np.square(held - predicted).sum(axis=0)
            lengths = np.linalg.norm(predicted, axis=0) * np.linalg.norm(held, axis=0)
            scores[1, voxels] = (predicted * held).sum(axis=0) / np.where(lengths > 0, lengths, 1)

        self._over_voxels(test)
        return scores

    def _weights(self, shares: np.ndarray, best: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        """The weights (features, voxels) from all folds, at each voxel's best penalties."""
        weights = np.empty((self.features.shape[1], len(best)), np.float32)
        for candidate in np.unique(best):
            features, factors = self._scaled(shares[candidate])
            split = Split(features, np.arange(len(features)))
            to_weights = factors[:, None] * split.to_weights()
            voxels = np.flatnonzero(best == candidate)
            for some in (voxels[block] for block in blocks(len(voxels), 2 * _BLOCK_VOXELS)):
                projected = split.project(self.data.take(some, axis=1))
                weights[:, some] = to_weights @ split.shrunk(projected, alpha[some])
        return weights
