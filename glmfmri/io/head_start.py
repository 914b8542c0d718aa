"""Inflate a command's first run while its libraries load, which would leave a core idle.

The run's voxels in the mask are put, as they are stored, into the array that `read_columns` goes
on to fill. So a head start takes no memory of its own, and changes no result.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from queue import SimpleQueue

import numpy as np

from glmfmri.errors import GlmfmriError
from glmfmri.io.images import open_image
from glmfmri.io.masks import resolve_space
from glmfmri.io.memory import memory_limit
from glmfmri.io.series import Series, open_series
from glmfmri.io.space import Space
from glmfmri.io.stored import Chunks
from glmfmri.parallel import thread_count

_waiting: list["HeadStart"] = []


class HeadStart:
    """A run that is being read into `values` (volumes, columns) by threads of its own."""

    def __init__(self, series: Series, space: Space, dtype: np.dtype) -> None:
        self.series, self.space, self._dtype = series, space, dtype
        self.values = np.zeros((series.n_volumes, space.n_columns), np.float32)
        self._filled: SimpleQueue[Future[np.ndarray] | None] = SimpleQueue()
        self.is_wanted = True
        threading.Thread(target=self._read, daemon=True).start()

    def as_columns(self) -> tuple[Series, Space]:
        """The same run with just the mask's voxels. It can be read once."""
        count = self.space.n_columns
        series = replace(self.series, n_voxels=count, layout=None, chunks=self._chunks)
        return series, Space(np.ones(count, bool))

    def _chunks(self) -> Chunks:
        try:
            while rows := self._filled.get():
                yield rows.result().astype(self._dtype, copy=False)
        finally:
            self.is_wanted = False

    def _read(self) -> None:
        try:
            for rows in self._gathered():
                self._filled.put(rows)
        except Exception as error:  # it is raised when the reader comes to that place in the file
            failure: Future[np.ndarray] = Future()
            failure.set_exception(error)
            self._filled.put(failure)
        self._filled.put(None)

    def _gathered(self) -> Iterator[Future[np.ndarray]]:
        """One chunk is masked while the next is inflated."""
        start, last = 0, None
        with closing(self.series.chunks()) as chunks, ThreadPoolExecutor(1) as pool:
            for chunk in chunks:
                if not self.is_wanted:
                    return
                if last:
                    last.result()
                yield (last := pool.submit(self._gather, chunk, start))
                start += len(chunk)

    def _gather(self, chunk: np.ndarray, start: int) -> np.ndarray:
        rows = self.values[start : start + len(chunk)]
        rows[:] = chunk.take(self.space.voxels, axis=1)
        return rows


def start_reading(bold: str, mask: str) -> None:
    """Begin on a run that is likely to be read. Faults are left for the usual checks to find."""
    with suppress(GlmfmriError, MemoryError):
        series, dtype = open_series(bold), open_image(bold, "BOLD")[0].get_data_dtype()
        space = resolve_space([series], mask)[0]
        has_room = 8 * series.n_volumes * space.n_columns < memory_limit()
        if thread_count() > 1 and has_room and np.can_cast(dtype, np.float32):
            _waiting.append(HeadStart(series, space, dtype))


def take_head_start(series: Series, space: Space, is_smoothed: bool) -> HeadStart | None:
    """The reading that was begun for just this run and mask. Any other is given up."""
    if not _waiting:
        return None
    begun = _waiting.pop()
    is_same = begun.series.path == series.path and np.array_equal(begun.space.mask, space.mask)
    begun.is_wanted = is_same and not is_smoothed
    return begun if begun.is_wanted else None
