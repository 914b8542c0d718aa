"""Logistic and softmax regression on trial estimates from simulated BOLD runs."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

from glmfmri.datasets import simulate_study
from glmfmri.datasets.response import event_responses
from glmfmri.models import LogisticRegression, SoftmaxRegression

both_models = pytest.mark.parametrize(
    ("model", "classes"), [(LogisticRegression, 2), (SoftmaxRegression, 4)]
)


def trial_patterns(classes, effect):
    """Least-squares trial estimates and labels, in runs for training, tuning and testing."""
    study = simulate_study(
        runs=100,
        columns=300,
        conditions=tuple("abcd"[:classes]),
        design="event",
        interval=(8, 12),
        effect=effect,
        pattern=0.5,
        artefacts=False,
    )
    runs = []
    for run in study.runs():
        times = run.tr * np.arange(len(run.data))
        trials = event_responses(run.events.onset.to_numpy(), run.events.duration.to_numpy(), times)
        percent = 100 * run.data / run.data.mean(axis=0)
        betas = np.linalg.pinv(np.column_stack([trials, np.ones(len(times))]))[:-1] @ percent
        runs.append((betas - betas.mean(axis=0), run.events.trial_type.to_numpy(str)))
    parts = (runs[:10], runs[10:30], runs[30:])
    return [tuple(map(np.concatenate, zip(*part, strict=True))) for part in parts]


def held_out(model, classes, effect):
    """Whether each test trial was classed correctly, and the probability given to that choice."""
    train, tune, test = trial_patterns(classes, effect)
    assert train[0].shape[1] > len(train[0])
    fits = [model(alpha).fit(*train) for alpha in np.geomspace(10, 1e6, 21)]
    best = min(fits, key=lambda fit: log_loss(tune[1], fit.predict_proba(tune[0])))
    return best.predict(test[0]) == test[1], best.predict_proba(test[0]).max(axis=1)


def calibration_error(correct, confidence):
    """The mean distance between confidence and accuracy, over fifths of the trials."""
    fifths = np.array_split(np.argsort(confidence), 5)
    return np.mean([abs(correct[part].mean() - confidence[part].mean()) for part in fifths])


@both_models
def test_planted_classes_are_recovered_with_calibrated_probabilities(model, classes):
    correct, confidence = held_out(model, classes, effect=1.5)
    assert 1 / classes + 0.25 < correct.mean() < 0.95  # hard enough for calibration to matter
    assert calibration_error(correct, confidence) < 0.05


@both_models
def test_noise_stays_at_chance(model, classes):
    correct, confidence = held_out(model, classes, effect=0)
    chance = 1 / classes
    assert abs(correct.mean() - chance) < 3 * np.sqrt(chance * (1 - chance) / len(correct))
    assert confidence.mean() < chance + 0.05
