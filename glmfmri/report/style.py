"""What all figures share. None goes through pyplot or changes matplotlib's settings."""

import io
import warnings

from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, RED, GREY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#6b7280"
FONT = 9
DPI = 130
WIDTH = 10.0
"""Inches across a figure that fills the page."""


class Picture(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        return to_png(self)


def new_figure(width: float, height: float) -> Figure:
    """Sizes are in inches."""
    return Picture(figsize=(width, height), dpi=DPI)


def place(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Axes at a place given in inches. An automatic layout would draw everything twice."""
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, width / across, height / up))


def to_png(figure: Figure) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        # The page around the figure shows any name that the font cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(file, format="png", dpi=DPI, pil_kwargs={"compress_level": 4})
    return file.getvalue()


def literal(text: object, most: int = 32) -> str:
    """A user's name, cut to `most` characters, that matplotlib will not read as mathematics."""
    name = "".join(c if c.isprintable() else " " for c in str(text))
    if len(name) > most:
        name = f"{name[: most // 2]}…{name[1 - most // 2 :]}"
    return name.replace("$", r"\$")


def room_for(labels: list[str]) -> float:
    """Inches that the longest of some tick labels needs."""
    widths = (sum(0.085 if c.isupper() or c in "mw<>" else 0.066 for c in text) for text in labels)
    return 0.2 + max(widths, default=0)


def label_axes(axes: Axes, x: str = "", y: str = "", title: str = "") -> None:
    axes.set_xlabel(x, fontsize=FONT)
    axes.set_ylabel(y, fontsize=FONT)
    axes.set_title(title, fontsize=FONT, loc="left", y=1.0)
    axes.tick_params(labelsize=FONT - 1)
    axes.spines[["top", "right"]].set_visible(False)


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


def signed(number: float, digits: int = 0) -> str:
    """With a true minus sign, and never −0."""
    return f"{round(number, digits) + 0.0:,.{digits}f}".replace("-", "−")
