"""Named arrays in a job's folder, as a NumPy archive that holds no pickles."""

from pathlib import Path
from typing import Any

import numpy as np

from glmfmri.results.folder import Transaction
from glmfmri.results.saved import Saved


def write_arrays(
    out: Transaction, name: str, arrays: dict[str, Any], is_compressed: bool = True
) -> None:
    """Write those of `arrays` that are not None. Compression gains nothing on estimates."""
    save = np.savez_compressed if is_compressed else np.savez
    present = {key: values for key, values in arrays.items() if values is not None}
    with out.writing(name) as file:
        save(file, allow_pickle=False, **present)


def read_arrays(saved: Saved, name: str, without: str | None = None) -> dict[str, np.ndarray]:
    """The arrays by name, but for any whose names start with `without`, which are not read."""
    return load_arrays(saved.path(name), without)


def load_arrays(path: Path, without: str | None = None) -> dict[str, np.ndarray]:
    """`read_arrays` for a file that has just been found intact, and need not be hashed again."""
    with np.load(path, allow_pickle=False) as archive:
        return {key: archive[key] for key in archive if not (without and key.startswith(without))}
