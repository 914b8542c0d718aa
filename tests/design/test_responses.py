import json
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.stats import gamma

from glmfmri.design import DesignOptions, convolve_events, custom_response, get_response
from glmfmri.errors import DesignError, OptionError

LAGS = np.arange(0, 32, 0.01)


def spm_formula(t):
    return gamma.pdf(t, 6) - gamma.pdf(t, 16) / 6


def peaked(t, power, scale):
    return (t / (power * scale)) ** power * np.exp(power - t / scale)


FORMULAS = {
    "spm": spm_formula,
    "fsl-double-gamma": spm_formula,
    "glover": lambda t: gamma.pdf(t, 6 / 0.9, scale=0.9) - 0.48 * gamma.pdf(t, 12 / 0.9, scale=0.9),
    "glover-classic": lambda t: peaked(t, 6, 0.9) - 0.35 * peaked(t, 12, 0.9),
    "fsl": lambda t: gamma.pdf(t, 4, scale=1.5),
    "afni-gam": lambda t: peaked(t, 8.6, 0.547),
    "afni-block": lambda t: peaked(t, 4, 1),
    "gamma(7, 0.8)": lambda t: gamma.pdf(t, 7, scale=0.8),
    "Gamma (scale = 0.8, shape=7)": lambda t: gamma.pdf(t, 7, scale=0.8),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_named_response_is_its_formula_with_unit_area(name):
    response = get_response(name)
    area = quad(FORMULAS[name], *response.support)[0]
    np.testing.assert_allclose(response.curves(LAGS)[:, 0], FORMULAS[name](LAGS) / area, atol=1e-7)
    plateau = convolve_events([0], [300], [200.0], response.kernels[""])
    assert plateau == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize(
    "hrf", ["spm+derivative+dispersion", "afni-gam", "fir(6, 1.5)", "gaussian(9, 3)", spm_formula]
)
def test_a_boxcar_gives_the_numerical_integral_of_the_impulse_response(hrf):
    onset, duration, times = -1.37, 4.21, np.array([0, 0.7, 3.1, 5.9, 14.2, 31.5, 33, 60])
    step = duration / 20_000
    stimulus = onset + step * (np.arange(20_000) + 0.5)
    response = get_response(hrf)
    summed = [response.curves(t - stimulus).sum(axis=0) * step for t in times]
    exact = [convolve_events([onset], [duration], times, k) for k in response.kernels.values()]
    # Curves with jumps have them 0.4 ms early for impulses.
    np.testing.assert_allclose(
        np.hstack(exact), summed, atol=1e-8 if response.has_canonical else 1e-3
    )


events = st.lists(st.tuples(st.floats(-50, 120), st.just(0.0) | st.floats(0, 60)), max_size=8)


@given(events, st.lists(st.floats(0.05, 9), min_size=1, max_size=30))
def test_convolution_equals_the_closed_form_at_irregular_times(events, gaps):
    def integral(t):
        t = np.minimum(t, 32)
        return gamma.cdf(t, 6) - gamma.cdf(t, 16) / 6

    times = np.cumsum(gaps)
    onsets, durations = np.reshape(events, (-1, 2)).T
    lags = times[:, None] - onsets
    boxcars = integral(lags) - integral(lags - durations)
    expected = np.where(durations > 0, boxcars, spm_formula(lags) * (lags <= 32)) / integral(32)
    kernel = get_response("spm").kernels[""]
    each = convolve_events(onsets, durations, times, kernel)
    np.testing.assert_allclose(each, expected, atol=1e-12)
    weights = np.column_stack([onsets, durations])
    summed = convolve_events(onsets, durations, times, kernel, weights)
    np.testing.assert_allclose(summed, expected @ weights, atol=1e-9)


def test_an_enormous_convolution_is_refused():
    kernel = get_response("spm").kernels[""]
    with pytest.raises(DesignError, match="limit"):
        convolve_events(np.zeros(5000), 5000, np.arange(5000), kernel)


def test_a_function_gives_the_same_design_as_the_named_response(design):
    own = design(hrf=lambda t: 7 * spm_formula(t))
    np.testing.assert_allclose(own.frame, design().frame, atol=1e-12)


def test_a_slow_function_needs_its_length():
    def slow(t):
        return gamma.pdf(t, 4, scale=8)

    with pytest.raises(OptionError, match="length=SECONDS"):
        DesignOptions(hrf=slow)
    curve = custom_response(slow, length=250).curves(np.array([40.0]))
    assert curve == pytest.approx(slow(40), rel=1e-6)


def test_options_with_a_function_can_be_recorded_copied_and_sent():
    options = DesignOptions(hrf=spm_formula)
    assert json.loads(options.model_dump_json())["hrf"] == "custom(spm_formula)"
    assert DesignOptions(**options.model_dump()) == options
    sent = pickle.loads(pickle.dumps(get_response("spm+dispersion")))
    np.testing.assert_array_equal(sent.curves(LAGS), get_response("spm+dispersion").curves(LAGS))


@pytest.mark.parametrize(
    ("hrf", "message"),
    [
        ("glovr", "Did you mean 'glover'"),
        ("spm+derivativ", "Did you mean 'derivative'"),
        ("fir+derivative", "no canonical"),
        ("fir(0, 1, 2)", "positive numbers"),
        ("fir(1 2)", "positive numbers"),
        ("fir(2, 20)", "longer than the length"),
        ("fir(20000, 2000)", "in seconds"),
        ("fir(20, 0.001)", "up to 1000 curves"),
        ("gamma(6, shape=5)", "positive numbers"),
        ("gamma(nan)", "positive numbers"),
        ("gamma(0.5, 1)", "shape must exceed 1"),
        ("glover(3)", "no parameters"),
        ("spm(ratio=0.5)", "no positive area"),
        ("spm(", "Write a response like"),
        (None, "or a function"),
        (math.exp, "array of seconds"),
        (lambda t: 1.0, "as many finite values"),
        (lambda t: -spm_formula(t), "positive area"),
    ],
)
def test_a_bad_response_is_explained(hrf, message):
    with pytest.raises(OptionError, match=message):
        DesignOptions(hrf=hrf)


@pytest.mark.parametrize("tr", [0.5, 3])
def test_an_impulse_has_unit_area_at_any_tr(design, tr):
    column = design([(1, 0, "a")], tr * np.arange(60)).frame["a"]
    assert column.loc[6.0] == pytest.approx(0.2105, abs=1e-4)
    assert column.sum() * tr == pytest.approx(1, abs=0.02)


def test_brief_events_scale_with_their_duration(design):
    peaks = [design([(1, d, "a")]).frame["a"].max() / d for d in (0.005, 0.03, 0.06)]
    assert peaks == pytest.approx([0.2105] * 3, abs=1e-4)


def test_fir_bins_are_in_seconds(design):
    built = design([(10, 0, "a")], 0.5 * np.arange(80), hrf="fir(6, 2)")
    assert built.terms == {"a": ("a_delay_0s", "a_delay_2s", "a_delay_4s")}
    for start, name in zip((10, 12, 14), built.terms["a"], strict=True):
        expected = (built.frame_times >= start) & (built.frame_times < start + 2)
        np.testing.assert_array_equal(built.frame[name], expected)


@pytest.mark.parametrize("tr", [0.7, 2.4, float(np.float32(0.7)), float(np.float32(2.4))])
def test_rounding_moves_no_impulse_to_another_bin(design, tr):
    volumes = np.arange(3, 480, 37)
    events = [(round(k * round(tr, 1), 1), 0, "a") for k in volumes]
    built = design(events, tr * np.arange(520), hrf="fir")
    assert len(built.terms["a"]) == math.ceil(24 / round(tr, 1))
    for delay, name in enumerate(built.terms["a"]):
        np.testing.assert_array_equal(np.flatnonzero(built.frame[name]), volumes + delay)


@pytest.mark.parametrize("hrf", ["fir(32, 1)", "gaussian(30, 2)"])
def test_a_flexible_basis_recovers_a_planted_response(design, rng, hrf):
    times, onsets = np.arange(600.0), np.sort(rng.choice(570, 80, replace=False))
    bold = spm_formula(times[:, None] - onsets).sum(axis=1) + 100
    built = design([(onset, 0, "a") for onset in onsets], times, hrf=hrf)
    betas = np.linalg.lstsq(built.frame, bold)[0][: len(built.task_columns)]
    lags = np.arange(30.0)
    np.testing.assert_allclose(built.response.curves(lags) @ betas, spm_formula(lags), atol=0.005)
