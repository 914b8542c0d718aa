"""From a unit's files to opened runs and a plan, with no voxel of a series read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmfmri.design.strategies import Chosen, Strategy, apply_strategy
from glmfmri.errors import GlmfmriError, InputError
from glmfmri.io.bids.runs import RunFiles
from glmfmri.io.entities import spell
from glmfmri.io.masks import resolve_space
from glmfmri.io.sidecars import read_metadata
from glmfmri.io.tables import read_confounds
from glmfmri.runs.model import Model
from glmfmri.runs.plan import Plan, make_plan
from glmfmri.runs.run import OpenRun, Run, open_run, refuse_repeats
from glmfmri.study.settings import Settings
from glmfmri.study.units import Unit

_NOTABLE_MASK_LOSS = 0.05


@dataclass(frozen=True)
class Prepared:
    """Each run opened, or else the reason why it cannot be. `model` is what the runs were given."""

    unit: Unit
    model: Model
    runs: tuple[OpenRun | str, ...]

    @property
    def problems(self) -> list[str]:
        named = zip(self.unit.run_names, self.runs, strict=True)
        return [f"{name}: {run}" for name, run in named if isinstance(run, str)]

    def opened(self) -> list[OpenRun]:
        if self.problems:
            raise InputError("\n".join(self.problems))
        runs = [run for run in self.runs if isinstance(run, OpenRun)]
        refuse_repeats(runs)
        return runs

    def plan(self) -> Plan:
        runs = self.opened()
        mask, notices = common_mask(self.unit, runs)
        plan = make_plan(runs, mask, self.model)
        return replace(plan, notices=(*_numbering(self.unit), *plan.notices, *notices))

    def trial_plan(self) -> Plan:
        from glmfmri.analyses.trials.fit import plan_trials

        runs = self.opened()
        mask, notices = common_mask(self.unit, runs)
        plan = plan_trials([run.source for run in runs], mask, self.model)
        return replace(plan, notices=(*_numbering(self.unit), *plan.notices, *notices))

    def rehearse(self) -> Plan:
        """`plan` and its errors, but with the whole grid where a mask would have to be computed."""
        runs = self.opened()
        if (grid := runs[0].series.grid) is None or any(files.mask for files in self.unit.runs):
            return self.plan()
        plan = make_plan(runs, np.ones(grid.shape, bool), self.model)
        return replace(plan, notices=(*_numbering(self.unit), *plan.notices))


def prepare(unit: Unit, settings: Settings, model: Model | None = None) -> Prepared:
    """Open every run, so that all problems are known at once. `model` replaces the settings'."""
    model = model or settings.model
    if settings.graph:
        from glmfmri.study.stats_model.participant import open_graph_runs

        return Prepared(unit, model, tuple(open_graph_runs(unit, settings, settings.graph)))
    chosen: list[Chosen | str | None] = []
    for files in unit.runs:
        try:
            chosen.append(_confounds(files, unit, settings.confounds, model.confound_columns))
        except GlmfmriError as error:
            chosen.append(str(error))
    model = _given_the_confounds(model, [each for each in chosen if not isinstance(each, str)])
    runs: list[OpenRun | str] = []
    for files, confounds in zip(unit.runs, chosen, strict=True):
        faults = [confounds] if isinstance(confounds, str) else []
        try:
            if isinstance(confounds, str):  # the rest is checked even so
                _open(files, None, settings, model.model_copy(update={"confound_columns": ()}))
            else:
                opened = _open(files, confounds, settings, model)
        except GlmfmriError as error:
            faults.append(str(error))
        runs.append(" ".join(faults) if faults else opened)
    return Prepared(unit, model, tuple(runs))


def _confounds(
    files: RunFiles, unit: Unit, strategy: Strategy, also: Sequence[str]
) -> Chosen | None:
    if files.confounds is not None:
        sidecars = [files.confounds_sidecar] if files.confounds_sidecar and strategy.compcor else []
        return apply_strategy(
            read_confounds(files.confounds), strategy, read_metadata(sidecars), also
        )
    expected = unit.from_fmriprep or any(run.confounds for run in unit.runs)
    was_asked = strategy.needs_table and strategy != Strategy()
    if also or was_asked or (expected and strategy.needs_table):
        raise InputError(
            f"There is no {spell(files.entities)}_desc-confounds_timeseries.tsv in "
            f"{files.bold.parent}. Restore it, exclude the run, or use no confounds: motion = 0 "
            "under [confounds] in the model file."
        )
    return None


def _given_the_confounds(model: Model, chosen: Sequence[Chosen | None]) -> Model:
    """The tables now hold just the columns to use, and CompCor's cosines are the drift terms."""
    everywhere = all(each is not None and each.table.shape[1] for each in chosen)
    changes: dict[str, Any] = {"confound_columns": ("*",) if everywhere else ()}
    usual_drift = (model.drift, model.high_pass) == (Model().drift, Model().high_pass)
    if usual_drift and all(each is not None and each.has_drift for each in chosen):
        changes["drift"] = "none"
    return model.model_copy(update=changes)


def _open(files: RunFiles, confounds: Chosen | None, settings: Settings, model: Model) -> OpenRun:
    if files.events is None:
        raise InputError(
            f"There is no {spell(files.entities)}_events.tsv in the raw dataset, nor an events "
            "file above it that applies. Add one, or leave the run out with --exclude."
        )
    given = settings.input
    run = Run(files.bold, files.events, None, given.tr, given.start_time, sidecars=files.sidecars)
    notices: tuple[str, ...] = ()
    if confounds is not None:
        table = confounds.table if confounds.table.shape[1] else None
        run = replace(run, confounds=table, censor=confounds.censor)
        notices = confounds.notices
    elif settings.confounds.needs_table:
        notices = ("There are no confounds files, so motion is not modelled.",)
    opened = open_run(run, model)
    return replace(opened, notices=(*opened.notices, *notices))


def common_mask(unit: Unit, runs: Sequence[OpenRun]) -> tuple[Any, tuple[str, ...]]:
    """The voxels that lie in the brain mask of every run that has one; None if no run has."""
    paths = list(dict.fromkeys(files.mask for files in unit.runs if files.mask))
    if len(paths) <= 1:
        return next(iter(paths), None), ()
    resolved = [resolve_space([run.series for run in runs], path) for path in paths]
    masks = [space.mask for space, _ in resolved]
    notices = [notice for _, of_mask in resolved for notice in of_mask]
    shared, largest = np.all(masks, axis=0), max(mask.sum() for mask in masks)
    if not shared.any():
        raise InputError(f"The brain masks of {unit.name} share no voxel. Exclude the faulty run.")
    if shared.sum() < (1 - _NOTABLE_MASK_LOSS) * largest:
        notices.append(
            f"Only {shared.sum() / largest:.0%} of the largest brain mask lies in every run's "
            f"mask, and is analysed. The smallest is {paths[np.argmin([m.sum() for m in masks])]}."
        )
    return shared, tuple(notices)


def _numbering(unit: Unit) -> list[str]:
    numbers = [name.removeprefix("run-").lstrip("0") for name in unit.run_names]
    if len(numbers) == 1 or numbers == [str(k + 1) for k in range(len(numbers))]:
        return []
    return [f"Notices and tables count runs from 1, in the order {', '.join(unit.run_names)}."]
