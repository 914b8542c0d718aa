"""A group's statistics under rearrangements of its maps, computed tile by tile."""

from collections.abc import Iterator
from copy import copy

import numpy as np

from glmfmri.glm.group.solver import in_blocks
from glmfmri.glm.group.unequal import UnequalNoise
from glmfmri.inference.deviates import deviates
from glmfmri.inference.flipped import FlippedTile, Relearning
from glmfmri.inference.partition import Partition
from glmfmri.inference.rearrangements import BlockPermutations, Flips
from glmfmri.inference.scan import TIE, NullTile
from glmfmri.inference.statistics import RearrangedDesigns, Tile
from glmfmri.parallel import map_threads

_BATCH = 64
_BATCH_VALUES = 1 << 22  # bounds the memory of a batch of large designs
_TILE_VALUES = 1 << 18  # keeps a tile's products in the cache
_TILE_WIDTHS = 128, 8192
_PERFECT_FIT = 1e-11
_NEARLY_PERFECT = 1 - 1e-5  # a ρ that any perfect fit of a null map exceeds, however it is rounded


class RearrangedMaps:
    """The `NullSource` of data (maps, columns), in the columns marked in `tested` or else all.

    A column that is fitted perfectly, as when every accuracy is 1, is kept only if it is marked.
    Its statistic is then infinite.
    """

    def __init__(
        self,
        data: np.ndarray,
        hypothesis: Partition,
        scheme: Flips | BlockPermutations,
        signed: bool,
        tested: np.ndarray | None,
        noise: UnequalNoise | None = None,
    ) -> None:
        self.hypothesis, self.scheme, self.noise = hypothesis, scheme, noise
        self.rows, self.signed = hypothesis.rows, signed
        self._keeps_perfect = tested is not None

        sums = hypothesis.basis.shape[1] * (1 if noise is None else 2)
        self.batch_size = int(np.clip(_BATCH_VALUES // (sums * hypothesis.basis.size), 1, _BATCH))
        if noise is not None and self.rows > 1:  # these form every flip's residuals
            sums = len(data)
        size = int(np.clip(_TILE_VALUES // (sums * self.batch_size), *_TILE_WIDTHS))

        self._relearning = None
        if noise and noise.independent:
            self._relearning = Relearning(hypothesis, data, noise)

        present = np.isfinite(data)
        self._columns = in_blocks(present.any(axis=0) if tested is None else tested, present, size)
        self.stat, self.z = np.full((2, data.shape[1]), np.nan)
        self._tiles = map_threads(lambda at: self._observe(data, at).for_null_maps(), self._columns)

    def tiles(self, numbers: slice) -> Iterator[NullTile]:
        batch = RearrangedDesigns.of(self.hypothesis, self.scheme, numbers)
        batch = batch if self._relearning is None else self._relearning(batch)
        for columns, tile in zip(self._columns, self._tiles, strict=True):
            partial, dof, _ = tile.statistic(batch, self.signed)
            yield NullTile(columns, partial, dof)

    def _observe(self, data: np.ndarray, columns: np.ndarray) -> Tile:
        """Fill in the unpermuted `stat` and `z`. Columns that have none leave the family."""
        values = data.take(columns, axis=1)
        if self.noise is None:
            tile = Tile(self.hypothesis, values)
        else:
            tile = FlippedTile(self.hypothesis, values, self.noise)
        batch = RearrangedDesigns.observed(self.hypothesis)
        partial, dof, testable = tile.statistic(batch, self.signed)
        left = np.maximum(1 - partial**2, _PERFECT_FIT)
        is_perfect = left <= _PERFECT_FIT
        sound = (testable & (~is_perfect | self._keeps_perfect))[0]
        tile.residuals[:, ~sound] = 0
        root = (partial * np.where(is_perfect, np.inf, np.sqrt(dof / self.rows / left)))[0, sound]
        partial = np.where(is_perfect, partial * _NEARLY_PERFECT, partial)
        self.stat[columns[sound]] = root if self.signed else root**2
        self.z[columns[sound]] = z = deviates(partial, dof, self.rows, self.signed)[0, sound]
        if tile.present is not None:
            return tile
        quick = copy(tile)  # single precision is twice as fast, and complete columns need no pivots
        quick.residuals = tile.residuals.astype(np.float32)
        partial, dof, _ = quick.statistic(batch, self.signed)
        error = np.abs(deviates(partial, dof, self.rows, self.signed)[0, sound] - z)
        return quick if (error < TIE / 10 * (1 + np.abs(z))).all() else tile
