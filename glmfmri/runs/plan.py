"""Runs that have been opened and checked together, and are ready to be read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.design import Design
from glmfmri.io.masks import resolve_space
from glmfmri.io.space import Space
from glmfmri.io.stream import Columns, check_readable, read_columns
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.provenance import describe_input, describe_software
from glmfmri.runs.model import Model
from glmfmri.runs.motion import head_motion
from glmfmri.runs.run import OpenRun, by_run


@dataclass(frozen=True)
class Plan:
    """Runs whose headers, tables, designs and mask have all been checked."""

    runs: tuple[OpenRun, ...]
    mask: Any
    """As the user gave it."""
    space: Space
    model: Model
    notices: tuple[str, ...]

    @property
    def designs(self) -> list[Design]:
        return [run.design for run in self.runs]

    @cached_property
    def motion(self) -> list[pd.DataFrame]:
        return [head_motion(run.design, run.source.confounds) for run in self.runs]

    def read(self, index: int, progress: Progress = no_progress) -> Columns:
        run = self.runs[index]
        return read_columns(run.series, self.space, run.design.kept, self.model.smooth, progress)

    def reread(self, index: int) -> np.ndarray:
        columns = self.read(index)
        return columns.values + columns.offset


def make_plan(runs: Sequence[OpenRun], mask: Any, model: Model) -> Plan:
    space, of_mask = resolve_space([run.series for run in runs], mask)
    for run in runs:
        check_readable(run.series, space, model.smooth)
    return Plan(tuple(runs), mask, space, model, (*by_run([run.notices for run in runs]), *of_mask))


def describe_plan(plan: Plan) -> dict[str, Any]:
    runs = [
        {
            "bold": describe_input(run.source.bold),
            "events": describe_input(run.source.events),
            "confounds": describe_input(run.source.confounds),
            "volumes": run.series.n_volumes,
            "tr": run.timing.tr,
            "tr_source": run.timing.source,
            "start_time": run.timing.start_time,
        }
        for run in plan.runs
    ]
    return describe_software() | {
        "model": plan.model.model_dump(mode="json"),
        "runs": runs,
        "mask": describe_input(plan.mask) or "computed",
    }
