import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from glmfmri.errors import OptionError
from glmfmri.glm.distributions import f_to_p_and_z, t_to_p_and_z
from glmfmri.inference.cutoffs import cutoff, evidence
from glmfmri.inference.deviates import deviates
from glmfmri.inference.options import InferenceOptions


@given(
    st.integers(0, 999),
    st.integers(1, 400),
    st.sampled_from(["two", "positive", "negative"]),
    st.sampled_from([0.01, 0.05, 0.3]),
)
def test_cutoffs_pass_what_adjusted_p_values_pass(seed, size, sided, alpha):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=size) * rng.choice([1, 3], size)
    p = {"two": 2 * stats.norm.sf(abs(z)), "positive": stats.norm.sf(z)}.get(
        sided, stats.norm.cdf(z)
    )
    adjusted = {"fdr": stats.false_discovery_control(p), "bonferroni": p * size, "uncorrected": p}
    with_untested = np.append(z, np.full(500, np.nan))
    for method, expected in adjusted.items():
        passing = evidence(z, sided) >= cutoff(with_untested, method, alpha, sided)
        assert np.array_equal(passing, expected <= alpha)


@pytest.mark.parametrize("rows", [1, 2, 6, 20])
def test_tabled_deviates_match_exact_ones(rows, rng):
    dof = np.exp(rng.uniform(0, 8, 5000))
    f = rng.f(rows, dof) * rng.choice([1, 3, 10], 5000)
    partial = np.sqrt(rows * f / (rows * f + dof))
    exact = f_to_p_and_z(f, rows, dof)[1]
    found, usual = deviates(partial, dof, rows, signed=False), (exact > 0) & (exact < 10)
    assert np.abs(found - exact)[usual].max() < 0.002
    assert (found <= np.sqrt(dof * np.log1p(rows * f / dof)) + 0.002)[
        usual
    ].all()  # screening relies on it
    if rows == 1:
        exact = t_to_p_and_z(-np.sqrt(f), dof)[1]
        assert np.abs(deviates(-partial, dof, 1, signed=True) - exact)[exact > -10].max() < 0.002


@pytest.mark.parametrize("rows", [1, 2, 6, 20])
@pytest.mark.parametrize("dof", [3.0, 200.0])
def test_the_z_of_a_small_f_is_true_down_to_minus_five_and_stays_there(rows, dof):
    f = np.r_[0, np.geomspace(1e-30, 1, 3000)]
    z = deviates(np.sqrt(rows * f / (rows * f + dof)), dof, rows, signed=False)
    exact = np.maximum(stats.norm.ppf(stats.f.cdf(f, rows, dof)), -5)
    np.testing.assert_allclose(z, exact, atol=0.05)
    assert (np.diff(z) >= 0).all()


def test_deviates_keep_rising_beyond_the_table():
    z = deviates(np.linspace(0, 1, 2000), 500.0, 1, signed=True)
    assert np.isfinite(z).all()
    assert (np.diff(z) > 0).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tfce": True}, "--permutations"),
        ({"fwe": "cluster"}, "--permutations"),
        ({"permutations": 100, "threshold": "bonferroni"}, "cannot also"),
        ({"permutations": True}, "not True"),
        ({"permutations": 10**7}, "1000000"),
        ({"alpha": 5}, "alpha"),
        ({"cluster_threshold": 3.1}, "cluster_threshold"),
    ],
)
def test_options_that_make_no_sense_are_refused(settings, message):
    with pytest.raises(OptionError, match=message):
        InferenceOptions(**settings)


def test_defaults_follow_the_method():
    assert InferenceOptions().level == 0.05
    assert InferenceOptions(threshold="Uncorrected").level == 0.001
    assert InferenceOptions(permutations=9, tfce=True).familywise == "tfce"
    assert InferenceOptions(permutations=9, fwe="tfce").needs_tfce
