"""What a job declares that its results depend on, in a form that holds no path.

A job's inputs are named facts, such as `model.smooth` or `sub-01_task-a_run-1.events`. Each is a
plain value and some files. `glmfmri.engine.current` compares the files by their content.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from nibabel.dataobj_images import DataobjImage
from pydantic_core import to_jsonable_python

from glmfmri.io.entities import Entities, has_entities, spell
from glmfmri.io.regions import Regions
from glmfmri.io.stamps import with_companions
from glmfmri.options import Options
from glmfmri.paths import split_choice
from glmfmri.results.provenance import named_files
from glmfmri.runs.event_tables import matched_files, run_named_by, tables_of_run

USED = "used"
"""The value of the fact that has a run's name, if the run is analysed."""
_EVENT_TABLES = "event_tables"


class Fact(NamedTuple):
    """One input of a job: a JSON value with a mark in place of each path, and the files."""

    value: Any
    paths: tuple[Path, ...] = ()


Facts = dict[str, Fact]


class OneForEachRun(tuple[Path, ...]):
    """An option's files, of which a run reads only those whose names have its entities.

    A step that declares its files so is not done again when another subject's file is added.
    """


def declare(topics: Mapping[str, Options | Mapping[str, Any]]) -> Facts:
    """A fact named `TOPIC.KEY` for each option or entry of each topic.

    >>> declare({"rsa": {"models": {"size": Path("size.tsv")}}})["rsa.models"].value
    {'size': '<file>'}
    """
    facts: Facts = {}
    for topic, entries in topics.items():
        if isinstance(entries, Options):
            facts |= {f"{topic}.{key}": fact for key, fact in _of_options(entries).items()}
        else:
            facts |= {f"{topic}.{key}": fact_of(value) for key, value in entries.items()}
    return facts


def declare_run(name: str, files: Mapping[str, Any]) -> Facts:
    """The facts of one run, from the fields of its `RunFiles`: one for each role, as events."""
    facts = {name: Fact(USED)}
    for role, given in files.items():
        if role not in ("entities", "geometry", "excluded"):
            named = [given] if isinstance(given, str | Path) else given or ()
            paths = [file for path in named for file in with_companions(Path(path))]
            facts[f"{name}.{role}"] = Fact(None, tuple(paths))
    return facts


def declare_per_run(topics: Mapping[str, Any], runs: Sequence[Entities]) -> Facts:
    """For each run, its own files of any option of the `topics` that has `OneForEachRun`."""
    facts = {}
    options = (item for entries in topics.values() for item in dict(entries).items())
    for key, files in options:
        if key == _EVENT_TABLES and files:
            files = OneForEachRun(matched_files(files))
        if isinstance(files, OneForEachRun):
            for run in runs:
                own = [path for path in files if has_entities(run, run_named_by(path))]
                own = tables_of_run(own, run) if key == _EVENT_TABLES else own
                facts[f"{spell(run)}.{key}"] = Fact("given" if files else None, fact_of(own).paths)
    return facts


def fact_of(value: Any) -> Fact:
    """The fact that any nest of plain values, options, paths, arrays and images comes to."""
    paths: list[Path] = []
    plain = to_jsonable_python(_without_paths(value, paths), inf_nan_mode="null", fallback=str)
    return Fact(plain, tuple(paths))


def files_among(value: Any) -> Iterator[Path]:
    """The files that an argument of a public function names, by paths or by texts."""
    if isinstance(value, Options):
        yield from fact_of(value).paths
        yield from fact_of(matched_files(getattr(value, _EVENT_TABLES, ()))).paths
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from files_among(item)
    else:
        yield from (file for path in named_files(value) for file in with_companions(path))


def checksum(value: Any) -> str:
    """A digest of plain values."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _of_options(options: Options) -> Facts:
    """An option's value is as a manifest saves it, unless it holds files or data."""
    facts = {}
    for key, as_saved in options.model_dump(mode="json").items():
        value = getattr(options, key)
        if isinstance(value, OneForEachRun):
            continue
        if key == _EVENT_TABLES:  # each run declares its own
            value = as_saved = "given" if value else None
        facts[key] = fact_of(value) if _holds_data(value) else Fact(as_saved)
        is_atlas = key in ("atlas", "parcels") and facts[key].paths
        if is_atlas and getattr(options, "names", None) is None:  # so they are found beside it
            with_names = fact_of(Regions(atlas=value).files)
            facts[key] = Fact(facts[key].value, with_names.paths)
    return facts


def _holds_data(value: Any) -> bool:
    if value is None or isinstance(value, (str, int, float)):
        return False
    if isinstance(value, Options | Mapping):
        return any(map(_holds_data, dict(value).values()))
    if isinstance(value, list | tuple):
        return any(map(_holds_data, value))
    return isinstance(value, Path | np.ndarray | DataobjImage | pd.DataFrame)


def _without_paths(value: Any, paths: list[Path]) -> Any:
    """`value` with a mark for each path, which is added to `paths`, and digests for any data."""
    match value:
        case Path():
            paths += with_companions(value)
            return "<file>" + (split_choice(value)[1] or "")
        case Options():
            facts = _of_options(value)
            paths += [path for key in sorted(facts) for path in facts[key].paths]
            return {key: fact.value for key, fact in facts.items()}
        case Mapping():
            # In the keys' order, since two equal values must list their files alike.
            return {str(key): _without_paths(value[key], paths) for key in sorted(value, key=str)}
        case list() | tuple():
            return [_without_paths(item, paths) for item in value]
        case DataobjImage():
            return _without_paths([np.asarray(value.dataobj), getattr(value, "affine", 0)], paths)
        case pd.DataFrame():
            return checksum(value.to_csv())
        case np.ndarray() if value.dtype != object:
            return [value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    return _without_paths(vars(value), paths) if is_dataclass(value) else value
