"""Weights by which classes count equally within each run, so that a run says nothing of a class."""

import numpy as np


def class_counts(labels: np.ndarray, runs: np.ndarray, classes: int = 0) -> np.ndarray:
    """(..., runs, classes) for `labels` (..., patterns) and `runs` (patterns,), both from 0."""
    shape = (*labels.shape[:-1], runs.max() + 1, max(labels.max() + 1, classes))
    labellings = np.arange(labels[..., 0].size).reshape(*labels.shape[:-1], 1)
    cells = (labellings * shape[-2] + runs) * shape[-1] + labels
    return np.bincount(cells.ravel(), minlength=int(np.prod(shape))).reshape(shape)


def run_weights(labels: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """(..., patterns): run size / (classes in the run × size of the pattern's class in it)."""
    counts = class_counts(labels, runs)
    fair = counts.sum(axis=-1) / np.maximum(np.count_nonzero(counts, axis=-1), 1)
    flat = counts.reshape(*labels.shape[:-1], -1)
    return fair[..., runs] / np.take_along_axis(flat, runs * counts.shape[-1] + labels, axis=-1)
