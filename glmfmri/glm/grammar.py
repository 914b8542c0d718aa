"""Find every reading of a contrast expression.

A name may hold any character, so `go-left` cannot be cut into tokens before the names are known.
Each rule therefore returns all the ways to read the text from a position, and a text that has more
than one is refused.

    rows       = row {(";" | ",") row}
    row        = "basis(" comparison ")" | comparison
    comparison = sum [(">" | "<") sum]
    sum        = product {("+" | "-") product}
    product    = operand {("*" | "/") operand}
    operand    = ("+" | "-") operand | "(" comparison ")" | "mean(" quoted pattern ")"
                 | quoted name | name | pattern | number
"""

import difflib
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from glmfmri.errors import ContrastError, listing, suggestion

MAX_LENGTH = 20_000
MAX_NESTING = 32
MAX_MATCHES = 100_000
MINUS = "-−–—"
QUOTED = re.compile(r'"(?:[^"]|"")*"' r"|'(?:[^']|'')*'|`[^`]*`|“[^”]*”|‘[^’]*’")

_SYMBOLS = MINUS + "+*×/()<>;,"
_SPACE = re.compile(r"\s*")
_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_WORDS = re.compile(f"[^{_SYMBOLS}]+")
_ZERO = re.compile(r"\s*0(?:\.0*)?\s*(?=[);,]|\Z)")
_BASIS = re.compile(r"basis\s*\(")
_MEAN = re.compile(rf"mean\s*\(\s*({QUOTED.pattern})\s*\)")
_CONSTANT = "a number stands where a name should. Numbers can only scale names, as in 2*a - b."


Terms = Mapping[str, Sequence[str]]
"""The columns of each condition's or modulator's basis."""


class Row(NamedTuple):
    """Weights by name; with `whole_basis`, they apply to each basis function in turn."""

    weights: dict[str, float]
    whole_basis: bool = False


class Reading(NamedTuple):
    """One way to read the text up to `end`: a number, weights by name, or a tuple of rows."""

    end: int
    value: Any
    spelled: str


class _Meaningless(Exception):
    """A reading breaks a rule of contrasts; another reading may not."""


def quote(name: str) -> str:
    """An expression that means just this name, whatever it holds and whatever else exists."""
    return '"' + name.replace('"', '""') + '"'


def unquote(quoted: str) -> str:
    """The name inside a match of `QUOTED`."""
    mark = quoted[0]
    return quoted[1:-1].replace(mark * 2, mark) if mark in "\"'" else quoted[1:-1]


class Parser:
    """Reads one text. Patterns match `conditions`, or inside `basis(...)` the `terms` of those."""

    def __init__(
        self, text: str, names: Collection[str], conditions: Collection[str], terms: Terms
    ) -> None:
        self.text, self.names = text, names
        self.in_basis = False
        # Terms with no canonical column match too, so that the error can say what to write.
        whole = [term for term in terms if any(n in conditions for n in (term, *terms[term]))]
        self.matchable = {False: conditions, True: whole}
        self.longest = max(map(len, names), default=0)
        self.depth = self.matched = 0
        self.operands: dict[tuple[int, bool], list[Reading]] = {}
        self.furthest = -1
        self.complaint: Callable[[], str] = str

    def rows(self) -> tuple[Row, ...]:
        """The rows of weights that the text means. It must have exactly one reading."""
        if len(self.text) > MAX_LENGTH:
            raise ContrastError(
                f"there are over {MAX_LENGTH:,} characters. Use a pattern or a dict of weights."
            )
        partial = self._chain(0, self._row, ";,", lambda left, _, right: left + right)
        for reading in partial:
            self._fail(reading.end, f"{self._rest(reading.end)} is unexpected here.")
        whole = [reading for reading in partial if not self._peek(reading.end)]
        if not whole:
            raise ContrastError(self.complaint())
        if len(whole) > 1:
            raise ContrastError(
                f"there is more than one reading:\n  {whole[0].spelled}\n  {whole[1].spelled}\n"
                "Write the one you mean, with its quotation marks."
            )
        return whole[0].value

    def _row(self, start: int) -> list[Reading]:
        """Every reading of one row that begins at `start`: a comparison, or basis(comparison)."""
        candidates = [(reading, False) for reading in self._comparison(start)]
        if call := _BASIS.match(self.text, self._skip(start)):
            self.in_basis = True
            candidates += [(reading, True) for reading in self._bracketed(call.end())]
            self.in_basis = False
        rows = []
        for (end, value, spelled), whole_basis in candidates:
            if isinstance(value, float):
                self._fail(end, _CONSTANT)
            elif whole_basis and self._peek(end) not in ";,":
                self._fail(end + 1, "basis(...) must be a whole row, as in basis(a - b).")
            else:
                spelled = "basis" + spelled if whole_basis else spelled
                rows.append(Reading(end, (Row(value, whole_basis),), spelled))
        return rows

    def _comparison(self, start: int) -> list[Reading]:
        """Every reading of a sum, or of two sums around < or >, that begins at `start`."""
        readings = []
        for left in self._sum(start):
            symbol, after = self._peek(left.end), self._skip(left.end) + 1
            if symbol not in ("<", ">"):
                readings.append(left)
                continue
            zero = None if "0" in self.names else _ZERO.match(self.text, after)
            for right in [Reading(zero.end(), {}, "0")] if zero else self._sum(after):
                readings += self._joined(left, symbol, right, _add)
        return _distinct(readings)

    def _sum(self, start: int) -> list[Reading]:
        return self._chain(start, self._product, "+" + MINUS, _add)

    def _product(self, start: int) -> list[Reading]:
        return self._chain(start, self._operand, "*×/", _multiply)

    def _chain(
        self, start: int, part: Callable[[int], list[Reading]], symbols: str, join: Callable
    ) -> list[Reading]:
        """Parts joined by `symbols`. Readings that meet are thinned, so work stays polynomial."""
        finished: list[Reading] = []
        waiting = part(start)
        while waiting:
            end = min(reading.end for reading in waiting)
            lefts = _distinct([reading for reading in waiting if reading.end == end])
            waiting = [reading for reading in waiting if reading.end != end]
            symbol, after = self._peek(end), self._skip(end) + 1
            if not symbol or symbol not in symbols:
                finished += lefts
                continue
            for right in part(after):
                for left in lefts:
                    waiting += self._joined(left, symbol, right, join)
        return finished

    def _joined(self, left: Reading, symbol: str, right: Reading, join: Callable) -> list[Reading]:
        try:
            value = join(left.value, symbol, right.value)
        except _Meaningless as reason:
            self._fail(right.end, str(reason))
            return []
        return [Reading(right.end, value, f"{left.spelled} {symbol} {right.spelled}")]

    def _operand(self, start: int) -> list[Reading]:
        key = (self._skip(start), self.in_basis)
        if key not in self.operands:
            self.depth += 1
            if self.depth > MAX_NESTING:
                raise ContrastError(f"it is nested more than {MAX_NESTING} deep. Simplify it.")
            self.operands[key] = _distinct(list(self._alternatives(key[0])))
            self.depth -= 1
        return self.operands[key]

    def _alternatives(self, start: int) -> Iterator[Reading]:
        """Every reading of one operand: a name, a mean, a number, brackets or a signed operand."""
        if quoted := QUOTED.match(self.text, start):
            name = unquote(quoted[0])
            if name in self.names:
                yield Reading(quoted.end(), {name: 1.0}, quote(name))
                return
            self._fail(start + 1, lambda: unknown_name(name, self.names))
        if call := _MEAN.match(self.text, start):
            yield from self._mean(unquote(call[1]), call.end(), blame=call.end())
        self._fail(start, lambda: self._no_operand(start))
        yield from self._unquoted(start)
        number = _NUMBER.match(self.text, start)
        if number and self._peek(number.end()) in _SYMBOLS:
            if math.isfinite(float(number[0])):
                yield Reading(number.end(), float(number[0]), number[0])
            else:
                self._fail(number.end(), f"{number[0]} is too large. Weights must be finite.")
        symbol = self._peek(start)
        if symbol == "(":
            yield from self._bracketed(start + 1)
        elif symbol and symbol in "+" + MINUS:
            for end, value, spelled in self._operand(start + 1):
                signed = _multiply(1.0 if symbol == "+" else -1.0, "*", value)
                yield Reading(end, signed, symbol + spelled)

    def _bracketed(self, start: int) -> Iterator[Reading]:
        for end, value, spelled in self._comparison(start):
            if self._peek(end) == ")":
                yield Reading(self._skip(end) + 1, value, f"({spelled})")
            else:
                self._fail(end, f"a closing bracket is missing before {self._rest(end)}.")

    def _unquoted(self, start: int) -> Iterator[Reading]:
        """Names and patterns that start here and stop at a symbol or at the end."""
        for end in range(start + 1, min(start + self.longest + 2, len(self.text)) + 1):
            last = self.text[end - 1]
            if last == '"':
                return
            if last.isspace() or self._peek(end) not in _SYMBOLS:
                continue
            word = self.text[start:end]
            if word in self.names:
                yield Reading(end, {word: 1.0}, quote(word))
            core = word.removeprefix("*").removesuffix("*")
            is_power = "**" in self.text[max(start - 1, 0) : end + 1]
            if core != word and "*" not in core and core == core.strip() and not is_power:
                is_plain = _WORDS.fullmatch(core) and not _NUMBER.fullmatch(core)
                yield from self._mean(word, end, blame=start + 1 if is_plain else -1)

    def _mean(self, pattern: str, end: int, blame: int) -> Iterator[Reading]:
        """The mean of the names that match a pattern. With none, it fails at position `blame`."""
        known = self.matchable[self.in_basis]
        stars_only = re.sub(r"[\[?]", r"[\g<0>]", pattern)
        core = max(pattern.split("*"), key=len)
        matches = [name for name in known if core in name and fnmatchcase(name, stars_only)]
        self.matched += len(matches)
        if self.matched > MAX_MATCHES:
            raise ContrastError(
                f"patterns match over {MAX_MATCHES:,} times. Use a dict of weights."
            )
        if matches:
            yield Reading(end, dict.fromkeys(matches, 1 / len(matches)), f"mean({quote(pattern)})")
        else:
            self._fail(
                blame,
                lambda: f"the pattern {pattern!r} matches none of the conditions {listing(known)}.",
            )

    def _no_operand(self, start: int) -> str:
        """Why nothing at `start` can be read as an operand, with the likeliest remedy."""
        words = _WORDS.match(self.text, start)
        if not words:
            return f"a name is missing before {self._rest(start)}."
        if words[0][0] in "\"'`“‘":
            return f"the quotation mark in {self._rest(start)} is never closed."
        if _BASIS.match(self.text, start):
            return "basis(...) must be a whole row, as in basis(a - b)."
        word = words[0].strip()
        number = _NUMBER.match(word)
        if number and (name := word[number.end() :].strip()) in self.names:
            return f"a * is missing in {word!r}. Write {number[0]}*{name}."
        if all(part in self.names for part in word.split()):
            return f"a sign such as + or - is missing between the names in {word!r}."
        # The slip may lie in a name that holds a symbol, such as go-lfet.
        longer = word + re.split(r"[\s+*/)<>;,]", self.text[start + len(word) :], maxsplit=1)[0]
        close = difflib.get_close_matches(longer, self.names, n=1, cutoff=0.8)
        return unknown_name(longer if close else word, self.names)

    def _fail(self, position: int, reason: str | Callable[[], str]) -> None:
        """Keep the first complaint of the reading that got furthest."""
        if position > self.furthest:
            self.furthest = position
            self.complaint = reason if callable(reason) else lambda: reason

    def _skip(self, position: int) -> int:
        space = _SPACE.match(self.text, position)
        return space.end() if space else position

    def _peek(self, position: int) -> str:
        """The next character that is not a space; empty at the end, so `in` any string."""
        position = self._skip(position)
        return self.text[position : position + 1]

    def _rest(self, position: int) -> str:
        rest = self.text[position:].strip()
        return repr(rest[:30]) if rest else "the end"


def unknown_name(name: str, names: Collection[str]) -> str:
    """The complaint about a name that the design does not have."""
    return f"there is no condition or column {name!r}. {suggestion(name, names)}"


def _distinct(readings: list[Reading]) -> list[Reading]:
    """Keep at most two different readings for each end and type, as two prove an ambiguity."""
    kept: dict[tuple[int, type], list[Reading]] = {}
    for reading in readings:
        rivals = kept.setdefault((reading.end, type(reading.value)), [])
        if len(rivals) < 2 and all(rival.value != reading.value for rival in rivals):
            rivals.append(reading)
    return [reading for rivals in kept.values() for reading in rivals]


def _add(left: Any, symbol: str, right: Any) -> Any:
    """The result of +, -, > or < on two numbers, or on two dicts of weights by name."""
    if symbol == "<":
        left, right = right, left
    sign = 1.0 if symbol == "+" else -1.0
    if isinstance(left, float) and isinstance(right, float) and symbol not in "<>":
        return left + sign * right
    if isinstance(left, float) or isinstance(right, float):
        raise _Meaningless(_CONSTANT)
    total = dict(left)
    for name, weight in right.items():
        before = total.get(name, 0.0)
        # 0.1*a + 0.2*a - 0.3*a must cancel, or rounding error would be tested as an effect.
        cancels = math.isfinite(before) and math.isclose(before, -sign * weight, rel_tol=1e-13)
        total[name] = 0.0 if cancels else before + sign * weight
    return total


def _multiply(left: Any, symbol: str, right: Any) -> Any:
    """The result of * or / on two numbers, or on a number and a dict of weights by name."""
    if symbol == "/":
        if not isinstance(right, float) or right == 0:
            raise _Meaningless("only a number other than zero can divide, as in (a + b)/2.")
        right = 1 / right
    if not isinstance(right, float):
        left, right = right, left
    if not isinstance(right, float):
        raise _Meaningless(
            "a product of conditions is not a contrast. Write an interaction as a difference of "
            "differences, such as (a1 - a2) - (b1 - b2)."
        )
    if isinstance(left, float):
        return left * right
    return {name: weight * right for name, weight in left.items()}
