"""A table's columns as the variables of a BIDS Stats Model, and the design that X makes of them.

`COLUMN.LEVEL` is the indicator of a level, whether or not the column has been factored. A level
that this table lacks is all zeros, since other runs may have it. pybids reads a numeric
column with gaps as floats, so `cond.1.0` is the level 1 too.
"""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import product

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.group.formula import Term, parse_formula
from glmfmri.errors import DesignError, InputError, listing, suggestion

KIND = "variables"
INTERCEPT = "intercept"
MAX_LEVELS = 2000
_TIMING = ("onset", "duration")


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def matches(pattern: str, names: Iterable[str]) -> list[str]:
    """Square brackets list characters, as in `rot_[xyz]`, or are part of a name, as in `a.b[c]`."""
    readings = pattern, pattern.replace("[", "[[]")
    return [name for name in names if any(fnmatchcase(name, reading) for reading in readings)]


def plain_levels(name: str) -> str:
    """The name with whole-number levels spelt as in the tables.

    >>> plain_levels("cond.1.0"), plain_levels("rt.cond[2.0]"), plain_levels("gain.1.05")
    ('cond.1', 'rt.cond[2]', 'gain.1.05')
    """
    return re.sub(r"([.\[]-?\d+)\.0+(?!\d)", r"\1", name)


def numbers_of(table: pd.DataFrame, name: str) -> np.ndarray:
    try:
        return cells.numbers(table, KIND, list(table.columns).index(name))
    except InputError as error:
        raise InputError(f"{error} If it names categories, use Factor.") from None


def labels_of(table: pd.DataFrame, name: str) -> np.ndarray:
    return cells.labels(table[name])


def with_columns(
    table: pd.DataFrame, columns: dict[str, np.ndarray], without: Iterable[str] = ()
) -> pd.DataFrame:
    gone = {*without, *columns}
    kept = table[[name for name in table.columns if name not in gone]]
    changed = pd.concat([kept, pd.DataFrame(columns, index=table.index)], axis=1)
    changed.attrs = dict(table.attrs)
    return changed


def indicators(table: pd.DataFrame, name: str) -> dict[str, np.ndarray]:
    """For each level, 1 in its rows and 0 in the others; NaN where the variable has no value."""
    labels = labels_of(table, name)
    levels = sorted(set(labels) - {""})
    if len(levels) > MAX_LEVELS:
        raise DesignError(f"{name!r} has {len(levels):,} levels, and the limit is {MAX_LEVELS:,}.")
    if not pd.to_numeric(pd.Series(levels), errors="coerce").isna().any():
        levels.sort(key=float)
    if not table.attrs.get("is_events") and len(set(map(str.casefold, levels))) < len(levels):
        raise InputError(
            f"{cells.source(table, KIND)}: {name!r} has {listing(levels)}, some of which differ "
            "only in letter case. Spell each level in one way."
        )
    return {level: np.where(labels == "", np.nan, labels == level) for level in levels}


def look_up(table: pd.DataFrame, name: str) -> dict[str, np.ndarray] | None:
    """The variables that a name or pattern means, or None if it is not this table's."""
    cells.refuse_repeated(table, KIND, [name])
    if name in table:
        return {name: table[name].to_numpy()}
    untimed = (column for column in table if column not in _TIMING)
    variables = {match: table[match].to_numpy() for match in matches(name, untimed)}
    factored = tuple(start for start in table.attrs.get("factors", ()) if name.startswith(start))
    # A factor's indicators have no levels of their own.
    starts = {column: f"{column}." for column in table if name.startswith(f"{column}.")}
    columns = [column for column, start in starts.items() if not start.startswith(factored)]
    if not factored and not columns:
        return variables or None
    of_column = indicators(table, columns[-1]) if columns else {}
    levels = {f"{columns[-1]}.{level}": values for level, values in of_column.items()}
    if name in levels:
        return {name: levels[name]}
    if (plain := plain_levels(name)) in levels or (factored and plain in table):
        return {name: levels[plain] if plain in levels else table[plain].to_numpy()}
    variables = {match: levels[match] for match in matches(name, levels)} | variables
    if variables or is_pattern(name):
        return variables
    if alike := [match for match in (*table, *levels) if match.casefold() == name.casefold()]:
        raise InputError(
            f"{cells.source(table, KIND)} has {alike[0]!r}, but the model has {name!r}. Spell "
            "both in the same way."
        )
    return {name: np.zeros(len(table))}


def with_variables(table: pd.DataFrame, names: Iterable[str]) -> tuple[pd.DataFrame, list[str]]:
    """The table with a column for each of these, and their names with patterns spelt out."""
    variables: dict[str, np.ndarray] = {}
    for name in names:
        if (columns := look_up(table, name)) is None:
            raise unknown_variable(name, [table])
        variables |= columns
    new = {name: values for name, values in variables.items() if name not in table}
    return with_columns(table, new), list(variables)


def unknown_variable(name: str, tables: Sequence[pd.DataFrame]) -> InputError:
    sources = " or ".join(str(table.attrs["source"]) for table in tables if "source" in table.attrs)
    known = [column for table in tables for column in table]
    return InputError(
        f"The model needs the variable {name!r}, which is not in {sources or 'any table'}, nor "
        f"made by a transformation. {suggestion(name, known)}"
    )


def has_intercept(names: Sequence[str], formula: str | None) -> bool:
    """A formula decides in place of X, and has an intercept unless it says 0 or − 1."""
    if formula is None:
        return INTERCEPT in names
    return not re.search(r"(^\s*~?|\+)\s*0\s*(\+|$)|\s-\s*1\s*$", formula)


def design_columns(table: pd.DataFrame, names: Sequence[str], formula: str | None) -> pd.DataFrame:
    """The columns of X or of the formula as numbers, uncentred; NaN where a value is missing."""
    columns = {INTERCEPT: np.ones(len(table))} if has_intercept(names, formula) else {}
    if formula is None:
        table, matched = with_variables(table, [name for name in names if name != INTERCEPT])
        columns |= {name: numbers_of(table, name) for name in matched}
        return pd.DataFrame(columns, index=table.index)
    parsed = parse_formula(formula)
    table, _ = with_variables(table, parsed.columns)
    spanned: set[frozenset[str]] = {frozenset()} if columns else set()
    for term in parsed.terms:
        codings = [_coded(table, name, term, parsed.factors, spanned) for name in term]
        for parts in product(*(coding.items() for coding in codings)):
            labels, values = zip(*parts, strict=True)
            columns[":".join(labels)] = np.prod(values, axis=0)
            if len(columns) > MAX_LEVELS:
                raise DesignError(f"The formula {formula!r} has over {MAX_LEVELS:,} columns.")
        spanned.add(frozenset(term))
    return pd.DataFrame(columns, index=table.index)


def _coded(
    table: pd.DataFrame, name: str, term: Term, marked: frozenset[str], spanned: set[frozenset[str]]
) -> dict[str, np.ndarray]:
    """R's treatment coding: a factor loses its first level if the rest of the term is spanned."""
    if name not in table:
        raise DesignError(f"A formula cannot hold the pattern {name!r}. Name each variable.")
    labels = pd.Series(labels_of(table, name))
    numeric = pd.to_numeric(labels[labels != ""], errors="coerce").notna()
    if name not in marked and 2 * numeric.sum() >= len(numeric):
        return {name: numbers_of(table, name)}
    rest, start = frozenset(term) - {name}, f"C({name})" if name in marked else name
    levels = list(indicators(table, name).items())
    coded = levels[1:] if rest in spanned else levels
    spanned.add(rest)
    return {f"{start}[T.{level}]": values for level, values in coded}
