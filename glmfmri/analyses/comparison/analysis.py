"""Model comparison as an analysis: its options, its checks and what is said of it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field, field_serializer, field_validator

from glmfmri.analyses.comparison.compute import (
    ComparisonPlan,
    ComparisonResult,
    compare,
    joint_design,
    name_pairs,
    task_basis,
)
from glmfmri.design import DesignOptions
from glmfmri.design.strategies import Strategy
from glmfmri.engine.function import function_of
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.offers import Offer
from glmfmri.engine.result import Result
from glmfmri.engine.step import Flag, Subject, SubjectStep, Tables
from glmfmri.errors import DesignError, OptionError, counted, listing, located
from glmfmri.glm.run_fit import FactoredDesign
from glmfmri.notices import merge_notices
from glmfmri.options import Options, as_names
from glmfmri.parallel import Progress, no_progress
from glmfmri.patterns.places import named_places
from glmfmri.results.saved import Saved
from glmfmri.runs.model import Model
from glmfmri.runs.opening import open_without_task
from glmfmri.runs.plan import Plan, describe_plan
from glmfmri.runs.record import RunsRecord
from glmfmri.runs.run import OpenRun, Run, as_runs, by_run, open_runs
from glmfmri.table import Column, Table, decimals

_SHARED = {
    *Model.model_fields.keys() - DesignOptions.model_fields.keys(),
    *Strategy.model_fields,
    *("high_pass", "drift", "polynomial_degree", "confound_columns", "event_tables", "event_key"),
}


def _from_flags(texts: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Each text is NAME or NAME.OPTION=VALUE. An option that is given again makes a list."""
    models: dict[str, dict[str, Any]] = {}
    for text in texts:
        if not (parts := re.fullmatch(r"([^.=]+)(?:\.([\w-]+)=(.*))?", text)):
            raise OptionError(f"Write {text!r} as NAME.OPTION=VALUE, as in error.modulators=pe.")
        changes = models.setdefault(parts[1], {})
        if parts[2]:
            key = parts[2].replace("-", "_")
            changes[key] = [*as_names(changes[key]), parts[3]] if key in changes else parts[3]
    return models


def _read_changes(name: str, changes: Any) -> DesignOptions:
    """One model's own options, which may shape its task columns alone."""
    if not re.fullmatch(r"[\w-]+", name) or not isinstance(changes, Mapping | Options):
        raise OptionError(
            "Give each model a name of letters, digits, - and _, and its options, as in "
            f"{{'error': {{'modulators': ['error']}}}}; not {name!r} with {changes!r}."
        )
    changes = changes.given() if isinstance(changes, Options) else changes
    if shared := sorted(changes.keys() & _SHARED):
        raise OptionError(
            f"The model {name!r} sets {listing(shared)}. Models are compared on the same data, "
            "with the same confounds, drift and noise model, so set that for all of them."
        )
    with located(f"In the model {name!r}", OptionError):
        return DesignOptions(**changes)


class ComparisonOptions(Options):
    """The table [comparison]."""

    other_forms: ClassVar[dict[str, Any]] = {"models": Mapping[str, Mapping[str, Any]]}

    models: dict[str, DesignOptions] = Field(default_factory=dict)
    """Two or more models by name, each with the options of [model] that it changes."""

    @field_validator("models", mode="plain")
    @classmethod
    def _read(cls, given: Any) -> dict[str, DesignOptions]:
        models = given if isinstance(given, Mapping) else _from_flags(as_names(given))
        return {str(name): _read_changes(str(name), changes) for name, changes in models.items()}

    @field_serializer("models")
    def _as_given(self, models: Mapping[str, DesignOptions]) -> dict[str, dict[str, Any]]:
        return {name: models[name].model_dump(mode="json", exclude_unset=True) for name in models}

    def on_top_of(self, base: Model) -> dict[str, Model]:
        """Each model whole: its own options, and those of `base` for the rest."""
        if len(self.models) < 2:
            raise OptionError(
                "A comparison needs two or more models, each with the options that it changes, as "
                "in models.error.modulators = ['error'] and models.plain = {}."
            )
        models = {name: Model(**base.given() | own.given()) for name, own in self.models.items()}
        if any(str(model.hrf).startswith("auto") for model in models.values()):
            raise OptionError(
                "hrf = 'auto' learns from all runs, so none would be held out. Give each model of "
                "the comparison a fixed hrf, such as 'spm+derivative'."
            )
        return models


@dataclass(frozen=True)
class ComparisonInputs:
    """Score competing `models` in each voxel by how well they predict held-out runs.

    `runs` are two or more `glmfmri.Run` objects of one subject, and `mask` is as in `fit_glm`.
    `models` gives each model a name and the options of its task columns, such as `modulators` or
    `hrf`. `regions` is anything that `Regions.of` takes. `atlas` has the region that `mask` may
    name, and without `regions` its own are the regions. `options` are those of `glmfmri.Model` that
    all the models share, such as `motion` and `smooth`.

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> events = pd.DataFrame({"onset": np.arange(8, 150, 12), "duration": 2, "trial_type": "cue"})
    >>> events[["error", "value"]] = rng.normal(size=(12, 2))
    >>> signal = gf.design_matrix(events, 2 * np.arange(90), modulators="error").frame.iloc[:, [1]]
    >>> runs = [gf.Run(rng.normal(100 + 4 * signal, 1, (90, 20)), events, tr=2) for _ in "abc"]
    >>> models = {"error": {"modulators": ["error"]}, "value": {"modulators": ["value"]}}
    >>> scores = gf.compare_models(runs, models).scores
    >>> bool((scores["error"] > scores["value"]).all())
    True
    """

    runs: Run | Iterable[Run]
    models: Any
    mask: Any = None
    regions: Any = None
    atlas: Any = None


class ComparisonKeywords(NamedTuple):
    model: Model


class ComparisonRecord(RunsRecord):
    """What is saved of a comparison, beside its outputs. Its `model` is what the models share."""

    models: dict[str, dict[str, Any]]
    """The options that each model sets."""
    columns: dict[str, int]
    """How many task columns each has."""
    peaks: dict[str, float]
    """Each one's largest held-out R²."""


class Comparison(SubjectStep[ComparisonPlan, ComparisonResult, ComparisonRecord]):
    title = "Model comparison"
    inputs = ComparisonInputs
    keywords = ComparisonKeywords
    without = ("ridge",)
    flags = {
        "models": Flag(
            list[str],
            "Two or more models: NAME.OPTION=VALUE for each option that one changes, as in "
            "error.modulators=pe, or NAME alone for a model that changes none.",
        )
    }
    options = ComparisonOptions
    tables = ("model", "confounds", "comparison", "regions")
    result = ComparisonResult
    record = ComparisonRecord

    def depends_on(self, tables: Tables) -> Mapping[str, Any]:
        models = tables.options("comparison").on_top_of(tables.options("model"))
        # The order of the models gives each advantage its sign.
        used = {"models": list(models), **{f"models.{name}": models[name] for name in models}}
        return {**super().depends_on(tables), "comparison": used}

    def given_by(self, subject: Subject) -> tuple[ComparisonInputs, ComparisonKeywords]:
        tables = subject.tables
        model = tables.options("model").model_copy(update={"ridge": None})
        runs: Any = subject.plan_runs(model, open_without_task)
        regions = subject.resolve_regions(tables.options("regions").fixed) or None
        inputs = ComparisonInputs(runs, tables.options("comparison").models, regions=regions)
        return inputs, ComparisonKeywords(model)

    def plan(self, inputs: ComparisonInputs, keywords: ComparisonKeywords) -> ComparisonPlan:
        if keywords.model.ridge is not None:
            raise OptionError("Models are compared without a penalty. Leave ridge out.")
        options = ComparisonOptions(models=inputs.models)
        models = options.on_top_of(keywords.model)
        asked, mask = named_places(inputs.regions, inputs.atlas, inputs.mask)
        runs: Any = inputs.runs
        if not (is_in_study := isinstance(runs, Plan)):
            runs = open_without_task(as_runs(runs), mask, keywords.model)
        if len(runs.runs) < 2:
            raise DesignError(
                "Models are compared on runs that they have not seen, and there is only one. Give "
                "at least two. In a study, min_runs = 2 under [exclude] leaves such subjects out."
            )
        columns, told = {}, {}
        for name, model in models.items():
            with located(f"In the model {name!r}"):
                opened = open_runs([run.source for run in runs.runs], model)
            columns[name], of_runs = _task_columns(opened), by_run([run.notices for run in opened])
            told[f"Model {name}"] = [notice for notice in of_runs if notice not in runs.notices]
        _check_columns(runs, columns)
        regions = asked.on(runs.space, is_in_study) if asked else None
        notices = (*runs.notices, *merge_notices(told), *getattr(regions, "notices", ()))
        changes = options.model_dump(mode="json")["models"]
        return ComparisonPlan(runs, columns, changes, regions or None, notices)

    def memory(self, plan: ComparisonPlan) -> float:
        """One run's series, each run's fit and estimates, and the maps."""
        designs, tasks = plan.runs.designs, sum(of[0].shape[1] for of in plan.columns.values())
        fits = sum(200 + 4 * design.frame.shape[1] + 12 * tasks for design in designs)
        series = 6 * max(len(design.kept) for design in designs)
        return plan.runs.space.n_columns * (series + fits + 8 * len(plan.columns) ** 2)

    def compute(self, plan: ComparisonPlan, progress: Progress = no_progress) -> ComparisonResult:
        return compare(plan.runs, plan, progress)

    def recorded(self, plan: ComparisonPlan, result: ComparisonResult) -> Mapping[str, Any]:
        return describe_plan(plan.runs) | {
            "unit": "correlation",
            "models": plan.changes,
            "columns": {name: tasks[0].shape[1] for name, tasks in plan.columns.items()},
            "peaks": {name: np.nanmax(scores) for name, scores in result.scores.items()},
        }

    def load(self, saved: SavedResult) -> Result:
        names = list(saved.record.models)
        return saved.as_result(
            ComparisonResult,
            scores={name: saved.output(name) for name in names},
            advantages={name: saved.output(name) for name in name_pairs(names)},
            regions=saved.output("in regions") if "in regions" in saved.files else None,
        )

    def offers(self, saved: Saved) -> Iterator[Offer]:
        """Each advantage is offered as a map, and under the same name in any regions."""
        table = SavedResult(saved).files.get("in regions")
        for offer in super().offers(saved):
            yield offer
            if table:
                yield Offer(offer.name, table, is_map=False)

    def summary(self, result: Result) -> Iterator[str | Table]:
        record = result.record
        runs = counted(len(record.runs), "run")
        yield f"The models {listing(record.models, 12)} were scored on {runs}, each held out."
        models = pd.DataFrame({"columns": record.columns, "peak": record.peaks})
        models = models.reindex(list(record.models)).reset_index(names="model")
        yield Table(models, columns={"peak": decimals("Largest held-out R²", 3)})
        yield "An advantage above 0 favours the first model. One subject's map is not a test."
        if any(output.name == "in regions" for output in result.list_outputs()):
            table = result.output("in regions")
            titles = {f"{k}_score": decimals(f"R² of the {k}", 4) for k in ("first", "second")}
            titles |= {"contrast": Column("Models"), "effect": decimals("Advantage", 4)}
            clearest = table["effect"].abs().nlargest(20).index
            yield Table(table.loc[clearest], columns=titles)

    def sentences(self, record: ComparisonRecord) -> Iterator[str]:
        described = [
            f"{name} ({', '.join(f'{k} = {v}' for k, v in changes.items()) or 'no change'})"
            for name, changes in record.models.items()
        ]
        yield f"These first-level models were compared: {'; '.join(described)}."
        yield (
            f"They shared their confounds and drift terms, and one noise model "
            f"('{record.model.noise}'), which was estimated beside all their task columns."
        )
        yield "Each was scored by the R² of whitened runs, each predicted from all the others."
        yield (
            "The advantage of one model over another was the correlation of each whitened run with "
            "the difference of their predictions from the earlier runs, averaged over runs. Its "
            "expectation is 0 if neither has more of the signal, whatever their numbers of columns."
        )


def _task_columns(runs: Sequence[OpenRun]) -> list[pd.DataFrame]:
    """Each run's task columns, joined by name, with zeros for those that only other runs have."""
    tasks = [run.design.frame[list(run.design.task_columns)] for run in runs]
    names = list(dict.fromkeys(name for task in tasks for name in task))
    return [task.reindex(columns=names, fill_value=0.0) for task in tasks]


def _check_columns(runs: Plan, columns: Mapping[str, Sequence[pd.DataFrame]]) -> None:
    """Raise if the models do not fit in a run together, or if the data cannot tell two apart."""

    def factored(index: int, names: Iterable[str]) -> FactoredDesign:
        tasks = [columns[name][index] for name in names]
        return FactoredDesign.of(joint_design(runs.designs[index], tasks))

    @cache
    def basis(index: int, name: str) -> np.ndarray:
        return task_basis(factored(index, [name]))

    def are_alike(one: np.ndarray, other: np.ndarray) -> bool:
        return one.shape == other.shape and np.allclose(one @ (one.T @ other), other, 0, 1e-7)

    indices = range(len(runs.runs))
    for index in indices:
        if (joint := factored(index, columns)).factors.dof < 10 or not task_basis(joint).size:
            raise DesignError(
                f"In run {index + 1}, the models' columns together leave under 10 degrees of "
                "freedom, or add nothing to the confounds. Use fewer models or confounds."
            )
    for first, second in name_pairs(list(columns)).values():
        if all(are_alike(basis(k, first), basis(k, second)) for k in indices):
            raise DesignError(
                f"The models {first!r} and {second!r} can fit just the same signals, so the data "
                "cannot tell them apart. Change one, or leave it out."
            )


STEP = Comparison()
compare_models = function_of(STEP, "compare_models")
