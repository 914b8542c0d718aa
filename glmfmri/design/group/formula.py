"""Group formulas, which name columns and never run code.

formula = part {"+" part}
part    = product | "(" sum ("|" | "||") column {("/" | ":") column} ")"
sum     = product {"+" product}
product = term {"*" term}
term    = operand {":" operand}
operand = "1" | column | ("factor" | "C" | "slope") "(" column ")" | "(" sum ")"

A part with a bar is a random term, which means what it does in lme4.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, combinations, takewhile

from glmfmri.errors import DesignError

MAX_LENGTH = 2000
MAX_TERMS = 128
MAX_ORDER = 4
MAX_NESTING = 16

SUBJECT = "participant_id"
"""The grouping factor of each map's subject, whatever the table calls that column."""

Term = tuple[str, ...]

_TOKEN = re.compile(r"""`[^`]+`|"[^"]+"|'[^']+'|\|\|?|[+*:()]|[^+*:()|`"']+|.""", re.DOTALL)
# Contrasts name means and slopes, so they are the same with or without an intercept.
_NO_EFFECT = re.compile(r"^\s*~|\s-\s*1\s*$")
_NO_INTERCEPT = re.compile(r"0|.*-\s*1")
_SYMBOLS = ("+", "*", ":", "(", ")", "|", "||", "`", '"', "'", "")
_SYNTAX = (
    "Join columns with +, write an interaction as a:b or a*b, and mark numbers that are "
    "categories as factor(site). A random term is (1 | family). Anything computed needs a column "
    "of its own."
)


@dataclass(frozen=True)
class RandomPart:
    """What a random term asks for: `terms` differ between the combinations of `factors`."""

    terms: tuple[Term, ...]
    """The empty term is the intercept."""
    factors: tuple[str, ...]
    is_correlated: bool

    @property
    def text(self) -> str:
        effects = [":".join(map(written, term)) for term in self.terms if term]
        left = " + ".join(["1" if () in self.terms else "0", *effects])
        bar = "|" if self.is_correlated else "||"
        return f"({left} {bar} {':'.join(map(written, self.factors))})"


@dataclass(frozen=True)
class Formula:
    """The terms of a model, apart from the mean, which every model has."""

    text: str
    terms: tuple[Term, ...]
    factors: frozenset[str]
    """Columns that were marked as categories."""
    slopes: frozenset[str] = frozenset()
    """Columns that were marked as amounts."""
    random: tuple[RandomPart, ...] = ()
    fixed_text: str = ""
    """In a formula with random terms, the text of the others, or "1"."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the fixed effects and of the random slopes."""
        terms = [*self.terms, *(term for part in self.random for term in part.terms)]
        return tuple(dict.fromkeys(name for term in terms for name in term))

    @property
    def grouping(self) -> tuple[str, ...]:
        """The columns whose levels have random effects."""
        return tuple(dict.fromkeys(name for part in self.random for name in part.factors))

    def plus(self, more: str) -> str:
        """The text of this formula with `more` terms."""
        return f"{_NO_EFFECT.sub('', self.text).strip()} + {more}"

    def with_factor(self, name: str) -> "Formula":
        """This formula with the column as a factor, which is added if the formula lacks it."""
        formula = self if name in self.columns else parse_formula(self.plus(written(name)))
        return replace(formula, factors=formula.factors | {name})

    def crossed_with(self, factors: Sequence[str]) -> "Formula":
        """This formula times each of the factors, as in `(group + age) * emotion * load`."""
        if not factors:
            return self
        terms = _by_order(_crossed([(), *self.terms], parts_of(factors)))
        parts = [*map(written, factors)]
        if self.terms:
            body = self.fixed_text or _NO_EFFECT.sub("", self.text).strip()
            parts.insert(0, f"({body})" if "+" in body else body)
        text = " + ".join([" * ".join(parts), *(part.text for part in self.random)])
        fixed_text = " * ".join(parts) if self.random else ""
        return Formula(text, terms, self.factors | {*factors}, self.slopes, self.random, fixed_text)


def parts_of(columns: Sequence[str]) -> list[Term]:
    """Every term that these columns make, from the empty one to their whole interaction."""
    return [part for size in range(len(columns) + 1) for part in combinations(columns, size)]


def distinct(terms: Iterable[Term]) -> list[Term]:
    """Each term once, in its first spelling: b:a is a:b."""
    spellings: dict[frozenset[str], Term] = {}
    for term in terms:
        spellings.setdefault(frozenset(term), term)
    return list(spellings.values())


def _crossed(left: Sequence[Term], right: Sequence[Term]) -> list[Term]:
    return distinct(tuple(dict.fromkeys(a + b)) for a in left for b in right)


def _by_order(terms: Iterable[Term]) -> tuple[Term, ...]:
    """Main effects first, and without the intercept."""
    return tuple(sorted(filter(None, terms), key=len))


def written(name: str) -> str:
    """A column's name as a formula has to spell it."""
    return name if name.isidentifier() else f"`{name}`"


def parse_formula(text: str) -> Formula:
    """Read a formula such as `group * session + age`. A leading `~` or `0 +` changes nothing."""
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise DesignError(f"A formula is text of at most {MAX_LENGTH:,} characters. {_SYNTAX}")
    body = _NO_EFFECT.sub("", text)
    reader = _Reader(text, [token.strip() for token in _TOKEN.findall(body) if token.strip()])
    if max(reader.depths(), default=0) > MAX_NESTING:
        raise reader.error(f"brackets are nested more than {MAX_NESTING} deep")
    terms, random, fixed_text = reader.formula()
    if reader.peek():
        raise reader.error(f"{reader.peek()!r} is unexpected")
    factors, slopes = frozenset(reader.factors), frozenset(reader.slopes)
    if both := factors & slopes:
        raise reader.error(f"{min(both)!r} is both a factor and a slope")
    return Formula(text.strip(), _by_order(terms), factors, slopes, random, fixed_text)


class _Reader:
    def __init__(self, text: str, tokens: list[str]) -> None:
        self.text, self.tokens = text, tokens[::-1]
        self.factors, self.slopes = set[str](), set[str]()

    def error(self, problem: str) -> DesignError:
        return DesignError(f"In the formula {self.text[:200]!r}, {problem}. {_SYNTAX}")

    def peek(self) -> str:
        return self.tokens[-1] if self.tokens else ""

    def take(self, symbol: str) -> bool:
        return self.peek() == symbol and bool(self.tokens.pop())

    def depths(self) -> Iterable[int]:
        """How many brackets are open after each of the tokens that are left."""
        return accumulate((token == "(") - (token == ")") for token in reversed(self.tokens))

    def formula(self) -> tuple[list[Term], tuple[RandomPart, ...], str]:
        """Read the fixed terms, the random ones and, if there are such, the text of the fixed."""
        terms, random, texts = list[Term](), list[RandomPart](), list[str]()
        while not (texts or random) or self.take("+"):
            before = self.tokens[::-1]
            if self._is_at_random_term():
                random += self._random_term()
                continue
            terms = self._limited(terms + self._terms("*:"))
            read = before[: len(before) - len(self.tokens)]
            texts.append("".join(f" {token} " if token in ("+", "*") else token for token in read))
        return terms, tuple(random), (" + ".join(texts) or "1") if random else ""

    def _is_at_random_term(self) -> bool:
        """Whether a bracket opens here, with a bar directly inside it."""
        for token, depth in zip(reversed(self.tokens), self.depths(), strict=True):
            if depth <= 0 or token in ("|", "||"):
                return depth == 1
        return False

    def _random_term(self) -> list[RandomPart]:
        """Read a random term. `(1 | a/b)` gives two, for `a` and for `a:b`."""
        self.take("(")
        has_intercept = not (self.take("0") or self.take("-1"))
        before_bar = takewhile(lambda token: token not in ("|", "||"), self.tokens[::-1])
        if any(map(_NO_INTERCEPT.fullmatch, before_bar)) or not (has_intercept or self.take("+")):
            raise self.error("a random term without an intercept is written as in (0 + x | id)")
        slopes = _by_order(self._terms())
        terms = ((), *slopes) if has_intercept else slopes
        is_correlated = not self.take("||")
        if not terms or (is_correlated and not self.take("|")):
            raise self.error("a random term is written as in (1 + months | participant_id)")
        factors: list[str] = []
        nested = []
        while self.peek() not in (")", ""):
            token = self.tokens.pop()
            for piece in [token] if token[0] in "`\"'" else re.split(r"(/)", token):
                if piece == "/":
                    nested.append(tuple(factors))
                elif piece in _SYMBOLS and piece not in (":", ""):
                    raise self.error("after the bar come only columns, as in site/participant_id")
                elif piece.strip() not in (":", ""):
                    name = piece.strip().strip("`\"'")
                    factors.append(SUBJECT if name.casefold() == SUBJECT else name)
        self._closed([])
        nested.append(tuple(factors))
        if not all(nested):
            raise self.error("a grouping column is missing after the bar")
        return [RandomPart(terms, names, is_correlated) for names in nested]

    def _terms(self, operators: str = "+*:") -> list[Term]:
        """Read operands joined by the `operators`, of which the last binds most tightly."""
        if not operators:
            return self._operand()
        terms = self._terms(operators[1:])
        while self.take(operators[0]):
            right = self._terms(operators[1:])
            added, crossed = terms + right, _crossed(terms, right)
            terms = self._limited({"+": added, "*": added + crossed, ":": crossed}[operators[0]])
        return terms

    def _operand(self) -> list[Term]:
        """Read a sum in brackets, the intercept, a column, or factor(column) or slope(column)."""
        if self.take("("):
            return self._closed(self._terms())
        if self.take("1") or self.take("0"):
            return [()]
        name = self._column()
        if not self.take("("):
            return [(name,)]
        if name not in ("factor", "C", "slope"):
            raise self.error(
                f"{name}(...) is not known. A column with brackets in its name goes in backticks"
            )
        marked = self.slopes if name == "slope" else self.factors
        marked.add(column := self._column())
        return self._closed([(column,)])

    def _column(self) -> str:
        """Read a column's name, with or without quotation marks."""
        if self.peek() in _SYMBOLS:
            raise self.error(f"a column is missing before {self.peek() or 'the end'}")
        token = self.tokens.pop()
        if token[0] in "`\"'":
            return token[1:-1]
        if "~" in token:
            raise self.error("~ is not needed: the maps are the outcome")
        return token

    def _closed(self, terms: list[Term]) -> list[Term]:
        if self.peek() in ("|", "||"):
            raise self.error("a random term stands alone, as in months + (1 | participant_id)")
        if not self.take(")"):
            raise self.error("a closing bracket is missing")
        return terms

    def _limited(self, terms: list[Term]) -> list[Term]:
        """The distinct ones of the `terms`, unless they are too many or too long."""
        if len(terms := distinct(terms)) > MAX_TERMS or max(map(len, terms)) > MAX_ORDER:
            raise self.error(
                f"there are over {MAX_TERMS} terms, or over {MAX_ORDER} columns in one"
            )
        return terms
