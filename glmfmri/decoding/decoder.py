"""One model of all the training patterns, which predicts new ones."""

import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from glmfmri import hooks
from glmfmri.decoding import columns
from glmfmri.decoding.covariates import Covariate, covariate_fit
from glmfmri.decoding.estimator import FittedEstimator
from glmfmri.decoding.features import Features, standardise
from glmfmri.decoding.folds import Fold
from glmfmri.decoding.nested import Trainer
from glmfmri.decoding.task import Task
from glmfmri.errors import InputError, OptionError, listing, warn_of
from glmfmri.io.maps import read_maps
from glmfmri.io.space import Space
from glmfmri.models.losses import class_probabilities, predicted_labels
from glmfmri.notices import Notice
from glmfmri.parallel import blocks
from glmfmri.paths import user_path

_BLOCK = 1024
_MOST_RUN_SHIFT = 0.5
_PLAIN_FIELDS = ("model", "target", "has_probabilities", "gain", "trained_labels", "run_shift")
_ARRAY_FIELDS = ("columns", "mean", "scale", "slopes", "weights", "intercept", "baseline")


@dataclass(frozen=True, eq=False, repr=False)
class Decoder:
    """A model that was trained on all patterns, and can `predict` new ones.

    A pattern x with the covariates c is standardised as z = (x − `mean` − c·`slopes`)·`scale`,
    and its scores are `gain`·`weights`·z + `intercept`. Arrays of voxels have one for each of
    `columns`.

    >>> import glmfmri as gf, numpy as np
    >>> labels, runs = np.tile([0, 1], 12), np.repeat([1, 2, 3], 8)
    >>> patterns = np.random.default_rng(0).normal(size=(24, 20)) + 2 * labels[:, None]
    >>> gf.decode(patterns, labels, runs).decoder.predict(patterns, runs)[:4]
    array([0, 1, 0, 1])
    """

    model: str
    """The name of the model, or of the scikit-learn estimator's class."""
    target: str
    """The column that it predicts."""
    classes: tuple[Any, ...]
    """Empty for a continuous target."""
    has_probabilities: bool
    """Whether it can give each class's probability."""
    space: Space
    """Where the training patterns' columns lie."""
    columns: np.ndarray
    """The columns of `space` that it reads."""
    mean: np.ndarray
    scale: np.ndarray
    covariates: tuple[Covariate, ...]
    """The variables, such as site or age, whose effect is removed from each pattern."""
    slopes: np.ndarray
    """(the covariates' columns, voxels)."""
    weights: np.ndarray | None
    """(outputs, voxels); None if `estimator` is not linear."""
    gain: float
    intercept: np.ndarray
    baseline: np.ndarray | None
    """If its training runs were centred, their average mean."""
    run_shift: float
    """How far those runs' means moved the scores, over the SD of the scores within runs."""
    trained_labels: tuple[str, ...]
    """The values of `target` that made up the classes, as `columns.spelling` gives them."""
    estimator: FittedEstimator | None = None
    """The fitted scikit-learn estimator, if one was given as the model."""

    def predict(
        self, data: Any, groups: Any = None, *, covariates: Any = None, centre: bool | None = None
    ) -> np.ndarray:
        """The class or value of each pattern; None or NaN for one that has no values at all.

        `data` is a `Patterns` or its folder, images on the decoder's grid, or an array with the
        columns of its training data.

        If its training runs were centred, so is each of `groups`, which a `Patterns`
        brings along. With no groups or with `centre=False`, the training runs' mean is subtracted
        instead, and no pattern affects another. `covariates` has a row for each pattern.
        """
        return named_predictions(self._scores(data, groups, covariates, centre), self.classes)

    def probabilities(
        self, data: Any, groups: Any = None, *, covariates: Any = None, centre: bool | None = None
    ) -> np.ndarray:
        """(patterns, classes), for the arguments of `predict`."""
        if not self.has_probabilities:
            raise OptionError(f"The model {self.model} gives no probabilities. Use logistic.")
        return class_probabilities(self._scores(data, groups, covariates, centre))

    def as_plain(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Its fields as JSON values and as arrays, but for the space and any `estimator`."""
        description = {name: getattr(self, name) for name in _PLAIN_FIELDS} | {
            "classes": [c if isinstance(c, str | int | float) else str(c) for c in self.classes],
            "covariates": [vars(covariate) for covariate in self.covariates],
        }
        return description, {name: getattr(self, name) for name in _ARRAY_FIELDS}

    @classmethod
    def from_plain(cls, plain: dict[str, Any], arrays: dict[str, Any], space: Space) -> Self:
        """The decoder that `as_plain` described. JSON has lists for tuples, and null for ∞."""
        fields = {name: plain[name] for name in _PLAIN_FIELDS}
        fields |= {name: arrays.get(name) for name in _ARRAY_FIELDS}
        fields |= {name: tuple(plain[name]) for name in ("classes", "trained_labels")}
        fields["run_shift"] = np.inf if plain["run_shift"] is None else plain["run_shift"]
        covariates = (Covariate(**c | {"levels": tuple(c["levels"])}) for c in plain["covariates"])
        return cls(**fields, space=space, covariates=tuple(covariates))

    def __repr__(self) -> str:
        what = listing(self.classes) if self.classes else self.target
        return f"<Decoder: {self.model} for {what}, from {len(self.columns):,} {self.space.noun}>"

    def _scores(self, data: Any, groups: Any, covariates: Any, centre: bool | None) -> np.ndarray:
        """(patterns, outputs), with NaN for a pattern that has no values."""
        values, table = self._read(data)
        present = np.isfinite(values).any(axis=1)
        if (lacking := ~np.isfinite(values[present]).all(axis=0)).any() or not present.any():
            raise InputError(
                f"The new patterns have no value in {lacking.sum() or len(lacking):,} of the "
                f"{len(lacking):,} {self.space.noun} that the decoder reads. Train it with a mask "
                "of those that both have."
            )
        values = self._centred(values, table, groups, centre) - self.mean
        if self.covariates or covariates is not None:
            values -= self._design(table if covariates is None else covariates, len(values))
        scores = np.full((len(values), len(self.intercept)), np.nan)
        scaled = values[present] * self.scale
        if self.estimator is not None:
            scores[present] = self.estimator.scores(scaled)
        elif self.weights is not None:
            scores[present] = self.gain * scaled @ self.weights.T + self.intercept
        else:
            raise OptionError(f"{self.model} is not linear, so it was not saved. Decode again.")
        return scores

    def _read(self, data: Any) -> tuple[np.ndarray, pd.DataFrame | None]:
        """(patterns, voxels) in float64, and the table of a `Patterns`."""
        if isinstance(data, str | os.PathLike) and user_path(data).is_dir():
            data = hooks.load(data)
        if hasattr(data, "table") and hasattr(data, "space"):
            values, space, table = data.data, data.space, data.table
        else:
            source = data.to_numpy() if isinstance(data, pd.DataFrame) else data
            maps = read_maps(source)
            values, space, table = maps.values, maps.space, None
        ours, theirs = self.space.layout, space.layout
        are_plain = ours is None and theirs is None and space.mask.shape == self.space.mask.shape
        if not are_plain and theirs is None and values.shape[1] == self.space.n_columns:
            return values[:, self.columns].astype(np.float64), table
        if not are_plain and (ours is None or not ours.matches(theirs)):
            raise InputError(
                f"The new patterns ({theirs or f'{values.shape[1]:,} columns'}) are not on the "
                f"decoder's grid ({ours or f'{self.space.n_columns:,} columns'}). Give patterns in "
                "the space that it was trained in."
            )
        wanted = pd.Index(space.voxels).get_indexer(self.space.voxels[self.columns])
        return np.where(wanted >= 0, values[:, wanted].astype(np.float64), np.nan), table

    def _centred(
        self, values: np.ndarray, table: pd.DataFrame | None, groups: Any, centre: bool | None
    ) -> np.ndarray:
        """`values` less each run's mean, or less the training runs' mean, as `predict` says."""
        if self.baseline is None:
            if centre:
                raise OptionError("The decoder was trained without centring. Leave out centre.")
            return values
        if groups is None and table is not None and "run" in table:
            groups = table["run"]
        if groups is None and centre:
            groups = np.ones(len(values), int)
        if groups is None or centre is False:
            if centre is None and self.run_shift > _MOST_RUN_SHIFT:
                text = (
                    "The decoder was trained on centred runs, whose means differed enough to move "
                    "its predictions. Give each new pattern's run as groups, to centre them too."
                )
                warn_of([Notice("new_runs_not_centred", text, "warning")])
            return values - self.baseline
        if np.shape(groups) != (len(values),):
            raise InputError(f"Give groups a run for each of the {len(values)} new patterns.")
        frame, rows = pd.DataFrame({"run": np.asarray(groups)}), np.arange(len(values))
        runs, names = columns.codes(frame, "run", "groups", rows)
        for run, name in enumerate(names):
            inside = runs == run
            values[inside] -= values[self._comparable(inside, values, table, name)].mean(axis=0)
        return values

    def _comparable(
        self, in_run: np.ndarray, values: np.ndarray, table: pd.DataFrame | None, name: Any
    ) -> np.ndarray:
        """The patterns whose mean centres a run: as in training, the usable ones of its classes."""
        rows = in_run & np.isfinite(values[:, 0])
        kinds = rows.sum()
        if table is not None:
            rows &= columns.usable_rows(table)
        if table is not None and self.target in table:
            labels = table[self.target].map(columns.spelling)
            if (known := rows & labels.isin(self.trained_labels).to_numpy()).any():
                rows, kinds = known, labels[known].nunique()
        if min(kinds, rows.sum()) < 2:
            raise InputError(
                f"Run {name} of the new patterns has fewer than two patterns or classes, so "
                "centring would erase its signal. Give centre=False."
            )
        return rows

    def _design(self, covariates: Any, count: int) -> np.ndarray:
        """What the covariates add to each pattern: (patterns, voxels)."""
        names = [covariate.name for covariate in self.covariates]
        if not names:
            raise OptionError("The decoder was trained without covariates. Leave them out.")
        table = None if covariates is None else covariate_table(covariates)
        if table is not None and not isinstance(covariates, pd.DataFrame | dict):
            table = table.set_axis(names, axis=1) if table.shape[1] == len(names) else None
        if table is None or len(table) != count:
            raise InputError(
                f"The decoder removes {listing(names)}. Give covariates as a table with those "
                f"columns, and a row for each of the {count} new patterns."
            )
        rows = np.arange(count)
        return np.hstack([one.design(table, rows) for one in self.covariates]) @ self.slopes


def covariate_table(values: Any) -> pd.DataFrame:
    """A DataFrame, a dict, a Series or an array as a table, with text for its columns' names."""
    try:
        table = pd.DataFrame(values)
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot read the covariates as a table: {error}") from None
    return table.rename(columns=lambda n: n if isinstance(n, str) else f"covariate {n}")


def named_predictions(scores: np.ndarray, classes: tuple[Any, ...]) -> np.ndarray:
    """Classes or values for `scores` (patterns, outputs); None or NaN where those are NaN."""
    if not classes:
        return scores[:, 0]
    names = pd.Series(classes).to_numpy()[predicted_labels(scores)]
    known = np.isfinite(scores[:, 0])
    return names if known.all() else np.where(known, names.astype(object), np.array(None))


def train_decoder(
    features: Features, task: Task, space: Space
) -> tuple[Decoder, np.ndarray | None]:
    """The procedure of a training fold on every pattern that some fold trains on.

    A linear model comes with its Haufe patterns (outputs, columns of the space).
    """
    values, rows = features.values, np.unique(np.concatenate([fold.train for fold in task.folds]))
    # The first pattern is also "tested", and its scores give away the intercept.
    trainer = Trainer(values, Fold("all", rows, rows[:1]), task)
    trained, design = trainer(task.labels[None]), task.covariates_of(rows)
    weights = trainer.learner.weights(task.labels[rows], trained.coef[0])
    (mean, scale), scores = np.empty((2, values.shape[1])), np.zeros((len(rows), task.n_outputs))
    slopes = np.zeros((0 if design is None else design.shape[1], values.shape[1]))
    for block in blocks(values.shape[1], _BLOCK):
        part = values[rows, block].astype(np.float64)
        scaled, scale[block] = standardise(part, len(rows), covariates=design)
        mean[block] = part.mean(axis=0)
        scores += 0 if weights is None else scaled @ weights[:, block].T
        if design is not None:
            slopes[:, block] = covariate_fit(design, slice(None))[1] @ (part - mean[block])
            mean[block] -= design.mean(axis=0) @ slopes[:, block]
    baseline, run_shift = None, np.inf
    if task.centred:
        baselines = features.baselines[np.unique(task.strata[rows])]
        baseline = baselines.mean(axis=0)
    if weights is not None and task.centred:
        within = (values @ (weights * scale).T.astype(values.dtype)).std()
        run_shift = float(((baselines - baseline) @ (weights * scale).T).std() / (within or 1))
    labels = task.table[task.options.target].iloc[task.rows] if task.classes else pd.Series([])
    decoder = Decoder(
        model=task.model_name(),
        target=task.options.target,
        classes=task.classes,
        has_probabilities=task.has_probabilities,
        space=space,
        columns=features.columns,
        mean=mean,
        scale=scale,
        covariates=task.covariates,
        slopes=slopes,
        weights=weights,
        gain=float(trained.gain[0]),
        intercept=trained.scores[0, 0] - trained.gain[0] * scores[0],
        baseline=baseline,
        run_shift=run_shift,
        trained_labels=tuple(labels.map(columns.spelling).unique()),
        estimator=trained.coef[0] if weights is None else None,
    )
    return decoder, None if weights is None else features.spread(_haufe(values, rows, scores))


def _haufe(values: np.ndarray, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Cov(X, s)·Cov(s)⁺ (outputs, voxels) for the `scores` s of `rows`, scaled to a variance of 1.

    They have the data's units.
    """
    if scores.shape[1] > 1:  # what all classes share decides nothing, and would invert as noise
        scores = scores - scores.mean(axis=1, keepdims=True)
    regress = np.linalg.pinv(scores, rtol=1e-6) * scores.std()
    return np.hstack([regress @ values[rows, block] for block in blocks(values.shape[1], _BLOCK)])
