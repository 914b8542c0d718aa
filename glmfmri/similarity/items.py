"""The similarity of an item's patterns in two phases, less that of different items.

A pair is one item's trial in the first phase and its trial in the second, with the standardised
patterns xₚ and yₚ. A cell holds the pairs that share their two runs and their categories. With M
the matrix that removes the cells' means and any covariates, the effect is

    Σₚ (Mx)ₚ·yₚ / Σₚ Mₚₚ.

Without covariates that is the mean correlation of the same item less that of different items of a
cell. Whatever part of the first patterns follows a covariate adds nothing to it, however the
second phase is ordered. Noise of different runs is independent, so it adds nothing either.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

_LEAST_VOXELS = 3
_LEAST_DOF = 0.999
_NEIGHBOURS = (-2, -1, 1, 2)
_RELATED_PLACES = 0.5  # a rank correlation
_UNLIKELY_Z = 2.5  # a few items reach that correlation by chance
_KEPT_NEIGHBOURS = 0.25  # a share of the pairs, beyond chance


@dataclass(frozen=True, eq=False)
class ItemPairs:
    """Weights on the correlations between the first phase's patterns and the second's."""

    first: np.ndarray
    second: np.ndarray
    """Positions in the table of the patterns that are in some pair."""
    counts: dict[str, int]
    """For each set of pairs that can be compared, how many it has."""
    weights: np.ndarray
    """(sets, 2, first, second): those that give the same items' mean, and those of the effect."""
    follows_order: bool
    """Whether the second phase's order is like the first's."""
    categories: np.ndarray
    """(categories, first) of 0 and 1. It has no rows unless `follows_order`."""

    @classmethod
    def of(
        cls, trials: pd.DataFrame, pairs: pd.DataFrame, sets: dict[str, np.ndarray]
    ) -> "ItemPairs":
        """Prepare the comparison of each of the `sets`, which mark pairs.

        `trials` has a row for each pattern, with run, onset, item, category and level. `pairs` has
        the positions in it of each pair's `first` and `second` pattern, its `item` and `cell`.
        """
        (first, of_first), (second, of_second) = (
            np.unique(pairs[phase], return_inverse=True) for phase in ("first", "second")
        )
        covariates, follows_order = _order_covariates(trials, pairs)
        picks_first, picks_second = np.eye(len(first))[of_first], np.eye(len(second))[of_second]
        cells = pairs["cell"].to_numpy()
        left, covariates = (
            values - pd.DataFrame(values).groupby(cells).transform("mean").to_numpy()
            for values in (picks_first, covariates)
        )
        left -= covariates @ np.linalg.lstsq(covariates, left, rcond=1e-8)[0]
        items = pd.factorize(trials["item"])[0]
        is_same, has_others = items[first, None] == items[second], pairs["cell"].duplicated(False)
        counts, weights = {}, []
        for name, members in sets.items():
            used = members & has_others.to_numpy()
            same, effect = (side[used].T @ picks_second[used] for side in (picks_first, left))
            if (dof := effect[is_same].sum()) > _LEAST_DOF:
                counts[name] = int(used.sum())
                weights.append([same / used.sum(), effect / dof])
        categories = pd.get_dummies(trials["category"].iloc[first]).to_numpy(float).T
        categories = categories if follows_order else categories[:0]
        return cls(first, second, counts, np.array(weights), follows_order, categories)

    def measure(self, values: np.ndarray) -> tuple[np.ndarray, int]:
        """(sets, 2): the same items' mean correlation and the effect; and the voxels that served.

        `values` is (the table's patterns, a region's voxels).
        """
        patterns = values[np.concatenate([self.first, self.second])].astype(np.float64)
        patterns = patterns[:, np.isfinite(patterns).all(axis=0)]
        if (voxels := patterns.shape[1]) < _LEAST_VOXELS + len(self.categories):
            return np.full(self.weights.shape[:2], np.nan), voxels
        patterns -= patterns.mean(axis=1, keepdims=True)
        lengths = np.linalg.norm(patterns, axis=1, keepdims=True)
        first, second = np.split(patterns / np.where(lengths, lengths, np.nan), [len(self.first)])
        # In a repeated order, each trial has its own mixture of the categories' patterns, twice.
        # No covariates span every mixture, so those directions are left out of the effect too.
        shared = np.linalg.qr(np.nan_to_num(self.categories @ first).T)[0]
        correlations = first @ second.T
        rest = correlations - (first @ shared) @ (second @ shared).T
        rest *= (voxels - 1) / (voxels - 1 - len(self.categories))
        return np.einsum("skfg,kfg->sk", self.weights, [correlations, rest]), voxels


def _order_covariates(trials: pd.DataFrame, pairs: pd.DataFrame) -> tuple[np.ndarray, bool]:
    """(pairs, columns) that describe the first trial's place in its run; and `follows_order`.

    With k its position from 1, the columns k, log k and 1/k span habituation and drift. Where the
    second phase follows the order of the first, more repeats with each item: how its own category
    habituates, and the categories and the timing of the neighbours whose responses overlap it.
    """
    in_time = trials.sort_values("onset", kind="stable").groupby("run", dropna=False)
    place = in_time.cumcount().sort_index().to_numpy() + 1.0
    smooth = np.column_stack([place / place.max(), np.log(place), 1 / place])
    first, second = pairs["first"].to_numpy(), pairs["second"].to_numpy()
    before = pd.factorize(in_time["item"].shift().sort_index())[0]
    keeps_neighbour = (before[first] == before[second]) & (before[first] >= 0)
    likeness = pd.DataFrame([place[first], place[second]]).T.corr("spearman").to_numpy()[0, 1]
    is_related = abs(likeness) > max(_RELATED_PLACES, _UNLIKELY_Z / np.sqrt(len(pairs)))
    if not is_related and keeps_neighbour.mean() < _KEPT_NEIGHBOURS + 1 / pairs["item"].nunique():
        return smooth[first], False
    columns: list = [
        smooth * own[:, None] for own in pd.get_dummies(trials["category"]).T.to_numpy()
    ]
    for step in _NEIGHBOURS:
        near = in_time[["onset", "category", "level"]].shift(step).sort_index()
        columns.append(pd.get_dummies(near[["category", "level"]], dtype=float))
        if abs(step) == 1:
            columns.append((near["onset"] - trials["onset"]).fillna(0))
    return np.column_stack(columns)[first], True
