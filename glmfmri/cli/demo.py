"""`glmfmri demo`."""

from pathlib import Path
from time import monotonic

from glmfmri.cli.flags import NoReport, Out
from glmfmri.cli.terminal import print_lines, print_notices, progress_display
from glmfmri.demo import STUDY, run_demo
from glmfmri.engine.reports import of_group, of_subject
from glmfmri.table import Table


def demo(*, out: Out = Path("glmfmri-demo"), no_report: NoReport = False) -> int:
    """Simulate a small study, run every stage on it and compare the results with the truth."""
    started = monotonic()
    print(f"Simulating and analysing {STUDY.subjects} subjects, with {STUDY.runs} runs each.")
    with progress_display() as progress:
        result = run_demo(out, progress)
        # One subject's page shows what they are like; `glmfmri report` draws the rest.
        pages = [of_subject(out / "results", "01"), of_group(out / "results")]
        progress("Drawing the reports", 0, 1)
        notices = [notice for page in pages for notice in page.update(draw=not no_report)]
        figure = None if no_report else result.draw_figure()
    print_notices(notices)
    print("\nThe group's maps, corrected by permutation at 5% family-wise error:")
    shown = ["contrast", "region", "size", "x_mm", "y_mm", "z_mm", "z", "p_corrected"]
    print_lines(Table(result.peaks.reindex(columns=shown)).lines())
    print("\nAgainst the truth:")
    print_lines(Table(result.regions).lines())
    print(
        f"Voxels found where nothing was planted: {result.false_voxels} of {result.null_voxels:,}\n"
        f"Subjects' effects against the truth, in the regions: r = {result.correlation:.2f}\n"
        f"Decoding face or house from the pattern region: {result.accuracy:.0%} (chance is 50%)\n\n"
        f"In {monotonic() - started:.0f} s. The study, its model file and its results are in {out}"
    )
    print_lines(f"Open {page.path}" for page in reversed(pages) if page.path.exists())
    if figure:
        print(f"A figure for print is {figure}")
    return 0 if result.regions["voxels_found"].all() else 1
