"""A run or a set of maps, whose values stay in their file until they are read in chunks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from glmfmri.errors import listing
from glmfmri.io.grayordinates import Grayordinates
from glmfmri.io.grid import Grid
from glmfmri.io.map_headers import MapHeader
from glmfmri.io.stored import Chunks
from glmfmri.io.surface import Surface

Layout = Grid | Surface | Grayordinates
"""Where the values of one volume or map lie. Each kind knows how to make its own images."""


@dataclass(frozen=True, eq=False)
class Series:
    """`n_volumes` volumes of `n_voxels` values, which lie on `layout` or are plain columns.

    `chunks()` reads the stored numbers from the start; a value is stored × slope + intercept.
    `time_step`, `time_unit` ("s", "ms", "µs") and `time_start` are what the header says.
    """

    name: str
    n_volumes: int
    n_voxels: int
    chunks: Callable[[], Chunks] = field(repr=False)
    path: Path | None = None
    layout: Layout | None = None
    slope: float = 1.0
    intercept: float = 0.0
    time_step: float | None = None
    time_unit: str | None = None
    time_start: float = 0.0
    notices: tuple[str, ...] = ()
    headers: tuple[MapHeader, ...] = field(default=(), repr=False)
    """What the file says about each map. It is empty where a format says nothing."""

    @property
    def header(self) -> MapHeader:
        """What the file says about its first map."""
        return self.headers[0] if self.headers else MapHeader()

    @property
    def how_to_choose(self) -> str:
        """A sentence for errors that lists the maps, and shows how to choose one."""
        names = [f"[{k}] {header.name}" for k, header in enumerate(self.headers) if header.name]
        among = f" of {listing(names, 20)}" if names else ", counting from 0,"
        return f"Choose one{among} by its number or name, as in '{self.name}[0]'."

    @property
    def grid(self) -> Grid | None:
        """The layout, if it is a volume's."""
        return self.layout if isinstance(self.layout, Grid) else None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one volume."""
        return self.layout.shape if self.layout else (self.n_voxels,)

    def lies_as(self, other: "Series") -> bool:
        """Whether each value lies at the same place in both."""
        if self.layout:
            return self.layout.matches(other.layout)
        return other.layout is None and self.n_voxels == other.n_voxels

    def scaled(self, places: np.ndarray | None = None) -> np.ndarray:
        """The values at the indices `places`, or else everywhere, as float64 (volumes, places)."""
        with np.errstate(invalid="ignore"):
            parts = [chunk if places is None else chunk.take(places, 1) for chunk in self.chunks()]
            stored = np.concatenate(parts, dtype=np.float64)
            if self.slope != 1 or self.intercept:
                stored *= self.slope
                stored += self.intercept
        return stored
