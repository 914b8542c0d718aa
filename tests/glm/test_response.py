"""The learnt response, against planted truth, dense least squares and simulated nulls."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import linalg

import glmfmri as gf
from glmfmri.datasets.noise import simulate_noise
from glmfmri.datasets.paradigms import trial_events
from glmfmri.design import convolve_events
from glmfmri.design.learnt_curve import learnt_curve
from glmfmri.design.stimuli import delayed_columns, with_response
from tests.glm.helpers import TR, rejected, working_correlation

VOLUMES = 160
TIMES = TR * np.arange(VOLUMES)


def planted_run(rng, latencies, nulls, events=None, size=4.0, sizes=(1, 0.5), **extra):
    """A voxel for each of `latencies`, in which a and b respond, and then `nulls` of noise."""
    events = trial_events(["a", "b"], VOLUMES * TR, rng) if events is None else events
    data = simulate_noise("ar1", VOLUMES, len(latencies) + nulls, TR, rng, rho=0.3)
    weights = size * np.where(events["trial_type"] == "a", *sizes)[:, None]
    for latency in np.unique(latencies):
        signal = convolve_events(
            events["onset"], events["duration"], TIMES, learnt_curve(latency), weights
        )
        data[:, np.flatnonzero(np.equal(latencies, latency))] += signal
    return gf.Run(1000 + data, events, tr=TR, **extra)


def fit_quietly(runs, hrf="auto", **options):
    with warnings.catch_warnings(action="ignore", category=gf.GlmfmriWarning):
        return gf.fit_glm(runs, hrf=hrf, scale="none", **options)


def levels(fit, check):
    return [found.level for found in fit.checks.findings if found.check == check]


def test_delayed_columns_match_exact_convolution_with_orthogonal_modulators(rng):
    events = trial_events(["a", "b"], VOLUMES * TR, rng)
    events["duration"], events["rt"] = np.resize([0, 0, 2.3], len(events)), rng.random(len(events))
    options = {"modulators": ["rt"], "orthogonalize": True}
    design = gf.design_matrix(events, TIMES, **options)
    remade = with_response(design, design.response).frame
    np.testing.assert_allclose(remade, design.frame, atol=1e-10)
    later = gf.design_matrix(events, TIMES, onset_shift=1.7).frame["a"]
    columns = delayed_columns(design.stimuli, TIMES, learnt_curve(), [0, 1.7])
    np.testing.assert_allclose(columns[:, 0], design.frame[list(design.stimuli)], atol=1e-3)
    np.testing.assert_allclose(columns[:, 1, 0], later, atol=1e-3)


def test_runs_share_the_subjects_latency_and_each_voxels_departure(rng):
    latencies = np.repeat([-6.0, -4.0, -4.0, -2.0], 20)
    fit = fit_quietly([planted_run(rng, latencies, 100, size=8) for _ in range(2)])
    assert fit.response.subject.latency == pytest.approx(-4, abs=0.4)
    found, effect = fit.response.latency[:80], fit.contrast("a").effect[:80]
    np.testing.assert_allclose(found.reshape(4, -1).mean(axis=1), latencies[::20], atol=0.3)
    np.testing.assert_allclose(effect.reshape(4, -1).mean(axis=1), 8, rtol=0.08)
    assert np.abs(fit.response.latency[80:] + 4).mean() < 0.4
    assert levels(fit, "timing") == ["warning"]


@pytest.mark.parametrize("noise", ["auto", "ols"])
def test_effects_are_generalised_least_squares_at_each_voxels_latency(rng, noise):
    confounds = pd.DataFrame(rng.normal(size=(VOLUMES, 2)), columns=["x", "y"])
    latencies = np.repeat([-2.0, 0.0, 2.0], 10)
    run = planted_run(rng, latencies, 30, size=8, confounds=confounds, censor=[5, 6, 90])
    run.bold[:, -1], run.bold[5] = 1000, np.nan
    fit = fit_quietly(run, noise=noise)
    own, effect, fitted = fit.runs[0], fit.contrast("a - b").effect, fit.fitted()
    kept, subject = own.factors.kept, fit.response.subject
    for voxel in (0, 15, 25, 40):
        response = subject.response(fit.response.latency[voxel] - subject.latency)
        matrix = with_response(own.design, response).frame.to_numpy()[kept]
        root = linalg.cholesky(working_correlation(own, voxel)[np.ix_(kept, kept)], lower=True)
        white = np.linalg.solve(root, np.column_stack([matrix, run.bold[kept, voxel]]))
        betas = np.linalg.lstsq(white[:, :-1], white[:, -1])[0]
        assert effect[voxel] == pytest.approx(betas[0] - betas[1], abs=0.05)
        np.testing.assert_allclose(fitted[kept, voxel], matrix @ betas, atol=0.05)
    assert np.isnan([effect[-1], fit.response.latency[-1], fit.contrast("a").p[-1]]).all()


@pytest.mark.parametrize("count", [1, 3])
def test_p_values_pay_for_the_search(rng, count):
    """Responses that differ widely make the search wide, and so costly."""
    latencies = np.repeat([-2.5, -1.0, 0.0, 1.0, 2.5], 100)
    runs = [planted_run(rng, latencies, 5000, size=10, sizes=(1, 0)) for _ in range(count)]
    fit = fit_quietly(runs)
    assert fit.response.subject.spread > 0.8
    for spec in ("a", "a - b", ["a", "b"]):
        contrast = fit.contrast(spec)
        p = contrast.p if contrast.kind == "F" else 2 * np.minimum(contrast.p, 1 - contrast.p)
        assert 0.035 < np.mean(p[500:] < 0.05) < 0.062 and np.mean(p[500:] < 0.001) < 0.003
        assert np.mean(p[:500] < 0.001) > 0.9


def test_noise_alone_keeps_the_canonical_curve(rng):
    fit = fit_quietly(planted_run(rng, [], 2000))
    assert not fit.response.subject.learnt and levels(fit, "response") == ["skipped"]
    assert 0.035 < rejected(fit.contrast("a")) < 0.065


def test_regular_blocks_keep_their_sign(rng):
    """Half a period earlier, the opposite response fits as well."""
    events = pd.DataFrame({"onset": np.arange(0.0, 320, 16), "duration": 8.0, "trial_type": "a"})
    fit = fit_quietly(planted_run(rng, np.full(50, 1.5), 100, events, size=3))
    assert fit.response.subject.latency == pytest.approx(1.5, abs=0.5)
    assert fit.contrast("a").effect[:50].min() > 0


@pytest.mark.parametrize(("latencies", "expected"), [([-2.0, 2.0], ["advice"]), ([-0.3, 0.3], [])])
def test_a_fixed_response_that_fits_clearly_worse_is_reported(rng, latencies, expected):
    fit = fit_quietly(planted_run(rng, np.repeat(latencies, 30), 100, size=8), hrf="spm")
    assert levels(fit, "response") == expected and fit.response is None


def test_auto_takes_no_derivatives():
    with pytest.raises(gf.GlmfmriError, match="Write 'auto' alone"):
        gf.Model(hrf="auto+derivative")
