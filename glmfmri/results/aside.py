"""Results that a later run displaces are set aside, and never deleted by that run.

They wait in the hidden folder beside where they were. Their files there have numbers for names, so
that no program, and no pattern in a shell, can take them for current results.
"""

import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from glmfmri.errors import InputError, counted
from glmfmri.notices import Notice
from glmfmri.results.folder import OutputFolder
from glmfmri.results.moves import STATE, explained, is_below, locked, recover, work_folder
from glmfmri.results.saved import Checksum, Saved, read_manifest
from glmfmri.saving import Folder


@dataclass(frozen=True, order=True)
class Generation:
    """One run of a command, which is what `glmfmri restore` undoes."""

    started_ns: int = field(default_factory=time.time_ns)
    settings: str = field(default="", compare=False)
    """A digest that the processes of one array job share, and by which they are undone as one."""


@dataclass(frozen=True)
class SetAside:
    """One job's files in the folder `store`. File k had `names[k]`; the manifest is first."""

    store: Path
    job: str
    names: list[str]
    generation: Generation

    @property
    def folder(self) -> Path:
        """The output folder that they came from."""
        return self.store.parents[1]

    @property
    def manifest(self) -> Path:
        """The path that the result's manifest had before it was set aside."""
        return self.folder / self.names[0]

    def files(self) -> dict[str, Path]:
        """Where each of the result's files is now, by the name that it had."""
        files = {name: self.store / f"old{k}" for k, name in enumerate(self.names)}
        is_whole = all(map(os.path.lexists, files.values()))
        if not (is_whole and all(is_below(self.folder, self.folder / name) for name in files)):
            raise InputError(f"{self.store} is damaged, and cannot be brought back. Delete it.")
        return files

    @property
    def saved(self) -> Saved:
        """Its manifest, for what that says. The files are not where it says."""
        return read_manifest(self.store / "old0")

    @property
    def size(self) -> int:
        """The bytes that the result takes on disk, less those that another result shares."""
        files = (path.lstat() for path in self.store.iterdir())
        return sum(file.st_size for file in files if file.st_nlink == 1)


class ResultFolder(OutputFolder):
    """An output folder that sets aside a job's earlier files, with any edits that they have."""

    def __init__(self, path: Folder, job: str, generation: Generation | None = None) -> None:
        super().__init__(path, job)
        self.generation = generation or Generation()

    def set_aside(self) -> list[SetAside]:
        """Every earlier result of this job that is kept."""
        return list_aside(self.path, self._key)

    def bring_back(self, earlier: SetAside) -> None:
        """Put an earlier result in place of the present one, which is set aside in its turn."""
        with work_folder(self._work):
            self._swap(dict(reversed(earlier.files().items())), {})
        shutil.rmtree(earlier.store)

    def roll_back(self) -> None:
        """Undo what this generation did to the job, if it displaced a result."""
        for earlier in self.set_aside():
            if earlier.generation == self.generation:
                self.bring_back(earlier)
        for undone in self.set_aside():
            if undone.generation == self.generation:
                _delete(undone.store)

    def _may_replace(self, saved: Saved, name: str) -> bool:
        return True

    def _store_for(self, outgoing: list[str], checksums: Mapping[str, Checksum]) -> Path:
        if (saved := self.saved()) is None or self._is_repeated(saved, checksums):
            return self._work
        # The name holds the generation too, which the manifest cannot tell if the index is lost.
        name = f"{self._key}-{secrets.token_hex(4)}-{self.generation.started_ns:x}.aside"
        store = self.path / STATE / name
        store.mkdir()
        index = {"job": self.job, "names": outgoing, "generation": vars(self.generation)}
        (store / "index").write_text(json.dumps(index))
        return store

    def _is_repeated(self, saved: Saved, checksums: Mapping[str, Checksum]) -> bool:
        """Whether the same command has given the very same files again, so none needs keeping."""
        if saved.study.fingerprint or saved.files != checksums:
            return False
        return all((self.path / name).exists() and saved.is_unchanged(name) for name in checksums)


def list_aside(folder: Path, key: str = "") -> list[SetAside]:
    """What is set aside in one folder. A store whose moves were undone lacks the manifest."""
    stores = (folder / STATE).glob(f"{key}*.aside")
    return [_read_store(store) for store in stores if os.path.lexists(store / "old0")]


def _read_store(store: Path) -> SetAside:
    with suppress(OSError, ValueError, LookupError, TypeError):
        index = json.loads((store / "index").read_bytes())
        return SetAside(store, index["job"], index["names"], Generation(**index["generation"]))
    # Without its index, the files are taken to be all those of the manifest, in their order.
    saved, started = read_manifest(store / "old0"), re.search(r"-([0-9a-f]{16})$", store.stem)
    generation = Generation(int(started[1], 16) if started else store.stat().st_mtime_ns)
    return SetAside(store, saved.job, [f"glmfmri-{saved.job}.json", *saved.files], generation)


def delete_aside(out: Path) -> None:
    """Delete all that is set aside in or below a folder, with what a killed command left of it."""
    for state in list(out.rglob(STATE)):
        recover(state.parent)
        with explained(state), locked(state / "lock", wait=True):
            for store in list(state.glob("*.aside")):
                _delete(store)


def _delete(store: Path) -> None:
    """Delete a set-aside result, its manifest first, so that half of one is never offered."""
    (store / "old0").unlink(missing_ok=True)
    shutil.rmtree(store)


def aside_notices(out: Path, folders: Iterable[Path], generation: Generation) -> list[Notice]:
    """Say what a generation set aside in these folders of `out`, if anything."""
    every = [result for folder in set(folders) for result in list_aside(folder)]
    if not (latest := [result for result in every if result.generation == generation]):
        return []
    total = f", and {size_of(every)} with those of earlier runs" if len(every) > len(latest) else ""
    text = (
        f"Set aside {counted(len(latest), 'earlier result')} ({size_of(latest)}{total}). "
        f"`glmfmri restore {out}` brings back what this run displaced, and `glmfmri clean {out}` "
        "deletes all that is set aside."
    )
    return [Notice("set_aside", text)]


def size_of(results: Iterable[SetAside]) -> str:
    """The room that they take, as in "1.5 MB"."""
    megabytes = sum(result.size for result in results) / 1e6
    return f"{megabytes:,.1f} MB" if megabytes >= 0.1 else f"{megabytes * 1000:.0f} kB"


def replaced_sources(
    saved: Saved, sources: Mapping[str, dict[str, str]] | None = None
) -> list[str]:
    """The jobs whose results this one read, and that have been replaced or set aside since.

    A job that is merely not there, as in a copy of part of a study, is not known to have changed.
    By default only the `sources` that a study recorded count.
    """
    replaced = []
    for relative, checksums in (sources or saved.study.sources).items():
        manifest = saved.folder / relative
        job = manifest.stem.removeprefix("glmfmri-")
        if not os.path.lexists(manifest) and ResultFolder(manifest.parent, job).set_aside():
            replaced.append(job)
        with suppress(InputError):
            if not checksums.items() <= read_manifest(manifest).checksums.items():
                replaced.append(job)
    return replaced


def require_current(saved: Saved) -> Saved:
    """Refuse a result that an interrupted run left behind when it replaced its sources."""
    if replaced := replaced_sources(saved):
        raise InputError(
            f"The results of {saved.manifest} are out of date, since {replaced[0]} has been "
            "replaced. Run the analysis again."
        )
    return saved
