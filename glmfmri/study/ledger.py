"""Which of a unit's steps are done: those whose inputs and settings are as they were."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from glmfmri.analyses import get_step
from glmfmri.results.aside import Generation, ResultFolder, replaced_sources
from glmfmri.results.provenance import StudyRecord
from glmfmri.results.saved import Saved
from glmfmri.study.model import StudyModel
from glmfmri.study.stamps import fingerprint, stamps_of
from glmfmri.study.units import Unit

SHARED_INPUT_OPTIONS = ("tr", "start_time", "pool_sessions")
"""The options of [input] that change a result, and do not just choose among files."""


@dataclass(frozen=True)
class Ledger:
    """What is asked of one unit, beside what the output folder `out` holds of it."""

    unit: Unit
    model: StudyModel
    out: Path
    generation: Generation
    warnings: tuple[str, ...] = ()
    """Those of the whole dataset, which belong in every subject's results."""

    @cached_property
    def inputs(self) -> list[dict[str, Any]]:
        return [asdict(run) for run in self.unit.runs]

    @cached_property
    def stamps(self) -> list[dict[str, list[str | None]]]:
        """They are taken before any reading, so a file that changes meanwhile is read again."""
        return [stamps_of(run) for run in self.inputs]

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        given, names = self.model.input, [(run.entities, run.geometry) for run in self.unit.runs]
        shared = [getattr(given, option) for option in SHARED_INPUT_OPTIONS]
        data = names, self.stamps, shared, self.model.depends_on(self.unit)
        return {step: fingerprint(data, self.model.used_by(step)) for step in self.model.steps}

    def folder(self, step: str) -> ResultFolder:
        return ResultFolder(
            self.out / self.unit.folder, f"{self.unit.name}_{step}", self.generation
        )

    def pending(self) -> list[str]:
        """The steps that have yet to be done, in order."""
        pending: list[str] = []
        for step, expected in self.fingerprints.items():
            saved = self.folder(step).finished()
            is_current = saved and saved.study.fingerprint == expected
            waits = not set(pending).isdisjoint(get_step(step).needs)
            if waits or not saved or not is_current or replaced_sources(saved):
                pending.append(step)
        return pending

    def record(self, step: str, censored: dict[str, tuple[int, int]]) -> StudyRecord:
        """What the step's manifest is to say of the study."""
        needed = filter(None, (self.folder(need).saved() for need in get_step(step).needs))
        files = ((saved, name) for saved in needed for name in saved.files)
        return StudyRecord(
            entities=dict(self.unit.entities),
            fingerprint=self.fingerprints[step],
            settings=self.model.settings_of(step),
            stated=dict(self.model.stated),
            inputs=self.inputs,
            stamps=self.stamps,
            sources=describe_sources(files, self.folder(step).path),
            censored=censored,
        )


def describe_sources(files: Iterable[tuple[Saved, str]], folder: Path) -> dict[str, dict[str, str]]:
    """The `sources` of a job in `folder` that reads these files of other jobs."""
    sources: dict[str, dict[str, str]] = {}
    for saved, name in files:
        manifest = Path(os.path.relpath(saved.manifest, folder)).as_posix()
        sources.setdefault(manifest, {})[name] = saved.files[name].sha256
    return sources
