"""A mixed model's contrast as a sum over independent units, whose signs can be flipped."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glmfmri.glm.group.hypothesis import Hypothesis
from glmfmri.glm.group.likelihood import Likelihood, Structure
from glmfmri.glm.group.newton import descend
from glmfmri.glm.group.reml import RemlFit

if TYPE_CHECKING:
    from glmfmri.glm.group.misfit import Misfit

_ROUGH_GAIN = 0.05  # the variances are only weights here, and a last step follows
_NO_SHARE, _LEAST_SHARE = 1e-9, 0.05
# With a variance of exactly 0, a subject who missed the tested visit would count as absent.
_LEAST_ROOT = 0.01


class Scores(NamedTuple):
    """The scores of the units in some places."""

    values: np.ndarray
    """(places, units, q), scaled so that their sum over the units is a partial correlation."""
    dof: np.ndarray
    """(places,): its degrees of freedom, or 0 where there is no test."""
    overlaps: np.ndarray
    """H (places, units, other effects, q). Fitting the other effects leaves the sum of the scores
    with the signs ε only I − AᵀA of its covariance, for A = Σ εᵤHᵤ."""


@dataclass(frozen=True, eq=False, repr=False)
class UnitScores:
    """What a permutation test needs of a mixed model's contrast.

    Unit u scores CΦXᵤᵀVᵤ⁻¹rᵤ, for the contrast C and Φ = (XᵀV⁻¹X)⁻¹. The residuals r and the
    covariance V are those of the null model, in which the contrast is `edge`. The full model's V
    would fit the observed signs better than any others, and make them stand out.
    """

    fit: RemlFit
    hypothesis: Hypothesis
    units: np.ndarray
    """(maps,) codes from 0."""
    covered: np.ndarray
    """(places,): where enough subjects have data."""
    edge: float = 0.0
    crossed: np.ndarray | None = None
    """(maps, any), orthonormal: effects that the units share, which are taken out of the data."""
    misfits: Sequence["Misfit"] = ()
    """Any of the units, whose regressions are flipped in place of the scores. Where units are too
    few to flip, one of their subjects may follow."""

    @property
    def data(self) -> np.ndarray:
        return self.fit.effects

    @property
    def fitted(self) -> np.ndarray:
        """(places,): where enough subjects have data, and the model has a fit."""
        return self.covered & np.isfinite(self.fit.residual)

    @property
    def kind(self) -> str:
        return self.hypothesis.weights.kind

    @cached_property
    def structures(self) -> tuple[Structure, Structure]:
        """The full model by units, with the tested columns last, and the null model."""
        terms, rows = self.fit.structure.terms, self.hypothesis.rows
        others = self.hypothesis.basis @ np.linalg.svd(rows)[2][len(rows) :].T
        full = np.hstack([others, self.hypothesis.basis @ rows.T])
        null = others if others.size else 0 * full[:, :1]
        return Structure(terms, full, self.units), Structure(terms, null)

    def weighted(self, columns: np.ndarray, under_null: bool) -> tuple[Likelihood, np.ndarray]:
        """The likelihood by units in some places, and its products (places, units, columns²).

        The data are less the effect `edge`, and V is the null model's or the full model's.
        """
        (by_unit, null), roots = self.structures, self.fit.roots[columns]
        tested = by_unit.basis[:, -len(self.hypothesis.rows) :]
        at_edge = tested @ np.linalg.pinv(self.hypothesis.as_written)[:, :1]
        values = self.data.take(columns, axis=1) - self.edge * at_edge
        if self.crossed is not None:
            plain = Likelihood(by_unit, values)
            values = values - self.crossed @ (self.crossed.T @ plain.residuals) * plain.length
        if under_null:
            places = np.arange(len(columns))
            roots = descend(Likelihood(null, values), places, roots, _ROUGH_GAIN).roots
        roots = np.where(np.equal(*by_unit.pairs) & (abs(roots) < _LEAST_ROOT), _LEAST_ROOT, roots)
        likelihood = Likelihood(by_unit, values)
        return likelihood, likelihood.weighted(roots[:, None])[:, 0]

    def at(self, columns: np.ndarray) -> Scores:
        """The scores in some places that have a fit."""
        likelihood, products = self.weighted(columns, under_null=True)
        q, rank = self.hypothesis.rows.shape
        grams, moments = products[..., :-1, :-1], products[..., :-1, -1]
        # In these columns the estimates are uncorrelated, and the last q span the contrast.
        whitening = np.linalg.inv(np.linalg.cholesky(grams.sum(axis=1))).mT
        weights, others = whitening[:, :, -q:], whitening[:, :, :-q]
        ordinary = likelihood.ordinary / likelihood.length[:, None]
        total = moments.sum(axis=1) + np.einsum("vurs,vs->vr", grams, ordinary)
        shift = (total[:, None] @ others @ others.mT)[:, 0] - ordinary
        pulls = (grams.reshape(len(columns), -1, rank) @ weights).reshape(*moments.shape, q)
        scores = moments @ weights - np.einsum("vurq,vr->vuq", pulls, shift)
        overlaps = others.mT[:, None] @ pulls
        # Each score in its own standard deviations, along the directions in which it varies.
        shares, axes = np.linalg.eigh(weights.mT[:, None] @ pulls)
        varies = shares > np.maximum(_LEAST_SHARE * shares[..., -1:], _NO_SHARE)
        axes *= (np.where(varies, shares, np.inf) ** -0.5)[:, :, None]
        length = np.linalg.norm(np.einsum("vuq,vuqa->vua", scores, axes), axis=(1, 2))
        dof = varies.sum(axis=(1, 2)) - ((overlaps @ axes) ** 2).sum(axis=(1, 2, 3)) - q
        usable = (length > 0) & likelihood.coverage.estimates(np.eye(rank)[-q:])
        scores /= np.where(usable, length, np.inf)[:, None, None]
        return Scores(scores, dof * usable, overlaps)
