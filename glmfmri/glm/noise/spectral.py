"""The design in the cosine basis, where whitening is a weight on each frequency."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from glmfmri.glm.factorise import Factorisation, Projection

MOST_BANDS = 32
# Bands are equally wide in log(f + BEND_HZ): narrow where BOLD spectra are steep and tasks live.
BEND_HZ = 0.02
_LEAST_BAND_DOF = 1.5


def cosine_transform(series: np.ndarray) -> np.ndarray:
    """The orthonormal DCT-II down the rows. Row k is the frequency k / (2·volumes·TR)."""
    return fft.dct(series, axis=0, norm="ortho")


def inverse_cosine_transform(coefficients: np.ndarray) -> np.ndarray:
    return fft.idct(coefficients, axis=0, norm="ortho")


def lag_one_cosines(count: int) -> np.ndarray:
    """The lag-1 autocovariance is the mean of the spectrum times these."""
    return np.cos(np.pi * np.arange(count) / count)


def spectral_basis(factors: Factorisation) -> np.ndarray:
    """The design's basis, then a spike for each censored volume: (frequencies, rank + censored)."""
    return with_spikes(cosine_transform(factors.basis), np.flatnonzero(~factors.kept))


def with_spikes(basis: np.ndarray, volumes: ArrayLike) -> np.ndarray:
    """Add a column for each of these volumes to `basis` (frequencies, columns).

    A spike removes its volume from generalised least squares exactly, and the gap keeps its length.
    """
    spikes = np.arange(len(basis))[:, None] == np.asarray(volumes)
    return np.hstack([basis, cosine_transform(spikes.astype(np.float64))])


def spectral_residuals(factors: Factorisation, projection: Projection) -> np.ndarray:
    """Least-squares residuals of unit variance, in the cosine basis and float32."""
    residuals = factors.basis @ projection.coordinates
    np.subtract(projection.series, residuals, out=residuals)
    residuals *= np.sqrt(factors.dof / projection.residual_ss)
    return fft.dct(residuals.astype(np.float32), axis=0, norm="ortho", overwrite_x=True)


@dataclass(frozen=True)
class Bands:
    """Runs of neighbouring frequencies. Those from `edges[-1]` on hold no usable data."""

    frequencies: np.ndarray
    """(volumes,) in Hz."""
    edges: np.ndarray
    """(bands + 1,) indices."""
    centres: np.ndarray
    """(bands,) in log(f + BEND_HZ)."""

    def __len__(self) -> int:
        return len(self.centres)

    @cached_property
    def membership(self) -> np.ndarray:
        """(bands, volumes) of zeros and ones: a product with it sums over each band."""
        index = np.arange(len(self.frequencies))
        inside = (index >= self.edges[:-1, None]) & (index < self.edges[1:, None])
        return inside.astype(np.float32)

    @cached_property
    def nearest(self) -> np.ndarray:
        """(volumes,) the band of each frequency; the last band stands for the unusable ones."""
        return np.searchsorted(self.edges[1:-1], np.arange(len(self.frequencies)), side="right")

    def interpolate(self, values: np.ndarray) -> np.ndarray:
        """One value per band to one per frequency."""
        return np.interp(np.log(self.frequencies + BEND_HZ), self.centres, values)


def make_bands(basis: np.ndarray, tr: float, stop: int | None = None) -> Bands:
    """Bands below index `stop`, each with some degrees of freedom that `basis` leaves free."""
    frequencies = np.arange(len(basis)) / (2 * len(basis) * tr)
    position = np.log(frequencies[:stop] + BEND_HZ)
    free = np.clip(1 - np.sum(np.linalg.qr(basis)[0] ** 2, axis=1), 1e-12, None)[:stop]
    dof_below = np.concatenate([[0], np.cumsum(free)])
    lowest = position[np.argmax(dof_below[1:] > 0.25)]
    edges = [0]
    for edge in np.searchsorted(position, np.linspace(lowest, position[-1], MOST_BANDS + 1)[1:-1]):
        before, after = dof_below[edge] - dof_below[edges[-1]], dof_below[-1] - dof_below[edge]
        if min(before, after) >= _LEAST_BAND_DOF:
            edges.append(int(edge))
    centres = np.add.reduceat(free * position, edges) / np.add.reduceat(free, edges)
    return Bands(frequencies, np.array([*edges, len(position)]), centres)


class WhitenedDesign:
    """The design whitened by one spectrum, which all voxels of a run share as a first guess."""

    def __init__(self, basis: np.ndarray, bands: Bands, spectrum: np.ndarray) -> None:
        self.bands = bands
        self.spectrum = spectrum
        root = spectrum[:, None] ** -0.5
        # basis / √spectrum = orthonormal @ triangle
        self.orthonormal, self.triangle = np.linalg.qr(basis * root)
        self._root = root.astype(np.float32)
        self._orthonormal = self.orthonormal.astype(np.float32)

    def whiten(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whitened residuals (frequencies, voxels), and what was projected out to leave them."""
        whitened = residuals * self._root
        loadings = self._orthonormal.T @ whitened
        whitened -= self._orthonormal @ loadings
        return whitened, loadings

    def project(self, whitened: np.ndarray) -> np.ndarray:
        return self._orthonormal.T @ whitened

    def band_power(self, whitened: np.ndarray) -> np.ndarray:
        """Sums of squares, (bands, voxels)."""
        return self.bands.membership @ np.square(whitened)

    @cached_property
    def band_dof(self) -> np.ndarray:
        """Expected band power of noise that has this spectrum: the band sums of diag(R)."""
        leverage = np.einsum("kr,kr->k", self.orthonormal, self.orthonormal)
        return np.maximum(self.bands.membership @ (1 - leverage), 1e-6)

    @cached_property
    def leakage(self) -> np.ndarray:
        """K (bands, bands): noise whose spectrum is r times this one has band power K @ r.

        K holds the block sums of R∘R, for the residual-forming matrix R = I − QQᵀ. This is how the
        noise estimate allows for what the design removes; ½K is also the REML information.
        """
        parts = np.split(self.orthonormal, self.bands.edges[1:])[:-1]
        grams = np.array([(part.T @ part).ravel() for part in parts])
        own = np.array([len(part) - 2 * np.sum(part**2) for part in parts])
        return np.maximum(grams @ grams.T + np.diag(own), 1e-9)
