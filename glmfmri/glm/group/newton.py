"""Minimise the deviance of a mixed model in each place, by Newton's method.

Derivatives are central differences. A deviance costs little more than reading the place's
products, and the last Hessian is the observed information that Satterthwaite's method needs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmfmri.glm.group.likelihood import Likelihood

_STEP = 3e-4  # of differences, as a share of the roots' scales
_GRID = np.linspace(0.2, 3.2, 6)  # of asinh(root), in which the deviance is nearly a parabola
_RESTARTS = np.geomspace(0.5, 12, 8)  # the typical sizes of further starts
_LEVELS_PER_PARAMETER = 15  # with more than this, no second minimum has been seen
_SAME = 1e-4  # two deviances this close belong to one minimum
_MOST_ITERATIONS, _MOST_SHORTENINGS = 60, 12
_GAIN = 2e-7  # a place has converged when Newton's step promises less of the deviance than this
_FLAT = 1e-3  # less curvature than this means that the data cannot tell two covariances apart
_LARGEST_ROOT = 2e3  # beyond it the residuals are nothing, and differences are rounding error


class Minimum(NamedTuple):
    """Places lead each array."""

    roots: np.ndarray
    deviance: np.ndarray
    spread: np.ndarray
    """(places, parameters, parameters): the roots' covariance, in units of their `scales`."""
    converged: np.ndarray


def minimise(likelihood: Likelihood) -> Minimum:
    """The lowest minimum that is found in each place.

    A small study can have several, where it leaves the variances in doubt. Such places, and any
    that fail, are tried again from far apart.
    """
    structure, places = likelihood.structure, np.arange(len(likelihood.varies))
    best, count = descend(likelihood, places, _start(likelihood)), structure.pairs.shape[1]
    is_small = structure.pattern.levels.max() < _LEVELS_PER_PARAMETER * count
    in_doubt = is_small & (np.einsum("vkk->v", best.spread) > 1)
    if not len(again := np.flatnonzero(likelihood.varies & (in_doubt | ~best.converged))):
        return best
    starts = np.random.default_rng(0).normal(size=(len(_RESTARTS), count)) * _RESTARTS[:, None]
    others = descend(likelihood, again.repeat(len(starts)), np.tile(starts, (len(again), 1)))
    # A descent that failed wins only if it is clearly lower, and the place then has no fit.
    scores = (others.deviance + _SAME * ~others.converged).reshape(len(again), -1)
    first = np.where(best.converged, best.deviance - _SAME, best.deviance + _SAME)
    is_better = scores.min(axis=1) < first[again]
    winners = (np.arange(len(again)) * len(starts) + scores.argmin(axis=1))[is_better]
    for whole, part in zip(best, others, strict=True):
        whole[again[is_better]] = part[winners]
    return best


def _start(likelihood: Likelihood) -> np.ndarray:
    """Uncorrelated effects, with each variance in turn at the lowest of a parabola on a grid."""
    places, is_variance = np.arange(len(likelihood.varies)), np.equal(*likelihood.structure.pairs)
    roots = np.tile(1.0 * is_variance, (len(places), 1))
    for parameter in np.flatnonzero(is_variance):
        tried = roots[:, None].repeat(len(_GRID), axis=1)
        tried[:, :, parameter] = np.sinh(_GRID)
        deviance = likelihood.deviance(places, tried)
        lowest = deviance.argmin(axis=1)
        around = np.clip(np.add.outer([-1, 0, 1], lowest), 0, len(_GRID) - 1)
        before, at, after = deviance[places, around]
        offset = (before - after) / np.maximum(before + after - 2 * at, 1e-9) / 2
        offset[lowest == 0] = 0  # at a root of exactly 0 there would be no slope to follow
        roots[:, parameter] = np.sinh(_GRID[lowest] + offset * (_GRID[1] - _GRID[0]))
    return roots


def descend(
    likelihood: Likelihood, places: np.ndarray, roots: np.ndarray, gain: float = _GAIN
) -> Minimum:
    """Go downhill from `roots` (places, parameters), in place, until a step promises no `gain`."""
    deviance = likelihood.deviance(places, roots[:, None])[:, 0]
    spread, converged = np.zeros((*roots.shape, roots.shape[1])), np.zeros(len(places), bool)
    active = np.flatnonzero(likelihood.varies[places])
    for _ in range(_MOST_ITERATIONS):
        if not len(active):
            break
        scales = likelihood.structure.scales(roots[active])
        gradient, hessian = _derivatives(
            likelihood, places[active], roots[active], scales, deviance[active]
        )
        curvatures, axes = np.linalg.eigh(hessian)
        slopes = np.einsum("vka,vk->va", axes, gradient)
        sizes = np.maximum(np.abs(curvatures), _FLAT)
        moves = -slopes / sizes
        is_saddle = curvatures < -_FLAT
        is_done = (-(moves * slopes).sum(axis=1) < gain) & ~is_saddle.any(axis=1)
        converged[active[is_done]] = True
        spread[active[is_done]] = 2 * (axes / sizes[:, None])[is_done] @ axes[is_done].mT
        # A root of zero always has a slope of zero, so only its curvature can show the way out.
        moves = np.where(is_saddle, np.copysign(np.clip(np.abs(moves), 0.2, 0.5), moves), moves)
        steps = np.einsum("vka,va->vk", axes, np.clip(moves, -0.5, 0.5)) * scales
        roots[active[is_done]] += steps[is_done]
        active, steps = active[~is_done], steps[~is_done]
        waiting = active
        for _ in range(_MOST_SHORTENINGS):
            if not len(waiting):
                break
            tried = roots[waiting] + steps
            reached = likelihood.deviance(places[waiting], tried[:, None])[:, 0]
            is_lower = reached < deviance[waiting]
            roots[waiting[is_lower]] = tried[is_lower]
            deviance[waiting[is_lower]] = reached[is_lower]
            waiting, steps = waiting[~is_lower], steps[~is_lower] / 3
        is_lost = np.isin(active, waiting) | (np.abs(roots[active]).max(axis=1) > _LARGEST_ROOT)
        active = active[~is_lost]
    return Minimum(roots, deviance, spread, converged)


def _derivatives(
    likelihood: Likelihood,
    places: np.ndarray,
    roots: np.ndarray,
    scales: np.ndarray,
    deviance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and the Hessian at `roots`, in units of their `scales`."""

    def rises(offsets: np.ndarray) -> np.ndarray:
        around = roots[:, None] + offsets * scales[:, None]
        return likelihood.deviance(places, around) - deviance[:, None]

    return differences(rises, roots.shape[1])


def differences(
    rises: Callable[[np.ndarray], np.ndarray], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients (..., count) and Hessians of functions of `count` parameters.

    For offsets (points, count), `rises` gives how much each function changes, (..., points).
    """
    axes, (first, second) = np.eye(count), np.triu_indices(count, 1)
    directions = _STEP * np.vstack([axes, axes[first] + axes[second]])
    ahead, behind = np.split(rises(np.vstack([directions, -directions])), 2, axis=-1)
    bends = (ahead + behind) / _STEP**2
    hessian = bends[..., :count, None] * axes
    mixed = (bends[..., count:] - bends[..., first] - bends[..., second]) / 2
    hessian[..., first, second] = hessian[..., second, first] = mixed
    return (ahead - behind)[..., :count] / (2 * _STEP), hessian
