"""`glmfmri decode`."""

from pathlib import Path
from time import monotonic
from typing import Annotated

import pandas as pd
from cyclopts import Parameter

from glmfmri.analyses.decoding.fit import read_trials
from glmfmri.analyses.decoding.record import SearchlightScores
from glmfmri.analyses.decoding.step import STEP, DecodePlan
from glmfmri.analyses.decoding.write import summarise
from glmfmri.cli.inputs import Out
from glmfmri.cli.region_flags import RegionFlags
from glmfmri.cli.report import NoReport, results_in
from glmfmri.cli.terminal import print_notices, print_table, progress_display
from glmfmri.decoding.options import DecodingOptions
from glmfmri.decoding.result import DecodingResult
from glmfmri.decoding.task import make_task
from glmfmri.errors import OptionError
from glmfmri.io.regions import resolve_mask

_MOST_REGIONS = 10


def decode(
    *betas: Path,
    table: Path,
    out: Out,
    mask: str | None = None,
    chosen: RegionFlags | None = None,
    no_report: NoReport = False,
    options: Annotated[
        DecodingOptions | None, Parameter(name="*", group="Decoding", consume_multiple=True)
    ] = None,
) -> None:
    """Decode conditions from trial patterns, holding out whole runs or whole subjects.

    Parameters
    ----------
    betas
        An image with a volume for each pattern, as glmfmri betas writes, or an image for each.
    table
        A row for each pattern, in the same order, with the columns trial_type and run, or
        those that --target and --subjects name.
    mask
        Decode from an image's voxels, a region by its name, or a sphere given as X,Y,Z,RADIUS in
        mm. By default, from all that hold values. Each of the regions is decoded too.
    """
    if not betas:
        raise OptionError("Give the image of the patterns, before the options.")
    started = monotonic()
    options = options or DecodingOptions()
    atlas = (chosen or RegionFlags()).regions() or None
    inside = resolve_mask(mask, atlas)
    with results_in(out, "decode", no_report) as folder:
        with progress_display() as progress:
            task = make_task(read_trials(table, options), options)
            print_notices(task.notices)
            found, _ = STEP.run(DecodePlan(task, betas, table, inside, atlas), folder, progress)
        print_notices(notice for notice in found.notices if notice not in task.notices)
        scores, result = summarise(found), found.result
        count, unit = scores.sample
        print(
            f"Decoded {scores.patterns:,} patterns of {scores.voxels:,} {result.space.noun} from "
            f"{count} {unit}s in {monotonic() - started:.1f} s. Model: {scores.model}."
        )
        _print_scores(result, scores.correlated_within)
        if result.regions is not None:
            _print_regions(result.regions)
        if scores.searchlight is not None:
            _print_searchlight(scores.searchlight)
        print(f"The results are in {out}")


def _print_scores(result: DecodingResult, within: str) -> None:
    if result.confusion is None:
        print(
            f"Correlation within {within} {result.correlation:.3f} (chance 0); R² {result.r2:.3f}."
        )
    else:
        print(
            f"Accuracy {result.accuracy:.3f} (chance {result.chance:.3f}); balanced accuracy "
            f"{result.balanced_accuracy:.3f} (chance {result.balanced_chance:.3f})."
        )
    if result.p is not None:
        print(
            f"p = {result.p:.3g} from {len(result.null):,} permutations; the smallest possible is "
            f"{result.smallest_p:.3g}."
        )
    if result.confusion is not None:
        rows = [
            [str(name), str(counts.sum()), f"{counts[name] / counts.sum():.3f}"]
            for name, counts in result.confusion.iterrows()
        ]
        print_table(["Class", "Patterns", "Accuracy"], rows)


def _print_regions(regions: pd.DataFrame) -> None:
    measure = "correlation" if "correlation" in regions else "balanced_accuracy"
    best = regions.dropna(subset=measure).nlargest(_MOST_REGIONS, measure)
    shown = [name for name in (measure, "p", "p_fwe") if name in best]
    print(f"The best {len(best)} of {len(regions)} regions:")
    rows = [
        [str(row["region"]), f"{row['voxels']:,}", *(f"{row[name]:.3g}" for name in shown)]
        for row in best.to_dict("records")
    ]
    titles = [measure.replace("_", " ").capitalize(), "p", "Corrected p"][: len(shown)]
    print_table(["Region", "Voxels", *titles], rows)


def _print_searchlight(found: SearchlightScores) -> None:
    print(
        f"Searchlight ({found.model}): {found.spheres:,} spheres of about "
        f"{found.median_voxels:.0f} voxels. The best {found.measure} is {found.peak:.3f}, at "
        f"{found.place}."
    )
    if found.significant is not None:
        print(f"{found.significant:,} spheres have a family-wise p of 0.05 or less.")
