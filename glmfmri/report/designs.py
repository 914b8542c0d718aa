"""Pictures of design matrices."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from glmfmri.report.style import FONT, label_axes, literal, new_figure

_MOST_LABELS = 60


def plot_design(frame: pd.DataFrame) -> Figure:
    """A design matrix with its rows down the page, each column scaled to its largest magnitude.

    An index named "time" is in seconds, and an index of names labels the rows.
    """
    values = frame.to_numpy(float)
    n_rows, n_columns = values.shape
    values = values / np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
    shown = range(0, n_columns, -(-n_columns // _MOST_LABELS))
    names = [literal(frame.columns[k], 26) for k in shown]
    width = np.clip(2.6 + 0.16 * n_columns, 4, 10)
    figure = new_figure(width, 3.4 + 0.06 * max(map(len, names)))
    axes = figure.subplots()

    is_timed = frame.index.name == "time" and n_rows > 1
    rows = frame.index.to_numpy(float) if is_timed else np.arange(1.0, n_rows + 1)
    half = (rows[-1] - rows[0]) / (n_rows - 1) / 2 if is_timed else 0.5
    extent = (-0.5, n_columns - 0.5, rows[-1] + half, rows[0] - half)
    image = axes.imshow(
        values, "RdBu_r", vmin=-1, vmax=1, aspect="auto", interpolation="nearest", extent=extent
    )
    is_named = not pd.api.types.is_numeric_dtype(frame.index)
    label_axes(axes, y="Time (s)" if is_timed else "" if is_named else "Row")
    axes.set_xticks(shown, names, rotation=90)
    if is_named:
        step = -(-n_rows // 24)
        axes.set_yticks(rows[::step], [literal(name, 22) for name in frame.index[::step]])
    bar = figure.colorbar(image, ticks=[-1, 0, 1], aspect=30, pad=0.02)
    bar.set_label("Value / largest in its column", fontsize=FONT - 1)
    bar.ax.tick_params(labelsize=FONT - 1)
    return figure
