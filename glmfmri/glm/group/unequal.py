"""Standard errors of least-squares group effects when subjects differ in their noise.

One mechanism serves groups, slopes and within-subject terms, for t and F. Each map is divided by
its usual noise (`map_noise`), which gives every place a pooled variance and a sandwich estimate.
Their ratio B then corrects the pooled test, by as much as places really differ (`shrinkage`). An F
test takes B in the direction of the place's own effect, where an error would matter.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmfmri.glm.group.map_noise import MapNoise, learn_map_noise, varying
from glmfmri.glm.group.shrinkage import LOG_RATIOS, as_corrections, critical_values, with_skew
from glmfmri.glm.group.solver import NO_DIRECTION, Coverage, times

_PLACES_FOR_KINDS = 16_000
_EXACT_SHARES, _FEW_PLACES = 100, 10
_TRUST_IN_KURTOSIS = 0.7  # with all of it, t noise on 3 dof has twice too many p below 10⁻⁵
_MOST_DIRECTIONS = 6


@dataclass(frozen=True, eq=False)
class WeightedDesign:
    """A contrast of a design whose maps are each divided by their noise.

    Places lead each array. They have a single entry where no place lacks a map.
    """

    layout: Coverage
    rows: np.ndarray
    """(q, rank), orthonormal: what is tested."""
    variances: np.ndarray
    """(maps,) each map's relative variance."""
    assumed: float = 0.0
    """The pooled variance of a place that is fitted exactly. With 0, such a place has no test."""

    @cached_property
    def basis(self) -> np.ndarray:
        """(places, maps, rank), orthonormal, with a column of zeros for what cannot be fitted."""
        return self.layout.orthonormal(self.layout.present / self.variances)

    @cached_property
    def freedom(self) -> np.ndarray:
        """(places, maps): each map's share of the residual degrees of freedom."""
        return self.layout.present - (self.basis**2).sum(axis=2)

    @cached_property
    def influence(self) -> np.ndarray:
        """(places, q, maps): the weights of the divided maps in the ordinary estimate."""
        return self.rows @ self.layout.estimators * np.sqrt(self.variances)

    @cached_property
    def spread(self) -> np.ndarray:
        """(places, q, q): the covariance of the estimate where the pooled variance is 1."""
        lost = ~self.layout.estimates(self.rows)[:, None, None]
        return np.where(lost, np.eye(len(self.rows)), self.influence @ self.influence.mT)

    @cached_property
    def loadings(self) -> np.ndarray:
        """(places, q, maps): the weights of the residuals in the HC2 sandwich.

        They follow only the design's trend in the variances. One subject who is noisy in a place
        enlarges the residuals along with the estimate, which does no harm; it is a whole group,
        or one end of a covariate, that the sandwich must watch.
        """
        basis, logs = self.layout.basis, np.log(self.variances)
        trend = np.exp(np.clip(basis @ (basis.T @ logs), logs.min(), logs.max()))
        estimators = self.layout.estimators
        freedom = 1 - (estimators * basis.T).sum(axis=1)
        inflation = np.divide(trend, freedom, np.zeros_like(freedom), where=freedom > 1e-6)
        return self.rows @ estimators * np.sqrt(inflation)[:, None]

    def ratio(
        self, residuals: np.ndarray, scatter: np.ndarray, direction: np.ndarray
    ) -> np.ndarray:
        """B (places,): the sandwich over its expected value, along `direction` (places, q, k).

        `residuals` (places, k, maps) are of k measures, with the pooled covariance `scatter`.
        """
        if direction[0].size == 1:  # there is only one direction, even if the effect is 0
            direction = np.ones_like(direction)
        weights = times(direction.mT, self.loadings)
        sandwich = (np.einsum("vki,vki->vi", weights, residuals) ** 2).sum(axis=1)
        expected = np.einsum("vki,vli,vkl->v", weights, weights * self.freedom[:, None], scatter)
        return np.divide(sandwich, expected, np.ones_like(sandwich), where=expected > 0)

    @cached_property
    def sandwich_error(self) -> np.ndarray:
        """(places,): roughly how much 1/dof of the sandwich exceeds that of the pooled variance."""
        weights = (self.loadings * np.linalg.solve(self.spread, self.loadings)).sum(axis=1)
        total = (weights * self.freedom).sum(axis=1)
        error = len(self.rows) * (weights**2 * self.freedom).sum(axis=1) / (total**2 + 1e-300)
        return np.clip(error - 1 / np.maximum(self.freedom.sum(axis=1), 0.5), 1e-9, 1)


@dataclass(frozen=True, eq=False)
class UnequalNoise:
    """What the places of a map have taught about testing one contrast."""

    complete: WeightedDesign
    """The design of the places that every subject has."""
    corrections: np.ndarray
    """(2, `LOG_RATIOS`): the factor on the pooled variance, and what is added to 1/dof."""
    of_flips: np.ndarray
    """The same for flipped residuals, which have no skew and did not set the variances."""
    independent: float
    """How many unrelated places it was learnt from, beside any one of them."""

    def design(self, present: np.ndarray) -> WeightedDesign:
        """The design of places that have the maps marked in `present` (places, maps)."""
        if present.all():
            return self.complete
        return replace(self.complete, layout=Coverage(self.complete.layout.basis, present))

    def correct(
        self, ratio: np.ndarray, dof: np.ndarray, design: WeightedDesign
    ) -> tuple[np.ndarray, np.ndarray]:
        """The factor on the pooled variance, and what becomes of its `dof`, for B (..., places).

        Missing maps can leave the sandwich on fewer residuals than the table knows of. Such a
        place leans on its own sandwich in proportion.
        """
        position = np.log(np.clip(ratio, *np.exp(LOG_RATIOS[[0, -1]]).tolist()))
        position = (position - float(LOG_RATIOS[0])) / float(LOG_RATIOS[1] - LOG_RATIOS[0])
        node = position.astype(np.intp)
        position -= node
        levels = self.corrections.astype(ratio.dtype)
        slopes = np.diff(levels, append=levels[:, -1:])
        factor, excess = levels.take(node, axis=1) + slopes.take(node, axis=1) * position
        if design is not self.complete:
            own = np.maximum(1 - (self.complete.sandwich_error / design.sandwich_error) ** 2, 0)
            factor += own * (ratio - factor)
            excess += own * np.maximum(design.sandwich_error - excess, 0)
        return factor, np.maximum(1 / (1 / dof + excess), np.minimum(dof, 1))


def learning_places(present: np.ndarray) -> np.ndarray:
    """Indices of evenly spaced places that every map has, given `present` (maps, places)."""
    complete = np.flatnonzero(present.all(axis=0))
    return complete[:: 1 + len(complete) // _PLACES_FOR_KINDS]


def learn_noise(values: np.ndarray, basis: np.ndarray, rows: np.ndarray) -> UnequalNoise:
    """Learn from complete `values` (measures, maps, places) how to test `rows` (q, rank).

    `basis` (maps, rank) is the design, and both it and `rows` are orthonormal.
    """
    tested, values = len(rows) * len(values), varying(np.hstack([*values], dtype=float), basis)
    few = learn_map_noise(values, basis)
    squares = replace(few, values=values).squares
    design = WeightedDesign(Coverage(basis, np.ones((1, len(basis)), bool)), rows, few.variances)
    dof, needed, doubt, skewness = len(basis) - basis.shape[1], [], 0.0, 0.0
    for direction in _directions(design):
        weights = (direction @ design.loadings[0]) ** 2 + NO_DIRECTION**2
        weights /= weights @ few.freedom
        shares, seen = _shares(weights, few), few.passed_on(weights)
        profiles = _profiles(design, direction, weights, seen, few.independent)
        # Long tails spread B by κ Σ Kᵢᵢ², beside the normal 2 tr K², for K = MCM − M/d.
        normal = 2 * (shares**2).sum() - 2 / dof + 1e-12
        from_tails = few.kurtosis * ((seen - few.freedom / dof) ** 2).sum()
        damping = (1 + _TRUST_IN_KURTOSIS * from_tails / normal) ** -0.5
        independent = min(few.independent, few.independent_among(weights))
        needed.append(
            critical_values(shares, profiles, weights @ squares, independent, tested, damping)
        )
        influence = direction @ design.influence[0]
        influence /= np.linalg.norm(influence)
        skewness = max(skewness, few.skewness * abs((influence**3).sum()))
        # A subject of high leverage moves the estimate by more than any residual shows. One who
        # is alone in a group shows nothing, and is taken to be as noisy as the others.
        carried = influence**2 * (few.freedom > 1e-6)
        hidden = carried - seen * carried.sum()
        doubt = max(doubt, hidden @ few.posterior_times(hidden) / 2)

    def corrections(critical: np.ndarray) -> np.ndarray:
        factors, excesses = as_corrections(critical, tested, dof)
        return np.array([factors, excesses + doubt])

    strictest = np.max(needed, axis=0)
    of_flips = corrections(strictest)
    observed = corrections(with_skew(strictest, skewness)) if skewness else of_flips.copy()
    observed[0] /= 1 - few.overfit
    return UnequalNoise(design, observed, of_flips, few.independent)


def _profiles(
    design: WeightedDesign,
    direction: np.ndarray,
    weights: np.ndarray,
    seen: np.ndarray,
    independent: float,
) -> np.ndarray:
    """The `profiles` of `critical_values`, for places whose noise grows with subjects' `weights`.

    `seen` (maps,) is what each map's variance adds to the sandwich's mean. The best estimate is
    independent of the residuals, and the ordinary one differs from it by a function of them. For a
    noisy group that is nothing, but it is much where a few subjects at one end of a slope are
    noisy. Which subjects those are is a guess, so the root of the efficiency is taken, for safety.
    That caution, and the allowance for the sandwich's own bias, matter in the far tail that many
    `independent` places are read in. A few places are tested cautiously enough without them, and
    with the noise at the very ends of a slope, where for many it spreads along the slope.
    """
    caution = independent / (independent + _FEW_PLACES)
    position = ((weights - weights.min()) / max(np.ptp(weights), 1e-9)) ** (3 - 2.5 * caution**0.5)
    variances = 1 + np.append(0, np.geomspace(0.1, 1000, 25))[:, None] * position
    row, freedom = direction @ design.rows, design.freedom[0]
    best = np.linalg.solve(design.layout.gram(1 / (variances * design.variances)), row) @ row
    ordinary, sandwiches = variances @ (direction @ design.influence[0]) ** 2, variances @ seen
    whole = np.maximum(ordinary / ordinary[0] / sandwiches, 1) ** caution
    apart = whole * np.minimum(best / best[0] / (ordinary / ordinary[0]), 1) ** (1 - caution / 2)
    mean_ratios = sandwiches / (variances @ freedom) * freedom.sum()
    return np.array([mean_ratios, apart, whole - apart])


def _directions(design: WeightedDesign) -> list[np.ndarray]:
    """Combinations (q,) of the tested rows that lean most on single subjects, no two alike.

    Between three groups these are each group against the other two.
    """
    influence = design.rows @ design.layout.basis.T
    lengths, chosen = np.linalg.norm(influence, axis=0), list[np.ndarray]()
    remaining = lengths > 1e-6
    while remaining.any() and len(chosen) < _MOST_DIRECTIONS:
        subject = np.argmax(lengths.round(9) * remaining)
        chosen.append(influence[:, subject] / lengths[subject])
        remaining &= np.abs(chosen[-1] @ influence) < 0.85 * lengths
    return chosen


def _shares(weights: np.ndarray, noise: MapNoise) -> np.ndarray:
    """The rising eigenvalues of M·diag(weights)·M, which sum to 1.

    In a large study only the most influential maps are decomposed. The others hardly interact.
    """
    order = np.argsort(-weights, kind="stable")
    top, rest = order[:_EXACT_SHARES], order[_EXACT_SHARES:]
    scaled = noise.whitened_basis[top] * np.sqrt(weights[top])[:, None]
    exact = np.maximum(np.linalg.eigvalsh(np.diag(weights[top]) - scaled @ scaled.T), 0)
    shares = np.sort(np.concatenate([exact, weights[rest]]))[noise.basis.shape[1] :]
    return shares / shares.sum()
