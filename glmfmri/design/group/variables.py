"""The columns that a group formula names, as factors and centred covariates."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.group.formula import Formula
from glmfmri.errors import DesignError, InputError, listing
from glmfmri.notices import Notice

KIND = "group"
COLUMN_TAKEN = "column_taken"
"""The code of the notice that says how a column was read."""

_MISSING = ("", "na", "nan")
_MOST_LIKELY_CODES = 6
_MISSING_VALUE_CODE = re.compile(r"-[1789]|-(77|88)|-?(9{2,}[78]?|8{3,}|7{3,}|6{3,})(\.9+)?")
_NEVER_A_LEVEL = re.compile(r"-9{2,}|9{3,}")


@dataclass(frozen=True, eq=False)
class Variable:
    """`values` has, for each map, the index of a factor's level or a covariate's centred value."""

    name: str
    values: np.ndarray
    within: bool
    """Whether it differs between the maps of some subject."""
    levels: tuple[str, ...] = ()
    centre: float | None = None
    """The subjects' mean of a covariate. Without random terms, one that varies within subjects is
    centred in each subject instead."""
    loses_means: bool = False
    """Whether centring in each subject has taken away differences between the subjects."""

    def differs_within(self, groups: np.ndarray) -> bool:
        """Whether it differs between the maps of any group, given each map's number from 0."""
        return differs_within(self.values, groups)

    @property
    def as_given(self) -> np.ndarray:
        """Each map's level or, unless it was centred in each subject, its value in the table."""
        return np.array(self.levels)[self.values] if self.levels else self.values + self.centre

    @property
    def makes_groups(self) -> bool:
        """Whether it divides the subjects. A covariate with two values does, as a factor would."""
        return not self.within and (bool(self.levels) or len(np.unique(self.values)) == 2)


def labels_of(table: pd.DataFrame, name: str) -> np.ndarray:
    """A column as text, with '' for a missing cell."""
    column = table.iloc[:, cells.require_column(table, KIND, name)]
    texts = (cells.label(cell) for cell in column)
    return np.array(["" if text.lower() in _MISSING else text for text in texts], dtype=object)


def read_variable(
    table: pd.DataFrame, name: str, formula: Formula, subject: np.ndarray
) -> tuple[Variable, list[Notice]]:
    """One complete column, and notices of which the first says how it was taken.

    `subject` numbers each row's subject from 0. `table.attrs["levels"]` may hold, by column, the
    levels that the table's JSON file lists.
    """
    labels = labels_of(table, name)
    if len(set(labels)) < 2:
        raise DesignError(
            f"{name!r} is {labels[0]!r} for every map, so it explains nothing. Take it out of the "
            "formula."
        )
    if _is_factor(table, name, labels, formula):
        return _factor(table, name, labels, subject)
    return _covariate(table, name, labels, subject, formula)


def _is_factor(table: pd.DataFrame, name: str, labels: np.ndarray, formula: Formula) -> bool:
    """Whether a column holds categories, and not amounts.

    The formula decides, if it says. Otherwise it does if it is categorical, if most of it is text,
    or if the table's JSON file lists its levels.
    """
    if name in formula.factors or name in formula.slopes:
        return name in formula.factors
    position = cells.require_column(table, KIND, name)
    is_number = pd.to_numeric(pd.Series(labels).str.replace(",", "."), errors="coerce").notna()
    is_category = isinstance(table.dtypes.iloc[position], pd.CategoricalDtype)
    if is_category or 2 * is_number.sum() < len(labels):
        return True
    listed = table.attrs.get("levels", {}).get(cells.headers(table)[position])
    if not listed:
        return False
    refuse_coded_levels(table, name, labels)
    known = {cells.label(level) for level in listed}
    if (unlisted := np.array([label not in known for label in labels])).any():
        raise InputError(
            f"{cells.place(table, KIND, unlisted)}: {name!r} is {labels[unlisted][0]}, which is "
            f"not among the Levels of the table's JSON file, {listing(listed, 8)}. Write n/a if it "
            f"is missing. Otherwise write factor({name}) in the formula if the numbers are "
            f"categories, or slope({name}) if they are amounts."
        )
    return True


def differs_within(values: np.ndarray, subject: np.ndarray) -> bool:
    first = np.unique(subject, return_index=True)[1]
    return bool((values != values[first][subject]).any())


def _factor(
    table: pd.DataFrame, name: str, labels: np.ndarray, subject: np.ndarray
) -> tuple[Variable, list[Notice]]:
    """A column of categories as a variable, with notices of how it was taken."""
    refuse_coded_levels(table, name, labels)
    levels = _levels(table, name, labels)
    codes = pd.Index(levels).get_indexer(labels)
    variable = Variable(name, codes, differs_within(codes, subject), levels)
    sizes = {level: len(set(subject[labels == level])) for level in levels}
    side = "within" if variable.within else "between"
    counts = listing((f"{level}: {size}" for level, size in sizes.items()), 8).replace("'", "")
    text = f"{name!r} is taken as a factor {side} subjects. Subjects by level: {counts}."
    notices = [Notice(COLUMN_TAKEN, text)]
    if lone := [level for level, size in sizes.items() if size == 1]:
        text = f"Only one subject has {listing(lone)} for {name!r}. Check the spelling."
        notices.append(Notice("lone_level", text, "warning"))
    return variable, notices


def _levels(table: pd.DataFrame, name: str, labels: np.ndarray) -> tuple[str, ...]:
    """A factor's levels in order. Two that differ only in case or punctuation are refused."""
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
    dtype = table.dtypes.iloc[cells.require_column(table, KIND, name)]
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        levels.sort(key=[*map(cells.label, dtype.categories)].index)
    return tuple(levels)


def refuse_coded_levels(table: pd.DataFrame, name: str, labels: np.ndarray) -> None:
    if (coded := np.array([bool(_NEVER_A_LEVEL.fullmatch(label)) for label in labels])).any():
        raise InputError(
            f"{_code_found(table, name, labels, coded)} Write n/a there. If it is a category, "
            "give it a word for a name."
        )


def _code_found(table: pd.DataFrame, name: str, labels: np.ndarray, coded: np.ndarray) -> str:
    return (
        f"{cells.place(table, KIND, coded)}: {name!r} is {labels[coded][0]}, which looks like a "
        "code for a missing value."
    )


def _covariate(
    table: pd.DataFrame, name: str, labels: np.ndarray, subject: np.ndarray, formula: Formula
) -> tuple[Variable, list[Notice]]:
    """A column of amounts as a centred variable, with notices of how it was taken.

    If the formula calls it a slope, values that look like codes for missing data bring a warning,
    and not an error.
    """
    is_vouched_for = name in formula.slopes
    values = cells.numbers(table, KIND, cells.require_column(table, KIND, name))
    within = differs_within(values, subject)
    means = np.bincount(subject, values) / np.bincount(subject)
    in_each = within and not formula.random
    centred = values - (means[subject] if in_each else means.mean())
    centre = "in each subject" if in_each else f"on {means.mean():.4g}"
    text = (
        f"{name!r} is taken as a covariate with a slope. It runs from {values.min():g} to "
        f"{values.max():g}, and is centred {centre}."
    )
    notices = [Notice(COLUMN_TAKEN, text)]
    if (coded := _missing_value_codes(labels, values)).any():
        finding = _code_found(table, name, labels, coded)
        if not is_vouched_for:
            raise InputError(
                f"{finding} Write n/a there, or declare it in missing_values. If it is a "
                f"measurement, write slope({name}) in the formula."
            )
        notices.append(Notice("coded_value", f"{finding} It is fitted as it is.", "warning"))
    if not is_vouched_for:
        notices += _doubts(name, values, in_each)
    loses_means = bool(in_each and np.ptp(means) > 1e-9 * np.ptp(values))
    return Variable(name, centred, within, (), float(means.mean()), loses_means), notices


def refuse_missing_value_codes(table: pd.DataFrame, name: str) -> None:
    """Raise for a code such as -999 in a column that chooses subjects, or that decoding uses."""
    labels = labels_of(table, name)
    values = pd.to_numeric(pd.Series(labels), errors="coerce").to_numpy(float)
    coded, is_number = np.ones(len(labels), bool), np.isfinite(values)
    if len(set(values[is_number])) > 1:
        coded[is_number] = _missing_value_codes(labels[is_number], values[is_number])
    # There is no way to vouch for a number here, so only the unmistakable codes are refused.
    coded &= np.array([bool(_NEVER_A_LEVEL.fullmatch(label)) for label in labels], bool)
    if coded.any():
        raise InputError(
            f"{_code_found(table, name, labels, coded)} Write n/a there, or in a "
            "group model declare it in missing_values."
        )


def _missing_value_codes(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Marks numbers such as -999, -1 and 99 where they lie well outside the other values."""
    is_usual_code = np.array([bool(_MISSING_VALUE_CODE.fullmatch(label)) for label in labels], bool)
    if is_usual_code.all():
        return ~is_usual_code
    others = values[~is_usual_code]
    least, most, spread = others.min(), others.max(), others.std()
    is_above = values > most + max(2 * spread, abs(most) / 4)
    if least < 0:
        return is_usual_code & (is_above | ((values < least - 2 * spread) & (values < -10)))
    # Among amounts that are never negative, the sign says most. -1 can also be effect coding.
    is_below = (values < -10) | (values < min(0, least - max(spread, 2)))
    return is_usual_code & (is_above | is_below)


def _doubts(name: str, values: np.ndarray, within: bool) -> list[Notice]:
    """Notices of a covariate that may be a factor, or that varies within subjects."""
    distinct = np.unique(values)
    are_few = len(distinct) <= _MOST_LIKELY_CODES and 2 * len(distinct) <= len(values)
    if are_few and len(distinct) > 2 and (distinct % 1 == 0).all():
        text = (
            f"{name!r} holds only the numbers {', '.join(f'{value:g}' for value in distinct)} and "
            f"is fitted as a slope. If they are categories, write factor({name}); if not, "
            f"slope({name})."
        )
        return [Notice("numbers_may_be_categories", text, "warning")]
    if within and len(distinct) > 2:
        text = (
            f"{name!r} differs between the maps of a subject, so its slope is fitted within each "
            "subject. To compare subjects at one value of it, add a random term for subjects."
        )
        return [Notice("covariate_within_subjects", text)]
    return []
