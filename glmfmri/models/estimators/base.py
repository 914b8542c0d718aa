"""What the estimators share: checking input, and keeping a fit."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from glmfmri.errors import GlmfmriWarning, InputError, OptionError
from glmfmri.models.checks import finite
from glmfmri.models.fitting import IterativeFit
from glmfmri.models.optimisers import Optimiser
from glmfmri.models.ridge import LinearModel

_NO_EFFECT = ("copy_X", "dual", "n_jobs", "precompute", "selection", "verbose")


class NotConvergedWarning(GlmfmriWarning, ConvergenceWarning):
    """An optimiser stopped short of the optimum."""


@contextmanager
def as_input_error() -> Iterator[None]:
    """Raise scikit-learn's complaints about data as our own."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None


def _would_pass(X: Any, y: Any) -> bool:
    """Whether these are plain arrays that can skip scikit-learn's checks, which outlast a fit."""
    is_plain = type(X) is type(y) is np.ndarray and X.dtype == float and y.dtype.kind in "if"
    return is_plain and X.ndim == 2 and X.size and y.shape == X.shape[:1] and np.isfinite(y).all()


class Estimator(BaseEstimator):
    """A scikit-learn estimator that checks its data, and explains misspelt parameters."""

    def __new__(cls, *values: Any, **params: Any) -> Self:
        cls._refuse_other_spellings(params)
        return super().__new__(cls)

    def set_params(self, **params: Any) -> Self:
        """Set parameters, as a search does."""
        self._refuse_other_spellings(params)
        return super().set_params(**params)

    @classmethod
    def _remedies(cls, given: Mapping[str, Any]) -> dict[str, str]:
        """What to do in place of each parameter that only scikit-learn's estimator has."""
        return dict.fromkeys(_NO_EFFECT, "It would not change the fit, so leave it out.")

    @classmethod
    def _refuse_other_spellings(cls, given: Mapping[str, Any]) -> None:
        for name, remedy in cls._remedies(given).items():
            if name in given:
                raise OptionError(f"{cls.__name__} has no parameter {name}. {remedy}")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validated(self, *data: Any, **rules: Any) -> Any:
        """Dense X, or X and y. NaN in X is left to `finite`, whose message says where it is."""
        data = tuple(array.toarray() if issparse(array) else array for array in data)
        rules["skip_check_array"] = len(data) == 2 and _would_pass(*data)
        with as_input_error():
            return validate_data(self, *data, dtype=np.float64, ensure_all_finite=False, **rules)

    def _new_features(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return finite(self._validated(X, reset=False), "X")


class LinearEstimator(Estimator):
    """An estimator whose scores are X·coef_ᵀ + intercept_."""

    def _keep(self, fit: LinearModel, *, single_target: bool = False) -> None:
        """Store a fit under scikit-learn's names, and warn if it did not converge."""
        self.coef_ = fit.coef[0] if single_target else fit.coef
        self.intercept_ = fit.intercept[0] if single_target else fit.intercept
        if isinstance(fit, IterativeFit):
            self.loss_history_, self.n_iter_ = fit.history, max(len(fit.history) - 1, 1)
            self.excess_, self.converged_, self.notices_ = fit.excess, fit.converged, fit.notices
            for notice in fit.notices:
                warnings.warn(notice, NotConvergedWarning, stacklevel=3)

    def _scores(self, X: ArrayLike) -> np.ndarray:
        return self._new_features(X) @ self.coef_.T + self.intercept_


class Regressor(MultiOutputMixin, RegressorMixin, LinearEstimator):
    """A linear estimator of one continuous target or many."""

    def _training_data(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        features, targets = self._validated(X, y, multi_output=True)
        with as_input_error():
            return features, np.asarray(targets, dtype=np.float64)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predictions (samples,) or (samples, targets), as y was given."""
        return self._scores(X)


@dataclass(eq=False, repr=False)
class IterativeEstimator(LinearEstimator):
    """An estimator with a choice of optimiser.

    With `fit_intercept`, the model has an intercept. `solver`, `tol`, `max_iter`, `step_scale`,
    `batch_size` and `random_state` are the fields of `Optimiser`, which describes them.
    """

    _: KW_ONLY
    fit_intercept: bool = True
    solver: str = "auto"
    tol: float | None = None
    max_iter: int | None = None
    step_scale: float = 1.0
    batch_size: int = 32
    random_state: int | None = 0

    @property
    def _how(self) -> dict[str, Any]:
        """The keywords that `fit_classifier` and `fit_regression` both take."""
        optimiser = Optimiser(**{name: getattr(self, name) for name in Optimiser.model_fields})
        return {"fit_intercept": self.fit_intercept, "optimiser": optimiser}
