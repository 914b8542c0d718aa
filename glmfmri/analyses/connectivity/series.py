"""Beta series: from trial estimates and regions to correlations that can be contrasted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmfmri import display, hooks
from glmfmri.decoding.trial_lags import Lags
from glmfmri.engine.loading import as_result
from glmfmri.errors import (
    InputError,
    NotEstimableError,
    OptionError,
    counted,
    listing,
    suggestion,
    warn_of,
)
from glmfmri.glm import Contrast
from glmfmri.glm.across_runs import independent_rows
from glmfmri.glm.connectivity.series import (
    SeriesModel,
    TrialEstimator,
    linear_estimators,
)
from glmfmri.glm.expressions import ContrastSpec, Weights, parse_contrast
from glmfmri.inference.cutoffs import benjamini_hochberg, holm, p_of
from glmfmri.io.regions import RegionColumns, Regions
from glmfmri.io.regions.regions import empty_regions
from glmfmri.io.smoothing import check_smoothing
from glmfmri.io.space import Space
from glmfmri.io.stream import smooth_maps
from glmfmri.notices import Notice
from glmfmri.options import Options
from glmfmri.patterns.patterns import Patterns
from glmfmri.patterns.places import REGIONS_WANTED, Places, named_places
from glmfmri.saving import Folder, has_origin, save_result, with_origin
from glmfmri.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

UNIT = "Fisher z"
_LEAST_DOF = 4  # with fewer, Fisher's z is far from normal
_SEEDS_AT_ONCE = 8
_DENOISED = Notice(
    "denoised_series",
    "The trial estimates were cleared of what voxels share, which may include the connectivity "
    "that is sought. Estimate them with denoise='none'.",
    "warning",
)
_SMOOTHED = Notice(
    "smoothed_seed",
    "The trial estimates were smoothed, so the regions hold their neighbours' signal. Give smooth "
    "to beta_series, and not to fit_trials.",
    "warning",
)
_UNKNOWN_ESTIMATOR = Notice(
    "unknown_estimator",
    "These patterns are not as fit_trials gave them, so trials are taken to be independent and the "
    "response to fit. If they are not, p-values are too small.",
    "warning",
)


@dataclass(frozen=True, eq=False, repr=False)
class BetaSeries:
    """Correlations over the trials of each condition, as Fisher's z.

    `contrast` gives a map from a seed, and `between` and `matrix` give all pairs of regions.
    `regions` has each region's columns of the `space`, and `notices` are what was left out.

    >>> import numpy as np, pandas as pd, glmfmri as gf
    >>> events = pd.DataFrame({"onset": range(4, 200, 12), "duration": 1, "trial_type": "face"})
    >>> bold = np.random.default_rng(0).normal(100, 1, (110, 20))  # volumes by voxels
    >>> patterns = gf.fit_trials(gf.Run(bold, events, tr=2), method="lsa")
    >>> gf.beta_series(patterns, np.arange(20) < 5).conditions
    ['face']
    """

    regions: RegionColumns
    """The seeds, and the columns of `space` that each covers."""
    series: np.ndarray
    """(trials, regions): each region's mean estimate, without smoothing."""
    table: pd.DataFrame
    """The trials that are used."""
    space: Space
    """Where the voxels lie. It turns arrays into images."""
    notices: tuple[str, ...]
    """What was decided or left out."""
    _voxels: np.ndarray
    _model: SeriesModel
    too_few: dict[str, str]
    """Why each of the other conditions cannot be correlated."""
    _unit: str
    """That of the trials' estimates."""
    _of_trials: tuple[str, ...]
    """The notices and warnings of those estimates."""
    _maps: dict[str, tuple[np.ndarray, float]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The regions' names, in the order of the columns of `series`."""
        return [str(name) for name in self.regions.names]

    @property
    def conditions(self) -> list[str]:
        """The conditions that have enough trials to be correlated."""
        return list(self._model.members)

    @property
    def pairs(self) -> pd.DataFrame:
        """The two regions of each column of `between`."""
        first, second = np.array(self.names)[np.array(np.triu_indices(len(self.names), 1))]
        return pd.DataFrame({"region": first, "other": second})

    def __repr__(self) -> str:
        sizes = f"{counted(len(self.regions), 'region')}, {counted(len(self.table), 'trial')}"
        return f"<BetaSeries: {sizes}; {listing(self.conditions, 8)}>"

    def _repr_html_(self) -> str:
        trials = self.table.groupby("trial_type")["run"].agg(trials="size", runs="nunique")
        regions = f"Regions: {listing(self.names)}. Effects in {UNIT}."
        summary: Any = [regions, Table(trials.reset_index())]
        return display.summary_html("Beta series", summary, (*self.notices, *self.too_few.values()))

    def plot(self, spec: ContrastSpec | Weights) -> "Figure":
        """Draw a contrast's `matrix` or, if there is only one region, its unthresholded map."""
        if len(self.names) == 1:
            return self.contrast(spec).plot()
        return hooks.plot("plot_matrix", self.matrix(spec), label=UNIT)

    def save(
        self,
        folder: Folder,
        contrasts: str | Sequence[str] | Mapping[str, ContrastSpec] | None = None,
        *,
        threshold: Options | None = None,
        report: bool = True,
    ) -> Path:
        """Write the files and `report` that `glmfmri connectivity` would, and return the `folder`.

        `contrasts` and `threshold` are as in `Fit.save`. Masks and spheres get maps, and so do the
        regions of an atlas that has at most 20. All pairs are tested.
        """
        return save_result(self, folder, report, contrasts=contrasts, threshold=threshold)

    def contrast(self, spec: ContrastSpec | Weights, seed: str | int | None = None) -> Contrast:
        """Test "face - house", or "face" alone, between a seed and every voxel outside it.

        `seed` is a region's name, and is needed if there are several.
        """
        weights, name = self._weights(spec), self.names[0] if seed is None else str(seed)
        if seed is None and len(self.names) > 1:
            raise OptionError(
                f"There are {len(self.names)} regions. Choose one, as in seed={name!r}, or call "
                "`between` or `matrix` for all pairs."
            )
        if name not in self.names:
            raise OptionError(f"There is no region {name!r}. {suggestion(name, self.names)}")
        if name not in self._maps:
            # Clearing the voxels is most of the work, and serves the neighbouring seeds too.
            first = self.names.index(name) // _SEEDS_AT_ONCE * _SEEDS_AT_ONCE
            seeds = self.series[:, first : first + _SEEDS_AT_ONCE]
            maps = self._model.fisher_z(seeds, self._voxels).swapaxes(0, 1)
            self._maps.clear()
            for index, excess in enumerate(self._model.excess(seeds, self._voxels)):
                maps[index][:, self.regions.members[first + index]] = np.nan
                self._maps[self.names[first + index]] = maps[index], excess
        return self._tested(weights, *self._maps[name], self.space)

    def between(self, spec: ContrastSpec | Weights) -> Contrast:
        """The same test with a column for each of the `pairs`, for thresholds and group models."""
        if len(self.names) < 2:
            raise OptionError("Pairs need several regions. Give an atlas, or call `contrast`.")
        z, excess = self._of_pairs
        return self._tested(self._weights(spec), z, excess, Space(np.ones(len(excess), bool)))

    def matrix(self, spec: ContrastSpec | Weights, name: str = "effect") -> pd.DataFrame:
        """Regions by regions: the effect, variance, z or p of `between`. The diagonal is NaN."""
        maps = {key: row for key, row in self.between(spec).maps().items() if row.ndim == 1}
        if name not in maps:
            raise OptionError(f"This contrast has no {name!r} matrix. {suggestion(name, maps)}")
        return as_matrix(self.pairs, maps[name])

    @cached_property
    def _of_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        first, second = np.triu_indices(len(self.names), 1)
        excess = self._model.excess(self.series, self.series)
        z = self._model.fisher_z(self.series, self.series)[:, first, second]
        return z, (excess[first] + excess[second]) / 2

    def _weights(self, spec: ContrastSpec | Weights) -> Weights:
        names = [*self.conditions, *self.too_few]
        if not isinstance(spec, Weights):
            spec = parse_contrast(spec, names, {name: (name,) for name in names})
        if reason := why_untestable(spec, self.conditions, self.too_few):
            raise NotEstimableError(reason)
        return spec

    def _tested(self, weights: Weights, z: np.ndarray, excess: Any, space: Space) -> Contrast:
        used = [self.conditions.index(name) for name in weights.columns]
        basis, rows = independent_rows(weights)
        covariance, dof = self._model.null_distribution(basis @ np.eye(len(z))[used])
        independent = basis @ z[used]
        scale = np.where(np.isfinite(independent).all(axis=0), excess, np.nan)
        effect, variance = rows @ independent, np.outer(np.diag(rows @ covariance @ rows.T), scale)
        if weights.kind == "t":
            effect, variance = effect[0], variance[0]
            stat = effect / np.sqrt(variance)
        else:
            white = np.linalg.inv(np.linalg.cholesky(covariance)) @ independent
            stat = np.square(white).mean(axis=0) / scale
        runs = self.table["run"][self.table["trial_type"].isin(weights.columns)].unique() - 1
        dofs, text = np.where(np.isnan(scale), np.nan, dof), weights.text
        tested = effect, variance, stat, dofs
        return Contrast(text, weights.kind, *tested, space, UNIT, len(basis), (*runs.tolist(),))


def beta_series(
    patterns: Any,
    regions: Any = None,
    smooth: float | None = None,
    *,
    atlas: Any = None,
    mask: Any = None,
) -> BetaSeries:
    """Correlate trial estimates within each condition; then call `.contrast("face - house")`.

    `patterns` are from `fit_trials`. Their folder serves too, but lacks the estimator that exact
    p-values need, and a warning says so. `regions` is anything that `Regions.of` takes, and
    may be left out for data in parcels. Only the voxels of `mask` are used, for the regions' means
    too. `atlas` has the region that `mask` may name, and without `regions` its own are the regions.
    `smooth`, in mm, applies to the voxels and not to the regions.

    >>> import numpy as np, pandas as pd, glmfmri as gf
    >>> events = pd.DataFrame({"onset": range(4, 200, 12), "duration": 1, "trial_type": "face"})
    >>> bold = np.random.default_rng(0).normal(100, 1, (110, 20))  # volumes by voxels
    >>> patterns = gf.fit_trials(gf.Run(bold, events, tr=2), method="lsa")
    >>> gf.beta_series(patterns, np.arange(20) < 5).contrast("face").z.shape
    (20,)
    """
    if not isinstance(patterns := as_result(patterns, "betas"), Patterns):
        raise InputError("Give the patterns that fit_trials returns, or their folder.")
    if Lags.of(patterns.table):
        raise InputError("A beta series needs one pattern for each trial. Fit them without lags.")
    check_smoothing(patterns.space, smooth)
    asked, mask = named_places(regions, atlas, mask)
    if not (asked or patterns.space.parcels):
        raise InputError(f"Give {REGIONS_WANTED}")
    asked = asked or Regions.of("*")
    result = series_of(patterns, asked.on(patterns.space), smooth, mask)
    warn_of(result.notices)
    if has_origin(patterns) and patterns.plan is not None:
        with_origin(result, "connectivity", (patterns.plan, asked, smooth, mask))
    return result


def series_of(
    patterns: Patterns, regions: RegionColumns, smooth: float | None, mask: Any = None
) -> BetaSeries:
    """The usable trials' series in each region and voxel, with the model of their null."""
    too_few = too_few_trials(patterns.table)
    is_used = (patterns.table["usable"] & ~patterns.table["trial_type"].isin(too_few)).to_numpy()
    table, voxels = patterns.table[is_used].reset_index(drop=True), patterns.data[is_used]
    places = Places.of(patterns.space, Regions(), mask)
    voxels[:, ~(places.inside & np.isfinite(voxels).all(axis=0))] = np.nan
    series, counts = regions.means(voxels)
    if not counts.any():
        raise InputError(
            f"No estimates lie in {listing(map(str, regions.names))}: that is outside the mask, "
            "or constant or not finite in some run. Give a region in the brain and in any mask."
        )
    notices = [*regions.notices, *places.notices]
    if patterns.denoised:
        notices.append(_DENOISED)
    if patterns.smooth:
        notices.append(_SMOOTHED)
    if outside := [name for name, columns in regions if not places.inside[columns].any()]:
        notices.append(empty_regions(outside, patterns.space))
    sizes = zip(regions.names, counts[0], strict=True)
    if empty := [name for name, size in sizes if not size and name not in outside]:
        text = f"These regions lack estimates in some run, and are untested: {listing(empty, 30)}."
        notices.append(Notice("empty_regions", text))
    if not (estimators := _estimators(patterns, is_used, regions.union)):
        notices.append(_UNKNOWN_ESTIMATOR)
    model = SeriesModel(table, voxels, estimators)
    if smooth:
        smooth_maps(voxels, patterns.space, smooth)
    of_trials = patterns.unit, (*patterns.notices, *patterns.checks.warnings)
    return BetaSeries(
        regions, series, table, patterns.space, (*notices,), voxels, model, too_few, *of_trials
    )


def too_few_trials(table: pd.DataFrame) -> dict[str, str]:
    """Why each condition that cannot be correlated cannot. It raises if that is all of them."""
    reasons = {}
    for name, trials in table.groupby("trial_type"):
        runs = trials["run"][trials["usable"]]
        if len(runs) < (needed := max(runs.nunique(), 1) + _LEAST_DOF):
            reasons[str(name)] = (
                f"{name!r} has too few trials for a beta series: {len(runs)} usable in "
                f"{counted(runs.nunique(), 'run')}, where it needs {needed}. Estimate each trial, "
                "merge conditions, or use a PPI, which needs no trial estimates."
            )
    if len(reasons) == table["trial_type"].nunique():
        raise InputError(next(iter(reasons.values())))
    return reasons


def why_untestable(weights: Weights, conditions: Any, too_few: dict[str, str]) -> str | None:
    """Why a contrast of the trials' `conditions` cannot be tested, or None if it can."""
    for name in weights.columns:
        if name in too_few or name not in conditions:
            return too_few.get(name, f"{weights.text!r} needs {name!r}, which has no trials.")
    return None


def pairs_table(method: str, contrast: str, pairs: pd.DataFrame) -> pd.DataFrame:
    """One contrast's `pairs` as they are saved. A z gains a two-sided p, corrected across them."""
    if "z" in pairs:
        p = p_of(pairs["z"].to_numpy(), "two")
        pairs = pairs.assign(p=p, p_fwe=holm(p), p_fdr=benjamini_hochberg(p))
    return pd.DataFrame({"method": method, "contrast": contrast}, pairs.index).join(pairs)


def as_matrix(pairs: pd.DataFrame, values: Any, is_directed: bool = False) -> pd.DataFrame:
    """A value for each row of `pairs`, by its region and its other. The rest is NaN."""
    names = pd.Index(pd.concat([pairs["region"], pairs["other"]]).unique())
    matrix = np.full((len(names), len(names)), np.nan)
    first, second = names.get_indexer(pairs["region"]), names.get_indexer(pairs["other"])
    matrix[first, second] = values
    if is_directed:
        return pd.DataFrame(matrix, names, names).loc[pairs["region"].unique()]
    matrix[second, first] = values
    return pd.DataFrame(matrix, names, names)


def _estimators(
    patterns: Patterns, is_used: np.ndarray, inside: np.ndarray
) -> list[TrialEstimator]:
    """For the response that is commonest `inside` the regions, and the range of their penalties."""
    penalties: tuple[float, ...] = ()
    if patterns.penalty is not None:
        typical = np.nanmedian(patterns.penalty)
        penalties = (typical, *np.nanquantile(patterns.penalty[inside], [0.1, 0.5, 0.9]))
    estimators = []
    for number in np.unique(patterns.table["run"][is_used]):
        in_run = (patterns.table["run"] == number).to_numpy()
        if (run := patterns.runs.get(number - 1)) is None:
            return []
        model = max(run.groups, key=lambda group: inside[group.voxels].sum()).model
        onsets = pd.MultiIndex.from_frame(model.design.table[["onset", "duration"]])
        if not onsets.equals(pd.MultiIndex.from_frame(patterns.table[in_run][onsets.names])):
            return []
        weights = linear_estimators(model, run.whitener, penalties)[:, is_used[in_run]]
        assert run.design is not None
        estimators.append(TrialEstimator(weights, run.design.frame_times, run.design.events))
    return estimators
