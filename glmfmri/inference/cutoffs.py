"""Cutoffs on z maps that need no permutations. NaN marks what was not tested."""

import numpy as np
from scipy import special

from glmfmri.inference.options import Method, Sided


def evidence(values: np.ndarray, sided: Sided) -> np.ndarray:
    """Signed statistics turned so that larger values speak against the null."""
    if sided == "two":
        return np.abs(values)
    return values if sided == "positive" else -values


def tails(sided: Sided) -> int:
    return 2 if sided == "two" else 1


def z_of(p: float, sided: Sided) -> float:
    """The evidence that has this p."""
    return float(-special.ndtri(p / tails(sided)))


def p_of(z: np.ndarray, sided: Sided) -> np.ndarray:
    return tails(sided) * special.ndtr(-evidence(z, sided))


def cutoff(z: np.ndarray, method: Method, alpha: float, sided: Sided) -> float:
    """The least `evidence` that passes, with m tests.

    It has a p of α when uncorrected and α/m under Bonferroni. Under Benjamini and Hochberg's false
    discovery rate it is kα/m, for the largest k whose k-th smallest p is at most that (1 if none).
    """
    if method == "uncorrected":
        return z_of(alpha, sided)
    tests = max(int(np.count_nonzero(~np.isnan(z))), 1)
    if method == "bonferroni":
        return z_of(alpha / tests, sided)
    strength = evidence(z, sided)
    ranked = np.sort(strength[strength >= z_of(alpha, sided)])[::-1]
    needed = -special.ndtri(alpha * np.arange(1, len(ranked) + 1) / tests / tails(sided))
    passing = needed[ranked >= needed]
    return float(passing[-1]) if len(passing) else z_of(alpha / tests, sided)


def holm(p: np.ndarray) -> np.ndarray:
    """Family-wise p under any dependence. For the k-th least of m: max_{j ≤ k} (m − j + 1) pⱼ."""
    order, corrected = np.argsort(p)[: np.count_nonzero(~np.isnan(p))], np.full(len(p), np.nan)
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1)


def benjamini_hochberg(p: np.ndarray) -> np.ndarray:
    """The least false discovery rate at which each passes: min_{j ≥ k} m pⱼ / j."""
    order, corrected = np.argsort(p)[: np.count_nonzero(~np.isnan(p))], np.full(len(p), np.nan)
    scaled = p[order] * len(order) / np.arange(1, len(order) + 1)
    corrected[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return corrected


def corrected_p(z: np.ndarray, method: Method, alpha: float, sided: Sided) -> np.ndarray:
    """The lowest error rate at which each test would pass; NaN where its own p is above α."""
    tests, strength = np.count_nonzero(~np.isnan(z)), evidence(z, sided)
    small = np.flatnonzero(strength >= z_of(alpha, sided))
    small = small[np.argsort(strength[small])]
    p, corrected = p_of(z[small], sided), np.full(len(z), np.nan)
    if method == "bonferroni":
        p = p * tests
    elif method == "fdr":
        p = np.minimum.accumulate(p * tests / np.arange(len(p), 0, -1))
    corrected[small] = np.minimum(p, 1)
    return corrected
