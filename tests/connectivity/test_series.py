"""Beta series, against planted truth and direct computation."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.datasets import simulate_study
from glmfmri.datasets.response import event_responses
from glmfmri.errors import InputError, NotEstimableError, OptionError
from glmfmri.io.maps import read_maps
from glmfmri.io.space import Space
from glmfmri.io.stream import smooth_maps

PLAIN = {"columns": 240, "artefacts": False, "trial_sd": 0}


def patterns_of(study, **options):
    runs = [gf.Run(run.data, run.events, tr=run.tr) for run in study.runs()]
    return gf.fit_trials(runs, hrf="spm", denoise="none", **options)


def independent(counts, columns, coupling=0.0):
    """Patterns of white trials in one run, in which all columns share the share `coupling`."""
    rng, labels = np.random.default_rng(0), np.repeat(list(counts), list(counts.values()))
    data = np.sqrt(1 - coupling) * rng.standard_normal((len(labels), columns))
    data += np.sqrt(coupling) * rng.standard_normal((len(labels), 1))
    table = pd.DataFrame({"run": 1, "trial_type": labels, "usable": True})
    return gf.Patterns(data.astype("f4"), table, Space(np.ones(columns, bool)), "data units")


@pytest.mark.parametrize("design", ["block", "event"])
def test_planted_coupling_is_found(design):
    study = simulate_study(**PLAIN, design=design, coupling=3, runs=4)
    regions = study.truth.regions
    series = gf.beta_series(patterns_of(study), regions)
    found = series.contrast("face - house", seed="shared")
    assert found.z[regions["face"]].mean() > 1.5 and found.z[regions["house"]].mean() < -1.5
    assert 0.8 < found.z[study.truth.profile == 0].std() < 1.2
    assert np.array_equal(np.isnan(found.z), regions["shared"])
    matrix = series.matrix("face - house", "z")
    assert matrix.loc["shared", "face"] > 2 and matrix.loc["house", "shared"] < -2
    assert matrix.equals(matrix.T) and matrix.isna().sum().sum() == len(regions)


def test_independent_trials_give_fishers_test():
    patterns = independent({"a": 40, "b": 25, "c": 25}, 30, coupling=0.3)
    with pytest.warns(gf.GlmfmriWarning, match="taken to be independent"):
        series = gf.beta_series(patterns, np.arange(30) == 0)
    first, second = (np.corrcoef(rows.T)[0, 1:] for rows in np.split(patterns.data, [40, 65])[:2])
    expected = np.arctanh(first) - first / 78 - np.arctanh(second) + second / 48
    found = series.contrast("a - b")
    assert np.allclose(found.effect[1:], expected, atol=2e-3)
    assert found.variance[1] == pytest.approx(1 / 37 + 1 / 22, rel=0.12)
    assert np.allclose(series.contrast(["a - b"]).stat, found.stat**2, equal_nan=True)
    assert series.contrast("a - b; b - c").numerator_dof == 2


def test_few_trials_keep_their_tails():
    series = gf.beta_series(independent({"a": 5, "b": 5}, 300), np.arange(1, 301))
    z = np.abs(series.between("a - b").z)
    assert 0.04 < np.mean(z > 1.96) < 0.06 and np.mean(z > 3.29) < 0.002


@pytest.mark.parametrize("method", ["lsa", "lss", "ridge"])
def test_a_late_response_in_seed_and_voxels_is_not_connectivity(method):
    run = simulate_study(**PLAIN, design="event", effect=0, volumes=400).run()
    onsets, durations = run.events[["onset", "duration"]].to_numpy().T
    late = event_responses(onsets + 1.5, durations, 2.0 * np.arange(400))
    evoked = late @ (run.events["trial_type"] == "face")
    data = run.data / run.data.mean(axis=0) * 100 + 4 * evoked[:, None] / evoked.std()
    patterns = gf.fit_trials(
        gf.Run(data, run.events, tr=2), None, method, hrf="spm", denoise="none"
    )
    series = gf.beta_series(patterns, np.arange(240) < 10)
    assert abs(np.nanmean(series.contrast("face").z)) < 0.4
    naive = gf.beta_series(replace(patterns, runs={}), np.arange(240) < 10)
    assert np.nanmean(naive.contrast("face").z) > 2


def test_smoothing_keeps_to_finite_voxels():
    space = read_maps(nib.Nifti1Image(np.ones((5, 5, 5), "f4"), np.diag([3.0, 3, 3, 1]))).space
    maps = np.full((2, 125), 3, "f4")
    maps[0, 62], maps[1, 61] = np.nan, 50
    smooth_maps(maps, space, 4)
    assert np.isnan(maps[:, 62]).all() and np.allclose(np.delete(maps[0], 62), 3)
    assert 3 < maps[1, 60] < maps[1, 61] < 50


def test_what_cannot_be_tested_is_refused():
    patterns, seed = independent({"a": 12, "b": 12, "rare": 3}, 8), np.arange(8) < 2
    series = gf.beta_series(patterns, {"one": seed, "two": ~seed})
    assert series.conditions == ["a", "b"]
    with pytest.raises(NotEstimableError, match=r"'rare' has too few trials.* 3 usable"):
        series.contrast("a - rare", "one")
    with pytest.raises(OptionError, match="seed='one'"):
        series.contrast("a - b")
    with pytest.raises(OptionError, match="no region 'three'"):
        series.contrast("a - b", "three")
    with pytest.raises(InputError, match="too few trials"):
        gf.beta_series(independent({"a": 4, "b": 2}, 8), seed)
    with pytest.raises(InputError, match="mask"):
        gf.beta_series(patterns, np.zeros(8, bool))
    patterns.data[0, seed] = np.nan
    with pytest.raises(InputError, match="No estimates"):
        gf.beta_series(patterns, seed)
