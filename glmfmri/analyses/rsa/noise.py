"""The fit's residuals, and mean patterns in units of that noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from glmfmri.analyses.rsa.task import RsaTask
from glmfmri.analyses.trials.patterns import FittedTrials
from glmfmri.analyses.trials.stored import SavedRun
from glmfmri.errors import DesignError, InputError
from glmfmri.io.memory import require_memory
from glmfmri.parallel import Progress
from glmfmri.similarity.patterns import ScaledPatterns

_LEAST_DOF = 10


@dataclass(frozen=True, eq=False)
class Residuals:
    """Those of all runs, which are read one at a time, each as (volumes, voxels)."""

    runs: Sequence[Callable[[], np.ndarray]]
    volumes: int
    dof: int

    @classmethod
    def of(cls, runs: Sequence[FittedTrials | SavedRun]) -> "Residuals | None":
        if not runs:
            return None
        free = [run for run in runs if _dof(run) > 0]
        readers = [partial(_kept_residuals, run) for run in free]
        return cls(readers, sum(int(_kept(run).sum()) for run in free), sum(map(_dof, free)))

    @classmethod
    def given(cls, residuals: Any, voxels: int) -> "Residuals":
        """From an array or a list of arrays, whose design is not known."""
        values = np.vstack(residuals) if isinstance(residuals, list) else np.asarray(residuals)
        if values.ndim != 2 or values.shape[1] != voxels:
            raise InputError(
                f"The residuals have the shape {values.shape}. Give a row for each volume, and a "
                f"column for each of the {voxels:,} voxels."
            )
        return cls([lambda: values - values.mean(axis=0)], len(values), len(values) - 1)


def _dof(run: FittedTrials | SavedRun) -> int:
    return min(group.model.factors.dof for group in run.groups)


def _kept(run: FittedTrials | SavedRun) -> np.ndarray:
    return run.groups[0].model.factors.kept


def _kept_residuals(run: FittedTrials | SavedRun) -> np.ndarray:
    return run.residuals()[_kept(run)]


def checked_residuals(residuals: Residuals | None, voxels: int) -> Residuals:
    if residuals is None:
        raise InputError(
            "The noise covariance comes from the fit's residuals, which these patterns lack. "
            "Estimate them with this version's fit_trials or glmfmri betas, or set the option "
            "noise to 'none'. In Python, residuals= takes your own."
        )
    if residuals.dof < _LEAST_DOF:
        raise DesignError(
            f"The fit leaves {residuals.dof} degrees of freedom, too few to estimate the noise. "
            "Estimate the patterns with per set to 'run', or set the option noise to 'none'."
        )
    require_memory(
        8 * residuals.volumes * voxels,
        f"The residuals of {residuals.volumes:,} volumes × {voxels:,} voxels",
        "Give regions or a smaller mask.",
    )
    return residuals


def scale_patterns(
    data: np.ndarray,
    task: RsaTask,
    needed: np.ndarray,
    residuals: Residuals | None,
    progress: Progress,
) -> tuple[ScaledPatterns, np.ndarray]:
    """The mean patterns in those of the `needed` columns that every run has, and these columns."""
    estimates = data[np.ix_(task.rows, needed)]
    means = task.pairs.means(estimates) if task.pairs.distance == "crossnobis" else estimates[None]
    del estimates
    noise, length = None, np.ones(len(needed))
    if residuals is not None:
        noise, start = np.empty((len(needed), residuals.volumes), np.float32), 0
        for done, read in enumerate(residuals.runs):
            progress("Reading residuals", done, len(residuals.runs))
            part = read()[:, needed].T
            noise[:, start : (start := start + part.shape[1])] = part
        length = np.sqrt(np.einsum("vt,vt->v", noise, noise, dtype=np.float64))
    if not (is_whole := np.isfinite(means).all(axis=(0, 1)) & (length > 0)).any():
        raise InputError(
            "No voxel has an estimate in every pattern. Check the mask and the regions, and mark "
            "patterns with no estimate as false in a column 'usable'."
        )
    means, length = means[..., is_whole], length[is_whole].astype(np.float32)
    if residuals is None or noise is None:
        return ScaledPatterns(task.pairs, means), needed[is_whole]
    means *= np.sqrt(residuals.dof) / length
    if task.options.chosen_noise == "diagonal":
        return ScaledPatterns(task.pairs, means), needed[is_whole]
    noise = noise if is_whole.all() else noise[is_whole]
    noise /= length[:, None]
    return ScaledPatterns(task.pairs, means, noise, residuals.dof), needed[is_whole]
