"""The response and the shared noise that trial estimates learn."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.datasets.response import event_responses
from glmfmri.glm.trials.denoise import count_components
from glmfmri.patterns.options import TrialTable

pytestmark = pytest.mark.filterwarnings("ignore::glmfmri.errors.GlmfmriWarning")

TIMES, TRIALS, VOXELS, ACTIVE = 2.0 * np.arange(150), 30, 300, 60


def make_run(rng, delays=(0.0,), shared=0.0, amplitudes=None, loadings=None):
    """The first voxels respond, in equal parts at each delay. Three sources of noise are shared."""
    onsets = 8 + 9 * np.arange(TRIALS) + rng.uniform(0, 5, TRIALS)
    truth = rng.normal(1, 0.4, (TRIALS, ACTIVE)) if amplitudes is None else amplitudes
    loadings = rng.normal(size=(3, VOXELS)) if loadings is None else loadings
    bold = 100 + rng.normal(0, 0.05, (len(TIMES), VOXELS))
    bold += shared * rng.normal(size=(len(TIMES), 3)) @ loadings
    for delay, voxels in zip(delays, np.split(np.arange(ACTIVE), len(delays)), strict=True):
        bold[:, voxels] += (
            event_responses(onsets + delay, np.ones(TRIALS), TIMES) @ truth[:, voxels]
        )
    labels = np.resize(["a", "b"], TRIALS)
    events = pd.DataFrame({"onset": onsets, "duration": 1.0, "trial_type": labels})
    return gf.Run(bold, events, tr=2.0), truth


def error(patterns, truth):
    return np.sqrt(np.mean((patterns.data[:, :ACTIVE] - truth) ** 2))


def test_each_voxels_latency_is_learnt_unless_a_response_is_given(rng):
    run, truth = make_run(rng, delays=(1.0, 2.0, 3.0))
    learnt, given = gf.fit_trials(run), gf.fit_trials(run, hrf="spm")
    found = np.median(learnt.latency[:ACTIVE].reshape(3, -1), axis=1)
    np.testing.assert_allclose(found, [1, 2, 3], atol=0.4)
    assert given.response is None and given.latency is None
    assert error(learnt, truth) < 0.7 * error(given, truth)


@pytest.mark.parametrize("fit", [gf.fit_trials, partial(gf.fit_glm, hrf="auto")])
def test_undoing_a_given_shift_is_said(rng, fit):
    run, _ = make_run(rng, delays=(2.0,))

    def said(**options):
        return [text for text in fit(run, **options).notices if "undoes the onset_shift" in text]

    assert "of -3 s: its latency is +5." in said(onset_shift=-3)[0]
    assert not said(onset_shift=2) and not said(onset_shift=-3, hrf="spm")


def test_shared_noise_is_counted_and_removed(rng):
    run, truth = make_run(rng, shared=0.1)
    removed, kept = (gf.fit_trials(run, hrf="spm", denoise=how) for how in ("auto", None))
    assert (removed.runs[0].components, kept.runs[0].components) == (3, 0)
    assert error(removed, truth) < 0.5 * error(kept, truth)
    assert removed.runs[0].residuals().std() == pytest.approx(0.05 * np.sqrt(112 / 150), rel=0.05)


def test_nothing_is_removed_or_learnt_from_independent_noise(rng):
    run, _ = make_run(rng, amplitudes=np.zeros((TRIALS, ACTIVE)))
    found, plain = gf.fit_trials(run, denoise="auto"), gf.fit_trials(run, hrf="spm")
    assert not found.response.learnt and found.runs[0].components == 0
    np.testing.assert_allclose(found.data, plain.data, atol=1e-4)


@pytest.mark.parametrize("method", ["lsa", "lss"])
def test_other_methods_learn_only_when_asked(rng, method):
    run, truth = make_run(rng, delays=(2.0,), shared=0.1)
    plain = gf.fit_trials(run, method=method)
    asked = gf.fit_trials(run, method=method, hrf="auto", denoise="auto")
    assert plain.response is None and plain.runs[0].components == 0
    assert error(asked, truth) < 0.7 * error(plain, truth)


def test_labels_reach_nothing_that_is_learnt(rng):
    run, _ = make_run(rng, delays=(0.0, 2.0), shared=0.1)
    unique = run.events.assign(trial_type=[f"image{k}" for k in range(TRIALS)])
    relabelled = replace(run, events=unique)
    first, second = (gf.fit_trials(one, denoise="auto") for one in (run, relabelled))
    assert first.response.learnt and first.runs[0].components
    assert first.data.tobytes() == second.data.tobytes()


def test_a_networks_class_difference_does_not_spread(rng):
    # The classes cancel on average, and the voxels that tell them apart share noise with the rest.
    signs, loadings = np.resize([1.0, -1.0], TRIALS), rng.normal(size=(3, VOXELS))
    loadings[0] = np.where(np.arange(VOXELS) < ACTIVE, 1.5, 0.7)
    amplitudes = np.outer(0.6 * signs, np.ones(ACTIVE))
    runs = [make_run(rng, (0.0,), 0.05, amplitudes, loadings)[0] for _ in range(2)]
    patterns = gf.fit_trials(runs, hrf="spm", denoise="auto")
    effects = np.tile(signs, 2) @ patterns.data / (2 * TRIALS)
    assert patterns.runs[0].components == 3
    assert abs(effects[ACTIVE:].mean()) < 0.02
    assert effects[:ACTIVE].mean() == pytest.approx(0.6, rel=0.1)


@pytest.mark.parametrize("shape", [(30, 40), (100, 60), (60, 2000)])
def test_white_noise_seldom_has_a_component(rng, shape):
    def count():
        return count_components(np.linalg.svdvals(rng.normal(size=shape)) ** 2, *shape)

    assert sum(count() > 0 for _ in range(30)) <= 2


def test_a_study_keeps_a_response_that_either_table_gives():
    def used(table, **model):
        return TrialTable(**table).model_from(gf.Model(**model)).hrf

    assert (used({}), used({"method": "lss"}), used({"per": "run"})) == ("auto", "spm", "spm")
    assert (used({}, hrf="spm"), used({"hrf": "glover"}, hrf="fir")) == ("spm", "glover")


@pytest.mark.parametrize("column", ["weight", "Modulation"])
def test_conditions_of_trials_may_be_defined_by_an_amplitude_column(rng, column):
    run, _ = make_run(rng)
    run = replace(run, events=run.events.assign(**{column: np.arange(TRIALS)}))
    found = gf.fit_trials(run, conditions={"light": f"{column} < 10", "heavy": f"{column} >= 10"})
    assert list(found.table["trial_type"]) == ["light"] * 10 + ["heavy"] * 20
    assert not any("amplitude_column" in notice for notice in found.notices)
    np.testing.assert_array_equal(found.data, gf.fit_trials(run).data)
