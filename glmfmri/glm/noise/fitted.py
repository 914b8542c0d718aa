"""A noise model learnt from a run, with what it found in every voxel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from glmfmri.errors import DesignError
from glmfmri.glm.estimate import VarianceError
from glmfmri.glm.factorise import Factorisation, Projection
from glmfmri.glm.noise.ar1 import AR1Noise
from glmfmri.glm.noise.filters import high_pass_edge, low_pass_edge, without_slowest
from glmfmri.glm.noise.models import NoiseModel
from glmfmri.glm.noise.outliers import outlier_notices
from glmfmri.glm.noise.sample import FEW_VOXELS, MANY_VOXELS, sample_residuals
from glmfmri.glm.noise.sharing import SharedSpectra
from glmfmri.glm.noise.smooth import SmoothSpectrumNoise
from glmfmri.glm.noise.spectral import SpikedBasis, lag_one_cosines, make_bands, spectral_residuals
from glmfmri.notices import Level, Notice

_LEAST_PASS_BAND_DOF = 3


@dataclass(frozen=True)
class FittedNoise:
    """Per-voxel arrays hold placeholders where a voxel is untested."""

    family: NoiseModel
    high_pass_hz: float | None
    """Below this a filter has emptied the data, and the design does not allow for it."""
    low_pass_hz: float | None
    """Where the data's spectrum shows that a low-pass filter starts to bite."""
    outliers: np.ndarray
    """Indices of the volumes that were left out because an artefact spoilt them."""
    model: np.ndarray
    """(voxels,) index of the working spectrum."""
    parameters: np.ndarray
    """(parameters, voxels), for noise in units of the voxel's OLS residual SD."""
    ols_variance: np.ndarray
    misfit: np.ndarray
    unshrunk: np.ndarray | None = None
    """(parameters, voxels): what the voxel's own data say, kept until runs have shared it."""
    alone: tuple[np.ndarray, NoiseModel] | None = None
    """A mask of the voxels that could not borrow from other runs, and the model that they keep."""
    is_shared: bool = False
    """Whether any voxel borrowed from other runs."""
    slowest: int = 0
    """How many of the lowest frequencies lie below `high_pass_hz`."""

    @property
    def notices(self) -> list[str]:
        """Notices of outlying volumes, and of any filter that the data had been through."""
        notices: list[str] = [*outlier_notices(self.outliers)]
        is_ar1 = isinstance(self.family, AR1Noise)
        level: Level = "warning" if is_ar1 else "info"
        if self.high_pass_hz is not None:
            text = f"The data were high-pass filtered at about {1 / self.high_pass_hz:.0f} s. "
            if is_ar1:
                text += "Set high_pass to that, or effects are too small and p-values are wrong."
            else:
                text += "Slower frequencies were left out of the fit."
            notices.append(Notice("high_pass_filtered", text, level))
        if self.low_pass_hz is not None:
            text = f"The data were low-pass filtered at about {self.low_pass_hz:.2g} Hz. "
            if is_ar1:
                text += "AR(1) cannot describe such noise, so these p-values are far too small."
            else:
                text += (
                    "Higher frequencies were left out, so p-values rest on fewer degrees of "
                    "freedom and are only approximate, and brief effects are underestimated."
                )
            text += " Fit the unfiltered data if you have them."
            notices.append(Notice("low_pass_filtered", text, level))
        return notices

    def summary(self, edges_hz: Sequence[float]) -> np.ndarray:
        """The lag-1 autocorrelation, then the share of variance from each edge to the next."""
        frequencies = self.family.whitening.design.bands.frequencies
        ranges = np.digitize(frequencies, edges_hz) - 1 == np.arange(len(edges_hz))[:, None]
        weights = np.vstack([lag_one_cosines(len(frequencies)), ranges])
        # The trapezoid rule from 0 to the Nyquist frequency, which the cosines stop just short of.
        weights[:, 0] *= 0.5
        weights[:, -1] *= 1.5
        sums = self.family.spectral_sums(weights, self.model, self.parameters)
        return sums / sums[1:].sum(axis=0)

    def variance(
        self, rows: np.ndarray
    ) -> tuple[np.ndarray, VarianceError, tuple[np.ndarray, VarianceError] | None]:
        """The factor (voxels,) on the covariance of `rows` @ θ, and the errors of an `Estimate`."""
        factor, error = self.family.variance(rows, self.model, self.parameters)
        if self.alone is None:
            return factor * self.ols_variance, error, None
        voxels, family = self.alone
        factor[voxels], of_family = family.variance(
            rows, self.model[voxels], self.parameters[:, voxels]
        )
        return factor * self.ols_variance, error, (voxels, of_family)

    def fit_block(self, factors: Factorisation, ols: Projection, block: slice) -> np.ndarray:
        """Record the noise of a block of voxels, and return their θ_GLS − θ_OLS."""
        fitted = self.family.fit(spectral_residuals(factors, ols))
        self.model[block] = fitted.model
        self.parameters[:, block] = fitted.parameters
        self.misfit[block] = fitted.misfit
        if self.unshrunk is not None:
            self.unshrunk[:, block] = fitted.unshrunk
        self.ols_variance[block] = ols.residual_ss / factors.dof
        return fitted.correction * np.sqrt(self.ols_variance[block])


def learn_noise(
    kind: str, factors: Factorisation, tr: float, values: np.ndarray, outliers: np.ndarray
) -> FittedNoise:
    """Set up `auto` or `ar1` from a sample of `values` (volumes, voxels), ready for `fit_block`."""
    sample = sample_residuals(factors, values, MANY_VOXELS)
    few = sample_residuals(factors, values, FEW_VOXELS)
    centred = sample_residuals(factors, values, FEW_VOXELS, only_centre=True)
    basis = SpikedBasis.of(factors)
    bands = make_bands(basis, tr)
    low, high = high_pass_edge(basis, bands, few, centred), low_pass_edge(basis, bands, few)
    high_pass_hz, low_pass_hz = (edge and float(bands.frequencies[edge]) for edge in (low, high))
    family: NoiseModel
    if kind == "ar1":
        family = AR1Noise(basis.matrix, bands, factors.rank)
    else:
        basis = without_slowest(basis, low) if low else basis
        if high and high < basis.shape[1] + _LEAST_PASS_BAND_DOF:
            raise DesignError(
                f"The data were low-pass filtered at about {low_pass_hz:.2g} Hz, which leaves "
                f"{high} independent values for {basis.shape[1]} columns and censored volumes. "
                "Fit the unfiltered data, or use fewer confounds."
            )
        bands = replace(make_bands(basis, tr, high), is_high_passed=bool(low))
        family = SmoothSpectrumNoise(basis, bands, factors.rank, sample)
    count = values.shape[1]
    return FittedNoise(
        family,
        high_pass_hz,
        low_pass_hz,
        outliers,
        model=np.empty(count, dtype=np.uint8),
        parameters=np.empty((family.n_parameters, count), dtype=np.float32),
        ols_variance=np.empty(count),
        misfit=np.empty(count, dtype=np.float32),
        unshrunk=None if kind == "ar1" else np.empty((family.n_parameters, count), np.float32),
        slowest=low or 0,
    )


def share_noise(
    noises: Sequence[FittedNoise], tested: np.ndarray, learnt: SharedSpectra | None = None
) -> list[FittedNoise]:
    """Let runs borrow from one another in the voxels that all `tested` (runs, voxels).

    How much they have in common is found here, unless it was `learnt` from other fits of them.
    """
    families = [
        of_run.family for of_run in noises if isinstance(of_run.family, SmoothSpectrumNoise)
    ]
    unshrunk = [of_run.unshrunk for of_run in noises if of_run.unshrunk is not None]
    noises, everywhere = [replace(of_run, unshrunk=None) for of_run in noises], tested.all(axis=0)
    if len(unshrunk) < max(2, len(noises)) or not everywhere.any():
        return noises
    priors = [family.prior for family in families]
    shared = (learnt.applied_to if learnt else SharedSpectra)(
        priors, unshrunk, np.flatnonzero(everywhere)
    )
    coefficients = shared.coefficients([of_run.parameters for of_run in noises])
    return [
        replace(
            noise,
            family=family.with_error(error),
            parameters=parameters,
            is_shared=True,
            alone=(alone, family) if alone.any() else None,
        )
        for noise, family, error, parameters, alone in zip(
            noises, families, shared.errors(), coefficients, tested & ~everywhere, strict=True
        )
    ]
