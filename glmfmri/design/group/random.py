"""The random terms of a mixed model, such as `(1 + months | participant_id)`, as arrays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.group.formula import SUBJECT, Formula, RandomPart
from glmfmri.design.group.variables import KIND, Variable, labels_of, refuse_coded_levels
from glmfmri.errors import DesignError, InputError, counted

INTERCEPT = "intercept"
FEWEST_LEVELS = 3


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """Effects that differ between the levels of a grouping factor, with one free covariance.

    Map i gains `columns[i] @ b[levels[i]]`, where each level's b is drawn from N(0, G) and G is
    any q × q covariance matrix.
    """

    factor: str
    """The grouping column. A factor that is nested in another is "site:participant_id"."""
    levels: np.ndarray
    """(maps,): the number of each map's level, from 0 and without gaps."""
    columns: np.ndarray
    """(maps, q): ones for an intercept, covariates in the table's own units, and indicators."""
    names: tuple[str, ...]
    """Of each column: "intercept", a covariate's name, or a level as in "visit[post]"."""


def random_terms(
    formula: Formula, table: pd.DataFrame, subject: np.ndarray, variables: Mapping[str, Variable]
) -> tuple[RandomTerm, ...]:
    """The formula's random terms, for a `table` and `subject` numbers with a row for each map.

    It raises for terms whose variances these maps cannot tell apart.
    """
    terms = []
    for part in formula.random:
        factor, levels = ":".join(part.factors), grouping_levels(table, part.factors, subject)
        columns = dict(_columns(part, variables, len(subject)))
        together = [[*columns]] if part.is_correlated else [[name] for name in columns]
        for names in together:
            matrix = np.column_stack([columns[name] for name in names])
            terms.append(RandomTerm(factor, levels, matrix, tuple(names)))
        _check_levels(terms[-1], part, variables)
    _check_identifiable(terms)
    return tuple(terms)


def grouping_levels(table: pd.DataFrame, factors: Sequence[str], subject: np.ndarray) -> np.ndarray:
    """Number each row's combination of the columns `factors`, in order of first appearance."""
    columns = [subject if name == SUBJECT else _grouping_labels(table, name) for name in factors]
    return pd.MultiIndex.from_arrays(columns).factorize()[0]


def _grouping_labels(table: pd.DataFrame, name: str) -> np.ndarray:
    labels = labels_of(table, name)
    if (missing := labels == "").any():
        raise InputError(
            f"{cells.place(table, KIND, missing)}: the grouping column {name!r} has no value. If "
            "the row belongs with no other, such as a subject without relatives, give it a value "
            "of its own. If the value is unknown, leave the row out."
        )
    refuse_coded_levels(table, name, labels)
    return labels


def _columns(
    part: RandomPart, variables: Mapping[str, Variable], maps: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Each column's name and values. As in R, a factor omits a level that other columns imply."""
    spanned: set[frozenset[str]] = set()
    for term in part.terms:
        choices = []
        for name in term:
            variable = variables[name]
            if not variable.levels:
                choices.append([(name, variable.as_given)])
                continue
            first = int(frozenset(term) - {name} in spanned)
            levels = list(enumerate(variable.levels))[first:]
            choices.append([(f"{name}[{text}]", variable.values == k) for k, text in levels])
            if len(term) == 1:
                spanned.add(frozenset())
        spanned.add(frozenset(term))
        for picked in product(*choices):
            values = np.prod([np.ones(maps), *(values for _, values in picked)], axis=0)
            yield ":".join(name for name, _ in picked) or INTERCEPT, values


def _check_levels(term: RandomTerm, part: RandomPart, variables: Mapping[str, Variable]) -> None:
    """Raise if the grouping factor has too few levels, or a slope does not vary within them."""
    if (count := term.levels.max() + 1) < FEWEST_LEVELS:
        raise DesignError(
            f"{term.factor!r} has {counted(count, 'level')}, too few to estimate a variance "
            f"between them. Take its random term out, and fit factor({part.factors[-1]}) instead."
        )
    # In (0 + group || participant_id), each group's intercepts have a variance of their own.
    is_by_group = not part.is_correlated and () not in part.terms
    for slope in filter(None, part.terms):
        if is_by_group and slope == part.terms[0] and variables[slope[0]].levels:
            continue
        if not any(variables[name].differs_within(term.levels) for name in slope):
            raise DesignError(
                f"{':'.join(slope)!r} does not vary within any level of {term.factor!r}, so it has "
                "no slope there. Take it out of that random term, and keep it as a fixed effect."
            )


def _check_identifiable(terms: Sequence[RandomTerm]) -> None:
    """Raise if terms with the same levels repeat each other, or leave nothing to the residuals."""
    alike: dict[bytes, list[RandomTerm]] = {}
    for term in terms:
        alike.setdefault(term.levels.tobytes(), []).append(term)
    for same in alike.values():
        factor, columns = same[-1].factor, np.hstack([term.columns for term in same])
        scaled = columns / np.maximum(np.abs(columns).max(axis=0), 1e-300)
        if np.linalg.matrix_rank(scaled) < columns.shape[1]:
            others = dict.fromkeys(term.factor for term in same)
            raise DesignError(
                f"The random effects of {' and '.join(map(repr, others))} repeat each other, on "
                "the same groups of maps. Keep one of each. A term has an intercept unless it "
                "starts with 0, as in (0 + months | participant_id)."
            )
        # Columns that are constant within levels give each level one effect between them.
        varies = pd.DataFrame(columns).groupby(same[0].levels).nunique().max() > 1
        effects = (same[0].levels.max() + 1) * (varies.sum() + (not varies.all()))
        is_whole = len(same) == 1 or not varies.any()
        if effects > len(columns) or (effects == len(columns) and is_whole):
            remedy = "Take a random slope out" if varies.any() else "Take the term out"
            raise DesignError(
                f"{factor!r} has {effects} random effects for {len(columns)} maps, so their "
                f"variances cannot be told from the residual one. {remedy}."
            )
