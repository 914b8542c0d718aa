"""Figures as PNG files, painted by matplotlib but with cheaper text and compression."""

import struct
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from isal import isal_zlib
from matplotlib import font_manager
from matplotlib.backends.backend_agg import RendererAgg, get_hinting_flag
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from glmfmri.report.fonts import missing_glyphs_ignored

_UP_FILTER, _RGB = 2, 2  # as the PNG standard numbers them
_PARTS_OF_PIXEL = 64
_INCHES_PER_METRE = 1 / 0.0254


def to_png(figure: Figure) -> bytes:
    """The figure at its own resolution, with no alpha channel."""
    width, height = (int(length + 1e-8) for length in figure.bbox.size)
    renderer = _Renderer(width, height, figure.dpi)
    with missing_glyphs_ignored():
        figure.draw(renderer)
    per_metre = round(figure.dpi * _INCHES_PER_METRE)
    chunks = [
        b"IHDR" + struct.pack(">IIBBxxx", width, height, 8, _RGB),
        b"pHYs" + struct.pack(">II?", per_metre, per_metre, True),
        b"IDAT" + deflated(np.asarray(renderer.buffer_rgba())[..., :3]),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", isal_zlib.crc32(chunk))
        for chunk in chunks
    )


def deflated(pixels: np.ndarray) -> bytes:
    """Pixels of uint8 (rows, columns, channels), as both PNG and PDF store them.

    Each row is given as its difference from the one above. Pillow tries every filter on every row,
    and takes ten times as long to save a tenth of the size.
    """
    height, width, channels = pixels.shape
    rows = np.full((height, 1 + width * channels), _UP_FILTER, np.uint8)
    for channel in range(channels):  # numpy copies long rows quicker than single pixels
        rows[:, 1 + channel :: channels] = pixels[..., channel]
    rows[1:, 1:] = np.diff(rows[:, 1:], axis=0)
    return isal_zlib.compress(rows.data, 2)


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
