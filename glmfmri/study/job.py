"""Do one unit's pending steps. If one of them fails, the unit's results stay as they were."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import Any

from glmfmri.engine.registry import get_step
from glmfmri.engine.reports import of_subject
from glmfmri.errors import GlmfmriError
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.aside import ResultFolder
from glmfmri.study.dataset import hide_from_validator
from glmfmri.study.displaced import set_aside_superseded, set_aside_with_lost_runs
from glmfmri.study.ledger import Ledger
from glmfmri.study.results import Outcome, Status, explain
from glmfmri.study.subject import UnitSubject
from glmfmri.study.variants import take_over

_BYTES_PER_SECOND = 25e6
_LIGHT_SHARE = 1 / 40  # a new threshold took 0.8 s for a subject with 830 MB of series


@dataclass
class Job:
    """What the checks found for one unit, which is all that a worker needs.

    Calling it does the steps that passed, and never raises for a fault in the unit's data.
    """

    ledger: Ledger
    pending: list[str] = field(default_factory=list)
    faults: dict[str, list[str]] = field(default_factory=dict)
    """By step, why it cannot be done. A step that needs such a one has no lines of its own."""
    obstacles: list[str] = field(default_factory=list)
    """Why the unit's results must be left alone altogether."""
    gaps: dict[str, Mapping[str, str]] = field(default_factory=dict)
    """For each step that passed, its `gaps`."""
    drops: list[str] = field(default_factory=list)
    """What the unit's finished results would lose."""
    notices: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    """What a dry run says of its runs."""
    memory: float = 0.0
    """Bytes that the largest step holds at its peak."""
    planned: UnitSubject | None = None
    """The unit with the plan that its checks made, if that is the one to carry out."""

    def __getstate__(self) -> dict[str, Any]:
        """A plan holds open images, so another process makes its own."""
        return vars(self) | {"planned": None}

    @property
    def name(self) -> str:
        return self.ledger.unit.name

    @property
    def steps(self) -> list[str]:
        """The pending steps that passed their checks."""
        return [] if self.obstacles else [step for step in self.pending if step not in self.faults]

    @property
    def problems(self) -> list[str]:
        """Why the other pending steps cannot be done."""
        return list(dict.fromkeys(chain(self.obstacles, *self.faults.values())))

    @cached_property
    def is_light(self) -> bool:
        """Whether it only asks something new of saved estimates, which suits threads."""
        return not self.ledger.has_report and all(map(self.ledger.is_light, self.steps))

    @property
    def seconds(self) -> float:
        """Roughly how long it takes, by the size of those of its series that are there."""
        series = (run.bold for run in self.ledger.unit.runs if run.bold.exists())
        seconds = sum(path.stat().st_size for path in series) / _BYTES_PER_SECOND
        return seconds * _LIGHT_SHARE if self.is_light else seconds

    def __call__(self, progress: Progress = no_progress) -> Outcome:
        if not self.ledger.unit.runs:
            notices = tuple(set_aside_superseded(self.ledger))
            return Outcome(self.ledger.unit.entities, "excluded", notices=notices)
        try:
            return self._outcome(*self._do_steps(progress)) if self.steps else self._outcome([], [])
        except Exception as error:  # one subject's fault, whatever it is, must not stop the rest
            return self.fail(explain(error))

    def fail(self, reason: str) -> Outcome:
        """Undo the steps that were done before the one that failed."""
        for step in reversed(self.steps):
            with suppress(GlmfmriError, OSError):  # what it displaced is still set aside
                self.ledger.folder(step).roll_back()
        return Outcome(self.ledger.unit.entities, "failed", reason)

    def _do_steps(self, progress: Progress) -> tuple[list[str], list[str]]:
        """The steps that had to be computed, and notices."""
        ledger, computed, notices = self.ledger, list[str](), list[str]()
        if (subject := self.planned) is None:
            done = set(ledger.model.steps).difference(ledger.pending(), self.steps)
            subject = UnitSubject(ledger, is_rehearsal=False, done=done)

        def before_change(names: Iterable[str]) -> None:
            """The page goes first, so that no interruption leaves one of earlier results."""
            notices.extend(of_subject(ledger.out, ledger.unit.entities["sub"]).remove())
            hide_from_validator(ledger.out, names)

        for name in self.steps:
            study, folder = ledger.record(name), ledger.folder(name)
            folder.before_change = before_change
            others = [ledger.folder(name, donor) for donor in ledger.donors]
            if not take_over(folder, others, ledger.facts(name), study, ledger.judge):
                jobs = map(ResultFolder.finished, [folder, *others] if others else ())
                folder.basis = next(filter(partial(ledger.can_build_on, name), jobs), None)
                plan = subject.plan_of(name)
                study = study.model_copy(update={"censored": subject.censored})
                notices += get_step(name).run(plan, folder, progress, study=study)[1].messages
                computed.append(name)
            subject.done.add(name)
        if self.problems:
            set_aside_with_lost_runs(ledger)
        return computed, notices if self.problems else notices + set_aside_superseded(ledger)

    def _outcome(self, computed: list[str], notices: list[str]) -> Outcome:
        entities, steps = self.ledger.unit.entities, self.ledger.model.steps
        if self.problems:
            return Outcome(entities, "failed", "\n".join(self.problems), tuple(self.steps))
        jobs = [saved for step in steps if (saved := self.ledger.folder(step).saved())]
        missing = tuple(name for saved in jobs for name in get_step(saved.step).missing(saved))
        status: Status = "done" if self.steps else "unchanged"
        censored, told = jobs[0].study.censored, tuple(dict.fromkeys(notices))
        return Outcome(entities, status, None, tuple(computed), censored, missing, told)
