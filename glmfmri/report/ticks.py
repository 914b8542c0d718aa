"""A quicker way to draw the axes of a figure that nobody will edit, with the same pixels.

matplotlib makes five artists for every tick, and lays all the ticks out three times for each
drawing. That took over a third of a page's time.
"""

from functools import partial
from typing import cast

import numpy as np
from matplotlib.axis import Axis
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure

_ROUNDING = 1e-10


def reuse_ticks(figure: Figure) -> None:
    """From now on, each axis draws its first tick in the place of any that has not been made."""
    for axes in figure.axes:
        for axis in axes.xaxis, axes.yaxis:
            if axis.get_visible() and axis.get_label_position() in ("bottom", "left"):
                axis.draw = partial(_draw, axis)  # type: ignore[method-assign]


def _draw(axis: Axis, renderer: RendererBase) -> None:
    """Draw the ticks in view, and then the axis's label beyond the pixel that they `reach`."""
    places, formatter = np.asarray(axis.get_majorticklocs()), axis.get_major_formatter()
    names = formatter.format_ticks(list(places))
    if formatter.get_offset() or len(axis.get_minorticklocs()):
        return type(axis).draw(axis, renderer)
    start, end = axis.get_transform().transform(np.sort(axis.get_view_interval()))
    scaled, margin = axis.get_transform().transform(places), _ROUNDING * (end - start)
    across = int(axis is axis.axes.xaxis)  # the coordinate that leads away from the axis
    per_point = cast(float, renderer.points_to_pixels(1.0))
    edge = reach = axis.axes.bbox.min[across]
    for k, (place, name) in enumerate(zip(places, names, strict=True)):
        if not start - margin <= scaled[k] <= end + margin:
            continue
        tick = axis.majorTicks[k if k < len(axis.majorTicks) else 0]
        tick.update_position(place)
        tick.label1.set_text(name)
        tick.label2.set_text(name)
        tick.draw(renderer)
        reach = min(reach, edge - per_point * tick.get_tick_padding())
        if axis.label.get_text() and tick.label1.get_visible():
            reach = min(reach, tick.label1.get_window_extent(renderer).min[across])
    position = list(axis.label.get_position())
    position[across] = reach - per_point * axis.labelpad
    axis.label.set_position((position[0], position[1]))
    return axis.label.draw(renderer)
