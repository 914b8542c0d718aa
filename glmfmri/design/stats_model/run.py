"""One run's design from the variables of a BIDS Stats Model.

A variable has a value for each event or for each volume. Convolve turns the first kind into the
second, exactly, and so does X for an event variable that was never convolved.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd

from glmfmri.design.checks import check_events
from glmfmri.design.columns import design_from_columns
from glmfmri.design.confounds import check_rows, may_be_lacking
from glmfmri.design.events import Events, within_run
from glmfmri.design.group.formula import parse_formula
from glmfmri.design.kernels import Bin
from glmfmri.design.matrix import Design
from glmfmri.design.options import DesignOptions
from glmfmri.design.responses import Response, get_response
from glmfmri.design.stats_model.events import EventVariables
from glmfmri.design.stats_model.instructions import CHOOSING, Instruction, ModelHrf
from glmfmri.design.stats_model.transformations import apply_instruction, is_test, with_choice
from glmfmri.design.stats_model.variables import (
    INTERCEPT,
    design_columns,
    look_up,
    matches,
    numbers_of,
    plain_levels,
    unknown_variable,
    with_columns,
)
from glmfmri.design.task import task_columns
from glmfmri.design.timing import FrameTimes, kept_volumes
from glmfmri.errors import DesignError, InputError, listing
from glmfmri.notices import Notice

CONSTANT = "constant"
MAX_DELAYS = 1000
_OF_ONE_RUN = ("subject", "session", "task", "acquisition", "ceagent", "direction", "run")


def response_of(step: Instruction, tr: float) -> Response:
    """The response that an instruction names. FIR delays count volumes, as in pybids."""
    if (step.hrf.lower() == "fir") != bool(step.fir_delays):
        raise DesignError("Give the model 'fir' and its FirDelays together.")
    if not step.fir_delays:
        return get_response(step.hrf, tr)
    if len(step.fir_delays) > MAX_DELAYS:
        raise DesignError(f"There may be up to {MAX_DELAYS} FirDelays.")
    return Response("fir", {f"_delay_{k}": Bin(k * tr, (k + 1) * tr) for k in step.fir_delays})


@dataclass(frozen=True)
class _Sampled:
    """A variable that comes from events, and now has a value for each volume."""

    columns: tuple[str, ...]
    is_convolved: bool
    rows: pd.DataFrame | None = None
    """Its events, unless it has been changed since it was sampled."""
    is_whole: bool = False
    """Whether its name in X means all its columns."""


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
        self.timing, self.censor = FrameTimes.checked(frame_times), censor
        given = (table for table in (events, confounds) if table is not None)
        self.notices = [notice for table in given for notice in table.attrs.get("notices", ())]
        self.sparse = EventVariables(events, options, self.notices)
        self.options = self.sparse.options
        volumes = len(frame_times)
        self.dense = pd.DataFrame(index=range(volumes)) if confounds is None else confounds.copy()
        check_rows(self.dense, volumes)
        for table in (self.sparse.table, self.dense):
            table.attrs["constant_entities"] = _OF_ONE_RUN
        self.sampled: dict[str, _Sampled] = {}
        self.response: Response | None = None

    def apply(self, step: Instruction) -> None:
        """Carry out one instruction, on events or on volumes as its inputs require."""
        tests = [name for name in step.input if is_test(name, step, self.sparse.table)]
        names = [name for name in step.input if name not in tests]
        self._spell_levels_as([*names, *step.other, *step.target])
        self._spell_delays_as(names)
        sparse, dense = self._find([*names, *step.other, *step.target])
        if step.name in CHOOSING:
            self._choose(sparse, dense, step)
        elif step.name in ("Convolve", "ToDense"):
            in_order = chain.from_iterable(chain(*self._find([name])) for name in names)
            self._sample_each(list(dict.fromkeys(in_order)), step)
        elif dense and (sparse or step.name == "Assign"):
            remedy = "" if step.name == "Assign" else f" First use ToDense on {listing(sparse)}."
            raise DesignError(
                f"{step.name} of {listing(step.input)} is not possible: {dense[0]!r} has a value "
                f"for each volume, and not for each event.{remedy}"
            )
        elif dense:
            self._apply_to_volumes(step, dense)
        elif sparse or tests:
            written = self.sparse.apply(step)
            self.dense = with_columns(self.dense, {}, written)
            self._forget(written)

    def _forget(self, names: Iterable[str]) -> None:
        """These variables no longer come from events by sampling."""
        for name in names:
            self.sampled.pop(name, None)

    def _columns_of(self, names: Sequence[str]) -> list[str]:
        """The columns that volume variables mean: their own, but all those of a whole basis."""
        columns: list[str] = []
        for name in names:
            variable = self.sampled.get(name)
            columns += variable.columns if variable and variable.is_whole else [name]
        return columns

    def _choose(self, sparse: list[str], dense: list[str], step: Instruction) -> None:
        self.sparse.table = with_choice(self.sparse.table, sparse, step)
        self.dense = with_choice(self.dense, self._columns_of(dense), step)
        self.sampled = {
            name: replace(variable, columns=left)
            for name, variable in self.sampled.items()
            if (left := tuple(column for column in variable.columns if column in self.dense))
        }

    def _apply_to_volumes(self, step: Instruction, names: list[str]) -> None:
        for name in names:
            if name in self.sampled and self.sampled[name].columns != (name,):
                raise DesignError(
                    f"{name!r} has several basis functions, so put {step.name} before Convolve."
                )
        self.dense, sources = apply_instruction(self.dense, step, self.notices)
        self.sparse.table = with_columns(self.sparse.table, {}, sources)
        made = {}
        for new, old in sources.items():
            if of_task := [self.sampled[name] for name in old if name in self.sampled]:
                rows = of_task[0].rows if step.name in ("Rename", "Copy", "DropNA") else None
                is_convolved = any(variable.is_convolved for variable in of_task)
                made[new] = _Sampled((new,), is_convolved, rows)
        self._forget([*sources, *(names if step.name in ("Rename", "Factor") else ())])
        self.sampled |= made

    def _find(self, names: Sequence[str]) -> tuple[list[str], list[str]]:
        """The event variables and the volume variables that these names and patterns mean."""
        events, per_volume = self.sparse.table, {*self.sampled, *self.dense}
        sparse: list[str] = []
        dense: list[str] = []
        for name in names:
            if name in self.sampled or (name in self.dense and name not in events):
                dense.append(name)
                continue
            of_events, of_volumes = look_up(events, name), look_up(self.dense, name)
            if of_events is None and of_volumes is None and not may_be_lacking(name):
                raise unknown_variable(name, [events, self.dense])
            if both := [variable for variable in of_volumes or () if variable in events]:
                raise InputError(
                    f"{both[0]!r} is both in the events and the confounds. Rename one."
                )
            if name in (of_events or ()) and name not in events and of_volumes:
                of_events = None  # not a level that this run lacks, but a bracket pattern
            sparse += [variable for variable in of_events or () if variable not in per_volume]
            dense += of_volumes or ()
        return list(dict.fromkeys(sparse)), list(dict.fromkeys(dense))

    def _spell_levels_as(self, requests: Collection[str]) -> None:
        """A level is called cond.1, unless the model has pybids's cond.1.0."""
        factors = self.sparse.table.attrs.get("factors", ())
        for new in requests:
            if (old := plain_levels(new)) == new:
                continue
            if old in self.sampled:
                variable = self.sampled.pop(old)
                columns = {name: name.replace(old, new, 1) for name in variable.columns}
                self.dense = self.dense.rename(columns=columns)
                self.sampled[new] = replace(variable, columns=tuple(columns.values()))
            elif old in self.sparse.table and old.startswith(factors):
                renaming = {"Name": "Rename", "Input": old, "Output": new}
                self.sparse.apply(Instruction.model_validate(renaming))

    def _spell_delays_as(self, requests: Collection[str]) -> None:
        """FIR columns are NAME_delay_2, as in nilearn, unless the model has pybids's NAME_2."""
        for name, variable in self.sampled.items():
            short = {old: old.replace(f"{name}_delay_", f"{name}_", 1) for old in variable.columns}
            if any(matches(r, short.values()) and not matches(r, short) for r in requests):
                if taken := [new for old, new in short.items() if new != old and new in self.dense]:
                    raise DesignError(f"{taken[0]!r} is a variable and a FIR column. Rename one.")
                self.dense = self.dense.rename(columns=short)
                self.sampled[name] = replace(variable, columns=tuple(short.values()))

    def _sample_each(self, names: list[str], step: Instruction) -> None:
        """Carry out Convolve or ToDense, which give variables of events a value at each volume."""
        response = None
        if step.name == "Convolve":
            self.response = response = response_of(step, self.timing.tr)
        elif step.sampling_rate not in (None, "TR"):
            text = "ToDense is exact at each volume's time, so it needs no SamplingRate."
            self.notices.append(Notice("sampling_rate_unneeded", text))
        for name, output in zip(names, step.outputs_of(names), strict=True):
            is_boxcar = name in self.sampled and not self.sampled[name].is_convolved
            if is_boxcar or name not in (*self.sampled, *self.dense):
                self._sample(name, output, response, isinstance(step, ModelHrf))
            elif response is None:
                copying = {"Name": "Copy", "Input": name, "Output": output}
                self.apply(Instruction.model_validate(copying))
            else:
                raise DesignError(
                    f"Convolve of {name!r} is not supported: it has a value for each volume, as a "
                    "confound or through an earlier Convolve, and not for each event."
                )

    def _sample(self, name: str, output: str, response: Response | None, whole: bool) -> None:
        """With no response, each volume gets the variable's mean over the TR around its time."""
        times, tr = self.timing.times, self.timing.tr
        curves = response or Response("none", {"": Bin(-tr / 2, tr / 2)})
        rows = self.sampled[name].rows if name in self.sampled else self.sparse.rows_of(name)
        columns = {output + end: np.zeros(len(times)) for end in curves.kernels}
        if rows is None and response is None:
            columns[output] = tr * numbers_of(self.dense, name)
        elif rows is None or len(rows):
            if rows is None:
                events = self._steps(name, output)
            else:
                events = self.sparse.events({output: rows})
            kept = kept_volumes(self.censor, len(times))
            columns |= task_columns(events, curves, times, kept, self.options, []).columns
        if response is None:
            columns[output] = columns[output] / tr
        self.dense = with_columns(self.dense, columns, [output])
        self.sparse.table = with_columns(self.sparse.table, {}, [output])
        whole = whole or not curves.has_canonical
        self.sampled[output] = _Sampled(tuple(columns), response is not None, rows, whole)

    def _steps(self, name: str, label: str) -> Events:
        """A volume variable as events that each last the TR around a volume's time."""
        times, tr = self.timing.times, self.timing.tr
        values, count = np.nan_to_num(numbers_of(self.dense, name)), len(times)
        labels = np.full(count, label, object)
        return Events(self.dense[[]], times - tr / 2, np.full(count, tr), values, labels, (label,))

    def design(self, names: Sequence[str], formula: str | None, tested: Collection[str]) -> Design:
        """Variables that come from events are the task; if there are none, those `tested` are."""
        wanted = [name for name in names if name != INTERCEPT]
        wanted = wanted if formula is None else list(parse_formula(formula).columns)
        self._spell_levels_as([*wanted, *tested])
        self._spell_delays_as([*wanted, *tested])
        for name in self._find(wanted)[0]:
            self._sample(name, name, None, whole=False)
        named = self._find(wanted)[1]
        columns = self._columns_of(named)
        if formula is not None and columns != named:
            raise DesignError(
                "A Formula cannot take variables with several basis functions. Use X."
            )
        used = [name for name in self.sampled if {*self.sampled[name].columns} & {*columns}]
        curves = {name: self.sampled[name].columns for name in used}
        self._remark_on(curves, columns)
        frame = design_columns(self.dense, columns, formula)
        frame = frame.drop(columns=INTERCEPT, errors="ignore")
        frame.attrs = self.dense.attrs
        if CONSTANT in frame:
            raise DesignError(f"{CONSTANT!r} is the name of the intercept. Rename the variable.")
        of_task = set(chain(*curves.values()))
        task = [name for name in frame if of_task.intersection([name, *name.split(":")])]
        task = task or [name for name in frame if name in tested]
        terms = {term: [name for name in curves[term] if name in task] for term in used}
        design = design_from_columns(
            frame[task],
            self.timing.times,
            censor=self.censor,
            options=self.options,
            terms={term: in_task for term, in_task in terms.items() if in_task},
            events=self._checked_events(used),
            covariates=frame.drop(columns=task) if len(task) < frame.shape[1] else None,
        )
        response = self.response or design.response
        return replace(design, response=response, notices=(*self.notices, *design.notices))

    def _remark_on(self, curves: dict[str, tuple[str, ...]], columns: list[str]) -> None:
        """Add notices of variables that are fitted unconvolved, and of curves that are unused."""
        unconvolved = (name for name in curves if not self.sampled[name].is_convolved)
        if boxcars := [name for name in unconvolved if self.dense[name].any()]:
            text = (
                f"The model convolves none of {listing(boxcars)}, so they are fitted with no "
                "haemodynamic delay. If they are stimuli, add them to Convolve or to Model.HRF."
            )
            self.notices.append(Notice("not_convolved", text, "warning"))
        if idle := [name for name in chain(*curves.values()) if name not in columns]:
            text = f"Convolve also makes {listing(idle)}, which X leaves out of the design."
            self.notices.append(Notice("curves_left_out", text))

    def _checked_events(self, used: list[str]) -> pd.DataFrame | None:
        """The conditions' events, and of modulators only those that belong to no condition."""
        rows_of = {name: rows for name in used if (rows := self.sampled[name].rows) is not None}
        seen = {name: rows for name, rows in rows_of.items() if (rows["amplitude"] == 1).all()}
        for name in [name for name in rows_of if name not in seen]:
            covered = {row for rows in seen.values() for row in rows.index}
            seen[name] = rows_of[name][~rows_of[name].index.isin(covered)]
        if not (seen := {name: rows for name, rows in seen.items() if len(rows)}):
            return None
        support = (self.response or get_response("spm")).support
        events = within_run(
            self.sparse.events(seen), self.timing, support, self.notices, self.options.stopped_early
        )
        self.notices += check_events(events, self.timing, self.options)
        return events.as_frame(self.options)
