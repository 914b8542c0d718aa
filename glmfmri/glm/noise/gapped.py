"""A whitened design with many censored volumes, whose spikes are never multiplied out.

A product with all the spikes is one fast transform, and their products with one another are a
look-up. That makes hundreds of them cost about as much as the rest of the design.
"""

from functools import cached_property

import numpy as np

from glmfmri.glm.noise.spectral import Bands, SpikedBasis, WhitenedDesign
from glmfmri.parallel import blocks, map_threads

# With fewer, plain matrix products are as quick as the transforms.
_MANY_GAPS = 150
# The normal equations lose as many digits as the spectrum spans, which a filter can make too many.
_WIDEST_SPECTRUM = 1e5
# So that the temporaries of the transforms stay in cache.
_COLUMNS_AT_ONCE = 128


def whitened_design(basis: SpikedBasis, bands: Bands, spectrum: np.ndarray) -> WhitenedDesign:
    """`basis` whitened by `spectrum` (frequencies,), in whichever form is the quicker."""
    is_moderate = spectrum.max() < _WIDEST_SPECTRUM * spectrum.min()
    if len(basis.gaps) >= _MANY_GAPS and basis.modes.is_even and is_moderate:
        return GappedDesign(basis, bands, spectrum)
    return WhitenedDesign(basis.matrix, bands, spectrum)


def whitened_span(basis: SpikedBasis, spectrum: np.ndarray) -> np.ndarray:
    """An orthonormal basis (frequencies, columns) of `basis` whitened by `spectrum`, in float32."""
    one_band = Bands(np.zeros(len(spectrum)), np.array([0, len(spectrum)]), np.zeros(1))
    return whitened_design(basis, one_band, spectrum).single_precision


class GappedDesign(WhitenedDesign):
    """With B the basis and S the spectrum, BᵀS⁻¹B = RᵀR, and Q = S^(−½)·B·R⁻¹ is orthonormal."""

    def __init__(self, basis: SpikedBasis, bands: Bands, spectrum: np.ndarray) -> None:
        # Ordinary runs never come here, and are spared this import.
        from scipy import linalg

        self._linalg = linalg
        self.bands, self.spectrum, self._basis = bands, spectrum, basis
        self._root = (spectrum[:, None] ** -0.5).astype(np.float32)
        self.triangle = self._factor(1 / spectrum)
        self.to_coefficients = linalg.lapack.dtrtri(self.triangle)[0]
        self._to_coefficients = self.to_coefficients.astype(np.float32)

    def _factor(self, weights: np.ndarray) -> np.ndarray:
        """R, with RᵀR = Bᵀ·diag(`weights`)·B. The transpose is in LAPACK's order, so no copy."""
        gram = self._basis.gram(weights).T
        return self._linalg.cholesky(gram, overwrite_a=True, check_finite=False)

    @cached_property
    def orthonormal(self) -> np.ndarray:  # type: ignore[override]
        columns = self._basis.times(self.to_coefficients)
        columns *= self.spectrum[:, None] ** -0.5
        return columns

    @cached_property
    def single_precision(self) -> np.ndarray:
        parts = [self._to_coefficients[:, b] for b in blocks(len(self.triangle), _COLUMNS_AT_ONCE)]
        return np.hstack(map_threads(self._expand_coefficients, parts))

    @property
    def for_sums(self) -> np.ndarray:
        return self.single_precision

    def whiten(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = [residuals[:, block] for block in blocks(residuals.shape[1], _COLUMNS_AT_ONCE)]
        whitened, loadings = zip(*map_threads(super().whiten, parts), strict=True)
        return np.hstack(whitened), np.hstack(loadings)

    def project(self, whitened: np.ndarray) -> np.ndarray:
        return self._to_coefficients.T @ self._basis.transposed_times(whitened * self._root)

    def _expand(self, loadings: np.ndarray) -> np.ndarray:
        return self._expand_coefficients(self._to_coefficients @ loadings)

    def _expand_coefficients(self, coefficients: np.ndarray) -> np.ndarray:
        columns = self._basis.times(coefficients)
        columns *= self._root
        return columns

    def reweighted(self, weights: np.ndarray) -> np.ndarray:
        return GappedDesign(self._basis, self.bands, self.spectrum / weights).orthonormal

    def readout(self, weights: np.ndarray, rank: int) -> np.ndarray:
        factor = self._factor(weights / self.spectrum)
        first = np.eye(len(factor), rank)
        inverse = self._linalg.cho_solve((factor, False), first, check_finite=False)
        return (self.triangle @ inverse).T
