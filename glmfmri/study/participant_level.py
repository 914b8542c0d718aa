"""Find a study's work, check it, and hand what is not yet done to an executor."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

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
from glmfmri.study.displaced import set_aside_outdated, set_aside_superseded
from glmfmri.study.executors import Execute, check_each, executor
from glmfmri.study.ledger import Ledger
from glmfmri.study.model import StudyModel
from glmfmri.study.pages import update_pages
from glmfmri.study.present import has_left
from glmfmri.study.results import Outcome, StudyResult, short_names
from glmfmri.study.screening import exclusion_notices, screened_work, write_log
from glmfmri.study.units import Work
from glmfmri.study.variants import folder_of, of_variant

PathLike = str | os.PathLike[str]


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
    check = partial(_check, generation=generation, progress=progress, allow_drop=allow_drop)
    checked, of_variants = check(study, out), {}
    for name, variant in study.variants.items():
        with located(f"In [variants.{name}]"):
            of_variants[name] = check(variant, folder_of(out, name))

    with executor(jobs, scheduler, progress) as run_jobs:
        result = _work(checked, run_jobs, on_outcome, report)
        folder, notices = user_path(out).absolute(), list(result.notices)
        variants: dict[str, StudyResult] = {}
        for name, passed in of_variants.items():
            donors = (folder, *(folder_of(folder, earlier) for earlier in variants))
            variants[name] = _work(passed, run_jobs, lambda outcome: None, False, donors)
            notices += of_variant(name, variants[name].notices, result.notices)
    if variants:
        notices += set_aside_outdated(folder, generation, [])
    folders = result_folders(folder, checked.subjects, with_variants=True)
    notices += aside_notices(out, folders, generation)
    return StudyResult(out, result.outcomes, tuple(dict.fromkeys(notices)), variants)


class _Checked(NamedTuple):
    """The main study or a variant, once it has passed the checks that stop a whole study."""

    study: Study
    ledgers: list[Ledger]
    subjects: list[str]
    examined: Sequence[Examination]


def _check(
    study: Study, out: Path, generation: Generation, progress: Progress, allow_drop: bool
) -> _Checked:
    ledgers = study.ledgers(out, generation)
    subjects = list(dict.fromkeys(ledger.unit.entities["sub"] for ledger in ledgers))
    for path in result_folders(ledgers[0].out, subjects):
        recover(path)
    included = [ledger for ledger in ledgers if ledger.unit.runs]
    examined = check_each(partial(_examined, allow_drop=allow_drop), included, progress)
    for check in study.checks(out, examined):
        check()
    return _Checked(study, ledgers, subjects, examined)


def _work(
    passed: _Checked,
    run_jobs: Execute,
    on_outcome: Callable[[Outcome], None],
    report: bool,
    donors: tuple[Path, ...] = (),
) -> StudyResult:
    study, ledgers, _, examined = passed
    folder, generation = ledgers[0].out, ledgers[0].generation
    every = {checked.ledger.unit.name: checked.job for checked in examined}
    if pending := [replace(j, has_report=report, donors=donors) for j in every.values() if j.steps]:
        describe_dataset(folder, study.layout)
    ended = {}
    for outcome in run_jobs(pending):
        ended[outcome.name] = outcome
        on_outcome(outcome)
    outcomes = [
        ended.get(name) or every[name]()
        if (name := ledger.unit.name) in every
        else _exclude(ledger)
        for ledger in ledgers
    ]
    for ledger, outcome in zip(ledgers, outcomes, strict=True):
        if outcome.status != "failed" or outcome.steps:
            write_log(ledger.unit, study.model, folder)
    touched = (o for o in outcomes if o.steps or o.notices or o.status == "done")
    changed = [outcome.entities["sub"] for outcome in touched]
    outcomes += [Outcome(entities, "failed", why) for entities, why in study.work.problems]
    names = zip(short_names([outcome.entities for outcome in outcomes]), outcomes, strict=True)
    notices = [
        *study.notices,
        *merge_notices(
            {name: outcome.notices for name, outcome in names if outcome.status == "done"}
        ),
        *set_aside_outdated(
            folder, generation, changed, partial(has_left, study.layout, study.model)
        ),
        *update_pages(ledgers, run_jobs if report else None),
    ]
    return StudyResult(folder, tuple(outcomes), tuple(dict.fromkeys(notices)))


def _examined(ledger: Ledger, allow_drop: bool) -> Examination:
    return examine(ledger, allow_drop=allow_drop)[0]


def _exclude(ledger: Ledger) -> Outcome:
    return Outcome(ledger.unit.entities, "excluded", notices=tuple(set_aside_superseded(ledger)))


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
