"""What the formats share: settings that must be given, and files that cover several runs."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.design.stated import Stated
from glmfmri.design.timing import FrameTimes
from glmfmri.errors import InputError, OptionError, counted, listing
from glmfmri.notices import Notice

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Place:
    """One run among those that were given the same source, in their order."""

    index: int
    timings: tuple[FrameTimes, ...]
    numbers: tuple[int | None, ...]
    """The run numbers in the names of their BOLD files."""

    @property
    def timing(self) -> FrameTimes:
        return self.timings[self.index]

    def among(self, count: int, run: int | None, source: object, remedy: str = "") -> int:
        """Which of the `count` runs in a source this is, from 0. `run` counts from 1."""
        covers = f"{source} covers {counted(count, 'run')}"
        if run is not None:
            if run not in range(1, count + 1):
                raise InputError(f"There is no run {run!r}: {covers}. Runs count from 1.")
            return int(run) - 1
        if count != len(self.timings):
            raise InputError(
                f"{covers} but was given for {len(self.timings)}. Give just those runs, in order, "
                "or say which of them each run is with --file-runs (run= in Python), counting "
                f"from 1. {remedy}".strip()
            )
        self.require_order(source)
        return self.index

    def rows_among(self, count: int, source: object) -> range:
        """This run's rows in a file of `count` rows, which holds those of all the runs in turn."""
        lengths = [len(timing.times) for timing in self.timings]
        if count != sum(lengths):
            raise InputError(
                f"{source} has {count} rows but is given for {len(lengths)} runs of "
                f"{sum(lengths)} volumes together. Give each run its own file."
            )
        self.require_order(source)
        start = sum(lengths[: self.index])
        return range(start, start + lengths[self.index])

    def require_order(self, source: object) -> None:
        """A shell puts run10 before run2, which would pair runs with the wrong part of a file."""
        known = [number for number in self.numbers if number is not None]
        if len(set(known)) == len(self.numbers) and known != sorted(known):
            raise InputError(
                f"The BOLD runs are in the order {', '.join(map(str, known))}, and would be paired "
                f"with those of {source} by position. Give them in ascending order."
            )

    def require_tr(self, tr: float | None, source: object) -> None:
        if tr and not np.isclose(tr, self.timing.tr, rtol=1e-3):
            raise InputError(
                f"{source} was made for a TR of {tr:g} s, but the run's is {self.timing.tr:g} s. "
                "Check the TR, and that the file is this run's."
            )


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    def __repr__(self) -> str:
        """The files and every setting, as the provenance records them."""
        settings = [(one, getattr(self, one.name)) for one in fields(self)]
        given = [f"{one.name}={_plain(v)!r}" for one, v in settings if one.repr and v is not None]
        return f"{type(self).__name__}({', '.join(given)})"

    @property
    def inputs(self) -> Any:
        """Any nest of values that holds the path of each file that it reads."""
        return vars(self)

    def is_like(self, other: object) -> bool:
        return isinstance(other, Source) and repr(self) == repr(other)


@dataclass(frozen=True, eq=False, repr=False)
class EventFiles(Source):
    weighted: bool = field(default=True, kw_only=True, repr=False)
    """False where every event gets its own estimate, so that weights have no place."""

    def read(self, place: Place) -> tuple[pd.DataFrame, Stated]:
        """The run's events in seconds, and the model that the files state for them."""
        raise NotImplementedError

    def load(self, place: Place) -> tuple[pd.DataFrame, Stated]:
        table, stated = self.read(place)
        if self.weighted:
            table.attrs["notices"] += stated.notices
            return table, stated
        if stated.amplitude_column or any(stated.modulators.values()):
            text = (
                "The timing files' amplitudes and modulators are not applied, as each trial gets "
                "its own estimate. The table of trials keeps them."
            )
            table.attrs["notices"] += (Notice("weights_not_applied", text),)
        return table, Stated(stated.conditions)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, pd.DataFrame | np.ndarray):
        return f"{type(value).__name__} of shape {value.shape}"
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def require_choice(value: object, choices: Sequence[str], question: str) -> None:
    if value not in choices:
        wrong = "" if value is None else f"{value!r} is not one of {listing(choices)}. "
        raise OptionError(wrong + question)


def run_number(path: object) -> int | None:
    numbers = re.findall(r"run[-_]?(\d{1,6})", str(path), re.IGNORECASE)
    return int(numbers[-1]) if numbers else None


def events_table(parts: Mapping[str, pd.DataFrame], source: object, *notices: str) -> pd.DataFrame:
    """Each condition's events in one table, which has the columns of those without events too.

    Its index says where each event came from, for messages.
    """
    filled = [part.assign(trial_type=name) for name, part in parts.items() if len(part)]
    table = pd.concat(filled) if filled else pd.DataFrame()
    for part in parts.values():
        table = table.reindex(columns=table.columns.union(part.columns, sort=False))
    table.attrs = {"source": str(source), "notices": notices}
    return table


def numbered_table(values: np.ndarray, names: list[str], path: Path) -> pd.DataFrame:
    """A file's matrix (rows, columns) as a table, whose errors count its rows from 1."""
    table = pd.DataFrame(values, range(1, len(values) + 1), names)
    table.attrs = {"source": str(path), "row_noun": "row"}
    return table


def sampling_notice(package: str, share: float, timing: FrameTimes) -> list[str]:
    """A notice if the `package` would sample the model a `share` of the TR later than the run."""
    text = (
        f"Volumes are taken to be sampled at their start. {package} samples the model "
        f"{share * timing.tr:g} s later by default; to do the same, set start_time to that."
    )
    return [Notice("sampling_time", text)] if share and timing.times[0] == 0 else []
