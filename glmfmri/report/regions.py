"""Figures of tidy tables of regions: each subject's point, and time courses with error bands."""

from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import special

from glmfmri.errors import InputError, listing
from glmfmri.glm.units import signal_unit
from glmfmri.report.style import (
    BLUE,
    FONT,
    GREEN,
    GREY,
    ORANGE,
    RED,
    WIDTH,
    label_axes,
    literal,
    new_figure,
    place,
    room_for,
)

MOST_REGIONS = 20
MOST_PANELS = 12
_PER_ROW = 4
COLOURS = (BLUE, RED, GREEN, ORANGE, "#cc79a7", "#56b4e9", "black", GREY)
_SUBJECT = "participant_id"


def plot_regions(table: pd.DataFrame, unit: str | None = None) -> Figure:
    """Each subject's point, and their mean with its 95% interval, in a panel for each contrast.

    `table` is what `region_table` gives. A column `group` colours the points. Of more than 20
    regions those with the largest means are drawn, and of contrasts the first 12.

    `unit` labels the axis, in place of the unit that the table records.

    >>> import glmfmri as gf, numpy as np
    >>> maps = np.random.default_rng(0).normal(1, 1, (12, 100))
    >>> figure = plot_regions(gf.region_table(maps, {"front": np.arange(100) < 40}))
    """
    unit = _unit_of(table, unit)
    table = _largest(_prepared(table, "effect"), "effect", ["contrast"], MOST_REGIONS)
    regions, groups = list(table["region"].unique()), sorted(table["group"].unique())
    panels = [*table.groupby("contrast", sort=False)][:MOST_PANELS]
    labels = [literal(name, 44) for name in regions]
    left, n_across = room_for(labels) + 0.1, min(len(panels), _PER_ROW)
    step = min(4.5, (WIDTH - left) / n_across)
    height = 0.2 + len(regions) * (0.16 + 0.14 * len(groups))
    n_rows, top = -(-len(panels) // _PER_ROW), 0.3 if len(groups) > 1 else 0
    figure = new_figure(left + step * n_across, (height + 0.95) * n_rows + top)
    for k, (contrast, rows) in enumerate(panels):
        row, column = divmod(k, _PER_ROW)
        bottom = 0.65 + (height + 0.95) * (n_rows - 1 - row)
        axes = place(figure, left + column * step, bottom, step - 0.25, height)
        axes.axvline(0, color=GREY, linewidth=0.8)
        points = rows.groupby(["group", "region", _SUBJECT], sort=False)["effect"].mean()
        for number, group in enumerate(groups):
            of_group = points[points.index.get_level_values("group") == group]
            _draw_points(axes, of_group, regions, number, len(groups), literal(group))
        axes.set_ylim(len(regions) - 0.4, -0.6)
        axes.set_yticks(range(len(regions)), labels if column == 0 else [""] * len(labels))
        axes.xaxis.set_major_locator(MaxNLocator(5))
        label_axes(axes, _quantity("Effect", unit), title=literal(contrast))
        if k:
            axes.sharex(figure.axes[0])
    figure.axes[0].autoscale(axis="x")
    if len(groups) > 1:
        figure_legend(figure, figure.axes)
    return figure


def _draw_points(
    axes: Axes, points: pd.Series, regions: list[str], number: int, n_groups: int, label: str
) -> None:
    """`points` has a value for each region and subject of the group with this `number`."""
    colour, lane = COLOURS[number % len(COLOURS)], 0.8 / n_groups
    centre = lane * (number + 0.5) - 0.4
    places = pd.Index(regions).get_indexer(points.index.get_level_values("region"))
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(points)) * lane
    axes.scatter(points, places + centre + jitter, 12, colour, alpha=0.45, linewidths=0)
    summary = points.groupby(places).agg(["mean", "sem", "count"])
    reach = summary["sem"] * special.stdtrit(summary["count"] - 1, 0.975)
    means, colour = (summary["mean"], summary.index + centre), "black" if n_groups == 1 else colour
    axes.errorbar(*means, xerr=reach, fmt="D", label=label, color=colour, ms=4, elinewidth=1.4)


def plot_time_courses(table: pd.DataFrame, unit: str | None = None) -> Figure:
    """A panel for each region, with a curve for each condition and a band of ±1 standard error.

    `table` is a saved table of time courses, or what `region_table` gives for F contrasts, whose
    rows are then the time axis. The error is over subjects, or for one subject over events. Of
    more than 12 regions those with the largest means are drawn, and of conditions the first 8.

    `unit` labels the axis, in place of the unit that the table records.

    >>> import pandas as pd
    >>> course = {"region": "ffa", "condition": "face", "lag": [0, 4, 8], "signal": [0, 1, 0.4]}
    >>> figure = plot_time_courses(pd.DataFrame(course), "percent")
    """
    unit, is_saved = _unit_of(table, unit), "lag" in table
    if is_saved:
        unit = signal_unit(unit)
    else:
        table = table.rename(columns={"row": "lag", "effect": "signal", "contrast": "condition"})
    table = _prepared(table, "signal", "lag", "condition")
    table["curve"] = (table["condition"].fillna("") + " " + table["group"]).str.strip()
    table = _largest(table, "signal", ["curve", "lag"], MOST_PANELS)
    names = sorted(table["curve"].unique())[: len(COLOURS)]
    panels = [*table.groupby("region", sort=False)]
    n_across, n_rows = min(len(panels), _PER_ROW), -(-len(panels) // _PER_ROW)
    step = min(3.4, (WIDTH - 0.7) / n_across)
    figure = new_figure(max(0.7 + step * n_across, 1.2 * len(names)), 2.1 * n_rows + 0.3)
    for k, (region, rows) in enumerate(panels):
        row, column = divmod(k, _PER_ROW)
        axes = place(figure, 0.7 + column * step, 2.1 * (n_rows - row) - 1.6, step - 0.2, 1.3)
        axes.axhline(0, color=GREY, linewidth=0.8)
        for name, colour in zip(names, COLOURS, strict=False):
            curve = _curve(rows[rows["curve"] == name])
            low, high = curve["mean"] - curve["sem"], curve["mean"] + curve["sem"]
            axes.fill_between(curve.index, low, high, color=colour, alpha=0.2, linewidth=0)
            axes.plot(curve["mean"], color=colour, linewidth=1.3, label=literal(name, 20))
        x = "Seconds from onset" if is_saved else "Row of the contrast"
        label_axes(axes, x, "" if column else _quantity("Signal", unit), literal(region, 34))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if k:
            axes.sharey(figure.axes[0])
        axes.tick_params(labelleft=column == 0)
    figure.axes[0].autoscale(axis="y")
    figure_legend(figure, figure.axes)
    return figure


def _curve(rows: pd.DataFrame) -> pd.DataFrame:
    """The mean and its standard error at each lag that at least half of the subjects have."""
    if "standard_error" in rows and rows["lag"].is_unique and rows[_SUBJECT].nunique() == 1:
        curve = rows.set_index("lag").sort_index()
        return curve.rename(columns={"signal": "mean", "standard_error": "sem"})
    by_subject = rows.groupby(["lag", _SUBJECT])["signal"].mean()
    curve = by_subject.groupby("lag").agg(["mean", "sem", "count"])
    return curve[2 * curve["count"] >= curve["count"].max()]


def with_sides(table: pd.DataFrame) -> pd.DataFrame:
    """Regions' names as text, with the hemisphere in any that both hemispheres have."""
    names = table["region"].astype(str)
    if "hemi" in table:
        is_shared = table["hemi"].groupby(names).transform("nunique") > 1
        names = names.mask(is_shared, names + " (" + table["hemi"] + ")")
    return table.assign(region=names).drop(columns="hemi", errors="ignore")


def _unit_of(table: object, given: str | None) -> str:
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"A {type(table).__name__} is no table. Give the result of region_table.")
    return given or table.attrs.get("unit", "")


def _prepared(table: pd.DataFrame, *needed: str) -> pd.DataFrame:
    """The rows that have a value in the first `needed` column, with optional columns filled in."""
    if lacking := [name for name in ("region", *needed) if name not in table]:
        raise InputError(f"The table lacks {listing(lacking)}. Give the result of region_table.")
    table = with_sides(table).dropna(subset=needed[0])
    if table.empty:
        raise InputError("The table has no values to draw. Check that the regions have data.")
    if needed == ("effect",) and "row" in table and table["row"].max() > 1:
        raise InputError("An F contrast has several rows. Draw it with plot_time_courses.")
    optional = _SUBJECT, "group", "contrast"
    return table.assign(
        **{name: table[name].fillna("").astype(str) if name in table else "" for name in optional}
    )


def _largest(table: pd.DataFrame, value: str, by: list[str], most: int) -> pd.DataFrame:
    sizes = table.groupby(["region", *by])[value].mean().abs().groupby("region").max()
    return table[table["region"].isin(sizes.nlargest(most).index)]


def _quantity(name: str, unit: str) -> str:
    return fill(f"{name} ({unit})", 30) if unit else name


def figure_legend(figure: Figure, every: list[Axes]) -> None:
    """Give the figure one legend, with each label of its panels once."""
    keys: dict[str, Any] = {}
    for axes in every:
        handles, labels = axes.get_legend_handles_labels()
        keys |= dict(zip(labels, handles, strict=True))
    figure.legend(
        list(keys.values()),
        list(keys),
        loc="upper right",
        ncols=len(keys) or 1,
        frameon=False,
        fontsize=FONT - 1,
    )
