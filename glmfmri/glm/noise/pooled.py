"""What a sample of voxels says about a run's noise: its common spectrum and any low-pass filter."""

import numpy as np

from glmfmri.glm.noise.spectral import BEND_HZ, Bands, WhitenedDesign

# Unfiltered BOLD spectra fall at most about 4-fold in an octave.
_FILTER_DROP = 100.0
_ROLL_OFF_DROP = 8.0
_LEAST_STOP_BAND_DOF = 6.0
# Frequencies that a filter removed count as this much noisier than any other, so they carry no
# weight, yet the design keeps its rank.
_STOP_BAND_NOISE = 1e6


def generic_covariance(bands: Bands) -> np.ndarray:
    """(bands, bands): how log spectra of BOLD noise vary, before any data are seen."""
    distance = bands.centres[:, None] - bands.centres
    broad = 1.0**2 * np.exp(-0.5 * (distance / 1.5) ** 2)
    fine = 0.2**2 * np.exp(-0.5 * (distance / 0.3) ** 2)
    return broad + fine + 1e-6 * np.eye(len(bands))


def independent_series(residuals: np.ndarray, dof: float) -> float:
    """How many independent series these columns are worth, for estimating a spectrum.

    The periodograms of two series with correlation r have correlation r².
    """
    sample = residuals[:, :: max(1, residuals.shape[1] // 256)].astype(np.float64)
    count = sample.shape[1]
    if count == 1:
        return 1.0
    sample /= np.maximum(np.linalg.norm(sample, axis=0), 1e-30)
    mean_square = (np.sum((sample.T @ sample) ** 2) - count) / (count * (count - 1))
    shared = np.clip((mean_square - 1 / dof) / max(1 - 1 / dof, 1e-6), 0, 1)
    return float(residuals.shape[1] / (1 + (residuals.shape[1] - 1) * shared))


def pooled_design(basis: np.ndarray, bands: Bands, residuals: np.ndarray) -> WhitenedDesign:
    """The design whitened by the smooth spectrum that fits the sample's residuals on average."""
    prior = generic_covariance(bands) + 100
    log_spectrum = np.zeros(len(bands))
    design = _whitened_by(log_spectrum, basis, bands)
    for _ in range(4):
        whitened = design.whiten(residuals)[0]
        weight = independent_series(whitened, design.band_dof.sum()) * design.band_dof / 2
        target = log_spectrum + _log_misfit(design, whitened)
        log_spectrum = prior @ np.linalg.solve(prior + np.diag(1 / weight), target)
        design = _whitened_by(log_spectrum, basis, bands)
    return design


def _whitened_by(log_spectrum: np.ndarray, basis: np.ndarray, bands: Bands) -> WhitenedDesign:
    spectrum = np.exp(bands.interpolate(np.maximum(log_spectrum - log_spectrum.max(), -16)))
    spectrum /= spectrum[: bands.edges[-1]].mean()
    spectrum[bands.edges[-1] :] = _STOP_BAND_NOISE * spectrum.max()
    return WhitenedDesign(basis, bands, spectrum)


def _log_misfit(design: WhitenedDesign, whitened: np.ndarray) -> np.ndarray:
    """Log of observed over expected band power, with every voxel given the same say."""
    power = design.band_power(whitened).astype(np.float64) + 1e-20
    share = (power / power.sum(axis=0)).mean(axis=1)
    return np.log(share * design.band_dof.sum() / design.band_dof)


def low_pass_edge(basis: np.ndarray, bands: Bands, residuals: np.ndarray) -> int | None:
    """The index of the frequency where a low-pass filter starts to bite, if the data had one.

    Confounds and censoring leak power into the stop band and hide it, so the spectrum is refitted,
    unsmoothed, for as long as its upper end keeps falling.
    """
    log_spectrum = np.zeros(len(bands))
    for _ in range(8):
        design = _whitened_by(log_spectrum, basis, bands)
        misfit = _log_misfit(design, design.whiten(residuals)[0])
        log_spectrum += misfit
        if misfit[-max(1, len(bands) // 8) :].mean() > -0.3:
            break
    widths = np.diff(bands.edges)
    hertz = np.exp(bands.centres) - BEND_HZ
    octave_below = np.interp(hertz / 2, hertz, log_spectrum)
    highest_beyond = np.maximum.accumulate(log_spectrum[::-1])[::-1]
    drop = np.exp(octave_below - highest_beyond)
    room = np.cumsum(widths[::-1])[::-1] >= _LEAST_STOP_BAND_DOF
    filtered = np.flatnonzero(room & (drop > _FILTER_DROP))
    if not len(filtered):
        return None
    passed = np.flatnonzero(drop[: filtered[0]] < _ROLL_OFF_DROP)
    return int(bands.edges[passed[-1] + 1])
