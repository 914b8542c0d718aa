"""Filters that the data have been through, recognised from a sample's residual spectrum.

A filter removes signal with the noise. Whitening would amplify the emptied frequencies, and the fit
would then rest on those where the regressors have power and the data have none.
"""

import numpy as np
from scipy import special

from glmfmri.glm.noise.pooled import independent_series, log_misfit, whitened_by
from glmfmri.glm.noise.spectral import BEND_HZ, Bands, SpikedBasis

# Unfiltered BOLD spectra fall at most about 4-fold in an octave.
_FILTER_DROP = 100.0
_ROLL_OFF_DROP = 8.0
_LEAST_STOP_BAND_DOF = 6.0
# Below this a steep fall is a slow artefact and not a low-pass filter.
_LOWEST_LOW_PASS_HZ = 0.05
_HIGHEST_HIGH_PASS_HZ = 0.035
_EMPTIED_SHARE = 0.4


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
        misfit = log_misfit(design, design.whiten(residuals)[0])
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
    basis: SpikedBasis, bands: Bands, residuals: np.ndarray, with_task: np.ndarray
) -> int | None:
    """How many of the lowest frequencies a filter has emptied, if more than the design removes.

    Unfiltered BOLD noise is strongest there, so a dip beyond chance gives a filter away. The dip is
    sought in `with_task`, since fitting the task spreads power into the emptied frequencies.
    """
    design = whitened_by(np.zeros(len(bands)), basis, bands)
    free = 1 - np.einsum("kr,kr->k", design.orthonormal, design.orthonormal)
    worth = independent_series(design, residuals)[0]
    usable = np.flatnonzero(free > 0.3)
    noise, power = (np.mean(np.square(x[usable]), axis=1) for x in (residuals, with_task))
    free = free[usable]
    candidates = int(np.searchsorted(bands.frequencies[usable], _HIGHEST_HIGH_PASS_HZ))
    for count in range(min(candidates, len(usable) - 8), 0, -1):
        above = np.median((noise / free)[count : count + max(8, count // 2)])
        dof = free[:count].sum()
        mean, last = power[:count].sum() / dof, power[count - 1] / free[count - 1]
        if max(mean, last) < _EMPTIED_SHARE * above:
            chance = special.fdtr(worth * dof, worth * 4, mean / above)
            if chance < 1e-4:
                return int(usable[count - 1] + 1)
    return None


def without_slowest(basis: SpikedBasis, count: int) -> SpikedBasis:
    """Extend `basis` to span the `count` lowest frequencies, short of making it singular."""
    slowest = np.eye(basis.shape[0], count)
    _, free, mixes = np.linalg.svd(basis.unexplained(slowest), full_matrices=False)
    return basis.with_regressors(slowest @ mixes[free > 0.02].T)
