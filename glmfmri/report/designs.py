"""Pictures of design matrices."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from glmfmri.design import Design
from glmfmri.errors import InputError
from glmfmri.glm import Fit
from glmfmri.glm.group.fit import GroupMaps
from glmfmri.report.style import (
    colour_bar,
    label_axes,
    new_figure,
    place,
    room_for,
    thinned,
)

_MOST_LABELS = 60
_MOST_ROW_LABELS = 20
_HEIGHT = 2.7


def _matrix_of(given: object) -> pd.DataFrame:
    if isinstance(given, Fit):
        return given.designs[0].frame
    if isinstance(given, GroupMaps):
        return given.design.frame
    if isinstance(given, Design):
        return given.frame
    if not isinstance(given, pd.DataFrame):
        raise InputError(f"A {type(given).__name__} has no design. Give a design, fit or table.")
    return given


def plot_design(frame: pd.DataFrame | Design | Fit | GroupMaps) -> Figure:
    """Draw a design matrix with its rows down the page, each column scaled to its largest size.

    `frame` is a DataFrame, a `Design` or a fit. Of a fit with several runs, this draws the first; a
    group's fit has one design. An index named "time" is in seconds, and an index of names labels
    the rows.

    >>> import pandas as pd
    >>> figure = plot_design(pd.DataFrame({"tap": [0, 1, 1, 0], "constant": 1}))
    """
    frame = _matrix_of(frame)
    values = frame.to_numpy(float)
    n_rows, n_columns = values.shape
    values = values / np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
    columns, names = thinned(frame.columns, _MOST_LABELS, 26)
    is_named = not pd.api.types.is_numeric_dtype(frame.index)
    named_rows, row_names = thinned(frame.index if is_named else (), _MOST_ROW_LABELS, 22)

    left, bottom = max(0.7, room_for(row_names)), room_for(names)
    width = min(1.5 + 0.2 * n_columns, 9.1 - left)
    figure = new_figure(left + width + 0.9, bottom + _HEIGHT + 0.12)
    axes = place(figure, left, bottom, width, _HEIGHT)
    is_timed = frame.index.name == "time" and n_rows > 1
    rows = frame.index.to_numpy(float) if is_timed else np.arange(1.0, n_rows + 1)
    half = (rows[-1] - rows[0]) / (n_rows - 1) / 2 if is_timed else 0.5
    extent = (-0.5, n_columns - 0.5, rows[-1] + half, rows[0] - half)
    image = axes.imshow(
        values, "RdBu_r", vmin=-1, vmax=1, aspect="auto", interpolation="nearest", extent=extent
    )
    label_axes(axes, y="Time (s)" if is_timed else "" if is_named else "Row")
    axes.set_xticks(columns, names, rotation=90)
    if is_named:
        axes.set_yticks(rows[list(named_rows)], row_names)
    beside = place(figure, left + width + 0.15, bottom, 0.12, _HEIGHT)
    colour_bar(image, beside, "Value / largest in its column", ticks=[-1, 0, 1])
    return figure
