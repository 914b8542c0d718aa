"""Designs for generalised psychophysiological interactions (McLaren et al., 2012).

With s the seed's series less all that the run's model explains, n the neural series behind it, ψ
the centred time course of a condition and H convolution with the response,

    y = task + misfit + β·s + Σ γ·H(ψ·n) + nuisance + e.

A condition's γ is how much steeper the slope on the seed is during it than during rest.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from glmfmri.design import Design, cells, get_response
from glmfmri.design.convolution import convolve_events
from glmfmri.design.misfit import plausible_responses, stimuli_of
from glmfmri.design.stimuli import Stimulus
from glmfmri.errors import DesignError, counted, listing
from glmfmri.glm.checks.scan import smooth_spectrum
from glmfmri.glm.connectivity.unsteady import made_up_courses
from glmfmri.glm.noise.modes import cosine_transform
from glmfmri.glm.run_fit import FactoredDesign, RunFit
from glmfmri.models.linalg import truncated_svd
from glmfmri.parallel import blocks

Interaction = Literal["neural", "bold"]

SEED, SUFFIX = "seed", ":ppi"
_STEP = 0.5  # seconds between samples of the neural series
# A shape of misfit is modelled if it is expected to be this share of its condition's response.
_LEAST_MISFIT = 0.02
_MOST_MISFIT_OF_DOF = 1 / 3
_LEAST_DOF = 10
_VOLUMES_PER_STRIP = 32
_SMOOTHED = 10  # frequencies, as the spectrum of a single series is rough
# Candidates for the seed's noise variance, as a share of the variance of its neural part.
_NOISE_RATIOS = 2.0 ** np.arange(-7, 2.1, 0.5)


def spare_dof(run: FactoredDesign) -> int:
    """The degrees of freedom that a seed's columns leave. It raises if a run cannot have them."""
    design, stimuli = run.design, stimuli_in(run.design)
    added = (SEED, *(term + SUFFIX for term in stimuli))
    if taken := [name for name in added if name in (*design.frame, *design.absent)]:
        raise DesignError(f"A PPI adds columns called {listing(taken)}. Rename yours.")
    if (spare := run.factors.dof - len(added) - 2) < _LEAST_DOF:
        raise DesignError(
            f"A run with {run.factors.dof} degrees of freedom is too short for the interactions "
            f"of {counted(len(stimuli), 'condition')}. Model fewer conditions or confounds, or "
            "leave the run out."
        )
    return spare


class PpiDesigner:
    """Makes one run's design for any seed. What seeds have in common is computed once."""

    def __init__(self, design: Design, interaction: Interaction = "neural") -> None:
        run, stimuli = FactoredDesign.of(design), stimuli_in(design)
        self._is_neural, self._kept = interaction == "neural", design.kept
        self.columns = (SEED, *(term + SUFFIX for term in stimuli))
        """The names of the columns that a seed adds to the task."""
        most = int(_MOST_MISFIT_OF_DOF * spare_dof(run))
        misfit = _misfit(stimuli, design, run.factors.basis)[:, :most]
        self._basis = np.hstack([run.factors.basis, misfit])
        self.unseeded = _with_confounds(design, "misfit", misfit)
        """The design before a seed is added."""
        # The seed's columns are filled in later, since pandas is slow to put a frame together.
        shapes = np.zeros((len(misfit), 1 + self._is_neural))
        blank = _with_confounds(self.unseeded, "seed_shape", shapes)
        frame = blank.frame.copy()
        for place, name in enumerate(self.columns, len(design.task_columns)):
            frame.insert(place, name, 0.0)
        filled = [*self.columns, *blank.confound_columns[-shapes.shape[1] :]]
        self._filled = frame.columns.get_indexer(filled)
        terms = design.terms | {name: (name,) for name in self.columns}
        absent = (*design.absent, *(name + SUFFIX for name in design.absent))
        self._blank = replace(blank, frame=frame, terms=terms, absent=absent)

        # Neural series are constant within short steps, which cover all that reaches a volume.
        response = design.response if design.response.has_canonical else get_response("spm")
        times, kernel = design.frame_times, response.kernels[""]
        start, stop = kernel.support
        edges = np.arange(times[0] - stop, times[-1] - start + _STEP, _STEP)
        self._convolution = convolve_events(edges[:-1], _STEP, times, kernel)
        """H, (volumes, steps): the BOLD response to each step."""
        self._strips = []
        """H's volumes a few at a time, each with the only steps that reach them."""
        for rows in blocks(len(times), _VOLUMES_PER_STRIP):
            steps = np.flatnonzero(self._convolution[rows].any(axis=0))
            self._strips.append((rows, slice(steps[0], steps[-1] + 1)))
        reach = np.square(self._convolution[design.kept])
        courses = np.column_stack([_course(stimulus, edges) for stimulus in stimuli.values()])
        courses -= reach.sum(axis=0) @ courses / reach.sum()
        self._courses = np.hstack([courses, made_up_courses(courses)])
        """ψ (steps, terms), centred on what the fitted volumes see; then made-up ones like it."""
        shares = reach @ courses / reach.sum(axis=1, keepdims=True)
        self._spread = _Spread(shares - shares.mean(axis=0), float(np.median(np.diff(times))))

    def design(self, seed: np.ndarray) -> tuple[Design, np.ndarray]:
        """The design for the seed's series (volumes,), in whose units the new columns are.

        Also returns the seed's interactions (volumes, any) with made-up conditions.
        """
        design, count = self._blank, len(self.columns) - 1
        cleaned = self._unexplained(np.where(self._kept, seed, 0))
        # A region may follow the seed with a lag, or its slow part more than its fast part.
        times, kept = design.frame_times, design.kept
        shapes = [np.interp(times, times[kept], np.gradient(cleaned[kept], times[kept]))]
        if self._is_neural:
            neural = self._deconvolved(cleaned)
            products = self._convolved(self._courses * neural[:, None])
            shapes.append(self._convolved(neural))
        else:
            products = self._convolved(self._courses)
            products = (products - products[kept].mean(axis=0)) * cleaned[:, None]
        others = self._unexplained(np.column_stack(shapes))
        others -= np.outer(cleaned, cleaned @ others / (cleaned @ cleaned))
        matrix = design.frame.to_numpy(copy=True)
        matrix[:, self._filled] = np.column_stack([cleaned, products[:, :count], others])
        frame = pd.DataFrame(matrix, design.frame.index, design.frame.columns, copy=False)
        changes, covariance = self._spread.of(cleaned[kept])
        spread = dict(zip(self.columns[1:], changes, strict=True)), covariance
        return replace(design, frame=frame, seed_spread=spread), products[:, count:]

    def _unexplained(self, series: np.ndarray) -> np.ndarray:
        """What the model leaves of `series` (volumes, …), with zeros in censored volumes."""
        series = (series.T * self._kept).T
        return series - self._basis @ (self._basis.T @ series)

    def _convolved(self, neural: np.ndarray) -> np.ndarray:
        """H @ `neural` (steps, …)."""
        parts = [self._convolution[rows, steps] @ neural[steps] for rows, steps in self._strips]
        return np.concatenate(parts)

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """The variances and axes of a cleaned series whose neural source is white."""
        covariance = self._convolution @ self._convolution.T
        variances, axes = np.linalg.eigh(self._unexplained(self._unexplained(covariance).T))
        return variances.clip(0), axes

    def _deconvolved(self, cleaned: np.ndarray) -> np.ndarray:
        """n = Hᵀ(HHᵀ + λ)⁻¹s, the posterior mean, with λ chosen by marginal likelihood."""
        variances, axes = self._spectrum
        dof = self._kept.sum() - self._basis.shape[1]
        penalties = _NOISE_RATIOS * variances.sum() / dof
        loadings, totals = axes.T @ cleaned, variances + penalties[:, None]
        deviance = np.log(totals[:, -dof:]).sum(axis=1) + dof * np.log((1 / totals) @ loadings**2)
        weights = axes @ (loadings / totals[deviance.argmin()])
        return self._convolution.T @ self._unexplained(weights)


class _Spread:
    """How much each term raises a seed's SD, as a share of its mean.

    The seed's absolute values are regressed on the `shares` (kept volumes, terms) of each volume's
    variance that a term's periods supply. Fluctuations swell and fade by themselves, so the
    covariance comes from the spectrum of what that leaves.
    """

    def __init__(self, shares: np.ndarray, tr: float) -> None:
        self._shares, self._estimator, self._tr = shares, np.linalg.pinv(shares, 1e-6), tr
        self._loadings = cosine_transform(self._estimator.T)
        # The mean and the fitted terms take their part of the slow frequencies' power.
        free = 1 - np.square(cosine_transform(truncated_svd(shares).u)).sum(axis=1)
        free[0] = 0
        self._free = smooth_spectrum(free, tr, _SMOOTHED)

    def of(self, seed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The changes (terms,) in a cleaned `seed` (kept volumes,), and their covariance."""
        sizes = np.abs(seed) / np.abs(seed).mean() - 1
        changes = self._estimator @ sizes
        power = np.square(cosine_transform(sizes - self._shares @ changes))
        spectrum = smooth_spectrum(power, self._tr, _SMOOTHED) / self._free
        return changes, self._loadings.T * spectrum @ self._loadings


def with_seed_scaled(run: RunFit, columns: tuple[str, ...], factor: float) -> RunFit:
    """The same fit, had the seed's series, and so these `columns`, been multiplied by `factor`."""
    scale = np.array([factor if name in columns else 1.0 for name in run.columns])
    factors = replace(
        run.factors,
        to_betas=run.factors.to_betas / scale[:, None],
        standardise=run.factors.standardise / scale[:, None],
    )
    frame = run.design.frame
    frame = pd.DataFrame(frame.to_numpy() * scale, frame.index, frame.columns, copy=False)
    return replace(run, design=replace(run.design, frame=frame), factors=factors)


def stimuli_in(design: Design) -> Mapping[str, Stimulus]:
    """The events of each term that gets an interaction."""
    timed = design.events.dropna(subset=["onset", "duration"])
    stimuli = design.stimuli or stimuli_of(timed[timed["trial_type"].isin(list(design.terms))])
    if not stimuli:
        raise DesignError("A PPI needs events, which a ready-made design lacks. Give the events.")
    return stimuli


def _misfit(stimuli: Mapping[str, Stimulus], design: Design, basis: np.ndarray) -> np.ndarray:
    """Orthonormal columns for the responses that the `basis` misses, the likeliest first."""
    shapes = plausible_responses(stimuli, design.frame_times)[design.kept]
    shapes -= shapes.mean(axis=0)
    shapes /= np.linalg.norm(shapes, axis=0).max(axis=1, keepdims=True).clip(1e-12)
    shapes = shapes.reshape(len(shapes), -1)
    shapes -= basis[design.kept] @ (basis[design.kept].T @ shapes)
    svd = truncated_svd(shapes)
    columns = np.zeros((len(basis), np.count_nonzero(svd.s > _LEAST_MISFIT)))
    columns[design.kept] = svd.u[:, : columns.shape[1]]
    return columns


def _course(stimulus: Stimulus, edges: np.ndarray) -> np.ndarray:
    """The stimulus's mean in each step. An impulse counts as an event of one second."""
    is_impulse = stimulus.durations == 0
    since = edges[:, None] - (stimulus.onsets - 0.5 * is_impulse)
    return np.diff(since.clip(0, stimulus.durations + is_impulse) @ stimulus.weights) / _STEP


def _with_confounds(design: Design, stem: str, columns: np.ndarray) -> Design:
    taken = {*design.frame, *design.absent}
    names = [cells.claim(f"{stem}_{k + 1}", taken) for k in range(columns.shape[1])]
    added, rest = pd.DataFrame(columns, design.frame.index, names), len(design.drift_columns) + 1
    frame = pd.concat([design.frame.iloc[:, :-rest], added, design.frame.iloc[:, -rest:]], axis=1)
    return replace(design, frame=frame, confound_columns=(*design.confound_columns, *names))
