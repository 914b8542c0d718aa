"""The model behind each run's estimates, from which its residuals can be had again."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.design import Design
from glmfmri.design.trials import TrialDesign
from glmfmri.engine.loading import SavedResult
from glmfmri.errors import InputError
from glmfmri.glm.trials.estimates import TrialModel, VoxelGroup, trial_residuals
from glmfmri.glm.trials.noise import Whitener
from glmfmri.io.series import open_series
from glmfmri.io.space import Space
from glmfmri.io.stream import Columns, read_columns
from glmfmri.results.provenance import Input, InputFile
from glmfmri.runs.record import RunRecord

_OF_DESIGN = ("responses", "nuisance", "energy")


@dataclass(frozen=True, repr=False, eq=False)
class FittedTrials:
    """The model behind one run's estimates."""

    components: int
    """How many components of shared noise were removed."""
    groups: tuple[VoxelGroup, ...]
    scale: np.ndarray
    """(voxels,) from the data's units to those of estimates; NaN where untested."""
    read: Callable[[], Columns]
    design: Design | None = None
    """With a column for each condition, and the run's events and frame times. It is not saved."""
    whitener: Whitener | None = None
    identity: str = ""
    """It is the same wherever this run's data were fitted, and empty if that is not known."""
    record: RunRecord | None = None

    @property
    def dof(self) -> int:
        """The degrees of freedom of `residuals`. Very close trials may leave none."""
        return min(group.model.factors.dof for group in self.groups)

    def residuals(self) -> np.ndarray:
        """(volumes, voxels) in the unit of the estimates; NaN where they were not fitted.

        They are those of least squares on the whole model, with no penalty and no whitening, so
        they hold no response to any trial. The run is read again.
        """
        residuals = trial_residuals(self.read().values, self.groups)
        residuals *= self.scale
        return residuals

    def within(self, inside: np.ndarray) -> "FittedTrials":
        """The model of just the voxels that `inside` marks."""
        numbers = np.cumsum(inside) - 1
        groups = [replace(g, voxels=numbers[g.voxels[inside[g.voxels]]]) for g in self.groups]
        read = partial(_read_within, self.read, inside)
        return replace(self, groups=tuple(groups), scale=self.scale[inside], read=read)


def run_arrays(runs: Mapping[int, FittedTrials]) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays from which residuals can be had again. They are far smaller than the residuals."""
    for index, run in runs.items():
        designs = [group.model.design for group in run.groups]
        group_of = np.empty(len(run.scale), np.uint8)
        for number, group in enumerate(run.groups):
            group_of[group.voxels] = number
        yield f"{index}_identity", np.array([run.identity])
        yield f"{index}_group", group_of
        yield f"{index}_scale", run.scale.astype(np.float32)
        yield f"{index}_kept", designs[0].kept
        for name in _OF_DESIGN:  # groups go last, where copies compress
            yield f"{index}_{name}", np.stack([getattr(one, name) for one in designs], axis=-1)


def saved_runs(stored: SavedResult, space: Space, series: Sequence[Any]) -> dict[int, FittedTrials]:
    """By index, the runs' models from a job's `run_arrays`.

    They read `series`, if any are given, and otherwise the files that the job recorded.
    """
    arrays, record, runs = stored.output("designs"), stored.record, {}
    indices = [int(name.split("_")[0]) for name in arrays if name.endswith("_kept")]
    for place, index in enumerate(indices):
        run = record.runs[place if record.is_assembled else index]
        names = ("group", "scale", "kept", *_OF_DESIGN)
        group_of, scale, kept, *parts = (arrays[f"{index}_{name}"] for name in names)
        groups = []
        for number in range(parts[0].shape[-1]):
            responses, nuisance, energy = (part[..., number] for part in parts)
            table = pd.DataFrame(index=range(len(energy)))
            design = TrialDesign(table, responses, energy, nuisance, kept, run.tr)
            voxels = np.flatnonzero(group_of == number)
            groups.append(VoxelGroup(voxels, TrialModel.of(design, "lsa")))
        given = series[index] if series else None
        read = partial(_read_run, given, run.bold, space, kept, record.model.smooth)
        identity = str(arrays.get(f"{index}_identity", [""])[0])
        runs[index] = FittedTrials(0, tuple(groups), scale, read, identity=identity, record=run)
    return runs


def _read_within(read: Callable[[], Columns], inside: np.ndarray) -> Columns:
    whole = read()
    return Columns(whole.values[:, inside], whole.offset[inside])


def _read_run(series: Any, bold: Input, *how: Any) -> Columns:
    """A run's data from `series` or else from the file `bold`. `how` goes to `read_columns`."""
    if series is not None:
        return read_columns(open_series(series), *how)
    if not isinstance(bold, InputFile) or not bold.path.exists() or bold.has_changed:
        raise InputError(
            f"The residuals come from {bold.path if isinstance(bold, InputFile) else bold}, which "
            "has gone or changed since the patterns were estimated. Run glmfmri betas again, or "
            "set the option noise to 'none'."
        )
    return read_columns(open_series(bold.path), *how)
