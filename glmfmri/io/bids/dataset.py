"""The files of one BIDS dataset, a subject at a time, and the inheritance principle."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from glmfmri.errors import InputError, listing
from glmfmri.io.entities import LABEL, Entities, has_entities, parse_entities, spell

VOLUMES = (".nii.gz", ".nii")
_ANATOMICAL = ("T1w", "anat", "fsnative")
_OF_ANATOMY = ("ses", "acq", "ce", "rec", "run", "part")
"""In an anat folder these entities describe the anatomical scan, and not a functional run."""
_NAME = re.compile(rf"((?:[A-Za-z0-9]+-{LABEL}_)*)([A-Za-z0-9]+)(\..+)")


@dataclass(frozen=True)
class BidsFile:
    path: Path
    entities: Entities
    suffix: str
    extension: str

    @property
    def ending(self) -> str:
        """The suffix and the extension, as in events.tsv."""
        return self.suffix + self.extension


class Dataset:
    """A raw or derivative dataset. A folder is listed when it is first needed, and only once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listed: dict[Path, list[BidsFile]] = {}
        self._folders: dict[Path, list[Path]] = {}
        """For a subject's folder, itself and those of its sessions."""

    def subjects(self) -> Iterator[str]:
        """The subjects' labels, without `sub-` and in no order."""
        return _labels(self.root, "sub")

    def has(self, subject: str) -> bool:
        return bool(re.fullmatch(LABEL, subject)) and (self.root / f"sub-{subject}").is_dir()

    def files_of(self, subject: str, datatype: str = "func") -> list[BidsFile]:
        """The files in a subject's func or anat folders, of all sessions."""
        home = self.root / f"sub-{subject}"
        if home not in self._folders:
            self._folders[home] = [home, *(home / f"ses-{s}" for s in sorted(_labels(home, "ses")))]
        files = [file for folder in self._folders[home] for file in self._files(folder / datatype)]
        return [file for file in files if file.entities.get("sub") == subject]

    def near(self, file: BidsFile) -> list[list[BidsFile]]:
        """The files beside this one, those in its anat folders, and those at the top.

        Other sessions' anatomy comes last, unless this session has one of its own.
        """
        subject, own = file.entities["sub"], file.path.parent.parent / "anat"
        folders = [file.path.parent, own, self.root / f"sub-{subject}" / "anat", self.root]
        levels = [self._files(folder) for folder in dict.fromkeys(folders)]
        has_anatomy = any(other.suffix == "T1w" for other in self._files(own))
        return levels if has_anatomy else [*levels, self.files_of(subject, "anat")]

    def inherited(
        self, entities: Entities, ending: str, is_foreign: Callable[[BidsFile], bool]
    ) -> list[Path]:
        """The files with this `ending` that apply to a run's `entities`, from the top down.

        A file applies if it has no entity that the run lacks. Of two in one folder,
        one must have all the entities of the other, and then it comes later. Files for which
        `is_foreign` holds describe another series, and are passed over.
        """
        folders = [self.root]
        for part in [*(f"{k}-{entities[k]}" for k in ("sub", "ses") if k in entities), "func"]:
            folders.append(folders[-1] / part)
        found = []
        for folder in folders:
            level = [file for file in self._files(folder) if file.ending == ending]
            level = [file for file in level if has_entities(entities, file.entities)]
            level = [file for file in level if not is_foreign(file)]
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


def image_for(bold: Path, pattern: str) -> Path:
    """The nearest image of a series' subject, in its space, whose name ends as `pattern` does.

    The pattern has entities and a suffix, as in `desc-aparcaseg_dseg`. Any resolution will do.
    """
    series, asked, suffix = _parse(bold), parse_entities(pattern), pattern.rpartition("_")[2]
    root = next((f.parent for f in bold.parents if f.name.startswith("sub-")), None)
    if series is None or root is None or "sub" not in series.entities:
        raise InputError(f"{pattern} needs a BIDS subject's series, not {bold}. Give a path.")
    space, is_volume = series.entities.get("space"), series.extension in VOLUMES
    if asked.get("space", space) != space:
        raise InputError(f"{pattern} is not in the space of {bold.name}. Give --space.")
    wanted = {**series.entities, **asked}

    def fits(file: BidsFile) -> bool:
        endings = VOLUMES if is_volume else (".gii", ".dlabel.nii", ".dscalar.nii")
        entities = {key: label for key, label in file.entities.items() if key != "res"}
        if file.path.parent.name == "anat":
            # Anatomical files in their own space do not name it.
            entities = {"space": space if space in _ANATOMICAL else "T1w"} | entities
            entities = {key: label for key, label in entities.items() if key not in _OF_ANATOMY}
        if file.suffix != suffix or not file.extension.endswith(endings):
            return False
        is_asked_for = has_entities({**file.entities, **entities}, asked)
        return is_asked_for and entities.get("space") == space and has_entities(wanted, entities)

    def nearness(file: BidsFile) -> tuple[bool, int]:
        of_run = [{key: label} for key, label in file.entities.items() if key not in _OF_ANATOMY]
        shared = sum(has_entities(wanted, entity) for entity in of_run)
        return file.entities.get("res") == series.entities.get("res"), shared

    for files in Dataset(root).near(series):
        if fitting := [*filter(fits, files)]:
            best = max(fitting, key=nearness)
            rivals = [file for file in fitting if nearness(file) == nearness(best)]
            if any(f.entities.get(k) != best.entities.get(k) for f in rivals for k in _OF_ANATOMY):
                raise InputError(
                    f"{listing(file.path.name for file in rivals)} all fit {pattern} for "
                    f"{bold.name}. Add the entities that tell them apart to the pattern."
                )
            return best.path
    raise InputError(
        f"{root} has no image *{pattern} for {bold.name}, in its space. Add one beside it or in "
        "the subject's anat folder, or correct the pattern."
    )


def _parse(path: Path) -> BidsFile | None:
    # Up to fMRIPrep 20.1, surface series had no suffix.
    parts = _NAME.fullmatch(re.sub(r"(_hemi-[LR])(\.func\.gii)$", r"\1_bold\2", path.name))
    return BidsFile(path, parse_entities(parts[1]), parts[2], parts[3]) if parts else None


def _labels(folder: Path, key: str) -> Iterator[str]:
    for entry in _entries(folder):
        if (found := re.fullmatch(f"{key}-({LABEL})", entry.name)) and entry.is_dir():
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
