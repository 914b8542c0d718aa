"""Show how far the work has come, for commands and for Python functions."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from html import escape
from multiprocessing import parent_process
from time import monotonic
from typing import Any

from glmfmri.errors import OptionError
from glmfmri.parallel import Progress, no_progress

QUIET_SECONDS = 1.0
"""A Python call that ends sooner shows nothing."""
_SECONDS_BETWEEN_UPDATES = 0.2


@contextmanager
def progress_for(wanted: Any) -> Iterator[Progress]:
    """The `progress` of a Python call: its own function, False for none or True for the usual."""
    if not (callable(wanted) or isinstance(wanted, bool)):
        raise OptionError(f"progress cannot be {wanted!r}. Give True, False or a function.")
    bar = _bar_here() if wanted is True else None
    if bar is None:
        yield wanted if callable(wanted) else no_progress
        return
    with ExitStack() as stack:
        opened = cache(lambda: stack.enter_context(bar()))
        yield throttled(lambda *state: opened()(*state), QUIET_SECONDS, _SECONDS_BETWEEN_UPDATES)


def throttled(show: Progress, first: float, then: float) -> Progress:
    """Pass progress on to `show` only after `first` seconds, and from there every `then`."""
    due = monotonic() + first

    def progress(stage: str, done: int, total: int) -> None:
        nonlocal due
        if monotonic() >= due:
            due = monotonic() + then
            show(stage, done, total)

    return progress


def _bar_here() -> Callable[[], AbstractContextManager[Progress]] | None:
    """There is none in a log, nor in workers, whose bars would overwrite each other."""
    if threading.current_thread() is not threading.main_thread() or parent_process() is not None:
        return None
    if "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel"):
        return _notebook_bar
    return terminal_bar if sys.stderr is not None and sys.stderr.isatty() else None


@contextmanager
def terminal_bar() -> Iterator[Progress]:
    """A bar that vanishes when the work ends."""
    from rich import progress as rich
    from rich.console import Console

    label = rich.TextColumn("{task.description}", markup=False)
    columns = label, rich.BarColumn(), rich.TaskProgressColumn()
    with rich.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Checking the inputs", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )


@contextmanager
def _notebook_bar() -> Iterator[Progress]:
    def output(text: str = "", bar: str = "") -> dict[str, str]:
        return {"text/plain": text, "text/html": bar + escape(text)}

    def show(stage: str, done: int, total: int) -> None:
        bar = f'<progress value="{done}" max="{total}"></progress> '
        handle.update(output(f"{stage}: {done / max(total, 1):.0%}", bar), raw=True)

    handle = sys.modules["IPython"].display.display(output(), raw=True, display_id=True)
    try:
        yield show
    finally:
        handle.update(output(), raw=True)
