"""Decoding at each lag from the trials' onsets, and across lags."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.decoding.features import make_features
from glmfmri.decoding.folds import Fold
from glmfmri.decoding.labels import crossed
from glmfmri.decoding.nested import Trained, Trainer, null_scores
from glmfmri.decoding.places import PlaceDecoder
from glmfmri.decoding.scoring import Scorer, chance_score
from glmfmri.decoding.task import Task
from glmfmri.decoding.trial_lags import Lags
from glmfmri.decoding.validated import Validated
from glmfmri.parallel import map_threads, no_progress

_PER_PATTERN = ("labels", "runs", "units", "subjects", "covariate_design")


def decode_lags(
    data: np.ndarray, lags: Lags, inside: np.ndarray, places: PlaceDecoder
) -> tuple[pd.DataFrame, np.ndarray]:
    """Decode at each lag from the voxels `inside`, and from each region of the `places`.

    Their task is that of the trials, and `data` has the patterns of all lags. It gives a table with
    a row for each place and lag, and the whole mask's scores (training lags, test lags).

    A permutation moves a trial's label at all lags at once, so its best lag corrects p for all.
    The whole mask's lags are one family, and the lags of all regions another.
    """
    task, repeated, count = places.task, _repeated(places.task, lags), len(lags.seconds)
    features, scored, matrix = make_features(data, repeated, inside), [], []
    scorer = Scorer(task, task.labels[None], task.tested)
    for index, values in enumerate(np.split(features.values, count)):
        places.progress("Decoding lags", index, count)
        fits = map_threads(partial(_fit_at_lag, features.values, task, repeated, index), task.folds)
        held_out = np.concatenate([fit.scores for fit in fits], axis=1)[:, None]
        matrix.append(scorer.with_statistic(held_out)[0][:, 0])
        trained = [fit._replace(scores=fit.scores[[index]]) for fit in fits]
        at_lag = replace(features, values=values)
        whole = Validated(task, at_lag, trained, null_scores(values, task))
        scored.append(replace(places, progress=no_progress).scores(whole))
    tables, statistics = zip(*scored, strict=True)
    table = pd.concat(tables, keys=lags.seconds, names=["lag", "place"]).reset_index()
    table["region"], table["chance"] = table["region"].astype(str), chance_score(task)
    families = table.groupby(table["place"] > 0)
    tested = [places.tested(rows, np.hstack(statistics)[:, rows.index]) for _, rows in families]
    table = pd.concat(tested).sort_values(["place", "lag"], ignore_index=True)
    return table.drop(columns="place"), np.array(matrix)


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
    return fit._replace(scores=fit.scores.reshape(len(starts), len(fold.test), -1))
