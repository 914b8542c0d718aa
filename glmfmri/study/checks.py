"""Every check of every step, before any work. A dry run does just this.

What one subject lacks is a gap in the data, and stops only that subject's step. What every
subject lacks is a slip in the model, and stops the study.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from glmfmri.engine.registry import get_step
from glmfmri.errors import ContrastError, GlmfmriError, InputError, OptionError, listing
from glmfmri.io.bids.layout import BidsLayout
from glmfmri.io.bids.runs import list_series
from glmfmri.io.entities import has_entities, spell
from glmfmri.notices import merge_faults, merge_notices
from glmfmri.study.displaced import is_pooled_otherwise, saved_jobs
from glmfmri.study.job import Job
from glmfmri.study.ledger import Ledger
from glmfmri.study.level import Level
from glmfmri.study.losses import dropped, lost_inputs
from glmfmri.study.results import explain
from glmfmri.study.screening import exclusion_notices, screened_work
from glmfmri.study.subject import UnitSubject
from glmfmri.study.units import Unit, Work

_OTHERS_TO_ASK = 20
_MOST_LISTED = 10


def examine(
    ledger: Ledger,
    further: Iterable[str] = (),
    describe: Callable[[UnitSubject], Iterable[str]] = lambda subject: (),
    may_keep_plan: bool = False,
) -> Job:
    """Check a unit's pending steps and any `further` ones, and `describe` its runs as they open.

    With `may_keep_plan`, a light job is given its plan, whose making is much of its work.
    """
    job, unit, model = Job(ledger), ledger.unit, ledger.model
    if not unit.runs:
        return job
    try:
        job.pending = ledger.pending()
    except GlmfmriError as error:
        job.obstacles.append(str(error))
    if job.pending and not ledger.allow_drop:
        for saved in saved_jobs(ledger.out, unit.entities["sub"]):
            is_repooled = is_pooled_otherwise(saved.entities, unit.entities)
            if saved.entities == unit.entities or (is_repooled and "ses" not in unit.entities):
                job.drops += dropped(ledger, saved)
                job.obstacles += lost_inputs(ledger, saved)
    done = set() if job.obstacles else set(model.steps) - set(job.pending)
    subject = UnitSubject(ledger, is_rehearsal=True, done=done)
    # A slip in a table of the group level shows in the plans of the steps that it reads.
    read = filter(model.readers_of, model.steps if job.pending else ())
    wanted = {*job.pending, *further, *read}
    # A rehearsal makes do without a mask that is yet to be computed, or another step's results.
    is_final = len(wanted) == 1 and any(run.mask for run in unit.runs) and not job.obstacles
    if may_keep_plan and is_final and all(map(ledger.is_light, wanted)):
        ledger.judge.record(ledger.facts(*wanted), None)  # files are stamped before they are read
        job.planned = subject
    for name in (name for name in model.steps if name in wanted):
        step = get_step(name)
        if not job.faults.keys().isdisjoint(step.needs):
            job.faults[name] = []
            continue
        try:
            plan = subject.plan_of(name)
            gaps = dict(step.gaps(plan))
            for reader in model.readers_of(name):
                gaps |= get_step(reader).gaps(subject, ledger.dataset)
            job.gaps[name] = gaps
            job.notices += step.notices(plan)
            job.memory = max(job.memory, step.memory(plan))
        except Exception as error:  # one subject's fault, whatever it is, must not stop the rest
            job.faults[name] = explain(error).splitlines()
        job.lines = job.lines or list(describe(subject))
    return job


def refuse_drops(jobs: Sequence[Job]) -> None:
    """Raise if a finished subject would lose a step, a run or a contrast of the model file."""
    if not (losing := [job for job in jobs if job.drops]):
        return
    drops = list(dict.fromkeys(drop for job in losing for drop in job.drops))
    subjects = sorted({job.ledger.unit.entities["sub"] for job in losing})
    ledger = losing[0].ledger
    earlier = (saved for subject in subjects for saved in saved_jobs(ledger.out, subject))
    files = [] if ledger.model.stated else [name for was in earlier for name in was.study.stated]
    made_with = f" They were made with --model {min(files)}." if files else ""
    raise OptionError(
        f"This run would drop {', '.join(drops[:_MOST_LISTED])} from the finished results of "
        f"{listing((f'sub-{label}' for label in subjects), 5)}.{made_with} Nothing has been "
        "changed. Give the model and flags that made them, or another output folder. To go on, "
        "and set them aside, give --allow-drop (in Python, allow_drop=True)."
    )


def refuse_slips(level: Level, jobs: Sequence[Job]) -> None:
    """Raise unless each step suits some subject, and all that it names is there for some subject.

    Usually the pending units settle it. Others are looked at only if those leave a doubt, as when
    one process of an array job has an unusual subject.
    """
    units = [job.ledger.unit for job in jobs]
    for step in level.model.steps:
        if not (tried := [job for job in jobs if step in job.gaps or job.faults.get(step)]):
            continue
        untried = (job.ledger for job in jobs if step not in (*job.gaps, *job.faults))
        beside = (replace(jobs[0].ledger, unit=unit) for unit in _units_beside(level, units))
        others = (ledger for ledger in chain(untried, beside) if ledger.unit.runs)
        asked = (examine(ledger, [step]) for ledger in islice(others, _OTHERS_TO_ASK))
        slips: Mapping[str, str] | None = None
        for gaps in (job.gaps[step] for job in chain(tried, asked) if step in job.gaps):
            slips = gaps if slips is None else {k: v for k, v in slips.items() if k in gaps}
            if not slips:
                break
        if slips:
            raise ContrastError("\n".join(slips.values()))
        if slips is None:
            reasons = merge_faults((job.name, fault) for job in tried for fault in job.faults[step])
            more = ["--dry-run lists the rest."] if len(reasons) > _MOST_LISTED else []
            start = f"No subject can be analysed ({get_step(step).title.lower()})."
            raise InputError("\n".join([start, *reasons[:_MOST_LISTED], *more]))


def refuse_excluding_all(level: Level, units: Sequence[Unit]) -> None:
    """Raise if [exclude] leaves no run, of these subjects or of the others that are looked at."""
    notices = exclusion_notices(units, level.model.options("exclude"))
    if notices and not any(unit.runs for unit in chain(units, _units_beside(level, units))):
        start = "[exclude] would leave out everyone. Loosen its rules."
        raise OptionError("\n".join([start, *notices]))


def _units_beside(level: Level, units: Sequence[Unit]) -> Iterator[Unit]:
    """Units of subjects that were not asked for, to tell a slip from one subject's gap."""
    asked = {unit.entities["sub"] for unit in units}
    others = (subject for subject in level.layout.subjects() if subject not in asked)
    for subject in islice(others, _OTHERS_TO_ASK):
        yield from screened_work(level, [subject], named=False).units


def check_selection(level: Level, subjects: list[str], work: Work) -> None:
    """Raise if [input] excludes a run that was never there, or leaves nothing to analyse."""
    layout, selection = level.layout, level.model.input
    for name, entities in selection.exclusions.items():
        if _was_known(name, entities, level.out):
            continue
        subject = layout.subject(entities["sub"]) if "sub" in entities else None
        files = _series(layout, [subject] if subject else [*subjects, *layout.subjects()])
        if not any(has_entities(named, entities) for named in files):
            raise InputError(f"exclude names {name!r}, but there is no such run. Check it.")
    for task in selection.pool_tasks:
        if not any(run["task"] == task for run in _series(layout, [*subjects, *layout.subjects()])):
            raise InputError(f"pool_tasks names {task!r}, but there is no such task. Check it.")
    if work.units:
        return
    problems = {spell(entities): [why] for entities, why in work.problems}
    reasons: list[str] = [*(merge_notices(problems) or merge_notices(work.notices))]
    if layout.from_fmriprep and layout.images is layout.raw:
        reasons.append(
            "This is fMRIPrep's output. Give the raw dataset, and this as --derivatives."
        )
    for key in selection.filters:
        labels = sorted({named[key] for named in _series(layout, subjects) if key in named})
        reasons.append(f"The {key} labels are {listing(labels) or 'absent'}.")
    raise InputError("\n".join(["There is nothing to analyse.", *reasons[:_MOST_LISTED]]))


def _was_known(name: str, entities: Mapping[str, str], out: Path) -> bool:
    """Whether saved results used or excluded this run, which may since have been deleted."""
    return any(
        name in saved.study.settings["input"]["exclude"]
        or any(has_entities(run["entities"], entities) for run in saved.study.inputs)
        for saved in chain(saved_jobs(out, entities.get("sub", "*")), saved_jobs(out, "*"))
    )


def _series(layout: BidsLayout, subjects: list[str]) -> Iterator[dict[str, str]]:
    """The entities of each of these subjects' series, raw or preprocessed."""
    for subject in subjects:
        yield from (dict(file.entities) for file in chain(*list_series(layout, subject)))
