"""A run's noise model, carried over to designs that have a few more columns.

Learning a model costs ten times as much as fitting a few hundred series with it, and a PPI has a
design for every seed. So the bands, filters, common spectrum, working spectra and the spread of
the prior are learnt once, without any seed. What a seed changes is worked out anew: the power that
its columns remove, the prior's mean, and every voxel's own spectrum.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from glmfmri.glm.factorise import Factorisation, project
from glmfmri.glm.noise.ar1 import AR1Noise
from glmfmri.glm.noise.filters import without_slowest
from glmfmri.glm.noise.fitted import FittedNoise
from glmfmri.glm.noise.gapped import whitened_design
from glmfmri.glm.noise.gls import Whitening
from glmfmri.glm.noise.pooled import log_misfit
from glmfmri.glm.noise.sample import MANY_VOXELS, sample_residuals
from glmfmri.glm.noise.sharing import SharedSpectra
from glmfmri.glm.noise.smooth import SmoothSpectrumNoise
from glmfmri.glm.noise.spectral import SpikedBasis, WhitenedDesign, spectral_residuals

_PER_VOXEL = ("model", "parameters", "ols_variance", "misfit", "unshrunk")
# A series of which less than this share is left is one of the added columns, and holds no noise.
_LEAST_LEFT = 1e-6


class _Bordered(Whitening):
    """The working spectra of `base`, for a `design` whose basis P spans base's Q and a little more.

    With C = QᵀP, its null space N and U = PN, the blocks of [Q U]ᵀW[Q U] are A, B and D. Then
    (PᵀWP)⁻¹ = CᵀA⁻¹C + Eᵀ(D − BᵀA⁻¹B)⁻¹E for E = Nᵀ − BᵀA⁻¹C, and the `inverses` A⁻¹ are known.
    """

    def __init__(
        self, design: WhitenedDesign, base: Whitening, inverses: np.ndarray, rank: int
    ) -> None:
        old, new = base.design.orthonormal, design.orthonormal
        common = old.T @ new
        null = np.linalg.qr(common.T, mode="complete")[0][:, len(common) :]
        added = np.ascontiguousarray((new @ null).T)
        weighted = (base.weights[:, None] * added).reshape(-1, len(old))
        shape = len(inverses), len(added), -1
        border, corner = (weighted @ old).reshape(shape), (weighted @ added.T).reshape(shape)
        solved = border @ inverses
        left, schur = null.T - solved @ common, corner - solved @ border.mT
        # Each model's readout is the first `rank` rows of the map to coefficients, times (PᵀWP)⁻¹.
        rows = design.to_coefficients[:rank]
        self._known = rows @ common.T @ inverses @ common
        self._known += rows @ left.mT @ np.linalg.inv(schur) @ left
        super().__init__(design, base.spectra, rank)

    def _readout(self, model: int, rank: int) -> np.ndarray:
        return self._known[model]


class ExtendedNoise:
    """Extends the `noise` that was learnt with `factors` from `values` (volumes, voxels)."""

    def __init__(self, noise: FittedNoise, factors: Factorisation, values: np.ndarray) -> None:
        self._noise, self._design = noise, noise.family.whitening.design
        self._sample = sample_residuals(factors, values, MANY_VOXELS // 2)
        whitened = self._design.leaves(self._sample)
        self._power = self._design.band_power(whitened)
        self._misfit = log_misfit(self._design, self._power)
        ols = project(factors, values[:, :: 1 + (values.shape[1] - 1) // MANY_VOXELS])
        self.family, self.tested = noise.family, ols.tested
        self.unshrunk = noise.family.fit(spectral_residuals(factors, ols)).unshrunk
        """For `learn_sharing`, the spectra of evenly spaced voxels, which all runs have alike."""

    @cached_property
    def _inverses(self) -> np.ndarray:
        """(QᵀWQ)⁻¹ (models, columns, columns), for the weights W of each working spectrum."""
        basis, weights = self._design.orthonormal, self.family.whitening.weights
        return np.linalg.inv([basis.T * of_model @ basis for of_model in weights])

    def to(self, factors: Factorisation) -> tuple[FittedNoise, np.ndarray, np.ndarray]:
        """The model for `factors`, ready for `fit_block`.

        Also returns a sample's whitened residuals (frequencies, voxels), and their band power.
        """
        noise, bands, basis = self._noise, self._design.bands, SpikedBasis.of(factors)
        if isinstance(family := copy(noise.family), SmoothSpectrumNoise):
            basis = without_slowest(basis, noise.slowest) if noise.slowest else basis
            design = whitened_design(basis, bands, self._design.spectrum)
            # A filter's columns are chosen anew for each design, so the old span may be lost.
            if noise.slowest:
                family.whitening = Whitening(design, family.whitening.spectra, factors.rank)
            else:
                family.whitening = _Bordered(design, family.whitening, self._inverses, factors.rank)
        else:
            family = AR1Noise(basis.matrix, bands, factors.rank)
            design = family.whitening.design
        whitened = design.leaves(self._sample)
        power = design.band_power(whitened)
        if (is_left := power.sum(axis=0) > _LEAST_LEFT * self._power.sum(axis=0)).any():
            whitened, power = whitened.compress(is_left, axis=1), power[:, is_left]
        if isinstance(family, SmoothSpectrumNoise):
            prior, change = family.prior, log_misfit(design, power) - self._misfit
            weighted = prior.shapes.T * design.band_dof
            shift = np.linalg.solve(weighted @ prior.shapes, weighted @ change)
            family.prior = replace(prior, design=design, mean=prior.mean + shift)
            family.error = family.prior.error
        arrays = {name: copy(getattr(noise, name)) for name in _PER_VOXEL}
        return replace(noise, family=family, **arrays), whitened, power


def learn_sharing(runs: Sequence[ExtendedNoise]) -> SharedSpectra | None:
    """What the runs' spectra have in common before any columns are added, if they can share."""
    priors = [run.family.prior for run in runs if isinstance(run.family, SmoothSpectrumNoise)]
    if len(priors) < 2 or not (tested := np.all([run.tested for run in runs], axis=0)).any():
        return None
    unshrunk = [run.unshrunk for run in runs if run.unshrunk is not None]
    return SharedSpectra(priors, unshrunk, np.flatnonzero(tested))
