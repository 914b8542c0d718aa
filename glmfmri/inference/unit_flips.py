"""A mixed model's null maps, from flipping the signs of its independent units' scores.

The statistic is the one-sample t of the scores, or Hotelling's F for several rows. Their sum of
squares is the same under every flip, so a batch of flips is one matrix product. It does not trust
the model's variances, which only weight the maps.

Fitting the other effects takes variance from the flipped sums, and none from the observed one.
Each flip is scaled to make up for that, or else small studies would find too much.
"""

from collections.abc import Iterator

import numpy as np

from glmfmri.glm.group.units import UnitScores
from glmfmri.inference.deviates import deviates
from glmfmri.inference.rearrangements import Flips
from glmfmri.inference.scan import NullTile
from glmfmri.parallel import blocks

_BATCH, _TILE_WIDTH = 64, 4096
_LEAST_VARIANCE = 0.05  # a flip can make the contrast one of the other effects, and leave none


class FlippedScores:
    """The `NullSource` of unit scores, in the columns marked in `tested` or else all."""

    def __init__(self, scores: UnitScores, scheme: Flips, tested: np.ndarray | None) -> None:
        self.scheme, self.overlaps, self.batch_size = scheme, scores.overlaps, _BATCH
        self.rows, self.signed = len(scores.data) // len(self.overlaps), scores.kind == "t"
        dof = scores.counts * (1 - (self.overlaps**2).sum()) - self.rows
        wanted = np.isfinite(scores.data[0]) & (dof >= 1) & (True if tested is None else tested)
        columns = np.flatnonzero(wanted)
        self._columns = [columns[part] for part in blocks(len(columns), _TILE_WIDTH)]
        self._tiles = []
        self.stat, self.z = np.full((2, len(wanted)), np.nan)
        for chosen in self._columns:
            values = scores.data.take(chosen, axis=1) / np.sqrt(
                scores.counts[chosen], dtype=np.float32
            )
            self._tiles.append(
                (values.reshape(self.rows, -1, len(chosen)), dof[None, chosen].astype(np.float32))
            )
        for chosen, partial, of_tile in self.tiles(slice(0, 1)):
            root = partial[0] * np.sqrt(
                of_tile[0] / self.rows / np.maximum(1 - partial[0] ** 2, 1e-7)
            )
            self.stat[chosen] = root if self.signed else root**2
            self.z[chosen] = deviates(partial, of_tile, self.rows, self.signed)[0]

    def tiles(self, numbers: slice) -> Iterator[NullTile]:
        signs = self.scheme.signs(numbers)
        variances = 1 - ((signs @ self.overlaps) ** 2).sum(axis=1, keepdims=True)
        signs = (signs / np.sqrt(np.maximum(variances, _LEAST_VARIANCE))).astype(np.float32)
        for columns, (values, dof) in zip(self._columns, self._tiles, strict=True):
            sums = signs @ values
            partial = sums[0] if self.signed else np.sqrt(np.einsum("qbv,qbv->bv", sums, sums))
            yield NullTile(columns, partial, dof)
