"""Linear, Bayesian, logistic and softmax models for many more features than samples.

The estimators follow scikit-learn's conventions and load on first use, so that the solver modules
beside them can be imported without scikit-learn.
"""

from typing import TYPE_CHECKING

from glmfmri.lazy import lazy_names

if TYPE_CHECKING:
    from glmfmri.models.estimators.basis import GaussianBasis as GaussianBasis
    from glmfmri.models.estimators.basis import PolynomialBasis as PolynomialBasis
    from glmfmri.models.estimators.basis import SigmoidBasis as SigmoidBasis
    from glmfmri.models.estimators.bayesian import BayesianRegression as BayesianRegression
    from glmfmri.models.estimators.bayesian import Predictive as Predictive
    from glmfmri.models.estimators.classifiers import LogisticRegression as LogisticRegression
    from glmfmri.models.estimators.classifiers import RidgeClassifier as RidgeClassifier
    from glmfmri.models.estimators.classifiers import SoftmaxRegression as SoftmaxRegression
    from glmfmri.models.estimators.regressors import ElasticNet as ElasticNet
    from glmfmri.models.estimators.regressors import Lasso as Lasso
    from glmfmri.models.estimators.regressors import LinearRegression as LinearRegression
    from glmfmri.models.estimators.regressors import Ridge as Ridge
    from glmfmri.models.fitting import elastic_net_path as elastic_net_path
else:  # a type checker would take any misspelt name for a good one
    _NAMES = {
        "estimators.basis": ["GaussianBasis", "PolynomialBasis", "SigmoidBasis"],
        "estimators.bayesian": ["BayesianRegression", "Predictive"],
        "estimators.classifiers": ["LogisticRegression", "RidgeClassifier", "SoftmaxRegression"],
        "estimators.regressors": ["ElasticNet", "Lasso", "LinearRegression", "Ridge"],
        "fitting": ["elastic_net_path"],
    }
    __all__, __getattr__, __dir__ = lazy_names(__name__, _NAMES, is_checked=False)
