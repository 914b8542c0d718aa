"""The group level: every job is checked, and then those that are not up to date are done."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from glmfmri.engine.cohort import CohortJob
from glmfmri.engine.current import Judge
from glmfmri.engine.facts import Fact, checksum, fact_of
from glmfmri.engine.layout import MAIN, VARIANTS, result_folders
from glmfmri.engine.registry import get_step
from glmfmri.engine.reports import of_group
from glmfmri.errors import InputError, located
from glmfmri.io.bids.layout import BidsLayout
from glmfmri.io.entities import has_entities, parse_entities, spell
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress
from glmfmri.paths import user_path
from glmfmri.results.aside import Generation, ResultFolder, aside_notices
from glmfmri.results.moves import recover
from glmfmri.results.saved import Saved
from glmfmri.study.displaced import saved_group_jobs, set_aside, set_aside_outdated
from glmfmri.study.ledger import describe_sources, study_record
from glmfmri.study.model import StudyModel
from glmfmri.study.pooling import gather_cohort
from glmfmri.study.present import has_left, visible_layout
from glmfmri.study.results import StudyGroup
from glmfmri.study.tables import in_words
from glmfmri.study.units import is_selected
from glmfmri.study.variants import folder_of, of_variant, set_aside_removed, take_over
from glmfmri.version import __version__


@dataclass(frozen=True)
class GroupLevel:
    """The checked jobs, each with the name of its step."""

    out: Path
    layout: BidsLayout
    model: StudyModel
    jobs: list[tuple[str, CohortJob]]
    notices: list[str]
    is_whole: bool
    """Whether these are all the jobs that the model gives."""
    variants: Mapping[str, "GroupLevel"]


def plan_group_level(
    bids_dir: Path,
    out: Path,
    model: StudyModel,
    derivatives: Any = None,
    participants: Iterable[str] = (),
    only: str | None = None,
) -> GroupLevel:
    """Check every job, or just those of the step `only`. Nothing is written.

    Subjects' results that do not match the model, the inputs or one another are refused.
    """
    bids_dir, out = user_path(bids_dir).absolute(), user_path(out)
    if not bids_dir.is_dir():
        raise InputError(f"{bids_dir} is not a folder. Give the raw BIDS dataset.")
    for folder in result_folders(out, ["*"]):
        recover(folder)
    layout = visible_layout(bids_dir, derivatives)
    model = model.anchored(Path.cwd()).in_dataset(layout, [])
    if only is None:
        model.check_group_level(layout.raw.root)
    cohort = gather_cohort(layout, out.absolute(), model, model.subjects(participants))
    of_step = ((only, job) for job in get_step(only).jobs(cohort)) if only else None
    jobs, variants = list(of_step or model.group_jobs(cohort)), {}
    for name, variant in ({} if only else model.variants).items():
        with located(f"In [variants.{name}]"):
            folder = folder_of(out, name)
            variants[name] = plan_group_level(bids_dir, folder, variant, derivatives, participants)
    return GroupLevel(out, layout, model, jobs, list(cohort.notices), only is None, variants)


def run_group_level(
    level: GroupLevel, progress: Progress = no_progress, report: bool = True
) -> StudyGroup:
    """Do the jobs that are not current, and set aside those that the model no longer gives."""
    out, generation = level.out.absolute(), Generation()
    finished, notices = _run_jobs(level, generation, progress)
    if level.variants:
        from glmfmri.group.variants import STEP, VariantsPlan  # the group level is slow to load

        jobs, donors = {MAIN: finished}, [out]
        for name, variant in level.variants.items():
            jobs[name], of_jobs = _run_jobs(variant, generation, progress, donors)
            notices += of_variant(name, of_jobs, notices)
            donors.append(variant.out.absolute())
        plan = VariantsPlan(jobs, {k: in_words(own) for k, own in level.model.changes.items()})
        last = replace(level, jobs=[(STEP.name, STEP.job(plan))], is_whole=False)
        finished = finished + _run_jobs(last, generation, progress)[0]
    if level.is_whole and (level.model.stated or level.variants):
        notices += set_aside_removed(out, level.model, generation)
    notices += of_group(out).update(draw=report)
    notices += aside_notices(level.out, result_folders(out, [], with_variants=True), generation)
    return StudyGroup(level.out / "group", tuple(finished), tuple(dict.fromkeys(notices)))


def _run_jobs(
    level: GroupLevel, generation: Generation, progress: Progress, donors: Sequence[Path] = ()
) -> tuple[list[Saved], list[str]]:
    """One model's finished jobs, and notices. Some may be in the folders of the `donors`."""
    out, judge = level.out.absolute(), Judge()
    finished, notices = [], [*level.notices, *_set_aside_unwanted(level, generation)]
    for name, job in level.jobs:
        folder = _folder_for(name, job, out / "group" / job.folder, generation)
        sources = describe_sources(job.sources, folder.path)
        value, paths = fact_of([__version__, job.depends_on, sources])
        facts = {"group.options": Fact(checksum(value), paths)}
        if not judge.is_current(saved := folder.finished(), facts):
            if lost := saved and judge.lost_files(saved, facts).get("group.options"):
                raise InputError(
                    f"The results in {folder.path} were made with {lost[0]}, which cannot be found "
                    "now. They stay as they are. Put that back, or move them away to do without."
                )
            folder.before_change = lambda names: of_group(out).remove()
            study = study_record(judge, facts, folder.path, entities=job.entities, sources=sources)
            places = (donor / "group" / job.folder for donor in donors)
            others = (_folder_for(name, job, place, generation).finished() for place in places)
            if not take_over(folder, filter(None, others), facts, study, judge):
                get_step(name).run(job.plan, folder, progress, study)
        if saved := folder.saved():
            finished.append(saved)
            notices += saved.record(get_step(name).record).messages
    notices += set_aside_outdated(out, generation, [], partial(has_left, level.layout, level.model))
    return finished, notices


def _set_aside_unwanted(level: GroupLevel, generation: Generation) -> Iterator[str]:
    """Those of a renamed or removed analysis go. Those of tasks that were not asked for stay."""
    group = level.out / "group"
    wanted = [(group / job.folder, name, job.entities) for name, job in level.jobs]
    wanted += [(group, VARIANTS, {})] if level.variants else []
    if level.is_whole:
        for saved in saved_group_jobs(level.out):
            entities = saved.study.entities
            is_concerned = saved.study.fingerprint and is_selected(entities, level.model.input)
            if is_concerned and (saved.folder, saved.step, entities) not in wanted:
                yield from of_group(level.out).remove()
                set_aside(saved, generation)
                text = f"Set aside results in {saved.folder} that the model no longer gives."
                is_main = saved.provenance.get("name") == ""
                if is_main and level.model.has("groups") and not level.model.has("group"):
                    text += " Beside [groups.NAME], the main analysis is done only if the model has"
                    text += " [group]. Add that table, even empty, and run the group level again."
                yield Notice("superseded", text)


def _folder_for(step: str, job: CohortJob, path: Path, generation: Generation) -> ResultFolder:
    """The folder and name of a job. Each task and space has a job of its own in one folder.

    The first to be written is named by its step alone, and keeps that name.
    """
    plain = ResultFolder(path, step, generation)
    if not job.entities:
        return plain
    named = ResultFolder(path, f"{spell(job.entities)}_{step}", generation)
    saved = plain.saved()
    holders = [saved] if saved else [earlier.saved for earlier in plain.set_aside()]
    is_free = not holders and not named.manifest_path.exists()
    return plain if is_free or any(_covers(holder, job) for holder in holders) else named


def _covers(saved: Saved, job: CohortJob) -> bool:
    """Whether a saved job is of this job's task and space."""
    if saved.study.fingerprint:
        return saved.study.entities == job.entities
    # The first release wrote all tasks and spaces as one job.
    return any(has_entities(parse_entities(name), job.entities) for name in saved.files)
