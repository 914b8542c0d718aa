"""The largest independent units of a mixed model, and what each adds to an estimate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from glmfmri.design.group.design import GroupDesign
from glmfmri.errors import DesignError, counted, listing
from glmfmri.glm.group.likelihood import Likelihood, Structure
from glmfmri.glm.group.reml import RemlFit
from glmfmri.parallel import map_threads

FEWEST_UNITS = 8
_PLACES_FOR_OVERLAPS = 32


@dataclass(frozen=True, eq=False, repr=False)
class UnitScores:
    """A mixed model's contrast as a sum over independent units, whose signs can be flipped.

    Unit u scores sᵤ = CΦXᵤᵀVᵤ⁻¹rᵤ, for the contrast C, Φ = (XᵀV⁻¹X)⁻¹ and the residuals r of the
    model in which the contrast is 0. The scores add up to the estimate.
    """

    data: np.ndarray
    """(q · units, places): each place's q rows of scores, made orthonormal. NaN is untested."""
    overlaps: np.ndarray
    """(units, any) H. Fitting the other effects leaves flips ε only 1 − ‖Hᵀε‖² of the variance."""
    counts: np.ndarray
    """(places,): how many units have a score."""
    kind: str
    expression: str


def independent_units(design: GroupDesign) -> np.ndarray:
    """Number the maps from 0, so that maps with different numbers share no subject or effect.

    It raises if there are too few such units to flip.
    """
    units = _connected([design.subject, *(term.levels for term in design.random)])
    if (count := units.max() + 1) < FEWEST_UNITS:
        wide = [
            t.factor
            for t in design.random
            if _connected([design.subject, t.levels]).max() < FEWEST_UNITS - 1
        ]
        remedy = "Correct by the false discovery rate or by Bonferroni instead."
        if wide and len(design.subjects) >= FEWEST_UNITS:
            remedy += f" Or fit {listing(dict.fromkeys(wide))} as fixed, if the conclusion is only about its levels here."
        raise DesignError(
            f"Under {design.formula.text!r} the maps fall into {counted(count, 'independent unit')}, "
            f"and a permutation test needs {FEWEST_UNITS} whose signs it can flip. {remedy}"
        )
    return units


def unit_scores(
    fit: RemlFit, units: np.ndarray, rows: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The arrays of `UnitScores`, for orthonormal `rows` (q, rank) in the `wanted` places."""
    structure = Structure(fit.structure.terms, fit.structure.basis, units)
    count, places = units.max() + 1, fit.effects.shape[1]
    data, counts = np.full((len(rows) * count, places), np.nan, np.float32), np.zeros(places, int)
    others = np.linalg.svd(rows)[2][len(rows) :]

    def work(columns: np.ndarray) -> np.ndarray:
        likelihood = Likelihood(structure, fit.effects.take(columns, axis=1))
        products = likelihood.weighted(fit.roots[columns, None])[:, 0]
        grams, moments = products[..., :-1, :-1], products[..., :-1, -1]
        gram = grams.sum(axis=1)
        weights = np.linalg.inv(gram) @ rows.T
        covariance = rows @ weights
        shift = np.linalg.solve(gram, moments.sum(axis=1)[..., None])
        effect = rows @ (shift + (likelihood.ordinary / likelihood.length[:, None])[..., None])
        shift -= weights @ np.linalg.solve(covariance, effect)
        weights = weights @ np.linalg.inv(np.linalg.cholesky(covariance)).mT
        pulls = (grams.reshape(len(columns), -1, len(rows.T)) @ weights).reshape(*moments.shape, -1)
        scores = moments @ weights - np.einsum("vurq,vr->vuq", pulls, shift[..., 0])
        left, sizes, right = np.linalg.svd(scores, full_matrices=False)
        usable = (sizes[:, -1] > 1e-6 * sizes[:, 0]) & likelihood.coverage.estimates(rows)
        data[:, columns[usable]] = (left @ right)[usable].T.reshape(len(data), -1)
        counts[columns] = (np.einsum("vurq,vrq->vu", pulls, weights) > 1e-9).sum(axis=1)
        few = slice(_PLACES_FOR_OVERLAPS)
        nuisance = np.linalg.solve(np.linalg.cholesky(others @ gram[few] @ others.T), others[None])
        return np.einsum("vnr,vurq->vunq", nuisance, pulls[few]).reshape(len(nuisance), count, -1)

    spaced = np.flatnonzero(wanted)[:: 1 + wanted.sum() // _PLACES_FOR_OVERLAPS]
    overlaps = (
        np.hstack(work(spaced)) / np.sqrt(len(spaced) * len(rows))
        if len(spaced)
        else np.zeros((count, 0))
    )
    map_threads(lambda columns: len(work(columns)), structure.blocks(fit.effects, wanted))
    return data, overlaps, counts


def _connected(groupings: Sequence[np.ndarray]) -> np.ndarray:
    """Codes (maps,) that are equal for maps that any chain of shared levels joins."""
    maps = np.arange(len(groupings[0]))
    firsts = [np.unique(levels, return_index=True)[1][levels] for levels in groupings]
    links = np.tile(maps, len(firsts)), np.concatenate(firsts)
    graph = sparse.coo_array((np.ones(len(links[0])), links), (len(maps), len(maps)))
    return connected_components(graph, directed=False)[1].astype(int)
