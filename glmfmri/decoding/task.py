"""Everything about a decoding analysis that the table settles, checked before a voxel is read."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import pandas as pd

from glmfmri.decoding.auc import comparable_sets, has_auc
from glmfmri.decoding.by_runs import scheme_by_runs
from glmfmri.decoding.by_subjects import scheme_by_subjects
from glmfmri.decoding.labels import Labelled, read_labels
from glmfmri.decoding.options import DecodingOptions
from glmfmri.decoding.scheme import Scheme
from glmfmri.errors import OptionError

Model = Literal["logistic", "softmax", "ridge", "svm", "l1", "regression", "estimator"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Task(Scheme, Labelled):
    """The labels of the patterns in use, and the scheme by which they are validated."""

    estimator: Any = None
    """A scikit-learn estimator, which takes the place of the option `model`."""

    def model(self, searchlight: bool = False) -> Model:
        """The model that the options come to for this target, such as softmax for auto."""
        asked = self.options.model
        if self.estimator is not None:
            return "estimator"
        if not self.classes:
            return "regression"
        if asked == "auto" and searchlight:
            return "ridge"
        if asked in ("ridge", "l1", "svm"):
            return asked
        return "logistic" if len(self.classes) == 2 else "softmax"

    def model_name(self, searchlight: bool = False) -> str:
        """The name of the model, or of the scikit-learn estimator's class."""
        return self.model(searchlight) if self.estimator is None else type(self.estimator).__name__

    @property
    def has_probabilities(self) -> bool:
        """Whether the model gives each class's probability."""
        if self.estimator is not None:
            return bool(self.classes) and hasattr(self.estimator, "predict_proba")
        return self.model() in ("logistic", "softmax", "l1")


def make_task(
    table: pd.DataFrame,
    options: DecodingOptions,
    cv: Any = None,
    train: Any = None,
    test: Any = None,
    estimator: Any = None,
) -> Task:
    """`cv` is a scikit-learn splitter. `train` and `test` replace the options of those names."""
    if cv is not None and options.folds:
        raise OptionError("cv and folds both set the folds. Give one of them.")
    train, test = options.train if train is None else train, options.test if test is None else test
    labelled = read_labels(table, options, train, test)
    scheme = (scheme_by_subjects if labelled.is_between else scheme_by_runs)(labelled, cv)
    notices = [*dict.fromkeys([*labelled.notices, *scheme.shuffles.notices])]
    # A scheme may have adjusted the target, and its first labelling is the one that is predicted.
    labelled = replace(labelled, labels=scheme.shuffles.labels[0], notices=notices)
    task = Task(**vars(labelled), **vars(scheme), estimator=estimator)
    sets = comparable_sets(task, task.tested) if task.classes else []
    if options.auc and not has_auc(task.labels[task.tested], sets):
        raise OptionError(
            "The AUC ranks patterns of different classes that are held out together, and here "
            "there are none. Leave out auc, or decode classes with folds that test several."
        )
    return task
