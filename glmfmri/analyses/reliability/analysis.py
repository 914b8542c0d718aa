"""Reliability as a step: its function, its command and its jobs in a study."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd

from glmfmri.analyses.reliability.compute import (
    Reliability,
    ReliabilityOptions,
    ReliabilityPlan,
    RunSource,
    columns_of,
    measure_reliability,
)
from glmfmri.engine.cohort import Cohort, CohortJob, CohortStep, SubjectMap, by_scope
from glmfmri.engine.function import function_of
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.result import Result
from glmfmri.engine.step import Flag, Tables
from glmfmri.errors import DesignError, InputError, OptionError, listing
from glmfmri.group.fit import plan_group
from glmfmri.group.in_study import chosen_names, design_values, in_table
from glmfmri.group.offered import offered_maps
from glmfmri.group.places.model import by_model, plan_model
from glmfmri.group.places.step import gather
from glmfmri.group.planned import covariates, rows_for
from glmfmri.group.sources import NATIVE_SPACES, MapSource
from glmfmri.io.entities import spell
from glmfmri.io.regions import Regions
from glmfmri.notices import Notice
from glmfmri.options import Names
from glmfmri.regions.step import STEP as REGIONS
from glmfmri.regions.step import combined, run_label
from glmfmri.regions.subject import COMBINED
from glmfmri.results.names import file_labels
from glmfmri.results.provenance import AS_SAVED, Provenance
from glmfmri.results.saved import Saved
from glmfmri.table import Table, decimals

_NO_SECOND_SESSION = "[reliability] finds no second session. Set across = 'run'."
_COLUMNS = {
    "icc": decimals("ICC", 2),
    "ci_low": decimals("95% interval from", 2),
    "ci_high": decimals("to", 2),
}


@dataclass(frozen=True)
class ReliabilityInputs:
    """Measure how well responses keep subjects apart across sessions or runs, by their ICC.

    `maps`, `table`, `mask` and `map_name` are as in `fit_group`. The table has participant_id and
    session, unless the maps' names do. Subjects may lack sessions. With `regions`, the maps are
    averaged in those first. `maps` may also be a table from `region_table`.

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
        if isinstance(maps, pd.DataFrame):
            if any(given is not None for given in (inputs.mask, inputs.regions, inputs.map_name)):
                raise OptionError("Region values take no mask, regions or map_name. Leave it out.")
            if options.across == "run" and "run" in maps:
                maps = maps[maps["run"] != COMBINED]
            return _of_regions(combined(maps), inputs.table, options)
        maps = offered_maps(maps, inputs.map_name, takes_all=False)
        try:
            plan = plan_group(maps, inputs.table, options.as_group(), mask=inputs.mask)
        except DesignError as error:
            raise DesignError(
                f"The maps are no repeats across {options.across!r}. Give two or more of each "
                f"subject, or name another column as across. A group model of them says: {error}"
            ) from None
        if regions := Regions.of(inputs.regions):
            regions.check()
        return ReliabilityPlan(options, plan, averaged_in=regions or None)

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
        table = covariates(group, cohort.tables, cohort.dataset)
        members, of_table = in_table(cohort.maps, table)
        names, notices = chosen_names(cohort, group), [*cohort.notices, *of_table]
        if not options.maps and (of_f := {m.offer.name for m in members if _source(m).f_rows > 1}):
            text = f"F contrasts have no reliability, and are left out: {listing(sorted(of_f))}."
            names, notices = names - of_f, [*notices, Notice("no_reliability", text)]
        members = [member for member in members if member.offer.name in names]
        by_run = options.across == "run"
        if by_run and options.maps and any(member.saved.step != "fit" for member in members):
            raise OptionError("In [reliability], only contrasts have runs. Name those in maps.")
        members = [member for member in members if member.saved.step == "fit" or not by_run]
        if not by_run and len({m.saved.entities.get("ses") for m in members}) < 2:
            raise InputError(_NO_SECOND_SESSION)
        table = rows_for(table, members, cohort)
        in_regions = set(REGIONS.members(cohort))
        for scope, alike in by_scope(member for member in members if member in in_regions):
            values = gather(alike, lambda saved: REGIONS.read(saved, by_run))
            plan = _of_regions(values, table, options)
            yield _job(plan, REGIONS.sources(alike), scope, notices)
        by_map, labels = defaultdict(list), file_labels(sorted(names))
        for member in members:
            if member.entities.get("space") not in NATIVE_SPACES or not in_regions:
                scope = member.entities | {"contrast": labels[member.offer.name]}
                by_map[tuple(scope.items())].append(member)
        for scope_items, alike in by_map.items():
            sources = [s for m in alike for s in (_run_sources(m) if by_run else [_source(m)])]
            plan = ReliabilityPlan(options, plan_group(sources, table, group))
            files = [(member.saved, member.offer.file) for member in alike]
            yield _job(plan, files, dict(scope_items), notices)

    def describe(self, plan: ReliabilityPlan) -> Iterator[str]:
        yield f"{plan.prefix[:-1]}: reliability across {plan.options.across}s"

    def recorded(self, plan: ReliabilityPlan, result: Reliability) -> Mapping[str, Any]:
        return {"options": plan.options, "prefix": plan.prefix}

    def load(self, saved: SavedResult) -> Reliability:
        of_regions = columns_of(saved.output("regions")) if "regions" in saved.files else {}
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
            yield Table(whole.regions, columns=_COLUMNS, most=40, is_sortable=True)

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


def _source(member: SubjectMap) -> MapSource:
    return MapSource(member.path, str(member.path), member.path, sided=member.offer.sided)


def _run_sources(member: SubjectMap) -> Iterator[MapSource]:
    """A source for each run behind a contrast's map. Its values will come from the saved fit."""
    whole = _source(member)
    for run in (number - 1 for number in whole.fields["Runs"]):
        labels = whole.entities | {"run": run_label(member.saved, run)}
        name = f"{whole.name}, run {labels['run']}"
        yield RunSource(whole.data, name, whole.path, labels=labels, fit=member.saved, run=run)


def _of_regions(values: pd.DataFrame, table: Any, options: ReliabilityOptions) -> ReliabilityPlan:
    group = options.as_group()
    models = [plan_model(about, rows, table, group) for about, rows in by_model(values, group)]
    return ReliabilityPlan(options, regions=models)


def _job(
    plan: ReliabilityPlan,
    files: Sequence[tuple[Saved, str]],
    scope: Mapping[str, str],
    notices: Sequence[str],
) -> CohortJob[ReliabilityPlan]:
    plan = replace(plan, of_inputs=notices, prefix=f"{spell(scope)}_")
    designs = [design_values(of_group.design) for of_group in plan.plans]
    depends_on = plan.options, designs, plan.notices, [model.name for model in plan.regions]
    return CohortJob(plan, files, depends_on, scope, "reliability")


STEP = ReliabilityStep()
reliability = function_of(STEP, "reliability")
