"""A design from task columns that are already sampled at the volumes."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmfmri.design import cells
from glmfmri.design.confounds import check_rows
from glmfmri.design.matrix import Design, Nuisance
from glmfmri.design.options import DesignOptions
from glmfmri.design.responses import Response
from glmfmri.design.task import TaskColumns, absent_notices
from glmfmri.design.timing import FrameTimes
from glmfmri.errors import DesignError, InputError, listing

KIND = "design"
READY_MADE = Response("ready-made columns", {})


def design_from_columns(
    task: pd.DataFrame | Mapping[str, ArrayLike],
    frame_times: ArrayLike,
    confounds: pd.DataFrame | None = None,
    censor: ArrayLike | None = None,
    options: DesignOptions | None = None,
    *,
    terms: Mapping[str, Sequence[str]] | None = None,
    events: pd.DataFrame | None = None,
    covariates: pd.DataFrame | None = None,
    drift: pd.DataFrame | None = None,
) -> Design:
    """One run's design from named `task` columns, a value per volume, which are used as they are.

    Confounds, censoring, drift and the constant are as in `build_design`; of the `options`, only
    those on drift and confounds are read. `terms` groups columns into bases, as in
    `{"face": ["face", "face_derivative"]}`; any other column is a term of its own. A term that is
    zero in every fitted volume gets no column, and is listed as absent.
    `events` (onset, duration, trial_type) are what the columns were made from, if that is known.
    `covariates` are confounds that `confound_columns` does not choose among, and the columns of
    `drift` take the place of the options' drift terms.
    """
    notices: list[str] = []
    timing = FrameTimes.checked(frame_times)
    table = task if isinstance(task, pd.DataFrame) else pd.DataFrame(dict(task))
    if table.columns.empty:
        raise DesignError(f"{cells.source(table, KIND)} has no task columns, so nothing to model.")
    check_shape(table, len(timing.times))
    columns = dict(zip(cells.headers(table), _complete(table), strict=True))
    own_drift = None if drift is None else _complete(drift).T
    options = options or DesignOptions()
    rest = Nuisance(
        timing, confounds, censor, options, notices, len(columns), covariates, own_drift
    )
    terms = terms or {}
    term_of = {name: term for term, names in terms.items() for name in names}
    if unknown := [name for name in term_of if name not in columns]:
        raise DesignError(f"The terms name {listing(unknown)}, which is not a task column.")
    made = TaskColumns()
    for term in dict.fromkeys(term_of.get(name, name) for name in columns):
        names = tuple(terms.get(term, [term]))
        if any(columns[name][rest.kept].any() for name in names):
            made.terms[term] = names
            made.columns.update({name: columns[name] for name in names})
        else:
            made.absent.append(term)
    if not made.terms:
        raise DesignError("No task column differs from zero in a fitted volume.")
    notices += absent_notices(made.absent)
    if events is None:
        events = pd.DataFrame({"onset": np.nan, "duration": np.nan, "trial_type": list(made.terms)})
    return rest.with_task(made, events, READY_MADE)


def check_shape(table: pd.DataFrame, volumes: int) -> None:
    """Raise unless ready-made columns have distinct names, and a row for each volume."""
    check_rows(table, volumes, KIND)
    if twice := [name for name, uses in Counter(cells.headers(table)).items() if uses > 1]:
        raise InputError(f"{cells.source(table, KIND)} has two columns called {listing(twice)}.")


def _complete(table: pd.DataFrame) -> np.ndarray:
    """The table as (columns, volumes). Every cell must hold a number."""
    columns = cells.numbers_at(table, KIND, range(table.shape[1]))
    for name, values in zip(cells.headers(table), columns, strict=True):
        if (missing := np.isnan(values)).any():
            where = cells.place(table, KIND, missing)
            raise InputError(f"{where}: {name!r} has no value. Fill it in.")
    return np.reshape(columns, table.shape[::-1])
