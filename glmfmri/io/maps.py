"""Read maps, such as subjects' contrasts or trials' estimates, into the rows of one array."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glmfmri.errors import InputError, listing
from glmfmri.io.images import ImageLike, is_image
from glmfmri.io.masks import check_same_grid, resolve_space
from glmfmri.io.memory import require_memory
from glmfmri.io.series import Series, open_stack
from glmfmri.io.sidecars import read_sidecar
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress

Peak = Callable[[int, int], float]

_OF_REGRESSOR = re.compile(r".+#\d+(_[A-Za-z]+)?")  # such as faces#0_Coef


@dataclass(frozen=True, eq=False, repr=False)
class Maps:
    """Maps on one space. `open_maps` gives them with no `values`, and `read` adds those."""

    stacks: Sequence[Series]
    space: Space
    names: tuple[str, ...]
    """For each map, its file's path as given; with its number from 1 if the file holds several."""
    sidecars: tuple[dict[str, Any], ...]
    """For each source, the fields of its JSON sidecar, if it has one."""
    notices: tuple[str, ...]
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Float32 (maps, columns of `space`), with NaN where a value is missing."""

    def read(self, progress: Progress = no_progress, peak: Peak | None = None) -> "Maps":
        """The same maps with their values. See `read_maps` for `peak`."""
        shape = len(self.names), self.space.n_columns
        require_memory(
            peak(*shape) if peak else 4 * shape[0] * shape[1],
            f"{shape[0]:,} maps of {shape[1]:,} values",
            "Give a smaller mask, or use a machine with more memory.",
        )
        values, infinite, notices = np.empty(shape, np.float32), [], self.notices
        for index, row in enumerate(_rows(self.stacks, self.space.voxels)):
            progress("Reading maps", index, len(values))
            values[index] = row
            if (is_infinite := np.isinf(row)).any():
                values[index, is_infinite] = np.nan
                infinite.append(self.names[index])
        if infinite:
            text = f"Infinite values count as missing in {listing(infinite, 5)}."
            notices += (Notice("infinite_values", text),)
        return replace(self, stacks=(), values=values, notices=notices)


def read_maps(
    sources: ImageLike | ArrayLike | Iterable[ImageLike | ArrayLike],
    mask: ImageLike | ArrayLike | None = None,
    several_each: bool = False,
    progress: Progress = no_progress,
    peak: Peak | None = None,
) -> Maps:
    """Read one image or (maps, columns) array of many maps, or a list of single maps on one grid.

    The space is `mask`, or else wherever any map has a finite value other than 0; of an array,
    every column. Zeros inside it stay zeros. An infinite value counts as missing. With
    `several_each`, the images of a list may hold several maps, which follow one another.

    `peak` gives the bytes that the caller's work will hold, for the numbers of maps and columns.
    Only here are those known before the maps take any memory.
    """
    return open_maps(sources, mask, several_each).read(progress, peak)


def open_maps(sources: Any, mask: Any = None, several_each: bool = False) -> Maps:
    """All that `read_maps` does before it takes memory for the values."""
    is_one = is_image(sources) or isinstance(sources, np.ndarray) or not np.iterable(sources)
    stacks = [open_stack(source, "map") for source in ([sources] if is_one else sources)]
    check_same_grid(stacks, "map")
    names: list[str] = []
    for number, stack in enumerate(stacks, 1):
        refuse_bucket(stack)
        if stack.n_volumes == 1:
            names.append(stack.name if stack.path or len(stacks) == 1 else f"map {number}")
        elif len(stacks) == 1 or several_each:
            names += [f"{stack.name}, map {k}" for k in range(1, stack.n_volumes + 1)]
        else:
            raise InputError(
                f"{stack.name} holds {stack.n_volumes} maps. Give one file that holds all the "
                "maps, or a file for each. The effect of an F test is not one map."
            )
    sidecars = tuple(read_sidecar(stack.path) if stack.path else {} for stack in stacks)
    space, notices = (_covered(stacks), ()) if mask is None else resolve_space(stacks, mask)
    notices = (*(notice for stack in stacks for notice in stack.notices), *notices)
    return Maps(stacks, space, tuple(names), sidecars, notices)


def refuse_bucket(stack: Series, as_subjects: bool = False) -> None:
    """Raise for a file whose maps are of different kinds, as in AFNI's buckets.

    The coefficients of different regressors may be trials, but they cannot serve `as_subjects`.
    """
    regressors = {header.name for header in stack.headers if _OF_REGRESSOR.fullmatch(header.name)}
    is_mixed = len({header.statistic for header in stack.headers}) > 1
    if is_mixed or (as_subjects and len(regressors) > 1):
        raise InputError(f"{stack.name} holds maps of different kinds. {stack.how_to_choose}")


def _rows(stacks: Sequence[Series], places: np.ndarray | slice) -> Iterator[np.ndarray]:
    """Each map's float32 values at `places`, one map at a time."""
    for stack in stacks:
        for chunk in stack.chunks():
            with np.errstate(all="ignore"):
                stored = chunk[:, places]
                if (stack.slope, stack.intercept) != (1, 0):
                    stored = stored.astype(np.float64) * stack.slope + stack.intercept
                rows = stored.astype(np.float32, copy=False)
            yield from rows


def _covered(stacks: Sequence[Series]) -> Space:
    first = stacks[0]
    if first.layout is None:
        return Space(np.ones(first.n_voxels, bool))
    inside = np.zeros(first.n_voxels, bool)
    for row in _rows(stacks, slice(None)):
        inside |= np.isfinite(row) & (row != 0)
    if not inside.any():
        others = " and of the other maps" if len(stacks) > 1 else ""
        raise InputError(
            f"Every value of {first.name}{others} is 0 or missing. Check the step that wrote it."
        )
    return Space(inside.reshape(first.shape, order="F"), first.layout)
