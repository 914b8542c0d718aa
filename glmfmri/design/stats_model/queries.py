"""Conditions such as `rt > 0.2 and kind == "go"`. They are parsed and walked, never run."""

import ast
import operator
import re
from collections.abc import Callable, Collection
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.stats_model.variables import KIND, labels_of, numbers_of, with_variables
from glmfmri.errors import DesignError

MAX_LENGTH = 500

_ORDERS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_EQUALITIES = {ast.Eq: False, ast.In: False, ast.NotEq: True, ast.NotIn: True}
_WORDS = {"&": " and ", "|": " or ", "~": " not "}
_QUOTED_NAME = "column"


def is_comparison(text: str) -> bool:
    return bool(re.search("==|!=|<|>", text))


def parse_query(text: str) -> ast.expr:
    def respell(found: re.Match[str]) -> str:
        token = found[0]
        return f"{_QUOTED_NAME}[{token[1:-1]!r}]" if token[0] == "`" else _WORDS.get(token, token)

    try:
        if len(text) <= MAX_LENGTH:
            source = re.sub(r""""[^"]*"|'[^']*'|`[^`]*`|[&|~]""", respell, text).strip()
            if _is_condition(tree := ast.parse(source, mode="eval").body):
                return tree
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        pass
    raise DesignError(
        f"Cannot read the query {text[:200]!r}. Compare variables by ==, !=, <, <=, >, >= or in, "
        f"and join those by and, or and not, in at most {MAX_LENGTH} characters. A name with "
        "spaces goes in backticks."
    )


def _is_condition(node: ast.expr) -> bool:
    match node:
        case ast.BoolOp(values=parts):
            return all(map(_is_condition, parts))
        case ast.UnaryOp(op=ast.Not(), operand=part):
            return _is_condition(part)
        case ast.Compare(left, [ast.In() | ast.NotIn()], [ast.List(items) | ast.Tuple(items)]):
            return bool(_name(left)) and all(_literal(item) is not None for item in items)
        case ast.Compare(left, [op], [right]) if type(op) in (*_ORDERS, ast.Eq, ast.NotEq):
            return bool(_name(left)) and (bool(_name(right)) or _literal(right) is not None)
    return bool(_name(node))


def _name(node: ast.expr) -> str:
    match node:
        case ast.Name(name) | ast.Subscript(ast.Name("column"), ast.Constant(str() as name)):
            return name
        case ast.Attribute(start, end) if _name(start):
            return f"{_name(start)}.{end}"
    return ""


def _literal(node: ast.expr) -> str | None:
    match node:
        case ast.Constant(str() | int() | float() as value):
            return str(value)
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return str(-value)
    return None


def query_rows(table: pd.DataFrame, text: str) -> np.ndarray:
    """1 where the condition holds, 0 where it does not, and NaN where missing values hide that."""
    return _truth(parse_query(text), table).to_numpy(float, na_value=np.nan)


def _truth(node: ast.expr, table: pd.DataFrame) -> Any:
    if isinstance(node, ast.BoolOp):
        join = operator.and_ if isinstance(node.op, ast.And) else operator.or_
        return reduce(join, (_truth(part, table) for part in node.values))
    if isinstance(node, ast.UnaryOp):
        return ~_truth(node.operand, table)
    name = _name(node.left if isinstance(node, ast.Compare) else node)
    table, _ = with_variables(table, [name])
    if not isinstance(node, ast.Compare):
        return pd.array(numbers_of(table, name), dtype="Float64") != 0
    op, right = type(node.ops[0]), node.comparators[0]
    if _name(right) in table:
        other = table[_name(right)]
    elif isinstance(right, ast.List | ast.Tuple):
        return _among(table, name, [str(_literal(item)) for item in right.elts]) ^ _EQUALITIES[op]
    else:
        other = _name(right) or _literal(right)  # a bare word that names no variable is text
    pair = pd.DataFrame({"value": other}, index=table.index)
    if op in _ORDERS:
        sides = numbers_of(table, name), cells.numbers(pair, KIND, 0)
        return _ORDERS[op](*(pd.array(side, dtype="Float64") for side in sides))
    same = _comparable(labels_of(table, name)) == _comparable(labels_of(pair, "value"))
    return same ^ _EQUALITIES[op]


def _among(table: pd.DataFrame, name: str, options: Collection[str]) -> Any:
    values = _comparable(labels_of(table, name))
    found = pd.array(values.isin(list(_comparable(options))), dtype="boolean")
    found[values.isna()] = pd.NA
    return found


def _comparable(labels: Collection[str]) -> Any:
    return pd.array([same_value(label) or None for label in labels], dtype="string")


def same_value(label: str) -> str:
    """One spelling for 1, 1.0, 01 and true."""
    try:
        return repr(float({"true": 1, "false": 0}.get(label.lower(), label)) + 0.0)
    except ValueError:
        return label
