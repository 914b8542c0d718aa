"""Tables of numbers as pictures, such as a value for each pair of regions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from glmfmri.report.style import FONT, Inches, label_axes, literal, new_panels, room_for, thinned

_NAMES_PER_INCH, _PER_ROW = 7.5, 3


def heat_maps(
    tables: Mapping[str, pd.DataFrame], size: Inches, label: str = "", **look: Any
) -> tuple[Figure, list[Axes]]:
    """A panel of this `size` for each of the `tables` by title, which have the same names.

    Each has a colour bar with this `label`. `look` is for `imshow`. With an `extent` in it, the
    rows are marked by their coordinates and not by their names.
    """
    first, (width, height) = next(iter(tables.values())), size
    rows, row_names = thinned(first.index, int(_NAMES_PER_INCH * height) + 1, 26)
    columns, names = thinned(first.columns, int(_NAMES_PER_INCH * width) + 1, 26)
    left = 0.7 if "extent" in look else room_for(row_names) + 0.25
    corner, bar = (left, room_for(names) + 0.2), min(max(height, 1.4), 3)
    figure, panels = new_panels(len(tables), _PER_ROW, size, corner, 1.0, max(bar - height, 0))
    for k, (axes, (title, table)) in enumerate(zip(panels, tables.items(), strict=True)):
        image = axes.imshow(table.to_numpy(float), aspect="auto", interpolation="nearest", **look)
        axes.set_xticks(columns, names, rotation=90 if room_for(names) * len(names) > width else 0)
        if "extent" not in look:
            axes.set_yticks(rows, [""] * len(rows) if k % _PER_ROW else row_names)
        label_axes(axes, title=literal(title, 40))
        beside = axes.inset_axes((1 + 0.12 / width, 0, 0.12 / width, bar / height))
        figure.colorbar(image, beside, ticks=MaxNLocator(4)).set_label(label, fontsize=FONT - 1)
        beside.tick_params(labelsize=FONT - 1)
    return figure, panels


def plot_matrix(
    matrix: pd.DataFrame, marked: pd.DataFrame | None = None, label: str = "Effect"
) -> Figure:
    """Draw a `matrix` of regions by regions, with a colour bar that is named `label`.

    Cells that are True in `marked`, a table of the same shape, get a dot.

    >>> import pandas as pd
    >>> matrix = pd.DataFrame([[0, 0.4], [0.4, 0]], ["ffa", "ppa"], ["ffa", "ppa"])
    >>> figure = plot_matrix(matrix, marked=matrix > 0.3, label="Fisher's z")
    """
    cell = min(0.45, 7.0 / max(matrix.shape))
    size = cell * matrix.shape[1], cell * len(matrix)
    top = np.abs(np.nan_to_num(matrix.to_numpy(float))).max() or 1.0
    cmap = colormaps["RdBu_r"].with_extremes(bad="#d1d5db")
    figure, (axes,) = heat_maps({"": matrix}, size, literal(label), cmap=cmap, clim=(-top, top))
    if marked is not None:
        (down, across), dot = np.nonzero(marked.to_numpy(bool)), min(6, 40 * cell)
        axes.plot(across, down, "o", ms=dot, color="black", mec="white", mew=dot / 8)
    return figure
