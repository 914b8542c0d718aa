"""Uneven sample times, filtered data, many censored volumes and runs that share their noise."""

import json
from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import fft, stats

import glmfmri as gf
from glmfmri.datasets.noise import simulate_noise
from glmfmri.glm.checks import design as design_checks
from glmfmri.glm.checks.scan import scan_run
from glmfmri.glm.factorise import project
from glmfmri.glm.noise import gapped, spectral
from glmfmri.glm.noise.modes import UnevenModes
from tests.glm.helpers import TR, make_run, rejected
from validation import sampling

pytestmark = pytest.mark.filterwarnings("ignore::glmfmri.GlmfmriWarning")
BURSTS, _, JITTERED, *_ = sampling.SCHEDULES.values()


def run_at(times, series, rng, folder, **extra):
    sidecar = folder / "bold.json"
    sidecar.write_text(json.dumps({"VolumeTiming": times.tolist()}))
    data = 1000 + sampling.noise_at(times, lambda lag: 0.7 * np.exp(-lag / 3), series, rng)
    return gf.Run(data, sampling.events_of("event", times[-1], rng), sidecars=[sidecar], **extra)


@pytest.mark.parametrize("times", [BURSTS, JITTERED], ids=["bursts", "jittered"])
def test_unevenly_sampled_volumes_are_tested_fairly(rng, tmp_path, times):
    fit = gf.fit_glm(run_at(times, 4000, rng, tmp_path, censor=[7, 8, 50]))
    assert fit.runs[0].noise.notices == []
    for spec in ("a", "a - b", ["a", "b"]):
        assert 0.035 < rejected(fit.contrast(spec)) < 0.065


def test_the_modes_suit_the_noise_where_the_tr_changes(rng, tmp_path):
    times, correlation = sampling.SCHEDULES["TR 1, then TR 3"], sampling.CORRELATIONS[1]
    noise = sampling.noise_at(times, correlation, 2000, rng)
    run = replace(run_at(times, 1, rng, tmp_path), bold=1000 + noise)
    covariance = correlation(np.abs(times - times[:, None])) + 0.1 * np.eye(len(times))

    def faults(modes):
        """How much the true variance rises in all from mode to mode, and the worst correlation."""
        matrix = modes.transform(np.eye(len(times)))
        of_modes = matrix @ covariance @ matrix.T
        sds = np.sqrt(np.diag(of_modes))
        between = of_modes / np.outer(sds, sds) - np.eye(len(times))
        return np.array([np.diff(np.log(sds)).clip(0).sum(), np.abs(between).max()])

    fitted = gf.fit_glm(run).runs[0].factors.modes
    assert np.all(faults(fitted) < faults(UnevenModes(times)) / 2)


def test_the_timing_check_sees_no_response_in_bursts_of_noise(rng, tmp_path):
    run = run_at(list(sampling.SCHEDULES.values())[1], 600, rng, tmp_path)
    scores = scan_run(gf.fit_glm(run).runs[0], run.bold - 1000).shifted
    assert not len(scores.responsive())
    assert np.mean(scores.evidence > stats.chi2.isf(0.01, scores.rank)) < 0.02


def test_trials_in_bursts_are_whitened_at_their_own_times(rng, tmp_path):
    run = run_at(list(sampling.SCHEDULES.values())[1], 600, rng, tmp_path)
    fitted = gf.fit_trials(replace(run, events=run.events[::4]), hrf="spm").runs[0]
    assert fitted.components == 0
    factors = fitted.whitener.factors
    theta, residuals = fitted.whitener.split(project(factors, run.bold - 1000))
    assert np.mean(theta**2) / (np.sum(residuals**2) / 600 / factors.dof) == pytest.approx(1, 0.1)


def test_an_uneven_run_is_fitted_by_gls_on_its_own_modes(rng, tmp_path):
    run = run_at(BURSTS, 4, rng, tmp_path, censor=[7, 8, 50])
    own = gf.fit_glm(run, scale="none").runs[0]
    kept, modes = own.design.kept, own.factors.modes.transform(np.eye(len(BURSTS)))
    for voxel, series in enumerate(run.bold[kept].T):
        whole = modes.T * own.noise.family.whitening.spectra[own.noise.model[voxel]] @ modes
        dense = sm.GLS(series, own.design.frame[kept], whole[np.ix_(kept, kept)]).fit()
        np.testing.assert_allclose(own.betas[:, voxel], dense.params, atol=2e-4)


@pytest.mark.parametrize(
    ("name", "noise"),
    [
        ("Fourier", "ar1+white"),
        ("Butterworth, order 5", "ar1+white"),
        ("Butterworth, order 2", "white"),
    ],
)
def test_blocks_on_the_slope_of_an_earlier_high_pass_are_tested_fairly(rng, name, noise):
    series = simulate_noise(noise, 200, 4000, TR, rng)
    run = sampling.filtered_run(series, TR, sampling.FILTERS[name], 0.02, "periodic", rng)
    fit = gf.fit_glm(run)
    assert fit.runs[0].noise.high_pass_hz == pytest.approx(0.022, abs=0.007)
    for spec in ("a", "a - b", ["a", "b"]):
        assert 0.035 < rejected(fit.contrast(spec)) < 0.065


def test_the_quick_way_with_many_censored_volumes_gives_the_same_results(rng, monkeypatch):
    run = make_run(rng, rho=0.5, censor=range(3, 120, 5))
    plain = gf.fit_glm(run)
    for name in ("_MANY_GAPS", "_SUBSTITUTED_ROWS", "_MULTIPLIED_ROWS"):
        monkeypatch.setattr(gapped, name, 10)
    for name in ("_BLOCK_VALUES", "_LEAST_BLOCK", "_WORK_PER_THREAD"):
        monkeypatch.setattr(spectral, name, 17)
    quick = gf.fit_glm(run)
    assert isinstance(quick.runs[0].noise.family.whitening.design, gapped.GappedDesign)
    for spec in ("a - b", ["a", "b"]):
        np.testing.assert_allclose(quick.contrast(spec).z, plain.contrast(spec).z, atol=1e-3)


@pytest.mark.parametrize("slope", [0, 30])
def test_the_quick_way_projects_as_least_squares_on_spikes_does(rng, slope):
    gaps, cosines = rng.permutation(500)[:220], fft.dct(np.eye(500), axis=0, norm="ortho")
    basis = spectral.SpikedBasis(rng.normal(size=(500, 6)), gaps)
    columns = np.hstack([basis.regressors, cosines[:, gaps]])
    np.testing.assert_allclose(basis.leverage, np.diag(columns @ np.linalg.pinv(columns)))
    spectrum, series = 1 + np.linspace(slope, 0, 500), rng.normal(size=(500, 4))
    design, root = gapped.whitened_without_bands(basis, spectrum), spectrum[:, None] ** -0.5
    leaving = np.eye(500) - root * columns @ np.linalg.pinv(root * columns)
    left = design.leaves(series.astype(np.float32))
    np.testing.assert_allclose(left, leaving @ (root * series), atol=1e-5)
    np.testing.assert_allclose(design.free, np.diag(leaving), atol=1e-5)


def test_further_contrasts_do_not_factorise_the_design_again(rng, monkeypatch):
    fit = gf.fit_glm(make_run(rng))
    fit.contrast("a")
    monkeypatch.delattr(design_checks, "factorise")
    assert fit.check("b").findings[0].numbers["efficiency"] > 0


def runs_with(rng, rhos, voxels=3000):
    """A run for each of `rhos`, the autocorrelation of its first quarter. The rest is white."""
    runs = [make_run(rng, volumes=100, voxels=voxels, blocks=True) for _ in rhos]
    for run, rho in zip(runs, rhos, strict=True):
        run.bold[:, : voxels // 4] = 1000 + simulate_noise(
            "ar1", 100, voxels // 4, TR, rng, rho=rho
        )
    return runs


def test_runs_share_what_they_know_of_a_voxel(rng):
    runs = runs_with(rng, [0.6] * 6)
    fit, alone = gf.fit_glm(runs), gf.fit_glm(runs[0])
    shared, own = (replace(each, runs=each.runs[:1]).contrast("a") for each in (fit, alone))
    np.testing.assert_allclose(shared.effect, own.effect, rtol=1e-6)
    # All white voxels have the same true variance, so their estimates should agree.
    assert np.log(shared.variance[750:]).var() < 0.7 * np.log(own.variance[750:]).var()
    assert shared.dof[0] > 1.5 * own.dof[0]
    assert 0.035 < rejected(fit.contrast("a - b")) < 0.065


def test_a_run_whose_noise_is_unlike_the_others_keeps_its_own(rng):
    fit = gf.fit_glm(runs_with(rng, [0.8, 0, 0, 0], voxels=600))
    assert fit.runs[0].autocorrelation[:150].mean() > 0.65
    assert abs(fit.runs[1].autocorrelation[:150].mean()) < 0.1


def test_a_voxel_that_one_run_lacks_borrows_nothing(rng):
    runs = runs_with(rng, [0.6] * 2, voxels=400)
    runs[1].bold[:, :5] = 1000
    both, alone = (gf.fit_glm(given).contrast("a") for given in (runs, runs[0]))
    np.testing.assert_allclose(both.z[:5], alone.z[:5], atol=1e-5)
    np.testing.assert_allclose(both.dof[:5], alone.dof[:5])


def test_runs_of_different_lengths_and_rates_share_too(rng):
    def run(volumes, tr):
        data = 1000 + sampling.noise_at(
            tr * np.arange(volumes), sampling.CORRELATIONS[0], 4000, rng
        )
        return gf.Run(data, sampling.events_of("block", volumes * tr, rng), tr=tr)

    fit = gf.fit_glm([run(60, 3.0), run(300, 0.8), run(120, 2.0)])
    assert 0.035 < rejected(fit.contrast("a - b")) < 0.065
