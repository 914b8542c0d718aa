"""What a mixed model's p allows if its random terms understate how much independent units differ.

That happens if a small group is noisier than the rest, or if the formula lacks a slope. The scatter
of the units' scores gives a variance that needs no model: the sandwich. Where it clearly exceeds
the model's on average over places, each place takes the larger of the two tests' p.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from glmfmri.glm.distributions import TAIL_BEGINS
from glmfmri.glm.group.likelihood import Likelihood
from glmfmri.glm.group.scores import UnitScores
from glmfmri.glm.group.slopes import sample_of, unrelated_places
from glmfmri.glm.group.solver import Tested
from glmfmri.parallel import map_threads

_FEWEST_UNITS = 4
_FALSE_ALARM = 0.25  # a false one only makes the test cautious, and a few places show little
_LEAST_RATIO = 1.1  # a variance that is too small by less hardly changes a test
_NO_SHARE = 1e-6


class _Sandwich(NamedTuple):
    """In coordinates in which the model gives the estimate the covariance I."""

    estimate: np.ndarray
    """(places, q)."""
    covariance: np.ndarray
    """(places, q, q)."""
    eta: np.ndarray
    """(places,): the degrees of freedom of `covariance`, as a Wishart matrix."""

    def test(self) -> tuple[np.ndarray, np.ndarray]:
        """The factor by which the model's F is too large, and the degrees of freedom, (places,).

        (η − q + 1)/ηq times the Wald statistic is F on q and η − q + 1, as Hotelling's T² is.
        """
        q = self.estimate.shape[1]
        along = self.estimate if q > 1 else np.ones_like(self.estimate)  # even if that is 0
        solved = np.linalg.solve(self.covariance + _NO_SHARE * np.eye(q), along[..., None])[..., 0]
        ratio = (along**2).sum(axis=1) / np.maximum((along * solved).sum(axis=1), 1e-300)
        dof = np.maximum(self.eta - q + 1, 1)
        return ratio * (dof + q - 1) / dof, dof


def understates(scores: UnitScores) -> bool:
    """Whether the sandwich clearly exceeds the model's variance, in a sample of places."""
    parts = sample_of(scores.covered & np.isfinite(scores.fit.residual))
    if not parts or scores.units.max() + 1 < _FEWEST_UNITS:
        return False
    sandwiches = map_threads(partial(_at, scores), parts)
    _, covariance, dof = map(np.concatenate, zip(*sandwiches, strict=True))
    ratio = np.einsum("vqq->v", covariance).mean() / covariance.shape[1]
    residuals = Likelihood(scores.fit.structure, scores.data[:, np.concatenate(parts)]).residuals
    half_dof = unrelated_places(residuals) * dof.mean() / 2
    by_chance = special.gammainccinv(half_dof, _FALSE_ALARM) / half_dof
    return bool(ratio > max(by_chance, _LEAST_RATIO))


def widened(tested: Tested, scores: UnitScores, columns: np.ndarray) -> Tested:
    """The model's test of some places, with an allowance that is as strict as the sandwich's p.

    An allowance keeps the model's 5% point, so its factor carries the step to the sandwich's.
    """
    factor, dof = _at(scores, columns).test()
    dof = np.minimum(dof, tested.dof)
    stricter, usual = special.fdtri(len(scores.hypothesis.rows), [dof, tested.dof], TAIL_BEGINS)
    least, most = np.asarray(tested.allowance)
    allowance = np.array([np.maximum(least, factor * stricter / usual), np.minimum(most, dof)])
    return replace(tested, allowance=allowance)


def p_values(scores: UnitScores, columns: np.ndarray) -> np.ndarray:
    """The sandwich's own p in some places, which for t is two-sided."""
    sandwich = _at(scores, columns)
    factor, dof = sandwich.test()
    f = np.mean(sandwich.estimate**2, axis=1) / np.maximum(factor, 1e-300)
    return special.fdtrc(len(scores.hypothesis.rows), dof, f)


def _at(scores: UnitScores, columns: np.ndarray) -> _Sandwich:
    """Each unit's squared score is raised by what fitting took from it, as in HC2.

    The degrees of freedom are those of the worst case, in which the units with the largest shares
    s of the estimate are also the noisiest: (Σs²)² / Σs⁴ − 1. For a small group they are about its
    size less one.
    """
    fit, q = scores.fit, len(scores.hypothesis.rows)
    likelihood = next(scores.likelihoods(columns))
    products = likelihood.weighted(fit.roots[columns, None])[:, 0]
    grams, moments = products[..., :-1, :-1], products[..., :-1, -1:]
    whitening = np.linalg.inv(np.linalg.cholesky(grams.sum(axis=1)))
    shift = whitening.mT @ whitening @ moments.sum(axis=1)
    weights = whitening[:, None, -q:]
    pulls = weights @ grams
    unit_scores = (weights @ moments - pulls @ shift[:, None])[..., 0]
    shares = (pulls * weights).sum(axis=(2, 3))
    left = shares - ((pulls @ whitening.mT[:, None]) ** 2).sum(axis=(2, 3))
    unit_scores *= np.sqrt(shares / np.where(left > _NO_SHARE, left, np.inf))[..., None]
    # The likelihood holds least-squares residuals, scaled to a length of 1.
    ordinary = likelihood.ordinary / likelihood.length[:, None]
    estimate = pulls.sum(axis=1) @ (ordinary[..., None] + shift)
    variance = fit.residual[columns] / likelihood.length**2
    dof = (shares**2).sum(axis=1) ** 2 / (shares**4).sum(axis=1) - 1
    covariance = unit_scores.mT @ unit_scores / variance[:, None, None]
    return _Sandwich(estimate[..., 0] / np.sqrt(variance)[:, None], covariance, np.maximum(dof, 1))
