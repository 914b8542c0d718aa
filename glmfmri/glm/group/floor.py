"""What the p of a group's test allows for scores, such as accuracies, that are far from normal.

Scores with few values or a skew agree by chance more often than normal ones, so a t test of them
finds too much in the far tail. Those false findings have a variance that is far too low. Without
signal, a score varies about as much in one place as in another, so the map shows what is too low.
"""

import numpy as np

from glmfmri.notices import Notice

FEWEST_PLACES = 1000  # a correction over fewer does not read that far into the tail
_LEAST_SHARE = 0.1
FLOORED = Notice(
    "variance_floor",
    "Scores can agree by chance more often than normal values. So for p and z, no location's "
    "variance between subjects was taken as lower than the map's tenth percentile.",
)


def floor_allowance(variance: np.ndarray, subjects: np.ndarray, dof: np.ndarray) -> np.ndarray:
    """`Contrast.allowance` (2, places), from each estimate's `variance` and its `subjects`."""
    between = variance * subjects
    return np.array([np.maximum(np.nanquantile(between, _LEAST_SHARE) / between, 1), dof])
