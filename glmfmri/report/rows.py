"""A map's rows of slices, glass brains and surfaces. The subject's left is on the left."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.patches import PathPatch
from matplotlib.transforms import Affine2D, offset_copy
from numpy.typing import ArrayLike
from scipy import ndimage

from glmfmri.report.colours import Scale
from glmfmri.report.cuts import Cut
from glmfmri.report.raster import SHARP, SMOOTH, Raster
from glmfmri.report.style import FONT, GREY, WIDTH, without_axes
from glmfmri.report.surfaces import SurfaceView
from glmfmri.report.template import glass_outline
from glmfmri.report.volumes import Volume

Outlines = Sequence[tuple[np.ndarray, str]]
"""For each line, what it goes around, as a boolean array, and its colour."""

ROW_WIDTH = WIDTH - 0.2
_TALLEST = 2.6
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
_GLASS_MM = (745, 200)


class Row(NamedTuple):
    """One row of views in a figure of a map. Sizes are in inches."""

    height: float
    draw: Callable[[Axes], None]
    room_below: float = 0.4


def slice_row(volume: Volume, cuts: Sequence[Cut], colours: np.ndarray, outlines: Outlines) -> Row:
    """`colours` has a row of RGBA for each of the volume's `columns`, laid over the background."""
    sizes = np.array([np.delete(volume.voxel_mm * volume.shape, axis) for axis, _ in cuts])
    ends, height = np.cumsum(sizes[:, 0]) * (1 + _GAP), sizes[:, 1].max()

    def draw(axes: Axes) -> None:
        for (axis, index), (across, up), end in zip(cuts, sizes, ends, strict=True):
            start, zoom = end - across * (1 + _GAP / 2), volume.zoom[axis]
            extent = (start, start + across, (height - up) / 2, (height + up) / 2)
            grey = volume.background.take(index * zoom + zoom // 2, axis).T
            background = grey, SMOOTH if volume.kind == "template" else SHARP
            Raster(axes, extent, background, (colours[volume.columns.take(index, axis).T], SHARP))
            for inside, colour in outlines:
                _draw_edges(axes, inside.take(index, axis), extent, colour)
            _caption(axes, start + across / 2, 0, volume.slice_name(axis, index))
            if volume.is_oriented:
                _mark_ends(axes, start, start + across, height, _ENDS[axis])
        without_axes(axes, ends[-1], height)

    return Row(min(ROW_WIDTH * height / ends[-1], _TALLEST), draw)


def glass_row(volume: Volume, values: np.ndarray, scale: Scale, outlines: Outlines) -> Row:
    """The value of largest magnitude along each line of sight. A side view has one hemisphere."""
    first = volume.affine[:3, 3] - volume.voxel_mm / 2
    x = first[0] + volume.voxel_mm[0] * (np.arange(volume.shape[0]) + 0.5)

    def draw(axes: Axes) -> None:
        for axis, is_mirrored, name, middle in _GLASS:
            in_view = (x <= 0 if is_mirrored else x >= 0) | (axis != 0)
            placed = Affine2D().translate(*np.negative(_GLASS_CENTRES_MM[axis]))
            placed = placed.scale(-1 if is_mirrored else 1, 1).translate(middle, 104)
            corner, sides = np.delete(first, axis), np.delete(volume.voxel_mm, axis)
            of_voxels = Affine2D().scale(*sides).translate(*corner) + placed
            top = _extremes(values[in_view], axis)
            # Only the box that holds values is painted: a PDF is slow to store the blank rest.
            for across, up in ndimage.find_objects(np.isfinite(top).view(np.uint8)):
                box = of_voxels.transform([(across.start, up.start), (across.stop, up.stop)])
                Raster(axes, tuple(box.T.ravel()), (scale.colours(top[across, up].T), SHARP))
            for inside, colour in outlines:
                extent = of_voxels.transform([(0, 0), top.shape]).T.ravel()
                _draw_edges(axes, inside[in_view].any(axis), extent, colour)
            for curve, width, colour in glass_outline(axis):
                line = {"linewidth": 0.45 * width, "edgecolor": colour, "alpha": 0.75}
                axes.add_artist(PathPatch(curve.transformed(placed), fill=False, zorder=2, **line))
            _caption(axes, middle, 8, name)
            half, ends = 88 if axis == 0 else 72, _ENDS[axis][:: -1 if is_mirrored else 1]
            _mark_ends(axes, middle - half, middle + half, 184, ends)
        without_axes(axes, *_GLASS_MM)

    return Row(ROW_WIDTH * _GLASS_MM[1] / _GLASS_MM[0], draw)


def surface_row(views: Sequence[SurfaceView], colours: np.ndarray, outlines: Outlines) -> Row:
    """Views of a surface side by side. `colours` has a row of RGBA for each column."""
    heights, widths = np.transpose([view.light.shape for view in views])
    ends, tallest = np.cumsum(widths + 30) - 30, heights.max()

    def draw(axes: Axes) -> None:
        for view, height, width, end in zip(views, heights, widths, ends, strict=True):
            pixels = view.paint(colours)
            for inside, colour in outlines:
                pixels[view.edge_of(inside)] = to_rgb(colour)
            extent = (end - width, end, (tallest - height) / 2, (tallest + height) / 2)
            Raster(axes, extent, (pixels[::-1], SMOOTH))
            _caption(axes, end - width / 2, 0, view.name)
        without_axes(axes, ends[-1], tallest)

    return Row(min(2.2, (WIDTH - 0.6) * tallest / widths.sum()), draw, 0.35)


def _extremes(values: np.ndarray, axis: int) -> np.ndarray:
    """The value of largest magnitude along `axis`, or NaN where there is none."""
    highest, lowest = (end.reduce(values, axis, initial=np.nan) for end in (np.fmax, np.fmin))
    return np.where(highest >= -lowest, highest, lowest)


def _draw_edges(axes: Axes, inside: np.ndarray, extent: ArrayLike, colour: str) -> None:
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
