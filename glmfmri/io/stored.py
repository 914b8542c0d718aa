"""The voxels of a NIfTI or Analyze file, read from front to back without ever holding them all."""

import math
import os
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError

import numpy as np
from isal import igzip, isal_zlib
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from glmfmri.errors import InputError
from glmfmri.parallel import blocks

Chunks = Generator[np.ndarray, None, None]
"""Consecutive (volumes, voxels) arrays, with voxels in file order: x changes fastest."""

_CHUNK_BYTES = 2**21
_BEST_DEFLATE_RATIO = 1032
_CORRUPTION: Any = (igzip.BadGzipFile, isal_zlib.error, zlib.error)
_OF_NIBABEL: Any = (ImageFileError, HeaderDataError, WrapStructError)
_OF_ANY_PARSER: Any = (LookupError, ValueError, OverflowError, RecursionError)
_OF_XML: Any = (ExpatError, ParseError)
_REPLACE = "Copy or download it again."


def volumes_per_chunk(volume_bytes: int) -> int:
    """One volume, or several if they are so small that handling each would cost more."""
    return max(1, _CHUNK_BYTES // volume_bytes)


def array_chunks(data: np.ndarray) -> Chunks:
    for span in blocks(len(data), volumes_per_chunk(data[0].nbytes)):
        yield data[span]


def refuse_empty_link(path: Path) -> None:
    """Raise for a link to nothing, which is how DataLad keeps a file until it is fetched."""
    if path.is_symlink() and not path.exists():
        raise InputError(f"{path} is a link to nothing. Fetch it, as with `datalad get`.")


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn the failures of a damaged file into errors that name it."""
    try:
        yield
    except EOFError:
        raise InputError(f"{name} is truncated: its gzip stream ends early. {_REPLACE}") from None
    except _CORRUPTION as error:
        raise InputError(
            f"{name} is damaged: its gzip stream is corrupt ({error}). {_REPLACE}"
        ) from None
    except OSError as error:
        refuse_empty_link(Path(str(error.filename)))
        raise InputError(f"Cannot read {name}: {error}. Check the file and its path.") from None


@contextmanager
def parsing(name: object, kind: str, remedy: str = _REPLACE, *errors: Any) -> Iterator[None]:
    """As `reading`, for a file that a parser may find not to be of its `kind`, as "a mesh".

    `errors` are the classes by which this parser says so, beside the usual ones.
    """
    try:
        with reading(name):
            yield
    except InputError:
        raise
    except (*_OF_NIBABEL, *_OF_XML, *_OF_ANY_PARSER, *errors) as error:
        raise InputError(
            f"{name} is truncated, damaged or not {kind} ({error}). {remedy}"
        ) from None


def is_streamable(data: Any) -> bool:
    """Whether an image's `dataobj` lies in a plain or gzipped file, as `StoredVoxels` needs."""
    if type(data) is not ArrayProxy or not isinstance(data.file_like, str | os.PathLike):
        return False
    return Path(data.file_like).suffix.lower() in (".nii", ".img", ".gz")


class StoredVoxels:
    """The volumes in the file behind one of nibabel's proxies."""

    def __init__(self, proxy: Any) -> None:
        self.path, self.start = Path(proxy.file_like).absolute(), proxy.offset
        self.dtype = proxy.dtype
        self.n_voxels = math.prod(map(int, proxy.shape[:3]))
        self.n_volumes = math.prod(map(int, proxy.shape[3:]))
        self._gzipped = self.path.suffix.lower() == ".gz"
        self._volume_bytes = self.n_voxels * self.dtype.itemsize
        self._end = self.start + self.n_volumes * self._volume_bytes

    def check_length(self) -> None:
        """Refuse a file that is shorter than its header claims. A sound file is not inflated."""
        with reading(self.path), self.path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 4, 0))
            inflated_size = int.from_bytes(file.read(), "little")
        if self._end > size * (_BEST_DEFLATE_RATIO if self._gzipped else 1):
            raise self._too_short()
        # A gzip file ends with its inflated size, unless it is damaged, padded or in several parts.
        if self._gzipped and inflated_size != self._end % 2**32:
            for _ in self.chunks():
                pass

    def chunks(self) -> Chunks:
        """The stored numbers, unscaled. The gzip checksum is verified after the last chunk."""
        step = volumes_per_chunk(self._volume_bytes)
        opener: Any = igzip.open if self._gzipped else open
        with reading(self.path), opener(self.path, "rb") as file:
            file.seek(self.start)
            for first in range(0, self.n_volumes, step):
                wanted = min(step, self.n_volumes - first) * self._volume_bytes
                if len(content := file.read(wanted)) < wanted:
                    raise self._too_short()
                yield np.frombuffer(content, self.dtype).reshape(-1, self.n_voxels)
            while self._gzipped and file.read(_CHUNK_BYTES):
                pass

    def _too_short(self) -> InputError:
        return InputError(
            f"{self.path} is truncated, or its header is wrong: the header claims "
            f"{self.n_volumes:,} × {self.n_voxels:,} values ({self._end:,} bytes), which is more "
            f"than the file holds. {_REPLACE}"
        )
