"""Queries over the variables of a BIDS Stats Model."""

import ast

import numpy as np
import pandas as pd

from glmfmri.design import queries
from glmfmri.design.stats_model.variables import KIND, with_variables


def query_variables(table: pd.DataFrame, text: str) -> np.ndarray:
    """As `query_rows`, but a bare word that names no variable is text, as in `kind==famous`."""
    words = {
        name
        for node in ast.walk(queries.parse_query(text))
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq)
        for name in queries.names_in(node.comparators[0])
        if name not in table and queries.names_in(node.left)
    }

    def variable(name: str) -> pd.Series:
        if name in words:
            return pd.Series(name, table.index, object)
        return with_variables(table, [name])[0][name]

    return queries.query_rows(table, text, KIND, variable)
