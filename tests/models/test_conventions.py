import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from glmfmri import models
from glmfmri.errors import InputError, OptionError

ESTIMATORS = [name for name in models.__all__ if name not in ("Predictive", "elastic_net_path")]
PREDICTORS = [name for name in ESTIMATORS if not name.endswith("Basis")]
CLASSIFIERS = ["LogisticRegression", "RidgeClassifier", "SoftmaxRegression"]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_scikit_learn_checks(name):
    check_estimator(getattr(models, name)(), on_skip=None)


def test_solver_modules_load_without_scikit_learn():
    code = (
        "import sys, glmfmri.models.fitting, glmfmri.models.gram_ridge;"
        "print({'sklearn', 'scipy.stats', 'scipy.optimize'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_grid_search_over_a_pipeline(rng):
    x = rng.uniform(-1, 1, (60, 1))
    y = x[:, 0] ** 3 - x[:, 0] + 0.01 * rng.standard_normal(60)
    grid = {"polynomialbasis__degree": np.arange(1, 4), "ridge__alpha": [1e-4, 10]}
    search = GridSearchCV(make_pipeline(models.PolynomialBasis(), models.Ridge()), grid).fit(x, y)
    assert search.best_params_ == {"polynomialbasis__degree": 3, "ridge__alpha": 1e-4}


def test_basis_functions_follow_their_formulas():
    train, new = pd.DataFrame({"a": [0.0, 4], "b": [1.0, 1]}), pd.DataFrame({"a": [2], "b": [3]})
    polynomial = models.PolynomialBasis(2).set_output(transform="pandas").fit(train)
    assert polynomial.transform(new).iloc[0].to_dict() == {"a^1": 2, "a^2": 4, "b^1": 3, "b^2": 9}
    distance = np.array([[1, 0, -1, 2, 2, 2]])
    assert_allclose(models.GaussianBasis(3).fit(train).transform(new), np.exp(-(distance**2) / 2))
    assert_allclose(
        models.SigmoidBasis(3, width=2).fit(train).transform(new),
        1 / (1 + np.exp([[-1, 0, 1, -1, -1, -1]])),
    )


@pytest.mark.parametrize("name", PREDICTORS)
def test_bad_data_get_a_clear_error(classification, name):
    x, y = classification(10, 3, 2)
    model, holed = getattr(models, name)(), x.copy()
    holed[4, 2] = np.nan
    with pytest.raises(InputError, match=r"X has NaN .* first at index \[4, 2\]"):
        model.fit(holed, y)
    with pytest.raises(InputError, match="y contains NaN"):
        model.fit(x, holed[:, 2])
    with pytest.raises(InputError, match=r"\[10, 9\]"):
        model.fit(x, y[1:])
    with pytest.raises(InputError, match="X has 2 features"):
        model.fit(x, y).predict(x[:, 1:])


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_bad_classes_and_weights_get_a_clear_error(name):
    model, x, y = getattr(models, name), np.eye(4), ["face", "face", "house", "house"]
    with pytest.raises(InputError, match="only one class, 'face'"):
        model().fit(x, ["face"] * 4)
    with pytest.raises(InputError, match="class 'house' has zero weight"):
        model().fit(x, y, [1, 1, 0, 0])
    with pytest.raises(InputError, match="must not be negative"):
        model().fit(x, y, [1, 1, -1, 2])
    with pytest.raises(OptionError, match="'hose'"):
        model(class_weight={"hose": 2}).fit(x, y)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("Ridge", {"alpha": -1}),
        ("Ridge", {"alpha": [1, 2, 3]}),
        ("Lasso", {"alpha": np.nan}),
        ("Lasso", {"alpha": "auto"}),
        ("ElasticNet", {"l1_ratio": 2}),
        ("LinearRegression", {"solver": "adam"}),
        ("LogisticRegression", {"max_iter": 0}),
        ("SoftmaxRegression", {"class_weight": "even"}),
        ("BayesianRegression", {"alpha": 0}),
        ("BayesianRegression", {"noise_variance": -1}),
        ("PolynomialBasis", {"degree": 1.5}),
        ("GaussianBasis", {"width": 0}),
    ],
)
def test_bad_settings_are_named(classification, name, setting):
    with pytest.raises(OptionError, match=next(iter(setting))):
        getattr(models, name)(**setting).fit(*classification(10, 3, 2))
