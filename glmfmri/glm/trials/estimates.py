"""Single-trial estimates. Each method is a linear map from a run's few task coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from glmfmri.design.trials import TrialDesign
from glmfmri.glm.factorise import ESTIMABLE_TOLERANCE, Factorisation, factorise, project
from glmfmri.glm.noise.modes import COSINES, modes_at
from glmfmri.glm.solver import BLOCK_VALUES
from glmfmri.glm.trials.noise import Whitener
from glmfmri.parallel import Progress, blocks, map_threads, no_progress, serial_blas

Method = Literal["ridge", "lsa", "lss"]
Estimator = Method | Literal["lags"]
"""With lags, the design's responses are weights that sample the series, less its nuisance."""

# An estimate is flagged if its variance inflation is this many times the run's median, or if the
# fitted volumes hold less than the reciprocal share of its response.
FLAG_RATIO = 10.0


@dataclass(frozen=True, eq=False, repr=False)
class TrialModel:
    """What a run's design alone says about its trials."""

    design: TrialDesign
    factors: Factorisation
    trials: np.ndarray
    """Z, (coordinates, trials): the responses, less nuisance, in the task's orthonormal basis."""
    estimator: np.ndarray
    """(trials, coordinates): that of `lsa` or `lags`, else LSS's. NaN if there is no estimate."""

    @staticmethod
    def of(design: TrialDesign, method: Estimator) -> "TrialModel":
        matrix, count = np.column_stack([design.responses, design.nuisance]), len(design.table)
        modes = COSINES if design.times is None else modes_at(design.times)
        with serial_blas():
            is_trial = np.arange(matrix.shape[1]) < count
            factors = factorise(matrix, design.kept, is_trial, matrix.shape[1] - 1, modes)
            trials = factors.basis[:, factors.nuisance_rank :].T @ design.responses
        if method == "lags":
            return _Samples(design, factors, trials, trials.T)
        estimator = _lsa(factors, count) if method == "lsa" else _lss(trials, design.energy)
        return TrialModel(design, factors, trials, estimator)

    def of_nuisance(self) -> "TrialModel":
        """The model without its trials, whose residuals are the cleaned series."""
        design = self.design
        bare = {"table": design.table[:0], "responses": design.responses[:, :0]}
        return TrialModel.of(replace(design, **bare, energy=design.energy[:0]), "lags")

    @cached_property
    def vif(self) -> np.ndarray:
        """Each estimate's variance in white noise, over that of its response alone, seen whole."""
        inflation = np.square(self.estimator).sum(axis=1) * self.design.energy
        return np.where(inflation > 0, inflation, np.inf)

    @cached_property
    def usable(self) -> np.ndarray:
        design, vif = self.design, self.vif
        seen = np.square(design.responses[design.kept]).sum(axis=0)
        usable = np.isfinite(vif) & (FLAG_RATIO * seen >= design.energy)
        if usable.any():
            usable &= vif <= FLAG_RATIO * np.quantile(vif[usable], 0.5, method="lower")
        return usable


class _Samples(TrialModel):
    """Samples of the cleaned series, each of which can be used if it was taken at all."""

    @cached_property
    def usable(self) -> np.ndarray:
        return np.isfinite(self.vif)


def _lsa(factors: Factorisation, count: int) -> np.ndarray:
    """Least squares with all trials in one model."""
    estimator = factors.to_betas[:count, factors.nuisance_rank :].copy()
    estimator[np.linalg.norm(factors.null_space[:, :count], axis=0) > ESTIMABLE_TOLERANCE] = np.nan
    return estimator


def _lss(trials: np.ndarray, energy: np.ndarray) -> np.ndarray:
    """Each trial z against the sum o of the rest: β = wᵀy / wᵀw, for w = z − o·oᵀz / oᵀo."""
    others = trials.sum(axis=1, keepdims=True) - trials
    size = np.square(others).sum(axis=0)
    size[size <= ESTIMABLE_TOLERANCE**4 * energy] = np.inf
    unshared = trials - others * (others * trials).sum(axis=0) / size
    information = np.square(unshared).sum(axis=0)
    information[information <= ESTIMABLE_TOLERANCE**4 * energy] = np.nan
    return (unshared / information).T


@dataclass(frozen=True, eq=False, repr=False)
class VoxelGroup:
    """Voxels that share a response, and so a model."""

    voxels: np.ndarray
    """Their indices, rising."""
    model: TrialModel


@dataclass(frozen=True, eq=False, repr=False)
class TrialRun:
    """All that any method needs of a run's data. Untested voxels have a `mean` of NaN."""

    groups: tuple[VoxelGroup, ...]
    trials: tuple[np.ndarray, ...]
    """Each group's Z, whitened if the data were."""
    values: np.ndarray
    """(trials, voxels) in float32. Its first rows hold θ, until the estimates take their place."""
    residual_ss: np.ndarray
    mean: np.ndarray
    data_variance: np.ndarray
    """Of what the nuisance columns leave."""
    whitener: Whitener | None = None
    gain: np.ndarray | float = 1.0

    @property
    def tested(self) -> np.ndarray:
        return np.isfinite(self.mean * self.gain)

    def coordinates(self, group: int, columns: slice | np.ndarray) -> np.ndarray:
        """θ (coordinates, voxels) of some of a group's voxels, in the data's units."""
        return self.values[: len(self.trials[group]), columns].astype(np.float64)

    @cached_property
    def scale(self) -> np.ndarray:
        """From the data's units to those of estimates; NaN where the voxel is untested."""
        return np.where(self.tested, self.gain, np.nan)


def reduce_run(
    values: np.ndarray,
    offset: np.ndarray,
    groups: Sequence[VoxelGroup],
    whitener: Whitener | None,
    out: np.ndarray,
    progress: Progress = no_progress,
) -> TrialRun:
    """Project y = `offset` (voxels,) + `values` (volumes, voxels) on each group's trials.

    The groups cover all voxels. They share the spectrum of the `whitener`, if there is one.
    `out` (trials, voxels) becomes the run's `values`.
    """
    residual_ss, mean, variance = np.empty((3, values.shape[1]))
    with serial_blas():
        whiteners = [whitener.for_design(g.model.factors) if whitener else None for g in groups]

    def reduce(index: int, columns: slice | np.ndarray) -> None:
        factors = groups[index].model.factors
        volumes = factors.kept.sum()
        ols = project(factors, values[:, columns])
        theta = ols.coordinates[factors.nuisance_rank :]
        total_ss = ols.residual_ss + np.square(theta).sum(axis=0)
        variance[columns] = total_ss / (volumes - factors.nuisance_rank)
        level = offset[columns] + ols.coordinates[0] * factors.basis[:, 0].sum() / volumes
        mean[columns] = np.where(ols.tested, level, np.nan)
        residual_ss[columns] = ols.residual_ss
        if (of_group := whiteners[index]) is not None:
            theta, residuals = of_group.split(ols)
            residual_ss[columns] = np.einsum("kv,kv->v", residuals, residuals)
        out[: len(theta), columns] = theta

    map_groups(reduce, groups, BLOCK_VALUES // len(values), progress, "Fitting")
    trials = tuple(
        of_group.to_whitened @ group.model.trials if of_group else group.model.trials
        for group, of_group in zip(groups, whiteners, strict=True)
    )
    return TrialRun(tuple(groups), trials, out, residual_ss, mean, variance, whitener)


def map_groups(
    work: Callable[[int, slice | np.ndarray], None],
    groups: Sequence[VoxelGroup],
    size: int,
    progress: Progress = no_progress,
    stage: str = "",
) -> None:
    """On all cores, call `work` with each group's index and each block of `size` of its voxels."""
    jobs: list[tuple[int, slice | np.ndarray]] = []
    for index, group in enumerate(groups):
        for block in blocks(len(group.voxels), max(256, size)):
            voxels = group.voxels[block]
            is_unbroken = voxels[-1] - voxels[0] == len(voxels) - 1  # a slice is quicker
            jobs.append((index, slice(voxels[0], voxels[-1] + 1) if is_unbroken else voxels))
    map_threads(lambda job: work(*job), jobs, progress, stage)


def least_squares(run: TrialRun) -> None:
    """Turn the run's `values` into its LSA or LSS estimates."""

    def estimate(index: int, columns: slice | np.ndarray) -> None:
        estimator = run.groups[index].model.estimator
        run.values[:, columns] = estimator @ run.coordinates(index, columns) * run.scale[columns]

    map_groups(estimate, run.groups, BLOCK_VALUES // len(run.values))


def trial_residuals(values: np.ndarray, groups: Sequence[VoxelGroup]) -> np.ndarray:
    """What least squares on each group's whole model leaves of `values` (volumes, voxels)."""
    residuals = np.empty(values.shape, np.float32)

    def subtract(index: int, columns: slice | np.ndarray) -> None:
        factors = groups[index].model.factors
        ols = project(factors, values[:, columns])
        left = ols.series - factors.basis @ ols.coordinates
        residuals[:, columns] = np.where(factors.kept[:, None], left, np.nan)

    map_groups(subtract, groups, BLOCK_VALUES // len(values))
    return residuals
