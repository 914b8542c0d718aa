"""Find a study's work, check it, and hand what is not yet done to an executor."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from glmfmri.engine.facts import checksum, fact_of
from glmfmri.engine.layout import result_folders
from glmfmri.errors import OptionError, listing, located
from glmfmri.io.bids.layout import BidsLayout, open_layout
from glmfmri.io.entities import spell
from glmfmri.notices import Notice, merge_notices
from glmfmri.parallel import Progress, no_progress
from glmfmri.paths import user_path
from glmfmri.results.aside import Generation, aside_notices
from glmfmri.results.folder import OutputFolder
from glmfmri.results.moves import recover
from glmfmri.study.checks import (
    Examination,
    check_selection,
    examine,
    refuse_drops,
    refuse_excluding_all,
    refuse_slips,
)
from glmfmri.study.dataset import check_output, describe_dataset
from glmfmri.study.displaced import set_aside_outdated
from glmfmri.study.executors import Execute, check_each, executor
from glmfmri.study.job import Job
from glmfmri.study.ledger import Ledger
from glmfmri.study.model import StudyModel
from glmfmri.study.pages import update_pages
from glmfmri.study.present import has_left
from glmfmri.study.results import Outcome, StudyResult, short_names
from glmfmri.study.screening import exclusion_notices, screened_work, write_log
from glmfmri.study.units import Work
from glmfmri.study.variants import folder_of, of_variant

PathLike = str | os.PathLike[str]

_MOST_PLANS_KEPT = 40  # each takes about 5 MB at a resolution of 2 mm


@dataclass(frozen=True)
class Study:
    """A dataset, what is asked of it, and the units of work that this makes."""

    layout: BidsLayout
    model: StudyModel
    work: Work
    variants: Mapping[str, "Study"]

    @property
    def notices(self) -> list[str]:
        """What was decided or left out as the dataset and the model were read."""
        of_work = [*merge_notices(self.work.notices), *_mixed_grids(self.work)]
        excluded = exclusion_notices(self.work.units, self.model.options("exclude"))
        return [*self.layout.notices, *self.model.notices, *of_work, *excluded]

    def ledgers(self, out: Path, generation: Generation) -> list[Ledger]:
        """A ledger for each unit, in the output folder `out`."""
        warnings = tuple(notice for notice in self.layout.notices if notice.level == "warning")
        folders = self.layout.raw.root, user_path(out).absolute()
        return [Ledger(u, self.model, *folders, generation, warnings) for u in self.work.units]

    def examined(
        self, out: Path, generation: Generation, progress: Progress, allow_drop: bool, report: bool
    ) -> list[Job]:
        """A job for each unit, once the study has passed the checks that stop the whole of it."""
        ledgers = self.ledgers(out, generation)
        for path in result_folders(ledgers[0].out, self.work.subjects):
            recover(path)
        are_few = len(ledgers) <= _MOST_PLANS_KEPT
        look = partial(examine, allow_drop=allow_drop, has_report=report, may_keep_plan=are_few)
        examined = check_each(look, ledgers, progress)
        for check in self.checks(out, examined):
            check()
        return [replace(checked.job, has_report=report) for checked in examined]

    def checks(self, out: Path, examined: Sequence[Examination]) -> list[Callable[[], None]]:
        """The checks that stop the whole study, given what those of its units found."""
        checks: list[Callable[[], None]] = [partial(check_output, user_path(out), self.layout)]
        if any(checked.pending for checked in examined):
            checks.append(OutputFolder(user_path(out), "dataset").check)
        return [
            *checks,
            partial(refuse_excluding_all, self.layout, self.work, self.model),
            partial(refuse_drops, examined),
            partial(refuse_slips, self.layout, examined),
            partial(self.model.check_group_level, self.layout.raw.root),
        ]


def open_study(
    bids_dir: PathLike,
    model: StudyModel,
    derivatives: PathLike | None = None,
    participants: Iterable[str] = (),
    out: Path | None = None,
) -> Study:
    """Find the units of these `participants`, or of all, and apply the model's exclusions.

    No series is read. `out` has the logs of earlier runs, and may hold results of runs that the
    model excludes and the dataset no longer has.
    """
    layout, model = open_layout(bids_dir, derivatives), model.anchored(Path.cwd())
    labels = model.subjects(participants)
    subjects = list(dict.fromkeys(map(layout.subject, labels))) or layout.subjects()
    out = out and user_path(out)
    work = screened_work(layout, subjects, model, out, named=bool(labels))
    check_selection(layout, subjects, model.input, work, out)
    variants = {}
    for name, variant in model.variants.items():
        with located(f"In [variants.{name}]"):
            folder = out and folder_of(out, name)
            variants[name] = open_study(bids_dir, variant, derivatives, labels, folder)
    return Study(layout, model.in_dataset(layout, work.units), work, variants)


def run_participants(
    study: Study,
    out: Path,
    jobs: int | None = None,
    scheduler: Any = None,
    progress: Progress = no_progress,
    on_outcome: Callable[[Outcome], None] = lambda outcome: None,
    report: bool = True,
    allow_drop: bool = False,
) -> StudyResult:
    """Check every unit, do the pending steps, and set aside what they make obsolete.

    The arguments are those of `run_study`. `on_outcome` hears of each unit that had work to do, as
    soon as it ends.
    """
    if jobs is not None and (jobs < 1 or (jobs > 1 and scheduler is not None)):
        raise OptionError("Give --jobs a number from 1, or give --scheduler, but not both.")
    generation = Generation(settings=checksum(fact_of(study.model.tables).value))
    of_main, of_variants = study.examined(out, generation, progress, allow_drop, report), {}
    for name, variant in study.variants.items():
        with located(f"In [variants.{name}]"):
            own = folder_of(out, name)
            of_variants[name] = variant.examined(own, generation, progress, allow_drop, False)

    with executor(jobs, scheduler, progress) as run_jobs:
        result = _work(study, of_main, run_jobs, on_outcome)
        notices, variants = list(result.notices), dict[str, StudyResult]()
        for name, own_jobs in of_variants.items():
            donors = tuple(earlier.out for earlier in (result, *variants.values()))
            own_jobs = [replace(job, donors=donors) for job in own_jobs]
            variants[name] = _work(study.variants[name], own_jobs, run_jobs, lambda outcome: None)
            notices += of_variant(name, variants[name].notices, result.notices)
    if variants:
        notices += set_aside_outdated(result.out, generation, [])
    folders = result_folders(result.out, study.work.subjects, with_variants=True)
    notices += aside_notices(out, folders, generation)
    return StudyResult(out, result.outcomes, tuple(dict.fromkeys(notices)), variants)


def _work(
    study: Study, jobs: list[Job], run_jobs: Execute, on_outcome: Callable[[Outcome], None]
) -> StudyResult:
    """Do the jobs of the main study or of a variant, and bring its logs and pages up to date."""
    out, generation, ended = jobs[0].ledger.out, jobs[0].ledger.generation, {}
    if pending := [job for job in jobs if job.steps]:
        describe_dataset(out, study.layout)
    for outcome in run_jobs(pending):
        ended[outcome.name] = outcome
        on_outcome(outcome)
    outcomes = [ended.get(job.name) or job() for job in jobs]
    for job, outcome in zip(jobs, outcomes, strict=True):
        if outcome.status != "failed" or outcome.steps:
            write_log(job.ledger.unit, study.model, out)
    changed = [o.entities["sub"] for o in outcomes if o.steps or o.notices or o.status == "done"]
    outcomes += [Outcome(entities, "failed", why) for entities, why in study.work.problems]
    names = zip(short_names([outcome.entities for outcome in outcomes]), outcomes, strict=True)
    of_done = {name: outcome.notices for name, outcome in names if outcome.status == "done"}
    notices = [*study.notices, *merge_notices(of_done)]
    is_gone = partial(has_left, study.layout, study.model)
    notices += set_aside_outdated(out, generation, changed, is_gone)
    notices += update_pages(jobs, run_jobs)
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
