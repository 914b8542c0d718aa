"""The group level of region values: a study's, and that of `glmfmri regions`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import pandas as pd

from glmfmri.design.group.formula import parse_formula
from glmfmri.engine.cohort import Cohort, CohortJob, SubjectMap
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.result import Result
from glmfmri.engine.step import Flag, OnPage, Tables
from glmfmri.errors import GlmfmriError, InputError, OptionError, counted, listing
from glmfmri.group.options import GroupModel, GroupOptions
from glmfmri.group.places.model import TRIAL, by_model
from glmfmri.group.places.result import PlaceTests
from glmfmri.group.places.step import PlacesPlan, PlacesStep, gather, with_subject
from glmfmri.io.entities import parse_entities, spell
from glmfmri.io.regions import Regions, resolve_mask
from glmfmri.options import changed
from glmfmri.parallel import Progress, no_progress
from glmfmri.regions.subject import COMBINED
from glmfmri.regions.subject_record import COURSES, VALUES, definition_of
from glmfmri.regions.table import Measured, RegionMaps
from glmfmri.results.provenance import describe_input
from glmfmri.results.saved import Saved, rows_name
from glmfmri.table import Table

if TYPE_CHECKING:
    from glmfmri.report.page import Chapter, Section

_REQUIRED = ("participant_id", "region", "effect")
_OF_TESTS = {"table", "contrasts", "sided", "beyond", "within_size", "across_contrasts"}
_OF_TESTS |= {"permutations", "seed"}
_TO_COMPARE = (
    "Each region is tested by itself. To compare regions, give region_tests one contrast's rows as "
    "values.assign(contrast=values['region'], region='all'), with formula='contrast'. See "
    "'Comparing two regions' in the guide to regions of interest."
)
_FIELDS = GroupOptions.model_fields
FOR_MAPS = {*_FIELDS} - {*GroupModel.model_fields, *_OF_TESTS}
"""The options of a group analysis that mean nothing for region values."""


@dataclass(frozen=True)
class RegionInputs:
    """What the command averages and in which regions, and the contrasts that it tests."""

    maps: Sequence[Path]
    regions: Regions | None = None
    mesh: Sequence[Path] = ()
    contrast: Sequence[str] = ()


class RegionKeywords(NamedTuple):
    model: GroupModel
    tests: GroupOptions


@dataclass(frozen=True, eq=False)
class GatheringPlan(PlacesPlan):
    """The plan of a job that also writes all its `values`, whether or not it tests them."""

    fits: Sequence[Saved] = ()
    """The jobs whose time courses are gathered too."""
    unread: RegionMaps | None = None
    """The command's maps. The plan has no values or models until those have been measured."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RegionTests(PlaceTests):
    """A group's values in regions, or their tests, or both."""

    stems: ClassVar[Mapping[str, str]] = {
        "values": VALUES.removesuffix(".tsv"),
        "courses": COURSES.removesuffix(".tsv"),
        "tests": "desc-tests_regions",
        "tested": "desc-tested_regions",
    }
    values: pd.DataFrame | None = None
    """Every subject's values, as `region_table` gives them."""
    courses: pd.DataFrame | None = None
    """In a study, every subject's time courses."""


class RegionsStep(PlacesStep):
    """In a study each subject's fit measures the regions, since it has the runs at hand."""

    title = "Regions"
    options = Regions
    of_step = "fit"
    result = RegionTests
    inputs, keywords, without = RegionInputs, RegionKeywords, (*FOR_MAPS, "contrasts")
    flags: ClassVar = {
        "maps": Flag(
            list[Path],
            "The subjects' effect maps, of one contrast or several; their output folders; or one "
            "4-D file. Folders of glmfmri betas give a row for each trial, with its events data.",
            is_positional=True,
        ),
        "mesh": Flag(list[Path], "For spheres on a surface, each side's mesh.", is_repeated=True),
        "contrast": Flag(list[str], str(_FIELDS["contrasts"].description), group="Tests"),
        "within": Flag(
            list[str], str(_FIELDS["within"].description), group="Model", is_repeated=True
        ),
        "permutations": Flag(
            int, "Correct by the maximum of this many permutations, and not by Holm.", group="Tests"
        ),
    }

    def plan(self, inputs: RegionInputs, keywords: RegionKeywords) -> PlacesPlan:
        given = keywords.model.given() | keywords.tests.given()
        options = GroupOptions(**given, contrasts=tuple(inputs.contrast))
        maps = RegionMaps(inputs.maps, Regions.of(inputs.regions), inputs.mesh, options.zeros)
        maps.regions.check()
        if maps.sources and parse_formula(options.formula).random:
            self.with_models(PlacesPlan(maps.unmeasured(), options, options.table))
        return GatheringPlan(pd.DataFrame(), options, options.table, unread=maps)

    def rehearse(self, plan: PlacesPlan, progress: Progress = no_progress) -> PlacesPlan:
        """The models of a command's maps follow from their values, so those are measured first."""
        if isinstance(plan, GatheringPlan) and plan.unread:
            return self.plan_of_table(*plan.unread.measure(progress), plan.table, plan.options)
        return plan

    def work(self, plan: PlacesPlan, progress: Progress = no_progress, **more: Any) -> RegionTests:
        return super().work(self.rehearse(plan, progress), progress, **more)

    def with_models(self, plan: PlacesPlan, tolerated: Any = ()) -> PlacesPlan:
        """Contrasts that differ in their units cannot share a model."""
        if "unit" in plan.values and TRIAL not in plan.values:
            for _, rows in by_model(plan.values, plan.options):
                if len(units := rows["unit"].unique()) > 1:
                    raise InputError(f"The model would mix {listing(units)}. Give one unit's rows.")
        try:
            return super().with_models(plan, tolerated)
        except GlmfmriError as error:
            if "region" in (*plan.options.columns, *plan.options.within):
                raise type(error)(f"{error} {_TO_COMPARE}") from None
            raise

    def summary(self, result: Result) -> Iterator[str | Table]:
        values = None if result.record.study else self.result.table_of(result, "values")
        if values is not None:
            maps = counted(values["map"].nunique(), "map") if "map" in values else "single trials"
            regions = counted(values["region"].nunique(), "region")
            yield f"Measured {regions} in {maps}. Effects are in {result.record.unit}."
        yield from super().summary(result)

    def check(self, tables: Tables, dataset: Path) -> None:
        if not (regions := tables.options("regions")):
            raise OptionError("[regions] is empty. Give an atlas, masks or spheres, or remove it.")
        regions.check()
        for region in regions.functional.values():
            if isinstance(parcel := resolve_mask(region.parcel, regions), Regions):
                parcel.check()

    def members(self, cohort: Cohort) -> list[SubjectMap]:
        """A fit has values in the regions for each contrast that it has a map of."""
        has_regions = bool(cohort.tables.options("regions"))
        return [m for m in cohort.maps if has_regions and m.saved.step == self.of_step]

    def sources(self, members: Sequence[SubjectMap]) -> list[tuple[Saved, str]]:
        """Each contrast's own rows, or the whole table of a fit that has no checksums of those."""
        sources = []
        for member in members:
            for saved, file in _files([member.saved], VALUES):
                rows = rows_name(file, member.offer.name)
                sources.append((saved, rows if rows in saved.checksums else file))
        return sources

    def read(self, saved: Saved, by_run: bool = False) -> Mapping[str, pd.DataFrame]:
        """The values of all runs combined or, `by_run`, of each under the dataset's label."""
        if not saved.has(name := f"{spell(saved.entities)}_{VALUES}"):
            return {}
        table = saved.table(name, ["contrast", "run", "region"])
        table = table[(table["run"] == COMBINED) != by_run].drop(columns="label")
        if by_run:
            table["run"] = [run_label(saved, int(number) - 1) for number in table["run"]]
        else:
            table = table.drop(columns="run")
        return {str(contrast): rows for contrast, rows in table.groupby("contrast", sort=False)}

    def described(self, plan: PlacesPlan, jobs: Sequence[Saved]) -> PlacesPlan:
        fit = jobs[0].provenance
        return replace(plan, definition=fit["regions"]["definition"], unit=fit["unit"])

    def jobs(self, cohort: Cohort) -> Iterator[CohortJob[PlacesPlan]]:
        """One job gathers everyone's values, before those that test them."""
        if members := self.members(cohort):
            fits = list(dict.fromkeys(member.saved for member in members))
            values = gather(members, self.read)
            plan = self.described(GatheringPlan(values, GroupOptions(), fits=fits), fits)
            offered = [(member.saved.job, member.offer.name) for member in members]
            sources = self.sources(members) + _files(fits, COURSES)
            yield CohortJob(plan, sources, (plan.definition, offered))
            yield from super().jobs(cohort)

    def plan_of_table(
        self, values: pd.DataFrame, about: Measured, table: Any, options: GroupOptions
    ) -> PlacesPlan:
        """`table` has the covariates. Unless a model was asked for, values need not allow one."""
        files = [*about.files, *about.regions.files, *([] if table is None else [table])]
        plan = GatheringPlan(
            combined(values),
            options,
            table,
            about.notices,
            definition=definition_of(about.regions),
            unit=values.attrs["unit"],
            inputs=[*map(describe_input, files)],
        )
        is_asked = table is not None or changed(options, options.given().keys() - {"zeros"})
        return self.with_models(plan, () if is_asked else (GlmfmriError,))

    def main_files(self, plan: PlacesPlan) -> Iterable[str]:
        return [VALUES] if isinstance(plan, GatheringPlan) else []

    def compute(self, plan: PlacesPlan, progress: Progress = no_progress) -> RegionTests:
        result = super().compute(plan, progress)
        if not isinstance(plan, GatheringPlan):
            return result
        courses = [
            with_subject(saved.table(name, ["region", "condition"]), saved.entities)
            for saved, name in _files(plan.fits, COURSES)
        ]
        joined = pd.concat(courses, ignore_index=True) if courses else None
        return replace(result, values=plan.values.reset_index(drop=True), courses=joined)

    def extra_sections(self, result: SavedResult, place: OnPage) -> "Iterator[Section]":
        from glmfmri.regions.blocks import gathered_blocks, group_course_blocks
        from glmfmri.report.page import Section

        saved, record = result.saved, result.record
        if saved.has(VALUES) and record.analysis is None:
            blocks = partial(gathered_blocks, saved, record.unit)
            yield Section("Values", blocks, is_check=bool(record.study))
        if saved.has(COURSES):
            yield Section("Time courses", partial(group_course_blocks, saved, record.unit))

    def chapter(self, saved: Saved, place: OnPage) -> "Chapter":
        """In a study, the job that only gathers values stands beside those that test them."""
        if saved.has(VALUES) and saved.study.fingerprint:
            place = replace(place, title="Region values")
        return super().chapter(saved, place)


def combined(values: Any) -> pd.DataFrame:
    """A user's table of region values, without single runs if it has them combined."""
    if not isinstance(values, pd.DataFrame) or not set(_REQUIRED) <= set(values):
        raise InputError(f"Give the result of region_table, or a table with {listing(_REQUIRED)}.")
    if "run" in values and (values["run"] == COMBINED).any():
        return values[values["run"] == COMBINED].drop(columns="run")
    return values


def run_label(fit: Saved, index: int) -> str:
    """What tells one run of a study's fit from the others, such as 2, or ses-a_run-2.

    Its place among the runs would not do, since another subject may lack an earlier run.
    """
    entities = parse_entities(fit.provenance["run_prefixes"][index])
    own = {key: label for key, label in entities.items() if key not in fit.entities}
    return spell(own).removeprefix("run-") or "1"


def _files(fits: Iterable[Saved], ending: str) -> list[tuple[Saved, str]]:
    """The file with this ending of each of the `fits` that has one."""
    names = {saved: f"{spell(saved.entities)}_{ending}" for saved in fits}
    return [(saved, name) for saved, name in names.items() if saved.has(name)]


STEP = RegionsStep()
