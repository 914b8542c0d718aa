"""The largest independent units of a mixed model, and what each adds to an estimate."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from glmfmri.design.group.design import GroupDesign
from glmfmri.errors import DesignError, counted, listing
from glmfmri.glm.group.hypothesis import Hypothesis
from glmfmri.glm.group.likelihood import Likelihood, Structure
from glmfmri.glm.group.reml import RemlFit

FEWEST_UNITS = 8


class Scores(NamedTuple):
    """The scores of the units in some places."""

    values: np.ndarray
    """(places, units, q), with orthonormal columns. They are 0 where there is no test."""
    counts: np.ndarray
    """(places,): how many units have a share in the estimate."""
    overlaps: np.ndarray
    """H (places, units, any). Fitting the other effects leaves the sum of the scores with the
    signs ε only 1 − ‖Hᵀε‖² of its variance."""


@dataclass(frozen=True, eq=False, repr=False)
class UnitScores:
    """A mixed model's contrast as a sum over independent units, whose signs can be flipped.

    Unit u scores CΦXᵤᵀVᵤ⁻¹rᵤ, for the contrast C, Φ = (XᵀV⁻¹X)⁻¹ and the residuals r of the model
    in which the contrast is `edge`. The scores add up to the estimate less `edge`.
    """

    fit: RemlFit
    hypothesis: Hypothesis
    units: np.ndarray
    """(maps,) codes from 0."""
    covered: np.ndarray
    """(places,): where enough subjects have data."""
    edge: float = 0.0

    @property
    def data(self) -> np.ndarray:
        return self.fit.effects

    @property
    def kind(self) -> str:
        return self.hypothesis.weights.kind

    @cached_property
    def structure(self) -> Structure:
        return Structure(self.fit.structure.terms, self.fit.structure.basis, self.units)

    def at(self, columns: np.ndarray) -> Scores:
        """The scores in some places that have a fit."""
        rows = self.hypothesis.rows
        likelihood = Likelihood(self.structure, self.data.take(columns, axis=1))
        products = likelihood.weighted(self.fit.roots[columns, None])[:, 0]
        grams, moments = products[..., :-1, :-1], products[..., :-1, -1]
        gram = grams.sum(axis=1)
        # Weights that give q uncorrelated estimates with a variance of σ².
        weights = np.linalg.solve(gram, rows.T[None])
        whitening = np.linalg.inv(np.linalg.cholesky(rows @ weights))
        weights = weights @ whitening.mT
        coordinates = self.fit.coordinates[columns, :, None]
        at_edge = np.linalg.pinv(self.hypothesis.as_written)[:, :1] * self.edge
        null_fit = coordinates - weights @ whitening @ (rows @ coordinates - at_edge)
        shift = (null_fit[..., 0] - likelihood.ordinary) / likelihood.length[:, None]
        pulls = (grams.reshape(len(columns), -1, len(rows.T)) @ weights).reshape(*moments.shape, -1)
        scores = moments @ weights - np.einsum("vurq,vr->vuq", pulls, shift)
        left, sizes, right = np.linalg.svd(scores, full_matrices=False)
        usable = (sizes[:, -1] > 1e-6 * sizes[:, 0]) & likelihood.coverage.estimates(rows)
        counts = (np.einsum("vurq,vrq->vu", pulls, weights) > 1e-9).sum(axis=1)
        others = np.linalg.svd(rows)[2][None, len(rows) :]
        others = np.linalg.solve(np.linalg.cholesky(others @ gram @ others.mT), others)
        overlaps = (others[:, None] @ pulls).reshape(*scores.shape[:2], -1) / np.sqrt(len(rows))
        return Scores(left @ right * usable[:, None, None], counts * usable, overlaps)


def independent_units(design: GroupDesign, fewest: int = FEWEST_UNITS) -> np.ndarray:
    """Number the maps from 0, so that maps with different numbers share no subject or effect.

    It raises if there are under `fewest` such units to flip.
    """
    units = _connected([design.subject, *(term.levels for term in design.random)])
    if (count := units.max() + 1) >= fewest:
        return units
    remedy = "Set permutations to 0, and correct by the false discovery rate or by Bonferroni."
    if len(design.subjects) >= FEWEST_UNITS:
        wide = {
            term.factor: None
            for term in design.random
            if _connected([design.subject, term.levels]).max() + 1 < len(design.subjects)
        }
        remedy += f" It is the random effects of {listing(wide)} that tie subjects together."
    raise DesignError(
        f"Under {design.formula.text!r} the maps fall into {counted(count, 'independent unit')}, "
        f"and a permutation test needs {FEWEST_UNITS} whose signs it can flip. {remedy}"
    )


def _connected(groupings: Sequence[np.ndarray]) -> np.ndarray:
    """Codes (maps,) that are equal for maps that any chain of shared levels joins."""
    maps = np.arange(len(groupings[0]))
    firsts = [np.unique(levels, return_index=True)[1][levels] for levels in groupings]
    links = np.tile(maps, len(firsts)), np.concatenate(firsts)
    graph = scipy.sparse.coo_array((np.ones(len(links[0])), links), (len(maps), len(maps)))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1].astype(int)
