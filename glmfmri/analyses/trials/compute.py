"""From runs to a response pattern for each trial, reading one run at a time."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.analyses.trials.stages import MOST_CURVES, TrialFitter, chosen_model
from glmfmri.design import cells
from glmfmri.design.trials import RunTrials, trial_notices
from glmfmri.errors import DesignError, counted, listing, suggestion
from glmfmri.glm.checks.response import undone_shift
from glmfmri.glm.noise.outliers import outlier_notices
from glmfmri.glm.trials.estimates import Estimator, TrialModel, TrialRun, least_squares
from glmfmri.glm.trials.ridge import ridge
from glmfmri.glm.units import in_common_units, signal_unit
from glmfmri.io.entities import parse_entities
from glmfmri.io.formats import DesignMatrix
from glmfmri.io.formats.source import EventFiles
from glmfmri.io.series import Series
from glmfmri.io.stacks import stack_memory
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress, thread_count
from glmfmri.patterns.fitted import FittedTrials
from glmfmri.patterns.options import TrialOptions, check_trial_model
from glmfmri.patterns.patterns import ENTITY_COLUMNS, Patterns
from glmfmri.runs.model import Model
from glmfmri.runs.plan import Plan, censors_empty_volumes, describe_plan, make_plan
from glmfmri.runs.reading import bytes_ahead
from glmfmri.runs.record import RunRecord
from glmfmri.runs.run import OpenRun, by_run, open_runs

_OWN_COLUMNS = ("run", "vif", "usable")
_HIGH_VIF = 20.0

# Bytes, from which the memory is foreseen.
_WORKSPACE, _PER_THREAD = 30e6, 30e6
_PER_RUN_AND_VOXEL = 48  # its mean, scale and variances
_PER_RUN_AND_SAMPLED_VOXEL = 800  # the timing check's scores
_MOST_SAMPLED = 8192  # voxels

_VOLUMES_THAT_IDENTIFY = 8  # the very first may be blank in every run


@dataclass(frozen=True)
class TrialsPlan:
    """Runs whose trials have been checked."""

    runs: Plan
    options: TrialOptions
    table: pd.DataFrame
    """The table that the patterns will have, as far as the designs tell."""
    memory: float
    """Bytes that estimating and saving take."""
    is_in_study: bool = False


def open_trial_runs(runs: Any, mask: Any, model: Model) -> Plan:
    """Open runs, which may be open already, so that no events column is taken for a modulator."""
    check_trial_model(model)
    plain = []
    for given in runs:
        run = given.source if isinstance(given, OpenRun) else given
        if isinstance(run.events, DesignMatrix):
            raise DesignError("Trial estimates need events, which a ready-made design lacks.")
        if isinstance(run.events, EventFiles):
            run = replace(run, events=replace(run.events, weighted=False))
        plain.append(run)
    return make_plan(open_runs(plain, model.without_amplitudes()), mask, model)


def plan_trials(runs: Plan, options: TrialOptions, is_in_study: bool = False) -> TrialsPlan:
    """Check the trials of `runs`, which are from `open_trial_runs`."""
    chosen, _ = _choose_trials(runs, options.trials)
    table = _estimable_table(chosen, options)
    memory = _peak_memory(runs, options, table["run"])
    if options.per == "run" and not options.by_condition:
        table = _condition_table(chosen)
    memory += stack_memory(runs.space, len(table))
    return TrialsPlan(runs, options, _with_entities(table, runs), memory, is_in_study)


def _with_entities(table: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """Add the task, session and subject in the names of the runs' files, unless events have one."""
    named = [parse_entities(run.series.path.name) if run.series.path else {} for run in plan.runs]
    for key, name in ENTITY_COLUMNS.items():
        if any(key in run for run in named) and name not in table.columns.str.casefold():
            table = table.assign(**{name: [named[number - 1].get(key) for number in table["run"]]})
    return table


def _identity(series: Series) -> str:
    """What tells a run from any other, wherever its file lies: a digest of its first volumes."""
    with closing(series.chunks()) as chunks:
        first = next(chunks)  # of small volumes, it is most of the run
        more = islice(chunks, _VOLUMES_THAT_IDENTIFY // len(first))
        return hashlib.sha256(b"".join(chunk.tobytes() for chunk in (first, *more))).hexdigest()


def _peak_memory(plan: Plan, options: TrialOptions, run_of_row: pd.Series) -> float:
    """Bytes beyond those of an idle process, given the run number of each estimate.

    `benchmarks/many_trials.py` compares it with the measured peak.
    """
    numbers, counts = np.unique(run_of_row, return_counts=True)
    voxels, trials = plan.space.n_columns, counts.astype(float)
    volumes, others = np.transpose([plan.designs[k - 1].frame.shape for k in numbers]) * 1.0
    learns = plan.designs[0].response.is_learnt
    sampled = min(voxels, _MOST_SAMPLED)
    samples = 16 * sampled * volumes.sum() if learns or options.denoises else 0.0
    # For each curve, a run keeps about three matrices of volumes × columns and seven of trials².
    matrices = 8 * (3 * volumes * (trials + others) + 7 * trials * np.minimum(trials, volumes))
    models = matrices.sum() * (MOST_CURVES if learns else 1)
    estimates = _PER_RUN_AND_SAMPLED_VOXEL * sampled * len(trials)
    estimates += voxels * (4 * trials.sum() + _PER_RUN_AND_VOXEL * len(trials))
    of_threads = thread_count() * (_PER_THREAD + 8 * min(voxels, 2048) * trials.sum())
    runs = 5 * voxels * volumes.max() + bytes_ahead(plan)
    return float(_WORKSPACE + of_threads + runs + max(samples, estimates + models))


def _condition_table(chosen: Mapping[int, RunTrials]) -> pd.DataFrame:
    """A row for each condition in each run."""
    models = {k: TrialModel.of(run.trial_design(True), "lsa") for k, run in chosen.items()}
    return _trial_table(models)


@censors_empty_volumes
def fit_patterns(plan: Plan, options: TrialOptions, progress: Progress = no_progress) -> Patterns:
    """The patterns of a plan. Everything is checked before the first voxel is read."""
    chosen, of_trials = _choose_trials(plan, options.trials)
    of_trials += trial_notices([run.events[run.is_trial] for run in chosen.values()])
    run_of_row, method = _estimable_table(chosen, options)["run"], options.chosen_method
    fitter = TrialFitter(plan, options, chosen, progress)
    fitter.learn()

    data = np.empty((len(run_of_row), plan.space.n_columns), np.float32)
    starts = np.flatnonzero(np.diff(run_of_row)) + 1
    reduced = fitter.reduce(dict(zip(fitter.trials, np.split(data, starts), strict=True)))
    runs, unit, of_units = in_common_units([*reduced.values()], plan.model.scale)
    penalty = None
    if method == "ridge":
        penalty = ridge(runs, progress)
    else:
        for run in runs:
            least_squares(run)
    table = _trial_table(fitter.models)  # again, as the data may have changed the models
    data[np.isinf(table["vif"])] = np.nan
    if options.per == "run" and not options.by_condition:
        table, data = _averaged(table, data, _condition_table(fitter.trials))

    of_table = _table_notices(table, [run.events for run in fitter.trials.values()], method)
    of_runs = by_run([_notices_of(reduced.get(k), fitter, k) for k in range(len(plan.runs))])
    of_shift = undone_shift(fitter.subject, plan.model.onset_shift)
    latency = None
    if fitter.subject is not None:
        tested = np.any([run.tested for run in runs], axis=0)
        latency = np.where(tested, fitter.subject.latency + fitter.departures, np.nan)
    described, fitted = describe_plan(plan)["runs"], {}
    for k, run in zip(reduced, runs, strict=True):
        groups = run.groups
        if options.lags:  # they may use up every volume, so their noise is the cleaned series'
            groups = tuple(replace(group, model=group.model.of_nuisance()) for group in groups)
        of_fit = fitter.components[k], groups, run.scale, partial(plan.read, k), plan.designs[k]
        identity, record = _identity(plan.runs[k].series), RunRecord(**described[k])
        fitted[k] = FittedTrials(*of_fit, run.whitener, identity, record)
    unit = signal_unit(unit) if options.lags else unit
    return Patterns(
        data,
        _with_entities(table, plan),
        plan.space,
        unit,
        (*plan.notices, *of_trials, *of_table, *of_runs, *of_units, *of_shift),
        penalty,
        checks=fitter.checks(),
        response=fitter.subject,
        latency=latency,
        smooth=plan.model.smooth,
        denoised=any(fitter.components.values()),
        runs=fitted,
    )


def _choose_trials(plan: Plan, wanted: Sequence[str]) -> tuple[dict[int, RunTrials], list[Notice]]:
    """By run index, the events and which of them are trials, for the runs that have any."""
    tables = [run.design.reachable_events.reset_index(drop=True) for run in plan.runs]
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
    runs = enumerate(map(RunTrials, plan.designs, tables, marks))
    return {k: run for k, run in runs if run.is_trial.any()}, notices


def _estimable_table(chosen: Mapping[int, RunTrials], options: TrialOptions) -> pd.DataFrame:
    """A row for each column that the method estimates. It raises if most cannot be estimated."""
    method = options.chosen_method
    table = _trial_table({k: chosen_model(trials, options) for k, trials in chosen.items()})
    if options.lags:
        seen = table.groupby("lag")["usable"].mean()
        if outside := [f"{lag:g}" for lag in seen.index[seen < 0.5]]:
            raise DesignError(
                f"For most trials, the lags {', '.join(outside)} s lie outside the runs or in "
                "censored volumes. Lags are seconds from each onset; give smaller ones."
            )
    elif not table["usable"].any() or np.isinf(table["vif"]).mean() > 0.5:
        remedy = "Use the method ridge, or name" if method == "lsa" else "Name"
        raise DesignError(
            f"{(~table['usable']).sum()} of {counted(len(table), 'response')} cannot be estimated "
            f"by {method}: they coincide with each other or with other columns, outnumber the "
            f"volumes, or fall where no volume is fitted. {remedy} fewer conditions with the "
            "option trials, and check the onsets and the censoring."
        )
    return table


def _notices_of(run: TrialRun | None, fitter: TrialFitter, index: int) -> list[Notice]:
    if run is None:
        return []
    notices = outlier_notices(fitter.surveys[index].spikes)
    if lost := int((~run.tested).sum()):
        text = f"{lost:,} of {len(run.mean):,} voxels are constant or not finite, and are NaN."
        notices.append(Notice("untested_voxels", text))
    return notices


def _trial_table(models: Mapping[int, TrialModel]) -> pd.DataFrame:
    """A row for each estimate of the `models`, which are by run index, from 0."""
    table = pd.concat([model.design.table for model in models.values()], ignore_index=True)
    taken = set(table.columns)
    clashes = [name for name in table.columns if name.casefold() in _OWN_COLUMNS]
    table = table.rename(columns={name: cells.claim(f"original_{name}", taken) for name in clashes})
    labels = table.pop("trial_type")
    table = table.apply(as_numbers)
    table.insert(0, "trial_type", labels)
    table.insert(0, "run", [k + 1 for k, model in models.items() for _ in model.design.energy])
    table["vif"] = np.concatenate([model.vif for model in models.values()])
    table["usable"] = np.concatenate([model.usable for model in models.values()])
    return table


def as_numbers(column: pd.Series) -> pd.Series:
    """Numbers that were read as text become numbers, unless they are codes such as 007 or 1.10."""
    text = column.dropna()
    if not all(isinstance(cell, str) for cell in text) or text.astype(str).str.match(r"0\d").any():
        return column
    numbers = pd.to_numeric(column, errors="coerce")
    lossless = numbers.count() == len(text) and numbers.nunique() == text.nunique()
    return numbers if lossless else column


def _averaged(
    trials: pd.DataFrame, data: np.ndarray, table: pd.DataFrame
) -> tuple[pd.DataFrame, np.ndarray]:
    """For each row of `table`, the mean of that run's usable trials of that condition."""
    means = np.full((len(table), data.shape[1]), np.nan, np.float32)
    usable = np.flatnonzero(trials["usable"])
    groups = trials.iloc[usable].groupby(["run", "trial_type"]).indices
    keys = list(zip(table["run"], table["trial_type"], strict=True))
    for row, key in enumerate(keys):
        if key in groups:
            means[row] = data[usable[groups[key]]].mean(axis=0, dtype=np.float64)
    return table.assign(usable=table["usable"] & np.array([key in groups for key in keys])), means


def _table_notices(
    table: pd.DataFrame, events: Iterable[pd.DataFrame], method: Estimator
) -> list[Notice]:
    notices = []
    columns = {name for of_run in events for name in of_run.columns}
    own = (*_OWN_COLUMNS, "lag") if method == "lags" else _OWN_COLUMNS
    if renamed := sorted(name for name in columns if name.casefold() in own):
        text = f"In the table, the events' own {listing(renamed)} starts with original_."
        notices.append(Notice("renamed_columns", text))
    if len(flagged := table[~table["usable"]]) and method == "lags":
        text = (
            f"{len(flagged):,} of {len(table):,} patterns lie outside their run or in a censored "
            "stretch, and are NaN. An analysis over lags leaves such a trial out at every lag."
        )
        notices.append(Notice("lags_outside_run", text))
    elif len(flagged):
        named = [f"{r.trial_type} at {r.onset:g} s in run {r.run}" for r in flagged.itertuples()]
        text = (
            f"Flagged as not usable, and so kept out of decoding: {listing(named, 5)}. Too little "
            "of the response is in the fitted volumes, or other events hide it; see the column vif."
        )
        notices.append(Notice("unusable_trials", text))
    if (typical := table["vif"][table["usable"]].median()) > _HIGH_VIF:
        remedy = "the method ridge suits close trials" if method == "lsa" else "check the design"
        text = f"The median variance inflation is {typical:.0f}, which is high; {remedy}."
        notices.append(Notice("high_variance_inflation", text, "warning"))
    return notices
