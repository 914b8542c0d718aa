"""Integrate random effects out of a mixed model's cross-products, for many places at once.

With the covariance V = I + Σ zzᵀ, each direction z changes the products C = AᵀV⁻¹A of any columns
A by one step of Gaussian elimination: for u = AᵀV⁻¹z and d = 1 + zᵀV⁻¹z, C loses uuᵀ/d and log|V|
gains log d. A direction touches only the columns that share a map with it, so C is sparse. Small
groups go first, and nested ones then cost time in proportion to the number of maps.

No covariance is inverted, so variances of zero need no special case.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmfmri.compiling import compiled

_compiled = partial(compiled, error_model="numpy", fastmath={"contract"})
_LANES = 64
_PIVOTS_PER_LOG = 16


class Pattern(NamedTuple):
    """Which entries of C's upper triangle are kept, row by row, as in a CSR matrix."""

    starts: np.ndarray
    """(columns + 1,): where each row's entries start. The first is on the diagonal."""
    partners: np.ndarray
    """(entries,): the column of each entry."""
    sizes: np.ndarray
    """(terms,): how many effects each level of a term has."""
    levels: np.ndarray
    """(terms,): how many levels each term has. The terms' columns come first, level by level."""


def find_pattern(columns: sparse.csr_array, sizes: Sequence[int], levels: Sequence[int]) -> Pattern:
    """The entries that elimination can fill, given `columns` (maps, columns) with stored zeros."""
    marks = sparse.csr_array((np.ones(columns.nnz), columns.indices, columns.indptr), columns.shape)
    shared = sparse.csr_array(sparse.triu(marks.T @ marks))
    rows = [set(row.tolist()) for row in np.split(shared.indices, shared.indptr[1:-1])]
    for column, row in enumerate(rows):
        if later := row - {column}:
            rows[min(later)] |= later
    starts = np.cumsum([0, *map(len, rows)])
    partners = np.concatenate([sorted(row) for row in rows])
    return Pattern(starts, partners, np.array(sizes), np.array(levels))


@_compiled
def eliminate(
    pattern: Pattern, products: np.ndarray, places: np.ndarray, roots: np.ndarray, fixed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Eliminate the random effects, and then `fixed` more columns as if of infinite variance.

    `products` (all places, entries) is AᵀA. Each case is one of `places` (cases,) with its `roots`
    (cases, parameters): for each term the upper triangle of a symmetric S, where S² is the
    covariance of a level's effects. It returns the sum of log d (cases,), and the entries that
    are left of C (cases, entries).

    Cases lie side by side in the last axis of the work, so that each step is a vector operation.
    """
    starts, partners = pattern.starts, pattern.partners
    left = starts[(pattern.sizes * pattern.levels).sum() + fixed]
    logs, rest = np.zeros(len(places)), np.empty((len(places), len(partners) - left))
    work, factors = np.zeros((len(partners), _LANES)), np.ones((roots.shape[1] + 1, _LANES))
    u, scaled = np.empty(((starts[1:] - starts[:-1]).max(), _LANES)), np.empty(_LANES)
    pivot, running = np.empty(_LANES), np.ones(_LANES)
    for first in range(0, len(places), _LANES):
        count = min(_LANES, len(places) - first)
        chosen = places[first : first + count].astype(np.uint64)
        for entry in range(len(partners)):
            for lane in range(count):
                work[entry, lane] = products[chosen[lane], entry]
        _triangular(roots[first : first + count], pattern.sizes, factors)
        column, parameter = 0, 0
        for term in range(len(pattern.sizes) + 1):
            is_random = term < len(pattern.sizes)
            size, levels = (pattern.sizes[term], pattern.levels[term]) if is_random else (1, fixed)
            for _ in range(levels):
                weight = parameter
                for mixed in range(size, 0, -1):
                    pivot[:] = 1.0 if is_random else 0.0
                    _direction(work, starts, column, factors, weight, mixed, u, pivot)
                    for lane in range(_LANES):
                        running[lane] *= pivot[lane]
                        pivot[lane] = 1 / pivot[lane]
                    _subtract(work, starts, partners, column, u, pivot, scaled)
                    column, weight = column + 1, weight + mixed
                    if column % _PIVOTS_PER_LOG == 0 or starts[column] == left:
                        logs[first : first + count] += np.log(running[:count])
                        running[:] = 1
            parameter += size * (size + 1) // 2
        rest[first : first + count] = work[left:, :count].T
    return logs, rest


@partial(_compiled, inline="always")
def _direction(
    work: np.ndarray,
    starts: np.ndarray,
    column: int,
    factors: np.ndarray,
    weight: int,
    mixed: int,
    u: np.ndarray,
    pivot: np.ndarray,
) -> None:
    """Fill `u` and add zᵀV⁻¹z to `pivot`, for z that weights `mixed` columns from `column` on.

    These columns belong to one level, so they have the same partners.
    """
    start = starts[column]
    for i in range(starts[column + 1] - start):
        for lane in range(_LANES):
            u[i, lane] = factors[weight, lane] * work[start + i, lane]
        for j in range(1, mixed):
            entry = starts[column + min(i, j)] + abs(i - j)
            for lane in range(_LANES):
                u[i, lane] += factors[weight + j, lane] * work[entry, lane]
    for j in range(mixed):
        for lane in range(_LANES):
            pivot[lane] += factors[weight + j, lane] * u[j, lane]


@partial(_compiled, inline="always")
def _subtract(
    work: np.ndarray,
    starts: np.ndarray,
    partners: np.ndarray,
    column: int,
    u: np.ndarray,
    reciprocal: np.ndarray,
    scaled: np.ndarray,
) -> None:
    """Take uuᵀ/d from the entries among the later partners of `column`."""
    start, length = starts[column], starts[column + 1] - starts[column]
    for i in range(1, length):
        for lane in range(_LANES):
            scaled[lane] = u[i, lane] * reciprocal[lane]
        entry = starts[partners[start + i]]
        for j in range(i, length):
            while partners[entry] != partners[start + j]:
                entry += 1
            for lane in range(_LANES):
                work[entry, lane] -= scaled[lane] * u[j, lane]


@_compiled
def _triangular(roots: np.ndarray, sizes: np.ndarray, factors: np.ndarray) -> None:
    """Fill `factors` (parameters, cases) with each term's upper triangular R, where RᵀR = S².

    Rotations of S's rows find it, which also works where S is singular.
    """
    matrix = np.empty((sizes.max(), sizes.max()))
    for case in range(len(roots)):
        read = written = 0
        for size in sizes:
            for i in range(size):
                for j in range(i, size):
                    matrix[i, j] = matrix[j, i] = roots[case, read]
                    read += 1
            for i in range(size):
                for below in range(i + 1, size):
                    length = np.sqrt(matrix[i, i] ** 2 + matrix[below, i] ** 2)
                    if length == 0:
                        continue
                    cosine, sine = matrix[i, i] / length, matrix[below, i] / length
                    for j in range(i, size):
                        upper, lower = matrix[i, j], matrix[below, j]
                        matrix[i, j] = cosine * upper + sine * lower
                        matrix[below, j] = cosine * lower - sine * upper
                for j in range(i, size):
                    factors[written, case] = matrix[i, j]
                    written += 1
