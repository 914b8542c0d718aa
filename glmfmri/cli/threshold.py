"""`glmfmri threshold`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from glmfmri.analyses.threshold.job import threshold_to_folder
from glmfmri.cli.inputs import Out
from glmfmri.cli.report import with_report
from glmfmri.cli.terminal import print_notices, print_table, progress_display
from glmfmri.inference.options import ThresholdOptions
from glmfmri.results.folder import OutputFolder


@with_report
def threshold(
    *maps: Path,
    out: Out,
    no_report: Annotated[bool, Parameter(negative=())] = False,
    options: Annotated[
        ThresholdOptions | None, Parameter(name="*", group="Threshold", consume_multiple=True)
    ] = None,
) -> None:
    """Threshold saved contrasts and list their clusters, without fitting again.

    Permutation tests need the subjects' maps: see `glmfmri group --permutations`.

    Parameters
    ----------
    maps
        Any one map of each contrast, or output folders for all the contrasts in them.
    no_report
        Write no HTML report.
    """
    folder = OutputFolder(out, job="threshold")
    with progress_display() as progress:
        summaries = threshold_to_folder(maps, options or ThresholdOptions(), folder, progress)
    print_notices(dict.fromkeys(text for found in summaries.values() for text in found["notices"]))
    rows = []
    for name, found in summaries.items():
        counts = (found[key] for key in ("tested", "surviving", "clusters"))
        shown = ["" if count is None else f"{count:,}" for count in counts]
        rows.append([name, found["label"], f"{found['cutoff']:.2f}", *shown])
    print_table(["Contrast", "Threshold", "Cutoff z", "Tested", "Surviving", "Clusters"], rows)
    print(f"The maps and cluster tables are in {out}")
