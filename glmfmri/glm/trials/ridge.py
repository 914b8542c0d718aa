"""Trial estimates shrunk towards their run's common response.

In each run and voxel, with nuisance projected out,

    y = Z·(μ + δ) + e,    δ ~ N(0, σ²/α·I),    e ~ N(0, σ²·I),

and the estimate is the posterior mean of μ + δ. The common response μ is free and σ² is the run's
own. A voxel has one α for all runs: with one per run, it would be on another scale in each.

A large α would flatten δ until only the error of each run's μ was left. So a voxel's δ are scaled
up, by one factor for all runs, until trials keep the whole of their own δ on average.
"""

from collections.abc import Sequence

import numpy as np

from glmfmri.glm.factorise import RANK_TOLERANCE
from glmfmri.glm.trials.estimates import TrialRun, map_groups
from glmfmri.models.linalg import ridge_log_evidence, truncated_svd
from glmfmri.parallel import Progress, no_progress, serial_blas

# Candidates for α, in units of a typical trial's sum of squares.
RELATIVE_PENALTIES = 2.0 ** np.arange(3, -20.1, -0.5)


class _Deviations:
    """A group's trials in one run, split into their sum and the rest's singular directions."""

    def __init__(self, run: TrialRun, group: int) -> None:
        self.run, self.group, self.model = run, group, run.groups[group].model
        trials = run.trials[group]
        self.sizes, factors = np.square(trials).sum(axis=0), self.model.factors
        common = trials.sum(axis=1)
        self.to_common = common / max(common @ common, np.finfo(float).tiny)
        overlap = self.to_common @ trials
        self.svd = truncated_svd(trials - np.outer(common, overlap), RANK_TOLERANCE)
        self.to_trials = self.svd.vt.T - overlap @ self.svd.vt.T
        self.dof = factors.kept.sum() - factors.nuisance_rank - 1

    def split(self, columns: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        theta = self.run.coordinates(self.group, columns)
        return self.to_common @ theta, self.svd.u.T @ theta

    def log_evidence(
        self, projected: np.ndarray, columns: slice | np.ndarray, alphas: np.ndarray
    ) -> np.ndarray:
        """(alphas, voxels), and zero for a voxel that is untested in this run."""
        residual_ss = self.run.residual_ss[columns]
        evidence = ridge_log_evidence(self.svd.s**2, projected, residual_ss, self.dof, alphas)
        return np.where(np.isfinite(self.run.scale[columns]), evidence, 0)

    def effective_trials(self, alphas: np.ndarray) -> np.ndarray:
        """For each α, the sum over trials of the share of its own δ that each keeps."""
        return (1 / (1 + alphas[:, None] / self.svd.s**2)).sum(axis=1)

    def estimates(
        self, common: np.ndarray, projected: np.ndarray, alpha: np.ndarray, boost: np.ndarray
    ) -> np.ndarray:
        s = self.svd.s[:, None]
        estimates = common + self.to_trials @ (projected * s * boost / (s**2 + alpha))
        estimates[np.isinf(self.model.vif)] = np.nan
        return estimates


def _candidates(parts: Sequence[_Deviations]) -> tuple[np.ndarray, np.ndarray]:
    """The values of α for one group's runs, and the factor on δ that goes with each."""
    sizes = np.concatenate([part.sizes[part.model.usable] for part in parts])
    alphas = (np.median(sizes) if len(sizes) else 1.0) * RELATIVE_PENALTIES
    kept = np.sum([part.effective_trials(alphas) for part in parts], axis=0)
    free = sum(max(np.isfinite(part.model.vif).sum() - 1, 0) for part in parts)
    return alphas, np.maximum(1, free / np.where(kept > 0, kept, np.inf))


def ridge(runs: Sequence[TrialRun], progress: Progress = no_progress) -> np.ndarray:
    """Turn each run's `values` into its estimates, and return each voxel's α.

    The runs must group their voxels alike.
    """
    groups = runs[0].groups
    with serial_blas():
        deviations = [[_Deviations(run, index) for run in runs] for index in range(len(groups))]
    candidates = [_candidates(parts) for parts in deviations]
    chosen = np.empty(len(runs[0].mean))

    def fit(index: int, columns: slice | np.ndarray) -> None:
        parts, (alphas, boosts) = deviations[index], candidates[index]
        splits = [part.split(columns) for part in parts]
        evidence = sum(
            part.log_evidence(projected, columns, alphas)
            for part, (_, projected) in zip(parts, splits, strict=True)
        )
        best = np.argmax(evidence, axis=0)
        for part, split in zip(parts, splits, strict=True):
            estimates = part.estimates(*split, alphas[best], boosts[best])
            part.run.values[:, columns] = estimates * part.run.scale[columns]
        chosen[columns] = alphas[best]

    map_groups(fit, groups, 2048, progress, "Shrinking trials")
    return np.where(np.any([run.tested for run in runs], axis=0), chosen, np.nan)
