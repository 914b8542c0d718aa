"""Fonts for names that matplotlib's own font cannot draw, such as Chinese ones, and for PDFs."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.figure import FigureBase
from matplotlib.text import Text

from glmfmri.io.cache import made_once

_OWN = "DejaVu Sans"
_USUAL_LETTERS = {*map(chr, range(32, 256)), *"−–…≈≤≥“”’"}


def lend_fonts(figure: FigureBase) -> list[str]:
    """Give each text the installed fonts that it needs, and return those that none can draw."""
    lacking = []
    for text in texts_of(figure):
        needed = {_family_with(letter) for letter in text.get_text() if not letter.isascii()}
        families = text.get_fontfamily()
        if more := sorted(filter(None, needed - {_OWN, *families})):
            text.set_fontfamily([*families, *more])
        if None in needed:
            lacking.append(text.get_text())
    return list(dict.fromkeys(lacking))


def texts_of(artist: Artist) -> Iterator[Text]:
    """The texts within an artist. matplotlib's `findobj` would lay out every axis to find them."""
    if isinstance(artist, Text):
        yield artist
    elif isinstance(artist, Axis):
        yield artist.label
        for tick in vars(artist).get("majorTicks", []) + vars(artist).get("minorTicks", []):
            yield from (tick.label1, tick.label2)
    else:
        for child in artist.get_children():
            yield from texts_of(child)


@contextmanager
def missing_glyphs_ignored() -> Iterator[None]:
    """The page's captions give any name that no font can draw, so a warning would add nothing."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def lighten_fonts(figure: FigureBase) -> None:
    """Set the usual texts in a copy of their font with only the usual letters and no ligatures.

    A PDF embeds the letters that it uses, and picking those from thousands takes longer than
    drawing the figure.
    """
    for text in texts_of(figure):
        if text.get_text() and _USUAL_LETTERS.issuperset(text.get_text()):
            light = (properties := text.get_fontproperties()).copy()
            light.set_file(_light_copy(font_manager.findfont(properties)))
            text.set_fontproperties(light)


@cache
def _light_copy(file: str) -> Path:
    font = Path(file)

    def write(path: Path) -> None:
        from fontTools import subset

        options = subset.Options(notdef_outline=True, glyph_names=True, legacy_kern=True)
        options.drop_tables += ["FFTM", "MATH", "GDEF", "GPOS", "GSUB"]  # kerning has its own
        subsetter, whole = subset.Subsetter(options), subset.load_font(str(font), options)
        subsetter.populate(text="".join(_USUAL_LETTERS))
        subsetter.subset(whole)
        subset.save_font(whole, str(path), options)

    is_own = font.is_relative_to(matplotlib.get_data_path())
    return (is_own and made_once(f"{font.stem}-plain-{matplotlib.__version__}.ttf", write)) or font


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
