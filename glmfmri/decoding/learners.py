"""Fit one training fold's models, for many labellings, inner folds and penalties at once.

Labels are (labellings, training patterns), and boolean masks (inner folds, training patterns) say
which of them a fit may see. Penalties are given as strengths, which are free of scale.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from glmfmri.decoding.balance import run_weights
from glmfmri.decoding.covariates import without_covariates
from glmfmri.decoding.features import best_voxels, standardise
from glmfmri.decoding.folds import Fold
from glmfmri.decoding.gram import fold_gram
from glmfmri.decoding.task import Model, Task
from glmfmri.models.fitting import fit_classifier
from glmfmri.models.gram import fit_gram
from glmfmri.models.kernel import CentredGram, DualModel, FeatureKernel
from glmfmri.models.losses import (
    Loss,
    SquaredHingeLoss,
    SquaredLoss,
    balanced_weights,
    classification_loss,
    label_targets,
)
from glmfmri.models.optimisers import Optimiser
from glmfmri.models.penalties import Penalty
from glmfmri.parallel import blocks

_BLOCK = 2048
_MOST_TOGETHER = 100_000  # scores of all inner folds; more are quicker one fold at a time
_MANY_SCORES = 10_000  # of one fit, whose products then outweigh the cost of Python
ROUGH_TOL = 1e-3
"""Enough to choose between penalties, and to work in float32."""


def model_loss(model: Model, labels: np.ndarray, masks: np.ndarray, runs: np.ndarray) -> Loss:
    """The loss on the patterns in `masks`, where classes weigh the same in each of `runs`."""
    if model == "regression":
        return SquaredLoss(labels[..., None, :], masks[..., None, :].astype(np.float64))
    weights = balanced_weights(labels, masks * run_weights(labels, runs))
    if model in ("ridge", "svm"):
        kind = SquaredLoss if model == "ridge" else SquaredHingeLoss
        return kind(label_targets(labels).mT, weights[..., None, :])
    return classification_loss(labels, weights)


class Fits(NamedTuple):
    """The fits at one strength. Each array starts with the axes (labellings, masks)."""

    scores: np.ndarray
    """(..., patterns, outputs): of the training patterns for inner folds, else of the tested."""
    alpha: np.ndarray
    converged: np.ndarray
    coef: np.ndarray
    """(..., outputs, training patterns or voxels): what `Learner.weights` needs."""


class Learner(ABC):
    """Standardises a fold's patterns by its training patterns, and fits them."""

    strengths: tuple[float, ...]
    """The candidates, strongest first."""
    untuned: float

    def __init__(self, values: np.ndarray, fold: Fold, task: Task) -> None:
        self.model, self.fixed_alpha = task.model(), task.options.alpha
        self._values, self._rows = values, np.concatenate([fold.train, fold.test])
        self.n_train, self.runs = len(fold.train), task.runs[fold.train]
        self._covariates, select = task.covariates_of(self._rows), task.options.select
        self._select = select if select and select < values.shape[1] else None

    @abstractmethod
    def path(
        self, labels: np.ndarray, masks: np.ndarray, strengths: Sequence[np.ndarray], tol: float
    ) -> Iterator[Fits]:
        """Fits at each of `strengths` (labellings,) in turn, each started from the one before."""

    @abstractmethod
    def weights(self, labels: np.ndarray, coef: np.ndarray) -> np.ndarray | None:
        """(outputs, voxels) on standardised voxels, for one fit to all the training patterns.

        A model that is not linear has none.
        """

    def _standardised(self, columns: slice = slice(None)) -> np.ndarray:
        values = self._values[self._rows, columns]
        return standardise(values, self.n_train, covariates=self._covariates)[0]

    def _adjusted(self, scaled: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """`scaled` with the covariates' effects estimated again, from an inner fold's patterns.

        Residuals of one fit are negatively correlated, which would count against every penalty.
        """
        return without_covariates(scaled, self._covariates, np.flatnonzero(mask))

    def _chosen(self, scaled: np.ndarray, labels: np.ndarray, mask: np.ndarray) -> np.ndarray:
        if self._select is None:
            return np.arange(scaled.shape[1])
        return best_voxels(scaled[: self.n_train][mask], labels[mask], self._select)


class DenseLearner(Learner):
    """L2 models, in sample space. α is the strength times the number of voxels.

    The columns of `values` may be several `regions` of equal width, side by side. Each of as many
    labellings is then fitted to its own region.
    """

    untuned = 1.0

    def __init__(self, values: np.ndarray, fold: Fold, task: Task, regions: int = 1) -> None:
        super().__init__(values, fold, task)
        strongest = 100.0 if self.model in ("ridge", "svm", "regression") else 10.0
        self.strengths = tuple(strongest / 10**step for step in range(5))
        self._blocks = blocks(values.shape[1], _BLOCK)
        self._is_narrow = 2 * (self._select or values.shape[1] // regions) < self.n_train
        if self._select:
            self._scaled = self._standardised()
        elif self._is_narrow or regions > 1:
            scaled = self._standardised().reshape(len(self._rows), regions, -1).swapaxes(0, 1)
            self._matrix = self._from_features(scaled)
        else:
            self._matrix = fold_gram(values, fold, task)[None]

    def path(
        self, labels: np.ndarray, masks: np.ndarray, strengths: Sequence[np.ndarray], tol: float
    ) -> Iterator[Fits]:
        matrices, n = self._matrices(labels, masks), self.n_train
        loss = model_loss(self.model, labels[:, None], masks, self.runs)
        if tol >= ROUGH_TOL and self.model != "regression":  # whose target may have any scale
            loss = loss.astype(np.float32)
        training = matrices[..., :n, :] if self._is_narrow else matrices[..., :n, :n]
        lengths = np.vecdot(training, training) if self._is_narrow else training.diagonal(0, 2, 3)
        size = np.maximum(lengths.mean(axis=-1), 1) * np.ones((len(labels), len(masks)))
        alphas = [
            np.full_like(size, self.fixed_alpha) if self.fixed_alpha else strength[:, None] * size
            for strength in strengths
        ]
        if masks.all():
            tested = matrices[..., n:, : training.shape[-1]]
            return self._fits(training, tested, loss, alphas, tol)
        if loss.targets.size * len(masks) <= _MOST_TOGETHER:
            return self._fits(training, None, loss, alphas, tol)
        return self._fits_by_mask(training, masks, loss, alphas, tol)

    def _fits(
        self,
        training: np.ndarray,
        tested: np.ndarray | None,
        loss: Loss,
        alphas: list[np.ndarray],
        tol: float,
    ) -> Iterator[Fits]:
        """With the scores of `tested`, or else of `training`. Both are rows of `_matrices`."""
        kernel, rough = self._kernel(training, loss.weights), None
        fit: DualModel | None = None
        is_large = loss.targets.shape[-2] * training.shape[-2] >= _MANY_SCORES
        if tol < ROUGH_TOL and self.model == "softmax" and is_large and not self.fixed_alpha:
            single = loss.astype(np.float32)
            rough = self._kernel(training, single.weights)
            for factor in (100, 10, 1):  # a weak penalty is reached soonest from a stronger one
                fit = fit_gram(rough, single, factor * alphas[0], start=fit, tol=ROUGH_TOL)
            assert fit is not None
            fit = DualModel(fit.dual.astype(np.float64), fit.intercept.astype(np.float64))
        for alpha in alphas:
            fit = fit_gram(kernel, loss, alpha, start=fit, tol=tol, rough=rough)
            if tested is None:
                scores = fit.fitted.mT
            elif self._is_narrow:
                scores = tested @ fit.coef(training).mT + fit.intercept[..., None, :]
            else:
                scores = fit.scores(tested)
            yield Fits(scores, alpha, fit.converged, fit.dual)

    def _kernel(self, training: np.ndarray, weights: np.ndarray) -> CentredGram:
        if self._is_narrow:
            return FeatureKernel(training, weights)
        return CentredGram(training, weights, fit_intercept=True)

    def _fits_by_mask(
        self,
        training: np.ndarray,
        masks: np.ndarray,
        loss: Loss,
        alphas: list[np.ndarray],
        tol: float,
    ) -> Iterator[Fits]:
        """Each inner fold on its own patterns alone. Only held-out patterns get scores."""
        paths, dtype = [], loss.weights.dtype
        for index, mask in enumerate(masks):
            matrix = training[:, [index % training.shape[1]]].astype(dtype)
            matrix = matrix if self._is_narrow else matrix.compress(mask, axis=-1)
            weights = loss.weights[..., [index], :, :].compress(mask, axis=-1)
            masked_loss = type(loss)(loss.targets.compress(mask, axis=-1), weights)
            penalties = [alpha[:, [index]] for alpha in alphas]
            paths.append(
                self._fits(matrix[:, :, mask], matrix[:, :, ~mask], masked_loss, penalties, tol)
            )
        for alpha, fits in zip(alphas, zip(*paths, strict=True), strict=True):
            scores = np.full((*alpha.shape, self.n_train, loss.targets.shape[-2]), np.nan, dtype)
            for index, (mask, fit) in enumerate(zip(masks, fits, strict=True)):
                scores[:, index][:, ~mask] = fit.scores[:, 0]
            yield Fits(scores, alpha, np.hstack([fit.converged for fit in fits]), np.empty(0))

    def _from_features(self, scaled: np.ndarray) -> np.ndarray:
        return scaled if self._is_narrow else scaled @ scaled.mT

    def _matrices(self, labels: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """(labellings or 1, masks or 1, patterns, ...): features if few, or else Gram matrices."""
        if not self._select and self._covariates is None:
            return self._matrix[:, None]
        matrices = []
        for mask in masks:
            if self._select:
                scaled = self._adjusted(self._scaled, mask)
                chosen = (scaled[:, self._chosen(scaled, row, mask)] for row in labels)
                matrices.append(np.stack([*map(self._from_features, chosen)]))
            else:
                adjusted = self._adjusted(self._matrix, mask)
                matrices.append(adjusted if self._is_narrow else self._adjusted(adjusted.mT, mask))
        return np.stack(matrices, axis=1)

    def weights(self, labels: np.ndarray, coef: np.ndarray) -> np.ndarray:
        n = self.n_train
        weights = np.hstack([coef @ self._standardised(block)[:n] for block in self._blocks])
        if self._select:
            chosen = self._chosen(self._scaled, labels, np.ones(n, bool))
            weights[:, ~np.isin(np.arange(weights.shape[1]), chosen)] = 0
        return weights


class SparseLearner(Learner):
    """L1 classifiers. α is the strength times the least α that leaves every weight zero."""

    strengths = (0.7, 0.35, 0.17, 0.08, 0.04)
    untuned = 0.17

    def __init__(self, values: np.ndarray, fold: Fold, task: Task) -> None:
        super().__init__(values, fold, task)
        self._scaled = self._standardised()

    def path(
        self, labels: np.ndarray, masks: np.ndarray, strengths: Sequence[np.ndarray], tol: float
    ) -> Iterator[Fits]:
        paths = [
            self._one_path(row, mask, of_row, tol)
            for row, of_row in zip(labels, np.transpose(strengths), strict=True)
            for mask in masks
        ]
        for fits in zip(*paths, strict=True):
            fields = map(np.stack, zip(*fits, strict=True))
            yield Fits(*(part.reshape(len(labels), len(masks), *part.shape[1:]) for part in fields))

    def _one_path(
        self, labels: np.ndarray, mask: np.ndarray, strengths: np.ndarray, tol: float
    ) -> Iterator[Fits]:
        scaled = self._adjusted(self._scaled, mask)
        chosen = self._chosen(scaled, labels, mask)
        scaled = scaled[:, chosen] if self._select else scaled
        training, loss = scaled[: self.n_train], model_loss("l1", labels, mask, self.runs)
        steepest = np.abs((loss.targets - loss.mean_target()) * loss.weights @ training).max()
        optimiser, fit = Optimiser(tol=max(tol, 1e-8)), None
        for strength in strengths:
            alpha = self.fixed_alpha or strength * (steepest or 1.0)
            fit = fit_classifier(
                training, labels, Penalty(l1=alpha), loss.weights[0], optimiser=optimiser, start=fit
            )
            coef = np.zeros((len(fit.coef), self._scaled.shape[1]))
            coef[:, chosen] = fit.coef
            scores = fit.scores(scaled[self.n_train :] if mask.all() else training)
            yield Fits(scores, np.array(alpha), np.array(fit.converged), coef)

    def weights(self, labels: np.ndarray, coef: np.ndarray) -> np.ndarray:
        return coef
