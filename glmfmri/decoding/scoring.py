"""The score of held-out predictions that permutation tests and searchlights use."""

import numpy as np
from scipy.special import expit

from glmfmri.decoding.auc import auc, comparable_sets
from glmfmri.decoding.balance import class_counts, run_weights
from glmfmri.decoding.task import Task
from glmfmri.models.losses import one_hot, predicted_labels

_TIE_BREAK = 1e-4
_ROUNDING = {4: 1e-4, 8: 1e-12}  # by a float's bytes: the share of its size that is no variation


def predict(task: Task, scores: np.ndarray) -> np.ndarray:
    """Class indices or values (..., patterns) from scores (..., patterns, outputs)."""
    if len(task.classes) == 2:  # single bytes, since a searchlight scores billions of these
        return (scores[..., 0] > 0).view(np.int8)
    return predicted_labels(scores) if task.classes else scores[..., 0]


def chance_score(task: Task) -> float:
    """What the score that is tested would be by guessing."""
    return 0.5 if task.options.auc else balanced_chance(task)


def balanced_chance(task: Task) -> float:
    """The `Scorer`'s score of predictions that know a pattern's run, and nothing else."""
    if not task.classes:
        return 0.0
    counts = class_counts(task.labels[task.tested], task.runs[task.tested])
    present = np.count_nonzero(counts, axis=1)
    if len(levels := np.unique(present[present > 1])) < 2:
        return 1 / int(levels.max(initial=1))
    return float(np.average(1 / present[present > 1], weights=counts.sum(axis=1)[present > 1]))


class Scorer:
    """Balanced accuracy or, for a continuous target, the correlation; both within runs.

    The classes of a run count equally. Naming one that the run lacks scores as a guess among those
    it has, so that whatever ignores the class has the same expected score. Runs of one class count
    only if there are no others.

    Correlation across runs would be negative for noise, since a run with a high mean leaves a low
    one to train on. Between subjects it is the mean over folds: pooled, a fold with a weak penalty
    would outweigh the rest, and noise would again score below 0.

    `labels` is (labellings, the task's patterns), and `rows` are those tested.
    """

    def __init__(self, task: Task, labels: np.ndarray, rows: np.ndarray) -> None:
        self._task = task
        self._sets = comparable_sets(task, rows) if task.options.auc else []
        self._true, self._classifies = labels[:, rows], bool(task.classes)
        if self._classifies:
            self._runs = np.unique(task.runs[rows], return_inverse=True)[1]
            lacks = class_counts(self._true, self._runs, len(task.classes)) == 0
            present = (~lacks).sum(axis=-1, keepdims=True)
            counted = (present > 1) | (present == 1).all(axis=1, keepdims=True)
            weights = run_weights(self._true, self._runs) * counted[:, self._runs, 0]
            self._weights = weights / weights.sum(axis=1, keepdims=True)
            self._are_equal = np.ptp(self._weights) < 1e-15
            self._guesses = lacks * (present > 1) / present
        else:
            members = one_hot(np.unique(task.strata[rows], return_inverse=True)[1])
            self._basis = members / np.sqrt(members.sum(axis=1, keepdims=True))
            folds = np.zeros(len(rows), int) if task.fold_of is None else task.fold_of[rows]
            self._folds = one_hot(np.unique(folds, return_inverse=True)[1])
            self._weights = self._unit_residuals(self._true)

    def __call__(self, predictions: np.ndarray) -> np.ndarray:
        """(..., labellings) for `predictions` (..., labellings, tested patterns)."""
        if self._classifies:
            credit = predictions == self._true.astype(predictions.dtype)
            if self._guesses.any():
                labellings = np.arange(len(self._true))[:, None]
                credit = credit + self._guesses[labellings, self._runs, predictions]
            elif self._are_equal:
                return (
                    np.einsum("...n->...", credit.view(np.uint8), dtype=np.int32) / credit.shape[-1]
                )
            return np.einsum("...n,...n->...", credit, self._weights)
        return np.vecdot(self._unit_residuals(predictions), self._weights)

    def with_statistic(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The score, and what p ranks, for `scores` (..., labellings, tested patterns, outputs).

        The score is the AUC if the options ask for that.
        They differ only in cross-decoding, where the margin breaks ties. With a strong shared code,
        many shuffles of the training side also score 1, and p would rise with the signal.
        """
        if self._task.options.auc:
            score = auc(scores, self._true, self._sets)
        else:
            score = self(predict(self._task, scores))
        if not self._classifies or len(self._task.shuffles.sides) == 1:
            return score, score
        if scores.shape[-1] == 1:
            margins = scores[..., 0] * (2 * self._true - 1)
        else:
            is_true = self._true[..., None] == np.arange(scores.shape[-1])
            margins = np.vecdot(scores, is_true - 1 / scores.shape[-1])
        sureness = expit(np.arcsinh(np.vecdot(margins, self._weights)))
        return score, score + _TIE_BREAK * (sureness - score)

    def _unit_residuals(self, values: np.ndarray) -> np.ndarray:
        """Values less their run's mean, with a fixed length in each fold where they vary."""
        rounding, values = _ROUNDING[values.itemsize], values.astype(np.float64, copy=False)
        residuals = values - values @ self._basis.T @ self._basis
        length = np.sqrt(residuals**2 @ self._folds.T)
        varies = length > rounding * np.sqrt(values**2 @ self._folds.T)
        shares = np.sqrt(self._folds.mean(axis=1))
        scale = np.divide(shares, length, out=np.zeros_like(length), where=varies)
        return residuals * (scale @ self._folds)
