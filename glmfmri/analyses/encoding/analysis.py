"""An encoding model as an analysis: its inputs, its plan and what is recorded of it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
import pandas as pd

from glmfmri.analyses.encoding.compute import (
    FOLDS,
    EncodingPlan,
    EncodingResult,
    fit_encoding,
    size_of_chance,
)
from glmfmri.analyses.encoding.features import (
    common_names,
    file_of_run,
    group_of_each,
    read_runs_features,
)
from glmfmri.analyses.encoding.options import (
    FOR_EVENTS,
    NOT_FOR_ENCODING,
    EncodingOptions,
    EncodingTable,
    check_encoding_model,
)
from glmfmri.engine.facts import OneForEachRun
from glmfmri.engine.function import function_of
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.result import Result
from glmfmri.engine.step import Flag, OnPage, Subject, SubjectStep, Tables
from glmfmri.errors import DesignError, OptionError, counted, listing
from glmfmri.io.regions import resolve_mask
from glmfmri.io.stacks import stack_memory
from glmfmri.notices import Notice
from glmfmri.options import changed
from glmfmri.parallel import Progress, no_progress
from glmfmri.patterns.places import mask_in_atlas
from glmfmri.results.provenance import AS_SAVED, Input, describe_input
from glmfmri.runs.model import Model
from glmfmri.runs.opening import open_without_task
from glmfmri.runs.plan import Plan, describe_plan
from glmfmri.runs.record import RunsRecord
from glmfmri.runs.run import Run, as_runs, by_run
from glmfmri.table import Column, Table, decimals

if TYPE_CHECKING:
    from glmfmri.report.page import Section


@dataclass(frozen=True)
class EncodingInputs:
    """Fit a ridge model of `features` to each voxel, and score it on held-out runs.

    `runs` are two or more `glmfmri.Run` objects. `mask` is as in `fit_glm`, or names a region of
    `atlas`. `features` has a (volumes, features) table for each run: a DataFrame, an array or a
    path. The runs' events may then be None. With `per="event"` the rows are the events', and with
    no tables `columns` names columns of the events. Features are convolved with `hrf`, unless
    `delays` are given in seconds.

    `options` are those of `EncodingOptions`, such as `groups`, and of `glmfmri.Model`, such as
    `high_pass` and `motion`.

    >>> import glmfmri as gf, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> features = [rng.normal(size=(60, 2)) for run in range(3)]
    >>> runs = [gf.Run(rng.normal(100, 1, (60, 20)), None, tr=2) for run in range(3)]
    >>> gf.encode(runs, features, delays=[2, 4, 6]).weights.shape
    (6, 20)
    """

    runs: Run | Iterable[Run]
    features: Any = None
    mask: Any = None
    atlas: Any = None


class EncodingKeywords(NamedTuple):
    features: EncodingOptions
    model: Model


class EncodingRecord(RunsRecord):
    """What is saved of an encoding model, beside its outputs."""

    options: Annotated[EncodingOptions, AS_SAVED]
    tables: list[Input]
    """Each run's features, or None if they were columns of its events."""
    is_per_event: bool
    features: int
    regressors: int
    regressor_names: tuple[str, ...] = ()
    """Only if there are no weights, whose table has them."""
    folds: list[int]
    """Each run's fold, from 1."""
    predicted: int
    """How many voxels have a held-out R² above 0 in every fold."""
    correlates_forward: bool = False
    """Whether the correlation map predicts each fold from the earlier ones, not from all others."""


class Encoding(SubjectStep[EncodingPlan, EncodingResult, EncodingRecord]):
    title = "Encoding model"
    inputs = EncodingInputs
    keywords = EncodingKeywords
    without = NOT_FOR_ENCODING
    flags = {
        "features": Flag(
            list[Path],
            "A table or .npy file for each run: a row for each volume, a column for each feature.",
            is_per_run=True,
        ),
        "atlas": Flag(Path, "A label image that has the region which --mask names."),
        "groups": Flag(
            list[str],
            "Groups of features with a penalty of their own: NAME=PATTERN,PATTERN for each.",
            group="Features",
        ),
    }
    needs_events = False
    options = EncodingTable
    tables = ("model", "confounds", "encoding")
    result = EncodingResult
    record = EncodingRecord
    memory_remedy = "Give a smaller mask, or set the option weights to false."

    def depends_on(self, tables: Tables) -> Mapping[str, Any]:
        options = tables.options("encoding")
        used = {"model": options.model_from(tables.options("model"))}
        # The files that a pattern matches count by their content.
        used["encoding"] = options.model_copy(update={"features": OneForEachRun(options.files)})
        return {**super().depends_on(tables), **used}

    def given_by(self, subject: Subject) -> tuple[EncodingInputs, EncodingKeywords]:
        table = subject.tables.options("encoding")
        model, files = table.model_from(subject.tables.options("model")), table.files
        runs: Any = subject.plan_runs(model, open_without_task)
        features = [file_of_run(run.series.path, files) for run in runs.runs] if files else None
        options = EncodingOptions(**table.model_dump(include=set(EncodingOptions.model_fields)))
        return EncodingInputs(runs, features), EncodingKeywords(options, model)

    def plan(self, inputs: EncodingInputs, keywords: EncodingKeywords) -> EncodingPlan:
        options, model = keywords
        check_encoding_model(model, options)
        is_per_event = inputs.features is None or options.per == "event"
        runs: Any = inputs.runs
        # A study has opened the runs already, and its options for events serve its fit too.
        if not isinstance(runs, Plan):
            mask = resolve_mask(mask_in_atlas(inputs.mask, inputs.atlas))
            runs = open_without_task(as_runs(runs), mask, model)
            if not is_per_event and (given := changed(model, FOR_EVENTS)):
                raise OptionError(
                    f"The option {given[0]} is for events, and these features are of volumes."
                )
        if len(runs.runs) < 2:
            raise DesignError(
                "An encoding model is scored on runs that it has not seen, and there is only one. "
                "Give at least two."
            )
        features = read_runs_features(runs, inputs.features, options, is_per_event)
        names, notices = common_names(features), [*by_run([run.notices for run in features])]
        if not is_per_event and any(run.source.events is not None for run in runs.runs):
            text = "The features describe volumes, so the encoding model does not use the events."
            notices.append(Notice("events_not_used", text))
        groups, every = group_of_each(names, options.groups), (*runs.notices, *notices)
        return EncodingPlan(runs, options, features, names, is_per_event, groups, every)

    def memory(self, plan: EncodingPlan) -> float:
        """The data, the weights and their file, one run as it is read, scores and decomposition."""
        lengths, options = [len(design.kept) for design in plan.runs.designs], plan.options
        volumes, regressors, space = sum(lengths), len(plan.regressors), plan.runs.space
        weights = regressors if options.weights else 0
        scores = (plan.folds.max() + 2) * (30 + 12 * (options.candidates if options.groups else 1))
        solver = 24 * volumes * regressors + 32 * min(volumes, regressors) ** 2
        rows = int(volumes + max(lengths) + weights + scores)
        return 4 * rows * space.n_columns + solver + stack_memory(space, weights or 1)

    def main_files(self, plan: EncodingPlan) -> Iterable[str]:
        return [f"{FOLDS}.tsv"]

    def compute(self, plan: EncodingPlan, progress: Progress = no_progress) -> EncodingResult:
        return fit_encoding(plan.runs, plan, progress)

    def recorded(self, plan: EncodingPlan, result: EncodingResult) -> Mapping[str, Any]:
        assert result.fold_r_squared is not None
        return describe_plan(plan.runs) | {
            "model": plan.runs.model.model_dump(mode="json", exclude=set(NOT_FOR_ENCODING)),
            "unit": result.unit,
            "options": plan.options,
            "tables": [describe_input(run.source) for run in plan.features],
            "is_per_event": plan.is_per_event,
            "features": len(plan.names),
            "regressors": len(result.regressors),
            "regressor_names": () if plan.options.weights else result.regressors,
            "folds": (plan.folds + 1).tolist(),
            "predicted": int((result.fold_r_squared > 0).all(axis=0).sum()),
            "correlates_forward": True,
        }

    def load(self, saved: SavedResult) -> Result:
        options, names = saved.record.options, saved.record.regressor_names
        # The file of a stack does not tell one map from a stack of one.
        stacked = {"penalty", "weights"} & {*saved.files}
        stacks: dict[str, Any] = {name: np.atleast_2d(saved.output(name)) for name in stacked}
        for part in ("unique", "unique correlation"):
            named = {group: f"{part} {group}" for group in options.groups}
            maps = {key: saved.output(name) for key, name in named.items() if name in saved.files}
            stacks[part.replace(" ", "_")] = maps
        return saved.as_result(
            EncodingResult,
            regressors=tuple(saved.output("regressors")["regressor"]) if options.weights else names,
            groups=tuple(options.groups) or ("all",),
            **stacks,
        )

    def summary(self, result: Result) -> Iterator[str | Table]:
        record, space, scores = result.record, result.space, result.output("r_squared")
        peak = int(np.nanargmax(scores))
        yield (
            f"{counted(record.regressors, 'regressor')} from "
            f"{counted(record.features, 'feature')}, in {counted(len(record.runs), 'run')}."
        )
        yield (
            f"Held-out R² reaches {scores[peak]:.3f}, at {space.place(peak)}, and its median is "
            f"{np.nanmedian(scores):.3f}. It is above 0 in every fold for {record.predicted:,} of "
            f"{np.isfinite(scores).sum():,} {space.noun}."
        )
        if record.options.partition:
            yield _shares(result)
        shown = {name: decimals(f"{name.capitalize()} R²", 3) for name in ("median", "largest")}
        yield Table(result.output("folds"), columns={"runs": Column("Runs held out"), **shown})

    def sentences(self, record: EncodingRecord) -> Iterator[str]:
        options, model = record.options, record.model
        shaped = f"convolved with the response '{model.hrf}'"
        if options.delays:
            shaped = f"delayed by {listing((f'{delay:g}' for delay in options.delays), 30)} s"
        yield (
            f"The encoding model had {counted(record.features, 'feature')} for each "
            f"{'event' if record.is_per_event else 'volume'}, {shaped}."
        )
        drift = {"polynomial": "polynomial drift, ", "none": ""}.get(model.drift)
        if drift is None:
            drift = f"cosine drift (cutoff {model.high_pass:g} s), " if model.high_pass else ""
        scaled = ", which were then scaled to unit variance" if options.standardize else ""
        yield (
            f"Each run's {drift}mean and any confounds were projected out of the data and the "
            f"regressors{scaled}."
        )
        if options.alpha:
            yield f"Each series was fitted by ridge regression with a penalty of {options.alpha:g}."
        else:
            yield (
                "Each series was fitted by ridge regression. Its penalty was chosen among 25 by "
                "cross-validation within the training runs, with a prior learnt from all series."
            )
        if options.groups:
            candidates = max(options.candidates, len(options.groups) + 1)
            yield (
                f"The feature groups {listing(options.groups, 30)} had penalties of their own "
                f"(banded ridge), from {candidates} candidate balances."
            )
        yield f"R² and correlation were measured on held-out runs, in {max(record.folds)} folds."
        if options.partition:
            yield (
                "A group's unique variance was R² less that of a model without it, and the rest "
                "was shared. Its score for group tests was the correlation of a model of its "
                "features alone, from which the other groups' had been projected out within each "
                "fold."
            )
        if record.correlates_forward:
            yield (
                "The correlation for group tests predicted each fold with weights from the "
                "earlier folds only, which makes its null distribution symmetric."
            )

    def sections(self, result: SavedResult, place: OnPage) -> Iterable["Section"]:
        """The scores in words, the maps of R² and its parts where they stand out, and tables."""
        from glmfmri.engine.chapter import saved_map_blocks
        from glmfmri.report.page import Block, Note, Section

        def blocks() -> Iterator[Block]:
            _, headline, *tables = self.summary(result)
            yield Note(str(headline), "lead")
            chance = size_of_chance(result.output("r_squared"))
            caption = f"R² above {chance:.2g}, the size of its lowest values. This is not a test."
            yield from saved_map_blocks(result, "r_squared", place, chance, caption, figure="fit")
            for role in result.saved.roles.values():
                if role.label and role.name != "r_squared":
                    yield from saved_map_blocks(result, role.name, place, chance, f"{role.label}.")
            yield from (table for table in tables if isinstance(table, Table))

        return [Section("Prediction", blocks)]


def _shares(result: Result) -> Table:
    """The parts of R², on average where the whole model predicts."""
    whole = result.output("r_squared")
    predicted = whole > size_of_chance(whole)
    parts = [*(f"unique {group}" for group in result.record.options.groups), "shared"]
    means = pd.DataFrame({part: result.output(part)[predicted] for part in parts}).mean()
    caption = f"Means over the {predicted.sum():,} {result.space.noun} where R² stands out."
    return Table(
        means.rename_axis("part").reset_index(name="mean"), caption, {"mean": decimals("R²", 3)}
    )


STEP = Encoding()
encode = function_of(STEP, "encode")
