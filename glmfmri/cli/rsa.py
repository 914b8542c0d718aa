"""`glmfmri rsa`."""

from pathlib import Path
from time import monotonic
from typing import Annotated, Any

from cyclopts import Parameter

from glmfmri.analyses.rsa.fit import open_patterns
from glmfmri.analyses.rsa.methods import MEASURES
from glmfmri.analyses.rsa.options import MEAN_DISTANCE, RsaOptions, RsaSettings
from glmfmri.analyses.rsa.places import Places
from glmfmri.analyses.rsa.step import STEP, RsaPlan
from glmfmri.analyses.rsa.task import make_task
from glmfmri.cli.inputs import Out
from glmfmri.cli.region_flags import RegionFlags
from glmfmri.cli.report import NoReport, results_in
from glmfmri.cli.terminal import print_notices, print_table, progress_display

_MOST_REGIONS = 10

Several = Annotated[list[str] | None, Parameter(consume_multiple=True)]


def rsa(
    betas: Path,
    /,
    *,
    out: Out,
    models: Several = None,
    table: Path | None = None,
    mask: Path | None = None,
    places: RegionFlags | None = None,
    no_report: NoReport = False,
    options: Annotated[
        RsaSettings | None, Parameter(name="*", group="Distances", consume_multiple=True)
    ] = None,
) -> None:
    """Measure the distances between conditions' patterns, and compare them with models.

    Parameters
    ----------
    betas
        The output folder of glmfmri betas, or an image with a volume for each pattern.
    models
        Tables of dissimilarities labelled with the conditions, or events columns, as [NAME=]SOURCE.
    table
        A row for each pattern, with run and trial_type, in place of the one that betas wrote.
    mask
        Use only these voxels.
    """
    started = monotonic()
    given: dict[str, Any] = {"models": models, **(options.given() if options else {})}
    chosen, regions = RsaOptions(**given), (places or RegionFlags()).regions()
    with results_in(out, "rsa", no_report) as folder:
        with progress_display() as progress:
            source = open_patterns(betas, table)
            task = make_task(source.table, chosen)
            plan = RsaPlan(source, task, Places.of(source.space, regions, mask, chosen), betas)
            result, record = STEP.run(plan, folder, progress)
        print_notices(record.notices)
        scored = f" Models are scored by {MEASURES[chosen.compare]}." if chosen.models else ""
        print(
            f"Measured {chosen.distance} distances between {len(task.conditions)} conditions "
            f"across {record.runs} runs in {monotonic() - started:.1f} s.{scored}"
        )
        best = result.regions.nlargest(_MOST_REGIONS, MEAN_DISTANCE)
        rows = [
            [name, f"{row['voxels']:,.0f}", f"{row[MEAN_DISTANCE]:.3g}"]
            + [f"{score:.3g}" for score in result.scores.loc[name]]
            for name, row in best.iterrows()
        ]
        print_table(["Region", "Size", "Mean distance", *chosen.models], rows)
        if len(rows) < len(result.regions):
            print(f"  and {len(result.regions) - len(rows)} more regions")
        print(f"The results are in {out}")
