"""The Gram matrix of a fold's standardised patterns, which is most of the work for wide data."""

import numpy as np

from glmfmri.decoding.features import standardise
from glmfmri.decoding.folds import Fold
from glmfmri.decoding.task import Task
from glmfmri.parallel import blocks

_BLOCK = 1024
_WIDE = 20  # voxels per pattern, from which single precision is worth trying
_LEAST_EIGENVALUE = 0.02  # of the mean one; rounding errors are about 1e-7 of that


def fold_gram(values: np.ndarray, fold: Fold, task: Task) -> np.ndarray:
    """Z·Zᵀ in float64, for the training and then the test patterns.

    Products in float32 take half the time. They are kept only if the matrix is so well conditioned
    that their rounding cannot matter at any penalty.
    """
    rows, n = np.concatenate([fold.train, fold.test]), len(fold.train)
    strata, covariates = task.strata[rows], task.covariates_of(rows)

    def summed(dtype: type) -> np.ndarray:
        """The sum over blocks of voxels, whose products are in `dtype`."""
        gram = np.zeros((len(rows), len(rows)))
        for block in blocks(values.shape[1], _BLOCK):
            with np.errstate(over="ignore", invalid="ignore"):  # the outcome is checked
                part = standardise(values[rows, block], n, covariates, dtype)[0]
            gram += part @ part.T
        return gram

    is_whole = np.isin(task.strata, strata).sum() == len(rows)
    is_wide = values.shape[1] >= _WIDE * len(rows)
    if values.dtype == np.float32 and is_wide and is_whole and covariates is None:
        gram = summed(np.float32)
        if task.centred:
            # Centring leaves eigenvalues of zero, which rounding must not disturb.
            same = strata[:, None] == strata
            means = same / same.sum(axis=1)
            gram -= means @ gram
            gram -= gram @ means
        else:
            means = np.full((n, n), 1 / n)
        if _is_well_conditioned(gram[:n, :n] / values.shape[1], means[:n, :n]):
            return gram
    return summed(np.float64)


def _is_well_conditioned(gram: np.ndarray, means: np.ndarray) -> bool:
    """`gram` is per voxel, so its mean diagonal is 1 unless a voxel was constant or overflowed."""
    if not abs(gram.diagonal().mean() - 1) < 1e-5:
        return False
    try:
        np.linalg.cholesky(gram + means - _LEAST_EIGENVALUE * np.eye(len(gram)))
    except np.linalg.LinAlgError:
        return False
    return True
