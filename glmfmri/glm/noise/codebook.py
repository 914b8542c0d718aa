"""A few representative points for many, so that voxels can share factorisations."""

import numpy as np


def nearest_code(codes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Index of the column of `codes` (d, codes) nearest to each column of `points` (d, n)."""
    closeness = points.T @ codes
    closeness -= 0.5 * np.sum(codes**2, axis=0)
    return closeness.argmax(axis=1)


def make_codes(points: np.ndarray, count: int) -> np.ndarray:
    """At most `count` k-means centres (d, codes) of `points` (d, n). The first is their mean.

    Starting from the farthest points gives rare kinds of voxel a code of their own.
    """
    codes = [points.mean(axis=1)]
    distance = np.full(points.shape[1], np.inf)
    while len(codes) < min(count, points.shape[1] + 1):
        distance = np.minimum(distance, np.sum((points - codes[-1][:, None]) ** 2, axis=0))
        codes.append(points[:, distance.argmax()])
    centres = np.column_stack(codes)
    for _ in range(5):
        members = nearest_code(centres, points)[:, None] == np.arange(len(codes))
        moved = members.any(axis=0) & (np.arange(len(codes)) > 0)
        centres[:, moved] = points @ members[:, moved] / members[:, moved].sum(axis=0)
    return centres
