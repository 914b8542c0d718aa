"""Bring listed files into a folder, where each appears only once it is whole and checked."""

import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import requests

from glmfmri.datasets.transfer import DownloadError, Remote, receive
from glmfmri.errors import OutputError, listing
from glmfmri.io.stamps import digest
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.folder import is_inside
from glmfmri.results.moves import explained

_LEDGER = ".glmfmri/downloads.jsonl"
_TRIES_PER_CHECKSUM = 2


@dataclass(frozen=True, repr=False)
class Fetched:
    """A dataset on disk. `downloaded` are those of its `files` that were not there already."""

    folder: Path
    files: tuple[Remote, ...]
    downloaded: tuple[Remote, ...]
    notices: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Fetched: {self.folder}, {len(self.downloaded)} of {len(self.files)} files new>"


def download(
    files: Sequence[Remote], folder: Path, progress: Progress = no_progress, repair: bool = False
) -> Fetched:
    """Download the files that `folder` lacks, and those that have changed on the server.

    A file that someone has changed in the folder is kept, with a notice, unless `repair` is set.
    """
    if unsafe := [file.name for file in files if not is_inside(folder, file.name)]:
        raise DownloadError(
            f"Nothing was downloaded: {listing(unsafe, 3)} is a reserved name or leads out of "
            f"{folder}, perhaps through a link. Check the server and the folder."
        )
    with explained(folder):
        wanted, notices = _wanted(files, folder, repair)
        _download_all(wanted, folder, progress)
    return Fetched(folder, tuple(files), tuple(wanted), tuple(notices))


def describe_files(files: Sequence[Remote], folder: Path) -> pd.DataFrame:
    """A manifest of the files as they are on disk: name, bytes and sha256."""
    paths = {file.name: folder / file.name for file in files}
    rows = [(name, path.stat().st_size, digest(path)) for name, path in paths.items()]
    return pd.DataFrame(sorted(rows), columns=["name", "bytes", "sha256"])


def _wanted(
    files: Sequence[Remote], folder: Path, repair: bool
) -> tuple[list[Remote], list[Notice]]:
    """The files to download, and notices.

    Those are the missing ones and those that the server has updated. A file that someone else has
    changed is kept, unless `repair` asks for every file with a wrong checksum.
    """
    ledger = _read_ledger(folder)
    wanted, updated, changed = [], [], []
    for file in files:
        path, entry = folder / file.name, ledger.get(file.name, {})
        if not os.path.lexists(path):
            wanted.append(file)
        elif repair:
            wanted += [] if _has_checksum(path, file) else [file]
        elif entry.get("stamp") == _entry(folder, file)["stamp"]:
            updated += [] if entry == _entry(folder, file) else [file]
        elif _has_checksum(path, file):
            _record(folder, file)
        else:
            changed.append(file.name)
    notices = []
    if updated:
        names = listing((file.name for file in updated), 5)
        text = f"Downloaded again, since the server has a new version: {names}."
        notices.append(Notice("downloaded_again", text))
    if changed:
        text = (
            f"Kept as they are, since they were changed or put in {folder} by someone else: "
            f"{listing(changed, 5)}. Delete them to get the server's."
        )
        notices.append(Notice("changed_files_kept", text))
    return wanted + updated, notices


def _download_all(files: Sequence[Remote], folder: Path, progress: Progress) -> None:
    """Download each file beside the folder's ledger, and move it in once it is checked."""
    if not files:
        return
    state = (folder / _LEDGER).parent
    state.mkdir(parents=True, exist_ok=True)
    done, total = 0, sum(file.size or 0 for file in files)
    if total > (free := shutil.disk_usage(folder).free):
        raise OutputError(
            f"The download takes {total / 1e9:,.1f} GB, and {folder} has {free / 1e9:,.1f} GB "
            "free. Choose fewer subjects or another folder."
        )

    def report(count: int) -> None:
        if total:
            progress(f"Downloading {total / 1e6:,.1f} MB", min(done + count, total), total)

    with requests.Session() as session, tempfile.TemporaryDirectory(dir=state) as stage:
        for file in files:
            unchecked, path = Path(stage, "file"), folder / file.name
            for _ in range(_TRIES_PER_CHECKSUM):
                with unchecked.open("wb") as stream:
                    receive(session, file, stream, report)
                if file.checksum is None or _has_checksum(unchecked, file):
                    break
            else:
                raise DownloadError(
                    f"{file.url} does not have the checksum {file.checksum}, so it was not kept. "
                    "The server's copy has changed or is damaged: try again later, or from another "
                    "mirror."
                )
            path.parent.mkdir(parents=True, exist_ok=True)
            unchecked.replace(path)
            _record(folder, file)
            done += file.size or 0


def _has_checksum(path: Path, file: Remote) -> bool:
    algorithm, _, expected = (file.checksum or "").partition(":")
    return bool(expected) and path.is_file() and digest(path, algorithm) == expected


def _entry(folder: Path, file: Remote) -> dict[str, Any]:
    """What the ledger holds of a file: its state on the disk, and its version on the server."""
    status, version = (folder / file.name).lstat(), [file.size, file.checksum, file.etag]
    return {"name": file.name, "stamp": [status.st_size, status.st_mtime_ns], "version": version}


def _record(folder: Path, file: Remote) -> None:
    """Appending lets several processes fetch different subjects into one folder."""
    (folder / _LEDGER).parent.mkdir(exist_ok=True)
    with (folder / _LEDGER).open("a") as ledger:
        ledger.write("\n" + json.dumps(_entry(folder, file)))


def _read_ledger(folder: Path) -> dict[str, dict[str, Any]]:
    entries = {}
    with suppress(FileNotFoundError):
        for line in (folder / _LEDGER).read_bytes().splitlines():
            with suppress(ValueError, LookupError, TypeError):  # a line that a kill cut short
                entry = json.loads(line)
                entries[entry["name"]] = entry
    return entries
