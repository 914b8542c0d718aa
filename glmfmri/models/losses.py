"""Summed losses as functions of the linear scores.

Scores are (..., outputs, samples), which is `coef @ X.T`: sums over the few classes then run along
whole rows, several times faster than across them. Leading axes hold independent problems.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.special import expit, softmax, xlogy

from glmfmri.errors import InputError
from glmfmri.models.checks import sample_weights


def inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Σ a·b over outputs and samples, for each problem."""
    return np.einsum("...kn,...kn->...", a, b)


def _over_outputs(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Σ a·b over outputs, for each sample: (..., 1, samples)."""
    return np.einsum("...kn,...kn->...n", a, b)[..., None, :]


@dataclass(frozen=True)
class Expansion:
    """A loss to second order.

    Each sample's Hessian is diag(`diagonal`), and for softmax less `diagonal`·`probabilities`ᵀ.
    """

    value: np.ndarray
    gradient: np.ndarray
    diagonal: np.ndarray
    probabilities: np.ndarray | None = None

    @property
    def curvature(self) -> np.ndarray:
        """The second derivative by each score."""
        if self.probabilities is None:
            return self.diagonal
        return self.diagonal * np.maximum(1 - self.probabilities, 0)

    def hessian_times(self, change: np.ndarray) -> np.ndarray:
        if self.probabilities is not None:
            change = change - _over_outputs(self.probabilities, change)
        return self.diagonal * change


@dataclass(frozen=True)
class Loss(ABC):
    """A loss for `targets` (..., outputs, samples) with `weights` (..., 1, samples)."""

    targets: np.ndarray
    weights: np.ndarray

    max_curvature: ClassVar[float]
    """The largest eigenvalue that the Hessian of a sample of unit weight can have."""

    @abstractmethod
    def at(self, scores: np.ndarray) -> Expansion:
        """The value and derivatives at `scores`."""

    @abstractmethod
    def conjugate(self, slope: np.ndarray) -> np.ndarray:
        """sup_s (slope·s − loss(s)), for duality gaps. Weights must be positive."""

    @abstractmethod
    def best_constant(self) -> np.ndarray:
        """The intercept (..., outputs, 1) of the model with no features."""

    def subset(self, samples: np.ndarray | slice) -> Self:
        return type(self)(self.targets[..., samples], self.weights[..., samples])

    def astype(self, dtype: DTypeLike) -> Self:
        return type(self)(self.targets.astype(dtype), self.weights.astype(dtype))

    def _summed(self, losses: np.ndarray) -> np.ndarray:
        """Σ weight·loss. `sum` adds in pairs, so that many samples lose no digits in float32."""
        return (self.weights * losses).sum(axis=(-2, -1))

    def mean_target(self) -> np.ndarray:
        total = (self.weights * self.targets).sum(axis=-1, keepdims=True)
        return total / self.weights.sum(axis=-1, keepdims=True)


class SquaredLoss(Loss):
    """½ Σ weight·(score − target)²."""

    max_curvature = 1.0

    def at(self, scores: np.ndarray) -> Expansion:
        error = scores - self.targets
        gradient = self.weights * error
        diagonal = np.broadcast_to(self.weights, gradient.shape)
        return Expansion(inner(gradient, error) / 2, gradient, diagonal)

    def conjugate(self, slope: np.ndarray) -> np.ndarray:
        return inner(slope, self.targets + slope / (2 * self.weights))

    def best_constant(self) -> np.ndarray:
        return self.mean_target()


class SquaredHingeLoss(SquaredLoss):
    """½ Σ weight·max(0, 1 − target·score)², for targets ±1: a linear support vector machine."""

    def at(self, scores: np.ndarray) -> Expansion:
        shortfall = np.maximum(1 - self.targets * scores, 0)
        weighted = self.weights * shortfall
        # The floor keeps a Newton step for the intercept finite when every margin is met.
        curvature = np.where(shortfall > 0, self.weights, 1e-9 * self.weights)
        return Expansion(inner(weighted, shortfall) / 2, -self.targets * weighted, curvature)


class LogisticLoss(Loss):
    """Σ weight·(log(1 + exp(score)) − target·score), for one output with targets 0 or 1."""

    max_curvature = 0.25

    def at(self, scores: np.ndarray) -> Expansion:
        sign = 1 - 2 * self.targets
        wrongness = sign * scores
        odds = np.exp(-np.abs(scores))
        likelier = 1 / (1 + odds)
        rarer = odds * likelier
        return Expansion(
            value=self._summed(np.log1p(odds) + np.maximum(wrongness, 0)),
            gradient=self.weights * sign * np.where(wrongness > 0, likelier, rarer),
            diagonal=self.weights * likelier * rarer,
        )

    def conjugate(self, slope: np.ndarray) -> np.ndarray:
        miss = np.minimum(np.abs(slope) / self.weights, 1)
        return inner(self.weights, xlogy(miss, miss) + (1 - miss) * _log_complement(miss))

    def best_constant(self) -> np.ndarray:
        share = self.mean_target()
        return np.log(share / (1 - share))


class SoftmaxLoss(Loss):
    """Σ weight·(log Σ exp(scores) − score of the true class), for one-hot targets."""

    max_curvature = 0.5

    def at(self, scores: np.ndarray) -> Expansion:
        shifted = scores - scores.max(axis=-2, keepdims=True)
        true_score = _over_outputs(shifted, self.targets)
        odds = np.exp(shifted, out=shifted)
        # Summing the wrong classes, rather than taking 1 − p, keeps tiny losses accurate.
        wrong = odds * (1 - self.targets)
        all_wrong = wrong.sum(axis=-2, keepdims=True)
        beyond_one = all_wrong + np.expm1(true_score)
        share = 1 / (1 + beyond_one)
        gradient = (wrong - self.targets * all_wrong) * (self.weights * share)
        value, probabilities = self._summed(np.log1p(beyond_one) - true_score), odds * share
        return Expansion(value, gradient, self.weights * probabilities, probabilities)

    def conjugate(self, slope: np.ndarray) -> np.ndarray:
        miss = np.minimum(np.abs(slope) / self.weights, 1)
        terms = np.where(self.targets, (1 - miss) * _log_complement(miss), xlogy(miss, miss))
        return inner(self.weights, terms.sum(axis=-2, keepdims=True))

    def best_constant(self) -> np.ndarray:
        log_share = np.log(self.mean_target())
        return log_share - log_share.mean(axis=-2, keepdims=True)


def _log_complement(probability: np.ndarray) -> np.ndarray:
    """log(1 − p), with 0 at p = 1, where its factor 1 − p vanishes."""
    return np.log1p(-np.where(probability < 1, probability, 0))


def one_hot(labels: ArrayLike) -> np.ndarray:
    """Indicators (..., classes, samples) of integer labels (..., samples) that count from 0."""
    codes = np.asarray(labels)
    if codes.dtype.kind not in "biu" or not codes.ndim or not codes.size or codes.min() < 0:
        raise InputError(
            "Labels must be whole numbers from 0. np.unique(y, return_inverse=True) gives them."
        )
    return (codes[..., None, :] == np.arange(int(codes.max()) + 1)[:, None]).astype(np.float64)


def classification_loss(
    labels: ArrayLike, weights: ArrayLike | None = None, *, multinomial: bool = False
) -> Loss:
    """The logistic loss for two classes, and the softmax loss for more or if `multinomial`.

    `labels` count from 0. They and `weights` are (..., samples), and broadcast together.
    """
    targets = one_hot(labels)
    n_classes, n_samples = targets.shape[-2:]
    weights = sample_weights(weights, n_samples)[..., None, :]
    loss = SoftmaxLoss(targets, weights)
    absent = np.nonzero(loss.mean_target() == 0)[-2]
    if n_classes < 2:
        raise InputError("The labels hold only one class. A classifier needs at least two.")
    if absent.size:
        raise InputError(
            f"Class {absent[0]} has no sample of positive weight. Train on every class."
        )
    return loss if multinomial or n_classes > 2 else LogisticLoss(targets[..., 1:, :], weights)


def balanced_weights(labels: ArrayLike, weights: ArrayLike | None = None) -> np.ndarray:
    """`weights` (..., samples), rescaled so that all classes weigh the same and the sum is kept.

    A boolean mask of training samples serves as `weights`.
    """
    members = one_hot(labels)
    members = members * sample_weights(weights, members.shape[-1])[..., None, :]
    totals = members.sum(axis=-1, keepdims=True)
    present = totals > 0
    fair_total = totals.sum(axis=-2) / present.sum(axis=-2)
    return (members / np.where(present, totals, 1)).sum(axis=-2) * fair_total


def label_targets(labels: ArrayLike) -> np.ndarray:
    """±1 targets (..., samples, outputs) for a ridge classifier. Two classes need one output."""
    signs = 2 * one_hot(labels).mT - 1
    return signs[..., 1:] if signs.shape[-1] == 2 else signs


def class_probabilities(scores: np.ndarray) -> np.ndarray:
    """Probabilities (..., samples, classes) from predicted scores (..., samples, outputs)."""
    if scores.shape[-1] == 1:
        return expit(scores * [-1, 1])
    return softmax(scores, axis=-1)


def predicted_labels(scores: np.ndarray) -> np.ndarray:
    """Integer labels (..., samples) from predicted scores (..., samples, outputs)."""
    if scores.shape[-1] == 1:
        return (scores[..., 0] > 0).astype(np.intp)
    return scores.argmax(axis=-1)
