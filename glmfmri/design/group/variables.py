"""The columns that a group formula names, as factors and centred covariates."""

import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.group.formula import Formula
from glmfmri.errors import DesignError, InputError, listing

KIND = "group"
_MISSING = ("", "na", "nan")
_MOST_LIKELY_CODES = 6


@dataclass(frozen=True, eq=False)
class Variable:
    """`values` has, for each map, the index of a factor's level or a covariate's centred value."""

    name: str
    values: np.ndarray
    within: bool
    """Whether it differs between the maps of some subject."""
    levels: tuple[str, ...] = ()
    centre: float | None = None
    """The subjects' mean of a covariate. One that varies within subjects is centred in each."""


def labels_of(table: pd.DataFrame, name: str) -> np.ndarray:
    """A column as text, with '' for a missing cell."""
    column = table.iloc[:, cells.require_column(table, KIND, name)]
    texts = (cells.label(cell) for cell in column)
    return np.array(["" if text.lower() in _MISSING else text for text in texts], dtype=object)


def read_variable(
    table: pd.DataFrame, name: str, formula: Formula, subject: np.ndarray
) -> tuple[Variable, list[str]]:
    """One complete column, with any notices. `subject` numbers each row's subject from 0."""
    labels, position = labels_of(table, name), cells.require_column(table, KIND, name)
    first = np.unique(subject, return_index=True)[1]
    if len(set(labels)) < 2:
        raise DesignError(
            f"{name!r} is {labels[0]!r} for every map, so it explains nothing. Take it out of the "
            "formula."
        )
    is_number = pd.to_numeric(pd.Series(labels).str.replace(",", "."), errors="coerce").notna()
    is_category = isinstance(table.dtypes.iloc[position], pd.CategoricalDtype)
    if name in formula.factors or is_category or 2 * is_number.sum() < len(labels):
        levels = _levels(table, name, labels)
        codes = pd.Index(levels).get_indexer(labels)
        within = bool((codes != codes[first][subject]).any())
        lone = [level for level in levels if len(set(subject[labels == level])) == 1]
        notice = f"Only one subject has {listing(lone)} for {name!r}. Check the spelling."
        return Variable(name, codes, within, levels), [notice] if lone else []
    values = cells.numbers(table, KIND, position)
    within = bool((values != values[first][subject]).any())
    means = np.bincount(subject, values) / np.bincount(subject)
    centred = values - (means[subject] if within else means.mean())
    variable = Variable(name, centred, within, centre=float(means.mean()))
    return variable, _covariate_notices(variable, values)


def _levels(table: pd.DataFrame, name: str, labels: np.ndarray) -> tuple[str, ...]:
    levels = cells.in_natural_order(set(labels))
    spellings: dict[str, str] = {}
    for level in levels:
        bare = " ".join(unicodedata.normalize("NFKC", level).casefold().rstrip(".,;").split())
        if (other := spellings.setdefault(bare, level)) != level:
            rarer = min(level, other, key=list(labels).count)
            raise InputError(
                f"{cells.place(table, KIND, labels == rarer)}: {name!r} has both "
                f"{listing([level, other])}. Spell each level in one way."
            )
    return tuple(levels)


def _covariate_notices(variable: Variable, values: np.ndarray) -> list[str]:
    name, distinct, notices = variable.name, np.unique(values), []
    is_counted = (np.diff(distinct) == 1).all() and 2 * len(distinct) <= len(values)
    if is_counted and 2 < len(distinct) <= _MOST_LIKELY_CODES:
        notices.append(
            f"{name!r} holds the numbers {distinct[0]:g} to {distinct[-1]:g} and is fitted as a "
            f"slope. If they are categories, write factor({name})."
        )
    if variable.within and not (len(distinct) == 2 or is_counted):
        notices.append(
            f"{name!r} differs between the maps of a subject, so its slope is fitted within each "
            "subject and adjusts no comparison between subjects. For that, give each subject one "
            "value."
        )
    return notices
