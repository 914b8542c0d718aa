"""Logistic regression, softmax regression and least squares on labels."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets

from glmfmri.errors import InputError, OptionError, listing
from glmfmri.models.checks import sample_weights
from glmfmri.models.estimators.base import IterativeEstimator, LinearEstimator, as_input_error
from glmfmri.models.fitting import fit_classifier
from glmfmri.models.losses import (
    balanced_weights,
    class_probabilities,
    label_targets,
    predicted_labels,
)
from glmfmri.models.penalties import Penalty
from glmfmri.models.ridge import LinearModel, ridge_path

ClassWeight = dict[Any, float] | str | None


class _Classifier(ClassifierMixin, LinearEstimator):
    class_weight: ClassWeight

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit X (samples, features) to the labels y, with any weight for each sample."""
        features, names = self._validated(X, y)
        if names.dtype.kind != "i":  # whole numbers are always labels, and the check is slow
            with as_input_error():
                check_classification_targets(names)
        self.classes_, labels = np.unique(names, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(
                f"y holds only one class, {listing(self.classes_)}. Give samples of at least two."
            )
        weights = self._weighted_by_class(labels, sample_weights(sample_weight, len(labels)))
        if weights.ndim != 1:
            raise InputError(f"sample_weight has shape {weights.shape}. Give one for each sample.")
        if (weightless := np.bincount(labels, weights) == 0).any():
            raise InputError(
                f"Every sample of class {listing(self.classes_[weightless])} has zero weight. "
                "Give them weight, or leave them out."
            )
        self._keep(self._solve(features, labels, weights))
        return self

    def _solve(self, X: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> LinearModel:
        """The fit to `labels` that count from 0, given each sample's whole weight."""
        raise NotImplementedError

    def _weighted_by_class(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each sample's weight times that of its class."""
        if self.class_weight is None:
            return weights
        if self.class_weight == "balanced":
            return balanced_weights(labels, weights)
        if not isinstance(self.class_weight, dict):
            raise OptionError(
                f"class_weight is {self.class_weight!r}. Give None, 'balanced' or a dict."
            )
        classes = self.classes_.tolist()
        # A fold may lack a weighted class. But if a class also has no weight, a key is misspelt.
        unknown = [name for name in self.class_weight if name not in classes]
        if unknown and any(name not in self.class_weight for name in classes):
            raise OptionError(f"class_weight names {unknown}, but the classes are {classes}.")
        return weights * np.array([self.class_weight.get(name, 1.0) for name in classes])[labels]

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Scores (samples, classes); for two classes, (samples,) in favour of `classes_[1]`."""
        scores = self._scores(X)
        if scores.shape[1] == 2:
            return scores[:, 1] - scores[:, 0]
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest of `classes_` for each sample."""
        labels = predicted_labels(self._scores(X))
        return self.classes_[labels]


@dataclass(eq=False, repr=False)
class _LikelihoodClassifier(_Classifier, IterativeEstimator):
    _multinomial: ClassVar[bool]

    alpha: float = 1.0
    _: KW_ONLY
    l1_ratio: float = 0.0
    class_weight: ClassWeight = None

    @classmethod
    def _remedies(cls, given: Mapping[str, Any]) -> dict[str, str]:
        c = given.get("C")
        same = f"alpha={1 / float(c):g}" if isinstance(c, Real) and float(c) > 0 else "alpha"
        return super()._remedies(given) | {
            "C": f"Its penalty is alpha = 1 / C, so give {same} for the same fit.",
            "penalty": "Give l1_ratio=0 for 'l2', l1_ratio=1 for 'l1', and alpha=0 for none.",
            "multi_class": "Use LogisticRegression for two classes, SoftmaxRegression for more.",
        }

    def _solve(self, X: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> LinearModel:
        if len(self.classes_) > 2 and not self._multinomial:
            raise InputError(
                f"Only binary classification is supported. y holds {listing(self.classes_)}: "
                "use SoftmaxRegression for more than two classes."
            )
        penalty, multinomial = Penalty.of(self.alpha, self.l1_ratio), self._multinomial
        return fit_classifier(X, labels, penalty, weights, multinomial=multinomial, **self._how)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Probabilities (samples, classes), in the order of `classes_`."""
        return class_probabilities(self._scores(X))

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """Log probabilities, which stay finite where the probabilities round to zero."""
        scores = self._scores(X)
        return log_softmax(scores, axis=1) if self._multinomial else log_expit(scores * [-1, 1])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._multinomial
        return tags


class LogisticRegression(_LikelihoodClassifier):
    """Two classes, with any labels. `coef_` (1, features) favours `classes_[1]`.

    Minimises −Σ weight·log p(y) + alpha·(l1_ratio·‖w‖₁ + (1 − l1_ratio)·½‖w‖²), so `alpha` is
    scikit-learn's 1/C. `class_weight` is None, "balanced" or a dict by label.

    `l1_ratio` is the lasso's share of the penalty. `fit_intercept` and the optimiser's settings are
    those of `LinearRegression`.

    >>> model = LogisticRegression().fit([[0], [1], [3], [4]], ["face", "face", "house", "house"])
    >>> model.predict([[5]]).tolist(), model.predict_proba([[2]]).round(2).tolist()
    (['house'], [[0.5, 0.5]])
    """

    _multinomial = False


class SoftmaxRegression(_LikelihoodClassifier):
    """Multinomial regression with the objective and settings of `LogisticRegression`.

    `coef_` is (classes, features), even for two classes, and the intercepts sum to zero.

    `alpha` is the penalty's strength, `l1_ratio` the lasso's share of it, and `class_weight` is
    None, "balanced" or a dict by label.

    >>> model = SoftmaxRegression(alpha=0.1).fit([[0], [2], [4]], ["cat", "face", "house"])
    >>> model.predict([[5]]).tolist(), model.coef_.shape
    (['house'], (3, 1))
    """

    _multinomial = True


@dataclass(eq=False, repr=False)
class RidgeClassifier(_Classifier):
    """Ridge regression on labels coded ±1: a closed-form baseline, without probabilities.

    `alpha` is the penalty of `Ridge`, and `class_weight` is None, "balanced" or a dict by label.
    With `fit_intercept`, the model has an unpenalised intercept.

    >>> RidgeClassifier().fit([[0], [1], [3]], ["face", "face", "house"]).predict([[4]]).tolist()
    ['house']
    """

    alpha: float = 1.0
    _: KW_ONLY
    class_weight: ClassWeight = None
    fit_intercept: bool = True

    def _solve(self, X: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> LinearModel:
        targets, alpha = label_targets(labels), Penalty.of(self.alpha).l2
        path = ridge_path(X, targets, alpha, weights, fit_intercept=self.fit_intercept)
        return LinearModel(path.coef[0], path.intercept[0])
