"""The group level of single trials: their means in regions are the rows of a group model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import pandas as pd

from glmfmri.engine.cohort import Cohort, CohortJob, SubjectMap
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.offers import Offer
from glmfmri.group.places.result import PlaceTests
from glmfmri.group.places.step import Analysis, PlacesPlan, PlacesStep, with_subject
from glmfmri.group.planned import analyses
from glmfmri.io.regions import Regions
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress
from glmfmri.patterns.options import TrialTable
from glmfmri.patterns.patterns import Patterns
from glmfmri.regions.subject_record import definition_of
from glmfmri.regions.trials import trial_rows, trial_values
from glmfmri.results.saved import Saved

_NOT_FUNCTIONAL = Notice(
    "no_functional_regions",
    "Regions that are defined by function differ from run to run, so trials are not tested there.",
)


@dataclass(frozen=True, eq=False, kw_only=True)
class TrialRegionsPlan(PlacesPlan):
    """Its models are checked on the trials' tables, and get their values when the job is done."""

    regions: Mapping[Saved, Regions]
    """For each job of trial estimates, the regions with that subject's own files."""


class TrialTests(PlaceTests):
    """A group's tests of single trials' values in regions."""

    stems: ClassVar[Mapping[str, str]] = {
        "tests": "desc-trialTests_regions",
        "tested": "desc-trialsTested_regions",
    }


class TrialRegionsStep(PlacesStep):
    """It does the group analyses whose `rows` are "trials"."""

    title = "Trials in regions"
    options = TrialTable
    of_step = "betas"
    result = TrialTests
    untestable = ()

    def members(self, cohort: Cohort) -> list[SubjectMap]:
        jobs = (saved for saved in cohort.jobs if saved.step == self.of_step)
        return [SubjectMap(saved, Offer("trials", _files(saved)[0]), {}) for saved in jobs]

    def analyses(self, cohort: Cohort) -> Iterator[Analysis]:
        for name, options in analyses(cohort.tables, "trials").items():
            yield Analysis(name, options, self.members(cohort))

    def read(self, saved: Saved) -> Mapping[str, pd.DataFrame]:
        rows = trial_rows(SavedResult(saved).output("trials"))
        return {"trials": rows.assign(region="", effect=0.0)}

    def sources(self, members: Sequence[SubjectMap]) -> list[tuple[Saved, str]]:
        return [(member.saved, file) for member in members for file in _files(member.saved)]

    def described(self, plan: PlacesPlan, jobs: Sequence[Saved]) -> PlacesPlan:
        return replace(plan, unit=jobs[0].provenance["unit"])

    def job(self, plan: PlacesPlan, members: Sequence[SubjectMap], cohort: Cohort) -> CohortJob:
        asked = cohort.tables.options("regions")
        notices = [*plan.notices, *([_NOT_FUNCTIONAL] if asked.functional else [])]
        asked = asked.model_copy(update={"functional": {}})
        regions = {m.saved: _own_regions(asked, m.saved) for m in members}
        plan = replace(plan, notices=notices, definition=definition_of(asked))
        job = super().job(TrialRegionsPlan(**vars(plan), regions=regions), members, cohort)
        return replace(job, depends_on=(job.depends_on, [*regions.values()]))

    def describe(self, plan: PlacesPlan) -> Iterator[str]:
        for model in plan.models:
            yield f"{plan.name or 'group'}: {len(model.sources):,} trials; {model.outline}"

    def compute(self, plan: Any, progress: Progress = no_progress) -> TrialTests:
        tables, notices = list[pd.DataFrame](), [*plan.notices]
        for saved, regions in plan.regions.items():
            progress("Reading trials", len(tables), len(plan.regions))
            values = trial_values(Patterns.open(saved), regions, (), notices)
            tables.append(with_subject(values, saved.entities))
        values = pd.concat(tables, ignore_index=True)
        measured = self.with_models(replace(plan, values=values, notices=notices))
        return super().compute(measured, progress)


def _files(saved: Saved) -> list[str]:
    """The names of a job's estimates and of their table."""
    return [SavedResult(saved).files[name] for name in ("betas", "trials")]


def _own_regions(regions: Regions, saved: Saved) -> Regions:
    if not regions.patterns:
        return regions
    return regions.for_series(SavedResult(saved).record.runs[0].bold.path)


STEP = TrialRegionsStep()
