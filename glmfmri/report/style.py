"""What all figures share. None goes through pyplot or changes matplotlib's settings."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, cast

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure

from glmfmri.report.fonts import lend_fonts
from glmfmri.report.png import to_png

BLUE, ORANGE, GREEN, RED, GREY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#6b7280"
FONT = 9
DPI = 130
WIDTH = 10.0
"""Inches across a figure that fills the page."""

Inches = tuple[float, float]
"""Across and up."""

_KEYS: dict[str, Any] = {"frameon": False, "fontsize": FONT - 1, "handlelength": 1.4}
_TITLE_ROOM = 0.3


class Picture(Figure):
    """A figure that a notebook shows without pyplot, and that finds fonts for users' names."""

    def draw(self, renderer: RendererBase) -> None:
        lend_fonts(self)
        super().draw(renderer)

    def _repr_png_(self) -> bytes:
        return to_png(self)


def new_figure(width: float, height: float) -> Figure:
    """An empty figure whose width and height are in inches."""
    return Picture(figsize=(width, height), dpi=DPI)


def new_chart(width: float, height: float, left: float = 0.75, bottom: float = 0.5) -> Axes:
    """The axes of a new figure, with room for their labels and a legend above. In inches."""
    size = width - left - 0.15, height - bottom - _TITLE_ROOM
    return place(new_figure(width, height), left, bottom, *size)


def new_panels(
    count: int, across: int, size: Inches, corner: Inches, gap: float, top: float = 0.0
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels of one `size`, in rows of up to `across`.

    `corner` is the room to the left of each row and below it, `gap` that to the right of each
    panel, and `top` any more room above them all.
    """
    (left, bottom), rows = corner, -(-count // across) or 1
    step, rise = size[0] + gap, bottom + size[1] + _TITLE_ROOM
    figure = new_figure(left + step * min(count, across), rise * rows + top)
    cells = [divmod(k, across) for k in range(count)]
    corners = [(left + step * column, bottom + rise * (rows - 1 - row)) for row, column in cells]
    return figure, [place(figure, *at, *size) for at in corners]


def share_y(panels: Sequence[Axes], across: int, label: str = "") -> None:
    """Give rows of `across` panels one vertical axis, which only the first of each row names."""
    for k, axes in enumerate(panels):
        if k:
            axes.sharey(panels[0])
            axes.autoscale(axis="y")
        axes.tick_params(labelleft=k % across == 0)
        axes.set_ylabel("" if k % across else label, fontsize=FONT)


def place(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Axes at a place given in inches. An automatic layout would draw everything twice."""
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, width / across, height / up))


def without_axes(axes: Axes, width: float, height: float) -> None:
    """Make the axes a bare canvas. Ticks are slow to make, even where they are not shown."""
    axes.set(xlim=(0, width), ylim=(0, height), aspect="equal", xticks=[], yticks=[])
    axes.set_axis_off()


def thinned(names: Sequence[object] | pd.Index, most: int, length: int) -> tuple[range, list[str]]:
    """The positions of up to `most` evenly spaced names, and those as labels of this `length`."""
    shown = range(0, len(names), -(-len(names) // most) or 1)
    return shown, [literal(names[k], length) for k in shown]


def literal(text: object, most: int = 32) -> str:
    """A user's name, cut to `most` characters, that matplotlib will not read as mathematics."""
    name = "".join(c if c.isprintable() else " " for c in str(text))
    if len(name) > most:
        name = f"{name[: most // 2]}…{name[1 - most // 2 :]}"
    return name.replace("$", r"\$")


def room_for(labels: list[str]) -> float:
    """Inches that the longest of some tick labels needs."""
    return 0.2 + max((sum(map(_width, text)) for text in labels), default=0)


def _width(letter: str) -> float:
    if unicodedata.east_asian_width(letter) in "WF":
        return 0.115
    return 0.085 if letter.isupper() or letter in "mw<>" else 0.066


def label_axes(axes: Axes, x: str = "", y: str = "", title: str = "") -> None:
    axes.set_xlabel(x, fontsize=FONT)
    axes.set_ylabel(y, fontsize=FONT)
    axes.set_title(title, fontsize=FONT, loc="left", y=1.0)
    axes.tick_params(labelsize=FONT - 1)
    axes.spines[["top", "right"]].set_visible(False)


def finish_chart(axes: Axes, x: str = "", y: str = "", title: str = "") -> Figure:
    """Label the axes, put their keys over the top right corner, and return their figure."""
    label_axes(axes, x, y, title)
    count = len(axes.get_legend_handles_labels()[1])
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=count, borderaxespad=0, **_KEYS)
    return cast(Figure, axes.figure)


def add_keys(figure: Figure, keys: Mapping[str, Any], where: Any = "upper right") -> Figure:
    """Give the whole figure a row of `keys`, which are artists by their labels, and return it."""
    figure.legend([*keys.values()], [*keys], loc=where, ncols=len(keys) or 1, **_KEYS)
    return figure
