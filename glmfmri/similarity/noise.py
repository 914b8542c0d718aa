"""The fit's residuals, and mean patterns in units of that noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from glmfmri.errors import DesignError, InputError
from glmfmri.io.memory import require_memory
from glmfmri.parallel import Progress
from glmfmri.similarity.distances import Pairs
from glmfmri.similarity.patterns import ScaledPatterns

_LEAST_DOF = 10


@dataclass(frozen=True, eq=False)
class Residuals:
    """Those of all runs, which are read one at a time, each as (volumes, voxels)."""

    runs: Sequence[Callable[[], np.ndarray]]
    volumes: int
    dof: int

    @classmethod
    def of(cls, runs: Sequence[Any]) -> "Residuals | None":
        """From the `FittedTrials` behind some patterns. None if there are none."""
        free = [run for run in runs if run.dof > 0]
        kept = [run.groups[0].model.factors.kept for run in free]
        readers = [partial(_kept_residuals, *pair) for pair in zip(free, kept, strict=True)]
        volumes, dof = sum(map(np.count_nonzero, kept)), sum(run.dof for run in free)
        return cls(readers, int(volumes), dof) if runs else None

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


def _kept_residuals(run: Any, kept: np.ndarray) -> np.ndarray:
    return run.residuals()[kept]


def checked_residuals(residuals: Residuals | None, voxels: int) -> Residuals:
    """The same residuals, if there are enough of them and they fit in memory."""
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
    # All are held in float32 with a copy, and one run's data, fit and residuals as it is read.
    require_memory(
        (8 + 20 / max(len(residuals.runs), 1)) * residuals.volumes * voxels,
        f"The residuals of {residuals.volumes:,} volumes × {voxels:,} voxels",
        "Give regions or a smaller mask.",
    )
    return residuals


def scale_patterns(
    estimates: np.ndarray,
    pairs: Pairs,
    needed: np.ndarray,
    residuals: Residuals | None,
    is_diagonal: bool,
    progress: Progress,
) -> tuple[ScaledPatterns, np.ndarray]:
    """Mean patterns over their noise, in the columns that every run has, and those columns.

    `estimates` are (patterns, the `needed` columns). With `is_diagonal`, only the residuals'
    variances are used, and not their covariances.
    """
    means = pairs.compared(estimates)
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
        return ScaledPatterns(pairs, means), needed[is_whole]
    means *= (scale := np.sqrt(residuals.dof) / length)
    if is_diagonal:
        return ScaledPatterns(pairs, means, scale=scale), needed[is_whole]
    noise = noise if is_whole.all() else noise[is_whole]
    noise /= length[:, None]
    return ScaledPatterns(pairs, means, noise, residuals.dof, scale), needed[is_whole]
