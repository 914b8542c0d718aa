"""Linear, Bayesian, logistic and softmax models for many more features than samples.

The estimators follow scikit-learn's conventions and load on first use, so that the solver modules
beside them can be imported without scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from glmfmri.models.estimators.basis import GaussianBasis, PolynomialBasis, SigmoidBasis
    from glmfmri.models.estimators.bayesian import BayesianRegression
    from glmfmri.models.estimators.classifiers import (
        LogisticRegression,
        RidgeClassifier,
        SoftmaxRegression,
    )
    from glmfmri.models.estimators.regressors import ElasticNet, Lasso, LinearRegression, Ridge

__all__ = [
    "BayesianRegression",
    "ElasticNet",
    "GaussianBasis",
    "Lasso",
    "LinearRegression",
    "LogisticRegression",
    "PolynomialBasis",
    "Ridge",
    "RidgeClassifier",
    "SigmoidBasis",
    "SoftmaxRegression",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("glmfmri.models.estimators"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
