"""What the p of a group's test allows for scores, such as accuracies, that are far from normal.

Scores with few values or a skew agree by chance more often than normal ones, so a t test of them
finds too much in the far tail. Those false findings have a variance that is far too low. Without
signal, a score varies about as much in one place as in another, so the map shows what is too low.
"""

from dataclasses import replace

import numpy as np

from glmfmri.glm.group.solver import Tested
from glmfmri.notices import Notice

FEWEST_PLACES = 1000  # a correction over fewer does not read that far into the tail
_LEAST_SHARE = 0.1
FLOORED = Notice(
    "variance_floor",
    "Scores can agree by chance more often than normal values. So a location where they did not "
    "vary between subjects was given the map's tenth percentile of that variance. In a map of "
    f"{FEWEST_PLACES:,} locations or more, p and z took no location's variance as lower than that.",
)


def variance_floor(variance: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """The least variance of each estimate (places,), given their own and their `subjects`."""
    return np.nanquantile(variance * subjects, _LEAST_SHARE) / np.maximum(subjects, 1)


def at_floor(tested: Tested, written: np.ndarray, floor: np.ndarray) -> Tested:
    """The test of places with no variance of their own, whose rows as `written` get the `floor`.

    An effect within one standard error of 0 stays untested. It may be no more than the rounding of
    chance, and a permutation test, which has no floor, would find any constant.
    """
    factor = floor * len(written) / np.einsum("vna,na->v", written @ tested.covariance, written)
    f, covariance = tested.f / factor, tested.covariance * factor[:, None, None]
    return replace(tested, covariance=covariance, f=f).only(f > 1)
