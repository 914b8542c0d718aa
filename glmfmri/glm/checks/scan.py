"""Refit a sample of one run's voxels under other timings: shifted onsets, and other TRs.

Every timing is treated alike, so nothing here favours the one that the user gave.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import call
from typing import Any

import numpy as np
import pandas as pd
from scipy import fft, special

from glmfmri.design import Design, cells, convolve_events, get_response
from glmfmri.glm.noise.gapped import whitened_without_bands
from glmfmri.glm.noise.spectral import SpikedBasis, series_blocks
from glmfmri.glm.run_fit import FactoredDesign
from glmfmri.parallel import blocks, map_threads, serial_blas

SHIFTS = np.arange(-12.0, 13.0)
LEAST_SHIFT = 2.5
"""A best shift must be further than this from the given timing to be reported."""
LEAST_DOF = 20
_MOST_CONDITIONS = 24
_MOST_VOXELS, _MOST_VALUES = 8192, 4_000_000
_FINE_GRID = 100_000  # voxels: a brain at under 2.7 mm
_BLOCK = 1024  # voxels
_CACHE_LINE = 16  # float32 values
_GRID_STEP = 0.25  # seconds; linear interpolation of a response is then exact to 0.1%
_USUAL_TRS = np.r_[0.72, 0.735, np.arange(0.4, 4.01, 0.05)]
_NEARBY_TRS = 1 + np.array([-2, -1.5, -1, -0.5, 0.5, 1, 1.5, 2]) / 100
_ENOUGH_VOXELS, _MOST_RESPONSIVE = 5, 256
_WHITENING_PASSES = 3
_DISTINCT_SHIFTS = 8  # a response is smooth, so shifts within about 3 s are one test


@dataclass(frozen=True, eq=False)
class TimingScores:
    """The fit of the task under each timing. Scores of several runs add."""

    evidence: np.ndarray
    """(timings, voxels) twice the log likelihood ratio: χ² on `rank` degrees of freedom in noise.

    F ratios would not do, as the sum of short runs' F ratios has much longer tails than any F.
    """
    r_squared: np.ndarray
    """(timings, voxels) the share of the whitened series that the task explains."""
    rank: int
    runs: int = 1

    def __add__(self, other: "TimingScores") -> "TimingScores":
        runs = self.runs + other.runs
        r_squared = (self.runs * self.r_squared + other.runs * other.r_squared) / runs
        return TimingScores(self.evidence + other.evidence, r_squared, self.rank + other.rank, runs)

    def of_voxels(self, voxels: np.ndarray) -> "TimingScores":
        return replace(self, evidence=self.evidence[:, voxels], r_squared=self.r_squared[:, voxels])

    @cached_property
    def strongest_first(self) -> np.ndarray:
        """The voxels in order of how well they fit, each at its own best timing."""
        return np.argsort(-self.evidence.max(axis=0), kind="stable")

    def responsive(self, looks: int = 1) -> np.ndarray:
        """The strongest voxels among those found at a false discovery rate of 5%; none if few are.

        The test allows for the voxels, for the shifts and for `looks` such searches.
        """
        voxels = self.evidence.shape[1]
        best = self.evidence[:, self.strongest_first[:_MOST_RESPONSIVE]].max(axis=0)
        ranks = np.arange(1, len(best) + 1)
        levels = 0.05 * ranks / (max(voxels, 1000) * _DISTINCT_SHIFTS * looks)
        passing = int(ranks[best > special.chdtri(self.rank, levels)].max(initial=0))
        if passing < min(_ENOUGH_VOXELS, voxels / 50):
            passing = 0
        return self.strongest_first[:passing]


@dataclass(frozen=True, eq=False)
class Scan:
    """All that the timing check keeps of a run."""

    shifted: TimingScores
    """At each of `SHIFTS`."""
    tr: float
    other_trs: np.ndarray
    retimed: TimingScores
    """At each of `SHIFTS` and then at each of `other_trs`, in the voxels that respond to any."""


def take_sample(values: np.ndarray, volumes: int, is_grid: bool) -> np.ndarray:
    """The series to scan, from `values` (volumes, voxels). Equal `volumes` give the same voxels.

    In a fine grid, each is the sum of four voxels in a row, which respond alike but are noisy.
    """
    count, size = values.shape[1], max(min(_MOST_VOXELS, _MOST_VALUES // volumes), 1024)
    if not is_grid or count < _FINE_GRID:
        return values.take(sample_columns(count, size), axis=1)
    rows = values.take(sample_columns(count, 2 * size), axis=1)
    with np.errstate(invalid="ignore", over="ignore"):
        return rows[:, 0::4] + rows[:, 1::4] + rows[:, 2::4] + rows[:, 3::4]


def sample_columns(count: int, size: int) -> np.ndarray:
    """Up to `size` evenly spread columns, in short stretches, which are much quicker to gather."""
    if count <= size:
        return np.arange(count)
    starts = np.linspace(0, count - _CACHE_LINE, size // _CACHE_LINE).astype(int)
    return (starts[:, None] + np.arange(_CACHE_LINE)).ravel()


def has_onsets(design: Design) -> bool:
    """False for a design of ready-made columns."""
    return "onset" in design.events and bool(design.events["onset"].notna().any())


def scan_run(
    run: FactoredDesign, sample: np.ndarray, amplitude_column: str | None = None
) -> Scan | None:
    """`sample` is (volumes, voxels). None if the design has no events, or too few volumes."""
    design, factors = run.design, run.factors
    free = int(factors.kept.sum()) - factors.nuisance_rank
    if not has_onsets(design) or free < LEAST_DOF:
        return None
    times, tr = design.frame_times, design.tr
    trs = _other_trs(design, tr)
    sampled = np.vstack([times - SHIFTS[:, None], times[0] + np.outer(trs / tr, times - times[0])])
    with serial_blas():
        most = min(_MOST_CONDITIONS, free // 3)
        jobs: list[Any] = [
            partial(_Whitener, run, sample, tr),
            partial(_regressors, design, sampled, most, amplitude_column),
        ]
        whitener, regressors = map_threads(call, jobs)  # neither can keep several cores busy
        bases = whitener.bases(regressors)
        white = whitener.whiten(sample.T)
        shifted = whitener.score(white, bases[: len(SHIFTS)])
        # A badly wrong TR leaves no voxel responsive at any shift, and then all must be tried.
        voxels = shifted.strongest_first[:_BLOCK] if len(shifted.responsive()) else slice(None)
        retimed = whitener.score(white[voxels], bases)
    return Scan(shifted, tr, trs, retimed.of_voxels(retimed.responsive(looks=max(len(trs), 1))))


def _other_trs(design: Design, tr: float) -> np.ndarray:
    """The TRs to try: those near `tr`, and usual ones at which the run holds most of its events.

    A TR that moves no volume by `LEAST_SHIFT` cannot be told from an ordinary delay.
    """
    times = design.frame_times
    shortest = tr * (design.events["onset"].quantile(0.8) - times[0]) / (times[-1] - times[0])
    usual = _USUAL_TRS[(np.abs(_USUAL_TRS / tr - 1) > 0.021) & (shortest <= _USUAL_TRS)]
    trs = np.r_[tr * _NEARBY_TRS, usual]
    return trs[np.abs(trs / tr - 1) * (times[-1] - times[0]) > LEAST_SHIFT]


def _regressors(
    design: Design, times: np.ndarray, most: int, amplitude_column: str | None
) -> np.ndarray:
    """(timings, volumes, conditions) at `times`. Over `most` conditions count as one."""
    events = design.events
    response = design.response if design.response.has_canonical else get_response("spm")
    labels, names = pd.factorize(events["trial_type"])
    weights = np.eye(len(names))[labels] if len(names) <= most else np.ones((len(labels), 1))
    position = cells.find_column(events, "events", amplitude_column) if amplitude_column else None
    if position is not None:
        weights = weights * cells.numbers(events, "events", position)[:, None]
    grid = np.arange(times.min(), times.max() + _GRID_STEP, _GRID_STEP)
    onsets, durations = events["onset"].to_numpy(), _stimulus_durations(design)
    curves = sum(
        convolve_events(onsets[part], durations[part], grid, response.kernels[""], weights[part])
        for part in blocks(len(onsets), 500)
    )
    return np.stack([np.interp(times, grid, curve) for curve in np.transpose(curves)], axis=-1)


def _stimulus_durations(design: Design) -> np.ndarray:
    """The seconds for which each event drives the response.

    With a flexible basis, a duration of 0 asks for the time course after each onset, and does not
    say that the events were brief. The table's own durations then count, where it has any.
    """
    events = design.events
    durations = events["duration"]
    if not design.response.has_canonical and not durations.any() and "original_duration" in events:
        durations = pd.to_numeric(events["original_duration"], errors="coerce")
    return np.nan_to_num(durations.to_numpy(float), posinf=0).clip(0)


def smooth_spectrum(power: np.ndarray, tr: float, least_width: int = 3) -> np.ndarray:
    """Smooth the last axis with a Gaussian whose SD is 0.01 Hz, or `least_width` frequencies.

    A product of cosine transforms does it with mirrored ends, and spares importing scipy.ndimage.
    """
    count = power.shape[-1]
    phase = np.pi * np.arange(count) * max(least_width / count, 0.01 * 2 * tr)
    return np.maximum(fft.idct(fft.dct(power) * np.exp(-0.5 * np.minimum(phase, 30) ** 2)), 0)


class _Whitener:
    """Takes the run's average noise spectrum and its nuisance columns out of series."""

    def __init__(self, run: FactoredDesign, sample: np.ndarray, tr: float) -> None:
        factors, self._tr, self._kept = run.factors, tr, run.factors.kept
        self._modes = factors.modes
        regressors = self._modes.transform(factors.basis[:, : factors.nuisance_rank])
        nuisance = SpikedBasis(regressors, np.flatnonzero(~factors.kept), self._modes)
        self._root = np.ones(len(sample), np.float32)
        self._project_out(nuisance)
        series = sample[:, :: 1 + sample.shape[1] // 512].T
        # Nuisance columns mix frequencies, so one pass leaves short runs' noise too red.
        for _ in range(_WHITENING_PASSES):
            power = np.square(self.whiten(series), dtype=float)
            shape = (power / np.maximum(power.sum(axis=1, keepdims=True), 1e-300)).sum(axis=0)
            if not shape.any():
                break
            spectrum = smooth_spectrum(shape, tr) / smooth_spectrum(self._free, tr) / self._root**2
            # The floor keeps frequencies that a filter has emptied from being blown up.
            self._root = (np.maximum(spectrum / spectrum.max(), 0.01) ** -0.5).astype(np.float32)
            self._project_out(nuisance)

    def _project_out(self, nuisance: SpikedBasis) -> None:
        self._nuisance = whitened_without_bands(nuisance, self._root.astype(float) ** -2)
        self._free = np.maximum(self._nuisance.free, 1e-6)

    def whiten(self, series: np.ndarray) -> np.ndarray:
        """(series, volumes) to (series, frequencies), scaled to about 1. Non-finite ones are 0."""
        parts = [series[block] for block in series_blocks(len(self._kept), len(series))]
        return np.vstack(map_threads(self._whiten_block, parts))

    def _whiten_block(self, series: np.ndarray) -> np.ndarray:
        series = np.array(series, np.float32, order="C")
        series[:, ~self._kept] = 0
        size = np.abs(series).max(axis=1)
        series[~np.isfinite(size)] = 0
        series /= np.where(size > 0, size, 1)[:, None]
        if self._modes.is_even:  # in place and along the rows, which is quicker
            white = fft.dct(series, norm="ortho", overwrite_x=True)
        else:
            white = self._modes.transform(series.T).T
        return self._nuisance.leaves(white.T).T

    def bases(self, regressors: np.ndarray) -> np.ndarray:
        """Orthonormal rows (timings, conditions, frequencies). A dependent one is zero."""
        rows = regressors.mT
        white = self.whiten(rows.reshape(-1, rows.shape[-1])).reshape(rows.shape).astype(float)
        sizes, rotation = np.linalg.eigh(white @ white.mT)
        real = sizes > 1e-4 * np.maximum(sizes[:, -1:], 1e-2)
        scale = np.where(real, sizes, np.inf) ** -0.5
        return (scale[..., None] * rotation.mT @ white).astype(np.float32)

    def score(self, whitened: np.ndarray, bases: np.ndarray) -> TimingScores:
        """Test the task at each timing, against the residuals' power near its frequencies.

        Each timing has its own residuals: those of the best one are too small by selection. With
        F on q and d degrees of freedom, (d + q/2 − 1)·log(1 + qF/d) is χ² on q (Bartlett).
        """
        used = np.square(bases, dtype=float).sum(axis=1)
        free = np.maximum(self._free - used, 1e-6)
        # The model uses up the task's own frequencies. Unless what is left of them counts for
        # more, the noise is judged from higher frequencies, where it is weaker.
        near = smooth_spectrum(used, self._tr) / smooth_spectrum(free, self._tr) + 1e-12
        near /= (near * free).sum(axis=1, keepdims=True)
        dof = float(np.median(1 / (near**2 * free).sum(axis=1)))
        rank = max(round(used.sum(axis=1).max()), 1)
        weights = near.astype(np.float32)
        # With a basis B, weights W and loadings l = By, the residuals' weighted power is
        # yᵀWy − lᵀ(2BW − BWBᵀB)y, which spares forming the residuals at every timing.
        weighted = bases * weights[:, None]
        rows = np.concatenate([bases, 2 * weighted - weighted @ bases.mT @ bases])
        rows = rows.reshape(-1, rows.shape[-1])

        def of_block(block: slice) -> np.ndarray:
            white = whitened[block].T
            loadings, overlaps = (rows @ white).reshape(2, *bases.shape[:2], -1)
            explained, power = np.einsum("tcv,tcv->tv", loadings, loadings), np.square(white)
            nearby = weights @ power
            noise = nearby - np.einsum("tcv,tcv->tv", loadings, overlaps)
            noise = np.maximum(noise, 1e-5 * nearby + 1e-9)  # below this it is rounding
            evidence = (dof + rank / 2 - 1) * np.log1p(explained / (dof * noise))
            return np.stack([evidence, explained / np.maximum(power.sum(axis=0), 1e-9)])

        parts = map_threads(of_block, series_blocks(*whitened.T.shape))
        evidence, r_squared = np.concatenate(parts, axis=-1)
        return TimingScores(evidence, r_squared, rank)
