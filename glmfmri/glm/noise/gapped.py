"""A whitened design with many censored volumes, whose spikes are never multiplied out.

A product with all the spikes is one fast transform, and their products with one another are a
look-up. That makes hundreds of them cost about as much as the rest of the design.
"""

from functools import cached_property

import numpy as np

from glmfmri.glm.noise.spectral import Bands, SpikedBasis, WhitenedDesign, series_blocks
from glmfmri.parallel import blocks, map_threads

# With fewer, plain matrix products are as quick as the transforms.
_MANY_GAPS = 150
# The normal equations lose as many digits as the spectrum spans, which a filter can make too many.
_WIDEST_SPECTRUM = 1e5
# Rows of a triangular matrix taken at once: few in substitution, and more in products.
_SUBSTITUTED_ROWS, _MULTIPLIED_ROWS = 48, 192


def whitened_design(basis: SpikedBasis, bands: Bands, spectrum: np.ndarray) -> WhitenedDesign:
    """`basis` whitened by `spectrum` (frequencies,), in whichever form is the quicker."""
    is_moderate = spectrum.max() < _WIDEST_SPECTRUM * spectrum.min()
    if len(basis.gaps) >= _MANY_GAPS and basis.modes.is_even and is_moderate:
        return GappedDesign(basis, bands, spectrum)
    return WhitenedDesign(basis.matrix, bands, spectrum)


def whitened_without_bands(basis: SpikedBasis, spectrum: np.ndarray) -> WhitenedDesign:
    """`whitened_design` for those who only project on it."""
    one_band = Bands(np.zeros(len(spectrum)), np.array([0, len(spectrum)]), np.zeros(1))
    return whitened_design(basis, one_band, spectrum)


class GappedDesign(WhitenedDesign):
    """With B the basis and S the spectrum, BᵀS⁻¹B = TᵀT, and Q = S^(−½)·B·T⁻¹ is orthonormal.

    T is lower triangular. So the regressors, which come first, need only the first columns of T⁻¹
    for their estimates, and the other columns of Q hold nothing but spikes.
    """

    def __init__(self, basis: SpikedBasis, bands: Bands, spectrum: np.ndarray) -> None:
        self.bands, self.spectrum, self._basis = bands, spectrum, basis
        self._root = (spectrum[:, None] ** -0.5).astype(np.float32)
        # Each search for a spectrum starts from white noise, under which spikes stay orthonormal.
        self._is_white = bool((spectrum == 1).all())

    @cached_property
    def triangle(self) -> np.ndarray:  # type: ignore[override]
        return np.asfortranarray(self._factor(1 / self.spectrum))

    def _factor(self, weights: np.ndarray) -> np.ndarray:
        """T, with TᵀT = Bᵀ·diag(`weights`)·B: Cholesky's factor, from the last column back."""
        backwards = self._basis.lower_gram(weights)[::-1, ::-1].T
        return np.linalg.cholesky(backwards)[::-1, ::-1].T

    @cached_property
    def to_coefficients(self) -> np.ndarray:
        return _inverse_columns(self.triangle, len(self.triangle), np.float64)

    @cached_property
    def _to_coefficients(self) -> np.ndarray:
        return _inverse_columns(self.triangle, len(self.triangle), np.float32)

    @cached_property
    def orthonormal(self) -> np.ndarray:  # type: ignore[override]
        return self._whitened(self._basis, self.to_coefficients)

    @cached_property
    def single_precision(self) -> np.ndarray:
        return self._whitened(self._basis, self._to_coefficients)

    def _whitened(self, basis: SpikedBasis, coefficients: np.ndarray) -> np.ndarray:
        """S^(−½)·`basis` @ `coefficients`, in their precision."""
        columns = np.empty((len(self.spectrum), coefficients.shape[1]), coefficients.dtype)
        root = (self.spectrum[:, None] ** -0.5).astype(columns.dtype)

        def fill(block: slice) -> None:
            np.multiply(basis.times(coefficients[:, block]), root, out=columns[:, block])

        map_threads(fill, series_blocks(*columns.shape))
        return columns

    @cached_property
    def for_sums(self) -> np.ndarray:
        if self._is_white:
            identity = np.eye(self._basis.shape[1], dtype=np.float32)
            return self._whitened(self._basis.orthonormalised, identity)
        return self.single_precision

    def leaves(self, residuals: np.ndarray) -> np.ndarray:
        return self._basis.unexplained(residuals) if self._is_white else super().leaves(residuals)

    def project(self, whitened: np.ndarray) -> np.ndarray:
        products = self._basis.transposed_times(whitened * self._root)
        inverse, parts = self._to_coefficients, blocks(len(products), _MULTIPLIED_ROWS)
        return np.vstack([inverse[p.start :, p].T @ products[p.start :] for p in parts])

    def _expand(self, loadings: np.ndarray, like: np.ndarray) -> np.ndarray:
        inverse, parts = self._to_coefficients, blocks(len(loadings), _MULTIPLIED_ROWS)
        coefficients = np.vstack([inverse[p, : p.stop] @ loadings[: p.stop] for p in parts])
        columns = self._basis.times(coefficients)
        columns *= self._root
        return columns

    def combinations(self, loadings: np.ndarray) -> np.ndarray:
        return self._whitened(self._basis, self.to_coefficients @ loadings.T).T

    def reweighted(self, weights: np.ndarray) -> np.ndarray:
        return GappedDesign(self._basis, self.bands, self.spectrum / weights).orthonormal

    def readout(self, weights: np.ndarray, rank: int) -> np.ndarray:
        first = _inverse_columns(self._factor(weights / self.spectrum), rank, np.float64)
        return first[:rank] @ first.T @ self.triangle.T


def _inverse_columns(lower: np.ndarray, count: int, dtype: type) -> np.ndarray:
    """The first `count` columns of the inverse of a `lower` triangular matrix, in `dtype`.

    This is forward substitution by blocks. scipy has it, but lets no other thread run meanwhile.
    """
    inverse: np.ndarray = np.eye(len(lower), count, dtype=dtype)
    for rows in blocks(len(lower), _SUBSTITUTED_ROWS):
        start, stop = rows.start, rows.stop
        inverse[rows, :start] -= lower[rows, :start].astype(dtype) @ inverse[:start, :start]
        inverse[rows, :stop] = np.linalg.inv(lower[rows, rows]).astype(dtype) @ inverse[rows, :stop]
    return inverse
