"""`glmfmri run`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from time import monotonic
from typing import Annotated, Any, Literal

from cyclopts import Parameter
from threadpoolctl import threadpool_limits

from glmfmri.cli.flags import Several, Switch, flags_of
from glmfmri.cli.terminal import print_lines, print_notices, print_table, progress_display
from glmfmri.design.strategies import Strategy
from glmfmri.engine.grouping import grouped
from glmfmri.engine.registry import get_step
from glmfmri.engine.reports import of_group
from glmfmri.errors import OptionError
from glmfmri.inference.options import InferenceOptions
from glmfmri.io.bids.selection import Selection
from glmfmri.io.regions import Regions
from glmfmri.notices import as_notice
from glmfmri.paths import user_path
from glmfmri.runs.contrasts import named_specs
from glmfmri.runs.model import Model
from glmfmri.study import Outcome, StudyResult
from glmfmri.study.driver import LEVELS
from glmfmri.study.group_level import GroupLevel
from glmfmri.study.model_file import as_model
from glmfmri.study.preview import Preview, preview
from glmfmri.study.results import short_names

_MOST_NOTICES = 20


def _of_bids_apps(name: str) -> Parameter:
    """A flag that BIDS App launchers spell with underscores."""
    return Parameter(name=[f"--{name.replace('_', '-')}", f"--{name}"])


def _flags(group: str) -> Parameter:
    title = f"{group} (these override the model file)"
    return Parameter(name="*", group=title, consume_multiple=True)


# The options are checked once the model file's have joined them.
_ModelFlags: Any = flags_of(Model, ())
_ThresholdFlags: Any = flags_of(InferenceOptions, ["mesh"])  # the model's --mesh serves both


def run(
    bids_dir: Path,
    out: Path,
    level: Literal["participant", "quality", "group"],
    /,
    *,
    model_file: Annotated[Path | None, Parameter(name=["--model", "-m"])] = None,
    derivatives: Path | None = None,
    participant_label: Annotated[Several[str], _of_bids_apps("participant_label")] = None,
    contrast: Several[str] = None,
    atlas: list[str] | None = None,
    dry_run: Switch = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    allow_drop: Switch = False,
    no_report: Switch = False,
    session_label: Annotated[Several[str], _of_bids_apps("session_label")] = None,
    n_cpus: Annotated[int | None, _of_bids_apps("n_cpus")] = None,
    mem_mb: Annotated[int | None, _of_bids_apps("mem_mb")] = None,
    verbose: Annotated[int, Parameter(name=["--verbose", "-v"], count=True)] = 0,
    skip_bids_validator: Annotated[Switch, _of_bids_apps("skip_bids_validator")] = False,
    selection: Annotated[Selection | None, _flags("Input")] = None,
    strategy: Annotated[Strategy | None, _flags("Confounds")] = None,
    first_level: Annotated[_ModelFlags | None, _flags("Model")] = None,
    thresholds: Annotated[_ThresholdFlags | None, _flags("Threshold")] = None,
) -> int:
    """Analyse a BIDS dataset.

    Parameters
    ----------
    bids_dir
        The raw dataset, which has the events.
    out
        Folder for the results. Work that is already there and up to date is skipped.
    level
        participant writes each subject's maps; group then tests them together. quality writes just
        the overview of the runs, which group starts with.
    model_file
        The model file: TOML, which `glmfmri init` starts, or a BIDS Stats Model (JSON).
    derivatives
        fMRIPrep's output, if it is not in the dataset's derivatives folder.
    participant_label
        Only these subjects. Processes with different subjects can share the output folder.
    contrast
        NAME=EXPRESSION, in place of the model file's contrasts. With none in either, each
        condition is tested against baseline.
    atlas
        The atlas of [regions]: its regions are measured and tested, and it names the clusters.
    dry_run
        Show each run's files and timing and every problem, and write nothing.
    jobs
        How many subjects to analyse at once, if cores and memory allow. By default up to 4 if
        their series are large, and otherwise one.
    scheduler
        The address of a Dask scheduler to run the subjects on.
    allow_drop
        Go on even if finished subjects would lose whole steps or runs. Those are set aside.
    session_label
        Only these sessions: another name for --session, as BIDS App launchers pass it.
    n_cpus
        How many cores to use. By default, all that this process may.
    mem_mb
        The most memory to plan for, in MB. Fewer subjects run at once, and larger work is refused.
    verbose
        Print every notice about the subjects, however many there are.
    skip_bids_validator
        For BIDS App launchers. glmfmri checks only the files that it reads, and runs no validator.
    no_report
        Write no HTML reports.
    """
    started = monotonic()
    _set_limit("GLMFMRI_THREADS", "--n_cpus", n_cpus)
    _set_limit("GLMFMRI_MEMORY_MB", "--mem_mb", mem_mb)
    if n_cpus:
        threadpool_limits(n_cpus)
    flags = {"input": selection, "confounds": strategy, "model": first_level}
    flags["regions"] = Regions.of(atlas) or None
    flags["group" if level == "group" else "threshold"] = thresholds
    tables = {name: options.given() for name, options in flags.items() if options}
    model = as_model(model_file).overridden(_completed(tables, contrast, session_label, level))
    settings = level, derivatives, participant_label or (), jobs, scheduler, allow_drop
    study = LEVELS[level](bids_dir, user_path(out), model, *settings, report=not no_report)
    if isinstance(study, GroupLevel):
        return _dry_run(_preview_group(study)) if dry_run else _group(study)
    print_notices(study.notices)
    if dry_run:
        return _dry_run(preview(study))
    with progress_display() as progress:
        result = study.run(progress, _announce)
    show = print_notices if verbose else _print_some
    show([notice for notice in result.notices if notice not in study.notices])
    print_study(result)
    print(f"In {monotonic() - started:.1f} s: {result.tally}. The results are in {out}")
    if not no_report and any(out.glob("sub-*.html")):
        print(f"Each subject's report is {out / 'sub-X.html'}")
    return 1 if result.failed else 0


def _set_limit(variable: str, flag: str, value: int | None) -> None:
    """Put a flag's limit in the environment, which worker processes inherit."""
    if value is None:
        return
    if value < 1:
        raise OptionError(f"Give {flag} a number from 1.")
    os.environ[variable] = str(value)


def _completed(
    tables: dict[str, Any], texts: list[str] | None, sessions: list[str] | None, level: str
) -> dict[str, Any]:
    """Add the other flags to those `tables`. At the group level, --mask and --mesh are its own."""
    if sessions:
        given = tables.setdefault("input", {})
        given["session"] = (*given.get("session", ()), *sessions)
    for table, key in ("input", "mask"), ("model", "mesh"):
        if level == "group" and key in tables.get(table, ()):
            tables.setdefault("group", {})[key] = tables[table].pop(key)
    if texts:
        tables["contrasts"] = named_specs(texts)
    return tables


def _announce(outcome: Outcome) -> None:
    print_lines([f"{outcome.name}: {outcome.status}"], to_stderr=True)


def _print_some(notices: Sequence[str]) -> None:
    """Warnings, and what was set aside, are shown however many notices there are."""
    minor = [n for n in map(as_notice, notices) if n.level == "info" and n.code != "set_aside"]
    hidden = minor[_MOST_NOTICES:]
    print_notices(notice for notice in notices if notice not in hidden)
    if hidden:
        print_notices([f"{len(hidden)} more are in the glmfmri-*.json files beside the maps."])


def print_study(result: StudyResult) -> None:
    """A row for each unit of work, and below them the reason for each failure."""
    names = short_names([unit.entities for unit in result.outcomes])
    named = list(zip(names, result.outcomes, strict=True))
    header = ["Subject", "Status", "Volumes censored in each run", "Missing contrasts"]
    rows = [[name, unit.status, _censoring(unit), ", ".join(unit.missing)] for name, unit in named]
    shown = [k for k in range(len(header)) if any(row[k] for row in rows)]
    print_table([header[k] for k in shown], [[row[k] for k in shown] for row in rows])
    sys.stdout.flush()
    errors = [(name, line) for name, unit in named for line in (unit.error or "").splitlines()]
    of_variants = [outcome for outcome in result.failed if outcome not in result.outcomes]
    errors += [(outcome.name, str(outcome.error)) for outcome in of_variants]
    print_lines([f"Variant {name}: {own.tally}." for name, own in result.variants.items()])
    print_lines([f"Error: {name}: {line}" for name, line in errors], to_stderr=True)


def _censoring(outcome: Outcome) -> str:
    return ", ".join(f"{n} ({n / of:.0%})" if n else "0" for n, of in outcome.censored.values())


def _dry_run(shown: Preview) -> int:
    print_lines(shown.lines)
    print_notices(shown.notices)
    print_lines([f"Error: {problem}" for problem in shown.problems], to_stderr=True)
    print(f"Problems: {len(shown.problems) or 'none'}. Nothing was written.")
    return 1 if shown.problems else 0


def _preview_group(level: GroupLevel) -> Preview:
    lines = [line for step, job in level.planned for line in get_step(step).describe(job.plan)]
    for name, variant in level.variants.items():
        lines += [f"Variant {name}: {line}" for line in _preview_group(variant).lines]
    return Preview(lines, level.notices, [])


def _group(level: GroupLevel) -> int:
    from glmfmri.group.record import table_of_models

    with progress_display() as progress:
        result = level.run(progress)
    print_notices(result.notices)
    models = result.models.items()
    for entities, summaries in grouped((k.partition(":")[0], one) for k, one in models).items():
        print_lines([entities, *table_of_models(summaries).lines()])
    print_lines([line for job in result.jobs for line in get_step(job.step).findings(job)])
    print(f"The results are in {result.out}")
    if level.report and (page := of_group(level.out)).is_current:
        print_lines([f"The report is {page.path}"])
    return 0
