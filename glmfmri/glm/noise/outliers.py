"""Volumes that an artefact has spoilt across the image, which no stationary noise model covers.

Left in, a jerk of the head counts as signal wherever it meets the rise or fall of a regressor.
"""

import numpy as np
from scipy import special

from glmfmri.glm.factorise import Factorisation
from glmfmri.glm.noise.filters import low_pass_edge
from glmfmri.glm.noise.modes import Modes
from glmfmri.glm.noise.pooled import Survey, pooled_design
from glmfmri.glm.noise.sample import FEW_VOXELS, sample_residuals
from glmfmri.glm.noise.spectral import SpikedBasis, WhitenedDesign, make_bands
from glmfmri.models.linalg import truncated_svd
from glmfmri.notices import Notice

VARIANCE_RATIO = 4.0
# The chance that a run of well-behaved noise loses a volume.
_FALSE_ALARM = 1e-3
_MOST_OF_DOF = 0.1
_MOST_ROUNDS = 20
# A volume that the design needs in order to estimate some column is never given up.
_LEAST_FREE_SHARE = 0.1


def outlying_volumes(
    factors: Factorisation, task: np.ndarray, tr: float, values: np.ndarray
) -> np.ndarray:
    """Sorted indices of the volumes that their neighbours in time predict far worse than usual.

    `task` is the design's (volumes, task columns), and `values` the data (volumes, voxels).
    """
    residuals, basis = sample_residuals(factors, values, FEW_VOXELS), SpikedBasis.of(factors)
    judge = _with_latency(basis, task)
    outliers: list[int] = []
    # A decay, as before the steady state, shows one volume in each round.
    for _ in range(_MOST_ROUNDS):
        extended = judge.with_gaps(outliers)
        design = pooled_design(extended, make_bands(extended, tr), residuals)
        before = len(outliers)
        for volume in _peaks(_surprise(design, basis.modes, residuals)):
            if len(outliers) < int(_MOST_OF_DOF * factors.dof) and _leaves_rank(
                judge, [*outliers, volume]
            ):
                outliers.append(volume)
        if len(outliers) == before:
            break
    extended = basis.with_gaps(outliers)
    if outliers and low_pass_edge(extended, make_bands(extended, tr), residuals):
        outliers = []  # A filter has smeared any spike over its neighbours.
    return np.sort(np.array(outliers, dtype=int))


def outlier_notices(volumes: np.ndarray) -> list[Notice]:
    """What to tell the user about a run's `outlying_volumes`."""
    if not len(volumes):
        return []
    text = (
        f"Volumes that jump across the image with over {VARIANCE_RATIO:g} times the usual "
        f"variance were given no weight: {', '.join(map(str, volumes))} (from 0)."
    )
    return [Notice("outlying_volumes", text)]


def _with_latency(basis: SpikedBasis, task: np.ndarray) -> SpikedBasis:
    """Add the task's derivatives, so that an early response is not taken for an artefact."""
    if 8 * task.shape[1] > basis.shape[0] - basis.shape[1]:
        return basis
    slopes = np.gradient(task, axis=0)
    changes = basis.modes.transform(np.hstack([slopes, np.diff(task, 2, 0, task[:1], task[-1:])]))
    changes /= np.maximum(np.linalg.norm(changes, axis=0), 1e-30)
    svd = truncated_svd(basis.unexplained(changes))
    return basis.with_regressors(svd.u[:, svd.s > 1e-3])


def _surprise(design: WhitenedDesign, modes: Modes, residuals: np.ndarray) -> np.ndarray:
    """For each volume, the mean over voxels of a spike's t², as a multiple of the threshold."""
    whitened = design.leaves(residuals).astype(np.float64)
    whitened /= np.maximum(np.linalg.norm(whitened, axis=0), 1e-30)
    weights, count = 1 / design.spectrum, len(whitened)
    root, basis = np.sqrt(weights)[:, None], design.for_sums
    precision = modes.between_volumes(weights, np.arange(count), np.arange(count))
    free = precision - np.sum(modes.inverse(basis * root.astype(basis.dtype)) ** 2, axis=1)
    judged = free > _LEAST_FREE_SHARE * precision
    ratio = np.zeros(count)
    if not judged.any():
        return ratio
    squares = np.mean(modes.inverse(whitened * root) ** 2, axis=1)
    ratio[judged] = squares[judged] / free[judged]
    worth = Survey(design, residuals).independent_series
    half_dof = 0.5 / np.average(1 / worth, weights=design.band_dof)
    by_chance = special.gammainccinv(half_dof, [_FALSE_ALARM / count, 0.5])
    threshold = max(VARIANCE_RATIO, by_chance[0] / by_chance[1]) * np.median(ratio[judged])
    return ratio / max(threshold, 1e-30)


def _peaks(surprise: np.ndarray) -> list[int]:
    """Local maxima above 1, highest first. A spike's neighbours may look odd only through it."""
    padded = np.pad(surprise, 1)
    peaks = np.flatnonzero((surprise > 1) & (surprise >= padded[:-2]) & (surprise > padded[2:]))
    return peaks[np.argsort(-surprise[peaks])].tolist()


def _leaves_rank(basis: SpikedBasis, volumes: list[int]) -> bool:
    at_volumes = basis.modes.inverse(basis.regressors)[volumes]
    return bool(np.linalg.norm(at_volumes, 2) ** 2 < 1 - _LEAST_FREE_SHARE)
