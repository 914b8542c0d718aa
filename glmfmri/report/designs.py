"""Pictures of design matrices."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from glmfmri.design import Design
from glmfmri.errors import InputError
from glmfmri.glm import Fit
from glmfmri.glm.group.fit import GroupMaps
from glmfmri.report.matrices import heat_maps
from glmfmri.report.style import label_axes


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
    frame = _matrix_of(frame).astype(float)
    frame = frame / np.maximum(frame.abs().max().to_numpy(), np.finfo(float).tiny)
    (n_rows, n_columns), down = frame.shape, ""
    look: dict[str, Any] = {"cmap": "RdBu_r", "clim": (-1, 1)}
    if pd.api.types.is_numeric_dtype(frame.index):
        is_timed = frame.index.name == "time" and n_rows > 1
        first, last = frame.index[[0, -1]] if is_timed else (1, n_rows)
        half = (last - first) / (n_rows - 1) / 2 if is_timed else 0.5
        look["extent"] = (-0.5, n_columns - 0.5, last + half, first - half)
        down = "Time (s)" if is_timed else "Row"
    size = min(1.5 + 0.2 * n_columns, 8.3), 2.7
    figure, (axes,) = heat_maps({"": frame}, size, "Value / largest in its column", **look)
    label_axes(axes, y=down)
    return figure
