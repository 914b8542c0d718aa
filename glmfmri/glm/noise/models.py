"""The noise models that whiten: `auto` and `ar1`.

Both work on residuals of unit variance. Each assigns a voxel one of a few working spectra to weight
the fit with, and keeps a few parameters per voxel from which any contrast's variance follows.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from glmfmri.glm.estimate import VarianceError
from glmfmri.glm.noise.codebook import make_codes, nearest_code
from glmfmri.glm.noise.gls import Whitening
from glmfmri.glm.noise.hierarchy import learn_prior
from glmfmri.glm.noise.pooled import pooled_design
from glmfmri.glm.noise.spectral import Bands, WhitenedDesign, lag_one_cosines
from glmfmri.parallel import blocks, map_threads

WORKING_SPECTRA = 32
AR1_GRID = np.arange(-60, 99) / 100
# Below this, a dip in the spectrum is an earlier high-pass filter, which took the signal too.
_HIGH_PASS_DIP_HZ = 0.02


@dataclass(frozen=True)
class BlockNoise:
    """What a noise model finds in a block of voxels."""

    correction: np.ndarray
    """θ_GLS − θ_OLS, (rank, voxels)."""
    model: np.ndarray
    parameters: np.ndarray
    """(parameters, voxels)."""
    misfit: np.ndarray
    """χ² per band of the residual spectrum against the model's: near 1 if whitening worked."""


class NoiseModel(Protocol):
    whitening: Whitening
    n_parameters: int

    def fit(self, residuals: np.ndarray) -> BlockNoise:
        """Fit a block of `spectral_residuals`."""

    def variance(
        self, rows: np.ndarray, model: np.ndarray, parameters: np.ndarray
    ) -> tuple[np.ndarray, VarianceError]:
        """The factor (voxels,) on `whitening.covariance(rows)`, and how uncertain it is."""

    def spectra(self, model: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """The estimated noise spectrum (frequencies, voxels)."""

    def spectral_sums(
        self, weights: np.ndarray, model: np.ndarray, parameters: np.ndarray
    ) -> np.ndarray:
        """`weights` (k, frequencies) @ `spectra` over the usable frequencies, in little memory."""


def _misfit(design: WhitenedDesign, excess: np.ndarray) -> np.ndarray:
    return (design.band_dof / (2 * len(design.bands))).astype(np.float32) @ np.square(excess)


class SmoothSpectrumNoise:
    """Any smooth spectrum in each voxel, with the uncertainty of its estimate carried through."""

    def __init__(self, basis: np.ndarray, bands: Bands, rank: int, sample: np.ndarray) -> None:
        design = pooled_design(basis, bands, sample)
        whitened = design.whiten(sample)[0]
        self.prior = prior = learn_prior(design, whitened)
        self.n_parameters = len(prior.mean)
        # Distances in this metric are the efficiency lost by weighting with the wrong spectrum.
        root = np.linalg.cholesky(prior.information).T
        self._metric = (root @ prior.without_level(np.eye(len(root)))).astype(np.float32)
        points = self._metric @ prior.fit(design.band_power(whitened))
        self._codes = make_codes(points, WORKING_SPECTRA)
        working = self.spectra(np.empty(0), np.linalg.solve(root, self._codes)).T
        slow = slice(np.searchsorted(bands.frequencies[: bands.edges[-1]], _HIGH_PASS_DIP_HZ))
        working[:, slow] = np.maximum.accumulate(working[:, slow][:, ::-1], axis=1)[:, ::-1]
        working /= working[:, : bands.edges[-1]].mean(axis=1, keepdims=True)
        self.whitening = Whitening(design, working, rank)

    def fit(self, residuals: np.ndarray) -> BlockNoise:
        design = self.prior.design
        whitened, loadings = design.whiten(residuals)
        power = design.band_power(whitened)
        parameters = self.prior.fit(power)
        model = nearest_code(self._codes, self._metric @ parameters)
        correction, _ = self.whitening.solve(whitened, loadings, model)
        misfit = _misfit(design, self.prior.excess(power, parameters))
        return BlockNoise(correction, model, parameters, misfit)

    def variance(
        self, rows: np.ndarray, model: np.ndarray, parameters: np.ndarray
    ) -> tuple[np.ndarray, VarianceError]:
        """The sandwich variance Σ a²·s of the working estimator a under the voxel's spectrum s."""
        whitening, bands = self.whitening, self.prior.design.bands
        shares = np.array(
            [
                np.bincount(bands.nearest, np.mean(whitening.estimator(rows, m) ** 2, axis=1) * w)
                for m, w in enumerate(whitening.weights)
            ]
        )
        inflation, error = self._uncertainty(rows)
        return inflation * self._weighted_sums(shares, model, parameters), error

    def _weighted_sums(
        self, weights: np.ndarray, model: np.ndarray, parameters: np.ndarray
    ) -> np.ndarray:
        """Σ over bands of `weights[model]` times the voxel's spectrum over the pooled one."""
        shapes, weights = self.prior.shapes.astype(np.float32), weights.astype(np.float32)

        def sums(block: slice) -> np.ndarray:
            ratio = np.exp(parameters[:, block].T @ shapes.T)
            return np.einsum("vb,vb->v", ratio, weights[model[block]])

        return np.concatenate(map_threads(sums, blocks(len(model), 8192))).astype(np.float64)

    def _uncertainty(self, rows: np.ndarray) -> tuple[float, VarianceError]:
        """Kenward and Roger's terms, for the run's typical voxel.

        Weighting by an estimated spectrum adds a share λ to the true variance, and takes as much
        from its estimate, so the variance is multiplied by 1 + 2λ.
        """
        prior, count = self.prior, len(rows)
        estimator, basis = self.whitening.estimator(rows, 0), self.whitening.whitened_basis(0)
        shapes = prior.shapes[prior.design.bands.nearest]
        variances, axes = np.linalg.eigh(prior.error_covariance)
        adaptation = shape_error = 0.0
        for mode in (shapes @ axes * np.sqrt(np.maximum(variances, 0))).T:
            disturbed = mode[:, None] * estimator
            adaptation += (np.sum(disturbed**2) - np.sum((basis.T @ disturbed) ** 2)) / count
            shape_error += np.sum((estimator.T @ disturbed) ** 2) / count
        gradient = np.mean(estimator**2, axis=1) @ shapes
        scale_error = gradient @ prior.error_covariance @ gradient
        missed = gradient @ prior.shrinkage
        lasting = missed @ prior.population @ missed / scale_error
        return 1 + 2 * adaptation, VarianceError(scale_error, shape_error, lasting)

    def spectra(self, model: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        design = self.prior.design
        ratio = np.exp(self.prior.shapes @ parameters)
        return design.spectrum[:, None] * ratio[design.bands.nearest]

    def spectral_sums(
        self, weights: np.ndarray, model: np.ndarray, parameters: np.ndarray
    ) -> np.ndarray:
        design, shapes = self.prior.design, self.prior.shapes.astype(np.float32)
        by_band = ((weights * design.spectrum) @ design.bands.membership.T).astype(np.float32)

        def sums(block: slice) -> np.ndarray:
            return by_band @ np.exp(shapes @ parameters[:, block])

        return np.hstack(map_threads(sums, blocks(len(model), 8192)))


class AR1Noise:
    """AR(1) to the nearest 0.01, then treated as known, as other packages do.

    The coefficient is the one whose residuals, under this design, would be expected to show the
    lag-1 autocorrelation that was observed.
    """

    n_parameters = 1

    def __init__(self, basis: np.ndarray, bands: Bands, rank: int) -> None:
        self._basis = basis
        self._dof = len(basis) - basis.shape[1]
        self._lag = lag_one_cosines(len(basis))
        rho = AR1_GRID[:, None]
        spectra = (1 - rho**2) / (1 - 2 * rho * self._lag + rho**2)
        self.whitening = Whitening(WhitenedDesign(basis, bands, np.ones(len(basis))), spectra, rank)
        expected = self._expected_autocorrelation(spectra)
        self._thresholds = np.maximum.accumulate((expected[1:] + expected[:-1]) / 2)
        design = self.whitening.design
        band_means = bands.membership @ spectra.T / bands.membership.sum(axis=1, keepdims=True)
        self._band_power = design.leakage @ band_means

    def _expected_autocorrelation(self, spectra: np.ndarray) -> np.ndarray:
        """tr(RDRS) / tr(RS) for each spectrum S, less the 2ρ/ν by which a ratio falls short."""
        basis = self._basis
        leverage = np.einsum("kr,kr->k", basis, basis)
        mixed = np.einsum("kr,kr->k", basis @ ((basis.T * self._lag) @ basis), basis)
        lagged = self._lag * (1 - 2 * leverage) + mixed
        return (spectra @ lagged) / (spectra @ (1 - leverage)) * (1 - 2 / (self._dof + 2))

    def fit(self, residuals: np.ndarray) -> BlockNoise:
        whitening = self.whitening
        observed = self._lag @ np.square(residuals) / self._dof
        model = np.searchsorted(self._thresholds, observed)
        loadings = np.zeros((self._basis.shape[1], len(model)))
        correction, whitened_ss = whitening.solve(residuals, loadings, model)
        variance = np.maximum(whitened_ss / self._dof, 1e-12)
        expected = self._band_power[:, model] * variance
        misfit = _misfit(whitening.design, whitening.design.band_power(residuals) / expected - 1)
        return BlockNoise(correction, model, variance[None], misfit)

    def variance(
        self, rows: np.ndarray, model: np.ndarray, parameters: np.ndarray
    ) -> tuple[np.ndarray, VarianceError]:
        return parameters[0].astype(np.float64), VarianceError.classical(self._dof)

    def spectra(self, model: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return self.whitening.spectra[model].T * parameters[0]

    def spectral_sums(
        self, weights: np.ndarray, model: np.ndarray, parameters: np.ndarray
    ) -> np.ndarray:
        return (weights @ self.whitening.spectra.T)[:, model] * parameters[0]
