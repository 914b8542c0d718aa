"""`glmfmri run`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from time import monotonic
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from glmfmri.analyses.reports import of_group
from glmfmri.cli.report import finish_with
from glmfmri.cli.terminal import print_lines, print_notices, print_table, progress_display
from glmfmri.design.strategies import Strategy
from glmfmri.errors import ContrastError, OptionError
from glmfmri.glm.expressions import split_named
from glmfmri.io.bids.selection import Selection
from glmfmri.runs.model import Model
from glmfmri.study import Outcome, Settings, StudyResult
from glmfmri.study.driver import Study, as_settings, open_study, run_participants
from glmfmri.study.preview import preview
from glmfmri.study.results import merge_notices, short_names
from glmfmri.study.settings import given_options

_MOST_NOTICES = 20

Switch = Annotated[bool, Parameter(negative=())]
Labels = Annotated[
    list[str] | None,
    Parameter(name=["--participant-label", "--participant_label"], consume_multiple=True),
]


def _flags(group: str) -> Parameter:
    return Parameter(
        name="*", group=f"{group} (these override the model file)", consume_multiple=True
    )


def run(
    bids_dir: Path,
    out: Path,
    level: Literal["participant", "group"],
    /,
    *,
    model_file: Annotated[Path | None, Parameter(name=["--model", "-m"])] = None,
    derivatives: Path | None = None,
    participant_label: Labels = None,
    contrast: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    dry_run: Switch = False,
    jobs: int = 1,
    scheduler: str | None = None,
    no_report: Switch = False,
    selection: Annotated[Selection | None, _flags("Input")] = None,
    strategy: Annotated[Strategy | None, _flags("Confounds")] = None,
    first_level: Annotated[Model | None, _flags("Model")] = None,
) -> int:
    """Analyse a BIDS dataset.

    Parameters
    ----------
    bids_dir
        The raw dataset, which has the events.
    out
        Folder for the results. Work that is already there and up to date is skipped.
    level
        participant writes each subject's maps; group then tests them together.
    model_file
        The model file: TOML, which `glmfmri init` starts, or a BIDS Stats Model (JSON).
    derivatives
        fMRIPrep's output, if it is not in the dataset's derivatives folder.
    participant_label
        Only these subjects. Processes with different subjects can share the output folder.
    contrast
        NAME=EXPRESSION, in place of the model file's contrasts. With none in either, each
        condition is tested against baseline.
    dry_run
        Show each run's files and timing and every problem, and write nothing.
    jobs
        How many subjects to analyse at once, if cores and memory allow.
    scheduler
        The address of a Dask scheduler to run the subjects on.
    no_report
        Write no HTML reports.
    """
    started = monotonic()
    flags = {"input": selection, "confounds": strategy, "model": first_level}
    settings = _with_flags(as_settings(model_file), flags, contrast)
    if level == "group" and dry_run:
        raise OptionError("--dry-run checks the participant level. Leave it out for the group.")
    if level == "group":
        return _group(bids_dir, out, settings, participant_label, no_report)
    study = open_study(bids_dir, settings, derivatives, participant_label)
    print_notices(study.notices)
    if dry_run:
        return _dry_run(study)
    with progress_display() as progress:
        result = run_participants(study, out, jobs, scheduler, progress, _announce, not no_report)
    _print_some(result.notices[len(study.notices) :])
    print_study(result)
    print(f"In {monotonic() - started:.1f} s: {result.tally}. The results are in {out}")
    if not no_report and any(out.glob("sub-*.html")):
        print(f"Each subject's report is {out / 'sub-X.html'}")
    return 1 if result.failed else 0


def _with_flags(settings: Settings, flags: dict[str, Any], texts: list[str] | None) -> Settings:
    tables = {name: given_options(options) for name, options in flags.items() if options}
    if texts:
        tables["contrasts"] = dict(map(split_named, texts))
        if len(tables["contrasts"]) < len(texts):
            raise ContrastError("Two contrasts have the same name. Give each its own NAME=.")
    return settings.updated(tables)


def _announce(outcome: Outcome) -> None:
    print_lines([f"{outcome.name}: {outcome.status}"], to_stderr=True)


def _print_some(notices: Sequence[str]) -> None:
    print_notices(notices[:_MOST_NOTICES])
    if (rest := len(notices) - _MOST_NOTICES) > 0:
        print_notices([f"{rest} more are in the glmfmri-*.json files beside the subjects' maps."])


def print_study(result: StudyResult) -> None:
    """A row for each unit of work, and below them the reason for each failure."""
    names = short_names([each.entities for each in result.outcomes])
    named = list(zip(names, result.outcomes, strict=True))
    header = ["Subject", "Status", "Volumes censored in each run", "Missing contrasts"]
    rows = [[name, each.status, _censoring(each), ", ".join(each.missing)] for name, each in named]
    shown = [k for k in range(len(header)) if any(row[k] for row in rows)]
    print_table([header[k] for k in shown], [[row[k] for k in shown] for row in rows])
    sys.stdout.flush()
    errors = [(name, line) for name, each in named for line in (each.error or "").splitlines()]
    print_lines([f"Error: {name}: {line}" for name, line in errors], to_stderr=True)


def _censoring(outcome: Outcome) -> str:
    return ", ".join(f"{n} ({n / of:.0%})" if n else "0" for n, of in outcome.censored.values())


def _dry_run(study: Study) -> int:
    lines, notices, problems = preview(study)
    print_lines(lines)
    print_notices(merge_notices(notices))
    print_lines([f"Error: {problem}" for problem in problems], to_stderr=True)
    print(f"Problems: {len(problems) or 'none'}. Nothing was written.")
    return 1 if problems else 0


def _group(
    bids_dir: Path, out: Path, settings: Settings, labels: list[str] | None, no_report: bool
) -> int:
    from glmfmri.cli.group import print_group
    from glmfmri.study.group_level import run_group_level

    with progress_display() as progress:
        result = run_group_level(bids_dir, out, settings, labels, progress)
    print_notices([*result.notices, *of_group(out).update(draw=False)])
    by_entities: dict[str, list[Any]] = {}
    for name, summary in result.models.items():
        by_entities.setdefault(name.partition(":")[0], []).append(summary)
    for entities, summaries in by_entities.items():
        print_lines([entities])
        print_group(summaries)
    print(f"The results are in {result.out}")
    finish_with(of_group(out), no_report)
    return 0
