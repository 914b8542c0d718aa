"""What all figures share. None goes through pyplot or changes matplotlib's settings."""

import io
import warnings
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, RED, GREY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#6b7280"
FONT = 9
DPI = 130


class Picture(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        return to_png(self)


def new_figure(width: float, height: float, **options: Any) -> Figure:
    """Sizes are in inches."""
    return Picture(figsize=(width, height), dpi=DPI, **({"layout": "constrained"} | options))


def to_png(figure: Figure) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        # The page around the figure shows any name that the font cannot.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(file, format="png", dpi=DPI, pil_kwargs={"compress_level": 3})
    return file.getvalue()


def literal(text: object, most: int = 32) -> str:
    """A user's name, cut to `most` characters, that matplotlib will not read as mathematics."""
    name = "".join(c if c.isprintable() else " " for c in str(text))
    if len(name) > most:
        name = f"{name[: most // 2]}…{name[1 - most // 2 :]}"
    return name.replace("$", r"\$")


def label_axes(axes: Axes, x: str = "", y: str = "", title: str = "") -> None:
    axes.set_xlabel(x, fontsize=FONT)
    axes.set_ylabel(y, fontsize=FONT)
    if title:
        axes.set_title(title, fontsize=FONT + 1, loc="left", y=1.0)
    axes.tick_params(labelsize=FONT - 1)
    axes.spines[["top", "right"]].set_visible(False)
