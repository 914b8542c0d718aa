"""The design of a group model: what differs between subjects, and what differs within them.

Each subject's maps are summarised by the within-subject design, and each summary is modelled by
the between-subject design, as in a repeated-measures ANOVA with partitioned errors. Both designs
have a column for every level, so they are not of full rank. Contrasts never name columns: they
name marginal means and slopes, which no choice of coding can change.

A formula with random terms has one design for all maps instead, `fixed`, with only the terms that
the formula names or implies.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.group.formula import SUBJECT, Formula, Term, distinct, parts_of
from glmfmri.design.group.random import RandomTerm, random_terms
from glmfmri.design.group.variables import KIND, Variable, labels_of, read_variable
from glmfmri.errors import DesignError, counted, listing
from glmfmri.notices import Notice

MEAN = "mean"
MAX_CELLS = 2000

Cell = Mapping[str, int | None]
"""For each of some variables, the index of a level, or None for a covariate's slope."""


@dataclass(frozen=True, eq=False, repr=False)
class GroupDesign:
    """A formula applied to a table that has a row for each map."""

    formula: Formula
    variables: Mapping[str, Variable]
    subjects: tuple[str, ...]
    subject: np.ndarray
    """For each map that is used, the index of its subject."""
    kept: np.ndarray
    """Indices of the table's rows that are used: the others lack a value."""
    blocks: np.ndarray | None = None
    """For each subject, the number of its exchangeability block."""
    notices: tuple[Notice, ...] = ()
    row_factor: str | None = None
    """The factor that numbers the rows of first-level F contrasts, such as the bins of an FIR
    model. Rows are never averaged: a contrast that names none is tested in all of them jointly."""
    random: tuple[RandomTerm, ...] = ()
    """The random terms, with a row for each map that is used."""

    def __repr__(self) -> str:
        return f"<GroupDesign {self.formula.text!r}: {len(self.subjects)} subjects>"

    @property
    def labels(self) -> list[str]:
        """For each map, its subject's label."""
        return [self.subjects[index] for index in self.subject]

    @property
    def between_factors(self) -> list[Variable]:
        """The factors that sort the subjects into groups."""
        return [one for one in self.variables.values() if one.levels and not one.within]

    @cached_property
    def first_map(self) -> np.ndarray:
        """For each subject, the index of a map."""
        return np.unique(self.subject, return_index=True)[1]

    @cached_property
    def between(self) -> np.ndarray:
        """The design between subjects, (subjects, columns), with the constant first."""
        return self._matrix(self._columns[False])[self.first_map]

    @cached_property
    def within(self) -> np.ndarray:
        """The design within subjects, (maps, columns), with the constant first."""
        return self._matrix(self._columns[True])

    @cached_property
    def fixed(self) -> np.ndarray:
        """The fixed effects of a mixed model, (maps, columns), with the constant first."""
        return self.frame.to_numpy()

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row per map: the constant, centred covariates and an indicator of each level."""
        columns = [*self._columns[False], *self._columns[True][1:]]
        if self.random:
            columns = list(self._cells(self._all_terms))
        return pd.DataFrame(self._matrix(columns), columns=[*map(self.spell, columns)])

    @cached_property
    def rows(self) -> pd.DataFrame:
        """A row per map of a mixed model: its subject, its values and its groups' numbers."""
        groups = {term.factor: term.levels + 1 for term in self.random}
        values = {name: variable.as_given for name, variable in self.variables.items()}
        subjects = {SUBJECT: self.labels}
        return pd.DataFrame(subjects | groups | values | subjects)

    @cached_property
    def names(self) -> dict[str, Cell]:
        """What contrasts can name: `mean`, `patient` or `group[patient]`, `age`, `patient:age`."""
        meanings: dict[str, list[Cell]] = {}
        for cell in self._cells(self._all_terms):
            spellings = [{self._part(*item), self._part(*item, True)} for item in cell.items()]
            orders = permutations(spellings) if len(cell) <= 3 else [tuple(spellings)]
            for name in {":".join(parts) for order in orders for parts in product(*order)}:
                meanings.setdefault(name or MEAN, []).append(cell)
        names = {name: options[0] for name, options in meanings.items() if len(options) == 1}
        return {MEAN: {}} | {name: names[name] for name in sorted(names, key=_shortest_first)}

    @cached_property
    def terms(self) -> dict[str, list[dict[str, float]]]:
        """The rows, as weights by name, that test each main effect and interaction."""
        orders = (order for term in self._all_terms[1:] for order in permutations(term))
        return {":".join(order): self._differences(order) for order in orders}

    def named_in(self, names: Iterable[str]) -> list[Variable]:
        """The variables that these means and slopes mention, in the order of the formula."""
        mentioned = {variable for name in names for variable in self.names[name]}
        return [variable for name, variable in self.variables.items() if name in mentioned]

    def weights(self, name: str) -> np.ndarray:
        """The mean or slope `name` as weights (between columns, within columns).

        Of what it does not mention, covariates are at their mean, between-subject factors are
        averaged in the sample's proportions, and within-subject factors with equal weights.
        """
        cell = self.names[name]
        return np.outer(self._margin(cell, within=False), self._margin(cell, within=True))

    def fixed_weights(self, name: str) -> np.ndarray:
        """The mean or slope `name`, as `weights` defines it, on the columns of `fixed`."""
        return self.weights(name)[self._positions[False], self._positions[True]]

    @cached_property
    def _positions(self) -> dict[bool, list[int]]:
        """For each column of `fixed`, the between and the within column whose product it is."""
        positions: dict[bool, list[int]] = {False: [], True: []}
        for cell, within in product(self._cells(self._all_terms), positions):
            part = {name: k for name, k in cell.items() if self.variables[name].within == within}
            positions[within].append(self._columns[within].index(part))
        return positions

    def with_average(self, named: Collection[str]) -> tuple[np.ndarray, np.ndarray]:
        """The design of all maps, (maps, columns), and one in which only `named` variables vary.

        In the second, each column's other variables are replaced by their mean over the maps.
        """
        columns = list(self._cells(self._all_terms))
        kept = [{name: k for name, k in cell.items() if name in named} for cell in columns]
        rest = [{name: k for name, k in cell.items() if name not in named} for cell in columns]
        return self._matrix(columns), self._matrix(kept) * self._matrix(rest).mean(axis=0)

    def in_each_row(self, name: str) -> list[str]:
        """The name of the same mean or slope at each level of `row_factor`."""
        assert self.row_factor is not None
        rows = range(len(self.variables[self.row_factor].levels))
        of_rows = ({**self.names[name], self.row_factor: k} for k in rows)
        return [self.spell({n: cell[n] for n in self._in_order(cell)}) for cell in of_rows]

    def _in_order(self, names: Collection[str]) -> Term:
        """The term of these variables. Cells of many columns have a name in only that order."""
        return next(term for term in self._all_terms if set(term) == set(names))

    def spell(self, cell: Cell) -> str:
        return ":".join(self._part(*item) for item in cell.items()) or MEAN

    def _part(self, name: str, level: int | None, in_full: bool = False) -> str:
        if level is None:
            return f"{name}[slope]" if name == MEAN else name
        text = self.variables[name].levels[level]
        is_plain = self._uses[text] == 1 and not text[0].isdigit() and ":" not in text
        return text if is_plain and not in_full else f"{name}[{text}]"

    @cached_property
    def _uses(self) -> Counter[str]:
        levels = (level for variable in self.variables.values() for level in variable.levels)
        return Counter([MEAN, *self.variables, *levels])

    def _side(self, within: bool) -> list[Term]:
        """The formula's terms, and all that they imply, in the variables of one side."""
        implied: list[Term] = [()]
        for term in self.formula.terms:
            implied += parts_of([name for name in term if self.variables[name].within == within])
        return distinct(implied)

    @cached_property
    def _columns(self) -> dict[bool, list[Cell]]:
        return {within: list(self._cells(self._side(within))) for within in (False, True)}

    @cached_property
    def _all_terms(self) -> list[Term]:
        crossed = [a + b for a in self._side(False) for b in self._side(True)]
        if not self.formula.random:
            return crossed
        named = [set(), *map(set, self.formula.terms)]
        return [term for term in crossed if any(set(term) <= whole for whole in named)]

    def _cells(self, terms: Iterable[Term]) -> Iterator[Cell]:
        for term in terms:
            choices = [range(len(self.variables[name].levels)) or [None] for name in term]
            yield from (dict(zip(term, levels, strict=True)) for levels in product(*choices))

    def _matrix(self, columns: Sequence[Cell]) -> np.ndarray:
        matrix = np.ones((len(self.subject), len(columns)))
        for column, cell in zip(matrix.T, columns, strict=True):
            for name, level in cell.items():
                values = self.variables[name].values
                column *= values if level is None else values == level
        return matrix

    def _margin(self, wanted: Cell, within: bool) -> list[float]:
        """The weights on one side's columns that give the mean of the `wanted` levels.

        The side is that within subjects or that between them. Factors that are not named are
        averaged over: equally within subjects, and by the sample's own shares between them.
        """

        def slopes(cell: Cell) -> set[str]:
            on_side = (name for name in cell if self.variables[name].within == within)
            return {name for name in on_side if cell[name] is None}

        def weight(cell: Cell) -> float:
            is_other_level = any(wanted.get(name, level) != level for name, level in cell.items())
            if is_other_level or slopes(cell) != slopes(wanted):
                return 0
            unnamed = {name: level for name, level in cell.items() if name not in wanted}
            if within:
                return 1 / math.prod(len(self.variables[name].levels) for name in unnamed)
            return float(self._matrix([unnamed])[self.first_map].mean())

        return [weight(cell) for cell in self._columns[within]]

    def _differences(self, term: Term) -> list[dict[str, float]]:
        """Each level less the first, and for an interaction the differences of those."""
        term, rows = self._in_order(term), []
        tested = [range(1, len(self.variables[name].levels)) or [None] for name in term]
        for levels in product(*tested):
            row = {}
            for picked in product(*([None] if k is None else [k, 0] for k in levels)):
                row[self.spell(dict(zip(term, picked, strict=True)))] = (-1.0) ** picked.count(0)
            rows.append(row)
        return rows


def _shortest_first(name: str) -> tuple[int, bool, str]:
    return name.count(":"), "[" in name, name


def build_group_design(
    table: pd.DataFrame,
    subjects: Sequence[str],
    formula: Formula,
    blocks: str | None = None,
    row_factor: str | None = None,
) -> GroupDesign:
    """`table` and `subjects` have a row and a label for each map."""
    kept, notices = _complete_rows(table, subjects, [*formula.columns, *filter(None, [blocks])])
    table = table.iloc[kept]
    subject, labels = pd.factorize(np.array(subjects, dtype=object)[kept])
    if len(labels) < 2:
        raise DesignError(
            f"A group model needs maps of two subjects or more, but there are only maps of "
            f"{listing(labels) or 'none'}. {' '.join(notices)}".strip()
        )
    variables = {}
    for name in formula.columns:
        variables[name], of_variable = read_variable(table, name, formula, subject)
        notices += of_variable
    numbered, subjects = _blocks(table, blocks, subject) if blocks else None, tuple(labels)
    random = random_terms(formula, table, subject, variables)
    design = GroupDesign(
        formula, variables, subjects, subject, kept, numbered, tuple(notices), row_factor, random
    )
    sizes = (math.prod(len(variables[n].levels) or 1 for n in term) for term in design._all_terms)
    if sum(sizes) > MAX_CELLS or max(map(len, design._all_terms)) > 6:
        raise DesignError(
            f"The formula {formula.text!r} has over {MAX_CELLS:,} means and slopes, or crosses "
            "over six columns. Use fewer factors, and none that only names the subjects."
        )
    return design


def _complete_rows(
    table: pd.DataFrame, subjects: Sequence[str], columns: Sequence[str]
) -> tuple[np.ndarray, list[Notice]]:
    """The indices of the rows that have a value in all `columns`, and notices of the others."""
    complete, notices = np.ones(len(table), bool), []
    for name in columns:
        if (missing := labels_of(table, name) == "").any():
            lacking = dict.fromkeys(np.array(subjects, dtype=object)[missing])
            text = (
                f"Left out {counted(int(missing.sum()), 'map')} with no value of {name!r}, "
                f"of {listing(lacking, 30)}."
            )
            notices.append(Notice("missing_covariate", text))
            complete &= ~missing
    return np.flatnonzero(complete), notices


def _blocks(table: pd.DataFrame, name: str, subject: np.ndarray) -> np.ndarray:
    codes = pd.factorize(labels_of(table, name))[0]
    of_subject = codes[np.unique(subject, return_index=True)[1]]
    if (moved := codes != of_subject[subject]).any():
        raise DesignError(
            f"{cells.place(table, KIND, moved)}: {name!r} differs between the maps of a subject. "
            "Blocks hold whole subjects, so give each subject one value."
        )
    return of_subject
