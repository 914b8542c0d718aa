"""What a subject's runs tell one another about each voxel's spectrum.

A voxel's log spectrum departs from its run's by a lasting part u, which every run repeats, and a
passing part e. The departure that one run shows, before any prior pulls it in, is

    x = T·u + e + sampling error,    u ~ N(0, U),    e ~ N(0, E)

where T takes shapes that all runs have in common to the run's own. U and each run's E are learnt
from the voxels, so runs that have little in common borrow little. The level is never shared.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from glmfmri.glm.noise.hierarchy import SLOPE_SD, SpectrumError, SpectrumPrior, smooth_shapes
from glmfmri.glm.noise.pooled import LEVEL_VARIANCE, generic_covariance
from glmfmri.glm.noise.sample import MANY_VOXELS
from glmfmri.glm.noise.spectral import MOST_BANDS
from glmfmri.parallel import blocks, map_threads

# Expectation–maximisation starts from a generous prior, and stopping early leaves some of it.
_ROUNDS = 50
# The prior chance that a voxel's noise in one run is unlike its others, as after a movement.
_UNLIKE_CHANCE = 0.05


@dataclass(frozen=True)
class _Run:
    """One run's terms in the model above. Matrices have a row for each of the run's shapes."""

    prior: SpectrumPrior
    from_common: np.ndarray
    """T."""
    sampling: np.ndarray
    passing: np.ndarray
    """E, apart from the level."""

    @cached_property
    def precision(self) -> np.ndarray:
        """The inverse covariance of x, given u."""
        level = LEVEL_VARIANCE * np.outer(self.prior.flat, self.prior.flat)
        return np.linalg.inv(self.passing + level + self.sampling)

    @cached_property
    def borrowed(self) -> np.ndarray:
        """The part of x − T·u that is put down to sampling error."""
        return self.sampling @ self.precision

    @cached_property
    def retained(self) -> np.ndarray:
        """The rest of x − T·u, which is the estimate of e."""
        return np.eye(len(self.sampling)) - self.borrowed

    def chance_unlike(self, departure: np.ndarray) -> np.ndarray:
        """(voxels,) from x − T·u: the probability that e is as free as in a run fitted alone."""
        wide = replace(self, passing=self.passing + self.prior.covariance).precision
        log_odds = np.einsum("sv,sv->v", (self.precision - wide) @ departure, departure)
        log_odds += np.linalg.slogdet(wide)[1] - np.linalg.slogdet(self.precision)[1]
        return special.expit(log_odds / 2 + special.logit(_UNLIKE_CHANCE))


class SharedSpectra:
    """The model, learnt from each run's `unshrunk` coefficients (shapes, voxels) in `voxels`."""

    def __init__(
        self, priors: Sequence[SpectrumPrior], unshrunk: Sequence[np.ndarray], voxels: np.ndarray
    ) -> None:
        self._unshrunk, self._voxels = unshrunk, voxels
        centres = [prior.design.bands.centres for prior in priors]
        grid = np.linspace(min(map(min, centres)), max(map(max, centres)), MOST_BANDS)
        shapes = smooth_shapes(generic_covariance(grid))
        generic = shapes.T @ generic_covariance(grid) @ shapes
        self._runs = [_first_guess(prior, grid, shapes, generic) for prior in priors]
        self._lasting = generic / 4
        sample = _condensed(self._departures(voxels[:: 1 + (len(voxels) - 1) // MANY_VOXELS]))
        for _ in range(_ROUNDS):
            self._learn(sample)

        # As in one run, the prior is widened for the sake of unusual voxels; the less so, the more
        # runs have shown it. Voxels that are worth few independent series borrow little.
        slope = SLOPE_SD * shapes.T @ (grid - grid.mean())
        self._lasting = (1 + 1 / len(priors)) * self._lasting + np.outer(slope, slope)
        self._runs = [
            replace(run, passing=run.passing + (1 - run.prior.trust) * run.prior.covariance)
            for run in self._runs
        ]

    def applied_to(
        self, priors: Sequence[SpectrumPrior], unshrunk: Sequence[np.ndarray], voxels: np.ndarray
    ) -> "SharedSpectra":
        """The same U and E, for other fits of the same runs with the same shapes."""
        other = copy(self)
        vars(other).pop("_posteriors", None)
        other._unshrunk, other._voxels = unshrunk, voxels
        other._runs = [
            replace(run, prior=prior, sampling=np.linalg.inv(prior.information))
            for run, prior in zip(self._runs, priors, strict=True)
        ]
        return other

    def _departures(self, voxels: np.ndarray) -> list[np.ndarray]:
        """x of each run, (shapes, voxels)."""
        return [
            values[:, voxels] - run.prior.mean[:, None]
            for run, values in zip(self._runs, self._unshrunk, strict=True)
        ]

    def _lasting_error(self) -> np.ndarray:
        """The posterior covariance of u."""
        seen = sum(run.from_common.T @ run.precision @ run.from_common for run in self._runs)
        return np.linalg.solve(np.eye(len(self._lasting)) + self._lasting @ seen, self._lasting)

    def _lasting_part(self, departures: Sequence[np.ndarray], error: np.ndarray) -> np.ndarray:
        """The posterior mean of u, (common shapes, voxels)."""
        pairs = zip(self._runs, departures, strict=True)
        return error @ sum(run.from_common.T @ run.precision @ x for run, x in pairs)

    def _learn(self, sample: Sequence[np.ndarray]) -> None:
        """One round of expectation–maximisation for U and every E, on `_condensed` departures."""
        error = self._lasting_error()
        lasting = self._lasting_part(sample, error)
        self._lasting = lasting @ lasting.T + error
        for index, (run, x) in enumerate(zip(self._runs, sample, strict=True)):
            passing, mistaken = (
                run.retained @ (x - run.from_common @ lasting),
                run.retained @ run.from_common,
            )
            spread = (
                passing @ passing.T + run.retained @ run.sampling + mistaken @ error @ mistaken.T
            )
            spread = run.prior.without_level(run.prior.without_level(spread).T)
            self._runs[index] = replace(run, passing=spread)

    def errors(self) -> list[SpectrumError]:
        """The uncertainty that remains in each run's `coefficients`."""
        return [
            SpectrumError(covariance + run.prior.inherited_error(run.retained), lasting)
            for run, (covariance, lasting) in zip(self._runs, self._posteriors, strict=True)
        ]

    @cached_property
    def _posteriors(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each run, the posterior covariance of T·u + e, and the part that comes from u."""
        error, posteriors = self._lasting_error(), []
        for run in self._runs:
            loading = run.borrowed @ run.from_common
            lasting = loading @ error @ loading.T
            posteriors.append((run.retained @ run.sampling + lasting, lasting))
        return posteriors

    def coefficients(self, alone: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each run's coefficients (shapes, all voxels).

        Those of `alone` stay outside `voxels`, and where the run is clearly unlike the others.
        """
        error, shared = self._lasting_error(), [values.copy() for values in alone]
        centres = [
            run.prior.mean + _log_bias(run.prior, covariance)
            for run, (covariance, _) in zip(self._runs, self._posteriors, strict=True)
        ]

        def update(block: slice) -> None:
            voxels = self._voxels[block]
            departures = self._departures(voxels)
            lasting = self._lasting_part(departures, error)
            for run, x, centre, result in zip(self._runs, departures, centres, shared, strict=True):
                passing = x - run.from_common @ lasting
                change = centre[:, None] + x - run.borrowed @ passing - result[:, voxels]
                result[:, voxels] += (1 - run.chance_unlike(passing)) * change

        map_threads(update, blocks(len(self._voxels), 4096))
        return shared


def _first_guess(
    prior: SpectrumPrior, grid: np.ndarray, shapes: np.ndarray, generic: np.ndarray
) -> _Run:
    """`shapes` (grid, shapes) are common to all runs, and `generic` is their generic prior."""
    at_bands = [np.interp(prior.design.bands.centres, grid, shape) for shape in shapes.T]
    from_common = prior.shapes.T @ np.transpose(at_bands)
    passing = prior.population / 2 + from_common @ generic @ from_common.T / 50
    return _Run(prior, from_common, np.linalg.inv(prior.information), passing)


def _condensed(departures: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A few columns for each run, whose sums of products are the voxels' mean products."""
    stacked = np.vstack(departures)
    root = np.transpose(np.linalg.qr(stacked.T, mode="r")) / np.sqrt(stacked.shape[1])
    return np.split(root, np.cumsum([len(x) for x in departures])[:-1])


def _log_bias(prior: SpectrumPrior, shared_error: np.ndarray) -> np.ndarray:
    """What to add to the coefficients, now that their error has shrunk to `shared_error`.

    The log of an unbiased variance is low by half its own variance. A t test allows for that, but
    only as far as its degrees of freedom say, and averaging over runs does not lessen it.
    """
    gained = prior.shrinkage @ prior.covariance - shared_error
    return prior.shapes.T @ np.einsum("bi,ij,bj->b", prior.shapes, gained, prior.shapes) / 2
