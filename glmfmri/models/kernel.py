"""Sample space, where an L2-penalised fit needs only the Gram matrix K = X·Xᵀ.

The best weights are a mix of the training samples, `coef = dual @ X`, so the cost does not depend
on the number of features. Every array may have leading axes, which broadcast: one call fits a whole
batch of folds, penalties, permutations or spheres, far faster than a loop. A sample of weight zero
has no effect on the fit, so folds can share one Gram matrix.

K must be computed in float64 from roughly centred features, as `gram_matrix` does: a large mean
uses up its precision.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glmfmri.errors import InputError
from glmfmri.models.checks import finite
from glmfmri.parallel import blocks, map_threads, thread_count


def gram_matrix(features: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """(X − origin)·(X − origin)ᵀ in float64 for X (n, p) and `origin` (p,), without copying X.

    A model fitted to it is a model of X − origin. With an intercept, any origin gives the same
    predictions, and the first sample will do.
    """
    n, p = features.shape

    def partial_sum(columns: slice) -> np.ndarray:
        part, centre, gram = features[:, columns], origin[columns], np.zeros((n, n))
        for block in blocks(len(centre), 2048):
            shifted = np.subtract(part[:, block], centre[block], dtype=np.float64)
            gram += shifted @ shifted.T
        return gram

    # A thread takes at least n columns, so the partial sums need no more memory than X.
    shares = blocks(p, max(-(-p // thread_count()), 2048, n))
    return sum(map_threads(partial_sum, shares), np.zeros((n, n)))


@dataclass(frozen=True)
class DualModel:
    """Linear models as `dual` (..., outputs, samples) and `intercept` (..., outputs)."""

    dual: np.ndarray
    intercept: np.ndarray

    def scores(self, cross_gram: np.ndarray) -> np.ndarray:
        """Scores (..., new samples, outputs), given X_new·Xᵀ (..., new samples, samples)."""
        return cross_gram @ self.dual.mT + self.intercept[..., None, :]

    def coef(self, features: np.ndarray) -> np.ndarray:
        """Weights (..., outputs, features), given X (..., samples, features)."""
        return self.dual @ features


class CentredGram:
    """Products with the Gram matrix of features that are centred on each problem's own mean.

    They have the precision of `weights`.
    """

    def __init__(self, gram: ArrayLike, weights: np.ndarray, fit_intercept: bool) -> None:
        self.gram = finite(gram, "The Gram matrix").astype(weights.dtype, copy=False)
        n = weights.shape[-1]
        if self.gram.shape[-2:] != (n, n):
            raise InputError(
                f"The Gram matrix has shape {self.gram.shape}, but there are {n} samples. "
                "Give gram[np.ix_(train, train)]."
            )
        self.fit_intercept = fit_intercept
        self.shares = weights / weights.sum(axis=-1, keepdims=True)
        self.diagonal = self.gram.diagonal(axis1=-2, axis2=-1)[..., None, :]

    def raw_times(self, dual: np.ndarray) -> np.ndarray:
        """The product dual·K with the Gram matrix as it was before centring."""
        return rows_times(dual, self.gram)

    @cached_property
    def typical(self) -> np.ndarray:
        """The product of each sample with the weighted mean sample: (..., 1, samples)."""
        shape = np.broadcast_shapes(self.shares.shape, self.diagonal.shape)
        return self.raw_times(np.broadcast_to(self.shares, shape))

    def mean(self, scores: np.ndarray) -> np.ndarray:
        """The weighted mean over samples that an intercept absorbs: (..., outputs, 1)."""
        return np.vecdot(scores, self.shares)[..., None] * self.fit_intercept

    def zero_sum(self, dual: np.ndarray) -> np.ndarray:
        """The mix of raw samples that equals this mix of centred samples."""
        return dual - self.shares * total(dual) if self.fit_intercept else dual

    def times(self, dual: np.ndarray, reach: np.ndarray | float = 0.0) -> np.ndarray:
        """The scores of `dual` on centred features, plus `reach`·Σ dual as an intercept."""
        scores = self.raw_times(self.zero_sum(dual))
        if self.fit_intercept:
            scores += reach * total(dual) - self.mean(scores)
        return scores

    def centred(self) -> np.ndarray:
        """The centred Gram matrix itself."""
        if not self.fit_intercept:
            return self.gram
        means = self.shares @ self.gram
        return self.gram - means - (means - self.mean(means)).mT


class FeatureKernel(CentredGram):
    """Products through features (..., samples, features): quicker if those are few.

    Problems that share their features may each give them other `scales` (..., 1, features).
    """

    def __init__(self, features: np.ndarray, weights: np.ndarray, scales: Any = None) -> None:
        self.features = np.ascontiguousarray(features, weights.dtype)
        self.transposed, self.fit_intercept = np.ascontiguousarray(self.features.mT), True
        self.shares = weights / weights.sum(axis=-1, keepdims=True)
        self.squares = np.ones_like(self.features[..., :1, :]) if scales is None else scales**2
        self.diagonal = rows_times(self.squares, self.transposed**2)

    def raw_times(self, dual: np.ndarray) -> np.ndarray:
        coef = rows_times(dual, self.features)
        return rows_times(np.multiply(coef, self.squares, out=coef), self.transposed)


def rows_times(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """rows·matrix, where problems that share a matrix become the rows of one product."""
    shared = 0
    while matrix.ndim > 2 and matrix.shape[-3] == 1:
        matrix, shared = matrix[..., 0, :, :], shared + 1
    if matrix.ndim == 2:
        shared = rows.ndim - 2
    joined = rows.reshape(*rows.shape[: rows.ndim - 2 - shared], -1, rows.shape[-1])
    return (joined @ matrix).reshape(*rows.shape[:-1], -1)


def total(values: np.ndarray) -> np.ndarray:
    """The sum over samples, keeping their axis."""
    return np.einsum("...n->...", values)[..., None]


def per_problem(numbers: np.ndarray) -> np.ndarray:
    """One number for each problem, shaped to multiply its (outputs, samples)."""
    return numbers[..., None, None]
