"""The family of curves from which `hrf="auto"` chooses: SPM's, delayed and reshaped."""

from dataclasses import dataclass, replace

import numpy as np

from glmfmri.design.convolution import convolve_events
from glmfmri.design.kernels import GammaSum, Kernel
from glmfmri.design.responses import CANONICAL_LENGTH

CANONICAL_PEAK = 5.0
"""Seconds from a brief event to the peak of the canonical response."""
CANONICAL_UNDERSHOOT = 1 / 6


@dataclass(frozen=True)
class Warped:
    """h(t) = gain · curve(peak + (t − peak − latency) / width), for the canonical peak time."""

    curve: Kernel
    latency: float
    width: float
    gain: float = 1.0

    @property
    def support(self) -> tuple[float, float]:
        start, stop = (
            CANONICAL_PEAK + self.latency + self.width * (edge - CANONICAL_PEAK)
            for edge in self.curve.support
        )
        return start, stop

    def value(self, lags: np.ndarray) -> np.ndarray:
        return self.gain * self.curve.value(self._unwarped(lags))

    def integral(self, lags: np.ndarray) -> np.ndarray:
        return self.gain * self.width * self.curve.integral(self._unwarped(lags))

    def _unwarped(self, lags: np.ndarray) -> np.ndarray:
        return CANONICAL_PEAK + (lags - CANONICAL_PEAK - self.latency) / self.width


def learnt_curve(
    latency: float = 0.0,
    width: float = 1.0,
    undershoot: float = CANONICAL_UNDERSHOOT,
    duration: float = 0.0,
) -> Warped:
    """SPM's curve, `latency` seconds later, `width` times as wide, and with another undershoot.

    It is scaled so that an event of `duration` seconds peaks as high as it would under SPM's
    curve. An effect then stands for the same height of response, whatever the shape.
    """

    def double_gamma(undershoot: float) -> GammaSum:
        return GammaSum(((1, 6, 1), (-undershoot, 16, 1)), CANONICAL_LENGTH)

    def peak(kernel: Kernel) -> float:
        return float(convolve_events([0], duration, np.arange(0, 24, 0.1), kernel).max())

    shaped = Warped(double_gamma(undershoot), 0.0, width)
    gain = peak(double_gamma(CANONICAL_UNDERSHOOT)) / peak(shaped)
    return replace(shaped, latency=latency, gain=gain)
