"""From a run's events and confounds, in any of their formats, to its design."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pandas as pd
from numpy.typing import ArrayLike

from glmfmri.design import Design, DesignOptions, build_design, cells, get_response
from glmfmri.design.matrix import Nuisance
from glmfmri.design.strategies import Strategy
from glmfmri.design.task import TaskColumns
from glmfmri.design.timing import kept_volumes
from glmfmri.errors import InputError
from glmfmri.io.entities import Entities
from glmfmri.io.formats import AfniEvents, DesignMatrix
from glmfmri.io.formats.censor import AfniCensor, as_censor
from glmfmri.io.formats.source import EventFiles, Place
from glmfmri.io.tables import read_events
from glmfmri.runs.confounds import Confounds, choose_confounds
from glmfmri.runs.event_tables import run_named_by, with_event_tables


class NoTask:
    """Stands for the events of a run whose design is to hold the confounds and the drift alone."""


Table: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Events: TypeAlias = Table | EventFiles | DesignMatrix | NoTask | None
Censor: TypeAlias = ArrayLike | os.PathLike[str] | AfniCensor | None

OTHER_FORMATS = (
    "For FSL's, AFNI's or SPM's timing files, or a ready-made design, give --events-format; in "
    "Python, see glmfmri.io.formats."
)


class Built(NamedTuple):
    design: Design
    notices: tuple[str, ...]
    events: pd.DataFrame | None
    """The table that was read, if there was one."""


def build(
    events: Events,
    confounds: Confounds,
    censor: Censor,
    place: Place,
    options: DesignOptions,
    strategy: Strategy | None = None,
    entities: Entities | None = None,
) -> Built:
    """`strategy` takes the place of the options' own.

    The run's `entities` choose event tables. By default they are those in the events' file name.
    """
    volumes, table = len(place.timing.times), None
    nuisance, spikes, options, of_confounds = choose_confounds(
        confounds, strategy or options.strategy, options, volumes
    )
    censor = as_censor(censor)
    if isinstance(censor, AfniCensor):
        censor = censor.read(volumes)
    censor = spikes | ~kept_volumes(censor, volumes)
    if isinstance(events, AfniEvents) and events.durations is None:
        events = replace(events, durations=options.duration)
    if isinstance(events, NoTask):
        rest = Nuisance(place.timing, nuisance, censor, options, [])
        no_events = pd.DataFrame(columns=["onset", "duration", "trial_type"])
        response = get_response(options.hrf, place.timing.tr)
        design = rest.with_task(TaskColumns(), no_events, response)
    elif isinstance(events, DesignMatrix):
        design = events.build(place, nuisance, censor, options)
    else:
        table, stated = (
            events.load(place) if isinstance(events, EventFiles) else (load_events(events), None)
        )
        if entities is None:
            entities = run_named_by(Path(table.attrs.get("source", "")))
        table = with_event_tables(table, options, entities)
        design = build_design(table, place.timing.times, nuisance, censor, options, stated)
    of_events = () if table is None else table.attrs.get("notices", ())
    return Built(design, (*of_events, *of_confounds, *design.notices), table)


def load_events(events: Events) -> pd.DataFrame:
    """The events as a table. For another package's file, the error says how to give it."""
    if isinstance(events, pd.DataFrame):
        return events
    if not isinstance(events, str | os.PathLike):
        hint = f" {OTHER_FORMATS}" if isinstance(events, Mapping | Sequence) else ""
        raise InputError(
            f"Events must be a path or a DataFrame, not a {type(events).__name__}.{hint}"
        )
    path = Path(events)
    if path.suffix.casefold() == ".mat" or path.is_dir():
        raise InputError(f"{path} is not an events table. {OTHER_FORMATS}")
    try:
        table = read_events(path)
        cells.require_column(table, "events", "onset")
    except InputError as error:
        if path.suffix.casefold() in (".tsv", ".csv", ".xlsx") or not path.is_file():
            raise
        raise InputError(f"{error} {OTHER_FORMATS}") from None
    return table
