"""Figures of a fit's saved tables: timing, the response at a peak, and each run's quality."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from glmfmri.errors import InputError
from glmfmri.glm.checks.findings import Checks, TimingCurve
from glmfmri.glm.units import signal_unit
from glmfmri.report.given import table_of
from glmfmri.report.style import (
    BLUE,
    FONT,
    GREEN,
    GREY,
    ORANGE,
    RED,
    WIDTH,
    finish_chart,
    label_axes,
    literal,
    new_chart,
    new_figure,
    new_panels,
    place,
    share_y,
)
from glmfmri.table import signed

_MOST_CONDITIONS = 12
_PER_ROW = 4
_OF_AXIS = {"x": BLUE, "y": ORANGE, "z": GREEN}


def plot_timing(timing: Any) -> Figure:
    """How well the task fits when its onsets are shifted.

    `timing` is a fit, trial patterns, their `checks`, or the `timing` entry of checks.json.

    >>> shifts = {"shifts": [-2, 0, 2], "r_squared": [0.1, 0.3, 0.2], "best_shift": 0, "runs": []}
    >>> figure = plot_timing(shifts)
    """
    timing = getattr(timing, "checks", timing)
    timing = timing.timing if isinstance(timing, Checks) else timing
    if isinstance(timing, TimingCurve):
        timing = vars(timing) | {"runs": [vars(run) for run in timing.runs.values()]}
    if not isinstance(timing, Mapping):
        raise InputError("This has no curve of the timing check. Give a fit whose checks have one.")
    axes = new_chart(7.5, 2.5)
    shifts, runs = timing["shifts"], timing["runs"] if len(timing["runs"]) > 1 else []
    for k, run in enumerate(runs):
        curve, label = np.array(run["r_squared"], float), "" if k else "Each run alone"
        axes.plot(shifts, curve, color="#c4c8ce", linewidth=0.8, label=label)
    together = "All runs together" if runs else ""
    axes.plot(shifts, np.array(timing["r_squared"], float), color=BLUE, label=together)
    axes.axvline(0, color="black", linewidth=0.8, label="Onsets as given")
    if (best := timing["best_shift"]) is not None:
        axes.axvline(best, color=RED, linestyle="--", label=f"Best: {signed(best, 1)} s")
    axes.set_ylim(bottom=0)
    return finish_chart(axes, "Seconds added to the onsets", "Task R² of responsive voxels")


def plot_peak(series: pd.DataFrame, response: pd.DataFrame | None, unit: str) -> Figure:
    """Draw the signal at a contrast's peak over time, and its averages around the onsets.

    `series` and `response` are the contrast's two saved `desc-peak` tables; with None for
    `response`, only the series is drawn. `unit` is the fit's.

    >>> import pandas as pd
    >>> series = {"run": 1, "time": [0, 2, 4], "measured": [0, 2, 1], "fitted": [0, 1, 1]}
    >>> figure = plot_peak(pd.DataFrame(series), None, "percent")
    """
    conditions = [] if response is None else [*response.groupby("condition", sort=False)]
    count, unit = min(len(conditions), _MOST_CONDITIONS), f"Signal ({signal_unit(unit)})"
    # One or two averages stand beside the series, and more go below it.
    is_beside, across = count <= 2, min(count, _PER_ROW)
    step, top = (2.1, 0.0) if is_beside else ((WIDTH - 0.75) / across, 2.2)
    left = WIDTH - step * across
    figure, panels = new_panels(count, _PER_ROW, (step - 0.25, 1.4), (left, 0.5), 0.25, top)
    for axes, (name, rows) in zip(panels, conditions, strict=False):
        lag, measured, error = rows["lag"], rows["measured"], rows["standard_error"]
        axes.axhline(0, color=GREY, linewidth=0.6)
        axes.fill_between(lag, measured - error, measured + error, color="#d9dce1", linewidth=0)
        axes.plot(lag, measured, ".-", color="#374151", linewidth=0.8, markersize=3)
        axes.plot(lag, rows["fitted"], color=RED)
        title = f"{literal(name, 20)} (n = {rows['events'].max():.0f})"
        label_axes(axes, "Seconds from onset", title=title)
        axes.locator_params(nbins=5)
    share_y(panels, _PER_ROW, "" if is_beside else unit)
    width = left - 1.3 if is_beside and count else WIDTH - 0.9
    axes = place(figure, 0.75, figure.get_figheight() - 1.7, width, 1.4)
    return _draw_series(axes, series, unit, 55 * width)


def _draw_series(axes: Axes, series: pd.DataFrame, unit: str, most: float) -> Figure:
    """Draw the measured and fitted signal of runs end to end, as many as fit in `most` volumes."""
    runs, start, volumes = [*series.groupby("run", sort=False)], 0.0, 0
    for k, (run, rows) in enumerate(runs):
        if k and volumes + len(rows) > most:
            break
        time = rows["time"].to_numpy() + start
        axes.plot(time, rows["measured"], color=GREY, linewidth=0.7, label="" if k else "Measured")
        axes.plot(time, rows["fitted"], color=RED, linewidth=1.3, label="" if k else "Fitted")
        if k:
            axes.axvline(time[0], color="black", linewidth=0.6, linestyle=":")
        start = 2 * time[-1] - time[-2] - rows["time"].iloc[0]
        volumes, last = volumes + len(rows), run
    first = runs[0][0]
    title = f"Run {first}" if last == first else f"Runs {first}–{last}"
    title += "" if last == runs[-1][0] else f" of {runs[-1][0]}"
    axes.margins(x=0.005)
    axes.locator_params(axis="y", nbins=5)
    return finish_chart(axes, "Time (s)", unit, title)


def plot_run(volumes: pd.DataFrame, spectrum: pd.DataFrame) -> Figure:
    """Draw a run's motion and censoring, and its residuals' power before and after whitening.

    `volumes` is the run's saved `desc-volumes` table, and `spectrum` its `desc-residuals` table.

    >>> import pandas as pd
    >>> volumes = pd.DataFrame({"time": [0, 2, 4], "censored": [1, 0, 0], "outlying": 0})
    >>> spectrum = pd.DataFrame({"frequency": [0.1, 0.2], "before": [2, 0.5], "after": 1})
    >>> figure = plot_run(volumes, spectrum)
    """
    motion = volumes.filter(regex=r"^(trans|rot)_[xyz]$").dropna(axis=1, how="all")
    if not has_movement(volumes):
        return _draw_spectrum(new_chart(5, 2.3), spectrum)
    height = 2.9 if len(motion.columns) else 2.0
    figure = new_figure(WIDTH, height + 0.2)
    _draw_spectrum(place(figure, 7.1, 0.5, 2.75, height - 0.6), spectrum)
    _draw_censoring(place(figure, 0.75, 0.5, 5.5, 0.85 if len(motion.columns) else 1.4), volumes)
    if len(motion.columns):
        axes = place(figure, 0.75, 1.75, 5.5, 1.05)
        for name, values in motion.items():
            axis = str(name)[-1]
            look: dict[str, Any] = {"color": _OF_AXIS[axis], "linewidth": 0.9}
            if str(name).startswith("rot"):
                axes.plot(volumes["time"], np.degrees(values), "--", label=f"about {axis}", **look)
            else:
                axes.plot(volumes["time"], values, label=axis, **look)
        axes.set(xlim=_time_range(volumes), xticks=[])
        axes.locator_params(axis="y", nbins=4)
        finish_chart(axes, y="Motion (mm, °)")
    return figure


def has_movement(volumes: pd.DataFrame) -> bool:
    """Whether there is any motion or lost volume to draw."""
    return bool(volumes.drop(columns="time").fillna(0).to_numpy().any())


def _time_range(volumes: pd.DataFrame) -> tuple[float, float]:
    time = volumes["time"].to_numpy()
    return time[0] - (time[1] - time[0]), time[-1] + (time[1] - time[0])


def _draw_censoring(axes: Axes, volumes: pd.DataFrame) -> None:
    """Draw framewise displacement over time, and shade the volumes that were left out."""
    time, moved = volumes["time"].to_numpy(), volumes.get("framewise_displacement")
    axes.set_xlim(_time_range(volumes))
    for name, colour in ("censored", RED), ("outlying", ORANGE):
        lost, tr = time[volumes[name].to_numpy() > 0], time[1] - time[0]
        spans, label = [(at - tr / 2, tr) for at in lost], f"{len(lost)} {name}"
        across = axes.get_xaxis_transform()
        axes.broken_barh(
            spans, (0, 1), transform=across, color=colour, alpha=0.55, linewidth=0, label=label
        )
    if moved is None or moved.isna().all():
        finish_chart(axes, "Time (s)", title="Volumes left out (motion is not known)")
        axes.set_yticks([])
    else:
        axes.plot(time, moved, color="#374151", linewidth=0.8)
        axes.set_ylim(0, max(0.5, 1.08 * moved.max()))
        axes.yaxis.set_major_locator(MaxNLocator(3))
        finish_chart(axes, "Time (s)", "FD (mm)", "Framewise displacement")


def _draw_spectrum(axes: Axes, spectrum: pd.DataFrame) -> Figure:
    """Draw the residuals' power by frequency, before and after whitening. White noise has 1."""
    power = spectrum[["before", "after"]].where(lambda table: table > 0)
    is_whitened = not np.allclose(power["before"], power["after"], equal_nan=True)
    axes.axhline(1, color="black", linewidth=0.6, linestyle=":")
    first = "Before whitening" if is_whitened else "Not whitened"
    axes.plot(spectrum["frequency"], power["before"], color=GREY, label=first)
    if is_whitened:
        axes.plot(spectrum["frequency"], power["after"], color=BLUE, label="After")
    low, high = np.fmin(0.45, power.min().min() / 1.2), np.fmax(2.2, power.max().max() * 1.2)
    axes.set(yscale="log", ylim=(low, high), xlim=(0, None))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.locator_params(axis="x", nbins=5)
    return finish_chart(axes, "Frequency (Hz)", "Residual power (white = 1)")


def plot_agreement(inputs: Any, flagged: np.ndarray | None = None) -> Figure:
    """Draw how well each subject's map agrees with the others: its correlation, size and coverage.

    `inputs` is a group's fit, or its saved inputs.tsv as a DataFrame. `flagged` is a boolean array
    that marks the maps to draw in red and name.

    >>> import glmfmri as gf, numpy as np
    >>> figure = plot_agreement(gf.fit_group(np.random.default_rng(0).normal(size=(8, 100))))
    """
    inputs = table_of(inputs, "inputs", "correlation")
    flagged = np.zeros(len(inputs), bool) if flagged is None else flagged
    figure, panels = new_panels(3, 3, (2.6, 1.9), (0.55, 0.5), 0.55)
    titles = {
        "correlation": "Correlation with the others' mean",
        "scale": "Size / the median map's",
        "coverage": "Share of the usual voxels",
    }
    for axes, (column, title) in zip(panels, titles.items(), strict=True):
        rows, values = np.arange(1, len(inputs) + 1), inputs[column].to_numpy()
        axes.axhline(inputs[column].dropna().median(), color=GREY, linewidth=0.6, linestyle=":")
        axes.plot(rows[~flagged], values[~flagged], "o", color=BLUE, markersize=4)
        axes.plot(rows[flagged], values[flagged], "D", color=RED, markersize=5)
        axes.update_datalim([(1, 0), (1, 1)])
        axes.margins(0.08)
        for row in np.flatnonzero(flagged)[:8]:
            name, at = literal(inputs["participant_id"].iloc[row], 14), (row + 1, values[row])
            offset: dict[str, Any] = {"xytext": (0, 5), "textcoords": "offset points"}
            axes.annotate(name, at, ha="center", fontsize=FONT - 2, color=RED, **offset)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        label_axes(axes, "Map, in the table's order", title=title)
    return figure


def plot_trials(table: Any) -> Figure:
    """Draw the variance inflation of each trial's estimate.

    `table` is the result of `fit_trials`, or its saved trials.tsv as a DataFrame.

    >>> import pandas as pd
    >>> figure = plot_trials(pd.DataFrame({"run": [1, 1, 2], "vif": [1.2, 3, 2], "usable": True}))
    """
    table = table_of(table, "table", "vif")
    axes = new_chart(WIDTH, 2.4)
    rows = np.arange(1, len(table) + 1)
    vif, usable = table["vif"].to_numpy(float), table["usable"].to_numpy(bool)
    top = 1.5 * vif[usable].max(initial=1)
    axes.plot(rows[usable], vif[usable], ".", color=BLUE, label="Usable")
    if not usable.all():
        label, capped = "Not usable (at the top if off the scale)", np.fmin(vif[~usable], top)
        axes.plot(rows[~usable], capped, "x", color=RED, clip_on=False, label=label)
    for start in np.flatnonzero(np.diff(table["run"])):
        axes.axvline(start + 1.5, color=GREY, linewidth=0.6, linestyle=":")
    axes.set(ylim=(0, top), xlim=(0.5, len(table) + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return finish_chart(axes, "Estimate; dotted lines part the runs", "Variance inflation")
