"""Refuse what cannot fit in memory before the system starts to swap or ends the process."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from glmfmri.errors import InputError
from glmfmri.parallel import count_in_environment

IDLE_BYTES = 200e6
"""What a process holds before any work: its libraries, and their buffers."""
NUMBA_BYTES = 130e6
"""What loading numba and its compiled code adds."""

_PROCESS = Path("/proc/self")
_CGROUPS = Path("/sys/fs/cgroup")


def memory_limit() -> float:
    """Bytes that this process may use; infinite where the system does not tell.

    It is the least of the machine's memory, the limits of a container or a batch job, what
    `ulimit -v` leaves, and `GLMFMRI_MEMORY_MB`.
    """
    limits = [float("inf"), *_cgroup_limits(_PROCESS, _CGROUPS), *_address_space_left()]
    if megabytes := count_in_environment("GLMFMRI_MEMORY_MB"):
        limits.append(megabytes * 1e6)
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(limits)


@cache  # every image that is opened asks
def _cgroup_limits(process: Path, cgroups: Path) -> list[int]:
    """Those of the process's group and of each above it: SLURM limits a job, and not its tasks."""
    lines, limits = [], []
    with suppress(OSError):
        lines = (process / "cgroup").read_text().splitlines()
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 1 has a folder for each controller, and version 2 names none.
        root = cgroups / controllers
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        inner = Path(group.lstrip("/"))
        for folder in (inner, *inner.parents):
            with suppress(OSError, ValueError):  # "max" stands for no limit
                limits.append(int((root / folder / file).read_text()))
    return limits


def _address_space_left() -> Iterator[int]:
    """Libraries and threads take up addresses that hold no memory, so those do not count."""
    if sys.platform == "linux":
        import resource

        if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            with suppress(OSError):
                mapped, resident = map(int, (_PROCESS / "statm").read_text().split()[:2])
                yield limit - (mapped - resident) * resource.getpagesize()


def require_memory(n_bytes: float, subject: str, remedy: str) -> None:
    """Refuse work that takes `n_bytes` beyond an idle process's memory, if there is not so much."""
    if (total := n_bytes + IDLE_BYTES) > (limit := memory_limit()):
        raise InputError(
            f"{subject} would take {total / 1e9:,.1f} GB of memory, and there are "
            f"{limit / 1e9:,.1f} GB. {remedy}"
        )
