"""How well responses keep subjects apart from one session or run to the next.

The maps or region values are chosen and joined as a group model would, and their intraclass
correlation is measured in each place.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, cast

import numpy as np
import pandas as pd

from glmfmri.analyses.fit.saved import SavedFit
from glmfmri.engine.cohort import Cohort, CohortJob, CohortStep, SubjectMap, by_scope
from glmfmri.engine.function import function_of
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.result import Result
from glmfmri.engine.step import Flag, Tables
from glmfmri.errors import DesignError, InputError, OptionError, listing
from glmfmri.glm.fit import read_contrast
from glmfmri.group.cohort import Selection
from glmfmri.group.fit import GroupPlan, fit_group_plan, plan_group
from glmfmri.group.function import choices_made
from glmfmri.group.in_study import chosen_names, design_values, source_of
from glmfmri.group.offered import offered_maps
from glmfmri.group.options import GroupOptions, GroupTable
from glmfmri.group.places.model import PlaceModel, by_model, plan_model
from glmfmri.group.places.step import gather
from glmfmri.group.planned import covariates
from glmfmri.group.sources import MapSource
from glmfmri.inference.intraclass import FEWEST_SUBJECTS, intraclass
from glmfmri.io.entities import Entities, spell
from glmfmri.io.regions import Regions
from glmfmri.io.sidecars import read_sidecar
from glmfmri.io.space import Space
from glmfmri.io.templates import OWN_SPACES
from glmfmri.notices import Notice
from glmfmri.options import Choice, Names, Options
from glmfmri.parallel import Progress, no_progress
from glmfmri.patterns.places import named_places
from glmfmri.regions.step import STEP as REGIONS
from glmfmri.regions.step import combined, run_label
from glmfmri.regions.subject import COMBINED
from glmfmri.results.folder import Transaction
from glmfmri.results.names import file_labels
from glmfmri.results.outputs import Map, Mask, Output, Tsv, write_outputs
from glmfmri.results.provenance import AS_SAVED, Provenance
from glmfmri.results.saved import Saved
from glmfmri.table import Table, decimals

_NO_SECOND_SESSION = "[reliability] finds no second session. Set across = 'run'."
_TITLES = {"icc": "ICC", "ci_low": "95% interval from", "ci_high": "to"}
_MAPS = {
    "icc": ("icc", "Intraclass correlation"),
    "ci_low": ("iccLow", "Lower end of the intraclass correlation's 95% interval"),
    "ci_high": ("iccHigh", "Upper end of the intraclass correlation's 95% interval"),
    "subjects": ("coverage", "Number of subjects with two values or more"),
}


class ReliabilityOptions(Options):
    """Which intraclass correlation is measured, and of whom.

    >>> ReliabilityOptions(across="run").kind
    'consistency'
    """

    across: str = "session"
    """What tells a subject's repeats apart: session, run, or another column of the table."""

    kind: Choice[Literal["consistency", "agreement"]] = "consistency"
    """consistency, ICC(3,1), forgives a shift of all subjects between sessions. agreement,
    ICC(2,1), counts it as error."""

    subjects: str | None = None
    """Use only the maps whose row meets this query, as in "group == 'control'"."""

    zeros: Literal["auto", "missing", "data"] = "auto"
    """What an exact 0 in a map means, as in a group model."""

    def as_group(self) -> GroupTable:
        """The group model that joins and chooses the same maps."""
        shared = self.model_dump(include=GroupOptions.model_fields.keys() & self.model_fields_set)
        return GroupTable(formula=f"factor(`{self.across}`)", **shared)


@dataclass(frozen=True, eq=False, repr=False)
class Reliability(Result):
    """Intraclass correlations. Each array has a value per column of `space`, or row of `regions`.

    >>> import glmfmri as gf, numpy as np
    >>> table = {"participant_id": [*"aabbcc"], "session": [1, 2] * 3}
    >>> gf.reliability(np.array([[1.0], [2], [3], [4], [6], [7]]), table).icc.round(2)
    array([1.])
    """

    icc: np.ndarray
    """The share of one measurement's variance that lies between subjects. NaN where unknown."""
    ci_low: np.ndarray
    """The lower end of its 95% interval."""
    ci_high: np.ndarray
    """The upper end."""
    subjects: np.ndarray
    """How many subjects have two values or more."""
    regions: pd.DataFrame | None = None
    """For region values, a row for each contrast and region, with those four as columns."""
    space: Space = field(default_factory=lambda: Space(np.zeros(0, bool)))
    notices: tuple[str, ...] = ()
    prefix: str = ""
    """In a study, how the names of its files start."""

    def list_outputs(self) -> Iterator[Output]:
        """The table of regions, or else a map of each array."""
        if self.regions is not None:
            yield Tsv("desc-reliability_regions", self.regions, name="regions")
            return
        for name, (stat, meaning) in _MAPS.items():
            about, label = {"Description": meaning}, "ICC" if name == "icc" else ""
            yield Map(f"stat-{stat}_statmap", getattr(self, name), about, name=name, label=label)
        yield Mask("desc-reliability_mask")

    def _write(self, out: Transaction) -> None:
        # The first job of a step in a study's folder has a name without its task and space.
        write_outputs(out, self.space, self.list_outputs(), self.prefix)


@dataclass(frozen=True, eq=False, kw_only=True)
class RunSource(MapSource):
    """The effect in one `run`, by its index, of a saved `fit`. `data` is that of all its runs."""

    fit: Saved
    run: int


def _with_run_effects(plan: GroupPlan) -> GroupPlan:
    """The plan with each `RunSource` replaced by the run's own map. One fit is held at a time."""

    @lru_cache(maxsize=1)
    def effects(saved: Saved, source_of_all: Path) -> dict[int, Any]:
        fit = SavedFit(saved)
        weights = read_contrast(read_sidecar(source_of_all)["Weights"][0], fit.designs)
        of_runs = fit.fit_for(weights).run_effects(weights)
        return {run: fit.space.to_image(effect[0]) for run, effect in of_runs.items()}

    sources = list(plan.sources)
    for row, source in enumerate(plan.sources):
        if isinstance(source, RunSource):
            if source.run not in (images := effects(source.fit, source.data)):
                raise DesignError(f"{source.name} has no effect, as the contrast compares runs.")
            sources[row] = replace(source, data=images[source.run])
    return replace(plan, sources=tuple(sources))


@dataclass(frozen=True, eq=False)
class ReliabilityPlan:
    """What is measured. Making it checks that subjects were repeated."""

    options: ReliabilityOptions
    models: Sequence[GroupPlan]
    """The one model of maps, or a `PlaceModel` for each contrast's region values."""
    averaged_in: Regions | None = None
    """The regions that maps are averaged in once they are read."""
    of_inputs: Sequence[str] = ()
    """The notices of gathering the values."""
    prefix: str = ""

    def __post_init__(self) -> None:
        for plan in self.models:
            _check_repeats(plan, self.options.across)

    @property
    def notices(self) -> tuple[str, ...]:
        of_plans = (notice for plan in self.models for notice in plan.notices)
        return tuple(dict.fromkeys([*self.of_inputs, *choices_made(of_plans)]))


def _check_repeats(plan: GroupPlan, across: str) -> None:
    design = plan.design
    if design.row_factor:
        raise DesignError("An F contrast has no one effect to be reliable. Give a t contrast.")
    (repeat,) = design.variables.values()
    if (is_twice := pd.MultiIndex.from_arrays([design.subject, repeat.values]).duplicated()).any():
        first = is_twice.argmax()
        raise InputError(
            f"{design.subjects[design.subject[first]]} has two maps of the {across} "
            f"{repeat.levels[repeat.values[first]]}. Give one, or choose one by a query such as "
            "subjects = \"session == '1'\"."
        )
    # A session that one subject alone has is fitted exactly, and so shows nothing of the error.
    in_shared = design.subject[np.bincount(repeat.values)[repeat.values] > 1]
    if (repeated := np.count_nonzero(np.bincount(in_shared) > 1)) < FEWEST_SUBJECTS:
        raise DesignError(
            f"Reliability needs {FEWEST_SUBJECTS} subjects with more than one {across}, and there "
            f"are {repeated}. Check that a subject's maps have the same participant_id, and that "
            f"subjects have the same labels for {across}, such as 1 and 2 in place of dates."
        )


def measure_reliability(plan: ReliabilityPlan, progress: Progress = no_progress) -> Reliability:
    """Read the values, and estimate the correlation in each place."""
    tables, notices, is_agreement = [], plan.notices, plan.options.kind == "agreement"
    for model in plan.models:
        if isinstance(model, PlaceModel):
            effects, places = model.fit.effects, model.places.assign(**model.about)
        else:
            fit = fit_group_plan(_with_run_effects(model), progress)
            effects, places, space = fit.effects, None, cast(Space, fit.space)
            notices += tuple(n for n in choices_made(fit.notices) if n not in notices)
            if plan.averaged_in:
                placed = plan.averaged_in.on(space)
                effects, places = placed.means(effects)[0], pd.DataFrame({"region": placed.names})
                notices += placed.notices
        (repeat,) = model.design.variables.values()
        arrays = intraclass(effects, model.design.subject, repeat.values, is_agreement)._asdict()
        if places is None:
            return Reliability(**arrays, space=space, notices=notices, prefix=plan.prefix)
        tables.append(places.assign(**arrays))
    table = pd.concat(tables, ignore_index=True).astype({"subjects": int})
    return Reliability(**_arrays_of(table), regions=table, notices=notices, prefix=plan.prefix)


def _arrays_of(regions: pd.DataFrame) -> dict[str, Any]:
    """The arrays of a `Reliability`, by name, from its table of `regions`."""
    return {name: regions[name].to_numpy() for name in _MAPS}


@dataclass(frozen=True)
class ReliabilityInputs:
    """Measure how well responses keep subjects apart across sessions or runs, by their ICC.

    `maps`, `table`, `mask` and `map_name` are as in `fit_group`. The table has participant_id and
    session, unless the maps' names do. Subjects may lack sessions. With `regions`, the maps are
    averaged in those first. `atlas` has the region that `mask` may name, and without `regions` its
    own are the regions. `maps` may also be a table from `region_table`.

    >>> import glmfmri as gf, numpy as np
    >>> table = {"participant_id": [*"aabbccd"], "session": [1, 2, 1, 2, 1, 2, 1]}
    >>> maps = np.random.default_rng(0).normal(size=(7, 100))
    >>> gf.reliability(maps, table, kind="agreement").icc.shape
    (100,)
    """

    maps: Any = None
    table: Any = None
    mask: Any = None
    regions: Any = None
    map_name: str | None = None
    atlas: Any = None


class _Keywords(NamedTuple):
    reliability: ReliabilityOptions


class ReliabilityTable(ReliabilityOptions):
    """The table [reliability]."""

    maps: Names = ()
    """The first-level contrasts to measure. By default all t contrasts."""


class ReliabilityRecord(Provenance):
    options: Annotated[ReliabilityOptions, AS_SAVED]
    prefix: str


class ReliabilityStep(CohortStep[ReliabilityPlan, Reliability, ReliabilityRecord]):
    title = "Reliability"
    inputs, keywords, options = ReliabilityInputs, _Keywords, ReliabilityTable
    result, record = Reliability, ReliabilityRecord
    flags = {
        "maps": Flag(list[Path], "Each subject's effect maps or output folders.", True),
        "table": Flag(Path, "A row for each map, unless their names have sub- and ses- or run-."),
        "mask": Flag(Path, "A mask image. By default, wherever any map has data."),
        "map_name": Flag(str, "Which map to take from output folders that have several."),
    }
    compute = staticmethod(measure_reliability)

    def plan(self, inputs: ReliabilityInputs, keywords: _Keywords) -> ReliabilityPlan:
        options, maps = keywords.reliability, inputs.maps
        regions, mask = named_places(inputs.regions, inputs.atlas, inputs.mask)
        if isinstance(maps, pd.DataFrame):
            if regions or mask is not None or inputs.map_name is not None:
                raise OptionError("Region values take no mask, regions or map_name. Leave it out.")
            if options.across == "run" and "run" in maps:
                maps = maps[maps["run"] != COMBINED]
            return ReliabilityPlan(options, _models(combined(maps), inputs.table, options))
        maps = offered_maps(maps, inputs.map_name, takes_all=False)
        try:
            plan = plan_group(maps, inputs.table, options.as_group(), mask=mask)
        except DesignError as error:
            raise DesignError(
                f"The maps are no repeats across {options.across!r}. Give two or more of each "
                f"subject, or name another column as across. A group model of them says: {error}"
            ) from None
        if regions:
            regions.check()
        return ReliabilityPlan(options, [plan], regions or None)

    def check(self, tables: Tables, dataset: Path) -> None:
        options = tables.options("reliability")
        if options.across not in ("session", "run"):
            raise OptionError("In [reliability], across is session or run.")
        if options.across == "session" and tables.options("input").pool_sessions:
            raise OptionError("[reliability] needs each session's maps. Leave pool_sessions out.")
        if options.across == "session" and not any(dataset.glob("sub-*/ses-*")):
            raise OptionError(_NO_SECOND_SESSION)
        covariates(options.as_group(), tables, dataset)

    def jobs(self, cohort: Cohort) -> Iterator[CohortJob[ReliabilityPlan]]:
        """One for the regions of each task and space, and one for each of their maps."""
        if not cohort.tables.has("reliability"):
            return
        options = cohort.tables.options("reliability")
        group = options.as_group().model_copy(update={"maps": options.maps})
        selection = Selection(cohort, group, cohort.maps)
        members, names, notices = selection.members, chosen_names(cohort, group), selection.notices
        if not options.maps and (
            of_f := {m.offer.name for m in members if source_of(m).f_rows > 1}
        ):
            text = f"F contrasts have no reliability, and are left out: {listing(sorted(of_f))}."
            names, notices = names - of_f, [*notices, Notice("no_reliability", text)]
        members = [member for member in members if member.offer.name in names]
        by_run = options.across == "run"
        if by_run and options.maps and any(member.saved.step != "fit" for member in members):
            raise OptionError("In [reliability], only contrasts have runs. Name those in maps.")
        members = [member for member in members if member.saved.step == "fit" or not by_run]
        if not by_run and len({m.saved.entities.get("ses") for m in members}) < 2:
            raise InputError(_NO_SECOND_SESSION)
        table, in_regions = selection.rows(members), set(REGIONS.members(cohort))

        def job(models: Sequence[GroupPlan], files: Sequence[Any], scope: Entities) -> CohortJob:
            plan = ReliabilityPlan(options, models, None, notices, f"{spell(scope)}_")
            designs = [design_values(model.design) for model in models]
            named = [model.name for model in models if isinstance(model, PlaceModel)]
            return CohortJob(plan, files, (options, designs, plan.notices, named), scope, self.name)

        for scope, alike in by_scope(member for member in members if member in in_regions):
            values = gather(alike, lambda saved: REGIONS.read(saved, by_run))
            yield job(_models(values, table, options), REGIONS.sources(alike), scope)
        by_map, labels = defaultdict(list), file_labels(sorted(names))
        for member in members:
            if member.entities.get("space") not in OWN_SPACES or not in_regions:
                scope = member.entities | {"contrast": labels[member.offer.name]}
                by_map[tuple(scope.items())].append(member)
        for scope_items, alike in by_map.items():
            sources = [s for m in alike for s in (_run_sources(m) if by_run else [source_of(m)])]
            files = [(member.saved, member.offer.file) for member in alike]
            yield job([plan_group(sources, table, group)], files, dict(scope_items))

    def describe(self, plan: ReliabilityPlan) -> Iterator[str]:
        yield f"{plan.prefix[:-1]}: reliability across {plan.options.across}s"

    def recorded(self, plan: ReliabilityPlan, result: Reliability) -> Mapping[str, Any]:
        return {"options": plan.options, "prefix": plan.prefix}

    def load(self, saved: SavedResult) -> Reliability:
        of_regions = _arrays_of(saved.output("regions")) if "regions" in saved.files else {}
        return saved.as_result(Reliability, **of_regions)

    def summary(self, result: Result) -> Iterator[str | Table]:
        options = result.record.options
        whole: Any = self.load(result) if isinstance(result, SavedResult) else result
        known = whole.icc[np.isfinite(whole.icc)]
        places = whole.space.noun if whole.regions is None else "regions"
        median = f"has the median {np.median(known):.2f}" if len(known) else "is known"
        yield (
            f"The ICC for {options.kind} across {options.across}s {median} in {len(known):,} "
            f"{places}, from up to {np.nanmax(whole.subjects):.0f} subjects with repeats."
        )
        if whole.regions is not None:
            columns = {name: decimals(title, 2) for name, title in _TITLES.items()}
            yield Table(whole.regions, columns=columns, most=40, is_sortable=True)

    def findings(self, saved: Saved) -> Iterator[str]:
        with suppress(InputError):  # a file that the user has edited is no longer read
            result = SavedResult(saved)
            yield f"{result.record.prefix[:-1]}: {next(self.summary(result))}"

    def sentences(self, record: ReliabilityRecord) -> Iterator[str]:
        yield (
            f"Reliability across {record.options.across}s was the intraclass correlation for the "
            f"{record.options.kind} of single measurements, from a two-way analysis of variance of "
            "all available values, with 95% intervals (McGraw and Wong, 1996)."
        )
        if record.options.subjects:
            yield f"The subjects were those who met the condition “{record.options.subjects}”."


def _run_sources(member: SubjectMap) -> Iterator[MapSource]:
    """A source for each run behind a contrast's map. Its values will come from the saved fit."""
    whole = source_of(member)
    for run in (number - 1 for number in whole.fields["Runs"]):
        labels = whole.entities | {"run": run_label(member.saved, run)}
        name = f"{whole.name}, run {labels['run']}"
        yield RunSource(whole.data, name, whole.path, labels=labels, fit=member.saved, run=run)


def _models(values: pd.DataFrame, table: Any, options: ReliabilityOptions) -> list[PlaceModel]:
    """A model for each contrast among region `values`."""
    group = options.as_group()
    return [plan_model(about, rows, table, group) for about, rows in by_model(values, group)]


STEP = ReliabilityStep()
reliability = function_of(STEP, "reliability")
