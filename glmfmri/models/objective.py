"""A loss and a penalty on a design: the one objective that every optimiser minimises."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from glmfmri.models.losses import Expansion, Loss
from glmfmri.models.penalties import Penalty, least_slope

EPS = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class FeatureMatrix:
    """Features (n, p) as optimisers see them. With an intercept, they are centred and joined by a
    constant last column of their own size. That changes no fit, but first-order steps need it.

    Parameters are (outputs, columns).
    """

    matrix: np.ndarray
    means: np.ndarray
    constant: float
    """The value of the last column, or 0 if there is no intercept."""

    @classmethod
    def of(cls, features: np.ndarray, weights: np.ndarray, fit_intercept: bool) -> Self:
        n, p = features.shape
        if not fit_intercept:
            return cls(features, np.zeros(p), 0.0)
        matrix = np.empty((n, p + 1))
        # Subtracting a sample first makes a constant feature exactly zero.
        centred = np.subtract(features, features[0], out=matrix[:, :p])
        shift = weights @ centred / weights.sum()
        centred -= shift
        constant = float(np.sqrt(np.einsum("ij,ij->", centred, centred) / centred.size)) or 1.0
        matrix[:, p] = constant
        return cls(matrix, features[0] + shift, constant)

    @cached_property
    def norms(self) -> np.ndarray:
        """The length of each column, or 1 for a column of zeros."""
        norms = np.sqrt(np.einsum("ij,ij->j", self.matrix, self.matrix))
        return np.where(norms > 0, norms, 1)

    @cached_property
    def penalised(self) -> np.ndarray:
        return np.arange(self.matrix.shape[1]) < len(self.means)

    def coef(self, params: np.ndarray) -> np.ndarray:
        return params[:, : len(self.means)]

    def intercept(self, params: np.ndarray) -> np.ndarray:
        return self.constant * params[:, -1] - self.coef(params) @ self.means

    def params(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        if not self.constant:
            return coef.copy()
        return np.column_stack([coef, (intercept + coef @ self.means) / self.constant])

    def scores(self, params: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(params.any(axis=0))
        if 16 * len(used) < params.shape[1]:
            return params[:, used] @ self.matrix[:, used].T
        return params @ self.matrix.T


@dataclass(frozen=True)
class Objective:
    """loss(params·designᵀ) + penalty(params without the intercept)."""

    design: FeatureMatrix
    loss: Loss
    penalty: Penalty

    @cached_property
    def l1(self) -> np.ndarray:
        """The L1 strength on each column."""
        return self.penalty.l1 * self.design.penalised

    @cached_property
    def l2(self) -> np.ndarray:
        """The L2 strength on each column."""
        return self.penalty.l2 * self.design.penalised

    def at(self, params: np.ndarray, scores: np.ndarray | None = None) -> "Point":
        scores = self.design.scores(params) if scores is None else scores
        expansion = self.loss.at(scores)
        value = float(expansion.value + self.penalty.value(self.design.coef(params)))
        return Point(self, params, scores, expansion, value)

    def null_point(self) -> "Point":
        """The best model that uses no feature."""
        coef = np.zeros((len(self.loss.targets), len(self.design.means)))
        return self.at(self.design.params(coef, self.loss.best_constant()[:, 0]))


@dataclass(frozen=True)
class Point:
    """An objective at some parameters."""

    objective: Objective
    params: np.ndarray
    scores: np.ndarray
    loss: Expansion
    value: float

    @cached_property
    def loss_gradient(self) -> np.ndarray:
        return self.loss.gradient @ self.objective.design.matrix

    @cached_property
    def gradient(self) -> np.ndarray:
        """The gradient of all but the L1 term."""
        return self.loss_gradient + self.objective.l2 * self.params

    @cached_property
    def violation(self) -> np.ndarray:
        """How far each parameter is from optimal: its least slope per unit length of its column."""
        slope = least_slope(self.params, self.gradient, self.objective.l1)
        return np.abs(slope) / self.objective.design.norms

    def is_stationary(self) -> bool:
        """Whether no slope exceeds its own rounding error."""
        size = np.abs(self.loss.gradient) + self.loss.curvature * np.abs(self.scores)
        return bool(self.violation.max() <= 16 * EPS * np.linalg.norm(size))

    def duality_gap(self) -> float:
        """An upper bound on `value` less the minimum, for a penalised objective.

        The dual point is the loss's gradient, as it is or shrunk until the L1 term allows it.
        """
        design, penalty = self.objective.design, self.objective.penalty
        slope = design.coef(self.loss_gradient)
        steepest = np.abs(slope).max()
        shrunk = 1.0 if steepest <= penalty.l1 else (1 - 2 * EPS) * penalty.l1 / steepest
        gap = self.value + min(
            float(self.objective.loss.conjugate(scale * self.loss.gradient))
            + penalty.conjugate(scale * slope)
            for scale in {shrunk, 1.0}
        )
        if not design.constant:
            return gap
        # The dual point should also sum to zero. Charge its sum for the intercept's whole range.
        curvature = max(self.loss.curvature.sum(), EPS * self.value, 1e-300)
        reach = np.abs(design.constant * self.params[:, -1]) + np.sqrt(2 * self.value / curvature)
        return gap + float(np.abs(self.loss.gradient.sum(axis=1)) @ reach)
