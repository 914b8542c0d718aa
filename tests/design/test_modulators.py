import numpy as np
import pandas as pd
import pytest

from glmfmri.errors import InputError

ONSETS = [10, 21, 130]


@pytest.fixture
def trials(design):
    """The response to each of three events, (frames, 3)."""
    return design([(onset, 2, k) for k, onset in enumerate(ONSETS)]).frame.to_numpy()[:, :3]


def table(**columns):
    return pd.DataFrame({"onset": ONSETS, "duration": 2, "trial_type": "go", **columns})


@pytest.mark.parametrize(
    ("values", "centred"), [([1, 3, 2], [-1, 1, 0]), ([1, np.nan, 2], [-0.5, 0, 0.5])]
)
@pytest.mark.parametrize(("column", "asked"), [("rt", "rt"), ("rt", "go:rt"), ("modulation", ())])
def test_main_effect_plus_centred_modulator(design, trials, values, centred, column, asked):
    built = design(table(**{column: values}), modulators=asked)
    np.testing.assert_allclose(built.frame["go"], trials.sum(axis=1), atol=1e-14)
    np.testing.assert_allclose(built.frame[f"go:{column}"], trials @ centred, atol=1e-14)
    notices = " ".join(built.notices)
    assert ("missing for 1 of 3 events" in notices) == np.isnan(values).any()
    assert ("amplitude_column" in notices) == (column == "modulation")


def test_centring_is_within_condition_and_run(design, trials):
    rows = [(onset, 2, "go", rt) for onset, rt in zip(ONSETS, [1, 3, 2], strict=True)]
    rows += [(60, 2, "stop", 50), (90, 2, "stop", 70), (900, 2, "go", 1000)]
    built = design(rows, modulators="rt")
    assert built.task_columns == ("go", "go:rt", "stop", "stop:rt")
    np.testing.assert_allclose(built.frame["go:rt"], trials @ [-1, 1, 0], atol=1e-14)


def test_amplitudes_scale_the_main_effect_uncentred(design, trials):
    built = design(table(modulation=[1, -3, 2]), amplitude_column="modulation")
    assert (built.task_columns, built.notices) == (("go",), ())
    np.testing.assert_allclose(built.frame["go"], trials @ [1, -3, 2], atol=1e-14)
    assert design([(10, 2, "a", 1), (0, 0, "b", 0)], amplitude_column="rt").absent == ("b",)


def test_a_column_of_amplitudes_is_never_passed_over_in_silence(design):
    assert design(table(modulation=1.0)).notices == ()
    for unused in (table(modulation=-1), table(Weight=[1, 2, 3])):
        assert "is not used" in design(unused).notices[0]
    assert "is not used" in design(table(modulation=[1, 2, 3]), modulators="onset").notices[0]


@pytest.mark.parametrize("values", [0.1, "n/a"])
def test_a_modulator_with_nothing_to_estimate_is_absent(design, values):
    built = design(table(rt=values), modulators="rt")
    assert (built.task_columns, built.absent) == (("go",), ("go:rt",))


def test_names_may_hold_colons(design):
    built = design(table(trial_type="cue: left", **{"a:b": [1, 2, 4]}), modulators="cue: left:a:b")
    assert built.task_columns == ("cue: left", "cue: left:a:b")


def test_mistakes_are_named(design):
    with pytest.raises(InputError, match="Did you mean 'gain'"):
        design(table(gain=[1, 2, 3]), modulators="go:gian")
    with pytest.raises(InputError, match="row 1: 'gain' is 'high'"):
        design(table(gain=[1, "high", 3]), modulators="gain")
    assert "Did you mean 'go'" in design(table(gain=[1, 2, 3]), modulators="goo:gain").notices[0]


@pytest.mark.parametrize("censor", [None, np.arange(6, 10)])
def test_orthogonalisation_is_serial_over_kept_volumes_and_only_when_asked(design, censor):
    events = table(x=[1, 3, 2], y=[1, 4, 0])
    plain = design(events, censor=censor, modulators=["x", "y"])
    built = design(events, censor=censor, modulators=["x", "y"], orthogonalize=True)
    before, after = (d.frame.to_numpy()[d.kept, :3] for d in (plain, built))
    assert abs(before[:, 1] @ before[:, 2]) > 0.1
    q, r = np.linalg.qr(before)
    np.testing.assert_allclose(after, q * np.diag(r), atol=1e-12)


def test_a_dependent_modulator_is_orthogonalised_to_zero_not_to_noise(design):
    events = table(x=[1, 3, 2], y=[0.1, 0.3, 0.2])
    built = design(events, modulators=["x", "y"], orthogonalize=True)
    assert not built.frame["go:y"].any()
    assert "not estimable: 'go:y'" in built.notices[0]


def test_derivatives_are_orthogonal_to_their_canonical_column_over_kept_volumes(design):
    events, censor = table(x=[1, 3, 2]), [6, 7, 66]
    built = design(events, censor=censor, modulators="x", hrf="spm+derivative+dispersion")
    assert built.terms["go:x"] == ("go:x", "go:x_derivative", "go:x_dispersion")
    for term, names in built.terms.items():
        block = built.frame.loc[built.kept, list(names)].to_numpy()
        np.testing.assert_allclose(np.triu(block.T @ block, 1), 0, atol=1e-13)
        np.testing.assert_array_equal(built.frame[term], design(events, modulators="x").frame[term])
