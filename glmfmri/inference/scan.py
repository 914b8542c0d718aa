"""Passes over the data, tile by tile, that keep only what family-wise tests need."""

import numpy as np

from glmfmri.inference.clusters import Neighbours
from glmfmri.inference.cutoffs import evidence, z_of
from glmfmri.inference.deviates import deviates, partial_at
from glmfmri.inference.options import InferenceOptions, Sided
from glmfmri.inference.partition import Hypothesis
from glmfmri.inference.rearrangements import Flips, Shuffles
from glmfmri.inference.statistics import Batch, Statistic, Tile
from glmfmri.parallel import blocks, map_threads

_BATCH, _TFCE_BATCH = 64, 8
_BATCH_VALUES = 1 << 22  # bounds the memory of a batch of large designs
_TILE_VALUES = 1 << 17  # keeps a tile's products in the cache
_PERFECT_FIT = 1e-14

Found = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The rearrangement, column and z of each value above the cluster-forming threshold."""


class Scan:
    def __init__(
        self,
        data: np.ndarray,
        hypothesis: Hypothesis,
        signed: bool,
        options: InferenceOptions,
        neighbours: Neighbours | None,
        tested: np.ndarray | None,
    ) -> None:
        self.hypothesis, self.signed, self.neighbours = hypothesis, signed, neighbours
        self.sided: Sided = options.sided if signed else "positive"
        self.forming = np.inf if neighbours is None else z_of(options.cluster_threshold, self.sided)
        self.with_tfce = options.needs_tfce and neighbours is not None
        self.width = data.shape[1]

        sums = hypothesis.basis.shape[1] * (hypothesis.groups.max() + 1)
        affordable = _BATCH_VALUES // (sums * hypothesis.basis.size)
        self.batch_size = int(np.clip(affordable, 1, _TFCE_BATCH if self.with_tfce else _BATCH))
        size = int(np.clip(_TILE_VALUES // (sums * self.batch_size), 128, 8192))

        present = np.isfinite(data)
        wanted, complete = present.any(axis=0) if tested is None else tested, present.all(axis=0)
        sets = np.flatnonzero(wanted & complete), np.flatnonzero(wanted & ~complete)
        self.columns = [chosen[part] for chosen in sets for part in blocks(len(chosen), size)]
        self.tiles = map_threads(lambda part: Tile(hypothesis, data.take(part, 1)), self.columns)

    def observed(self) -> tuple[np.ndarray, np.ndarray]:
        """The statistic and its z. Columns that turn out to have none leave the family."""
        stat, z = np.full((2, self.width), np.nan)
        batch = Batch.observed(self.hypothesis)
        for columns, tile in zip(self.columns, self.tiles, strict=True):
            partial, dof, testable = tile.statistic(batch, self.signed)
            left = np.maximum(1 - partial**2, _PERFECT_FIT)
            sound = (testable & (left > _PERFECT_FIT))[0]
            tile.silence(~sound)
            root = (partial * np.sqrt(np.abs(dof) / self.hypothesis.rows / left))[0, sound]
            stat[columns[sound]] = root if self.signed else root**2
            z[columns[sound]] = self._z(partial, dof)[0, sound]
        return stat, z

    def scores(self, z: np.ndarray) -> dict[str, np.ndarray]:
        """What each test makes of one map."""
        scores, blank = {"voxel": evidence(z, self.sided)}, np.abs(z) * 0
        if self.neighbours is not None:
            columns = np.flatnonzero(scores["voxel"] > self.forming)
            scores["cluster"] = blank.copy()
            scores["cluster"][columns] = self._masses(np.zeros_like(columns), columns, z[columns])
        if self.with_tfce:
            scores["tfce"] = self._enhanced(np.nan_to_num(z)[None])[0] + blank
        return scores

    def maxima(self, scheme: Flips | Shuffles, numbers: slice) -> dict[str, np.ndarray]:
        """Each test's largest score in each of these rearrangements."""
        batch, size = Batch.of(self.hypothesis, scheme, numbers), numbers.stop - numbers.start
        maps = np.zeros((size, self.width), np.float32) if self.with_tfce else None
        peaks, found = np.full(size, -np.inf), []
        for columns, tile in zip(self.columns, self.tiles, strict=True):
            statistic = tile.statistic(batch, self.signed)
            if maps is None and statistic.dof.size == 1:
                peak, (numbers_above, above, z_above) = self._screen(statistic)
            else:
                z = self._z(statistic.partial, statistic.dof)
                peak, numbers_above, above = _peaks_and_above(evidence(z, self.sided), self.forming)
                z_above = z[numbers_above, above]
                if maps is not None:
                    maps[:, columns] = z
            np.maximum(peaks, peak, out=peaks)
            found.append((numbers_above, columns[above], z_above))
        maxima = {"voxel": peaks}
        if self.neighbours is not None:
            owners, columns, z = map(np.concatenate, zip(*found, strict=True))
            maxima["cluster"] = np.zeros(size)
            np.maximum.at(maxima["cluster"], owners, self._masses(owners, columns, z))
        if maps is not None:
            maxima["tfce"] = self._enhanced(maps).max(axis=1)
        return maxima

    def _screen(self, statistic: Statistic) -> tuple[np.ndarray, Found]:
        """With one dof z rises with ρ, so only the few values that matter are converted."""
        partial, dof, _ = statistic
        cut = partial_at(self.forming - 0.01, dof.item(), self.hypothesis.rows, self.signed)
        peak, owners, above = _peaks_and_above(evidence(partial, self.sided), cut)
        z = self._z(np.concatenate([peak, partial[owners, above]]), dof[0])
        peak, z = z[: len(peak)], z[len(peak) :]
        kept = evidence(z, self.sided) > self.forming
        return peak, (owners[kept], above[kept], z[kept])

    def _z(self, partial: np.ndarray, dof: np.ndarray) -> np.ndarray:
        return deviates(partial, dof, self.hypothesis.rows, self.signed)

    def _masses(self, owners: np.ndarray, columns: np.ndarray, z: np.ndarray) -> np.ndarray:
        """For each value, the sum over its cluster of how far |z| is above the threshold."""
        assert self.neighbours is not None
        labels = self.neighbours.label(columns, 2 * owners + (z < 0))
        return np.bincount(labels, np.abs(z, dtype=float) - self.forming)[labels]

    def _enhanced(self, z: np.ndarray) -> np.ndarray:
        assert self.neighbours is not None
        turned = -z if self.sided == "negative" else z
        return np.abs(self.neighbours.enhance(turned, both_signs=self.sided == "two"))


def _peaks_and_above(values: np.ndarray, cut: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's maximum, and the row and column of each value above `cut`."""
    return values.max(axis=1), *np.divmod(np.flatnonzero(values > cut), values.shape[1])
