"""Fonts for names that matplotlib's own font cannot draw, such as Chinese ones, and for PDFs."""

import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import FigureBase
from matplotlib.text import Text

from glmfmri.io.cache import made_once

_OWN = "DejaVu Sans"
_USUAL_LETTERS = frozenset([*map(chr, range(32, 127)), *"−–…×·²°≈≤≥±α"]) - {"$"}


def lend_fonts(figure: FigureBase) -> list[str]:
    """Give each text the installed fonts that it needs, and return those that none can draw."""
    lacking = []
    for text in figure.findobj(Text):
        needed = {_family_with(letter) for letter in text.get_text() if not letter.isascii()}
        families = text.get_fontfamily()
        if more := sorted(filter(None, needed - {_OWN, *families})):
            text.set_fontfamily([*families, *more])
        if None in needed:
            lacking.append(text.get_text())
    return list(dict.fromkeys(lacking))


def use_small_font(figure: FigureBase) -> None:
    """Give plain texts the same font, cut down to the usual letters.

    To embed a few of its letters, a PDF reads the whole font, which takes longer than drawing.
    """
    own, key = font_manager.findfont(_OWN), zlib.crc32("".join(sorted(_USUAL_LETTERS)).encode())
    if small := made_once(
        f"font-{key:x}-matplotlib-{matplotlib.__version__}.ttf", _write_small_font
    ):
        for text in figure.findobj(Text):
            font, letters = text.get_fontproperties(), set(text.get_text())
            if letters and letters <= _USUAL_LETTERS and font_manager.findfont(font) == own:
                font.set_file(small)


def _write_small_font(path: Path) -> None:
    from fontTools import subset

    options = subset.Options(glyph_names=True, recommended_glyphs=True, name_IDs=["*"])
    options.drop_tables += ["FFTM"]  # a time stamp, which would be dropped with a warning
    with subset.load_font(str(font_manager.findfont(_OWN)), options) as font:
        cutter = subset.Subsetter(options)
        cutter.populate(text="".join(_USUAL_LETTERS))
        cutter.subset(font)
        font.save(path)


@cache
def _family_with(letter: str) -> str | None:
    if font_manager.get_font(font_manager.findfont(_OWN)).get_char_index(ord(letter)):
        return _OWN
    for path in _installed():
        with suppress(OSError, RuntimeError, NotImplementedError):  # not every font can be read
            font = font_manager.get_font(path)
            if font.get_char_index(ord(letter)) and "LastResort" not in font.postscript_name:
                font_manager.fontManager.addfont(path)
                return font.family_name
    return None


@cache
def _installed() -> list[str]:
    """Plain sans-serif fonts first. matplotlib's own list misses those installed after it."""
    paths = font_manager.findSystemFonts()
    return sorted(paths, key=lambda path: ("Sans" not in path, "Regular" not in path, path))
