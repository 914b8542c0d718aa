"""What a result was made from, as typed records that are saved in its manifest."""

import os
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

import nibabel
import numpy as np
import pandas as pd
import scipy
from pydantic import (
    BaseModel,
    ConfigDict,
    GetPydanticSchema,
    SkipValidation,
    computed_field,
    field_validator,
    model_validator,
)
from pydantic_core import core_schema

from glmfmri.glm.units import current_wording
from glmfmri.io.formats.source import Source
from glmfmri.io.regions import Regions
from glmfmri.io.stamps import stamp, with_companions
from glmfmri.notices import Notice, as_notice
from glmfmri.paths import split_choice
from glmfmri.version import __version__


class Record(BaseModel):
    """Part of a manifest. A field that is added later needs a default, for earlier folders."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    @field_validator("unit", "first_level_methods", check_fields=False)
    @classmethod
    def _in_current_words(cls, text: str) -> str:
        return current_wording(text)


def _read_options(kind: type[BaseModel], given: Any) -> BaseModel:
    values = given.model_dump(mode="json") if isinstance(given, BaseModel) else given
    return kind.model_construct(**values)


def saved_values(options: BaseModel) -> dict[str, Any]:
    """The options that a record holds, without those that came with a later version."""
    return {name: value for name, value in options if name in options.model_fields_set}


AS_SAVED = GetPydanticSchema(
    lambda kind, _: core_schema.no_info_plain_validator_function(
        partial(_read_options, kind),
        serialization=core_schema.plain_serializer_function_ser_schema(saved_values),
    )
)
"""Marks a field of options. They are not validated again, since the rules may have changed."""

Notices = Annotated[tuple[str, ...], SkipValidation]
"""Validation would turn each `Notice` into a plain string."""


class InputFile(Record):
    """A file as it was when it was read."""

    path: Path
    bytes: int
    modified: str
    stamps: dict[str, str | None] = {}
    """By name, what identifies its content and its companions'. Up to version 0.2, none."""

    @property
    def has_changed(self) -> bool:
        """Whether the file is still there, but is no longer the one that was read."""
        if self.stamps:
            now = {name: stamp(self.path.with_name(name)) for name in self.stamps}
            return any(now[name] not in (None, was) for name, was in self.stamps.items())
        return self.path.is_file() and _modified(self.path.stat()) != self.modified


Input = InputFile | str | None
"""A file, or the type and shape of an object in memory."""


class StudyRecord(Record):
    """What a job of a study was made from, which tells a later run whether it is still current."""

    entities: dict[str, str] = {}
    made_from: dict[str, Any] = {}
    """The values and files that it declared, as `Judge.record` gives them."""
    fingerprint: str = ""
    """A digest of those."""
    settings: dict[str, dict[str, Any]] = {}
    """Every table of the model with its defaults, as the job's step used it."""
    stated: dict[str, list[tuple[str, str]]] = {}
    """For the model file's name, the table and name of each option that it set."""
    inputs: list[dict[str, Any]] = []
    """Each run's entities and files."""
    stamps: list[dict[str, list[str | None]]] = []
    """For each run and role, such as events, its files' stamps. Only version 0.2 wrote these."""
    sources: dict[str, dict[str, str]] = {}
    """The checksums of the results that it read, under the relative paths of their manifests."""
    censored: dict[str, tuple[int, int]] = {}
    """For each run, the volumes censored and the volumes in all."""


class Provenance(Record):
    """What every job records. Each analysis adds its own fields."""

    version: str
    libraries: dict[str, str]
    created: str
    notices: Notices = ()
    study: StudyRecord | None = None

    @property
    def messages(self) -> list[str]:
        """All that a summary should tell the user."""
        return list(self.notices)

    def in_folder(self, folder: Path, **more: Any) -> Self:
        """The record as it is saved there. By the folder, inputs are found in a moved project."""
        return self.model_copy(update={"study": None, "folder": str(folder.resolve()), **more})

    @computed_field
    def notice_fields(self) -> list[dict[str, Any]]:
        """The code, text, level and scope of each of `notices`, which are saved as plain text."""
        return [vars(as_notice(notice)) for notice in self.notices]

    @model_validator(mode="before")
    @classmethod
    def _with_notices(cls, saved: dict[str, Any]) -> dict[str, Any]:
        fields = dict(saved)
        notices = [Notice(**notice) for notice in fields.pop("notice_fields", ())]
        return fields | {"notices": tuple(notices or map(as_notice, fields.get("notices", ())))}


def describe_software() -> dict[str, Any]:
    """The first three fields of a `Provenance`, for a result that is made now."""
    libraries = {module.__name__: module.__version__ for module in (np, scipy, pd, nibabel)}
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return {"version": __version__, "libraries": libraries, "created": created}


def describe_input(source: Any) -> Input:
    """A file's path, size and time of last change; for an object in memory, its type and shape."""
    if source is None:
        return None
    if not isinstance(source, str | os.PathLike):
        return describe(source)
    path = split_choice(source)[0].absolute()
    if not path.exists():  # a result from Python may be saved after its inputs have gone
        return str(path)
    status = path.stat()
    stamps = {file.name: stamp(file) for file in with_companions(path)}
    return InputFile(path=path, bytes=status.st_size, modified=_modified(status), stamps=stamps)


def named_files(value: Any) -> Iterator[Path]:
    """The files that any nest of paths, texts and other packages' `Source`s names."""
    value = value.inputs if isinstance(value, Source) else value
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from named_files(item)
    elif isinstance(value, str | os.PathLike) and os.path.isfile(split_choice(value)[0]):  # noqa: PTH113
        yield Path(value)


def _modified(status: os.stat_result) -> str:
    return datetime.fromtimestamp(status.st_mtime, UTC).isoformat()


def describe(source: Any) -> str:
    """A path as it was given, or what kind of object stands in for one."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if isinstance(source, Regions):
        return source.title
    if isinstance(source, Source):
        return repr(source)
    if isinstance(source, list | tuple):
        return ", ".join(map(describe, source))
    return f"{type(source).__name__} of shape {getattr(source, 'shape', '?')}"
