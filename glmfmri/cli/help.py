"""A command's help text, kept from one call to the next.

It is made from the option classes, and importing those takes a second, as they need the numerics.
"""

import hashlib
import io
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path

from glmfmri.io.cache import cache_folder


def print_help(command: str, render: Callable[[], object]) -> None:
    """`render` prints the text. It is called only if the package or the terminal has changed."""
    package = Path(__file__).parents[1]
    changed = max(path.stat().st_mtime_ns for path in package.rglob("*.py"))
    terminal = shutil.get_terminal_size().columns, sys.stdout.isatty(), sys.stdout.encoding
    key = hashlib.sha256(repr((package, changed, terminal, os.getenv("NO_COLOR"))).encode())
    path, text = cache_folder() / "help" / f"{command}.txt", None
    with suppress(OSError, ValueError):
        kept_key, kept = path.read_text(encoding="utf-8").split("\n", 1)
        text = kept.removesuffix("\0") if (kept_key, kept[-1:]) == (key.hexdigest(), "\0") else None
    if text is None:
        with redirect_stdout(_LikeStdout()) as captured:
            render()
        text = captured.getvalue()
        with suppress(OSError):  # the last character shows that the file is whole
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{key.hexdigest()}\n{text}\0", encoding="utf-8")
    print(text, end="")


class _LikeStdout(io.StringIO):
    """Collects text that is styled and drawn as it would be for the real output."""

    def __init__(self) -> None:
        super().__init__()
        self._output = sys.stdout

    def isatty(self) -> bool:
        return self._output.isatty()

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._output.encoding
