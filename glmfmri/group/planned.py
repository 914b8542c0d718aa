"""The group analyses that a study's model plans, as far as they bear on earlier stages."""

import re
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.design import Design
from glmfmri.design.group.formula import SUBJECT, parse_formula
from glmfmri.engine.registry import REGISTRY
from glmfmri.engine.step import Tables
from glmfmri.errors import (
    DesignError,
    InputError,
    NotEstimableError,
    listing,
    located,
    suggestion,
)
from glmfmri.glm.expressions import ContrastSpec
from glmfmri.group.covariates import dataset_table
from glmfmri.group.fit import ROW, plan_group
from glmfmri.group.options import GroupTable
from glmfmri.group.sources import without_entities
from glmfmri.group.table import subject_labels, unpadded_label
from glmfmri.group.within import cell_names, cell_specs, matching_name
from glmfmri.io.images import existing_file
from glmfmri.io.regions import Regions, resolve_mask
from glmfmri.paths import split_choice
from glmfmri.runs.summaries import FIGURES
from glmfmri.thresholds.batch import check_conjunctions
from glmfmri.thresholds.options import naming_atlas, with_atlas


def analyses(tables: Tables, rows: str = "maps") -> dict[str, GroupTable]:
    """Each [groups.NAME] by name, and under "" [group], which is implied if there is no other.

    Only those with these `rows` are given.
    """
    every = dict(tables.options("groups"))
    if tables.has("group") or not every:
        every = {"": tables.options("group"), **every}
    return {name: options for name, options in every.items() if options.rows == rows}


def naming(analysis: str) -> AbstractContextManager[None]:
    """Say in any error which of the named analyses it is about."""
    return located(f"In [groups.{analysis}]") if analysis else nullcontext()


def group_regions(options: GroupTable, tables: Tables) -> tuple[Any, Regions | None]:
    """An analysis's mask, and the atlas that names its clusters. All subjects must share them."""
    regions = tables.options("regions")
    atlas = naming_atlas(options.atlas, regions)
    if options.atlas is None and atlas and atlas.patterns:
        atlas = None
    mask = resolve_mask(options.mask, with_atlas(regions, options.atlas))
    for place in (mask, atlas):
        if isinstance(place, Regions):
            place.check()
            if place.patterns:
                raise InputError(
                    f"{listing(place.patterns)} differs between subjects, and a group's maps need "
                    "one mask or atlas for all. Give an image in the template's space."
                )
    return mask, atlas


def covariates(
    options: GroupTable, tables: Tables, dataset: Path, of_trials: Collection[str] = ()
) -> pd.DataFrame | None:
    """The table that the model needs, if any, checked for the model's columns and files.

    The columns of the runs' figures are empty until a `Selection` knows which runs count. The
    table need not have the columns `of_trials`, which those bring with them.
    """
    for path in (options.mask, *options.mesh, *options.covariates):
        if isinstance(path, Path):
            existing_file(split_choice(path)[0], "group level's file")
    columns = [name for name in options.columns if name not in of_trials]
    if options.table is None and not columns:
        return None
    instead, summaries = options.table, tables.options("summaries")
    if instead and instead.is_dir():
        dataset, instead = instead, None
    figures = [*FIGURES, *summaries]
    table = dataset_table(dataset, columns, instead, options.covariates, figures)
    for name in summaries.keys() & set(columns) - set(table.attrs.get("figures", ())):
        raise InputError(
            f"{name!r} is both under [summaries] and a column of {table.attrs['source']}. Rename "
            "the summary."
        )
    return table


def rows_of(table: pd.DataFrame, subjects: Collection[str]) -> pd.DataFrame:
    """The rows of these subjects, or all if the table names none."""
    if (labels := subject_labels(table)) is None:
        return table
    wanted = set(map(unpadded_label, subjects))
    return table.loc[[unpadded_label(label) in wanted for label in labels]]


def check_analyses(tables: Tables, dataset: Path) -> None:
    """Raise for each slip that the model and the dataset's tables show by themselves."""
    subjects = sorted(folder.name for folder in dataset.glob("sub-*/"))
    for name in analyses(tables, "trials"):
        with naming(name):
            if not (tables.has("trials") and tables.has("regions")):
                raise InputError("A model of trials needs the tables [trials] and [regions].")
    for name, options in analyses(tables).items():
        with naming(name):
            group_regions(options, tables)
            table = covariates(options, tables, dataset)
            is_plain = not (name or options.subjects or options.within)
            if options.conjunctions or not is_plain:
                # A plain [group] must not hold up the first subjects of a study that is under way.
                with suppress(DesignError, NotEstimableError) if is_plain else nullcontext():
                    _check_conjunctions(options, tables, _rehearse(options, table, subjects))


def _check_conjunctions(options: GroupTable, tables: Tables, terms: Collection[str]) -> None:
    """A part names a map, a term of the model or both. Without [contrasts], maps are not known.

    Nor are other analyses' maps, whose names have several words, as in "rsa size" or faces_ppi_ffa.
    """
    maps = tables.options("contrasts")
    if not (terms and maps) or any(isinstance(spec, list | tuple) for spec in maps.values()):
        return
    names = [*maps, *options.maps]
    known = [*names, *terms, *(f"{name}: {term}" for name in names for term in terms)]
    if _has_other_maps(tables):
        for parts in options.conjunction_parts.values():
            known += [part for part in parts if re.search("[ _]", part.partition(":")[0])]
    check_conjunctions(options, known)


def _has_other_maps(tables: Tables) -> bool:
    others = (e for step, e in REGISTRY.items() if e.level == "participant" and step != "fit")
    return any(tables.has(entry.table) for entry in others)


def _rehearse(
    options: GroupTable, table: pd.DataFrame | None, subjects: Sequence[str]
) -> Collection[str]:
    """Plan the analysis as if every subject had maps, and return the names of its tests.

    There are none if the plan depends on what the maps are like.
    """
    table = None if table is None else rows_of(table, subjects)
    labels = subjects if table is None else subject_labels(table)
    needs_names = len(without_entities(options.columns)) < len(options.columns)
    needs_names |= table is not None and bool(table.attrs.get("figures"))
    needs_sessions = SUBJECT in parse_formula(options.formula).grouping and not options.within
    if not labels or len({*labels}) < len(labels) or needs_names or needs_sessions:
        return ()
    blank = np.zeros(1)
    of_subject = dict.fromkeys(cell_names(options).values(), blank) if options.within else blank
    options = options.model_copy(update={"method": "ols"})
    plan = plan_group(dict.fromkeys(labels, of_subject), table, options)
    if any(re.search(rf"\b{ROW}\b", text) for text in options.contrasts):
        return ()
    return plan.with_tests(options).hypotheses


def cells_to_add(tables: Tables) -> list[str]:
    """The cells that [contrasts] lacks. If that is empty, every condition has a map already."""
    contrasts = list(tables.options("contrasts"))
    within = (options for options in analyses(tables).values() if options.within and contrasts)
    wanted = {cell for options in within for cell in cell_names(options).values()}
    return sorted(cell for cell in wanted if matching_name(cell, contrasts) is None)


def with_cells(
    tables: Tables, designs: Sequence[Design]
) -> tuple[dict[str, ContrastSpec], list[str]]:
    """The contrasts of `cells_to_add` under one subject's designs, and what the subject lacks."""
    terms = [design.terms for design in designs]
    added: dict[str, ContrastSpec] = dict(cell_specs(cells_to_add(tables), terms))
    conditions = list(dict.fromkeys(term for of_run in terms for term in of_run))
    names = [*(tables.options("contrasts") or conditions), *added]
    has_other_maps, gaps = _has_other_maps(tables), []
    for options in analyses(tables).values():
        wanted = list(cell_names(options).values()) if options.within else []
        lacking = [cell for cell in wanted if matching_name(cell, names) is None]
        if has_other_maps and lacking == wanted and options.cells:
            continue  # they may be another analysis's, which the group level checks
        for cell in lacking:
            gaps.append(
                f"The cell {cell!r} of {listing(options.within)} is no condition or contrast. "
                "Set cells to the names of the conditions, or to a pattern of them."
            )
        for name in options.maps:
            if name not in names and not has_other_maps:
                hint = suggestion(name, tables.options("contrasts") or conditions)
                gaps.append(f"A group analysis has the map {name!r}, which no fit gives. {hint}")
    return added, gaps
