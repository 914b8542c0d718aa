"""Curves h(t) of the time since a stimulus, each with its integral, so that no grid is needed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import gammainc, gammaln, ndtr, xlogy

# A frame this close before a jump in a curve counts as on it. Otherwise rounding (3 × 2.4 < 7.2,
# or a TR stored as float32) would scatter impulses that are locked to the frames over two bins.
EDGE_TOLERANCE = 4e-4


class Kernel(Protocol):
    """A curve that is zero outside `support`. Lags are in seconds, in one-dimensional arrays."""

    @property
    def support(self) -> tuple[float, float]: ...

    def value(self, lags: np.ndarray) -> np.ndarray:
        """h(lag): the response to an impulse."""

    def integral(self, lags: np.ndarray) -> np.ndarray:
        """H(lag) = ∫ h up to the lag: the response to a stimulus that starts and never ends."""


@dataclass(frozen=True)
class GammaSum:
    """h(t) ∝ Σ weight·g(t; shape, scale) for gamma densities g, cut at `length`, of unit area."""

    parts: tuple[tuple[float, float, float], ...]  # (weight, shape, scale)
    length: float

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, self.length

    @cached_property
    def raw_area(self) -> float:
        return float(self._raw_integral(np.array([self.length]))[0])

    def value(self, lags: np.ndarray) -> np.ndarray:
        t = np.clip(lags, 0, self.length)
        total = sum(
            weight / scale * np.exp(xlogy(shape - 1, t / scale) - t / scale - gammaln(shape))
            for weight, shape, scale in self.parts
        )
        return np.where(t == lags, total / self.raw_area, 0.0)

    def integral(self, lags: np.ndarray) -> np.ndarray:
        return self._raw_integral(np.clip(lags, 0, self.length)) / self.raw_area

    def _raw_integral(self, t: np.ndarray) -> np.ndarray:
        return np.sum([w * gammainc(shape, t / scale) for w, shape, scale in self.parts], axis=0)

    def widened(self, factor: float) -> "GammaSum":
        """The curve whose first gamma has `factor` times the dispersion and the same mean."""
        (weight, shape, scale), *rest = self.parts
        return replace(self, parts=((weight, shape / factor, scale * factor), *rest))


@dataclass(frozen=True)
class Difference:
    """A finite difference of two curves: (first(t) − second(t − delay)) / step."""

    first: Kernel
    second: Kernel
    step: float
    delay: float = 0.0

    @property
    def support(self) -> tuple[float, float]:
        start, stop = self.first.support
        return start, max(stop, self.second.support[1] + self.delay)

    def value(self, lags: np.ndarray) -> np.ndarray:
        return (self.first.value(lags) - self.second.value(lags - self.delay)) / self.step

    def integral(self, lags: np.ndarray) -> np.ndarray:
        return (self.first.integral(lags) - self.second.integral(lags - self.delay)) / self.step


@dataclass(frozen=True)
class Bin:
    """h(t) = 1 for start ≤ t < stop."""

    start: float
    stop: float

    @property
    def support(self) -> tuple[float, float]:
        return self.start - EDGE_TOLERANCE, self.stop

    def value(self, lags: np.ndarray) -> np.ndarray:
        t = lags + EDGE_TOLERANCE
        return ((t >= self.start) & (t < self.stop)).astype(float)

    def integral(self, lags: np.ndarray) -> np.ndarray:
        # Rounding to a nanosecond keeps a bin that no frame reaches exactly empty.
        return np.round(np.clip(lags, self.start, self.stop) - self.start, 9)


@dataclass(frozen=True)
class Bump:
    """h(t) = exp(−(t − centre)² / 2·sd²) for t ≥ 0, cut six standard deviations out."""

    centre: float
    sd: float

    @property
    def support(self) -> tuple[float, float]:
        return max(self.centre - 6 * self.sd, 0.0) - EDGE_TOLERANCE, self.centre + 6 * self.sd

    def value(self, lags: np.ndarray) -> np.ndarray:
        t = np.clip(lags, *self.support)
        return np.where(t == lags, np.exp(-0.5 * ((t - self.centre) / self.sd) ** 2), 0.0)

    def integral(self, lags: np.ndarray) -> np.ndarray:
        start, stop = self.support
        start += EDGE_TOLERANCE
        below = ndtr((np.clip(lags, start, stop) - self.centre) / self.sd)
        return (below - ndtr((start - self.centre) / self.sd)) * self.sd * np.sqrt(2 * np.pi)


@dataclass(frozen=True)
class Function:
    """Any function of time, cut at `length` and scaled to unit area.

    Its integral is Gauss–Legendre quadrature over whole panels plus the part of a panel up to the
    lag itself: exact to rounding for a curve that is smooth within each panel.
    """

    function: Callable[[np.ndarray], np.ndarray]
    length: float
    panel: float = 0.01

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, self.length

    @property
    def raw_area(self) -> float:
        return float(self._table[1][-1])

    def value(self, lags: np.ndarray) -> np.ndarray:
        t = np.clip(lags, 0, self.length)
        return np.where(t == lags, np.asarray(self.function(t), float) / self.raw_area, 0.0)

    def integral(self, lags: np.ndarray) -> np.ndarray:
        edges, areas = self._table
        t = np.clip(lags, 0, self.length)
        panels = np.searchsorted(edges, t, side="right") - 1
        return (areas[panels] + self._quadrature(edges[panels], t)) / self.raw_area

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        """Panel edges, and the area up to each."""
        edges = np.append(np.arange(0, self.length, self.panel), self.length)
        return edges, np.append(0, np.cumsum(self._quadrature(edges[:-1], edges[1:])))

    def _quadrature(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        half = (high - low) / 2
        return half * sum(
            weight * np.asarray(self.function(low + half * (1 + node)), float)
            for node, weight in zip(*np.polynomial.legendre.leggauss(3), strict=True)
        )
