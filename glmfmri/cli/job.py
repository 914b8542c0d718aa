"""What the command of any analysis does with its arguments, and what it prints."""

from pathlib import Path
from time import monotonic
from typing import Any

from glmfmri.cli.terminal import print_lines, print_notices, progress_display
from glmfmri.engine.current import record_files
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.reports import of_folder
from glmfmri.engine.saving import result_folder
from glmfmri.engine.step import AnyStep
from glmfmri.results.saved import read_manifest


def rehearse(step: AnyStep, inputs: Any, options: Any) -> None:
    """A dry run: make the plan, and say what there is to say of it."""
    print_notices(step.notices(plan := step.rehearse(step.plan(inputs, options))))
    step.require_memory(plan)
    print_lines(["The inputs and options pass their checks. Nothing was computed or written."])


def run_job(step: AnyStep, inputs: Any, options: Any, out: Path, no_report: bool) -> None:
    """Do the work into `out`, print its summary, and bring the folder's report up to date."""
    started = monotonic()
    with result_folder(out, step.name, print_notices) as folder:
        with progress_display() as progress:
            made_from, plan = record_files(inputs, options, out), step.plan(inputs, options)
            print_notices(told := step.notices(plan))
            _, record = step.run(plan, folder, progress, made_from=made_from)
        print_notices(notice for notice in record.messages if notice not in told)
        for part in step.summary(SavedResult(read_manifest(folder.manifest_path))):
            print_lines([part] if isinstance(part, str) else part.lines())
        print_lines([f"That took {monotonic() - started:.1f} s. The results are in {out}"])
    print_notices((page := of_folder(out)).update(draw=not no_report))
    if not no_report and page.is_current:
        print_lines([f"The report is {page.path}"])
