"""From a run's events and confounds, in any of their formats, to its design."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmfmri.design import Design, DesignOptions, build_design, cells
from glmfmri.design.strategies import MOTION
from glmfmri.errors import InputError, listing
from glmfmri.io.formats import AfniEvents, DesignMatrix, Motion
from glmfmri.io.formats.motion import read_regressors
from glmfmri.io.formats.source import EventFiles, Place
from glmfmri.io.tables import read_confounds, read_events

Table: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Events: TypeAlias = Table | EventFiles | DesignMatrix
Confounds: TypeAlias = Table | np.ndarray | Motion | Sequence[Table | np.ndarray | Motion] | None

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
    censor: ArrayLike | None,
    place: Place,
    options: DesignOptions,
) -> Built:
    nuisance, table = load_confounds(confounds), None
    options = _with_motion(options, confounds)
    if isinstance(events, AfniEvents) and events.durations is None:
        events = replace(events, durations=options.duration)
    if isinstance(events, DesignMatrix):
        design = events.build(place, nuisance, censor, options)
    else:
        table, stated = (
            events.load(place) if isinstance(events, EventFiles) else (load_events(events), None)
        )
        design = build_design(table, place.timing.times, nuisance, censor, options, stated)
    tables = [one for one in (table, nuisance) if one is not None]
    of_files = [notice for one in tables for notice in one.attrs.get("notices", ())]
    return Built(design, (*of_files, *design.notices), table)


def load_events(events: Events) -> pd.DataFrame:
    if isinstance(events, pd.DataFrame):
        return events
    if not isinstance(events, str | os.PathLike):
        hint = f" {OTHER_FORMATS}" * isinstance(events, Mapping | Sequence)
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
        if path.suffix.casefold() in (".tsv", ".csv") or not path.is_file():
            raise
        raise InputError(f"{error} {OTHER_FORMATS}") from None
    return table


def load_confounds(confounds: Confounds) -> pd.DataFrame | None:
    if confounds is None or isinstance(confounds, pd.DataFrame):
        return confounds
    if isinstance(confounds, Motion):
        return confounds.read()
    if isinstance(confounds, str | os.PathLike):
        path = Path(confounds)
        return read_regressors(path) if path.suffix.casefold() == ".mat" else read_confounds(path)
    if isinstance(confounds, np.ndarray) and confounds.ndim in (1, 2):
        return pd.DataFrame(confounds).rename(columns=lambda index: f"confound_{index + 1}")
    if isinstance(confounds, list | tuple) and not any(
        isinstance(part, list | tuple) for part in confounds
    ):
        return _side_by_side([t for t in map(load_confounds, confounds) if t is not None])
    raise InputError(
        "Confounds must be a path, a DataFrame, a (volumes, columns) array or a Motion, or a list "
        "of those."
    )


def _side_by_side(tables: list[pd.DataFrame]) -> pd.DataFrame | None:
    if len(tables) < 2:
        return next(iter(tables), None)
    sources = [cells.source(table, "confounds") for table in tables]
    if len({len(table) for table in tables}) > 1:
        counts = ", ".join(f"{s} has {len(t)}" for s, t in zip(sources, tables, strict=True))
        raise InputError(f"Confounds need a row for each volume, but their rows differ: {counts}.")
    joined = pd.concat([table.set_axis(range(1, len(table) + 1)) for table in tables], axis=1)
    if twice := [name for name in MOTION if cells.headers(joined).count(name) > 1]:
        raise InputError(f"{' and '.join(sources)} both hold {listing(twice)}. Give motion once.")
    notices = tuple(notice for table in tables for notice in table.attrs.get("notices", ()))
    joined.attrs = {"source": " with ".join(sources), "row_noun": "row", "notices": notices}
    return joined


def _with_motion(options: DesignOptions, confounds: Confounds) -> DesignOptions:
    """Choosing columns of another table must not drop the motion that was given beside it."""
    wanted = options.confound_columns
    parts = confounds if isinstance(confounds, list | tuple) else ()
    if not wanted or not any(isinstance(part, Motion) for part in parts):
        return options
    patterns = [pattern.strip() for request in wanted for pattern in request.split(",")]
    if any(cells.matching(pattern, MOTION) for pattern in patterns):
        return options
    return options.model_copy(update={"confound_columns": (*MOTION, *wanted)})
