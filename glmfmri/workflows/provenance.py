"""What a result was made from, as plain values for JSON."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import pandas as pd
import scipy

from glmfmri.version import __version__
from glmfmri.workflows.first_level import Plan
from glmfmri.workflows.runs import describe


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


def describe_plan(plan: Plan) -> dict[str, Any]:
    runs = [
        {
            "bold": describe_input(run.source.bold),
            "events": describe_input(run.source.events),
            "confounds": describe_input(run.source.confounds),
            "volumes": run.series.n_volumes,
            "tr": run.timing.tr,
            "tr_source": run.timing.source,
            "start_time": run.timing.start_time,
        }
        for run in plan.runs
    ]
    return describe_software() | {
        "model": plan.model.model_dump(mode="json"),
        "runs": runs,
        "mask": describe_input(plan.mask) or "computed",
    }
