"""Generalised least squares with one factorisation per noise model, shared by many voxels."""

from collections.abc import Iterator

import numpy as np

from glmfmri.glm.noise.spectral import WhitenedDesign
from glmfmri.parallel import blocks, map_threads

_COLUMNS_AT_ONCE = 64


class Whitening:
    """A run's working spectra, (models, frequencies). `rank` is the design's, without its spikes.

    With Q the whitened design's orthonormal basis and W a model's weights on top of that whitening,
    each model keeps the map from QᵀWy to the design's coordinates θ, and their covariance.
    """

    def __init__(self, design: WhitenedDesign, spectra: np.ndarray, rank: int) -> None:
        self.design = design
        self.spectra = spectra
        self.weights = np.ascontiguousarray(design.spectrum / spectra)
        self._weights_down_rows = np.ascontiguousarray(self.weights.T, dtype=np.float32)
        self._to_coordinates = design.to_coefficients[:rank]
        parts = design.shares_of_work(len(spectra))
        self._readouts = np.vstack(map_threads(self._readouts_of, parts))
        self._covariances = self._readouts @ self._to_coordinates.T

    def _readouts_of(self, models: slice) -> list[np.ndarray]:
        rank = len(self._to_coordinates)
        return [self._readout(model, rank) for model in range(models.start, models.stop)]

    def _readout(self, model: int, rank: int) -> np.ndarray:
        return self.design.readout(self.weights[model], rank)

    def weighted(self, whitened: np.ndarray, model: np.ndarray) -> np.ndarray:
        """W @ `whitened` (frequencies, voxels), with the W of each voxel's `model`."""
        weighted = self._weights_down_rows.take(model, axis=1)
        weighted *= whitened
        return weighted

    def solve(self, whitened: np.ndarray, loadings: np.ndarray, model: np.ndarray) -> np.ndarray:
        """θ_GLS − θ_OLS (rank, voxels), from the two results of `WhitenedDesign.whiten`."""
        gradient = self.design.project(self.weighted(whitened, model))
        # Sorted, each model's voxels are a slice, which is far quicker to reach than a list.
        order, start = np.argsort(model, kind="stable"), 0
        gradient = gradient.T[order].astype(np.float64)
        steps = np.empty((len(model), len(self._to_coordinates)))
        for readout, stop in zip(
            self._readouts, np.bincount(model).cumsum().tolist(), strict=False
        ):
            np.matmul(gradient[start:stop], readout.T, out=steps[start:stop])
            start = stop
        correction = loadings.T @ self._to_coordinates.T
        correction[order] += steps
        return correction.T

    def covariance(self, rows: np.ndarray) -> np.ndarray:
        """(models, q, q): the covariance of `rows` (q, rank) @ θ under each model."""
        covariance = rows @ self._covariances @ rows.T
        return (covariance + covariance.mT) / 2

    def estimator(self, rows: np.ndarray, model: int) -> np.ndarray:
        """Orthonormal columns (frequencies, q) that span the estimator of `rows` on white data."""
        return self._estimators(rows, slice(model, model + 1))[0]

    def estimator_power(self, rows: np.ndarray) -> np.ndarray:
        """(models, frequencies): the mean square over the columns of each model's `estimator`."""
        parts = blocks(len(self.spectra), max(1, _COLUMNS_AT_ONCE // len(rows)))
        return np.vstack([np.mean(self._estimators(rows, part) ** 2, axis=2) for part in parts])

    def _estimators(self, rows: np.ndarray, models: slice) -> np.ndarray:
        # Any rows of the same span serve, and orthonormal ones lose the fewest digits.
        directions = np.linalg.qr(rows.T)[0].T @ self._readouts[models]
        series = self.design.combinations(directions.reshape(-1, directions.shape[2]))
        series = series.reshape(len(directions), len(rows), -1)
        series *= np.sqrt(self.weights[models])[:, None]
        return (np.linalg.inv(np.linalg.cholesky(series @ series.mT)) @ series).mT

    def whitened_basis(self, model: int) -> np.ndarray:
        """An orthonormal basis of the design and its spikes, whitened by one model."""
        return self.design.reweighted(self.weights[model])


def voxels_by_model(model: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each noise model in use, with the indices of its voxels."""
    order = np.argsort(model, kind="stable")
    ends = np.cumsum(np.bincount(model))
    for index, (start, stop) in enumerate(zip([0, *ends[:-1]], ends, strict=True)):
        if stop > start:
            yield index, order[start:stop]
