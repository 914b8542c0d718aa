"""`glmfmri report`."""

import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from glmfmri.analyses.reports import Report, find_reports, of_folder
from glmfmri.cli.terminal import print_lines, print_notices, progress_display


def report(
    folder: Path,
    /,
    *,
    participant_label: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
) -> int:
    """Draw the HTML reports of an output folder again, from its saved results alone.

    Parameters
    ----------
    folder
        The output folder of fit, betas, decode, group, threshold or run.
    participant_label
        In a study's folder, draw only these subjects' pages.
    """
    reports, notices = find_reports(folder, participant_label or ()), []
    with progress_display() as progress:
        for done, each in enumerate(reports):
            progress("Drawing reports", done, len(reports))
            notices += each.draw()
    print_notices(notices)
    print_lines(f"Wrote {each.path}" for each in reports)
    return 1 if notices else 0


def with_report(command: Callable[..., None]) -> Callable[..., None]:
    """End a command that has the options `out` and `no_report` with its folder's report."""

    @wraps(command)
    def reporting(*arguments: Any, out: Path, no_report: bool = False, **options: Any) -> None:
        try:
            command(*arguments, out=out, no_report=no_report, **options)
        except BaseException:
            of_folder(out).update(draw=False)  # new maps may be in place already
            raise
        finish_with(of_folder(out), no_report)

    return reporting


def finish_with(page: Report, no_report: bool) -> None:
    sys.stdout.flush()
    print_notices(page.update(draw=not no_report))
    if not no_report and page.is_current:
        print_lines([f"The report is {page.path}"])
