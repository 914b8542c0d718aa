"""An orthonormal basis of a run's series, from slow to fast, in which its noise is uncorrelated.

For evenly spaced volumes that is the cosines of the DCT-II. For other sample times it is the
eigenvectors of a covariance at those times, which play the same part. That is a typical one of BOLD
noise, until it is fitted to the run's residuals.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain

import numpy as np
from scipy import fft

# Intervals this close to one another, as rounded times are, count as even.
_EVEN_TOLERANCE = 0.05
# A sum of exponential decays with these time constants has a 1/f spectrum over the range of fMRI.
_DECAY_SECONDS = np.array([0.25, 1.0, 4.0, 16.0, 64.0])
_LEAST_WEIGHT = 0.002  # of each decay, beside a variance of 1, so that white noise has modes too


def cosine_transform(series: np.ndarray) -> np.ndarray:
    """The orthonormal DCT-II down the rows. Row k is the frequency k / (2·volumes·TR)."""
    return fft.dct(series, axis=0, norm="ortho")


def inverse_cosine_transform(coefficients: np.ndarray) -> np.ndarray:
    return fft.idct(coefficients, axis=0, norm="ortho")


class Modes:
    """The modes of evenly spaced volumes. Below, C is the matrix (modes, volumes) of them all."""

    is_even = True

    def transform(self, series: np.ndarray) -> np.ndarray:
        """C @ `series` (volumes, any), in the same precision."""
        return cosine_transform(series)

    def inverse(self, coefficients: np.ndarray) -> np.ndarray:
        """Cᵀ @ `coefficients` (modes, any), in the same precision."""
        return inverse_cosine_transform(coefficients)

    def frequencies(self, count: int, tr: float) -> np.ndarray:
        """Of each of the `count` modes, in Hz and rising."""
        return np.arange(count) / (2 * count * tr)

    def between_volumes(
        self, weights: np.ndarray, first: np.ndarray, second: np.ndarray
    ) -> np.ndarray:
        """The elements [`first`, `second`] of Cᵀ·diag(`weights`)·C, for indices that broadcast."""
        # By cos x · cos y = (cos(x − y) + cos(x + y)) / 2.
        count = len(weights)
        by_lag = (fft.fft(weights, 2 * count).real - weights[0] / 2) / count
        return by_lag.take(first - second) + by_lag[1:].take(first + second)

    def share_in(self, chosen: np.ndarray) -> np.ndarray:
        """(modes,): each mode's sum of squares over the volumes that the mask `chosen` marks."""
        # By cos² x = (1 + cos 2x) / 2, and volume t has the phase π·k·(2t + 1) / (2·count).
        count = len(chosen)
        at_odd_places = np.zeros(2 * count)
        at_odd_places[1::2] = chosen
        shares = (chosen.sum() + fft.rfft(at_odd_places).real[:count]) / count
        shares[0] /= 2
        return shares


@dataclass(frozen=True, eq=False)
class UnevenModes(Modes):
    """The modes of volumes that were sampled at `times` (volumes,), in seconds."""

    times: np.ndarray
    weights: np.ndarray | float = 1.0
    """The variance of each decay in the covariance."""
    is_even = False

    @cached_property
    def _variances_and_matrix(self) -> tuple[np.ndarray, np.ndarray]:
        parts = zip(np.broadcast_to(self.weights, len(_DECAY_SECONDS)), self._decays(), strict=True)
        variances, vectors = np.linalg.eigh(sum(weight * decay for weight, decay in parts))
        return variances[::-1], np.ascontiguousarray(vectors[:, ::-1].T)

    def _decays(self) -> Iterator[np.ndarray]:
        lags = np.abs(self.times[:, None] - self.times)
        return (np.exp(-lags / seconds) for seconds in _DECAY_SECONDS)

    def fitted_to(self, residuals: np.ndarray, basis: np.ndarray, kept: np.ndarray) -> Modes:
        """The modes of the mixture of decays and white noise that best fits the `residuals`.

        They are (volumes, voxels) of variance 1, left by the orthonormal `basis` in `kept` volumes.
        Where the TR changes, the typical modes would alternate between louder and quieter ones.
        """
        from scipy.optimize import nnls  # slow to import, and even runs never come here

        def as_left(covariance: np.ndarray) -> np.ndarray:
            covariance = covariance * kept * kept[:, None]
            covariance -= basis @ (basis.T @ covariance)
            return (covariance - covariance @ basis @ basis.T).ravel()

        sources = np.array([*map(as_left, chain(self._decays(), [np.eye(len(kept))]))])
        seen = (residuals @ residuals.T).ravel() / residuals.shape[1]
        return UnevenModes(self.times, nnls(sources.T, seen)[0][:-1] + _LEAST_WEIGHT)

    def _matrix(self, like: np.ndarray) -> np.ndarray:
        precision = np.result_type(like, np.float32)
        return self._variances_and_matrix[1].astype(precision, copy=False)

    def transform(self, series: np.ndarray) -> np.ndarray:
        return self._matrix(series) @ series

    def inverse(self, coefficients: np.ndarray) -> np.ndarray:
        return self._matrix(coefficients).T @ coefficients

    def frequencies(self, count: int, tr: float) -> np.ndarray:
        """Each mode's frequency in Hz: that for even volumes, raised if the mode is quieter.

        A mode that is louder than it would be for evenly spaced volumes is lowered likewise.
        So the differences within a burst of volumes lie well above the differences between bursts,
        and a spectrum that is smooth in frequency can jump from the one kind to the other.
        """
        step = np.ptp(self.times) / (count - 1)
        rho = np.exp(-step / _DECAY_SECONDS)[:, None]
        cosines = np.cos(np.pi * np.arange(count) / count)
        if_even = np.sum(self.weights * ((1 - rho**2) / (1 - 2 * rho * cosines + rho**2)).T, axis=1)
        quieter = if_even / np.maximum(self._variances_and_matrix[0], 1e-12)
        return np.maximum.accumulate(super().frequencies(count, step) * quieter)

    def between_volumes(
        self, weights: np.ndarray, first: np.ndarray, second: np.ndarray
    ) -> np.ndarray:
        matrix = self._matrix(weights)
        return np.einsum("k,k...,k...->...", weights, matrix[:, first], matrix[:, second])

    def share_in(self, chosen: np.ndarray) -> np.ndarray:
        return np.square(self._variances_and_matrix[1][:, chosen]).sum(axis=1)


COSINES = Modes()


def modes_at(times: np.ndarray) -> Modes:
    """The modes of volumes that were sampled at `times` (volumes,), in seconds."""
    steps = np.diff(times)
    if len(steps) < 2 or np.ptp(steps) <= _EVEN_TOLERANCE * steps.mean():
        return COSINES
    return _uneven_modes(tuple(times))


@lru_cache(maxsize=2)
def _uneven_modes(times: tuple[float, ...]) -> UnevenModes:
    """A run's design is factorised several times, and its modes need be found only once."""
    return UnevenModes(np.array(times))
