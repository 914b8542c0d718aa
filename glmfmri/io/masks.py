"""Choose the voxels to analyse, and label them from an atlas."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmfmri.errors import InputError
from glmfmri.io.chunked import Layout
from glmfmri.io.grayordinates import Grayordinates
from glmfmri.io.grid import Grid
from glmfmri.io.images import ImageLike, is_image
from glmfmri.io.series import Series, open_stack
from glmfmri.io.space import Space
from glmfmri.notices import Notice

_ROUNDING = 0.01  # the most that a scale factor or interpolation may leave on a whole number


def resolve_space(
    series_list: Sequence[Series], mask: ImageLike | ArrayLike | None = None
) -> tuple[Space, tuple[str, ...]]:
    """The voxels to analyse in runs that share a grid, and notices.

    `mask` is a path, an image, or a boolean array of the shape of one volume. Its non-zero voxels
    are inside, and NaN is outside. A volume on another grid is resampled by nearest voxel, and a
    CIFTI file with other grayordinates is matched by vertex and voxel.

    With no mask, every column of an array or a surface is kept.

    In a volume with no mask, a voxel is kept if any run has signal there and it is not air. Air is
    what lies outside the head, and the head is what is three times as bright as the background (a
    level held between 2% and 10% of the 98th percentile), with its dents and holes filled and a
    margin of one voxel. Where air would be under 15% of the voxels with signal (data masked
    beforehand, no background), or the data have no baseline, nothing counts as air. Each run is
    judged from its first 8 volumes or its first 8 million values, whichever is more.
    """
    check_same_grid(series_list)
    first = series_list[0]
    if mask is not None:
        inside, notices = _read_mask(mask, first.layout, first.shape)
        return Space(inside, first.layout), notices
    if first.grid is None:
        return Space(np.ones(first.n_voxels, bool), first.layout), ()
    from glmfmri.io.automask import find_head  # scipy.ndimage is slow to import

    inside = np.zeros(first.shape, bool)
    for series in series_list:
        if not (head := find_head(series, first.grid)).any():
            raise InputError(
                f"No voxel of {series.name} varies over time, so there is nothing to fit. Check "
                "the step that wrote it."
            )
        inside |= head
    notice = (
        f"No mask was given, so one was computed: {inside.sum():,} of {inside.size:,} voxels. It "
        "leaves out only air and voxels with no signal; a brain mask would leave out the scalp too."
    )
    return Space(inside, first.grid), (notice,)


def columns_in(mask: ImageLike | ArrayLike, space: Space) -> tuple[np.ndarray, tuple[str, ...]]:
    """Which columns of a space lie in a mask, and notices.

    `mask` is what `resolve_space` takes, or an array with a value for each column.
    """
    if not is_image(mask) and np.asarray(mask).shape == (space.n_columns,):
        return _read_mask(mask, None, (space.n_columns,))
    inside, notices = _read_mask(mask, space.layout, space.mask.shape)
    return inside[space.mask], notices


def _read_mask(
    mask: ImageLike | ArrayLike, layout: Layout | None, shape: tuple[int, ...]
) -> tuple[np.ndarray, tuple[str, ...]]:
    _, values, name, notices = _on_grid(mask, "mask", layout, shape)
    # Interpolation and scale factors leave specks such as 1e-17 where a mask was 0.
    least = min(max(values.max(), -values.min()), 1) * 1e-4
    inside = (values > least) | (values < -least)
    if not inside.any():
        raise InputError(f"The mask is empty: {name} has no non-zero voxel. Give another mask.")
    levels = values.T[inside.T]  # in a file's order, which is quicker
    if np.ptp(levels) > _ROUNDING and not _whole(levels):
        text = (
            f"The mask is not binary: {name} has values from {levels.min():.3g} to "
            f"{levels.max():.3g}. All {len(levels):,} non-zero voxels are used."
        )
        notices += (Notice("mask_not_binary", text),)
    return inside, notices


def read_labels(
    atlas: ImageLike | ArrayLike, space: Space
) -> tuple[np.ndarray, list[int], tuple[str, ...]]:
    """Each column's whole-number label (0 for none), all the atlas's labels, and notices.

    `atlas` is a path, an image of one map, or an array for one volume or for the columns. It is
    brought onto the data's grid as a mask is.
    """
    by_column = not is_image(atlas) and np.asarray(atlas).shape == (space.n_columns,)
    shape = (space.n_columns,) if by_column else space.mask.shape
    given, values, name, notices = _on_grid(atlas, "atlas", space.layout, shape)
    present = pd.unique(given.ravel(order="K"))
    if not _whole(present) or np.abs(present).max() >= 2**53:
        raise InputError(
            f"The atlas must hold whole-number labels, but {name} has values such as "
            f"{present[np.abs(present - np.rint(present)).argmax()]:g}. Give a label image, not "
            "probabilities, and resample it only by nearest neighbour."
        )
    labels = np.rint(values if by_column else values[space.mask]).astype(np.int64)
    return labels, np.setdiff1d(np.rint(present).astype(np.int64), 0).tolist(), notices


def check_same_grid(series_list: Sequence[Series], role: str = "run") -> None:
    """Raise unless there are some runs or maps, and each value lies at one place in them all."""
    if not series_list:
        raise InputError(f"There are no {role}s. Give at least one.")
    # A surface with no named structure matches both hemispheres, so each kind seen is compared.
    seen: dict[str, tuple[str, Series]] = {}
    for number, series in enumerate(series_list, 1):
        layout = str(series.layout or f"{series.n_voxels} plain columns")
        described = f"{role} {number}, {series.name}, has {layout}"
        for earlier, other in seen.values():
            if not other.lies_as(series):
                remedy = "Analyse each hemisphere, kind of file, and set or order of parcels apart."
                if series.grid and other.grid:
                    remedy = "Resample them to one grid, or analyse them apart."
                raise InputError(
                    f"The {role}s are on different grids: {earlier}; {described}. {remedy}"
                )
        seen.setdefault("" if series.grid else layout, (described, series))


def _on_grid(
    source: ImageLike | ArrayLike, role: str, layout: Layout | None, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray, str, tuple[str, ...]]:
    """A mask's or atlas's values as given and on the data's `layout`, its name, and notices.

    Values that are not finite become 0.
    """
    if not is_image(source):
        values = np.asarray(source)
        if values.dtype.kind not in "biuf" or values.shape != shape:
            raise InputError(
                f"The {role} is a {type(source).__name__} of {values.dtype} with the shape "
                f"{values.shape}. Give a path, a nibabel image or an array of numbers of shape "
                f"{shape}."
            )
        values = np.where(np.isfinite(values), values, np.float64(0))
        return values, values, f"the {role} array", ()
    if layout is None:
        raise InputError(
            f"The {role} is an image, but the BOLD data are an array, which has no grid. Give the "
            f"{role} as an array of shape {shape}."
        )
    stack = open_stack(source, role)
    if stack.n_volumes != 1:
        one = "one 3-D image" if stack.grid else "one map"
        raise InputError(
            f"{stack.name} has {stack.n_volumes} volumes, but the {role} must be {one}. "
            f"{stack.how_to_choose} If they are the probabilities of regions, give the image of "
            "each voxel's likeliest region, such as FSL's maxprob or TemplateFlow's dseg."
        )
    values = stack.scaled().reshape(stack.shape, order="F")
    values[~np.isfinite(values)] = 0
    if layout.matches(stack.layout):
        return values, values, stack.name, ()
    placed, notice = _resampled(values, stack, role, layout)
    return values, placed, stack.name, (notice,)


def _resampled(
    values: np.ndarray, stack: Series, role: str, layout: Layout
) -> tuple[np.ndarray, Notice]:
    """The `values` of a mask or atlas, moved from the layout of its `stack` to the data's."""
    placed, how, size_ratio = None, "matched by vertex and voxel", 1.0
    if isinstance(layout, Grid) and stack.grid:
        placed, how = layout.resample(values, stack.grid), "resampled by nearest voxel"
        size_ratio = layout.voxel_mm.prod() / stack.grid.voxel_mm.prod()
    elif isinstance(layout, Grayordinates) and isinstance(stack.layout, Grayordinates):
        placed = layout.resample(values, stack.layout)
    both = f"{stack.name} has {stack.layout}; the data have {layout}"
    if placed is None:
        raise InputError(
            f"The {role} does not fit the data: {both}. Give one in the data's format, of the same "
            "hemisphere, mesh and grid."
        )
    if values.any() and not placed.any():
        raise InputError(
            f"The {role} is empty on the data's grid, which it does not overlap: {both}. Give one "
            "in the same space as the data."
        )
    text = f"The {role} was {how}: {both}."
    if (covered := size_ratio * np.count_nonzero(placed) / (np.count_nonzero(values) or 1)) < 0.8:
        text += f" Only {covered:.0%} of it remains: check that both are in the same space."
    return placed, Notice("resampled", text)


def _whole(values: np.ndarray) -> bool:
    return bool(np.abs(values - np.rint(values)).max() <= _ROUNDING)
