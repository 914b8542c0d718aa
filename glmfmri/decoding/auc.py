"""The area under the ROC curve of held-out scores."""

import numpy as np
from scipy.special import log_softmax

from glmfmri.decoding.scheme import Scheme


def comparable_sets(scheme: Scheme, rows: np.ndarray) -> list[np.ndarray]:
    """The positions in `rows` of the patterns that share a run and a fold.

    `rows` are those that one fold tests, or that all do in turn. Only within such a set do scores
    come from one model and have one baseline. Ranked across folds, noise would score below 0.5.
    """
    sets = scheme.runs[rows]
    sizes = [len(fold.test) for fold in scheme.folds]
    if len(rows) == sum(sizes):
        sets = sets + (sets.max() + 1) * np.repeat(np.arange(len(sizes)), sizes)
    return [np.flatnonzero(sets == number) for number in np.unique(sets)]


def has_auc(true: np.ndarray, sets: list[np.ndarray]) -> bool:
    """Whether some set has two classes among the labels `true`, and so something to rank."""
    return any(np.ptp(true[members]) for members in sets)


def auc(scores: np.ndarray, true: np.ndarray, sets: list[np.ndarray]) -> np.ndarray:
    """The chance that a pattern outranks one of another class in the evidence for its own class.

    `scores` is (..., labellings, patterns, outputs), and `true` is (labellings, patterns). The
    result is (..., labellings). Ties count half. Classes count equally in each of the `sets`, and
    those count by their size. It is 0.5 if no set has two classes.

    For a class with m of a set's n patterns, AUC = 1/2 + Σ (below − above) / (2·m·(n − m)), where
    the sum is over its patterns, and counts the patterns whose evidence is below and above theirs.
    """
    is_binary = scores.shape[-1] == 1
    evidence = scores if is_binary else log_softmax(scores.astype(np.float64), axis=-1)
    is_member = true[..., None] == (1 if is_binary else np.arange(scores.shape[-1]))
    total, counted = np.zeros(scores.shape[:-2]), np.zeros(len(true))
    for members in sets:
        in_class = is_member[:, members]
        sizes = in_class.sum(axis=1, keepdims=True)
        pairs = sizes * (len(members) - sizes)
        classes = np.count_nonzero(pairs, axis=-1, keepdims=True)
        weights = in_class * (pairs > 0) * len(members) / np.maximum(2 * pairs * classes, 1)
        values = evidence[..., members, :]
        total += np.einsum("...lno,lno->...l", _ranks(values) - _ranks(-values), weights)
        counted += len(members) * (classes[:, 0, 0] > 0)
    return 0.5 + total / np.maximum(counted, 1)


def _ranks(values: np.ndarray) -> np.ndarray:
    """Ranks from 0 along the patterns. Ties keep their order, so it cancels against −values."""
    return np.argsort(np.argsort(values, axis=-2, kind="stable"), axis=-2)
