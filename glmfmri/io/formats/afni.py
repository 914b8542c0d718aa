"""AFNI's timing files."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from glmfmri.design.rows import MAX_EVENTS
from glmfmri.design.stated import Modulator, Stated
from glmfmri.errors import InputError, OptionError, counted, suggestion
from glmfmri.io.formats.conditions import ConditionFiles, by_condition, label, list_files
from glmfmri.io.formats.source import Place, events_table, require_choice
from glmfmri.io.text import read_text
from glmfmri.notices import Notice

_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?"
_AMPLITUDES = rf"{_NUMBER}(?:[,*x]{_NUMBER})*"
_EVENT = re.compile(rf"({_NUMBER})(?:[*x]({_AMPLITUDES}))?(?::({_NUMBER}))?")
_REMARK = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # but not a spreadsheet's #N/A or #REF!


class _Event(NamedTuple):
    row: int
    """Among the lines that are not blank or comments, from 0."""
    line: int
    onset: float
    duration: float
    amplitudes: tuple[float, ...]


@dataclass(frozen=True, eq=False, repr=False)
class AfniEvents(ConditionFiles):
    """A file for each condition, for all runs. Give every `Run` the same, in the files' order.

    `files` is a folder, a list of files or a dict of condition: file. `times` is "local" for a
    line per run, or "global" for seconds from the start of the first run. `durations`, one number
    or a dict by condition, serve the events that have none, as the d of BLOCK(d) does. `amplitudes`
    is "scale" for -stim_times_AM1 or "modulate" for -stim_times_AM2. `run` picks one line of local
    times, counting from 1.
    """

    times: Literal["local", "global"] | None = None
    _: KW_ONLY
    durations: float | Mapping[str, float] | None = None
    amplitudes: Literal["scale", "modulate"] | None = None
    run: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice(
            self.times,
            ("local", "global"),
            "AFNI timing files do not say where their times start. Give --afni-times (times= in "
            "Python): local for each run's start, or global for the first run's.",
        )
        if self.times == "global" and self.run is not None:
            raise OptionError(
                "Global times depend on the lengths of the earlier runs, so a run cannot be "
                "picked. Give all the runs, in order."
            )

    def read(self, place: Place) -> tuple[pd.DataFrame, Stated]:
        paths = by_condition(chain(*list_files(self.files, of_one_run=False)))
        for name in self.durations if isinstance(self.durations, Mapping) else ():
            if name not in paths:
                raise OptionError(f"A duration is given for {name!r}. {suggestion(name, paths)}")
        parts, modulators, notices = {}, {}, list[str]()
        for name, path in paths.items():
            table, in_run = self._condition(name, path, place, notices)
            if not (columns := [column for column in table if column.startswith("amplitude")]):
                parts[name] = table[in_run]
            elif self.amplitudes == "modulate":
                # AFNI centres over the events of all runs.
                modulators[name] = tuple(Modulator(c, c, table[c].mean()) for c in columns)
                parts[name] = table[in_run]
            elif self.amplitudes == "scale":
                for column in columns:
                    scaled = table.drop(columns=columns).assign(weight=table[column].to_numpy())
                    parts[name + column.removeprefix("amplitude")] = scaled[in_run]
            else:
                raise OptionError(
                    f"{path} has amplitudes but cannot say what they do. Give --afni-amplitudes "
                    "(amplitudes= in Python): scale, as -stim_times_AM1, or modulate, as "
                    "-stim_times_AM2."
                )
        events = events_table(parts, label(paths.values()), *notices)
        scaled_by = "weight" if "weight" in events else None
        return events.fillna({"weight": 1.0}), Stated(tuple(parts), scaled_by, modulators)

    def _condition(
        self, name: str, path: Path, place: Place, notices: list[str]
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """The events of all runs in local time, and which of them are this run's."""
        events, rows = _parse(path)
        if early := [event for event in events if -1 != event.onset < 0]:
            text = f"left out {counted(len(early), 'event')} with a negative time, as AFNI does"
            notices.append(Notice("afni_negative_times", f"{path}, line {early[0].line}: {text}."))
        events = [event for event in events if event.onset >= 0]
        table = _table(events, path)
        if self.times == "global":
            runs, table["onset"] = _localised(table["onset"].to_numpy(), place, path)
            in_run = runs == place.index
        else:
            remedy = "If its times run on from one run to the next, they are global."
            row = place.among(rows, self.run, path, remedy) if rows else 0
            in_run = np.array([event.row == row for event in events], bool)
        if not table["duration"].isna().any():
            return table, in_run
        given = self.durations.get(name) if isinstance(self.durations, Mapping) else self.durations
        if not isinstance(given, int | float | np.number) or not 0 <= given < np.inf:
            raise OptionError(
                f"{path} does not say how long its events last. Give the seconds with "
                f"--afni-durations (durations= in Python), as 20 for all or {name}=20: the d of "
                "BLOCK(d), or 0 for GAM."
            )
        return table.fillna({"duration": float(given)}), in_run


def _parse(path: Path) -> tuple[list[_Event], int]:
    """A file's events, and its number of rows. Files that look like other formats are refused."""
    events: list[_Event] = []
    rows = 0
    for number, line in enumerate(read_text(path).replace("−", "-").splitlines(), 1):
        entries = [entry.strip(',"') for entry in re.split(r"[\s;]+", _REMARK.sub("", line))]
        timed = [entry for entry in entries if entry not in ("", "*")]
        if len(events) + len(timed) > MAX_EVENTS:
            raise InputError(f"{path} has over {MAX_EVENTS:,} entries. Is it the right file?")
        for entry in timed:
            match = _EVENT.fullmatch(entry)
            if not match or float(match[3] or 0) < 0 <= float(match[1]):
                raise InputError(
                    f"{path}, line {number}: cannot read {entry[:60]!r}. Write events as 30.5, "
                    "30.5:DURATION or 30.5*AMPLITUDE:DURATION, with decimal points and spaces "
                    "between them, * for a run with none, and # before a remark."
                )
            amplitudes = tuple(map(float, re.split("[,*x]", match[2]))) if match[2] else ()
            onset, duration = float(match[1]), float(match[3] or "nan")
            events.append(_Event(rows, number, onset, duration, amplitudes))
        rows += any(entries)
    onsets = np.array([event.onset for event in events])
    if len(onsets) > 9 and np.isin(onsets, (0, 1)).all():
        raise InputError(
            f"{path} holds only 0s and 1s, as a -stim_file does. Convert it to times, as with "
            "AFNI's make_stim_times.py."
        )
    in_threes = [event.row for event in events] == np.repeat(np.arange(rows), 3).tolist()
    if rows and in_threes and (onsets[2::3] == 1).all():
        raise InputError(
            f"{path} has three numbers in each line, the last of them 1, as FSL's timing files "
            "do. Give its format as fsl."
        )
    return events, rows


def _table(events: list[_Event], path: Path) -> pd.DataFrame:
    count = len(events[0].amplitudes) if events else 0
    if odd := [event for event in events if len(event.amplitudes) != count]:
        raise InputError(
            f"{path}, line {odd[0].line}: the event at {odd[0].onset:g} s has "
            f"{counted(len(odd[0].amplitudes), 'amplitude')}, but the first has {count}. "
            "Give every event the same number."
        )
    if count == 1 and all(event.amplitudes == (1,) for event in events):
        count = 0  # converters write these to make room for a duration
    names = ["amplitude"] if count == 1 else [f"amplitude_{k + 1}" for k in range(count)]
    values = [(event.onset, event.duration, *event.amplitudes[:count]) for event in events]
    lines = [f"{event.line} of {path.name}" for event in events]
    return pd.DataFrame(values, lines, ["onset", "duration", *names], dtype=float)


def _localised(onsets: np.ndarray, place: Place, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The run of each global time, and the time within that run."""
    place.require_order(path)
    *starts, end = np.cumsum([0, *(timing.span for timing in place.timings)])
    if (late := onsets >= end).sum() > max(1, len(onsets) / 10):
        raise InputError(
            f"{path}: {late.sum()} of {len(onsets)} global times lie beyond the runs given, which "
            f"last {end:g} s together. Give all the runs, in order, and check the TR."
        )
    # An event at a run's very start stays in it, however the TR was rounded.
    runs = np.searchsorted(starts, onsets + 1e-3, side="right") - 1
    return runs, onsets - np.array(starts)[runs]
