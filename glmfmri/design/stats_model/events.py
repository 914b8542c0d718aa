"""The event variables of one run, each of which may have onsets and durations of its own."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.events import KIND, Events, clean_events, onsets_of, untimed_notice
from glmfmri.design.options import DesignOptions
from glmfmri.design.rows import rows_of_run
from glmfmri.design.stats_model.instructions import Instruction
from glmfmri.design.stats_model.transformations import apply_instruction
from glmfmri.design.stats_model.variables import numbers_of, with_columns, with_variables
from glmfmri.errors import DesignError, listing

_TIMES = ("onset", "duration")


class EventVariables:
    """`table` has a column for each variable, and the run's rows in order of onset."""

    def __init__(
        self, events: pd.DataFrame | None, options: DesignOptions, notices: list[str]
    ) -> None:
        self.given = pd.DataFrame() if events is None else events
        if events is not None and not events.empty:
            events = rows_of_run(events, options, notices)
            if (untimed := np.isnan(onsets := onsets_of(events))).any():
                notices.append(untimed_notice(events, untimed))
            self.given = events.iloc[np.argsort(onsets, kind="stable")[: (~untimed).sum()]]
        chosen_already = {"select_events": None, "ignore_columns": (), "missing_values": ()}
        self.options, self.notices = options.model_copy(update=chosen_already), notices
        self.table = self.given.copy()
        self.table.attrs["is_events"] = True
        self._assigned: dict[str, dict[str, np.ndarray]] = {}
        """The onsets or durations, one for each row, that Assign has given a variable."""

    def apply(self, step: Instruction) -> list[str]:
        """Transform the table, and give the variables that were written."""
        if step.name == "Assign":
            return self._assign(step)
        table, sources = apply_instruction(self.table, step, self.notices)
        self._assigned |= {new: self._shared_times(old, step) for new, old in sources.items()}
        self.table = table
        return list(sources)

    def rows_of(self, name: str) -> pd.DataFrame:
        """The onset, duration and amplitude of the variable's events, indexed by their position."""
        table = with_variables(self.table, [name])[0]
        rows = pd.DataFrame({"amplitude": np.nan_to_num(numbers_of(table, name))})
        if not rows["amplitude"].any():
            return rows.iloc[:0]
        rows = rows.assign(**{key: self._cells(name, key) for key in _TIMES})
        return rows[rows["amplitude"] != 0]

    def events(self, rows: Mapping[str, pd.DataFrame]) -> Events:
        """The checked events of these conditions, each as `rows_of` gives it."""
        both = pd.concat(rows)
        table = both[list(_TIMES)].assign(trial_type=both.index.get_level_values(0))
        table.index = self.given.index[both.index.get_level_values(1)]
        table.attrs = self.given.attrs
        events = clean_events(table, self.options, [])
        return replace(events, amplitudes=both["amplitude"].to_numpy())

    def _own_times(self, name: str) -> dict[str, np.ndarray]:
        """A level that was never factored has the times of its column."""
        if name in self.table:
            return self._assigned.get(name, {})
        owners = [column for column in self.table if name.startswith(f"{column}.")]
        return self._assigned.get(owners[-1], {}) if owners else {}

    def _shared_times(self, names: list[str], step: Instruction) -> dict[str, np.ndarray]:
        first, *others = [self._own_times(name) for name in names] or [{}]
        for times in others:
            if not pd.DataFrame(times).equals(pd.DataFrame(first)):
                raise DesignError(
                    f"{step.name} joins {listing(names)}, to which Assign gave different onsets or "
                    f"durations. Put Assign after {step.name}."
                )
        return first

    def _cells(self, name: str, attribute: str) -> np.ndarray:
        """A variable's values, onsets or durations, one for each row."""
        if attribute == "value":
            return with_variables(self.table, [name])[0][name].to_numpy()
        if attribute in (times := self._own_times(name)):
            return times[attribute]
        return self.given.iloc[:, cells.require_column(self.given, KIND, attribute)].to_numpy()

    def _assign(self, step: Instruction) -> list[str]:
        """Copy the inputs' values or times onto the targets, and return the names made."""
        inputs, targets = (with_variables(self.table, n)[1] for n in (step.input, step.target))
        if len(inputs) not in (1, len(targets)):
            raise DesignError(
                f"Assign has the inputs {listing(inputs)} and the targets {listing(targets)}. Give "
                "one Input, or one for each Target."
            )
        made, assigned = {}, {}
        for k, (target, output) in enumerate(zip(targets, step.outputs_of(targets), strict=True)):
            new = self._paired(inputs[k % len(inputs)], step.input_attr, target)
            made[output], assigned[output] = self._cells(target, "value"), self._own_times(target)
            if step.target_attr == "value":
                made[output] = new
            else:
                assigned[output] = assigned[output] | {step.target_attr: new}
            if step.target_attr == "onset":
                made[output] = self._timed_only(made[output], new)
        self.table = with_columns(self.table, made)
        self._assigned |= assigned
        return list(made)

    def _paired(self, name: str, attribute: str, target: str) -> np.ndarray:
        """Events pair by row. Two variables that share no row and are as long pair in order."""
        present = cells.labels(self._cells(name, "value")) != ""
        wanted = cells.labels(self._cells(target, "value")) != ""
        values, paired = self._cells(name, attribute), np.full(len(present), np.nan, object)
        if not (present & wanted).any() and present.sum() == wanted.sum():
            paired[wanted] = values[present]
        else:
            paired[present & wanted] = values[present & wanted]
        return paired

    def _timed_only(self, values: np.ndarray, onsets: np.ndarray) -> np.ndarray:
        onsets = onsets_of(with_columns(self.given[[]], {"onset": onsets}))
        if (lost := np.isnan(onsets) & ~np.isin(cells.labels(values), ("", "0"))).any():
            self.notices.append(untimed_notice(self.given, lost))
        return np.where(np.isnan(onsets), np.nan, values)
