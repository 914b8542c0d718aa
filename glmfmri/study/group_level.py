"""The group level: every job is checked, and then those that are not up to date are done."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from glmfmri.engine.cohort import CohortJob
from glmfmri.engine.current import Judge, describe_sources
from glmfmri.engine.facts import Fact, checksum, fact_of
from glmfmri.engine.layout import MAIN, VARIANTS, result_folders
from glmfmri.engine.registry import get_step
from glmfmri.engine.reports import of_group
from glmfmri.errors import InputError, OptionError
from glmfmri.io.entities import has_entities, parse_entities, spell
from glmfmri.notices import Notice
from glmfmri.parallel import Progress
from glmfmri.paths import user_path
from glmfmri.results.aside import Generation, ResultFolder, aside_notices
from glmfmri.results.moves import recover
from glmfmri.results.saved import Saved, read_manifest
from glmfmri.study.displaced import saved_group_jobs, set_aside, set_aside_outdated
from glmfmri.study.ledger import study_record
from glmfmri.study.level import Level
from glmfmri.study.pooling import gather_cohort
from glmfmri.study.present import visible_layout
from glmfmri.study.results import StudyGroup
from glmfmri.study.tables import in_words
from glmfmri.study.units import is_selected
from glmfmri.study.variants import of_variant, set_aside_removed, take_over
from glmfmri.version import __version__


@dataclass
class GroupLevel(Level):
    """The checked jobs of every step or, unless its name is "group", just of the step of that name.

    Making it writes nothing. Subjects' results that do not match the model, the inputs or one
    another are refused.
    """

    generation: Generation = field(default_factory=Generation)

    def __post_init__(self) -> None:
        given = {"--jobs": self.jobs not in (None, 1), "--scheduler": self.scheduler is not None}
        given["--allow-drop"] = self.allow_drop
        for flag in filter(given.get, given):
            raise OptionError(f"{flag} is for the participant level. Leave it out for the group.")
        if not (bids_dir := user_path(self.bids_dir).absolute()).is_dir():
            raise InputError(f"{bids_dir} is not a folder. Give the raw BIDS dataset.")
        for folder in result_folders(self.out, ["*"]):
            recover(folder)
        self.layout = visible_layout(bids_dir, self.derivatives)
        self.model = self.model.anchored(Path.cwd()).in_dataset(self.layout, [])
        self.is_whole = self.name == "group"
        if self.is_whole:
            self.model.check_group_level(self.layout.raw.root)
        cohort = gather_cohort(self)
        self.notices = list(cohort.notices)
        self.planned = list(self.model.group_jobs(cohort, None if self.is_whole else self.name))
        self.variants = self.open_variants() if self.is_whole else {}

    def run(self, progress: Progress) -> StudyGroup:
        """Do the jobs that are not current, and set aside those that the model no longer gives."""
        out, (finished, notices) = self.out.absolute(), self._do_all(progress)
        if self.variants:
            from glmfmri.group.variants import STEP, VariantsPlan  # that folder is slow to load

            jobs = {MAIN: finished}
            for name, variant in self.variants.items():
                jobs[name], of_jobs = variant._do_all(progress)
                notices += of_variant(name, of_jobs, notices)
            plan = VariantsPlan(jobs, {k: in_words(own) for k, own in self.model.changes.items()})
            finished = [*finished, self._do(STEP.name, STEP.job(plan), Judge(), progress)]
        if self.is_whole and (self.model.stated or self.variants):
            notices += set_aside_removed(out, self.model, self.generation)
        notices += of_group(out).update(draw=self.report)
        folders = result_folders(out, [], with_variants=True)
        notices += aside_notices(self.out, folders, self.generation)
        return StudyGroup(self.out / "group", tuple(finished), tuple(dict.fromkeys(notices)))

    def _do_all(self, progress: Progress) -> tuple[list[Saved], list[str]]:
        """This model's finished jobs, and notices."""
        notices, judge = [*self.notices, *self._set_aside_unwanted()], Judge()
        finished = [self._do(step, job, judge, progress) for step, job in self.planned]
        for saved in finished:
            notices += saved.record(get_step(saved.step).record).messages
        notices += set_aside_outdated(self.out.absolute(), self.generation, (), self.has_left)
        return finished, notices

    def _do(self, step: str, job: CohortJob, judge: Judge, progress: Progress) -> Saved:
        """The finished job. It is done only if neither this folder nor a donor has it."""
        out = self.out.absolute()
        folder = _folder_for(step, job, out, self.generation)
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
            others = (_folder_for(step, job, donor, self.generation) for donor in self.donors)
            if not take_over(folder, others, facts, study, judge):
                get_step(step).run(job.plan, folder, progress, study=study)
        return read_manifest(folder.manifest_path)

    def _set_aside_unwanted(self) -> Iterator[str]:
        """Jobs of a renamed or removed analysis go. Those of tasks not asked for stay."""
        group, model = self.out / "group", self.model
        wanted = [(group / job.folder, step, job.entities) for step, job in self.planned]
        wanted += [(group, VARIANTS, {})] if self.variants else []
        for saved in saved_group_jobs(self.out) if self.is_whole else ():
            entities = saved.study.entities
            is_concerned = saved.study.fingerprint and is_selected(entities, model.input)
            if is_concerned and (saved.folder, saved.step, entities) not in wanted:
                yield from of_group(self.out).remove()
                set_aside(saved, self.generation)
                text = f"Set aside results in {saved.folder} that the model no longer gives."
                is_main = saved.provenance.get("name") == ""
                if is_main and model.has("groups") and not model.has("group"):
                    text += " Beside [groups.NAME], the main analysis is done only if the model has"
                    text += " [group]. Add that table, even empty, and run the group level again."
                yield Notice("superseded", text)


def _folder_for(step: str, job: CohortJob, out: Path, generation: Generation) -> ResultFolder:
    """The folder and name of a job. Each task and space has a job of its own in one folder.

    The first to be written is named by its step alone, and keeps that name.
    """
    plain = ResultFolder(path := out / "group" / job.folder, step, generation)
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
