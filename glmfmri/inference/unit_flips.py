"""A mixed model's null maps, from flipping the signs of its independent units' scores.

The statistic is the sum of the scores, over a spread that is the same under every flip. So a batch
of flips is one matrix product. In a balanced design it is the t or F of the subjects' summaries.

Fitting the other effects takes variance from the flipped sums, and none from the observed one.
Each flip is scaled to make up for that, or else small studies would find too much.
"""

from collections.abc import Iterator

import numpy as np

from glmfmri.glm.group.scores import UnitScores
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
        wanted = scores.fitted if tested is None else scores.fitted & tested
        if not wanted.any():
            return
        # Overlaps follow the design, and hardly the place, so their mean square serves all places.
        spaced = np.flatnonzero(wanted)[:: 1 + wanted.sum() // _PLACES_FOR_OVERLAPS]
        self._overlaps = np.hstack([*scores.at(spaced).overlaps]) / np.sqrt(len(spaced))
        parts = scores.structures[0].blocks(scores.data, wanted)
        self._tiles = map_threads(lambda columns: self._observe(scores, columns), parts)

    def tiles(self, numbers: slice) -> Iterator[NullTile]:
        loadings = self._loadings(numbers)
        for columns, values, dof in self._tiles:
            yield NullTile(columns, self._partial(loadings @ values), dof)

    def _loadings(self, numbers: slice) -> np.ndarray:
        """(q, batch, q · units): the signs of these flips, scaled to restore the variance."""
        signs = self.scheme.signs(numbers)
        taken = np.tensordot(signs, self._overlaps, 1)
        variances, axes = np.linalg.eigh(np.eye(self.rows) - taken.mT @ taken)
        axes /= np.sqrt(np.maximum(variances, _LEAST_VARIANCE))[:, None]
        loadings = np.einsum("bqa,bu->abqu", axes, signs).astype(np.float32)
        return loadings.reshape(self.rows, len(signs), -1)

    def _observe(self, scores: UnitScores, columns: np.ndarray) -> tuple[np.ndarray, ...]:
        """Fill in the unflipped `stat` and `z`, and return the columns, their scores and dof."""
        values, dof, _ = scores.at(columns)
        partial = self._partial(values.sum(axis=1).T[:, None])
        sound = (dof > 0.5) & (np.abs(partial[0]) < 1)
        dof = np.maximum(dof, 1, dtype=np.float32)[None]
        root = (partial * np.sqrt(dof / self.rows))[0, sound] / np.sqrt(1 - partial[0, sound] ** 2)
        self.stat[columns[sound]] = root if self.signed else root**2
        self.z[columns[sound]] = deviates(partial, dof, self.rows, self.signed)[0, sound]
        return columns, (values.T * sound).reshape(-1, len(columns)).astype(np.float32), dof

    def _partial(self, sums: np.ndarray) -> np.ndarray:
        """ρ (batch, columns), from the flipped `sums` (q, batch, columns)."""
        return sums[0] if self.signed else np.sqrt(np.einsum("qbv,qbv->bv", sums, sums))
