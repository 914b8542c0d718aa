"""The file of `Patterns.local`, which lies beside that of the denoised estimates."""

import os
from pathlib import Path
from typing import Any

from glmfmri.errors import InputError
from glmfmri.io.sidecars import read_sidecar, sidecar_path

LOCAL_SUFFIX = "Local"
"""It follows the stem of the estimates' file, as in betasLocal.nii.gz."""
HAS_LOCAL = "HasLocalEstimates"
"""The field of their sidecar that says so."""


def local_file(source: Any) -> Any:
    """The file that goes with a file of denoised estimates. Anything else is returned as it is."""
    if not isinstance(source, str | os.PathLike):
        return source
    if not read_sidecar(path := Path(source).expanduser()).get(HAS_LOCAL):
        return source
    stem = sidecar_path(path).stem
    local = path.with_name(stem + LOCAL_SUFFIX + path.name.removeprefix(stem))
    if not local.exists():
        raise InputError(
            f"{local} is missing. It holds the estimates with their shared noise left in, which "
            f"say where information lies. Put it beside {path.name}, or run glmfmri betas again."
        )
    return local
