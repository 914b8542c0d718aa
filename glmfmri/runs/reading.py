"""Reading a plan's runs in turn, for a fit that may look at them twice."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Event

import numpy as np
from numpy.typing import ArrayLike

from glmfmri.glm.checks.scan import take_sample
from glmfmri.io.memory import memory_limit
from glmfmri.io.stream import Columns
from glmfmri.parallel import Progress, serial_blas, thread_count
from glmfmri.runs.plan import Plan

_SPARE_SHARE = 0.02  # of all memory, which leaves room for many jobs at once
_MOST_AT_ONCE = 4


def spare_bytes(plan: Plan, n_unsmoothed: int) -> float:
    """The memory in which a `OnceReader` keeps the earlier runs, or 0 if they go to files."""
    volumes = [len(design.kept) for design in plan.designs]
    needed = 4 * (plan.space.n_columns + n_unsmoothed) * (sum(volumes) - min(volumes))
    return needed if needed < _SPARE_SHARE * memory_limit() else 0


def bytes_ahead(plan: Plan, n_unsmoothed: int = 0) -> int:
    """The memory of the runs that a `RunReader` reads beside the one that is needed."""
    return _runs_ahead(plan, n_unsmoothed) * _bytes_of_run(plan, n_unsmoothed)


def _runs_ahead(plan: Plan, n_unsmoothed: int) -> int:
    """Only one thread can inflate a gzip file, so other cores wait unless they have other files."""
    if not (plan.space.grid and all(str(run.series.path).endswith(".gz") for run in plan.runs)):
        return 0
    room = _SPARE_SHARE * memory_limit() / _bytes_of_run(plan, n_unsmoothed)
    return int(min(room, min(thread_count(), len(plan.runs), _MOST_AT_ONCE) - 1))


def _bytes_of_run(plan: Plan, n_unsmoothed: int) -> int:
    longest = max(len(design.kept) for design in plan.designs)
    return 4 * (plan.space.n_columns + n_unsmoothed) * longest


class RunReader:
    """Keeps no run once it has given it, and names the run in its reports of progress."""

    def __init__(self, plan: Plan, progress: Progress, unsmoothed: ArrayLike = ()) -> None:
        self._plan, self._progress, self._unsmoothed = plan, progress, unsmoothed
        self._expected: list[int] = []
        self._ahead: dict[tuple[int, bytes], Future[Columns]] = {}

    def expect(self, indices: Iterable[int]) -> None:
        """Say which runs will be asked for next, so that some can be read side by side."""
        self._expected = list(indices)

    def progress(self, index: int) -> Progress:
        """The `Progress` for work on one run."""

        def of_this_run(stage: str, done: int, total: int) -> None:
            count = len(self._plan.runs)
            self._progress(f"Run {index + 1} of {count}: {stage.lower()}", done, total)

        return of_this_run

    def read(self, index: int) -> Columns:
        """Read the run with this index. A fault in another run is raised at that one's turn."""
        self._expected = [other for other in self._expected if other != index]
        if early := self._ahead.pop(self._key(index), None):
            return early.result()
        read, has_failed = partial(self._plan.read, unsmoothed=self._unsmoothed), Event()

        def stop_on_failure(*progress: object) -> None:
            if has_failed.is_set():
                raise CancelledError

        others = self._expected[: _runs_ahead(self._plan, np.size(self._unsmoothed))]
        with serial_blas(), ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
            try:
                self._ahead = {self._key(k): pool.submit(read, k, stop_on_failure) for k in others}
                return read(index, self.progress(index))
            except BaseException:  # such as Ctrl-C, which must not wait for the other runs
                has_failed.set()
                self._ahead = {}
                raise

    def sample(self, columns: Columns) -> np.ndarray:
        """Some of a run's series, (volumes, voxels). They are the same voxels in every run."""
        longest = max(len(design.kept) for design in self._plan.designs)
        return take_sample(columns.values, longest, self._plan.space.grid is not None)

    def _key(self, index: int) -> tuple[int, bytes]:
        """A run whose empty volumes have since been censored must be read again."""
        return index, self._plan.designs[index].kept.tobytes()


class OnceReader(RunReader):
    """Inflates and smooths each run once, however often it is asked for.

    The latest run is held in memory, and so are the others if that is plentiful. Otherwise they
    wait in temporary files, which have no names and vanish with the process. If there is no room
    for those, a run is read again.
    """

    def __init__(self, plan: Plan, progress: Progress, unsmoothed: ArrayLike = ()) -> None:
        super().__init__(plan, progress, unsmoothed)
        self._runs: dict[tuple[int, bytes], Callable[[], Columns]] = {}
        """For each run that has been read, in that order, a function that gives it."""

    def expect(self, indices: Iterable[int]) -> None:
        super().expect(index for index in indices if not self.has(index))

    def has(self, index: int) -> bool:
        """Whether a run can be given without opening its series."""
        return self._key(index) in self._runs

    def read(self, index: int) -> Columns:
        """The run with this index, whose arrays must not be changed."""
        if not self.has(index):
            self._put_latest_on_disk()
            columns = super().read(index)
            self._runs[self._key(index)] = lambda: columns
        return self._runs[self._key(index)]()

    def data(self, index: int) -> np.ndarray:
        """A run's data (volumes, voxels), as `Fit.reread` gives them."""
        columns = self.read(index)
        return columns.values + columns.offset

    def _put_latest_on_disk(self) -> None:
        if not self._runs or spare_bytes(self._plan, np.size(self._unsmoothed)):
            return
        key, give = self._runs.popitem()
        columns = give()
        with suppress(OSError):
            values, unsmoothed = self._stored(columns.values), self._stored(columns.unsmoothed)
            rest = partial(Columns, offset=columns.offset, empty=columns.empty)
            self._runs[key] = lambda: rest(values(), unsmoothed=unsmoothed())

    def _stored(self, array: np.ndarray) -> Callable[[], np.ndarray]:
        """A function that gives the array back, and meanwhile holds no memory."""
        if not array.size:  # an empty file cannot be mapped
            return lambda: array
        if shutil.disk_usage(tempfile.gettempdir()).free < 4 * array.nbytes:
            raise OSError("Other programs need the room that is left.")
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        for row in array:  # NumPy would write a view of some columns a number at a time
            row.tofile(file)
        return partial(np.memmap, file, array.dtype, "r", shape=array.shape)
