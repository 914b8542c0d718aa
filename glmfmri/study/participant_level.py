"""Find a study's work, check it, and hand what is not yet done to an executor."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from glmfmri.engine.facts import checksum, fact_of
from glmfmri.engine.layout import result_folders
from glmfmri.errors import listing, located
from glmfmri.io.bids.layout import open_layout
from glmfmri.io.entities import spell
from glmfmri.notices import Notice, merge_notices
from glmfmri.parallel import Progress
from glmfmri.results.aside import Generation, aside_notices
from glmfmri.results.folder import OutputFolder
from glmfmri.results.moves import recover
from glmfmri.study.checks import (
    check_selection,
    examine,
    refuse_drops,
    refuse_excluding_all,
    refuse_slips,
)
from glmfmri.study.dataset import check_output, describe_dataset
from glmfmri.study.displaced import set_aside_outdated
from glmfmri.study.executors import Executor, check_each
from glmfmri.study.job import Job
from glmfmri.study.ledger import Ledger
from glmfmri.study.level import Level
from glmfmri.study.pages import update_pages
from glmfmri.study.results import Outcome, StudyResult, short_names
from glmfmri.study.screening import exclusion_notices, screened_work, write_log
from glmfmri.study.units import Work
from glmfmri.study.variants import of_variant

_MOST_PLANS_KEPT = 40  # each takes about 5 MB at a resolution of 2 mm

Listener = Callable[[Outcome], None]


@dataclass
class ParticipantLevel(Level):
    """The units of work of the `participants`, or of all, under the model's exclusions.

    Making it reads no series. `out` has the logs of earlier runs, and may hold results of runs that
    the model excludes and the dataset no longer has.
    """

    def __post_init__(self) -> None:
        self.layout = layout = open_layout(self.bids_dir, self.derivatives)
        self.model = self.model.anchored(Path.cwd())
        labels = self.model.subjects(self.participants)
        subjects = list(dict.fromkeys(map(layout.subject, labels))) or layout.subjects()
        self.work = screened_work(self, subjects, named=bool(labels))
        check_selection(self, subjects, self.work)
        self.variants = self.open_variants()
        self.model = self.model.in_dataset(layout, self.work.units)

    @cached_property
    def notices(self) -> list[str]:
        """What was decided or left out as the dataset and the model were read."""
        of_work = [*merge_notices(self.work.notices), *_mixed_grids(self.work)]
        excluded = exclusion_notices(self.work.units, self.model.options("exclude"))
        return [*self.layout.notices, *self.model.notices, *of_work, *excluded]

    def ledgers(self, generation: Generation) -> list[Ledger]:
        """A ledger for each unit."""
        warnings = tuple(notice for notice in self.layout.notices if notice.level == "warning")
        ledger = partial(
            Ledger, has_report=self.report, allow_drop=self.allow_drop, donors=self.donors
        )
        dataset, out, units = self.layout.raw.root, self.out.absolute(), self.work.units
        return [ledger(unit, self.model, dataset, out, generation, warnings) for unit in units]

    def checks(self, jobs: Sequence[Job]) -> Iterator[Callable[[], None]]:
        """The checks that stop the whole study, given what those of its units found."""
        yield partial(check_output, self.out, self.layout)
        if any(job.pending for job in jobs):
            yield OutputFolder(self.out, "dataset").check
        yield partial(refuse_excluding_all, self, self.work.units)
        yield partial(refuse_drops, jobs)
        yield partial(refuse_slips, self, jobs)
        yield partial(self.model.check_group_level, self.layout.raw.root)

    def run(self, progress: Progress, on_outcome: Listener | None = None) -> StudyResult:
        """Check every unit, do the pending steps, and set aside what they make obsolete.

        `on_outcome` hears of each unit of the main model that had work to do, as soon as it ends.
        """
        executor, variants = Executor(self.jobs, self.scheduler, progress), {}
        generation = Generation(settings=checksum(fact_of(self.model.tables).value))
        of_main, of_variants = self._checked_jobs(generation, progress), {}
        for name, variant in self.variants.items():
            with located(f"In [variants.{name}]"):
                of_variants[name] = variant._checked_jobs(generation, progress)
        with closing(executor):
            result = self._do(of_main, executor, on_outcome)
            notices = list(result.notices)
            for name, variant in self.variants.items():
                variants[name] = variant._do(of_variants[name], executor, None)
                notices += of_variant(name, variants[name].notices, result.notices)
        if variants:
            notices += set_aside_outdated(result.out, generation)
        folders = result_folders(result.out, self.work.subjects, with_variants=True)
        notices += aside_notices(self.out, folders, generation)
        return StudyResult(self.out, result.outcomes, tuple(dict.fromkeys(notices)), variants)

    def _checked_jobs(self, generation: Generation, progress: Progress) -> list[Job]:
        """A job for each unit, once the study has passed the checks that stop the whole of it."""
        for path in result_folders(self.out, self.work.subjects):
            recover(path)
        look = partial(examine, may_keep_plan=len(self.work.units) <= _MOST_PLANS_KEPT)
        jobs = check_each(look, self.ledgers(generation), progress)
        for check in self.checks(jobs):
            check()
        return jobs

    def _do(self, jobs: list[Job], executor: Executor, on_outcome: Listener | None) -> StudyResult:
        """Do the jobs of this model, and bring its logs and pages up to date."""
        out, generation, ended = self.out.absolute(), jobs[0].ledger.generation, {}
        if pending := [job for job in jobs if job.steps]:
            describe_dataset(out, self.layout)
        for outcome in executor.run(pending):
            ended[outcome.name] = outcome
            if on_outcome:
                on_outcome(outcome)
        outcomes = [ended.get(job.name) or job() for job in jobs]
        for job, outcome in zip(jobs, outcomes, strict=True):
            if outcome.status != "failed" or outcome.steps:
                write_log(job.ledger.unit, self.model, out)
        touched = (one for one in outcomes if one.steps or one.notices or one.status == "done")
        changed = [outcome.entities["sub"] for outcome in touched]
        outcomes += [Outcome(entities, "failed", why) for entities, why in self.work.problems]
        names = zip(short_names([outcome.entities for outcome in outcomes]), outcomes, strict=True)
        of_done = {name: outcome.notices for name, outcome in names if outcome.status == "done"}
        notices = [*self.notices, *merge_notices(of_done)]
        notices += set_aside_outdated(out, generation, changed, self.has_left)
        notices += update_pages([job.ledger for job in jobs], executor)
        return StudyResult(out, tuple(outcomes), tuple(dict.fromkeys(notices)))


def _mixed_grids(work: Work) -> Iterator[str]:
    """A notice for each task whose subjects are in different spaces.

    That can happen, as each subject's images are chosen without a look at the others'.
    """
    grids: dict[str, set[str]] = {}
    for unit in work.units:
        grid = {key: unit.entities[key] for key in ("space", "res", "den") if key in unit.entities}
        grids.setdefault(unit.entities["task"], set()).add(spell(grid))
    for task, of_task in grids.items():
        if len(of_task) > 1:
            text = (
                f"For task-{task}, subjects are in different spaces, which no group model can "
                f"combine: {listing(sorted(of_task))}. Choose one with --space or --res."
            )
            yield Notice("mixed_spaces", text)
