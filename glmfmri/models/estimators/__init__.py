"""Thin scikit-learn estimators over the solver functions. Only this folder imports scikit-learn."""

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
