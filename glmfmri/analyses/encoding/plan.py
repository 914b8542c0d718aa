"""An encoding model whose runs and features have all been checked."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmfmri.analyses.encoding.features import (
    RunFeatures,
    common_names,
    group_of_each,
    run_features,
)
from glmfmri.analyses.encoding.options import (
    FOR_EVENTS,
    EncodingOptions,
    check_encoding_model,
)
from glmfmri.errors import DesignError, GlmfmriError, InputError, OptionError, counted
from glmfmri.io.memory import require_memory
from glmfmri.notices import Notice
from glmfmri.options import changed
from glmfmri.runs.model import Model
from glmfmri.runs.plan import Plan, make_plan
from glmfmri.runs.run import Run, by_run, open_runs
from glmfmri.runs.tables import NoTask


@dataclass(frozen=True, eq=False)
class EncodingPlan:
    runs: Plan
    options: EncodingOptions
    sources: Sequence[Any]
    """Each run's features table as it was given, or None for columns of its events."""
    features: Sequence[RunFeatures]
    names: list[str]
    groups: np.ndarray
    """Each feature's group."""
    is_per_event: bool
    notices: tuple[str, ...]
    prefix: str

    @property
    def regressors(self) -> list[str]:
        return [name + suffix for name in self.names for suffix in self.features[0].responses]

    @property
    def folds(self) -> np.ndarray:
        """Each run's fold, from 0."""
        count = len(self.features)
        return np.arange(count) * min(count, self.options.folds) // count

    @property
    def memory(self) -> int:
        """Bytes of the data, the weights, one run as it is read, the scores and a decomposition."""
        lengths, options = [len(design.kept) for design in self.runs.designs], self.options
        volumes, regressors = sum(lengths), len(self.regressors)
        rows = volumes + max(lengths) + (regressors if options.weights else 0)
        rows += (self.folds.max() + 2) * (30 + 12 * (options.candidates if options.groups else 1))
        solver = 24 * volumes * regressors + 32 * min(volumes, regressors) ** 2
        return int(4 * rows * self.runs.space.n_columns + solver)


def open_without_task(runs: Sequence[Run], mask: Any, model: Model) -> Plan:
    """A plan whose designs hold the confounds and the drift alone."""
    opened = open_runs([replace(run, events=NoTask()) for run in runs], model)
    restored = [
        replace(one, source=replace(one.source, events=run.events))
        for one, run in zip(opened, runs, strict=True)
    ]
    return make_plan(restored, mask, model)


def plan_encoding(
    runs: Plan, features: Any, options: EncodingOptions, prefix: str = ""
) -> EncodingPlan:
    """`runs` is from `open_without_task`, and `features` has a table for each, or is None."""
    check_encoding_model(runs.model, options)
    count = len(runs.runs)
    if count < 2:
        raise DesignError(
            "An encoding model is scored on runs that it has not seen, and there is only one. "
            "Give at least two."
        )
    if features is None and (not options.columns or options.per == "volume"):
        raise OptionError(
            "Give features, a table for each run, or name events columns with the option columns."
        )
    sources = [None] * count if features is None else _for_each_run(features, count)
    is_per_event = features is None or options.per == "event"
    read = []
    for number, (run, source) in enumerate(zip(runs.runs, sources, strict=True), 1):
        try:
            read.append(run_features(run, source, runs.model, options, is_per_event))
        except GlmfmriError as error:
            raise type(error)(f"Run {number}: {error}") from None
    if len({tuple(each.responses) for each in read}) > 1:
        raise DesignError("The runs' TRs give them different response bins. Give hrf a step.")
    names = common_names(read)
    notices = [*runs.notices, *by_run([each.notices for each in read])]
    if not is_per_event and any(run.source.events is not None for run in runs.runs):
        text = "The features describe volumes, so the encoding model does not use the events."
        notices.append(Notice("events_not_used", text))
    groups = group_of_each(names, options.groups)
    plan = EncodingPlan(
        runs,
        options,
        sources,
        read,
        names,
        groups,
        is_per_event,
        tuple(notices),
        f"{prefix}desc-encoding_",
    )
    require_memory(
        plan.memory,
        f"An encoding model of {len(plan.regressors):,} regressors",
        "Give a smaller mask, or set the option weights to false.",
    )
    return plan


def refuse_event_options(plan: EncodingPlan) -> None:
    for name in () if plan.is_per_event else changed(plan.runs.model, FOR_EVENTS):
        raise OptionError(f"The option {name} is for events, and these features are of volumes.")


def _for_each_run(features: Any, count: int) -> list[Any]:
    is_stack = isinstance(features, np.ndarray) and features.ndim == 3
    tables = list(features) if isinstance(features, list | tuple) or is_stack else [features]
    if len(tables) != count:
        hint = " For events columns, use the option columns."
        raise InputError(
            f"There are {count} runs but {counted(len(tables), 'features table')}. Give one for "
            f"each run, in the same order.{hint if isinstance(features, str | os.PathLike) else ''}"
        )
    return tables
