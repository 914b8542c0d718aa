"""The facts that a finished job was made from, as its manifest has them."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from glmfmri.engine.facts import Fact, Facts, declare, declare_run
from glmfmri.engine.registry import get_step
from glmfmri.io.entities import spell
from glmfmri.io.stamps import digest, is_of_time, stamp, with_companions
from glmfmri.results.saved import Saved

UNKNOWN = "unknown"
"""In place of a stamp that was never taken."""
_LARGEST_WITH_DIGEST = 32_000_000
_SECONDS_TO_WRITE = 600


class File(NamedTuple):
    """A file as a job read it."""

    place: Path | Callable[[], Path]
    """Its path, or a function that finds it. Most files are compared without being sought."""
    stamp: str | None
    """None if it could not be read."""
    digest: str | None = None
    """Its checksum, by which a copy is known where the stamp holds a time."""
    size: int | None = None
    """In bytes, if nothing else is known of it."""

    @property
    def path(self) -> Path:
        return self.place() if callable(self.place) else self.place


class Recorded(NamedTuple):
    """A `Fact` as it was when the job was done."""

    value: Any
    files: Sequence[File] = ()
    is_complete: bool = True
    """Whether all its files were recorded, with the names of an atlas and both halves of a pair."""

    @property
    def text(self) -> str:
        """Its value and its files' content, in words that are equal for equal facts."""
        files = (f"{(file.digest or file.stamp or '')[-8:]}" for file in self.files)
        return f"{self.value!r} (content {', '.join(files)})" if self.files else repr(self.value)


def describe_file(path: Path, its_stamp: str | None, folder: Path | None) -> dict[str, Any]:
    """A file's entry in a manifest in `folder`. The relative path finds it in a moved project."""
    place = path.parent.resolve() / path.name
    relative = os.path.relpath(place, folder) if folder and place.anchor == folder.anchor else place
    entry = {"path": str(place), "relative": Path(relative).as_posix(), "stamp": its_stamp}
    return entry | {"digest": _digest_beside(path, its_stamp)}


def recorded_facts(saved: Saved) -> dict[str, Recorded]:
    """By name, what a job was made from. The paths say where the files should be now."""
    facts = {} if saved.study.made_from else _from_other_fields(saved)
    for name, value in saved.made_from.get("values", {}).items():
        entries = saved.made_from["files"].get(name, ())
        files = [File(partial(saved.locate, e), e["stamp"], e["digest"]) for e in entries]
        facts[name] = Recorded(value, files)
    return facts


def _digest_beside(path: Path, its_stamp: str | None) -> str | None:
    """Masks, atlases and meshes are worth reading whole once. Long series are not."""
    is_small = is_of_time(its_stamp) and path.stat().st_size <= _LARGEST_WITH_DIGEST
    return digest(path) if is_small and path.is_file() else None


def _from_other_fields(saved: Saved) -> dict[str, Recorded]:
    """The facts of a single command, or of a study up to version 0.2, which declared none.

    They come from the settings, stamps and input files in its provenance.
    """
    study, provenance = saved.study, saved.provenance
    inputs = {Path(file["path"]): file for file in _input_files(provenance)}
    stamps: dict[Path, str | None] = {Path(p): s for p, s in _regions_checksums(provenance).items()}
    facts: Facts = declare(_with_paths(study.settings) | {"files": {"regions": list(stamps)}})
    # The settings are those of the whole model, and other steps' files may have changed since.
    foreign = study.settings.keys() - set(get_step(saved.step).tables if study.settings else ())
    for index, run in enumerate(study.inputs):
        name = spell(run["entities"])
        roles = run if study.stamps else {role: run[role] for role in ("bold", "events")}
        facts |= declare_run(name, roles)
        if study.stamps:
            for role, of_role in study.stamps[index].items():
                stamps |= dict(zip(facts[f"{name}.{role}"].paths, of_role, strict=False))
    if not (study.inputs or study.sources):
        read = [file for path in inputs for file in with_companions(path)]
        for path, file in inputs.items():
            stamps |= (own := {path.with_name(k): was for k, was in file.get("stamps", {}).items()})
            read += own  # the other half of a pair may have moved with the project
        facts["files.inputs"] = Fact(None, tuple(dict.fromkeys(read)))

    def as_read(name: str, path: Path) -> File:
        if path in stamps:
            return File(saved.follow(path, stamps[path]), stamps[path], stamps[path])
        if name.partition(".")[0] in foreign:
            return File(path, UNKNOWN)
        if _is_newer(path, saved):
            return File(path, None)
        if path not in inputs and (now := stamp(path)):
            return File(path, now, _digest_beside(path, now))
        return File(path, UNKNOWN, size=inputs.get(path, {}).get("bytes"))

    recorded = {}
    for name, (value, paths) in facts.items():
        is_complete = not paths or name.endswith(".sidecars")
        recorded[name] = Recorded(value, [as_read(name, path) for path in paths], is_complete)
    return recorded


def _regions_checksums(provenance: Mapping[str, Any]) -> dict[str, str]:
    regions = provenance.get("regions")
    return regions.get("checksums", {}) if isinstance(regions, dict) else {}


def _is_newer(path: Path, saved: Saved) -> bool:
    """Whether a file was changed after the job. Once a folder is copied, its times say nothing."""
    written = saved.manifest.stat().st_mtime
    created = datetime.fromisoformat(saved.provenance.get("created", "2000-01-01")).timestamp()
    has_its_time = abs(written - created) < _SECONDS_TO_WRITE
    return has_its_time and path.is_file() and path.stat().st_mtime > written


def _with_paths(value: Any) -> Any:
    """Saved settings, whose paths are absolute, with a `Path` for each of those."""
    if isinstance(value, dict):
        return {k: item if k == "extra_tables" else _with_paths(item) for k, item in value.items()}
    if isinstance(value, list):
        return [*map(_with_paths, value)]
    return Path(value) if isinstance(value, str) and Path(value).is_absolute() else value


def _input_files(value: Any) -> Iterator[dict[str, Any]]:
    """Each `InputFile` within a provenance."""
    if isinstance(value, dict) and value.keys() >= {"path", "bytes", "modified"}:
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _input_files(item)
