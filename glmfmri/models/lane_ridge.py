"""Cross-validated ridge regression in a few problems at a time, such as spheres, by `lanes`.

Features and scales have the shapes of `models.scaled`, with at most `LANES` problems, and α is
(problems,). Each fold is a pair of index arrays: its training samples and its test samples. Scores
are less the training mean of their target, and are those of each fold's test samples in turn.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from glmfmri.compiling import compiled
from glmfmri.models.lanes import (
    LANES,
    Scratch,
    multiply,
    padded,
    solve_rows,
    standardise_rows,
    transpose_rows,
)

Split = tuple[np.ndarray, np.ndarray]

_SPARSE = 1 / 9  # the share of targets that are not 0, below which skipping the zeros is quicker


class LaneRidge:
    """The work is in the precision of `features`, whose columns should have a spread near 1."""

    def __init__(
        self,
        features: np.ndarray,
        scales: np.ndarray,
        alpha: np.ndarray,
        folds: Sequence[Split],
        scratch: Scratch,
    ) -> None:
        self._count, self._n_samples, n_features = features.shape
        self._folds, self._dtype, self._width = folds, features.dtype, padded(n_features)
        self._scratch = scratch
        self._features = self._in_lanes("features", features)
        self._scales = self._in_lanes("scales", scales)
        self._alpha = np.resize(alpha, LANES).astype(self._dtype)
        shares = np.zeros((len(folds), len(self._features)), self._dtype)
        for share, (train, _) in zip(shares, folds, strict=True):
            share[train] = 1 / len(train)
        self._means = np.tensordot(shares, self._features, 1)
        self._ones = np.ones_like(self._means[:1])

    def scores(self, chunks: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """(problems, targets, test samples) for each chunk of targets (targets, samples).

        The next use of the scratch arrays overwrites them.
        """
        n_train, n_test = np.max([[*map(len, fold)] for fold in self._folds], axis=0)
        is_tall = n_train > self._width
        if is_tall and sum(map(len, chunks)) < n_test:
            yield from map(self._from_weights, chunks)
            return
        # A smoother maps any target to its scores, so one solution serves them all.
        parts = self._from_features(n_test) if is_tall else self._from_samples()
        smoothers = []
        for index, (part, (train, test)) in enumerate(zip(parts, self._folds, strict=True)):
            smoother = self._empty(f"smoother {index}", len(train), len(test))
            transpose_rows(smoother, part, np.arange(len(test)))
            smoothers.append(smoother[: len(train)].reshape(len(train), -1))
        n_tested = sum(len(test) for _, test in self._folds)
        for targets in chunks:
            scores, start = self._empty("scores", len(targets), n_tested)[: len(targets)], 0
            rows, known = scores.reshape(len(targets), -1), targets.astype(self._dtype)
            is_sparse = np.count_nonzero(known) < _SPARSE * known.size  # as for many classes
            for smoother, (train, _) in zip(smoothers, self._folds, strict=True):
                stop = start + smoother.shape[1]
                if is_sparse:
                    _multiply_sparse(rows, start, known, train, smoother)
                else:
                    np.matmul(known[:, train], smoother, out=rows[:, start:stop])
                start = stop
            yield scores.transpose(2, 0, 1)[: self._count]

    def _from_weights(self, targets: np.ndarray) -> np.ndarray:
        parts, count = [], len(targets)
        centred = np.zeros((len(self._folds), count, len(self._features)), self._dtype)
        for rows, (train, _) in zip(centred, self._folds, strict=True):
            rows[:, train] = targets[:, train] - targets[:, train].mean(axis=1, keepdims=True)
        moments = np.tensordot(centred, self._features, 1)
        for index, system in enumerate(self._normal_equations(count)):
            test, weights = self._folds[index][1], system[self._width :]
            weights[:count] = moments[index]
            solve_rows(system)
            scores = self._empty("scores", count, padded(len(test)))
            multiply(scores, weights, self._centred(index, test), False)
            parts.append(scores[:count, : len(test), : self._count].copy())
        return np.ascontiguousarray(np.concatenate(parts, axis=1).transpose(2, 0, 1))

    def _from_samples(self) -> Iterator[np.ndarray]:
        """Each fold's smoother Z_test·Zᵀ·(Z·Zᵀ + αI)⁻¹, for standardised training features Z."""
        for index, (train, test) in enumerate(self._folds):
            size, mean, scale = padded(len(train)), self._means[index], self._scales[index]
            scaled = self._empty("scaled", size + len(test), self._width)
            standardise_rows(scaled[:size], self._features, train, mean[None], scale[None])
            standardise_rows(scaled[size:], self._features, test, mean[None], scale[None])
            system = self._empty("system", len(scaled), size)
            multiply(system, scaled, scaled, True)
            np.einsum("iil->il", system[:size])[...] += self._alpha
            solve_rows(system)
            yield system[size:]

    def _from_features(self, most_tested: int) -> Iterator[np.ndarray]:
        """Each fold's X_test·(XᵀX + α / scale²)⁻¹·Xᵀ, for the centred training features X."""
        for index, system in enumerate(self._normal_equations(most_tested)):
            train, test = self._folds[index]
            system[self._width :][: padded(len(test))] = self._centred(index, test)
            solve_rows(system)
            part = self._empty("part", len(test), padded(len(train)))
            multiply(part, system[self._width :], self._centred(index, train), False)
            yield part

    def _normal_equations(self, extra_rows: int) -> Iterator[np.ndarray]:
        """Each fold's XᵀX + α / scale², above rows of zeros.

        Scaling changes only the diagonal, so one product of all samples serves every fold, less
        the samples that the fold leaves out and less its mean.
        """
        width, samples = self._width, np.arange(self._n_samples)
        whole = self._empty("whole", width, width)
        system = self._empty("system", width + extra_rows, width)
        by_feature = self._empty("by_feature", width, self._n_samples)
        transpose_rows(by_feature, self._features, samples)
        whole[:], square = 0, system[:width]
        multiply(whole, by_feature, by_feature, True)
        for index, (train, _) in enumerate(self._folds):
            left_out = np.delete(samples, train)
            surplus = self._empty("surplus", width, len(left_out) + 1)
            transpose_rows(surplus, self._features, left_out)
            surplus[:, -1] = self._means[index] * len(train) ** 0.5
            multiply(square, surplus, surplus, True)
            # Only the upper triangle, which is never set or used, can be invalid.
            with np.errstate(all="ignore"):
                np.subtract(whole, square, out=square)
                np.einsum("iil->il", square)[...] += self._alpha / self._scales[index] ** 2
            system[width:] = 0
            yield system

    def _centred(self, fold: int, rows: np.ndarray) -> np.ndarray:
        centred = self._empty("centred", len(rows), self._width)
        standardise_rows(centred, self._features, rows, self._means[fold, None], self._ones)
        return centred

    def _in_lanes(self, name: str, values: np.ndarray) -> np.ndarray:
        count, rows, columns = values.shape
        lanes = self._empty(name, rows, self._width)
        lanes[rows:] = lanes[:, columns:] = lanes[..., count:] = 0
        lanes[:rows, :columns, :count] = values.transpose(1, 2, 0)
        return lanes

    def _empty(self, name: str, rows: int, columns: int) -> np.ndarray:
        return self._scratch.array(name, rows, columns, self._dtype)


@compiled
def _multiply_sparse(
    out: np.ndarray, start: int, targets: np.ndarray, train: np.ndarray, smoother: np.ndarray
) -> None:
    """Put targets[:, train]·smoother in the columns of `out` from `start`, skipping zeros.

    A sample is of one class, so for indicators the time does not grow with their number.
    """
    stop = start + smoother.shape[1]
    out[:, start:stop] = 0
    for sample in range(len(train)):
        for target in np.flatnonzero(targets[:, train[sample]]):
            row, weight = out[target, start:stop], targets[target, train[sample]]
            for column in range(len(row)):
                row[column] += weight * smoother[sample, column]
