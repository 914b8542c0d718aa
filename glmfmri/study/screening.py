"""Apply [exclude] to a unit's runs before they are opened, and keep a log of the verdicts.

The log lets the group level say who was excluded, and apply changed rules, without the inputs.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, ValidationError

from glmfmri.design.fmriprep import censored_volumes, motion_of
from glmfmri.design.rows import for_entities, rows_of_run
from glmfmri.design.strategies import DISPLACEMENT, Strategy
from glmfmri.engine.facts import checksum
from glmfmri.engine.grouping import grouped
from glmfmri.errors import GlmfmriError, InputError, listing
from glmfmri.io.bids.runs import RunFiles
from glmfmri.io.entities import spell
from glmfmri.io.stamps import stamp
from glmfmri.io.tables import read_confounds
from glmfmri.notices import Notice
from glmfmri.results.moves import replace_text
from glmfmri.results.provenance import AS_SAVED, Record
from glmfmri.runs.event_tables import with_event_tables
from glmfmri.runs.exclusion import BY_NAME, Rules, RunMeasures
from glmfmri.runs.tables import load_events
from glmfmri.study.level import Level
from glmfmri.study.model import StudyModel
from glmfmri.study.tables import plain_values
from glmfmri.study.units import Unit, Work, find_work, with_own_files
from glmfmri.version import __version__

_ENDING = "_runs.json"
_DECIDING_TABLES = ("input", "confounds")


class RunLog(Record):
    """Every run of one unit, whether it was analysed or not."""

    entities: dict[str, str]
    rules: Annotated[Rules, AS_SAVED]
    runs: list[RunMeasures]
    settings: dict[str, dict[str, Any]] = Field(default_factory=dict)
    stated: dict[str, list[tuple[str, str]]] = Field(default_factory=dict)
    """These two are as in a `StudyRecord`, for the tables that choose and measure the runs."""


def read_logs(out: Path, name: str = "*") -> Iterator[RunLog]:
    """The logs of the units whose names match. One that is damaged is made again by a rerun."""
    for path in sorted((out / "logs").glob(name + _ENDING)):
        with suppress(OSError, ValidationError):
            yield RunLog.model_validate_json(path.read_bytes())


def write_log(unit: Unit, model: StudyModel, out: Path) -> None:
    """Save a unit's verdicts in `out`, unless its log has them already."""
    runs = unit.verdicts or measure_runs(unit, model, model.confounds, read_logs(out, unit.name))
    stated = {}
    for file, options in model.stated.items():
        if deciding := sorted(option for option in options if option[0] in _DECIDING_TABLES):
            stated[file] = deciding
    text = RunLog(
        entities=dict(unit.entities),
        rules=Rules(**dict(model.options("exclude"))),
        runs=list(runs),
        settings={table: plain_values(model.options(table)) for table in _DECIDING_TABLES},
        stated=stated,
    ).model_dump_json(indent=2)
    replace_text(out / "logs" / (unit.name + _ENDING), text)


def measure_runs(
    unit: Unit, model: StudyModel, strategy: Strategy, logs: Iterable[RunLog]
) -> list[RunMeasures]:
    """The measures of all a unit's runs. Confounds that the `logs` know are not read again."""
    known, measured = {run.stamp: run for log in logs for run in log.runs}, []
    for files in sorted((*unit.runs, *unit.left_out), key=lambda run: run.bold.name):
        content = files.confounds and stamp(files.confounds)
        key = checksum([__version__, files.entities, content, plain_values(strategy)])
        run = known.get(key) or _measure(files, strategy, key)
        now = {"excluded_by": BY_NAME if files.excluded else None, "totals": _totals(files, model)}
        measured.append(run.model_copy(update=now))
    return measured


def screened_work(level: Level, subjects: Iterable[str], named: bool) -> Work:
    """These subjects' units under the model's rules, each with all the files that it will read."""
    model, out = level.model, level.out
    work, rules = find_work(level.layout, subjects, model.input, named), model.options("exclude")
    units, work.units = work.units, []
    for unit in units:
        try:
            if rules.judge_runs or model.options("summaries"):
                measures = measure_runs(unit, model, model.confounds, read_logs(out, unit.name))
                unit = screened(unit, model, measures, rules)
            _require_pooled_tasks(unit, set(model.input.pool_tasks))
        except GlmfmriError as error:
            work.problems.append((unit.entities, str(error)))
            continue
        work.units.append(with_own_files(unit, model.confounds.extra_tables, model.region_patterns))
    return work


def _require_pooled_tasks(unit: Unit, pooled: set[str]) -> None:
    """Results of some of the pooled tasks must not pass for those of all."""
    if (lacking := pooled - {run.entities["task"] for run in unit.runs}) and lacking != pooled:
        raise InputError(
            f"pool_tasks needs runs of {listing(sorted(lacking))} too, and none is left. Exclude "
            "this subject or session. If other sessions have those runs, set pool_sessions."
        )


def screened(unit: Unit, model: StudyModel, measures: list[RunMeasures], rules: Rules) -> Unit:
    """The unit with its verdicts, and with the runs that break a rule moved to `left_out`."""
    verdicts = tuple(rules.applied_to(measures, model.options("summaries")))
    broken = [run.entities for run in verdicts if run.excluded_by]
    kept = tuple(run for run in unit.runs if run.entities not in broken)
    left_out = (*unit.left_out, *(run for run in unit.runs if run not in kept))
    return replace(unit, runs=kept, left_out=left_out, verdicts=verdicts)


def exclusion_notices(units: Iterable[Unit], rules: Rules) -> list[Notice]:
    """A notice for each rule that leaves out any run of these units."""
    runs = (r for unit in units for r in unit.verdicts if r.excluded_by not in (None, BY_NAME))
    by_rule = grouped(dict.fromkeys((str(run.excluded_by), spell(run.entities)) for run in runs))
    return [
        Notice("excluded", f"Excluded by {rule}, for {rules.reason(rule)}: {listing(names, 50)}.")
        for rule, names in by_rule.items()
    ]


def _totals(files: RunFiles, model: StudyModel) -> dict[str, tuple[float, int]]:
    """The `totals` of a run's own rows of its events, with the columns of any event tables."""
    summaries = model.options("summaries").values()
    if files.excluded or not (summaries and files.events):
        return {}
    events = with_event_tables(load_events(files.events), model.model, files.entities)
    events = rows_of_run(events, for_entities(model.model, files.entities), [])
    return {summary.definition: summary.total(events) for summary in summaries}


def _measure(files: RunFiles, strategy: Strategy, key: str) -> RunMeasures:
    """What cannot be read stays unknown. Opening the run will say what is wrong."""
    mean_fd, censored = None, None if files.confounds else 0.0
    with suppress(InputError):
        if files.confounds is not None:
            table = read_confounds(files.confounds, keep_text=True)
            if (displacement := motion_of(table).get(DISPLACEMENT)) is not None:
                moves = displacement[1:][np.isfinite(displacement[1:])]
                mean_fd = float(moves.mean()) if len(moves) else None
            censored = float(censored_volumes(table, strategy).mean())
    return RunMeasures(entities=dict(files.entities), mean_fd=mean_fd, censored=censored, stamp=key)
