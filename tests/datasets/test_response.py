import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import gamma

from glmfmri.datasets.response import event_responses

TIMES = np.arange(0, 120, 0.73)


def area(seconds):
    seconds = np.clip(seconds, 0, 32)
    return gamma.cdf(seconds, 6) - gamma.cdf(seconds, 16) / 6


@given(st.floats(-20, 100), st.floats(0.01, 60))
def test_a_boxcar_matches_the_closed_form(onset, duration):
    found = event_responses(np.array([onset]), np.array([duration]), TIMES)[:, 0]
    expected = (area(TIMES - onset) - area(TIMES - onset - duration)) / area(32)
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_an_impulse_counts_as_one_second():
    impulse, brief = event_responses(np.array([3.0, 2.995]), np.array([0, 0.01]), TIMES).T
    np.testing.assert_allclose(impulse, 100 * brief, atol=1e-5)
