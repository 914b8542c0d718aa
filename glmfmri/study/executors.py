"""Where jobs run: in this process, in worker processes, or on a Dask cluster.

Each executor yields the jobs' outcomes as they finish.
"""

import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from multiprocessing import current_process
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from glmfmri.errors import OptionError
from glmfmri.io.memory import memory_limit
from glmfmri.parallel import (
    Progress,
    map_threads,
    no_progress,
    serial_blas,
    start_worker,
    thread_count,
)
from glmfmri.study.job import Job
from glmfmri.study.ledger import Ledger
from glmfmri.study.results import Outcome, explain
from glmfmri.version import __version__

Found = TypeVar("Found")

_THREAD_VARIABLES = (
    *("GLMFMRI_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
)
_USABLE_MEMORY = 0.8
_PROCESS_BYTES = 300e6
_SECONDS_PER_PROCESS = 4  # less work than this does not repay starting one
_MOST_BY_DEFAULT = 4
_UNITS_PER_CHECKER = 100  # checking fewer does not repay starting a process
_STAGE = "Analysing subjects"
_DIED = "Its process was killed, perhaps for lack of memory. Run it again, with more memory."


class Executor:
    """Runs jobs, `count` at a time or on a Dask `scheduler`.

    Its processes start slowly, so they serve every call of `run` until it is closed.
    """

    def __init__(self, count: int | None, scheduler: Any, progress: Progress) -> None:
        if count is not None and (count < 1 or (count > 1 and scheduler is not None)):
            raise OptionError("Give --jobs a number from 1, or give --scheduler, but not both.")
        self._count, self._scheduler, self._progress = count, scheduler, progress
        self._idle: list[Any] = []

    def close(self) -> None:
        map_threads(lambda worker: worker.shutdown(), self._idle)

    def run(self, jobs: Sequence[Job]) -> Iterable[Outcome]:
        """The jobs' outcomes, as they finish.

        With no `count`, a few run at once if that repays starting their processes. If it does not,
        light jobs share this process's threads. A worker of someone else's pool may start no
        processes, so it runs them one after another.
        """
        if self._scheduler is not None and jobs:
            return on_dask(jobs, self._scheduler, self._progress)
        if (count := self._count) is None:
            worth = int(sum(job.seconds for job in jobs) / _SECONDS_PER_PROCESS)
            count = min(max(worth, len(self._idle)), _most_by_default())
            all_fit = sum(job.memory for job in jobs) < _USABLE_MEMORY * memory_limit()
            if count <= 1 and all_fit and all(job.is_light for job in jobs):
                return map_threads(Job.__call__, jobs, self._progress, _STAGE)
        if (count := min(count, len(jobs), thread_count())) > 1 and not current_process().daemon:
            return self._in_processes(jobs, count)
        titles = (f"{job.name} ({number} of {len(jobs)})" for number, job in enumerate(jobs, 1))
        return map(self._in_this_process, jobs, titles)

    def _in_this_process(self, job: Job, title: str) -> Outcome:
        return job(lambda stage, done, total: self._progress(f"{title}: {stage}", done, total))

    def _in_processes(self, jobs: Sequence[Job], count: int) -> Iterator[Outcome]:
        """Up to `count` jobs at once, which share the cores, and fewer if memory is short.

        Each worker is a pool of its own, so that one that dies takes only its own job with it.
        """
        from loky import BrokenProcessPool

        start, idle = partial(_pool, 1, max(1, thread_count() // count)), self._idle
        waiting, budget = deque(jobs), _USABLE_MEMORY * memory_limit()
        idle += [start() for _ in range(count - len(idle))]
        busy: dict[Future[Outcome], tuple[Job, Any, float]] = {}
        try:
            while waiting or busy:
                self._progress(_STAGE, len(jobs) - len(waiting) - len(busy), len(jobs))
                while waiting and idle:
                    need = _PROCESS_BYTES + waiting[0].memory
                    if busy and need + sum(held for *_, held in busy.values()) > budget:
                        break
                    job, worker = waiting.popleft(), idle.pop()
                    with _interrupts_held():
                        busy[worker.submit(job)] = job, worker, need
                for future in wait(busy, return_when=FIRST_COMPLETED).done:
                    job, worker, _ = busy.pop(future)
                    died = isinstance(future.exception(), BrokenProcessPool)
                    idle.append(start() if died else worker)
                    yield job.fail(_DIED) if died else future.result()
        finally:
            for _, worker, _ in busy.values():
                worker.shutdown(kill_workers=True)


def check_each(
    check: Callable[[Ledger], Found], ledgers: Sequence[Ledger], progress: Progress = no_progress
) -> list[Found]:
    """`check` of each unit, in order. Those of a large study are shared among processes."""
    room = _USABLE_MEMORY * memory_limit() / _PROCESS_BYTES - 1
    count = int(min(len(ledgers) / _UNITS_PER_CHECKER, _most_by_default(), room))
    results, done = map(check, ledgers), list[Found]()
    with serial_blas(), ExitStack() as stack:
        if count > 1:
            stack.callback((pool := _pool(count, 1)).shutdown, kill_workers=True)
            with _interrupts_held():
                results = pool.map(check, ledgers, chunksize=20)
        for _ in ledgers:
            progress("Checking the inputs", len(done), len(ledgers))
            done.append(next(results))
    return done


def _most_by_default() -> int:
    """A worker of someone else's pool may have no processes of its own."""
    return 1 if current_process().daemon else min(_MOST_BY_DEFAULT, thread_count())


def _pool(workers: int, threads: int) -> Any:
    from loky import ProcessPoolExecutor

    limits = dict.fromkeys(_THREAD_VARIABLES, str(threads))
    return ProcessPoolExecutor(
        workers, initializer=start_worker, initargs=(os.getpid(), __name__), env=limits
    )


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A process started in here inherits the mask, so Ctrl-C cannot break into its start-up."""
    if sys.platform == "win32":
        yield
        return
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def on_dask(jobs: Sequence[Job], scheduler: Any, progress: Progress) -> Iterator[Outcome]:
    """`scheduler` is an address, a cluster or a client. Workers must see the same files."""
    try:
        from distributed import Client, KilledWorker, as_completed
        from distributed.comm import get_address_host_port
    except ImportError:
        raise OptionError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    try:
        if isinstance(scheduler, str):  # a client given a malformed address hangs as it closes
            get_address_host_port(scheduler, strict=False)
        is_own = not isinstance(scheduler, Client)
        connection = Client(scheduler, set_as_default=False) if is_own else nullcontext(scheduler)
    except (OSError, ValueError) as error:
        raise OptionError(
            f"Cannot reach a Dask scheduler at {scheduler}: {error}. Give it as tcp://HOST:PORT."
        ) from None
    with connection as client:
        futures = {client.submit(_on_worker, job, __version__, pure=False): job for job in jobs}
        try:
            for done, future in enumerate(as_completed(futures, loop=client.loop), 1):
                progress(_STAGE, done, len(jobs))
                try:
                    yield future.result()
                except Exception as error:
                    died = isinstance(error, KilledWorker)
                    yield futures[future].fail(_DIED if died else explain(error))
        finally:
            client.cancel(list(futures))


def _on_worker(job: Job, version: str) -> Outcome:
    if version != __version__:
        reason = f"A worker has glmfmri {__version__}, not {version}. Install the same on all."
        return Outcome(job.ledger.unit.entities, "failed", reason)
    # Dask runs as many jobs as a worker has threads, so by default each job gets one.
    os.environ.setdefault("GLMFMRI_THREADS", "1")
    threadpool_limits(thread_count())
    return job()
