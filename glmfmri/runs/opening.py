"""From the runs that an analysis is given to their plan."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from glmfmri.runs.model import Model
from glmfmri.runs.plan import Plan, make_plan
from glmfmri.runs.run import OpenRun, Run, as_runs, open_runs
from glmfmri.runs.tables import NoTask


def open_plan(runs: Run | Iterable[Run] | Plan, mask: Any, model: Model) -> Plan:
    """Open and check runs. A study gives their `Plan`, as it has opened them already."""
    if isinstance(runs, Plan):
        return runs
    return make_plan(open_runs(as_runs(runs), model), mask, model)


def open_without_task(given: Sequence[Run | OpenRun], mask: Any, model: Model) -> Plan:
    """A plan whose designs hold the confounds and the drift alone. The runs keep their events."""
    runs = [run.source if isinstance(run, OpenRun) else run for run in given]
    opened = open_runs([replace(run, events=NoTask()) for run in runs], model)
    restored = [
        replace(one, source=replace(one.source, events=run.events))
        for one, run in zip(opened, runs, strict=True)
    ]
    return make_plan(restored, mask, model)
