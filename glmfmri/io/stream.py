"""Read a run into columns: one thread inflates while the others mask and smooth."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from glmfmri.errors import InputError
from glmfmri.io.empty import empty_in
from glmfmri.io.memory import require_memory
from glmfmri.io.parcels import as_read_in
from glmfmri.io.series import Series
from glmfmri.io.smoothing import Smoother, check_smoothing
from glmfmri.io.space import Space
from glmfmri.io.standard_meshes import cortex_to_smooth
from glmfmri.io.surface import Surface
from glmfmri.parallel import Progress, no_progress, serial_blas, thread_count

_MOST_WORKERS = 4  # more would only wait for the thread that reads


@dataclass(frozen=True, eq=False)
class Columns:
    """data = offset + values. `values` is float32 (volumes, columns); `offset` is float64."""

    values: np.ndarray
    offset: np.ndarray
    empty: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    """For each volume, whether it is 0 or not finite throughout the mask."""
    unsmoothed: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    """The data (volumes, any) before smoothing, of the columns that were asked for."""


def check_readable(series: Series, space: Space, smooth: float | None = None) -> None:
    """Raise now what `read_columns` would refuse before it reads a voxel."""
    check_smoothing(space, smooth)
    if series.n_voxels != space.mask.size and space.parcels is None:
        raise InputError(f"{series.name} is not on the grid of the mask. Resample one of them.")
    require_memory(
        4 * series.n_volumes * space.n_columns,
        f"The {series.n_volumes:,} volumes × {space.n_columns:,} voxels of {series.name}",
        "Give a smaller mask, or use a machine with more memory.",
    )


def read_columns(
    series: Series,
    space: Space,
    kept: ArrayLike | None = None,
    smooth: float | None = None,
    progress: Progress = no_progress,
    unsmoothed: ArrayLike = (),
) -> Columns:
    """The series of each voxel in the mask, in a new array.

    The offset is the first kept volume. It is subtracted before rounding to float32, so a large
    baseline costs no precision. `kept` is one boolean per volume; rows that are not kept are 0. A
    series with a non-finite kept value stays non-finite.

    `smooth` is a Gaussian's FWHM in mm. Non-finite voxels get no weight in their neighbours, and a
    series that is constant before smoothing stays constant. The columns whose indices are in
    `unsmoothed` are also given as they were.
    """
    check_readable(series, space, smooth)
    series = as_read_in(series, space)
    is_kept = _checked_kept(kept, series)
    values = _allocate(series, space)
    empty, first_kept = np.zeros(series.n_volumes, bool), int(is_kept.argmax())
    plain, chosen = np.zeros((0, 0)), space.voxels[np.asarray(unsmoothed, np.intp)]

    def from_first_kept(chunks: Iterator[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
        """Each chunk and the number of its first volume. All go into `empty` and `plain`."""
        nonlocal plain
        stop = 0
        for chunk in chunks:
            start, stop = stop, stop + len(chunk)
            if not start:  # an atlas can ask for every column, so they are held only once
                exact = np.result_type(chunk.dtype, np.float32)
                plain = np.empty((series.n_volumes, len(chosen)), exact)
            empty[start:stop] = empty_in(chunk, series, space)
            plain[start:stop] = chunk.take(chosen, axis=1)
            if stop > first_kept:
                yield max(start, first_kept), chunk[max(first_kept - start, 0) :]
            progress("Reading", stop, series.n_volumes)

    with closing(series.chunks()) as chunks, serial_blas(), np.errstate(all="ignore"):
        start, chunk = next(pieces := from_first_kept(chunks))
        masker = (
            _SmoothingMasker(series, space, chunk[:1], smooth)
            if smooth and space.grid
            else _Masker(series, space, chunk[:1])
        )
        _fill(values, masker, chain([(start, chunk)], pieces), is_kept)
        values[~is_kept] = 0
        plain *= series.slope
        plain += series.intercept
        columns = Columns(values, masker.finish(values), empty, plain)
        if smooth and not space.grid:
            from glmfmri.io.surface_smoothing import smooth_in_place  # scipy.sparse is slow to load

            smooth_in_place(columns.values, columns.offset, space, smooth)
    return columns


def smooth_maps(maps: np.ndarray, space: Space, fwhm_mm: float) -> None:
    """Smooth float32 `maps` (any, columns) in place, among the columns that are finite in all."""
    if not space.grid:
        from glmfmri.io.surface_smoothing import smooth_in_place  # scipy.sparse is slow to load

        if isinstance(space.layout, Surface) and space.mask.all():
            maps[:, ~cortex_to_smooth(space, maps)] = np.nan
        smooth_in_place(maps, np.zeros(space.n_columns), space, fwhm_mm)
        return
    smoother, is_finite = Smoother(space, fwhm_mm), np.isfinite(maps).all(axis=0)
    volume = np.zeros((1, space.mask.size), np.float32)

    def smoothed(values: ArrayLike) -> np.ndarray:
        volume[0, space.voxels] = np.where(is_finite, values, 0)
        return smoother.columns(smoother.box(volume))[0]

    weight = np.where(is_finite, smoothed(1), np.nan)
    for row in maps:
        row[:] = smoothed(row) / weight


class _Masker:
    """Turns chunks of stored numbers into rows of differences from the first kept volume."""

    def __init__(self, series: Series, space: Space, first: np.ndarray) -> None:
        self._series, self._voxels = series, space.voxels
        self._exact = np.result_type(first.dtype, np.float32)  # holds every stored number
        self._first = first[0, self._voxels].astype(self._exact)

    def write(self, chunk: np.ndarray, kept: np.ndarray, rows: np.ndarray) -> None:
        np.subtract(chunk.take(self._voxels, axis=1), self._first, out=rows)
        self._scale(rows)

    def finish(self, values: np.ndarray) -> np.ndarray:
        """The offset of each column, once all `values` are written."""
        return self._scaled(self._first)

    def _scale(self, rows: np.ndarray) -> None:
        if self._series.slope != 1:
            rows *= self._series.slope

    def _scaled(self, stored: np.ndarray) -> np.ndarray:
        scaled = stored.astype(np.float64) * self._series.slope + self._series.intercept
        return np.where(np.isfinite(scaled), scaled, np.nan)  # unlike inf, NaN adds with no warning


class _SmoothingMasker(_Masker):
    """Smoothing is linear, so the first volume and the differences from it are smoothed apart.

    With finite voxels f and smoothing S, a volume v becomes S(f·v) / S(f).
    """

    def __init__(self, series: Series, space: Space, first: np.ndarray, fwhm_mm: float) -> None:
        super().__init__(series, space, first)
        self._smoother = Smoother(space, fwhm_mm)
        self._first_box = self._smoother.box(first).astype(self._exact)
        self._usually_finite = np.isfinite(self._first_box)
        self._starts_finite = self._usually_finite.all()
        self._usual_weight = self._smoother.columns(self._usually_finite.astype(np.float32))
        self._varies = ~np.isfinite(self._first)

    def write(self, chunk: np.ndarray, kept: np.ndarray, rows: np.ndarray) -> None:
        change = (self._smoother.box(chunk) - self._first_box).astype(np.float32, copy=False)
        # The columns are fewer to check than the box, and show any value that has reached them.
        if not (self._starts_finite and np.isfinite(self._smoother.columns(change, rows)).all()):
            finite = np.isfinite(change)
            rows[:] = self._smoother.columns(np.where(finite, change, 0)) / self._weight(finite)
            rows[~np.isfinite(chunk.take(self._voxels, axis=1) - self._first)] = np.nan
        self._scale(rows)
        # Threads only ever set flags here, so they need no lock.
        still = np.flatnonzero(~self._varies)
        moved = chunk.take(self._voxels[still], axis=1)[kept] != self._first[still]
        self._varies[still[moved.any(axis=0)]] = True

    def finish(self, values: np.ndarray) -> np.ndarray:
        values[:, ~self._varies] = 0
        box = np.where(self._usually_finite, self._first_box, 0).astype(np.float64)
        weight = self._smoother.columns(self._usually_finite.astype(np.float64))
        smoothed = (self._smoother.columns(box) / weight)[0]
        measured = self._varies & np.isfinite(self._first)
        return self._scaled(np.where(measured, smoothed, self._first))

    def _weight(self, finite: np.ndarray) -> np.ndarray:
        if (finite == self._usually_finite).all():
            return self._usual_weight
        return self._smoother.columns(finite.astype(np.float32))


def _checked_kept(kept: ArrayLike | None, series: Series) -> np.ndarray:
    flags = np.ones(series.n_volumes, bool) if kept is None else np.asarray(kept)
    if flags.dtype != bool or flags.shape != (series.n_volumes,):
        raise InputError(
            f"Give one boolean for each of the {series.n_volumes} volumes of {series.name}, not "
            f"{flags.dtype} of shape {flags.shape}."
        )
    if not flags.any():
        raise InputError(f"Every volume of {series.name} is censored. Leave the run out.")
    return flags


def _allocate(series: Series, space: Space) -> np.ndarray:
    try:
        return np.zeros((series.n_volumes, space.n_columns), np.float32)
    except MemoryError as error:
        raise InputError(
            f"{series.name} does not fit in memory ({error}). Give a smaller mask or more memory."
        ) from None


def _fill(
    values: np.ndarray, masker: _Masker, pieces: Iterator[tuple[int, np.ndarray]], kept: np.ndarray
) -> None:
    def write(start: int, chunk: np.ndarray) -> None:
        rows = slice(start, start + len(chunk))
        if kept[rows].any():
            with np.errstate(all="ignore"):
                masker.write(chunk, kept[rows], values[rows])

    workers = min(thread_count(), _MOST_WORKERS)
    if workers == 1:
        for piece in pieces:
            write(*piece)
        return
    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for piece in pieces:
            pending.append(pool.submit(write, *piece))
            if len(pending) > workers + 1:  # bounds the chunks in memory
                pending.popleft().result()
        for job in pending:
            job.result()
