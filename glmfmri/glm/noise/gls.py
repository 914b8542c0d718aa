"""Generalised least squares with one factorisation per noise model, shared by many voxels."""

from collections.abc import Iterator

import numpy as np

from glmfmri.glm.noise.spectral import WhitenedDesign


class Whitening:
    """A run's working spectra, (models, frequencies). `rank` is the design's, without its spikes.

    With Q the whitened design's orthonormal basis and W a model's weights on top of that whitening,
    each model keeps F = L⁻¹ for the Cholesky factor L of QᵀWQ, which is close to the identity.
    """

    def __init__(self, design: WhitenedDesign, spectra: np.ndarray, rank: int) -> None:
        self.design = design
        self.spectra = spectra
        self.weights = design.spectrum / spectra
        self._weights_down_rows = np.ascontiguousarray(self.weights.T, dtype=np.float32)
        identity = np.eye(len(design.triangle))
        self._to_coordinates = np.linalg.solve(design.triangle.T, identity[:, :rank]).T
        self._factors = np.empty((len(spectra), *identity.shape))
        for model, factor in enumerate(self._factors):
            factor[:] = np.linalg.solve(np.linalg.cholesky(self._gram(model)), identity)

    def _gram(self, model: int) -> np.ndarray:
        weighted = self._weighted_basis(model)
        return weighted.T @ weighted

    def _weighted(self, whitened: np.ndarray, model: np.ndarray) -> np.ndarray:
        weighted = self._weights_down_rows.take(model, axis=1)
        weighted *= whitened
        return weighted

    def _weighted_basis(self, model: int) -> np.ndarray:
        return self.design.orthonormal * np.sqrt(self.weights[model])[:, None]

    def solve(
        self, whitened: np.ndarray, loadings: np.ndarray, model: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """θ_GLS − θ_OLS (rank, voxels) and the minimised rᵀV⁻¹r, from `WhitenedDesign.whiten`."""
        weighted = self._weighted(whitened, model)
        gradient = np.ascontiguousarray(self.design.project(weighted).T, dtype=np.float64)
        step = np.empty_like(gradient)
        for index, voxels in voxels_by_model(model):
            step[voxels] = gradient[voxels] @ self._factors[index].T @ self._factors[index]
        explained = np.einsum("vr,vr->v", step, gradient)
        remaining = np.einsum("kv,kv->v", weighted, whitened) - explained
        return self._to_coordinates @ (loadings + step.T), remaining

    def covariance(self, rows: np.ndarray) -> np.ndarray:
        """(models, q, q): the covariance of `rows` (q, rank) @ θ under each model."""
        roots = self._factors @ (rows @ self._to_coordinates).T
        return roots.mT @ roots

    def estimator(self, rows: np.ndarray, model: int) -> np.ndarray:
        """Orthonormal columns (frequencies, q) that span the estimator of `rows` on white data."""
        factor = self._factors[model]
        directions = np.linalg.qr(factor @ (rows @ self._to_coordinates).T)[0]
        return self._weighted_basis(model) @ (factor.T @ directions)

    def whitened_basis(self, model: int) -> np.ndarray:
        """An orthonormal basis of the design and its spikes, whitened by one model."""
        return self._weighted_basis(model) @ self._factors[model].T


def voxels_by_model(model: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each noise model in use, with the indices of its voxels."""
    order = np.argsort(model, kind="stable")
    ends = np.cumsum(np.bincount(model))
    for index, (start, stop) in enumerate(zip([0, *ends[:-1]], ends, strict=True)):
        if stop > start:
            yield index, order[start:stop]
