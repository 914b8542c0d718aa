"""Optimisers. Each yields ever better points; `minimise` decides when one is good enough."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from glmfmri.errors import OptionError
from glmfmri.models.checks import DivergenceError
from glmfmri.models.objective import Objective, Point
from glmfmri.models.penalties import soft_threshold
from glmfmri.models.quadratic import MOST_DENSE, Inverse, newton_target, rough_cost, rough_inverse
from glmfmri.options import Options
from glmfmri.parallel import blocks

_MOST_CHEAP_STEPS, _MOST_PAIRS = 75, 20
_COSTLY_HESSIAN = 2e7  # samples × parameters²

_Pairs = deque[tuple[np.ndarray, np.ndarray, float]]
"""The latest moves, each with the change in the gradient and the product of the two."""


class Optimiser(Options):
    """How to minimise an objective."""

    solver: Literal["auto", "newton", "lbfgs", "gd", "sgd", "random"] = "auto"
    """'auto' is a closed form where there is one, and otherwise (quasi-)Newton steps."""
    tol: PositiveFloat | None = None
    """Stop when the objective is within this share of its minimum. Each solver has a default."""
    max_iter: PositiveInt | None = None
    """The most steps, or passes over the data for 'sgd'. Each solver has a default."""
    step_scale: PositiveFloat = 1.0
    """The step of 'gd' and the first step of 'sgd', as a multiple of the safe one."""
    batch_size: PositiveInt = 32
    """Samples per step of 'sgd'."""
    random_state: NonNegativeInt | None = 0
    """The seed of 'sgd' and 'random'."""

    @property
    def tolerance(self) -> float:
        return self.tol or _METHODS[self.solver].tol

    @property
    def most_steps(self) -> int:
        return self.max_iter or _METHODS[self.solver].max_iter


@dataclass(frozen=True)
class Minimum:
    """Where an optimiser stopped."""

    params: np.ndarray
    history: np.ndarray
    """The objective at the start and after each step."""
    excess: float
    """How far the objective may still be above its minimum."""
    converged: bool


Steps = Iterator[tuple[Point, float | None]]
"""Points, each with its excess over the minimum if the optimiser knows it."""


def minimise(
    objective: Objective, optimiser: Optimiser, start: np.ndarray | None = None
) -> Minimum:
    """Step from `start`, or from the model with no features, until the optimum or `max_iter`."""
    null = objective.null_point()
    point = null if start is None else objective.at(start)
    history, ceiling, next_check = [point.value], max(point.value, null.value), 0.0

    def allowance(value: float) -> float:
        # The floor lets a perfect fit, whose minimum is zero, converge.
        return optimiser.tolerance * max(value, 1e-10 * null.value)

    steps = _METHODS[optimiser.solver].steps(point, optimiser)
    with np.errstate(over="ignore", invalid="ignore"):
        for point, excess in islice(steps, optimiser.most_steps):
            stalled = abs(history[-1] - point.value) <= allowance(point.value)
            history.append(point.value)
            if not point.value <= 1e6 * ceiling + 1e-20:
                break
            # Slow progress is no proof of an optimum, only the cue for the costlier test.
            if excess is None and stalled and len(history) > next_check:
                excess, next_check = _excess(point), 1.1 * len(history)
            if excess is not None and excess <= allowance(point.value):
                return Minimum(point.params, np.array(history), excess, True)
    if not point.value <= 1.01 * ceiling + 1e-20:
        raise DivergenceError(
            f"Solver {optimiser.solver!r} diverged: the objective rose from {history[0]:.4g} to "
            f"{point.value:.4g}. Lower step_scale (now {optimiser.step_scale:g}), or use "
            "solver='auto'."
        )
    excess = _excess(objective.at(point.params))  # the last step may have been a rough one
    return Minimum(point.params, np.array(history), excess, excess <= allowance(point.value))


def _excess(point: Point) -> float:
    """The duality gap, or the fall that a Newton step predicts where that is less."""
    if point.is_stationary():
        return 0.0
    penalty = point.objective.penalty
    gap = point.duality_gap() if penalty.l1 or penalty.l2 else point.value
    if point.params.size > MOST_DENSE and (penalty.l1 or penalty.l2):
        return gap
    return min(gap, abs(newton_target(point, np.ones(point.params.shape, dtype=bool))[1]))


def _line_search(point: Point, target: np.ndarray) -> Point | None:
    """The first point, halving back from `target`, that lowers the objective enough (Armijo)."""
    objective, step = point.objective, target - point.params
    slope = np.vdot(point.gradient, step)
    slope += np.sum(objective.l1 * (np.abs(target) - np.abs(point.params)))
    rounding = 64 * np.finfo(objective.design.features.dtype).eps
    for length in 0.5 ** np.arange(60):
        trial = objective.at(point.params + length * step)
        lacking = trial.value - point.value - 1e-4 * length * slope - rounding * point.value
        if lacking <= 0 or lacking <= rounding * np.abs(point.loss.gradient * point.scores).sum():
            return trial
    return None


def _newton(point: Point, optimiser: Optimiser) -> Steps:
    """Newton's method. With an L1 term it is proximal, and moves a working set of parameters."""
    sparse = point.objective.penalty.l1 > 0
    while not point.is_stationary():
        chosen = _working_set(point) if sparse else np.ones(point.params.shape, dtype=bool)
        target, fall = newton_target(point, chosen)
        if (better := _line_search(point, target)) is None:
            return
        point = better
        yield point, max(point.duality_gap(), 0) if sparse else abs(fall)
    yield point, 0.0


def _automatic(point: Point, optimiser: Optimiser) -> Steps:
    """Newton's method, after cheaper steps where the penalty is L2 and a Hessian is costly.

    Those start from the Hessian's diagonal. A rough Hessian replaces it, and is renewed as the
    curvature moves to the samples near the boundary, whenever that should save more than it costs.
    They are in float32 for as long as that helps, but only a point in float64 can end the fit.
    """
    exact, pairs = point.objective, _Pairs(maxlen=_MOST_PAIRS)
    (n, p), penalty = exact.design.features.shape, exact.penalty
    if penalty.l1 or not penalty.l2 or n <= p or n * point.params.size**2 <= _COSTLY_HESSIAN:
        yield from _newton(point, optimiser)
        return
    inverse, cost = _diagonal_inverse(exact), rough_cost(exact)
    for objective in (exact.in_single_precision(), exact):
        point, is_exact = objective.at(point.params), objective is exact
        bounds, goal = [point.convexity_bound()], optimiser.tolerance
        for _ in range(_MOST_CHEAP_STEPS):
            if is_exact and bounds[-1] <= goal * point.value:
                yield point, bounds[-1]
            better = _quasi_newton_step(point, inverse, pairs)
            if better is None:
                break
            has_stalled, point = better.value >= point.value, better
            bounds.append(point.convexity_bound())
            yield point, bounds[-1] if is_exact else np.inf
            has_stalled &= min(bounds[-3:]) > min(bounds)
            if has_stalled or bounds[-1] <= goal * point.value:
                break
            if _steps_left(bounds, goal * point.value, cost) > cost + 8:
                # A second guess gains less than the first, so it must promise more.
                inverse, bounds, cost = rough_inverse(point), bounds[-1:], 2 * cost
                pairs.clear()
    yield from _newton(point, optimiser)


def _steps_left(bounds: list[float], goal: float, cost: float) -> float:
    """The steps to the `goal` at the recent rate of the `bounds`, or 0 if those are too few."""
    if len(bounds) < 4 + cost / 4:
        return 0
    recent = len(bounds) // 2
    rate = np.log(min(bounds[:-recent]) / min(bounds)) / recent
    return np.log(min(bounds) / goal) / max(rate, 1e-9)


def _working_set(point: Point) -> np.ndarray:
    """The parameters in use, and the zeros that most want to move."""
    chosen = (point.params != 0) | (point.objective.l1 == 0)
    waiting = np.flatnonzero(~chosen & (point.violation > 0))
    room = max(50, int(chosen.sum()) // 2, min(point.scores.shape[1] // 10, 500))
    if len(waiting) > room:
        waiting = waiting[np.argpartition(point.violation.flat[waiting], -room)[-room:]]
    chosen.flat[waiting] = True
    return chosen


def _lbfgs(point: Point, optimiser: Optimiser) -> Steps:
    """Limited-memory BFGS, scaled by the Hessian's diagonal to undo the features' units."""
    if point.objective.penalty.l1:
        raise OptionError("Solver 'lbfgs' cannot fit an L1 penalty. Use solver='auto'.")
    inverse, pairs = _diagonal_inverse(point.objective), _Pairs(maxlen=_MOST_PAIRS)
    while not point.is_stationary() and (better := _quasi_newton_step(point, inverse, pairs)):
        yield (point := better), None


def _diagonal_inverse(objective: Objective) -> Inverse:
    typical = objective.loss.max_curvature * objective.loss.weights.mean()
    return partial(np.multiply, 1 / (typical * objective.design.norms**2 + objective.l2))


def _quasi_newton_step(point: Point, inverse: Inverse, pairs: _Pairs) -> Point | None:
    """A step of limited-memory BFGS, which adds to the `pairs`. None if it can gain no more."""
    direction, shares = -point.gradient, []
    for move, turn, curvature in reversed(pairs):
        shares.append(np.vdot(move, direction) / curvature)
        direction = direction - shares[-1] * turn
    direction = inverse(direction)
    if pairs:
        _, turn, curvature = pairs[-1]
        direction *= curvature / np.vdot(turn, inverse(turn))
    for (move, turn, curvature), share in zip(pairs, reversed(shares), strict=True):
        direction += (share - np.vdot(turn, direction) / curvature) * move
    better = _line_search(point, point.params + direction)
    if better is None:
        return None
    move, turn = better.params - point.params, better.gradient - point.gradient
    if (curvature := float(np.vdot(move, turn))) > 0:
        pairs.append((move, turn, curvature))
    return better


def _safe_step(objective: Objective, batch_size: int) -> float:
    """1/L, where L bounds the curvature of the loss as a batch of this size estimates it."""
    rows = objective.design.matrix * np.sqrt(objective.loss.weights.T)
    n, p = rows.shape
    curvature = np.linalg.eigvalsh(rows @ rows.T if n < p else rows.T @ rows)[-1]
    if batch_size < n:
        one_sample = n * np.einsum("ij,ij->i", rows, rows).max()
        share = (n - batch_size) / (batch_size * (n - 1))
        curvature = share * one_sample + (1 - share) * curvature
    return 1 / (objective.loss.max_curvature * curvature or 1.0)


def _descend(
    objective: Objective, params: np.ndarray, loss_gradient: np.ndarray, step: float
) -> np.ndarray:
    """A gradient step on the loss, then the penalty's proximal step, which is stable at any α."""
    moved = soft_threshold(params - step * loss_gradient, step * objective.l1)
    return moved / (1 + step * objective.l2)


def _gradient_descent(point: Point, optimiser: Optimiser) -> Steps:
    objective = point.objective
    step = optimiser.step_scale * _safe_step(objective, len(objective.design.features))
    while True:
        point = objective.at(_descend(objective, point.params, point.loss_gradient, step))
        yield point, None


def _stochastic_descent(point: Point, optimiser: Optimiser) -> Steps:
    """Shuffled mini-batches. The step shrinks whenever a pass fails to lower the objective."""
    objective, rng = point.objective, np.random.default_rng(optimiser.random_state)
    n = len(objective.design.features)
    size = min(optimiser.batch_size, n)
    step = optimiser.step_scale * _safe_step(objective, size)
    while True:
        params, order = point.params, rng.permutation(n)
        for batch in blocks(n, size):
            rows = objective.design.matrix[order[batch]]
            slope = objective.loss.subset(order[batch]).at(params @ rows.T).gradient @ rows
            # A short last batch takes a shorter step, so that every sample counts the same.
            params = _descend(objective, params, slope * n / len(rows), step * len(rows) / size)
        previous, point = point, objective.at(params)
        if point.value >= previous.value:
            step *= 0.7
        yield point, None


def _random_search(point: Point, optimiser: Optimiser) -> Steps:
    """Keep the Gaussian moves that help, with a radius that lets one in five succeed."""
    objective, rng = point.objective, np.random.default_rng(optimiser.random_state)
    radius = np.sqrt(point.value / point.params.size)
    while True:
        move = radius * rng.standard_normal(point.params.shape) / objective.design.norms
        trial = objective.at(point.params + move)
        if trial.value < point.value:
            point, radius = trial, radius * 1.5
        else:
            radius *= 1.5**-0.25
        yield point, None


@dataclass(frozen=True)
class _Method:
    steps: Callable[[Point, Optimiser], Steps]
    tol: float
    max_iter: int


_METHODS = {
    "auto": _Method(_automatic, 1e-10, 200),
    "newton": _Method(_newton, 1e-10, 200),
    "lbfgs": _Method(_lbfgs, 1e-12, 5_000),
    "gd": _Method(_gradient_descent, 1e-10, 20_000),
    "sgd": _Method(_stochastic_descent, 1e-5, 2_000),
    "random": _Method(_random_search, 1e-4, 20_000),
}
