"""Set aside the results that a run has made obsolete, so that none passes for current."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from glmfmri.engine.layout import group_manifests, subject_manifests
from glmfmri.engine.reports import of_group
from glmfmri.errors import InputError, OutputError, listing
from glmfmri.io.entities import Entities, parse_entities, tasks_of
from glmfmri.notices import Notice
from glmfmri.results.aside import Generation, ResultFolder, replaced_sources
from glmfmri.results.saved import Saved, read_manifest
from glmfmri.study.ledger import Ledger


def saved_jobs(out: Path, subject: str) -> Iterator[Saved]:
    """A subject's jobs. One that cannot be read is left to the step that needs it to report."""
    return _readable(subject_manifests(out, subject))


def saved_group_jobs(out: Path) -> Iterator[Saved]:
    """The group's jobs, as far as they can be read."""
    return _readable(group_manifests(out))


def _readable(manifests: Iterable[Path]) -> Iterator[Saved]:
    for path in manifests:
        with suppress(InputError):
            yield read_manifest(path)


def is_pooled_otherwise(one: Entities, other: Entities) -> bool:
    """Whether they share runs, with sessions or tasks apart in one and together in the other."""
    both = {"ses": "", "task": ""}
    shares_session = "ses" not in one or "ses" not in other or one["ses"] == other["ses"]
    shares_task = not tasks_of(one).isdisjoint(tasks_of(other))
    return one != other and shares_session and shares_task and {**one, **both} == {**other, **both}


def set_aside(saved: Saved, generation: Generation) -> bool:
    """Take a job's files out of their folder, and say whether this process did so."""
    with suppress(OutputError, FileNotFoundError):  # another session's process may be at it
        return ResultFolder(saved.folder, saved.job, generation).retire()
    return False


def set_aside_superseded(ledger: Ledger) -> list[str]:
    """The unit's steps that the model no longer has, and its results pooled the other way.

    A unit whose runs are all excluded has no steps.
    """
    of_unit, steps = ledger.unit.entities, ledger.model.steps if ledger.unit.runs else ()
    tasks = {run.entities["task"] for run in (*ledger.unit.runs, *ledger.unit.left_out)}

    notices: list[str] = []
    for saved in saved_jobs(ledger.out, of_unit["sub"]):
        # A dataset's own task may have a + in its label, and is then no pool of others.
        shares_a_task = any(run["entities"]["task"] in tasks for run in saved.study.inputs)
        is_repooled = shares_a_task and is_pooled_otherwise(saved.entities, of_unit)
        is_unwanted = saved.entities == of_unit and saved.step not in steps
        if (is_repooled or is_unwanted) and set_aside(saved, ledger.generation):
            text = "Set aside results that an earlier model gave and this does not."
            notices = [Notice("superseded", text)]
    return notices


def set_aside_with_lost_runs(ledger: Ledger) -> None:
    """The unit's results that rest on a run which it no longer has, once its other steps are done.

    A step that needs two runs cannot replace them, and they would stop the group level for good.
    """
    runs = [run.entities for run in ledger.unit.runs]
    for saved in filter(None, (ledger.folder(step).saved() for step in ledger.model.steps)):
        if any(run["entities"] not in runs for run in saved.study.inputs):
            set_aside(saved, ledger.generation)


def set_aside_outdated(
    out: Path,
    generation: Generation,
    changed: Collection[str] = (),
    has_left: Callable[[Entities], bool] = lambda entities: False,
    kept: Collection[Path] = (),
) -> list[str]:
    """Set aside the results that were computed from others which have since been replaced.

    `changed` are the subjects whose results this generation touched. Group results are also out
    of date if one of their units `has_left` the dataset. The manifests that are `kept` were
    brought back together with the changed subjects' results.
    """
    for saved in (saved for subject in changed for saved in saved_jobs(out, subject)):
        if replaced_sources(saved):
            set_aside(saved, generation)
    is_gone, notices = cache(lambda unit: has_left(parse_entities(unit))), []
    steps: dict[tuple[Path, str], set[str]] = {}
    for saved in saved_group_jobs(out):
        named = {_unit_of(Path(manifest).stem) for manifest in saved.study.sources}
        units = sorted(unit for unit in named if unit.startswith("sub-"))
        if replaced := sorted({_unit_of(job).partition("_")[0] for job in replaced_sources(saved)}):
            whose = f"the results of {listing(replaced)}" if units else "others"
            reason = f"{whose} have changed"
        elif gone := list(filter(is_gone, units)):
            reason = f"{listing(gone, 5)} is no longer in the dataset"
        elif changed and not saved.study.fingerprint and saved.manifest not in kept:
            reason = "subjects' maps have changed"  # the first release listed no sources
        else:
            continue
        if set_aside(saved, generation):
            steps.setdefault((saved.folder, reason), set()).add(saved.step)
    for (folder, reason), names in steps.items():
        text = f"The results of {listing(sorted(names))} in {folder} are out of date, as {reason}. "
        text += "They have been set aside. Run the group level again."
        notices.append(Notice("group_outdated", text, "warning"))
    return [*notices, *(of_group(out).update(draw=False) if notices else ())]


def _unit_of(job: str) -> str:
    return job.removeprefix("glmfmri-").rpartition("_")[0]
