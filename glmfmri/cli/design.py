"""`glmfmri design`."""

from math import isnan
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from glmfmri.analyses.fit.review import review_design, write_review
from glmfmri.cli.terminal import print_notices, print_table
from glmfmri.design import DesignOptions
from glmfmri.design.strategies import Strategy
from glmfmri.errors import counted
from glmfmri.results.folder import OutputFolder


def design(
    events: Path,
    /,
    *,
    tr: float,
    volumes: int,
    contrast: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    confounds: Path | None = None,
    start_time: float = 0.0,
    out: Annotated[Path | None, Parameter(name=["--out", "-o"])] = None,
    options: Annotated[
        DesignOptions | None, Parameter(name="*", group="Design", consume_multiple=True)
    ] = None,
    strategy: Annotated[
        Strategy | None, Parameter(name="*", group="Confounds", consume_multiple=True)
    ] = None,
) -> None:
    """Check a design and draw it, before any scan exists.

    Parameters
    ----------
    events
        The events table of one run.
    tr
        Repetition time in seconds.
    volumes
        Number of volumes in the run.
    contrast
        NAME=EXPRESSION, as in 'faces=face - house'; repeat it for more. By default each
        condition against baseline.
    confounds
        A confound table, if there is one already.
    start_time
        When the first volume is sampled, in seconds.
    out
        Folder for the picture, the design table and the findings. Without it nothing is written.
    """
    options = DesignOptions(
        **(options or DesignOptions()).given(), **(strategy or Strategy()).given()
    )
    review = review_design(events, tr, volumes, contrast or (), options, confounds, start_time)
    print_notices(review.notices)
    made = review.design
    print(
        f"{volumes} volumes in {volumes * tr:g} s, with {counted(len(made.events), 'event')}. "
        f"Columns: {len(made.task_columns)} task, {len(made.confound_columns)} confound, "
        f"{len(made.drift_columns)} drift and the constant. Degrees of freedom: {review.dof}."
    )
    rows = [
        [name, test, "n/a", "n/a", "n/a"]
        if isnan(efficiency)
        else [name, test, f"{efficiency:.3g}", f"{inflation:,.1f}", f"{lost:.0%}"]
        for name, test, efficiency, inflation, lost in review.contrasts.itertuples(index=False)
    ]
    print_table(["Contrast", "Test", "Efficiency", "Variance inflation", "Lost to drift"], rows)
    print_notices(review.checks.warnings)
    if not review.checks.warnings:
        print("No check needs attention.")
    if out is None:
        print("Add -o FOLDER for the picture and the design table.")
    else:
        write_review(review, OutputFolder(out, job="design"))
        print(f"The picture is {out / 'design.png'}, beside the design table and the findings.")
