"""What is said and saved of a mixed model, beside its tests."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from glmfmri.design.group.design import GroupDesign
from glmfmri.design.group.formula import RandomPart, Term
from glmfmri.glm import Contrast
from glmfmri.glm.group.fit import GroupMaps
from glmfmri.glm.group.slopes import lacks_slope
from glmfmri.notices import Notice, as_notice
from glmfmri.parallel import Progress

_MOST_COLUMNS_TRIED = 4


def fit_variances(fit: GroupMaps, progress: Progress) -> list[Notice]:
    """Fit the variances, if the model has random terms, and give the warnings of that fit."""
    if not fit.design.random:
        return []
    fit.reml(progress)
    notices = list(_lacking_slopes(fit))
    if failed := int(np.sum(~fit.converged)):
        text = (
            f"The mixed model did not converge in {failed:,} of {len(fit.converged):,} places, "
            "which are not tested. If those are many, use fewer random effects, or || for |."
        )
        notices.append(Notice("not_converged", text, "warning"))
    return notices


def allows_misfit(contrast: Contrast) -> bool:
    """Whether the p of a contrast, or of a conjunction's part, allows for a misfit."""
    notices = (notice for part in getattr(contrast, "parts", [contrast]) for notice in part.notices)
    return any(as_notice(notice).code == "misfit_allowance" for notice in notices)


def _lacking_slopes(fit: GroupMaps) -> Iterator[Notice]:
    """A warning for each fixed term whose effect clearly differs between some factor's levels.

    Subjects are tried before their families, which would show a part of the same slopes.
    """
    design, formula = fit.design, fit.design.formula
    parts = {":".join(part.factors): part for part in reversed(formula.random)}
    levels = {term.factor: term.levels for term in design.random}
    for slope in formula.terms:
        for factor in sorted(levels, key=lambda factor: -levels[factor].max()):
            tried = _slope_columns(design, slope, factor, levels[factor])[-_MOST_COLUMNS_TRIED:]
            if any(lacks_slope(fit.reml(), levels[factor], column) for column in tried):
                text = _advice(design, parts[factor], slope, levels[factor])
                yield Notice("random_slope_lacking", text, "warning")
                break


def _advice(design: GroupDesign, part: RandomPart, slope: Term, levels: np.ndarray) -> str:
    """Say that `part` lacks `slope`, and what to fit instead."""
    formula, name, factor = design.formula, ":".join(slope), ":".join(part.factors)
    wider = replace(part, terms=(*part.terms, slope))
    text = (
        f"The effect of {name!r} clearly differs between the levels of {factor!r}. Without that "
        "random slope, its standard error is too small."
    )
    if not design.variables[slope[0]].differs_within(levels):
        wider = replace(part, terms=(slope, *part.terms[1:]), is_correlated=False)
        text = (
            f"A smaller level of {name!r} is clearly more variable, so the standard error of its "
            "mean is too small without a variance of its own."
        )
    elif not _has_room(design, factor, levels, len(_slope_columns(design, slope, factor, levels))):
        return (
            f"{text} The maps are too few for a slope of each level. Give a random slope to a "
            "column that has the levels as numbers, such as months, or leave out all random terms."
        )
    random = [wider if other is part else other for other in formula.random]
    return f"{text} Use {' + '.join([formula.fixed_text, *(other.text for other in random)])!r}."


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
