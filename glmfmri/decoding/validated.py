"""A cross-validation's held-out predictions, and what follows from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.decoding.auc import auc, comparable_sets, has_auc
from glmfmri.decoding.balance import class_counts
from glmfmri.decoding.decoder import Decoder, haufe_patterns, named_predictions, train_decoder
from glmfmri.decoding.features import Features
from glmfmri.decoding.nested import Trained
from glmfmri.decoding.scoring import Scorer, predict
from glmfmri.decoding.task import Task
from glmfmri.io.space import Space
from glmfmri.models.losses import class_probabilities


@dataclass(frozen=True, eq=False, repr=False)
class Validated:
    """The fits of all folds. `glmfmri.DecodingResult` explains what is derived from them."""

    task: Task
    features: Features
    space: Space
    trained: tuple[Trained, ...]
    """A fit for each fold."""
    null: np.ndarray
    """`statistic` for each permutation; in cross-decoding, the training side's come first."""

    @cached_property
    def measures(self) -> dict[str, float]:
        """Accuracy, balanced accuracy and AUC, or correlation and r2, of all held-out patterns."""
        return self._measures(self.task.tested, self._scores)

    @cached_property
    def statistic(self) -> float:
        """What p ranks: the score that is tested, with cross-decoding's ties broken."""
        scorer = Scorer(self.task, self.task.labels[None], self.task.tested)
        return float(scorer.with_statistic(self._scores[None])[1][0])

    @property
    def statistics(self) -> np.ndarray:
        """(1 + permutations, 1): `statistic` and then `null`, as a column for one place."""
        return np.append(self.statistic, self.null)[:, None]

    @property
    def chance(self) -> float:
        """The accuracy of naming the commonest class of each run or site; 0 for a correlation."""
        if not self.task.classes:
            return 0.0
        counts = class_counts(self._true, self.task.runs[self.task.tested])
        return float(counts.max(axis=1).sum() / len(self._true))

    @property
    def confusion(self) -> np.ndarray:
        """(true classes, predicted classes): the counts of held-out patterns."""
        return class_counts(self._predicted, self._true, len(self.task.classes))

    @property
    def folds(self) -> list[dict[str, Any]]:
        """Each fold's name, sizes, penalty and measures."""
        return [
            {"fold": fold.name, "n_train": len(fold.train), "n_test": len(fold.test)}
            | {"alpha": fit.alpha[0]}
            | self._measures(fold.test, fit.scores[0])
            for fold, fit in zip(self.task.folds, self.trained, strict=True)
        ]

    @property
    def predictions(self) -> np.ndarray:
        return named_predictions(self._mean_scores(), self.task.classes)

    @property
    def probabilities(self) -> np.ndarray | None:
        return class_probabilities(self._mean_scores()) if self.task.has_probabilities else None

    @property
    def table(self) -> pd.DataFrame:
        task, tested = self.task, self.task.tested
        named = pd.Series(task.classes).to_numpy().take if task.classes else np.asarray
        columns: dict[str, Any] = {"pattern": task.rows[tested] + 1}
        if task.subjects is None:
            columns["run"] = task.run_names[task.runs[tested]]
        else:
            columns["subject"] = task.subject_names[task.subjects[tested]]
        columns["fold"] = [fold.name for fold in task.folds for _ in fold.test]
        columns |= {"true": named(self._true), "predicted": named(self._predicted)}
        if self.task.has_probabilities:
            names = (f"probability_{name}" for name in task.classes)
            columns |= dict(zip(names, class_probabilities(self._scores).T, strict=True))
        return pd.DataFrame(columns).sort_values("pattern", kind="stable", ignore_index=True)

    @cached_property
    def decoder(self) -> Decoder:
        return train_decoder(self.features, self.task, self.space)

    @cached_property
    def patterns(self) -> np.ndarray | None:
        if (weights := self.decoder.weights) is None:
            return None
        return self.features.spread(haufe_patterns(self.features.values, self.task, weights))

    @cached_property
    def _scores(self) -> np.ndarray:
        """(tested patterns, outputs), in the order of the folds."""
        return np.concatenate([fit.scores[0] for fit in self.trained])

    @property
    def _predicted(self) -> np.ndarray:
        return predict(self.task, self._scores)

    @property
    def _true(self) -> np.ndarray:
        return self.task.labels[self.task.tested]

    def _mean_scores(self) -> np.ndarray:
        """(patterns given, outputs). A splitter may test a pattern several times, or never."""
        by_pattern = pd.DataFrame(self._scores).groupby(self.task.rows[self.task.tested]).mean()
        return by_pattern.reindex(range(len(self.task.table))).to_numpy()

    def _measures(self, rows: np.ndarray, scores: np.ndarray) -> dict[str, float]:
        true, predicted = self.task.labels[rows], predict(self.task, scores)
        score = float(Scorer(self.task, self.task.labels[None], rows)(predicted[None])[0])
        if self.task.classes:
            accuracy = float(np.mean(predicted == true))
            is_same = abs(score - accuracy) < 1e-12  # with equal classes, but for rounding
            measures = {"accuracy": accuracy, "balanced_accuracy": accuracy if is_same else score}
            if has_auc(true, sets := comparable_sets(self.task, rows)):
                measures["auc"] = float(auc(scores[None], true[None], sets)[0])
            return measures
        r2 = 1 - np.mean((predicted - true) ** 2) / true.var() if true.var() else np.nan
        return {"correlation": score, "r2": float(r2)}
