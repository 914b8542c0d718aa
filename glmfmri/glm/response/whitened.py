"""Regressors that a run was not fitted with, seen through the noise model of its fit."""

from functools import cached_property

import numpy as np

from glmfmri.errors import NotEstimableError, listing
from glmfmri.glm.noise.spectral import SpikedBasis
from glmfmri.glm.run_fit import RunFit


class WhitenedRun:
    """One run under one of its working spectra, by default the one that most voxels have.

    Series are (volumes, n) before whitening, and (frequencies, n) after it.
    """

    def __init__(self, run: RunFit, model: int | None = None) -> None:
        self._run, self._modes = run, run.factors.modes
        self._model = int(np.bincount(noise_models(run)).argmax()) if model is None else model
        if run.noise is None:
            self._design = SpikedBasis.of(run.factors).matrix
            self._root = np.ones((len(self._design), 1))
        else:
            whitening = run.noise.family.whitening
            self._design = whitening.whitened_basis(self._model)
            self._root = whitening.spectra[self._model][:, None] ** -0.5

    def beyond_design(self, series: np.ndarray) -> np.ndarray:
        """The whitened series, less all that the design explains."""
        white = self._root * self._modes.transform(series)
        return white - self._design @ (self._design.T @ white)

    def beyond_nuisance(self, series: np.ndarray) -> np.ndarray:
        """The whitened series, less what confounds, drift and censoring explain."""
        white, task = self._root * self._modes.transform(series), self._task_directions
        return white - self._design @ (self._design.T @ white) + task @ (task.T @ white)

    def as_filters(self, white: np.ndarray) -> np.ndarray:
        """Columns over the fitted volumes, whose products with data are those of the whitened pair.

        This spares whitening the data. `white` comes from one of the two methods above.
        """
        filters = self._modes.inverse(self._root * white)
        return filters[self._run.factors.kept].astype(np.float32)

    def coordinates(self, series: np.ndarray) -> np.ndarray:
        """θ (rank, n) that the run's fit would give these series."""
        if self._run.noise is None:
            return self._run.factors.basis.T @ series
        whitening = self._run.noise.family.whitening
        white, loadings = whitening.design.whiten(self._modes.transform(series))
        return whitening.solve(white, loadings, np.full(series.shape[1], self._model))

    def nuisance_coordinates(self, series: np.ndarray) -> np.ndarray:
        """θ of confounds and drift for one series (volumes,), with the task's held at zero."""
        first, theta = self._run.factors.nuisance_rank, self.coordinates(series[:, None])[:, 0]
        covariance = coordinate_covariances(self._run)[self._model]
        of_task = np.linalg.solve(covariance[first:, first:], theta[first:])
        return theta[:first] - covariance[:first, first:] @ of_task

    def noise_level(self) -> tuple[np.ndarray, float, float]:
        """Each voxel's SD after this whitening, near the task's frequencies; NaN where untested.

        Also the variance of the log of its square, and the share of that which all runs repeat.
        """
        run = self._run
        estimate = run.estimate(run.factors.estimable_basis(np.flatnonzero(run.is_task)))
        variance = estimate.scale
        if run.noise is not None:
            spectra = run.noise.family.whitening.spectra
            shares = np.mean(self._task_directions**2, axis=1)
            variance = variance * (spectra / spectra[self._model] @ shares)[noise_models(run)]
        return np.sqrt(variance), estimate.error.shape, estimate.error.lasting

    @cached_property
    def _task_directions(self) -> np.ndarray:
        """An orthonormal basis of what the task adds to the whitened nuisance."""
        run, first = self._run, self._run.factors.nuisance_rank
        if first == run.factors.rank:
            raise NotEstimableError(
                f"The nuisance columns explain {listing(run.design.task_columns)} entirely, so no "
                "response can be learnt. Use fewer confounds or a longer high-pass period."
            )
        if run.noise is None:
            return self._modes.transform(run.factors.basis[:, first:])
        rows = np.eye(run.factors.rank)[first:]
        return np.linalg.qr(run.noise.family.whitening.estimator(rows, self._model))[0]


def noise_models(run: RunFit) -> np.ndarray:
    """(voxels,) the index of each voxel's working spectrum."""
    return np.zeros(len(run.mean), np.uint8) if run.noise is None else run.noise.model


def coordinate_covariances(run: RunFit) -> np.ndarray:
    """(working spectra, rank, rank): the covariance of θ, up to each voxel's scale."""
    identity = np.eye(run.factors.rank)
    return identity[None] if run.noise is None else run.noise.family.whitening.covariance(identity)


def fitted_rows(run: RunFit, values: np.ndarray, voxels: slice) -> np.ndarray:
    """The fitted volumes of some columns of `values`, with zeros for the untested voxels."""
    series = values[run.factors.kept, voxels]
    series[:, ~np.isfinite(run.mean[voxels])] = 0
    return series


def inverse_roots(grams: np.ndarray) -> np.ndarray:
    """R with RᵀR = G⁺ for each Gram matrix G of (..., n, n), and a zero row for each lost rank."""
    sizes = np.sqrt(np.einsum("...ii->...i", grams))
    sizes = np.where(sizes > 0, sizes, np.inf)  # so that the units of a modulator do not matter
    values, vectors = np.linalg.eigh(grams / sizes[..., None] / sizes[..., None, :])
    values = np.where(values > 1e-6, values, np.inf)
    return vectors.mT / np.sqrt(values)[..., None] / sizes[..., None, :]
