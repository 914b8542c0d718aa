"""The elastic-net penalty, of which ridge and lasso are the two ends."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from glmfmri.errors import OptionError
from glmfmri.models.checks import checked_alphas


def soft_threshold(values: np.ndarray, threshold: np.ndarray | float) -> np.ndarray:
    """Move each value towards zero by `threshold`, stopping at zero."""
    return values - np.minimum(np.maximum(values, -threshold), threshold)


def least_slope(weights: np.ndarray, gradient: np.ndarray, l1: np.ndarray | float) -> np.ndarray:
    """The subgradient of `smooth + l1·‖w‖₁` nearest to zero, given the smooth part's gradient."""
    return np.where(weights, gradient + l1 * np.sign(weights), soft_threshold(gradient, l1))


@dataclass(frozen=True)
class Penalty:
    """l1·‖w‖₁ + l2·½‖w‖²."""

    l1: float = 0.0
    l2: float = 0.0

    @classmethod
    def of(cls, alpha: float, l1_ratio: float = 0.0) -> Self:
        """alpha·(l1_ratio·‖w‖₁ + (1 − l1_ratio)·½‖w‖²)."""
        strength = checked_alphas(alpha, allow_zero=True)
        if strength.ndim:
            raise OptionError(f"alpha is {alpha!r}. This model takes a single number.")
        if not (isinstance(l1_ratio, int | float | np.number) and 0 <= l1_ratio <= 1):
            raise OptionError(f"l1_ratio is {l1_ratio!r}. It must be from 0 (L2) to 1 (L1).")
        return cls(float(strength * l1_ratio), float(strength * (1 - l1_ratio)))

    def value(self, weights: np.ndarray, axis: int | None = None) -> np.ndarray:
        return self.l1 * np.abs(weights).sum(axis) + self.l2 / 2 * (weights**2).sum(axis)

    def conjugate(self, slope: np.ndarray) -> float:
        """sup_w (slope·w − penalty(w)), for duality gaps."""
        beyond = soft_threshold(slope, self.l1)
        if self.l2:
            return float(np.vdot(beyond, beyond) / (2 * self.l2))
        return np.inf if beyond.any() else 0.0
