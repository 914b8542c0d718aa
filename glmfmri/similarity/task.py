"""What a similarity analysis is to measure, checked before any pattern is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from glmfmri.decoding.orders import shared_orders
from glmfmri.design import cells
from glmfmri.errors import DesignError, InputError, listing, suggestion
from glmfmri.notices import Notice
from glmfmri.similarity.compare import Comparer
from glmfmri.similarity.distances import SPLITS, Pairs
from glmfmri.similarity.model_tables import from_column, read_matrix
from glmfmri.similarity.options import RsaSettings

MOST_CONDITIONS = 2000
_MOST_IMBALANCE = 1.1
_LEAST_TREND = 0.1  # in a dozen voxels, a weaker one moves a score by under 1% of its SD
_KIND = "patterns"
_CORRECTED = Notice(
    "scores_corrected",
    "A model follows the conditions' unequal numbers of trials. So that noise does not favour it, "
    "that part of each model was scored on distances between halves of the runs.",
)
FROM_A_TABLE = "from "
"""How the meaning of a model starts, unless it is an events column."""
_ORDER_SHARED = Notice(
    "order_confounded",
    "Runs share one order of trials. Whatever follows a trial's place in the run, such as "
    "habituation or carry-over, then repeats across runs and counts as a distance between "
    "conditions. Only runs in other orders can rule that out.",
    "warning",
)


@dataclass(frozen=True, eq=False, repr=False)
class RsaTask:
    """The conditions, their pairs and the models' predictions for them."""

    options: RsaSettings
    conditions: list[str]
    rows: np.ndarray
    """Those of the table that are used."""
    pairs: Pairs
    models: np.ndarray
    """(models, pairs)."""
    meanings: dict[str, str]
    """By name, what each model predicts, in words."""
    compared: np.ndarray
    """(pairs,) True for those that have a distance, and a prediction from every model."""
    noise_trends: np.ndarray
    """(2, pairs): the size and the skew of their noise, as far as the numbers of trials tell. It
    has no rows where noise cannot bias a score."""
    gaps: dict[str, str]
    """The conditions that the options name and the patterns lack, with the error for each."""
    notices: tuple[str, ...]

    def score(self, distances: np.ndarray) -> np.ndarray:
        """The mean distance and each model's score, (sets, 1 + models).

        The `distances` are (1 + splits, sets, pairs).
        """
        mean = distances[0][:, self.pairs.is_measured].mean(axis=1, keepdims=True)
        if not self.meanings:
            return mean
        comparer, weights = self._comparison
        return np.hstack([mean, sum(map(np.matmul, map(comparer.directions, distances), weights))])

    @cached_property
    def coarse(self) -> np.ndarray:
        """The indices of the models whose scores have too few values for a t test over a map."""
        return np.flatnonzero(self._comparison[0].is_coarse(self.models) if self.meanings else [])

    def unranked_score(self, distances: np.ndarray) -> np.ndarray:
        """(sets, coarse models): as `score`, by Pearson's correlation with each model's ranks."""
        comparer, weights = self._comparison
        of_ranks = weights[..., self.coarse]
        scores = sum(map(np.matmul, map(comparer.unranked, distances), of_ranks))
        return scores / np.linalg.norm(of_ranks.sum(axis=0), axis=0)

    @cached_property
    def _comparison(self) -> tuple[Comparer, np.ndarray]:
        comparer = Comparer(self.options.compare, self.compared)
        return comparer, comparer.weights(self.models, self.noise_trends, self.pairs.splits)


def make_task(
    table: pd.DataFrame, options: RsaSettings, sources: Mapping[str, Any], may_lack: bool = False
) -> RsaTask:
    """Join the models to the table's conditions. `sources` has each one's table, file or column.

    `may_lack` turns unknown conditions into `gaps`, as one subject of a study may lack some.
    """
    labels, runs = (
        cells.labels(table.iloc[:, cells.require_column(table, _KIND, name)])
        for name in (options.target, "run")
    )
    is_used = (labels != "") & (runs != "")
    if (usable := cells.find_column(table, _KIND, "usable")) is not None:
        is_used &= cells.numbers(table, _KIND, usable) != 0
    known, gaps = cells.in_natural_order(set(labels) - {""}), dict[str, str]()
    conditions = _chosen(known, options.conditions, gaps)
    is_used &= np.isin(labels, conditions)
    conditions, notices = _repeated(conditions, labels[is_used], runs[is_used])
    in_run = runs == np.array(cells.in_natural_order(set(runs[is_used])), object)[:, None, None]
    member = in_run & (labels == np.array(conditions, object)[:, None]) & is_used
    rows = np.flatnonzero(member.any(axis=(0, 1)))
    pairs = Pairs(member[..., rows], options.distance)
    if not pairs.is_measured.any():
        raise DesignError(
            "No two conditions occur together in two runs, which a crossnobis distance needs. Use "
            "the distance 'correlation', which compares patterns of different runs."
        )

    models, meanings = np.empty((len(sources), len(pairs.is_measured))), {}
    for row, (name, source) in zip(models, sources.items(), strict=True):
        if isinstance(source, str):
            matrix, meanings[name] = from_column(source, table, labels, conditions)
        else:
            matrix = read_matrix(name, source)
            meanings[name] = FROM_A_TABLE + (source.name if isinstance(source, Path) else "a table")
            gaps |= _unknown_names(name, list(matrix.index), conditions, known)
        row[:] = matrix.loc[conditions, conditions].to_numpy()[pairs.ends]
    if gaps and not may_lack:
        raise InputError(next(iter(gaps.values())))
    compared = pairs.is_measured & np.isfinite(models).all(axis=0)
    _check_models(models[:, compared], list(sources), options.compare)
    notices += _of_pairs(pairs.is_measured, compared)
    if options.distance == "correlation" and sources:
        _require_equal_trials(table.iloc[rows], labels[rows])
    # Regression is linear in the distances, and the distances of two runs have no skew.
    may_be_biased = options.distance == "crossnobis" and options.compare != "regression"
    may_be_biased &= len(member) > 2
    trends = np.empty((0, len(compared)))
    if may_be_biased:
        trends = _noise_trends(pairs, _trials(table.iloc[rows]).to_numpy())
    if _follows_trial_counts(models[:, compared], trends[:, compared]):
        pairs = replace(pairs, splits=SPLITS)
        notices.append(_CORRECTED)
    if shared_orders(table.assign(condition=labels, run=runs), "condition", ["run"], rows):
        notices.append(_ORDER_SHARED)
    of_models = models, meanings, compared, trends
    return RsaTask(options, conditions, rows, pairs, *of_models, gaps, tuple(notices))


def _chosen(known: list[str], wanted: Sequence[str], gaps: dict[str, str]) -> list[str]:
    chosen = [] if wanted else known
    for pattern in wanted:
        if not (matches := cells.matching(cells.label(pattern), known)):
            gaps[pattern] = f"There is no condition {pattern!r}. {suggestion(pattern, known)}"
        chosen += [name for name in matches if name not in chosen]
    if gaps and len(chosen) < 2:
        raise InputError(next(iter(gaps.values())))
    return chosen


def _repeated(
    conditions: list[str], labels: np.ndarray, runs: np.ndarray
) -> tuple[list[str], list[Notice]]:
    """The conditions that have patterns in two runs or more."""
    if len(set(runs)) < 2:
        raise DesignError(
            "Distances are measured across runs, and the patterns come from fewer than two. Give "
            "at least two runs."
        )
    counts = pd.Series(runs).groupby(labels).nunique()
    once = [name for name in conditions if counts.get(name, 0) < 2]
    kept = [name for name in conditions if name not in once]
    if not 2 <= len(kept) <= MOST_CONDITIONS:
        raise DesignError(
            f"Distances need from 2 to {MOST_CONDITIONS:,} conditions that occur in two runs or "
            f"more, and there are {len(kept):,}. Name the conditions' column with the option "
            "target, or choose among them with the option conditions."
        )
    text = f"Left out, as they have usable patterns in fewer than two runs: {listing(once)}."
    return kept, [Notice("conditions_left_out", text)] if once else []


def _unknown_names(
    model: str, named: list[str], conditions: list[str], known: list[str]
) -> dict[str, str]:
    """The error for each of a model's names that no pattern has. It raises if it lacks some."""
    unknown = {
        name: f"The model {model!r} names {name!r}, which no pattern has. {suggestion(name, known)}"
        for name in named
        if name not in known
    }
    lacking = [name for name in conditions if name not in named]
    if unknown and lacking:
        raise InputError(next(iter(unknown.values())))
    if lacking:
        raise InputError(
            f"The model {model!r} lacks the conditions {listing(lacking)}. Add them to it, or "
            "choose the others with the option conditions."
        )
    return unknown


def _check_models(models: np.ndarray, names: list[str], compare: str) -> None:
    """`models` is (models, the pairs that are compared)."""
    if names and (count := models.shape[1]) < 3:
        raise DesignError(
            f"Models need at least 3 pairs of conditions to be compared on, and there are {count}. "
            "Give more conditions, or no models, to get the distances alone."
        )
    for name, row in zip(names, models, strict=True):
        if not (row.any() if compare == "whitened-cosine" else np.ptp(row)):
            raise DesignError(
                f"The model {name!r} predicts {row[0]:g} for every pair, so it cannot be compared "
                "with the distances. Correct it, or leave it out."
            )
    if names and compare == "regression":
        centred = models - models.mean(axis=1, keepdims=True)
        if np.linalg.matrix_rank(centred / centred.std(axis=1)[:, None], 1e-6) < len(names):
            raise DesignError(
                f"Among the models {listing(names)}, one follows from the others and a constant, "
                "so regression cannot tell them apart. Leave one out, or compare by spearman."
            )


def _trials(table: pd.DataFrame) -> pd.Series:
    """How many trials each pattern rests on."""
    column = cells.find_column(table, _KIND, "n_trials")
    return pd.Series(np.ones(len(table)) if column is None else cells.numbers(table, _KIND, column))


def _require_equal_trials(table: pd.DataFrame, labels: np.ndarray) -> None:
    """Noise alone would give correlation distances a geometry, which any like model would fit."""
    trials = _trials(table).groupby(labels).mean()
    if trials.max() > _MOST_IMBALANCE * trials.min():
        raise DesignError(
            f"Patterns of {trials.idxmax()!r} rest on {trials.max():.3g} trials and those of "
            f"{trials.idxmin()!r} on {trials.min():.3g}, which biases their correlations. Use "
            "the distance crossnobis, or estimate a pattern for each trial."
        )


def _noise_trends(pairs: Pairs, trials: np.ndarray) -> np.ndarray:
    """(2, pairs): each difference's log variance, and its null distance's skew but for a factor.

    `trials` has the number in each pattern. The skew grows with the runs that have the pair: for
    weights w, it is Σ wₗwₘwₙ / (Σ wₘwₙ)^1.5 over different runs. Unmeasured pairs are NaN.
    """
    first, second = ((pairs.member @ trials)[:, end] for end in pairs.ends)
    weights = np.where(pairs.is_measured, first * second / np.maximum(first + second, 1), np.nan)
    total, squares, cubes = ((weights**power).sum(axis=0) for power in (1, 2, 3))
    skew = (total**3 - 3 * total * squares + 2 * cubes) / (total**2 - squares) ** 1.5
    return np.array([-np.log(total), skew])


def _follows_trial_counts(models: np.ndarray, trends: np.ndarray) -> bool:
    """Whether noise would favour or hinder any of `models` (models, compared pairs) noticeably."""
    ranks = rankdata(models, axis=1) - (models.shape[1] + 1) / 2
    return bool((np.abs(trends @ ranks.T) > _LEAST_TREND * np.linalg.norm(ranks, axis=1)).any())


def _of_pairs(measured: np.ndarray, compared: np.ndarray) -> list[Notice]:
    notices = []
    if lost := int((~measured).sum()):
        text = (
            f"{lost:,} of {len(measured):,} pairs share fewer than two runs, and have no distance."
        )
        notices.append(Notice("pairs_not_measured", text))
    if blank := int((measured & ~compared).sum()):
        text = f"{blank:,} pairs have no value in some model, and are left out of every comparison."
        notices.append(Notice("pairs_not_compared", text))
    return notices
