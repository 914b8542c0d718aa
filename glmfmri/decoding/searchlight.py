"""Decoding from the sphere around every voxel, in batches of spheres."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from glmfmri.decoding.balance import run_weights
from glmfmri.decoding.covariates import without_covariates
from glmfmri.decoding.features import Features, standardise
from glmfmri.decoding.learners import Model, model_loss, resolve_model
from glmfmri.decoding.nested import Trainer
from glmfmri.decoding.scoring import Scorer, chance_score
from glmfmri.decoding.spheres import make_spheres
from glmfmri.decoding.task import Task
from glmfmri.errors import OptionError
from glmfmri.io.space import Space
from glmfmri.models.gram import fit_gram
from glmfmri.models.losses import one_hot
from glmfmri.models.scaled import ScaledKernel, ridge_fold_scores, ridge_smoother
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, blocks, map_threads, no_progress

KEPT_PERMUTATIONS = 100
_BATCH_FEATURES = 300_000
_BATCH_SCORES = 40_000
_TOL = 1e-8
_WEAK_ALPHA = 0.3  # of the number of voxels; below it, iterating is slow and float32 too coarse


@dataclass(frozen=True, eq=False, repr=False)
class SearchlightResult:
    """Maps have a value for each column of `space`, and NaN where no sphere is centred."""

    score: np.ndarray
    """Balanced accuracy or, for a continuous target, the correlation within runs."""
    chance: float
    p: np.ndarray | None
    """Corrected for all spheres, by the largest score of each permutation."""
    null: np.ndarray
    """Those largest scores."""
    statistics: np.ndarray
    """(1 + kept permutations, columns) in float32: the true labels' map, and then those of up to
    100 permutations of each side, for the group level."""
    voxels: np.ndarray
    """The size of each sphere."""
    radius: float
    model: Model
    space: Space
    task: Task = field(repr=False)
    notices: tuple[str, ...] = ()

    @property
    def above_chance(self) -> np.ndarray:
        return self.score - self.chance

    @property
    def measure(self) -> str:
        return "balanced accuracy" if self.task.classes else "correlation"

    @property
    def peak(self) -> int:
        """The column with the best score."""
        return int(np.nanargmax(self.score))

    def image(self, name: str = "above_chance") -> Any:
        """The map "above_chance", "score", "voxels" or, with permutations, "p"."""
        if name not in ("above_chance", "score", "voxels", "p") or getattr(self, name) is None:
            raise OptionError(
                f"There is no map {name!r}. Choose 'above_chance', 'score', 'voxels' or, with "
                "permutations, 'p'."
            )
        return self.space.to_image(getattr(self, name), "p" if name == "p" else None)

    def __repr__(self) -> str:
        found = "" if self.p is None else f"; {np.sum(self.p <= 0.05):,} with corrected p ≤ 0.05"
        return (
            f"<SearchlightResult: {np.isfinite(self.score).sum():,} spheres of {self.radius:g} mm, "
            f"{self.model}; best {self.measure} {self.score[self.peak]:.3f}, chance "
            f"{self.chance:.3f}{found}>"
        )


@dataclass(frozen=True)
class _Batch:
    """Spheres in the shapes of `models.scaled`."""

    features: np.ndarray
    scales: np.ndarray
    alpha: np.ndarray


class _Decoder:
    """Decodes batches of spheres."""

    def __init__(self, values: np.ndarray, task: Task) -> None:
        self.task, self.model = task, resolve_model(task, searchlight=True)
        self.outputs = len(task.classes) if len(task.classes) > 2 else 1
        self.training = np.array([np.isin(range(len(values)), f.train) for f in task.folds])
        self.tested = task.tested
        self.fold_of = np.repeat(range(len(task.folds)), [len(fold.test) for fold in task.folds])
        # A last row of zeros stands for the voxels that a sphere lacks.
        self.voxels = np.zeros((values.shape[1] + 1, len(values)), values.dtype)
        self.scales = np.zeros((len(self.voxels), len(task.folds)))

        def fill(block: slice) -> None:
            # The intercept absorbs any origin. This one keeps rounding errors small.
            self.voxels[block] = (values[:, block] - np.median(values[:, block], axis=0)).T
            for index, fold in enumerate(task.folds):
                part, covariates = values[fold.train, block], task.covariates_of(fold.train)
                self.scales[block, index] = standardise(part, len(part), covariates=covariates)[1]

        map_threads(fill, blocks(values.shape[1], 1024))
        self.groups = task.runs if task.is_between else task.strata  # in which classes weigh alike
        self.is_linear = self.model in ("ridge", "regression")
        self.per_labelling = self.outputs * len(values) * (1 if self.is_linear else len(task.folds))
        labels = task.shuffles.labels
        self.chunks = [
            labels[b] for b in blocks(len(labels), _BATCH_SCORES // self.per_labelling + 1)
        ]
        self.targets = [self._targets(chunk) for chunk in self.chunks] if self.is_linear else []
        self.scorers = [Scorer(task, chunk, self.tested) for chunk in self.chunks]

    def batch_size(self, sphere_voxels: int) -> int:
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
        is_strong = bool((alpha >= _WEAK_ALPHA * sizes).all())
        is_plain = self.task.covariates is None and self.model != "estimator"
        if not self.is_linear and not is_plain:
            predictions = self._one_at_a_time(batch, sizes, failures)
        elif not self.is_linear:
            predictions = self._iterative(batch, failures)
        elif is_strong and is_plain and self.outputs == 1 and not self.task.shuffles.count:
            predictions = self._one_target(batch)
        else:
            predictions = self._many_targets(batch, self.voxels.dtype if is_strong else np.float64)
        scores, statistics = zip(
            *map(Scorer.with_statistic, self.scorers, predictions), strict=True
        )
        return scores[0][:, 0], np.hstack(statistics), sum(failures)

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
            return labels[None].astype(np.float64), np.ones(1)
        weights = run_weights(labels, self.groups)
        if self.outputs == 1:
            return (weights * (2 * labels - 1))[None], np.ones(1)
        members = np.ascontiguousarray(one_hot(labels).transpose(1, 0, 2)) * weights
        return members, (members @ self.training.T)[..., self.fold_of]

    def _one_target(self, batch: _Batch) -> Iterator[np.ndarray]:
        target = self.targets[0][0].ravel()
        scores = ridge_fold_scores(batch.features, batch.scales, self.training, target, batch.alpha)
        yield scores[:, None, self.fold_of, self.tested, None]

    def _many_targets(self, batch: _Batch, dtype: DTypeLike) -> Iterator[np.ndarray]:
        smoother = self._smoother(batch, dtype)
        for targets, totals in self.targets:
            scores = targets.reshape(-1, targets.shape[-1]) @ smoother.mT
            scores = scores.reshape(len(smoother), *targets.shape[:2], -1)
            if self.outputs > 1:
                scores /= totals
            yield np.moveaxis(scores, 1, -1)

    def _smoother(self, batch: _Batch, dtype: DTypeLike) -> np.ndarray:
        """(spheres, tested patterns, all patterns), with zeros outside each training fold."""
        smoother = np.zeros((len(batch.alpha), len(self.tested), self.voxels.shape[1]))
        features = batch.features.astype(dtype, order="C")
        shares = self.training / self.training.sum(axis=1, keepdims=True)
        means, scales = shares.astype(dtype) @ features, batch.scales.astype(dtype)
        for index, fold in enumerate(self.task.folds):
            both = np.concatenate([fold.train, fold.test])
            scaled = features.take(both, axis=1)
            scaled -= means[:, index, None]
            scaled = without_covariates(
                scaled, self.task.covariates_of(both), slice(len(fold.train))
            )
            scaled *= scales[:, index, None]
            train, test = np.split(scaled, [len(fold.train)], axis=1)
            rows = np.flatnonzero(self.fold_of == index)[:, None]
            smoother[:, rows, fold.train] = ridge_smoother(train, test, batch.alpha)
        return smoother


def run_searchlight(
    features: Features, task: Task, space: Space, radius: float, progress: Progress = no_progress
) -> SearchlightResult:
    spheres, decoder = (
        make_spheres(space, features.columns, radius),
        _Decoder(features.values, task),
    )
    count = len(features.columns)
    score, statistic, voxels = np.empty((3, count))
    kept = task.shuffles.sample(KEPT_PERMUTATIONS)
    statistics = np.full((len(kept), features.n_columns), np.nan, np.float32)
    size = decoder.batch_size(len(spheres.steps))

    def work(job: slice) -> tuple[np.ndarray, int]:
        largest, failures = np.full(task.shuffles.count, -np.inf), 0
        for start in range(job.start, job.stop, size):
            batch = slice(start, min(start + size, job.stop))
            members = spheres.members(batch)
            score[batch], ranked, failed = decoder(members)
            statistic[batch], voxels[batch] = ranked[:, 0], (members < count).sum(axis=1)
            statistics[:, features.columns[batch]] = ranked[:, kept].T
            largest, failures = np.maximum(largest, ranked[:, 1:].max(axis=0)), failures + failed
        return largest, failures

    jobs = blocks(count, size * (count // (size * 500) + 1))
    maxima, failures = zip(*map_threads(work, jobs, progress, "Searchlight"), strict=True)
    null = np.max(maxima, axis=0)
    notices = (*task.notices, *features.notices)
    if sum(failures):
        notices += (
            Notice(
                "spheres_not_converged",
                f"{sum(failures):,} fits in spheres did not converge. Raise alpha.",
                "warning",
            ),
        )
    return SearchlightResult(
        score=features.spread(score),
        chance=chance_score(task),
        p=features.spread(task.shuffles.family_p(statistic, null)) if null.size else None,
        null=null,
        statistics=statistics,
        voxels=features.spread(voxels),
        radius=radius,
        model=decoder.model,
        space=space,
        task=task,
        notices=notices,
    )
