import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import fft, signal

import glmfmri as gf
from glmfmri.datasets.noise import simulate_noise
from glmfmri.datasets.paradigms import expand_motion, simulate_motion
from tests.glm.helpers import TR, make_run, rejected, weights_on, working_correlation


@pytest.mark.parametrize("noise", ["ar1", "auto"])
def test_the_fit_is_gls_on_a_covariance_that_keeps_the_true_gaps(rng, noise):
    run = make_run(rng, voxels=8, rho=0.6, censor=range(30, 40))
    fit = gf.fit_glm(run, noise=noise, scale="none")
    own, con = fit.runs[0], fit.contrast("a - b")
    kept, row = own.design.kept, weights_on(own.design, {"a": 1, "b": -1})
    for voxel, series in enumerate(run.bold[kept].T):
        whole = working_correlation(own, voxel)
        dense = sm.GLS(series, own.design.frame[kept], whole[np.ix_(kept, kept)]).fit()
        np.testing.assert_allclose(own.betas[:, voxel], dense.params, atol=2e-4)
        if noise == "ar1":
            assert con.stat[voxel] == pytest.approx(dense.t_test(row).tvalue.item(), abs=1e-4)


def test_what_censored_volumes_hold_does_not_matter(rng):
    run = make_run(rng, rho=0.5, censor=range(30, 40))
    before = gf.fit_glm(run).contrast("a").z
    run.bold[30:40] = 1e9
    np.testing.assert_array_equal(gf.fit_glm(run).contrast("a").z, before)


@pytest.mark.parametrize("noise", ["ar1", "auto"])
@pytest.mark.parametrize("confounded", [False, True])
def test_the_noise_estimate_allows_for_the_design(rng, noise, confounded):
    confounds = expand_motion(simulate_motion(200, rng)) if confounded else None
    run = make_run(rng, volumes=200, voxels=10_000, rho=0.4, blocks=True, confounds=confounds)
    fit = gf.fit_glm(run, noise=noise)
    assert fit.runs[0].autocorrelation.mean() == pytest.approx(0.4, abs=0.015)
    assert 0.04 < rejected(fit.contrast("a - b")) < 0.06
    assert rejected(gf.fit_glm(run, noise="ols").contrast("a - b")) > 0.1


@pytest.mark.parametrize("noise", ["ols", "ar1", "auto"])
def test_data_are_fitted_plus_residual_in_data_units(rng, noise):
    run = make_run(rng, volumes=200, voxels=300, rho=0.5, censor=[3])
    fit = gf.fit_glm(run, noise=noise)
    kept, residuals = fit.designs[0].kept, fit.residuals()
    np.testing.assert_allclose((fit.fitted() + residuals)[kept], run.bold[kept], atol=1e-4)
    in_percent = fit.designs[0].frame.to_numpy() @ fit.runs[0].betas
    np.testing.assert_allclose(fit.fitted()[kept], (in_percent * fit.runs[0].mean / 100)[kept])
    assert np.isnan(residuals[3]).all()
    assert fit.runs[0].r_squared.mean() < 0.05
    whitened = fit.whitened_residuals()[4:]
    lag_one = np.mean(whitened[1:] * whitened[:-1]) / np.mean(whitened**2)
    assert lag_one > 0.35 if noise == "ols" else abs(lag_one) < 0.06


def test_each_voxel_gets_its_own_noise(rng):
    run = make_run(rng, volumes=300, voxels=6000, blocks=True)
    run.bold[:, :2000] = 1000 + simulate_noise("ar1", 300, 2000, TR, rng, rho=0.7)
    fit = gf.fit_glm(run)
    p = fit.contrast("a - b").p
    for voxels, rho in ((slice(2000), 0.7), (slice(2000, None), 0.0)):
        assert fit.runs[0].autocorrelation[voxels].mean() == pytest.approx(rho, abs=0.03)
        assert 0.035 < np.mean(np.abs(p[voxels] - 0.5) > 0.475) < 0.065


def test_whiteness_shows_noise_that_ar1_cannot_describe(rng):
    run = make_run(rng, volumes=600, voxels=200)
    run.bold[:] = 1000 + simulate_noise("respiratory", 600, 200, TR, rng, peak=0.5, width=0.02)
    auto, ar1 = (gf.fit_glm(run, noise=noise).runs[0] for noise in ("auto", "ar1"))
    assert auto.whiteness.mean() < 1.3 < 2.5 < ar1.whiteness.mean()
    np.testing.assert_allclose(auto.noise_shares.sum(axis=0), 1, rtol=1e-5)
    assert auto.noise_shares[3].mean() == pytest.approx(0.5 + 0.6 * 0.25 + 0.03, abs=0.04)


def test_a_spoilt_volume_is_given_no_weight(rng):
    run = make_run(rng, voxels=3000, rho=0.3)
    assert len(gf.fit_glm(run).runs[0].noise.outliers) == 0
    peak = int(gf.design_matrix(run.events, np.arange(120) * TR).frame["a"].argmax())
    run.bold[peak] += rng.normal(0, 12, 3000)
    with pytest.warns(gf.GlmfmriWarning, match=rf"no weight: {peak} "):
        fit = gf.fit_glm(run)
    censored = gf.fit_glm(gf.Run(run.bold, run.events, tr=TR, censor=[peak]))
    np.testing.assert_allclose(fit.contrast("a").z, censored.contrast("a").z, atol=1e-4)
    np.testing.assert_allclose(fit.runs[0].residual_variance, censored.runs[0].residual_variance)
    np.testing.assert_allclose(fit.fitted() + fit.residuals(), run.bold, atol=1e-4)
    assert 0.035 < rejected(fit.contrast("a")) < 0.065


@pytest.mark.parametrize("confounded", [False, True])
def test_low_pass_filtered_data_are_recognised_and_still_tested_fairly(rng, confounded):
    confounds = pd.DataFrame(rng.normal(size=(200, 6))) if confounded else None
    run = make_run(
        rng, effects={"b": 2.0}, volumes=200, voxels=3000, rho=0.3, blocks=True, confounds=confounds
    )
    assert gf.fit_glm(run).runs[0].noise.low_pass_hz is None
    run.bold[:] = signal.sosfiltfilt(signal.butter(5, 0.08, fs=1 / TR, output="sos"), run.bold, 0)
    with pytest.warns(gf.GlmfmriWarning, match=r"low-pass filtered.*p-values"):
        fit = gf.fit_glm(run, scale="none")
    assert fit.runs[0].noise.low_pass_hz == pytest.approx(0.08, abs=0.02)
    assert 0.03 < rejected(fit.contrast("a")) < 0.07
    assert fit.contrast("b").effect.mean() == pytest.approx(2, rel=0.05)


def test_low_pass_filtered_data_with_no_room_for_the_design_are_refused(rng):
    run = make_run(
        rng, volumes=150, voxels=300, confounds=rng.normal(size=(150, 24)), censor=range(0, 150, 5)
    )
    run.bold[:] = signal.sosfiltfilt(signal.butter(5, 0.08, fs=1 / TR, output="sos"), run.bold, 0)
    with pytest.raises(gf.GlmfmriError, match=r"low-pass filtered.*fewer confounds"):
        gf.fit_glm(run)


@pytest.mark.parametrize("period", [107, 30, 10])
def test_a_strong_rhythm_is_not_taken_for_a_filter(rng, period):
    run = make_run(rng, effects={"a": 2.0}, volumes=240, voxels=300)
    run.bold[:] += np.outer(np.cos(2 * np.pi * TR * np.arange(240) / period), rng.normal(0, 5, 300))
    fit = gf.fit_glm(run, scale="none")
    assert fit.notices == ()
    assert fit.contrast("a").z.mean() > 1


@pytest.mark.parametrize("cutoff", [0.01, 0.02])
def test_data_high_passed_beforehand_are_still_tested_fairly(rng, cutoff):
    run = make_run(rng, effects={"b": 2.0}, volumes=200, voxels=4000, rho=0.4, blocks=True)
    cosines = fft.dct(run.bold, axis=0)
    cosines[1 : int(2 * 200 * TR * cutoff) + 1] = 0
    run.bold[:] = fft.idct(cosines, axis=0)
    with pytest.warns(gf.GlmfmriWarning, match="high-pass filtered"):
        fit = gf.fit_glm(run, scale="none")
    assert 0.035 < rejected(fit.contrast("a")) < 0.065
    assert fit.contrast("b").effect.mean() == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize("size", [30, 300])
def test_volumes_before_the_steady_state_do_no_harm(rng, size):
    run = make_run(rng, effects={"a": 1.0}, volumes=200, voxels=300, rho=0.4, blocks=True)
    clean = gf.fit_glm(run, scale="none").contrast("a")
    run.bold[:] += np.outer(np.exp(-np.arange(200) * TR / 1.6), size * rng.uniform(0.5, 1.5, 300))
    con = gf.fit_glm(run, scale="none").contrast("a")
    assert con.effect.mean() == pytest.approx(1, abs=0.1)
    assert con.z.mean() > 0.9 * clean.z.mean()


def test_an_early_response_in_every_voxel_is_not_an_artefact(rng):
    events = pd.DataFrame({"onset": np.arange(20.0, 380, 38), "duration": 1.0, "trial_type": "a"})
    early = gf.design_matrix(events, TR * np.arange(200), onset_shift=-2).frame[["a"]].to_numpy()
    data = 1000 + 6 * early / early.max() + rng.normal(size=(200, 300))
    assert len(gf.fit_glm(gf.Run(data, events, tr=TR)).runs[0].noise.outliers) == 0
