"""Mean patterns with their noise, and their distances in regions and in searchlights.

The noise covariance of a set of voxels is that of the residuals, shrunk towards its diagonal. Once
each voxel is divided by its noise's SD, that is R = λI + (1 − λ)UᵀU, where U holds the residuals
with columns of length 1.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from glmfmri.errors import InputError
from glmfmri.parallel import Progress, blocks, map_threads, no_progress
from glmfmri.similarity.distances import Pairs

_LEAST_SHRINKAGE = 1e-4  # keeps R invertible when voxels are copies of each other
_VALUES_AT_ONCE = 2**20


def shrinkage(fourth: np.ndarray, squares: np.ndarray, volumes: int, dof: int) -> np.ndarray:
    """λ of Schäfer and Strimmer (2005): the correlations' sampling variance over their squares.

    The sums are over pairs of different voxels: `fourth` of Σₜ uᵢₜ²uⱼₜ², and `squares` of rᵢⱼ².
    For unrelated voxels their ratio is about `dof` / `volumes`, and so λ is about 1.
    """
    ratio = dof * fourth / np.maximum(squares, 1e-12)
    return np.clip(volumes / dof**2 * (ratio - 1), _LEAST_SHRINKAGE, 1)


@dataclass(frozen=True, eq=False, repr=False)
class ScaledPatterns:
    pairs: Pairs
    means: np.ndarray
    """(runs, conditions, voxels), in units of each voxel's noise if that is known. For correlation
    it is the estimates themselves, (1, estimates, voxels)."""
    residuals: np.ndarray | None = None
    """Uᵀ, (voxels, volumes). Without it, voxels count as independent."""
    dof: int = 0
    scale: np.ndarray | float = 1.0
    """(voxels,): from the estimates' unit to that of `means`."""

    @classmethod
    def of(
        cls, pairs: Pairs, means: np.ndarray, noise: np.ndarray | None, dof: int, is_full: bool
    ) -> tuple["ScaledPatterns", np.ndarray]:
        """`means` over their noise in the voxels that every run has, and a mask of those voxels.

        The `noise` (voxels, volumes) is overwritten. Its covariances count only if `is_full`.
        """
        squares = 1 if noise is None else np.einsum("vt,vt->v", noise, noise, dtype=np.float64)
        if not (is_whole := np.isfinite(means).all(axis=(0, 1)) & (squares > 0)).any():
            raise InputError(
                "No voxel has an estimate in every pattern. Check the mask and the regions, and "
                "mark patterns with no estimate as false in a column 'usable'."
            )
        means = means[..., is_whole]
        if noise is None:
            return cls(pairs, means), is_whole
        length = np.sqrt(squares)[is_whole].astype(np.float32)
        means *= (scale := np.sqrt(dof) / length)
        noise = noise if is_whole.all() else noise[is_whole]
        noise /= length[:, None]
        return cls(pairs, means, noise if is_full else None, dof, scale), is_whole

    def with_estimates(self, estimates: np.ndarray) -> "ScaledPatterns":
        """Other `estimates` (patterns, voxels) of the same trials, over the same noise."""
        return replace(self, means=self.pairs.compared(estimates) * self.scale)

    def in_region(self, voxels: np.ndarray) -> tuple[np.ndarray, float]:
        """The distances in a set of voxels of any size, and its λ.

        They are (1 + splits, pairs): those of all runs, and then across each split of the runs.
        """
        if not len(voxels):
            return np.full((1 + self.pairs.splits, len(self.pairs.is_measured)), np.nan), np.nan
        patterns = self.means[None, :, :, voxels].astype(np.float64)
        if self.pairs.distance == "correlation":
            return self.pairs.correlation(patterns[0], np.ones((1, len(voxels)), bool)), np.nan
        solved, shrunk = (patterns, np.nan)
        if self.residuals is not None:
            solved, shrunk = self._solve_region(patterns.reshape(-1, len(voxels)), voxels)
        distances = self.pairs.crossnobis(patterns, solved.reshape(patterns.shape))
        return distances[:, 0] / len(voxels), shrunk

    def in_spheres(
        self,
        spheres: np.ndarray,
        keep: Callable[[np.ndarray, np.ndarray], None],
        progress: Progress = no_progress,
    ) -> None:
        """Call `keep` with some centres and their distances, until all are done.

        The distances are (1 + splits, centres, pairs), as in `in_region`.
        `spheres` has a row of voxels for each voxel, filled up with the number of voxels.
        """
        runs, conditions, count = self.means.shape

        def measure(centres: np.ndarray) -> None:
            inside = spheres[centres] < count
            members = np.where(inside, spheres[centres], centres[:, None])
            union, places = np.unique(members, return_inverse=True)
            near = self.means[:, :, union].astype(np.float64)
            patterns = np.moveaxis(near.take(places, axis=2) * inside, 2, 0)
            if self.pairs.distance == "correlation":
                keep(centres, self.pairs.correlation(patterns[:, 0], inside)[None])
                return
            solved = patterns
            if self.residuals is not None:
                solved = self._solve_spheres(patterns, self.residuals[union], places, inside)
            keep(centres, self.pairs.crossnobis(patterns, solved) / inside.sum(axis=1)[:, None])

        values_per_sphere = runs * conditions * spheres.shape[1]
        products_per_sphere = self.pairs.counts.size * self.pairs.counts.shape[1]
        most = 1 + _VALUES_AT_ONCE // max(values_per_sphere, products_per_sphere)
        map_threads(measure, _tiles(spheres, most), progress, "Searchlight")

    def _solve_spheres(
        self, patterns: np.ndarray, residuals: np.ndarray, places: np.ndarray, inside: np.ndarray
    ) -> np.ndarray:
        """Neighbouring spheres overlap, so one product of their union gives all their R."""
        correlations, squared = residuals @ residuals.T, np.square(residuals)
        np.fill_diagonal(correlations, 0)
        members = np.zeros((len(places), len(residuals)), np.float32)
        members[np.nonzero(inside)[0], places[inside]] = 1
        fourth = np.square(members @ squared).sum(axis=1) - members @ np.vecdot(squared, squared)
        squares = np.vecdot(members @ np.square(correlations), members)
        shrunk = shrinkage(fourth, squares, residuals.shape[1], self.dof)
        solved = np.zeros(patterns.shape)
        for k, size in enumerate(inside.sum(axis=1)):
            in_sphere = places[k, :size]
            matrix = correlations[in_sphere].take(in_sphere, axis=1) * np.float64(1 - shrunk[k])
            np.fill_diagonal(matrix, 1)
            rows = patterns[k, :, :, :size].reshape(-1, size)
            # LAPACK is called directly, as checks would take longer than so small a solution.
            _, columns, failed = linalg.lapack.dposv(matrix.T, rows.T, lower=1, overwrite_a=1)
            solved[k, :, :, :size] = np.nan if failed else columns.T.reshape(*solved.shape[1:3], -1)
        return solved

    def _solve_region(self, rows: np.ndarray, voxels: np.ndarray) -> tuple[np.ndarray, float]:
        """R⁻¹ times each row, and λ. With more voxels than volumes, by Woodbury's identity."""
        residuals = self.residuals
        assert residuals is not None
        volumes = residuals.shape[1]
        is_wide = len(voxels) > volumes

        def pieces() -> Iterator[tuple[slice, np.ndarray]]:
            for block in blocks(len(voxels), 4096 if is_wide else volumes):
                yield block, residuals[voxels[block]].astype(np.float64)

        gram = np.zeros(2 * (min(len(voxels), volumes),))
        energy, own_fourth, loadings = np.zeros(volumes), 0.0, np.zeros((len(rows), volumes))
        for block, piece in pieces():
            gram += piece.T @ piece if is_wide else piece @ piece.T
            loadings += rows[:, block] @ piece
            piece *= piece
            energy += piece.sum(axis=0)
            own_fourth += np.vdot(piece, piece)
        squares = np.vdot(gram, gram) - len(voxels)
        shrunk = float(shrinkage(energy @ energy - own_fourth, squares, volumes, self.dof))
        factor = linalg.cho_factor((1 - shrunk) * gram + shrunk * np.eye(len(gram)))
        if not is_wide:
            return linalg.cho_solve(factor, rows.T).T, shrunk
        shared = (1 - shrunk) * linalg.cho_solve(factor, loadings.T).T
        return (rows - np.hstack([shared @ piece.T for _, piece in pieces()])) / shrunk, shrunk


def _tiles(spheres: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """All centres, in groups of at most `most` that lie close together."""
    is_left = np.append(np.ones(len(spheres), bool), False)
    for centre in range(len(spheres)):
        while is_left[centre]:
            # The sphere of the last neighbour lies ahead, where few centres have been taken.
            ahead = spheres[centre][is_left[spheres[centre]]]
            near = np.union1d(ahead, spheres[ahead[-1]])
            tile = near[is_left[near]][:most]
            is_left[tile] = False
            yield tile
