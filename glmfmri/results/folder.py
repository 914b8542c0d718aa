"""An output folder in which a job's files appear together or not at all.

A file is ours while its SHA-256 is the one recorded for its name, in the job's manifest or in the
journal that an interrupted run left. No other file is ever replaced or deleted.
"""

import errno
import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from glmfmri.errors import OutputError, listing
from glmfmri.io.tables import format_table

FORMAT_VERSION = 1
_STATE = ".glmfmri"


class Transaction:
    """Files on their way into an output folder. The methods may be called from any thread.

    Names are relative, with `/` between folders. `provenance` goes into the manifest.
    """

    def __init__(self, folder: Path, stage: Path) -> None:
        self.provenance: dict[str, Any] = {}
        self.files: dict[str, dict[str, Any]] = {}
        self._folder, self._stage = folder, stage
        self._claims: dict[str, object] = {}

    def write_bytes(self, name: str, data: bytes | bytearray | memoryview) -> None:
        target, claim = _target(self._folder, name), object()
        if self._claims.setdefault(name.casefold(), claim) is not claim:
            raise OutputError(f"Two results would both be written as {target}. Rename one.")
        with _explained(target):
            (self._stage / name).parent.mkdir(parents=True, exist_ok=True)
            size = (self._stage / name).write_bytes(data)
        self.files[name] = {"bytes": size, "sha256": hashlib.sha256(data).hexdigest()}

    def write_text(self, name: str, text: str) -> None:
        self.write_bytes(name, text.encode(errors="backslashreplace"))

    def write_json(self, name: str, value: Any) -> None:
        """Paths and NumPy values are converted; NaN and infinity become null."""
        self.write_bytes(name, _json(value))

    def write_table(self, name: str, frame: pd.DataFrame) -> None:
        self.write_text(name, format_table(frame))


class OutputFolder:
    """The files of one job in a folder that other jobs, and the user, may also write to.

    The job is finished when its manifest, `glmfmri-JOB.json`, is there. Locks and unfinished work
    are kept in the hidden folder `.glmfmri`.
    """

    def __init__(self, path: str | os.PathLike[str], job: str = "fit") -> None:
        if not re.fullmatch(r"\w[\w.+-]{0,199}", job):
            raise OutputError(f"{job!r} cannot name a job. Use letters, digits and hyphens.")
        self.path, self.job = Path(path), job
        self.manifest_path = self.path / f"glmfmri-{job}.json"
        self._work = self.path / _STATE / f"{job}.work"
        self._journal = self.path / _STATE / f"{job}.journal"

    def check(self, names: Iterable[str] = ()) -> None:
        """Fail now if the folder cannot be written or a name is taken. Nothing is created."""
        names = list(names)
        with _explained(self.path):
            for folder in {self.path, *(_target(self.path, name).parent for name in names)}:
                nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
                with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
                    probe.write(b"\0")
            self._refuse_taken(names, self._owned() if names else {})

    def read_manifest(self) -> dict[str, Any] | None:
        """The manifest; None if the job is unfinished, or a file has since gone or changed size.

        Its keys are "format_version", "job", "provenance" and "files", which maps each name to its
        "bytes" and "sha256".
        """
        with _explained(self.path):
            manifest = self._load(self.manifest_path)
            for name, record in manifest["files"].items() if manifest else ():
                path = self.path / name
                if not self._holds(name) or path.stat().st_size != record.get("bytes"):
                    return None
        return manifest

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Stage files, and on success put them in place of this job's earlier ones.

        An error leaves the earlier result as it was. A kill leaves the earlier result, the new one
        or no manifest, and never files of both.
        """
        self.check()
        with ExitStack() as stack:
            with _explained(self.path):
                self._work.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(_locked(self._work.with_suffix(".lock"), wait=False))
                shutil.rmtree(self._work, ignore_errors=True)
                self._work.mkdir()
                stack.callback(shutil.rmtree, self._work, ignore_errors=True)
            out = Transaction(self.path, self._work / "new")
            yield out
            if len(out.files) < len(out._claims):
                raise OutputError(
                    f"Not every result could be written, so {self.path} is as it was."
                )
            with _explained(self.path), _locked(self.path / _STATE / "lock", wait=True):
                self._commit(out)

    def retire(self) -> bool:
        """Delete the files that this job wrote, and say whether there were any."""
        if not (self.manifest_path.exists() or self._journal.exists()):
            return False
        with self.transaction():
            pass
        self.manifest_path.unlink()
        return True

    def _commit(self, out: Transaction) -> None:
        owned, files = self._owned(), dict(sorted(out.files.items()))
        self._refuse_taken(files, owned)
        stale = [name for name, _ in self._recorded() if name not in files]
        head = {"format_version": FORMAT_VERSION, "job": self.job}
        manifest, journal = self._work / "manifest", self._work / "journal"
        manifest.write_bytes(_json(head | {"provenance": out.provenance, "files": files}))
        earlier = {name: {"sha256": digest} for name, digest in owned.items()}
        journal.write_bytes(_json(head | {"files": files, "earlier": earlier}))
        journal.replace(self._journal)
        old = [self.manifest_path] if self.manifest_path.exists() else []
        old += [self.path / name for name in owned]
        moves = [(path, self._work / f"old-{k}") for k, path in enumerate(old)]
        moves += [(self._work / "new" / name, self.path / name) for name in files]
        _move_all([*moves, (manifest, self.manifest_path)])
        self._remove_emptied_folders(stale)
        self._journal.unlink()

    def _remove_emptied_folders(self, stale: Iterable[str]) -> None:
        """An empty folder left by a larger job would still be counted as a subject."""
        inside = [name for name in stale if is_inside(self.path, name)]
        parents = {parent for name in inside for parent in Path(name).parents[:-1]}
        for parent in sorted(parents, reverse=True):
            with suppress(OSError):
                (self.path / parent).rmdir()

    def _load(self, path: Path) -> dict[str, Any] | None:
        """A manifest or journal, if it is there and is one of this job's."""
        try:
            record = json.loads(path.read_bytes())
            entries = [*record["files"].values(), *record.get("earlier", {}).values()]
            is_ours = (record["format_version"], record["job"]) == (FORMAT_VERSION, self.job)
            return record if is_ours and all(entry["sha256"] for entry in entries) else None
        except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
            return None

    def _holds(self, name: str) -> bool:
        path = self.path / name
        return is_inside(self.path, name) and path.is_file() and not path.is_symlink()

    def _recorded(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each name in the manifest or the journal, with its entry."""
        for record in filter(None, map(self._load, (self.manifest_path, self._journal))):
            yield from [*record["files"].items(), *record.get("earlier", {}).items()]

    def _owned(self) -> dict[str, str]:
        """The digest of each file that this job wrote and that is unchanged since."""
        owned = {}
        for name, entry in self._recorded():
            if name not in owned and self._holds(name):
                with (self.path / name).open("rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() == entry["sha256"]:
                        owned[name] = entry["sha256"]
        return owned

    def _refuse_taken(self, names: Iterable[str], owned: dict[str, str]) -> None:
        # On a disk that ignores case, Face.nii is the face.nii that we wrote.
        folded = {name.casefold(): self.path / name for name in owned}
        taken = []
        for name in names:
            path, twin = _target(self.path, name), folded.get(name.casefold())
            if os.path.lexists(path) and not (twin and self._holds(name) and path.samefile(twin)):
                taken.append(name)
        if os.path.lexists(self.manifest_path) and not self._load(self.manifest_path):
            taken.append(self.manifest_path.name)
        if taken:
            raise OutputError(
                f"{self.path} already holds {listing(taken, 5)}, which this job did not write or "
                "which has been changed since. Nothing was replaced. Move what you want to keep "
                "and delete the rest, or choose another output folder."
            )


def is_inside(folder: Path, name: str) -> bool:
    """Whether a relative name stays in the folder, links included, and is not a reserved one."""
    parts = name.split("/")
    if {"", ".", ".."} & set(parts) or re.search(r"[\\:\0]", name):
        return False
    if re.fullmatch(r"\.glmfmri|glmfmri-.*\.json", parts[0], re.IGNORECASE):
        return False
    return (folder / name).parent.resolve().is_relative_to(folder.resolve())


def _target(folder: Path, name: str) -> Path:
    if not is_inside(folder, name):
        raise OutputError(
            f"Cannot write {name!r}: it is reserved, or leads out of {folder}, perhaps through a "
            "link. Choose another name or output folder."
        )
    return folder / name


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Make every move, or on any error or interrupt undo those that were made."""
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
    except BaseException:
        for source, target in reversed(moves):
            if not os.path.lexists(source):
                target.replace(source)
        raise


@contextmanager
def _locked(path: Path, wait: bool) -> Iterator[None]:
    """Hold a lock that dies with the process. Windows and some cluster disks offer none."""
    with path.open("ab") as file:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise OutputError(
                    f"Another process is writing {path.stem!r} to {path.parents[1]}. "
                    "Wait for it to end, or choose another output folder."
                ) from None
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
        yield


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if is_full else "Check the path and its permissions"
        raise OutputError(
            f"Cannot write {path}: {error.strerror or error}. {remedy}, or choose another output "
            "folder."
        ) from error


def _json(value: Any) -> bytes:
    text = json.dumps(value, default=lambda v: v.tolist() if hasattr(v, "tolist") else os.fspath(v))
    strict = json.loads(text, parse_constant=lambda _: None)
    return (json.dumps(strict, indent=2) + "\n").encode()
