"""Volumes that an artefact has spoilt across the image, which no stationary noise model covers.

Left in, a jerk of the head counts as signal wherever it meets the rise or fall of a regressor.
"""

import numpy as np
from scipy import fft, special

from glmfmri.glm.noise.pooled import independent_series, pooled_design
from glmfmri.glm.noise.spectral import (
    WhitenedDesign,
    inverse_cosine_transform,
    make_bands,
    with_spikes,
)

VARIANCE_RATIO = 4.0
# The chance that a run of well-behaved noise loses a volume.
_FALSE_ALARM = 1e-3
_MOST_OF_DOF = 0.1
# A volume that the design needs in order to estimate some column is never given up.
_LEAST_FREE_SHARE = 0.1


def outlying_volumes(basis: np.ndarray, tr: float, residuals: np.ndarray) -> np.ndarray:
    """Sorted indices of the volumes that their neighbours in time predict far worse than usual.

    `basis` and `residuals` (frequencies, voxels) are in the cosine basis.
    """
    found: list[int] = []
    most = int(_MOST_OF_DOF * (len(basis) - basis.shape[1]))
    for _ in range(3):
        extended = with_spikes(basis, found)
        design = pooled_design(extended, make_bands(extended, tr), residuals)
        before = len(found)
        for volume in _peaks(_surprise(design, residuals)):
            if len(found) < most and _leaves_rank(basis, [*found, volume]):
                found.append(volume)
        if len(found) == before:
            break
    return np.sort(np.array(found, dtype=int))


def _surprise(design: WhitenedDesign, residuals: np.ndarray) -> np.ndarray:
    """For each volume, the mean over voxels of a spike's t², as a multiple of the threshold."""
    whitened = design.whiten(residuals)[0].astype(np.float64)
    whitened /= np.maximum(np.linalg.norm(whitened, axis=0), 1e-30)
    weights, count = 1 / design.spectrum, len(whitened)
    root = np.sqrt(weights)[:, None]
    # diag(CᵀWC), by cos²x = (1 + cos 2x)/2.
    ripple = fft.fft(weights, 2 * count).real[1::2] - weights[0]
    precision = (weights.sum() + ripple) / count
    free = precision - np.sum(inverse_cosine_transform(design.orthonormal * root) ** 2, axis=1)
    judged = free > _LEAST_FREE_SHARE * precision
    ratio = np.zeros(count)
    if not judged.any():
        return ratio
    squares = np.mean(inverse_cosine_transform(whitened * root) ** 2, axis=1)
    ratio[judged] = squares[judged] / free[judged]
    half_dof = 0.5 / np.average(1 / independent_series(design, whitened), weights=design.band_dof)
    by_chance = special.gammainccinv(half_dof, [_FALSE_ALARM / count, 0.5])
    threshold = max(VARIANCE_RATIO, by_chance[0] / by_chance[1]) * np.median(ratio[judged])
    return ratio / max(threshold, 1e-30)


def _peaks(surprise: np.ndarray) -> list[int]:
    """Local maxima above 1, highest first. A spike's neighbours may look odd only through it."""
    padded = np.pad(surprise, 1)
    peaks = np.flatnonzero((surprise > 1) & (surprise >= padded[:-2]) & (surprise > padded[2:]))
    return peaks[np.argsort(-surprise[peaks])].tolist()


def _leaves_rank(basis: np.ndarray, volumes: list[int]) -> bool:
    spikes = with_spikes(basis[:, :0], volumes)
    return bool(np.linalg.norm(basis.T @ spikes, 2) ** 2 < 1 - _LEAST_FREE_SHARE)
