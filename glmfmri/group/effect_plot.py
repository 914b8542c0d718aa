"""The figure of a tested effect: a scatter plot, an interaction plot or subjects' trajectories."""

from functools import partial
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from glmfmri.group.effects import Effect
from glmfmri.report.page import Plot
from glmfmri.report.regions import COLOURS, figure_legend
from glmfmri.report.style import WIDTH, label_axes, literal, new_panels
from glmfmri.report.words import joined, paragraph

TEXT_COLUMNS = ("model", "test", "region", "participant_id", "x", "series")
_PER_ROW = 4
_MOST_JOINED = 12
"""A subject's points are joined only up to this many. More are trials, and no trajectory."""


def effect_plot(values: pd.DataFrame, effect: Effect, about: str, unit: str, chosen: str) -> Plot:
    """`values` are those of `effect_values`, and `about` says what was tested.

    If the same test chose their places, `chosen` says how. They then get no intervals.
    """
    values = values.fillna({"series": ""}).astype({"x": float if effect.is_slope else str})
    summary = "Diamonds are means" + ("." if chosen else ", with 95% intervals across subjects.")
    caption = [
        f"The values behind the test of {about}." + f" They are in {unit}." * bool(unit),
        "Points are subjects' values.",
        "Faint lines join those of one subject." * _is_joined(values),
        "Thick lines are the model's fit." if effect.is_slope else summary,
        f"Values are adjusted to the average of {joined(effect.adjusted_for)}."
        * bool(effect.adjusted_for),
        f"For illustration only: this test chose {chosen}, which inflates the effect."
        * bool(chosen),
    ]
    return Plot("effect", paragraph(caption), partial(_draw, values, effect, unit, not chosen))


def _is_joined(values: pd.DataFrame) -> bool:
    """Whether lines join each subject's points within a panel and a series."""
    sizes = values.groupby(["region", "series", "participant_id"]).size()
    return bool(1 < sizes.max() <= _MOST_JOINED)


def _draw(values: pd.DataFrame, effect: Effect, unit: str, has_intervals: bool) -> Figure:
    """A panel for each place, and a colour for each series."""
    panels, names = [*values.groupby("region", sort=False)], [*values["series"].unique()]
    levels = [] if effect.is_slope else [*values["x"].unique()]
    step = min(4.4, (WIDTH - 0.85) / min(len(panels), _PER_ROW))
    size, top = (step - 0.7, 1.85), 0.3 * any(names)
    figure, every = new_panels(len(panels), _PER_ROW, size, (0.85, 0.55), 0.7, top)
    quantity = fill(literal(f"Effect ({unit})" if unit else "Effect", 80), 28)
    for k, (axes, (region, rows)) in enumerate(zip(every, panels, strict=True)):
        for name, points in rows.groupby("series", sort=False):
            number = names.index(name)
            if levels:
                shift = 0.4 * ((number + 0.5) / len(names) - 0.5)
                points = points.assign(x=points["x"].map(levels.index) + shift)
            colour = COLOURS[sorted(names).index(name) % len(COLOURS)]  # alike in every figure
            look = {"color": colour, "label": literal(name, 20)}
            _draw_series(axes, points.sort_values("x"), effect.is_slope, has_intervals, look)
        if levels:
            labels = [literal(level, max(3, int(13 * step / len(levels)))) for level in levels]
            axes.set_xticks(range(len(levels)), labels)
            axes.set_xlim(-0.5, len(levels) - 0.5)
        title = literal(region, int(10 * step))
        label_axes(axes, literal(effect.across), "" if k % _PER_ROW else quantity, title)
    return figure_legend(figure, every) if any(names) else figure


def _draw_series(
    axes: Axes, points: pd.DataFrame, is_slope: bool, has_intervals: bool, look: dict
) -> None:
    """One series' points, with its means or its fitted line. `points` are sorted by their `x`."""
    colour, by_subject = look["color"], points.groupby("participant_id")
    axes.scatter(points["x"], points["effect"], 12, colour, alpha=0.45, linewidths=0)
    if _is_joined(points):
        gap = [[np.nan, np.nan]]
        paths = np.vstack([np.vstack([own[["x", "effect"]], gap]) for _, own in by_subject])
        axes.plot(*paths.T, color=colour, alpha=0.2, linewidth=0.7)
    if not is_slope:
        means = points.groupby("x")["effect"].agg(["mean", "sem", "count"])
        reach = means["sem"] * special.stdtrit(means["count"] - 1, 0.975) if has_intervals else None
        axes.errorbar(means.index, means["mean"], reach, fmt="D-", markersize=5, **look)
    elif points["x"].nunique() > 1:
        line = np.polynomial.Polynomial.fit(points["x"], points["fitted"], 1)
        axes.plot(*line.linspace(2), linewidth=2.2, **look)
