"""One run's design from the variables of a BIDS Stats Model.

A variable has a value for each event or for each volume. Convolve turns the first kind into the
second, exactly, and so does X for an event variable that was never convolved.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.checks import check_events
from glmfmri.design.columns import design_from_columns
from glmfmri.design.confounds import may_be_lacking
from glmfmri.design.events import KIND, Events, clean_events, onsets_of, untimed_notice, within_run
from glmfmri.design.group.formula import parse_formula
from glmfmri.design.kernels import Bin
from glmfmri.design.matrix import Design
from glmfmri.design.options import DesignOptions
from glmfmri.design.responses import Response, get_response
from glmfmri.design.rows import rows_of_run
from glmfmri.design.stats_model.instructions import Instruction
from glmfmri.design.stats_model.transformations import apply_instruction, is_test, outputs_of
from glmfmri.design.stats_model.variables import (
    INTERCEPT,
    design_columns,
    look_up,
    numbers_of,
    unknown_variable,
    with_columns,
    with_variables,
)
from glmfmri.design.task import task_columns
from glmfmri.design.timing import Timing, kept_volumes
from glmfmri.errors import DesignError, InputError, listing
from glmfmri.notices import Notice

CONSTANT = "constant"
MAX_DELAYS = 1000


def response_of(step: Instruction, tr: float) -> Response:
    """FIR delays count volumes, as in pybids and nilearn."""
    if (step.hrf.lower() == "fir") != bool(step.fir_delays):
        raise DesignError("Give the model 'fir' and its FirDelays together.")
    if not step.fir_delays:
        return get_response(step.hrf, tr)
    if len(step.fir_delays) > MAX_DELAYS:
        raise DesignError(f"There may be up to {MAX_DELAYS} FirDelays.")
    return Response("fir", {f"_delay_{k}": Bin(k * tr, (k + 1) * tr) for k in step.fir_delays})


def _timed_rows(events: pd.DataFrame, options: DesignOptions, notices: list[str]) -> pd.DataFrame:
    if events.empty:
        return events
    events = rows_of_run(events, options, notices)
    if (untimed := np.isnan(onsets_of(events))).any():
        notices.append(untimed_notice(events, untimed))
    return events.iloc[~untimed]


class RunVariables:
    """`apply` each instruction in turn, and then ask for the `design`."""

    def __init__(
        self,
        events: pd.DataFrame | None,
        confounds: pd.DataFrame | None,
        frame_times: np.ndarray,
        censor: np.ndarray | None,
        options: DesignOptions,
    ) -> None:
        self.timing, self.censor = Timing.checked(frame_times), censor
        volumes = len(frame_times)
        self.notices = [
            notice
            for table in (events, confounds)
            if table is not None
            for notice in table.attrs.get("notices", ())
        ]
        self.given = pd.DataFrame()
        if events is not None:
            self.given = _timed_rows(events, options, self.notices)
        chosen_already = {"select_events": None, "ignore_columns": (), "missing_values": ()}
        self.options = options.model_copy(update=chosen_already)
        self.sparse = self.given.copy()
        self.sparse.attrs["is_events"] = True
        self.dense = pd.DataFrame(index=range(volumes)) if confounds is None else confounds
        if len(self.dense) != volumes:
            raise InputError(
                f"{cells.source(self.dense, 'confounds')} has {len(self.dense)} rows, but the run "
                f"has {volumes} volumes. Give this run's confounds."
            )
        self.bases: dict[str, tuple[str, ...]] = {}
        """The columns of each variable that comes from events."""
        self.origins: dict[str, pd.Series] = {}
        """The amplitudes of the events behind each variable that was convolved."""
        self.response: Response | None = None

    def apply(self, step: Instruction) -> None:
        tests = [name for name in step.input if is_test(name, step, self.sparse)]
        sparse, dense = self._find([name for name in step.input if name not in tests])
        if dense and (sparse or step.name == "Convolve"):
            raise DesignError(
                f"{step.name} of {listing(step.input)} is not supported: {dense[0]!r} has a value "
                "for each volume, as a confound or through an earlier Convolve, and not for each "
                "event."
            )
        if step.name == "Convolve":
            self.response = response_of(step, self.timing.tr)
            self._sample(sparse, outputs_of(step, sparse), self.response)
        elif dense:
            self._apply_to_volumes(step, dense)
        elif sparse or tests:
            self.sparse, made = apply_instruction(self.sparse, step)
            self.dense = with_columns(self.dense, {}, made)

    def _apply_to_volumes(self, step: Instruction, names: list[str]) -> None:
        if several := [name for name in names if self.bases.get(name, (name,)) != (name,)]:
            raise DesignError(
                f"{several[0]!r} has several basis functions, so put {step.name} before Convolve."
            )
        self.dense, made = apply_instruction(self.dense, step)
        self.sparse = with_columns(self.sparse, {}, made)
        of_task = any(name in self.bases for name in names)
        if step.name in ("Rename", "Copy"):
            pairs = zip(names, made, strict=True)
            self.origins |= {new: self.origins[old] for old, new in pairs if old in self.origins}
        gone = [*made, *(names if step.name in ("Rename", "Factor") else ())]
        self.bases = {name: basis for name, basis in self.bases.items() if name not in gone}
        self.bases |= {name: (name,) for name in made if of_task}

    def _find(self, names: Sequence[str]) -> tuple[list[str], list[str]]:
        """The event variables and the volume variables that these names and patterns mean."""
        sparse: list[str] = []
        dense: list[str] = []
        for name in names:
            if name in self.bases or (name in self.dense and name not in self.sparse):
                dense.append(name)
                continue
            of_events, of_volumes = look_up(self.sparse, name), look_up(self.dense, name)
            if of_events is None and of_volumes is None and not may_be_lacking(name):
                raise unknown_variable(name, [self.sparse, self.dense])
            if both := [each for each in of_volumes or () if each in self.sparse]:
                raise InputError(
                    f"{both[0]!r} is both in the events and the confounds. Rename one."
                )
            sparse += [each for each in of_events or () if each not in (*self.bases, *self.dense)]
            dense += of_volumes or ()
        return list(dict.fromkeys(sparse)), list(dict.fromkeys(dense))

    def _sample(self, names: list[str], outputs: list[str], response: Response) -> None:
        table, times = with_variables(self.sparse, names)[0], self.timing.times
        kept = kept_volumes(self.censor, len(times))
        columns: dict[str, np.ndarray] = {}
        for name, output in zip(names, outputs, strict=True):
            amplitudes = pd.Series(np.nan_to_num(numbers_of(table, name)))
            self.origins[output] = amplitudes = amplitudes[amplitudes != 0]
            self.bases[output] = tuple(output + end for end in response.kernels)
            columns |= dict.fromkeys(self.bases[output], np.zeros(len(times)))
            if len(amplitudes):
                events = self._events({output: amplitudes})
                columns |= task_columns(events, response, times, kept, self.options, []).columns
        self.dense = with_columns(self.dense, columns)
        self.sparse = with_columns(self.sparse, {}, outputs)

    def _events(self, amplitudes: dict[str, pd.Series]) -> Events:
        """Each series is indexed by the positions of its events in the table."""
        both = pd.concat(amplitudes)
        timed = [cells.require_column(self.given, KIND, name) for name in ("onset", "duration")]
        table = self.given.iloc[both.index.get_level_values(1), timed]
        table = table.assign(trial_type=both.index.get_level_values(0).to_numpy())
        table.attrs = self.given.attrs
        return replace(clean_events(table, self.options, []), amplitudes=both.to_numpy())

    def design(self, names: Sequence[str], formula: str | None, tested: Collection[str]) -> Design:
        """Variables that come from events are the task; if there are none, those `tested` are."""
        wanted = [name for name in names if name != INTERCEPT]
        wanted = wanted if formula is None else list(parse_formula(formula).columns)
        self._sample_unconvolved(self._find(wanted)[0])
        wanted = self._find(wanted)[1]
        bases = {
            term: basis for term, basis in self.bases.items() if {term, *basis}.intersection(wanted)
        }
        wanted = [column for name in wanted for column in bases.get(name, [name])]
        if formula is not None and any(basis != (term,) for term, basis in bases.items()):
            raise DesignError(
                "A Formula cannot take variables with several basis functions. Use X."
            )
        frame = design_columns(self.dense, wanted, formula).drop(columns=INTERCEPT, errors="ignore")
        frame.attrs = self.dense.attrs
        if CONSTANT in frame:
            raise DesignError(f"{CONSTANT!r} is the name of the intercept. Rename the variable.")
        of_task = {column for basis in bases.values() for column in basis}
        task = [name for name in frame if of_task.intersection([name, *name.split(":")])]
        task = task or [name for name in frame if name in tested]
        design = design_from_columns(
            frame[task],
            self.timing.times,
            censor=self.censor,
            options=self.options,
            terms={
                term: own
                for term, basis in bases.items()
                if (own := [column for column in basis if column in task])
            },
            events=self._checked_events(bases),
            covariates=frame.drop(columns=task) if len(task) < frame.shape[1] else None,
        )
        response = self.response or design.response
        return replace(design, response=response, notices=(*self.notices, *design.notices))

    def _sample_unconvolved(self, names: list[str]) -> None:
        """Each volume gets the variable's mean over the TR around its time."""
        if not names:
            return
        half = self.timing.tr / 2
        self._sample(names, names, Response("none", {"": Bin(-half, half)}))
        means = {name: self.dense[name].to_numpy() / self.timing.tr for name in names}
        self.dense = with_columns(self.dense, means)
        self.notices.append(
            Notice(
                "not_convolved",
                f"The model convolves none of {listing(names)}, so they are fitted with no "
                "haemodynamic delay. If they are stimuli, add them to Convolve or to Model.HRF.",
                "warning",
            )
        )

    def _checked_events(self, terms: Collection[str]) -> pd.DataFrame | None:
        """The conditions' events, and of modulators only those that belong to no condition."""
        found = {name: self.origins[name] for name in terms if name in self.origins}
        seen = {name: own for name, own in found.items() if (own == 1).all()}
        for name in [name for name in found if name not in seen]:
            covered = {row for own in seen.values() for row in own.index}
            seen[name] = found[name][~found[name].index.isin(covered)]
        if not (seen := {name: own for name, own in seen.items() if len(own)}):
            return None
        support = (self.response or get_response("spm")).support
        events = within_run(
            self._events(seen), self.timing, support, self.notices, self.options.stopped_early
        )
        self.notices += check_events(events, self.timing, self.options)
        return events.as_frame(self.options)
