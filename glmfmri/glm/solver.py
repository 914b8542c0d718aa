"""Fit one run's design to all of its voxels."""

from dataclasses import replace
from typing import Literal

import numpy as np

from glmfmri.design import Design
from glmfmri.glm.factorise import Factorisation, project
from glmfmri.glm.noise.fitted import FittedNoise, learn_noise
from glmfmri.glm.noise.modes import COSINES, UnevenModes
from glmfmri.glm.noise.outliers import outlying_volumes
from glmfmri.glm.noise.sample import MANY_VOXELS, sample_residuals
from glmfmri.glm.run_fit import FactoredDesign, RunFit
from glmfmri.parallel import Progress, blocks, map_threads, no_progress, serial_blas

Noise = Literal["auto", "ar1", "ols"]

# A block and its temporaries stay in cache, yet each step is so long that threads seldom wait for
# one another's turn in Python.
BLOCK_VALUES = 750_000


def fit_run(
    values: np.ndarray,
    offset: np.ndarray,
    design: Design,
    noise: Noise = "auto",
    progress: Progress = no_progress,
) -> RunFit:
    """Fit y = Xβ + e to every column of y = `offset` (voxels,) + `values` (volumes, voxels).

    `offset` should hold the baseline, so that float32 `values` lose nothing. Censored rows are
    ignored. Constant and non-finite series are left untested. Results are in the data's units.
    """
    with serial_blas():
        factors, correlated = prepare(values, design, noise)
    return fit_prepared(values, offset, design, factors, correlated, progress)


def fit_prepared(
    values: np.ndarray,
    offset: np.ndarray,
    design: Design,
    factors: Factorisation,
    correlated: FittedNoise | None,
    progress: Progress = no_progress,
) -> RunFit:
    """`fit_run` with the results of `prepare`. It fills the noise model's arrays."""
    count = values.shape[1]
    coordinates = np.empty((factors.rank, count), dtype=np.float32)
    mean, residual_variance = np.empty(count), np.empty(count)
    r_squared = np.empty(count, dtype=np.float32)

    def fit_block(block: slice) -> None:
        ols = project(factors, values[:, block])
        theta = ols.coordinates
        task_ss = np.square(theta[factors.nuisance_rank :]).sum(axis=0)
        r_squared[block] = task_ss / (task_ss + ols.residual_ss)
        mean[block] = theta[0] * factors.basis[:, 0].sum() / factors.kept.sum()
        coordinates[0, block], coordinates[1:, block] = 0, theta[1:]
        residual_ss = ols.residual_ss
        if correlated is not None:
            correction = correlated.fit_block(factors, ols, block)
            coordinates[:, block] += correction
            residual_ss = residual_ss + np.einsum("rv,rv->v", correction, correction)
        residual_variance[block] = np.where(ols.tested, residual_ss / factors.dof, np.nan)

    size = max(256, BLOCK_VALUES // len(values))
    map_threads(fit_block, blocks(count, size), progress, "Fitting")
    untested = np.isnan(residual_variance)
    mean += offset
    untested |= ~np.isfinite(mean)
    for result in (coordinates, mean, residual_variance, r_squared):
        result[..., untested] = np.nan
    return RunFit(design, factors, coordinates, mean, residual_variance, r_squared, correlated)


def prepare(
    values: np.ndarray, design: Design, noise: Noise
) -> tuple[Factorisation, FittedNoise | None]:
    """The factorisation and the noise model that all of the run's voxels will share."""
    factors = FactoredDesign.of(design).factors
    if noise == "ols":
        return factors, None
    if noise == "ar1":
        factors = replace(factors, modes=COSINES)  # Its lags count volumes, not seconds.
    if len(outliers := find_spikes(design, values, noise, factors)):
        kept = design.kept.copy()
        kept[outliers] = False
        factors = FactoredDesign.of(replace(design, kept=kept)).factors
    if isinstance(modes := factors.modes, UnevenModes):
        residuals = modes.inverse(sample_residuals(factors, values, MANY_VOXELS))
        factors = replace(factors, modes=modes.fitted_to(residuals, factors.basis, factors.kept))
    return factors, learn_noise(noise, factors, design.tr, values, outliers)


def find_spikes(
    design: Design, values: np.ndarray, noise: Noise, factors: Factorisation | None = None
) -> np.ndarray:
    """The volumes of `values` (volumes, voxels) that an artefact spoilt, if `noise` is auto.

    `factors` are the design's, if they are at hand.
    """
    if noise != "auto":
        return np.empty(0, int)
    task = design.frame[list(design.task_columns)].to_numpy()
    return outlying_volumes(factors or FactoredDesign.of(design).factors, task, design.tr, values)
