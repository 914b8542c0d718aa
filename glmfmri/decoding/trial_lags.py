"""Which patterns are one trial's, where each trial has a pattern at several lags."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.decoding import columns
from glmfmri.errors import InputError, OptionError
from glmfmri.notices import Notice

_OF_TRIAL = ("participant_id", "subject", "session", "task", "run", "onset", "trial_type")


@dataclass(frozen=True, eq=False)
class Lags:
    """The rows of a table of patterns, sorted into trials and lags.

    It is false if the patterns have no lags. Each row is then a trial, and nothing is changed.
    """

    table: pd.DataFrame
    seconds: np.ndarray
    """The lags, rising."""
    rows: np.ndarray
    """(lags, trials): positions in `table`. A trial that lacks some lag's row is not among them."""
    notices: tuple[Notice, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.seconds.size)

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Lags":
        """There are lags only if some onset of some run has rows with different values of `lag`.

        An events column of that name, such as the lag of a repetition, has one for each onset.
        """
        without = cls(table, np.empty(0), np.arange(len(table))[None])
        if not {"lag", "run", "onset"} <= set(table.columns):
            return without
        trials = table.groupby([name for name in _OF_TRIAL if name in table], dropna=False)
        if not trials["lag"].nunique().max() > 1:
            return without
        seconds, lag = np.unique(columns.numbers(table, "lag", np.arange(len(table))), False, True)
        trial = trials.ngroup().to_numpy()
        copy = table.groupby([trial, lag]).cumcount().to_numpy()  # of trials with one onset
        trial = pd.factorize(trial * len(table) + copy)[0]
        rows = np.full((len(seconds), trial.max() + 1), -1)
        rows[lag, trial] = np.arange(len(table))
        if not (is_whole := (rows >= 0).all(axis=0)).any():
            raise InputError("No trial has a pattern at every lag. Give all the same lags.")
        text = (
            f"Results that are not by lag are of each trial's mean pattern over the lags from "
            f"{seconds[0]:g} to {seconds[-1]:g} s."
        )
        notices = [Notice("mean_over_lags", text)]
        if lost := int((~is_whole).sum()):
            text = f"Left out {lost} of {rows.shape[1]} trials, which lack a pattern at some lag."
            notices.append(Notice("lags_lacking", text))
        return cls(table, seconds, rows[:, is_whole], tuple(notices))

    def trial_table(self) -> pd.DataFrame:
        """A row for each trial, with the columns that its lags agree in, and `usable` at all."""
        if not self:
            return self.table
        codes = np.array([pd.factorize(cells)[0] for _, cells in self.table.items()])[:, self.rows]
        trials = self.table.iloc[self.rows[0], (codes == codes[:, :1]).all(axis=(1, 2))]
        return trials.assign(usable=columns.usable_rows(self.table)[self.rows].all(axis=0))

    def chosen_trials(self, choice: Any, option: str) -> np.ndarray:
        """For each trial, whether the `choice` of patterns that an option makes has it."""
        chosen = columns.chosen_rows(self.table, choice, option)[self.rows]
        if (chosen != chosen[0]).any():
            raise OptionError(
                f"{option} chooses some lags of a trial and not others. Choose whole trials: the "
                "result's across_lags trains on each lag and tests on each."
            )
        return chosen[0]

    def mean(self, data: np.ndarray) -> np.ndarray:
        """(trials, voxels): each trial's mean pattern, from the `data` of all the table's rows."""
        return np.array([data[rows].mean(axis=0) for rows in self.rows.T]) if self else data
