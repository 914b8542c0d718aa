"""The largest independent units of a mixed model, whose signs a permutation test can flip."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import scipy

from glmfmri.design.group.design import GroupDesign
from glmfmri.design.group.random import INTERCEPT, RandomTerm
from glmfmri.errors import DesignError, counted, listing
from glmfmri.glm.factorise import RANK_TOLERANCE
from glmfmri.glm.group.likelihood import Structure, by_level
from glmfmri.glm.group.reml import RemlFit
from glmfmri.glm.group.scores import UnitScores
from glmfmri.models.linalg import truncated_svd

FEWEST_UNITS = 8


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


def ties_subjects(subject: np.ndarray, levels: np.ndarray) -> bool:
    """Whether shared `levels` (maps,), as of sites or items, leave too few units to flip."""
    return bool(_connected([subject, levels]).max() + 1 < FEWEST_UNITS)


def apart_from_shared_effects(
    fit: RemlFit, subject: np.ndarray
) -> Callable[[UnitScores], UnitScores] | None:
    """What gives any contrast by subjects or families, if sites or items tie them into few units.

    The effects of those terms become fixed ones. Many would be slow, and each then takes little
    from a subject's residuals, so all beyond the first few are just taken out of the data. The
    other variances stay as they were fitted. `subject` (maps,) has codes from 0.
    """
    terms, basis = fit.structure.terms, fit.structure.basis
    is_tying = [ties_subjects(subject, term.levels) for term in terms]
    if not any(is_tying) or subject.max() + 1 < FEWEST_UNITS:
        return None
    shared = np.hstack([by_level(t.columns, t.levels).toarray() for t in compress(terms, is_tying)])
    both = truncated_svd(np.hstack([basis, shared / np.abs(shared).max()]), RANK_TOLERANCE).u
    beside = both @ np.linalg.svd(basis.T @ both)[2][len(basis.T) :].T
    fixed, crossed = np.hsplit(beside, [FEWEST_UNITS])
    kept = [term for term, ties in zip(terms, is_tying, strict=True) if not ties]
    counts = [len(term.names) * (len(term.names) + 1) // 2 for term in terms]
    roots = fit.roots[:, ~np.repeat(is_tying, counts)]
    if not kept:  # a structure needs a term, and this one has no variance
        kept = [RandomTerm("", subject, np.ones((len(subject), 1)), (INTERCEPT,))]
        roots = np.zeros((len(roots), 1))
    units = _connected([subject, *(term.levels for term in kept)])
    fit = replace(fit, structure=Structure(kept, basis), roots=roots)

    def apart(whole: UnitScores) -> UnitScores:
        rows = np.pad(whole.hypothesis.rows, ((0, 0), (0, len(fixed.T))))
        hypothesis = replace(whole.hypothesis, basis=np.hstack([basis, fixed]), rows=rows)
        return UnitScores(fit, hypothesis, units, whole.covered, crossed=crossed)

    return apart


def _connected(groupings: Sequence[np.ndarray]) -> np.ndarray:
    """Codes (maps,) that are equal for maps that any chain of shared levels joins."""
    maps = np.arange(len(groupings[0]))
    firsts = [np.unique(levels, return_index=True)[1][levels] for levels in groupings]
    links = np.tile(maps, len(firsts)), np.concatenate(firsts)
    graph = scipy.sparse.coo_array((np.ones(len(links[0])), links), (len(maps), len(maps)))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1].astype(int)
