"""The noise spectrum that a run's voxels have in common, from a sample of them."""

from functools import cached_property

import numpy as np

from glmfmri.glm.noise.gapped import whitened_design
from glmfmri.glm.noise.spectral import Bands, SpikedBasis, WhitenedDesign, series_blocks
from glmfmri.parallel import map_threads

# Frequencies that a filter removed count as this much noisier than any other, so they carry no
# weight, yet the design keeps its rank.
_STOP_BAND_NOISE = 1e6
LEVEL_VARIANCE = 100.0
_POOLED_SLOPE_SD = 2.0
_LAGS = 4  # frequencies this far apart are neighbours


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


class Survey:
    """What a sample's `residuals` (frequencies, voxels) show once `design` has whitened them.

    `power` is their band power (bands, voxels).
    """

    def __init__(self, design: WhitenedDesign, residuals: np.ndarray) -> None:
        def of_block(block: slice) -> tuple[np.ndarray, np.ndarray]:
            whitened = design.leaves(residuals[:, block])
            power = design.band_power(whitened)
            whitened /= np.maximum(np.einsum("kv,kv->v", whitened, whitened) ** 0.5, 1e-30)
            return power, _neighbour_products(whitened)

        self._design, self._by_design = design, _neighbour_products(design.for_sums)
        powers, products = zip(*map_threads(of_block, series_blocks(*residuals.shape)), strict=True)
        self.power, self._products = np.hstack(powers), np.sum(products, axis=0)

    @cached_property
    def independent_series(self) -> np.ndarray:
        """How many independent series the sample is worth, in each band.

        Slow fluctuations are shared by whole networks, so even many voxels may be worth few there.
        Over n independent series, neighbouring frequencies have a chance correlation whose square
        is 1/n.
        """
        lengths = np.maximum(self._products[0] ** 0.5, 1e-15)
        free = np.maximum(1 - self._by_design[0], 1e-12)
        squares, weights = np.zeros((2, len(free)))
        for lag in range(1, len(self._products)):
            both = free[lag:] * free[:-lag]
            by_design = np.clip(-self._by_design[lag, :-lag] / both**0.5, -1, 1)
            seen = self._products[lag, :-lag] / (lengths[lag:] * lengths[:-lag])
            squares[:-lag] += both * (seen - by_design) ** 2
            weights[:-lag] += both * (1 - by_design**2)
        centres, membership = self._design.bands.centres, self._design.bands.membership
        nearby = np.exp(-0.5 * ((centres[:, None] - centres) / 0.3) ** 2) @ membership
        return np.clip((nearby @ weights) / (nearby @ squares + 1e-12), 1, self.power.shape[1])


def _neighbour_products(rows: np.ndarray) -> np.ndarray:
    """(lags, frequencies): the product of each row with the one that is `lag` further, from 0."""
    count = len(rows)
    products = np.zeros((min(_LAGS + 1, count), count))
    for lag, of_lag in enumerate(products):
        of_lag[: count - lag] = np.vecdot(rows[lag:], rows[: count - lag])
    return products


def pooled_design(basis: SpikedBasis, bands: Bands, residuals: np.ndarray) -> WhitenedDesign:
    """The design whitened by the smooth spectrum that fits the sample's residuals on average."""
    log_spectrum = np.zeros(len(bands))
    design = whitened_by(log_spectrum, basis, bands)
    prior = pooled_covariance(design)
    for _ in range(4):
        survey = Survey(design, residuals)
        weight = survey.independent_series * design.band_dof / 2
        target = log_spectrum + log_misfit(design, survey.power)
        log_spectrum = prior @ np.linalg.solve(prior + np.diag(1 / weight), target)
        design = whitened_by(log_spectrum, basis, bands)
    return design


def whitened_by(log_spectrum: np.ndarray, basis: SpikedBasis, bands: Bands) -> WhitenedDesign:
    """The design whitened by a log spectrum that has one value per band."""
    spectrum = np.exp(bands.interpolate(np.maximum(log_spectrum - log_spectrum.max(), -16)))
    spectrum /= spectrum[: bands.edges[-1]].mean()
    spectrum[bands.edges[-1] :] = _STOP_BAND_NOISE * spectrum.max()
    return whitened_design(basis, bands, spectrum)


def log_misfit(design: WhitenedDesign, power: np.ndarray) -> np.ndarray:
    """Log of observed over expected band `power` (bands, voxels), each voxel with the same say."""
    power = power.astype(np.float64) + 1e-20
    share = (power / power.sum(axis=0)).mean(axis=1)
    return np.log(share * design.band_dof.sum() / design.band_dof)
