"""Cross-validated ridge regression by Cholesky's method, in many small problems such as spheres.

Features, scales and training samples have the shapes of `models.scaled`, and α is (problems,).
Scores are less the training mean of their target. The work is in the precision of the features,
whose columns should have a spread near 1.

The loops are compiled, so that each problem stays in the cache and threads do not wait for each
other. They call BLAS and LAPACK directly, which see every matrix transposed and take every argument
by its address. Importing this module loads numba.
"""

import ctypes
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from scipy.sparse import issparse

from glmfmri.compiling import compiled

_LEAST_SCALE = 1e-10  # stands for 0, whose feature is then penalised out of the fit


def held_out_scores(
    features: np.ndarray,
    scales: np.ndarray,
    alpha: np.ndarray,
    training: np.ndarray,
    tests: Sequence[np.ndarray],
    chunks: Sequence[Any],
) -> Iterator[np.ndarray]:
    """(problems, targets, each fold's `tests` in turn) for each chunk of targets.

    A chunk is an array (targets, samples), which may be sparse.
    """
    (count, samples, width), dtype = features.shape, features.dtype
    features = np.ascontiguousarray(features)  # BLAS would misread any other layout
    shares = (training / training.sum(axis=1, keepdims=True)).astype(dtype)
    folds = shares, np.concatenate(tests), np.cumsum([0, *map(len, tests)])
    is_tall = training.sum(axis=1).max() > width
    fit = partial(_fit, _routines(dtype), features, scales.astype(dtype), alpha, folds, is_tall)
    if is_tall and len(chunks) == 1 and chunks[0].shape[0] < max(map(len, tests)):
        targets = chunks[0].toarray() if issparse(chunks[0]) else chunks[0]
        centred = (targets - (shares @ targets.T)[..., None]) * training[:, None]
        moments = np.vstack(centred, dtype=dtype) @ features
        yield fit(moments.reshape(count, len(tests), -1, width)).swapaxes(0, 1)
        return
    # A smoother maps any target to its scores, so one solution serves them all.
    smoother = fit(np.empty((0, 0, 0, 0), dtype)).reshape(samples, -1)
    for targets in chunks:
        scores = targets.astype(dtype) @ smoother
        yield scores.reshape(len(scores), count, -1).swapaxes(0, 1)


@compiled
def _fit(
    routines: Any,
    features: np.ndarray,
    scales: np.ndarray,
    alpha: np.ndarray,
    folds: Any,
    is_tall: bool,
    moments: np.ndarray,
) -> np.ndarray:
    """The smoother (samples, problems, tested), or the scores (targets, problems, tested).

    For wide data the smoother is (Z·Zᵀ + αI)⁻¹·Z·Z_testᵀ, with the standardised training rows Z.
    For tall data it is X·(XᵀX + α / scale²)⁻¹·X_testᵀ, with the centred ones X. Scaling then
    changes only the diagonal, so one product of all samples serves every fold, less the samples
    that it leaves out and less its mean. Any `moments` yᵀX (problems, folds, targets, features)
    take the place of the first X, which gives the scores of those targets.
    """
    (shares, tested, edges), (count, samples, width) = folds, features.shape
    out = np.zeros((moments.shape[2] or samples, count, len(tested)), features.dtype)
    zeros, ones = np.zeros(width, out.dtype), np.ones(width, out.dtype)
    for problem in range(count):
        x, means = features[problem], shares @ features[problem]
        if is_tall:
            whole = _gram(routines, x, False)
        for fold in range(len(shares)):
            mean, scale = means[fold], scales[problem, fold]
            rows, test = np.flatnonzero(shares[fold]), tested[edges[fold] : edges[fold + 1]]
            if is_tall:
                left_out = np.flatnonzero(shares[fold] == 0)
                surplus = _scaled(x, np.concatenate((left_out, rows[:1])), zeros, ones)
                np.multiply(mean, len(rows) ** 0.5, surplus[-1])
                system = whole - _gram(routines, surplus, False)
                # A correlation would make much even of the rounding in a weight that should be 0.
                new = _scaled(x, test, mean, np.sign(scale))
                known = moments[problem, fold] if moments.size else _scaled(x, rows, mean, ones)
                penalty = alpha[problem] / np.maximum(scale, _LEAST_SCALE) ** 2
                _solve(routines, system, penalty, known if len(known) < len(new) else new)
                part = known @ new.T
            else:
                gram = _gram(routines, _scaled(x, np.concatenate((test, rows)), mean, scale), True)
                system, new = gram[len(test) :, len(test) :], gram[: len(test), len(test) :]
                _solve(routines, system, np.full(len(rows), alpha[problem]), new)
                part = new.T
            for index in range(len(part)):
                row = out[index if moments.size else rows[index], problem, edges[fold] :]
                for column in range(len(test)):
                    row[column] = part[index, column]
    return out


@compiled
def _scaled(x: np.ndarray, rows: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """(x[rows] − mean)·scale, by a loop that numba makes much quicker than that expression."""
    scaled = np.empty((len(rows), len(mean)), x.dtype)
    for index, row in enumerate(rows):
        for column in range(len(mean)):
            scaled[index, column] = (x[row, column] - mean[column]) * scale[column]
    return scaled


@cache
def _routines(dtype: np.dtype) -> tuple[Any, Any]:
    """The functions syrk and posv in this precision."""

    def routine(library: str, name: str, arguments: int) -> Any:
        precision = "s" if dtype == np.float32 else "d"
        address = get_cython_function_address(f"scipy.linalg.cython_{library}", precision + name)
        return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)

    return routine("blas", "syrk", 10), routine("lapack", "posv", 8)


@compiled
def _gram(routines: Any, x: np.ndarray, of_rows: bool) -> np.ndarray:
    """The upper triangle of x·xᵀ if `of_rows`, or else of xᵀ·x."""
    size, depth = x.shape if of_rows else x.shape[::-1]
    gram, one = np.zeros((size, size), x.dtype), np.ones(1, x.dtype).ctypes
    letters = np.array([ord("L"), ord("T") if of_rows else ord("N")], np.uint8)
    sizes = np.array([size, depth, x.shape[1]], np.int32)
    shape = letters.ctypes, letters[1:].ctypes, sizes.ctypes, sizes[1:].ctypes
    routines[0](*shape, one, x.ctypes, sizes[2:].ctypes, one, gram.ctypes, sizes.ctypes)
    return gram


@compiled
def _solve(routines: Any, gram: np.ndarray, penalty: np.ndarray, rows: np.ndarray) -> None:
    """Overwrite `rows` with rows·(`gram` + diag(`penalty`))⁻¹, or with NaN if there is no inverse.

    It reads the upper triangle of `gram`, and overwrites it. Both must have the same stride.
    """
    for index in range(len(gram)):
        gram[index, index] += penalty[index]
    letter = np.array([ord("L")], np.uint8)
    sizes = np.array([len(gram), len(rows), gram.strides[0] // gram.itemsize, 0], np.int32)
    shape = letter.ctypes, sizes.ctypes, sizes[1:].ctypes
    stride, failed = sizes[2:], sizes[3:]
    routines[1](*shape, gram.ctypes, stride.ctypes, rows.ctypes, stride.ctypes, failed.ctypes)
    if failed[0]:
        rows[:] = np.nan
