"""Decoding at each lag from the trials' onsets, and across lags."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.decoding.analysis import add_p_values, decode_regions, decode_whole
from glmfmri.decoding.features import Features, make_features
from glmfmri.decoding.folds import Fold
from glmfmri.decoding.labels import crossed
from glmfmri.decoding.nested import Trainer
from glmfmri.decoding.scoring import Scorer, chance_score
from glmfmri.decoding.task import Task
from glmfmri.decoding.trial_lags import Lags
from glmfmri.io.space import Space
from glmfmri.parallel import Progress, map_threads, no_progress

WHOLE = "whole mask"
_PER_PATTERN = ("labels", "runs", "units", "subjects")


def decode_lags(
    data: np.ndarray,
    lags: Lags,
    task: Task,
    space: Space,
    inside: np.ndarray | None,
    regions: Mapping[Any, np.ndarray] | None,
    notices: list[str],
    progress: Progress,
) -> tuple[pd.DataFrame, np.ndarray]:
    """Decode at each lag from the voxels `inside`, and from each region. This adds to `notices`.

    `task` is that of the trials, and `data` has the patterns of all lags. It gives a table with a
    row for each place and lag, and the whole mask's scores (training lags, test lags).

    A permutation moves a trial's label at all lags at once, so its best lag corrects p for all.
    The whole mask's lags are one family, and the lags of all regions another.
    """
    repeated = _repeated(task, lags)
    features = make_features(data, repeated, inside)
    of_whole, of_regions, matrix = [], [], []
    for index, values in enumerate(np.split(features.values, len(lags.seconds))):
        progress("Decoding lags", index, len(lags.seconds))
        whole = decode_whole(replace(features, values=values), task, space, notices, no_progress)
        row = {"region": WHOLE, "voxels": len(features.columns), **whole.measures}
        of_whole.append((pd.DataFrame([row]), np.append(whole.statistic, whole.null)[:, None]))
        if regions is not None:
            of_regions.append(decode_regions(whole, regions, notices, no_progress))
        matrix.append(_at_every_lag(features, task, repeated, index))
    families = [_as_family(places, lags, task) for places in (of_whole, of_regions) if places]
    return pd.concat(families, ignore_index=True), np.array(matrix)


def _repeated(task: Task, lags: Lags) -> Task:
    """The task's patterns once for each lag, in turn. Each run is centred at each lag apart."""
    lag, trial = np.divmod(np.arange(len(lags.seconds) * len(task.rows)), len(task.rows))
    known = {name: getattr(task, name) for name in _PER_PATTERN}
    fields: Any = {name: values[trial] for name, values in known.items() if values is not None}
    if task.covariates is not None:
        fields["covariates"] = replace(task.covariates, design=task.covariates.design[trial])
    rows, strata = lags.rows[:, task.rows].ravel(), crossed(lag, task.strata[trial])
    return replace(task, table=lags.table, rows=rows, strata=strata, **fields)


def _at_every_lag(features: Features, task: Task, repeated: Task, trained: int) -> np.ndarray:
    """(lags,): the held-out score at each lag, of models of the lag with the index `trained`."""
    starts = np.arange(0, len(repeated.rows), len(task.rows))

    def scores(fold: Fold) -> np.ndarray:
        across = Fold(
            fold.name, starts[trained] + fold.train, np.add.outer(starts, fold.test).ravel()
        )
        fit = Trainer(features.values, across, repeated)(repeated.labels[None])
        return fit.scores.reshape(len(starts), 1, len(fold.test), -1)

    held_out = np.concatenate(map_threads(scores, task.folds), axis=2)
    return Scorer(task, task.labels[None], task.tested).with_statistic(held_out)[0][:, 0]


def _as_family(
    by_lag: list[tuple[pd.DataFrame, np.ndarray]], lags: Lags, task: Task
) -> pd.DataFrame:
    """One table from each lag's table of places and statistics (1 + permutations, places)."""
    tables, statistics = zip(*by_lag, strict=True)
    table = pd.concat(tables, keys=lags.seconds, names=["lag", "place"]).reset_index()
    table["region"], table["chance"] = table["region"].astype(str), chance_score(task)
    add_p_values(table, np.hstack(statistics), task.shuffles)
    return table.sort_values(["place", "lag"]).drop(columns="place")
