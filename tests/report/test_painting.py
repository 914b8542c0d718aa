"""The page's quick ways to paint and print a figure give what matplotlib's own would."""

import io
import re
import zlib

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy import ndimage

from glmfmri.report.pdf import PRINT_DPI, to_pdf
from glmfmri.report.png import to_png
from glmfmri.report.raster import SHARP, Raster
from glmfmri.report.style import label_axes, new_chart
from glmfmri.report.ticks import reuse_ticks


def pixels_of(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), float)


def by_matplotlib(figure):
    figure.savefig(file := io.BytesIO(), format="png")
    return pixels_of(file.getvalue())


def test_a_png_holds_the_pixels_and_the_resolution(rng):
    figure = Figure((0.77, 0.53), 130)
    figure.figimage(rng.random((40, 50, 4)))
    np.testing.assert_array_equal(pixels_of(to_png(figure)), by_matplotlib(figure))
    assert Image.open(io.BytesIO(to_png(figure))).info["dpi"] == pytest.approx((130, 130), 1e-3)


@pytest.mark.parametrize("text", ["Lag −3 (s)", "two\n \n\nlines", "$x^2$"])
@pytest.mark.parametrize(
    "look", [{}, {"rotation": 90, "alpha": 0.5}, {"color": "#0072b280"}, {"rotation": 30}]
)
def test_text_is_where_matplotlib_puts_it_and_as_dark(text, look):
    figure = Figure((1.5, 1.5), 130)
    figure.text(0.5, 0.5, text, ha="center", va="center", **look)
    ours, theirs = 255 - pixels_of(to_png(figure)), 255 - by_matplotlib(figure)
    np.testing.assert_allclose(ours.sum((0, 1)), theirs.sum((0, 1)), rtol=0.03)
    ours, theirs = (ndimage.gaussian_filter(ink[..., 0], 1) for ink in (ours, theirs))
    apart = np.subtract(ndimage.center_of_mass(theirs), ndimage.center_of_mass(ours))
    assert np.abs(apart).max() < 3  # matplotlib 3.10 misplaces turned text by over two pixels
    assert np.corrcoef(ndimage.shift(ours, apart).flat, theirs.flat)[0, 1] > 0.95


@pytest.mark.parametrize(
    "settings",
    [
        {"xlim": (0.3, -0.1), "ylim": (-120, 7)},
        {"yscale": "log", "ylim": (0.5, 300)},
        {"xlim": (1e6, 1e6 + 1), "yticks": []},
        {"xticks": [0, 0.5, 2], "xticklabels": ["a", "two\nlines", "unseen"]},
    ],
)
def test_reused_ticks_give_the_same_picture(settings):
    def paint(is_reused):
        figure, axes = new_chart(3, 2)
        label_axes(axes, "Across", "Up")
        axes.set(**settings)
        if is_reused:
            reuse_ticks(figure)
        return to_png(figure)

    assert paint(True) == paint(False)


def test_a_pdf_holds_the_colours_and_opacities_of_an_image(rng):
    shares = rng.random((30, 20, 4))
    rgba = np.uint8(255 * shares)[::-1]
    figure = Figure((20 / PRINT_DPI, 30 / PRINT_DPI), 130)
    axes = figure.add_axes((0, 0, 1, 1))
    Raster(axes, (0, 1, 0, 1), (shares, SHARP))
    axes.set_axis_off()
    images = re.findall(rb"/Subtype /Image.*?stream\n(.*?)\nendstream", to_pdf(figure), re.S)
    rows = [np.frombuffer(zlib.decompress(image), "u1").reshape(30, -1) for image in images]
    assert all((some[:, 0] == 2).all() for some in rows)  # each row is less the one above
    opacities, colours = (some[:, 1:].cumsum(axis=0, dtype="u1") for some in rows)
    np.testing.assert_array_equal(opacities, rgba[..., 3])
    np.testing.assert_array_equal(colours.reshape(30, 20, 3), rgba[..., :3])
    assert figure.dpi == 130
