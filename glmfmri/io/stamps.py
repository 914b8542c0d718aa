"""Short texts that identify a file's content, without reading the whole of a large file."""

import hashlib
import os
import re
from pathlib import Path

from glmfmri.errors import InputError
from glmfmri.io.volume_files import list_volumes
from glmfmri.paths import split_choice

_LARGEST_READ = 2_000_000
_END_BYTES = 65_536
_OF_SEVERAL_FILES = re.compile(r"\.(hdr|img|head|brik)(\.gz)?$", re.IGNORECASE)
_PARTS = ("hdr", "img", "mat", "head", "brik")


def digest(path: Path, algorithm: str = "sha256") -> str:
    """The checksum of a whole file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def stamp(path: Path) -> str | None:
    """A text that changes with a file's content, or None if the file cannot be read.

    Up to 2 MB it is the file's checksum. A larger gzip file ends in a checksum of its content, so
    its two ends identify it. Any other large file counts by its size and the time of its last
    change, so that a copy of it gets another stamp. So does a folder of 3-D volumes, since reading
    them all for a stamp would double the work.
    """
    try:
        if path.is_dir():
            volumes = [file.stat() for file in list_volumes(path)]
            return f"{sum(v.st_size for v in volumes)}:{sum(v.st_mtime_ns for v in volumes)}"
        status = path.stat()
        if status.st_size <= _LARGEST_READ:
            return digest(path)
        with path.open("rb") as file:
            if path.suffix != ".gz":
                return f"{status.st_size}:{status.st_mtime_ns}"
            start = file.read(_END_BYTES)
            file.seek(-_END_BYTES, os.SEEK_END)
            return f"{status.st_size}:{hashlib.sha256(start + file.read()).hexdigest()}"
    except (OSError, InputError):
        return None


def is_of_time(its_stamp: str | None) -> bool:
    """Whether a stamp holds a time of last change, which a copy of the file need not share."""
    return bool(re.fullmatch(r"\d+:-?\d{1,40}", its_stamp or ""))


def with_companions(path: Path) -> list[Path]:
    """A file and the others that make one image with it, as an .img and a .mat do with an .hdr."""
    path = split_choice(path)[0]
    if not (ending := _OF_SEVERAL_FILES.search(path.name)):
        return [path]
    stem, spelt = path.name[: ending.start()], str.upper if ending[1].isupper() else str.lower
    names = (f"{stem}.{spelt(part)}{zipped}" for part in _PARTS for zipped in ("", ".gz"))
    return [path, *filter(Path.exists, (path.with_name(n) for n in names if n != path.name))]
