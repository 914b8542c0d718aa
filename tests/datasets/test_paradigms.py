import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glmfmri.datasets import paradigms
from glmfmri.errors import OptionError


@given(st.integers(0, 999), st.floats(0, 10), st.sampled_from(["random", "fixed", "blocked"]))
def test_trials_are_balanced_spaced_as_asked_and_inside_the_run(seed, duration, order):
    rng = np.random.default_rng(seed)
    events = paradigms.trial_events(
        ["a", "b", "c"], 300, rng, duration=duration, interval=(2, 6), order=order
    )
    rests = np.diff(events.onset) - duration
    assert rests.min() > 1.998 and rests.max() < 6.002
    assert events.onset.iloc[-1] + duration < 290.001
    assert events.trial_type.value_counts().tolist() == [len(events) // 3] * 3


def test_orders(rng):
    def sequence(order):
        return "".join(paradigms.trial_events(["a", "b"], 600, rng, order=order).trial_type)

    assert set(sequence("fixed").split("ab")) == {""}
    blocked = sequence("blocked")
    assert blocked.count("ab") + blocked.count("ba") == 1
    assert len({sequence("random") for _ in range(5)}) == 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"duration": 100}, "cannot hold"),
        ({"interval": (9, 3)}, "shorter interval first"),
        ({"order": "randm"}, "Did you mean 'random'"),
    ],
)
def test_impossible_designs_are_refused(rng, settings, message):
    with pytest.raises(OptionError, match=message):
        paradigms.trial_events(["a", "b"], 120, rng, **settings)


def test_motion_is_small_but_for_its_jerks(rng):
    displacement = paradigms.framewise_displacement(
        paradigms.simulate_motion(300, rng, jerks=[50, 200])
    )
    assert 0.05 < np.nanmedian(displacement) < 0.2
    assert np.flatnonzero(displacement > 0.5).tolist() == [50, 200]


def test_expansion_has_24_independent_columns(rng):
    expanded = paradigms.expand_motion(paradigms.simulate_motion(100, rng))
    assert np.linalg.matrix_rank(expanded / expanded.std()) == expanded.shape[1] == 24


def test_expansion_and_displacement_reproduce_fmriprep(real_data):
    real = pd.read_csv(next((real_data / "confounds/v23.0.2").glob("*.tsv")), sep="\t")
    expanded = paradigms.expand_motion(real[list(paradigms.MOTION_COLUMNS)], first_row=np.nan)
    np.testing.assert_allclose(expanded, real[expanded.columns], atol=1e-7)
    displacement = paradigms.framewise_displacement(real)
    np.testing.assert_allclose(displacement, real.framewise_displacement, atol=1e-5)
