"""A run as the user gives it, and the same run opened and checked, with no voxel read yet."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmfmri.design import Design, DesignOptions, build_design
from glmfmri.errors import GlmfmriError, InputError, warn_of
from glmfmri.io.series import Series, open_series
from glmfmri.io.tables import read_confounds, read_events
from glmfmri.io.timing import Timing, resolve_timing

Table: TypeAlias = str | os.PathLike[str] | pd.DataFrame


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """One BOLD run and what happened in it.

    `bold` is a path, a nibabel image or a (time, voxels) array. `events` and `confounds` are paths
    or DataFrames. Volume k was sampled at `start_time` + k·`tr` seconds; both default to what the
    sidecar or header says. `censor` gives volumes to leave out, as indices from 0 or as a mask.
    `sidecars` are JSON files that hold the timing, if it is not beside `bold`; later ones win.
    """

    bold: Any
    events: Table
    confounds: Table | np.ndarray | None = None
    tr: float | None = None
    start_time: float | None = None
    _: KW_ONLY
    censor: ArrayLike | None = None
    sidecars: Sequence[Path] = ()

    def __repr__(self) -> str:
        return f"<Run: {describe(self.bold)}, events from {describe(self.events)}>"


@dataclass(frozen=True)
class OpenRun:
    source: Run
    series: Series
    timing: Timing
    design: Design
    notices: tuple[str, ...]


def describe(source: Any) -> str:
    """A path as it was given, or what kind of object stands in for one."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return f"{type(source).__name__} of shape {getattr(source, 'shape', '?')}"


def as_runs(runs: Run | Iterable[Run]) -> list[Run]:
    listed = list(runs) if isinstance(runs, Iterable) else [runs]
    if not listed or not all(isinstance(run, Run) for run in listed):
        raise InputError("Give a Run or a list of them, as in fit_glm(Run(bold, events)).")
    return listed


def open_runs(runs: Sequence[Run], options: DesignOptions) -> list[OpenRun]:
    """Read every header and table and build every design, so that errors come before any work."""
    opened = []
    for number, run in enumerate(runs, 1):
        try:
            opened.append(open_run(run, options))
        except GlmfmriError as error:
            if len(runs) == 1:
                raise
            raise type(error)(f"Run {number}: {error}") from None
    refuse_repeats(opened)
    return opened


def open_run(
    run: Run, options: DesignOptions, build: Callable[[Timing], Design] | None = None
) -> OpenRun:
    """`build`, if given, makes the design in place of the run's events, confounds and censor."""
    series = open_series(run.bold)
    timing = resolve_timing(series, run.tr, run.start_time, [*map(Path, run.sidecars)])
    if build is not None:
        design = build(timing)
        return OpenRun(run, series, timing, design, (*timing.notices, *design.notices))
    design, notices = _design(run.events, timing.frame_times, run.confounds, run.censor, options)
    return OpenRun(run, series, timing, design, (*timing.notices, *notices))


def refuse_repeats(runs: Sequence[OpenRun]) -> None:
    seen: dict[object, int] = {}
    for number, run in enumerate(runs, 1):
        if run.series.path and seen.setdefault(run.series.path.resolve(), number) != number:
            raise InputError(
                f"{run.series.name} is given twice, which would count its data as independent "
                "evidence and inflate every statistic. Give each run once."
            )


def by_run(notices: Sequence[Sequence[str]]) -> list[str]:
    """Each distinct notice once, led by the numbers of its runs unless it holds for all."""
    numbers: dict[str, list[str]] = {}
    for number, of_run in enumerate(notices, 1):
        for notice in dict.fromkeys(of_run):
            numbers.setdefault(notice, []).append(str(number))
    return [
        notice if len(runs) == len(notices) else f"Run {', '.join(runs)}: {notice}"
        for notice, runs in numbers.items()
    ]


def design_matrix(
    events: Table,
    frame_times: ArrayLike,
    confounds: Table | np.ndarray | None = None,
    *,
    censor: ArrayLike | None = None,
    **options: Any,
) -> Design:
    """The design for volumes sampled at `frame_times` seconds; `.frame` is its DataFrame.

    `options` are those of `glmfmri.design.DesignOptions`, such as `hrf` and `high_pass`.
    """
    design, notices = _design(events, frame_times, confounds, censor, DesignOptions(**options))
    warn_of(notices)
    return design


def _design(
    events: Table,
    frame_times: ArrayLike,
    confounds: Table | np.ndarray | None,
    censor: ArrayLike | None,
    options: DesignOptions,
) -> tuple[Design, tuple[str, ...]]:
    events_table, confounds_table = load_events(events), load_confounds(confounds)
    design = build_design(events_table, frame_times, confounds_table, censor, options)
    tables = [table for table in (events_table, confounds_table) if table is not None]
    of_files = [notice for table in tables for notice in table.attrs.get("notices", ())]
    return design, (*of_files, *design.notices)


def load_events(events: Table) -> pd.DataFrame:
    if isinstance(events, str | os.PathLike):
        return read_events(events)
    if not isinstance(events, pd.DataFrame):
        raise InputError(f"Events must be a path or a DataFrame, not a {type(events).__name__}.")
    return events


def load_confounds(confounds: Table | np.ndarray | None) -> pd.DataFrame | None:
    if isinstance(confounds, str | os.PathLike):
        return read_confounds(confounds)
    if isinstance(confounds, np.ndarray) and confounds.ndim in (1, 2):
        return pd.DataFrame(confounds).rename(columns=lambda index: f"confound_{index + 1}")
    if confounds is not None and not isinstance(confounds, pd.DataFrame):
        raise InputError("Confounds must be a path, a DataFrame or a (volumes, columns) array.")
    return confounds
