"""What is said and saved of a mixed model, beside its tests."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from glmfmri.design.group.design import GroupDesign
from glmfmri.design.group.formula import Term
from glmfmri.glm.group.fit import GroupMaps
from glmfmri.glm.group.slopes import lacks_slope
from glmfmri.notices import Notice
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


def _lacking_slopes(fit: GroupMaps) -> Iterator[Notice]:
    """A warning for each fixed term whose effect clearly differs between some factor's levels.

    Subjects are tried before their families, which would show a part of the same slopes.
    """
    design, formula = fit.design, fit.design.formula
    parts = {":".join(part.factors): part for part in reversed(formula.random)}
    levels = {term.factor: term.levels for term in design.random}
    for slope in formula.terms:
        for factor in sorted(levels, key=lambda factor: -levels[factor].max()):
            columns = _slope_columns(design, slope, factor, levels[factor])
            if any(lacks_slope(fit.reml(), levels[factor], column) for column in columns):
                wider = replace(parts[factor], terms=(*parts[factor].terms, slope))
                random = [wider if part is parts[factor] else part for part in formula.random]
                remedy = " + ".join([formula.fixed_text, *(part.text for part in random)])
                text = (
                    f"The effect of {':'.join(slope)!r} clearly differs between the levels of "
                    f"{factor!r}. Without that random slope, its p is too small. Use {remedy!r}."
                )
                yield Notice("random_slope_lacking", text, "warning")
                break


def _slope_columns(
    design: GroupDesign, slope: Term, factor: str, levels: np.ndarray
) -> list[np.ndarray]:
    """The columns of a random slope, or none if the model has it or the maps cannot estimate it."""
    variables = [design.variables[name] for name in slope]
    parts = (part for part in design.formula.random if ":".join(part.factors) == factor)
    is_there = any(set(term) == set(slope) for part in parts for term in part.terms)
    if is_there or not all(variable.differs_within(levels) for variable in variables):
        return []
    choices = [
        [variable.values == k for k in range(1, len(variable.levels))] or [variable.values]
        for variable in variables
    ]
    columns = [np.prod([x - x.mean() for x in picked], axis=0) for picked in product(*choices)]
    effects = len(columns) + sum(len(t.names) for t in design.random if t.factor == factor)
    return columns[:_MOST_COLUMNS_TRIED] if effects * (levels.max() + 1) < len(levels) else []


def long_table(
    fit: GroupMaps, places: pd.DataFrame, rows: pd.DataFrame, offset: float = 0
) -> pd.DataFrame:
    """A row for each of the maps' `rows` and each of the `places`, with the `effect` there.

    `places` are indexed by their columns in the fit, and `offset` was subtracted from its values.
    A mixed model adds its variables, its groups and `fitted`, the sum of the fixed effects.
    """
    design, columns = fit.design, places.index.to_numpy()
    values = {"effect": fit.effects[:, columns]}
    if design.random:
        rows = rows.join(design.rows.drop(columns=[*rows, *places], errors="ignore"))
        values["fitted"] = design.fixed @ fit.coefficients[:, columns]
    table = rows.merge(places, how="cross")[[*places, *rows]]
    return table.assign(**{name: array.ravel() + offset for name, array in values.items()})
