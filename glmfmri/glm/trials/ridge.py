"""Trial estimates shrunk towards their run's common response.

In each run and voxel, with nuisance projected out,

    y = Z·(μ + δ) + e,    δ ~ N(0, σ²/α·I),    e ~ N(0, σ²·I),

and the estimate is the posterior mean of μ + δ. The common response μ is free and σ² is the run's
own. A voxel has one α for all runs: with one per run, it would be on another scale in each.

A large α would flatten δ until only the error of each run's μ was left. So where trials would keep
less than `LEAST_GAIN` of their own δ on average, the voxel's δ are scaled up to that, in all runs.
"""

from collections.abc import Sequence

import numpy as np

from glmfmri.glm.factorise import RANK_TOLERANCE
from glmfmri.glm.trials.estimates import TrialRun
from glmfmri.models.linalg import ridge_log_evidence, truncated_svd
from glmfmri.parallel import Progress, blocks, map_threads, no_progress, serial_blas

# Candidates for α, in units of a typical trial's sum of squares.
RELATIVE_PENALTIES = 2.0 ** np.arange(3, -20.1, -0.5)
LEAST_GAIN = 0.9


class _Deviations:
    """A run's trials, split into their sum and the singular directions of the rest."""

    def __init__(self, run: TrialRun) -> None:
        self.run, trials, factors = run, run.trials, run.model.factors
        common = trials.sum(axis=1)
        self.to_common = common / max(common @ common, np.finfo(float).tiny)
        overlap = self.to_common @ trials
        self.svd = truncated_svd(trials - np.outer(common, overlap), RANK_TOLERANCE)
        self.to_trials = self.svd.vt.T - overlap @ self.svd.vt.T
        self.dof = factors.kept.sum() - factors.nuisance_rank - 1

    def split(self, block: slice) -> tuple[np.ndarray, np.ndarray]:
        theta = self.run.coordinates[:, block].astype(np.float64)
        return self.to_common @ theta, self.svd.u.T @ theta

    def log_evidence(self, projected: np.ndarray, block: slice, alphas: np.ndarray) -> np.ndarray:
        residual_ss = self.run.residual_ss[block]
        return ridge_log_evidence(self.svd.s**2, projected, residual_ss, self.dof, alphas)

    def effective_trials(self, alphas: np.ndarray) -> np.ndarray:
        """For each α, the sum over trials of the share of its own δ that each keeps."""
        return (1 / (1 + alphas[:, None] / self.svd.s**2)).sum(axis=1)

    def estimates(
        self, common: np.ndarray, projected: np.ndarray, alpha: np.ndarray, boost: np.ndarray
    ) -> np.ndarray:
        s = self.svd.s[:, None]
        estimates = common + self.to_trials @ (projected * s * boost / (s**2 + alpha))
        estimates[np.isinf(self.run.model.vif)] = np.nan
        return estimates


def ridge(
    runs: Sequence[TrialRun], outs: Sequence[np.ndarray], progress: Progress = no_progress
) -> np.ndarray:
    """Write each run's estimates into its `outs` (trials, voxels). Returns each voxel's α."""
    with serial_blas():
        parts = [_Deviations(run) for run in runs]
    sizes = [np.square(run.trials).sum(axis=0)[run.model.usable] for run in runs]
    alphas = np.median(np.concatenate(sizes)) * RELATIVE_PENALTIES
    kept = np.sum([part.effective_trials(alphas) for part in parts], axis=0)
    free = sum(max(np.isfinite(run.model.vif).sum() - 1, 0) for run in runs)
    boosts = np.maximum(1, LEAST_GAIN * free / np.where(kept > 0, kept, np.inf))
    scales = np.array([run.scale for run in runs])

    def fit(block: slice) -> np.ndarray:
        splits = [part.split(block) for part in parts]
        evidence = sum(
            np.where(np.isfinite(scale), part.log_evidence(projected, block, alphas), 0)
            for part, (_, projected), scale in zip(parts, splits, scales[:, block], strict=True)
        )
        best = np.argmax(evidence, axis=0)
        for part, split, scale, out in zip(parts, splits, scales[:, block], outs, strict=True):
            out[:, block] = part.estimates(*split, alphas[best], boosts[best]) * scale
        return alphas[best]

    chosen = map_threads(fit, blocks(scales.shape[1], 2048), progress, "Shrinking trials")
    return np.where(np.isfinite(scales).any(axis=0), np.concatenate(chosen), np.nan)
