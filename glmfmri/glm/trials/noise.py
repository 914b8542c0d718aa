"""Whitening for trial fits: one spectrum for all voxels of a run, so one factorisation serves."""

from dataclasses import dataclass

import numpy as np

from glmfmri.glm.factorise import Factorisation, Projection, project
from glmfmri.glm.noise.pooled import pooled_design
from glmfmri.glm.noise.spectral import SpikedBasis, WhitenedDesign, make_bands, spectral_residuals

_SAMPLE_VOXELS = 512
_LEAST_DOF = 20
# No frequency counts as quieter than this share of the loudest. A deeper dip is an earlier filter,
# which took the signal too.
_SPECTRUM_FLOOR = 0.03


@dataclass(frozen=True, eq=False)
class Whitener:
    factors: Factorisation
    design: WhitenedDesign
    """Its columns are the censored volumes, the nuisance, then the task."""

    @staticmethod
    def learn(factors: Factorisation, tr: float, values: np.ndarray) -> "Whitener | None":
        """From the residuals of `values` (volumes, voxels); None if the design leaves too few."""
        varied = np.flatnonzero(np.ptp(values[np.flatnonzero(factors.kept)[:4]], axis=0) > 0)
        sample = project(factors, values[:, varied[:: max(1, len(varied) // _SAMPLE_VOXELS)]])
        # A perfect fit leaves only rounding error, which has no spectrum worth learning.
        noisy = sample.tested & (sample.residual_ss > 1e-10 * np.square(sample.series).sum(axis=0))
        if factors.dof < _LEAST_DOF or not noisy.any():
            return None
        basis = SpikedBasis.of(factors)
        bands = make_bands(basis, tr)
        pooled = pooled_design(basis, bands, spectral_residuals(factors, sample)[:, noisy]).spectrum
        spectrum = np.maximum(pooled, _SPECTRUM_FLOOR * pooled.max())
        design = WhitenedDesign(_censored_first(basis), bands, spectrum / spectrum.mean())
        return Whitener(factors, design)

    def for_design(self, factors: Factorisation) -> "Whitener":
        """The same spectrum, for another design of the same volumes."""
        if factors is self.factors:
            return self
        columns = _censored_first(SpikedBasis.of(factors))
        return Whitener(factors, WhitenedDesign(columns, self.design.bands, self.design.spectrum))

    @property
    def task(self) -> slice:
        """The task's columns in `design`."""
        return slice(int((~self.factors.kept).sum()) + self.factors.nuisance_rank, None)

    @property
    def to_whitened(self) -> np.ndarray:
        """From the task's orthonormal coordinates to those that are orthonormal once whitened."""
        return self.design.triangle[self.task, self.task]

    def split(self, ols: Projection) -> tuple[np.ndarray, np.ndarray]:
        """A block of voxels' whitened task coordinates, and residuals (frequencies, voxels)."""
        whitened, loadings = self.design.whiten(spectral_residuals(self.factors, ols))
        sd = np.sqrt(ols.residual_ss / self.factors.dof)
        theta = self.to_whitened @ ols.coordinates[self.factors.nuisance_rank :]
        theta += loadings[self.task] * sd
        return theta, whitened * sd


def _censored_first(basis: SpikedBasis) -> np.ndarray:
    return np.roll(basis.matrix, len(basis.gaps), axis=1)
