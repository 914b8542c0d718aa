"""Decode from trial patterns, images or arrays."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from glmfmri.analyses.decoding.subjects import SUBJECT_COLUMN, join_subjects, refuse_other_order
from glmfmri.analyses.trials.local_files import local_file
from glmfmri.analyses.trials.patterns import Local, Patterns
from glmfmri.decoding.analysis import run_decoding, with_regions
from glmfmri.decoding.columns import place_of, source_of
from glmfmri.decoding.decoder import covariate_table
from glmfmri.decoding.estimator import model_like
from glmfmri.decoding.features import Features, make_features
from glmfmri.decoding.options import DecodingOptions
from glmfmri.decoding.result import DecodingResult
from glmfmri.decoding.searchlight import SearchlightResult, run_searchlight
from glmfmri.decoding.spheres import check_radius
from glmfmri.decoding.task import Task, make_task
from glmfmri.errors import InputError, OptionError, listing, warn_of
from glmfmri.io.maps import read_maps
from glmfmri.io.memory import require_memory
from glmfmri.io.meshes import distortion_notices
from glmfmri.io.regions import Regions, mask_columns, resolve_mask
from glmfmri.io.space import Space
from glmfmri.io.tables import read_table
from glmfmri.options import takes
from glmfmri.parallel import Progress, no_progress, thread_count
from glmfmri.results.saved import find_manifest

__all__ = ["DecodingOptions", "DecodingResult", "SearchlightResult", "decode", "searchlight"]

_COLUMN_OPTIONS = {
    "labels": "target",
    "groups": "groups",
    "blocks": "blocks",
    "subjects": "subjects",
}


class AnyEstimator(Protocol):
    """An estimator with scikit-learn's conventions."""

    def fit(self, *args: Any, **kwargs: Any) -> Any: ...


_AS_VALUES: dict[str, Any] = {
    **dict.fromkeys(("groups", "subjects", "blocks", "covariates"), Iterable[Any] | None),
    **dict.fromkeys(("train", "test"), Iterable[Any]),
    "model": AnyEstimator,
}
"""What Python can give in place of a name."""


@dataclass(frozen=True)
class DecodingPlan:
    """Patterns whose table, mask and atlas have all been checked."""

    task: Task
    features: Features
    space: Space
    regions: Mapping[Any, np.ndarray] | None
    """Each region's columns of `space`, by its name."""
    local: Features | None = None
    """If `features` were cleared of shared noise, the same uncleared. Only these can localise."""

    def decode(self, progress: Progress = no_progress) -> DecodingResult:
        result = run_decoding(self.features, self.task, self.space, progress)
        result = replace(result, local=self.local)
        return result if self.regions is None else with_regions(result, self.regions, progress)

    def searchlight(self, radius: float, progress: Progress = no_progress) -> SearchlightResult:
        return run_searchlight(self.local or self.features, self.task, self.space, radius, progress)


@takes(DecodingOptions, without=["searchlight"], **_AS_VALUES)
def decode(
    data: Any,
    labels: Any = None,
    groups: Any = None,
    *,
    table: Any = None,
    mask: Any = None,
    atlas: Any = None,
    cv: Any = None,
    progress: Progress = no_progress,
    **options: Any,
) -> DecodingResult:
    """Predict each run's `labels` from its patterns, by a model of the other runs.

    `data` is a `Patterns`, a (patterns, voxels) array, a 4-D image or a list of 3-D ones. `labels`,
    `groups` (the runs) and `blocks` have a value for each pattern, or name columns of the patterns'
    table or of `table` (a path or a DataFrame); by default trial_type, run and block. `cv` is a
    scikit-learn splitter. Only the voxels of `mask` are used. With an `atlas` or `Regions`, each
    region is decoded too, into `.regions`.

    `options` are those of `DecodingOptions`, such as `classes`, `model` and `permutations`. For
    cross-decoding, `train` and `test` are text such as "phase=seen", or boolean arrays. `model` may
    be a scikit-learn estimator.

    With `subjects`, which is a column's name or a value for each pattern, whole subjects are held
    out. `covariates` then names columns, or is a table or an array with a row for each pattern.
    `data` may also be a list or dict of `Patterns`, one for each subject.
    """
    if options.get("searchlight") is not None:
        raise OptionError("decode makes no searchlight. Call searchlight(..., radius=MM).")
    result = _plan(data, labels, groups, table, mask, atlas, cv, options).decode(progress)
    warn_of(result.notices)
    return result


@takes(DecodingOptions, without=["searchlight", "select"], **_AS_VALUES)
def searchlight(
    data: Any,
    labels: Any = None,
    groups: Any = None,
    *,
    radius: float = 9.0,
    table: Any = None,
    mask: Any = None,
    cv: Any = None,
    progress: Progress = no_progress,
    **options: Any,
) -> SearchlightResult:
    """`decode` from the sphere of `radius` mm around every voxel; `.image()` is the map.

    The default model is ridge. Its penalty is not tuned: α is the number of voxels in the sphere.
    `data`, `labels`, `groups`, `table`, `mask` and `cv` are as in `decode`.
    On a surface the radius is along the `mesh`, which patterns from `fit_trials` may already have.
    """
    if options.get("select") is not None or "searchlight" in options:
        raise OptionError("A searchlight uses every voxel within its radius. Give only the radius.")
    options["searchlight"] = radius or 0  # which is refused, as None would not be
    plan = _plan(data, labels, groups, table, mask, None, cv, options)
    result = plan.searchlight(float(radius), progress)
    warn_of(result.notices)
    return result


def read_trials(path: str | os.PathLike[str], options: DecodingOptions) -> pd.DataFrame:
    """A table of patterns, in which the columns that `options` name may be in any letter case."""
    choices = [text.partition("=")[0].strip() for text in (options.train, options.test) if text]
    named = [options.target, options.groups, options.blocks or "block", *choices]
    named += [*options.covariates, *filter(None, [options.subjects])]
    return read_table(path, known=list(dict.fromkeys([*named, "usable", "onset"])))


def read_patterns(
    source: Any, table: pd.DataFrame, mask: Any = None, subjects: str | None = None
) -> Patterns:
    """Patterns from anything that `read_maps` takes. A sidecar may state their unit.

    If the table has the column `subjects`, each file of a list may hold several patterns.
    """
    source = source.to_numpy() if isinstance(source, pd.DataFrame) else source
    given = list(source) if isinstance(source, list | tuple) else [source]
    local = [*map(local_file, given)]
    has_local = any(own is not other for own, other in zip(given, local, strict=True))
    if has_local and mask is not None:  # only the voxels in the mask may contribute
        source, has_local = local, False
    maps = read_maps(source, mask, several_each=bool(subjects))
    if subjects and len(maps.names) == len(table):
        refuse_other_order(maps.names, table, subjects)
    if len(maps.sidecars) == 1 and {"Table", "Method", "Per"} <= maps.sidecars[0].keys():
        _refuse_reordered(table)
        if maps.space.surfaces:
            maps = replace(maps, space=maps.space.with_meshes(_saved_meshes(source)))
    unit = str(maps.sidecars[0].get("Units", "data units"))
    patterns = Patterns(maps.values, table, maps.space, unit, maps.notices)
    if not has_local:
        return patterns
    values = read_maps(local, maps.space.mask, several_each=bool(subjects)).values
    return patterns.with_local(Local(values))


def _saved_meshes(source: Any) -> list[str]:
    """Those that our own estimates were made with, if they still lie in their output folder."""
    first = source[0] if isinstance(source, list | tuple) else source
    if isinstance(first, str | os.PathLike):
        with suppress(InputError):
            return find_manifest(Path(first).expanduser()).meshes
    return []


def _first_out_of_order(table: pd.DataFrame) -> int | None:
    if not {"run", "onset"} <= set(table.columns):
        return None
    run, onset = (pd.to_numeric(table[name], errors="coerce").diff() for name in ("run", "onset"))
    return next(iter(np.flatnonzero((run < 0) | ((run == 0) & (onset < 0))).tolist()), None)


def _refuse_reordered(table: pd.DataFrame) -> None:
    """Our own estimates are in the order of run and onset, so any other was made by sorting."""
    if (back := _first_out_of_order(table)) is not None:
        raise InputError(
            f"{place_of(table, back)} is out of order: the patterns are by run and onset, and "
            "each row must stay with its pattern. Sort the table that way again. To regroup runs, "
            "add a column and name it with the option 'groups'."
        )


def plan_decoding(
    patterns: Patterns, task: Task, mask: Any = None, atlas: Any = None
) -> DecodingPlan:
    space = patterns.space.with_meshes(task.options.mesh)
    if len(patterns.data) != len(task.table):
        raise InputError(
            f"{source_of(task.table)} has {len(task.table)} rows, but there are "
            f"{len(patterns.data)} patterns. Give a row for each pattern, in the same order; "
            "choose among them with the option 'classes' or a column 'usable'."
        )
    inside, regions, notices = check_decoding(task, space, mask, atlas)
    data, local = patterns.local().data, None
    features = make_features(data, task, inside)
    if data is not patterns.data and inside is None:
        features, local = make_features(patterns.data, task), features
    features = replace(features, notices=notices + features.notices)
    return DecodingPlan(task, features, space, regions, local)


def check_decoding(
    task: Task, space: Space, mask: Any, atlas: Any
) -> tuple[np.ndarray | None, dict[Any, np.ndarray] | None, tuple[str, ...]]:
    """The checks that need no pattern. It returns the columns in the mask and their regions."""
    inside, regions, notices = None, None, tuple[str, ...]()
    require_memory(
        24 * len(task.rows) ** 2 * min(thread_count(), len(task.folds)),
        f"Decoding {len(task.rows):,} patterns",
        "Choose fewer classes, or estimate one pattern for each condition in each run.",
    )
    if task.options.searchlight:
        space = space.with_meshes(task.options.mesh)
        check_radius(space, task.options.searchlight)
        notices += (*distortion_notices(space.meshes),)
    elif task.options.mesh:
        raise OptionError("In decoding only a searchlight uses the mesh. Ask for one, or omit it.")
    if mask is not None:
        inside, of_mask = _inside(space, mask)
        notices += of_mask
    if atlas is not None:
        found = Regions.of(atlas).on(space)
        regions, notices = dict(found), notices + found.notices
    return inside, regions, notices


def _inside(space: Space, mask: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    """Which columns of `space` lie in `mask`."""
    if isinstance(mask, Regions):
        return mask_columns(mask, space)
    masked = read_maps(space.mask_image() if space.layout else np.ones((1, space.mask.size)), mask)
    inside = masked.space.mask[space.mask]
    if not inside.any():
        raise InputError(
            "The mask holds none of the patterns' voxels. Give one in the same space as the data."
        )
    return inside, masked.notices


def _plan(
    data: Any,
    labels: Any,
    groups: Any,
    table: Any,
    mask: Any,
    atlas: Any,
    cv: Any,
    options: dict[str, Any],
) -> DecodingPlan:
    mask = resolve_mask(mask, None if atlas is None else Regions.of(atlas))
    given = {"labels": labels, "groups": groups}
    given |= {name: options.pop(name, None) for name in ("blocks", "subjects")}
    if isinstance(data, Mapping | list | tuple) and _are_patterns(data):
        data, given["subjects"] = join_subjects(data, given["subjects"]), SUBJECT_COLUMN
    given = {name: value for name, value in given.items() if value is not None}
    arrays = {name: value for name, value in given.items() if not isinstance(value, str)}
    sides = {
        k: options.pop(k) for k in ("train", "test") if not isinstance(options.get(k, ""), str)
    }
    options |= {_COLUMN_OPTIONS[name]: name if name in arrays else given[name] for name in given}
    if table is None and isinstance(data, Patterns):
        table = data.table
    if not _names_columns(options.get("covariates"), table):
        covariates = covariate_table(options["covariates"])
        if clash := [name for name in covariates if name in arrays]:
            raise OptionError(f"A covariate cannot be called {listing(clash)}. Rename it.")
        options["covariates"] = list(covariates)
        arrays |= dict(covariates.items())
    estimator = _take_estimator(options)
    chosen = DecodingOptions(**options)
    if isinstance(table, str | os.PathLike):
        table = read_trials(table, chosen)
    task = make_task(_with_columns(table, arrays), chosen, cv, estimator=estimator, **sides)
    if isinstance(data, Patterns):
        if {"run", "onset"} <= set(data.table) and _first_out_of_order(data.table) is None:
            _refuse_reordered(task.table)
        return plan_decoding(data, task, mask, atlas)
    read_within, then_within = (None, mask) if isinstance(mask, Regions) else (mask, None)
    patterns = read_patterns(data, task.table, read_within, chosen.subjects)
    if table is None and len(patterns.data) != len(task.table):
        raise InputError(
            f"There are {len(task.table)} labels but {len(patterns.data)} patterns. Give a label "
            "for each; an array has a pattern in each row."
        )
    task = replace(task, notices=task.notices + patterns.notices)
    return plan_decoding(patterns, task, then_within, atlas)


def _are_patterns(several: Any) -> bool:
    members = list(several.values() if isinstance(several, Mapping) else several)
    return bool(members) and all(isinstance(member, Patterns) for member in members)


def _names_columns(covariates: Any, table: Any) -> bool:
    """Whether `covariates` names columns, rather than holding a value for each pattern."""
    if covariates is None or isinstance(covariates, str):
        return True
    if not isinstance(covariates, list | tuple):
        return False
    is_text = all(isinstance(name, str) for name in covariates)
    return not covariates or (
        table is not None and is_text and len(set(covariates)) == len(covariates)
    )


def _take_estimator(options: dict[str, Any]) -> Any:
    """The scikit-learn estimator in `options`, if any, which a model's name then replaces."""
    estimator = options.get("model", "auto")
    if isinstance(estimator, str):
        return None
    options["model"] = model_like(estimator)
    if options.get("alpha") is not None:
        raise OptionError("alpha is for the named models. Set the penalty in the estimator itself.")
    return estimator


def _with_columns(table: Any, arrays: dict[str, Any]) -> pd.DataFrame:
    if table is None and not ("labels" in arrays and {"groups", "subjects"} & arrays.keys()):
        raise InputError(
            "Give labels and groups (each pattern's run) or subjects as arrays, or a table with "
            "those columns."
        )
    if table is not None and not isinstance(table, pd.DataFrame):
        raise InputError(f"table is a {type(table).__name__}. Give a path or a DataFrame.")
    table = pd.DataFrame(index=range(np.size(arrays["labels"]))) if table is None else table.copy()
    for name, values in arrays.items():
        if np.shape(values) != (len(table),):
            raise InputError(
                f"{name} has the shape {np.shape(values)}. Give one value for each of the "
                f"{len(table)} patterns."
            )
        table[name] = pd.Series(values).to_numpy()
    return table
