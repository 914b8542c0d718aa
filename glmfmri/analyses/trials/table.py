"""The table that describes trial estimates, a row for each."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.errors import listing
from glmfmri.glm.trials.estimates import Method, TrialModel
from glmfmri.notices import Notice

_OWN_COLUMNS = ("run", "vif", "usable")
_HIGH_VIF = 20.0


def trial_table(models: Mapping[int, TrialModel]) -> pd.DataFrame:
    """`models` are by run index, from 0."""
    table = pd.concat([model.design.table for model in models.values()], ignore_index=True)
    taken = set(table.columns)
    clashes = [name for name in table.columns if name.casefold() in _OWN_COLUMNS]
    table = table.rename(columns={name: cells.claim(f"original_{name}", taken) for name in clashes})
    labels = table.pop("trial_type")
    table = table.apply(_as_numbers)
    table.insert(0, "trial_type", labels)
    table.insert(0, "run", [k + 1 for k, model in models.items() for _ in model.design.energy])
    table["vif"] = np.concatenate([model.vif for model in models.values()])
    table["usable"] = np.concatenate([model.usable for model in models.values()])
    return table


def _as_numbers(column: pd.Series) -> pd.Series:
    """Numbers that were read as text become numbers, unless they are codes such as 007 or 1.10."""
    text = column.dropna()
    if not all(isinstance(cell, str) for cell in text) or text.astype(str).str.match(r"0\d").any():
        return column
    numbers = pd.to_numeric(column, errors="coerce")
    lossless = numbers.count() == len(text) and numbers.nunique() == text.nunique()
    return numbers if lossless else column


def averaged(
    trials: pd.DataFrame, data: np.ndarray, table: pd.DataFrame
) -> tuple[pd.DataFrame, np.ndarray]:
    """For each row of `table`, the mean of that run's usable trials of that condition."""
    means = np.full((len(table), data.shape[1]), np.nan, np.float32)
    usable = np.flatnonzero(trials["usable"])
    groups = trials.iloc[usable].groupby(["run", "trial_type"]).indices
    keys = list(zip(table["run"], table["trial_type"], strict=True))
    for row, key in enumerate(keys):
        if key in groups:
            means[row] = data[usable[groups[key]]].mean(axis=0, dtype=np.float64)
    return table.assign(usable=table["usable"] & np.array([key in groups for key in keys])), means


def table_notices(
    table: pd.DataFrame, events: Iterable[pd.DataFrame], method: Method
) -> list[Notice]:
    notices = []
    columns = {name for of_run in events for name in of_run.columns}
    if renamed := sorted(name for name in columns if name.casefold() in _OWN_COLUMNS):
        text = f"In the table, the events' own {listing(renamed)} starts with original_."
        notices.append(Notice("renamed_columns", text))
    if len(flagged := table[~table["usable"]]):
        named = [f"{r.trial_type} at {r.onset:g} s in run {r.run}" for r in flagged.itertuples()]
        text = (
            f"Flagged as not usable, and so kept out of decoding: {listing(named, 5)}. Too little "
            "of the response is in the fitted volumes, or other events hide it; see the column vif."
        )
        notices.append(Notice("unusable_trials", text))
    if (typical := table["vif"][table["usable"]].median()) > _HIGH_VIF:
        remedy = "the method ridge suits close trials" if method == "lsa" else "check the design"
        text = f"The median variance inflation is {typical:.0f}, which is high; {remedy}."
        notices.append(Notice("high_variance_inflation", text, "warning"))
    return notices
