"""Every check of every step, before any work. A dry run does just this.

What one subject lacks is a gap in the data, and stops only that subject's step. What every
subject lacks is a slip in the model, and stops the study.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

from glmfmri.engine.registry import get_step
from glmfmri.errors import ContrastError, GlmfmriError, InputError, OptionError, listing
from glmfmri.io.bids.layout import BidsLayout
from glmfmri.io.bids.runs import list_series
from glmfmri.io.bids.selection import Selection
from glmfmri.io.entities import has_entities, spell
from glmfmri.notices import merge_faults, merge_notices
from glmfmri.runs.run import OpenRun
from glmfmri.study.displaced import is_pooled_otherwise, saved_jobs
from glmfmri.study.job import Job
from glmfmri.study.ledger import Ledger
from glmfmri.study.losses import dropped, lost_inputs
from glmfmri.study.model import StudyModel
from glmfmri.study.results import explain
from glmfmri.study.screening import exclusion_notices, screened_work
from glmfmri.study.subject import UnitSubject
from glmfmri.study.units import Unit, Work

_OTHERS_TO_ASK = 20
_MOST_LISTED = 10


@dataclass
class Examination:
    """What the checks found for one unit."""

    ledger: Ledger
    pending: list[str] = field(default_factory=list)
    problems: dict[str, list[str]] = field(default_factory=dict)
    """By step, why it cannot be done. A step that needs such a one has no lines of its own."""
    obstacles: list[str] = field(default_factory=list)
    """Why the unit's results must be left alone altogether."""
    gaps: dict[str, Mapping[str, str]] = field(default_factory=dict)
    """For each step that passed, its `gaps`."""
    drops: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    memory: float = 0.0
    lines: list[str] = field(default_factory=list)
    """What a dry run says of its runs."""
    planned: UnitSubject | None = None
    """As in a `Job`."""

    @property
    def job(self) -> Job:
        """The unit's job: the pending steps that passed, and the reasons why others did not."""
        problems = tuple(dict.fromkeys(chain(self.obstacles, *self.problems.values())))
        steps = () if self.obstacles else [s for s in self.pending if s not in self.problems]
        return Job(self.ledger, tuple(steps), problems, self.memory, planned=self.planned)


def examine(
    ledger: Ledger,
    further: Iterable[str] = (),
    allow_drop: bool = False,
    describe: Callable[[Ledger, Sequence[OpenRun | str]], list[str]] = lambda ledger, runs: [],
    has_report: bool = False,
    may_keep_plan: bool = False,
) -> Examination:
    """Check a unit's pending steps and any `further` ones, and `describe` its runs as they open.

    With `may_keep_plan`, a light job is given its plan, whose making is much of its work.
    """
    checked, unit = Examination(ledger), ledger.unit
    if not unit.runs:
        return checked
    try:
        checked.pending = ledger.pending(has_report)
    except GlmfmriError as error:
        checked.obstacles.append(str(error))
    if checked.pending and not allow_drop:
        for saved in saved_jobs(ledger.out, unit.entities["sub"]):
            is_repooled = is_pooled_otherwise(saved.entities, unit.entities)
            if saved.entities == unit.entities or (is_repooled and "ses" not in unit.entities):
                checked.drops += dropped(ledger, saved)
                checked.obstacles += lost_inputs(ledger, saved)
    done = set() if checked.obstacles else set(ledger.model.steps) - set(checked.pending)
    subject = UnitSubject(ledger, is_rehearsal=True, done=done, has_report=has_report)
    # A slip in a table of the group level shows in the plans of the steps that it reads.
    read = filter(ledger.model.readers_of, ledger.model.steps if checked.pending else ())
    wanted, runs = {*checked.pending, *further, *read}, list[OpenRun | str]()
    # A rehearsal makes do without a mask that is yet to be computed, or another step's results.
    is_final = len(wanted) == 1 and any(run.mask for run in unit.runs) and not checked.obstacles
    if may_keep_plan and is_final and all(map(ledger.keeps_estimates, wanted)):
        ledger.judge.record(ledger.facts(*wanted), None)  # files are stamped before they are read
        checked.planned = subject
    for name in (name for name in ledger.model.steps if name in wanted):
        step = get_step(name)
        if not checked.problems.keys().isdisjoint(step.needs):
            checked.problems[name] = []
            continue
        try:
            plan = subject.plan_of(name)
            gaps = dict(step.gaps(plan))
            for reader in ledger.model.readers_of(name):
                gaps |= get_step(reader).gaps(subject, ledger.dataset)
            checked.gaps[name] = gaps
            checked.notices += step.notices(plan)
            checked.memory = max(checked.memory, step.memory(plan))
        except Exception as error:  # one subject's fault, whatever it is, must not stop the rest
            checked.problems[name] = explain(error).splitlines()
        runs = runs or subject.runs
    checked.lines = describe(ledger, runs)
    return checked


def refuse_drops(examined: Sequence[Examination]) -> None:
    """Raise if a finished subject would lose a step, a run or a contrast of the model file."""
    if not (losing := [checked for checked in examined if checked.drops]):
        return
    drops = list(dict.fromkeys(drop for checked in losing for drop in checked.drops))
    subjects = sorted({checked.ledger.unit.entities["sub"] for checked in losing})
    ledger = losing[0].ledger
    earlier = (saved for subject in subjects for saved in saved_jobs(ledger.out, subject))
    files = [] if ledger.model.stated else [name for job in earlier for name in job.study.stated]
    made_with = f" They were made with --model {min(files)}." if files else ""
    raise OptionError(
        f"This run would drop {', '.join(drops[:_MOST_LISTED])} from the finished results of "
        f"{listing((f'sub-{label}' for label in subjects), 5)}.{made_with} Nothing has been "
        "changed. Give the model and flags that made them, or another output folder. To go on, "
        "and set them aside, give --allow-drop (in Python, allow_drop=True)."
    )


def refuse_slips(layout: BidsLayout, examined: Sequence[Examination]) -> None:
    """Raise unless each step suits some subject, and all that it names is there for some subject.

    Usually the pending units settle it. Others are looked at only if those leave a doubt, as when
    one process of an array job has an unusual subject.
    """
    first, units = examined[0].ledger, [checked.ledger.unit for checked in examined]
    for step in first.model.steps:
        tried = [
            checked for checked in examined if step in checked.gaps or checked.problems.get(step)
        ]
        if not tried:
            continue
        untried = (e.ledger for e in examined if step not in e.gaps and step not in e.problems)
        beside = (replace(first, unit=unit) for unit in _units_beside(layout, units, first.model))
        others = (ledger for ledger in chain(untried, beside) if ledger.unit.runs)
        asked = (examine(ledger, [step]) for ledger in islice(others, _OTHERS_TO_ASK))
        slips: Mapping[str, str] | None = None
        for checked in chain(tried, asked):
            if (gaps := checked.gaps.get(step)) is not None:
                slips = gaps if slips is None else {k: v for k, v in slips.items() if k in gaps}
                if not slips:
                    break
        if slips:
            raise ContrastError("\n".join(slips.values()))
        if slips is None:
            reasons = merge_faults(
                (one.ledger.unit.name, problem) for one in tried for problem in one.problems[step]
            )
            more = ["--dry-run lists the rest."] if len(reasons) > _MOST_LISTED else []
            start = f"No subject can be analysed ({get_step(step).title.lower()})."
            raise InputError("\n".join([start, *reasons[:_MOST_LISTED], *more]))


def refuse_excluding_all(layout: BidsLayout, work: Work, model: StudyModel) -> None:
    """Raise if [exclude] leaves no run, of these subjects or of the others that are looked at."""
    notices = exclusion_notices(work.units, model.options("exclude"))
    units = chain(work.units, _units_beside(layout, work.units, model))
    if notices and not any(unit.runs for unit in units):
        start = "[exclude] would leave out everyone. Loosen its rules."
        raise OptionError("\n".join([start, *notices]))


def _units_beside(layout: BidsLayout, units: Sequence[Unit], model: StudyModel) -> Iterator[Unit]:
    """Units of subjects that were not asked for, to tell a slip from one subject's gap."""
    asked = {unit.entities["sub"] for unit in units}
    others = (subject for subject in layout.subjects() if subject not in asked)
    for subject in islice(others, _OTHERS_TO_ASK):
        yield from screened_work(layout, [subject], model, out=None, named=False).units


def check_selection(
    layout: BidsLayout, subjects: list[str], selection: Selection, work: Work, out: Path | None
) -> None:
    """Raise if [input] excludes a run that was never there, or leaves nothing to analyse."""
    for name, entities in selection.exclusions.items():
        if out and _was_known(name, entities, out):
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
