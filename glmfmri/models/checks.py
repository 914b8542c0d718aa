"""Checks of the arrays that models are given, and the errors of a fit that has no answer."""

import numpy as np
from numpy.typing import ArrayLike

from glmfmri.errors import GlmfmriError, InputError, OptionError


class SeparationError(InputError):
    """Unpenalised classes can be told apart without error, so no best weights exist."""


class DivergenceError(GlmfmriError):
    """An optimiser made the objective grow."""


def finite(values: ArrayLike, name: str) -> np.ndarray:
    """`values` in float64, if none is NaN or infinite."""
    array = np.asarray(values, dtype=np.float64)
    if not (usable := np.isfinite(array)).all():
        first = np.argwhere(~usable)[0].tolist()
        raise InputError(
            f"{name} has NaN or infinity in {np.count_nonzero(~usable)} of {array.size} entries, "
            f"first at index {first}. Leave out or fill in those samples or features."
        )
    return array


def sample_weights(weights: ArrayLike | None, n_samples: int) -> np.ndarray:
    """Weights of shape (..., n_samples), by default ones. A weight of 2 counts a sample twice."""
    if weights is None:
        return np.ones(n_samples)
    array = finite(weights, "sample_weight")
    if array.shape[-1:] != (n_samples,):
        raise InputError(
            f"sample_weight has shape {array.shape}. Give one weight for each of the "
            f"{n_samples} samples."
        )
    if (array < 0).any() or not array.any(axis=-1).all():
        raise InputError("Sample weights must not be negative, and must not all be zero.")
    return array


def checked_data(
    features: ArrayLike, targets: ArrayLike, weights: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Finite features (n, p), targets (n, t) and weights (n,). One target may be given as (n,)."""
    return checked_shapes(finite(features, "X"), targets, weights)


def checked_shapes(
    features: ArrayLike, targets: ArrayLike, weights: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`checked_data`, but the caller must see to it that the features are finite."""
    x, y = np.asarray(features, dtype=np.float64), finite(targets, "y")
    if x.ndim != 2 or y.ndim not in (1, 2) or len(x) != len(y) or not x.size:
        raise InputError(
            f"X has shape {x.shape} and y has shape {y.shape}. Give X as (samples, features) "
            "and y with one row for each sample."
        )
    w = sample_weights(weights, len(x))
    if w.ndim != 1:
        raise InputError(f"sample_weight has shape {w.shape}. Give one weight for each sample.")
    return x, y.reshape(len(y), -1), w


def checked_alphas(alphas: ArrayLike, *, allow_zero: bool) -> np.ndarray:
    """Penalty strengths in float64, if all are finite and positive (or zero, where allowed)."""
    try:
        array = np.asarray(alphas, dtype=np.float64)
    except (TypeError, ValueError):
        array = np.empty(0)
    large_enough = array >= 0 if allow_zero else array > 0
    if not (array.size and np.all(large_enough & np.isfinite(array))):
        least = "from" if allow_zero else "above"
        raise OptionError(f"alpha is {alphas!r}. It must be a finite number {least} 0.")
    return array
