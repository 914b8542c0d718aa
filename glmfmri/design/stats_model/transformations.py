"""pybids's transformations, from a table of variables to another.

NaN is a missing value and stays one. In a table of events, marked by `attrs["is_events"]`, it means
that the variable has no event in that row, so Sum and Or pass over it.
"""

import re
from collections.abc import Callable, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from glmfmri.design import cells
from glmfmri.design.queries import same_value
from glmfmri.design.stats_model.instructions import (
    CHOOSING,
    LOGICAL,
    REDUCING,
    Instruction,
)
from glmfmri.design.stats_model.queries import query_variables
from glmfmri.design.stats_model.variables import (
    MAX_LEVELS,
    indicators,
    labels_of,
    numbers_of,
    with_columns,
    with_variables,
)
from glmfmri.errors import DesignError, listing
from glmfmri.notices import Notice, as_notice

_IDLE_REPLACE = "replace_matches_nothing"
_REDUCTIONS: dict[str, Any] = {"And": np.all, "Or": np.any, "Product": np.prod, "Sum": np.sum}


Transformed = tuple[pd.DataFrame, dict[str, list[str]]]
"""A table and, for each variable that was written, the inputs that it comes from."""


def apply_instruction(table: pd.DataFrame, step: Instruction, notices: list[str]) -> Transformed:
    """The table after one instruction that needs no times, and each new variable's sources."""
    if step.name in CHOOSING:
        return with_choice(table, with_variables(table, step.input)[1], step), {}
    comparisons = (name for name in step.input if is_test(name, step, table))
    tests = {text: query_variables(table, text) for text in comparisons}
    given = set(table.columns)
    table, names = with_variables(with_columns(table, tests), step.input)
    gone = [name for name in names if name not in given or step.name in ("Factor", "Rename")]
    if step.name == "Replace":
        notices += _idle_replace(table, names, step)
    if step.name in ("Factor", "Split"):
        parts = {name: _parts(table, name, step) for name in names}
        made = {output: values for part in parts.values() for output, values in part.items()}
        sources = {output: [name] for name in names for output in parts[name]}
        table.attrs["factors"] = (*table.attrs.get("factors", ()), *(n + step.sep for n in names))
    elif step.name in REDUCING:
        (output,) = step.outputs_of(list(step.output))
        made, sources = {output: _reduced(table, names, step)}, {output: names}
    else:
        sources = {new: [old] for new, old in zip(step.outputs_of(names), names, strict=True)}
        made = {output: _by_group(table, name, step) for output, (name,) in sources.items()}
    return with_columns(table, made, gone), sources


def is_test(name: str, step: Instruction, table: pd.DataFrame) -> bool:
    """Whether an input of And, Or or Not is a comparison, as in `kind==famous`."""
    return step.name in LOGICAL and name not in table and bool(re.search("==|!=|<|>", name))


def with_choice(table: pd.DataFrame, names: list[str], step: Instruction) -> pd.DataFrame:
    """The table with only these variables, for Select, or without them, for Delete."""
    whole = with_variables(table, names)[0]
    if step.name == "Select":
        return with_columns(whole, {}, [name for name in whole if name not in names])
    for name in names:
        if name not in table and any(name.startswith(f"{column}.") for column in table):
            raise DesignError(f"Delete names the level {name!r}. Put a Factor before it.")
    return with_columns(table, {}, names)


def _parts(table: pd.DataFrame, name: str, step: Instruction) -> dict[str, np.ndarray]:
    """Factor's `NAME.LEVEL`, or Split's `NAME.BY[LEVEL]`, which is NAME in that level's rows."""
    if step.name == "Factor":
        levels = indicators(table, name)
        levels.pop(cells.label(step.ref_level), None)
        return {f"{name}{step.sep}{level}": values for level, values in levels.items()}
    table, splitters = with_variables(table, step.by)
    codings = [
        [(f"{by}[{level}]", values) for level, values in indicators(table, by).items()]
        for by in splitters
    ]
    if prod(map(len, codings)) > MAX_LEVELS:
        raise DesignError(f"Split by {listing(splitters)} makes over {MAX_LEVELS:,} variables.")
    values, made = numbers_of(table, name), {}
    for combination in product(*codings):
        labels, within = zip(*combination, strict=True)
        share = np.prod(within, axis=0)
        if table.attrs.get("is_events"):
            share = np.where(share == 1, 1, np.nan)
        made[".".join([name, *labels])] = values * share
    return made


def _by_group(table: pd.DataFrame, name: str, step: Instruction) -> np.ndarray:
    """Within each level of Groupby. A row that has no level gets no value."""
    if step.other:
        table, others = with_variables(table, step.other)
        step = step.model_copy(update={"other": tuple(other for other in others if other != name)})
    constant = table.attrs.get("constant_entities", ())
    keys = [key for key in step.groupby if key in table or key not in constant]
    if not keys:
        return _EACH[step.name](table, name, step)
    table, keys = with_variables(table, keys)
    labels = pd.DataFrame({key: labels_of(table, key) for key in keys})
    result = np.full(len(table), np.nan)
    for _, group in labels[(labels != "").all(axis=1)].groupby(keys):
        result[group.index] = _EACH[step.name](table.iloc[group.index], name, step)
    return result


def _reduced(table: pd.DataFrame, names: list[str], step: Instruction) -> np.ndarray:
    """And, Or, Product or Sum of some variables, row by row.

    A missing value makes the result missing. Sum and Or of events are missing only where all are.
    """
    if step.weights and len(step.weights) != len(names):
        raise DesignError(f"Sum has {len(step.weights)} Weights for {listing(names)}.")
    if not names:
        return np.zeros(len(table))
    values = np.array([numbers_of(table, name) for name in names])
    gaps, values = np.isnan(values), np.nan_to_num(values)
    passes_over = table.attrs.get("is_events") and step.name in ("Sum", "Or")
    result = _REDUCTIONS[step.name](np.reshape(step.weights or 1.0, (-1, 1)) * values, axis=0)
    return np.where(gaps.all(axis=0) if passes_over else gaps.any(axis=0), np.nan, result)


def _scaled(table: pd.DataFrame, name: str, step: Instruction) -> np.ndarray:
    """A variable after Scale or Demean, with missing values replaced when the step says."""
    values = numbers_of(table, name)
    values = np.nan_to_num(values) if step.replace_na == "before" else values
    known = values[~np.isnan(values)]
    varies, rescale = len(set(known)) > 1, step.name == "Scale" and step.rescale
    if step.demean:
        values = values - known.mean() if varies else values * 0
    if rescale and varies:
        values = values / known.std(ddof=1)
    elif rescale and np.nan_to_num(values).any():
        raise DesignError(f"{name!r} does not vary, so Scale cannot divide it by its SD.")
    return np.nan_to_num(values) if step.replace_na == "after" else values


def _thresholded(table: pd.DataFrame, name: str, step: Instruction) -> np.ndarray:
    values, limit = numbers_of(table, name), step.threshold
    if not step.signed:
        values, limit = np.abs(values), abs(limit)
    keep = values >= limit if step.above else values <= limit
    return np.where(np.isnan(values), np.nan, keep * (1.0 if step.binarize else values))


def _negated(table: pd.DataFrame, name: str, step: Instruction) -> np.ndarray:
    values = numbers_of(table, name)
    return np.where(np.isnan(values), np.nan, values == 0)


def _replacements(step: Instruction) -> dict[str, float | str | None]:
    return {same_value("" if old == "n/a" else old): new for old, new in step.replace.items()}


def _replaced(table: pd.DataFrame, name: str, step: Instruction) -> np.ndarray:
    new, pairs = _replacements(step), zip(labels_of(table, name), table[name], strict=True)
    return np.array([new.get(same_value(label), cell) for label, cell in pairs], object)


def _idle_replace(table: pd.DataFrame, names: list[str], step: Instruction) -> list[Notice]:
    """Replacing only n/a is a precaution, which cannot be misspelt."""
    present = {same_value(label) for name in names for label in labels_of(table, name)}
    if list(step.replace) == ["n/a"] or present & _replacements(step).keys():
        return []
    text = (
        f"Replace matches nothing: {listing(step.input)} is never {listing(step.replace)}. Give "
        "whole values, spelt as in the table, or remove the Replace."
    )
    return [Notice(_IDLE_REPLACE, text)]


def idle_in_all(notices: Sequence[Sequence[str]]) -> list[str]:
    """The notices of a Replace that matches nothing, if each of these runs or groups has them."""
    return [
        str(notice)
        for notice in (notices[0] if notices else ())
        if as_notice(notice).code == _IDLE_REPLACE and all(notice in other for other in notices)
    ]


def _lagged(table: pd.DataFrame, name: str, step: Instruction) -> np.ndarray:
    """Each value moves `shift` places on, among the rows in which the variable has one."""
    values = numbers_of(table, name).copy()
    if (known := ~np.isnan(values)).any():
        before = values[known]
        order = 0 if step.shift.is_integer() else step.order  # a spline would add rounding to 0s
        moved = ndimage.shift(before, step.shift, order=order, mode=step.mode, cval=step.constant)
        if step.difference:
            moved = before - moved if step.shift >= 0 else moved - before
        values[known] = moved
    return values


def _orthogonalised(table: pd.DataFrame, name: str, step: Instruction) -> np.ndarray:
    """y − X·b, where X is Other and b its slopes beside an intercept, which y keeps, as in pybids.

    If X spans the intercept, as a condition does over its modulator's events, that goes too.
    """
    if not step.other:
        raise DesignError(f"Orthogonalize of {name!r} finds no other variable in Other.")
    values = numbers_of(table, name)
    others = np.column_stack([numbers_of(table, other) for other in step.other])
    if table.attrs.get("is_events"):
        others = np.nan_to_num(others)
    if not (known := ~np.isnan(values + others.sum(axis=1))).any():
        return values * np.nan
    basis = np.column_stack([others[known], np.ones(known.sum())])
    if np.linalg.matrix_rank(basis) == np.linalg.matrix_rank(others[known]):
        basis = others[known]
    rest = values - others @ np.linalg.lstsq(basis, values[known])[0][: len(step.other)]
    # What remains of a dependent variable is rounding, which a solver would take for a regressor.
    return np.where(np.abs(rest) < 1e-10 * np.abs(values[known]).max(), 0, rest)


def _filtered(table: pd.DataFrame, name: str, step: Instruction) -> np.ndarray:
    return table[name].where(query_variables(table, step.query) == 1).to_numpy()


def _copied(table: pd.DataFrame, name: str, step: Instruction) -> np.ndarray:
    return table[name].to_numpy()


_EACH: dict[str, Callable[[pd.DataFrame, str, Instruction], np.ndarray]] = {
    "Copy": _copied,
    "Demean": _scaled,
    "DropNA": _copied,  # a missing value already means no event, or a map that is left out
    "Filter": _filtered,
    "Lag": _lagged,
    "Not": _negated,
    "Orthogonalize": _orthogonalised,
    "Rename": _copied,
    "Replace": _replaced,
    "Scale": _scaled,
    "Threshold": _thresholded,
}
