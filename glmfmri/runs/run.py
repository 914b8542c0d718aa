"""A run as the user gives it, and the same run opened and checked, with no voxel read yet."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from numpy.typing import ArrayLike

from glmfmri.design import Design, DesignOptions
from glmfmri.design.timing import Timing as FrameTimes
from glmfmri.errors import GlmfmriError, InputError, warn_of
from glmfmri.io.formats import Motion
from glmfmri.io.formats.source import Place, Source, run_number
from glmfmri.io.series import Series, open_series
from glmfmri.io.timing import Timing, resolve_timing
from glmfmri.notices import Notice, merge_notices
from glmfmri.results.provenance import describe
from glmfmri.runs import tables as run_tables
from glmfmri.runs.tables import Confounds, Events


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """One BOLD run and what happened in it.

    `bold` is a path, a nibabel image or a (time, voxels) array. `events` and `confounds` are paths,
    DataFrames or other packages' files (`glmfmri.io.formats`); confounds may be a list of those.
    Volume k was sampled at `start_time` + k·`tr` seconds; both default to what the sidecar or
    header says. `censor` gives volumes to leave out, as indices from 0 or as a mask.
    `sidecars` are JSON files that hold the timing, if it is not beside `bold`; later ones win.
    """

    bold: Any
    events: Events
    confounds: Confounds = None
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
    events: pd.DataFrame | None = None
    """The events as they were read, in seconds from this run's start."""


def as_runs(runs: Run | Iterable[Run]) -> list[Run]:
    listed = list(runs) if isinstance(runs, Iterable) else [runs]
    if not listed or not all(isinstance(run, Run) for run in listed):
        raise InputError("Give a Run or a list of them, as in fit_glm(Run(bold, events)).")
    return listed


def open_runs(runs: Sequence[Run], options: DesignOptions) -> list[OpenRun]:
    """Read every header and table and build every design, so that errors come before any work."""
    headers, opened = [], []
    for index, run in enumerate(runs):
        with _naming_run(index, len(runs)):
            headers.append(_open_header(run))
    for index in range(len(runs)):
        with _naming_run(index, len(runs)):
            opened.append(_with_design(index, headers, options))
    refuse_repeats(opened)
    return opened


def open_run(
    run: Run, options: DesignOptions, build: Callable[[Timing], Design] | None = None
) -> OpenRun:
    """`build`, if given, makes the design in place of the run's events, confounds and censor."""
    header = _open_header(run)
    if build is None:
        return _with_design(0, [header], options)
    design = build(header.timing)
    return OpenRun(*header, design, (*header.timing.notices, *design.notices))


@contextmanager
def _naming_run(index: int, count: int) -> Iterator[None]:
    try:
        yield
    except GlmfmriError as error:
        if count == 1:
            raise
        raise type(error)(f"Run {index + 1}: {error}") from None


class _Header(NamedTuple):
    run: Run
    series: Series
    timing: Timing


def _open_header(run: Run) -> _Header:
    series = open_series(run.bold)
    sidecars = [*map(Path, run.sidecars)]
    return _Header(run, series, resolve_timing(series, run.tr, run.start_time, sidecars))


def _with_design(index: int, headers: Sequence[_Header], options: DesignOptions) -> OpenRun:
    run, series, timing = headers[index]

    def own_rows(part: Any) -> Any:
        return part.of_run(_place(part, index, headers)) if isinstance(part, Motion) else part

    several = run.confounds if isinstance(run.confounds, list | tuple) else None
    run = replace(run, confounds=[*map(own_rows, several)] if several else own_rows(run.confounds))
    place = _place(run.events, index, headers)
    design, notices, events = run_tables.build(
        run.events, run.confounds, run.censor, place, options
    )
    return OpenRun(run, series, timing, design, (*timing.notices, *notices), events)


def _place(source: Any, index: int, headers: Sequence[_Header]) -> Place:
    """Where run `index` stands among the runs that share another package's `source`."""

    def shares(run: Run) -> bool:
        parts = run.confounds if isinstance(run.confounds, list | tuple) else [run.confounds]
        return isinstance(source, Source) and any(map(source.is_like, [run.events, *parts]))

    sharing = [k for k, header in enumerate(headers) if k == index or shares(header.run)]
    return Place(
        sharing.index(index),
        tuple(FrameTimes.checked(headers[k].timing.frame_times) for k in sharing),
        tuple(run_number(headers[k].series.path or "") for k in sharing),
    )


def refuse_repeats(runs: Sequence[OpenRun]) -> None:
    seen: dict[object, int] = {}
    for number, run in enumerate(runs, 1):
        if run.series.path and seen.setdefault(run.series.path.resolve(), number) != number:
            raise InputError(
                f"{run.series.name} is given twice, which would count its data as independent "
                "evidence and inflate every statistic. Give each run once."
            )


def by_run(notices: Sequence[Sequence[str]]) -> list[Notice]:
    """Each distinct notice once, led by the runs that it concerns unless it holds for all."""
    return merge_notices({f"Run {number}": own for number, own in enumerate(notices, 1)})


def design_matrix(
    events: Events,
    frame_times: ArrayLike,
    confounds: Confounds = None,
    *,
    censor: ArrayLike | None = None,
    **options: Any,
) -> Design:
    """The design for volumes sampled at `frame_times` seconds; `.frame` is its DataFrame.

    `options` are those of `glmfmri.design.DesignOptions`, such as `hrf` and `high_pass`.
    """
    place = Place(0, (FrameTimes.checked(frame_times),), (None,))
    built = run_tables.build(events, confounds, censor, place, DesignOptions(**options))
    warn_of(built.notices)
    return built.design
