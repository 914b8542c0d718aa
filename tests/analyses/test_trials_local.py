"""Removing shared noise spreads a weak network's response. Analyses that localise must not."""

import pickle
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.analyses.decoding.subjects import join_subjects
from glmfmri.datasets.response import event_responses
from glmfmri.io import spilled

pytestmark = pytest.mark.filterwarnings("ignore::glmfmri.errors.GlmfmriWarning")

SHAPE, TIMES, SIGNS = (10, 6, 6), 2.0 * np.arange(150), np.resize([1.0, -1.0], 30)
NETWORK = np.broadcast_to(np.arange(10)[:, None, None] < 5, SHAPE)
FAR = np.broadcast_to(np.arange(10)[:, None, None] >= 7, SHAPE)


def image(values):
    return nib.Nifti1Image(np.asarray(values, np.float32), np.diag([3.0, 3, 3, 1]))


@pytest.fixture(scope="module")
def runs():
    rng, found = np.random.default_rng(0), []
    loadings = np.where(NETWORK, 1.5, 1)[..., None]
    for _ in range(4):
        onsets, signs = 8 + 9 * np.arange(30) + rng.uniform(0, 5, 30), rng.permutation(SIGNS)
        signal = event_responses(onsets, np.ones(30), TIMES) @ signs
        bold = rng.normal(100, 1, (*SHAPE, 150)) + 0.5 * loadings * rng.normal(size=150)
        bold += NETWORK[..., None] * 0.2 * signal / signal.std()
        labels = np.where(signs > 0, "a", "b")
        events = pd.DataFrame({"onset": onsets, "duration": 1.0, "trial_type": labels})
        found.append(gf.Run(image(bold), events, tr=2.0))
    return found


@pytest.fixture(scope="module")
def default(runs):
    return gf.fit_trials(runs, hrf="spm")


@pytest.fixture(scope="module")
def plain(runs):
    return gf.fit_trials(runs, hrf="spm", denoise="none")


def test_information_is_not_found_where_there_is_none(runs, default):
    outright = gf.fit_trials(runs, hrf="spm", denoise="auto")
    np.testing.assert_array_equal(outright.data, default.data)
    assert gf.decode(outright, mask=image(FAR)).accuracy > 0.8
    assert gf.decode(default, mask=image(FAR)).accuracy < 0.6


def test_searchlights_regions_and_beta_series_keep_the_shared_noise(default, plain):
    np.testing.assert_array_equal(default.local().data, plain.data)
    spheres = (gf.searchlight(each, radius=4).image().get_fdata() for each in (default, plain))
    np.testing.assert_array_equal(*spheres)
    regions = (gf.decode(each, atlas=image(NETWORK + 2 * FAR)).regions for each in (default, plain))
    pd.testing.assert_frame_equal(*regions)
    series = (gf.beta_series(each, image(FAR)).contrast("a - b").z for each in (default, plain))
    np.testing.assert_array_equal(*series)


def test_a_whole_mask_is_decoded_denoised_but_mapped_locally(default, plain):
    denoised = gf.decode(default.data, default.table["trial_type"], default.table["run"])
    result = gf.decode(default)
    np.testing.assert_array_equal(result.weights, denoised.weights)
    np.testing.assert_array_equal(result.patterns, gf.decode(plain).patterns)


def test_patterns_that_were_changed_are_analysed_as_they_are(default):
    changed = replace(default, data=-default.data)
    with pytest.warns(gf.GlmfmriWarning, match="were changed"):
        assert changed.local().data is changed.data


def test_joined_subjects_localise_alike(default, plain):
    joined = join_subjects([default, plain]), join_subjects([plain, plain])
    np.testing.assert_array_equal(joined[0].local().data, joined[1].data)


def test_rows_come_back_from_their_temporary_file(rng, monkeypatch):
    monkeypatch.setattr(spilled, "_MOST_IN_MEMORY", 10)
    rows = rng.normal(size=(5, 7)).astype(np.float32)
    kept = pickle.loads(pickle.dumps(spilled.SpilledRows(rows)))
    np.testing.assert_array_equal(kept, rows)
    np.testing.assert_array_equal(kept[-1], rows[-1])
