"""Moves of files that happen together or not at all, even if the process is killed.

They are written to a journal first. Whoever next takes the job's lock finds the journal of a
process that was killed, and undoes its moves.
"""

import errno
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from glmfmri.errors import OutputError

STATE = ".glmfmri"
"""The hidden folder for locks, unfinished work and results that were set aside."""

Move = tuple[Path, Path]


@contextmanager
def work_folder(path: Path) -> Iterator[Path]:
    """Give this process alone the empty folder `path`, which lies in a `STATE` folder."""
    with ExitStack() as stack:
        with explained(path.parents[1]):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(path.with_suffix(".lock"), wait=False))
            _clear(path)
            path.mkdir()
            stack.callback(_clear, path)
        yield path


def move_all(moves: list[Move], work: Path) -> None:
    """Make every move. If one fails, all are undone when the `work_folder` is left."""
    home = work.parents[1]
    relative = [[path.relative_to(home).as_posix() for path in move] for move in moves]
    (work / "draft").write_text(json.dumps(relative))
    (work / "draft").replace(work / "journal")
    for source, target in moves:
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
    (work / "journal").unlink()


def recover(folder: Path) -> None:
    """Undo what killed processes left half done in an output folder."""
    for journal in (folder / STATE).glob("*.work/journal"):
        with suppress(OutputError), work_folder(journal.parent):  # unless its process is alive
            pass


def _clear(work: Path) -> None:
    if (journal := work / "journal").exists():
        home = work.parents[1]
        moves = [(home / a, home / b) for a, b in json.loads(journal.read_bytes())]
        is_unfinished = os.path.lexists(moves[-1][0])
        if is_unfinished and all(is_below(home, path) for move in moves for path in move):
            for source, target in reversed(moves):
                if os.path.lexists(target) and not os.path.lexists(source):
                    source.parent.mkdir(parents=True, exist_ok=True)
                    target.replace(source)
        journal.unlink()
    shutil.rmtree(work, ignore_errors=True)


def is_below(folder: Path, path: Path) -> bool:
    """Whether a file stays in the folder when the links that lead up to it are followed."""
    return path.parent.resolve().is_relative_to(folder.resolve())


@contextmanager
def locked(path: Path, wait: bool) -> Iterator[None]:
    """Hold a lock that dies with the process. Some cluster disks offer none, and work goes on."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, blocking=wait))
        except Timeout:
            raise OutputError(
                f"Another process is writing the same results to {path.parents[1]}. Wait for it "
                "to end, or choose another output folder."
            ) from None
        except NotImplementedError:
            pass
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
        yield


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn the system's errors into ones that name the path and a remedy."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if is_full else "Check the path and its permissions"
        raise OutputError(
            f"Cannot write {path}: {error.strerror or error}. {remedy}, or choose another output "
            "folder."
        ) from error
