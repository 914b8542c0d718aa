"""All-resolutions inference: how many columns of any set are active, at the least.

The bounds of Rosenblatt et al. (2018) hold for all sets at once, so a set may be chosen from the
map itself, as clusters are. Like the false discovery rate, they assume Simes's inequality.
"""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from glmfmri.inference.cutoffs import evidence, p_of, z_of
from glmfmri.inference.options import Sided


@dataclass(frozen=True)
class ActiveBounds:
    """Lower bounds that are all true with probability 1 − `alpha`."""

    alpha: float
    sided: Sided
    most_null: int
    """Hommel's h: the size of the largest set in the family that Simes's test does not reject."""

    @classmethod
    def of(cls, z: np.ndarray, alpha: float, sided: Sided) -> "ActiveBounds":
        """`z` is the whole family, with NaN for what was not tested."""
        tests = int(np.count_nonzero(~np.isnan(z)))
        small = np.sort(p_of(z[evidence(z, sided) >= z_of(alpha, sided)], sided))

        def is_rejected(size: int) -> bool:
            """Simes's test of the `size` largest p. Those above α can never reject it."""
            p = small[tests - size :]
            return bool((size * p <= alpha * np.arange(1, len(p) + 1)).any())

        return cls(alpha, sided, bisect_left(range(1, tests + 1), True, key=is_rejected))

    def least_active(self, z: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For each label from 0, the largest over u ≥ 1 of 1 − u + #{its p: h·p ≤ uα}, or 0."""
        p = p_of(z, self.sided)
        order = np.lexsort((p, labels))
        p, labels = p[order], labels[order]
        rank = np.arange(1, len(p) + 1) - np.searchsorted(labels, labels)
        least_u = np.maximum(np.ceil(self.most_null * p / self.alpha), 1).astype(int)
        bounds = np.zeros(labels.max(initial=-1) + 1, int)
        np.maximum.at(bounds, labels, 1 - least_u + rank)
        return bounds
