"""The file of many maps, made a piece at a time so that the whole grid is never in memory."""

from collections.abc import Iterator
from io import BytesIO
from typing import Any

import numpy as np

from glmfmri.io.grid import gzip_pieces
from glmfmri.io.space import Space

# GIFTI and CIFTI files are made whole: the maps, their encoding, and copies of that.
_BYTES_PER_SURFACE_VALUE = 20


def encode_stack(space: Space, rows: np.ndarray, intent: str) -> Iterator[bytes]:
    """The content of the file of `space.to_image(rows, intent)`, for `rows` (maps, columns)."""
    if space.grid is None:
        yield space.encode(space.to_image(rows, intent))
        return
    header = space.grid.image(np.broadcast_to(np.float32(0), (*space.grid.shape, len(rows)))).header
    header["intent_code"] = space.to_image(rows[0], intent).header["intent_code"]
    yield from gzip_pieces(stored_volumes(header, space, rows, np.nan))


def stored_volumes(header: Any, space: Space, rows: np.ndarray, outside: float) -> Iterator[Any]:
    """The bytes of a float32 NIfTI file with this `header`, a volume at a time.

    `rows` is (volumes, columns), and the other voxels get the value `outside`.
    """
    header.set_slope_inter(1, 0)
    header.write_to(start := BytesIO())
    yield start.getvalue()
    volume = np.full(space.mask.size, outside, np.float32)
    for index in range(len(rows)):
        volume[space.voxels] = rows[index]
        yield volume.data


def stack_memory(space: Space, maps: int) -> int:
    """Bytes that `encode_stack` holds, beside its rows."""
    return space.mask.size * (16 if space.grid else _BYTES_PER_SURFACE_VALUE * maps)
