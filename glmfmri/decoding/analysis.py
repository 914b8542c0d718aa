"""Decode from all the voxels, or from each region of an atlas."""

from dataclasses import replace

import numpy as np
import pandas as pd

from glmfmri.decoding.features import Features
from glmfmri.decoding.nested import Trained, cross_validate, null_scores
from glmfmri.decoding.result import DecodingResult
from glmfmri.decoding.task import Task
from glmfmri.errors import InputError, listing
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress


def run_decoding(
    features: Features, task: Task, space: Space, progress: Progress = no_progress
) -> DecodingResult:
    trained = tuple(cross_validate(features.values, task, progress))
    null = null_scores(features.values, task, progress) if task.shuffles.count else np.empty(0)
    notices = (*task.notices, *features.notices, *_fit_notices(trained, features, task))
    return DecodingResult(task, features, trained, null, space, notices)


def _fit_notices(trained: tuple[Trained, ...], features: Features, task: Task) -> list[str]:
    notices: list[str] = []
    unit = "runs" if task.subjects is None else "subjects"
    if count := sum(fit.untuned for fit in trained):
        notices.append(
            Notice(
                "default_penalty",
                f"In {count} of {len(trained)} folds the training {unit} were too few to choose "
                "the penalty by nested validation, so a moderate one was used. Probabilities are "
                "then not calibrated, and predictions may favour a large class.",
            )
        )
    if count := sum(not fit.converged.all() for fit in trained):
        notices.append(
            Notice(
                "not_converged",
                f"In {count} of {len(trained)} folds the fit did not converge. Raise alpha.",
                "warning",
            )
        )
    if (task.options.select or 0) >= len(features.columns):
        notices.append(
            Notice(
                "all_selected",
                f"There are only {len(features.columns):,} voxels, so all were selected.",
            )
        )
    return notices


def with_regions(
    whole: DecodingResult, labels: np.ndarray, progress: Progress = no_progress
) -> DecodingResult:
    """`whole`, with the same analysis of each region. `labels` is (columns,), with 0 for none.

    Regions share their permutations, so the best region of each one corrects p for them all.
    """
    features, task = whole.features, whole.task
    names, of_voxel = np.unique(labels[labels != 0]), labels[features.columns]
    results, unconverged = {}, []
    for done, name in enumerate(names):
        progress("Decoding regions", done, len(names))
        if (inside := of_voxel == name).any():
            result = run_decoding(features.subset(inside), task, whole.space)
            if not all(fit.converged.all() for fit in result.trained):
                unconverged.append(name)
            row = {"voxels": inside.sum(), **result.measures, "chance": whole.chance}
            results[name] = row, result.statistic, result.null
    if not results:
        raise InputError(
            "No region of the atlas has a usable voxel. Check that it overlaps the mask."
        )
    rows, scores, nulls = zip(*results.values(), strict=True)
    table = pd.DataFrame(rows, pd.Index(list(results), name="region"))
    if task.shuffles.count:
        table["p"] = [float(task.shuffles.p_value(*one)) for one in zip(scores, nulls, strict=True)]
        table["p_fwe"] = task.shuffles.family_p(scores, np.max(nulls, axis=0))
    table = table.reindex(pd.Index(names, name="region")).fillna({"voxels": 0})
    notices = whole.notices
    if unconverged:
        notices += (
            Notice(
                "regions_not_converged",
                f"Fits did not converge in the regions {listing(unconverged)}. Raise alpha.",
                "warning",
            ),
        )
    if empty := [name for name in names if name not in results]:
        notices += (
            Notice(
                "empty_regions", f"Regions with no usable voxel have no result: {listing(empty)}."
            ),
        )
    statistics = np.full((1 + task.shuffles.count, len(names)), np.nan)
    statistics[:, np.isin(names, list(results))] = np.vstack([scores, np.transpose(nulls)])
    regions = table.astype({"voxels": int}).reset_index()
    return replace(whole, regions=regions, region_statistics=statistics, notices=notices)
