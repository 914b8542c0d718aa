"""`glmfmri report`."""

from pathlib import Path

from glmfmri.cli.flags import Several
from glmfmri.cli.terminal import print_lines, print_notices, progress_display
from glmfmri.engine.reports import draw_all, find_reports


def report(folder: Path, /, *, participant_label: Several[str] = None) -> int:
    """Draw the HTML reports of an output folder again, from its saved results alone.

    Parameters
    ----------
    folder
        The output folder of fit, betas, decode, group, threshold or run.
    participant_label
        In a study's folder, draw only these subjects' pages.
    """
    reports = find_reports(folder, participant_label or ())
    with progress_display() as progress:
        notices = draw_all(reports, progress)
    print_notices(notices)
    print_lines(f"Wrote {page.path}" for page in reports)
    return 1 if notices else 0
