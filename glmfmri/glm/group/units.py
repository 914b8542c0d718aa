"""The largest independent units of a mixed model, whose signs a permutation test can flip."""

from collections.abc import Sequence

import numpy as np
import scipy

from glmfmri.design.group.design import GroupDesign
from glmfmri.errors import DesignError, counted, listing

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


def _connected(groupings: Sequence[np.ndarray]) -> np.ndarray:
    """Codes (maps,) that are equal for maps that any chain of shared levels joins."""
    maps = np.arange(len(groupings[0]))
    firsts = [np.unique(levels, return_index=True)[1][levels] for levels in groupings]
    links = np.tile(maps, len(firsts)), np.concatenate(firsts)
    graph = scipy.sparse.coo_array((np.ones(len(links[0])), links), (len(maps), len(maps)))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1].astype(int)
