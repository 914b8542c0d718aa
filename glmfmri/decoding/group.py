"""Tests of a group's decoding scores, built from each subject's own permutations.

True accuracy is never below chance, so a test of the mean shows only that some subject has
information. Prevalence inference (Allefeld, Görgen and Haynes 2016) bounds the share who do.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glmfmri.inference.shares import share_reaching
from glmfmri.parallel import Progress, blocks, map_threads, no_progress

_TIE = 1e-6
_BLOCK_VALUES = 250_000  # of the subjects' scores, which then stay in the cache
_DRAWS_AT_ONCE = 250


@dataclass(frozen=True)
class GroupTest:
    """Each array is (places,), and NaN where fewer than half of the subjects, or than two, are."""

    p: np.ndarray
    """One-sided, that no subject has information, from the mean score."""
    p_fwe: np.ndarray
    """The same, corrected by the best place of each draw."""
    prevalence: np.ndarray
    """A lower bound, corrected for all places, of the population's share who have information."""
    p_majority_fwe: np.ndarray
    """Corrected, that at most half of the population has information."""
    prevalence_estimate: np.ndarray
    """(k / n − α) / (1 − α), if k of n subjects have p ≤ α by themselves. It is not corrected, and
    is too low where subjects' own tests are weak."""


def run_group_test(
    subjects: Sequence[np.ndarray],
    draws: int,
    alpha: float,
    seed: int = 0,
    progress: Progress = no_progress,
) -> GroupTest:
    """Each of `draws` takes one labelling of every subject, the same one at all places.

    A subject's scores less chance are (sides, 1 + permutations, places), with NaN at a place that
    they lack. The true labelling comes first, and is as likely to be drawn as any other.
    Cross-decoding shuffles two sides, and a place must then stand out against both.
    """
    counts = np.sum([np.isfinite(subject[0, 0]) for subject in subjects], axis=0)
    tested = np.flatnonzero(counts >= max(len(subjects) / 2, 2))
    rng, n_sides = np.random.default_rng(seed), len(subjects[0])
    sizes = np.array([subject.shape[1] for subject in subjects])
    picks = rng.integers(sizes[:, None], size=(n_sides, len(subjects), draws))

    def work(block: slice) -> tuple[np.ndarray, np.ndarray]:
        in_block = (subject.take(tested[block], axis=2).astype(np.float32) for subject in subjects)
        sides = [*zip(*in_block, strict=True)]
        of_places, of_draws = zip(*map(_draw, sides, picks), strict=True)
        own_p = [[np.mean(~(rows < rows[0] - _TIE), axis=0) for rows in side] for side in sides]
        significant = np.sum(np.max(own_p, axis=0) <= alpha, axis=0)
        return np.vstack([np.max(of_places, axis=0), significant]), np.max(of_draws, axis=0)

    jobs = blocks(len(tested), max(_BLOCK_VALUES // sizes.sum(), 128))
    tests = np.full((5, len(counts)), np.nan)
    if jobs:
        of_places, of_draws = zip(*map_threads(work, jobs, progress, "Permuting"), strict=True)
        total, least, p, typical_p, significant = np.hstack(of_places)
        best_total, best_least = np.max(of_draws, axis=0)
        corrected_p = share_reaching(least, best_least, _TIE)
        bounds = prevalence(typical_p, corrected_p, counts[tested], alpha)
        tests[:4, tested] = p, share_reaching(total, best_total, _TIE), *bounds
        if sizes.min() * alpha >= 1:
            tests[4, tested] = np.maximum(significant / counts[tested] - alpha, 0) / (1 - alpha)
    return GroupTest(*tests)


def prevalence(
    typical_p: np.ndarray, corrected_p: np.ndarray, count: np.ndarray, alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    """The lower bound of the prevalence γ at the level `alpha`, and the p of γ ≤ ½.

    If nobody has information, the worst of `count` subjects scores as well as was seen with the
    probability `typical_p`^count, and somewhere with `corrected_p`. Then γ has the p-value

        corrected_p + (1 − corrected_p)·((1 − γ)·typical_p + γ)^count.
    """
    majority = corrected_p + (1 - corrected_p) * ((1 + typical_p) / 2) ** count
    left = np.maximum(alpha - corrected_p, 0) / np.maximum(1 - corrected_p, 1e-300)
    bound = np.maximum(left ** (1 / count) - typical_p, 0) / np.maximum(1 - typical_p, 1e-300)
    return bound, majority


def _draw(scores: Sequence[np.ndarray], picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each subject's (labellings, places) and `picks` (subjects, draws), two arrays.

    The first is (4, places): the subjects' sum over the root of their number, their least score,
    the sum's p and the least score's `typical_p`. The second is each draw's best sum and best least
    score, (2, draws).
    """
    counts = np.sum([~np.isnan(rows[0]) for rows in scores], axis=0)
    terms = [np.nan_to_num(rows) / np.sqrt(counts, dtype=np.float32) for rows in scores]
    scores = [np.where(np.isnan(rows), np.float32(np.inf), rows) for rows in scores]
    total, least = sum(rows[0] for rows in terms), np.min([rows[0] for rows in scores], axis=0)
    # The least score's p is a product over subjects, so it is exact however small it is.
    log_p = sum(np.log(np.mean(rows >= least - _TIE, axis=0)) for rows in scores)
    reached, best = np.ones(len(counts)), np.empty((2, picks.shape[1]))
    for draws in blocks(picks.shape[1], _DRAWS_AT_ONCE):
        totals, leasts = terms[0][picks[0, draws]], scores[0][picks[0, draws]]
        for term, score, pick in zip(terms[1:], scores[1:], picks[1:, draws], strict=True):
            totals += term.take(pick, axis=0)
            np.minimum(leasts, score.take(pick, axis=0), out=leasts)
        reached += np.sum(totals >= total - _TIE, axis=0)
        best[:, draws] = totals.max(axis=1), leasts.max(axis=1)
    return np.array([total, least, reached / (1 + picks.shape[1]), np.exp(log_p / counts)]), best
