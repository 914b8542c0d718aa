import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from glmfmri.glm.distributions import f_to_p_and_z, t_to_p_and_z


def log_tail(distribution, value):
    """By quadrature of the density relative to its value at the cut, which cannot underflow."""
    at_cut = distribution.logpdf(value)
    area = integrate.quad(
        lambda u: np.exp(distribution.logpdf(value * np.exp(u)) - at_cut + u),
        0, 20, points=[1e-4, 1e-3, 1e-2, 0.1, 1], limit=200,
    )[0]  # fmt: skip
    return at_cut + np.log(value * area)


@pytest.mark.parametrize(("t", "dof"), [(3, 10), (30, 300), (60, 3000), (500, 300), (1e9, 50)])
def test_z_of_t_is_accurate_where_p_underflows(t, dof):
    _, z = t_to_p_and_z(np.array([t, -t], dtype=float), dof)
    expected = -special.ndtri_exp(log_tail(stats.t(dof), t))
    np.testing.assert_allclose(z, [expected, -expected], rtol=1e-7)


@pytest.mark.parametrize(("f", "rows", "dof"), [(4, 2, 30), (900, 8, 2000), (1e7, 3, 200)])
def test_z_of_f_is_accurate_where_p_underflows(f, rows, dof):
    _, z = f_to_p_and_z(np.array([f], dtype=float), rows, dof)
    assert z[0] == pytest.approx(-special.ndtri_exp(log_tail(stats.f(rows, dof), f)), rel=1e-7)


@given(st.floats(1, 1e5), st.integers(1, 50))
def test_z_is_finite_and_rises_with_the_statistic(dof, rows):
    values = np.concatenate([[0], np.geomspace(1e-3, 1e12, 300)])
    for p, z in (t_to_p_and_z(values, dof), f_to_p_and_z(values, rows, dof)):
        assert np.all(np.isfinite(z)) and np.all(np.diff(z) > 0) and np.all(np.diff(p) <= 0)


def test_p_is_one_sided():
    t = np.array([-2.0, 0.0, 2.0, np.nan])
    np.testing.assert_allclose(t_to_p_and_z(t, 12)[0], stats.t.sf(t, 12))


@given(st.floats(1, 1e13) | st.sampled_from([99.9, 100, 280, np.inf]))
def test_p_and_z_of_t_are_scipys_to_ten_digits(dof):
    t = np.r_[np.linspace(-7, 7, 141), np.nextafter(5, 0), np.nan]
    p, z = t_to_p_and_z(t, dof)
    np.testing.assert_allclose(p, stats.t.sf(t, dof), rtol=1e-10)
    expected = np.sign(t) * stats.norm.isf(stats.t.sf(np.abs(t), dof))
    np.testing.assert_allclose(z, expected, rtol=1e-10, atol=1e-12)
