"""Results in a notebook."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import glmfmri as gf
from glmfmri import report

NAME = "<i>a</i>"


@pytest.fixture(scope="module")
def results():
    rng = np.random.default_rng(0)
    events = pd.DataFrame({"onset": np.arange(8, 160, 20), "duration": 6})
    events["trial_type"] = [NAME, "b"] * 4
    design = gf.design_matrix(events, 2.0 * np.arange(90))
    signal = 100 + 3 * np.outer(design.frame[NAME], np.arange(20) < 8)
    runs = [gf.Run(signal + rng.normal(size=signal.shape), events, tr=2) for _ in range(3)]
    fit, patterns = gf.fit_glm(runs, noise="ols"), gf.fit_trials(runs, method="lsa")
    contrast = fit.contrast({NAME: 1})
    decoded = gf.decode(patterns, model="ridge", permutations=20)
    return design, fit, contrast, gf.threshold(contrast), patterns, decoded


def test_each_result_describes_and_draws_itself(results):
    for result in results:
        shown = result._repr_html_()
        assert "&lt;i&gt;a&lt;/i&gt;" in shown and "<i>" not in shown
        assert len(shown) < 5000
        assert isinstance(result.plot(), Figure)


def test_plots_of_results_show_their_numbers(results):
    _, fit, *_, decoded = results
    curve = report.plot_timing(fit).axes[0].lines[len(fit.runs)]
    assert np.array_equal(curve.get_ydata(), fit.checks.timing.r_squared)
    folds = report.plot_folds(decoded).axes[0].lines[0]
    assert np.array_equal(folds.get_ydata(), decoded.folds["balanced_accuracy"])
    assert report.plot_null(decoded).axes[0].lines[0].get_xdata()[0] == decoded.statistic


@pytest.mark.parametrize(
    "name",
    ["map", "design", "timing", "trials", "agreement", "confusion", "folds", "null", "regions"],
)
def test_a_wrong_kind_of_object_is_refused(name):
    with pytest.raises(gf.GlmfmriError):
        getattr(report, f"plot_{name}")(object())
