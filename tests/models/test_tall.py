"""The quicker ways for large problems give the answers of the plain ones."""

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from glmfmri import models
from glmfmri.errors import OptionError
from glmfmri.models.gram import fit_gram
from glmfmri.models.kernel import CentredGram
from glmfmri.models.losses import classification_loss
from glmfmri.models.ridge import LeastSquares, ridge_path


def features(condition: float, n: int = 1500, p: int = 40) -> np.ndarray:
    """Correlated, with large means and units that differ."""
    rng = np.random.default_rng(0)
    mixing = np.geomspace(1, 1 / condition, p)[:, None] * np.linalg.qr(rng.normal(size=(p, p))).Q
    return (rng.normal(size=(n, p)) @ mixing + 100) * np.geomspace(0.1, 10, p)


@pytest.mark.parametrize("condition", [2, 1e3, 1e7])
@pytest.mark.parametrize("weighted", [False, True])
def test_tall_least_squares_and_ridge_are_as_exact_as_by_svd(condition, weighted):
    rng, x = np.random.default_rng(1), features(condition)
    y = x @ rng.normal(size=(40, 2)) + 1e-3 * rng.normal(size=(len(x), 2))
    weights = rng.integers(0, 3, len(x)).astype(float) if weighted else np.ones(len(x))
    data, fit = LeastSquares(x, y, weights, True), models.LinearRegression().fit(x, y, weights)
    assert (data.by_normal_equations(0) is None) == (condition > 1e4)
    by_svd, rank = data.least_norm()
    assert fit.rank_ == rank + 1
    np.testing.assert_allclose(fit.coef_, by_svd, atol=1e-12 * condition)
    one, path = ridge_path(x, y, 0.5, weights), ridge_path(x, y, [0.5, 1], weights)
    np.testing.assert_allclose(one.coef[0], path.coef[0], atol=1e-10)
    np.testing.assert_allclose(one.intercept[0], path.intercept[0], atol=1e-6)


@pytest.mark.parametrize("intercept", [False, True])
def test_blocks_of_rows_with_their_own_means_and_weights_add_up(intercept, monkeypatch):
    monkeypatch.setattr("glmfmri.models.ridge._BLOCK_VALUES", 1)
    rng = np.random.default_rng(1)
    x = rng.normal(size=(3000, 20)) + np.outer(np.linspace(0, 5, 3000), rng.normal(size=20))
    y, weights = x[:, :2] + rng.normal(3, 1, (3000, 2)), rng.random(3000)
    weights[300:1000] = 0
    fit = LeastSquares(x, y, weights, intercept).by_normal_equations(0)
    roots, columns = np.sqrt(weights)[:, None], np.column_stack([x, np.full(3000, intercept)])
    expected = np.linalg.lstsq(roots * columns, roots * y)[0].T
    np.testing.assert_allclose(np.column_stack([fit.coef, fit.intercept]), expected, atol=1e-11)


@pytest.mark.parametrize("noise", [1, 1e-6])
def test_a_tall_ridge_with_small_means_reports_its_true_minimum(noise, monkeypatch):
    monkeypatch.setattr("glmfmri.models.ridge._BLOCK_VALUES", 1)
    rng, alpha = np.random.default_rng(1), noise**2
    x = rng.normal(0.2, 1, size=(6000, 40))
    y = x[:, 0] + rng.normal(3, noise, 6000)
    fit, by_svd = models.Ridge(alpha).fit(x, y), ridge_path(x, y, [alpha, 1])
    np.testing.assert_allclose(fit.coef_, by_svd.coef[0, 0], atol=1e-12)
    objective = (np.sum((y - fit.predict(x)) ** 2) + alpha * fit.coef_ @ fit.coef_) / 2
    np.testing.assert_allclose(fit.loss_history_, objective, rtol=1e-9)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("weight", [0, 1])
def test_tall_features_that_are_not_finite_are_refused(value, weight):
    x, weights = features(2), np.ones(1500)
    x[7, 3], weights[7] = value, weight
    for model in models.Ridge(), models.LinearRegression():
        with pytest.raises(ValueError, match=r"first at index \[7, 3\]"):
            model.fit(x, x[:, 0], weights)


@pytest.mark.parametrize("column", [0.1, None])
def test_a_constant_or_repeated_feature_lowers_the_rank_of_tall_data(column):
    x = features(2)
    x[:, 0] = column or x[:, 1]
    assert models.LinearRegression().fit(x, x[:, 5]).rank_ == 40


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("alpha", [1e-6, 1, 1e4])
def test_quasi_newton_steps_reach_newtons_optimum(classes, alpha):
    rng, x = np.random.default_rng(2), features(100, 6000, 60)
    x[:, 0], x[:, 1] = 0, np.arange(len(x)) < 3
    labels = (x[:, 30 : 30 + classes] - x.mean(axis=0)[30 : 30 + classes]) * 5
    labels = (labels + rng.gumbel(size=labels.shape)).argmax(axis=1)
    model = models.LogisticRegression if classes == 2 else models.SoftmaxRegression
    fit, exact = (model(alpha, solver=name).fit(x, labels) for name in ("auto", "newton"))
    assert fit.converged_
    assert fit.loss_history_[-1] == pytest.approx(exact.loss_history_[-1], rel=2e-10)


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_small_means_and_scales_beyond_float32_reach_newtons_optimum(scale):
    """Such means stay in the features, and the samples' weights leave one class rare."""
    rng = np.random.default_rng(5)
    x = rng.normal(0.4, 1, (5000, 25))
    labels = (2 * x[:, :3] + rng.gumbel(size=(5000, 3))).argmax(axis=1)
    weights = np.where(labels == 2, 0.01, 1)
    fit = models.SoftmaxRegression(scale**2).fit(scale * x, labels, weights)
    exact = models.SoftmaxRegression(1, solver="newton", tol=1e-14).fit(x + 50, labels, weights)
    assert fit.converged_
    assert -1e-10 < fit.loss_history_[-1] - exact.loss_history_[-1] <= fit.excess_ + 1e-10
    np.testing.assert_allclose(fit.predict_proba(scale * x), exact.predict_proba(x + 50), atol=1e-4)


@pytest.mark.parametrize("damage", [1, 0])
def test_steps_from_a_rough_kernel_reach_the_same_fit_even_if_it_is_useless(damage):
    x = np.random.default_rng(3).normal(size=(60, 40))
    gram, loss = x @ x.T, classification_loss(np.arange(60) % 6)
    rough = CentredGram(gram * damage, loss.weights.astype(np.float32), True)
    fit, exact = fit_gram(gram, loss, 0.1, rough=rough), fit_gram(gram, loss, 0.1)
    assert fit.converged
    np.testing.assert_allclose(fit.fitted, exact.fitted, atol=1e-4)


@pytest.mark.parametrize("model", [models.Ridge, models.SoftmaxRegression])
def test_a_pipeline_may_give_sparse_features(model):
    kinds = np.random.default_rng(4).integers(0, 4, (40, 3))
    sparse, dense = (
        make_pipeline(OneHotEncoder(sparse_output=flag), model()).fit(kinds, kinds[:, 0])
        for flag in (True, False)
    )
    np.testing.assert_allclose(sparse.predict(kinds), dense.predict(kinds))


def test_scikit_learns_spellings_get_their_conversion():
    with pytest.raises(OptionError, match=r"alpha=0\.1 "):
        models.LogisticRegression(C=10)
    with pytest.raises(OptionError, match="l1_ratio=1"):
        models.SoftmaxRegression(penalty="l1")
    with pytest.raises(OptionError, match=r"alpha=0\.5 "):
        GridSearchCV(models.SoftmaxRegression(), {"C": [2]}).fit(np.eye(10), np.arange(10) % 2)
