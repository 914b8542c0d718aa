"""Predict each voxel from many features, and score the prediction on held-out runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.analyses.encoding.features import RunFeatures, new_regressors
from glmfmri.analyses.encoding.options import EncodingOptions
from glmfmri.engine.result import Result
from glmfmri.errors import DesignError, InputError, OptionError, counted, listing
from glmfmri.glm.encoding.partition import r_squared_without, unique_correlation
from glmfmri.glm.encoding.ridge import NestedRidge
from glmfmri.glm.factorise import ESTIMABLE_TOLERANCE, Factorisation, project
from glmfmri.glm.run_fit import FactoredDesign
from glmfmri.glm.units import in_common_units, signal_unit
from glmfmri.io.space import Space
from glmfmri.io.stream import Columns
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, blocks, map_threads
from glmfmri.public.arguments import checked
from glmfmri.results.names import file_labels
from glmfmri.results.outputs import Map, Output, Tsv
from glmfmri.runs.plan import Plan, censors_empty_volumes
from glmfmri.runs.reading import RunReader

FOLDS = "desc-encoding_folds"
_WEIGHTS = "desc-encoding_weights"


@dataclass(frozen=True, eq=False)
class EncodingPlan:
    """An encoding model whose runs and features have all been checked."""

    runs: Plan
    options: EncodingOptions
    features: Sequence[RunFeatures]
    names: Sequence[str]
    """The features of all runs, which are joined by name."""
    is_per_event: bool
    groups: np.ndarray
    """(features,): each one's group, from 0."""
    notices: tuple[str, ...]

    @property
    def folds(self) -> np.ndarray:
        """Each run's fold, from 0."""
        count = len(self.runs.runs)
        return np.arange(count) * min(count, self.options.folds) // count

    @property
    def regressors(self) -> tuple[str, ...]:
        """Each feature's name, with the suffix of every delay or curve."""
        return tuple(name + suffix for name in self.names for suffix in self.features[0].responses)


@dataclass(frozen=True, eq=False, repr=False)
class EncodingResult(Result):
    """An encoding model's scores and weights.

    The last axis of every array is the voxels, and those that were not tested are NaN. `image` and
    `plot` take an array's name or a regressor's. By default they give R², which `plot` draws where
    it exceeds the size of its lowest values. That is no test.

    >>> import glmfmri as gf, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> features = [rng.normal(size=(60, 2)) for run in range(3)]
    >>> runs = [gf.Run(rng.normal(100, 1, (60, 20)), None, tr=2) for run in range(3)]
    >>> result = gf.encode(runs, features)
    >>> result.r_squared.shape, len(result.folds)
    ((20,), 3)
    """

    r_squared: np.ndarray
    """The share of the variance, less confounds and drift, that is predicted in held-out runs."""
    correlation: np.ndarray
    """Of each fold and its prediction from the earlier folds, as a weighted mean. Without signal it
    is symmetric about 0, so this is the map to test in a group."""
    fold_r_squared: np.ndarray | None
    """(folds, voxels). It is not saved, so a loaded result has None."""
    fold_correlation: np.ndarray | None
    """(folds, voxels): of each fold and its prediction from all other folds. Report its mean as the
    model's accuracy, but do not test it: without signal that mean is skewed."""
    penalty: np.ndarray
    """(groups, voxels), of the fit to all runs."""
    weights: np.ndarray | None
    """(regressors, voxels), of the fit to all runs, in `unit` per unit of the feature."""
    regressors: tuple[str, ...]
    """The features' names, each with every delay or curve."""
    groups: tuple[str, ...]
    """The names of the groups of features, each of which has a penalty of its own."""
    folds: pd.DataFrame
    """A row for each fold: the runs that it holds out, and its median and largest R²."""
    space: Space
    unit: str
    """The unit of the data; by default, percent of the voxel's mean."""
    notices: tuple[str, ...] = ()
    unique: dict[str, np.ndarray] = field(default_factory=dict)
    """With the option `partition`, for each group: `r_squared` less that of the other groups."""
    unique_correlation: dict[str, np.ndarray] = field(default_factory=dict)
    """For each group, the `correlation` of what the others leave of its features. Test this."""

    @property
    def shared(self) -> np.ndarray | None:
        """What is left of `r_squared` after the `unique` parts, which several groups predict."""
        return self.r_squared - sum(self.unique.values()) if self.unique else None

    @checked
    def predict(
        self,
        features: Any = None,
        *,
        events: Any = None,
        volumes: int | None = None,
        tr: float | None = None,
    ) -> np.ndarray:
        """The series (volumes, voxels) that the `weights` predict for one new run, in `unit`.

        `features` is a table like those that were fitted. If those described events, give the
        `events` and the number of `volumes`. `tr` is by default that of the fitted runs. The
        prediction has no baseline, drift or confounds, and a word that was never fitted adds 0.
        """
        if self.weights is None:
            raise OptionError("This model has no weights to predict with. Fit it with weights.")
        regressors = new_regressors(self.record, self.regressors, features, events, volumes, tr)
        predicted = regressors.astype(np.float32) @ np.nan_to_num(self.weights)
        predicted[:, np.isnan(self.r_squared)] = np.nan
        return predicted

    def list_outputs(self) -> Iterator[Output]:
        """The maps of the scores and penalties, the table of folds, and any weights."""
        shown = self.r_squared > size_of_chance(self.r_squared)
        meaning = "Share of variance predicted, held out"
        yield self._score("r_squared", "rSquare", meaning, label="Held-out R²", shown=shown)
        meaning = "Correlation, from earlier folds"
        if self.fold_correlation is None:  # as version 0.2.0 saved it
            meaning = "Held-out correlation, mean of folds"
        offered = {"offer": "encoding correlation", "sided": "positive"}
        yield self._score("correlation", "predictionCorrelation", meaning, **offered)
        if self.fold_correlation is not None:
            meaning = "Correlation of each fold with its prediction from all the others"
            yield self._score("fold_correlation", "foldCorrelation", meaning)
        if self.fold_r_squared is not None:
            yield Map("", self.fold_r_squared, name="fold_r_squared")
        yield from self._partition()
        about = {"Description": "Ridge penalty of each group of features", "Groups": self.groups}
        yield Map("desc-encoding_stat-penalty_statmap", self.penalty, about, name="penalty")
        yield Tsv(FOLDS, self.folds, name="folds")
        if self.weights is not None:
            about = {
                "Description": "Ridge weights from all runs, one map for each row of the table",
                "Units": f"{signal_unit(self.unit)} per unit of the feature",
            }
            rows = self.regressors
            yield Map(_WEIGHTS, self.weights, about, name="weights", rows=rows, intent="effect")
            yield Tsv(_WEIGHTS, pd.DataFrame({"regressor": rows}), name="regressors")

    def _partition(self) -> Iterator[Map]:
        """The maps of the variance that each group has to itself, and of what they share."""
        for group, label in file_labels(self.unique).items():
            stem, values = f"desc-encoding_label-{label}_stat-unique", self.unique[group]
            about = {"Description": "Held-out R² less that without this group", "Group": group}
            drawn: dict[str, Any] = {"label": f"R² unique to {group}", "name": f"unique {group}"}
            shown = values > size_of_chance(self.r_squared)
            yield Map(f"{stem}RSquare_statmap", values, about, shown=shown, **drawn)
            if group in self.unique_correlation:
                yield Map(
                    f"{stem}Correlation_statmap",
                    self.unique_correlation[group],
                    about | {"Description": "Correlation of this group's own part"},
                    name=f"unique correlation {group}",
                    offer=f"encoding unique {group}",
                    sided="positive",
                )
        if self.shared is not None:
            meaning = "Held-out R² less the groups' unique parts"
            shown = self.shared > size_of_chance(self.r_squared)
            yield self._score("shared", "sharedRSquare", meaning, label="Shared R²", shown=shown)

    def _score(self, name: str, stat: str, meaning: str, **role: Any) -> Map:
        stem = f"desc-encoding_stat-{stat}_statmap"
        return Map(stem, getattr(self, name), {"Description": meaning}, name=name, **role)

    def __repr__(self) -> str:
        return (
            f"<EncodingResult: {counted(len(self.regressors), 'regressor')}, "
            f"{self.space.n_columns:,} {self.space.noun}; held-out R² up to "
            f"{np.nanmax(self.r_squared):.3f}, median {np.nanmedian(self.r_squared):.3f}>"
        )


def size_of_chance(r_squared: np.ndarray) -> float:
    """Without signal R² scatters around a little under 0, so its low tail shows the scatter."""
    return max(-float(np.nanquantile(r_squared, 0.001)), 0)


@censors_empty_volumes
def fit_encoding(runs: Plan, plan: EncodingPlan, progress: Progress) -> EncodingResult:
    """Fit and score the model. `runs` is `plan.runs`, whose empty volumes may be censored."""
    nuisance = [FactoredDesign.of(design).factors for design in runs.designs]
    features, spread = _regressors(plan, nuisance)
    data, tested, unit, notices = _data(runs, nuisance, progress)
    scale = np.where(spread > 0, spread if plan.options.standardize else 1, np.nan)
    folds = np.repeat(plan.folds, [factors.kept.sum() for factors in nuisance])
    bands = np.repeat(plan.groups, len(plan.features[0].responses))
    features /= np.nan_to_num(scale, nan=np.inf)
    ridge = NestedRidge(features, data, folds, bands, plan.options.alpha, progress)
    maps = ridge.fit(plan.options.candidates, plan.options.weights)
    if maps.weights is not None:
        np.divide(maps.weights, scale[:, None], out=maps.weights)
    unique, correlations = _partition(plan, ridge, maps.r_squared, notices)
    for values in (*maps, *unique.values(), *correlations.values()):
        if values is not None:
            values[..., ~tested] = np.nan
    if flat := [name for name, sd in zip(plan.regressors, spread, strict=True) if not sd]:
        text = f"Nothing is left of {listing(flat, 5)} after confounds and drift, so no weight."
        notices.append(Notice("constant_features", text))
    return EncodingResult(
        *maps,
        plan.regressors,
        tuple(plan.options.groups) or ("all",),
        _fold_table(plan.folds, maps.fold_r_squared),
        runs.space,
        unit,
        (*plan.notices, *notices),
        unique,
        correlations,
    )


def _partition(
    plan: EncodingPlan, ridge: NestedRidge, r_squared: np.ndarray, notices: list[str]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Each group's unique R² and correlation, if they are asked for. It adds to `notices`."""
    unique, correlations = {}, {}
    for band, group in enumerate(plan.options.groups if plan.options.partition else ()):
        if not ridge.features[:, ridge.bands != band].any():
            raise DesignError(f"Only the features of {group!r} vary. Leave partition out.")
        unique[group] = r_squared - r_squared_without(ridge, band, plan.options.candidates)
        if (correlation := unique_correlation(ridge, band)) is not None:
            correlations[group] = correlation
            continue
        text = (
            f"In some fold the other groups can make up all features of {group!r}, so its unique "
            "variance has no test. Use fewer features or fewer folds."
        )
        notices.append(Notice("no_unique_test", text))
    return unique, correlations


def _fold_table(fold_of_run: np.ndarray, r_squared: np.ndarray) -> pd.DataFrame:
    """Each fold's runs, and the median and the largest of its `r_squared` (folds, voxels)."""
    folds = np.arange(len(r_squared))
    runs = [" ".join(map(str, np.flatnonzero(fold_of_run == fold) + 1)) for fold in folds]
    median, largest = np.nanmedian(r_squared, axis=1), np.nanmax(r_squared, axis=1)
    return pd.DataFrame({"fold": folds + 1, "runs": runs, "median": median, "largest": largest})


def _regressors(plan: EncodingPlan, nuisance: list[Factorisation]) -> tuple[np.ndarray, np.ndarray]:
    """(kept volumes, regressors) less nuisance, and their SDs: 0 where only rounding is left."""
    parts, size = [], 0.0
    for features, factors in zip(plan.features, nuisance, strict=True):
        whole = features.regressors(plan.names)[factors.kept]
        basis = factors.basis[factors.kept]
        parts.append((whole - basis @ (basis.T @ whole)).astype(np.float32))
        size += np.square(whole).sum(axis=0)
    matrix = np.concatenate(parts)
    left = np.square(matrix, dtype=np.float64).sum(axis=0)
    left[left <= ESTIMABLE_TOLERANCE**4 * size] = 0
    if not left.any():
        raise DesignError("No feature varies within the runs. Check the features and confounds.")
    return matrix, np.sqrt(left / len(matrix))


@dataclass(frozen=True)
class _Levels:
    mean: np.ndarray
    data_variance: np.ndarray
    gain: np.ndarray | float = 1.0


def _data(
    runs: Plan, nuisance: list[Factorisation], progress: Progress
) -> tuple[np.ndarray, np.ndarray, str, list[str]]:
    """(kept volumes, voxels) less nuisance, the voxels that every run has, the unit and notices."""
    ends, reader = np.cumsum([run.kept.sum() for run in nuisance]), RunReader(runs, progress)
    data = np.empty((ends[-1], runs.space.n_columns), np.float32)
    parts = np.split(data, ends[:-1])
    levels = [_clean(reader.read(k), factors, parts[k]) for k, factors in enumerate(nuisance)]
    levels, unit, notices = in_common_units(levels, runs.model.scale)
    tested = np.isfinite(np.sum([run.mean * run.gain for run in levels], axis=0))
    if not tested.any():
        raise InputError("No voxel of the mask varies in every run. Check the mask and the runs.")
    for part, run in zip(parts, levels, strict=True):
        part *= np.where(tested, run.gain, 0).astype(np.float32)
    if lost := int((~tested).sum()):
        text = f"{lost:,} {runs.space.noun} are constant or not finite in some run, and are NaN."
        notices.append(Notice("untested_voxels", text))
    return data, tested, unit, notices


def _clean(columns: Columns, factors: Factorisation, out: np.ndarray) -> _Levels:
    mean, variance = np.empty((2, out.shape[1]))
    basis = factors.basis[factors.kept]

    def clean(voxels: slice) -> None:
        ols = project(factors, columns.values[:, voxels])
        series = ols.series[factors.kept]
        out[:, voxels] = series - basis @ ols.coordinates
        mean[voxels] = np.where(ols.tested, columns.offset[voxels] + series.mean(axis=0), np.nan)
        variance[voxels] = ols.residual_ss / factors.dof

    map_threads(clean, blocks(out.shape[1], 2048))
    return _Levels(mean, variance)
