"""A finished job as its manifest describes it. Its files are checked as they are read."""

import hashlib
import json
import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from pydantic import ValidationError

from glmfmri.errors import InputError
from glmfmri.io.entities import parse_entities
from glmfmri.io.series import open_stack
from glmfmri.io.space import Space
from glmfmri.io.stamps import digest, is_of_time
from glmfmri.io.stored import reading, refuse_empty_link
from glmfmri.io.tables import read_own_table
from glmfmri.results.provenance import Record, StudyRecord
from glmfmri.results.roles import Role, roles_by_name

FORMAT_VERSION = 1
_DEEPEST = 5  # folders from a map up to its manifest, as in sub-01/ses-1/func

RecordType = TypeVar("RecordType", bound=Record)


class Checksum(NamedTuple):
    bytes: int
    sha256: str


@dataclass(frozen=True, eq=False, repr=False)
class Saved:
    """The job whose manifest is the file `manifest`. Files are named as the manifest names them."""

    manifest: Path
    job: str
    files: dict[str, Checksum]
    provenance: dict[str, Any]
    """As it is in the file. Read it through `record`."""
    listed_roles: dict[str, Any] | None = None
    """As they are in the file, if it has any. Read them through `roles`."""

    @cached_property
    def roles(self) -> dict[str, Role]:
        """By file, the output that it holds."""
        if self.listed_roles is None:
            return roles_by_name(self.job, self.files)
        try:
            return {file: Role(**fields) for file, fields in self.listed_roles.items()}
        except (ValidationError, TypeError, AttributeError) as error:
            raise _damaged(self.manifest) from error

    @cached_property
    def checksums(self) -> dict[str, str]:
        """Those of what other jobs may rest on: each file, and some rows of a table by themselves.

        Rows are named as `rows_name` says. A job that read only those outlasts a change in others.
        """
        checksums = {name: file.sha256 for name, file in self.files.items()}
        for part in self.provenance.get("parts", {}).values():
            checksums |= part["fields"].get("row_checksums", {})
        return checksums

    @property
    def folder(self) -> Path:
        return self.manifest.parent

    @property
    def step(self) -> str:
        """The name of the analysis, which ends the job's name."""
        return self.job.rpartition("_")[2]

    @cached_property
    def study(self) -> StudyRecord:
        """What `glmfmri run` recorded, which is nothing for the job of another command."""
        return StudyRecord(**self.provenance.get("study") or {})

    @property
    def entities(self) -> dict[str, str]:
        return self.study.entities or parse_entities(self.job)

    def record(self, kind: type[RecordType]) -> RecordType:
        try:
            return kind.model_validate(self.provenance)
        except ValidationError as error:
            raise _damaged(self.manifest) from error

    def name_of(self, file: Path) -> str:
        """The name that the manifest would list a file under. The file itself may be a link."""
        place = file.parent.resolve() / file.name
        return Path(os.path.relpath(place, self.folder.resolve())).as_posix()

    def has(self, name: str) -> bool:
        return name in self.files

    def is_unchanged(self, name: str) -> bool:
        """Whether a file is as the job wrote it. A table may have been given other line endings."""
        path, written = self.folder / name, self.files[name].sha256
        with reading(path):
            if (is_same := digest(path) == written) or path.suffix not in (".tsv", ".json"):
                return is_same
            lines = path.read_bytes().removeprefix(BOM_UTF8).rstrip(b"\r\n").splitlines()
        return hashlib.sha256(b"\n".join([*lines, b""])).hexdigest() == written

    def path(self, name: str) -> Path:
        """The path of a file, if it is the very one that the job wrote."""
        path = self.folder / name
        if self.has(name):
            refuse_empty_link(path)
        if not self.has(name) or not path.exists():
            raise InputError(f"{path} is missing from the job's results. Run the job again.")
        if not self.is_unchanged(name):
            raise InputError(
                f"{path} has changed since the job of {self.manifest.name} wrote it. Restore it, "
                "or delete it and run the job again."
            )
        return path

    def is_intact(self, names: Iterable[str]) -> bool:
        """Whether these files are all there as the job wrote them, and so can be taken over."""
        with suppress(InputError):
            return all(map(self.path, names))
        return False

    def json(self, name: str) -> Any:
        return json.loads(self.path(name).read_bytes())

    def table(self, name: str, text: Iterable[str] = ()) -> pd.DataFrame:
        """A table whose columns are numbers, apart from those named in `text`."""
        return read_own_table(self.path(name), text)

    def image_name(self, stem: str) -> str:
        """The name of a map with its extension, which depends on the kind of space."""
        for name in self.files:
            if name.startswith(f"{stem}.") and not name.endswith(".json"):
                return name
        raise InputError(f"{self.manifest} lists no map {stem}. Run the job again.")

    def image(self, stem: str) -> Path:
        return self.path(self.image_name(stem))

    def space(self, prefix: str) -> Space:
        return self.space_of(self.image_name(f"{prefix}mask"), is_mask=True)

    def space_of(self, name: str, is_mask: bool = False) -> Space:
        """Where one of the job's masks is true, or one of its maps has values."""
        if name.endswith(".npy"):
            values = np.atleast_2d(np.load(self.path(name), allow_pickle=False))
            shape, layout = values.shape[1:], None
        else:
            stack = open_stack(self.path(name), "map")
            values, shape, layout = stack.scaled(), stack.shape, stack.layout
        inside = values[0] > 0 if is_mask else np.isfinite(values).any(axis=0)
        return Space(inside.reshape(shape, order="F"), layout).with_meshes(self.meshes)

    @property
    def meshes(self) -> list[str]:
        """The paths of the meshes that the job's runs lay on; none unless all are still there."""
        model = self.provenance.get("model")
        files = model.get("mesh", []) if isinstance(model, dict) else []
        read = (file for of_fact in self.made_from.get("files", {}).values() for file in of_fact)
        moved = {Path(file["path"]).name: str(self.locate(file)) for file in read}
        files = [moved.get(Path(file).name, file) for file in files]
        return files if all(map(os.path.isfile, files)) else []

    @property
    def made_from(self) -> dict[str, Any]:
        """The values and files that the job declared. It is empty up to version 0.2."""
        return self.provenance.get("made_from") or self.study.made_from

    def locate(self, file: Mapping[str, Any]) -> Path:
        """Where a recorded input should be now, which is elsewhere if the project has moved."""
        if "folder" in self.provenance and not self.study.made_from:
            return self.follow(Path(file["path"]), file["stamp"])
        nearby = Path(os.path.normpath(self._place / file["relative"]))
        return nearby if nearby.parent.is_dir() else Path(file["path"])

    def follow(self, path: Path, its_stamp: str | None) -> Path:
        """The file that lies beside the job's folder as `path` did when it was written, if any.

        A file that counts by its time is not followed, as a faithful copy would seem to differ.
        Nor is one that stayed behind when the folder was moved away.
        """
        was = Path(self.provenance.get("folder", self._place))
        if was == self._place or was.anchor != path.anchor or is_of_time(its_stamp):
            return path
        if path.exists() and not was.exists():
            return path
        relative = os.path.relpath(path.parent.resolve() / path.name, was)
        nearby = Path(os.path.normpath(self._place / relative))
        return nearby if nearby.exists() else path

    @property
    def sources(self) -> dict[str, dict[str, str]]:
        """The checksums of the results that it read, by the relative paths of their manifests."""
        return self.study.sources or self.provenance.get("sources", {})

    @cached_property
    def _place(self) -> Path:
        return self.folder.resolve()

    def values(self, stem: str, space: Space) -> np.ndarray:
        return space.to_columns(self.image(stem))


def read_manifest(path: Path) -> Saved:
    """Read a manifest. One that cannot be read is an error, and never taken for no result."""
    with reading(path):
        content = path.read_bytes()
    try:
        fields = json.loads(content)
        version, job = fields["format_version"], str(fields["job"])
        if version == FORMAT_VERSION:
            files = {name: Checksum(**entry) for name, entry in fields["files"].items()}
            return Saved(path, job, files, dict(fields["provenance"]), fields.get("roles"))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise _damaged(path) from None
    raise InputError(
        f"{path} has the format version {version!r}, and this glmfmri reads {FORMAT_VERSION}. Use "
        "the glmfmri that wrote it, or run the job in a new folder."
    )


def _damaged(path: Path) -> InputError:
    return InputError(
        f"{path} is damaged or is not a manifest. Move it and the job's files away, and run the "
        "job again."
    )


def rows_name(file: str, contrast: str) -> str:
    """What a job's `checksums` call the rows that one contrast has in a table."""
    return f"{file}#{contrast}"


def find_manifest(file: Path) -> Saved:
    """The finished job that lists `file`, in its folder or in one above it."""
    words, unreadable = set(file.name.split("_")), []

    def words_in_common(manifest: Path) -> int:
        return len(words.intersection(manifest.stem.removeprefix("glmfmri-").split("_")))

    for folder in (file.parent.resolve() / file.name).parents[:_DEEPEST]:
        # A folder can hold many jobs, and the one to open first is named like the file.
        for path in sorted(folder.glob("glmfmri-*.json"), key=words_in_common, reverse=True):
            try:
                if (saved := read_manifest(path)).has(saved.name_of(file)):
                    return saved
            except InputError as error:
                unreadable.append(f" {error}")
    raise InputError(
        f"{file} belongs to no finished job: no glmfmri-JOB.json in or above its folder lists it. "
        "If the job was interrupted, run it again. If the map was moved or renamed, use the one in "
        f"the output folder.{''.join(unreadable[:1])}"
    )
