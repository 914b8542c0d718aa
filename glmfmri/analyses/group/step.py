"""Group models as a step. Every way of asking for them ends here, so they have one writer."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glmfmri.analyses.cohort import Cohort, CohortJob, CohortStep
from glmfmri.analyses.group.fit import GroupFit, fit_group_plan
from glmfmri.analyses.group.in_study import covariates, study_jobs
from glmfmri.analyses.group.record import GroupRecord
from glmfmri.analyses.group.request import GroupModels, GroupTable
from glmfmri.analyses.group.write import write_group
from glmfmri.analyses.step import OnPage, Tables
from glmfmri.errors import listing
from glmfmri.notices import merge_notices
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.folder import Transaction
from glmfmri.results.names import file_labels
from glmfmri.results.provenance import describe_input, describe_software
from glmfmri.results.saved import Saved

if TYPE_CHECKING:
    from glmfmri.report.page import Chapter


class GroupStep(CohortStep[GroupModels, Iterator[GroupFit], GroupRecord]):
    title = "Group analysis"
    options = GroupTable
    record = GroupRecord

    def check(self, tables: Tables, dataset: Path) -> None:
        covariates(tables.options("group"), dataset)

    def jobs(self, cohort: Cohort) -> Iterable[CohortJob[GroupModels]]:
        return study_jobs(cohort)

    def describe(self, plan: GroupModels) -> Iterator[str]:
        for each in plan.requests:
            subjects = len(each.plan.design.subjects)
            yield f"{each.name}: {subjects} subjects; {listing(each.hypotheses)}"
            yield from (f"  {notice}" for notice in each.notices)

    def summaries(self, saved: Saved) -> Mapping[str, Any]:
        return {model.name: model for model in saved.record(GroupRecord).models}

    def main_files(self, plan: GroupModels) -> Iterable[str]:
        return () if plan.requests[0].entities else ("design.tsv", "design.json", "inputs.tsv")

    def compute(self, plan: GroupModels, progress: Progress = no_progress) -> Iterator[GroupFit]:
        """The fits one at a time, since each holds all its subjects' maps."""
        for done, request in enumerate(plan.requests):
            progress("Reading maps", done, len(plan.requests))
            yield fit_group_plan(request.plan)

    def write(
        self, plan: GroupModels, result: Iterator[GroupFit], out: Transaction, progress: Progress
    ) -> GroupRecord:
        names = (name for each in plan.requests for name in (each.first_level, *each.hypotheses))
        labels = file_labels(filter(None, names))
        models = [write_group(out, each, next(result), labels, progress) for each in plan.requests]
        notices = [*plan.notices, *merge_notices({each.name: each.notices for each in models})]
        return GroupRecord(
            **describe_software(),
            notices=tuple(dict.fromkeys(notices)),
            options=plan.options,
            table=describe_input(plan.options.table),
            models=models,
            **plan.recorded,
        )

    def chapter(self, saved: Saved, place: OnPage) -> "Chapter":
        from glmfmri.analyses.group.chapter import group_chapter

        return group_chapter(saved, place)


STEP = GroupStep()
