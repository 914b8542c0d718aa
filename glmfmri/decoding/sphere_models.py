"""Fit and score the models of a batch of spheres, for every fold and labelling."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from glmfmri.decoding.balance import run_weights
from glmfmri.decoding.covariates import without_covariates
from glmfmri.decoding.features import standardise
from glmfmri.decoding.learners import model_loss
from glmfmri.decoding.nested import Trainer
from glmfmri.decoding.scoring import Scorer
from glmfmri.decoding.task import Task
from glmfmri.io.memory import require_memory
from glmfmri.models.gram import fit_gram
from glmfmri.models.losses import one_hot
from glmfmri.models.scaled import ScaledKernel, ridge_fold_scores
from glmfmri.parallel import blocks, map_threads, thread_count

if TYPE_CHECKING:
    from glmfmri.models.lanes import Scratch

_BATCH_FEATURES = 300_000
_BATCH_SCORES = 40_000
_TOL = 1e-8
_WEAK_ALPHA = 0.3  # of the number of voxels; below it, iterating is slow and float32 too coarse
_MOST_SCALE = 4  # a fold whose spread is less than all patterns' by more loses digits in float32


@dataclass(frozen=True)
class _Batch:
    """Spheres in the shapes of `models.scaled`."""

    features: np.ndarray
    scales: np.ndarray
    alpha: np.ndarray


class SphereDecoder:
    """Decodes batches of spheres."""

    def __init__(self, values: np.ndarray, task: Task) -> None:
        self.task, self.model = task, task.model(searchlight=True)
        self.outputs = task.n_outputs
        self.training = np.array([np.isin(range(len(values)), f.train) for f in task.folds])
        self.tested = task.tested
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
        self.per_labelling = self.outputs * len(values) * (1 if self.is_linear else len(task.folds))
        labels = task.shuffles.labels
        self.is_plain = not task.covariates and self.model != "estimator"
        self.has_one_target = self.outputs * len(labels) == 1 and self.is_plain
        self.chunks = [
            labels[b] for b in blocks(len(labels), _BATCH_SCORES // self.per_labelling + 1)
        ]
        self.targets = [self._targets(chunk) for chunk in self.chunks] if self.is_linear else []
        self.scorers = [Scorer(task, chunk, self.tested) for chunk in self.chunks]

    def batch_size(self, sphere_voxels: int) -> int:
        """How many spheres of this many voxels to fit at once."""
        if self.is_linear and (not self.has_one_target or self._is_weak(sphere_voxels)):
            from glmfmri.models.lanes import LANES

            n = self.voxels.shape[1]
            require_memory(
                8 * LANES * thread_count() * n * (3 * sphere_voxels + n),
                f"A searchlight of {n:,} patterns in spheres of {sphere_voxels:,} voxels",
                "Give a smaller radius, or estimate one pattern for each condition in each run.",
            )
            return LANES
        by_features = _BATCH_FEATURES // (sphere_voxels * self.voxels.shape[1])
        by_scores = 4 * _BATCH_SCORES // (self.per_labelling * len(self.chunks[0]))
        return max(min(by_features, by_scores), 1)

    def __call__(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """The true labels' scores, every labelling's statistics, and the fits that failed."""
        scales = np.ascontiguousarray(self.scales[members].mT)
        sizes = (members < len(self.voxels) - 1).sum(axis=1)
        alpha = np.broadcast_to(self.task.options.alpha or sizes, sizes.shape).astype(np.float64)
        batch = _Batch(self.voxels[members].mT, scales, alpha)
        failures: list[int] = []
        is_strong = not self._is_weak(sizes.max())
        if not self.is_linear and not self.is_plain:
            predictions = self._one_at_a_time(batch, sizes, failures)
        elif not self.is_linear:
            predictions = self._iterative(batch, failures)
        elif is_strong and self.has_one_target:
            predictions = self._one_target(batch)
        else:
            if not is_strong or scales.max() > _MOST_SCALE:
                batch = replace(batch, features=batch.features.astype(np.float64))
            predictions = self._many_targets(batch)
        scores, statistics = zip(
            *map(Scorer.with_statistic, self.scorers, predictions), strict=True
        )
        return scores[0][:, 0], np.hstack(statistics), sum(failures)

    def _is_weak(self, sphere_voxels: int) -> bool:
        return bool((self.task.options.alpha or np.inf) < _WEAK_ALPHA * sphere_voxels)

    def _one_at_a_time(
        self, batch: _Batch, sizes: np.ndarray, failures: list[int]
    ) -> Iterator[np.ndarray]:
        """For models whose folds cannot share their arithmetic."""
        trainers = []
        for features, size, alpha in zip(batch.features, sizes, batch.alpha, strict=True):
            options = self.task.options.model_copy(update={"alpha": alpha, "select": None})
            task = replace(self.task, options=options)
            trainers.append([Trainer(features[:, :size], fold, task) for fold in task.folds])
        for labels in self.chunks:
            scores = []
            for of_sphere in trainers:
                fits = [trainer(labels) for trainer in of_sphere]
                failures.append(sum(int(np.sum(~fit.converged)) for fit in fits))
                scores.append(np.hstack([fit.scores for fit in fits]))
            yield np.stack(scores)

    def _iterative(self, batch: _Batch, failures: list[int]) -> Iterator[np.ndarray]:
        features = batch.features.astype(np.float64)
        for labels in self.chunks:
            loss = model_loss(self.model, labels[:, None], self.training, self.groups)
            kernel = ScaledKernel(features, batch.scales, loss.weights)
            fit = fit_gram(kernel, loss, batch.alpha[:, None, None], tol=_TOL)
            failures.append(int(np.sum(~fit.converged)))
            scores = (kernel.raw_times(fit.dual) + fit.intercept[..., None]).mT
            yield scores[:, :, self.fold_of, self.tested]

    def _targets(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What ridge fits (outputs, labellings, patterns), and what its test scores are divided by.

        Class indicators are weighted to count equally in each run, and a pattern goes to the class
        whose score is the largest multiple of its training total. That balances classes with one
        smoother for all labellings.
        """
        if not self.task.classes:
            return (labels[None] - labels.mean()) / labels.std(), np.ones(1)
        weights = run_weights(labels, self.groups)
        if self.outputs == 1:
            return (weights * (2 * labels - 1))[None], np.ones(1)
        members = np.ascontiguousarray(one_hot(labels).transpose(1, 0, 2)) * weights
        return members, (members @ self.training.T)[..., self.fold_of]

    def _one_target(self, batch: _Batch) -> Iterator[np.ndarray]:
        target = self.targets[0][0].ravel()
        scores = ridge_fold_scores(batch.features, batch.scales, self.training, target, batch.alpha)
        yield scores[:, None, self.fold_of, self.tested, None]

    def _many_targets(self, batch: _Batch) -> Iterator[np.ndarray]:
        chunks = [targets.reshape(-1, targets.shape[-1]) for targets, _ in self.targets]
        of_chunks = self._ridge_scores(batch, chunks)
        for flat, (targets, totals) in zip(of_chunks, self.targets, strict=True):
            scores = flat.reshape(len(flat), *targets.shape[:2], -1)
            if self.outputs > 1:
                scores /= totals
            yield np.moveaxis(scores if self.task.classes else scores.astype(np.float64), 1, -1)

    def _ridge_scores(self, batch: _Batch, chunks: list[np.ndarray]) -> Iterator[np.ndarray]:
        """For each chunk of targets, the held-out scores (spheres, targets, tested patterns)."""
        from glmfmri.models.lane_ridge import LaneRidge

        folds, design = [(f.train, f.test) for f in self.task.folds], self.task.covariate_design
        if design is None:
            ridge = LaneRidge(batch.features, batch.scales, batch.alpha, folds, self._scratch)
            return ridge.scores(chunks)
        of_folds = []
        for index, fold in enumerate(folds):  # each removes the covariates in its own way
            freed = without_covariates(batch.features, design, fold[0])
            freed, scales = freed.astype(batch.features.dtype), batch.scales[:, [index]]
            ridge = LaneRidge(freed, scales, batch.alpha, [fold], self._scratch)
            of_folds.append([scores.copy() for scores in ridge.scores(chunks)])
        return map(np.dstack, zip(*of_folds, strict=True))

    @cached_property
    def _scratch(self) -> "Scratch":
        from glmfmri.models.lanes import Scratch

        return Scratch()
