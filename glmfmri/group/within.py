"""Within-subject factors whose cells are first-level conditions or contrasts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

import pandas as pd

from glmfmri.design.cells import find_column
from glmfmri.design.group.variables import KIND
from glmfmri.errors import InputError, OptionError, listing
from glmfmri.glm import Fit
from glmfmri.glm.expressions import quote
from glmfmri.group.options import GroupModel
from glmfmri.group.sources import MapSource
from glmfmri.notices import Notice

Levels = tuple[str, ...]
"""A cell: one level of each factor."""


def cell_names(model: GroupModel) -> dict[Levels, str]:
    """What each cell is called at the first level, with the last factor changing fastest."""
    cells = list(product(*model.within.values()))
    names: Sequence[str] = model.cells or ["_".join(levels) for levels in cells]
    if len(model.cells) == 1:
        names = [_filled(model.cells[0], dict(zip(model.within, c, strict=True))) for c in cells]
    if len(names) != len(cells):
        raise OptionError(
            f"The within-subject factors have {len(cells)} cells, but cells has {len(names)} "
            f"names. List them in this order: {listing(map(' '.join, cells), 6)}."
        )
    if len({*map(spelling, names)}) < len(names):
        example = "_".join(f"{{{factor}}}" for factor in model.within)
        raise OptionError(
            f"The cells {listing(names, 6)} are not all different, apart from case and "
            f"punctuation. Set cells to a name for each, or to a pattern such as '{example}'."
        )
    return dict(zip(cells, names, strict=True))


def _filled(pattern: str, levels: Mapping[str, str]) -> str:
    for factor, level in levels.items():
        pattern = pattern.replace(f"{{{factor}}}", level)
    return pattern


def spelling(name: str) -> str:
    """One spelling for happy_low, happy:low and happyLow, which is how file names have it."""
    return re.sub(r"[\W_]", "", name.casefold())


def matching_name(cell: str, names: Sequence[str]) -> str | None:
    """The one of the first level's `names` that is this cell's, if there is one."""
    matches = [name for name in names if name == cell]
    matches = matches or [name for name in names if spelling(name) == spelling(cell)]
    if len(matches) > 1:
        raise InputError(
            f"The cell {cell!r} could be {listing(matches)}. Set cells to the exact names."
        )
    return matches[0] if matches else None


def cell_specs(
    cells: Sequence[str], terms_of_runs: Sequence[Mapping[str, Sequence[str]]]
) -> dict[str, str]:
    """The first-level contrast of each cell that these designs have: a column, or a whole basis."""
    specs = {}
    for terms in terms_of_runs:
        for term, columns in terms.items():
            specs[term] = f"basis({quote(term)})"
            specs |= {column: quote(column) for column in columns}
    names = (matching_name(cell, list(specs)) for cell in cells)
    return {name: specs[name] for name in names if name is not None}


def assign_cells(
    sources: Sequence[MapSource], model: GroupModel, notices: list[str]
) -> tuple[list[int], list[MapSource]]:
    """The maps that are of a cell, each with the index of the source that it came from.

    A map finds its `cell` by its name. A first-level fit gives a contrast for each cell.
    """
    fits = [source.data for source in sources if isinstance(source.data, Fit)]
    if not model.within:
        if fits:
            raise InputError(
                "These are first-level fits. Give each subject's fit.contrast(...), or declare "
                "factors over their conditions with within=."
            )
        return list(range(len(sources))), list(sources)
    cells = cell_names(model)
    maps = {part: k for k, source in enumerate(sources) for part in _maps_of(source, cells)}
    if unnamed := [source.name for source in maps if source.condition is None]:
        raise InputError(
            f"Nothing says which cell {listing(unnamed, 3)} belongs to. Give files, first-level "
            "fits, or for each subject a dict of maps by condition."
        )
    present = list(dict.fromkeys(str(source.condition) for source in maps))
    cell_of: dict[str | None, Levels] = {}
    for levels, cell in cells.items():
        if (name := matching_name(cell, present)) is None:
            raise InputError(
                f"No map is of the cell {cell!r}. The first level has "
                f"{listing(fits[0].conditions if fits else present)}. Set cells to their names, "
                f"in the order {listing(map(' '.join, cells), 6)}."
            )
        cell_of[name] = levels
    used = [source for source in maps if source.condition in cell_of]
    if others := [name for name in present if name not in cell_of]:
        text = f"Left out {len(maps) - len(used)} maps that are of no cell: {listing(others, 8)}."
        notices.append(Notice("maps_of_no_cell", text))
    return [maps[source] for source in used], [replace(s, cell=cell_of[s.condition]) for s in used]


def _maps_of(source: MapSource, cells: Mapping[Levels, str]) -> list[MapSource]:
    if not isinstance(fit := source.data, Fit):
        return [source]
    specs = cell_specs([*cells.values()], [design.terms for design in fit.designs])
    return [
        replace(source, data=fit.contrast(spec), name=f"{source.name}, {name}", condition_key=name)
        for name, spec in specs.items()
    ]


def with_factors(
    rows: pd.DataFrame, sources: Sequence[MapSource], model: GroupModel, table: pd.DataFrame | None
) -> pd.DataFrame:
    """Add a column for each within-subject factor. It replaces one that file names gave."""
    rows = rows.copy()
    for position, (name, levels) in enumerate(model.within.items()):
        if table is not None and find_column(table, KIND, name) is not None:
            raise OptionError(
                f"{name!r} is both a within-subject factor and a column of the table. Give the "
                "factor another name."
            )
        if (of_names := find_column(rows, KIND, name)) is not None:
            del rows[rows.columns[of_names]]
        rows[name] = pd.Categorical([s.cell[position] for s in sources], levels, ordered=True)
    return rows
