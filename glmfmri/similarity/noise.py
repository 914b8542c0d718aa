"""The residuals of the patterns' model, from which their noise is estimated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from glmfmri.errors import DesignError, InputError
from glmfmri.io.memory import require_memory
from glmfmri.parallel import Progress

_LEAST_DOF = 10


@dataclass(frozen=True, eq=False)
class Residuals:
    """Those of all runs, which are read one at a time, each as (volumes, voxels)."""

    runs: Sequence[Callable[[], np.ndarray]]
    volumes: int
    dof: int

    @classmethod
    def of(cls, runs: Sequence[Any]) -> "Residuals":
        """From the `FittedTrials` behind some patterns."""
        if not runs:
            raise InputError(
                "The noise covariance comes from the fit's residuals, which these patterns lack. "
                "Estimate them with this version's fit_trials or glmfmri betas, or set the option "
                "noise to 'none'. In Python, residuals= takes your own."
            )
        free = [run for run in runs if run.dof > 0]
        volumes = sum(int(run.groups[0].model.factors.kept.sum()) for run in free)
        readers = [partial(_kept_residuals, run) for run in free]
        return cls(readers, volumes, sum(run.dof for run in free))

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

    def read(self, columns: np.ndarray, progress: Progress) -> np.ndarray:
        """(columns, volumes) in float32, if there are enough residuals and they fit in memory."""
        if self.dof < _LEAST_DOF:
            raise DesignError(
                f"The fit leaves {self.dof} degrees of freedom, too few to estimate the noise. "
                "Estimate the patterns with per set to 'run', or set the option noise to 'none'."
            )
        # All are held in float32 with a copy, and one run's data, fit and residuals as it is read.
        needed = (8 + 20 / len(self.runs)) * self.volumes * len(columns)
        job = f"The residuals of {self.volumes:,} volumes × {len(columns):,} voxels"
        require_memory(needed, job, "Give regions or a smaller mask.")
        noise, start = np.empty((len(columns), self.volumes), np.float32), 0
        for done, read in enumerate(self.runs):
            progress("Reading residuals", done, len(self.runs))
            part = read()[:, columns].T
            noise[:, start : (start := start + part.shape[1])] = part
        return noise


def _kept_residuals(run: Any) -> np.ndarray:
    return run.residuals()[run.groups[0].model.factors.kept]
