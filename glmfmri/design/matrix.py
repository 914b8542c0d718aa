"""One run's design matrix, put together from its task, confound and drift columns."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmfmri import display, hooks
from glmfmri.design import cells
from glmfmri.design.checks import check_events
from glmfmri.design.confounds import HOW_TO_CHOOSE, confound_columns, with_one_drift
from glmfmri.design.drift import drift_columns
from glmfmri.design.events import KIND, clean_events, within_run
from glmfmri.design.options import DesignOptions
from glmfmri.design.response_times import ResponseTimes
from glmfmri.design.responses import Response, get_response
from glmfmri.design.stated import Stated
from glmfmri.design.stimuli import Stimulus
from glmfmri.design.task import TaskColumns, task_columns
from glmfmri.design.timing import FrameTimes, kept_volumes
from glmfmri.errors import DesignError, counted, listing
from glmfmri.notices import Notice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_COLUMNS = 5000


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """The design matrix of one run, and what its columns mean.

    `design_matrix` makes one, and a fit has one for each run in `designs`.

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> events = pd.DataFrame({"onset": [10, 70], "duration": 20, "trial_type": "tap"})
    >>> gf.design_matrix(events, 2 * np.arange(60), hrf="spm+derivative").terms
    {'tap': ('tap', 'tap_derivative')}
    """

    frame: pd.DataFrame
    """All volumes × columns, indexed by frame time: task, confounds, drift, constant."""
    kept: np.ndarray
    """True for each volume that is fitted, False for a censored one."""
    terms: dict[str, tuple[str, ...]]
    """Each condition's or modulator's columns. A canonical column is first, named as its term."""
    confound_columns: tuple[str, ...]
    """The names of the columns of `frame` that are confounds."""
    drift_columns: tuple[str, ...]
    """The names of the columns that model slow drift."""
    constant_column: str
    """The name of the column of ones."""
    absent: tuple[str, ...]
    """Conditions and modulators that were named but have no data, and no column, in this run."""
    events: pd.DataFrame
    """The modelled events by onset: onset (shifted), duration, trial_type, the other columns.

    Ready-made columns have no known events: there is then a row per condition, without times.
    """
    response: Response
    """The haemodynamic response that the events were convolved with."""
    notices: tuple[str, ...]
    """What was decided or left out while the design was built."""
    reachable_events: pd.DataFrame = field(default_factory=pd.DataFrame)
    """As `events`, but with those of conditions that no fitted volume shows.

    Trials are taken from these, since who is in `events` depends on the labels.
    """
    matches: np.ndarray | None = None
    """If conditions are defined by queries, how many of them take each row of the run's events."""
    stimuli: dict[str, Stimulus] = field(default_factory=dict)
    """What each task column was made from, if that is known and the response is one curve."""
    response_times: ResponseTimes | None = None
    """If the events have any, and they are not the events' durations."""
    seed_spread: tuple[dict[str, float], np.ndarray] | None = None
    """For each interaction of a PPI, the change in the seed's SD as a share of its mean, and the
    covariance (interactions, interactions) of those changes."""

    @property
    def frame_times(self) -> np.ndarray:
        """The time in seconds at which each volume was sampled."""
        return self.frame.index.to_numpy()

    @property
    def tr(self) -> float:
        """The usual time between volumes, in seconds."""
        return FrameTimes(self.frame_times).tr

    @property
    def task_columns(self) -> tuple[str, ...]:
        """The names of the columns that model conditions and their modulators."""
        return tuple(name for names in self.terms.values() for name in names)

    def plot(self) -> "Figure":
        """Draw the design matrix."""
        return hooks.plot("plot_design", self)

    def _repr_html_(self) -> str:
        summary = [
            f"{len(self.frame):,} volumes, of which {(~self.kept).sum()} are censored.",
            f"Conditions: {listing(self.terms, 12)}. Response: {self.response.name}.",
            f"Columns: {len(self.task_columns)} of the task, "
            f"{counted(len(self.confound_columns), 'confound')}, "
            f"{counted(len(self.drift_columns), 'drift term')} and a constant.",
        ]
        return display.summary_html("Design", summary, self.notices)

    def __repr__(self) -> str:
        censored = f" ({(~self.kept).sum()} censored)" if not self.kept.all() else ""
        return (
            f"<Design: {len(self.frame)} volumes{censored} × {self.frame.shape[1]} columns; "
            f"{listing(self.terms, 6)} with {self.response.name}; "
            f"{counted(len(self.confound_columns), 'confound')}, "
            f"{counted(len(self.drift_columns), 'drift term')}>"
        )


def build_design(
    events: pd.DataFrame,
    frame_times: ArrayLike,
    confounds: pd.DataFrame | None = None,
    censor: ArrayLike | None = None,
    options: DesignOptions | None = None,
    stated: Stated | None = None,
) -> Design:
    """Build one run's design from its events, its frame times in seconds and its confounds.

    `censor` is volume indices from 0, or one boolean per volume with True to drop it. Errors quote
    a table's index as line numbers if its `attrs["source"]` names a file, and as rows otherwise.
    `stated` is what another package's timing files add to the options.
    """
    options = options or DesignOptions()
    notices: list[str] = []
    timing = FrameTimes.checked(frame_times)
    response = get_response(options.hrf, timing.tr)
    cleaned = clean_events(events, options, notices, stated)
    modelled = within_run(cleaned, timing, response.support, notices, options.stopped_early)
    notices += check_events(modelled, timing, options)

    main_effects = len(set(modelled.labels)) * len(response.kernels)
    rest = Nuisance(timing, confounds, censor, options, notices, main_effects)
    task = task_columns(modelled, response, timing.times, rest.kept, options, notices)
    if not task.terms:
        raise DesignError(
            f"{cells.source(events, KIND)} has no events whose response reaches a fitted volume. "
            "Check the onsets, the amplitudes and the censoring."
        )
    reachable = modelled.as_frame(options)
    seen = reachable.loc[reachable["trial_type"].isin(list(task.terms)).to_numpy()]
    design = rest.with_task(task, seen, response)
    return replace(design, reachable_events=reachable, matches=cleaned.matches)


class Nuisance:
    """A run's confound columns, drift columns and kept volumes, to which a task is then joined.

    `task_size` is roughly the number of task columns, which spares building a design that cannot
    fit. `covariates` and `own_drift` are as in `design_from_columns`.
    """

    def __init__(
        self,
        timing: FrameTimes,
        confounds: pd.DataFrame | None,
        censor: ArrayLike | None,
        options: DesignOptions,
        notices: list[str],
        task_size: int = 0,
        covariates: pd.DataFrame | None = None,
        own_drift: np.ndarray | None = None,
    ) -> None:
        kept = kept_volumes(censor, len(timing.times))
        columns, kept = confound_columns(confounds, options.confound_columns, kept, notices)
        given, kept = confound_columns(covariates, (), kept, notices)
        taken = set(given)
        columns = given | {cells.claim(name, taken): values for name, values in columns.items()}
        drift = drift_columns(timing, options) if own_drift is None else own_drift
        if task_size >= min(len(kept), MAX_COLUMNS) or kept.sum() <= drift.shape[1] + 2:
            _check_room(kept, task_size, len(columns), drift.shape[1])
        is_cosine = options.drift == "cosine" and own_drift is None
        self.confounds, self.drift = with_one_drift(columns, drift, is_cosine, kept, notices)
        self.times, self.kept, self.notices = timing.times, kept, notices

    def with_task(self, task: TaskColumns, events: pd.DataFrame, response: Response) -> Design:
        """The design of the task's columns, these and a constant, under distinct names."""
        confounds, drift, kept = self.confounds, self.drift, self.kept
        _check_room(kept, len(task.columns), len(confounds), drift.shape[1])

        # Conditions keep their names, absent ones too, so that a name means one thing in all runs.
        taken = {*task.columns, *task.terms, *task.absent}
        confound_names = tuple(cells.claim(name, taken) for name in confounds)
        for name, new in zip(confounds, confound_names, strict=True):
            if new != name:
                text = f"The confound {name!r} is called {new!r} in the design: its name is taken."
                self.notices.append(Notice("confound_renamed", text))
        drift_names = tuple(cells.claim(f"drift_{k + 1}", taken) for k in range(drift.shape[1]))
        constant = cells.claim("constant", taken)
        columns = [*task.columns.values(), *confounds.values(), drift, np.ones(len(kept))]
        names = [*task.columns, *confound_names, *drift_names, constant]
        kept.flags.writeable = False
        return Design(
            frame=pd.DataFrame(np.column_stack(columns), pd.Index(self.times, name="time"), names),
            kept=kept,
            terms=task.terms,
            confound_columns=confound_names,
            drift_columns=drift_names,
            constant_column=constant,
            absent=tuple(task.absent),
            events=events,
            reachable_events=events,
            response=response,
            stimuli=task.stimuli,
            response_times=task.response_times,
            notices=tuple(self.notices),
        )


def _check_room(kept: np.ndarray, task: int, confounds: int, drift: int) -> None:
    """Raise if there are too many columns for the kept volumes, and blame the largest cause."""
    columns, volumes = task + confounds + drift + 1, int(kept.sum())
    if columns < volumes and columns <= MAX_COLUMNS:
        return
    trouble = "so no degrees of freedom remain to estimate the noise"
    if columns < volumes:
        trouble = f"and the limit is {MAX_COLUMNS} columns"
    censored = len(kept) - volumes
    remedies = [
        (task, "Model fewer conditions (see condition_column), or use a smaller response basis."),
        (confounds, HOW_TO_CHOOSE),
        (drift, "Check that the TR is in seconds, or lengthen high_pass."),
        (censored, "Censor fewer volumes, or leave this run out."),
    ]
    raise DesignError(
        f"The design has {columns} columns ({task} task, {confounds} confound, {drift} drift and "
        f"the constant) for {counted(volumes, 'volume')}"
        f"{f' left after censoring {censored}' if censored else ''}, {trouble}. "
        f"{max(remedies, key=lambda remedy: remedy[0])[1]}"
    )
