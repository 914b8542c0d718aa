"""The random slopes that the data clearly have, and that a mixed model lacks."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from glmfmri.design.group.design import GroupDesign
from glmfmri.design.group.formula import Term
from glmfmri.design.group.random import RandomTerm
from glmfmri.glm.factorise import RANK_TOLERANCE
from glmfmri.glm.group.likelihood import Likelihood, Structure
from glmfmri.glm.group.newton import descend
from glmfmri.glm.group.reml import RemlFit
from glmfmri.models.linalg import truncated_svd
from glmfmri.parallel import blocks, map_threads

_PLACES, _PLACES_AT_ONCE, _FALSE_ALARM, _ROUGH_GAIN = 200, 64, 0.001, 0.005
_LEAST_GAIN = 1.0  # a slope that gains less than this on average hardly changes a test
_MOST_COLUMNS_TRIED = 4


class LackingSlope(NamedTuple):
    """A fixed term whose effect differs between a factor's levels, and a random `term` for it."""

    slope: Term
    term: RandomTerm
    has_room: bool
    """Whether the maps outnumber the factor's random effects, with all the slope's columns."""


def find_lacking_slopes(design: GroupDesign, fit: RemlFit) -> list[LackingSlope]:
    """Try each fixed term as a random slope of each grouping factor.

    Subjects' slopes also show in their families, sites or items, and so do maps that are noisier
    where the column is large. So a slope of those counts only if it is still needed beside the same
    slope of subjects and of single maps, and beside the factor's slopes that were found before it.
    """
    levels, found = {term.factor: term.levels for term in design.random}, list[LackingSlope]()
    rivals = design.subject, np.arange(len(design.subject))
    for slope, (factor, codes) in product(design.formula.terms, levels.items()):
        columns = _slope_columns(design, slope, factor, codes)
        tried, is_subject = columns[-_MOST_COLUMNS_TRIED:], np.array_equal(codes, design.subject)
        earlier = [lacking.term for lacking in found if lacking.term.factor == factor]
        # The first check is much the quicker, and it usually fails.
        for column in filter(partial(lacks_slope, fit, codes), tried):
            beside = [*earlier, *(_term("", rival, column) for rival in rivals)]
            if is_subject or lacks_slope(fit, codes, column, beside):
                has_room = _has_room(design, factor, codes, len(columns))
                found.append(LackingSlope(slope, _term(factor, codes, *tried), has_room))
                break
    return found


def lacks_slope(
    fit: RemlFit, levels: np.ndarray, column: np.ndarray, beside: Sequence[RandomTerm] = ()
) -> bool:
    """Whether the slope of `column` (maps,) clearly differs between the `levels` (maps,).

    A sample of places is fitted with the further terms `beside`, and then with that slope too.
    Without one, the deviance then falls by a χ² on one dof in half of the places and by nothing in
    the others: a mean of 1/2 and a variance of 5/4. The mean fall is judged as one of as many
    places as have unrelated residuals.
    """
    fitted = np.flatnonzero(np.isfinite(fit.residual))
    columns = fitted[:: 1 + len(fitted) // _PLACES]
    if not len(columns):
        return False
    values, places, roots = fit.effects[:, columns], np.arange(len(columns)), fit.roots[columns]
    likelihood = Likelihood(fit.structure, values)

    def lower(part: slice) -> None:
        descend(likelihood, places[part], roots[part], _ROUGH_GAIN)

    for term in (*beside, _term("", levels, column)):
        deviance = likelihood.deviance(places, roots[:, None])[:, 0]
        structure = Structure([*likelihood.structure.terms, term], fit.structure.basis)
        # The fit so far is the wider model with none of the term, which is near its minimum.
        sizes = structure.pattern.sizes[: structure.terms.index(term) + 1]
        *before, own = sizes * (sizes + 1) // 2
        roots = np.insert(roots, [sum(before)] * own, 0, axis=1)
        likelihood = Likelihood(structure, values)
        map_threads(lower, blocks(len(places), _PLACES_AT_ONCE))
    falls = deviance - likelihood.deviance(places, roots[:, None])[:, 0]
    residuals = pd.DataFrame(likelihood.residuals)
    within = np.array(residuals - residuals.groupby(levels).transform("mean"))
    within /= np.maximum(np.linalg.norm(within, axis=0), 1e-12)
    unrelated = len(columns) ** 2 / max(((within.T @ within) ** 2).sum(), 1)
    by_chance = special.gammainccinv(unrelated / 5, _FALSE_ALARM) * 2.5 / unrelated
    return bool(np.maximum(falls, 0).mean() > max(by_chance, _LEAST_GAIN))


def _term(factor: str, levels: np.ndarray, *columns: np.ndarray) -> RandomTerm:
    """Random slopes of the `columns` (maps,), without any that the others repeat."""
    basis = truncated_svd(np.column_stack([x - x.mean() for x in columns]), RANK_TOLERANCE).u
    return RandomTerm(factor, levels, basis, ("",) * len(basis.T))


def _slope_columns(
    design: GroupDesign, slope: Term, factor: str, levels: np.ndarray
) -> list[np.ndarray]:
    """The columns of a random slope, or none if the model has it or the maps cannot show it.

    A factor between subjects is tried too. Its centred indicator is largest in the smaller group,
    so that slope is a larger variance there, which is the inequality that makes t too large.
    """
    variables = [design.variables[name] for name in slope]
    parts = [part for part in design.formula.random if ":".join(part.factors) == factor]
    is_there = any(set(term) == set(slope) for part in parts for term in part.terms)
    is_plain = () in parts[0].terms and np.array_equal(levels, design.subject)
    is_group = is_plain and len(slope) == 1 and variables[0].levels and not variables[0].within
    varies = all(variable.differs_within(levels) for variable in variables)
    if is_there or not (is_group or (varies and _has_room(design, factor, levels, 1))):
        return []
    first = 0 if is_group else 1
    choices = [
        [variable.values == k for k in range(first, len(variable.levels))] or [variable.values]
        for variable in variables
    ]
    return [np.prod([x - x.mean() for x in picked], axis=0) for picked in product(*choices)]


def _has_room(design: GroupDesign, factor: str, levels: np.ndarray, added: int) -> bool:
    """Whether the maps outnumber the random effects of `factor`, with `added` more a level."""
    effects = added + sum(len(term.names) for term in design.random if term.factor == factor)
    return effects * (levels.max() + 1) < len(levels)
