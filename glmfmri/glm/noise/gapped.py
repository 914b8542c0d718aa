"""A whitened design with many censored volumes, whose spikes are never multiplied out.

A product with all the spikes is one fast transform, and their products with one another are a
look-up. That makes hundreds of them cost about as much as the rest of the design.
"""

from functools import cached_property

import numpy as np

from glmfmri.glm.noise.spectral import Bands, SpikedBasis, WhitenedDesign

# With fewer, plain matrix products are as quick as the transforms.
_MANY_GAPS = 150
# The normal equations lose as many digits as the spectrum spans, which a filter can make too many.
_WIDEST_SPECTRUM = 1e5


def whitened_design(basis: SpikedBasis, bands: Bands, spectrum: np.ndarray) -> WhitenedDesign:
    """`basis` whitened by `spectrum` (frequencies,), in whichever form is the quicker."""
    is_moderate = spectrum.max() < _WIDEST_SPECTRUM * spectrum.min()
    if len(basis.gaps) >= _MANY_GAPS and basis.modes.is_even and is_moderate:
        return GappedDesign(basis, bands, spectrum)
    return WhitenedDesign(basis.matrix, bands, spectrum)


class GappedDesign(WhitenedDesign):
    """With B the basis and S the spectrum, BᵀS⁻¹B = RᵀR, and Q = S^(−½)·B·R⁻¹ is orthonormal."""

    def __init__(self, basis: SpikedBasis, bands: Bands, spectrum: np.ndarray) -> None:
        # Ordinary runs never come here, and are spared this import.
        from scipy import linalg

        self._linalg = linalg
        self.bands, self.spectrum, self._basis = bands, spectrum, basis
        self._root = (spectrum[:, None] ** -0.5).astype(np.float32)
        self.triangle = linalg.cholesky(basis.gram(1 / spectrum), check_finite=False)
        self.to_coefficients = linalg.lapack.dtrtri(self.triangle)[0]
        self._to_coefficients = self.to_coefficients.astype(np.float32)

    @cached_property
    def orthonormal(self) -> np.ndarray:  # type: ignore[override]
        columns = self._basis.times(self.to_coefficients)
        columns *= self.spectrum[:, None] ** -0.5
        return columns

    def project(self, whitened: np.ndarray) -> np.ndarray:
        return self._to_coefficients.T @ self._basis.transposed_times(whitened * self._root)

    def _expand(self, loadings: np.ndarray) -> np.ndarray:
        columns = self._basis.times(self._to_coefficients @ loadings)
        columns *= self._root
        return columns

    def reweighted(self, weights: np.ndarray) -> np.ndarray:
        return GappedDesign(self._basis, self.bands, self.spectrum / weights).orthonormal

    def readout(self, weights: np.ndarray, rank: int) -> np.ndarray:
        gram = self._basis.gram(weights / self.spectrum)
        factor = self._linalg.cho_factor(gram, check_finite=False)
        inverse = self._linalg.cho_solve(factor, np.eye(len(gram), rank), check_finite=False)
        return (self.triangle @ inverse).T
