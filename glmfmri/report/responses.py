"""The figure of a learnt response."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from glmfmri.report.style import (
    BLUE,
    GREY,
    RED,
    WIDTH,
    finish_chart,
    label_axes,
    new_figure,
    place,
)

_LINES: dict[str, dict[str, Any]] = {
    "canonical": {"label": "Canonical", "color": GREY, "linestyle": "--"},
    "subject": {"label": "Subject", "color": "black", "linewidth": 1.8, "zorder": 3},
    "early": {"label": "Early", "color": BLUE, "linewidth": 1},
    "late": {"label": "Late", "color": RED, "linewidth": 1},
}
_BIN_SECONDS = 0.25


def plot_learnt_response(curves: pd.DataFrame, latencies: np.ndarray, noun: str) -> Figure:
    """The saved table of `curves`, beside a histogram of any `latencies`, in seconds."""
    figure = new_figure(WIDTH if len(latencies) else 6.2, 2.6)
    axes = place(figure, 0.75, 0.5, 5.2, 1.8)
    axes.axhline(0, color=GREY, linewidth=0.6)
    for name in curves.columns.intersection(list(_LINES)):
        axes.plot(curves["time"], curves[name] / curves["canonical"].max(), **_LINES[name])
    has_begun = curves.drop(columns="time").any(axis=1)
    axes.set_xlim(min(curves["time"][has_begun].min(), 0) - 0.5, curves["time"].max())
    finish_chart(axes, "Seconds from the event", "Response (canonical peak = 1)")
    if len(latencies):
        axes = place(figure, 6.8, 0.5, WIDTH - 7.0, 1.8)
        axes.bar(*np.unique(latencies, return_counts=True), 0.9 * _BIN_SECONDS, color=GREY)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_xlim(min(latencies.min(), -3) - 0.5, max(latencies.max(), 3) + 0.5)
        label_axes(axes, "Seconds later than canonical", noun.capitalize())
    return figure
