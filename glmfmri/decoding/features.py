"""Voxels as features: which can be used, and how training patterns scale and rank them."""

from dataclasses import dataclass

import numpy as np

from glmfmri.decoding.columns import place_of
from glmfmri.decoding.covariates import without_covariates
from glmfmri.decoding.task import Task
from glmfmri.errors import InputError
from glmfmri.models.losses import one_hot
from glmfmri.parallel import blocks, map_threads

_BLOCK = 1024
_ROUNDING = 1e-5  # a voxel with less of its SD left is wholly explained by the covariates


@dataclass(frozen=True, eq=False)
class Features:
    """`values` is (the task's patterns, usable voxels), and `columns` says which those are."""

    values: np.ndarray
    columns: np.ndarray
    n_columns: int
    baselines: np.ndarray
    """(strata, usable voxels): the means that centring took away; one row of zeros without it."""

    def subset(self, kept: np.ndarray) -> "Features":
        """The usable voxels that `kept` marks or numbers."""
        values, baselines = self.values[:, kept], self.baselines[:, kept]
        return Features(values, self.columns[kept], self.n_columns, baselines)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """(..., usable voxels) as (..., all columns), with NaN elsewhere."""
        full = np.full((*values.shape[:-1], self.n_columns), np.nan)
        full[..., self.columns] = values
        return full


def make_features(data: np.ndarray, task: Task, inside: np.ndarray | None = None) -> Features:
    """The finite, varying columns of `data` that are `inside`, centred if the task says so."""
    columns = np.arange(data.shape[1]) if inside is None else np.flatnonzero(inside)
    values = np.empty((len(task.rows), len(columns)), np.result_type(data.dtype, np.float32))
    strata = task.strata if task.centred else np.zeros_like(task.strata)
    members = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    baselines = np.zeros((len(members), len(columns)))

    def fill(block: slice) -> tuple[np.ndarray, np.ndarray]:
        part = values[:, block]
        part[:] = data[:, columns[block]][task.rows]
        finite, varies = np.isfinite(part), np.zeros(part.shape[1], bool)
        part[~finite] = 0
        for stratum, rows in enumerate(members):
            run = part[rows]
            varies |= (run != run[0]).any(axis=0)
            if task.centred:
                baselines[stratum, block] = run.mean(axis=0, dtype=np.float64)
                run -= run[0].copy()  # so that a constant becomes exactly zero
                part[rows] = run - run.mean(axis=0)
        return finite.all(axis=0) & varies, np.asarray(finite.any(axis=1))

    parts = map_threads(fill, blocks(len(columns), _BLOCK))
    usable = np.concatenate([part[0] for part in parts])
    if (blank := np.flatnonzero(~np.any([part[1] for part in parts], axis=0))).size:
        raise InputError(
            f"{place_of(task.table, task.rows[blank[0]])}: the pattern has no finite value. Leave "
            "it out, or set its 'usable' column to False."
        )
    if not usable.any():
        raise InputError(
            f"All {len(columns):,} voxels are constant, or missing in some pattern, so there is "
            "nothing to decode from. Check the mask and the patterns."
        )
    _refuse_repeated_runs(values, usable, task)
    features = Features(values, columns, data.shape[1], baselines)
    return features if usable.all() else features.subset(usable)


def _refuse_repeated_runs(values: np.ndarray, usable: np.ndarray, task: Task) -> None:
    """A run or subject that is given twice would be tested on itself."""
    sample = values[:, np.flatnonzero(usable)[:: usable.sum() // 200 + 1]]
    seen: dict[bytes, object] = {}
    noun, groups, names = "run", task.runs, task.run_names
    if task.subjects is not None:
        noun, groups, names = "subject", task.subjects, task.subject_names
    for group, name in enumerate(names):
        part = sample[groups == group]
        if len(np.unique(part)) > 10 and seen.setdefault(part.tobytes(), name) != name:
            raise InputError(
                f"{noun.capitalize()}s {seen[part.tobytes()]} and {name} hold the same patterns, "
                f"so one would be tested on a copy of itself. Give each {noun} once."
            )


def standardise(
    values: np.ndarray, n_train: int, covariates: np.ndarray | None, dtype: type = np.float64
) -> tuple[np.ndarray, np.ndarray]:
    """Rows as z-scores of the first `n_train`, and each column's 1 / SD, or 0 if it is constant.

    The effects of `covariates` (rows, columns) in the first `n_train` are removed before scaling.
    """
    scores = np.subtract(values, values[0], dtype=dtype)
    scores -= scores[:n_train].mean(axis=0)
    spread = _rms(scores[:n_train])
    if covariates is not None:
        scores = without_covariates(scores, covariates, slice(n_train))
        left = _rms(scores[:n_train])
        spread = np.where(left > _ROUNDING * spread, left, 0)
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    scores *= scale
    return scores, scale


def _rms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("np,np->p", values, values) / len(values))


def best_voxels(values: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """The `count` columns with the largest F: the share of variance that the labels explain."""
    if labels.dtype.kind == "f":
        directions = labels[None] - labels.mean()
    else:
        members = one_hot(labels)
        sizes = members.sum(axis=1, keepdims=True)
        directions = (members - sizes / len(labels)) / np.sqrt(sizes)
    explained = ((directions @ values) ** 2).sum(axis=0)
    total = np.einsum("np,np->p", values, values) - values.sum(axis=0) ** 2 / len(values)
    share = np.divide(explained, total, out=np.zeros_like(total), where=total > 1e-9)
    return np.sort(np.argpartition(-share, count - 1)[:count])
