import base64
import zlib

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

import glmfmri as gf
from glmfmri import report
from glmfmri.group.chapter import remarks
from glmfmri.io.grayordinates import Structure
from glmfmri.io.grid import Grid
from glmfmri.io.meshes import Mesh, read_mesh
from glmfmri.report import template
from glmfmri.report.colours import NEGATIVE, POSITIVE, Overlay
from glmfmri.report.style import literal
from glmfmri.report.surfaces import surface_views
from glmfmri.report.viewer import pack_map
from glmfmri.report.volumes import make_volume

pytestmark = pytest.mark.pictures

MNI = Grid((25, 29, 25), nib.affines.from_matvec(8 * np.eye(3), (-96, -132, -78)), sform_code=4)
BRAIN = template.mni152_on(MNI) > 0


def numbered(mask):
    return np.where(mask, np.cumsum(mask).reshape(mask.shape) - 1, -1)


def red_marks(figure, axes):
    """For each red pixel within the axes, the letter or caption that is nearest across the page."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    rgb = np.asarray(canvas.buffer_rgba())[::-1, :, :3].astype(int)
    y, x = np.nonzero(rgb[..., 0] > rgb[..., 2] + 40)
    x = x[(y > axes.bbox.y0) & (y < axes.bbox.y1)]
    letters = [text for text in axes.texts if len(text.get_text()) == 1]
    at = np.array([axes.transData.transform(text.get_position())[0] for text in letters])
    return {letters[k].get_text() for k in np.abs(x[:, None] - at).argmin(axis=1)}


@pytest.mark.parametrize("codes", ["RAS", "LAS", "PIL"])
def test_the_right_front_is_drawn_at_the_right_front(codes):
    mm = nib.affines.apply_affine(MNI.affine, np.moveaxis(np.indices(MNI.shape), 0, -1))
    blob = np.linalg.norm(mm - (40, 30, 10), axis=-1) < 12
    image = MNI.image(np.where(BRAIN, blob, np.nan).astype("f4"))
    turn = nib.orientations.ornt_transform(*map(nib.orientations.axcodes2ornt, ("RAS", codes)))
    figure = report.plot_map(image.as_reoriented(turn))
    glass, slices, _ = figure.axes
    assert red_marks(figure, glass) == {"R", "A"}
    assert red_marks(figure, slices) == {"R"}
    assert "z = 10 mm" in [text.get_text() for text in slices.texts]


@pytest.mark.parametrize("axis", range(3))
def test_glass_outlines_fit_the_template(axis):
    mm = np.delete(nib.affines.apply_affine(MNI.affine, np.argwhere(BRAIN)), axis, 1)
    drawn = np.concatenate([curve.vertices for curve, *_ in template.glass_outline(axis)])
    for end in (np.min, np.max):
        assert np.abs(end(drawn, axis=0) - end(mm, axis=0)).max() < 12


@pytest.mark.parametrize(
    ("shift", "code", "name", "kind"),
    [
        (0, 1, None, "template"),
        (0, 4, "T1w", "mean"),
        (40, 1, None, "mean"),
        (80, 4, None, "mean"),
        (0, 1, "MNI152NLin6Asym", "template"),
    ],
)
def test_only_template_space_gets_the_template(shift, code, name, kind):
    grid = Grid(MNI.shape, nib.affines.from_matvec(np.eye(3), (0, shift, 0)) @ MNI.affine, code)
    assert make_volume(grid, numbered(BRAIN), np.ones(BRAIN.sum()), name).kind == kind


def test_a_left_lateral_view_shows_the_outside_with_the_front_on_the_left():
    mesh = template.fsaverage5()[0]
    points, every = read_mesh(mesh)[0], np.arange(template.FSAVERAGE5_VERTICES)
    part = Structure("CortexLeft", every, every, len(every))
    lateral, medial, below = surface_views(part, Mesh.of(part, mesh))
    seen = [points[view.columns[view.columns >= 0]] for view in (lateral, medial)]
    assert seen[0][:, 0].mean() < seen[1][:, 0].mean() - 20
    assert points[below.columns[below.columns >= 0], 2].mean() < points[:, 2].mean() - 10
    rows, columns = np.nonzero(lateral.columns >= 0)
    assert np.corrcoef(columns, seen[0][:, 1])[0, 1] < -0.99
    assert np.corrcoef(rows, seen[0][:, 2])[0, 1] < -0.99


@given(st.floats(-4, 6), st.integers(0, 100))
def test_the_viewer_gets_every_value_to_its_last_digit(power, seed):
    rng = np.random.default_rng(seed)
    mask = rng.random((4, 5, 3)) < 0.7
    values = rng.normal(size=mask.sum()) * 10**power
    volume = make_volume(Grid(mask.shape, np.eye(4)), numbered(mask), space_name="T1w")
    packed = pack_map(volume, Overlay(values, "effect", values > 0))
    state, planes = (
        np.frombuffer(zlib.decompress(base64.b64decode(packed[key])), np.uint8)
        for key in ("state", "values")
    )
    steps = planes.reshape(2, -1).T.copy().view("<i2")[:, 0]
    assert np.abs(steps - values * 10.0 ** packed["digits"]).max() < 0.501
    assert np.abs(steps).max() >= 100
    assert np.array_equal(state[state > 0] == 2, values > 0)


@pytest.mark.parametrize("ramp", [POSITIVE, NEGATIVE])
def test_ramps_darken_steadily(ramp):
    assert (np.diff(ramp[:, :3] ** 2.2 @ (0.2126, 0.7152, 0.0722)) <= 0).all()


@given(st.text(r"$\{}_^a ", max_size=40))
def test_no_name_is_read_as_mathematics(name):
    text = Text(text=literal(name, 100))
    assert text._preprocess_math(text.get_text()) == (name, False) or name == " "


def test_python_draws_the_figures_of_the_page(fitted, odd_names):
    figures = gf.report_figures(fitted)
    assert {"Timing/timing", "Run 2/design", "Run 1/quality", "Run 1/coverage"} <= set(figures)
    result = gf.threshold(gf.load_contrast(fitted, odd_names[0]))
    drawn = figures[f"Contrast: {odd_names[0]}/map"], report.plot_map(result)
    assert drawn[0]._repr_png_() == drawn[1]._repr_png_()
    assert base64.b64encode(drawn[0]._repr_png_()).decode() in (fitted / "report.html").read_text()


def test_plain_columns_are_plotted_in_order(rng):
    events = pd.DataFrame({"onset": [10, 60], "duration": 10, "trial_type": "a"})
    fit = gf.fit_glm(gf.Run(rng.normal(size=(50, 7)), events, tr=2), noise="ols")
    figure = report.plot_map(fit.contrast("a"))
    assert np.array_equal(figure.axes[0].lines[0].get_ydata(), fit.contrast("a").z)


def test_ordinary_subjects_are_seldom_flagged(rng):
    def flagged():
        table = {"correlation": np.tanh(rng.normal(0.4, 0.1, 20)), "coverage": 1.0}
        return any(remarks(pd.DataFrame(table | {"scale": rng.lognormal(0, 0.2, 20)})))

    assert np.mean([flagged() for _ in range(100)]) <= 0.1


def test_what_survives_is_opaque_even_at_zero():
    latency, responds = np.array([0, 0.1, -2, 1]), np.array([True, True, True, False])
    assert Overlay(latency, "Latency (s)", responds).colours()[:-1, 3].tolist() == [1, 1, 1, 0]
