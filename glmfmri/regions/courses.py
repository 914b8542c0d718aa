"""Regions' unsmoothed mean series: their fit and their time courses."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.glm import Fit, RunFit, assemble_fit, fit_run
from glmfmri.glm.checks.residuals import OnsetWindow, common_step, onset_windows
from glmfmri.glm.units import PERCENT, Scale
from glmfmri.io.regions import RegionColumns, Regions
from glmfmri.io.stamps import digest
from glmfmri.io.stream import Columns
from glmfmri.regions.subject import Measurer, SubjectRegions
from glmfmri.regions.subject_record import MeasuredRegions, definition_of
from glmfmri.runs.model import Model

_RIDGE = 0.01  # of a lag's number of events; it settles lags that regular blocks cannot tell apart


@dataclass(frozen=True, eq=False)
class RegionSeries:
    """What measures a fit's contrasts in regions, from the regions' mean series.

    Smoothing would mix a region with its neighbours, so those are the means of unsmoothed data.
    """

    regions: SubjectRegions
    model: Model
    fit: Fit

    @cached_property
    def _of_voxels(self) -> Measurer:
        return Measurer.of(self.fit, self.regions)

    def means(self, index: int, columns: Columns) -> np.ndarray:
        """A run's mean series (volumes, regions), NaN for a region that has no data in it.

        If the model smooths, the run must have been read with the regions' columns `unsmoothed`.
        """
        fitted, wanted = np.isfinite(self.fit.runs[index].mean), self.regions.columns
        members = [of_region[fitted[of_region]] for of_region in self.regions.fixed.members]
        members += [of_runs.get(index, wanted[:0]) for of_runs in self._of_voxels.chosen.values()]
        means = np.full((len(columns.values), len(members)), np.nan)
        for mean, used in zip(means.T, members, strict=True):
            if len(used) and self.model.smooth:
                series = columns.unsmoothed.take(np.searchsorted(wanted, used), axis=1)
                mean[:] = series.mean(axis=1, dtype=np.float64)
            elif len(used):
                series = columns.values.take(used, axis=1)
                mean[:] = series.mean(axis=1, dtype=np.float64) + columns.offset[used].mean()
        return means

    def measurer(self, means: Sequence[np.ndarray]) -> Measurer:
        """What averages the fit's contrasts in the regions, given each run's `means`."""
        measurer, fixed = self._of_voxels, self.regions.fixed
        if not (self.model.smooth and self.regions.names):
            return measurer
        # In the fit of the mean series, each region is one column.
        own = {name: np.array([column]) for column, name in enumerate(self.regions.names)}
        singles = RegionColumns(fixed.names, tuple(own[name] for name in fixed.names), len(own))
        chosen = {name: dict.fromkeys(runs, own[name]) for name, runs in measurer.chosen.items()}
        return replace(measurer, of_series=Measurer(self._fit(means), singles, chosen))

    def record(self, asked: Any) -> MeasuredRegions:
        """`asked` are the regions before the subject's files took the place of any patterns."""
        checksums = {str(path.absolute()): digest(path) for path in self.regions.given.files}
        definition = definition_of(Regions.of(asked))
        if self.model.smooth:
            definition += " The model was fitted to each region's mean series before smoothing."
        return MeasuredRegions(definition=definition, checksums=checksums)

    def _fit(self, means: Sequence[np.ndarray]) -> Fit:
        """The voxels' model fitted to the mean series, with a column for each region."""
        runs = []
        for run, data in zip(self.fit.runs, means, strict=True):
            kept = run.design.kept.copy()
            if run.noise is not None:  # a few series show spikes less well than all voxels do
                kept[list(run.noise.outliers)] = False
            offset = data[kept].mean(axis=0)
            values = np.where(kept[:, None], data - offset, 0).astype(np.float32)
            runs.append(fit_run(values, offset, replace(run.design, kept=kept), self.model.noise))
        scale: Scale = "percent" if self.fit.unit == PERCENT else "none"
        return assemble_fit(runs, self.fit.space, scale)

    def time_courses(self, means: Sequence[np.ndarray]) -> pd.DataFrame:
        """The mean and its standard error over events, by region, condition and lag in seconds.

        The fitted nuisance, and the other conditions' fitted responses, are taken out first. The
        condition's own overlapping responses are then told apart by a finite impulse response fit.
        """
        step, pieces = common_step(self.fit.runs), list[pd.DataFrame]()
        for run, data in zip(self.fit.runs, means, strict=True):
            named = zip(self.regions.names, data.T, strict=True)
            series = {name: mean for name, mean in named if not np.isnan(mean).all()}
            pieces += _sums(run, series, step, self.fit.unit == PERCENT) if series else []
        if not pieces:
            return pd.DataFrame()
        sums = pd.concat(pieces).groupby(["region", "condition", "lag"], sort=False).sum()
        sums = sums[sums["events"] > 0]
        events, mean = sums["events"], sums["total"] / sums["events"]
        variance = (sums["squares"] - events * mean**2).clip(lower=0) / (events - 1)
        error = np.sqrt(variance / events).where(events > 1)
        columns = {"signal": mean, "standard_error": error, "events": events}
        return pd.DataFrame(columns).reset_index()


def _sums(
    run: RunFit, series: Mapping[object, np.ndarray], step: float, in_percent: bool
) -> Iterator[pd.DataFrame]:
    """For each condition of a run, the count, sum and sum of squares of its events' signals."""
    kept, frame = run.factors.kept, run.design.frame
    data = np.column_stack([*series.values()])
    if in_percent:
        data *= 100 / data[kept].mean(axis=0)
    data = np.where(kept[:, None], data - data[kept].mean(axis=0), 0)
    matrix = frame.to_numpy()
    betas = np.linalg.lstsq(matrix[kept], data[kept])[0]
    residuals = data - matrix @ betas
    for window in onset_windows(run, step):
        in_window = frame.columns.isin(window.columns)
        signal = _each_event(residuals + matrix[:, in_window] @ betas[in_window], window)
        columns = {
            "region": np.repeat(np.array([*series], object), len(window.lags)),
            "condition": window.condition,
            "lag": np.tile(window.lags.round(4), len(series)),
            "events": np.tile(window.seen.sum(axis=0), len(series)),
            "total": signal.sum(axis=0).T.ravel(),
            "squares": np.square(signal).sum(axis=0).T.ravel(),
        }
        yield pd.DataFrame(columns)


def _each_event(series: np.ndarray, window: OnsetWindow) -> np.ndarray:
    """(events, lags, regions): the series around each onset, less the neighbouring events' part.

    With D counting the events at each lag of each volume, the response h solves DᵀD h = Dᵀy.
    """
    counts = np.zeros((len(series), len(window.lags)))
    np.add.at(counts, (window.volumes, np.arange(len(window.lags))), window.seen)
    ridge = np.diag(_RIDGE * np.maximum(counts.sum(axis=0), 1))
    response = np.linalg.solve(counts.T @ counts + ridge, counts.T @ series)
    return ((series - counts @ response)[window.volumes] + response) * window.seen[..., None]
