"""Figures of scores at lags from the trials' onsets."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from glmfmri.errors import InputError
from glmfmri.report.matrices import heat_maps
from glmfmri.report.style import label_axes, literal, new_panels
from glmfmri.table import capital

_MOST_CURVES = 6


def plot_lags(
    table: pd.DataFrame, column: str = "effect", chance: float = 0.0, alpha: float = 0.05
) -> Figure:
    """Draw a `column` of scores against the lag, for the six regions that stray most from `chance`.

    `table` has a row for each `region` and `lag`: a result's `by_lag`, or one test of a group's
    `tests`. Dots are filled where its `p_fwe` is at most `alpha`, and any intervals are shaded. If
    it has a `training_lag` too, the matrix of training lag by test lag is drawn.

    >>> import pandas as pd
    >>> figure = plot_lags(pd.DataFrame({"region": "V1", "lag": [0, 4], "effect": [0.0, 0.3]}))
    """
    places = [name for name in ("region", "lag", "training_lag") if name in table]
    if not {"region", "lag", column} <= set(table) or table.duplicated(places).any():
        raise InputError(
            f"Give a table with the columns region, lag and {column}, and one row for each region "
            "and lag. Of a group's tests, choose one contrast and one test."
        )
    table = table.assign(passes=table.get("p_fwe", np.nan) <= alpha).sort_values("lag")
    label = capital(column.replace("_", " ").replace("auc", "AUC"))
    reach = (table[column] - chance).abs().groupby(table["region"]).max().nlargest(_MOST_CURVES)
    if "training_lag" in table and table["training_lag"].notna().any():
        return _matrix(table[table["region"] == reach.index[0]], column, chance, label)
    figure, (axes,) = new_panels(1, 1, (4.0, 2.2), (0.75, 0.5), 1.85)
    for region in reach.index:
        rows = table[table["region"] == region]
        name = f" {literal(region, 22)}"  # matplotlib hides a name that starts with _
        colour = axes.plot(rows["lag"], rows[column], "o-", mfc="white", label=name)[0].get_color()
        axes.plot(*rows.loc[rows["passes"], ["lag", column]].to_numpy().T, "o", color=colour)
        if "ci_low" in rows:
            limits = rows["ci_low"], rows["ci_high"]
            axes.fill_between(rows["lag"], *limits, color=colour, alpha=0.15, linewidth=0)
    axes.axhline(chance, color="black", linewidth=0.8, linestyle="--")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
    label_axes(axes, "Lag (s)", literal(label))
    return figure


def _matrix(table: pd.DataFrame, column: str, chance: float, label: str) -> Figure:
    cells = table.set_index(["training_lag", "lag"])
    reach, named = (table[column] - chance).abs().max() or 1, "{:g}".format
    scores = cells[column].unstack().rename(index=named, columns=named)
    look = {"cmap": "RdBu_r", "clim": (chance - reach, chance + reach), "origin": "lower"}
    figure, (axes,) = heat_maps({"": scores}, (3.0, 3.0), literal(label), **look)
    axes.plot(*np.nonzero(cells["passes"].unstack(fill_value=False).to_numpy().T), "k.")
    label_axes(axes, "Test lag (s)", "Training lag (s)", literal(table["region"].iloc[0], 40))
    return figure
