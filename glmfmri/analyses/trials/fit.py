"""From runs to a response pattern for each trial, reading one run at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, cast

import numpy as np
import pandas as pd

from glmfmri.analyses.trials.options import TrialOptions, check_trial_model
from glmfmri.analyses.trials.survey import Survey, check_surveys, survey_run
from glmfmri.analyses.trials.table import averaged, table_notices, trial_table
from glmfmri.design import cells
from glmfmri.design.cells import counted
from glmfmri.design.modulators import AMPLITUDE_COLUMNS
from glmfmri.design.trials import label_blind_design, modelled_events, trial_design, trial_notices
from glmfmri.errors import DesignError, InputError, listing, suggestion, warn_of
from glmfmri.glm import RunFit
from glmfmri.glm.checks.findings import Checks
from glmfmri.glm.noise.outliers import outlier_notices
from glmfmri.glm.trials.estimates import Method, TrialModel, TrialRun, least_squares, reduce_run
from glmfmri.glm.trials.ridge import ridge
from glmfmri.glm.units import in_common_units
from glmfmri.io.formats import DesignMatrix
from glmfmri.io.formats.source import EventFiles
from glmfmri.io.memory import require_memory
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress
from glmfmri.runs.model import Model
from glmfmri.runs.plan import Plan, censors_empty_volumes, make_plan
from glmfmri.runs.run import OpenRun, Run, as_runs, by_run, open_runs
from glmfmri.runs.tables import load_events

__all__ = ["Patterns", "TrialOptions", "fit_patterns", "fit_trials", "plan_trials"]


@dataclass(frozen=True, repr=False, eq=False)
class Patterns:
    """A response pattern for each trial, or for each condition in each run."""

    data: np.ndarray
    """(estimates, voxels) in float32; NaN where a voxel is untested or a trial has no estimate."""
    table: pd.DataFrame
    """A row per estimate: run (from 1), trial_type, onset, duration, the other events columns,
    vif, and usable, which is False for an estimate that is too noisy to decode."""
    space: Space
    unit: str
    notices: tuple[str, ...] = ()
    penalty: np.ndarray | None = None
    """Each voxel's α, for the method ridge."""
    checks: Checks = field(default_factory=Checks)
    """Of timing, motion and degrees of freedom, as in a `Fit`."""

    def image(self) -> Any:
        """An image with a volume for each row of `table`."""
        return self.space.to_image(self.data, "effect")

    def __repr__(self) -> str:
        flagged = (~self.table["usable"]).sum()
        return (
            f"<Patterns: {counted(len(self.table), 'estimate')}"
            f"{f' ({flagged} flagged)' if flagged else ''} × {self.data.shape[1]:,} voxels from "
            f"{counted(self.table['run'].nunique(), 'run')}, in {self.unit}; "
            f"{listing(self.table['trial_type'].unique(), 8)}>"
        )


def fit_trials(
    runs: Run | Iterable[Run],
    mask: Any = None,
    method: Method | None = None,
    per: Literal["trial", "run"] = "trial",
    trials: Any = (),
    *,
    progress: Progress = no_progress,
    **options: Any,
) -> Patterns:
    """Estimate the response to each trial or, with `per="run"`, to each condition in each run.

    `method` is "ridge" (the default per trial), "lsa" (the default per run) or "lss". `trials`
    names the conditions whose events are trials; the others stay in the model as conditions.
    `options` are those of `glmfmri.Model`, such as `hrf`, `high_pass` and `onset_shift`.
    """
    chosen = TrialOptions(method=method, per=per, trials=trials)
    patterns = fit_patterns(plan_trials(as_runs(runs), mask, Model(**options)), chosen, progress)
    warn_of((*patterns.notices, *patterns.checks.warnings))
    return patterns


def plan_trials(runs: Sequence[Run], mask: Any, model: Model) -> Plan:
    """A plan in which no events column is taken for a modulator."""
    check_trial_model(model)
    used = {(name or "").casefold() for name in (model.condition_column, model.duration_column)}
    unused = set(AMPLITUDE_COLUMNS) - used

    def plain(run: Run) -> Run:
        if isinstance(run.events, DesignMatrix):
            raise DesignError("Trial estimates need events, which a ready-made design lacks.")
        if isinstance(run.events, EventFiles):
            return replace(run, events=replace(run.events, weighted=False))
        events = load_events(run.events)
        keep = [header.casefold() not in unused for header in cells.headers(events)]
        return replace(run, events=events.loc[:, keep])

    opened = open_runs([plain(run) for run in runs], model)
    restored = [
        replace(one, source=replace(one.source, events=run.events))
        for one, run in zip(opened, runs, strict=True)
    ]
    return make_plan(restored, mask, model)


def _events_of(run: OpenRun) -> pd.DataFrame:
    is_foreign = isinstance(run.source.events, EventFiles)
    return run.events if is_foreign else load_events(run.source.events)


def foresee_table(plan: Plan, options: TrialOptions) -> pd.DataFrame:
    """The table that the patterns will have, as far as the designs tell. It checks the trials."""
    method, per_run = options.chosen_method, options.per == "run"
    events, _ = _choose_trials(plan, options.trials)

    def table_of(method: Method, by_condition: bool) -> pd.DataFrame:
        designs = {k: trial_design(plan.designs[k], *events[k], by_condition) for k in events}
        return trial_table({k: TrialModel.of(design, method) for k, design in designs.items()})

    table = table_of(method, per_run and method == "lsa")
    _check_estimable(table, method)
    return table_of("lsa", True) if per_run and method != "lsa" else table


@censors_empty_volumes
def fit_patterns(
    plan: Plan, options: TrialOptions, progress: Progress = no_progress, *, for_image: bool = False
) -> Patterns:
    """The patterns of a plan. Everything is checked before the first voxel is read.

    With `for_image`, the check of memory allows for writing them as an image.
    """
    check_trial_model(plan.model)
    method, per_run = options.chosen_method, options.per == "run"
    events, notices = _choose_trials(plan, options.trials)
    notices += trial_notices([table[is_trial] for table, is_trial in events.values()])

    designs = {k: plan.designs[k] for k in events}
    by_condition = per_run and method == "lsa"

    def model_of(index: int, method: Method, by_condition: bool) -> TrialModel:
        return TrialModel.of(trial_design(designs[index], *events[index], by_condition), method)

    fitted = {k: model_of(k, method, by_condition) for k in events}
    table = trial_table(fitted)
    _check_estimable(table, method)
    rows = len(table.drop_duplicates(["run", "trial_type"]) if per_run else table)
    require_memory(
        8 * (len(table) * plan.space.n_columns + for_image * rows * plan.space.mask.size),
        f"The {len(table):,} estimates",
        "Give fewer runs, crop the images, or use a machine with more memory.",
    )
    whiten = method == "ridge" and plan.model.noise == "auto"
    surveys: list[Survey | None] = [None] * len(plan.runs)

    def reduce(index: int) -> TrialRun:
        def of_this_run(stage: str, done: int, total: int) -> None:
            progress(f"Run {index + 1} of {len(plan.runs)}: {stage.lower()}", done, total)

        columns = plan.read(index, of_this_run)
        blind = label_blind_design(designs[index], *events[index])
        surveys[index] = survey = survey_run(plan, index, blind, columns.values)
        if len(survey.spikes):
            designs[index] = replace(designs[index], kept=survey.labelled.factors.kept)
            fitted[index] = model_of(index, method, by_condition)
        run = reduce_run(columns.values, columns.offset, fitted[index], whiten, of_this_run)
        if not run.tested.any():
            raise InputError(
                f"Every voxel of {plan.runs[index].series.name} in the mask is constant or not "
                "finite. Check the mask, and censor any volume that holds NaN."
            )
        return run

    runs = {k: reduce(k) for k in events}
    table = trial_table(fitted)
    # Only the mean, the variance and the gain of a run are used.
    scaled, unit, of_units = in_common_units(cast(list[RunFit], [*runs.values()]), plan.model.scale)
    data, penalty = _estimate(cast(list[TrialRun], scaled), method, progress)
    if per_run and method != "lsa":
        table, data = averaged(
            table, data, trial_table({k: model_of(k, "lsa", True) for k in runs})
        )
    notices += table_notices(table, [of_run for of_run, _ in events.values()], method)
    of_runs = by_run([_notices_of(runs.get(k), survey) for k, survey in enumerate(surveys)])
    every = (*plan.notices, *notices, *of_runs, *of_units)
    return Patterns(data, table, plan.space, unit, every, penalty, check_surveys(plan, surveys))


def _choose_trials(
    plan: Plan, wanted: Sequence[str]
) -> tuple[dict[int, tuple[pd.DataFrame, np.ndarray]], list[Notice]]:
    """By run index, the events and which of them are trials, for the runs that have any."""
    tables = [modelled_events(_events_of(run), run.design, plan.model) for run in plan.runs]
    present = cells.in_natural_order({name for table in tables for name in table["trial_type"]})
    chosen = set() if wanted else set(present)
    for pattern in wanted:
        if not (matches := cells.matching(cells.label(pattern), present)):
            raise DesignError(
                f"The option trials names {pattern!r}, but no run has such events. "
                f"{suggestion(pattern, present)}"
            )
        chosen.update(matches)
    marks = [table["trial_type"].isin(chosen).to_numpy() for table in tables]
    notices = [
        Notice("run_without_trials", f"Run {number} has no trials, and was left out.")
        for number, mark in enumerate(marks, 1)
        if not mark.any()
    ]
    return {k: (tables[k], mark) for k, mark in enumerate(marks) if mark.any()}, notices


def _check_estimable(table: pd.DataFrame, method: Method) -> None:
    if not table["usable"].any() or np.isinf(table["vif"]).mean() > 0.5:
        remedy = "Use the method ridge, or name" if method == "lsa" else "Name"
        raise DesignError(
            f"{(~table['usable']).sum()} of {counted(len(table), 'response')} cannot be estimated "
            f"by {method}: they coincide with each other or with other columns, outnumber the "
            f"volumes, or fall where no volume is fitted. {remedy} fewer conditions with the "
            "option trials, and check the onsets and the censoring."
        )


def _estimate(
    runs: Sequence[TrialRun], method: Method, progress: Progress
) -> tuple[np.ndarray, np.ndarray | None]:
    ends = np.cumsum([len(run.model.design.table) for run in runs])
    data = np.empty((ends[-1], len(runs[0].mean)), np.float32)
    parts = np.split(data, ends[:-1])
    if method == "ridge":
        return data, ridge(runs, parts, progress)
    for run, part in zip(runs, parts, strict=True):
        least_squares(run, part)
    return data, None


def _notices_of(run: TrialRun | None, survey: Survey | None) -> list[Notice]:
    if run is None or survey is None:
        return []
    notices = outlier_notices(survey.spikes)
    if lost := int((~run.tested).sum()):
        text = f"{lost:,} of {len(run.mean):,} voxels are constant or not finite, and are NaN."
        notices.append(Notice("untested_voxels", text))
    return notices
