import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import linear_model as peer

from glmfmri.errors import InputError, OptionError
from glmfmri.models.fitting import fit_classifier
from glmfmri.models.gram import fit_gram
from glmfmri.models.gram_ridge import ridge_gram, ridge_gram_path, ridge_held_out
from glmfmri.models.kernel import gram_matrix
from glmfmri.models.losses import class_probabilities, classification_loss
from glmfmri.models.optimisers import Optimiser
from glmfmri.models.penalties import Penalty

FOLDS = np.arange(36) // 12 != np.arange(3)[:, None]


def reference(x, labels, alpha):
    return peer.LogisticRegression(C=1 / alpha, solver="newton-cholesky", tol=1e-12).fit(x, labels)


def test_gram_matrix_of_float32_data_with_a_large_mean(rng):
    x = (rng.standard_normal((5, 9000)) + 1e4).astype(np.float32)
    shifted = x.astype(float) - x[0]
    assert_allclose(gram_matrix(x, x[0]), shifted @ shifted.T, rtol=1e-12)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("p", [4, 50])
def test_a_sub_matrix_predicts_held_out_samples(classification, classes, p):
    x, labels = classification(36, p, classes)
    gram, train = x @ x.T, FOLDS[0]
    fit = fit_gram(gram[np.ix_(train, train)], classification_loss(labels[train]), 0.3)
    theirs = reference(x[train], labels[train], 0.3)
    assert fit.converged
    assert_allclose(fit.coef(x[train]), theirs.coef_, atol=1e-4)
    probabilities = class_probabilities(fit.scores(gram[np.ix_(~train, train)]))
    assert_allclose(probabilities, theirs.predict_proba(x[~train]), atol=1e-4)


@pytest.mark.parametrize("classes", [2, 3])
def test_one_call_fits_spheres_by_penalties_by_folds(classification, classes):
    x, labels = classification(36, 40, classes)
    spheres, alphas = np.stack([x[:, :20], x[:, 20:]]), np.array([0.1, 1e4])
    grams = (spheres @ spheres.mT)[:, None, None]
    fit = fit_gram(grams, classification_loss(labels, FOLDS), alphas[:, None])
    assert fit.converged.shape == (2, 2, 3)
    assert fit.converged.all()
    probabilities = class_probabilities(fit.scores(grams))
    for index in np.ndindex(2, 2, 3):
        features, train = spheres[index[0]], FOLDS[index[2]]
        theirs = reference(features[train], labels[train], alphas[index[1]])
        assert_allclose(probabilities[index], theirs.predict_proba(features), atol=1e-4)


def test_permutations_in_a_batch_equal_separate_fits(classification, rng):
    x, labels = classification(36, 50, 3)
    shuffled = rng.permuted(np.tile(labels, (4, 1)), axis=1)
    batch = fit_gram(x @ x.T, classification_loss(shuffled), 1.0)
    for dual, row in zip(batch.dual, shuffled, strict=True):
        assert_allclose(dual, fit_gram(x @ x.T, classification_loss(row), 1.0).dual, atol=1e-10)


def test_samples_of_zero_weight_have_no_effect_even_before_convergence(classification):
    x, labels = classification(36, 50, 3)
    other_x, other_labels = x.copy(), labels.copy()
    other_x[~FOLDS[0]] *= 5
    other_labels[~FOLDS[0]] = 0
    one, other = (
        fit_gram(a @ a.T, classification_loss(b, FOLDS[0]), 1.0, max_iter=2)
        for a, b in [(x, labels), (other_x, other_labels)]
    )
    assert not one.converged
    assert not one.dual[:, ~FOLDS[0]].any()
    assert_allclose(one.dual, other.dual, atol=1e-12)


def test_warm_starts_across_penalties_and_folds(classification):
    x, labels = classification(36, 200, 3)
    gram, loss = x @ x.T, classification_loss(labels, FOLDS)
    cold = fit_gram(gram, loss, 0.1)
    along_path = fit_gram(gram, loss, 0.1, start=fit_gram(gram, loss, 0.2))
    from_all = fit_gram(gram, loss, 0.1, start=fit_gram(gram, classification_loss(labels), 0.1))
    assert len(along_path.history) < len(cold.history)
    assert len(fit_gram(gram, loss, 0.1, start=cold).history) == 1
    assert not (from_all.dual * ~FOLDS[:, None]).any()
    for warm in (along_path, from_all):
        assert_allclose(warm.scores(gram), cold.scores(gram), atol=1e-3)


@given(st.integers(0, 999), st.integers(1, 40), st.integers(2, 5), st.floats(-3, 6), st.booleans())
def test_sample_space_agrees_with_feature_space(seed, p, classes, log_alpha, intercept):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((20, p)).cumsum(axis=1) + 10
    labels, weights, alpha = np.arange(20) % classes, rng.uniform(0.1, 3, 20), 10**log_alpha
    dual = fit_gram(x @ x.T, classification_loss(labels, weights), alpha, fit_intercept=intercept)
    newton = Optimiser(solver="newton")
    primal = fit_classifier(
        x, labels, Penalty(l2=alpha), weights, fit_intercept=intercept, optimiser=newton
    )
    assert dual.converged
    assert_allclose(dual.history[-1], primal.history[-1], rtol=1e-6)
    assert_allclose(dual.scores(x @ x.T), primal.scores(x), atol=1e-2)


def test_features_that_are_all_zero_give_the_class_shares():
    fit = fit_gram(np.zeros((4, 4)), classification_loss([0, 1, 1, 1]), 1.0)
    assert fit.converged
    assert_allclose(class_probabilities(fit.scores(np.zeros((1, 4)))), [[0.25, 0.75]])


@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_over_folds_and_penalties(regression, intercept):
    x, y = regression(36, 50, targets=2)
    gram, alphas, weights = x @ x.T, np.array([0.5, 20]), FOLDS * np.linspace(1, 2, 36)
    path = ridge_gram_path(gram, y, alphas, weights, fit_intercept=intercept)
    solved = ridge_gram(gram, y, alphas[:, None], weights, fit_intercept=intercept)
    for a, fold in np.ndindex(2, 3):
        theirs = peer.Ridge(alphas[a], fit_intercept=intercept).fit(x, y, weights[fold])
        for ours in (path, solved):
            assert_allclose(ours.scores(gram)[a, fold], theirs.predict(x), atol=1e-8)
            assert_allclose(ours.coef(x)[a, fold], theirs.coef_, atol=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("p", [5, 50])
def test_held_out_ridge_equals_a_fit_per_fold(regression, rng, intercept, p):
    x, y = regression(36, p, targets=2)
    groups, weights, alphas = rng.integers(0, 4, 36), rng.uniform(0.5, 2, 36), [0.01, 300]
    ours = ridge_held_out(x @ x.T, y, alphas, groups, weights, fit_intercept=intercept)
    for a, group in np.ndindex(2, 4):
        test = groups == group
        theirs = peer.Ridge(alphas[a], fit_intercept=intercept)
        theirs.fit(x[~test], y[~test], weights[~test])
        assert_allclose(ours[a, test], theirs.predict(x[test]), atol=1e-7)


def test_a_gram_matrix_too_coarse_for_the_penalty_does_not_converge(classification):
    x, labels = classification(36, 50, 2)
    x[:, 10] *= 1e9
    assert not fit_gram(x @ x.T, classification_loss(labels), 1.0).converged


def test_misuse_is_named():
    loss = classification_loss([0, 1, 0])
    with pytest.raises(InputError, match=r"shape \(4, 4\), but there are 3 samples"):
        fit_gram(np.eye(4), loss, 1.0)
    with pytest.raises(OptionError, match="above 0"):
        fit_gram(np.eye(3), loss, 0.0)
    with pytest.raises(InputError, match="at least two groups"):
        ridge_held_out(np.eye(3), [1, 2, 3], 1.0, [7, 7, 7])
    with pytest.raises(InputError, match="Class 2 has no sample"):
        classification_loss([0, 1, 2], [[1, 1, 1], [1, 1, 0]])
    with pytest.raises(InputError, match="whole numbers from 0"):
        classification_loss([-1, 1])
