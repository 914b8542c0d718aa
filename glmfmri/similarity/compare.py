"""How alike distances are to models, and to other subjects' distances."""

from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
from scipy.stats import rankdata

Comparison = Literal["spearman", "rho-a", "whitened-cosine", "regression"]

_COARSE = 0.3  # Σw⁴ of a model's centred ranks w of length 1; it is 0.5 for any three conditions
_HIGHEST_SCORE = 0.99  # few conditions can rank perfectly, and z would be infinite


class Comparer:
    """Compares rows of distances over the pairs that are `used`, a boolean for each pair."""

    def __init__(self, method: Comparison, used: np.ndarray) -> None:
        self.method, self.used = method, used
        conditions = round((1 + np.sqrt(1 + 8 * len(used))) / 2)
        first, second = (ends[used] for ends in np.triu_indices(conditions, 1))
        if method == "whitened-cosine":
            # Null distances have the covariance 2I + AAᵀ, where A marks each pair's conditions.
            identity = np.eye(conditions)
            self._axes, s, _ = np.linalg.svd(identity[first] + identity[second], False)
            self._damping = 1 - np.sqrt(2 / (2 + s**2))

    def weights(self, models: np.ndarray, noise_trends: np.ndarray, splits: int) -> np.ndarray:
        """(1 + splits, used pairs, models): the scores are the sum of `directions` times these.

        The first is for the distances of all runs, and the others for those across halves of them.
        Null distances average 0 but are skewed, so the noisiest pairs tend to rank lowest, and
        noise favours a model that puts them closest. Distances across halves have no skew, but more
        noise. So they score only the part of each model that follows the `noise_trends`
        (any, pairs).
        """
        constant, directions = np.ones(self.used.sum()), self.directions(models).T
        if self.method == "regression":
            return np.linalg.pinv(np.vstack([directions.T, constant]))[None, :, :-1]
        if not splits:
            return directions[None]
        trends = self._whitened(np.vstack([constant, noise_trends[:, self.used]]))
        following = np.linalg.pinv(trends, rtol=1e-8) @ (trends @ directions)
        return np.array([directions - following, *[following / splits] * splits])

    def is_coarse(self, models: np.ndarray) -> np.ndarray:
        """(models,): whether a model's rank correlation rests on one or two pairs.

        Such a score has a few values and light tails, whatever is done to it. Subjects then agree
        by chance so often that a t test gives up to 30 times too many p below 0.00001.
        """
        is_ranked = self.method in ("spearman", "rho-a")
        return is_ranked & ((_unit(self.directions(models)) ** 4).sum(axis=1) > _COARSE)

    def unranked(self, distances: np.ndarray) -> np.ndarray:
        """The `directions` that give Pearson's correlation."""
        rows = distances[:, self.used]
        return _unit(rows - rows.mean(axis=1, keepdims=True))

    def directions(self, distances: np.ndarray) -> np.ndarray:
        """(sets, used pairs), such that the score of two rows is their dot product."""
        rows = distances[:, self.used].astype(np.float64)
        if self.method == "regression":
            return rows
        if self.method != "whitened-cosine":
            count = rows.shape[1]
            rows = rankdata(rows, axis=1) - (count + 1) / 2
            if self.method == "rho-a":  # ties are broken at random, on average
                return rows / np.sqrt((count**3 - count) / 12)
        return _unit(self._whitened(rows))

    def _whitened(self, rows: np.ndarray) -> np.ndarray:
        if self.method != "whitened-cosine":
            return rows
        return rows - rows @ self._axes * self._damping @ self._axes.T

    def standardised(self, distances: np.ndarray) -> np.ndarray:
        """(sets, pairs) on the scale on which subjects are averaged, and NaN where not used."""
        if self.method == "whitened-cosine":
            rows = _unit(distances[:, self.used].astype(np.float64))
        else:
            rows = Comparer("rho-a", self.used).directions(distances)
        scaled = np.full(distances.shape, np.nan)
        scaled[:, self.used] = rows * np.sqrt(self.used.sum())
        return scaled


def fisher_z(scores: np.ndarray) -> np.ndarray:
    """artanh of correlations or cosines, the scale on which a group's t test takes them.

    The scores themselves are bounded, so subjects agree by chance more often than normal values
    would. In the far tail that FDR reads, a t test of them finds up to twice too much.
    """
    return np.arctanh(scores.clip(-_HIGHEST_SCORE, _HIGHEST_SCORE))


def noise_ceilings(
    subjects: Callable[[], Iterable[tuple[Comparer, np.ndarray]]],
) -> tuple[np.ndarray, np.ndarray]:
    """Lower and upper bounds (sets,) on the mean score of the true model (Nili et al., 2014).

    They are the mean scores of the other subjects' average, and of everyone's. `subjects`
    is called twice, and gives each one's distances (sets, pairs), with NaN in sets that they lack.
    """
    total: np.ndarray | float = 0.0
    count: np.ndarray | int = 0
    for comparer, distances in subjects():
        standard = comparer.standardised(distances)
        total, count = total + np.nan_to_num(standard), count + np.isfinite(standard)
    scores = []
    for comparer, distances in subjects():
        standard, direction = comparer.standardised(distances), comparer.directions(distances)
        others = (total - np.nan_to_num(standard)) / np.maximum(count - np.isfinite(standard), 1)
        everyone = total / np.maximum(count, 1)
        # Rounding must not break the ties between mean ranks.
        pooled = (comparer.directions(mean.round(10)) for mean in (others, everyone))
        scores.append([np.vecdot(mean_rdm, direction) for mean_rdm in pooled])
    tested = np.asarray(np.isfinite(scores).all(axis=1))
    sums = np.where(tested[:, None], scores, 0).sum(axis=0)
    lower, upper = sums / np.where(tested.sum(axis=0) > 1, tested.sum(axis=0), np.nan)
    return lower, upper


def _unit(rows: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, np.nan)
