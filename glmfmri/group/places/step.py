"""The one step that tests subjects' values at named places, whichever analysis measured them.

An analysis offers its values with `Offer(..., is_map=False)`, and registers a subclass of
`PlacesStep` that says how to `read` them. Each of a study's group analyses then tests them, with
its own subjects, formula, contrasts and correction.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from glmfmri.design import cells
from glmfmri.engine.cohort import POOLED, Cohort, CohortJob, CohortStep, SubjectMap, by_scope
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.result import Result
from glmfmri.engine.step import OnPage
from glmfmri.errors import (
    DesignError,
    GlmfmriError,
    InputError,
    NotEstimableError,
    counted,
)
from glmfmri.glm.group.units import independent_units
from glmfmri.group.cohort import Selection
from glmfmri.group.effects import describe_effect, effect_values
from glmfmri.group.in_study import chosen_names, design_values
from glmfmri.group.options import GroupOptions, GroupTable
from glmfmri.group.places.model import (
    LABEL_COLUMNS,
    TRIAL,
    PlaceModel,
    by_model,
    notices_of,
    own_columns,
    plan_model,
)
from glmfmri.group.places.record import PlacesRecord
from glmfmri.group.places.result import PlaceTests
from glmfmri.group.places.statistics import TEST_COLUMNS, fit_models
from glmfmri.group.places.wording import (
    PlaceTest,
    each_test,
    lags_in,
    named_tests,
    outcome,
    place_names,
    table_of_tests,
)
from glmfmri.group.planned import analyses, naming
from glmfmri.io.entities import Entities, spell
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress
from glmfmri.report.finding import Finding
from glmfmri.results.provenance import Input
from glmfmri.results.saved import Saved
from glmfmri.table import Table

if TYPE_CHECKING:
    from glmfmri.report.page import Block, Chapter, Section

_MOST_PLOTTED = 8
_NOT_MIXED = Notice(
    "regions_not_mixed",
    "Regions are tested by least squares, as the voxels' variances do not give that of their mean.",
)


@dataclass(frozen=True, eq=False)
class PlacesPlan:
    """Subjects' values with their checked models."""

    values: pd.DataFrame
    """The long table that `plan_model` describes, before any subject is left out by a model."""
    options: GroupOptions
    table: Any = None
    """The subjects' covariates."""
    notices: Sequence[str] = ()
    models: Sequence[PlaceModel] = ()
    definition: str = ""
    unit: str = ""
    scope: Entities = field(default_factory=dict)
    """The task and space, which start the names of the job's files."""
    name: str = ""
    inputs: Sequence[Input] = ()
    results: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For the extras: by subject and hemisphere, the finished job or result that was measured."""
    mask: Any = None
    """For the extras, the part of the brain that the analysis tests."""
    expressions: Mapping[str, str | None] = field(default_factory=dict)
    """In a study, those of the first-level contrasts by their names."""
    own_options: Any = None
    """Those of the extras, where a function or a command gave some."""

    def units(self) -> Any:
        """For each subject of the extras, a label that only their relatives share."""
        labels: dict[Any, Any] = {}
        for model in self.models[:1]:
            codes = independent_units(model.design, fewest=1)
            labels = {source.key: code for source, code in zip(model.sources, codes, strict=True)}
        return [labels.get(subject, subject) for subject in self.results]

    def used_values(self) -> pd.DataFrame:
        """The `values` of the subjects who are in some model, or in the extras."""
        used = {*self.results, *(source.key for model in self.models for source in model.sources)}
        return self.values[self.values["participant_id"].isin(used)]


@dataclass(frozen=True)
class Analysis:
    """One of a study's group analyses, as it applies to one kind of values."""

    name: str
    options: GroupTable
    members: Sequence[SubjectMap]
    pooled: Collection[str] = POOLED
    """The entities in which the members of one job may differ."""


class PlacesStep(CohortStep[PlacesPlan, Any, Any]):
    """Tests at named places. A subclass names its `result`, `of_step` and `places`."""

    result: ClassVar[type[PlaceTests]]
    record: type[PlacesRecord] = PlacesRecord
    of_step: ClassVar[str]
    """The subjects' step whose values it tests."""
    noun: ClassVar[str] = "region"
    places: ClassVar[tuple[str, ...]] = ("region",)
    """The columns that name a place."""
    apart: ClassVar[tuple[str, ...]] = ()
    """The columns beside contrast whose values each get a model of their own."""
    untestable: ClassVar[tuple[type[GlmfmriError], ...]] = (DesignError, NotEstimableError)
    """The errors for which a study leaves one model out, with a notice."""

    @abstractmethod
    def read(self, saved: Any) -> Mapping[str, pd.DataFrame]:
        """By the names of a subject's offers, tables with contrast, the `places` and effect."""

    def described(self, plan: PlacesPlan, jobs: Sequence[Any]) -> PlacesPlan:
        """The `plan` with the `definition` and `unit` of the values of these subjects' jobs."""
        return plan

    def extra_sections(self, result: SavedResult, place: OnPage) -> "Iterable[Section]":
        """The parts of the chapter that follow the tests."""
        return ()

    def figures(self, tests: pd.DataFrame, alpha: float) -> "Iterable[Block]":
        """What stands above the table of one test, whose rows are `tests`."""
        return ()

    def members(self, cohort: Cohort) -> list[SubjectMap]:
        """What the subjects offer this step, in the order of their jobs."""
        order = {saved: k for k, saved in enumerate(cohort.jobs) if saved.step == self.of_step}
        offers = (m for m in cohort.offers if m.saved in order and not m.offer.is_map)
        return sorted(offers, key=lambda member: order[member.saved])

    def chosen(
        self, members: Sequence[SubjectMap], names: set[str], options: GroupTable
    ) -> list[SubjectMap]:
        """The `members` that an analysis tests, whose maps or cells have these `names`."""
        return [member for member in members if member.offer.name in names]

    def analyses(self, cohort: Cohort) -> Iterator[Analysis]:
        """The group analyses that test any of these values."""
        if members := self.members(cohort):
            for name, options in analyses(cohort.tables).items():
                with naming(name):
                    if chosen := self.chosen(members, chosen_names(cohort, options), options):
                        yield Analysis(name, options, chosen)

    def jobs(self, cohort: Cohort) -> Iterator[CohortJob[PlacesPlan]]:
        """One for each group analysis, task and space."""
        read = cache(self.read)
        for analysis in self.analyses(cohort):
            with naming(analysis.name):
                options, every, of_trials = analysis.options, analysis.members, {}
                if options.rows == "trials":
                    of_trials = own_columns(gather(every, read), options)
                selection = Selection(cohort, options, every, of_trials, analysis.name)
                for scope, members in by_scope(selection.members, analysis.pooled):
                    values = _in_mask(gather(members, read), options.mask, self.places)
                    plan = PlacesPlan(values, options, selection.rows(members), selection.notices)
                    yield self.job(replace(plan, scope=scope, name=analysis.name), members, cohort)

    def job(
        self, plan: PlacesPlan, members: Sequence[SubjectMap], cohort: Cohort
    ) -> CohortJob[PlacesPlan]:
        """The job of a `plan` that has no models yet."""
        options, notices = plan.options, [*plan.notices]
        if options.method == "mixed":
            options = options.model_copy(update={"method": "ols"})
            notices.append(_NOT_MIXED)
        if all(member.offer.sided == "positive" for member in members):
            options = options.for_scores()
        plan = self.with_models(replace(plan, options=options, notices=notices), self.untestable)
        plan = replace(plan, expressions={m.offer.name: m.offer.expression for m in members})
        plan = self.described(plan, list(dict.fromkeys(member.saved for member in members)))
        designs = [(model.name, design_values(model.design)) for model in plan.models]
        depends_on = plan.definition, options, designs, [*plan.notices, *notices_of(plan.models)]
        return CohortJob(plan, self.sources(members), depends_on, plan.scope, plan.name)

    def sources(self, members: Sequence[SubjectMap]) -> list[tuple[Saved, str]]:
        """The subjects' files that a job reads."""
        return list(dict.fromkeys((member.saved, member.offer.file) for member in members))

    def with_models(
        self, plan: PlacesPlan, tolerated: tuple[type[GlmfmriError], ...] = ()
    ) -> PlacesPlan:
        """Add a model for each contrast. One that raises a `tolerated` error is only a notice."""
        models, notices = [], [*plan.notices]
        for about, rows in by_model(plan.values, plan.options, self.apart):
            try:
                places = (*self.places, *lags_in(rows))
                models.append(plan_model(about, rows, plan.table, plan.options, places))
            except tolerated as error:
                text = f"{about['contrast'] or 'The effect'} is not tested in {self.noun}s. {error}"
                notices.append(Notice(f"no_{self.noun}_model", text))
        return replace(plan, models=models, notices=notices)

    def prefix(self, plan: PlacesPlan) -> str:
        """How the names of the job's files start."""
        return f"{spell(plan.scope)}_" if plan.scope else ""

    def describe(self, plan: PlacesPlan) -> Iterator[str]:
        for model in plan.models:
            name = "/".join(filter(None, [plan.name, model.name]))
            yield f"{name} in {counted(len(model.places), self.noun)}: {model.outline}"

    def compute(self, plan: PlacesPlan, progress: Progress = no_progress) -> Any:
        tests, notices = fit_models(plan.models, plan.options, progress)
        notices, alpha = tuple(dict.fromkeys([*plan.notices, *notices])), plan.options.bound_level
        result = self.result(tests=tests, notices=notices, alpha=alpha, prefix=self.prefix(plan))
        if not plan.models:
            return result
        return replace(result, tested=self.tested(plan), plotted=self._plotted(plan, tests))

    def tested(self, plan: PlacesPlan) -> pd.DataFrame:
        """The values that enter the models of a `plan` that has some."""
        return pd.concat([model.values() for model in plan.models], ignore_index=True)

    def _plotted(self, plan: PlacesPlan, tests: pd.DataFrame) -> pd.DataFrame:
        """For each test, the values at all its places if they are few, or else at the best."""
        models, tables = {model.name: model for model in plan.models}, []
        for name, _, rows in each_test(tests, self.apart):
            model, test, rows = models[name], rows["test"].iloc[0], rows.reset_index(drop=True)
            shown = rows if len(rows) <= _MOST_PLOTTED else rows.nsmallest(_MOST_PLOTTED // 2, "p")
            places = dict(zip(place_names(shown), shown.index, strict=True))
            values = effect_values(model.fit, model.hypotheses[test].weights, places)
            tables.append(values.assign(model=name, test=test))
        return pd.concat(tables, ignore_index=True)

    def recorded(self, plan: PlacesPlan, result: Any) -> dict[str, Any]:
        fields = {name: getattr(plan, name) for name in ("definition", "unit", "name", "inputs")}
        fields |= {"expressions": plan.expressions, "effects": {}, "learnt_noise": False}
        for model in plan.models:
            for name, test in model.hypotheses.items():
                fields["effects"][name] = describe_effect(model.design, test.weights)
                fields["learnt_noise"] |= test.learns_noise
        fields["has_trials"] = TRIAL in plan.values
        return fields | {"analysis": plan.options if plan.models else None, "prefix": result.prefix}

    def load(self, saved: SavedResult, **known: Any) -> Any:
        tables = {name: self.result.table_of(saved, name) for name in self.result.stems}
        return saved.as_result(self.result, **tables | {"tests": self.tests_of(saved)} | known)

    def tests_of(self, result: Result) -> pd.DataFrame:
        """A result's tests, with every one of `TEST_COLUMNS`. There may be no rows."""
        tests = pd.DataFrame(self.result.table_of(result, "tests"))
        columns = [*tests, *self.apart, "contrast", "test", *self.places, *TEST_COLUMNS]
        tests = tests.reindex(columns=list(dict.fromkeys(columns)))
        return tests.astype({"contrast": object}).fillna({"contrast": ""})

    def named_tests(self, result: Result) -> Iterator[PlaceTest]:
        return named_tests(self.tests_of(result), result.record, self.apart)

    def hypotheses(self, saved: Saved) -> Iterable[Finding]:
        result = SavedResult(saved)
        return [test.finding(result.record, self.noun) for test in self.named_tests(result)]

    def summary(self, result: Result) -> Iterator[str | Table]:
        record, tests = result.record, result.record.renamed(self.tests_of(result))
        entities = record.study.entities if record.study else {}
        part = spell({key: label for key, label in entities.items() if key in POOLED})
        for test in self.named_tests(result):
            name = "/".join(filter(None, [record.name, part, test.title]))
            yield f"{self.title}, {name}. {outcome(test.rows, record.alpha, self.noun)}"
        if len(tests):
            yield table_of_tests(tests.sort_values("p"), record.unit, 10, ["contrast", "test"])

    def findings(self, saved: Saved) -> Iterator[str]:
        with suppress(InputError):  # a table that the user has edited is no longer read
            yield from (line for line in self.summary(SavedResult(saved)) if isinstance(line, str))

    def chapter(self, saved: Saved, place: OnPage) -> "Chapter":
        from glmfmri.group.places.chapter import places_chapter

        return places_chapter(self, SavedResult(saved), place)


def gather(
    members: Sequence[SubjectMap], read: Callable[[Saved], Mapping[str, pd.DataFrame]]
) -> pd.DataFrame:
    """One long table of just these offers, as a subject may have been left out of some."""
    names = defaultdict(set)
    for member in members:
        names[member.saved].add(member.offer.name)
    tables = [
        with_subject(table, saved.entities)
        for saved, wanted in names.items()
        for name, table in read(saved).items()
        if name in wanted
    ]
    if not tables:
        raise InputError("No subject has any of the regions. Give regions in the data's space.")
    return pd.concat(tables, ignore_index=True)


def with_subject(table: pd.DataFrame, entities: Entities) -> pd.DataFrame:
    """A subject's table, after columns that say whose it is and of which session and task."""
    about = {"participant_id": f"sub-{entities['sub']}"}
    about |= {LABEL_COLUMNS.get(key, key): label for key, label in entities.items() if key != "sub"}
    if "task" in table and "+" in about.get("task", ""):  # trials of pooled tasks keep their own
        del about["task"]
    return table.assign(**about)[list(dict.fromkeys([*about, *table]))]


def _in_mask(values: pd.DataFrame, mask: Any, places: Sequence[str]) -> pd.DataFrame:
    """An analysis whose mask names regions tests those alone. Pairs of regions are all tested."""
    if not isinstance(mask, str) or len(places) > 1:
        return values
    named = cells.matching(mask, list(values[places[0]].unique()))
    return values[values[places[0]].isin(named)] if named else values
