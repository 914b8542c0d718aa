"""Fit and score the models of a batch of spheres, for every fold and labelling."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from glmfmri.decoding.balance import run_weights
from glmfmri.decoding.covariates import without_covariates
from glmfmri.decoding.features import standardise
from glmfmri.decoding.learners import model_loss
from glmfmri.decoding.nested import Trainer
from glmfmri.decoding.scoring import Scorer
from glmfmri.decoding.task import Task
from glmfmri.io.memory import require_memory
from glmfmri.models.gram import fit_gram
from glmfmri.models.kernel import FeatureKernel
from glmfmri.models.losses import one_hot
from glmfmri.models.scaled import ridge_fold_scores
from glmfmri.parallel import blocks, map_threads, thread_count

_BATCH_FEATURES = 300_000
_BATCH_SCORES = 40_000
_TOL = 1e-8
_MOST_DENSE = 9  # classes; with more, it is quicker to skip the zeros of their indicators
_MOST_ITERATED = 200  # patterns; with more, a direct solution is quicker even for one target
_WEAK_ALPHA = 0.3  # of the number of voxels; below it, iterating is slow and float32 too coarse
_MOST_SCALE = 4  # a fold whose spread is less than all patterns' by more loses digits in float32


class SphereDecoder:
    """Decodes batches of spheres, whose arrays have the shapes of `models.scaled`."""

    def __init__(self, values: np.ndarray, task: Task) -> None:
        self.task, self.model, self.tested = task, task.model(searchlight=True), task.tested
        self.training = np.array([np.isin(range(len(values)), f.train) for f in task.folds])
        self.fold_of = np.repeat(range(len(task.folds)), [len(fold.test) for fold in task.folds])
        # A last row of zeros stands for the voxels that a sphere lacks.
        self.voxels = np.zeros((values.shape[1] + 1, len(values)), values.dtype)
        self.scales = np.zeros((len(self.voxels), len(task.folds)))

        def fill(block: slice) -> None:
            # Folds undo any origin and unit. These keep rounding errors small.
            shifted = values[:, block] - np.median(values[:, block], axis=0).astype(np.float64)
            shifted /= np.sqrt(np.mean(shifted**2, axis=0))
            self.voxels[block] = shifted.T
            for index, fold in enumerate(task.folds):
                part, covariates = shifted[fold.train], task.covariates_of(fold.train)
                self.scales[block, index] = standardise(part, len(part), covariates=covariates)[1]

        map_threads(fill, blocks(values.shape[1], 1024))
        self.groups = task.runs if task.is_between else task.strata  # in which classes weigh alike
        self.is_linear = self.model in ("ridge", "regression")
        labels, fits = task.shuffles.labels, 1 if self.is_linear else len(task.folds)
        self.per_labelling = task.n_outputs * len(values) * fits
        size = _BATCH_SCORES // self.per_labelling + 1
        self.chunks = [labels[block] for block in blocks(len(labels), size)]
        self.targets = [self._targets(chunk) for chunk in self.chunks] if self.is_linear else []
        self.scorers = [Scorer(task, chunk, self.tested) for chunk in self.chunks]

    def batch_size(self, sphere_voxels: int) -> int:
        """How many spheres of this many voxels to fit at once."""
        n = self.voxels.shape[1]
        if self.is_linear:
            require_memory(
                32 * thread_count() * n * (3 * sphere_voxels + n),
                f"A searchlight of {n:,} patterns in spheres of {sphere_voxels:,} voxels",
                "Give a smaller radius, or estimate one pattern for each condition in each run.",
            )
        by_scores = 4 * _BATCH_SCORES // (self.per_labelling * len(self.chunks[0]))
        return max(min(_BATCH_FEATURES // (sphere_voxels * n), by_scores), 1)

    def __call__(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """The true labels' scores, every labelling's statistics, and the fits that failed."""
        features, scales = self.voxels[members].mT, np.ascontiguousarray(self.scales[members].mT)
        sizes = (members < len(self.voxels) - 1).sum(axis=1)
        alpha = np.broadcast_to(self.task.options.alpha or sizes, sizes.shape).astype(np.float64)
        failures: list[int] = []
        if self.is_linear:
            predictions = self._ridge(features, scales, alpha, sizes)
        elif self.task.covariates or self.model == "estimator":
            predictions = self._one_at_a_time(features, sizes, alpha, failures)
        else:
            predictions = self._iterative(features, scales, alpha, failures)
        scored = [*map(Scorer.with_statistic, self.scorers, predictions)]
        return scored[0][0][:, 0], np.hstack([ranked for _, ranked in scored]), sum(failures)

    def _one_at_a_time(
        self, features: np.ndarray, sizes: np.ndarray, alpha: np.ndarray, failures: list[int]
    ) -> Iterator[np.ndarray]:
        """For models whose folds cannot share their arithmetic."""
        trainers = []
        for values, size, penalty in zip(features, sizes, alpha, strict=True):
            options = self.task.options.model_copy(update={"alpha": penalty, "select": None})
            task = replace(self.task, options=options)
            trainers.append([Trainer(values[:, :size], fold, task) for fold in task.folds])
        for labels in self.chunks:
            scores = []
            for of_sphere in trainers:
                fits = [trainer(labels) for trainer in of_sphere]
                failures.append(sum(int(np.sum(~fit.converged)) for fit in fits))
                scores.append(np.hstack([fit.scores for fit in fits]))
            yield np.stack(scores)

    def _iterative(
        self, features: np.ndarray, scales: np.ndarray, alpha: np.ndarray, failures: list[int]
    ) -> Iterator[np.ndarray]:
        for labels in self.chunks:
            loss = model_loss(self.model, labels[:, None], self.training, self.groups)
            kernel = FeatureKernel(features[:, None, None], loss.weights, scales[:, None, :, None])
            fit = fit_gram(kernel, loss, alpha[:, None, None], tol=_TOL)
            failures.append(int(np.sum(~fit.converged)))
            scores = (kernel.raw_times(fit.dual) + fit.intercept[..., None]).mT
            yield scores[:, :, self.fold_of, self.tested]

    def _targets(self, labels: np.ndarray) -> tuple[Any, np.ndarray | None]:
        """What ridge fits (outputs × labellings, patterns), and any divisor of its test scores.

        Class indicators are weighted to count equally in each run, and a pattern goes to the class
        whose score is the largest multiple of its training total. That balances classes with one
        smoother for all labellings.
        """
        if not self.task.classes:
            return (labels - labels.mean()) / labels.std(), None
        weights = run_weights(labels, self.groups)
        if self.task.n_outputs == 1:
            return weights * (2 * labels - 1), None
        members = np.vstack(one_hot(labels).transpose(1, 0, 2) * weights)
        totals = (members @ self.training.T)[:, self.fold_of]
        return csr_array(members) if self.task.n_outputs > _MOST_DENSE else members, totals

    def _ridge(
        self, features: np.ndarray, scales: np.ndarray, alpha: np.ndarray, sizes: np.ndarray
    ) -> Iterator[np.ndarray]:
        """For each chunk of labellings, the scores (spheres, labellings, tested, outputs)."""
        outputs, design = self.task.n_outputs, self.task.covariate_design
        is_weak = (alpha < _WEAK_ALPHA * sizes).any()
        is_single = outputs * len(self.task.shuffles.labels) == 1 and design is None
        if is_single and not is_weak and features.shape[1] <= _MOST_ITERATED:
            target = self.targets[0][0].ravel()
            scores = ridge_fold_scores(features, scales, self.training, target, alpha)
            yield scores[:, None, self.fold_of, self.tested, None]
            return
        from glmfmri.models.fold_ridge import held_out_scores

        dtype = np.float64 if is_weak or scales.max() > _MOST_SCALE else features.dtype
        features, tests = features.astype(dtype, "C"), [fold.test for fold in self.task.folds]
        chunks = [targets for targets, _ in self.targets]
        if design is None:
            of_chunks = held_out_scores(features, scales, alpha, self.training, tests, chunks)
        else:
            of_folds = []
            for index, fold in enumerate(self.task.folds):  # each removes covariates in its own way
                freed = without_covariates(features, design, fold.train).astype(dtype)
                alone = scales[:, [index]], alpha, self.training[[index]], [fold.test]
                of_folds.append(held_out_scores(freed, *alone, chunks))
            of_chunks = map(np.dstack, zip(*of_folds, strict=True))
        for flat, (_, totals) in zip(of_chunks, self.targets, strict=True):
            if totals is not None:
                flat /= totals
            yield np.moveaxis(flat.reshape(len(flat), outputs, -1, len(self.tested)), 1, -1)
