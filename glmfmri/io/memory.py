"""Refuse what cannot fit in memory before the system starts to swap or ends the process."""

import os
from contextlib import suppress
from pathlib import Path

from glmfmri.errors import InputError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def memory_limit() -> float:
    """Bytes of memory in this machine or container; infinite where the system does not tell."""
    limits = [float("inf")]
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):
        limits.append(int(_CONTAINER_LIMIT.read_text()))
    return min(limits)


def require_memory(n_bytes: int, subject: str, remedy: str) -> None:
    if n_bytes > (limit := memory_limit()):
        raise InputError(
            f"{subject} would take {n_bytes / 1e9:,.1f} GB of memory, and there are "
            f"{limit / 1e9:,.1f} GB. {remedy}"
        )
