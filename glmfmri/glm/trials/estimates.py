"""Single-trial estimates. Each method is a linear map from a run's few task coordinates."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from glmfmri.design.trials import TrialDesign
from glmfmri.glm.factorise import ESTIMABLE_TOLERANCE, Factorisation, factorise, project
from glmfmri.glm.solver import BLOCK_VALUES
from glmfmri.glm.trials.noise import Whitener
from glmfmri.parallel import Progress, blocks, map_threads, no_progress, serial_blas

Method = Literal["ridge", "lsa", "lss"]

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
    """(trials, coordinates): LSA's for `lsa`, else LSS's. NaN for a trial with no estimate."""

    @staticmethod
    def of(design: TrialDesign, method: Method) -> "TrialModel":
        matrix, count = np.column_stack([design.responses, design.nuisance]), len(design.table)
        with serial_blas():
            is_trial = np.arange(matrix.shape[1]) < count
            factors = factorise(matrix, design.kept, is_trial, matrix.shape[1] - 1)
            trials = factors.basis[:, factors.nuisance_rank :].T @ design.responses
        estimator = _lsa(factors, count) if method == "lsa" else _lss(trials, design.energy)
        return TrialModel(design, factors, trials, estimator)

    @property
    def vif(self) -> np.ndarray:
        """Each estimate's variance in white noise, over that of its response alone, seen whole."""
        inflation = np.square(self.estimator).sum(axis=1) * self.design.energy
        return np.where(inflation > 0, inflation, np.inf)

    @property
    def usable(self) -> np.ndarray:
        design, vif = self.design, self.vif
        seen = np.square(design.responses[design.kept]).sum(axis=0)
        usable = np.isfinite(vif) & (FLAG_RATIO * seen >= design.energy)
        if usable.any():
            usable &= vif <= FLAG_RATIO * np.quantile(vif[usable], 0.5, method="lower")
        return usable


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
    own = trials - others * (others * trials).sum(axis=0) / size
    information = np.square(own).sum(axis=0)
    return (own / np.where(information > ESTIMABLE_TOLERANCE**4 * energy, information, np.nan)).T


@dataclass(frozen=True, eq=False, repr=False)
class TrialRun:
    """All that any method needs of a run's data. Untested voxels have a `mean` of NaN."""

    model: TrialModel
    trials: np.ndarray
    """The model's Z, whitened if the data were."""
    coordinates: np.ndarray
    """θ, (coordinates, voxels) in float32, in the data's units."""
    residual_ss: np.ndarray
    mean: np.ndarray
    data_variance: np.ndarray
    """Of what the nuisance columns leave."""
    gain: np.ndarray | float = 1.0

    @property
    def tested(self) -> np.ndarray:
        return np.isfinite(self.mean * self.gain)

    @property
    def scale(self) -> np.ndarray:
        """From the data's units to those of estimates; NaN where the voxel is untested."""
        return np.where(self.tested, self.gain, np.nan)


def reduce_run(
    values: np.ndarray,
    offset: np.ndarray,
    model: TrialModel,
    whiten: bool,
    progress: Progress = no_progress,
) -> TrialRun:
    """Project y = `offset` (voxels,) + `values` (volumes, voxels) on a run's trials."""
    factors, count = model.factors, values.shape[1]
    coordinates = np.empty((len(model.trials), count), np.float32)
    residual_ss, mean, variance = np.empty((3, count))
    volumes = factors.kept.sum()
    with serial_blas():
        whitener = Whitener.learn(factors, model.design.tr, values) if whiten else None

    def reduce(block: slice) -> None:
        ols = project(factors, values[:, block])
        theta = ols.coordinates[factors.nuisance_rank :]
        coordinates[:, block], residual_ss[block] = (
            whitener.fit(ols) if whitener else (theta, ols.residual_ss)
        )
        total_ss = ols.residual_ss + np.square(theta).sum(axis=0)
        variance[block] = total_ss / (volumes - factors.nuisance_rank)
        level = offset[block] + ols.coordinates[0] * factors.basis[:, 0].sum() / volumes
        mean[block] = np.where(ols.tested, level, np.nan)

    map_threads(reduce, blocks(count, max(256, BLOCK_VALUES // len(values))), progress, "Fitting")
    trials = whitener.to_whitened @ model.trials if whitener else model.trials
    return TrialRun(model, trials, coordinates, residual_ss, mean, variance)


def least_squares(run: TrialRun, out: np.ndarray) -> None:
    """Write the run's LSA or LSS estimates into `out` (trials, voxels)."""
    scale = run.scale

    def estimate(block: slice) -> None:
        out[:, block] = run.model.estimator @ run.coordinates[:, block] * scale[block]

    map_threads(estimate, blocks(len(scale), 4096))
