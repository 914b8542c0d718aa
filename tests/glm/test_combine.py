import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.errors import NotEstimableError
from tests.glm.helpers import TR, make_run, rejected


def fit_ols(runs):
    return gf.fit_glm(runs, noise="ols", scale="none")


def test_conditions_match_by_name_over_the_runs_that_have_them(rng):
    effects = {"b": 1.5, "c": 1.5}
    runs = [make_run(rng, names, effects, sd=0.01) for names in ("abc", "bc")]
    fit = fit_ols(runs)
    np.testing.assert_allclose(fit.contrast("b - c").effect, 0, atol=0.05)
    assert fit.contrast("b - c").runs == (0, 1)
    with pytest.warns(gf.GlmfmriWarning, match="uses 1 of 2 runs"):
        con = fit.contrast("a - b")
    assert con.runs == (0,)
    np.testing.assert_allclose(con.stat, fit_ols(runs[0]).contrast("a - b").stat)


def test_unequal_gains_and_a_missing_condition_leave_a_true_null_alone(rng):
    runs = [
        make_run(rng, names, dict.fromkeys(names, gain), voxels=4000)
        for names, gain in (("abc", 2.0), ("bc", 6.0), ("abc", 3.0))
    ]
    assert 0.04 < rejected(fit_ols(runs).contrast("a - b")) < 0.06


@pytest.mark.parametrize("spec", ["a", ["a", "b"]])
def test_a_noisy_run_does_not_spoil_a_clean_one(rng, spec):
    runs = [make_run(rng, effects={"a": 3.5}, voxels=2000, sd=sd) for sd in (1.0, 10.0)]
    both, clean = fit_ols(runs).contrast(spec), fit_ols(runs[0]).contrast(spec)
    assert clean.z.mean() > 1.5
    assert clean.z.mean() < both.z.mean() < 1.02 * clean.z.mean()


def test_runs_are_weighted_by_precision(rng):
    runs = [make_run(rng, sd=sd) for sd in (1.0, 2.0, 3.0)]
    alone = [fit_ols(run).contrast("a - b") for run in runs]
    precision = np.array([1 / con.variance for con in alone])
    share, dof = precision / precision.sum(axis=0), alone[0].dof[0]
    meier = 1 + 4 * np.sum(share * (1 - share), axis=0) / dof
    con = fit_ols(runs).contrast("a - b")
    np.testing.assert_allclose(con.effect, np.sum(share * [c.effect for c in alone], axis=0))
    np.testing.assert_allclose(con.variance, meier / precision.sum(axis=0), rtol=2e-3)
    np.testing.assert_allclose(con.dof, dof / np.sum(share**2, axis=0))


@pytest.mark.parametrize("spec", ["a - b", ["a", "b"]])
def test_estimated_weights_do_not_inflate_many_short_runs(rng, spec):
    runs = [make_run(rng, volumes=24, voxels=20_000, sd=1 + k / 6) for k in range(12)]
    assert 0.043 < rejected(fit_ols(runs).contrast(spec)) < 0.057


def test_a_voxel_missing_from_one_run_uses_the_others(rng):
    runs = [make_run(rng), make_run(rng)]
    runs[1].bold[:, 0] = 0
    for spec in ("a", ["a", "b"]):
        both, first = fit_ols(runs).contrast(spec), fit_ols(runs[0]).contrast(spec)
        assert (both.stat[0], both.dof[0]) == pytest.approx((first.stat[0], first.dof[0]))


def test_conditions_in_different_runs_are_compared_as_welch_would(rng):
    runs = [make_run(rng, "ax", {"a": 2.0}), make_run(rng, "bx", sd=3.0)]
    a, b = fit_ols(runs[0]).contrast("a"), fit_ols(runs[1]).contrast("b")
    with pytest.warns(gf.GlmfmriWarning, match="compares across runs"):
        con = fit_ols(runs).contrast("a - b")
    variance = a.variance + b.variance
    np.testing.assert_allclose(con.stat, (a.effect - b.effect) / np.sqrt(variance))
    np.testing.assert_allclose(con.dof, variance**2 / (a.variance**2 + b.variance**2) * a.dof)


def test_an_f_test_that_no_run_holds_whole_is_calibrated(rng):
    runs = [make_run(rng, names, voxels=5000) for names in ("ab", "bc", "ac")]
    con = fit_ols(runs).contrast(["a", "b", "c"])
    assert con.runs == (0, 1, 2)
    assert 0.04 < rejected(con) < 0.06


def test_a_condition_is_never_matched_to_another_runs_nuisance_column(rng):
    runs = [make_run(rng, ["constant", "b"], {"constant": 2.0}, sd=0.01), make_run(rng, "b")]
    con = fit_ols(runs).contrast("constant")
    assert con.runs == (0,)
    np.testing.assert_allclose(con.effect, 2, atol=0.05)


def test_a_condition_with_no_data_gets_no_map(rng):
    run = make_run(rng)
    late = pd.DataFrame({"onset": [500.0], "duration": [1.0], "trial_type": ["late"]})
    fit = fit_ols(gf.Run(run.bold, pd.concat([run.events, late]), tr=TR))
    with pytest.raises(NotEstimableError, match="'late', which has no data"):
        fit.contrast("late - a")


def test_each_run_has_its_own_timing(rng):
    events = make_run(rng).events
    runs = []
    for tr, start in ((2.0, 1.0), (1.0, 0.0)):
        column = gf.design_matrix(events, start + np.arange(0, 240, tr)).frame[["a"]].to_numpy()
        data = 100 + 3 * column + 0.001 * rng.normal(size=(len(column), 3))
        runs.append(gf.Run(data, events, tr=tr, start_time=start))
    for run in fit_ols(runs).runs:
        np.testing.assert_allclose(run.betas[0], 3, atol=0.01)
