"""A noise model learnt from a run, with what it found in every voxel."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glmfmri.glm.factorise import Factorisation, Projection, project
from glmfmri.glm.noise.ar1 import AR1Noise
from glmfmri.glm.noise.models import NoiseModel
from glmfmri.glm.noise.outliers import VARIANCE_RATIO, outlying_volumes
from glmfmri.glm.noise.pooled import low_pass_edge
from glmfmri.glm.noise.smooth import SmoothSpectrumNoise
from glmfmri.glm.noise.spectral import (
    lag_one_cosines,
    make_bands,
    spectral_basis,
    spectral_residuals,
    with_spikes,
)

SAMPLE_VOXELS = 2048


@dataclass(frozen=True)
class FittedNoise:
    """Per-voxel arrays hold placeholders where a voxel is untested."""

    family: NoiseModel
    low_pass_hz: float | None
    """Where the data's spectrum shows that a low-pass filter starts to bite."""
    outliers: np.ndarray
    """Indices of the volumes that were given no weight because an artefact spoilt them."""
    model: np.ndarray
    """(voxels,) index of the working spectrum."""
    parameters: np.ndarray
    """(parameters, voxels), for noise in units of the voxel's OLS residual SD."""
    ols_variance: np.ndarray
    misfit: np.ndarray

    @property
    def notices(self) -> list[str]:
        notices = []
        if len(self.outliers):
            notices.append(
                f"The noise model gave no weight to {len(self.outliers)} of the volumes "
                f"({', '.join(map(str, self.outliers))}, counting from 0), which jump across the "
                f"image with over {VARIANCE_RATIO:g} times the usual variance."
            )
        if self.low_pass_hz is not None:
            consequence = (
                "AR(1) cannot describe such noise, so these p-values are far too small"
                if isinstance(self.family, AR1Noise)
                else "Higher frequencies were left out, so p-values rest on fewer degrees of "
                "freedom and are only approximate, and brief effects are underestimated"
            )
            notices.append(
                f"The data were low-pass filtered at about {self.low_pass_hz:.2g} Hz. "
                f"{consequence}. Fit the unfiltered data if you have them."
            )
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

    def fit_block(self, factors: Factorisation, ols: Projection, block: slice) -> np.ndarray:
        """Record the noise of a block of voxels, and return their θ_GLS − θ_OLS."""
        found = self.family.fit(spectral_residuals(factors, ols))
        self.model[block] = found.model
        self.parameters[:, block] = found.parameters
        self.misfit[block] = found.misfit
        self.ols_variance[block] = ols.residual_ss / factors.dof
        return found.correction * np.sqrt(self.ols_variance[block])


def learn_noise(kind: str, factors: Factorisation, tr: float, values: np.ndarray) -> FittedNoise:
    """Set up `auto` or `ar1` from a sample of `values` (volumes, voxels), ready for `fit_block`."""
    sample = _sample_residuals(factors, values)
    basis = spectral_basis(factors)
    bands = make_bands(basis, tr)
    few = sample[:, :: max(1, sample.shape[1] // 256)]
    edge = low_pass_edge(basis, bands, few)
    outliers = np.empty(0, dtype=int)
    family: NoiseModel
    if kind == "ar1":
        family = AR1Noise(basis, bands, factors.rank)
    else:
        if edge is None:  # A filter has smeared any spike over its neighbours.
            outliers = outlying_volumes(basis, tr, few)
        basis = with_spikes(basis, outliers)
        family = SmoothSpectrumNoise(basis, make_bands(basis, tr, edge), factors.rank, sample)
    count = values.shape[1]
    return FittedNoise(
        family,
        None if edge is None else float(bands.frequencies[edge]),
        outliers,
        model=np.empty(count, dtype=np.uint8),
        parameters=np.empty((family.n_parameters, count), dtype=np.float32),
        ols_variance=np.empty(count),
        misfit=np.empty(count, dtype=np.float32),
    )


def _sample_residuals(factors: Factorisation, values: np.ndarray) -> np.ndarray:
    """`spectral_residuals` of a fixed random choice of voxels that hold noise."""
    kept = np.flatnonzero(factors.kept)
    probes = values[kept[np.linspace(0, len(kept) - 1, 6).astype(int)]]
    # A mask may be mostly background, which would leave a blind sample nearly empty.
    varied = np.flatnonzero(np.isfinite(probes).all(axis=0) & (probes != probes[0]).any(axis=0))
    rng = np.random.default_rng(0)
    chosen = np.sort(rng.choice(varied, min(len(varied), SAMPLE_VOXELS), replace=False))
    ols = project(factors, values[:, chosen])
    residuals = spectral_residuals(factors, ols)
    noisy = ols.tested & (np.einsum("kv,kv->v", residuals, residuals) > 0.9 * factors.dof)
    if noisy.any():
        return residuals[:, noisy]
    # The design fits every series perfectly, so any spectrum serves: take a flat one.
    white = rng.standard_normal((len(values), 256))
    return spectral_residuals(factors, project(factors, white))
