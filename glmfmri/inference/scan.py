"""Passes over the data, tile by tile, that keep only what family-wise tests need."""

import numpy as np

from glmfmri.inference.clusters import Neighbours
from glmfmri.inference.cutoffs import evidence, z_of
from glmfmri.inference.deviates import deviates
from glmfmri.inference.options import InferenceOptions, Sided
from glmfmri.inference.partition import Hypothesis
from glmfmri.inference.rearrangements import Flips, Shuffles
from glmfmri.inference.statistics import Batch, Tile
from glmfmri.parallel import blocks, map_threads

TIE = 2e-5
"""Scores within this share of 1 + |score| are equal: another route may round them differently."""

_BATCH = 64
_TFCE_VALUES = 1 << 19  # whole maps are slow, and small batches share them out evenly
_BATCH_VALUES = 1 << 22  # bounds the memory of a batch of large designs
_TILE_VALUES = 1 << 18  # keeps a tile's products in the cache
_TILE_WIDTHS = 128, 8192
_PERFECT_FIT = 1e-14
_MARGIN = 0.01  # above the error of `deviates`


class Scan:
    """The data (maps, columns) in tiles. `signed` is for t, whose two tails differ."""

    def __init__(
        self,
        data: np.ndarray,
        hypothesis: Hypothesis,
        scheme: Flips | Shuffles,
        signed: bool,
        options: InferenceOptions,
        neighbours: Neighbours | None,
        tested: np.ndarray | None,
    ) -> None:
        self.hypothesis, self.signed, self.neighbours = hypothesis, signed, neighbours
        self.sided: Sided = options.sided if signed else "positive"
        self.forming = np.inf if neighbours is None else z_of(options.cluster_threshold, self.sided)
        self.with_tfce = options.needs_tfce and neighbours is not None
        self.scheme, self.width = scheme, data.shape[1]

        sums = hypothesis.basis.shape[1] * (hypothesis.groups.max() + 1)
        affordable = _BATCH_VALUES // (sums * hypothesis.basis.size)
        if self.with_tfce:
            affordable = min(affordable, max(_TFCE_VALUES // self.width, 4))
        self.batch_size = int(np.clip(affordable, 1, _BATCH))
        size = int(np.clip(_TILE_VALUES // (sums * self.batch_size), *_TILE_WIDTHS))

        present = np.isfinite(data)
        wanted, complete = present.any(axis=0) if tested is None else tested, present.all(axis=0)
        sets = np.flatnonzero(wanted & complete), np.flatnonzero(wanted & ~complete)
        self.columns = [chosen[part] for chosen in sets for part in blocks(len(chosen), size)]
        self.stat, self.z = np.full((2, self.width), np.nan)
        self.tiles = map_threads(lambda part: self._observe(data, part), self.columns)

    def _observe(self, data: np.ndarray, columns: np.ndarray) -> Tile:
        """Fill in the unpermuted `stat` and `z`. Columns that have none leave the family."""
        tile = Tile(self.hypothesis, data.take(columns, axis=1), isinstance(self.scheme, Flips))
        batch = Batch.observed(self.hypothesis)
        partial, dof, testable = tile.statistic(batch, self.signed)
        left = np.maximum(1 - partial**2, _PERFECT_FIT)
        sound = (testable & (left > _PERFECT_FIT))[0]
        tile.silence(~sound)
        root = (partial * np.sqrt(dof / self.hypothesis.rows / left))[0, sound]
        self.stat[columns[sound]] = root if self.signed else root**2
        self.z[columns[sound]] = z = self._z(partial, dof)[0, sound]
        if tile.present is not None:
            return tile
        quick = tile.in_single_precision()
        partial, dof, _ = quick.statistic(batch, self.signed)
        error = np.abs(self._z(partial, dof)[0, sound] - z) / (1 + np.abs(z))
        return quick if (error < TIE / 10).all() else tile

    def scores(self) -> dict[str, np.ndarray]:
        """What each test makes of the unpermuted map."""
        z = self.z
        scores, blank = {"voxel": evidence(z, self.sided)}, np.abs(z) * 0
        if self.neighbours is not None:
            columns = np.flatnonzero(scores["voxel"] > self.forming)
            scores["cluster"] = blank.copy()
            scores["cluster"][columns] = self._masses(np.zeros_like(columns), columns, z[columns])
        if self.with_tfce:
            scores["tfce"] = self._enhanced(np.nan_to_num(z)[None])[0] + blank
        return scores

    def maxima(self, numbers: slice) -> dict[str, np.ndarray]:
        """Each test's largest score in each of these rearrangements."""
        batch, size = Batch.of(self.hypothesis, self.scheme, numbers), numbers.stop - numbers.start
        maps = np.zeros((size, self.width), np.float32) if self.with_tfce else None
        peaks, found = None, []
        for columns, tile in zip(self.columns, self.tiles, strict=True):
            partial, dof, _ = tile.statistic(batch, self.signed)
            if peaks is None:  # a good first guess spares converting the whole tile
                best = evidence(partial, self.sided).argmax(axis=1)
                peaks = evidence(self._z_at(partial, dof, np.arange(size), best), self.sided)
            owners, places = self._candidates(partial, dof, np.minimum(peaks, self.forming))
            z = self._z_at(partial, dof, owners, places)
            strength = evidence(z, self.sided)
            np.maximum.at(peaks, owners, strength)
            above = strength > self.forming
            found.append((owners[above], columns[places[above]], z[above]))
            if maps is not None:
                maps[:, columns] = self._z(partial, dof)
        assert peaks is not None
        maxima = {"voxel": peaks}
        if self.neighbours is not None:
            owners, columns, z = map(np.concatenate, zip(*found, strict=True))
            maxima["cluster"] = np.zeros(size)
            np.maximum.at(maxima["cluster"], owners, self._masses(owners, columns, z))
        if maps is not None:
            maxima["tfce"] = self._enhanced(maps).max(axis=1)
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
        return deviates(partial, dof, self.hypothesis.rows, self.signed)

    def _z_at(self, partial: np.ndarray, dof: np.ndarray, *index: np.ndarray) -> np.ndarray:
        dofs = dof[0] if dof.size == 1 else np.broadcast_to(dof, partial.shape)[index]
        return self._z(partial[index], dofs)

    def _masses(self, owners: np.ndarray, columns: np.ndarray, z: np.ndarray) -> np.ndarray:
        """For each value, the sum over its cluster of how far |z| is above the threshold."""
        assert self.neighbours is not None
        labels = self.neighbours.label(columns, 2 * owners + (z < 0))
        return np.bincount(labels, np.abs(z, dtype=float) - self.forming)[labels]

    def _enhanced(self, z: np.ndarray) -> np.ndarray:
        assert self.neighbours is not None
        turned = -z if self.sided == "negative" else z
        return np.abs(self.neighbours.enhance(turned, both_signs=self.sided == "two"))
