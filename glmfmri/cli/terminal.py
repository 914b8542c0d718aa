"""What every command shows: progress, notices and aligned tables."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext

import pandas as pd

from glmfmri.notices import as_notice
from glmfmri.parallel import Progress
from glmfmri.progress import terminal_bar, throttled
from glmfmri.table import Column, Table

_SECONDS_BETWEEN_LOG_LINES = 10


def progress_display() -> AbstractContextManager[Progress]:
    """A bar on a terminal. In a log, a line every ten seconds."""
    in_log = throttled(_log, _SECONDS_BETWEEN_LOG_LINES, _SECONDS_BETWEEN_LOG_LINES)
    return terminal_bar() if sys.stderr.isatty() else nullcontext(in_log)


def _log(stage: str, done: int, total: int) -> None:
    print(f"{stage}: {done / total:.0%}", file=sys.stderr, flush=True)


def print_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        kind = "Warning" if as_notice(notice).level == "warning" else "Notice"
        print(f"{kind}: {_printable(notice)}", file=sys.stderr, flush=True)


def print_lines(lines: Iterable[str], to_stderr: bool = False) -> None:
    for line in lines:
        print(_printable(line), file=sys.stderr if to_stderr else sys.stdout, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print rows of text under a `header` that is shown as it is."""
    frame = pd.DataFrame(rows, columns=header)
    print_lines(Table(frame, columns={title: Column(title) for title in header}).lines())


def _printable(text: str) -> str:
    """Control characters in a user's names must not drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
