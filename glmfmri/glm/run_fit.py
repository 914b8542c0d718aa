"""What is kept of one fitted run: a few numbers per voxel, and none of its data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from glmfmri.design import Design
from glmfmri.errors import OptionError
from glmfmri.glm.estimate import Estimate, VarianceError
from glmfmri.glm.factorise import Factorisation, factorise
from glmfmri.glm.noise.fitted import FittedNoise, share_noise
from glmfmri.glm.noise.gls import voxels_by_model
from glmfmri.glm.noise.modes import modes_at
from glmfmri.glm.noise.spectral import with_spikes
from glmfmri.parallel import blocks, serial_blas

NOISE_RANGES_HZ = (0.0, 0.02, 0.05, 0.1)
"""Lower edges of the frequency ranges of `RunFit.noise_shares`."""


@dataclass(frozen=True, repr=False)
class FactoredDesign:
    """A design with its factorisation: enough to tell what a run can estimate."""

    design: Design
    factors: Factorisation

    @staticmethod
    def of(design: Design) -> "FactoredDesign":
        task, constant = _is_task(design), design.frame.columns.get_loc(design.constant_column)
        matrix, modes = design.frame.to_numpy(), modes_at(design.frame_times)
        return FactoredDesign(design, factorise(matrix, design.kept, task, constant, modes))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.design.frame.columns.tolist())

    @cached_property
    def is_task(self) -> np.ndarray:
        return _is_task(self.design)


def _is_task(design: Design) -> np.ndarray:
    """A mask of the columns. pandas's `isin` takes as long as a small fit's products."""
    task = set(design.task_columns)
    return np.array([name in task for name in design.frame.columns.tolist()], dtype=bool)


@dataclass(frozen=True, repr=False)
class RunFit(FactoredDesign):
    """One run's fit. Arrays have a value per voxel, NaN where the voxel is untested."""

    coordinates: np.ndarray
    """θ (rank, voxels) of the data less their mean, in the data's units.

    A fit that was saved and read back may have only the last rows, which are the task's.
    """
    mean: np.ndarray
    """Over the volumes that were fitted, in the data's units."""
    unscaled_residual_variance: np.ndarray
    """‖y − Xβ‖² / (volumes − rank), in the data's units."""
    r_squared: np.ndarray
    """The share of what nuisance leaves that the task explains, by OLS on unwhitened data."""
    noise: FittedNoise | None
    """None for OLS."""
    gain: np.ndarray | float = 1.0
    """From the data's units to those of effects: 100 / mean for percent."""
    excess: float = field(default=1.0, kw_only=True)
    """In a PPI, the factor on variances that unsteady noise called for. `noise` includes it."""

    def __repr__(self) -> str:
        volumes, columns = self.design.frame.shape
        return f"<RunFit: {volumes} volumes, {columns} columns, {self.tested.sum()} voxels tested>"

    @property
    def dof(self) -> int:
        """The volumes that were fitted less the design's rank."""
        return self.factors.dof

    @property
    def tested(self) -> np.ndarray:
        return np.isfinite(self.mean * self.gain)

    @property
    def task_coordinates(self) -> np.ndarray:
        """The rows of θ along what the task adds to the nuisance columns."""
        count = self.factors.rank - self.factors.nuisance_rank
        return self.coordinates[len(self.coordinates) - count :]

    @property
    def data_variance(self) -> np.ndarray:
        """Of what the nuisance columns leave, task included, in the data's units."""
        task = self.task_coordinates.astype(np.float64)
        return self.unscaled_residual_variance + np.einsum("rv,rv->v", task, task) / self.dof

    @property
    def betas(self) -> np.ndarray:
        """(columns, voxels) in the units of effects. One solution of many if columns depend."""
        return self.effect(np.eye(len(self.columns)))

    @property
    def residual_variance(self) -> np.ndarray:
        """‖y − Xβ‖² / dof, in the squared units of effects."""
        return self.unscaled_residual_variance * self.gain**2

    @property
    def autocorrelation(self) -> np.ndarray:
        """The noise model's lag-1 autocorrelation."""
        return self._noise_summary[0]

    @property
    def noise_shares(self) -> np.ndarray:
        """(4, voxels): the noise model's share of variance in each of `NOISE_RANGES_HZ`."""
        return self._noise_summary[1:]

    @property
    def whiteness(self) -> np.ndarray:
        """χ² per band of the whitened residuals' spectrum: about 1 or less if they are white."""
        return self._where_tested(self._correlated.misfit)

    @cached_property
    def _noise_summary(self) -> np.ndarray:
        return self._where_tested(self._correlated.summary(NOISE_RANGES_HZ))

    @property
    def _correlated(self) -> FittedNoise:
        if self.noise is None:
            raise OptionError("OLS has no noise model. Fit with noise set to 'auto' or 'ar1'.")
        return self.noise

    def _where_tested(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.tested, values, np.nan)

    def effect(self, weights: np.ndarray) -> np.ndarray:
        """`weights` (q, columns) @ β, as (q, voxels)."""
        rows, coordinates = weights @ self.factors.to_betas, self.coordinates
        if self._is_of_task(weights[weights.any(axis=1)]):
            rows, coordinates = rows[:, self.factors.nuisance_rank :], self.task_coordinates
        effect = np.empty((len(rows), len(self.mean)))
        with serial_blas():
            for block in blocks(len(self.mean), 4096):
                effect[:, block] = rows @ coordinates[:, block]
        constant = weights[:, self.columns.index(self.design.constant_column)]
        if constant.any():
            effect += np.outer(constant, self.mean)
        effect *= self.gain
        return effect

    def _is_of_task(self, weights: np.ndarray) -> bool:
        """Whether the nuisance coordinates play no part in these `weights` (q, columns) @ β."""
        return not weights[:, ~self.is_task].any() and self.factors.estimable(weights)

    def estimate(self, weights: np.ndarray) -> Estimate:
        """Estimable, linearly independent `weights` (q, columns) @ β, with their covariance."""
        rows = weights @ self.factors.to_betas
        if self.noise is None:
            one_model = np.zeros(len(self.mean), dtype=np.uint8)
            error = VarianceError.classical(self.dof)
            covariance = (rows @ rows.T)[None]
            return Estimate(
                self.effect(weights), covariance, one_model, self.residual_variance, error
            )
        noise = self.noise
        with serial_blas():
            factor, error, exception = noise.variance(rows)
            covariance = noise.family.whitening.covariance(rows)
        scale = self._where_tested(factor * self.gain**2)
        return Estimate(self.effect(weights), covariance, noise.model, scale, error, exception)

    def fitted(self) -> np.ndarray:
        """Xβ (volumes, voxels) in the data's units, NaN in censored volumes."""
        basis = self.design.frame.to_numpy() @ self.factors.to_betas
        fitted = basis @ self.coordinates + self._where_tested(self.mean)
        fitted[~self.design.kept] = np.nan
        return fitted

    def whiten(self, residuals: np.ndarray) -> np.ndarray:
        """V^(−½) times `residuals` (volumes, voxels), for each voxel's working correlation V."""
        if self.noise is None:
            return residuals
        whitening, modes = self.noise.family.whitening, self.factors.modes
        unused = np.flatnonzero(~self.factors.kept)
        spikes = with_spikes(np.empty((len(residuals), 0)), unused, modes)
        whitened = modes.transform(np.nan_to_num(residuals))
        for model, voxels in voxels_by_model(self.noise.model):
            root = whitening.spectra[model][:, None] ** -0.5
            # Censored volumes take the values that their neighbours predict.
            gaps = np.linalg.qr(spikes * root)[0]
            series = whitened[:, voxels] * root
            whitened[:, voxels] = series - gaps @ (gaps.T @ series)
        return np.where(np.isnan(residuals), np.nan, modes.inverse(whitened))


def with_shared_noise(runs: Sequence[RunFit]) -> list[RunFit]:
    """The same effects, with variances that draw on what all runs show of each voxel's noise."""
    noises = [run.noise for run in runs if run.noise is not None]
    if len(noises) < len(runs):
        return list(runs)
    with serial_blas():
        shared = share_noise(noises, np.array([run.tested for run in runs]))
    return [replace(run, noise=noise) for run, noise in zip(runs, shared, strict=True)]
