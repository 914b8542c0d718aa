"""Which file is which condition, in formats that have a file for each."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from glmfmri.design import cells
from glmfmri.errors import InputError, counted, listing
from glmfmri.io.formats.source import EventFiles, FilePath
from glmfmri.io.stored import reading
from glmfmri.paths import matching_paths, user_path

MAX_FILES = 20_000

Files = FilePath | Iterable[FilePath] | Mapping[str, FilePath | Iterable[FilePath]]

_RUN = r"(?<![a-z])run[-_]?\d+|(?-i:Run)[-_]?\d+"
_BIDS_ENTITY = r"(?<![a-z])(?:sub|ses|task)-[a-z0-9]+(?=_)"
_ENDING = re.compile(r"\.(txt|1d|tsv|csv|dat|ev)$", re.IGNORECASE)


class ConditionFile(NamedTuple):
    condition: str
    path: Path
    is_named: bool
    """Whether the user gave the condition's name."""


def list_files(files: Files, of_one_run: bool) -> list[list[ConditionFile]]:
    """A list for each folder given, or one list of all the files given.

    If each file is `of_one_run`, a run number in its name is no part of the condition's.
    """
    items = [(name, path) for name, given in _named(files) for path in _matching(given)]
    folders = [path for name, path in items if name is None and path.is_dir()]
    if folders and len(folders) < len(items):
        raise InputError(f"Give timing files or folders of them, such as {folders[0]}, not both.")
    groups = [_inside(folder) for folder in folders] or [items]
    if not 0 < sum(map(len, groups)) <= MAX_FILES:
        raise InputError(f"Give from 1 to {MAX_FILES:,} timing files.")
    # Names lose these entities, so another subject's file would pass for another run's.
    unnamed = " ".join(path.name for name, path in chain(*groups) if name is None)
    for key in ("sub", "task"):
        labels = set(re.findall(rf"(?<![a-z]){key}-[a-z0-9]+(?=_)", unnamed, re.IGNORECASE))
        if len(labels) > 1:
            raise InputError(
                f"The timing files are of {listing(sorted(labels))}. Give those of one, with a "
                f"pattern such as '{min(labels)}_*', or name each as NAME=FILE."
            )
    return [[_entry(name, path, of_one_run) for name, path in group] for group in groups]


@dataclass(frozen=True, eq=False, repr=False)
class ConditionFiles(EventFiles):
    """Events in a file for each condition."""

    files: Files

    def __post_init__(self) -> None:
        object.__setattr__(self, "files", _lasting(self.files))

    @property
    def inputs(self) -> list[Path]:
        return [entry.path for entry in chain(*list_files(self.files, of_one_run=False))]


def by_condition(entries: Iterable[ConditionFile]) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for name, path, _ in entries:
        if name in paths:
            raise InputError(
                f"{paths[name]} and {path} are both the condition {name!r} in one run. Give one "
                "of them, or name each as NAME=FILE."
            )
        paths[name] = path
    return paths


def label(paths: Iterable[Path]) -> str:
    """How messages name a set of files."""
    first, *others = paths
    return f"{first} (with {counted(len(others), 'other file')})" if others else str(first)


def _lasting(files: Any) -> Any:
    """The files are listed more than once, and an iterator such as `Path.glob`'s would run out."""
    if isinstance(files, Mapping):
        return {name: _lasting(paths) for name, paths in files.items()}
    return [*map(_lasting, files)] if isinstance(files, Iterator | list) else files


def _named(files: Any, name: str | None = None) -> Iterator[tuple[str | None, FilePath]]:
    """Each path or pattern, with the name that a dict or NAME=FILE gives to its condition."""
    if isinstance(files, str | os.PathLike):
        before, equals, after = os.fspath(files).partition("=")
        is_pair = name is None and equals and not os.path.lexists(files)
        yield (before, after) if is_pair else (name, files)
    elif isinstance(files, Mapping):
        for condition, paths in files.items():
            yield from _named(paths, str(condition))
    elif isinstance(files, Iterable):
        for item in files:
            yield from _named(item, name)
    else:
        raise InputError("Give timing files as a folder, a list of paths or a dict of name: path.")


def _matching(given: FilePath) -> list[Path]:
    """A shell expands neither ~ nor * behind NAME=."""
    if paths := matching_paths(user_path(given)):
        return [Path(name) for name in cells.in_natural_order(map(str, paths))]
    raise InputError(f"Cannot find {given}. Check the path.")


def _inside(folder: Path) -> list[tuple[str | None, Path]]:
    with reading(folder):
        names = [path.name for path in folder.iterdir() if path.is_file()]
    names = [name for name in names if not name.startswith(".") and not name.endswith("~")]
    if not names:
        raise InputError(f"{folder} holds no files. Give the folder that has the timing files.")
    return [(None, folder / name) for name in cells.in_natural_order(names)]


def _entry(name: str | None, path: Path, of_one_run: bool) -> ConditionFile:
    stem = _ENDING.sub("", path.name)
    extras = f"{_BIDS_ENTITY}|{_RUN}" if of_one_run else _BIDS_ENTITY
    bare = re.sub(rf"(?:{extras})[-_. ]*", "", stem, flags=re.IGNORECASE).strip("-_. ")
    if not (condition := cells.label(bare if name is None else name)):
        raise InputError(f"{path} has no usable name for its condition. Give it as NAME=FILE.")
    return ConditionFile(condition, path, name is not None)
