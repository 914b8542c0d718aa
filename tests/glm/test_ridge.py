import numpy as np
import pytest
from scipy import stats

import glmfmri as gf
from glmfmri.errors import NotEstimableError
from tests.glm.helpers import TR, events_of, make_run, weights_on, working_correlation


@pytest.mark.parametrize("noise", ["ols", "ar1", "auto"])
def test_fixed_ridge_solves_the_penalised_normal_equations(rng, noise):
    run = make_run(rng, "abc", {"a": 3.0}, voxels=5, rho=0.4)
    fit = gf.fit_glm(run, noise=noise, ridge=2.5, scale="none")
    con, own = fit.contrast("a - b"), fit.runs[0]
    row = weights_on(own.design, {"a": 1, "b": -1})[0]
    matrix = own.design.frame.to_numpy()
    for voxel, series in enumerate(run.bold.T):
        weighted = np.linalg.solve(working_correlation(own, voxel), matrix).T
        covariance = np.linalg.inv(weighted @ matrix + 2.5 * np.diag(own.is_task))
        effect = row @ covariance @ weighted @ series
        assert con.ridge.effect[voxel] == pytest.approx(effect, abs=1e-4)
        if noise != "auto":
            sigma_squared = con.variance[voxel] / (row @ np.linalg.solve(weighted @ matrix, row))
            variance = sigma_squared * row @ covariance @ row
            assert con.ridge.variance[voxel] == pytest.approx(variance, rel=1e-4)
            expected = stats.norm.cdf(effect / np.sqrt(variance))
            assert con.ridge.probability[voxel] == pytest.approx(expected, abs=1e-4)


def test_tests_stay_those_of_the_unpenalised_fit(rng):
    run = make_run(rng, effects={"a": 1.0})
    plain, ridge = (gf.fit_glm(run, ridge=ridge).contrast("a - b") for ridge in (None, "auto"))
    np.testing.assert_array_equal(ridge.z, plain.z)
    np.testing.assert_array_equal(ridge.effect, plain.effect)


@pytest.mark.parametrize("count", [1, 3])
def test_auto_shrinks_null_voxels_and_spares_strong_ones(rng, count):
    truth = np.where(np.arange(3000) < 300, 8.0, 0.0)
    runs = [make_run(rng, voxels=3000) for _ in range(count)]
    for run in runs:
        column = gf.design_matrix(run.events, np.arange(120) * TR).frame["a"]
        run.bold[:] += np.outer(column, truth)
    con = gf.fit_glm(runs, noise="ols", ridge="auto", scale="none").contrast("a")
    assert np.all(np.isfinite(con.ridge.effect)) and np.all(con.ridge.variance > 0)
    assert np.mean((con.ridge.effect - truth) ** 2) < 0.4 * np.mean((con.effect - truth) ** 2)
    assert con.ridge.effect[:300].mean() > 7


def test_posterior_probabilities_are_calibrated_when_the_prior_is_right(rng):
    run = make_run(rng, voxels=8000)
    truth = rng.normal(0, 1.2, (2, 8000))
    run.bold[:] += (
        gf.design_matrix(run.events, np.arange(120) * TR).frame[["a", "b"]].values @ truth
    )
    ridge = gf.fit_glm(run, noise="ols", ridge="auto", scale="none").contrast("a").ridge
    confident = ridge.probability > 0.8
    assert np.mean(truth[0, confident] > 0) == pytest.approx(
        ridge.probability[confident].mean(), abs=0.025
    )
    assert np.mean((ridge.effect - truth[0]) ** 2) == pytest.approx(ridge.variance.mean(), rel=0.08)


def test_a_contrast_that_only_ridge_can_estimate_gets_only_ridge_maps(rng):
    events = events_of(a=[10, 60, 120], twin=[10, 60, 120], b=[35, 90, 150])
    data = 100 + rng.normal(size=(100, 4))
    fit = gf.fit_glm(gf.Run(data, events, tr=TR), noise="ols", ridge=1.0, scale="none")
    with pytest.warns(gf.GlmfmriWarning, match="ridge maps only"):
        con = fit.contrast("a")
    matrix = fit.designs[0].frame.to_numpy()
    covariance = np.linalg.inv(matrix.T @ matrix + np.diag(fit.runs[0].is_task))
    np.testing.assert_allclose(con.ridge.effect, (covariance @ matrix.T @ data)[0], atol=1e-5)
    expected = covariance[0, 0] * fit.runs[0].residual_variance
    np.testing.assert_allclose(con.ridge.variance, expected, rtol=1e-5)
    assert list(con.maps()) == ["ridge_effect", "ridge_variance", "ridge_probability"]
    assert np.all(np.isnan(con.z))
    with pytest.raises(NotEstimableError, match="Only ridge"):
        con.image("z")
