"""A run's confounds: read from any format, and chosen by a strategy for every command alike."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from glmfmri.design import DesignOptions, cells
from glmfmri.design.confounds import KIND, check_rows, chosen_columns, with_distinct_names
from glmfmri.design.fmriprep import apply_strategy, decided_columns, has_columns, is_fmriprep_table
from glmfmri.design.strategies import MOTION, Strategy
from glmfmri.errors import InputError, OptionError, listing
from glmfmri.io.entities import parse_entities
from glmfmri.io.formats import Motion
from glmfmri.io.formats.motion import read_regressors
from glmfmri.io.sidecars import read_metadata
from glmfmri.io.tables import read_confounds
from glmfmri.notices import Notice
from glmfmri.options import changed
from glmfmri.runs.extra_tables import find_extra_tables

_Part: TypeAlias = str | os.PathLike[str] | pd.DataFrame | np.ndarray | Motion
Confounds: TypeAlias = _Part | Sequence[_Part] | None


_IS_MOTION = "is_motion"
"""Among its `attrs`, this marks the table of another package's motion file."""


class Choice(NamedTuple):
    table: pd.DataFrame | None
    censor: np.ndarray
    """True for each volume that the strategy leaves out."""
    options: DesignOptions
    """Those to build the design with, now that the confounds are chosen."""
    notices: tuple[str, ...]


def choose_confounds(
    confounds: Confounds, strategy: Strategy | None, options: DesignOptions, volumes: int
) -> Choice:
    """What of a run's confounds goes into its design.

    With no strategy, `confound_columns` picks from all tables. With neither, fMRIPrep's table gets
    the default strategy and any other is used whole. A strategy takes from fMRIPrep's table only
    what it or `confound_columns` names. Any other table stays whole, but for the kinds of column
    that the strategy was told about, unless `confound_columns` names some of its columns.
    """
    if strategy is not None:
        find_extra_tables(None, strategy.extra_tables)  # only a run has a file to find them by
    tables = _load_all(confounds)
    joined = _side_by_side(tables)
    if joined is None:
        _refuse_without_table(strategy)
        return Choice(None, np.zeros(volumes, bool), options, ())
    check_rows(joined, volumes)
    notices = joined.attrs.get("notices", ())
    is_menu = [_is_menu(table, strategy is not None and table is tables[0]) for table in tables]
    if strategy is None and (options.confound_columns or not any(is_menu)):
        return Choice(joined, np.zeros(volumes, bool), _with_motion(options, tables), notices)
    if strategy is None:
        notices += (_DEFAULT_STRATEGY,)
        strategy = Strategy()
    named = chosen_columns(joined, options.confound_columns) if options.confound_columns else set()
    further = set(named)
    for table, menu in zip(tables, is_menu, strict=True):
        if not menu and named.isdisjoint(cells.headers(table)):
            further |= set(cells.headers(table)) - decided_columns(table, strategy)
    has_motion = any(is_menu) or has_columns(joined, MOTION)
    if not has_motion and "motion" not in strategy.model_fields_set:
        strategy = strategy.model_copy(update={"motion": 0})
    # The JSON sidecars say which mask each CompCor component is from.
    sources = [Path(table.attrs["source"]) for table in tables if table.attrs.get("source")]
    sidecars = [source.with_suffix(".json") for source in sources if strategy.compcor]
    described = read_metadata(path for path in sidecars if path.is_file())
    chosen = apply_strategy(joined, strategy, described, sorted(further))
    table = chosen.table if chosen.table.shape[1] else None
    changes: dict[str, Any] = {"confound_columns": () if table is None else ("*",)}
    if chosen.has_drift:
        strategy.check_drift(options.drift)
        if not changed(options, ["drift", "high_pass"]):
            changes["drift"] = "none"  # CompCor's own cosines take the default terms' place
    options = options.model_copy(update=changes)
    return Choice(table, chosen.censor, options, (*notices, *chosen.notices))


_DEFAULT_STRATEGY = Notice(
    "default_confounds",
    "Of fMRIPrep's confounds, the six motion parameters are used, and non-steady-state volumes are "
    "censored. To choose others, set motion, tissue, compcor or confound_columns.",
)


def _is_menu(table: pd.DataFrame, may_lack_motion: bool) -> bool:
    """Whether the table is fMRIPrep's, to choose from. tedana's has its name, and other columns."""
    name = Path(cells.source(table, KIND)).name
    is_named_so = parse_entities(name).get("desc") == "confounds"
    usual = may_lack_motion and decided_columns(table, Strategy(motion=6, tissue=(), compcor=0))
    return is_fmriprep_table(table) or (is_named_so and bool(usual or has_columns(table, MOTION)))


def _refuse_without_table(strategy: Strategy | None) -> None:
    """Raise if a run that has no confounds was given options that need them."""
    if strategy is None:
        return
    strategy.check()
    asked = sorted(name for name, value in strategy.given().items() if value)
    if asked := [name for name in asked if name != "censor_non_steady"]:
        raise OptionError(
            f"The run has no confounds for {listing(asked)} to work on. Give its table as "
            "confounds (--confounds)."
        )


def _with_motion(options: DesignOptions, tables: list[pd.DataFrame]) -> DesignOptions:
    """Choosing columns of another table must not drop the motion that was given beside it."""
    wanted = options.confound_columns
    if not wanted or len(tables) < 2 or not any(table.attrs.get(_IS_MOTION) for table in tables):
        return options
    patterns = [pattern.strip() for request in wanted for pattern in request.split(",")]
    if any(cells.matching(pattern, MOTION) for pattern in patterns):
        return options
    return options.model_copy(update={"confound_columns": (*MOTION, *wanted)})


def parts_of(confounds: Confounds) -> list[Any]:
    parts = confounds if isinstance(confounds, list | tuple) else [confounds]
    return [part for part in parts if part is not None]


def load_confounds(confounds: Confounds) -> pd.DataFrame | None:
    """Every column of every table, side by side. One that holds stray text is left as text."""
    return _side_by_side(_load_all(confounds))


def _load_all(confounds: Confounds) -> list[pd.DataFrame]:
    """The tables, with a name on every column that no other has."""
    tables = [*map(read_part, parts_of(confounds))]
    holders = [cells.source(table, KIND) for table in tables if set(MOTION) & set(table)]
    names = [name for table in tables for name in set(cells.headers(table))]
    if twice := [name for name in MOTION if names.count(name) > 1]:
        raise InputError(f"{' and '.join(holders)} both hold {listing(twice)}. Give motion once.")
    taken: set[str] = set()
    return [with_distinct_names(table, taken) for table in tables]


def read_part(part: Any) -> pd.DataFrame:
    """One source of confounds as a table, with a row for each volume."""
    if isinstance(part, Motion):
        table = part.read()
        table.attrs[_IS_MOTION] = True
        return table
    if isinstance(part, str | os.PathLike):
        return _read(Path(part))
    if isinstance(part, np.ndarray) and part.ndim in (1, 2):
        part = pd.DataFrame(part)
    if not isinstance(part, pd.DataFrame):
        raise InputError(
            "Confounds must be a path, a DataFrame, a (volumes, columns) array or a Motion, or a "
            "list of those."
        )
    return part


def _read(path: Path) -> pd.DataFrame:
    """Read a file of confounds, and refuse one that seems to be AFNI's list of kept volumes."""
    if path.suffix.casefold() == ".mat":
        return read_regressors(path)
    table = read_confounds(path, keep_text=True)
    is_one_column = path.suffix.casefold() == ".1d" and table.shape[1] == 1
    if is_one_column and table.isin([0, 1]).all(axis=None) and table.to_numpy().mean() > 0.5:
        raise InputError(
            f"{path} holds only 1s and 0s, like AFNI's censor files, and as a confound it would "
            "censor nothing. Give it as censor (--censor). If it is a regressor, name it .txt."
        )
    return table


def _side_by_side(tables: list[pd.DataFrame]) -> pd.DataFrame | None:
    """Join tables with equally many rows by position. None if there are no tables."""
    if len(tables) < 2:
        return next(iter(tables), None)
    sources = [cells.source(table, KIND) for table in tables]
    if len({len(table) for table in tables}) > 1:
        counts = ", ".join(f"{s} has {len(t)}" for s, t in zip(sources, tables, strict=True))
        raise InputError(f"Confounds need a row for each volume, but their rows differ: {counts}.")
    joined = pd.concat([table.set_axis(range(1, len(table) + 1)) for table in tables], axis=1)
    notices = tuple(notice for table in tables for notice in table.attrs.get("notices", ()))
    joined.attrs = {"source": " with ".join(sources), "row_noun": "row", "notices": notices}
    return joined
