"""Threads over blocks of voxels, which beat a threaded BLAS on thin matrix products."""

import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from glmfmri.errors import OptionError

Item = TypeVar("Item")
Result = TypeVar("Result")

Progress = Callable[[str, int, int], None]
"""Called with the name of a stage, the steps done and the steps in all."""


def no_progress(stage: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


def thread_count() -> int:
    """`GLMFMRI_THREADS` if it is set, or else the number of cores that this process may use.

    That follows both the cores that a batch job was given and a container's quota of CPU time.
    """
    if asked := count_in_environment("GLMFMRI_THREADS"):
        return asked
    from loky import cpu_count  # workers are told their count, and so are spared this import

    return cpu_count()


def count_in_environment(variable: str) -> int | None:
    """The positive whole number that an environment variable holds, or None if it is not set."""
    if not (text := os.environ.get(variable)):
        return None
    if not text.isdecimal() or int(text) < 1:
        raise OptionError(f"{variable} is {text!r}. Set it to a whole number from 1.")
    return int(text)


def blocks(length: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `range(length)`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


@lru_cache(maxsize=1)
def _thread_pools(modules_loaded: int) -> ThreadpoolController:
    """Finding the pools takes milliseconds, and a new one can only arrive with an import."""
    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread, for small products and for work that has threads of its own."""
    with _thread_pools(len(sys.modules)).limit(limits=1, user_api="blas"):
        yield


def map_threads(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    progress: Progress = no_progress,
    stage: str = "",
) -> list[Result]:
    """`[work(item) for item in items]` on all cores."""
    jobs = list(items)
    if len(jobs) <= 1:
        return [work(job) for job in jobs]
    results, threads = [], thread_count()
    with serial_blas(), ThreadPoolExecutor(threads) as pool:
        for result in (pool.map if threads > 1 else map)(work, jobs):
            results.append(result)
            progress(stage, len(results), len(jobs))
    return results


def start_worker(parent: int, module: str) -> None:
    """Make a new process import `module`, leave Ctrl-C to its `parent`, and end when that does."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
    gc.disable()  # modules are never garbage, yet searching them takes a quarter of start-up
    import_module(module)
    gc.freeze()
    gc.enable()
