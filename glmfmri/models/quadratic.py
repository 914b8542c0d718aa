"""The subproblem of a Newton step: a quadratic in chosen parameters, plus an L1 term."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import strsv
from scipy.linalg.lapack import dposv, dpotrf
from scipy.sparse.linalg import LinearOperator, cg

from glmfmri.models.losses import SquaredLoss
from glmfmri.models.objective import Objective, Point
from glmfmri.models.penalties import least_slope, soft_threshold

MOST_DENSE = 1500
"""Beyond this many parameters, products with the design are cheaper than a stored Hessian."""

DAMPING = 1e-13
_DRAWS_PER_COLUMN = 100
_MOST_IN_GRAM = 400

Inverse = Callable[[np.ndarray], np.ndarray]
"""Multiplies a gradient (outputs, columns) by a guess at the inverse Hessian."""


class DenseHessian:
    """The Hessian H among some parameters, each in the unit that makes its diagonal entry 1.

    Each parameter has an entry in `outputs`, which ascend, and one in `columns`.
    """

    def __init__(self, point: Point, outputs: np.ndarray, columns: np.ndarray) -> None:
        design = point.objective.design
        n, p = design.features.shape
        if type(point.objective.loss) is SquaredLoss and p <= min(n, _MOST_IN_GRAM):
            matrix = design.gram.take(columns, axis=0).take(columns, axis=1)
            matrix *= outputs == outputs[:, None]
        else:
            matrix = _loss_hessian(point, outputs, design.columns(columns))
        matrix.flat[:: len(matrix) + 1] += point.objective.l2[columns]
        self.units = _units(matrix.diagonal())
        self.matrix = matrix * self.units * self.units[:, None]

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self.matrix @ vector

    def solve(self, free: np.ndarray, right_side: np.ndarray) -> np.ndarray:
        """x with H[free, free]·x ≈ right_side. H may be singular."""
        for damping in DAMPING * 100.0 ** np.arange(8):
            block = self.matrix.take(free, axis=0).take(free, axis=1)
            block.flat[:: len(block) + 1] += damping
            _, solution, failed = dposv(block.T, right_side, lower=True, overwrite_a=True)
            if not failed:
                return solution
        return right_side


class ImplicitHessian:
    """A `DenseHessian` that is never stored. Its products go through the features."""

    def __init__(self, point: Point, outputs: np.ndarray, columns: np.ndarray) -> None:
        used, positions = np.unique(columns, return_inverse=True)
        self.features = point.objective.design.columns(used)
        self.places = (outputs, positions)
        self.loss = point.loss
        self.l2 = point.objective.l2[columns]
        self.units = _units((self.loss.curvature @ self.features**2)[self.places] + self.l2)

    def times(self, vector: np.ndarray) -> np.ndarray:
        change = np.zeros((len(self.loss.gradient), self.features.shape[1]))
        change[self.places] = self.units * vector
        product = self.loss.hessian_times(change @ self.features.T) @ self.features
        return self.units * (product[self.places] + self.l2 * change[self.places])

    def solve(self, free: np.ndarray, right_side: np.ndarray) -> np.ndarray:
        def times(part: np.ndarray) -> np.ndarray:
            vector = np.zeros(len(self.units))
            vector[free] = part
            return self.times(vector)[free] + DAMPING * part

        operator = LinearOperator((len(free), len(free)), times, dtype=np.float64)
        return cg(operator, right_side, rtol=1e-2, maxiter=500)[0]


Hessian = DenseHessian | ImplicitHessian


def _loss_hessian(point: Point, outputs: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Among some parameters, of which each has an entry of `outputs` and a column of `features`."""
    matrix = np.zeros((len(outputs), len(outputs)))
    edges = np.searchsorted(outputs, np.arange(len(point.params) + 1))
    for output, diagonal in enumerate(point.loss.diagonal):
        block = slice(edges[output], edges[output + 1])
        weighted = features[:, block] * np.sqrt(diagonal)[:, None]
        matrix[block, block] = weighted.T @ weighted
    if point.loss.probabilities is not None:
        roots = point.loss.probabilities * np.sqrt(point.objective.loss.weights)
        weighted = features * roots.T[:, outputs]
        matrix -= weighted.T @ weighted
    return matrix


def rough_cost(objective: Objective) -> float:
    """About how many gradients take as long as `rough_inverse`."""
    n, p = objective.design.features.shape
    return 1 + (min(n, _DRAWS_PER_COLUMN * p) + p) * p / (30 * n)


def rough_inverse(point: Point) -> Inverse:
    """The inverse of a rough Hessian, which keeps the outputs apart."""
    norms = point.objective.design.norms
    factors = [_rough_factor(point.objective, curvature) for curvature in point.loss.curvature]

    def times(gradient: np.ndarray) -> np.ndarray:
        sides = zip(factors, gradient / norms, strict=True)
        step = np.array([strsv(root, strsv(root, side, trans=1)) for root, side in sides]) / norms
        # Softmax ignores what all classes share, and its optimum has none of it.
        return step if len(factors) == 1 else step - step.mean(axis=0)

    return times


def _rough_factor(objective: Objective, curvature: np.ndarray) -> np.ndarray:
    """The Cholesky factor of one output's Hessian, on columns of unit length.

    Samples drawn in proportion to their `curvature` show it well enough, even in float32.
    """
    design = objective.design
    p, reached = len(design.norms), np.cumsum(curvature)
    quantum = max(reached[-1] / (_DRAWS_PER_COLUMN * p), 1e-300)
    counts = np.diff(np.floor(reached / quantum), prepend=0)
    drawn, width = np.flatnonzero(counts), len(design.means)
    rows = np.full((len(drawn), p), design.constant / design.norms[-1], np.float32)
    np.divide(design.features[drawn], design.norms[:width], out=rows[:, :width])
    rows[:, :width] -= (design.offsets / design.norms[:width]).astype(np.float32)
    rows *= np.sqrt(counts[drawn], dtype=np.float32)[:, None]
    matrix = (rows.T @ rows).astype(np.float64) * quantum
    # The floors cover rounding, and a rare feature that those samples miss.
    floor = 1e-4 * matrix.diagonal() + 1e-3 * curvature.mean() + 1e-100
    matrix.flat[:: p + 1] += floor + objective.l2 / design.norms**2
    return dpotrf(matrix.T, overwrite_a=True, clean=False)[0].astype(np.float32)


def _units(diagonal: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(np.where(diagonal > 1e-200, diagonal, 1))


def newton_target(point: Point, chosen: np.ndarray) -> tuple[np.ndarray, float]:
    """Minimise the objective's second-order model over the parameters where `chosen` is true.

    Returns all the parameters, and the fall that the model predicts (infinite if unsolved).
    """
    outputs, columns = np.nonzero(chosen)
    kind = DenseHessian if len(columns) <= MOST_DENSE else ImplicitHessian
    hessian = kind(point, outputs, columns)
    start = point.params[chosen] / hessian.units
    gradient = point.gradient[chosen] * hessian.units
    l1 = point.objective.l1[columns] * hessian.units
    end, end_gradient, solved = _minimise(hessian, start, gradient, l1)
    target = point.params.copy()
    target[chosen] = end * hessian.units
    return target, -_change(start, gradient, end, end_gradient, l1) if solved else np.inf


def _change(
    x: np.ndarray, gradient: np.ndarray, end: np.ndarray, end_gradient: np.ndarray, l1: np.ndarray
) -> float:
    """The model at `end` less the model at `x`. The trapezium rule is exact for a quadratic."""
    return float((end - x) @ (gradient + end_gradient) / 2 + l1 @ (np.abs(end) - np.abs(x)))


def _minimise(
    hessian: Hessian, x: np.ndarray, gradient: np.ndarray, l1: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Proximal steps find which parameters are zero, and linear solves then place the others."""
    goal = 0.05 * np.linalg.norm(least_slope(x, gradient, l1))
    for attempt in range(1, 9):
        if l1.any():
            x, gradient = _proximal_steps(hessian, x, gradient, l1, 15 * attempt)
        x, gradient = _solve_nonzero(hessian, x, gradient, l1, 10 * attempt**2)
        if np.linalg.norm(least_slope(x, gradient, l1)) <= goal:
            return x, gradient, True
    return x, gradient, False


def _proximal_steps(
    hessian: Hessian, x: np.ndarray, gradient: np.ndarray, l1: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Accelerated proximal gradient steps, whose length adapts to the curvature that they meet."""
    ahead, ahead_gradient = x, gradient
    curvature, streak, unchanged = 2.0, 0, 0
    for _ in range(count):
        while True:
            end = soft_threshold(ahead - ahead_gradient / curvature, l1 / curvature)
            move = end - ahead
            turn = hessian.times(move)
            if not move @ turn > curvature * (move @ move):
                break
            curvature *= 2
        end_gradient = ahead_gradient + turn
        if _change(x, gradient, end, end_gradient, l1) >= 0:
            if not streak:
                break
            ahead, ahead_gradient, streak = x, gradient, 0
            continue
        momentum = streak / (streak + 3)
        ahead = end + momentum * (end - x)
        ahead_gradient = end_gradient + momentum * (end_gradient - gradient)
        unchanged = 0 if (np.sign(end) != np.sign(x)).any() else unchanged + 1
        x, gradient, streak = end, end_gradient, streak + 1
        if unchanged > count // 10:  # the signs have settled, and a linear solve does the rest
            break
    return x, gradient


def _solve_nonzero(
    hessian: Hessian, x: np.ndarray, gradient: np.ndarray, l1: np.ndarray, most_solves: int
) -> tuple[np.ndarray, np.ndarray]:
    """Solve for the nonzero parameters with their signs held, dropping those that reach zero."""
    for _ in range(most_solves if isinstance(hessian, DenseHessian) else 1):
        free = np.flatnonzero((x != 0) | (l1 == 0))
        if not free.size:
            break
        step = np.zeros_like(x)
        step[free] = -hessian.solve(free, (gradient + l1 * np.sign(x))[free])
        crossing = np.flatnonzero((l1 > 0) & (x * (x + step) < 0))
        if not crossing.size:
            return x + step, gradient + hessian.times(step)
        # Stopping at the first zero always descends. Try passing 2, 4, 8… zeros and holding them.
        zero_at = -x[crossing] / step[crossing]
        lengths = np.append(np.sort(zero_at)[2 ** np.arange(len(crossing).bit_length()) - 1], 1)
        best, lowest = (x, gradient), np.inf
        for length in lengths:
            end = x + length * step
            end[crossing[zero_at <= length]] = 0
            end_gradient = gradient + hessian.times(end - x)
            if (change := _change(x, gradient, end, end_gradient, l1)) > lowest:
                break
            best, lowest = (end, end_gradient), change
        x, gradient = best
    return x, gradient
