"""What the solver asks of a noise model.

A model works on residuals of unit variance. It assigns each voxel one of a few working spectra to
weight the fit with, and keeps a few parameters from which any contrast's variance follows.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from glmfmri.glm.estimate import VarianceError
from glmfmri.glm.noise.gls import Whitening
from glmfmri.glm.noise.spectral import WhitenedDesign


@dataclass(frozen=True)
class BlockNoise:
    """What a noise model finds in a block of voxels."""

    correction: np.ndarray
    """θ_GLS − θ_OLS, (rank, voxels)."""
    model: np.ndarray
    parameters: np.ndarray
    """(parameters, voxels)."""
    misfit: np.ndarray
    """χ² per band of the residual spectrum against the model's: near 1 if whitening worked."""
    unshrunk: np.ndarray | None = None
    """`parameters` as the voxel's own data give them, if the model can share them between runs."""


class NoiseModel(Protocol):
    whitening: Whitening
    n_parameters: int

    def fit(self, residuals: np.ndarray) -> BlockNoise:
        """Fit a block of `spectral_residuals`."""

    def variance(
        self, rows: np.ndarray, model: np.ndarray, parameters: np.ndarray
    ) -> tuple[np.ndarray, VarianceError]:
        """The factor (voxels,) on `whitening.covariance(rows)`, and how uncertain it is."""

    def spectral_sums(
        self, weights: np.ndarray, model: np.ndarray, parameters: np.ndarray
    ) -> np.ndarray:
        """`weights` (k, frequencies) @ each voxel's spectrum, over the usable frequencies."""


def band_misfit(design: WhitenedDesign, excess: np.ndarray) -> np.ndarray:
    """χ² per band, from observed over expected band power less one (bands, voxels)."""
    return (design.band_dof / (2 * len(design.bands))).astype(np.float32) @ np.square(excess)
