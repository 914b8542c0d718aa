"""Response models: the built-in ones by name, and the user's own function."""

import inspect
import math
import re
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import gammainccinv, gammaln

from glmfmri.design.kernels import Bin, Bump, Difference, Function, GammaSum, Kernel
from glmfmri.design.response_model import LEARNT, Response
from glmfmri.errors import OptionError, listing, suggestion

CANONICAL_LENGTH = 32.0
MAX_LENGTH = 600.0
MAX_BASIS_SIZE = 1000

Basis = dict[str, Kernel]


def get_response(hrf: "str | Response | Callable", tr: float = 1.0) -> Response:
    """The response that an `hrf` option stands for. `tr` is the default width of FIR bins."""
    if isinstance(hrf, Response):
        return hrf
    if callable(hrf):
        return custom_response(hrf)
    if not isinstance(hrf, str):
        raise OptionError("Give a response's name, such as 'spm', or a function of time.")
    return _parse(hrf, tr)


def custom_response(function: Callable, length: float | None = None) -> Response:
    """A response from `function`, which maps an array of seconds to an array of values.

    The curve is cut at `length` seconds and scaled to unit area. Without `length` it must have
    died away by 32 s.
    """
    name = getattr(function, "__name__", type(function).__name__)
    kernel = Function(function, _checked_length(CANONICAL_LENGTH if length is None else length))
    lags = np.linspace(0, kernel.length, 1001)
    need = f"The response {name} must map an array of seconds to as many finite values"
    try:
        size = np.abs(np.asarray(function(lags), float))
    except (TypeError, ValueError) as error:
        raise OptionError(f"{need}, but it failed: {error}") from error
    if size.shape != lags.shape or not np.isfinite(size).all():
        raise OptionError(f"{need}, from 0 to {kernel.length:g} s.")
    if kernel.raw_area <= 0.01 * size.mean() * kernel.length:
        raise OptionError(f"The response {name} needs a positive area, to be scaled to unit area.")
    if length is None and size[-1] > 0.02 * size.max():
        raise OptionError(
            f"The response {name} has not died away after {CANONICAL_LENGTH:g} s. Give its length: "
            "hrf=glmfmri.design.custom_response(function, length=SECONDS)."
        )
    return Response(f"custom({name})", {"": kernel})


def _checked_length(length: float) -> float:
    if not 0 < length <= MAX_LENGTH:
        raise OptionError(
            f"A response may last up to {MAX_LENGTH:g} s, and this one lasts {length:g} s. "
            "Give its parameters in seconds."
        )
    return float(length)


def _gammas(*parts: tuple[float, float, float], length: float = CANONICAL_LENGTH) -> Basis:
    kernel = GammaSum(parts, _checked_length(length))
    if any(shape <= 1 for _, shape, _ in parts):
        raise OptionError("A gamma's shape must exceed 1, or the response would not rise from 0.")
    if not kernel.raw_area > 0.01:
        raise OptionError("These parameters leave the response no positive area.")
    return {"": kernel}


def _spm(
    delay: float = 6,
    undershoot: float = 16,
    dispersion: float = 1,
    undershoot_dispersion: float = 1,
    ratio: float = 6,
) -> Basis:
    return _gammas(
        (1, delay / dispersion, dispersion),
        (-1 / ratio, undershoot / undershoot_dispersion, undershoot_dispersion),
    )


def _glover_classic() -> Basis:
    def unit_peak(power: float) -> float:
        return 0.9 * math.exp(gammaln(power + 1) + power - power * math.log(power))

    return _gammas((unit_peak(6), 7, 0.9), (-0.35 * unit_peak(12), 13, 0.9))


def _gamma(shape: float = 6, scale: float = 1) -> Basis:
    return _gammas((1, shape, scale), length=scale * gammainccinv(shape, 1e-9))


def _steps(length: float, step: float) -> int:
    count = _checked_length(length) / step
    if count > MAX_BASIS_SIZE:
        raise OptionError(f"A basis may have up to {MAX_BASIS_SIZE} curves. Use a longer step.")
    if count < 1:
        raise OptionError(f"The step, {step:g} s, is longer than the length, {length:g} s.")
    return math.ceil(count - 1e-4)


def _fir(length: float = 24, step: float = 1) -> Basis:
    edges = step * np.arange(_steps(length, step) + 1)
    return {f"_delay_{edges[k]:g}s": Bin(edges[k], edges[k + 1]) for k in range(len(edges) - 1)}


def _gaussian(length: float = 24, step: float = 2, sd: float | None = None) -> Basis:
    centres = step * np.arange(_steps(length, step) + 1)
    sd = _checked_length(sd or 0.7 * step)  # narrower bumps sum to a rippled curve
    return {f"_gaussian_{centre:g}s": Bump(centre, sd) for centre in centres}


_FAMILIES: dict[str, Callable[..., Basis]] = {
    LEARNT: lambda: _spm(),
    "spm": _spm,
    "glover": lambda: _gammas((1, 6 / 0.9, 0.9), (-0.48, 12 / 0.9, 0.9)),
    "glover-classic": _glover_classic,
    "gamma": _gamma,
    "fsl": lambda: _gamma(4, 1.5),
    "fsl-double-gamma": lambda: _spm(),
    "afni-gam": lambda: _gamma(9.6, 0.547),
    "afni-block": lambda: _gamma(5, 1),
    "fir": _fir,
    "gaussian": _gaussian,
}

# SPM's finite differences: a delay of 1 s, and 1% more dispersion.
_DERIVATIVES: dict[str, Callable[[GammaSum], Kernel]] = {
    "derivative": lambda curve: Difference(curve, curve, step=1.0, delay=1.0),
    "dispersion": lambda curve: Difference(curve, curve.widened(1.01), step=0.01),
}

_GRAMMAR = re.compile(r"([\w-]+)(?:\(([^()]*)\))?((?:\+\w+)*)")


def _parse(text: str, tr: float) -> Response:
    """Read `family(parameters)+derivative+dispersion`, where only the family is required."""
    name = re.sub(r"(?<![\d.]) | (?![\d.])", "", " ".join(text.lower().split()))
    match = _GRAMMAR.fullmatch(name)
    if not match:
        raise OptionError(
            "Write a response like 'spm', 'spm+derivative', 'gamma(6, 0.9)' or 'fir(20, 2)'."
        )
    family, parameters, extras = match.groups(default="")
    family = family.replace("_", "-")
    if family not in _FAMILIES:
        raise OptionError(f"There is no response {family!r}. {suggestion(family, _FAMILIES)}")
    if family == LEARNT and name != LEARNT:
        raise OptionError(
            "The response 'auto' learns its own latency and shape, so it takes no parameters and "
            "no derivatives. Write 'auto' alone."
        )
    given = _parameters(family, parameters)
    make = partial(_fir, step=round(tr, 5)) if family == "fir" else _FAMILIES[family]
    return Response(name, _with_derivatives(make(**given), extras.split("+")[1:], family))


def _parameters(family: str, text: str) -> dict[str, float]:
    """Read a response's positive parameters from text, by position or by name as in a call."""
    names = list(inspect.signature(_FAMILIES[family]).parameters)
    given: dict[str, float] = {}
    for position, item in enumerate(text.split(",") if text else []):
        key, _, number = item.rpartition("=")
        key = key or (names[position] if position < len(names) else "")
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if key not in names or key in given or not 0 < value < math.inf:
            takes = f"positive numbers for {listing(names)}" if names else "no parameters"
            raise OptionError(f"Cannot use {item!r}: the response {family!r} takes {takes}.")
        given[key] = value
    return given


def _with_derivatives(basis: Basis, extras: list[str], family: str) -> Basis:
    for extra in extras:
        if extra not in _DERIVATIVES:
            raise OptionError(f"Cannot add {extra!r}. {suggestion(extra, _DERIVATIVES)}")
    if not extras:
        return basis
    curve = basis.get("")
    if not isinstance(curve, GammaSum):
        raise OptionError(f"The basis {family!r} has no canonical curve to take a derivative of.")
    return basis | {f"_{key}": make(curve) for key, make in _DERIVATIVES.items() if key in extras}
