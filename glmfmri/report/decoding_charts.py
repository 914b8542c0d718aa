"""Figures of a decoding, from the tables of a `DecodingResult` or of its folder."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from glmfmri.errors import InputError
from glmfmri.report.given import loaded, table_of
from glmfmri.report.matrices import heat_maps
from glmfmri.report.style import (
    BLUE,
    FONT,
    RED,
    finish_chart,
    label_axes,
    literal,
    new_chart,
    room_for,
    thinned,
)
from glmfmri.table import capital

_MOST_NUMBERED = 16
_MEASURES = {"balanced_accuracy": "Balanced accuracy", "correlation": "Correlation", "auc": "AUC"}


def plot_confusion(confusion: Any) -> Figure:
    """Draw counts of predictions, with true classes down the rows, coloured by share of the row.

    `confusion` is a result of `decode`, or its table of that name.

    >>> import pandas as pd
    >>> classes = ["face", "house"]
    >>> figure = plot_confusion(pd.DataFrame([[9, 1], [3, 7]], classes, classes))
    """
    confusion = table_of(loaded(confusion), "confusion")
    counts, side = confusion.to_numpy(float), min(1.5 + 0.22 * len(confusion), 6.0)
    shares = confusion / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    label = "Share of the true class"
    figure, (axes,) = heat_maps({"": shares}, (side, side), label, cmap="Blues", clim=(0, 1))
    for (row, column), count in np.ndenumerate(counts) if len(counts) <= _MOST_NUMBERED else ():
        colour = "white" if shares.iloc[row, column] > 0.55 else "black"
        axes.text(column, row, f"{count:.0f}", ha="center", va="center", size=FONT - 1, c=colour)
    label_axes(axes, "Predicted", "True")
    return figure


def plot_folds(folds: Any, chance: float | None = None, measure: str | None = None) -> Figure:
    """Draw each fold's score against its `chance`.

    `folds` is a result of `decode`, which knows its chance level, or its table of that name.
    `measure` is "balanced_accuracy", "auc" or "correlation"; by default the one that is tested.

    >>> import pandas as pd
    >>> figure = plot_folds(pd.DataFrame({"fold": [1, 2], "balanced_accuracy": [0.7, 0.8]}), 0.5)
    """
    if hasattr(folds := loaded(folds), "balanced_chance"):
        measure = measure or folds.scores.get("measure")
        if chance is None:
            chance = 0.5 if measure == "auc" else folds.balanced_chance or 0.0
    folds = table_of(folds, "folds")
    if chance is None:
        raise InputError("A table of folds does not know what chance is. Give it as `chance`.")
    is_classes = "balanced_accuracy" in folds
    measure = measure or ("balanced_accuracy" if is_classes else "correlation")
    if measure not in _MEASURES or measure not in folds:
        raise InputError(f"These folds have no score {measure!r}. Leave out measure.")
    scores = folds[measure].to_numpy(float)
    shown, names = thinned(list(folds["fold"]), 24, 16)
    is_long = sum(len(name) + 1 for name in names) > 45
    bottom = room_for(names) + 0.3 if is_long else 0.5
    axes = new_chart(4.9, bottom + 2.3, 0.7, bottom)
    axes.vlines(range(len(scores)), chance, scores, color=BLUE, linewidth=0.8)
    axes.plot(scores, "o", color=BLUE, markersize=5, clip_on=False, label="Held out")
    axes.axhline(chance, color="black", linewidth=0.8, linestyle="--", label=f"Chance {chance:.3g}")
    axes.set(ylim=(0 if is_classes else -1, 1.03), xlim=(-0.5, len(scores) - 0.5))
    axes.set_xticks(shown, names, rotation=90 if is_long else 0)
    return finish_chart(axes, "Fold", _MEASURES[measure])


def plot_predictions(predictions: Any, target: str = "value") -> Figure:
    """Draw a dot for each held-out pattern, at its true and its predicted value of a quantity.

    `predictions` is a result of `decode`, or its `table`. The name `target` labels a table's axes.

    >>> import pandas as pd
    >>> figure = plot_predictions(pd.DataFrame({"true": [1, 2, 3], "predicted": [1.5, 1.8, 2.6]}))
    """
    table = predictions = loaded(predictions)
    if getattr(predictions, "classes", None) == ():
        table, target = predictions.table, predictions.scores["target"]
    numeric = table.select_dtypes("number") if isinstance(table, pd.DataFrame) else ()
    if not {"true", "predicted"}.issubset(numeric):
        raise InputError(
            "Give a decoding of a quantity, or its table. Classes have plot_confusion."
        )
    axes = new_chart(3.9, 3.8)
    axes.plot(table["true"], table["predicted"], "o", color=BLUE, markersize=4, alpha=0.6, mew=0)
    ends = np.percentile(table[["true", "predicted"]], [0, 100])
    axes.plot(ends, ends, color="black", linewidth=0.8, linestyle="--", label="Exact")
    return finish_chart(axes, f"True {literal(target)}", f"Predicted {literal(target)}")


def subject_dots(scores: pd.DataFrame, names: list[str]) -> Axes:
    """A line for each column of `scores`, with a dot for each subject and a bar for their mean."""
    left = room_for(names) + 0.3
    axes = new_chart(left + 4.2, 1.15 + 0.24 * len(names), left)
    rows = np.arange(len(names))
    jitter = np.linspace(-0.2, 0.2, len(scores))[:, None]
    dots = scores.to_numpy(float).ravel(), (rows + jitter).ravel()
    axes.plot(*dots, "o", color=BLUE, markersize=3, alpha=0.6, markeredgewidth=0, label="Subjects")
    axes.vlines(scores.mean(), rows - 0.35, rows + 0.35, color=RED, label="Mean")
    axes.set_yticks(rows, names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    return axes


def plot_subjects(scores: pd.DataFrame, chance: float, measure: str) -> Figure:
    """Draw a dot for each subject in each region, with their mean and a line at `chance`.

    `scores` has a row for each subject and a column for each region. `measure` labels the axis.

    >>> import pandas as pd
    >>> figure = plot_subjects(pd.DataFrame({"ffa": [0.7, 0.8, 0.6]}), 0.5, "accuracy")
    """
    axes = subject_dots(scores, [literal(name, 26) for name in scores.columns])
    axes.axvline(chance, color="black", linewidth=0.8, linestyle="--", label=f"Chance {chance:.3g}")
    return finish_chart(axes, literal(capital(measure)))


def plot_null(
    null: Any,
    observed: float | None = None,
    measure: str = "Balanced accuracy",
) -> Figure:
    """Draw a histogram of the scores with shuffled labels, and the score with the true ones.

    `null` is a result of `decode` with permutations. Or it is the shuffled scores, and `observed`
    is the true one. `measure` labels the axis.

    >>> figure = plot_null([0.45, 0.5, 0.5, 0.55], observed=0.8)
    """
    if hasattr(null := loaded(null), "statistic"):
        measure = measure if null.classes else "Correlation"
        measure = _MEASURES.get(null.scores.get("measure"), measure)
        observed, null = null.statistic, null.null
    if observed is None or not np.size(null):
        raise InputError("Give a result of decode(permutations=...), or its null and its score.")
    scores = np.asarray(null, float)
    values = np.unique(scores.round(9))
    # Accuracies lie on a lattice, and bins that ignored it would show false gaps.
    step = max(np.diff(values).min() if len(values) > 1 else 0.01, 1e-4)
    width = step * max(1, np.ceil(np.ptp(values) / 30 / step))
    edges = np.arange(values[0] - step / 2, values[-1] + width + step / 2, width)
    axes = new_chart(4.9, 2.8, left=0.7)
    counts = np.histogram(scores, edges)[0]
    axes.stairs(counts, edges, fill=True, color="#b6bcc6", label="Shuffled labels")
    axes.axvline(observed, color=RED, label=f"True labels {observed:.3f}")
    return finish_chart(axes, literal(measure), "Permutations")
