"""Rows of slices and glass brains. The subject's left is on the left."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import PathPatch
from matplotlib.transforms import Affine2D, offset_copy

from glmfmri.report.colours import AnyScale
from glmfmri.report.cuts import Cut
from glmfmri.report.raster import SHARP, SMOOTH, Raster
from glmfmri.report.style import FONT, GREY, without_axes
from glmfmri.report.template import glass_outline
from glmfmri.report.volumes import Volume

Outline = tuple[np.ndarray, str]
"""A boolean volume, and the colour of the line around it."""

_GAP = 0.08
_ENDS = (("P", "A"), ("L", "R"), ("L", "R"))
# Each glass view: its axis, whether it is mirrored, its name and its centre on the page, in mm.
_GLASS = (
    (0, True, "Left", 98),
    (1, False, "From behind", 285),
    (0, False, "Right", 474),
    (2, False, "From above", 664),
)
_GLASS_CENTRES_MM = ((-16, 4), (0, 4), (0, -16))
GLASS_SHAPE = (745, 200)


def row_shape(volume: Volume, cuts: Sequence[Cut]) -> tuple[float, float]:
    """The width and height of a row of slices, in mm."""
    sizes = np.array([np.delete(volume.voxel_mm * volume.shape, axis) for axis, _ in cuts])
    return sizes[:, 0].sum() * (1 + _GAP), sizes[:, 1].max()


def draw_slices(
    volume: Volume,
    cuts: Sequence[Cut],
    colours: np.ndarray,
    outlines: Sequence[Outline],
    axes: Axes,
) -> None:
    """`colours` has a row of RGBA for each of the volume's `columns`, laid over the background."""
    (width, height), left = row_shape(volume, cuts), 0.0
    for axis, index in cuts:
        across, up = np.delete(volume.voxel_mm * volume.shape, axis)
        start, zoom = left + across * _GAP / 2, volume.zoom[axis]
        extent = (start, start + across, (height - up) / 2, (height + up) / 2)
        grey = volume.background.take(index * zoom + zoom // 2, axis).T
        background = grey, SMOOTH if volume.kind == "template" else SHARP
        Raster(axes, extent, background, (colours[volume.columns.take(index, axis).T], SHARP))
        for inside, colour in outlines:
            _draw_edges(axes, inside.take(index, axis), extent, colour)
        _caption(axes, start + across / 2, 0, volume.slice_name(axis, index))
        if volume.is_oriented:
            _mark_ends(axes, start, start + across, height, _ENDS[axis])
        left += across * (1 + _GAP)
    without_axes(axes, width, height)


def draw_glass(
    volume: Volume, values: np.ndarray, scale: AnyScale, outlines: Sequence[Outline], axes: Axes
) -> None:
    """The value of largest magnitude along each line of sight. A side view has one hemisphere."""
    first = volume.affine[:3, 3] - volume.voxel_mm / 2
    last = first + volume.voxel_mm * volume.shape
    x = first[0] + volume.voxel_mm[0] * (np.arange(volume.shape[0]) + 0.5)
    for axis, is_mirrored, name, middle in _GLASS:
        in_view = (x <= 0 if is_mirrored else x >= 0) | (axis != 0)
        top = _extremes(values[in_view], axis)
        placed = Affine2D().translate(*np.negative(_GLASS_CENTRES_MM[axis]))
        placed = placed.scale(-1 if is_mirrored else 1, 1).translate(middle, 104)
        corners = placed.transform(np.delete([first, last], axis, 1))
        extent = tuple(corners.T.ravel())
        Raster(axes, extent, (scale.colours(top.T), SHARP))
        for inside, colour in outlines:
            _draw_edges(axes, inside[in_view].any(axis), extent, colour)
        for curve, width, colour in glass_outline(axis):
            line = {"linewidth": 0.45 * width, "edgecolor": colour, "alpha": 0.75}
            axes.add_artist(PathPatch(curve.transformed(placed), fill=False, zorder=2, **line))
        _caption(axes, middle, 8, name)
        half, ends = 88 if axis == 0 else 72, _ENDS[axis][:: -1 if is_mirrored else 1]
        _mark_ends(axes, middle - half, middle + half, 184, ends)
    without_axes(axes, *GLASS_SHAPE)


def _extremes(values: np.ndarray, axis: int) -> np.ndarray:
    """The value of largest magnitude along `axis`, or NaN where there is none."""
    highest, lowest = (end.reduce(values, axis, initial=np.nan) for end in (np.fmax, np.fmin))
    return np.where(highest >= -lowest, highest, lowest)


def _draw_edges(axes: Axes, inside: np.ndarray, extent: Sequence[float], colour: str) -> None:
    """A line along the sides of the voxels that are `inside` (across, up), which fill `extent`."""
    padded, sides = np.pad(inside, 1), []
    for axis, step in (0, (0, 1)), (1, (1, 0)):
        starts = np.argwhere(np.diff(padded, axis=axis)) - step
        sides.append(np.stack([starts, starts + step], axis=1))
    first, last = np.reshape(extent, (2, 2)).T
    lines = first + np.concatenate(sides) * (last - first) / inside.shape
    if len(lines):
        edges = LineCollection(list(lines), colors=colour, linewidths=0.7, capstyle="projecting")
        axes.add_collection(edges, autolim=False)


def _caption(axes: Axes, x: float, y: float, text: str) -> None:
    below = offset_copy(axes.transData, axes.figure.figure, y=-3, units="points")
    axes.text(x, y, text, ha="center", va="top", size=FONT - 1, transform=below)


def _mark_ends(axes: Axes, left: float, right: float, y: float, ends: tuple[str, ...]) -> None:
    inset = 0.08 * (right - left)
    for x, side, letter in (left + inset, "left", ends[0]), (right - inset, "right", ends[1]):
        axes.text(x, y, letter, ha=side, va="bottom", fontsize=FONT - 1, color=GREY)
