"""Figures of a similarity analysis."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from glmfmri.errors import InputError
from glmfmri.report.decoding_charts import subject_dots
from glmfmri.report.matrices import heat_maps
from glmfmri.report.style import finish_chart, literal
from glmfmri.table import capital

_MOST_PANELS = 12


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
    off_diagonal = {title: rdm.mask(np.eye(len(rdm), dtype=bool)) for title, rdm in rdms.items()}
    return heat_maps(off_diagonal, (2.0, 2.0), cmap="viridis")[0]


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
    axes = subject_dots(wide[keys], names)
    ceilings = tests.set_index(["region", "model"]).loc[keys]
    if (lower := ceilings["lower_ceiling"]).notna().any():
        span = ceilings["upper_ceiling"] - lower
        axes.barh(range(len(keys)), span, 0.9, left=lower, color="#d5d9e0", label="Noise ceiling")
    axes.axvline(0, color="black", linewidth=0.8)
    return finish_chart(axes, capital(measure))
