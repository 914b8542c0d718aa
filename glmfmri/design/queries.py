"""Queries such as `rt > 0.2 and kind == "go"`, and sums such as `onset + rt`, over a table's rows.

The text is parsed and its tree is walked, so nothing is ever run. A comparison with a missing value
is neither true nor false, and neither is its opposite; `rt == 'n/a'` asks whether one is missing.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.errors import DesignError

QUOTE_TEXT = "If it is text to compare with, put it in quotation marks."
MAX_LENGTH = 500
_MAX_DEPTH = 100  # the tree is walked by recursion

Lookup = Callable[[str], pd.Series]
"""Gives the column that a name means, with a value for each row, or raises an error."""

_ORDERS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_WORDS = {"&": " and ", "|": " or ", "~": " not ", "\N{NO-BREAK SPACE}": " "}
_TOKEN = re.compile(r""""[^"]*"|'[^']*'|\.?`[^`]*`|[&|~\xa0]""")


def query_rows(
    table: pd.DataFrame, text: str, kind: str = "events", lookup: Lookup | None = None
) -> np.ndarray:
    """For each row, 1 where the query holds, 0 where it fails, and NaN where that is unknown.

    Names mean the table's columns, unless `lookup` gives them. `kind` names the table in errors.

    >>> query_rows(pd.DataFrame({"age": [17, 30, None]}), "age >= 18")
    array([ 0.,  1., nan])
    """
    truth = _Rows(table, kind, lookup).truth(parse_query(text))
    return truth.to_numpy(float, na_value=np.nan)


def query_numbers(
    table: pd.DataFrame, text: str, kind: str = "events", lookup: Lookup | None = None
) -> np.ndarray:
    """The value of a sum such as `onset + rt / 1000` in each row; NaN where a part is missing."""
    return _Rows(table, kind, lookup).numbers(parse_sum(text))


def parse_query(text: str) -> ast.expr:
    if (tree := _tree(text)) is None or not _is_condition(tree):
        raise DesignError(
            f"Cannot read the query {text[:200]!r}. Compare columns by ==, !=, <, <=, >, >= or in, "
            f"and join those by and, or and not, in at most {MAX_LENGTH} characters. Text goes in "
            "straight quotation marks, and a name with spaces in backticks."
        )
    return tree


def parse_sum(text: str) -> ast.expr:
    if (tree := _tree(text)) is None or not _is_number(tree):
        raise DesignError(
            f"Cannot read {text[:200]!r}. Give a column, or join columns and numbers by +, -, * "
            "and /. A name with spaces goes in backticks."
        )
    return tree


def names_in(tree: ast.AST) -> list[str]:
    """The columns that a parsed query or sum names."""
    if name := _name(tree):
        return [name]
    return [name for part in ast.iter_child_nodes(tree) for name in names_in(part)]


def same_value(label: str) -> str:
    """One spelling for 1, 1.0, 01 and true."""
    if "_" in label:  # Python would read 1_0 as 10
        return label
    try:
        return repr(float({"true": 1, "false": 0}.get(label.lower(), label)) + 0.0)
    except ValueError:
        return label


def _tree(text: str) -> ast.expr | None:
    """The syntax tree of a query, which is never evaluated as code. None if it cannot be parsed."""

    def respell(match: re.Match[str]) -> str:
        token = match[0]
        if token.startswith(".`"):
            return f"[{token[2:-1]!r}]"
        return f"_[{token[1:-1]!r}]" if token[0] == "`" else _WORDS.get(token, token)

    if len(text) > MAX_LENGTH:
        return None
    try:
        tree = ast.parse(f"({_TOKEN.sub(respell, text)})", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    level: list[ast.AST] = [tree]
    for _ in range(_MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    return None if level else tree


def _is_condition(node: ast.expr) -> bool:
    """Whether a node is one that a query may hold, and is true or false for each row."""
    match node:
        case ast.BoolOp(values=parts):
            return all(map(_is_condition, parts))
        case ast.UnaryOp(op=ast.Not(), operand=part):
            return _is_condition(part)
        case ast.Compare(left, [ast.In() | ast.NotIn()], [ast.List(items) | ast.Tuple(items)]):
            return bool(_name(left)) and all(_literal(item) is not None for item in items)
        case ast.Compare(left, ops, rights):
            return (
                all(type(op) in (*_ORDERS, ast.Eq, ast.NotEq) for op in ops)
                and all(_is_number(side) or _literal(side) is not None for side in (left, *rights))
                and bool(names_in(node))
            )
    return bool(_name(node))


def _is_number(node: ast.expr) -> bool:
    match node:
        case ast.BinOp(left, op, right):
            return type(op) in _ARITHMETIC and _is_number(left) and _is_number(right)
        case ast.UnaryOp(ast.USub(), part):
            return _is_number(part)
        case ast.Constant(int() | float()):
            return True
    return bool(_name(node))


def _name(node: ast.AST) -> str:
    match node:
        case ast.Name(name) if name not in ("true", "false"):
            return name
        case ast.Subscript(ast.Name("_"), ast.Constant(str() as name)):
            return name
        case ast.Attribute(start, end) | ast.Subscript(start, ast.Constant(str() as end)):
            first = _name(start)
            return f"{first}.{end}" if first else ""
    return ""


def _literal(node: ast.expr) -> str | None:
    match node:
        case ast.Constant(str() | int() | float() as value):
            return str(value)
        case ast.Name("true" | "false" as word):
            return word
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return str(-value)
    return None


class _Rows:
    """The value of each part of a parsed query, in every row of a table."""

    def __init__(self, table: pd.DataFrame, kind: str, lookup: Lookup | None) -> None:
        self.table, self.kind, self.lookup = table, kind, lookup or self._column

    def _column(self, name: str) -> pd.Series:
        return self.table.iloc[:, cells.require_column(self.table, self.kind, name, QUOTE_TEXT)]

    def truth(self, node: ast.expr) -> Any:
        """A pandas boolean array, whose NA follows three-valued logic."""
        match node:
            case ast.BoolOp(op, parts):
                join = operator.and_ if isinstance(op, ast.And) else operator.or_
                return reduce(join, map(self.truth, parts))
            case ast.UnaryOp(operand=part):
                return ~self.truth(part)
            case ast.Compare(left, ops, rights):
                return reduce(operator.and_, map(self._compare, [left, *rights], ops, rights))
        return pd.array(self.numbers(node), dtype="Float64") != 0

    def numbers(self, node: ast.expr) -> np.ndarray:
        """The value of an arithmetic node in each row, with NaN where it has none."""
        match node:
            case ast.BinOp(left, op, right):
                with np.errstate(all="ignore"):
                    values = _ARITHMETIC[type(op)](self.numbers(left), self.numbers(right))
                return np.where(np.isfinite(values), values, np.nan)
            case ast.UnaryOp(operand=part):
                return -self.numbers(part)
        column = pd.DataFrame({_name(node) or "value": self._cells(node)}, self.table.index)
        column.attrs = self.table.attrs
        return cells.numbers(column, self.kind, 0)

    def _cells(self, node: ast.expr) -> np.ndarray:
        if name := _name(node):
            return self.lookup(name).to_numpy()
        if (literal := _literal(node)) is not None:
            return np.full(len(self.table), literal, object)
        return self.numbers(node).round(9)  # so that 0.1 + 0.2 equals 0.3

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Any:
        """One comparison's result in each row. It is NA where a missing value leaves it open."""
        if type(op) in _ORDERS:
            sides = (pd.array(self.numbers(side), dtype="Float64") for side in (left, right))
            return _ORDERS[type(op)](*sides)
        if _literal(left) is not None:
            left, right = right, left
        values = _comparable(self._cells(left))
        items = right.elts if isinstance(right, ast.List | ast.Tuple) else [right]
        if None in (literals := [*map(_literal, items)]):
            same = values == _comparable(self._cells(right))
        else:
            choices = _comparable(literals)
            same = pd.array(values.isin(list(choices.dropna())), dtype="boolean")
            same[values.isna()] = True if choices.isna().any() else pd.NA
        return ~same if isinstance(op, ast.NotEq | ast.NotIn) else same


def _comparable(column: Iterable[object]) -> Any:
    return pd.array([same_value(label) or None for label in cells.labels(column)], dtype="string")
