"""A run's design with a column for each trial, built without regard to the trials' labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from glmfmri.design import cells
from glmfmri.design.convolution import convolve_events
from glmfmri.design.matrix import MAX_COLUMNS, Design
from glmfmri.design.misfit import stimuli_of
from glmfmri.design.responses import Response
from glmfmri.design.stimuli import with_response
from glmfmri.errors import DesignError
from glmfmri.notices import Notice

_DURATION_P = 0.01


@dataclass(frozen=True, eq=False, repr=False)
class TrialDesign:
    """The responses to estimate in one run, and everything else in its model."""

    table: pd.DataFrame
    """A row for each column of `responses`, by onset."""
    responses: np.ndarray
    """(volumes, estimates)."""
    energy: np.ndarray
    """Each response's sum of squares, had the scan seen all of it."""
    nuisance: np.ndarray
    """(volumes, columns): conditions that are not trials, confounds, drift, then the constant."""
    kept: np.ndarray
    tr: float
    times: np.ndarray | None = None
    """Of the volumes, in seconds. None stands for even spacing."""


@dataclass(frozen=True, eq=False, repr=False)
class RunTrials:
    """One run's events, and the designs that are made from them."""

    design: Design
    """It gives the timing, the response, the confounds and the drift. Its task is not used."""
    events: pd.DataFrame
    is_trial: np.ndarray

    def trial_design(self, by_condition: bool = False) -> TrialDesign:
        """A column for each trial, or for each condition among the trials."""
        design, events = self.design, self.events
        trials, others = events[self.is_trial].reset_index(drop=True), events[~self.is_trial]
        if len(trials) > MAX_COLUMNS:
            raise DesignError(
                f"A run has {len(trials):,} trials, and the limit is {MAX_COLUMNS:,}. Use the "
                "option trials to name the conditions that need estimates."
            )
        times, tr, kernel = design.frame_times, design.tr, design.response.kernels[""]

        def convolved(rows: pd.DataFrame, at: np.ndarray, summed: bool) -> np.ndarray:
            weights = _membership(rows) if summed and len(rows) else None
            return convolve_events(rows["onset"], rows["duration"], at, kernel, weights)

        start = events["onset"].min() + kernel.support[0]
        stop = (events["onset"] + events["duration"]).max() + kernel.support[1]
        uncut = times[0] + tr * np.arange((start - times[0]) // tr, (stop - times[0]) / tr + 1)
        names = [*design.confound_columns, *design.drift_columns, design.constant_column]
        return TrialDesign(
            table=_by_condition(trials) if by_condition else trials,
            responses=convolved(trials, times, by_condition),
            energy=np.square(convolved(trials, uncut, by_condition)).sum(axis=0),
            nuisance=np.column_stack([convolved(others, times, True), design.frame[names]]),
            kept=design.kept,
            tr=tr,
            times=times,
        )

    def lag_design(self, lags: Sequence[float], by_condition: bool = False) -> TrialDesign:
        """A column of weights on the volumes for each trial, or condition, at each of `lags`.

        No response is assumed, so the only nuisance columns are the confounds and the drift.
        """
        table = self.events[self.is_trial].reset_index(drop=True)
        fixed = RunTrials(self.design, table, np.ones(len(table), bool)).trial_design(True)
        weights = _sampling(np.add.outer(table["onset"].to_numpy(), lags), fixed)
        if by_condition:
            weights[:, (weights.sum(axis=0) == 0).any(axis=1)] = 0  # the same trials at every lag
            sums = np.einsum("vtl,tc->vcl", weights, _membership(table))
            table, weights = fixed.table, sums / np.maximum(sums.sum(axis=0), 1)
        taken, own = set(table.columns), [name for name in table if name.casefold() == "lag"]
        table = table.rename(columns={name: cells.claim(f"original_{name}", taken) for name in own})
        table = table.merge(pd.DataFrame({"lag": lags}), how="cross")
        weights = weights.reshape(len(weights), -1)
        # A sample has the variance Σw², as an estimate has 1 / energy.
        energy = 1 / np.maximum(np.square(weights).sum(axis=0), 1e-9)
        return replace(fixed, table=table, responses=weights, energy=energy)

    def label_blind(self) -> Design:
        """The design with all trials as one condition. The other conditions keep a column each."""
        design = self.design
        fixed = design.frame.drop(columns=list(design.task_columns))
        codes = pd.factorize(self.events["trial_type"].where(~self.is_trial))[0] + 1  # trials: 0
        taken = set(fixed.columns)
        names = [cells.claim(f"condition_{code}", taken) for code in range(codes.max() + 1)]
        events = self.events[["onset", "duration"]].assign(trial_type=np.array(names)[codes])
        stimuli = dict(sorted(stimuli_of(events).items()))
        blind = replace(
            design,
            frame=fixed.reindex(columns=[*stimuli, *fixed.columns]),
            terms={name: (name,) for name in stimuli},
            stimuli=stimuli,
            absent=(),
            events=events,
            notices=(),
        )
        return with_response(blind, design.response)

    def without(self, volumes: np.ndarray) -> "RunTrials":
        """The same with these volumes, by index, left out of the fit."""
        kept = self.design.kept.copy()
        kept[volumes] = False
        return replace(self, design=replace(self.design, kept=kept))

    def with_response(self, response: Response) -> "RunTrials":
        """The same with another response of one curve."""
        return replace(self, design=replace(self.design, response=response))

    def with_confounds(self, columns: np.ndarray) -> "RunTrials":
        """The same with more confounds, (volumes, columns)."""
        design, taken = self.design, set(self.design.frame.columns)
        names = [cells.claim(f"component_{k + 1}", taken) for k in range(columns.shape[1])]
        frame = pd.concat([design.frame, pd.DataFrame(columns, design.frame.index, names)], axis=1)
        confounds = (*design.confound_columns, *names)
        return replace(self, design=replace(design, frame=frame, confound_columns=confounds))


def _sampling(at: np.ndarray, design: TrialDesign) -> np.ndarray:
    """(volumes, *shape of `at`): weights that interpolate between kept volumes, at these times.

    They are all 0 for a time that lies outside the run, or over a TR from any kept volume.
    """
    times, kept = np.asarray(design.times), design.kept
    weights = np.zeros((len(times), *at.shape))
    weights[kept] = [np.interp(at, times[kept], unit) for unit in np.eye(kept.sum())]
    is_near = np.abs(np.subtract.outer(times[kept], at)).min(axis=0) <= 1.001 * design.tr
    is_inside = (at >= times[0] - design.tr / 2) & (at <= times[-1] + design.tr / 2)
    return weights * (is_near & is_inside)


def _membership(events: pd.DataFrame) -> np.ndarray:
    """(events, conditions) of 0 and 1, with conditions in order of first appearance."""
    codes, names = pd.factorize(events["trial_type"])
    return (codes[:, None] == np.arange(len(names))).astype(float)


def _by_condition(trials: pd.DataFrame) -> pd.DataFrame:
    """The first onset, the mean duration, the count, and any value that all trials share."""
    groups = trials.groupby("trial_type", sort=False)
    table = groups.first().where(groups.nunique(dropna=False) == 1)
    table["onset"], table["duration"] = groups["onset"].min(), groups["duration"].mean()
    table = table.reset_index()[trials.columns]
    table[cells.claim("n_trials", set(table.columns))] = groups.size().to_numpy()
    return table


def trial_notices(tables: Sequence[pd.DataFrame]) -> list[Notice]:
    """What in the runs' trials could mislead a decoder."""
    notices = []
    if together := sum(table.duplicated("onset", keep=False).sum() for table in tables):
        text = (
            f"{together} trials start at the same time as another, so their estimates are mixed. "
            "If some are not trials, name those that are with the option trials."
        )
        notices.append(Notice("simultaneous_trials", text, "warning"))
    if _duration_predicts_class(pd.concat([t[["duration", "trial_type"]] for t in tables])):
        text = (
            "Duration alone predicts trial_type. The size and the noise of an estimate depend on "
            "its duration, so a decoder can succeed with no difference in pattern. Compare classes "
            "of like duration, or check whether they still decode with one duration for all."
        )
        notices.append(Notice("duration_predicts_class", text, "warning"))
    return notices


def _duration_predicts_class(trials: pd.DataFrame) -> bool:
    """Kruskal and Wallis's test, or classes that differ with no spread within them."""
    ranks, labels = trials["duration"].round(3).rank(), trials["trial_type"].to_numpy()
    classes = len(set(labels))
    if ranks.nunique() < 2 or not 1 < classes < len(ranks):
        return False
    explained = ranks.groupby(labels).transform("mean").var() / ranks.var()
    p = chdtrc(classes - 1, (len(ranks) - 1) * explained)
    return bool(p < _DURATION_P or explained > 0.999)
