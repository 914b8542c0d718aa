"""Decode from all the voxels, or from each of some regions."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.decoding.features import Features
from glmfmri.decoding.nested import batch_size, cross_validate, null_scores
from glmfmri.decoding.shuffles import Shuffles
from glmfmri.decoding.task import Task
from glmfmri.decoding.validated import Validated
from glmfmri.errors import InputError, listing
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress

_BATCH_VALUES = 2_000_000  # of the patterns of the regions that are fitted together


def decode_whole(
    features: Features, task: Task, space: Space, progress: Progress = no_progress
) -> Validated:
    """Cross-validate on all the features, and again for each permutation."""
    trained = tuple(cross_validate(features.values, task, progress))
    return Validated(task, features, space, trained, null_scores(features.values, task, progress))


def fit_notices(whole: Validated) -> Iterator[Notice]:
    """What is to be said of the folds' fits."""
    task, trained, features = whole.task, whole.trained, whole.features
    if count := sum(fit.untuned for fit in trained):
        unit = "runs" if task.subjects is None else "subjects"
        text = (
            f"In {count} of {len(trained)} folds the training {unit} were too few to choose "
            "the penalty by nested validation, so a moderate one was used. Probabilities are "
            "then not calibrated, and predictions may favour a large class."
        )
        yield Notice("default_penalty", text)
    if count := sum(not fit.converged.all() for fit in trained):
        text = f"In {count} of {len(trained)} folds the fit did not converge. Raise alpha."
        yield Notice("not_converged", text, "warning")
    if (task.options.select or 0) >= len(features.columns):
        text = f"There are only {len(features.columns):,} voxels, so all were selected."
        yield Notice("all_selected", text)


def decode_regions(
    whole: Validated, regions: Mapping[Any, np.ndarray], notices: list[str], progress: Progress
) -> tuple[pd.DataFrame, np.ndarray]:
    """Repeat the analysis of the `whole` in each region, which is a name and columns of the space.

    It gives a table with a row for each region, and their statistics (1 + permutations, regions),
    and adds to `notices`. Regions may overlap. They share their permutations, so the best region of
    each permutation corrects p for them all.
    """
    shuffles, chance, names = whole.task.shuffles, whole.chance, pd.Index([*regions], name="region")
    rows, unconverged = {}, []
    statistics = np.full((1 + shuffles.count, len(names)), np.nan)
    for name, region in _validate_regions(whole, regions, progress):
        if not all(fit.converged.all() for fit in region.trained):
            unconverged.append(name)
        rows[name] = {"voxels": len(region.features.columns), **region.measures, "chance": chance}
        statistics[:, [names.get_loc(name)]] = region.statistics
    if not rows:
        raise InputError("No region has a usable voxel. Check that the regions overlap the mask.")
    table = pd.DataFrame([rows.get(name, {"voxels": 0}) for name in regions], names)
    is_decoded = table["voxels"].to_numpy() > 0
    add_p_values(table, statistics, shuffles)
    if unconverged:
        text = f"Fits did not converge in the regions {listing(unconverged)}. Raise alpha."
        notices.append(Notice("regions_not_converged", text, "warning"))
    if not is_decoded.all():
        text = f"Regions with no usable voxel have no result: {listing(names[~is_decoded])}."
        notices.append(Notice("empty_regions", text))
    return table.reset_index(), statistics


def add_p_values(table: pd.DataFrame, statistics: np.ndarray, shuffles: Shuffles) -> None:
    """Give a family of places p and p_fwe, from their `statistics` (1 + permutations, places)."""
    if shuffles.count:
        is_decoded = table["voxels"].to_numpy() > 0
        observed, null = statistics[0, is_decoded], statistics[1:, is_decoded]
        table.loc[is_decoded, "p"] = [*map(float, map(shuffles.p_value, observed, null.T))]
        table.loc[is_decoded, "p_fwe"] = shuffles.family_p(observed, null.max(axis=1))


def _validate_regions(
    whole: Validated, regions: Mapping[Any, np.ndarray], progress: Progress
) -> Iterator[tuple[Any, Validated]]:
    """Each region that has a usable voxel. Small ones are fitted many at a time."""
    task, features = whole.task, whole.features
    number = np.full(features.n_columns, -1)
    number[features.columns] = np.arange(len(features.columns))
    usable = {name: number[columns][number[columns] >= 0] for name, columns in regions.items()}
    sizes, done = {name: len(kept) for name, kept in usable.items() if len(kept)}, 0
    for names in _batches(sizes, task):
        parts = [features.subset(usable[name]) for name in names]
        # Columns of zeros fill out the smaller regions, and change no fit.
        values = np.zeros((len(task.rows), len(names), sizes[names[-1]]), parts[0].values.dtype)
        for index, part in enumerate(parts):
            values[:, index, : len(part.columns)] = part.values
        fits = cross_validate(values.reshape(len(values), -1), task, regions=len(names))
        for index, (name, part) in enumerate(zip(names, parts, strict=True)):
            trained, done = tuple(fit.only(index) for fit in fits), done + 1
            yield name, Validated(task, part, whole.space, trained, null_scores(part.values, task))
            progress("Decoding regions", done, len(sizes))


def _batches(sizes: Mapping[Any, int], task: Task) -> Iterator[list[Any]]:
    """The names of regions, in groups of about one size."""
    batch: list[Any] = []
    for name in sorted(sizes, key=sizes.__getitem__):
        values = (len(batch) + 1) * sizes[name] * len(task.rows)
        if batch and (len(batch) == batch_size(task) or values > _BATCH_VALUES):
            yield batch
            batch = []
        batch.append(name)
    if batch:
        yield batch
