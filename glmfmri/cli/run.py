"""`glmfmri run`."""

from pathlib import Path
from time import monotonic
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from glmfmri.cli.terminal import print_lines, print_notices, print_table, progress_display
from glmfmri.design.strategies import Strategy
from glmfmri.errors import ContrastError
from glmfmri.glm.expressions import split_named
from glmfmri.io.bids_selection import Selection
from glmfmri.workflows.model import Model
from glmfmri.workflows.study import Outcome, Settings, StudyResult
from glmfmri.workflows.study.driver import Study, as_settings, open_study, run_participants
from glmfmri.workflows.study.preview import preview
from glmfmri.workflows.study.results import merge_notices
from glmfmri.workflows.study.settings import given_options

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
        The model file. `glmfmri init` writes one to start from.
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
    if level == "group":
        return _group(bids_dir, out, settings, participant_label)
    study = open_study(bids_dir, settings, derivatives, participant_label)
    print_notices(study.notices)
    if dry_run:
        return _dry_run(study)
    with progress_display() as progress:
        result = run_participants(study, out, jobs, scheduler, progress, _announce)
    print_notices(result.notices[len(study.notices) :])
    print_study(result)
    print(f"{result.tally} in {monotonic() - started:.1f} s. The results are in {out}")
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


def print_study(result: StudyResult) -> None:
    rows = [
        [each.name, each.status, _censoring(each), ", ".join(each.missing)]
        for each in result.outcomes
    ]
    print_table(["Analysis", "Status", "Volumes censored in each run", "Missing contrasts"], rows)
    errors = {each.name: str(each.error).splitlines() for each in result.failed}
    print_lines(
        [f"Error: {name}: {line}" for name, lines in errors.items() for line in lines],
        to_stderr=True,
    )


def _censoring(outcome: Outcome) -> str:
    return ", ".join(f"{n} ({n / of:.0%})" if n else "0" for n, of in outcome.censored.values())


def _dry_run(study: Study) -> int:
    lines, notices, problems = preview(study)
    print_lines(lines)
    print_notices(merge_notices(notices))
    print_lines([f"Error: {problem}" for problem in problems], to_stderr=True)
    print(f"Problems: {len(problems) or 'none'}. Nothing was written.")
    return 1 if problems else 0


def _group(bids_dir: Path, out: Path, settings: Settings, labels: list[str] | None) -> int:
    from glmfmri.workflows.group_options import GroupOptions
    from glmfmri.workflows.study_group import run_group

    with progress_display() as progress:
        run_group(bids_dir, out, settings.group or GroupOptions(), labels, progress)
    return 0
