"""Filters that the data have been through, recognised from a sample's residual spectrum.

A filter removes signal with the noise. Whitening would amplify the emptied frequencies, and the fit
would then rest on those where the regressors have power and the data have none.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import special

from glmfmri.glm.noise.pooled import Survey, log_misfit, whitened_by
from glmfmri.glm.noise.spectral import BEND_HZ, Bands, SpikedBasis

# Unfiltered BOLD spectra fall at most about 4-fold in an octave.
_FILTER_DROP = 100.0
_ROLL_OFF_DROP = 8.0
_LEAST_STOP_BAND_DOF = 6.0
# Below this a steep fall is a slow artefact and not a low-pass filter.
_LOWEST_LOW_PASS_HZ = 0.05
_HIGHEST_HIGH_PASS_HZ = 0.035
_EMPTIED_SHARE, _EMPTIED_SHARE_IF_TAPERED = 0.4, 0.22
# A filter's slope is left out until it passes this share of the power just above.
_SLOPE_SHARE = 0.6


def low_pass_edge(basis: SpikedBasis, bands: Bands, residuals: np.ndarray) -> int | None:
    """The index of the frequency where a low-pass filter starts to bite, if the data had one.

    Confounds and censoring leak power into the stop band and hide it, so the spectrum is refitted,
    unsmoothed, for as long as its upper end keeps falling.
    """
    if not basis.modes.is_even:
        return None  # The fall from between bursts of volumes to within them is no filter.
    log_spectrum = np.zeros(len(bands))
    for _ in range(8):
        design = whitened_by(log_spectrum, basis, bands)
        misfit = log_misfit(design, Survey(design, residuals).power)
        log_spectrum += misfit
        if misfit[-max(1, len(bands) // 8) :].mean() > -0.3:
            break
    widths, hertz = np.diff(bands.edges), np.exp(bands.centres) - BEND_HZ
    highest_beyond = np.maximum.accumulate(log_spectrum[::-1])[::-1]
    drop = np.exp(np.interp(hertz / 2, hertz, log_spectrum) - highest_beyond)
    # The far side of a narrow peak falls steeply too, but not below the rest of the spectrum.
    by_frequency = np.repeat(log_spectrum, widths)
    usual = np.array([np.median(by_frequency[: edge // 2 + 1]) for edge in bands.edges[:-1]])
    filtered = np.flatnonzero(
        (np.minimum(drop, np.exp(usual - highest_beyond)) > _FILTER_DROP)
        & (hertz > _LOWEST_LOW_PASS_HZ)
        & (np.cumsum(widths[::-1])[::-1] >= _LEAST_STOP_BAND_DOF)
    )
    if not len(filtered):
        return None
    passed = np.flatnonzero(drop[: filtered[0]] < _ROLL_OFF_DROP)
    return int(bands.edges[passed[-1] + 1])


def high_pass_edge(
    basis: SpikedBasis, bands: Bands, residuals: np.ndarray, centred: np.ndarray
) -> int | None:
    """How many of the lowest frequencies a filter has emptied, if more than the design removes.

    Unfiltered BOLD noise is strongest there, so a dip beyond chance gives a filter away. The dip is
    sought in `centred`, the series of `residuals` with only their mean taken out, since fitting the
    design spreads power into the emptied frequencies.
    """
    mean_only = replace(basis, regressors=basis.regressors[:, :1])
    free, unfitted = 1 - basis.leverage, 1 - mean_only.leverage
    usable = np.flatnonzero(free > 0.3)
    noise = np.mean(np.square(residuals[usable]), axis=1) / free[usable]
    # A recursive filter rings at the ends of a run, which fills the dip in unless they are tapered.
    # That second look rests on fewer volumes, so it must find a deeper dip.
    views = ((centred, _EMPTIED_SHARE), (_tapered(basis, centred), _EMPTIED_SHARE_IF_TAPERED))
    powers = [(np.mean(np.square(series), axis=1), emptied) for series, emptied in views]
    candidates = int(np.searchsorted(bands.frequencies[usable], _HIGHEST_HIGH_PASS_HZ))

    @cache
    def worth() -> float:
        # The task makes centred series alike, and leakage does the same to residuals.
        return max(
            Survey(whitened_by(np.zeros(len(bands)), fitted, bands), series).independent_series[0]
            for fitted, series in ((basis, residuals), (mean_only, centred))
        )

    for count in range(min(candidates, len(usable) - 8), 0, -1):
        above, last = np.median(noise[count : count + max(8, count // 2)]), usable[count - 1]
        dof = unfitted[: last + 1].sum()
        for power, emptied in powers:
            mean, at_edge = power[: last + 1].sum() / dof, power[last] / unfitted[last]
            is_dip = mean < emptied * above and at_edge < _SLOPE_SHARE * above
            if is_dip and special.fdtr(worth() * dof, worth() * 4, mean / above) < 1e-4:
                return int(last + 1)
    return None


def _tapered(basis: SpikedBasis, centred: np.ndarray) -> np.ndarray:
    """`centred` (frequencies, voxels), faded in and out over a quarter of the run each."""
    position = (np.arange(len(centred)) + 0.5) / len(centred)
    window = np.sin(2 * np.pi * np.minimum(np.minimum(position, 1 - position), 0.25)) ** 2
    window[basis.gaps] = 0
    window /= np.sqrt(np.sum(window**2) / (len(window) - len(basis.gaps)))
    series = basis.modes.inverse(centred) * window[:, None]
    return basis.modes.transform(series - np.outer(window, window @ series / (window @ window)))


def without_slowest(basis: SpikedBasis, count: int) -> SpikedBasis:
    """Extend `basis` to span the `count` lowest frequencies, short of making it singular.

    Filters differ in how they treat the ends of a run, so the sines go as well as the cosines.
    """
    volumes = basis.shape[0]
    slowest = np.eye(volumes, count)
    if basis.modes.is_even:
        phases = np.pi * np.outer(np.arange(volumes) + 0.5, np.arange(1, count)) / volumes
        sines = basis.modes.transform(np.sqrt(2 / volumes) * np.sin(phases))
        directions, sizes, _ = np.linalg.svd(sines[count:], full_matrices=False)
        ends = np.pad(directions[:, sizes > 0.02], ((count, 0), (0, 0)))
        slowest = np.hstack([slowest, ends])
    _, free, mixes = np.linalg.svd(basis.unexplained(slowest), full_matrices=False)
    return basis.with_regressors(slowest @ mixes[free > 0.02].T)
