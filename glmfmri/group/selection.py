"""The choice of subjects by a query on their rows, and by a study's exclusions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.group.variables import KIND, refuse_missing_value_codes
from glmfmri.design.queries import names_in, parse_query, query_rows
from glmfmri.design.rows import without_code
from glmfmri.errors import DesignError, listing
from glmfmri.group.options import GroupModel
from glmfmri.group.sources import MapSource
from glmfmri.group.table import column_called
from glmfmri.notices import Notice


def choose_subjects(
    rows: pd.DataFrame,
    subjects: np.ndarray,
    sources: Sequence[MapSource],
    model: GroupModel,
    notices: list[str],
) -> tuple[pd.DataFrame, np.ndarray]:
    """The `rows` without the model's codes for missing values, and the indices of those to use.

    There is a row and a subject's label for each of the `sources`. Whoever is left out is named in
    the `notices`.
    """
    for entry in model.missing_values:
        rows = without_code(rows, KIND, entry, notices)
    chosen = _not_excluded(rows, subjects, sources, notices)
    if model.subjects is not None:
        chosen = chosen[_meets(rows.iloc[chosen], subjects[chosen], model.subjects, notices)]
    return rows, chosen


def _not_excluded(
    rows: pd.DataFrame, subjects: np.ndarray, sources: Sequence[MapSource], notices: list[str]
) -> np.ndarray:
    """The indices of the maps that their `rows` allow, if those are from a study's quality.tsv."""
    flags, rare = (column_called(rows, [name]) for name in ("excluded", "toofeweventsfor"))
    if flags is None or rare is None:
        return np.arange(len(rows))
    is_out = np.array([flag.casefold() in ("true", "1") for flag in flags])
    for index, source in enumerate(sources):
        is_out[index] |= f", {source.condition}, " in f", {rare[index]}, "
    text = (
        f"Left out, as the columns excluded and too_few_events_for of {cells.source(rows, KIND)} "
        f"say: {listing(dict.fromkeys(subjects[is_out]), 50)}."
    )
    if is_out.all():
        raise DesignError(f"{text} Nobody is left. Give the maps of the other subjects.")
    if is_out.any():
        notices.append(Notice("excluded", text))
    return np.flatnonzero(~is_out)


def _meets(rows: pd.DataFrame, subjects: np.ndarray, query: str, notices: list[str]) -> np.ndarray:
    """Marks the `rows` that meet the query."""
    columns = names_in(parse_query(query))
    for name in columns:
        cells.require_column(rows, KIND, name)
    meets = query_rows(rows, query, KIND)
    for name in columns:  # a code that the query leaves out does no harm
        refuse_missing_value_codes(rows[meets == 1], name)
    chosen, everyone = dict.fromkeys(subjects[meets == 1]), dict.fromkeys(subjects)
    if len(chosen) < 2:
        raise DesignError(
            f"The query {query!r} is met by {len(chosen)} of {len(everyone)} subjects, and a group "
            "model needs two or more. Check its values against the table."
        )
    text = f"{len(chosen)} of {len(everyone)} subjects meet the query {query!r}."
    notices.append(Notice("subjects_chosen", text))
    if unknown := dict.fromkeys(subjects[np.isnan(meets)]):
        text = f"Left out, as they lack a value that the query needs: {listing(unknown, 30)}."
        notices.append(Notice("missing_covariate", text))
    return meets == 1
