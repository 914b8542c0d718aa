"""`glmfmri decode`."""

from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import pandas as pd
from cyclopts import Parameter

from glmfmri.analyses.decoding.fit import read_patterns, read_trials
from glmfmri.analyses.decoding.job import decode_to_folder
from glmfmri.cli.inputs import Out
from glmfmri.cli.report import with_report
from glmfmri.cli.terminal import print_notices, print_table, progress_display
from glmfmri.decoding.options import DecodingOptions
from glmfmri.decoding.result import DecodingResult
from glmfmri.decoding.task import make_task
from glmfmri.errors import OptionError
from glmfmri.results.folder import OutputFolder

_MOST_REGIONS = 10


@with_report
def decode(
    *betas: Path,
    table: Path,
    out: Out,
    mask: Path | None = None,
    atlas: Path | None = None,
    no_report: Annotated[bool, Parameter(negative=())] = False,
    options: Annotated[
        DecodingOptions | None, Parameter(name="*", group="Decoding", consume_multiple=True)
    ] = None,
) -> None:
    """Decode conditions from trial patterns, holding out one run at a time.

    Parameters
    ----------
    betas
        An image with a volume for each pattern, as glmfmri betas writes, or an image for each.
    table
        A row for each pattern, in the same order, with the columns trial_type and run.
    mask
        Decode from these voxels. By default, from all that hold values.
    atlas
        A label image. Each region is decoded too, and the results are written as a table.
    no_report
        Write no HTML report.
    """
    if not betas:
        raise OptionError("Give the image of the patterns, before the options.")
    started = monotonic()
    options, folder = options or DecodingOptions(), OutputFolder(out, job="decode")
    with progress_display() as progress:
        task = make_task(read_trials(table, options), options)
        folder.check()
        patterns = read_patterns(betas, task.table, mask)
        print_notices([*patterns.notices, *task.notices])
        inputs = {"betas": betas, "table": table, "mask": mask}
        summary = decode_to_folder(
            patterns, options, folder, atlas=atlas, progress=progress, task=task, inputs=inputs
        )
    print_notices(notice for notice in summary.notices if notice not in task.notices)
    record = summary.record
    print(
        f"Decoded {record['patterns']:,} patterns of {record['voxels']:,} {patterns.space.noun} "
        f"from {record['runs']} runs in {monotonic() - started:.1f} s. Model: {record['model']}."
    )
    _print_scores(summary.result)
    if summary.result.regions is not None:
        _print_regions(summary.result.regions)
    if "searchlight" in record:
        _print_searchlight(record["searchlight"])
    print(f"The results are in {out}")


def _print_scores(result: DecodingResult) -> None:
    if result.confusion is None:
        print(f"Correlation within runs {result.correlation:.3f} (chance 0); R² {result.r2:.3f}.")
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


def _print_searchlight(found: dict[str, Any]) -> None:
    where = ", ".join(f"{mm:.0f}" for mm in found["peak_mm"])
    print(
        f"Searchlight ({found['model']}): {found['spheres']:,} spheres of about "
        f"{found['median_voxels']:.0f} voxels. The best {found['measure']} is {found['peak']:.3f}, "
        f"at {where} mm."
    )
    if "significant" in found:
        print(f"{found['significant']:,} spheres have a family-wise p of 0.05 or less.")
