"""Figures of regions: subjects' points, time courses, and a study's power."""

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
    GREEN,
    GREY,
    ORANGE,
    RED,
    WIDTH,
    add_keys,
    finish_chart,
    label_axes,
    literal,
    new_chart,
    new_panels,
    room_for,
    share_y,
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
    contrasts = [*table.groupby("contrast", sort=False)][:MOST_PANELS]
    labels = [literal(name, 44) for name in regions]
    left, height = room_for(labels) + 0.1, 0.2 + len(regions) * (0.16 + 0.14 * len(groups))
    width = min(4.5, (WIDTH - left) / min(len(contrasts), _PER_ROW)) - 0.25
    top = 0.3 if len(groups) > 1 else 0
    figure, panels = new_panels(len(contrasts), _PER_ROW, (width, height), (left, 0.65), 0.25, top)
    for k, (axes, (contrast, rows)) in enumerate(zip(panels, contrasts, strict=True)):
        axes.axvline(0, color=GREY, linewidth=0.8)
        for number, group in enumerate(groups):
            of_group = rows[rows["group"] == group]
            _draw_points(axes, of_group, regions, number, len(groups), literal(group))
        axes.set_ylim(len(regions) - 0.4, -0.6)
        axes.set_yticks(range(len(regions)), [""] * len(labels) if k % _PER_ROW else labels)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        label_axes(axes, _quantity("Effect", unit), title=literal(contrast))
        if k:
            axes.sharex(panels[0])
    panels[0].autoscale(axis="x")
    return figure_legend(figure, panels) if len(groups) > 1 else figure


def _draw_points(
    axes: Axes, rows: pd.DataFrame, regions: list[str], number: int, n_groups: int, label: str
) -> None:
    """A point for each region and subject in the `rows` of the group with this `number`."""
    points = rows.groupby(["region", _SUBJECT], sort=False)["effect"].mean()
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
    regions = table.groupby("region", sort=False)
    across = min(len(regions), _PER_ROW)
    # The row of keys must fit too.
    step = max(min(3.4, (WIDTH - 0.7) / across), (1.2 * len(names) - 0.7) / across)
    figure, panels = new_panels(len(regions), _PER_ROW, (step - 0.2, 1.3), (0.7, 0.5), 0.2, 0.3)
    for axes, (region, rows) in zip(panels, regions, strict=True):
        axes.axhline(0, color=GREY, linewidth=0.8)
        for name, colour in zip(names, COLOURS, strict=False):
            curve = _curve(rows[rows["curve"] == name])
            low, high = curve["mean"] - curve["sem"], curve["mean"] + curve["sem"]
            axes.fill_between(curve.index, low, high, color=colour, alpha=0.2, linewidth=0)
            axes.plot(curve["mean"], color=colour, linewidth=1.3, label=literal(name, 20))
        x = "Seconds from onset" if is_saved else "Row of the contrast"
        label_axes(axes, x, title=literal(region, 34))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    share_y(panels, _PER_ROW, _quantity("Signal", unit))
    return figure_legend(figure, panels)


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


def figure_legend(figure: Figure, every: list[Axes]) -> Figure:
    """Give the figure one legend, with each label of its panels once, and return it."""
    keys: dict[str, Any] = {}
    for axes in every:
        handles, labels = axes.get_legend_handles_labels()
        keys |= dict(zip(labels, handles, strict=True))
    return add_keys(figure, keys)


def plot_power(planned: Any) -> Figure:
    """Draw the power curve that `sample_size` has `planned`, and any pilot's uncertainty.

    >>> import glmfmri as gf
    >>> figure = plot_power(gf.sample_size(0.5))
    """
    axes, curve = new_chart(5, 3), planned.curve
    axes.plot(curve["subjects"], curve["power"], color=BLUE)
    if "power_low" in curve:
        band = curve[["subjects", "power_low", "power_high"]].to_numpy().T
        axes.fill_between(*band, color=BLUE, alpha=0.2, label="The pilot's 95% interval")
    needed = f"{planned.subjects:,} subjects for {100 * planned.power:g}%"
    axes.axvline(planned.subjects, color=RED, linestyle="--", label=needed)
    axes.set_ylim(0, 1)
    return finish_chart(axes, "Subjects in all", "Power")
