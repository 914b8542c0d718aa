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
from glmfmri.parallel import map_threads

_BATCH, _PLACES_FOR_OVERLAPS = 128, 32
_LEAST_VARIANCE = 0.05  # a flip can make the contrast one of the other effects, and leave none


class FlippedScores:
    """The `NullSource` of unit scores, in the columns marked in `tested` or else all."""

    def __init__(self, scores: UnitScores, scheme: Flips, tested: np.ndarray | None) -> None:
        self.scheme, self.batch_size = scheme, _BATCH
        self.rows, self.signed = len(scores.hypothesis.rows), scores.kind == "t"
        self.stat, self.z = np.full((2, len(scores.covered)), np.nan)
        wanted = scores.covered & np.isfinite(scores.fit.residual)
        wanted &= True if tested is None else tested
        if not wanted.any():
            return
        # Overlaps follow the design, and hardly the place, so their mean square serves all places.
        spaced = np.flatnonzero(wanted)[:: 1 + wanted.sum() // _PLACES_FOR_OVERLAPS]
        self._overlaps = np.hstack([*scores.at(spaced).overlaps]) / np.sqrt(len(spaced))
        parts = scores.structure.blocks(scores.data, wanted)
        self._tiles = map_threads(lambda columns: self._observe(scores, columns), parts)

    def tiles(self, numbers: slice) -> Iterator[NullTile]:
        signs = self.scheme.signs(numbers)
        variances = 1 - ((signs @ self._overlaps) ** 2).sum(axis=1, keepdims=True)
        signs = (signs / np.sqrt(np.maximum(variances, _LEAST_VARIANCE))).astype(np.float32)
        for columns, values, dof in self._tiles:
            yield NullTile(columns, self._partial(signs, values), dof)

    def _observe(self, scores: UnitScores, columns: np.ndarray) -> tuple[np.ndarray, ...]:
        """Fill in the unflipped `stat` and `z`, and return the columns, their scores and dof."""
        values, counts, overlaps = scores.at(columns)
        dof = counts * (1 - (overlaps**2).sum(axis=(1, 2))) - self.rows
        sound, dof = dof >= 1, np.maximum(dof, 1, dtype=np.float32)[None]
        values = np.array(values.T * sound / np.sqrt(np.maximum(counts, 1)), np.float32, order="C")
        partial = self._partial(np.ones((1, values.shape[1]), np.float32), values)
        root = (partial * np.sqrt(dof / self.rows / np.maximum(1 - partial**2, 1e-7)))[0, sound]
        self.stat[columns[sound]] = root if self.signed else root**2
        self.z[columns[sound]] = deviates(partial, dof, self.rows, self.signed)[0, sound]
        return columns, values, dof

    def _partial(self, signs: np.ndarray, values: np.ndarray) -> np.ndarray:
        """ρ (batch, columns) of `values` (q, units, columns) under `signs` (batch, units)."""
        sums = signs @ values
        return sums[0] if self.signed else np.sqrt(np.einsum("qbv,qbv->bv", sums, sums))
