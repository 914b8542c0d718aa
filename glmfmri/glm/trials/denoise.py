"""Noise that voxels share, as a few time courses to put in each run's model.

A component's map is learnt from what a column for every trial leaves, so no response to trials can
make one. Its time course is then read from the whole series of the pool: the voxels that show no
response in all runs together. Nothing here sees a label.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from glmfmri.glm.factorise import project
from glmfmri.glm.trials.estimates import TrialModel
from glmfmri.glm.trials.noise import Whitener
from glmfmri.parallel import serial_blas

# A voxel leaves the pool if it responds beyond this z.
POOL_Z = 3.0
# Later patterns over trials are mostly noise, and leaving their voxels out would keep it in.
_MOST_PATTERNS = 2
# A column in the model adds about as much error as one dimension of a voxel's own noise. It pays
# only if it removes more, so its variance must be twice that of such a dimension (as in AIC).
_LEAST_VARIANCE_RATIO = 2.0
_CHANCE_SDS = 2.0  # on the scale of Tracy and Widom's law, where 1% lies above
_MOST_OF_DOF = 0.25
_LEAST_OWN_SD = 0.2  # as a share of a voxel's whole SD
# A voxel of the pool is part of what is taken from it, by a share of components over voxels.
_VOXELS_PER_COMPONENT = 10


def shared_noise(models: Sequence[TrialModel], samples: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each run's noise components, (volumes, components). There may be none.

    `models` have a column for each trial. `samples` are (volumes, voxels), with the same voxels
    in every run and no baseline.
    """
    with serial_blas():
        runs = {}
        for k, (model, sample) in enumerate(zip(models, samples, strict=True)):
            if whitener := Whitener.learn(model.factors, model.design.tr, sample):
                runs[k] = _WhitenedSample(model, whitener, sample)
        components = [np.empty((len(sample), 0)) for sample in samples]
        if runs:
            pool = _pool(list(runs.values()))
            for k, run in runs.items():
                components[k] = run.time_courses(pool)
    return components


def _pool(runs: Sequence["_WhitenedSample"]) -> np.ndarray:
    """Which voxels do not respond. Shared noise hides responses, so a second look removes it.

    A response that is left in the pool is taken for noise, and so is subtracted from every voxel.
    """

    def combined(scores: Sequence[np.ndarray]) -> np.ndarray:
        return np.sum(scores, axis=0) / np.sqrt(len(runs))

    pool = np.abs(combined([run.common @ run.task for run in runs])) < POOL_Z
    common, varying, along = zip(*(run.second_look(pool) for run in runs), strict=True)
    pool &= (np.abs(combined(common)) < POOL_Z) & (combined(varying) < POOL_Z)
    if len(scores := np.vstack(along)):
        pool &= np.square(scores).sum(axis=0) < special.chdtri(len(scores), special.ndtr(-POOL_Z))
    return pool


class _WhitenedSample:
    """A run's sample, split into the trials' coordinates and the residuals, in units of noise."""

    def __init__(self, model: TrialModel, whitener: Whitener, sample: np.ndarray) -> None:
        ols = project(model.factors, sample)
        theta, residuals = whitener.split(ols)
        self.dof, self.tested = model.factors.dof, ols.tested
        self.sd = np.sqrt(np.square(residuals).sum(axis=0) / self.dof)
        self.sd[~self.tested | (self.sd == 0)] = np.inf
        self.sample, self.kept = sample, model.factors.kept
        self.task = (theta / self.sd).astype(np.float32)
        self.residuals = (residuals / self.sd).astype(np.float32)
        common = whitener.to_whitened @ model.trials.sum(axis=1)
        self.common = common / max(float(np.linalg.norm(common)), np.finfo(float).tiny)

    def weights(self, pool: np.ndarray) -> np.ndarray:
        """(voxels, components): the sums of pool voxels whose residuals are orthonormal."""
        pool = pool & self.tested
        residuals = self.residuals[:, pool]
        vectors, sizes = _components(residuals, self.dof)
        # A voxel with little shared noise has more of its own, which could pass for a component.
        # So the search is made again in units of what the other voxels leave of each.
        squares = np.square(vectors.T @ residuals)
        left = np.maximum(1 - squares.sum(axis=0) / self.dof, 0)
        unshared_sd = np.sqrt(left) / np.maximum(1 - (1 / sizes) @ squares, _LEAST_OWN_SD)
        unshared_sd = np.clip(unshared_sd, _LEAST_OWN_SD, 1).astype(np.float32)
        residuals /= unshared_sd
        vectors, sizes = _components(residuals, self.dof)
        weights = np.zeros((len(pool), len(sizes)), np.float32)
        weights[pool] = residuals.T @ vectors / sizes / unshared_sd[:, None]
        return weights

    def time_courses(self, pool: np.ndarray) -> np.ndarray:
        series = np.where(self.kept[:, None] & self.tested, self.sample, 0)
        return series @ (self.weights(pool) / self.sd[:, None])

    def second_look(self, pool: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each voxel's z for three kinds of response, once the pool's noise is removed.

        They are a response to all trials alike, more variance among trials, and (patterns, voxels)
        each pattern over trials that many voxels follow, such as a difference between classes.
        """
        weights = self.weights(pool)
        loadings = (self.residuals @ weights).T @ self.residuals
        courses = self.task @ weights
        task = self.task - courses @ loadings
        dof = self.dof - len(loadings)
        variance = np.maximum(self.dof - np.square(loadings).sum(axis=0), 1e-6) / dof
        # The loadings' own error adds variance along the courses, so it is evened out.
        axes, sizes, _ = np.linalg.svd(courses, full_matrices=False)
        even = np.eye(len(task)) - axes * (1 - (1 + sizes**2) ** -0.5) @ axes.T
        common = self.common @ task / np.sqrt(variance * (1 + np.sum((self.common @ courses) ** 2)))
        task = even @ task / np.sqrt(variance)
        ratio = np.mean(np.square(task), axis=0)
        if (pool & self.tested).any():  # The spectrum's error is in every voxel.
            ratio /= max(np.median(ratio[pool & self.tested]), 1.0)
        p = np.clip(special.fdtrc(len(task), dof, ratio), 1e-15, 1 - 1e-15)
        patterns = _components(task[:, pool & self.tested], len(task))[0][:, :_MOST_PATTERNS]
        # As the noise took part of such a pattern with it, voxels are scored as they were.
        along = patterns.T @ self.task
        return common, np.where(self.tested, -special.ndtri(p), 0), along


def _components(series: np.ndarray, dof: int) -> tuple[np.ndarray, np.ndarray]:
    """The principal directions (rows, components) that stand out, and their sums of squares."""
    sizes, vectors = np.linalg.eigh((series @ series.T).astype(np.float64))
    sizes, vectors = sizes[::-1], vectors[:, ::-1]
    count = count_components(sizes, dof, series.shape[1])
    return vectors[:, :count], sizes[:count]


def count_components(eigenvalues: np.ndarray, dof: int, voxels: int) -> int:
    """How many of the falling `eigenvalues` of RRᵀ, for white residuals R, are worth removing.

    Independent noise of variance σ² has hardly any above σ²·(√dof + √voxels)² (Marchenko and
    Pastur). σ² is estimated from the eigenvalues not yet counted.
    """
    most = min(int(_MOST_OF_DOF * dof), voxels // _VOXELS_PER_COMPONENT)
    if not most:
        return 0
    edge = np.sqrt(dof) + np.sqrt(voxels)
    by_chance = edge**2 + _CHANCE_SDS * edge * np.cbrt(dof**-0.5 + voxels**-0.5)
    least = max(by_chance, _LEAST_VARIANCE_RATIO * voxels)
    for count in range(most):
        variance = eigenvalues[count:].sum() / ((dof - count) * (voxels - count))
        # The second bound is rounding error, which is all that copies of a few series leave.
        if eigenvalues[count] <= max(least * variance, 1e-5 * eigenvalues[0]):
            return count
    return most
