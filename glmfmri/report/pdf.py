"""Figures as PDF files, written by matplotlib but with cheaper fonts and compression."""

import io
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.backends.backend_pdf import Name, PdfFile, RendererPdf
from matplotlib.figure import Figure

from glmfmri.report.fonts import light_font, missing_glyphs_ignored, texts_of
from glmfmri.report.png import deflated

PRINT_DPI = 300
_POINTS_PER_INCH = 72
_PNG_PREDICTOR = 10


def to_pdf(figure: Figure) -> bytes:
    """Lines and text stay vectors, and the same figure gives the same bytes."""
    # Journals ask for TrueType, but matplotlib cannot embed every borrowed font as that.
    is_borrowed = any(len(text.get_fontfamily()) > 1 for text in texts_of(figure))
    # Merging the slices into one image would leave hairlines between them.
    settings: Any = {"pdf.fonttype": 3 if is_borrowed else 42, "image.composite_image": False}
    (width, height), dpi, content = figure.get_size_inches(), figure.dpi, io.BytesIO()
    with matplotlib.rc_context(settings), missing_glyphs_ignored():
        file = _File(content, metadata={"CreationDate": None})
        file.newPage(width, height)
        vectors = _Renderer(file, PRINT_DPI, height, width)
        figure.dpi = _POINTS_PER_INCH
        try:
            renderer: Any = MixedModeRenderer(figure, width, height, PRINT_DPI, vectors)
            figure.draw(renderer)
        finally:
            figure.dpi = dpi
        vectors.finalize()
        file.finalize()
    return content.getvalue()


class _Renderer(RendererPdf):
    """It sets each text in the font that is quickest to embed."""

    def get_text_width_height_descent(self, s: str, prop: Any, ismath: Any) -> Any:
        return super().get_text_width_height_descent(s, light_font(s, prop), ismath)

    def draw_text(
        self, gc: Any, x: float, y: float, s: str, prop: Any, *more: Any, **named: Any
    ) -> None:
        super().draw_text(gc, x, y, s, light_font(s, prop), *more, **named)


class _File(PdfFile):
    """Should matplotlib rename the methods below, files would only take longer to write."""

    def _unpack(self, im: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Views of RGBA from the top: the colours, and the opacities unless all are full."""
        return im[::-1, :, :3], None if im[..., 3].min() == 255 else im[::-1, :, 3:]

    def _writeImg(self, data: np.ndarray, id: int, smask: Any = None) -> None:
        """Store uint8 (rows, columns, 1 or 3) as the object `id`, with any mask of opacities."""
        height, width, channels = data.shape
        about = {
            "Type": Name("XObject"),
            "Subtype": Name("Image"),
            "Width": width,
            "Height": height,
            "ColorSpace": Name("DeviceGray" if channels == 1 else "DeviceRGB"),
            "BitsPerComponent": 8,
        }
        packing = {"Predictor": _PNG_PREDICTOR, "Colors": channels, "Columns": width}
        self.beginStream(id, None, about | ({"SMask": smask} if smask else {}), packing)
        self.write(deflated(data))
        self.endStream()
