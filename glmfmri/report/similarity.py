"""Figures of a similarity analysis."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from glmfmri.errors import InputError
from glmfmri.report.decoding_charts import subject_dots
from glmfmri.report.style import (
    colour_bar,
    label_axes,
    legend_above,
    literal,
    new_figure,
    place,
    room_for,
    thinned,
)

_MOST_LABELS, _MOST_PANELS, _PER_ROW, _SIDE = 16, 12, 3, 2.0


def plot_rdms(rdms: Any) -> Figure:
    """Matrices of distances between the same conditions, each with its own scale.

    `rdms` is a dict of tables by title, or a result of `rsa` or `rsa_group`, whose first 12 regions
    are drawn.

    >>> import pandas as pd
    >>> conditions = ["face", "house"]
    >>> figure = plot_rdms({"ffa": pd.DataFrame([[0, 1], [1, 0]], conditions, conditions)})
    """
    if not isinstance(rdms, Mapping):
        rdms = dict(islice(getattr(rdms, "rdms", {}).items(), _MOST_PANELS))
    if not rdms or not all(isinstance(rdm_table, pd.DataFrame) for rdm_table in rdms.values()):
        raise InputError("Give a result of rsa, or a dict with a DataFrame of distances by title.")
    shown, names = thinned(next(iter(rdms.values())).index, _MOST_LABELS, 18)
    room, rows = room_for(names) + 0.15, -(-len(rdms) // _PER_ROW)
    width, height = _SIDE + 0.85, _SIDE + room + 0.35
    figure = new_figure(room + width * min(len(rdms), _PER_ROW), height * rows)
    for number, (title, rdm) in enumerate(rdms.items()):
        row, column = divmod(number, _PER_ROW)
        left, bottom = room + column * width, room + (rows - 1 - row) * height
        axes = place(figure, left, bottom, _SIDE, _SIDE)
        values = np.where(np.eye(len(rdm)), np.nan, rdm.to_numpy(float))
        image = axes.imshow(values, "viridis", interpolation="nearest")
        axes.set_xticks(shown, names, rotation=90)
        axes.set_yticks(shown, names if column == 0 else [""] * len(names))
        label_axes(axes, title=literal(title))
        colour_bar(image, place(figure, left + _SIDE + 0.08, bottom, 0.1, _SIDE))
    return figure


def plot_model_scores(
    scores: pd.DataFrame,
    tests: pd.DataFrame,
    regions: Sequence[str],
    models: Sequence[str],
    measure: str,
) -> Figure:
    """Draw subjects' scores for each of the named `regions` and `models`, with the noise ceiling.

    `scores` and `tests` are those tables of a `GroupRsa`, and `measure` labels the axis.

    >>> import pandas as pd
    >>> where = {"region": "ffa", "model": "animacy"}
    >>> scores = pd.DataFrame({"participant_id": [*"abc"], "score": [0.2, 0.4, 0.3], **where})
    >>> tests = pd.DataFrame({"lower_ceiling": [0.4], "upper_ceiling": [0.6], **where})
    >>> figure = plot_model_scores(scores, tests, ["ffa"], ["animacy"], "correlation")
    """
    keys = [(region, model) for region in regions for model in models]
    names = [f"{literal(region, 22)}: {literal(model, 18)}" for region, model in keys]
    wide = scores.pivot(index="participant_id", columns=["region", "model"], values="score")
    figure, axes = subject_dots(wide[keys], names)
    ceilings = tests.set_index(["region", "model"]).loc[keys]
    if (lower := ceilings["lower_ceiling"]).notna().any():
        span = ceilings["upper_ceiling"] - lower
        axes.barh(range(len(keys)), span, 0.9, left=lower, color="#d5d9e0", label="Noise ceiling")
    axes.axvline(0, color="black", linewidth=0.8)
    label_axes(axes, measure[0].upper() + measure[1:], "")
    legend_above(axes)
    return figure
