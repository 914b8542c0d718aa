"""Contrasts as users write them, turned into weights on named columns. Nothing is evaluated."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from glmfmri.errors import ContrastError, listing
from glmfmri.glm.grammar import MINUS, QUOTED, Parser, Row, Terms, quote, unknown_name, unquote

__all__ = ["ContrastSpec", "Weights", "parse_contrast", "quote", "split_named"]

ContrastSpec = str | Mapping[str, float] | Sequence[str | Mapping[str, float]]

_SYMBOL_WORDS = dict.fromkeys(MINUS, "Minus") | dict.fromkeys(";,", "And")
_SYMBOL_WORDS |= {"+": "Plus", ">": "Gt", "<": "Lt", "/": "Over", "×": "Times", "*": "All"}


@dataclass(frozen=True, eq=False)
class Weights:
    """A contrast: `matrix` is (rows, columns), over just the `columns` that have a weight."""

    columns: tuple[str, ...]
    matrix: NDArray[np.float64]
    kind: Literal["t", "F"]
    text: str
    task: frozenset[str] = frozenset()
    """Those of `columns` that model the task, in a first-level design."""

    @property
    def task_only(self) -> bool:
        return self.task.issuperset(self.columns)

    @property
    def named_rows(self) -> list[dict[str, float]]:
        """Each row's weights by column, as sidecars record them."""
        return [dict(zip(self.columns, row, strict=True)) for row in self.matrix]


def parse_contrast(
    spec: ContrastSpec,
    columns: Sequence[str],
    terms: Terms,
    conditions: Sequence[str] | None = None,
) -> Weights:
    """Read a contrast: an expression, a dict of weights by name, or a list of either (an F test).

    | Expression | Meaning |
    |---|---|
    | `face - house`, `face > house`, `house < face` | a difference |
    | `face`, `face > 0` | against baseline |
    | `(a + b)/2 - c`, `2*a - b - c` | weights; a constant or a product of names is an error |
    | `go-left`, `parametric gain`, `1` | any name, where the text has just one reading |
    | `"go-left"`, `'go-left'` | always that name; double a quotation mark inside it |
    | `*audio`, `calc*`, `*left*` | the mean of the conditions that match |
    | `mean("go*left")` | the same, with `*` anywhere |
    | `a - b; b - c` or `a - b, b - c` | an F test of these rows |
    | `basis(face)`, `basis(face - house)` | an F test with a row per basis function |

    An expression may have 20,000 characters, 32 levels of nesting and 100,000 pattern matches.

    `columns` are all the names that may be weighted. `terms` maps each condition or modulator to
    its basis columns; its canonical column, if it has one, bears its name. Patterns match
    `conditions`, by default the canonical columns.
    """
    names = dict.fromkeys([*columns, *terms])
    matchable = dict.fromkeys(terms if conditions is None else conditions)
    is_list = isinstance(spec, list | tuple)
    parts = list(spec) if is_list else [spec]
    if not parts or not all(isinstance(part, str | Mapping) for part in parts):
        raise ContrastError(
            "A contrast must name its conditions, since positions differ between runs. Write "
            "'a - b' or {'a': 1, 'b': -1}, or a list of those for an F test. "
            f"The names are {listing(names)}."
        )
    rows: list[dict[str, float]] = []
    texts, is_f = [], is_list
    for part in parts:
        try:
            if isinstance(part, Mapping):
                parsed: Sequence[Row] = [_row_of_dict(part, names)]
                texts.append(_spell(parsed[0].weights))
            else:
                parsed = Parser(str(part), names, matchable, terms).rows()
                texts.append(str(part).strip())
            for row in parsed:
                rows += _on_columns(row, columns, terms)
        except ContrastError as error:
            raise ContrastError(f"In the contrast {_shortened(part)}, {error}") from None
        is_f = is_f or len(parsed) > 1 or parsed[0].whole_basis
    weighted = {name for row in rows for name in row}
    involved = tuple(name for name in names if name in weighted)
    matrix = np.array([[row.get(name, 0.0) for name in involved] for row in rows])
    matrix.flags.writeable = False
    return Weights(involved, matrix, "F" if is_f else "t", "; ".join(texts))


def split_named(text: str) -> tuple[str, str]:
    """Split `NAME=EXPRESSION`. With no name, one is made: `face - house` is faceMinusHouse.

    An `=` inside quotation marks belongs to the expression.
    """
    name, equals, expression = (part.strip() for part in text.partition("="))
    if not equals or re.search(r"""(?<!\w)["'`“‘]""", name):
        name, expression = _name_for(text.strip()), text.strip()
    if not name or not expression or name[-1] in "<>!" or expression[0] in "<>=":
        raise ContrastError(
            f"Cannot read the contrast {_shortened(text)}. Write NAME=EXPRESSION or just the "
            "expression, as in 'faces=face - house' or 'face > house'."
        )
    return name, expression


def _name_for(expression: str) -> str:
    """A name in camel case for an unnamed contrast, with its symbols spelt as words."""
    words = []
    expression = re.sub(r"(?<=[\w)\"'])\s*\*\s*(?=[\w(\"'])", "×", expression)
    for token in re.findall(rf"(?<!\w)(?:{QUOTED.pattern})|[\w.:]+|\S", expression):
        if QUOTED.fullmatch(token):
            words.append(unquote(token))
        elif token in _SYMBOL_WORDS or re.match(r"[\w.]", token):
            words.append(_SYMBOL_WORDS.get(token, token))
    if expression.startswith("*") and words:
        words[0] = "all"
    return "".join(words[:1] + [word[:1].upper() + word[1:] for word in words[1:]])


def _row_of_dict(given: Mapping[str, float], names: Collection[str]) -> Row:
    weights: dict[str, float] = {}
    for key, weight in given.items():
        name = str(key)
        if name not in names:
            raise ContrastError(unknown_name(name, names))
        if name in weights:
            raise ContrastError(f"{name!r} is given twice. Keep one.")
        if not isinstance(weight, Real):
            raise ContrastError(f"the weight of {name!r} is {weight!r}. Give a number.")
        weights[name] = float(weight)
    return Row(weights)


def _on_columns(row: Row, columns: Sequence[str], terms: Terms) -> list[dict[str, float]]:
    """The rows of the contrast matrix that one written row stands for."""
    weights = {name: weight for name, weight in row.weights.items() if weight != 0}
    if not weights:
        raise ContrastError("all weights of a row are zero, so it tests nothing.")
    for name, weight in weights.items():
        if not math.isfinite(weight):
            raise ContrastError(f"the weight of {name!r} is {weight}. Weights must be finite.")
        if row.whole_basis and name not in terms:
            raise ContrastError(f"{name!r} has no basis. Choose from {listing(terms)}.")
        if not row.whole_basis and name in terms and name not in columns:
            raise ContrastError(
                f"{name!r} has no canonical column. Write basis({_spell(weights)}) for an F test "
                f"of the whole response, or weight its columns: {listing(terms[name])}."
            )
    if not row.whole_basis:
        return [weights]
    bases = [terms[name] for name in weights]
    if len({len(basis) for basis in bases}) > 1:
        raise ContrastError(
            f"{listing(weights)} differ in their number of basis functions. Weight their columns."
        )
    return [dict(zip(same, weights.values(), strict=True)) for same in zip(*bases, strict=True)]


def _spell(weights: Mapping[str, float]) -> str:
    """An expression with these weights."""
    parts = []
    for name, weight in weights.items():
        factor = "" if abs(weight) == 1 else repr(abs(weight)).removesuffix(".0") + "*"
        if weight != 0:
            shown = name if name.isidentifier() else quote(name)
            parts.append(f"{'-' if weight < 0 else '+'} {factor}{shown}")
    return " ".join(parts).removeprefix("+ ")


def _shortened(spec: object) -> str:
    text = repr(spec)
    return text if len(text) <= 200 else text[:200] + "…"
