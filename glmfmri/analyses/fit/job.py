"""Fit a plan and write everything that it gives into one folder."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.analyses.fit.contrasts import Request
from glmfmri.analyses.fit.diagnostics import Keeper, Peaks, describe_checks, volumes_table
from glmfmri.analyses.fit.fit import fit_plan
from glmfmri.analyses.fit.regions import region_effects
from glmfmri.analyses.threshold.apply import write_inference
from glmfmri.errors import NotEstimableError
from glmfmri.glm import Contrast, Fit
from glmfmri.glm.across_runs import check_estimable
from glmfmri.glm.checks.design import check_contrasts
from glmfmri.glm.expressions import Weights
from glmfmri.inference.options import ThresholdOptions
from glmfmri.io.geometry import check_geometry
from glmfmri.io.masks import read_atlas
from glmfmri.io.space import Space
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.folder import OutputFolder, Transaction
from glmfmri.results.maps import contrast_maps, contrast_stem, run_maps, write_maps
from glmfmri.results.names import file_labels
from glmfmri.results.provenance import describe_input
from glmfmri.runs.plan import Plan, describe_plan


@dataclass(frozen=True)
class ContrastSummary:
    label: str
    expression: str
    kind: str
    runs: tuple[int, ...] = ()
    """Numbers of the runs used, from 1."""
    peak_z: float | None = None
    peak_mm: tuple[float, float, float] | None = None
    peak_place: str | None = None
    """The peak's vertex and structure, where the data are not a volume."""
    missing: str | None = None
    """Why there is no z map."""
    inference: dict[str, Any] | None = None
    """What `write_inference` returned."""


@dataclass(frozen=True)
class FitSummary:
    unit: str
    contrasts: dict[str, ContrastSummary]
    notices: tuple[str, ...]
    """All that the user should read, ending with `warnings`."""
    warnings: tuple[str, ...] = ()
    """From the checks."""


def fit_to_folder(
    plan: Plan,
    request: Request,
    folder: OutputFolder,
    *,
    atlas: Path | None = None,
    prefix: str = "",
    run_prefixes: Sequence[str] = (),
    threshold: ThresholdOptions | None = None,
    report: bool = True,
    also: Callable[[Transaction, Fit], Sequence[str]] | None = None,
    progress: Progress = no_progress,
) -> FitSummary:
    """`prefix` starts every file name: folders and entities, ending in `_`.

    `run_prefixes` start the names of each run's own files, in place of `{prefix}run-1_` and so on.
    If a `report` is wanted, a run is read again where that is the only way to a peak's series.
    `also` writes further files from the fit, and returns its notices.
    """
    threshold = threshold or ThresholdOptions()
    check_geometry(plan.space, threshold)
    labels = file_labels([*request.weights, *request.unreadable])
    run_prefixes = run_prefixes or [f"{prefix}run-{k + 1}_" for k in range(len(plan.runs))]
    refused = _refusals(plan, request)
    regions, of_atlas = (None, ()) if atlas is None else read_atlas(atlas, plan.space)
    stems = [contrast_stem(prefix, label, "z") for label in labels.values()]
    folder.check(stem + plan.space.extension for stem in [*stems, f"{prefix}mask"])

    wanted = {name: weights for name, weights in request.weights.items() if name not in refused}
    keeper = Keeper(plan, wanted)
    fit = fit_plan(plan, progress, keeper.keep)
    peaks = Peaks(fit, plan.space, keeper)
    checks = fit.checks.plus(check_contrasts(fit.runs, wanted))
    notices, summaries, tables = [*fit.notices, *of_atlas, *refused.values()], {}, {}
    with folder.transaction() as out:
        for done, (name, weights) in enumerate(request.weights.items()):
            progress("Writing maps", done, len(labels))
            named = partial(ContrastSummary, labels[name], weights.text, weights.kind)
            if name in refused:
                summaries[name] = named(missing="not estimable")
                continue
            contrast = fit.test(weights)
            runs = tuple(index + 1 for index in contrast.runs)
            rows = [dict(zip(weights.columns, row, strict=True)) for row in weights.matrix]
            maps = contrast_maps(contrast, name, labels[name], prefix, Weights=rows, Runs=runs)
            write_maps(out, plan.space, maps)
            inference = None
            if contrast.estimable:
                inference = write_inference(out, contrast, name, labels[name], prefix, threshold)
                notices += [text for text in inference["notices"] if text not in notices]
            summaries[name] = named(runs, **_peak(contrast, plan.space), inference=inference)
            peaks.add(f"{prefix}contrast-{labels[name]}_desc-peak_", name, weights, contrast)
            notices += contrast.notices
            if regions is not None and contrast.estimable:
                tables[name] = _regions_table(fit, weights, contrast, regions)
        for name, (text, reason) in request.unreadable.items():
            summaries[name] = ContrastSummary(labels[name], text, "", missing="not estimable")
            notices.append(reason)
        notices += also(out, fit) if also else ()
        _write_runs(out, fit, plan, keeper, prefix, run_prefixes)
        peaks.write(out, reread=report)
        out.write_json(f"{prefix}checks.json", describe_checks(checks))
        if tables:
            table = pd.concat(tables, names=["contrast"]).reset_index(level="contrast")
            out.write_table(f"{prefix}regions.tsv", table)
        summary = FitSummary(fit.unit, summaries, tuple(notices), checks.warnings)
        out.provenance = describe_plan(plan) | {"atlas": describe_input(atlas)} | asdict(summary)
        out.provenance |= {"prefix": prefix, "run_prefixes": run_prefixes}
        out.provenance["threshold"] = threshold.model_dump(mode="json")
        if fit.ridge is not None:
            out.provenance["ridge"] = {"alphas": fit.ridge.alphas, "prior": fit.ridge.prior}
    return replace(summary, notices=(*summary.notices, *summary.warnings))


def _refusals(plan: Plan, request: Request) -> dict[str, str]:
    """Why each contrast that will get no map cannot be estimated."""
    refused = {}
    for name, weights in request.weights.items():
        try:
            if not (plan.model.ridge and weights.task_only):
                check_estimable(plan.designs, weights)
        except NotEstimableError as error:
            refused[name] = str(error)
    none_left = len(refused) == len(request.weights) and not request.shared
    if refused and (not request.optional or none_left):
        raise NotEstimableError(next(iter(refused.values())))
    return refused


def _peak(contrast: Contrast, space: Space) -> dict[str, Any]:
    if contrast.peak is None:
        return {"missing": "nothing tested" if contrast.estimable else "ridge maps only"}
    return {
        "peak_z": float(contrast.z[contrast.peak]),
        "peak_mm": space.coordinates(contrast.peak),
        "peak_place": None if space.grid else space.place(contrast.peak),
    }


def _regions_table(
    fit: Fit, weights: Weights, contrast: Contrast, regions: np.ndarray
) -> pd.DataFrame:
    effects = {str(index + 1): effect for index, effect in fit.run_effects(weights).items()}
    return region_effects(regions, effects | {"combined": contrast.effect})


def _write_runs(
    out: Transaction, fit: Fit, plan: Plan, keeper: Keeper, prefix: str, run_prefixes: Sequence[str]
) -> None:
    space = plan.space
    out.write_bytes(f"{prefix}mask{space.extension}", space.encode(space.mask_image()))
    for index, (start, run) in enumerate(zip(run_prefixes, fit.runs, strict=True)):
        design = run.design
        out.write_table(f"{start}design.tsv", design.frame)
        sidecar = {
            "Terms": design.terms,
            "Response": design.response.name,
            "Confounds": design.confound_columns,
            "Rank": run.factors.rank,
            "CensoredVolumes": np.flatnonzero(~design.kept),
            "OutlyingVolumes": [] if run.noise is None else run.noise.outliers,
            "FrameTimes": design.frame_times,
        }
        out.write_json(f"{start}design.json", sidecar)
        volumes = volumes_table(run, plan.motion[index])
        out.write_table(f"{start}desc-volumes_timeseries.tsv", volumes)
        out.write_table(f"{start}desc-residuals_spectrum.tsv", keeper.spectra[index])
        write_maps(out, space, run_maps(run, space, start, fit.unit))
