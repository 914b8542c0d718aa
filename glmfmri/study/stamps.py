"""What identifies the content of inputs and settings, so that a later run can tell a change."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from glmfmri.io.regions.regions import Functional, Regions
from glmfmri.options import Options
from glmfmri.results.saved import FORMAT_VERSION, digest
from glmfmri.version import __version__

_LARGEST_HASHED = 2_000_000
_END_BYTES = 65_536


def stamp(path: Path) -> str | None:
    """A text that changes with a file's content, or None if the file cannot be read.

    A large gzip file ends in a checksum of its content, so its ends identify it even after a copy.
    Any other large file counts by its size and the time of its last change.
    """
    try:
        status = path.stat()
        if status.st_size <= _LARGEST_HASHED:
            return digest(path)
        with path.open("rb") as file:
            if path.suffix != ".gz":
                return f"{status.st_size}:{status.st_mtime_ns}"
            start = file.read(_END_BYTES)
            file.seek(-_END_BYTES, os.SEEK_END)
            return f"{status.st_size}:{hashlib.sha256(start + file.read()).hexdigest()}"
    except OSError:
        return None


def files_by_role(run: Mapping[str, Any]) -> dict[str, list[Path]]:
    """The paths among the fields of a `RunFiles`, as it is now or as a manifest saved it."""
    listed = {role: [v] if isinstance(v, str | Path) else v for role, v in run.items()}
    return {role: [*map(Path, v)] for role, v in listed.items() if isinstance(v, list | tuple)}


def stamps_of(run: Mapping[str, Any]) -> dict[str, list[str | None]]:
    return {role: [*map(stamp, paths)] for role, paths in files_by_role(run).items()}


def fingerprint(*parts: Any) -> str:
    """A digest of this version and of plain values, options and paths, which count by content."""
    text = json.dumps([__version__, FORMAT_VERSION, *parts], sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()


def _plain(value: Path | Options) -> Any:
    if isinstance(value, Path):
        return stamp(value)
    plain = value.model_dump(mode="json") | {name: v for name, v in value if _holds_path(v)}
    if isinstance(value, Regions):
        plain["files"] = value.files
    elif (atlas := getattr(value, "atlas", None)) is not None:
        plain["atlas"] = Regions(atlas=atlas)  # which knows the file of its names
    return plain


def _holds_path(value: Any) -> bool:
    if isinstance(value, Mapping | tuple):
        return any(map(_holds_path, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, Path | Functional)
