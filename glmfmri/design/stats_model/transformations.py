"""pybids's transformations, from a table of variables to another.

NaN is a missing value and stays one. In a table of events, marked by `attrs["is_events"]`, it means
that the variable has no event in that row, so Sum and Or pass over it.
"""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from glmfmri.design.queries import same_value
from glmfmri.design.stats_model.instructions import LOGICAL, REDUCING, Instruction
from glmfmri.design.stats_model.queries import is_comparison, query_variables
from glmfmri.design.stats_model.variables import (
    indicators,
    labels_of,
    numbers_of,
    with_columns,
    with_variables,
)
from glmfmri.errors import DesignError, listing


def transform(table: pd.DataFrame, instructions: Iterable[Instruction]) -> pd.DataFrame:
    for step in instructions:
        table = apply_instruction(table, step)[0]
    return table


def apply_instruction(table: pd.DataFrame, step: Instruction) -> tuple[pd.DataFrame, list[str]]:
    """The new table, and the names of the variables that were written."""
    if step.name == "Convolve":
        raise DesignError("Convolve needs a run's times, so it belongs in the Run node.")
    tests = {
        name: query_variables(table, name) for name in step.input if is_test(name, step, table)
    }
    given = set(table.columns)
    table, names = with_variables(with_columns(table, tests), step.input)
    gone = [name for name in names if name not in given or step.name in ("Factor", "Rename")]
    if step.name == "Factor":
        made = {
            f"{name}{step.sep}{level}": values
            for name in names
            for level, values in indicators(table, name).items()
            if level != step.ref_level
        }
        table.attrs["factors"] = (*table.attrs.get("factors", ()), *(n + step.sep for n in names))
    elif step.name in REDUCING:
        made = {step.output[0]: _reduced(table, names, step)}
    else:
        outputs = zip(outputs_of(step, names), names, strict=True)
        made = {output: _EACH[step.name](table, name, step) for output, name in outputs}
    return with_columns(table, made, gone), list(made)


def is_test(name: str, step: Instruction, table: pd.DataFrame) -> bool:
    """And, Or and Not also take comparisons, as in `kind==famous`."""
    return step.name in LOGICAL and is_comparison(name) and name not in table


def outputs_of(step: Instruction, names: list[str]) -> list[str]:
    if step.output and not len(set(step.output)) == len(step.output) == len(names):
        raise DesignError(
            f"{step.name} has the inputs {listing(names)} and the outputs {listing(step.output)}. "
            "Give each input an Output of its own."
        )
    return list(step.output or names)


def _reduced(table: pd.DataFrame, names: list[str], step: Instruction) -> np.ndarray:
    if step.weights and len(step.weights) != len(names):
        raise DesignError(f"Sum has {len(step.weights)} Weights for {listing(names)}.")
    if not names:
        return np.zeros(len(table))
    values = np.array([numbers_of(table, name) for name in names])
    gaps, values = np.isnan(values), np.nan_to_num(values)
    passes_over = table.attrs.get("is_events") and step.name in ("Sum", "Or")
    result = {
        "And": lambda: values.all(axis=0),
        "Or": lambda: values.any(axis=0),
        "Product": lambda: values.prod(axis=0),
        "Sum": lambda: np.array(step.weights or np.ones(len(names))) @ values,
    }[step.name]()
    return np.where(gaps.all(axis=0) if passes_over else gaps.any(axis=0), np.nan, result)


def _scaled(table: pd.DataFrame, name: str, step: Instruction) -> np.ndarray:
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


def _replaced(table: pd.DataFrame, name: str, step: Instruction) -> np.ndarray:
    new = {same_value("" if old == "n/a" else old): value for old, value in step.replace.items()}
    pairs = zip(labels_of(table, name), table[name], strict=True)
    return np.array([new.get(same_value(label), cell) for label, cell in pairs], object)


def _filtered(table: pd.DataFrame, name: str, step: Instruction) -> np.ndarray:
    return table[name].where(query_variables(table, step.query) == 1).to_numpy()


def _copied(table: pd.DataFrame, name: str, step: Instruction) -> np.ndarray:
    return table[name].to_numpy()


_EACH: dict[str, Callable[[pd.DataFrame, str, Instruction], np.ndarray]] = {
    "Copy": _copied,
    "Demean": _scaled,
    "Filter": _filtered,
    "Not": _negated,
    "Rename": _copied,
    "Replace": _replaced,
    "Scale": _scaled,
    "Threshold": _thresholded,
}
