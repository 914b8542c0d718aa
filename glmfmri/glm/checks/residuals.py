"""What a fit leaves and what it explains, from a few voxels' series."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmfmri.glm.checks.scan import has_onsets
from glmfmri.glm.expressions import Weights
from glmfmri.glm.noise.gls import voxels_by_model
from glmfmri.glm.noise.spectral import SpikedBasis, make_bands
from glmfmri.glm.response.amplitudes import AdaptedRunFit
from glmfmri.glm.response.whitened import WhitenedRun
from glmfmri.glm.run_fit import RunFit
from glmfmri.parallel import serial_blas

_SPECTRUM_VOXELS = 512
_BEFORE_ONSET, _AFTER_END = 4.0, 20.0  # seconds


def residual_spectrum(run: RunFit, values: np.ndarray) -> pd.DataFrame:
    """Power by frequency band before and after whitening, from `values` (volumes, all voxels).

    Each band's power is divided by the degrees of freedom that the design leaves in it.
    """
    tested = np.flatnonzero(run.tested)
    voxels = tested[:: 1 + (len(tested) - 1) // _SPECTRUM_VOXELS]
    kept = run.factors.kept[:, None]
    series = np.where(kept, values.take(voxels, axis=1), 0).astype(float)
    with serial_blas():
        series, basis = run.factors.modes.transform(series), SpikedBasis.of(run.factors)
        bands = make_bands(basis, run.design.tr)
        before = after = _power(series, basis.matrix)
        if run.noise is not None:
            whitening = run.noise.family.whitening
            after = np.zeros_like(before)
            for model, members in voxels_by_model(run.noise.model[voxels]):
                white = series[:, members] / np.sqrt(whitening.spectra[model, :, None])
                after += _power(white, whitening.whitened_basis(model))
    free = bands.membership * before[:, 1]
    table = {"frequency": free @ bands.frequencies / free.sum(axis=1)}
    for name, sums in (("before", before), ("after", after)):
        power, dof = (bands.membership @ sums).T
        table[name] = power / np.where(dof > 0.1 * len(voxels), dof, np.nan)
    return pd.DataFrame(table)


def _power(series: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """(frequencies, 2): the power of unit-variance residuals and its expectation if white."""
    power = np.square(series - basis @ (basis.T @ series))
    free = np.maximum(1 - np.einsum("fr,fr->f", basis, basis), 1e-9)
    power = power @ (free.sum() / np.maximum(power.sum(axis=0), 1e-300))
    return np.column_stack([power, free * series.shape[1]])


def split_series(run: RunFit, voxel: int, data: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """Each task column's part of one voxel's fit, and the residuals, in the units of effects.

    A saved fit lacks the estimates of confounds and drift, so `data` (volumes,) must give them.
    """
    factors, first = run.factors, run.factors.nuisance_rank
    betas = factors.to_betas[:, first:] @ run.task_coordinates[:, voxel]
    gain = np.broadcast_to(run.gain, run.mean.shape)[voxel]
    frame = run.frame_of(voxel) if isinstance(run, AdaptedRunFit) else run.design.frame
    left = np.where(factors.kept, data - run.mean[voxel] - frame.to_numpy() @ betas, 0)
    whitened = WhitenedRun(run, 0 if run.noise is None else int(run.noise.model[voxel]))
    residuals = left - factors.basis[:, :first] @ whitened.nuisance_coordinates(left)
    parts = (frame * betas * gain).loc[:, run.is_task]
    return parts, np.where(factors.kept, residuals * gain, np.nan)


class OnsetWindow(NamedTuple):
    """The volumes around one condition's events in a run."""

    condition: str
    columns: list[str]
    """The condition's own in the design, with its modulators'."""
    lags: np.ndarray
    volumes: np.ndarray
    """(events, lags): the index of the nearest volume."""
    seen: np.ndarray
    """(events, lags): whether that volume is near enough, and was fitted."""


def common_step(runs: Sequence[RunFit]) -> float:
    """Seconds between lags: the longest of the runs' usual intervals between volumes."""
    return max(run.design.tr for run in runs)


def onset_windows(run: RunFit, step: float) -> Iterator[OnsetWindow]:
    """For each condition, the volumes nearest to lags of `step` seconds around its onsets."""
    design, times = run.design, run.design.frame_times
    if not has_onsets(design):
        return
    for condition, events in design.events.groupby("trial_type", sort=False):
        of_condition = [
            name
            for term, names in design.terms.items()
            if term == condition or _modulates(term, str(condition), design.events)
            for name in names
        ]
        reach = events["duration"].median() + _AFTER_END
        lags = step * np.arange(-np.ceil(_BEFORE_ONSET / step), np.ceil(reach / step) + 1)
        wanted = events["onset"].to_numpy()[:, None] + lags
        volumes = np.rint(np.interp(wanted, times, np.arange(len(times)))).astype(int)
        seen = (np.abs(times[volumes] - wanted) <= 0.501 * step) & run.factors.kept[volumes]
        if of_condition:
            yield OnsetWindow(str(condition), of_condition, lags, volumes, seen)


def around_onsets(
    runs: Sequence[RunFit], splits: Sequence[tuple[pd.DataFrame, np.ndarray]], weights: Weights
) -> pd.DataFrame:
    """Means by condition and lag, for the conditions whose columns the contrast names."""
    step, pieces = common_step(runs), []
    for run, (parts, residuals) in zip(runs, splits, strict=True):
        for condition, of_condition, lags, volumes, seen in onset_windows(run, step):
            if not set(of_condition) & set(weights.columns):
                continue
            fitted = parts[of_condition].to_numpy().sum(axis=1)[volumes[seen]]
            piece = {"condition": condition, "lag": np.broadcast_to(lags, seen.shape)[seen]}
            piece |= {"measured": fitted + residuals[volumes[seen]], "fitted": fitted}
            pieces.append(pd.DataFrame(piece))
    if not pieces:
        return pd.DataFrame()
    grouped = pd.concat(pieces).round({"lag": 4}).groupby(["condition", "lag"])
    table = grouped.mean()
    table["standard_error"], table["events"] = grouped["measured"].sem(), grouped.size()
    return table.reset_index()


def _modulates(term: str, condition: str, events: pd.DataFrame) -> bool:
    return term.startswith(f"{condition}:") and not (events["trial_type"] == term).any()
