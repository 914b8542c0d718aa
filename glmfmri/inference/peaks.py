"""The highest local maxima of each cluster that lie well apart."""

import numpy as np

from glmfmri.inference.clusters import NONE


def find_peaks(
    strength: np.ndarray,
    labels: np.ndarray,
    table: np.ndarray,
    mm: np.ndarray,
    most: int,
    distance: float,
) -> np.ndarray:
    """Indices of up to `most` peaks in each cluster, by cluster and then from the highest down.

    Each array has a row for each column that is in a cluster; `table` lists its neighbours among
    those. A peak has no higher neighbour in its cluster, and is at least `distance` from each
    higher peak that was kept. Of equal values, the earlier column counts as the higher.
    """
    order = np.lexsort((-strength, labels))
    rank = np.argsort(order)
    is_higher = (table != NONE) & (labels[table] == labels[:, None]) & (rank[table] < rank[:, None])
    candidates = order[~is_higher.any(axis=1)[order]]
    kept = np.zeros(len(order), bool)
    for _ in range(most):
        best = candidates[np.searchsorted(labels[candidates], labels[candidates])]
        kept[best] = True
        apart = np.linalg.norm(mm[candidates] - mm[best], axis=1).round(4)
        candidates = candidates[(apart >= distance) & (candidates != best)]
    return order[kept[order]]
