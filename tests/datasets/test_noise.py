import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.linalg import toeplitz

from glmfmri.datasets.noise import DEFAULTS, noise_autocorrelation, simulate_noise
from glmfmri.errors import OptionError


class UnitVectors:
    """Stands in for a generator, so that the "series" are the columns of the linear map itself."""

    def standard_normal(self, shape):
        self.width = shape[1]
        return np.eye(*shape)


@given(st.sampled_from(list(DEFAULTS)), st.integers(1, 40), st.floats(0.4, 4))
def test_covariance_is_exactly_the_stated_one(kind, n_volumes, tr):
    source = UnitVectors()
    simulate_noise(kind, n_volumes, 2, tr, source)
    mapped = simulate_noise(kind, n_volumes, 2 * source.width, tr, source)
    even, odd = mapped[:, ::2], mapped[:, 1::2]
    expected = toeplitz(noise_autocorrelation(kind, n_volumes, tr))
    np.testing.assert_allclose(even @ even.T, expected, atol=1e-10)
    np.testing.assert_allclose(odd @ odd.T, expected, atol=1e-10)
    np.testing.assert_allclose(even @ odd.T, 0, atol=1e-10)


def test_a_narrow_peak_in_a_short_run_keeps_its_covariance(rng):
    settings = {"width": 0.002, "peak": 0.9}
    noise = simulate_noise("respiratory", 12, 6001, 0.72, rng, **settings)
    expected = toeplitz(noise_autocorrelation("respiratory", 12, 0.72, **settings))
    np.testing.assert_allclose(np.cov(noise), expected, atol=0.07)


@given(st.floats(-0.9, 0.9), st.floats(-0.9, 0.9))
def test_arma_matches_its_impulse_response(rho, theta):
    weights = np.concatenate([[1], (rho + theta) * rho ** np.arange(400)])
    covariance = np.correlate(weights, weights, "full")[400:410]
    found = noise_autocorrelation("arma11", 10, 2, rho=rho, theta=theta)
    np.testing.assert_allclose(found, covariance / covariance[0], atol=1e-12)


def test_pink_noise_matches_the_integral_of_its_spectrum():
    def spectrum(f):
        return 1 + 0.1 / np.hypot(f, 0.001)

    lags = [0, 1, 5, 40]
    covariance = [quad(spectrum, 0, 0.25, weight="cos", wvar=2 * np.pi * 2 * k)[0] for k in lags]
    found = noise_autocorrelation("1/f", 41, 2)[lags]
    np.testing.assert_allclose(found, np.divide(covariance, covariance[0]), atol=1e-6)


@pytest.mark.parametrize(("tr", "seen_at"), [(0.72, 0.3), (2.5, 0.1)])
def test_breathing_is_aliased_by_the_tr(tr, seen_at):
    acf = noise_autocorrelation("respiratory", 500, tr, white=1)
    peak = np.fft.rfftfreq(500, tr)[np.fft.rfft(acf).real.argmax()]
    assert peak == pytest.approx(seen_at, abs=0.005)


def test_defaults_describe_one_process_at_every_tr():
    fast = noise_autocorrelation("ar1+white", 30, 1)
    np.testing.assert_allclose(fast[::3], noise_autocorrelation("ar1+white", 10, 3))


@pytest.mark.parametrize(
    ("kind", "parameters", "message"),
    [
        ("AR1", {}, "Did you mean 'ar1'"),
        ("ar1", {"theta": 0.1}, "no parameter 'theta'"),
        ("ar1", {"rho": 1.0}, "rho = 1.0"),
        ("ar1", {"rho": 0.3, "tau": 2}, "Give one"),
    ],
)
def test_bad_settings_are_named(kind, parameters, message):
    with pytest.raises(OptionError, match=message):
        noise_autocorrelation(kind, 10, 2, **parameters)
