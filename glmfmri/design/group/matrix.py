"""A group design from ready-made columns, which are used as they are: nothing is centred."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from glmfmri.design.group.design import Cell, GroupDesign
from glmfmri.design.group.formula import Formula
from glmfmri.design.group.variables import Variable, differs_within
from glmfmri.errors import DesignError, listing


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MatrixDesign(GroupDesign):
    """Contrasts name the columns' coefficients.

    Either the columns differ only between subjects, whose maps are then averaged, or they differ
    only within subjects, and are fitted in each.
    """

    matrix: pd.DataFrame

    @cached_property
    def _is_within(self) -> bool:
        return any(variable.within for variable in self.variables.values())

    @cached_property
    def between(self) -> np.ndarray:
        ones = np.ones((len(self.subjects), 1))
        first_rows = self.matrix.to_numpy()[self.first_map]
        return ones if self._is_within else np.hstack([ones, first_rows])

    @cached_property
    def within(self) -> np.ndarray:
        return self.matrix.to_numpy() if self._is_within else np.ones((len(self.subject), 1))

    @cached_property
    def frame(self) -> pd.DataFrame:
        return self.matrix

    @cached_property
    def names(self) -> dict[str, Cell]:
        """An indicator stands for the subjects who have a 1."""
        return {
            name: {name: 1 if set(variable.values) == {0, 1} else None}
            for name, variable in self.variables.items()
        }

    @cached_property
    def constant(self) -> np.ndarray:
        """The coefficients that come closest to a column of ones."""
        return np.linalg.lstsq(self.matrix.to_numpy(), np.ones(len(self.matrix)))[0]

    def weights(self, name: str) -> np.ndarray:
        """`between` has the constant once more, and its share goes back to the columns."""
        indicator = (self.matrix.columns == name).astype(float)
        if self._is_within:
            return indicator[None]
        return np.r_[indicator @ self.constant, indicator][:, None]

    def spell(self, cell: Cell) -> str:
        return ":".join(cell)


def design_from_matrix(matrix: pd.DataFrame, subjects: Sequence[str], text: str) -> MatrixDesign:
    """`matrix` and `subjects` have a complete row and a label for each map. `text` names it."""
    subject, labels = pd.factorize(np.array(subjects, dtype=object))
    if len(labels) < 2:
        raise DesignError(f"It needs two subjects or more, but has {listing(labels) or 'none'}.")
    matrix = matrix.reset_index(drop=True)
    columns = {str(name): column.to_numpy() for name, column in matrix.items()}
    variables = {name: Variable(name, x, differs_within(x, subject)) for name, x in columns.items()}
    within = [name for name, variable in variables.items() if variable.within]
    between = [name for name, values in columns.items() if name not in within and np.ptp(values)]
    if within and between:
        raise DesignError(
            f"{listing(within, 3)} differs within subjects and {listing(between, 3)} only between "
            "them, which one node cannot fit. Make the comparison within subjects in a Subject "
            "node. Subjects need no columns of their own: their maps are always kept together."
        )
    formula, kept = Formula(text, (), frozenset()), np.arange(len(matrix))
    design = MatrixDesign(formula, variables, tuple(labels), subject, kept, matrix=matrix)
    if not within and np.abs(matrix.to_numpy() @ design.constant - 1).max() > 1e-6:
        empty = dict.fromkeys(labels[subject[~matrix.to_numpy().any(axis=1)]])
        hint = f" Every column is 0 for {listing(empty, 5)}." if empty else ""
        raise DesignError(
            "Its design has no intercept, so the mean effect would be taken for a slope or for "
            f"noise. Add 1 to X, or a column for every group.{hint}"
        )
    return design
