"""A loss and a penalty on a design: the one objective that every optimiser minimises."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from glmfmri.models.losses import Expansion, Loss
from glmfmri.models.penalties import Penalty, least_slope

EPS = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class FeatureMatrix:
    """Features (n, p) as optimisers see them. With an intercept, they are centred and joined by a
    constant last column of their own size. That changes no fit, but first-order steps need it.

    Products do without forming that `matrix`, which takes as long as a few steps of a fit.
    Parameters are (outputs, columns).
    """

    features: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    offsets: np.ndarray
    """The part of the `means` that is still in the `features`."""
    constant: float
    """The value of the last column, or 0 if there is no intercept."""
    norms: np.ndarray
    """About the length of each column, or 1 for a column of zeros."""

    @classmethod
    def of(cls, features: np.ndarray, weights: np.ndarray, fit_intercept: bool) -> Self:
        n, shares = len(features), fit_intercept * weights / weights.sum()
        offsets = means = shares @ features
        squares = np.einsum("ij,ij->j", features, features) - n * means**2
        if (squares < n * means**2).any():  # such means would cost the products their last digits
            # Subtracting a sample first makes a constant feature exactly zero.
            origin, features = features[0], features - features[0]
            features -= (shift := shares @ features)
            means, offsets = origin + shift, 0 * shift
            squares = np.einsum("ij,ij->j", features, features)
        constant = fit_intercept * (float(np.sqrt(squares.mean() / n)) or 1.0)
        norms = np.sqrt(np.append(squares, [n * constant**2] * fit_intercept))
        return cls(features, weights, means, offsets, constant, np.where(norms > 0, norms, 1))

    def columns(self, chosen: np.ndarray) -> np.ndarray:
        """The columns of `matrix` that have these indices."""
        columns = self.features.take(chosen, axis=1, mode="clip")
        columns -= self.offsets.take(chosen, mode="clip")
        columns[:, ~self.penalised[chosen]] = self.constant
        return columns

    @cached_property
    def matrix(self) -> np.ndarray:
        return self.columns(np.arange(len(self.norms))) if self.constant else self.features

    @cached_property
    def centred(self) -> np.ndarray:
        """√weight·(X − mean): the features of the same least squares without weights or a mean."""
        return self._weighted(self.features - self.offsets if self.constant else self.features)

    def _weighted(self, rows: np.ndarray) -> np.ndarray:
        return rows * np.sqrt(self.weights)[:, None] if (self.weights != 1).any() else rows

    @cached_property
    def gram(self) -> np.ndarray:
        """XᵀWX of the `matrix` and the `weights`, which is the squared loss's Hessian."""
        rows, total, p = self._weighted(self.features), self.weights.sum(), len(self.means)
        gram = np.zeros((len(self.norms), len(self.norms)))
        gram[:p, :p] = rows.T @ rows - total * np.outer(self.offsets, self.offsets)
        gram[p:, p:] = total * self.constant**2
        return gram

    @cached_property
    def penalised(self) -> np.ndarray:
        return np.arange(len(self.norms)) < len(self.means)

    def coef(self, params: np.ndarray) -> np.ndarray:
        return params[:, : len(self.means)]

    def intercept(self, params: np.ndarray) -> np.ndarray:
        return self.constant * params[:, -1] - self.coef(params) @ self.means

    def params(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        if not self.constant:
            return coef.copy()
        return np.column_stack([coef, (intercept + coef @ self.means) / self.constant])

    def scores(self, params: np.ndarray) -> np.ndarray:
        """params·matrixᵀ, (outputs, samples)."""
        coef = self.coef(params)
        used: Any = np.flatnonzero(coef.any(axis=0))
        used = used if 16 * len(used) < coef.shape[1] else slice(None)
        shift = self.constant * params[:, -1] - coef @ self.offsets
        scores = coef[:, used].astype(self.features.dtype) @ self.features[:, used].T
        scores += shift.astype(scores.dtype)[:, None]
        return scores

    def slopes(self, by_score: np.ndarray) -> np.ndarray:
        """by_score·matrix: from a gradient by the scores to that by the parameters."""
        total = by_score.sum(axis=1, keepdims=True, dtype=float)
        slopes = by_score @ self.features - total * self.offsets
        return np.hstack([slopes, self.constant * total]) if self.constant else slopes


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

    def in_single_precision(self) -> "Objective":
        """The same with float32 data, whose products and exponentials take half the time."""
        design = replace(self.design, features=self.design.features.astype(np.float32))
        return Objective(design, self.loss.astype(np.float32), self.penalty)

    def at(self, params: np.ndarray) -> "Point":
        return Point(self, params)

    def null_point(self) -> "Point":
        """The best model that uses no feature."""
        coef = np.zeros((len(self.loss.targets), len(self.design.means)))
        return self.at(self.design.params(coef, self.loss.best_constant()[:, 0]))


@dataclass(frozen=True)
class Point:
    """An objective at some parameters."""

    objective: Objective
    params: np.ndarray

    @cached_property
    def scores(self) -> np.ndarray:
        return self.objective.design.scores(self.params)

    @cached_property
    def loss(self) -> Expansion:
        return self.objective.loss.at(self.scores)

    @cached_property
    def value(self) -> float:
        coef = self.objective.design.coef(self.params)
        return float(self.loss.value + self.objective.penalty.value(coef))

    @cached_property
    def loss_gradient(self) -> np.ndarray:
        return self.objective.design.slopes(self.loss.gradient)

    @cached_property
    def total_curvature(self) -> np.ndarray:
        """The loss's second derivative by each output's intercept."""
        return self.loss.curvature.sum(axis=1, dtype=np.float64)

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

    def convexity_bound(self) -> float:
        """How far `value` may be above the minimum, under an L2 penalty, from the gradient alone.

        The objective curves by at least l2 in every direction, once the intercept is at its best.
        Moving it there gains slope² / (2·curvature), and adds to the weights' slopes at most its
        own times the length of a mean sample, which is about √columns times the constant.
        """
        design = self.objective.design
        of_constant = self.gradient[:, len(design.means) :] / (design.constant or 1)
        reach = design.constant * np.sqrt(len(design.norms)) * np.linalg.norm(of_constant)
        slope = np.linalg.norm(design.coef(self.gradient)) + reach
        curvature = np.maximum(self.total_curvature, EPS * self.value + 1e-300)[:, None]
        return float(slope**2 / self.objective.penalty.l2 + np.sum(of_constant**2 / curvature)) / 2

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
        curvature = max(self.total_curvature.sum(), EPS * self.value, 1e-300)
        reach = np.abs(design.constant * self.params[:, -1]) + np.sqrt(2 * self.value / curvature)
        return gap + float(np.abs(self.loss.gradient.sum(axis=1)) @ reach)
