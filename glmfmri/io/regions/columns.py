"""Regions as columns of one space."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

Name = str | int
"""A region of an atlas that has no names goes by its number."""


@dataclass(frozen=True, eq=False, repr=False)
class RegionColumns:
    """The regions that have any column in a space. They may overlap."""

    names: tuple[Name, ...]
    members: tuple[np.ndarray, ...]
    """Each region's columns, in rising order."""
    n_columns: int
    notices: tuple[str, ...] = ()
    labels: Mapping[Name, int] = field(default_factory=dict)
    """The number that an atlas has for each of its regions."""

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[tuple[Name, np.ndarray]]:
        return zip(self.names, self.members, strict=True)

    def __repr__(self) -> str:
        return f"<RegionColumns: {len(self)} regions of {self.n_columns:,} columns>"

    @property
    def columns(self) -> np.ndarray:
        """The first region's columns, then the second's, and so on."""
        return np.concatenate([np.empty(0, np.intp), *self.members])

    @property
    def union(self) -> np.ndarray:
        """(columns,) True where any region lies."""
        inside = np.zeros(self.n_columns, bool)
        inside[self.columns] = True
        return inside

    def means(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each region's mean of its finite values, and how many they are.

        `values` is (..., columns) and both results are (..., regions). No value gives NaN.
        """
        return self.means_of_own(np.take(values, self.columns, axis=-1))

    def means_of_own(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`means`, from just the values at `columns`."""
        starts = np.cumsum([0, *map(len, self.members)])[:-1]
        finite = np.isfinite(chosen)
        if finite.all():
            totals = np.add.reduceat(chosen, starts, axis=-1, dtype=np.float64)
            counts = np.broadcast_to(np.diff(starts, append=chosen.shape[-1]), totals.shape)
            return totals / counts, counts
        counts = np.add.reduceat(finite, starts, axis=-1, dtype=np.intp)
        totals = np.add.reduceat(np.where(finite, chosen, 0), starts, axis=-1, dtype=np.float64)
        return totals / np.where(counts > 0, counts, np.nan), counts

    def painted(self, values: Mapping[str, float]) -> np.ndarray:
        """(columns,): each region's value by its name, the highest where they overlap, or NaN."""
        painted = np.full(self.n_columns, np.nan)
        for name, columns in self:
            painted[columns] = np.fmax(painted[columns], values.get(str(name), np.nan))
        return painted

    def names_at(self, columns: Sequence[int] | np.ndarray) -> np.ndarray:
        """The first region that holds each of these columns, or None."""
        first = np.full(self.n_columns, -1)
        for index in reversed(range(len(self))):
            first[self.members[index]] = index
        return np.array([*self.names, None], object)[first[np.asarray(columns, np.intp)]]
