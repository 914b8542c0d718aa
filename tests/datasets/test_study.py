import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import toeplitz

from glmfmri.datasets import SimulationOptions, simulate_run, simulate_study
from glmfmri.datasets.noise import DEFAULTS, noise_autocorrelation
from glmfmri.datasets.response import event_responses
from glmfmri.errors import GlmfmriError

NULL = {"effect": 0, "artefacts": False}


def percent(run):
    return 100 * (run.data / run.anatomy.baseline - 1)


def test_a_run_depends_on_its_seed_and_not_on_the_size_of_the_study():
    small = simulate_study(columns=40, subjects=2, runs=2)
    large = simulate_study(columns=40, subjects=200, runs=5)
    np.testing.assert_array_equal(small.run(2, 2).data, large.run(2, 2).data)
    pd.testing.assert_frame_equal(small.participants, large.participants[:2])
    others = [small.run(1, 2), small.run(2, 1), simulate_study(small.options, seed=1).run(2, 2)]
    assert not any(np.allclose(small.run(2, 2).data, other.data) for other in others)


def test_switching_the_effect_off_leaves_the_noise_and_artefacts():
    active, null = simulate_run(columns=40), simulate_run(columns=40, effect=0)
    changed = (active.data != null.data).any(axis=0)
    np.testing.assert_array_equal(changed, active.truth.active)
    assert not null.truth.amplitudes.any()


def test_trial_amplitudes_and_delays_explain_noiseless_data():
    run = simulate_run(
        columns=40, design="event", noise_sd=0, artefacts=False, start_time=0.9, delay=1, delay_sd=1
    )
    onsets, durations = run.events[["onset", "duration"]].to_numpy().T
    for name, region in run.truth.group.regions.items():
        delayed = onsets + run.truth.subject.delays[name]
        trials = event_responses(delayed, durations, 0.9 + 2 * np.arange(150))
        series = 100 * run.data[:, region] / run.data[:, region].mean(axis=0, dtype=float)
        found = np.linalg.lstsq(np.column_stack([trials, np.ones(150)]), series)[0][:-1]
        np.testing.assert_allclose(found, run.truth.amplitudes[:, region], atol=1e-3)


def test_a_long_block_rises_by_the_effect_in_percent_of_the_mean():
    events = pd.DataFrame({"onset": [100], "duration": [80], "trial_type": ["face"]})
    steady = {"noise_sd": 0, "trial_sd": 0, "subject_sd": 0, "artefacts": False}
    run = simulate_run(events=events, columns=8, effect=2, **steady)
    rise = 100 * (run.data[80] - run.data[10]) / run.data.mean(axis=0)
    np.testing.assert_allclose(rise, [2, 2, 2, 0, 0, 0, 0, 0], atol=1e-4)


def test_patterns_differ_between_classes_but_not_in_their_mean():
    study = simulate_study(columns=500, conditions=["a", "b", "c"], effect=2, pattern=0.25)
    region = study.truth.regions["pattern"]
    effects = np.array(list(study.subject_truth(3).effects.values()))[:, region]
    assert np.ptp(effects.mean(axis=1)) < 1e-12
    assert effects.std() == pytest.approx(0.5)
    assert not study.subject_truth(3).patterns["a"][~region].any()


def test_subjects_vary_about_the_group_as_asked():
    study = simulate_study(
        columns=8, subjects=600, effect=2, age_effect=0.1, group_effect=0.4, delay=1, delay_sd=0.5
    )
    subjects = [study.subject_truth(number) for number in range(1, 601)]
    effects = np.array([subject.effects["face"][0] for subject in subjects])
    table = study.participants
    design = np.column_stack([np.ones(600), (table.age - 40) / 10, table.group.eq("patient") - 0.5])
    weights = np.linalg.lstsq(design, effects)[0]
    np.testing.assert_allclose(weights, [study.truth.effects["face"][0], 0.2, 0.8], atol=0.08)
    assert np.std(effects - design @ weights) == pytest.approx(0.4, rel=0.1)
    delays = [subject.delays["face"] for subject in subjects]
    np.testing.assert_allclose([np.mean(delays), np.std(delays)], [1, 0.5], atol=0.06)


def test_trials_vary_about_the_subject_as_asked():
    run = simulate_run(columns=200, design="event", volumes=1000, trial_sd=0.3)
    shared = run.truth.group.regions["shared"]
    ratios = run.truth.amplitudes[:, shared] / run.truth.subject.effects["face"][shared]
    np.testing.assert_allclose([ratios.mean(), ratios.std()], [1, 0.3], atol=0.04)


@pytest.mark.parametrize("kind", DEFAULTS)
def test_null_data_have_the_stated_covariance(kind):
    run = simulate_run(columns=20_000, volumes=40, design="event", noise=kind, noise_sd=2, **NULL)
    expected = toeplitz(noise_autocorrelation(kind, 40, 2))
    np.testing.assert_allclose(np.cov(percent(run)) / 4, expected, atol=0.045)


def test_noise_is_as_smooth_as_asked_and_even_up_to_the_edge():
    run = simulate_run(noise="white", noise_fwhm=15, volumes=300, **NULL)
    noise, mask = run.anatomy.image(percent(run)).get_fdata(), run.anatomy.mask
    for axis in range(3):
        pairs = mask & np.roll(mask, 1, axis)
        correlation = np.mean(noise[pairs] * np.roll(noise, 1, axis)[pairs])
        assert 6 * np.sqrt(-2 * np.log(2) / np.log(correlation)) == pytest.approx(15, rel=0.05)
    assert noise[mask & ~np.roll(mask, 1, 0)].std() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("kind", ["ar1", "1/f"])
def test_autocorrelation_varies_over_the_brain_as_recorded(kind):
    run = simulate_run(noise=kind, noise_variation=1, **NULL)
    noise, truth = percent(run), run.truth.subject.noise
    lagged = np.mean(noise[1:] * noise[:-1], axis=0)
    found = np.bincount(truth.level, lagged) / np.bincount(truth.level)
    np.testing.assert_allclose(found, truth.autocorrelation(2)[1], atol=0.04)
    assert np.ptp(found) > 0.3


def test_faces_and_houses_lie_where_their_names_suggest():
    study = simulate_study(conditions=["house", "tool", "face"], region_radius=20, voxel_size=7)
    regions = study.truth.regions
    assert np.sum(list(regions.values()), axis=0).max() == 1
    for name, site in {"face": (42, -54, -18), "house": (-26, -44, -10)}.items():
        centre = study.anatomy.coordinates[regions[name]].mean(axis=0)
        np.testing.assert_allclose(centre, site, atol=3)


def test_regions_are_disjoint_and_where_the_template_says():
    study = simulate_study(conditions=list("abcdefghijkl"), region_radius=20)
    assert len(study.truth.regions) == 12
    assert np.sum(list(study.truth.regions.values()), axis=0).max() == 1
    from nilearn import datasets, image

    ours = study.anatomy.mask_image()
    theirs = image.resample_to_img(datasets.load_mni152_brain_mask(), ours, "nearest").get_fdata()
    assert np.sum(theirs != ours.get_fdata()) < 0.03 * theirs.sum()
    centre = study.anatomy.coordinates[study.truth.regions["a"]].mean(axis=0)
    np.testing.assert_allclose(centre, [42, -54, -18], atol=1.5)


def test_the_confounds_account_for_the_artefacts():
    run = simulate_run(columns=3000, effect=0, noise_sd=0, spike_rate=0.04, non_steady=3)
    table, series = run.confounds, percent(run)
    assert table.filter(like="non_steady_state_outlier").idxmax().tolist() == [0, 1, 2]
    assert len(run.truth.spikes) > 0
    assert set(run.truth.spikes) <= set(table.filter(like="motion_outlier").idxmax())
    assert series[:3].mean() > 5
    kept = np.setdiff1d(np.arange(3, 150), run.truth.spikes)
    trends = np.vander(np.linspace(-1, 1, 150), 4)
    design = np.column_stack([trends, run.motion - run.motion[3:].mean()])[kept]
    weights = np.linalg.lstsq(design, series[kept])[0]
    assert np.abs(series[kept] - design @ weights).max() < 1e-4
    assert np.std(design[:, :4] @ weights[:4]) == pytest.approx(0.7, rel=0.1)
    assert np.std(design[:, 4:] @ weights[4:]) == pytest.approx(0.5, rel=0.1)


def test_confounds_have_the_gaps_and_filtering_of_fmriprep():
    table = simulate_run(columns=300).confounds
    gaps = table.filter(regex="derivative1|dvars|displacement").columns
    assert table.columns[table.iloc[0].isna()].equals(gaps)
    assert table[1:].notna().all(axis=None)
    products = table.filter(like="cosine").T @ table.filter(like="a_comp_cor")
    assert products.shape == (3, 6) and products.abs().max(axis=None) < 1e-10


@pytest.mark.parametrize("columns", [1, 2, 9])
def test_a_few_noiseless_columns_still_have_confounds(columns):
    run = simulate_run(columns=columns, noise_sd=0, **NULL)
    assert run.confounds.global_signal.eq(1000).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"subject": 3}, "Did you mean 'subjects'"),
        ({"conditions": ["a", "a"]}, "given twice"),
        ({"conditions": ["a,b"]}, "comma"),
        ({"conditions": ["shared"]}, "reserved"),
        ({"start_time": 2}, "below the TR"),
        ({"noise_parameters": {"knee": 1}}, "no parameter 'knee'"),
        ({"volumes": 20}, "cannot hold"),
        ({"columns": 10**7, "volumes": 200}, "fewer volumes"),
        ({"events": pd.DataFrame({"onset": [1]})}, "no column 'duration'"),
        ({"events": pd.DataFrame({"onset": [1], "duration": 1, "trial_type": "x"})}, "have 'x'"),
        ({"events": pd.DataFrame({"onset": [1], "duration": -1, "trial_type": "face"})}, "Event 1"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(GlmfmriError, match=message):
        simulate_run(SimulationOptions(columns=10), **settings)


def test_columns_need_neither_nilearn_nor_the_code_under_test():
    script = (
        "import sys; from glmfmri.datasets import simulate_run; simulate_run(columns=9).confounds;"
        "print({'nilearn', 'glmfmri.design', 'glmfmri.glm'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
