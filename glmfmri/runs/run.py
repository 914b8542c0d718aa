"""A run as the user gives it, and the same run opened and checked, with no voxel read yet."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from glmfmri.design import Design, DesignOptions
from glmfmri.design.events import LogOutlastsScanError
from glmfmri.design.rows import for_entities
from glmfmri.design.strategies import Strategy
from glmfmri.design.timing import FrameTimes
from glmfmri.errors import GlmfmriError, InputError, warn_of
from glmfmri.io.entities import parse_entities
from glmfmri.io.formats import AfniCensor, Motion
from glmfmri.io.formats.censor import as_censor
from glmfmri.io.formats.source import Place, Source, run_number
from glmfmri.io.series import Series, open_series
from glmfmri.io.timing import Timing, resolve_timing
from glmfmri.notices import Notice, as_notice, merge_notices
from glmfmri.options import takes
from glmfmri.public.arguments import check_type
from glmfmri.public.nilearn_objects import from_nilearn
from glmfmri.results.provenance import describe
from glmfmri.runs.confounds import parts_of, read_part
from glmfmri.runs.event_tables import run_named_by
from glmfmri.runs.extra_tables import find_extra_tables
from glmfmri.runs.tables import Censor, Confounds, Events, build


@dataclass(frozen=True, repr=False, eq=False)
class Run:
    """One BOLD run and what happened in it.

    `bold` is a path, a nibabel image or a (time, voxels) array. `events` and `confounds` are paths,
    DataFrames or other packages' files (`glmfmri.io.formats`); confounds may be a list of those.
    Volume k was sampled at `start_time` + k·`tr` seconds; both default to what the sidecar or
    header says. `censor` gives volumes to leave out, as indices from 0, a mask or AFNI's file.
    `sidecars` are JSON files that hold the timing, if it is not beside `bold`; later ones win.
    `strategy` chooses this run's confounds, in place of options such as `motion` and `censor_fd`.

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> events = pd.DataFrame({"onset": [10, 70], "duration": 20, "trial_type": "tap"})
    >>> series = np.random.default_rng(0).normal(100, 1, (60, 50))
    >>> gf.fit_glm(gf.Run(series, events, tr=2, censor=[0, 1])).designs[0].kept[:3].tolist()
    [False, False, True]
    """

    bold: Any
    events: Events
    confounds: Confounds = None
    tr: float | None = None
    start_time: float | None = None
    _: KW_ONLY
    censor: Censor = None
    sidecars: Sequence[Path] = ()
    strategy: Strategy | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "bold", from_nilearn(self.bold))
        check_type("In Run, sidecars", self.sidecars, Sequence[Path])
        check_type("In Run, strategy", self.strategy, Strategy | None)

    def __repr__(self) -> str:
        return f"<Run: {describe(self.bold)}, events from {describe(self.events)}>"


@dataclass(frozen=True)
class _Header:
    """A run of which only the image's header and the sidecars have been read."""

    source: Run
    series: Series
    timing: Timing

    @property
    def parts(self) -> list[Any]:
        return [self.source.events, *parts_of(self.source.confounds), self.source.censor]


@dataclass(frozen=True)
class OpenRun(_Header):
    """A run whose tables have been read too, and whose design is built."""

    design: Design
    notices: tuple[str, ...]
    events: pd.DataFrame | None = None
    """The events as they were read, in seconds from this run's start."""
    confounds: Sequence[pd.DataFrame] = ()
    """The tables as they were read, with the columns that the design leaves out."""


Builder = Callable[[Timing, DesignOptions], Design]
"""Makes a run's design in place of its events, confounds and censor, given the run's options."""


def as_runs(runs: Run | Iterable[Run]) -> list[Run]:
    listed = list(runs) if isinstance(runs, Iterable) else [runs]
    if not listed or not all(isinstance(run, Run) for run in listed):
        raise InputError("Give a Run or a list of them, as in fit_glm(Run(bold, events)).")
    return listed


def open_runs(runs: Sequence[Run], options: DesignOptions) -> list[OpenRun]:
    """Read every header and table and build every design, so that errors come before any work."""
    opened = []
    for number, run in enumerate(open_each(runs, options), 1):
        if isinstance(run, GlmfmriError):
            raise run if len(runs) == 1 else type(run)(f"Run {number}: {run}")
        opened.append(run)
    refuse_repeats(opened)
    return opened


def open_each(
    runs: Sequence[Run], options: DesignOptions, builders: Sequence[Builder] = ()
) -> list[OpenRun | GlmfmriError]:
    """Open each of one subject's runs. One that cannot be opened is replaced by its error."""
    results = [_attempt(_open_header, run) for run in runs]
    headers = {k: outcome for k, outcome in enumerate(results) if isinstance(outcome, _Header)}
    errors = [outcome for outcome in results if isinstance(outcome, GlmfmriError)]
    shares_files = any(isinstance(part, Source) for h in headers.values() for part in h.parts)
    if shares_files and errors:  # cutting up a file needs every run's length
        return [errors[0] if k in headers else outcome for k, outcome in enumerate(results)]

    def design(index: int, options: DesignOptions) -> OpenRun:
        header = headers[index]
        options = for_entities(options, parse_entities((header.series.path or Path()).name))
        if not builders:
            return _with_design(header, [*headers.values()], options)
        built = builders[index](header.timing, options)
        return OpenRun(**vars(header), design=built, notices=header.timing.notices + built.notices)

    for index in headers:
        results[index] = _attempt(design, index, options)
    whole = [outcome for outcome in results if isinstance(outcome, OpenRun)]
    for index, header in headers.items():
        if any(_shows_early_stop(run, header.timing, results[index]) for run in whole):
            vouched = options.model_copy(update={"stopped_early": True})
            results[index] = _attempt(design, index, vouched)
    return results


def _attempt(work: Callable[..., Any], *arguments: Any) -> Any:
    """What `work` returns for these arguments, or else the `GlmfmriError` that it raises."""
    try:
        return work(*arguments)
    except GlmfmriError as error:
        return error


def _shows_early_stop(whole: OpenRun, timing: Timing, error: object) -> bool:
    """Whether another run, at the same TR and filled by its own events, is as long as this log."""
    if not isinstance(error, LogOutlastsScanError):
        return False
    end = whole.timing.frame_times[-1]
    loses_events = any(as_notice(notice).code == "events_outside_run" for notice in whole.notices)
    return (
        math.isclose(whole.timing.tr, timing.tr, rel_tol=1e-3)
        and not loses_events
        and whole.design.events["onset"].max() > end / 2
        and error.last_onset < 1.25 * end
    )


def _open_header(run: Run) -> _Header:
    series = open_series(run.bold)
    timing = resolve_timing(series, run.tr, run.start_time, [*map(Path, run.sidecars)])
    return _Header(replace(run, censor=as_censor(run.censor)), series, timing)


def _with_design(header: _Header, headers: Sequence[_Header], options: DesignOptions) -> OpenRun:
    """Take the run's rows of any file that it shares with others, and build its design."""
    run, series, timing = header.source, header.series, header.timing

    def rows_of_run(part: Any) -> Any:
        may_be_shared = isinstance(part, Motion | AfniCensor)
        return part.of_run(_place(part, header, headers)) if may_be_shared else part

    parts, censor = [*map(rows_of_run, parts_of(run.confounds))], rows_of_run(run.censor)
    if strategy := run.strategy or options.strategy:
        parts += find_extra_tables(series.path, strategy.extra_tables)
        # The run now names those tables itself, so opening it again does not add them twice.
        strategy = strategy.model_copy(update={"extra_tables": ()})
    confounds = parts if len(parts) > 1 else next(iter(parts), None)
    run = replace(run, confounds=confounds, censor=censor, strategy=strategy)
    place, tables = _place(run.events, header, headers), [*map(read_part, parts)]
    entities = run_named_by(series.path or Path())
    design, notices, events = build(run.events, tables, censor, place, options, strategy, entities)
    return OpenRun(run, series, timing, design, (*timing.notices, *notices), events, tables)


def _place(source: Any, own: _Header, headers: Sequence[_Header]) -> Place:
    """Where the run with its `own` header stands among those that share another package's file."""
    is_like = source.is_like if isinstance(source, Source) else lambda part: False
    sharing = [header for header in headers if header is own or any(map(is_like, header.parts))]
    return Place(
        [header is own for header in sharing].index(True),
        tuple(FrameTimes.checked(header.timing.frame_times) for header in sharing),
        tuple(run_number(header.series.path or "") for header in sharing),
    )


def refuse_repeats(runs: Sequence[OpenRun]) -> None:
    """Raise if two runs are the same file."""
    seen: dict[object, int] = {}
    for number, run in enumerate(runs, 1):
        if run.series.path and seen.setdefault(run.series.path.resolve(), number) != number:
            raise InputError(
                f"{run.series.name} is given twice, which would count its data as independent "
                "evidence and inflate every statistic. Give each run once."
            )


def by_run(notices: Sequence[Sequence[str]]) -> list[Notice]:
    """Each distinct notice once, led by the runs that it concerns unless it holds for all."""
    return merge_notices({f"Run {number}": of_run for number, of_run in enumerate(notices, 1)})


@takes(DesignOptions)
def design_matrix(
    events: Events,
    frame_times: ArrayLike,
    confounds: Confounds = None,
    *,
    censor: Censor = None,
    **options: Any,
) -> Design:
    """The design for volumes sampled at `frame_times` seconds; `.frame` is its DataFrame.

    `events`, `confounds` and `censor` are as in a `Run`. `options` are those of `DesignOptions`,
    such as `hrf` and `motion`.

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> events = pd.DataFrame({"onset": [10, 70], "duration": 20, "trial_type": ["face", "house"]})
    >>> gf.design_matrix(events, 2 * np.arange(60), hrf="glover").task_columns
    ('face', 'house')
    """
    place = Place(0, (FrameTimes.checked(frame_times),), (None,))
    built = build(events, confounds, censor, place, DesignOptions(**options))
    warn_of(built.notices)
    return built.design
