"""The page's quick way to paint a figure gives what matplotlib's own would."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from scipy import ndimage

from glmfmri.report.png import to_png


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
