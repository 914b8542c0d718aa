"""A cross-validation's held-out predictions, and what follows from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.decoding.auc import auc, comparable_sets, has_auc
from glmfmri.decoding.balance import class_counts
from glmfmri.decoding.decoder import named_predictions
from glmfmri.decoding.features import Features
from glmfmri.decoding.nested import Trained
from glmfmri.decoding.scoring import Scorer, predict
from glmfmri.decoding.task import Task
from glmfmri.models.losses import class_probabilities
from glmfmri.notices import Notice


@dataclass(frozen=True, eq=False, repr=False)
class Validated:
    """The fits of all folds. `glmfmri.DecodingResult` explains what is derived from them."""

    task: Task
    features: Features
    trained: Sequence[Trained]
    """A fit for each fold."""
    null: np.ndarray
    """What p ranks, for each permutation. In cross-decoding, the training side's come first."""

    @cached_property
    def row(self) -> dict[str, Any]:
        """Its voxels, the measures of all held-out patterns, and chance."""
        measures = self._measures(self.task.tested, self._scores)
        return {"voxels": len(self.features.columns), **measures, "chance": self._chance()}

    @cached_property
    def statistics(self) -> np.ndarray:
        """The score that is tested, with cross-decoding's ties broken, and then `null`."""
        scorer = Scorer(self.task, self.task.labels[None], self.task.tested)
        return np.append(scorer.with_statistic(self._scores[None])[1], self.null)

    @property
    def unconverged(self) -> int:
        """How many of the folds' fits did not converge."""
        return sum(not fit.converged.all() for fit in self.trained)

    def notices(self) -> Iterator[Notice]:
        """What is to be said of the folds' fits."""
        task, folds, voxels = self.task, len(self.trained), len(self.features.columns)
        if count := sum(fit.untuned.all() for fit in self.trained):
            text = (
                f"In {count} of {folds} folds the training {task.unit} were too few to choose "
                "the penalty by nested validation, so a moderate one was used. Probabilities are "
                "then not calibrated, and predictions may favour a large class."
            )
            yield Notice("default_penalty", text)
        if self.unconverged:
            text = f"In {self.unconverged} of {folds} folds the fit did not converge. Raise alpha."
            yield Notice("not_converged", text, "warning")
        if (task.options.select or 0) >= voxels:
            yield Notice("all_selected", f"There are only {voxels:,} voxels, so all were selected.")

    def _chance(self) -> float:
        """The accuracy of naming the commonest class of each run or site; 0 for a correlation."""
        task, tested = self.task, self.task.tested
        if not task.classes:
            return 0.0
        counts = class_counts(task.labels[tested], task.runs[tested])
        return float(counts.max(axis=1).sum() / len(tested))

    @property
    def confusion(self) -> np.ndarray:
        """(true classes, predicted classes): the counts of held-out patterns."""
        true, predicted = self.task.labels[self.task.tested], predict(self.task, self._scores)
        return class_counts(predicted, true, len(self.task.classes))

    @property
    def folds(self) -> list[dict[str, Any]]:
        """Each fold's name, sizes, penalty and measures."""
        return [
            {"fold": fold.name, "n_train": len(fold.train), "n_test": len(fold.test)}
            | {"alpha": fit.alpha[0]}
            | self._measures(fold.test, fit.scores[0])
            for fold, fit in zip(self.task.folds, self.trained, strict=True)
        ]

    def by_pattern(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The prediction of each pattern given, and any probabilities.

        A splitter may test a pattern several times, or never.
        """
        means = pd.DataFrame(self._scores).groupby(self.task.rows[self.task.tested]).mean()
        scores = means.reindex(range(len(self.task.table))).to_numpy()
        probabilities = class_probabilities(scores) if self.task.has_probabilities else None
        return named_predictions(scores, self.task.classes), probabilities

    @property
    def table(self) -> pd.DataFrame:
        task, tested, predicted = self.task, self.task.tested, predict(self.task, self._scores)
        named = pd.Series(task.classes).to_numpy().take if task.classes else np.asarray
        columns: dict[str, Any] = {"pattern": task.rows[tested] + 1}
        if task.subjects is None:
            columns["run"] = task.run_names[task.runs[tested]]
        else:
            columns["subject"] = task.subject_names[task.subjects[tested]]
        columns["fold"] = [fold.name for fold in task.folds for _ in fold.test]
        columns |= {"true": named(task.labels[tested]), "predicted": named(predicted)}
        if self.task.has_probabilities:
            names = (f"probability_{name}" for name in task.classes)
            columns |= dict(zip(names, class_probabilities(self._scores).T, strict=True))
        return pd.DataFrame(columns).sort_values("pattern", kind="stable", ignore_index=True)

    @cached_property
    def _scores(self) -> np.ndarray:
        """(tested patterns, outputs), in the order of the folds."""
        return np.concatenate([fit.scores[0] for fit in self.trained])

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
