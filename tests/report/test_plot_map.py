"""What `plot_map` draws, read back from the figure."""

import io

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image
from scipy import ndimage

import glmfmri as gf
from glmfmri import report
from glmfmri.io.grid import Grid
from glmfmri.report import fonts
from glmfmri.report.brains import Scene
from glmfmri.report.cuts import default_cuts
from glmfmri.report.page import Chapter, Page, Plot, Section, render
from glmfmri.report.png import to_png
from glmfmri.report.raster import SHARP, Raster
from glmfmri.report.style import without_axes
from glmfmri.report.volumes import make_volume

SHAPE = (12, 14, 30)
AFFINE = nib.affines.from_matvec(2 * np.eye(3), (-12, -14, -30))


@pytest.fixture(scope="module")
def result():
    """One block of 2 × 3 × 2 voxels survives, with its peak at 4, −4, 12 mm."""
    z = np.full(SHAPE, -0.5, "f4")
    z[7:9, 4:7, 20:22], z[8, 5, 21] = 5, 8
    return gf.threshold(nib.Nifti1Image(z, AFFINE), statistic="z")


def test_a_background_may_be_on_another_grid(result):
    """Its left half is dark, and its first axis runs the other way."""
    t1w = np.where(np.arange(40) < 20, 100, 10)[:, None, None] * np.ones((40, 40, 70), "f4")
    image = nib.Nifti1Image(t1w, nib.affines.from_matvec(np.diag([-1.0, 1, 1]), (19, -20, -35)))
    volume = Scene(result.space, anatomy=image).volume
    assert volume.background[:5].max() < volume.background[-5:].min()
    assert report.plot_map(result, background=image).axes
    far = nib.Nifti1Image(t1w, nib.affines.from_matvec(np.eye(3), (500, 0, 0)))
    with pytest.raises(gf.GlmfmriError, match="no values where the map is"):
        report.plot_map(result, background=far)


def captions(axes):
    return [text.get_text() for text in axes.texts if "=" in text.get_text()]


@given(st.integers(0, 1000), st.integers(1, 6))
def test_default_slices_cross_every_cluster_and_none_is_empty(seed, clusters):
    rng, values = np.random.default_rng(seed), np.full(SHAPE, np.nan)
    for x, y, z in rng.integers(0, SHAPE, (clusters, 3)):
        block = values[x : x + 2, y : y + 2, z : z + rng.integers(1, 6)]
        block[:] = rng.choice([-1, 1]) * rng.uniform(3, 9, block.shape)
    columns = np.arange(values.size).reshape(SHAPE)
    cuts = default_cuts(make_volume(Grid(SHAPE, AFFINE), columns, None, "T1w"), values, True)
    labels, count = ndimage.label(np.isfinite(values), np.ones((3, 3, 3)))
    crossed = [set(labels.take(index, axis).flat) - {0} for axis, index in cuts]
    assert all(crossed) and len(set.union(*crossed)) == count
    assert (2, np.nanargmax(np.abs(values)) % SHAPE[2]) in cuts


def test_views_and_cuts_choose_the_slices(result):
    through_peak = report.plot_map(result, views=["x", "y", "z"]).axes[0]
    assert captions(through_peak) == ["x = 4 mm", "y = −4 mm", "z = 12 mm"]
    chosen = report.plot_map(result, cuts={"x": -6.3, "z": [10, 0]}).axes[0]
    assert captions(chosen) == ["x = −6 mm", "z = 10 mm", "z = 0 mm"]


def test_colours_follow_the_map_and_range(result):
    slices, bar = report.plot_map(result, cuts=[12], cmap="viridis", vmin=4, vmax=6).axes
    pixels = slices.images[0].get_array()
    assert np.allclose(pixels[4, 7], colormaps["viridis"](0.5))
    assert np.allclose(pixels[5, 8], colormaps["viridis"](1.0))
    assert np.count_nonzero(pixels[..., 3]) == 6 and bar.get_xlim() == (4, 6)


def test_outlines_surround_what_survives_and_the_regions(result):
    region = np.zeros(SHAPE, "u1")
    region[1:5, 2, 21] = 1
    axes = report.plot_map(
        result, cuts=[12], faint=True, outlines=nib.Nifti1Image(region, AFFINE)
    ).axes[0]
    image = axes.images[0]
    opacity, corner = image.get_array()[..., 3], image.get_extent()[::2]
    assert np.count_nonzero(opacity == 1) == 6 and 0 < opacity.min() < 0.5
    boxes = [(np.concatenate(each.get_segments()) - corner) / 2 for each in axes.collections]
    assert np.allclose([[*box.min(0), *box.max(0)] for box in boxes], [[1, 2, 5, 3], [7, 4, 9, 7]])


def test_a_map_stays_within_the_axes_it_is_given(result):
    figure = Figure()
    _, right = figure.subplots(1, 2)
    assert report.plot_map(result, axes=right) is figure
    figure.draw_without_rendering()
    assert right.child_axes and all(each.bbox.x0 >= right.bbox.x0 for each in right.child_axes)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"views": "lateral"}, "no view 'lateral'"),
        ({"cuts": [400]}, "from -30 to 28 mm"),
        ({"views": ["x", "z"], "cuts": [0, 0]}, "for each view"),
        ({"cuts": ["high"]}, "cuts cannot be"),
        ({"cuts": {"z": "high"}}, "positions in mm"),
        ({"cuts": 500}, "1 to 24 slices"),
        ({"cmap": "virdis"}, "viridis"),
        ({"vmin": 5, "vmax": 2}, "vmin below vmax"),
        ({"stat": "effect"}, "has one effect"),
        ({"axes": [1, 2]}, "Give Axes"),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(result, options, words):
    with pytest.raises(gf.GlmfmriError, match=words):
        report.plot_map(result, **options)


def test_a_name_that_no_font_has_is_given_in_the_caption(monkeypatch):
    monkeypatch.setattr(fonts, "_family_with", lambda letter: None)
    plot = Plot("design", "", lambda: report.plot_design(pd.DataFrame({"面孔": [0.0, 1.0]})))
    html = render(Page("", [Chapter("", "", [Section("", lambda: [plot])], "")])).html
    assert "No installed font could draw these labels: 面孔" in html


@pytest.mark.filterwarnings("error")
def test_a_letter_is_borrowed_from_a_font_that_has_it(monkeypatch):
    from matplotlib import font_manager

    # matplotlib brings STIX, which has script letters that its usual font lacks.
    monkeypatch.setattr(fonts, "_installed", lambda: [font_manager.findfont("STIXGeneral")])
    figure = report.plot_design(pd.DataFrame({"𝒜": [0.0, 1.0]}))
    figure.draw_without_rendering()  # a box would come with a warning
    assert figure.axes[0].get_xticklabels()[0].get_fontfamily()[-1] == "STIXGeneral"


@pytest.mark.parametrize("extent", [(1, 5, 1, 4), (5, 1, 1, 4), (-2, 6, 1, 7)])
def test_a_raster_is_drawn_as_matplotlib_would_draw_its_layers(extent, rng):
    grey, colours = rng.integers(0, 256, (6, 8), "u1"), rng.random((3, 4, 4))
    ours, theirs = (Figure((1.2, 1.2), 100).add_axes((0, 0, 1, 1)) for _ in range(2))
    Raster(ours, extent, (grey, SHARP), (colours, SHARP))
    look = {"origin": "lower", "extent": extent, "interpolation": "nearest"}
    theirs.imshow(grey, "gray", vmin=0, vmax=255, **look), theirs.imshow(colours, **look)
    pictures = []
    for axes in ours, theirs:
        without_axes(axes, 6, 6)
        pictures.append(np.asarray(Image.open(io.BytesIO(to_png(axes.figure))), float))
    assert np.abs(pictures[0] - pictures[1]).max() <= 3
