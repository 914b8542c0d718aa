"""Fit a plan and write everything that it gives into one folder."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.errors import NotEstimableError
from glmfmri.glm import Contrast, Fit
from glmfmri.glm.across_runs import check_estimable
from glmfmri.glm.expressions import Weights
from glmfmri.io.folder import OutputFolder, Transaction
from glmfmri.io.masks import read_atlas
from glmfmri.io.names import file_labels
from glmfmri.io.space import Space
from glmfmri.parallel import Progress, no_progress
from glmfmri.workflows.contrasts import Request
from glmfmri.workflows.first_level import Plan, fit_plan
from glmfmri.workflows.maps import contrast_maps, contrast_stem, run_maps, write_maps
from glmfmri.workflows.provenance import describe_input, describe_plan
from glmfmri.workflows.regions import region_effects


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


@dataclass(frozen=True)
class FitSummary:
    unit: str
    contrasts: dict[str, ContrastSummary]
    notices: tuple[str, ...]


def fit_to_folder(
    plan: Plan,
    request: Request,
    folder: OutputFolder,
    *,
    atlas: Path | None = None,
    prefix: str = "",
    run_prefixes: Sequence[str] = (),
    progress: Progress = no_progress,
) -> FitSummary:
    """`prefix` starts every file name: folders and entities, ending in `_`.

    `run_prefixes` start the names of each run's own files, in place of `{prefix}run-1_` and so on.
    """
    labels = file_labels([*request.weights, *request.unreadable])
    run_prefixes = run_prefixes or [f"{prefix}run-{k + 1}_" for k in range(len(plan.runs))]
    refused = _refusals(plan, request)
    regions, of_atlas = (None, ()) if atlas is None else read_atlas(atlas, plan.space)
    stems = [contrast_stem(prefix, label, "z") for label in labels.values()]
    folder.check(stem + plan.space.extension for stem in [*stems, f"{prefix}mask"])

    fit = fit_plan(plan, progress)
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
            summaries[name] = named(runs, **_peak(contrast, plan.space))
            notices += contrast.notices
            if regions is not None and contrast.estimable:
                tables[name] = _regions_table(fit, weights, contrast, regions)
        for name, (text, reason) in request.unreadable.items():
            summaries[name] = ContrastSummary(labels[name], text, "", missing="not estimable")
            notices.append(reason)
        _write_runs(out, fit, plan.space, prefix, run_prefixes)
        if tables:
            table = pd.concat(tables, names=["contrast"]).reset_index(level="contrast")
            out.write_table(f"{prefix}regions.tsv", table)
        summary = FitSummary(fit.unit, summaries, tuple(notices))
        out.provenance = describe_plan(plan) | {"atlas": describe_input(atlas)} | asdict(summary)
        out.provenance |= {"prefix": prefix, "run_prefixes": run_prefixes}
        if fit.ridge is not None:
            out.provenance["ridge"] = {"alphas": fit.ridge.alphas, "prior": fit.ridge.prior}
    return summary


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
    out: Transaction, fit: Fit, space: Space, prefix: str, run_prefixes: Sequence[str]
) -> None:
    out.write_bytes(f"{prefix}mask{space.extension}", space.encode(space.mask_image()))
    for start, run in zip(run_prefixes, fit.runs, strict=True):
        design = run.design
        out.write_table(f"{start}design.tsv", design.frame)
        sidecar = {
            "Terms": design.terms,
            "Confounds": design.confound_columns,
            "Rank": run.factors.rank,
            "CensoredVolumes": np.flatnonzero(~design.kept),
            "OutlyingVolumes": [] if run.noise is None else run.noise.outliers,
            "FrameTimes": design.frame_times,
        }
        out.write_json(f"{start}design.json", sidecar)
        write_maps(out, space, run_maps(run, space, start, fit.unit))
