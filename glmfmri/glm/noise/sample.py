"""The voxels from which a run's noise is learnt."""

import numpy as np

from glmfmri.glm.factorise import Factorisation, project
from glmfmri.glm.noise.spectral import series_blocks, spectral_residuals
from glmfmri.parallel import map_threads

# Enough to see what all voxels share, and enough to see how they differ.
FEW_VOXELS, MANY_VOXELS = 256, 2048


def sample_residuals(
    factors: Factorisation, values: np.ndarray, count: int, only_centre: bool = False
) -> np.ndarray:
    """`spectral_residuals` of a fixed random choice of at most `count` voxels that hold noise.

    With `only_centre`, just the mean is taken out, and the scale stays that of the residuals.
    """
    kept = np.flatnonzero(factors.kept)
    probes = values[kept[np.linspace(0, len(kept) - 1, 6).astype(int)]]
    # A mask may be mostly background, which would leave a blind sample nearly empty.
    varied = np.flatnonzero(np.isfinite(probes).all(axis=0) & (probes != probes[0]).any(axis=0))
    rng = np.random.default_rng(0)
    chosen = np.sort(rng.choice(varied, min(len(varied), count), replace=False))

    def of_block(block: slice) -> np.ndarray:
        ols = project(factors, values.take(chosen[block], axis=1))
        residuals = spectral_residuals(factors, ols)
        noisy = ols.tested & (np.einsum("kv,kv->v", residuals, residuals) > 0.9 * factors.dof)
        if only_centre:
            ols.coordinates[1:] = 0
            residuals = spectral_residuals(factors, ols)
        return residuals.compress(noisy, axis=1)

    parts = map_threads(of_block, series_blocks(len(values), len(chosen)))
    if any(part.size for part in parts):
        return np.hstack(parts)
    # The design fits every series perfectly, so any spectrum serves: take a flat one.
    white = rng.standard_normal((len(values), FEW_VOXELS))
    return spectral_residuals(factors, project(factors, white))
