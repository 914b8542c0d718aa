"""One latency and shape for a subject, from the voxels that clearly respond.

Noise that voxels share can resemble any design at some latency, in thousands of voxels at once. So
the canonical curve is kept unless the evidence for a response would be rare even for one voxel.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import special

from glmfmri.design import Design
from glmfmri.design.kernels import Kernel
from glmfmri.design.learnt_curve import CANONICAL_UNDERSHOOT, learnt_curve
from glmfmri.design.responses import Response
from glmfmri.design.stimuli import delayed_columns, with_response
from glmfmri.glm.response.whitened import WhitenedRun, inverse_roots
from glmfmri.glm.solver import Noise, fit_run
from glmfmri.parallel import serial_blas

DEPARTURES = np.linspace(-3, 3, 25)
"""The seconds by which a voxel may respond later than the subject's curve."""
LONGEST_LATENCY = 8.0
USUAL_SPREAD = 0.6
"""The mean size of a departure, in seconds, where the data do not say."""

_SPREADS = np.array([0.4, USUAL_SPREAD, 0.9, 1.35, 2.0])
_WIDTHS = 1.15 ** np.arange(-2, 4)
_UNDERSHOOTS = (0.0, CANONICAL_UNDERSHOOT, 1 / 3, 1 / 2)
_LATENCY_STEP = 0.5
_ROUGH_LATENCIES = np.arange(-LONGEST_LATENCY, LONGEST_LATENCY + 1)
_NEARLY_AS_GOOD = 0.85  # of the χ² at the best latency
# The priors' standard deviations: of latency in seconds, log width, undershoot and log spread.
_LATENCY_SD, _WIDTH_SD, _UNDERSHOOT_SD, _SPREAD_SD = 3.0, 0.15, 0.12, 0.6
# Long blocks hardly tell nearby curves apart, and a curve chosen by noise only adds to the error of
# effects. So another must be 20 times as probable as the canonical one.
_CANONICAL_ODDS = np.log(20)

_FALSE_ALARMS = 0.01  # the chance that a response is learnt from noise alone
# Noise that a large share of the voxels have in common looks like a widespread response, and a
# curve fitted to it would spoil them all. So that needs more evidence.
_WIDESPREAD, _WIDESPREAD_FALSE_ALARMS = 0.05, 0.001
_FALSE_DISCOVERIES = 0.05  # among the voxels that it is learnt from
_STRONGEST_VOXELS, _MOST_VOXELS = 1024, 256
_INDEPENDENT_VOXELS = 16  # voxels share their noise, so no more than this many are counted
_STRAY_VOXELS = 0.05  # the share, such as large veins, that follow some other curve
_TYPICAL_CHI_SQUARED = 25.0


@dataclass(frozen=True)
class SubjectResponse:
    """The curve that a subject's voxels depart from. The defaults are the canonical response."""

    latency: float = 0.0
    """Seconds by which its peak is later than the canonical one."""
    width: float = 1.0
    """Its width, as a multiple of the canonical one."""
    undershoot: float = CANONICAL_UNDERSHOOT
    """The area of its undershoot over that of its peak."""
    spread: float = USUAL_SPREAD
    """The scale of the Laplace prior on voxels' departures, in seconds."""
    duration: float = 0.0
    """The median event's, in seconds. Such an event peaks as high as under the canonical curve."""
    voxels: int = 0
    """How many of the sampled voxels it was learnt from."""

    @property
    def learnt(self) -> bool:
        """False if no voxel responded clearly, so that the canonical curve was kept."""
        return self.voxels > 0

    @property
    def lag_in_words(self) -> str:
        """The latency, to stand between "peaks" and "the canonical one"."""
        if not self.latency:
            return "at the same time as"
        return f"{abs(self.latency):.1f} s {'after' if self.latency > 0 else 'before'}"

    @property
    def log_prior(self) -> np.ndarray:
        """The log probability of each of `DEPARTURES`."""
        return _laplace(DEPARTURES, self.spread)

    def response(self, departure: float = 0.0) -> Response:
        """The curve of a voxel that is `departure` seconds later. It can be given as `hrf`."""
        latency = self.latency + departure
        name = f"learnt({latency:+.2f} s, width {self.width:.2f}, undershoot {self.undershoot:.2f})"
        curve = learnt_curve(latency, self.width, self.undershoot, self.duration)
        return Response(name, {"": curve})


class RunSurvey:
    """A sample of one run's voxels, ready to be scored against any curve.

    `sample` (volumes, voxels) has no baseline, and holds the same voxels in every run. `error` is
    the variance of the log of a voxel's estimated noise variance, and `lasting` the share of that
    error which other runs repeat.
    """

    def __init__(self, design: Design, sample: np.ndarray, noise: Noise = "auto") -> None:
        self.design, self.sample, self.noise = design, sample, noise
        run = fit_run(sample, np.zeros(sample.shape[1]), design, noise)
        with serial_blas():
            self.whitened = WhitenedRun(run)
            is_used = run.factors.kept[:, None] & run.tested
            series = self.whitened.beyond_nuisance(np.where(is_used, sample, 0))
            sd, self.error, self.lasting = self.whitened.noise_level()
        self.series = (series * np.nan_to_num(1 / sd)).astype(np.float32)
        """(frequencies, voxels): whitened, free of nuisance, with noise of variance 1; or zero."""


def learn_response(surveys: Sequence[RunSurvey], favour_canonical: bool = True) -> SubjectResponse:
    """The most probable latency, shape and spread of departures, given the responsive voxels.

    With `favour_canonical`, another curve must be far more probable than the canonical one.
    """
    designs = [survey.design for survey in surveys]
    durations = [made_of.durations for design in designs for made_of in design.stimuli.values()]
    duration = float(np.median(np.concatenate(durations)))
    shapes = list(product(_WIDTHS, _UNDERSHOOTS))
    with serial_blas():
        by_latency = _explained(surveys, learnt_curve(), _ROUGH_LATENCIES, slice(None))
        if rough := _rough_latency(by_latency):
            # What the canonical curve missed was taken for noise, at just the task's frequencies.
            response = SubjectResponse(rough).response()
            surveys = [
                RunSurvey(with_response(survey.design, response), survey.sample, survey.noise)
                for survey in surveys
            ]
            by_latency = _explained(surveys, learnt_curve(), _ROUGH_LATENCIES, slice(None))
        nearby = np.abs(_ROUGH_LATENCIES - rough) <= DEPARTURES[-1]
        voxels = _responsive_voxels(surveys, by_latency[nearby].max(axis=0), rough)
        if not len(voxels):
            return SubjectResponse(duration=duration)
        reach = 2 * DEPARTURES[-1]
        latencies = rough + np.arange(-reach, reach + _LATENCY_STEP / 2, _LATENCY_STEP)
        curves = [learnt_curve(0, *shape) for shape in shapes]
        explained = np.array([_explained(surveys, curve, latencies, voxels) for curve in curves])
    log_likelihood = explained * evidence_weight(len(task_terms(designs))) / 2
    centres = np.linspace(-LONGEST_LATENCY, LONGEST_LATENCY, 161)
    centres = centres[np.abs(centres - rough) <= DEPARTURES[-1]]
    widths, undershoots = np.transpose(shapes)[..., None, None]
    log_posterior = _log_marginal(log_likelihood, latencies, centres) - 0.5 * (
        (np.log(widths) / _WIDTH_SD) ** 2
        + ((undershoots - CANONICAL_UNDERSHOOT) / _UNDERSHOOT_SD) ** 2
        + (np.log(_SPREADS[:, None] / USUAL_SPREAD) / _SPREAD_SD) ** 2
        + (centres / _LATENCY_SD) ** 2
    )
    if favour_canonical and (is_canonical := np.isclose(centres, 0)).any():
        log_posterior[shapes.index((1, CANONICAL_UNDERSHOOT)), :, is_canonical] += _CANONICAL_ODDS
    shape, spread, centre = np.unravel_index(log_posterior.argmax(), log_posterior.shape)
    width, undershoot = map(float, shapes[shape])
    latency = round(float(centres[centre]), 1) + 0.0
    return SubjectResponse(
        latency, width, undershoot, float(_SPREADS[spread]), duration, len(voxels)
    )


def task_terms(designs: Sequence[Design]) -> list[str]:
    """The conditions and modulators of all runs, each once."""
    return list(dict.fromkeys(term for design in designs for term in design.stimuli))


def evidence_weight(terms: int) -> float:
    """κ, such that κχ²/2 is the log likelihood of a curve with its amplitudes integrated out.

    This is g / (1 + g) for Zellner's prior, with a typical response spread over all the terms.
    """
    return _TYPICAL_CHI_SQUARED / (_TYPICAL_CHI_SQUARED + terms)


def _rough_latency(explained: np.ndarray) -> float:
    """Where the strongest voxels fit best, from χ² (`_ROUGH_LATENCIES`, voxels).

    Regular blocks fit again half a period away, with every sign reversed. So of the peaks that are
    nearly as high as the highest, the one nearest to the canonical response is taken.
    """
    best = explained.max(axis=0)
    strongest = np.argsort(-best, kind="stable")[: np.clip(len(best) // 100, 4, _MOST_VOXELS)]
    profile = explained[:, strongest].sum(axis=1)
    padded = np.pad(profile, 1)
    is_peak = (profile >= padded[:-2]) & (profile >= padded[2:])
    peaks = _ROUGH_LATENCIES[is_peak & (profile >= _NEARLY_AS_GOOD * profile.max())]
    return float(peaks[np.abs(peaks).argmin()])


def _responsive_voxels(
    surveys: Sequence[RunSurvey], best: np.ndarray, latency: float
) -> np.ndarray:
    """Strong voxels by their `best` χ² near `latency`, or none unless Simes's test finds any."""
    terms = len(task_terms([survey.design for survey in surveys]))
    error, lasting = np.mean([(survey.error, survey.lasting) for survey in surveys], axis=0)
    dof = 2 / (error * (lasting + (1 - lasting) / len(surveys)))
    order = np.argsort(-best, kind="stable")[: np.count_nonzero(best)]
    p = special.fdtrc(terms, dof, best[order].astype(float) / terms)
    p *= _search_price(surveys, latency)
    adjusted = p * len(p) / np.arange(1, len(p) + 1)
    count = np.flatnonzero(adjusted < _FALSE_DISCOVERIES).max(initial=-1) + 1
    level = _WIDESPREAD_FALSE_ALARMS if count > _WIDESPREAD * len(p) else _FALSE_ALARMS
    if not (adjusted < level).any():
        return order[:0]
    count = min(count, _STRONGEST_VOXELS)
    # The very strongest are those that the survey's curve suits, so they would hide the spread.
    return order[np.linspace(0, count - 1, min(count, _MOST_VOXELS)).round().astype(int)]


def _search_price(surveys: Sequence[RunSurvey], latency: float) -> float:
    """What a p-value is multiplied by, for having been found at `latency` in a search of them all.

    By Rice's formula, each radian through which a delay turns the task's columns is about two more
    tests. The error rate is shared out by the prior, so an unusual latency needs more evidence.
    """
    cosines = []
    for survey in surveys:
        now, later = _whitened_columns(survey, learnt_curve(), latency + np.array([0, 1.0]))
        sizes = np.linalg.norm(now, axis=1) * np.linalg.norm(later, axis=1)
        cosines += list(np.sum(now * later, axis=1)[sizes > 0] / sizes[sizes > 0])
    radians = 2 * LONGEST_LATENCY * np.arccos(np.clip(np.mean(cosines or [1]), -1, 1))
    prior = np.exp(-0.5 * (np.r_[latency, _ROUGH_LATENCIES] / _LATENCY_SD) ** 2)
    return float(1 + 2 * radians) * prior[1:].mean() / prior[0]


def _whitened_columns(survey: RunSurvey, curve: Kernel, latencies: np.ndarray) -> np.ndarray:
    """(latencies, the run's terms, frequencies), free of nuisance."""
    design = survey.design
    columns = delayed_columns(design.stimuli, design.frame_times, curve, latencies)
    white = survey.whitened.beyond_nuisance(columns.reshape(len(columns), -1))
    return white.T.reshape(len(latencies), len(design.stimuli), -1)


def _explained(
    surveys: Sequence[RunSurvey], curve: Kernel, latencies: np.ndarray, voxels: np.ndarray | slice
) -> np.ndarray:
    """χ² (latencies, voxels) of the task, with each term's amplitude shared by the runs."""
    terms = task_terms([survey.design for survey in surveys])
    count = surveys[0].series[:1, voxels].size
    grams = np.zeros((len(latencies), len(terms), len(terms)))
    scores = np.zeros((len(latencies), len(terms), count), np.float32)
    for survey in surveys:
        places = np.array([terms.index(term) for term in survey.design.stimuli])
        white = _whitened_columns(survey, curve, latencies)
        products = white.reshape(-1, white.shape[2]).astype(np.float32) @ survey.series[:, voxels]
        scores[:, places] += products.reshape(len(latencies), len(places), count)
        grams[:, places[:, None], places] += white @ white.mT
    return np.square(inverse_roots(grams).astype(np.float32) @ scores).sum(axis=1)


def _log_marginal(
    log_likelihood: np.ndarray, latencies: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    """(shapes, spreads, centres) from (shapes, latencies, voxels), with departures summed out."""
    likelihood = np.exp(log_likelihood - log_likelihood.max(axis=(0, 1)), dtype=float)
    stray = _STRAY_VOXELS * likelihood.mean(axis=(0, 1))
    priors = np.exp(_laplace(latencies - centres[:, None], _SPREADS[:, None, None]))
    total = np.array([np.log(priors @ of_shape + stray).sum(axis=-1) for of_shape in likelihood])
    return total * min(1, _INDEPENDENT_VOXELS / len(stray))


def _laplace(departures: np.ndarray, spread: np.ndarray | float) -> np.ndarray:
    """Log probabilities along the last axis, which fall off as exp(−|departure| / spread)."""
    return special.log_softmax(-np.abs(departures) / spread, axis=-1)
