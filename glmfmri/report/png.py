"""Figures as PNG files, painted by matplotlib but with cheaper text."""

import io
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import RendererAgg, get_hinting_flag
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from PIL import Image

from glmfmri.report.fonts import missing_glyphs_ignored

_PARTS_OF_PIXEL = 64


def to_png(figure: Figure) -> bytes:
    """The figure at its own resolution, with no alpha channel, which would slow its packing."""
    width, height = (int(length + 1e-8) for length in figure.bbox.size)
    renderer = _Renderer(width, height, figure.dpi)
    with missing_glyphs_ignored():
        figure.draw(renderer)
    image = Image.frombytes("RGB", (width, height), bytes(renderer.buffer_rgba()), "raw", "RGBX")
    image.save(file := io.BytesIO(), "png", compress_level=2, dpi=(figure.dpi, figure.dpi))
    return file.getvalue()


class _Line(NamedTuple):
    """A line of text as it is set. Lengths are in pixels."""

    ink: np.ndarray
    """uint8 opacities (rows from the top, columns), with a margin of one row below the letters."""
    indent: float
    width: float
    height: float
    descent: float


@lru_cache(maxsize=2048)
def _typeset(text: str, file: str, points: float, dpi: float, hinting: Any) -> _Line:
    font = font_manager.get_font(file)
    font.set_size(points, dpi)
    font.set_text(text, 0, flags=hinting)
    font.draw_glyphs_to_bitmap(antialiased=True)
    lengths = font.get_bitmap_offset()[0], *font.get_width_height(), font.get_descent()
    return _Line(np.array(font.get_image()), *(length / _PARTS_OF_PIXEL for length in lengths))


class _Renderer(RendererAgg):
    """It sets each plain label once, where matplotlib would set every letter at every use."""

    def _line(self, text: str, font: FontProperties, is_math: Any) -> _Line | None:
        if is_math or len(font.get_family()) > 1:
            return None
        file, points = font_manager.findfont(font), font.get_size_in_points()
        return _typeset(text, file, points, self.dpi, get_hinting_flag())

    def get_text_width_height_descent(self, s: str, prop: FontProperties, ismath: Any) -> Any:
        if line := self._line(s, prop, ismath):
            return line.width, line.height, line.descent
        return super().get_text_width_height_descent(s, prop, ismath)

    def draw_text(
        self,
        gc: Any,
        x: float,
        y: float,
        s: str,
        prop: FontProperties,
        angle: float,
        ismath: Any = False,
        mtext: Any = None,
    ) -> None:
        """Draw `s` from the start of its baseline, whose `y` counts from the top."""
        line = self._line(s, prop, ismath)
        if line is None or angle not in (0, 90):
            return super().draw_text(gc, x, y, s, prop, angle, ismath, mtext)
        below, y = line.descent + 1, self.height - y
        if angle:
            ink, left, bottom = np.rot90(line.ink), x + below - len(line.ink), y + line.indent
        else:
            ink, left, bottom = line.ink, x + line.indent, y - below
        pixels = np.full((*ink.shape, 4), np.rint(np.multiply(255, gc.get_rgb())), np.uint8)
        pixels[..., 3] = ink[::-1] * gc.get_rgb()[3]
        gc.set_alpha(None)  # the pixels have it, and some versions would apply it again
        return self.draw_image(gc, round(left), round(bottom), pixels)
