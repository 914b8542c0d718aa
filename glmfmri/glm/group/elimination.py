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
_PIVOTS_PER_LOG = 32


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
    changed: np.ndarray
    """The entries that elimination may overwrite."""
    longest: int
    """The most entries in a row."""


Products = tuple[tuple[np.ndarray, np.ndarray], ...]
"""AᵀA in parts: indices of entries, and their values (entries, places or 1)."""


def find_pattern(columns: sparse.csr_array, sizes: Sequence[int], levels: Sequence[int]) -> Pattern:
    """The entries that elimination can fill, given `columns` (maps, columns) with stored zeros."""
    marks = sparse.csr_array((np.ones(columns.nnz), columns.indices, columns.indptr), columns.shape)
    shared = sparse.csr_array(sparse.triu(marks.T @ marks))
    rows = [set(row.tolist()) for row in np.split(shared.indices, shared.indptr[1:-1])]
    for column, row in enumerate(rows):
        if later := row - {column}:
            rows[min(later)] |= later
    lengths = np.array([*map(len, rows)])
    starts = np.append(0, lengths.cumsum())
    partners = np.concatenate([sorted(row) for row in rows])
    changed = np.flatnonzero(np.repeat(np.bincount(partners) > 1, lengths))
    return Pattern(starts, partners, np.array(sizes), np.array(levels), changed, int(lengths.max()))


@_compiled
def eliminate(
    pattern: Pattern, products: Products, places: np.ndarray, roots: np.ndarray, fixed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Eliminate the random effects, and then `fixed` more columns as if of infinite variance.

    Each of `places` is tried at several `roots` (places, points, parameters): for each term the
    upper triangle of a symmetric S, where S² is the covariance of a level's effects. It returns the
    sum of log d (places, points), and the entries that are left of C (places, points, entries).

    Cases lie side by side in the last axis of the work, so that each step is a vector operation.
    """
    points, entries, changed = roots.shape[1], len(pattern.partners), pattern.changed
    left = pattern.starts[(pattern.sizes * pattern.levels).sum() + fixed]
    logs, rest = np.empty((len(places), points)), np.empty((len(places), points, entries - left))
    work, saved = np.empty((entries, _LANES)), np.empty((len(changed), _LANES))
    for first in range(0, len(places), _LANES):
        width = min(_LANES, len(places) - first)
        for start in range(0, width * points, _LANES):
            point, place = np.divmod((start + np.arange(_LANES)) % (width * points), width)
            place += first
            if start == 0 or width < _LANES:
                _gather(products, places[place], work)
                for row, entry in enumerate(changed):
                    for lane in range(_LANES):
                        saved[row, lane] = work[entry, lane]
            else:  # the lanes hold the same places as before
                for row, entry in enumerate(changed):
                    for lane in range(_LANES):
                        work[entry, lane] = saved[row, lane]
            sums = _sweep(pattern, work, _triangular(roots, place, point, pattern.sizes), fixed)
            for lane in range(_LANES):
                logs[place[lane], point[lane]] = sums[lane]
                for entry in range(left, entries):
                    rest[place[lane], point[lane], entry - left] = work[entry, lane]
    return logs, rest


@_compiled
def _gather(products: Products, places: np.ndarray, work: np.ndarray) -> None:
    """Fill `work` (entries, lanes) with the products of `places` (lanes,)."""
    columns = places.astype(np.uint64)  # which spares a check for negative indices
    for entries, values in products:
        for row, entry in enumerate(entries):
            if values.shape[1] == 1:
                work[entry] = values[row, 0]
                continue
            for lane in range(_LANES):
                work[entry, lane] = values[row, columns[lane]]


@_compiled
def _sweep(pattern: Pattern, work: np.ndarray, factors: np.ndarray, fixed: int) -> np.ndarray:
    """Eliminate in `work` (entries, lanes), and return each lane's sum of log d."""
    starts, partners = pattern.starts, pattern.partners
    u, scaled = np.empty((pattern.longest, _LANES)), np.empty(_LANES)
    logs, pivot, running = np.zeros(_LANES), np.empty(_LANES), np.ones(_LANES)
    column = parameter = 0
    for term in range(len(pattern.sizes) + 1):
        is_random = term < len(pattern.sizes)
        size, levels = (pattern.sizes[term], pattern.levels[term]) if is_random else (1, fixed)
        for _ in range(levels):
            weight = parameter
            for mixed in range(size, 0, -1):
                for lane in range(_LANES):
                    pivot[lane] = is_random
                _direction(work, starts, column, factors, weight, mixed, u, pivot)
                for lane in range(_LANES):
                    running[lane] *= pivot[lane]
                    pivot[lane] = 1 / pivot[lane]
                _subtract(work, starts, partners, column, u, pivot, scaled)
                column, weight = column + 1, weight + mixed
                if column % _PIVOTS_PER_LOG == 0:
                    logs += np.log(running)
                    running[:] = 1
        parameter += size * (size + 1) // 2
    return logs + np.log(running)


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
def _triangular(
    roots: np.ndarray, place: np.ndarray, point: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """(parameters + 1, lanes): each term's upper triangular R with RᵀR = S², and a 1 for the rest.

    Rotations of S's rows find it, which also works where S is singular.
    """
    factors = np.ones((roots.shape[2] + 1, _LANES))
    matrix = np.empty((sizes.max(), sizes.max()))
    for lane in range(_LANES):
        read = written = 0
        for size in sizes:
            for i in range(size):
                for j in range(i, size):
                    matrix[i, j] = matrix[j, i] = roots[place[lane], point[lane], read]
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
                    factors[written, lane] = matrix[i, j]
                    written += 1
    return factors
