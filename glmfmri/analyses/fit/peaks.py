"""The series at each contrast's peak, which a report draws beside the model's fit."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.glm import Fit
from glmfmri.glm.checks.residuals import around_onsets, split_series
from glmfmri.glm.expressions import Weights
from glmfmri.results.outputs import Json, Tsv


def peak_outputs(
    fit: Fit, weights: Weights, voxel: int, series: dict[int, np.ndarray], sidecar: dict[str, Any]
) -> Iterator[Tsv | Json]:
    """The tables of one peak. `series` has the voxel's data (volumes,), by the index of the run."""
    splits, tables = [], []
    for index, data in series.items():
        splits.append(split_series(fit.runs[index], voxel, data))
        parts, residuals = splits[-1]
        fitted = parts.to_numpy().sum(axis=1)
        columns = {"time": parts.index, "measured": fitted + residuals, "fitted": fitted}
        tables.append(pd.DataFrame({"run": index + 1} | columns))
    yield Tsv("desc-peak_timeseries", pd.concat(tables, ignore_index=True), name="")
    yield Json("desc-peak_timeseries", sidecar, name="")
    response = around_onsets([fit.runs[index] for index in series], splits, weights)
    if len(response):
        yield Tsv("desc-peak_response", response, name="")
