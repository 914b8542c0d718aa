"""Fit one training fold's models, for many labellings, inner folds and penalties at once.

Labels are (labellings, training patterns), and boolean masks (inner folds, training patterns) say
which of them a fit may see. Penalties are given as strengths, which are free of scale.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from glmfmri.decoding.balance import run_weights
from glmfmri.decoding.features import best_voxels, standardise
from glmfmri.decoding.folds import Fold
from glmfmri.decoding.gram import fold_gram
from glmfmri.decoding.task import Task
from glmfmri.models.fitting import fit_classifier
from glmfmri.models.gram import fit_gram
from glmfmri.models.losses import (
    Loss,
    SquaredLoss,
    balanced_weights,
    classification_loss,
    label_targets,
)
from glmfmri.models.optimisers import Optimiser
from glmfmri.models.penalties import Penalty
from glmfmri.parallel import blocks

Model = Literal["logistic", "softmax", "ridge", "l1", "regression"]

_BLOCK = 2048


def resolve_model(task: Task, searchlight: bool = False) -> Model:
    asked = task.options.model
    if not task.classes:
        return "regression"
    if asked == "ridge" or (asked == "auto" and searchlight):
        return "ridge"
    if asked == "l1":
        return "l1"
    return "logistic" if len(task.classes) == 2 else "softmax"


def model_loss(model: Model, labels: np.ndarray, masks: np.ndarray, runs: np.ndarray) -> Loss:
    """The loss on the patterns in `masks`, where classes weigh the same in each of `runs`."""
    if model == "regression":
        return SquaredLoss(labels[..., None, :], masks[..., None, :].astype(np.float64))
    weights = balanced_weights(labels, masks * run_weights(labels, runs))
    if model == "ridge":
        return SquaredLoss(label_targets(labels).mT, weights[..., None, :])
    return classification_loss(labels, weights)


@dataclass(frozen=True)
class Fits:
    """The fits at one strength. Each array starts with the axes (labellings, masks)."""

    scores: np.ndarray
    """(..., training and then test patterns, outputs)."""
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
        self.model, self.fixed_alpha = resolve_model(task), task.options.alpha
        self._values, self._rows = values, np.concatenate([fold.train, fold.test])
        self.n_train, self.runs = len(fold.train), task.runs[fold.train]
        select = task.options.select
        self._select = select if select and select < values.shape[1] else None

    @abstractmethod
    def path(
        self, labels: np.ndarray, masks: np.ndarray, strengths: Sequence[np.ndarray], tol: float
    ) -> Iterator[Fits]:
        """Fits at each of `strengths` (labellings,) in turn, each started from the one before."""

    @abstractmethod
    def weights(self, labels: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """(outputs, voxels) on standardised voxels, for one fit to all the training patterns."""

    def _standardised(self, columns: slice = slice(None)) -> np.ndarray:
        return standardise(self._values[self._rows, columns], self.n_train)[0]

    def _chosen(self, scaled: np.ndarray, labels: np.ndarray, mask: np.ndarray) -> np.ndarray:
        if self._select is None:
            return np.arange(scaled.shape[1])
        return best_voxels(scaled[: self.n_train][mask], labels[mask], self._select)


class DenseLearner(Learner):
    """L2 models, from the Gram matrix. α is the strength times the number of voxels."""

    untuned = 1.0

    def __init__(self, values: np.ndarray, fold: Fold, task: Task) -> None:
        super().__init__(values, fold, task)
        strongest = 100.0 if self.model in ("ridge", "regression") else 10.0
        self.strengths = tuple(strongest / 10**step for step in range(5))
        self._blocks = blocks(values.shape[1], _BLOCK)
        if self._select:
            self._scaled = self._standardised()
        else:
            self._gram = fold_gram(values, fold, task)

    def path(
        self, labels: np.ndarray, masks: np.ndarray, strengths: Sequence[np.ndarray], tol: float
    ) -> Iterator[Fits]:
        gram, n = self._grams(labels, masks), self.n_train
        training = np.ascontiguousarray(gram[..., :n, :n])
        size = np.maximum(np.trace(training, axis1=-2, axis2=-1) / n, 1)
        loss, fit = model_loss(self.model, labels[:, None], masks, self.runs), None
        for strength in strengths:
            alpha = self.fixed_alpha or strength[:, None] * size
            fit = fit_gram(training, loss, alpha, start=fit, tol=tol)
            alphas = np.broadcast_to(alpha, fit.converged.shape)
            yield Fits(fit.scores(gram[..., :n]), alphas, fit.converged, fit.dual)

    def _grams(self, labels: np.ndarray, masks: np.ndarray) -> np.ndarray:
        if not self._select:
            return np.asarray(self._gram)
        grams = np.empty((len(labels), len(masks), len(self._rows), len(self._rows)))
        for row, fold in np.ndindex(grams.shape[:2]):
            chosen = self._scaled[:, self._chosen(self._scaled, labels[row], masks[fold])]
            grams[row, fold] = chosen @ chosen.T
        return grams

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
            [
                self._one_path(row, mask, [strength[index] for strength in strengths], tol)
                for mask in masks
            ]
            for index, row in enumerate(labels)
        ]
        for _ in strengths:
            fits = [vars(next(path)) for row in paths for path in row]
            stacked = {name: np.stack([fit[name] for fit in fits]) for name in fits[0]}
            shape = len(labels), len(masks)
            yield Fits(**{k: v.reshape(*shape, *v.shape[1:]) for k, v in stacked.items()})

    def _one_path(
        self, labels: np.ndarray, mask: np.ndarray, strengths: list[float], tol: float
    ) -> Iterator[Fits]:
        chosen = self._chosen(self._scaled, labels, mask)
        scaled = self._scaled[:, chosen] if self._select else self._scaled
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
            yield Fits(fit.scores(scaled), np.array(alpha), np.array(fit.converged), coef)

    def weights(self, labels: np.ndarray, coef: np.ndarray) -> np.ndarray:
        return coef


def make_learner(values: np.ndarray, fold: Fold, task: Task) -> Learner:
    return (SparseLearner if task.options.model == "l1" else DenseLearner)(values, fold, task)
