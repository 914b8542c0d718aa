"""Figures as PDF files."""

import io
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from glmfmri.report.fonts import lighten_fonts, missing_glyphs_ignored, texts_of

PRINT_DPI = 300


def to_pdf(figure: Figure) -> bytes:
    """Lines and text stay vectors, and the same figure gives the same bytes."""
    # Journals ask for TrueType, but matplotlib cannot embed every borrowed font as that.
    is_borrowed = any(len(text.get_fontfamily()) > 1 for text in texts_of(figure))
    lighten_fonts(figure)
    # Merging the slices into one image would leave hairlines between them.
    settings: Any = {"pdf.fonttype": 3 if is_borrowed else 42, "image.composite_image": False}
    file = io.BytesIO()
    with matplotlib.rc_context(settings), missing_glyphs_ignored():
        figure.savefig(file, format="pdf", dpi=PRINT_DPI, metadata={"CreationDate": None})
    return file.getvalue()
