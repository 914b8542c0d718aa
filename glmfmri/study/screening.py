"""Apply [exclude] to a unit's runs before they are opened, and keep a log of the verdicts.

The log lets the group level say who was excluded, and apply changed rules, without the inputs.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import ValidationError

from glmfmri.design.strategies import DISPLACEMENT, Strategy, censored_volumes, motion_of
from glmfmri.errors import GlmfmriError, InputError, listing
from glmfmri.io.bids.runs import RunFiles
from glmfmri.io.entities import spell
from glmfmri.io.tables import read_confounds
from glmfmri.notices import Notice
from glmfmri.results.moves import explained
from glmfmri.results.provenance import AS_SAVED, Record
from glmfmri.runs.exclusion import BY_NAME, Rules, RunMeasures
from glmfmri.study.model import StudyModel
from glmfmri.study.stamps import fingerprint
from glmfmri.study.units import Unit, Work

_ENDING = "_runs.json"


class RunLog(Record):
    """Every run of one unit, whether it was analysed or not."""

    entities: dict[str, str]
    rules: Annotated[Rules, AS_SAVED]
    runs: list[RunMeasures]


def read_logs(out: Path | None, name: str = "*") -> Iterator[RunLog]:
    """The logs of the units whose names match. One that is damaged is made again by a rerun."""
    for path in sorted((out / "logs").glob(name + _ENDING)) if out else ():
        with suppress(OSError, ValidationError):
            yield RunLog.model_validate_json(path.read_bytes())


def screen(work: Work, model: StudyModel, out: Path | None) -> None:
    """Move the runs that break a rule to their units' `left_out`."""
    if not model.options("exclude").judge_runs:
        return
    units, work.units = work.units, []
    for unit in units:
        try:
            verdicts = _judged(unit, model, out)
        except GlmfmriError as error:
            work.problems.append((unit.entities, str(error)))
            continue
        rules = {spell(each.entities): each.excluded_by for each in verdicts}
        kept = tuple(run for run in unit.runs if rules[spell(run.entities)] is None)
        broken = (*unit.left_out, *(run for run in unit.runs if run not in kept))
        work.units.append(replace(unit, runs=kept, left_out=broken, verdicts=tuple(verdicts)))


def write_log(unit: Unit, model: StudyModel, out: Path) -> None:
    runs = list(unit.verdicts) or _judged(unit, model, out)
    rules = Rules(**dict(model.options("exclude")))
    text = RunLog(entities=dict(unit.entities), rules=rules, runs=runs).model_dump_json(indent=2)
    path = out / "logs" / (unit.name + _ENDING)
    with explained(path):
        if not (path.exists() and path.read_text(encoding="utf-8") == text):
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".{os.getpid()}.{path.name}")
            draft.write_text(text, encoding="utf-8")
            draft.replace(path)


def exclusion_notices(runs: list[RunMeasures], rules: Rules) -> list[Notice]:
    """A notice for each rule that leaves any of these runs out."""
    by_rule: dict[str, dict[str, None]] = {}
    for run in runs:
        if run.excluded_by not in (None, BY_NAME):
            by_rule.setdefault(str(run.excluded_by), {})[spell(run.entities)] = None
    return [
        Notice("excluded", f"Excluded by {rule}, for {rules.reason(rule)}: {listing(names, 50)}.")
        for rule, names in by_rule.items()
    ]


def _judged(unit: Unit, model: StudyModel, out: Path | None) -> list[RunMeasures]:
    known = {run.stamp: run for log in read_logs(out, unit.name) for run in log.runs}
    measured = []
    for files in sorted((*unit.runs, *unit.left_out), key=lambda run: run.bold.name):
        stamp = fingerprint(files.entities, files.confounds, model.confounds)
        found = known.get(stamp) or _measure(files, model.confounds, stamp)
        verdict = BY_NAME if files.excluded else None
        measured.append(found.model_copy(update={"excluded_by": verdict}))
    return model.options("exclude").applied_to(measured)


def _measure(files: RunFiles, strategy: Strategy, stamp: str) -> RunMeasures:
    """What cannot be read stays unknown. Opening the run will say what is wrong."""
    mean_fd, censored = None, None if files.confounds else 0.0
    with suppress(InputError):
        if files.confounds is not None:
            table = read_confounds(files.confounds, keep_text=True)
            if (displacement := motion_of(table).get(DISPLACEMENT)) is not None:
                moves = displacement[1:][np.isfinite(displacement[1:])]
                mean_fd = float(moves.mean()) if len(moves) else None
            censored = float(censored_volumes(table, strategy).mean())
    return RunMeasures(
        entities=dict(files.entities), mean_fd=mean_fd, censored=censored, stamp=stamp
    )
