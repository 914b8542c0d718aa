"""`glmfmri fit`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from time import monotonic
from typing import Annotated

from cyclopts import Parameter

from glmfmri.analyses.fit.contrasts import name_contrasts
from glmfmri.analyses.fit.job import ContrastSummary, fit_to_folder
from glmfmri.cli.inputs import Inputs, Out
from glmfmri.cli.report import with_report
from glmfmri.cli.terminal import print_lines, print_notices, print_table, progress_display
from glmfmri.inference.options import ThresholdOptions
from glmfmri.results.folder import OutputFolder
from glmfmri.runs.model import Model
from glmfmri.runs.plan import make_plan
from glmfmri.runs.run import open_runs


@with_report
def fit(
    *bold: Path,
    inputs: Inputs,
    out: Out,
    contrast: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    atlas: Path | None = None,
    no_report: Annotated[bool, Parameter(negative=())] = False,
    model: Annotated[
        Model | None, Parameter(name="*", group="Model", consume_multiple=True)
    ] = None,
    thresholds: Annotated[
        ThresholdOptions | None, Parameter(name="*", group="Threshold", consume_multiple=True)
    ] = None,
) -> None:
    """Fit a GLM to BOLD runs and write contrast maps.

    Parameters
    ----------
    bold
        The runs of one subject: 4-D images, or folders of 3-D volumes.
    contrast
        NAME=EXPRESSION, as in 'faces=face - house'; repeat it for more. By default each
        condition is tested against baseline.
    atlas
        A label image. Each region's mean effects are written as a table.
    no_report
        Write no HTML report.
    """
    started = monotonic()
    model, folder = model or Model(), OutputFolder(out, job="fit")
    with progress_display() as progress:
        runs = open_runs(inputs.runs(bold), model)
        contrasts = name_contrasts(contrast or (), [run.design for run in runs])
        folder.check()
        plan = make_plan(runs, inputs.mask, model)
        print_notices(plan.notices)
        result = fit_to_folder(
            plan,
            contrasts,
            folder,
            atlas=atlas,
            threshold=thresholds,
            report=not no_report,
            progress=progress,
        )
    print_notices(result.notices[len(plan.notices) : len(result.notices) - len(result.warnings)])
    print(
        f"Fitted {len(runs)} {'run' if len(runs) == 1 else 'runs'} and {plan.space.n_columns:,} "
        f"{plan.space.noun} in {monotonic() - started:.1f} s. Noise model: {model.noise}. "
        f"Effects are in {result.unit}."
    )
    print_contrasts(result.contrasts, len(runs))
    print_warnings(result.warnings)
    print(f"The maps are in {out}")


def print_warnings(messages: Iterable[str]) -> None:
    print_lines((f"Warning: {message}" for message in messages), to_stderr=True)


def print_contrasts(contrasts: Mapping[str, ContrastSummary], runs: int) -> None:
    rows = []
    for name, found in contrasts.items():
        peak = found.missing or f"{found.peak_z:.2f}"
        where = found.peak_place or ", ".join(f"{mm:.0f}" for mm in found.peak_mm or ())
        rows.append(
            [name, found.kind, f"{len(found.runs)} of {runs}", peak, where, _surviving(found)]
        )
    at = "At" if any(found.peak_place for found in contrasts.values()) else "At x, y, z (mm)"
    print_table(["Contrast", "Test", "Runs", "Peak z", at, "Surviving"], rows)


def _surviving(found: ContrastSummary) -> str:
    return (
        f"{found.inference['surviving']:,} at {found.inference['label']}" if found.inference else ""
    )
