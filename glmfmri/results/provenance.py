"""What a result was made from, as plain values for JSON."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import pandas as pd
import scipy

from glmfmri.io.formats.source import Source
from glmfmri.version import __version__


def describe_software() -> dict[str, Any]:
    libraries = {module.__name__: module.__version__ for module in (np, scipy, pd, nibabel)}
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return {"version": __version__, "libraries": libraries, "created": created}


def describe_input(source: Any) -> dict[str, Any] | str | None:
    """A file's path, size and time of last change; for an object in memory, its type and shape."""
    if source is None:
        return None
    if not isinstance(source, str | os.PathLike):
        return describe(source)
    path = Path(source).expanduser().absolute()
    status = path.stat()
    modified = datetime.fromtimestamp(status.st_mtime, UTC).isoformat()
    return {"path": str(path), "bytes": status.st_size, "modified": modified}


def describe(source: Any) -> str:
    """A path as it was given, or what kind of object stands in for one."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if isinstance(source, Source):
        return repr(source)
    if isinstance(source, list | tuple):
        return ", ".join(map(describe, source))
    return f"{type(source).__name__} of shape {getattr(source, 'shape', '?')}"
