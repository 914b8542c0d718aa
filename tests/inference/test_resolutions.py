from itertools import combinations

import numpy as np
import pytest
from scipy import ndimage, stats

from glmfmri.inference.cutoffs import corrected_p
from glmfmri.inference.resolutions import ActiveBounds


def closed_testing_bound(p, chosen, alpha):
    """The set's size, less the most of it that lies in any set which Simes's test keeps."""
    most = 0
    for size in range(1, len(p) + 1):
        for subset in combinations(range(len(p)), size):
            if (size * np.sort(p[list(subset)]) > alpha * np.arange(1, size + 1)).all():
                most = max(most, len(set(subset) & set(chosen)))
    return len(chosen) - most


@pytest.mark.parametrize("seed", range(12))
def test_bounds_equal_closed_testing(seed):
    rng = np.random.default_rng(seed)
    z, labels = rng.normal(seed / 4, 1, 8), rng.permutation(8) % 2
    bounds = ActiveBounds.of(np.append(z, np.nan), 0.05, "two").least_active(z, labels)
    p = 2 * stats.norm.sf(abs(z))
    assert list(bounds) == [
        closed_testing_bound(p, np.flatnonzero(labels == k), 0.05) for k in (0, 1)
    ]


def test_bounds_cover_in_clusters_chosen_from_the_map(rng):
    active = np.zeros((30, 30), bool)
    active[5:15, 5:15] = True
    wrong, found = [], []
    for _ in range(400):
        z = ndimage.gaussian_filter(rng.normal(size=active.shape), 1, mode="wrap") * 3.545
        z += 3.5 * active
        labels = ndimage.label(z > 2)[0]
        inside = labels > 0
        bounds = ActiveBounds.of(z.ravel(), 0.05, "positive")
        least = bounds.least_active(z[inside], labels[inside] - 1)
        wrong.append((least > np.bincount(labels[inside] - 1, active[inside])).any())
        found.append(least.sum())
    assert np.mean(wrong) <= 0.05
    assert np.mean(found) > 40


def test_corrected_p_is_that_of_benjamini_and_hochberg(rng):
    z = rng.normal(1, 2, 300)
    expected = stats.false_discovery_control(2 * stats.norm.sf(abs(z)))
    found = corrected_p(np.append(z, np.nan), "fdr", 0.05, "two")[:-1]
    assert np.array_equal(found <= 0.05, expected <= 0.05)
    assert np.allclose(found[found <= 0.05], expected[found <= 0.05], atol=0)
