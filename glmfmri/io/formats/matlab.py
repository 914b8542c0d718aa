"""MATLAB files as SPM writes them. Nothing is squeezed, so one condition reads as several do."""

from pathlib import Path
from typing import Any

import numpy as np

from glmfmri.errors import InputError
from glmfmri.io.stored import reading

MAX_BYTES = 1_000_000_000


def load(path: Path, *names: str) -> dict[str, Any]:
    """Those of the variables `names` that the file has."""
    from scipy.io import loadmat  # slow to import

    with reading(path), path.open("rb") as file:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES / 1e9:g} GB. Is it the right file?")
        try:
            variables = loadmat(file, struct_as_record=False, variable_names=names)
        except Exception:  # scipy raises a dozen kinds for a file that it cannot read
            raise InputError(
                f"{path} is damaged or is not a MATLAB file of version 7 or older. If it is of "
                "version 7.3, load it in MATLAB and save it again with the option '-v7'."
            ) from None
    return {name: variables[name] for name in names if name in variables}


def items(value: Any) -> list[Any]:
    """The elements of a cell or struct array, in MATLAB's order; any other value is one."""
    value = np.asarray(value)
    if value.dtype.kind in "OU":
        return list(value.ravel(order="F"))
    return [value] if value.size else []


def field(struct: Any, *names: str) -> Any:
    """struct.a.b, or an empty array if there is none."""
    for name in names:
        struct = getattr(next(iter(items(struct)), None), name, np.empty(0))
    return struct


def text(value: Any) -> str:
    """A char array, perhaps in a cell, or '' for anything else."""
    while isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "OU":
        value = value.item()
    return " ".join(value.split()) if isinstance(value, str) else ""


def numbers(value: Any, what: str) -> np.ndarray:
    """A vector as float64. MATLAB stores whole numbers as bytes, in which 42 × 7 would be 38."""
    value = np.asarray(value)
    while value.dtype == object and value.size == 1:
        value = np.asarray(value.item())
    if value.size and value.dtype.kind not in "biuf":
        raise InputError(f"{what} must be an array of numbers.")
    return value.ravel(order="F").astype(float) if value.size else np.empty(0)


def scalar(value: Any, what: str, default: float) -> float:
    found = numbers(value, what)
    if len(found) > 1:
        raise InputError(f"{what} must be one number, not {len(found)}.")
    return float(found[0]) if len(found) else default
