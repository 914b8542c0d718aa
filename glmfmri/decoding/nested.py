"""Nested validation: all that is learnt comes from the training fold, for every labelling."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glmfmri.decoding.calibration import calibrate, unchanged
from glmfmri.decoding.estimator import EstimatorLearner
from glmfmri.decoding.folds import Fold, inner_folds
from glmfmri.decoding.learners import ROUGH_TOL, DenseLearner, Learner, SparseLearner, model_loss
from glmfmri.decoding.scoring import Scorer
from glmfmri.decoding.task import Task
from glmfmri.io.memory import require_memory
from glmfmri.parallel import Progress, blocks, map_threads, no_progress, serial_blas

_LEARNERS: dict[str, Any] = {"estimator": EstimatorLearner, "l1": SparseLearner}
_FINAL_TOL = 1e-10
_BATCH_VALUES = 50_000  # of the solver's arrays, which then stay in the cache


class Trained(NamedTuple):
    """One fold's final fits. The first axis of each array is the labelling."""

    scores: np.ndarray
    """(labellings, test patterns, outputs)."""
    alpha: np.ndarray
    converged: np.ndarray
    coef: np.ndarray
    gain: np.ndarray
    """The factor by which calibration scaled the scores."""
    untuned: np.ndarray
    """Whether there were too few runs to choose the penalty."""

    def only(self, index: int) -> "Trained":
        """The fits of one labelling."""
        return Trained(*(array[index, None] for array in self))


def batch_size(task: Task) -> int:
    """How many labellings or regions to fit at once."""
    if task.options.model == "l1" or task.options.select or task.estimator is not None:
        return 1
    return max(_BATCH_VALUES // (4 * task.n_outputs * len(task.labels)), 1)


class Trainer:
    """The whole procedure for one fold, ready to be run on any labellings."""

    def __init__(self, values: np.ndarray, fold: Fold, task: Task, regions: int = 1) -> None:
        kind = _LEARNERS.get(task.model(), partial(DenseLearner, regions=regions))
        self.learner: Learner = kind(values, fold, task)
        self._train = fold.train
        self._inner, self._tunes = None, task.options.alpha is None and task.estimator is None
        if self._tunes:
            units, labels = task.units[fold.train], task.labels[fold.train]
            self._inner = inner_folds(units, labels, len(task.classes))

    def __call__(self, labellings: np.ndarray) -> Trained:
        labels, n = labellings[:, self._train], len(self._train)
        strength, (gain, shift) = np.full(len(labels), self.learner.untuned), unchanged(len(labels))
        if self._inner is not None:
            strength, gain, shift = self._tune(labels, self._inner)
        fits = next(self.learner.path(labels, np.ones((1, n), bool), [strength], _FINAL_TOL))
        scores, alpha, converged, coef = (array[:, 0] for array in fits)
        untuned = np.full(len(labels), self._tunes and self._inner is None)
        return Trained(gain * scores + shift.mT, alpha, converged, coef, gain[:, 0, 0], untuned)

    def scores(self, labellings: np.ndarray) -> np.ndarray:
        """Only the held-out scores, so that the rest of many fits is not kept."""
        return self(labellings).scores

    def _tune(self, labels: np.ndarray, inner: np.ndarray) -> tuple[np.ndarray, ...]:
        """The strength with the least held-out loss, and the gain and shift that calibrate it."""
        masks, patterns = inner != np.arange(inner.max() + 1)[:, None], np.arange(len(inner))
        candidates, model = np.array(self.learner.strengths), self.learner.model
        strengths = [np.full(len(labels), strength) for strength in candidates]
        loss = model_loss(model, labels, np.ones(len(inner), bool), self.learner.runs)
        losses, gains, shifts = [], [], []
        for fits in self.learner.path(labels, masks, strengths, ROUGH_TOL):
            held_out = np.ascontiguousarray(fits.scores[:, inner, patterns].mT)
            gain, shift = unchanged(len(labels))
            if model != "regression":
                gain, shift = calibrate(loss, held_out)
            losses.append(loss.at(gain * held_out.astype(np.float64) + shift).value)
            gains.append(gain)
            shifts.append(shift)
        best = np.argmin(losses, axis=0), np.arange(len(labels))
        return candidates[best[0]], np.array(gains)[best], np.array(shifts)[best]


def cross_validate(
    values: np.ndarray, task: Task, progress: Progress = no_progress, regions: int = 1
) -> list[Trained]:
    """Each fold's fit to the true labels. `DenseLearner` says what `regions` are."""

    def train(fold: Fold) -> Trained:
        return Trainer(values, fold, task, regions)(np.tile(task.labels, (regions, 1)))

    return map_threads(train, task.folds, progress, "Cross-validating")


def null_scores(values: np.ndarray, task: Task, progress: Progress = no_progress) -> np.ndarray:
    """The statistic of each permutation, with selection and the choice of penalty redone."""
    shuffled, size = task.shuffles.labels[1:], batch_size(task)
    if not len(shuffled):
        return np.empty(0)
    needed = 8 * task.n_outputs * len(shuffled) * len(task.tested)
    require_memory(needed, f"{len(shuffled):,} permutations", "Ask for fewer.")
    scores: list[np.ndarray] = []

    def show(stage: str, done: int, count: int) -> None:
        total = len(shuffled)
        progress(stage, len(scores) * total + done * total // count, len(task.folds) * total)

    for fold in task.folds:
        # Labellings that differ only in test patterns share a fit.
        _, first, fit_of = np.unique(
            shuffled[:, fold.train], axis=0, return_index=True, return_inverse=True
        )
        batches = [shuffled[first[block]] for block in blocks(len(first), size)]
        trainer = Trainer(values, fold, task)
        with serial_blas():
            fits = map_threads(trainer.scores, batches, show, "Permuting")
        scores.append(np.concatenate(fits)[fit_of.ravel()])

    def statistics(block: slice) -> np.ndarray:
        joined = np.hstack([part[block] for part in scores])
        return Scorer(task, shuffled[block], task.tested).with_statistic(joined)[1]

    return np.concatenate([*map(statistics, blocks(len(shuffled), 1000))])
