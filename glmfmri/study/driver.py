"""Find a study's work, check it, and hand what is not yet done to an executor."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from glmfmri.errors import OptionError, listing, warn_of
from glmfmri.io.bids.layout import Layout, open_layout
from glmfmri.io.entities import spell
from glmfmri.parallel import Progress, no_progress, thread_count
from glmfmri.study.checks import check_model, check_selection
from glmfmri.study.executors import in_processes, in_this_process, on_dask
from glmfmri.study.model_file import anchored, read_model_file
from glmfmri.study.pages import remove_outdated_group_page, remove_pages, update_pages
from glmfmri.study.results import Outcome, StudyResult, merge_notices, short_names
from glmfmri.study.settings import Settings, Tables
from glmfmri.study.steps import Job
from glmfmri.study.store import check_output, describe_dataset
from glmfmri.study.units import Work, find_work

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Study:
    """A dataset, what is asked of it, and the units of work that this makes."""

    layout: Layout
    settings: Settings
    work: Work

    @property
    def notices(self) -> list[str]:
        of_work = [*merge_notices(self.work.notices), *_mixed_grids(self.work)]
        graph = self.settings.graph
        return [*self.layout.notices, *(graph.notices if graph else ()), *of_work]


def run_study(
    bids_dir: PathLike,
    out: PathLike,
    model: PathLike | Settings | Tables | None = None,
    *,
    derivatives: PathLike | None = None,
    participants: str | Iterable[str] | None = None,
    jobs: int = 1,
    scheduler: Any = None,
    report: bool = True,
    progress: Progress = no_progress,
) -> StudyResult:
    """Write every subject's maps to `out`, skipping what is already there and up to date.

    `model` is a TOML or stats model file, or a dict. `jobs` subjects run at once; `scheduler`, a
    Dask address, cluster or client, runs them there instead. A subject that fails does not stop
    the rest: it is in the result's `.failed`, and raises a warning as each notice does. With
    `report`, each subject also gets the page sub-X.html.
    """
    study = open_study(bids_dir, as_settings(model), derivatives, participants)
    result = run_participants(study, Path(out), jobs, scheduler, progress, report=report)
    failures = [f"{outcome.name} failed. {outcome.error}" for outcome in result.failed]
    warn_of([*result.notices, *failures])
    return result


def as_settings(model: PathLike | Settings | Tables | None) -> Settings:
    if isinstance(model, str | os.PathLike):
        return read_model_file(model)
    return model if isinstance(model, Settings) else Settings().updated(model or {})


def open_study(
    bids_dir: PathLike,
    settings: Settings,
    derivatives: PathLike | None = None,
    participants: str | Iterable[str] | None = None,
) -> Study:
    layout = open_layout(bids_dir, derivatives)
    settings = anchored(settings, Path.cwd())
    labels = [participants] if isinstance(participants, str) else list(participants or ())
    labels = settings.graph.chosen(labels) if settings.graph else labels
    subjects = list(dict.fromkeys(layout.subject(str(label)) for label in labels))
    subjects = subjects or layout.subjects()
    work = find_work(layout, subjects, settings.input, named=bool(labels))
    check_selection(layout, subjects, settings.input, work)
    if settings.graph:
        from glmfmri.study.stats_model.checks import in_dataset

        settings = replace(settings, graph=in_dataset(settings.graph, layout, work.units))
    return Study(layout, settings, work)


def run_participants(
    study: Study,
    out: Path,
    jobs: int = 1,
    scheduler: Any = None,
    progress: Progress = no_progress,
    on_outcome: Callable[[Outcome], None] = lambda outcome: None,
    report: bool = True,
) -> StudyResult:
    """`on_outcome` hears of each unit that had work to do, as soon as it ends."""
    if jobs < 1 or (jobs > 1 and scheduler is not None):
        raise OptionError("Give --jobs a number from 1, or give --scheduler, but not both.")
    folder = out.expanduser().absolute()
    check_output(folder, study.layout)
    every = [Job(unit, study.settings, folder, report) for unit in study.work.units]
    pending = [job for job in every if job.unit.runs and job.pending]
    if pending:
        check_model(study.layout, study.work.units, study.settings)
    describe_dataset(folder, study.layout)
    execute = partial(_execute, count=jobs, scheduler=scheduler, progress=progress)
    ended, of_pages = {}, remove_pages(pending)
    for outcome in execute(pending):
        ended[outcome.name] = outcome
        on_outcome(outcome)
    outcomes = [ended.get(job.unit.name) or job() for job in every]
    outcomes += [Outcome(entities, "failed", why) for entities, why in study.work.problems]
    of_pages += remove_outdated_group_page(folder)
    of_pages += update_pages(folder, every, outcomes, execute if report else None)
    names = zip(short_names([each.entities for each in outcomes]), outcomes, strict=True)
    done = {name: list(each.notices) for name, each in names if each.status == "done"}
    return StudyResult(out, tuple(outcomes), (*study.notices, *merge_notices(done), *of_pages))


def _mixed_grids(work: Work) -> Iterator[str]:
    """Each subject's images are chosen without a look at the others', so they can differ."""
    grids: dict[str, set[str]] = {}
    for unit in work.units:
        grid = {key: unit.entities[key] for key in ("space", "res", "den") if key in unit.entities}
        grids.setdefault(unit.entities["task"], set()).add(spell(grid))
    for task, found in grids.items():
        if len(found) > 1:
            yield (
                f"For task-{task}, subjects are in different spaces, which no group model can "
                f"combine: {listing(sorted(found))}. Choose one with --space or --res."
            )


def _execute(jobs: list[Job], count: int, scheduler: Any, progress: Progress) -> Iterator[Outcome]:
    if scheduler is not None and jobs:
        return on_dask(jobs, scheduler, progress)
    if (count := min(count, len(jobs), thread_count())) > 1:
        return in_processes(jobs, count, progress)
    return in_this_process(jobs, progress)
