"""What a mixed model's p allows if independent units differ otherwise than its random terms say.

That happens if some subjects are noisier than the rest, or if the formula lacks a slope. Each unit
adds a part to a contrast's estimate. Those parts make an ordinary regression with a row for each
unit, which `unequal` can test without assuming that the rows are equally noisy.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from glmfmri.glm.distributions import TAIL_BEGINS
from glmfmri.glm.group.ordinary import ordinary_test
from glmfmri.glm.group.scores import UnitScores
from glmfmri.glm.group.solver import Tested, invert
from glmfmri.glm.group.unequal import UnequalNoise, learn_noise, learning_places
from glmfmri.parallel import map_threads, serial_blas

_PLACES, _LEAST_DOF = 1000, 2
_NO_SHARE, _LEAST_SHARE, _LEAST_OVERLAP = 1e-6, 0.01, 0.3
# A misfit that stays within these hardly changes a test.
_LEAST_RATIO, _LEAST_EVENNESS, _MOST_OUTLYING = 1.1, 0.85, 0.005
_FALSE_ALARM = 0.25  # a false one only makes the test cautious, and a few places show little
_OUTLYING = 0.001


class _Parts(NamedTuple):
    """Places lead each array. The model gives the q estimates the covariance I."""

    estimate: np.ndarray
    """(places, q)."""
    residuals: np.ndarray
    """(places, units, q): what each unit's residuals add to the estimate. They sum to 0."""
    overlaps: np.ndarray
    """(places, units, q, rank): their covariance with all the estimates, the tested ones last."""

    def along(self, axis: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The estimate (places,) along `axis` (q,), and the units' residuals and shares of it."""
        shares = axis @ self.overlaps[..., -len(axis) :] @ axis
        return self.estimate @ axis, self.residuals @ axis, shares


@dataclass(frozen=True, eq=False)
class UnitRegression:
    """The regression for one combination `axis` (q,) of the tested effects.

    With s the units' shares of the estimate T, and a their residual parts, unit u has the value
    √sᵤ·T + aᵤ/√sᵤ. The `basis` (units, columns) is orthonormal. Its first column is the usual √s,
    and the others are what fitting the model took from the residuals.
    """

    axis: np.ndarray
    units: np.ndarray
    """The codes of those that have a share."""
    basis: np.ndarray

    @classmethod
    def of(cls, sample: _Parts, axis: np.ndarray) -> "UnitRegression":
        shares = sample.along(axis)[2].mean(axis=0)
        units = np.flatnonzero(shares > _LEAST_SHARE * shares.mean())
        roots = np.sqrt(shares[units] / shares[units].sum())[:, None]
        fitted = axis @ sample.overlaps.mean(axis=0)[units] / roots
        others, sizes, _ = np.linalg.svd(fitted - roots @ (roots.T @ fitted), full_matrices=False)
        return cls(axis, units, np.hstack([roots, others[:, sizes > _LEAST_OVERLAP]]))

    @property
    def dof(self) -> int:
        return len(self.units) - self.basis.shape[1]

    def values(self, parts: _Parts) -> np.ndarray:
        """(units, places), which are NaN where a unit has no maps."""
        estimate, residuals, shares = parts.along(self.axis)
        roots, shares = self.basis[:, :1], shares.T[self.units]
        present = shares > _NO_SHARE**2
        left = np.maximum((present * roots**2).sum(axis=0), _NO_SHARE)
        standard = residuals.T[self.units] / np.sqrt(np.where(present, shares, np.nan))
        # The regression's estimate has the variance 1 / `left`, which these scale back to T's.
        return roots * estimate + standard * np.sqrt(left)

    def mean_sandwich(self, sample: _Parts) -> float:
        """The HC2 variance of the estimate over the model's, on average over the places."""
        _, residuals, shares = sample.along(self.axis)
        kept = shares - np.square(self.axis @ sample.overlaps).sum(axis=2)
        return (residuals**2 * shares / np.where(kept > _NO_SHARE, kept, np.inf)).sum(axis=1).mean()

    def learn(self, sample: _Parts) -> UnequalNoise:
        """The units' noise. Its factor on a place's pooled variance is held to 1 or more."""
        values = self.values(sample)
        complete = values[None, :, learning_places(np.isfinite(values))]
        noise = learn_noise(complete, self.basis, np.eye(1, self.basis.shape[1]))
        return replace(noise, corrections=np.maximum(noise.corrections, [[1], [0]]))

    def test(self, parts: _Parts, noise: UnequalNoise) -> tuple[np.ndarray, np.ndarray]:
        """The estimate's variance over the model's, and its degrees of freedom, (places,)."""
        values = self.values(parts).T
        design = noise.design(np.isfinite(values))
        tested = ordinary_test(np.nan_to_num(values)[:, None], design, noise, univariate=False)
        return tested.covariance[:, 0, 0], tested.dof


@dataclass(frozen=True, eq=False)
class Misfit:
    """A contrast's regressions, along axes that are uncorrelated on average, and their noise."""

    scores: UnitScores
    regressions: list[UnitRegression]
    noises: list[UnequalNoise]
    ratio: float
    """Their variance over the model's, on average, along the axis where that is largest."""

    def values(self) -> list[np.ndarray]:
        """Each regression's values (units, places), for flipping, wherever there is a fit.

        They have the null model's weights, as `UnitScores` do and for the same reason.
        """
        scores = self.scores
        shapes = [(len(one.units), len(scores.covered)) for one in self.regressions]
        values = [np.full(shape, np.nan, np.float32) for shape in shapes]

        def fill(columns: np.ndarray) -> None:
            parts = _parts(scores, columns, under_null=True)
            for regression, of_regression in zip(self.regressions, values, strict=True):
                of_regression[:, columns] = regression.values(parts)

        map_threads(fill, scores.structures[0].blocks(scores.data, scores.fitted))
        return values

    def widened(self, tested: Tested, columns: np.ndarray, for_weights: np.ndarray) -> Tested:
        """The model's test of some places, with an allowance as strict as the regressions' test.

        They take the maps' weights as known, so their factor is multiplied by the model's own
        factor `for_weights`.
        """
        parts = _parts(self.scores, columns)
        pairs = zip(self.regressions, self.noises, strict=True)
        ratios, dofs = np.swapaxes([one.test(parts, noise) for one, noise in pairs], 0, 1)
        squares = np.square([parts.estimate @ one.axis for one in self.regressions]) + _NO_SHARE
        factor, dof = squares.sum(axis=0) / (squares / ratios).sum(axis=0), dofs.min(axis=0)
        return _as_strict(tested, for_weights * factor, dof)


def with_wider_model(tested: Tested, wider: Tested) -> Tested:
    """A model's test, with an allowance as strict as the test of a model with further terms.

    That model's estimate is the more precise, so the first has its covariance and that of their
    difference. The further variances are known not to be 0, so its cap on the degrees of freedom
    holds at every level.
    """
    difference, (for_weights, most) = tested.effect - wider.effect, np.asarray(wider.allowance)
    covariance = wider.covariance + difference[:, :, None] * difference[:, None]
    precisions = [invert(np.nan_to_num(one))[0] for one in (tested.covariance, covariance)]
    effect = np.where(tested.effect == 0, _NO_SHARE, tested.effect)
    own, other = np.einsum("va,kvab,vb->kv", effect, precisions, effect)
    return _as_strict(tested, for_weights * own / other, np.minimum(wider.dof, most))


def _as_strict(tested: Tested, factor: np.ndarray, dof: np.ndarray) -> Tested:
    """The test with an allowance for a variance `factor` on `dof` degrees of freedom.

    An allowance keeps the test's own 5% point, so its factor carries the step to the other's.
    """
    dof, (least, most) = np.minimum(dof, tested.dof), np.asarray(tested.allowance)
    stricter, usual = special.fdtri(tested.effect.shape[1], [dof, tested.dof], TAIL_BEGINS)
    factor = np.maximum(least, factor * stricter / usual)
    allowance = np.array([factor, np.minimum(most, dof)])
    return replace(tested, allowance=allowance).only(np.isfinite(factor))


def find_misfit(scores: UnitScores, known: Misfit | None = None) -> Misfit | None:
    """What a sample of places shows of a misfit, or None if it shows none that matters.

    A misfit that is `known` of smaller units shows in these too, and only what exceeds it matters.
    """
    fitted = np.flatnonzero(scores.fitted)
    if not len(fitted) or not scores.units.any():
        return None
    chosen = np.random.default_rng(0).permutation(fitted)[:_PLACES]
    wanted = np.isin(np.arange(len(scores.covered)), chosen)
    parts = map_threads(partial(_parts, scores), scores.structures[0].blocks(scores.data, wanted))
    sample = _Parts(*map(np.concatenate, zip(*parts, strict=True)))
    with serial_blas():
        # For t the only axis is (1,), so the regression's effect has the contrast's sign.
        axes = np.linalg.eigh((sample.residuals.mT @ sample.residuals).sum(axis=0))[1].T
        regressions = [UnitRegression.of(sample, axis) for axis in axes]
        if min(regression.dof for regression in regressions) < _LEAST_DOF:
            return None
        noises = [regression.learn(sample) for regression in regressions]
        usual, ratio, matters = max(known.ratio, 1) if known else 1, 0.0, False
        for regression, noise in zip(regressions, noises, strict=True):
            ratios = regression.test(sample, noise)[0]
            ratio = max(ratio, np.nansum(ratios) / max(np.isfinite(ratios).sum(), 1))
            matters |= regression.mean_sandwich(sample) > usual * _by_chance(regression, noise)
            matters |= not known and _is_uneven(ratios, regression.dof, noise)
    return Misfit(scores, regressions, noises, ratio) if matters else None


def _by_chance(regression: UnitRegression, noise: UnequalNoise) -> float:
    """The mean sandwich above which the model's variance counts as too small."""
    dof = regression.dof * (noise.independent + 1)
    return max(special.chdtri(dof, _FALSE_ALARM) / dof, _LEAST_RATIO)


def _is_uneven(ratios: np.ndarray, dof: int, noise: UnequalNoise) -> bool:
    """Whether the model's variance is too small here and there, or the units are unlike.

    `ratios` (places,) are the regression's variances over the model's, on `dof` degrees of freedom.
    Unlike units leave the variance right, but on fewer degrees of freedom than the model claims.
    """
    outlying = ratios * dof > special.chdtri(dof, _OUTLYING)
    # The variance of a unit that the regression fits closely is only a guess.
    variances, known = noise.complete.variances, noise.complete.freedom[0] ** 2
    evenness = (known @ variances) ** 2 / (known.sum() * known @ variances**2)
    return bool(outlying.mean() > _MOST_OUTLYING or evenness < _LEAST_EVENNESS)


def _parts(scores: UnitScores, columns: np.ndarray, under_null: bool = False) -> _Parts:
    """The parts in some places, with the variance ratios of the full model or the null model."""
    fit, q = scores.fit, len(scores.hypothesis.rows)
    likelihood, products = scores.weighted(columns, under_null)
    grams, moments = products[..., :-1, :-1], products[..., :-1, -1:]
    whitening = np.linalg.inv(np.linalg.cholesky(grams.sum(axis=1)))
    shift = whitening.mT @ whitening @ moments.sum(axis=1)
    weights = whitening[:, None, -q:]
    pulls = weights @ grams
    # The likelihood holds least-squares residuals, scaled to a length of 1.
    ordinary = likelihood.ordinary / likelihood.length[:, None]
    scale = (likelihood.length / np.sqrt(fit.residual[columns]))[:, None]
    estimate = (pulls.sum(axis=1) @ (ordinary[..., None] + shift))[..., 0]
    residuals = (weights @ moments - pulls @ shift[:, None])[..., 0]
    return _Parts(estimate * scale, residuals * scale[:, None], pulls @ whitening.mT[:, None])
