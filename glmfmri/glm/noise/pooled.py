"""The noise spectrum that a run's voxels have in common, from a sample of them."""

import numpy as np

from glmfmri.glm.noise.gapped import whitened_design
from glmfmri.glm.noise.spectral import Bands, SpikedBasis, WhitenedDesign, as_spiked

# Frequencies that a filter removed count as this much noisier than any other, so they carry no
# weight, yet the design keeps its rank.
_STOP_BAND_NOISE = 1e6
LEVEL_VARIANCE = 100.0
_POOLED_SLOPE_SD = 2.0


def generic_covariance(centres: np.ndarray) -> np.ndarray:
    """(bands, bands): how log spectra of BOLD noise vary, before any data are seen."""
    distance = centres[:, None] - centres
    broad = 1.0**2 * np.exp(-0.5 * (distance / 1.5) ** 2)
    fine = 0.2**2 * np.exp(-0.5 * (distance / 0.3) ** 2)
    return broad + fine + 1e-6 * np.eye(len(centres))


def free_trend(design: WhitenedDesign, slope_sd: float) -> np.ndarray:
    """(bands, bands): the covariance of log spectra with any level and a slope of this SD."""
    centres = design.bands.centres
    slope = centres - np.average(centres, weights=design.band_dof)
    return LEVEL_VARIANCE + slope_sd**2 * np.outer(slope, slope)


def pooled_covariance(design: WhitenedDesign) -> np.ndarray:
    """(bands, bands): the prior on the log spectrum that a run's voxels have in common."""
    bands = design.bands
    covariance = generic_covariance(bands.centres) + free_trend(design, _POOLED_SLOPE_SD)
    if bands.is_high_passed:
        # A filter's shoulder bends more sharply than any spectrum of noise.
        nearness = np.exp((bands.centres[0] - bands.centres) / 0.3)
        distance = bands.centres[:, None] - bands.centres
        covariance += np.outer(nearness, nearness) * np.exp(-0.5 * (distance / 0.15) ** 2)
    return covariance


def independent_series(design: WhitenedDesign, whitened: np.ndarray) -> np.ndarray:
    """How many independent series the columns of `whitened` are worth, in each band.

    Slow fluctuations are shared by whole networks, so even many voxels may be worth few there. Over
    n independent series, neighbouring frequencies have a chance correlation whose square is 1/n.
    """
    rows = whitened / np.maximum(np.einsum("kv,kv->v", whitened, whitened) ** 0.5, 1e-30)
    lengths = np.maximum(np.vecdot(rows, rows) ** 0.5, 1e-15)
    basis = design.for_sums
    free = np.maximum(1 - np.vecdot(basis, basis), 1e-12)
    squares, weights = np.zeros((2, len(rows)))
    for lag in range(1, min(5, len(rows))):
        both = free[lag:] * free[:-lag]
        by_design = np.clip(-np.vecdot(basis[lag:], basis[:-lag]) / both**0.5, -1, 1)
        seen = np.vecdot(rows[lag:], rows[:-lag]) / (lengths[lag:] * lengths[:-lag])
        squares[:-lag] += both * (seen - by_design) ** 2
        weights[:-lag] += both * (1 - by_design**2)
    centres = design.bands.centres
    nearby = np.exp(-0.5 * ((centres[:, None] - centres) / 0.3) ** 2) @ design.bands.membership
    return np.clip((nearby @ weights) / (nearby @ squares + 1e-12), 1, whitened.shape[1])


def pooled_design(
    basis: SpikedBasis | np.ndarray, bands: Bands, residuals: np.ndarray
) -> WhitenedDesign:
    """The design whitened by the smooth spectrum that fits the sample's residuals on average."""
    basis, log_spectrum = as_spiked(basis), np.zeros(len(bands))
    design = whitened_by(log_spectrum, basis, bands)
    prior = pooled_covariance(design)
    for _ in range(4):
        whitened = design.whiten(residuals)[0]
        weight = independent_series(design, whitened) * design.band_dof / 2
        target = log_spectrum + log_misfit(design, whitened)
        log_spectrum = prior @ np.linalg.solve(prior + np.diag(1 / weight), target)
        design = whitened_by(log_spectrum, basis, bands)
    return design


def whitened_by(log_spectrum: np.ndarray, basis: SpikedBasis, bands: Bands) -> WhitenedDesign:
    """The design whitened by a log spectrum that has one value per band."""
    spectrum = np.exp(bands.interpolate(np.maximum(log_spectrum - log_spectrum.max(), -16)))
    spectrum /= spectrum[: bands.edges[-1]].mean()
    spectrum[bands.edges[-1] :] = _STOP_BAND_NOISE * spectrum.max()
    return whitened_design(basis, bands, spectrum)


def log_misfit(design: WhitenedDesign, whitened: np.ndarray) -> np.ndarray:
    """Log of observed over expected band power, with every voxel given the same say."""
    power = design.band_power(whitened).astype(np.float64) + 1e-20
    share = (power / power.sum(axis=0)).mean(axis=1)
    return np.log(share * design.band_dof.sum() / design.band_dof)
