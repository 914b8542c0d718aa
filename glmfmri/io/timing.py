"""When each volume of a run was sampled."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from glmfmri.errors import InputError
from glmfmri.io.series import Series
from glmfmri.io.sidecars import read_metadata, read_sidecar, sidecar_path
from glmfmri.notices import Notice

SHORTEST_TR = 0.01
LONGEST_TR = 60.0

_PER_SECOND = {"s": 1.0, "ms": 1e3, "µs": 1e6}


@dataclass(frozen=True, eq=False)
class Timing:
    """`frame_times` (n_volumes,) in seconds. If they are irregular, `tr` is their median step."""

    tr: float
    start_time: float
    frame_times: np.ndarray = field(repr=False)
    source: str
    """Where the TR comes from: "given", "sidecar" or "header"."""
    notices: tuple[str, ...] = ()


class _Sidecar:
    """The timing that a run's sidecars state, checked for its form. What they lack is None."""

    def __init__(self, series: Series, sidecars: Sequence[Path]) -> None:
        self.path, fields = None, {}
        if sidecars:
            timed = [path for path in sidecars if "RepetitionTime" in read_metadata([path])]
            self.path, fields = (timed or sidecars)[-1], read_metadata(sidecars)
        elif series.path:
            self.path, fields = sidecar_path(series.path), read_sidecar(series.path)
        # A timing field in another letter case would otherwise be passed over without a word.
        for key, proper in product(fields, ("RepetitionTime", "StartTime", "VolumeTiming")):
            if proper not in fields and re.sub(r"[\W_]", "", key).lower() == proper.lower():
                raise InputError(f"{self.path} has the field {key!r}. Spell it {proper!r}.")
        self.tr, self.start_time = (
            None if fields.get(key) is None else _number(fields[key], f"{key} in {self.path}")
            for key in ("RepetitionTime", "StartTime")
        )
        self.slice_timing_corrected = fields.get("SliceTimingCorrected") is True
        self.volume_times, subject = None, f"VolumeTiming in {self.path}"
        if isinstance(times := fields.get("VolumeTiming"), list):
            self.volume_times = np.array([_number(time, f"A value of {subject}") for time in times])
        elif times is not None:
            raise InputError(f"{subject} is {times!r}. Make it a list of seconds, one per volume.")


def resolve_timing(
    series: Series,
    tr: float | None = None,
    start_time: float | None = None,
    sidecars: Sequence[Path] = (),
) -> Timing:
    """Volume k is sampled at start_time + k·tr, or at start_time + VolumeTiming[k].

    A given value wins, with a notice if it contradicts the files. Else the TR is that of the JSON
    sidecar beside the file (RepetitionTime or VolumeTiming), else the header's if its time unit is
    set; if those two differ by over 0.1%, that is an error. A header TR of exactly 1 is often a
    placeholder and counts as unknown. A TR must lie between 0.01 and 60 s, which catches
    milliseconds. The start time is the given one, else the sidecar's StartTime, else 0.

    `sidecars`, if given, are merged from first to last and stand in for the one beside the file.
    """
    sidecar, in_header = _Sidecar(series, sidecars), _header_tr(series)
    start, notices = _choose_start(series, sidecar, start_time)
    source, times = "sidecar", None
    if tr is not None:
        tr, source = _checked_tr(tr, f"The TR given for {series.name}"), "given"
        notices = _contradictions(series, sidecar, tr) + notices
    elif (times := sidecar.volume_times) is not None:
        tr = _tr_of_volume_times(series, sidecar, times)
    elif sidecar.tr is not None:
        tr = _checked_tr(sidecar.tr, f"RepetitionTime in {sidecar.path}")
        if in_header is not None and not _agree(in_header, tr):
            raise InputError(
                f"The header of {series.name} gives a TR of {in_header:g} s, but {sidecar.path} "
                f"gives {tr:g} s. Correct the wrong one, or choose with --tr (in Python, tr=)."
            )
    elif in_header is not None:
        tr, source = in_header, "header"
    else:
        ask = "Give the TR in seconds with --tr (in Python, tr=)."
        raise InputError(f"The TR of {series.name} is unknown: {_why_unknown(series)}. {ask}")
    if times is None:
        times = np.arange(series.n_volumes) * tr
    return Timing(tr, start, start + times, source, (*series.notices, *notices))


def _why_unknown(series: Series) -> str:
    if series.time_step is None:
        return "no JSON sidecar gives it" if series.path else "it carries no timing"
    header = f"no JSON sidecar gives it, and the header says {series.time_step:g}"
    if series.time_step == 1:
        return f"{header}, which is often a placeholder"
    if series.time_unit is None:
        return f"{header} with no time unit"
    return f"{header} {series.time_unit}, which cannot be right"


def _tr_of_volume_times(series: Series, sidecar: _Sidecar, times: np.ndarray) -> float:
    subject = f"VolumeTiming in {sidecar.path}"
    if len(times) != series.n_volumes:
        raise InputError(
            f"{subject} has {len(times)} times, but {series.name} has {series.n_volumes} volumes. "
            "List one time per volume."
        )
    steps = np.diff(times)
    if (steps <= 0).any():
        raise InputError(
            f"{subject} does not increase after {times[np.argmax(steps <= 0)]:g}. List each "
            "volume's start in order."
        )
    if sidecar.tr is not None and not _agree(steps, sidecar.tr):
        raise InputError(
            f"{subject} contradicts its RepetitionTime of {sidecar.tr:g}. Remove the wrong one."
        )
    return _checked_tr(float(np.median(steps)), f"The usual step of {subject}")


def _contradictions(series: Series, sidecar: _Sidecar, tr: float) -> list[Notice]:
    others = []
    if sidecar.tr is not None and not _agree(sidecar.tr, tr):
        others.append(f"{sidecar.path} gives {sidecar.tr:g} s")
    times = sidecar.volume_times
    if times is not None and not _agree(times, np.arange(len(times)) * tr):
        others.append(f"VolumeTiming in {sidecar.path} gives other times")
    if (in_header := _header_tr(series)) is not None and not _agree(in_header, tr):
        others.append(f"its header gives {in_header:g} s")
    if not others:
        return []
    text = f"The given TR of {tr:g} s is used for {series.name}, though {' and '.join(others)}."
    return [Notice("tr_overridden", text, "warning")]


def _choose_start(
    series: Series, sidecar: _Sidecar, given: float | None
) -> tuple[float, list[Notice]]:
    if given is not None:
        start = _number(given, f"The start time given for {series.name}")
        used = f"The given start time of {start:g} s is used for {series.name}"
        if sidecar.start_time is not None and not _agree(sidecar.start_time, start):
            text = f"{used}, though {sidecar.path} gives {sidecar.start_time:g} s."
            return start, [Notice("start_time_overridden", text, "warning")]
        if abs(start) > LONGEST_TR:
            text = f"{used}. Check that it is not in milliseconds."
            return start, [Notice("large_start_time", text, "warning")]
        return start, []
    if sidecar.start_time is None and series.time_start:
        text = (
            f"The header of {series.name} starts the series at {series.time_start:g} s, but 0 is "
            "used. If the onsets count from the header's 0, give that time with --start-time."
        )
        return 0.0, [Notice("header_start_time", text, "warning")]
    if sidecar.start_time is None:
        text = (
            f"{sidecar.path} says that slice timing was corrected but has no StartTime, so 0 is "
            "used. Give the reference slice's time, often half a TR, with --start-time."
        )
        notice = Notice("start_time_unknown", text, "warning")
        return 0.0, [notice] if sidecar.slice_timing_corrected else []
    if abs(sidecar.start_time) > LONGEST_TR:
        raise InputError(
            f"StartTime in {sidecar.path} is {sidecar.start_time:g}, which looks like "
            "milliseconds. Correct it to seconds, or give --start-time."
        )
    return sidecar.start_time, []


def _header_tr(series: Series) -> float | None:
    if series.time_step is None or series.time_unit is None or series.time_step == 1:
        return None
    seconds = series.time_step / _PER_SECOND[series.time_unit]
    return seconds if SHORTEST_TR <= seconds <= LONGEST_TR else None


def _number(value: Any, subject: str) -> float:
    is_number: bool = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and abs(value) < 1e30):  # NaN fails this too
        raise InputError(f"{subject} is {value!r}. Make it a plain number of seconds.")
    return float(value)


def _checked_tr(value: Any, subject: str) -> float:
    tr = _number(value, subject)
    if tr > LONGEST_TR:
        raise InputError(
            f"{subject} is {tr:g}, which looks like milliseconds. Times are in seconds: "
            f"did you mean {tr / 1000:g}?"
        )
    if tr < SHORTEST_TR:
        raise InputError(f"{subject} is {tr:g}. It must be in seconds, from {SHORTEST_TR:g}.")
    return tr


def _agree(first: Any, second: Any) -> bool:
    return bool(np.allclose(first, second, rtol=1e-3, atol=0))
