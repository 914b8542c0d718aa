"""Find the finished job that wrote a file, and check that the file is still as it was written."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from glmfmri.errors import InputError
from glmfmri.io.stored import reading
from glmfmri.results.folder import FORMAT_VERSION

_DEEPEST = 5  # folders from a map up to its manifest, as in sub-01/ses-1/func


@dataclass(frozen=True, eq=False)
class Manifest:
    """`record` has the keys that `OutputFolder.read_manifest` describes."""

    path: Path
    record: dict[str, Any]

    def lists(self, file: Path) -> bool:
        return self._name(file) in self.record["files"]

    def verify(self, file: Path) -> Path:
        """`file`, if it is the very one that the job wrote."""
        if not self.lists(file) or not file.exists():
            raise InputError(f"{file} is missing from the job's results. Run the job again.")
        with reading(file), file.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
        if digest != self.record["files"][self._name(file)].get("sha256"):
            raise InputError(
                f"{file} has changed since the job of {self.path.name} wrote it. Restore it, or "
                "delete it and run the job again."
            )
        return file

    def _name(self, file: Path) -> str:
        place = file.parent.resolve() / file.name
        return Path(os.path.relpath(place, self.path.parent)).as_posix()


def find_manifest(file: Path) -> Manifest:
    """The manifest that lists `file`, in its folder or one above it."""
    file = file.parent.resolve() / file.name
    words = set(file.name.split("_"))
    for folder in file.parents[:_DEEPEST]:
        # A study has a job for each subject, and the one to open first is named like the file.
        paths = sorted(folder.glob("glmfmri-*.json"))
        for path in sorted(paths, key=lambda path: -len(words.intersection(_job_words(path)))):
            if (manifest := _load(path)).lists(file):
                return _checked_version(manifest)
    raise InputError(
        f"{file} belongs to no finished job: no glmfmri-JOB.json in or above its folder lists it. "
        "If the job was interrupted, run it again. If the map was moved or renamed, use the one in "
        "the output folder."
    )


def read_manifest(path: Path) -> Manifest:
    if "provenance" not in (manifest := _load(path)).record:
        raise InputError(f"{path} is damaged or is not a manifest. Run the job again.")
    return _checked_version(manifest)


def _job_words(path: Path) -> list[str]:
    return path.stem.removeprefix("glmfmri-").split("_")


def _load(path: Path) -> Manifest:
    try:
        record = json.loads(path.read_bytes())
        files = {name: dict(entry) for name, entry in record["files"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return Manifest(path, {"files": {}})
    return Manifest(path, record | {"files": files})


def _checked_version(manifest: Manifest) -> Manifest:
    if (version := manifest.record.get("format_version")) != FORMAT_VERSION:
        raise InputError(
            f"{manifest.path} has the format version {version!r}, and this glmfmri reads "
            f"{FORMAT_VERSION}. Use the glmfmri that wrote it, or run the job in a new folder."
        )
    return manifest
