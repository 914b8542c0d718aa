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


class PpiDesigner:
    """Makes one run's design for any seed. What seeds have in common is computed once."""

    def __init__(self, design: Design, interaction: Interaction = "neural") -> None:
        self._interaction, self._stimuli = interaction, stimuli_in(design)
        self.columns = (SEED, *(term + SUFFIX for term in self._stimuli))
        """The names of the columns that a seed adds to the task."""
        if taken := [name for name in self.columns if name in (*design.frame, *design.absent)]:
            raise DesignError(f"A PPI adds columns called {listing(taken)}. Rename yours.")
        factors = FactoredDesign.of(design).factors
        free = factors.dof - len(self.columns) - 2
        if free < _LEAST_DOF:
            raise DesignError(
                f"A run with {factors.dof} degrees of freedom is too short for the interactions "
                f"of {counted(len(self._stimuli), 'condition')}. Model fewer conditions or "
                "confounds, or leave the run out."
            )
        misfit = _misfit(self._stimuli, design, factors.basis)[:, : int(_MOST_MISFIT_OF_DOF * free)]
        self.unseeded = _with_confounds(design, "misfit", misfit)
        """The design before a seed is added."""
        # The seed's columns are filled in later, since pandas is slow to put a frame together.
        shapes = np.zeros((len(misfit), 1 if interaction == "bold" else 2))
        blank = _with_confounds(self.unseeded, "seed_shape", shapes)
        frame = blank.frame.copy()
        for place, name in enumerate(self.columns, len(design.task_columns)):
            frame.insert(place, name, 0.0)
        self._filled = frame.columns.get_indexer(
            [*self.columns, *blank.confound_columns[-shapes.shape[1] :]]
        )
        self._blank = replace(
            blank,
            frame=frame,
            terms=design.terms | {name: (name,) for name in self.columns},
            absent=(*design.absent, *(name + SUFFIX for name in design.absent)),
        )
        self._basis = np.hstack([factors.basis, misfit])
        response = design.response if design.response.has_canonical else get_response("spm")
        self._kernel = response.kernels[""]

    def design(self, seed: np.ndarray) -> tuple[Design, np.ndarray]:
        """The design for the seed's series (volumes,), in whose units the new columns are.

        Also returns the seed's interactions (volumes, any) with made-up conditions.
        """
        design, count = self._blank, len(self._stimuli)
        cleaned = self._unexplained(np.where(design.kept, seed, 0))
        # A region may follow the seed with a lag, or its slow part more than its fast part.
        shapes = [self._slope(cleaned)]
        if self._interaction == "bold":
            products = self._convolved(self._courses)
            products = (products - products[design.kept].mean(axis=0)) * cleaned[:, None]
        else:
            neural = self._deconvolved(cleaned)
            products = self._convolved(self._courses * neural[:, None])
            shapes.append(self._convolved(neural))
        others = self._unexplained(np.column_stack(shapes))
        others -= np.outer(cleaned, cleaned @ others / (cleaned @ cleaned))
        matrix = design.frame.to_numpy(copy=True)
        matrix[:, self._filled] = np.column_stack([cleaned, products[:, :count], others])
        frame = pd.DataFrame(matrix, design.frame.index, design.frame.columns, copy=False)
        return replace(design, frame=frame, seed_spread=self._spread(cleaned)), products[:, count:]

    def _spread(self, cleaned: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
        """How much each term raises the seed's SD, as a share of its mean, and the covariance.

        The seed's absolute values are regressed on the share of each volume's variance that a
        term's periods supply. Fluctuations swell and fade by themselves, so the covariance comes
        from the spectrum of what that leaves.
        """
        shares, estimator, loadings, free, tr = self._of_spread
        sizes = np.abs(cleaned[self.unseeded.kept])
        sizes = sizes / sizes.mean() - 1
        changes = estimator @ sizes
        power = np.square(cosine_transform(sizes - shares @ changes))
        spectrum = smooth_spectrum(power, tr, _SMOOTHED) / free
        return dict(zip(self.columns[1:], changes, strict=True)), loadings.T * spectrum @ loadings

    @cached_property
    def _of_spread(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]:
        """What `_spread` needs for any seed.

        Those are the terms' shares, their estimator in time and in frequency, the share of each
        frequency's power that they leave, and the TR.
        """
        reach = np.square(self._convolution[self.unseeded.kept])
        shares = reach @ self._courses[:, : len(self._stimuli)] / reach.sum(axis=1, keepdims=True)
        shares -= shares.mean(axis=0)
        estimator = np.linalg.pinv(shares, 1e-6)
        # The mean and the fitted terms take their part of the slow frequencies' power.
        free = 1 - np.square(cosine_transform(truncated_svd(shares).u)).sum(axis=1)
        free[0], tr = 0, float(np.median(np.diff(self.unseeded.frame_times)))
        free = smooth_spectrum(free, tr, _SMOOTHED)
        return shares, estimator, cosine_transform(estimator.T), free, tr

    def _unexplained(self, series: np.ndarray) -> np.ndarray:
        """What the model leaves of `series` (volumes, …), with zeros in censored volumes."""
        series = (series.T * self.unseeded.kept).T
        return series - self._basis @ (self._basis.T @ series)

    def _slope(self, series: np.ndarray) -> np.ndarray:
        times, kept = self.unseeded.frame_times, self.unseeded.kept
        return np.interp(times, times[kept], np.gradient(series[kept], times[kept]))

    @cached_property
    def _edges(self) -> np.ndarray:
        """Of the steps in which neural series are constant: all that reach a volume."""
        times, (start, stop) = self.unseeded.frame_times, self._kernel.support
        return np.arange(times[0] - stop, times[-1] - start + _STEP, _STEP)

    @cached_property
    def _convolution(self) -> np.ndarray:
        """H, (volumes, steps): the BOLD response to each short step of neural activity."""
        return convolve_events(self._edges[:-1], _STEP, self.unseeded.frame_times, self._kernel)

    @cached_property
    def _strips(self) -> list[tuple[slice, slice]]:
        """H's volumes a few at a time, each with the only steps that reach them."""
        strips = blocks(len(self._convolution), _VOLUMES_PER_STRIP)
        steps = (np.flatnonzero(self._convolution[rows].any(axis=0)) for rows in strips)
        return [(rows, slice(of[0], of[-1] + 1)) for rows, of in zip(strips, steps, strict=True)]

    def _convolved(self, neural: np.ndarray) -> np.ndarray:
        """H @ `neural` (steps, …)."""
        parts = [self._convolution[rows, steps] @ neural[steps] for rows, steps in self._strips]
        return np.concatenate(parts)

    @cached_property
    def _courses(self) -> np.ndarray:
        """ψ (steps, terms), centred on what the fitted volumes see; then made-up ones like it."""
        courses = np.column_stack(
            [_course(stimulus, self._edges) for stimulus in self._stimuli.values()]
        )
        seen = np.square(self._convolution[self.unseeded.kept]).sum(axis=0)
        courses -= seen @ courses / seen.sum()
        return np.hstack([courses, made_up_courses(courses)])

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """The variances and axes of a cleaned series whose neural source is white."""
        covariance = self._convolution @ self._convolution.T
        variances, axes = np.linalg.eigh(self._unexplained(self._unexplained(covariance).T))
        return variances.clip(0), axes

    def _deconvolved(self, cleaned: np.ndarray) -> np.ndarray:
        """n = Hᵀ(HHᵀ + λ)⁻¹s, the posterior mean, with λ chosen by marginal likelihood."""
        variances, axes = self._spectrum
        dof = self.unseeded.kept.sum() - self._basis.shape[1]
        penalties = _NOISE_RATIOS * variances.sum() / dof
        loadings, totals = axes.T @ cleaned, variances + penalties[:, None]
        deviance = np.log(totals[:, -dof:]).sum(axis=1) + dof * np.log((1 / totals) @ loadings**2)
        weights = axes @ (loadings / totals[deviance.argmin()])
        return self._convolution.T @ self._unexplained(weights)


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
