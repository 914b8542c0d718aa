"""The score of held-out predictions that permutation tests and searchlights use."""

import numpy as np

from glmfmri.decoding.task import Task
from glmfmri.models.losses import one_hot, predicted_labels


def predict(task: Task, scores: np.ndarray) -> np.ndarray:
    """Class indices or values (..., patterns) from scores (..., patterns, outputs)."""
    return predicted_labels(scores).astype(np.int32) if task.classes else scores[..., 0]


def chance_score(task: Task) -> float:
    return 1 / len(task.classes) if task.classes else 0.0


class Scorer:
    """Balanced accuracy, or for a continuous target the correlation within runs.

    Correlation across runs would be negative for noise, since a run with a high mean leaves a low
    one to train on. `labels` is (labellings, the task's patterns), and `rows` are those tested.
    """

    def __init__(self, task: Task, labels: np.ndarray, rows: np.ndarray) -> None:
        self._true, self._classifies = labels[:, rows], bool(task.classes)
        if self._classifies:
            counts = np.array([np.bincount(row, minlength=len(task.classes)) for row in self._true])
            present = np.count_nonzero(counts, axis=1, keepdims=True)
            self._weights = 1 / (np.take_along_axis(counts, self._true, axis=1) * present)
        else:
            members = one_hot(np.unique(task.strata[rows], return_inverse=True)[1])
            self._basis = members / np.sqrt(members.sum(axis=1, keepdims=True))
            self._weights = self._unit_residuals(self._true)

    def __call__(self, predictions: np.ndarray) -> np.ndarray:
        """(..., labellings) for `predictions` (..., labellings, tested patterns)."""
        if self._classifies:
            return np.vecdot(predictions == self._true, self._weights)
        return np.vecdot(self._unit_residuals(predictions), self._weights)

    def _unit_residuals(self, values: np.ndarray) -> np.ndarray:
        residuals = values - values @ self._basis.T @ self._basis
        length = np.linalg.norm(residuals, axis=-1, keepdims=True)
        varies = length > 1e-12 * np.linalg.norm(values, axis=-1, keepdims=True)
        return np.divide(residuals, length, out=np.zeros_like(residuals), where=varies)
