"""What all figures share. None goes through pyplot or changes matplotlib's settings."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from glmfmri.report.fonts import lend_fonts
from glmfmri.report.png import to_png

BLUE, ORANGE, GREEN, RED, GREY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#6b7280"
FONT = 9
DPI = 130
WIDTH = 10.0
"""Inches across a figure that fills the page."""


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


def new_chart(width: float, height: float, left: float = 0.75) -> tuple[Figure, Axes]:
    """A figure with one pair of axes, and room for their labels and a legend above. In inches."""
    figure = new_figure(width, height)
    return figure, place(figure, left, 0.5, width - left - 0.15, height - 0.8)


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


def colour_bar(image: AxesImage, into: Axes, label: str = "", **options: Any) -> None:
    """Draw the key to an image's colours in the axes `into`. `options` are matplotlib's."""
    bar = into.figure.colorbar(image, cax=into, **options)
    bar.set_label(label, fontsize=FONT - 1)
    into.tick_params(labelsize=FONT - 1)


def legend_above(axes: Axes) -> None:
    """A row of keys over the top right corner, where it hides no data."""
    handles, labels = axes.get_legend_handles_labels()
    axes.legend(
        handles,
        labels,
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=len(handles),
        frameon=False,
        fontsize=FONT - 1,
        borderaxespad=0,
        columnspacing=1.2,
        handlelength=1.4,
    )
