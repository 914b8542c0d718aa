"""Generalised PPI, against planted truth and direct computation."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.fft import dct

import glmfmri as gf
from glmfmri.datasets import simulate_study
from glmfmri.datasets.response import event_responses
from glmfmri.errors import DesignError, InputError, OptionError
from validation.confounded import SEED_VOXELS, swelling_seed

DIFFERENCE = "face:ppi - house:ppi"
PLAIN = {"columns": 240, "artefacts": False, "trial_sd": 0}


def runs_of(study):
    return [gf.Run(run.data, run.events, tr=run.tr) for run in study.runs()]


@pytest.fixture(scope="module")
def study():
    return simulate_study(**PLAIN, runs=2, coupling=0.5)


@pytest.mark.parametrize(("design", "coupling"), [("block", 0.5), ("event", 1.5)])
def test_the_planted_slope_is_recovered(design, coupling):
    study = simulate_study(**PLAIN, design=design, coupling=coupling)
    regions = study.truth.regions
    found = gf.fit_glm(runs_of(study), ppi=regions["shared"]).contrast(DIFFERENCE)
    assert found.effect[regions["face"]].mean() == pytest.approx(coupling, rel=0.3)
    assert found.effect[regions["house"]].mean() == pytest.approx(-coupling, rel=0.3)
    assert 0.8 < found.z[study.truth.profile == 0].std() < 1.2
    assert np.array_equal(np.isnan(found.z), regions["shared"])


@pytest.mark.parametrize("design", ["block", "event"])
def test_a_late_response_in_seed_and_voxels_is_not_connectivity(design):
    run = simulate_study(**PLAIN, design=design, effect=0, volumes=200).run()
    onsets, durations = run.events[["onset", "duration"]].to_numpy().T
    late = event_responses(onsets + 1.5, durations, 2.0 * np.arange(200))
    evoked = late @ (run.events["trial_type"] == "face")
    data = run.data / run.data.mean(axis=0) * 100 + 4 * evoked[:, None] / evoked.std()
    fit = gf.fit_glm(gf.Run(data, run.events, tr=2), ppi=np.arange(240) < 10)
    assert abs(np.nanmean(fit.contrast(DIFFERENCE).z)) < 0.3
    assert abs(np.nanmean(fit.contrast("seed").z)) < 0.3


def test_noise_that_swells_in_seed_and_voxels_together_is_allowed_for(study):
    rng, events, spreads = np.random.default_rng(0), study.events(), []
    for _ in range(4):
        size = np.repeat(rng.choice([1, 1, 1, 1.9], 15), 10)[:, None]
        run = gf.Run(100 + size * rng.standard_normal((150, 400)), events, tr=2)
        found = gf.fit_glm(run, ppi=np.arange(400) < 5, interaction="bold").contrast(DIFFERENCE)
        spreads.append(np.nanvar(found.z))
    assert 0.8 < np.mean(spreads) < 1.2


@pytest.mark.parametrize("swell", [1, 2])
def test_a_seed_that_varies_more_in_one_condition_is_named_and_a_larger_one_helps(swell):
    maps = {1: [], 40: []}
    for subject in range(6):
        run = swelling_seed(np.random.default_rng(subject), swell, voxels=50)
        for size, of_size in maps.items():
            fit = gf.fit_glm(run, ppi=np.arange(SEED_VOXELS + 50) < size)
            of_size.append(fit.contrast("a:ppi - b:ppi"))
    groups = [gf.fit_group(of_size) for of_size in maps.values()]
    warned = [
        n for n in groups[0].notices if "seed's variance changes" in n and n.level == "warning"
    ]
    assert len(warned) == (swell > 1)
    noisy, clean = (group.contrast("mean").effect[SEED_VOXELS:].mean() for group in groups)
    assert abs(clean) < 0.06 and (noisy > 0.15) == (swell > 1)


def test_bold_products_equal_a_direct_regression(study):
    run, seed = study.run(), study.truth.regions["shared"]
    given = gf.Run(run.data, run.events, tr=2, censor=[3, 40, 41])
    fit = gf.fit_glm(given, ppi=seed, interaction="bold", noise="ols")
    frame, data = fit.designs[0].frame[fit.designs[0].kept], run.data[fit.designs[0].kept]
    series = data[:, seed].mean(axis=1, dtype=float)
    model = frame.drop(columns=frame.filter(regex="seed|ppi").columns)
    cleaned = 100 * (series - model @ np.linalg.lstsq(model, series)[0]) / series.mean()
    assert np.allclose(frame["seed"], cleaned, atol=1e-6)
    assert np.allclose(
        frame["face:ppi"], (frame["face"] - frame["face"].mean()) * cleaned, atol=0.02
    )
    betas = np.linalg.lstsq(frame, 100 * data / data.mean(axis=0, dtype=float))[0]
    expected = betas[frame.columns.get_loc("face:ppi")]
    assert np.allclose(fit.contrast("face:ppi").effect[~seed], expected[~seed], atol=1e-3)


def test_a_brighter_run_changes_nothing(study):
    first, second = runs_of(study)
    brighter = gf.Run(7 * second.bold, second.events, tr=2)
    seed = study.truth.regions["shared"]
    one, other = (gf.fit_glm([first, r], ppi=seed).contrast(DIFFERENCE) for r in (second, brighter))
    assert np.allclose(one.effect, other.effect, atol=2e-3, equal_nan=True)


def test_the_seed_is_read_without_smoothing(study):
    data = np.random.default_rng(0).normal(100, 1, (6, 6, 6, 150)).astype("f4")
    run, mask = (
        gf.Run(nib.Nifti1Image(data, np.diag([3.0, 3, 3, 1])), study.events(), tr=2),
        data[..., 0] > 0,
    )
    plain, smooth = (gf.fit_glm(run, mask, smooth=s, ppi=(6, 6, 6, 3)) for s in (None, 8))
    assert np.allclose(plain.designs[0].frame["seed"], smooth.designs[0].frame["seed"])
    assert np.nanmean(smooth.runs[0].residual_variance) < 0.2


def test_modulators_bases_and_a_condition_that_a_run_lacks(study):
    first, second = (run.events.assign(rt=np.arange(len(run.events)) % 3) for run in study.runs())
    data, seed = [run.data for run in study.runs()], study.truth.regions["shared"]
    runs = [
        gf.Run(data[0], first, tr=2),
        gf.Run(data[1], second.query("trial_type == 'face'"), tr=2),
    ]
    fit = gf.fit_glm(runs, ppi=seed, modulators=["rt"])
    assert fit.contrast(DIFFERENCE).runs == (0,) and fit.contrast("face:rt:ppi").runs == (0, 1)
    found = gf.fit_glm(runs, ppi=seed, hrf="spm + derivative").contrast(["face:ppi", "house:ppi"])
    assert found.kind == "F" and 0.3 < found.effect[0, study.truth.regions["face"]].mean() < 0.7


def test_what_cannot_be_fitted_is_refused(study):
    run, seed = runs_of(study)[0], study.truth.regions["shared"]
    flat = gf.Run(np.where(seed, 5, run.bold), run.events, tr=2)
    named = gf.Run(run.bold, run.events, pd.DataFrame({"seed": np.arange(150.0) % 7}), tr=2)
    for given, options, error, words in [
        (run, {"ppi": np.zeros(240, bool)}, InputError, "mask"),
        (flat, {"ppi": seed}, InputError, "no signal"),
        (run, {"ppi": np.ones(240, bool)}, InputError, "outside the seed"),
        (run, {"ppi": {"a": seed, "b": ~seed}}, OptionError, "one seed"),
        (run, {"ppi": seed, "hrf": "auto"}, OptionError, "Leave hrf out"),
        (run, {"ppi": seed, "ridge": 1}, OptionError, "Leave ridge out"),
        (run, {"ppi": seed, "interaction": "nerual"}, OptionError, "'neural' or 'bold'"),
        (run, {"interaction": "bold"}, OptionError, "Give a seed"),
        (named, {"ppi": seed}, DesignError, "Rename"),
    ]:
        with pytest.raises(error, match=words):
            gf.fit_glm(given, **options)


def test_effects_are_least_squares_under_each_voxels_working_spectrum(study):
    run = study.run()
    given = gf.Run(run.data, run.events, tr=2, censor=[3, 40])
    fit = gf.fit_glm(given, ppi=study.truth.regions["shared"], scale="none")
    frame, noise = fit.designs[0].frame, fit.runs[0].noise
    columns = dct(np.c_[frame, np.eye(150)[:, ~fit.runs[0].factors.kept]], axis=0, norm="ortho")
    for voxel in np.flatnonzero(fit.runs[0].tested)[::40]:
        root = noise.family.whitening.spectra[noise.model[voxel]] ** -0.5
        series = root * dct(run.data[:, voxel].astype(float), norm="ortho")
        betas = np.linalg.lstsq(root[:, None] * columns, series)[0]
        effect = fit.contrast("face:ppi").effect[voxel]
        assert effect == pytest.approx(betas[frame.columns.get_loc("face:ppi")], abs=1e-4)
