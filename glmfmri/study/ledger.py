"""What each step of a unit depends on, and so which of its steps are still to be done."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from glmfmri.engine.current import Judge, describe_sources
from glmfmri.engine.facts import Facts, checksum, declare, declare_per_run, declare_run
from glmfmri.engine.registry import get_step
from glmfmri.io.entities import spell
from glmfmri.results.aside import Generation, ResultFolder
from glmfmri.results.provenance import StudyRecord
from glmfmri.results.saved import Saved
from glmfmri.study.model import StudyModel
from glmfmri.study.units import Unit
from glmfmri.version import __version__

SHARED_INPUT_OPTIONS = ("tr", "start_time", "pool_sessions")
"""The options of [input] that change a result, and do not just choose among files."""


@dataclass(frozen=True)
class Ledger:
    """What is asked of one unit, beside what the output folder `out` holds of it."""

    unit: Unit
    model: StudyModel
    dataset: Path
    out: Path
    generation: Generation = field(default_factory=Generation)
    warnings: tuple[str, ...] = ()
    """Those of the whole dataset, which belong in every subject's results."""
    has_report: bool = False
    """Whether its subject's page will be drawn afterwards."""
    allow_drop: bool = False
    """Whether finished results may lose steps or runs."""
    donors: tuple[Path, ...] = ()
    """For a variant, the output folders that may hold some of its steps already."""
    judge: Judge = field(default_factory=Judge)

    @cached_property
    def shared_facts(self) -> Facts:
        """What all the unit's steps depend on: the version, the timing and the runs' files."""
        timing = {option: getattr(self.model.input, option) for option in SHARED_INPUT_OPTIONS}
        facts = declare({"glmfmri": {"version": __version__}, "input": timing})
        for run in self.unit.runs:
            facts |= declare_run(spell(run.entities), vars(run))
        return facts | declare(self.model.depends_on(self.unit))

    def facts(self, step: str) -> Facts:
        """All that a step's results depend on."""
        tables, of_options = self.model.declared.get(step, ({}, {}))
        runs = [run.entities for run in self.unit.runs]
        return self.shared_facts | of_options | declare_per_run(tables, runs)

    def folder(self, step: str, out: Path | None = None) -> ResultFolder:
        """Where a step's results are or will be, in the ledger's output folder or in `out`."""
        job = f"{self.unit.name}_{step}"
        return ResultFolder((out or self.out) / self.unit.folder, job, self.generation)

    def pending(self) -> list[str]:
        """The steps that have yet to be done, in order.

        One that only lacks what a report draws keeps its results, so no other waits for it.
        """
        pending, outdated = list[str](), set[str]()
        for step in self.model.steps:
            saved, waits = self.folder(step).finished(), outdated & {*get_step(step).needs}
            if not self.judge.is_current(saved, self.facts(step)) or waits:
                outdated.add(step)
            if step in outdated or (self.has_report and get_step(step).lacks_for_report(saved)):
                pending.append(step)
        return pending

    def can_build_on(self, step: str, saved: Saved | None) -> bool:
        """Whether a job is in parts, and was made from these runs and the step's own `tables`.

        The step's other tables, and the maps that the group needs, only ask new things of it.
        """
        if saved is None or "parts" not in saved.provenance:
            return False
        questions = {"group", *self.model.used_by(step)}.difference(get_step(step).tables)
        facts = self.facts(step)
        basis = {name: facts[name] for name in facts if name.partition(".")[0] not in questions}
        return not self.judge.why_outdated(saved, basis)

    def is_light(self, step: str) -> bool:
        """Whether a step builds on its saved job and permutes nothing, so has little to do."""
        tables = self.model.used_by(step).values()
        is_permuted = any(getattr(table, "permutations", 0) for table in tables)
        return not is_permuted and self.can_build_on(step, self.folder(step).saved())

    def record(self, step: str) -> StudyRecord:
        """What the step's manifest is to say of the study. Ask before any input is read."""
        needed = filter(None, (self.folder(need).saved() for need in get_step(step).needs))
        files = ((saved, name) for saved in needed for name in saved.files)
        return study_record(
            self.judge,
            self.facts(step),
            self.folder(step).path,
            entities=self.unit.entities,
            settings=self.model.settings_of(step),
            stated=self.model.stated,
            inputs=[asdict(run) for run in self.unit.runs],
            sources=describe_sources(files, self.folder(step).path),
        )


def study_record(judge: Judge, facts: Facts, folder: Path, **fields: Any) -> StudyRecord:
    """The record of a job in `folder` that is about to be made from these facts."""
    made_from = judge.record(facts, folder)
    return StudyRecord(made_from=made_from, fingerprint=checksum(made_from), **fields)
