"""An output folder in which a job's files appear together or not at all.

Only files that the job's own manifest lists are ever moved or replaced.
"""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
from pydantic import BaseModel

from glmfmri.errors import InputError, OutputError, listing
from glmfmri.io.stamps import digest
from glmfmri.io.tables import format_table
from glmfmri.results.moves import STATE, explained, is_below, locked, move_all, work_folder
from glmfmri.results.roles import Role, prefix_of_job, roles_by_name
from glmfmri.results.saved import FORMAT_VERSION, Checksum, Saved, read_manifest

_TEXT = (".tsv", ".json", ".html")


class Transaction:
    """Files on their way into an output folder. The methods may be called from any thread.

    Names are relative, with `/` between folders. `provenance` goes into the manifest.
    """

    def __init__(self, folder: Path, work: Path, prefix: str = "") -> None:
        self.prefix = prefix
        """The job's entities, with which the names of its files start."""
        self.provenance: Any = {}
        self.roles: dict[str, Role] = {}
        """By file, the output that it holds. Any other file's role follows from its name."""
        self.files: dict[str, Checksum] = {}
        self.staged: dict[str, Path] = {}
        """Where each file waits. It has a number for a name, which keeps its path short."""
        self.folder, self._work, self._numbers = folder, work, count()
        self._claims: dict[str, Path] = {}

    def write_bytes(self, name: str, data: bytes | bytearray | memoryview) -> None:
        with self._staging(name) as staged:
            self.files[name] = Checksum(staged.write_bytes(data), hashlib.sha256(data).hexdigest())

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """An open file, for content that is too large to be held whole."""
        with self._staging(name) as staged:
            with staged.open("wb") as file:
                yield file
            self.files[name] = Checksum(staged.stat().st_size, digest(staged))

    def take_over(self, earlier: Saved, name: str) -> None:
        """Keep a file of the job that is being replaced, with its time of last change.

        Both jobs then have it. An image is one file under two names, so that it takes no more room.
        A table is copied, since it may be edited in its place.
        """
        source = (earlier.folder / name).resolve()
        with self._staging(name) as staged:
            if not name.endswith(_TEXT):
                with suppress(OSError):  # some disks have no links
                    staged.hardlink_to(source)
            if not staged.exists():
                shutil.copy2(source, staged)
        self.files[name], self.roles[name] = earlier.files[name], earlier.roles[name]

    @contextmanager
    def _staging(self, name: str) -> Iterator[Path]:
        target, staged = _target(self.folder, name), self._work / str(next(self._numbers))
        if self._claims.setdefault(name.casefold(), staged) is not staged:
            raise OutputError(f"Two results would both be written as {target}. Rename one.")
        self.staged[name] = staged
        with explained(target):
            yield staged

    def write_text(self, name: str, text: str) -> None:
        self.write_bytes(name, text.encode(errors="backslashreplace"))

    def write_json(self, name: str, value: Any) -> None:
        """Records, paths and NumPy values are converted; NaN and infinity become null."""
        self.write_bytes(name, _json(value))

    def write_table(self, name: str, frame: pd.DataFrame) -> None:
        self.write_text(name, format_table(frame))


class OutputFolder:
    """The files of one job in a folder that other jobs, and the user, may also write to.

    The job is finished when its manifest, `glmfmri-JOB.json`, is there. This class is for what is
    quickly made again, such as a page: it deletes the job's earlier files, but for those that the
    user has edited. Results go in a `ResultFolder`, which deletes nothing.
    """

    def __init__(self, path: str | os.PathLike[str], job: str = "fit") -> None:
        if not re.fullmatch(r"\w[\w.+-]{0,199}", job):
            raise OutputError(f"{job!r} cannot name a job. Use letters, digits and hyphens.")
        self.path, self.job, self.prefix = Path(path), job, prefix_of_job(job)
        self.manifest_path = self.path / f"glmfmri-{job}.json"
        self.basis: Saved | None = None
        """A job elsewhere that new work is to build on, in place of the one that is here."""
        self.before_change: Callable[[Iterable[str]], object] = lambda names: None
        """Called with the new files' names, when they are all staged and none has moved yet."""
        self._key = hashlib.sha256(job.encode()).hexdigest()[:8]
        self._work = self.path / STATE / f"{self._key}.work"

    def check(self, names: Iterable[str] = ()) -> None:
        """Fail now if the folder cannot be written or a name is taken. Nothing is created."""
        names = list(names)
        with explained(self.path):
            for folder in {self.path, *(_target(self.path, name).parent for name in names)}:
                nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
                with tempfile.TemporaryFile(dir=nearest, buffering=0) as probe:
                    probe.write(b"\0")
            if not (self._work / "journal").exists():  # else files are not yet in their places
                self._refuse_taken(names, self._replaceable())

    def saved(self) -> Saved | None:
        """The job as its manifest describes it, if it has one."""
        return read_manifest(self.manifest_path) if os.path.lexists(self.manifest_path) else None

    def finished(self) -> Saved | None:
        """The saved job, unless one of its files has gone or an image has changed its size.

        Users open tables and save them again, and DataLad turns files into links whose content may
        be elsewhere. Neither makes a result any less finished.
        """
        saved = self.saved()
        recorded = saved.files if saved else {}
        for name, checksum in recorded.items():
            path = self.path / name
            if not self._holds(name):
                return None
            if path.suffix not in _TEXT and path.exists() and path.stat().st_size != checksum.bytes:
                return None
        return saved

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Stage files, and on success put them in place of this job's earlier ones."""
        self.check()
        with work_folder(self._work) as work:
            out = Transaction(self.path, work, self.prefix)
            yield out
            if len(out.files) < len(out.staged):
                raise OutputError(f"Not every result could be written. {self.path} is as it was.")
            files = {name: out.files[name]._asdict() for name in sorted(out.files)}
            manifest = {"format_version": FORMAT_VERSION, "job": self.job}
            manifest |= {"provenance": out.provenance, "files": files}
            # The outputs come first and in their order, as the first map is the main one.
            roles = out.roles | roles_by_name(self.job, files) | out.roles
            manifest["roles"] = {
                n: role.model_dump(exclude_defaults=True) for n, role in roles.items()
            }
            with explained(self.path):
                (work / "manifest").write_bytes(_json(manifest))
            self._swap(out.staged | {self.manifest_path.name: work / "manifest"}, out.files)

    def retire(self) -> bool:
        """Take this job's files out of the folder, and say whether there were any."""
        if not os.path.lexists(self.manifest_path):
            return False
        with work_folder(self._work):
            return self._swap({}, {})

    def _swap(self, incoming: Mapping[str, Path], checksums: Mapping[str, Checksum]) -> bool:
        """Move the job's files out and others in. The manifest leaves first and arrives last."""
        self.before_change(checksums)
        with explained(self.path), locked(self.path / STATE / "lock", wait=True):
            outgoing = self._replaceable()
            self._refuse_taken(incoming, outgoing)
            if not (outgoing or incoming):
                return False
            store = self._store_for(outgoing, checksums)
            moves = [(self.path / name, store / f"old{k}") for k, name in enumerate(outgoing)]
            moves += [(source, self.path / name) for name, source in incoming.items()]
            move_all(moves, self._work)
        # An empty folder left by a larger job would still be counted as a subject.
        for parent in sorted({p for name in outgoing for p in Path(name).parents[:-1]})[::-1]:
            with suppress(OSError):
                (self.path / parent).rmdir()
        return True

    def _store_for(self, outgoing: list[str], checksums: Mapping[str, Checksum]) -> Path:
        """Where the files that leave are put. The work folder is deleted afterwards."""
        return self._work

    def _may_replace(self, saved: Saved, name: str) -> bool:
        return (self.path / name).exists() and saved.is_unchanged(name)

    def _replaceable(self) -> list[str]:
        """The names of the job's manifest and of those of its files that may be moved out."""
        try:
            if (saved := self.saved()) is None or saved.job != self.job:
                return []
            names = [name for name in saved.files if self._holds(name)]
            return [self.manifest_path.name, *(n for n in names if self._may_replace(saved, n))]
        except InputError as error:
            raise OutputError(str(error)) from None

    def _holds(self, name: str) -> bool:
        path = self.path / name
        return is_inside(self.path, name) and (path.is_file() or path.is_symlink())

    def _refuse_taken(self, names: Iterable[str], replaceable: list[str]) -> None:
        """Raise if any of these names is that of a file that this job may not replace."""
        # On a disk that ignores case, Face.nii is the face.nii that we wrote.
        folded = {name.casefold(): self.path / name for name in replaceable}
        taken = []
        for name in dict.fromkeys([*names, self.manifest_path.name]):
            path, twin = self.path / name, folded.get(name.casefold())
            is_there = os.path.lexists(path)
            if is_there and not (twin and os.path.samestat(path.lstat(), twin.lstat())):
                taken.append(name)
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
    return len(parts) == 1 or is_below(folder, folder / name)


def _target(folder: Path, name: str) -> Path:
    if not is_inside(folder, name):
        raise OutputError(
            f"Cannot write {name!r}: it is reserved, or leads out of {folder}, perhaps through a "
            "link. Choose another name or output folder."
        )
    return folder / name


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(warnings=False)
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def _json(value: Any) -> bytes:
    strict = json.loads(json.dumps(value, default=_plain), parse_constant=lambda _: None)
    return (json.dumps(strict, indent=2) + "\n").encode()
