"""Linear, Bayesian, logistic and softmax models for many more features than samples.

The estimators follow scikit-learn's conventions and load on first use, so that the solver modules
beside them can be imported without scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from glmfmri.models.bayesian import Predictive
    from glmfmri.models.estimators.basis import GaussianBasis, PolynomialBasis, SigmoidBasis
    from glmfmri.models.estimators.bayesian import BayesianRegression
    from glmfmri.models.estimators.classifiers import (
        LogisticRegression,
        RidgeClassifier,
        SoftmaxRegression,
    )
    from glmfmri.models.estimators.regressors import ElasticNet, Lasso, LinearRegression, Ridge
    from glmfmri.models.fitting import elastic_net_path

__all__ = [
    "BayesianRegression",
    "ElasticNet",
    "GaussianBasis",
    "Lasso",
    "LinearRegression",
    "LogisticRegression",
    "PolynomialBasis",
    "Predictive",
    "Ridge",
    "RidgeClassifier",
    "SigmoidBasis",
    "SoftmaxRegression",
    "elastic_net_path",
]
_NOT_ESTIMATORS = {"Predictive": "bayesian", "elastic_net_path": "fitting"}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for a good one

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_NOT_ESTIMATORS.get(name, 'estimators')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
