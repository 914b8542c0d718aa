"""The design in terms of the run's modes, where whitening is a weight on each frequency."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from glmfmri.glm.factorise import Factorisation, Projection
from glmfmri.glm.noise.modes import COSINES, Modes
from glmfmri.parallel import blocks, map_threads

MOST_BANDS = 32
# Bands are equally wide in log(f + BEND_HZ): narrow where BOLD spectra are steep and tasks live.
BEND_HZ = 0.02
_LEAST_BAND_DOF = 1.5
_BLOCK_VALUES, _LEAST_BLOCK = 500_000, 128
_WORK_PER_THREAD = 10**8


def series_blocks(volumes: int, count: int) -> list[slice]:
    """Blocks of `count` series that stay in cache, yet are wide enough for quick products."""
    return blocks(count, max(_LEAST_BLOCK, _BLOCK_VALUES // volumes))


def lag_one_cosines(count: int) -> np.ndarray:
    """The lag-1 autocovariance is the mean of the spectrum times these."""
    return np.cos(np.pi * np.arange(count) / count)


@dataclass(frozen=True, eq=False)
class SpikedBasis:
    """B = [`regressors`, a spike for each volume in `gaps`], with a row for each mode.

    A spike removes its volume from generalised least squares exactly, and the gap keeps its length.
    """

    regressors: np.ndarray
    """(frequencies, any), starting with the design's orthonormal basis."""
    gaps: np.ndarray
    modes: Modes = COSINES

    @staticmethod
    def of(factors: Factorisation) -> "SpikedBasis":
        modes = factors.modes
        return SpikedBasis(modes.transform(factors.basis), np.flatnonzero(~factors.kept), modes)

    def with_regressors(self, regressors: np.ndarray) -> "SpikedBasis":
        return replace(self, regressors=np.hstack([self.regressors, regressors]))

    def with_gaps(self, volumes: ArrayLike) -> "SpikedBasis":
        return replace(self, gaps=np.concatenate([self.gaps, np.asarray(volumes, dtype=int)]))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.regressors), self.regressors.shape[1] + len(self.gaps)

    @cached_property
    def matrix(self) -> np.ndarray:
        return with_spikes(self.regressors, self.gaps, self.modes)

    @cached_property
    def leverage(self) -> np.ndarray:
        """(frequencies,): the share of each mode that lies in the span of the basis."""
        others, is_gap = self.orthonormalised.regressors, np.zeros(self.shape[0], dtype=bool)
        is_gap[self.gaps] = True
        return np.einsum("kr,kr->k", others, others) + self.modes.share_in(is_gap)

    @cached_property
    def orthonormalised(self) -> "SpikedBasis":
        """The same span, in orthonormal columns."""
        series = self.modes.inverse(self.regressors)
        series[self.gaps] = 0
        return replace(self, regressors=self.modes.transform(np.linalg.qr(series)[0]))

    def unexplained(self, columns: np.ndarray) -> np.ndarray:
        """What least squares on the basis leaves of `columns` (frequencies, any)."""
        basis = self.orthonormalised
        return columns - basis.times(basis.transposed_times(columns))

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """B @ `coefficients` (columns, any), in their precision."""
        count = self.regressors.shape[1]
        series = np.zeros((len(self.regressors), coefficients.shape[1]), coefficients.dtype)
        series[self.gaps] = coefficients[count:]
        product = self.modes.transform(series)
        if coefficients[:count].any():
            product += self.regressors.astype(product.dtype, copy=False) @ coefficients[:count]
        return product

    def transposed_times(self, columns: np.ndarray) -> np.ndarray:
        """Bᵀ @ `columns` (frequencies, any), in their precision."""
        regressors = self.regressors.astype(columns.dtype, copy=False)
        return np.vstack([regressors.T @ columns, self.modes.inverse(columns)[self.gaps]])

    def lower_gram(self, weights: np.ndarray) -> np.ndarray:
        """Bᵀ·diag(`weights`)·B, which is only filled in on and below its diagonal."""
        left = self.transposed_times(weights[:, None] * self.regressors)
        count, gaps, gram = left.shape[1], self.gaps, np.zeros((len(left), len(left)))
        gram[:, :count], of_gaps = left, gram[count:, count:]
        for rows in blocks(len(gaps), _LEAST_BLOCK):
            of_gaps[rows, : rows.stop] = self.modes.between_volumes(
                weights, gaps[rows, None], gaps[: rows.stop]
            )
        return gram


def with_spikes(basis: np.ndarray, volumes: ArrayLike, modes: Modes = COSINES) -> np.ndarray:
    """Add a column for each of these volumes to `basis` (frequencies, columns)."""
    spikes = np.arange(len(basis))[:, None] == np.asarray(volumes)
    return np.hstack([basis, modes.transform(spikes.astype(np.float64))])


def spectral_residuals(factors: Factorisation, projection: Projection) -> np.ndarray:
    """Least-squares residuals of unit variance, (frequencies, voxels) in float32."""
    scale = np.sqrt(factors.dof / projection.residual_ss)
    residuals = np.empty(projection.series.shape, np.float32)
    np.multiply(projection.series, scale, out=residuals, casting="same_kind")
    # Single precision errs here by about as much as the stored series have been rounded.
    coordinates = (projection.coordinates * scale).astype(np.float32)
    residuals -= factors.basis.astype(np.float32) @ coordinates
    return factors.modes.transform(residuals)


@dataclass(frozen=True)
class Bands:
    """Runs of neighbouring frequencies. Those from `edges[-1]` on hold no usable data."""

    frequencies: np.ndarray
    """(volumes,) in Hz."""
    edges: np.ndarray
    """(bands + 1,) indices."""
    centres: np.ndarray
    """(bands,) in log(f + BEND_HZ)."""
    is_high_passed: bool = False
    """Whether the lowest bands lie on the shoulder of a filter."""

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


def make_bands(basis: SpikedBasis, tr: float, stop: int | None = None) -> Bands:
    """Bands below index `stop`, each with some degrees of freedom that `basis` leaves free."""
    frequencies = basis.modes.frequencies(basis.shape[0], tr)
    position = np.log(frequencies[:stop] + BEND_HZ)
    free = np.clip(1 - basis.leverage, 1e-12, None)[:stop]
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

    @cached_property
    def single_precision(self) -> np.ndarray:
        """`orthonormal` in float32."""
        return self.orthonormal.astype(np.float32)

    @property
    def for_sums(self) -> np.ndarray:
        """`orthonormal`, in whichever precision suits sums of its squares and products."""
        return self.orthonormal

    @cached_property
    def to_coefficients(self) -> np.ndarray:
        """From loadings on `orthonormal` to the coefficients of the basis."""
        return np.linalg.inv(self.triangle)

    def whiten(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whitened residuals (frequencies, voxels), and what was projected out to leave them."""
        whitened = residuals * self._root
        loadings = self.project(whitened)
        whitened -= self._expand(loadings, whitened)
        return whitened, loadings

    def leaves(self, residuals: np.ndarray) -> np.ndarray:
        """The whitened residuals of `whiten` alone."""
        return self.whiten(residuals)[0]

    def project(self, whitened: np.ndarray) -> np.ndarray:
        return self.single_precision.T @ whitened

    def _expand(self, loadings: np.ndarray, like: np.ndarray) -> np.ndarray:
        """Q @ `loadings`, laid out in memory as `like` is."""
        return np.matmul(self.single_precision, loadings, out=np.empty_like(like))

    def combinations(self, loadings: np.ndarray) -> np.ndarray:
        """`loadings` (any, columns) @ Qᵀ, in float64."""
        return loadings @ self.orthonormal.T

    def reweighted(self, weights: np.ndarray) -> np.ndarray:
        """An orthonormal basis of W^½·Q, for Q = `orthonormal` and W = diag(`weights`)."""
        weighted = self.orthonormal * np.sqrt(weights)[:, None]
        return weighted @ np.linalg.inv(np.linalg.cholesky(weighted.T @ weighted)).T

    def readout(self, weights: np.ndarray, rank: int) -> np.ndarray:
        """(rank, columns): from QᵀWy to the first `rank` coefficients of the fit weighted by W."""
        weighted = self.orthonormal * np.sqrt(weights)[:, None]
        return np.linalg.solve(weighted.T @ weighted, self.to_coefficients[:rank].T).T

    def shares_of_work(self, count: int) -> list[slice]:
        """`count` jobs that each cost about columns³, in groups that are worth a thread.

        Only designs with hundreds of columns, as from censoring, have more than one group.
        """
        return blocks(count, 1 + _WORK_PER_THREAD // len(self.triangle) ** 3)

    def band_power(self, whitened: np.ndarray) -> np.ndarray:
        """The sum of squares of `whitened` in each frequency band, (bands, voxels)."""
        power = np.empty((len(self.bands), whitened.shape[1]), whitened.dtype)
        for (start, stop), row in zip(pairwise(self.bands.edges.tolist()), power, strict=True):
            np.einsum("kv,kv->v", whitened[start:stop], whitened[start:stop], out=row)
        return power

    @cached_property
    def free(self) -> np.ndarray:
        """(frequencies,): the share of each that the design leaves to the residuals, diag(R)."""
        return 1 - np.vecdot(self.for_sums, self.for_sums).astype(float)

    @cached_property
    def band_dof(self) -> np.ndarray:
        """Expected band power of noise that has this spectrum."""
        return np.maximum(self.bands.membership @ self.free, 1e-6)

    @cached_property
    def leakage(self) -> np.ndarray:
        """K (bands, bands): noise whose spectrum is r times this one has band power K @ r.

        K holds the block sums of R∘R, for the residual-forming matrix R = I − QQᵀ. This is how the
        noise estimate allows for what the design removes; ½K is also the REML information.
        """
        parts = np.split(self.for_sums, self.bands.edges[1:])[:-1]
        grams = np.empty((len(parts), *self.triangle.shape), self.for_sums.dtype)

        def fill(bands: slice) -> None:
            for part, gram in zip(parts[bands], grams[bands], strict=True):
                np.matmul(part.T, part, out=gram)

        map_threads(fill, self.shares_of_work(len(parts)))
        diagonal = np.diff(self.bands.edges) - 2 * np.einsum("brr->b", grams, dtype=float)
        by_row = grams.swapaxes(0, 1)
        return np.maximum((by_row @ by_row.mT).sum(axis=0, dtype=float) + np.diag(diagonal), 1e-9)
