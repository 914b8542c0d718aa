"""Rows that wait in a temporary file, so that they take no memory until they are wanted."""

import tempfile
import threading
import weakref
from typing import Any

import numpy as np

from glmfmri.errors import GlmfmriError

_MOST_IN_MEMORY = 32_000_000  # bytes


class SpilledRows:
    """A copy of float32 (rows, columns). Index it for one row; `np.asarray` gives them all."""

    def __init__(self, rows: np.ndarray) -> None:
        self.shape, self._lock = rows.shape, threading.Lock()
        self._file = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        try:
            for row in rows:
                self._file.write(row.astype(np.float32).tobytes())
            self._file.flush()
        except OSError as error:
            raise GlmfmriError(
                f"Cannot keep {4e-9 * rows.size:.1f} GB in {tempfile.gettempdir()}: {error}. Set "
                "the environment variable TMPDIR to a folder with more room."
            ) from None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int) -> np.ndarray:
        size = 4 * self.shape[1]
        with self._lock:
            self._file.seek(size * range(len(self))[index])
            return np.frombuffer(self._file.read(size), np.float32)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        rows = np.empty(self.shape, dtype or np.float32)
        for index in range(len(self)):
            rows[index] = self[index]
        return rows

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        return SpilledRows, (np.asarray(self),)
