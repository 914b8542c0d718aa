"""Decoding at each lag from the trials' onsets, and across lags."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.decoding.analysis import add_p_values, decode_regions, fit_notices
from glmfmri.decoding.features import make_features
from glmfmri.decoding.folds import Fold
from glmfmri.decoding.labels import crossed
from glmfmri.decoding.nested import Trained, Trainer, null_scores
from glmfmri.decoding.scoring import Scorer, chance_score
from glmfmri.decoding.task import Task
from glmfmri.decoding.trial_lags import Lags
from glmfmri.decoding.validated import Validated
from glmfmri.io.space import Space
from glmfmri.parallel import Progress, map_threads, no_progress

WHOLE = "whole mask"
_PER_PATTERN = ("labels", "runs", "units", "subjects", "covariate_design")


def decode_lags(
    data: np.ndarray,
    lags: Lags,
    task: Task,
    space: Space,
    inside: np.ndarray,
    regions: dict[Any, np.ndarray],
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
    of_whole, of_regions, matrix, count = [], [], [], len(lags.seconds)
    scorer = Scorer(task, task.labels[None], task.tested)
    for index, values in enumerate(np.split(features.values, count)):
        progress("Decoding lags", index, count)
        fits = map_threads(partial(_fit_at_lag, features.values, task, repeated, index), task.folds)
        held_out = np.concatenate([fit.scores for fit in fits], axis=1)[:, None]
        matrix.append(scorer.with_statistic(held_out)[0][:, 0])
        trained = tuple(replace(fit, scores=fit.scores[[index]]) for fit in fits)
        at_lag = replace(features, values=values)
        whole = Validated(task, at_lag, space, trained, null_scores(values, task))
        notices += fit_notices(whole)
        row = {"region": WHOLE, "voxels": len(features.columns), **whole.measures}
        of_whole.append((pd.DataFrame([row]), whole.statistics))
        if regions:
            of_regions.append(decode_regions(whole, regions, notices, no_progress))
    families = [_as_family(places, lags, task) for places in (of_whole, of_regions) if places]
    return pd.concat(families, ignore_index=True), np.array(matrix)


def _repeated(task: Task, lags: Lags) -> Task:
    """The task's patterns once for each lag, in turn. Each run is centred at each lag apart."""
    lag, trial = np.divmod(np.arange(len(lags.seconds) * len(task.rows)), len(task.rows))
    known = {name: getattr(task, name) for name in _PER_PATTERN}
    fields: Any = {name: values[trial] for name, values in known.items() if values is not None}
    rows, strata = lags.rows[:, task.rows].ravel(), crossed(lag, task.strata[trial])
    return replace(task, table=lags.table, rows=rows, strata=strata, **fields)


def _fit_at_lag(values: np.ndarray, task: Task, repeated: Task, lag: int, fold: Fold) -> Trained:
    """A fold's model of the lag with the index `lag`, tested at every lag.

    Its scores are (lags, test patterns, outputs), so one fit serves both by lag and across lags.
    """
    starts = np.arange(0, len(repeated.rows), len(task.rows))
    across = Fold(fold.name, starts[lag] + fold.train, np.add.outer(starts, fold.test).ravel())
    fit = Trainer(values, across, repeated)(repeated.labels[None])
    return replace(fit, scores=fit.scores.reshape(len(starts), len(fold.test), -1))


def _as_family(
    by_lag: list[tuple[pd.DataFrame, np.ndarray]], lags: Lags, task: Task
) -> pd.DataFrame:
    """One table from each lag's table of places and statistics (1 + permutations, places)."""
    tables, statistics = zip(*by_lag, strict=True)
    table = pd.concat(tables, keys=lags.seconds, names=["lag", "place"]).reset_index()
    table["region"], table["chance"] = table["region"].astype(str), chance_score(task)
    add_p_values(table, np.hstack(statistics), task.shuffles)
    return table.sort_values(["place", "lag"]).drop(columns="place")
