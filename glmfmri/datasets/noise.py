"""Stationary Gaussian noise whose autocorrelation is known exactly.

Parameters are in seconds and hertz, so one setting describes the same process at every TR.
With t the lag in seconds, k the lag in volumes and rho = exp(−tr / tau) unless `rho` is given:

    white        δ(k)
    ar1          rho^k
    ar1+white    white·δ(k) + (1 − white)·rho^k
    arma11       x[k] = rho·x[k−1] + e[k] + theta·e[k−1]
    1/f          spectrum 1 + (knee² / (f² + floor²))^(exponent / 2), up to the Nyquist frequency
    respiratory  (1 − peak)·(ar1+white) + peak·exp(−2(π·width·t)²)·cos(2π·frequency·t)

The respiratory peak is a Gaussian line whose SD is `width`; sampling it at the TR aliases it.
"""

import math
from typing import Literal

import numpy as np
from scipy import fft

from glmfmri.errors import OptionError, suggestion
from glmfmri.parallel import blocks

NoiseKind = Literal["white", "ar1", "ar1+white", "arma11", "1/f", "respiratory"]

DEFAULTS: dict[str, dict[str, float]] = {
    "white": {},
    "ar1": {"tau": 2.2},
    "ar1+white": {"tau": 8.0, "white": 0.55},
    "arma11": {"tau": 2.0, "theta": 0.25},
    "1/f": {"exponent": 1.0, "knee": 0.1, "floor": 0.001},
    "respiratory": {"tau": 6.0, "white": 0.5, "peak": 0.25, "frequency": 0.3, "width": 0.03},
}
_RANGES = {
    "tr": (1e-3, 1e3),
    "tau": (1e-3, 1e3),
    "rho": (-0.999, 0.999),
    "theta": (-0.999, 0.999),
    "white": (0.0, 1.0),
    "peak": (0.0, 0.99),
    "frequency": (0.0, 10.0),
    "width": (1e-3, 10.0),
    "exponent": (0.0, 3.0),
    "knee": (1e-4, 10.0),
    "floor": (1e-4, 10.0),
}
_BLOCK_VALUES = 2**18


def noise_parameters(kind: str, tr: float, **parameters: float) -> dict[str, float]:
    """Every parameter of a kind: the defaults, overridden, with `tau` turned into `rho`."""
    if kind not in DEFAULTS:
        raise OptionError(f"There is no noise kind {kind!r}. {suggestion(kind, DEFAULTS)}")
    known = [*DEFAULTS[kind], "rho"] if "tau" in DEFAULTS[kind] else list(DEFAULTS[kind])
    for name in parameters:
        if name not in known:
            hint = suggestion(name, known) if known else "It takes none."
            raise OptionError(f"{kind!r} noise has no parameter {name!r}. {hint}")
    if "rho" in parameters and "tau" in parameters:
        raise OptionError("The noise parameters 'rho' and 'tau' set the same thing. Give one.")
    for name, value in {"tr": tr, **parameters}.items():
        low, high = _RANGES[name]
        if not low <= value <= high:
            raise OptionError(f"The noise has {name} = {value}. Set it from {low:g} to {high:g}.")
    resolved = DEFAULTS[kind] | parameters
    if "tau" in resolved:
        resolved.setdefault("rho", math.exp(-tr / resolved.pop("tau")))
    return resolved


def noise_autocorrelation(kind: str, n_volumes: int, tr: float, **parameters: float) -> np.ndarray:
    """The true autocorrelation at lags of 0 to `n_volumes` − 1 volumes, shape (n_volumes,)."""
    resolved = noise_parameters(kind, tr, **parameters)
    lags = np.arange(n_volumes)
    if kind == "1/f":
        return _power_law(n_volumes, tr, **resolved)
    if kind == "arma11":
        return _arma11(lags, **resolved)
    white = resolved.get("white", 0.0)
    smooth = white * (lags == 0) + (1 - white) * resolved.get("rho", 0.0) ** lags
    if kind != "respiratory":
        return smooth
    seconds = lags * tr
    envelope = np.exp(-2 * (np.pi * resolved["width"] * seconds) ** 2)
    breathing = envelope * np.cos(2 * np.pi * resolved["frequency"] * seconds)
    return (1 - resolved["peak"]) * smooth + resolved["peak"] * breathing


def simulate_noise(
    kind: str,
    n_volumes: int,
    n_series: int,
    tr: float,
    rng: np.random.Generator,
    **parameters: float,
) -> np.ndarray:
    """Independent series of unit variance, shape (n_volumes, n_series).

    Their autocorrelation is exactly `noise_autocorrelation`, from the first volume on: they are
    cut from a periodic process with that autocorrelation (circulant embedding).
    """
    gains = np.sqrt(_circulant_spectrum(kind, n_volumes, tr, parameters))
    period = len(gains)
    noise = np.empty((n_volumes, n_series))
    for block in blocks(n_series, 2 * max(1, _BLOCK_VALUES // period)):
        count = block.stop - block.start
        # The real and imaginary parts of one transform are two independent series.
        draws = rng.standard_normal(((count + 1) // 2, 2 * period)).view(np.complex128)
        draws *= gains
        pairs = fft.fft(draws, norm="ortho", overwrite_x=True)[:, :n_volumes]
        noise[:, block] = np.ascontiguousarray(pairs.T).view(np.float64)[:, :count]
    return noise


def _circulant_spectrum(
    kind: str, n_volumes: int, tr: float, parameters: dict[str, float]
) -> np.ndarray:
    """Eigenvalues of the shortest circulant tried that is a covariance and holds the true one."""
    half = fft.next_fast_len(max(n_volumes, 2))
    while half <= 2**22:
        acf = noise_autocorrelation(kind, half + 1, tr, **parameters)
        spectrum = fft.fft(np.concatenate([acf, acf[-2:0:-1]])).real
        if spectrum.min() >= -1e-12:
            return np.maximum(spectrum, 0)
        half *= 2
    raise OptionError(f"{kind!r} noise with {parameters} has too long a memory. Shorten it.")


def _arma11(lags: np.ndarray, rho: float, theta: float) -> np.ndarray:
    first = (1 + rho * theta) * (rho + theta) / (1 + 2 * rho * theta + theta**2)
    return np.where(lags == 0, 1.0, first * rho ** np.maximum(lags - 1, 0))


def _power_law(n_volumes: int, tr: float, exponent: float, knee: float, floor: float) -> np.ndarray:
    # The autocorrelation decays as exp(−2π·floor·t), so over this period nothing wraps round.
    period = 2 * fft.next_fast_len(max(n_volumes, 2**15, min(int(3 / (floor * tr)), 2**22)))
    frequencies = fft.rfftfreq(period, tr)
    covariance = fft.irfft(1 + (knee**2 / (frequencies**2 + floor**2)) ** (exponent / 2))
    return covariance[:n_volumes] / covariance[0]
