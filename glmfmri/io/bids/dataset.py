"""The files of one BIDS dataset, a subject at a time, and the inheritance principle."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from ancpbids.utils import parse_bids_name

from glmfmri.errors import InputError, listing

Entities = Mapping[str, str]

_LABEL = "[A-Za-z0-9+]+"
_INDICES = ("run", "echo")


@dataclass(frozen=True)
class BidsFile:
    path: Path
    entities: Entities
    suffix: str
    extension: str


def comparable(key: str, value: str) -> str:
    """Indices are integers, so run-01 is run-1. Labels are text, so sub-01 is not sub-1."""
    return value.lstrip("0") or "0" if key in _INDICES else value


def has_entities(entities: Entities, wanted: Entities) -> bool:
    return all(
        key in entities and comparable(key, entities[key]) == comparable(key, value)
        for key, value in wanted.items()
    )


def spell(entities: Entities) -> str:
    """`sub-01_task-faces`."""
    return "_".join(f"{key}-{value}" for key, value in entities.items())


class Dataset:
    """A raw or derivative dataset. A folder is listed when it is first needed, and only once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listed: dict[Path, list[BidsFile]] = {}

    def subjects(self) -> Iterator[str]:
        """Labels without `sub-`, in no order."""
        return _labels(self.root, "sub")

    def has(self, subject: str) -> bool:
        return bool(re.fullmatch(_LABEL, subject)) and (self.root / f"sub-{subject}").is_dir()

    def functional(self, subject: str) -> list[BidsFile]:
        """The files in the subject's func folders."""
        home = self.root / f"sub-{subject}"
        sessions = [home / f"ses-{label}" for label in sorted(_labels(home, "ses"))]
        files = [file for folder in (home, *sessions) for file in self._files(folder / "func")]
        return [file for file in files if file.entities.get("sub") == subject]

    def inherited(self, entities: Entities, suffix: str, extension: str) -> list[Path]:
        """The files that apply to a functional file with these entities, from the top down.

        A file applies if it has no entity that the functional file lacks. Of two in one folder,
        one must have all the entities of the other, and then it comes later.
        """
        folders = [self.root]
        for part in [*(f"{k}-{entities[k]}" for k in ("sub", "ses") if k in entities), "func"]:
            folders.append(folders[-1] / part)
        found = []
        for folder in folders:
            level = [
                file
                for file in self._files(folder)
                if (file.suffix, file.extension) == (suffix, extension)
                and has_entities(entities, file.entities)
            ]
            level.sort(key=lambda file: len(file.entities))
            for general, specific in pairwise(level):
                if not general.entities.keys() < specific.entities.keys():
                    raise InputError(
                        f"{listing([general.path.name, specific.path.name])} in {folder} both "
                        f"apply to {spell(entities)}. Remove or rename one."
                    )
            found += [file.path for file in level]
        return found

    def _files(self, folder: Path) -> list[BidsFile]:
        if folder not in self._listed:
            names = sorted(entry.name for entry in _entries(folder) if "." in entry.name[1:])
            self._listed[folder] = [file for name in names if (file := _parse(folder / name))]
        return self._listed[folder]


def _parse(path: Path) -> BidsFile | None:
    if bare := re.fullmatch(r"([a-z]+)(\.json|\.tsv)", path.name):  # applies to every task
        return BidsFile(path, {}, bare[1], bare[2])
    # Up to fMRIPrep 20.1, surface series had no suffix.
    parts = parse_bids_name(re.sub(r"(_hemi-[LR])(\.func\.gii)$", r"\1_bold\2", path.name))
    if parts is None or path.name.startswith("."):
        return None
    return BidsFile(path, parts["entities"], parts["suffix"], parts["extension"])


def _labels(folder: Path, key: str) -> Iterator[str]:
    for entry in _entries(folder):
        if (found := re.fullmatch(f"{key}-({_LABEL})", entry.name)) and entry.is_dir():
            yield found[1]


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            yield from entries
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise InputError(
            f"Cannot list {folder}: {error.strerror}. Check its permissions."
        ) from None
