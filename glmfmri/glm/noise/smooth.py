"""The default noise model: any smooth spectrum in each voxel."""

from copy import copy
from functools import cached_property

import numpy as np

from glmfmri.glm.estimate import VarianceError
from glmfmri.glm.noise.codebook import make_codes, nearest_code
from glmfmri.glm.noise.gls import Whitening
from glmfmri.glm.noise.hierarchy import SpectrumError, SpectrumPrior, learn_prior
from glmfmri.glm.noise.models import BlockNoise, band_misfit
from glmfmri.glm.noise.pooled import Survey, pooled_design
from glmfmri.glm.noise.spectral import Bands, SpikedBasis
from glmfmri.parallel import blocks, map_threads

WORKING_SPECTRA = 32
# Below this, a dip in the spectrum is an earlier high-pass filter, which took the signal too.
_HIGH_PASS_DIP_HZ = 0.02


class SmoothSpectrumNoise:
    """Any smooth spectrum in each voxel, with the uncertainty of its estimate carried through."""

    def __init__(self, basis: SpikedBasis, bands: Bands, rank: int, sample: np.ndarray) -> None:
        design = pooled_design(basis, bands, sample)
        survey = Survey(design, sample)
        self.prior = prior = learn_prior(design, survey)
        self.n_parameters, self.error = len(prior.mean), prior.error
        # Distances in this metric are the efficiency lost by weighting with the wrong spectrum.
        root = np.linalg.cholesky(prior.information).T
        self._metric = (root @ prior.without_level(np.eye(len(root)))).astype(np.float32)
        points = self._metric @ prior.fit(survey.power)
        self._codes = make_codes(points, WORKING_SPECTRA)
        ratios = np.exp(prior.shapes @ np.linalg.solve(root, self._codes))
        working = ratios[bands.nearest].T * design.spectrum
        slow = slice(np.searchsorted(bands.frequencies[: bands.edges[-1]], _HIGH_PASS_DIP_HZ))
        working[:, slow] = np.maximum.accumulate(working[:, slow][:, ::-1], axis=1)[:, ::-1]
        working /= working[:, : bands.edges[-1]].mean(axis=1, keepdims=True)
        self.whitening = Whitening(design, working, rank)

    @classmethod
    def from_spectra(
        cls, prior: SpectrumPrior, working: np.ndarray, rank: int
    ) -> "SmoothSpectrumNoise":
        """A saved model with these `working` spectra. It gives variances, and fits no more."""
        model = cls.__new__(cls)
        model.prior, model.n_parameters, model.error = prior, len(prior.mean), prior.error
        model.whitening = Whitening(prior.design, working, rank)
        return model

    def fit(self, residuals: np.ndarray) -> BlockNoise:
        design = self.prior.design
        whitened, loadings = design.whiten(residuals)
        power = design.band_power(whitened)
        parameters = self.prior.fit(power)
        model = nearest_code(self._codes, self._metric @ parameters)
        correction = self.whitening.solve(whitened, loadings, model)
        excess = self.prior.excess(power, parameters)
        unshrunk = self.prior.unshrunk(parameters, excess)
        return BlockNoise(correction, model, parameters, band_misfit(design, excess), unshrunk)

    def with_error(self, error: SpectrumError) -> "SmoothSpectrumNoise":
        """The same model, for parameters that are known this well."""
        changed = copy(self)
        changed.error = error
        return changed

    def variance(
        self, rows: np.ndarray, model: np.ndarray, parameters: np.ndarray
    ) -> tuple[np.ndarray, VarianceError]:
        """The sandwich variance Σ a²·s of the working estimator a under the voxel's spectrum s."""
        whitening, bands = self.whitening, self.prior.design.bands
        power = whitening.estimator_power(rows) * whitening.weights
        shares = np.add.reduceat(power, bands.edges[:-1], axis=1)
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

    @cached_property
    def _typical_basis(self) -> np.ndarray:
        return self.whitening.whitened_basis(0)

    def _uncertainty(self, rows: np.ndarray) -> tuple[float, VarianceError]:
        """Kenward and Roger's terms, for the run's typical voxel.

        Weighting by an estimated spectrum adds a share λ to the true variance, and takes as much
        from its estimate, so the variance is multiplied by 1 + 2λ.
        """
        prior, error, count = self.prior, self.error, len(rows)
        estimator, basis = self.whitening.estimator(rows, 0), self._typical_basis
        shapes = prior.shapes[prior.design.bands.nearest]
        variances, axes = np.linalg.eigh(error.covariance)
        modes = shapes @ axes * np.sqrt(np.maximum(variances, 0))
        adaptation = shape_error = 0.0
        for part in blocks(len(variances), max(1, len(variances) // count)):
            disturbed = (modes[:, part, None] * estimator[:, None]).reshape(len(modes), -1)
            adaptation += (np.sum(disturbed**2) - np.sum((basis.T @ disturbed) ** 2)) / count
            shape_error += np.sum((estimator.T @ disturbed) ** 2) / count
        gradient = np.mean(estimator**2, axis=1) @ shapes
        scale_error = gradient @ error.covariance @ gradient
        lasting = gradient @ error.lasting @ gradient / scale_error
        return 1 + 2 * adaptation, VarianceError(scale_error, shape_error, lasting)

    def spectral_sums(
        self, weights: np.ndarray, model: np.ndarray, parameters: np.ndarray
    ) -> np.ndarray:
        design, shapes = self.prior.design, self.prior.shapes.astype(np.float32)
        by_band = ((weights * design.spectrum) @ design.bands.membership.T).astype(np.float32)

        def sums(block: slice) -> np.ndarray:
            return by_band @ np.exp(shapes @ parameters[:, block])

        return np.hstack(map_threads(sums, blocks(len(model), 8192)))
