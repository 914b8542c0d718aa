"""The group level of region values: a study's, and that of the command."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from glmfmri.engine.cohort import Cohort, CohortJob, SubjectMap
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.step import OnPage, Tables
from glmfmri.errors import GlmfmriError, InputError, OptionError, listing
from glmfmri.group.options import GroupOptions
from glmfmri.group.places.result import PlaceTests
from glmfmri.group.places.step import PlacesPlan, PlacesStep, gather, with_subject
from glmfmri.io.entities import parse_entities, spell
from glmfmri.io.regions import Regions, resolve_mask
from glmfmri.options import changed
from glmfmri.parallel import Progress, no_progress
from glmfmri.regions.subject import COMBINED
from glmfmri.regions.subject_record import COURSES, VALUES, definition_of
from glmfmri.regions.table import Measured
from glmfmri.results.provenance import describe_input
from glmfmri.results.saved import Saved

if TYPE_CHECKING:
    from glmfmri.report.page import Chapter, Section

_REQUIRED = ("participant_id", "region", "effect")


@dataclass(frozen=True, eq=False)
class GatheringPlan(PlacesPlan):
    """The plan of a job that also writes all its `values`, whether or not it tests them."""

    fits: Sequence[Saved] = ()
    """The jobs whose time courses are gathered too."""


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
        return _files([member.saved for member in members], VALUES)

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
            sources = _files(fits, VALUES) + _files(fits, COURSES)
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

    def as_computed(
        self, plan: Measured, result: pd.DataFrame, progress: Progress, **choices: Any
    ) -> tuple[PlacesPlan, Any]:
        options = GroupOptions(**choices["options"] | {"zeros": plan.zeros})
        whole = self.plan_of_table(result, plan, choices["table"], options)
        return whole, self.work(whole, progress)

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
            yield Section(
                "Values", partial(gathered_blocks, saved, record.unit), is_check=bool(record.study)
            )
        if saved.has(COURSES):
            yield Section("Time courses", partial(group_course_blocks, saved, record.unit))

    def chapter(self, saved: Saved, place: OnPage) -> "Chapter":
        """In a study, the job that only gathers values stands beside those that test them."""
        is_gathering = saved.has(VALUES) and saved.study.fingerprint
        return super().chapter(
            saved, replace(place, title="Region values") if is_gathering else place
        )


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
