"""Passes over null maps, tile by tile, that keep only what family-wise tests need."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from glmfmri.inference.clusters import Neighbours
from glmfmri.inference.cutoffs import evidence, z_of
from glmfmri.inference.deviates import deviates
from glmfmri.inference.options import InferenceOptions, Sided

TIE = 2e-5
"""Scores within this share of 1 + |score| are equal: another route may round them differently."""

_TFCE_VALUES = 1 << 21  # whole maps are slow, and small batches share them out evenly
_MARGIN = 0.01  # above the error of `deviates`


class NullTile(NamedTuple):
    """Some columns of a batch of null maps."""

    columns: np.ndarray
    partial: np.ndarray
    """Partial correlations, (batch, columns), as `deviates` takes them."""
    dof: np.ndarray
    """Broadcasts to `partial`."""


class NullSource(Protocol):
    """An observed map, and a way to make numbered maps in which the null hypothesis holds."""

    stat: np.ndarray
    z: np.ndarray
    """Both are observed, (columns,), and NaN outside the family."""
    rows: int
    signed: bool
    """True for t, whose two tails differ."""
    batch_size: int
    """How many null maps are best made together."""

    def tiles(self, numbers: slice) -> Iterator[NullTile]: ...


class MapScorer:
    """Scores a z map by each family-wise test. `signed` is for t, whose two tails differ."""

    def __init__(
        self, signed: bool, options: InferenceOptions, neighbours: Neighbours | None
    ) -> None:
        self.neighbours = neighbours
        self.sided: Sided = options.sided if signed else "positive"
        self.forming = np.inf if neighbours is None else z_of(options.cluster_threshold, self.sided)
        self.with_tfce = options.needs_tfce and neighbours is not None

    def scores(self, z: np.ndarray) -> dict[str, np.ndarray]:
        """What each test makes of one map, (columns,) with NaN outside the family."""
        scores, blank = {"voxel": evidence(z, self.sided)}, np.abs(z) * 0
        if self.neighbours is not None:
            columns = np.flatnonzero(scores["voxel"] > self.forming)
            scores["cluster"] = blank.copy()
            scores["cluster"][columns] = self._masses(np.zeros_like(columns), columns, z[columns])
        if self.with_tfce:
            scores["tfce"] = self._enhanced(np.nan_to_num(z)) + blank
        return scores

    def _masses(self, owners: np.ndarray, columns: np.ndarray, z: np.ndarray) -> np.ndarray:
        """For each value, the sum over its cluster of extent × (|z| − the threshold)."""
        assert self.neighbours is not None
        labels = self.neighbours.label(columns, 2 * owners + (z < 0))
        excess = np.abs(z, dtype=float) - self.forming
        return np.bincount(labels, excess * self.neighbours.extents[columns])[labels]

    def _enhanced(self, z: np.ndarray) -> np.ndarray:
        assert self.neighbours is not None
        heights = z if self.sided == "two" else np.maximum(evidence(z, self.sided), 0)
        return self.neighbours.enhance(heights)


class NullScorer(MapScorer):
    """Also scores the null maps of a source."""

    def __init__(
        self, source: NullSource, options: InferenceOptions, neighbours: Neighbours | None
    ) -> None:
        super().__init__(source.signed, options, neighbours)
        self.source, self.width, self.batch_size = source, len(source.z), source.batch_size
        if self.with_tfce:
            self.batch_size = min(self.batch_size, max(_TFCE_VALUES // self.width, 4))

    def maxima(self, numbers: slice) -> dict[str, np.ndarray]:
        """Each test's largest score in each of these null maps."""
        size = numbers.stop - numbers.start
        maps = np.zeros((size, self.width), np.float32) if self.with_tfce else None
        peaks, exceeding = None, []
        for columns, partial, dof in self.source.tiles(numbers):
            if peaks is None:  # a good first guess spares converting the whole tile
                best = evidence(partial, self.sided).argmax(axis=1)
                peaks = evidence(self._z_at(partial, dof, np.arange(size), best), self.sided)
            owners, places = self._candidates(partial, dof, np.minimum(peaks, self.forming))
            z = self._z_at(partial, dof, owners, places)
            strength = evidence(z, self.sided)
            np.maximum.at(peaks, owners, strength)
            above = strength > self.forming
            exceeding.append((owners[above], columns[places[above]], z[above]))
            if maps is not None:
                maps[:, columns] = self._z(partial, dof)
        assert peaks is not None
        maxima = {"voxel": peaks}
        if self.neighbours is not None:
            owners, columns, z = map(np.concatenate, zip(*exceeding, strict=True))
            maxima["cluster"] = np.zeros(size)
            np.maximum.at(maxima["cluster"], owners, self._masses(owners, columns, z))
        if maps is not None:
            maxima["tfce"] = np.array([self._enhanced(z).max() for z in maps])
        return maxima

    def _candidates(
        self, partial: np.ndarray, dof: np.ndarray, floors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows and columns whose z may be above their row's floor; few need converting.

        z is never above √(−ν log(1 − ρ²)), nor therefore above √(qF), which is quicker to test.
        """
        squares = np.maximum(floors[:, None] - _MARGIN, 0, dtype=partial.dtype) ** 2
        if dof.size == 1:
            likely = evidence(partial, self.sided) > np.sqrt(-np.expm1(-squares / dof))
        else:
            likely = partial * partial * (dof + squares) > squares
        likely[floors <= _MARGIN] = True
        return np.divmod(np.flatnonzero(likely), partial.shape[1])

    def _z(self, partial: np.ndarray, dof: np.ndarray) -> np.ndarray:
        return deviates(partial, dof, self.source.rows, self.source.signed)

    def _z_at(self, partial: np.ndarray, dof: np.ndarray, *index: np.ndarray) -> np.ndarray:
        dofs = dof[0] if dof.size == 1 else np.broadcast_to(dof, partial.shape)[index]
        return self._z(partial[index], dofs)
