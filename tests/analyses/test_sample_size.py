"""Sample sizes, against statsmodels' power solvers."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.power import NormalIndPower, TTestIndPower, TTestPower

import glmfmri as gf
from glmfmri.errors import GlmfmriError, GlmfmriWarning

PILOT = np.random.default_rng(0).normal(1, 1, 20)


@pytest.mark.parametrize("effect", [0.1, 0.5, 0.8])
@pytest.mark.parametrize(("sided", "alpha"), [("two", 0.05), ("positive", 0.001)])
def test_sizes_are_those_of_statsmodels(effect, sided, alpha):
    given = {"power": 0.9, "alpha": alpha}
    theirs = given | {"alternative": "two-sided" if sided == "two" else "larger"}
    expected = {
        "mean": TTestPower().solve_power(effect, **theirs),
        "groups": TTestIndPower().solve_power(effect, **theirs),
        "correlation": NormalIndPower().solve_power(np.arctanh(effect), ratio=0, **theirs) + 3,
    }
    for test, count in expected.items():
        plan = gf.sample_size(effect, test=test, sided=sided, **given)
        assert plan.per_group == math.ceil(count)
        assert int(plan) == plan.per_group * (2 if test == "groups" else 1)
        assert plan.curve.query("power >= 0.9")["subjects"].min() == int(plan)


def test_a_pilot_has_an_interval_and_a_warning():
    with pytest.warns(GlmfmriWarning, match="chosen without the pilot's data"):
        plan = gf.sample_size(-PILOT)
    d = PILOT.mean() / PILOT.std(ddof=1)
    assert plan.effect == pytest.approx(-d) and int(plan) == int(gf.sample_size(d))
    ends = np.array(plan.effect_interval)
    assert stats.nct.sf(-d * 20**0.5, 19, ends * 20**0.5) == pytest.approx([0.025, 0.975])
    assert plan.subjects_interval == tuple(int(gf.sample_size(end)) for end in ends)
    assert plan.curve.eval("power_low < power <= power_high").all() and plan.plot().axes
    assert gf.sample_size(PILOT - 0.7).subjects_interval[1] == math.inf


def test_region_values_are_joined_by_name():
    who, age = [f"sub-{k:02}" for k in range(20)], np.arange(20.0) + 20
    values = pd.DataFrame({"participant_id": who, "region": "ffa", "effect": PILOT})
    table = pd.DataFrame({"participant_id": who, "age": age, "group": [*"ab"] * 10})[::-1]
    groups = gf.sample_size(values, table, "group")
    t = stats.ttest_ind(PILOT[1::2], PILOT[::2]).statistic
    assert (groups.test, groups.effect) == ("groups", pytest.approx(t / 5**0.5))
    assert gf.sample_size(values, table, "age").effect == pytest.approx(
        np.corrcoef(age, PILOT)[0, 1]
    )
    with pytest.raises(GlmfmriError, match="one region"):
        gf.sample_size(pd.concat([values, values.assign(region="ppa")]))


@pytest.mark.parametrize(
    ("effect", "options"),
    [
        (0, {}),
        (math.nan, {}),
        (0.5, {"power": 80}),
        (0.5, {"sided": "negative"}),
        (0.5, {"test": "anova"}),
        (1.2, {"test": "correlation"}),
        ([1, 1, 1, 1], {}),
        (PILOT, {"test": "groups"}),
        ([PILOT, PILOT], {}),
        ([PILOT, PILOT[1:]], {"test": "correlation"}),
    ],
)
def test_impossible_plans_are_refused(effect, options):
    with pytest.raises(GlmfmriError):
        gf.sample_size(effect, **options)
