"""Each voxel's log spectrum as a smooth departure from the run's, with a prior learnt from the run.

With P the band power of whitened residuals, the model is

    E[P] = K · exp(Φa),    a ~ N(mean, covariance)

for the leakage matrix K and a few smooth shapes Φ. The information about a is the same in every
voxel, so Fisher scoring is a handful of matrix products for all voxels at once.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmfmri.glm.noise.pooled import Survey, free_trend, generic_covariance, pooled_covariance
from glmfmri.glm.noise.spectral import WhitenedDesign

MOST_SHAPES = 12
# Level and slope are left almost free, so that an unusual voxel is not pulled to the crowd.
SLOPE_SD = 0.6
# The prior is wider than the data ask for. That costs a little power, and keeps p-values right in
# the most autocorrelated voxels and not only on average.
_WIDENING = 2.0
_GENERIC_FLOOR = 0.2
# Late steps are short, which stops the rare voxel that would swing about its optimum.
_STEP_SIZES = (1.0, 1.0, 1.0, 1.0, 1.0, 0.9, 0.7)
_LONGEST_STEP = 1.5


@dataclass(frozen=True)
class SpectrumError:
    """How far a voxel's estimated coefficients are from the true ones: (shapes, shapes) each."""

    covariance: np.ndarray
    lasting: np.ndarray
    """The part of `covariance` that every run of the voxel repeats."""


@dataclass(frozen=True)
class SpectrumPrior:
    """The Gaussian prior on the coefficients of `shapes` (bands, shapes)."""

    design: WhitenedDesign
    shapes: np.ndarray
    mean: np.ndarray
    population: np.ndarray
    """The covariance of the voxels' true coefficients, as far as the run shows it."""
    floor: np.ndarray
    """Freedom that every voxel is given, whatever the others show."""
    mean_error: np.ndarray
    """The sampling covariance of the run's common spectrum."""
    trust: float
    """From 0 to 1: how much the run's voxels can show of how voxels differ."""

    @cached_property
    def covariance(self) -> np.ndarray:
        return self.floor + _WIDENING * self.population

    @cached_property
    def information(self) -> np.ndarray:
        return self.shapes.T @ self.design.leakage @ self.shapes / 2

    @cached_property
    def shrinkage(self) -> np.ndarray:
        """The part of a voxel's true departure from the prior mean that its estimate misses."""
        identity = np.eye(len(self.mean))
        return np.linalg.solve(identity + self.covariance @ self.information, identity)

    @cached_property
    def error(self) -> SpectrumError:
        """Of a voxel's estimate: its posterior's, plus what it inherits of the common error."""
        inherited = self.inherited_error(np.eye(len(self.mean)) - self.shrinkage)
        missed = self.shrinkage @ self.population @ self.shrinkage.T
        return SpectrumError(self.shrinkage @ self.covariance + inherited, missed)

    def inherited_error(self, share: np.ndarray) -> np.ndarray:
        """What is left of `mean_error` in an estimate that takes `share` from the voxel."""
        return self.mean_error - share @ self.mean_error @ share.T

    @cached_property
    def flat(self) -> np.ndarray:
        """The coefficients of a log spectrum of ones."""
        return self.shapes.sum(axis=0)

    def excess(self, power: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Observed over expected band power, less one: (bands, voxels)."""
        ratio = np.exp(self.shapes.astype(np.float32) @ coefficients)
        excess = power / (self.design.leakage.astype(np.float32) @ ratio)
        excess -= 1
        return excess

    @cached_property
    def _push_and_pull(self) -> tuple[np.ndarray, np.ndarray]:
        """A step is the push of the excess, less the pull on the departure from the mean.

        Stepping as if no power leaked between bands understeps, so it cannot diverge.
        """
        score = self.covariance @ self.shapes.T * self.design.band_dof / 2
        pull = np.linalg.inv(np.eye(len(self.mean)) + score @ self.shapes)
        return (pull @ score).astype(np.float32), pull.astype(np.float32)

    def fit(self, power: np.ndarray) -> np.ndarray:
        """The most probable coefficients (shapes, voxels), given band `power` (bands, voxels)."""
        dof = self.design.band_dof
        level = np.maximum(power.sum(axis=0) / np.float32(dof.sum()), np.float32(1e-12))
        power = np.maximum(power / level, np.float32(1e-6) * dof[:, None].astype(np.float32))
        (push, pull), shapes = self._push_and_pull, self.shapes.astype(np.float32)
        coefficients = mean = self.mean[:, None].astype(np.float32)
        for size in _STEP_SIZES:
            step = push @ self.excess(power, coefficients)
            step -= pull @ (coefficients - mean)
            length = np.abs(shapes @ step).max(axis=0)
            step *= size / np.maximum(length / _LONGEST_STEP, 1)
            coefficients = coefficients + step
        return coefficients + self.flat[:, None].astype(np.float32) * np.log(level)

    def unshrunk(self, coefficients: np.ndarray, excess: np.ndarray) -> np.ndarray:
        """The results of `fit`, with the prior's pull undone to first order from their `excess`."""
        # The cap keeps one wild voxel from setting the prior for all.
        return coefficients + self._excess_to_step @ np.minimum(excess, 20)

    @cached_property
    def _excess_to_step(self) -> np.ndarray:
        score = self.shapes.T * self.design.band_dof / 2
        return np.linalg.solve(self.information, score).astype(np.float32)

    def without_level(self, coefficients: np.ndarray) -> np.ndarray:
        """The coefficients of the same spectra, rescaled to a mean log of zero."""
        weights = self.information @ self.flat
        return coefficients - np.outer(self.flat, weights @ coefficients / (weights @ self.flat))


def learn_prior(design: WhitenedDesign, survey: Survey) -> SpectrumPrior:
    """Empirical Bayes on the `survey` of a sample's residuals under `design`.

    Few or strongly correlated voxels say little about how voxels differ, and then the generic
    prior takes over.
    """
    bands, dof = design.bands, design.band_dof
    generic = generic_covariance(bands.centres)
    shapes = smooth_shapes(generic)
    floor = shapes.T @ (free_trend(design, SLOPE_SD) + _GENERIC_FLOOR * generic) @ shapes
    generic = shapes.T @ generic @ shapes / _WIDENING
    worth, power = survey.independent_series, survey.power
    trust = 1 - np.average(1 / worth, weights=dof)

    # The common spectrum is a regression on noisy band means, smoothed by its own prior.
    common = shapes.T @ pooled_covariance(design) @ shapes
    sampling = np.linalg.inv(shapes.T * (worth * dof / 2) @ shapes)
    smoother = np.linalg.solve(common + sampling, common).T
    start = shapes.T @ (bands.membership @ np.log(design.spectrum) / np.diff(bands.edges))

    mean_error = smoother @ sampling @ smoother.T
    prior = SpectrumPrior(design, shapes, np.zeros(len(start)), generic, floor, mean_error, trust)
    for _ in range(5):
        fitted = prior.fit(power)
        estimates = prior.without_level(prior.unshrunk(fitted, prior.excess(power, fitted)))
        centre = estimates.mean(axis=1)
        spread = _spread_beyond_noise(prior.information, estimates - centre[:, None])
        mean = smoother @ (start + centre) - start
        prior = replace(prior, mean=mean, population=trust * spread + (1 - trust) * generic)
    return prior


def smooth_shapes(generic: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the constant and the generic prior's smoothest modes."""
    modes = np.linalg.eigh(generic + 1e6)[1][:, ::-1]
    return modes[:, : min(MOST_SHAPES, (len(generic) + 1) // 2)]


def _spread_beyond_noise(information: np.ndarray, departures: np.ndarray) -> np.ndarray:
    """The covariance of `departures` (shapes, voxels), less what sampling noise explains."""
    root = np.linalg.cholesky(information).T
    standard = root @ departures
    variances, axes = np.linalg.eigh(standard @ standard.T / standard.shape[1])
    # The largest eigenvalue that pure noise gives (Marchenko and Pastur).
    chance = (1 + np.sqrt(len(standard) / standard.shape[1])) ** 2
    axes = np.linalg.solve(root, axes)
    return (axes * np.where(variances > chance, variances - 1, 0)) @ axes.T
