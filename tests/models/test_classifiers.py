import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.stats import entropy
from sklearn import linear_model as peer
from sklearn.exceptions import ConvergenceWarning

from glmfmri.models import LogisticRegression, RidgeClassifier, SoftmaxRegression, quadratic
from glmfmri.models.checks import SeparationError
from glmfmri.models.fitting import fit_classifier
from glmfmri.models.penalties import Penalty

both_models = pytest.mark.parametrize(
    ("model", "classes"), [(LogisticRegression, 2), (SoftmaxRegression, 4)]
)
tall_and_wide = pytest.mark.parametrize("shape", [(80, 6), (32, 50)])


@both_models
@tall_and_wide
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3.0}])
def test_matches_scikit_learn(classification, rng, model, classes, shape, intercept, class_weight):
    x, labels = classification(*shape, classes)
    weights = rng.integers(0, 4, len(x))
    settings = {"fit_intercept": intercept, "class_weight": class_weight}
    ours = model(0.5, **settings).fit(x, labels, weights)
    theirs = peer.LogisticRegression(C=2, solver="newton-cholesky", tol=1e-12, **settings)
    theirs.fit(x, labels, weights)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)
    assert_allclose(ours.predict_proba(x), theirs.predict_proba(x), atol=1e-4)
    assert_allclose(ours.predict_log_proba(x), np.log(ours.predict_proba(x)))


@pytest.mark.parametrize(("model", "classes"), [(LogisticRegression, 2), (SoftmaxRegression, 3)])
@tall_and_wide
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
def test_sparse_penalties_match_scikit_learn(classification, model, classes, shape, l1_ratio):
    x, labels = classification(*shape, classes)
    ours = model(4.0, l1_ratio=l1_ratio).fit(x, labels)
    theirs = peer.LogisticRegression(
        C=0.25, l1_ratio=l1_ratio, solver="saga", tol=1e-10, max_iter=10**5, random_state=0
    )
    if theirs.get_params().get("penalty") == "l2":  # before 1.8, l1_ratio alone has no effect
        theirs.set_params(penalty="elasticnet")
    theirs.fit(x, labels)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    assert_allclose(ours.predict_proba(x), theirs.predict_proba(x), atol=1e-4)
    assert 0 < np.count_nonzero(ours.coef_) == np.count_nonzero(theirs.coef_) < ours.coef_.size


@both_models
def test_maximum_likelihood_matches_statsmodels(classification, model, classes):
    x, labels = classification(400, 3, classes)
    ours = model(0).fit(x, labels)
    theirs = sm.MNLogit(labels, sm.add_constant(x)).fit(disp=False)
    against_first = ours.coef_ if classes == 2 else ours.coef_[1:] - ours.coef_[0]
    assert_allclose(against_first, theirs.params[1:].T, atol=1e-6)
    assert_allclose(ours.predict_proba(x), theirs.predict(), atol=1e-6)
    assert_allclose(ours.loss_history_[-1], -theirs.llf)


@both_models
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_many_parameters_need_no_stored_hessian(
    classification, monkeypatch, model, classes, l1_ratio
):
    x, labels = classification(80, 20, classes)
    dense = model(l1_ratio=l1_ratio).fit(x, labels).predict_proba(x)
    monkeypatch.setattr(quadratic, "MOST_DENSE", 0)
    implicit = model(l1_ratio=l1_ratio, solver="newton").fit(x, labels)
    assert_allclose(implicit.predict_proba(x), dense, atol=1e-5)


@both_models
@pytest.mark.parametrize("unit", [1, 1e3, 1e9])
def test_wide_data_in_raw_and_mixed_units(classification, model, classes, unit):
    x, labels = classification(32, 60, classes)
    x = 20 * x + 10_000
    x[:, 10] *= unit
    ours = model().fit(x, labels)
    errors = ours.predict_proba(x) - np.eye(classes)[labels]
    pull = -errors[:, -len(ours.coef_) :].T @ (x - x.mean(axis=0))
    assert ours.converged_
    assert_allclose(np.delete(pull - ours.coef_, 10, axis=1), 0, atol=1e-6)


@pytest.mark.parametrize("names", [[0, 1], [-1, 1], ["face", "house"], [False, True]])
def test_any_two_labels(classification, names):
    x, labels = classification(40, 4, 2)
    plain, named = (LogisticRegression().fit(x, y) for y in (labels, np.array(names)[labels]))
    assert_allclose(named.coef_, plain.coef_)
    assert named.predict(x).tolist() == [names[label] for label in plain.predict(x)]


def test_softmax_of_two_classes_is_logistic_with_half_the_penalty(classification):
    x, labels = classification(40, 4, 2)
    assert_allclose(
        SoftmaxRegression(2.0).fit(x, labels).decision_function(x),
        LogisticRegression(1.0).fit(x, labels).decision_function(x),
    )


@both_models
def test_probabilities_at_extreme_logits(classification, model, classes):
    x, labels = classification(40, 4, classes)
    fit = model().fit(x, labels)
    assert np.isfinite(fit.predict_log_proba(1e5 * x)).all()
    assert_allclose(fit.predict_proba(1e5 * x).sum(axis=1), 1)


@tall_and_wide
@pytest.mark.parametrize("classes", [2, 4])
def test_ridge_classifier_matches_scikit_learn(classification, shape, classes):
    x, labels = classification(shape[0] + 1, shape[1], classes)
    ours = RidgeClassifier(3.0, class_weight="balanced").fit(x, labels)
    theirs = peer.RidgeClassifier(3.0, class_weight="balanced").fit(x, labels)
    assert_allclose(ours.decision_function(x), theirs.decision_function(x), atol=1e-8)


@both_models
@pytest.mark.parametrize("solver", ["auto", "gd"])
@pytest.mark.parametrize("how", ["wide", "one class apart", "a rare feature"])
def test_separable_data_need_a_penalty(classification, model, classes, solver, how):
    x, labels = classification(*((20, 40) if how == "wide" else (400, 3)), classes)
    if how == "one class apart":
        x[labels == 0, 0] += 20
    elif how == "a rare feature":
        x[:, 0] = np.arange(400) == 7
    with pytest.raises(SeparationError, match="Set alpha above 0"):
        model(0, solver=solver).fit(x, labels)
    assert model(1e-3).fit(x, labels).converged_


def test_barely_overlapping_classes_are_fitted():
    x, labels = np.arange(400.0)[:, None], np.arange(400) >= 200
    labels[[199, 200]] = True, False
    fit = LogisticRegression(0).fit(x, labels)
    assert fit.converged_
    assert_allclose(-fit.intercept_ / fit.coef_[0], 199.5)


def test_weak_l1_converges_on_nearly_collinear_features(rng):
    x, labels = rng.uniform(0, 1, (60, 1)) ** np.arange(1, 13), np.arange(60) % 4
    fit = SoftmaxRegression(1e-5, l1_ratio=1).fit(x, labels)
    pull = (np.eye(4)[labels] - fit.predict_proba(x)).T @ x / 1e-5
    assert fit.converged_
    assert np.abs(pull).max() < 1.001
    assert_allclose(pull[fit.coef_ != 0], np.sign(fit.coef_[fit.coef_ != 0]), atol=1e-3)


def test_a_huge_l1_penalty_leaves_the_best_intercept_from_any_start(rng):
    x, labels = rng.standard_normal((40, 5)), (np.arange(40) < 8).astype(int)
    start = fit_classifier(0 * x, np.arange(40) % 2, Penalty(l1=1))
    fit = fit_classifier(x, labels, Penalty(l1=1e12), start=start)
    assert fit.converged and not fit.coef.any()
    assert_allclose(fit.intercept, np.log(8 / 32))


@pytest.mark.parametrize("by_descent", [1, 20])
def test_an_l1_fit_counts_every_step_when_descent_hands_over(rng, monkeypatch, by_descent):
    monkeypatch.setattr("glmfmri.models.coordinate._MOST_STEPS", by_descent)
    x = rng.standard_normal((30, 4))
    labels = x[:, 0] + x[:, 1] ** 2 > 1
    whole = LogisticRegression(alpha=0.01, l1_ratio=1).fit(x, labels)
    with pytest.warns(ConvergenceWarning):
        short = LogisticRegression(alpha=0.01, l1_ratio=1, max_iter=2).fit(x, labels)
    assert whole.converged_ and short.n_iter_ == 2
    assert_allclose(short.loss_history_, whole.loss_history_[:3])
    assert_allclose(whole.loss_history_[0], 30 * entropy(np.bincount(labels)))
