"""A fit's effects in regions, for each run and combined. Some regions are defined by function."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.design import Design
from glmfmri.errors import ContrastError, InputError, OptionError
from glmfmri.glm import Contrast, Fit
from glmfmri.glm.across_runs import why_not_estimable
from glmfmri.glm.expressions import Weights
from glmfmri.glm.fit import read_contrast
from glmfmri.glm.run_fit import FactoredDesign
from glmfmri.io.regions import RegionColumns, Regions, mask_columns, resolve_mask
from glmfmri.io.regions.regions import empty_regions
from glmfmri.io.space import Space
from glmfmri.notices import Notice

COMBINED = "combined"

Chosen = Mapping[str, Mapping[int, np.ndarray]]
"""For each functional region, the columns that are measured in each run, by its index."""


@dataclass(frozen=True, eq=False)
class Localiser:
    """A region defined by function, before any run is fitted."""

    parcel: np.ndarray
    """Its columns."""
    weights: Weights
    best: float
    runs: tuple[int, ...]
    """The indices of the runs without which the contrast can still be estimated."""

    def choose(self, fit: Fit) -> dict[int, np.ndarray]:
        """For each of `runs`, the parcel's columns with the highest z in all the other runs."""
        chosen = {}
        for index in self.runs:
            others = replace(fit, runs=fit.runs[:index] + fit.runs[index + 1 :], ridge=None)
            z = others.test(self.weights).z[self.parcel]
            usable = np.flatnonzero(~np.isnan(z) & fit.runs[index].tested[self.parcel])
            count = math.ceil(round(self.best * len(usable), 6) if self.best < 1 else self.best)
            if len(usable):
                best = usable[np.argsort(-z[usable], kind="stable")[:count]]
                chosen[index] = self.parcel[np.sort(best)]
        return chosen


@dataclass(frozen=True, eq=False)
class SubjectRegions:
    """Regions that have been checked against one subject's space and designs."""

    given: Regions
    fixed: RegionColumns
    localisers: Mapping[str, Localiser]
    lacking: Mapping[str, str]
    """Why each region that these runs cannot define is left out."""
    notices: tuple[str, ...]

    @property
    def names(self) -> tuple[Any, ...]:
        """Those of the fixed regions, and then of the functional ones."""
        return (*self.fixed.names, *self.localisers)

    @property
    def columns(self) -> np.ndarray:
        """Every column that some region may use, in rising order."""
        parcels = (localiser.parcel for localiser in self.localisers.values())
        return np.unique(np.concatenate([self.fixed.columns, *parcels]))


def place_regions(
    regions: Regions,
    space: Space,
    designs: Sequence[Design],
    contrasts: Mapping[str, Weights],
    is_in_study: bool = False,
    mask: Any = None,
) -> SubjectRegions:
    """Find the regions' columns, and check that the runs can define the functional ones.

    `contrasts` are those that a functional region may name. A subject who `is_in_study` may lack
    a region, which may be of the other hemisphere or rest on a condition that they do not have.
    All regions keep to the `mask`, if there is one.
    """
    if regions.functional and designs[0].response.is_learnt:
        raise OptionError(
            "With hrf = 'auto' each voxel's latency is learnt from all runs, so a region chosen on "
            "some runs would be biased in the others. Use a fixed response, or other regions."
        )
    fixed = RegionColumns((), (), space.n_columns)
    if regions.fixed:
        fixed = within_mask(regions.fixed.on(space, is_in_study), mask, space)
    localisers, lacking, notices = {}, {}, [*fixed.notices]
    for name, asked in regions.functional.items():
        if name in fixed.names:
            raise OptionError(f"Two regions are called {name!r}. Rename one.")
        if not isinstance(source := resolve_mask(asked.parcel, regions), Regions):
            source = Regions(masks={"parcel": source})
        parcel = within_mask(source.on(space, is_in_study), mask, space)
        notices += parcel.notices
        try:
            weights = contrasts.get(asked.contrast) or read_contrast(asked.contrast, designs)
        except ContrastError as error:
            lacking[name] = f"The region {name!r} cannot be defined. {error}"
            continue
        if not (runs := _dispensable(designs, weights)):
            lacking[name] = (
                f"The region {name!r} is chosen on other runs than the one measured, so it needs "
                f"a run besides one that estimates {asked.contrast!r}. Give more runs, or a mask."
            )
        elif len(parcel):
            localisers[name] = Localiser(np.flatnonzero(parcel.union), weights, asked.best, runs)
    if lacking and not is_in_study:
        raise InputError(next(iter(lacking.values())))
    notices += [Notice("missing_region", reason) for reason in lacking.values()]
    return SubjectRegions(regions, fixed, localisers, lacking, tuple(dict.fromkeys(notices)))


def within_mask(placed: RegionColumns, mask: Any, space: Space) -> RegionColumns:
    """The part of each region that lies in the `mask`, if there is one. Empty ones are left out."""
    if mask is None or not len(placed):
        return placed
    inside, notices = mask_columns(mask, space)
    kept = {name: columns[inside[columns]] for name, columns in placed if inside[columns].any()}
    if not kept:
        raise InputError("No region lies in the mask. Give a mask in the same space as the data.")
    notices = (*placed.notices, *notices)
    if empty := [name for name in placed.names if name not in kept]:
        notices += (empty_regions(empty, space),)
    return replace(placed, names=(*kept,), members=(*kept.values(),), notices=notices)


def _dispensable(designs: Sequence[Design], weights: Weights) -> tuple[int, ...]:
    """The indices of the runs without which the contrast can still be estimated."""
    runs = [*map(FactoredDesign.of, designs)]
    others = {k: runs[:k] + runs[k + 1 :] for k in range(len(runs))}
    return tuple(k for k, rest in others.items() if rest and not why_not_estimable(rest, weights))


@dataclass(frozen=True, eq=False)
class Measurer:
    """Averages one fit's contrasts in its fixed regions and in those defined by function."""

    fit: Fit
    fixed: RegionColumns
    chosen: Chosen
    of_series: "Measurer | None" = None
    """For a smoothed fit, that of the regions' unsmoothed series, which gives the effects."""

    @classmethod
    def of(cls, fit: Fit, regions: SubjectRegions) -> "Measurer":
        chosen = {name: localiser.choose(fit) for name, localiser in regions.localisers.items()}
        return cls(fit, regions.fixed, chosen)

    def table(self, weights: Weights, contrast: Contrast) -> pd.DataFrame:
        """A row for each run, contrast row and region, and the same for the runs combined.

        A functional region's runs count equally, since each has voxels of its own.
        """
        of_runs, fixed = self.fit.run_effects(weights), self.fixed
        parts = [_rows(k + 1, fixed.names, *fixed.means(effect)) for k, effect in of_runs.items()]
        parts.append(_rows(COMBINED, fixed.names, *fixed.means(np.atleast_2d(contrast.effect))))
        for name, chosen in self.chosen.items():
            used = {k: columns for k, columns in chosen.items() if k in of_runs}
            means = {k: of_runs[k][:, used[k]].mean(axis=1, keepdims=True) for k in used}
            parts += [_rows(k + 1, [name], means[k], len(used[k])) for k in used]
            mean, size = np.full((len(weights.matrix), 1), np.nan), 0
            if used:
                mean = np.mean([*means.values()], axis=0)
                size = round(np.mean([len(columns) for columns in used.values()]))
            parts.append(_rows(COMBINED, [name], mean, size))
        table = pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)
        if self.of_series is not None:
            unsmoothed = self.of_series.table(weights, self.of_series.fit.test(weights))
            effects = table[["row", "run", "region"]].merge(unsmoothed, how="left")["effect"]
            table["effect"] = effects.where(table["effect"].notna())
        table["label"] = pd.array([fixed.labels.get(name) for name in table["region"]], "Int64")
        return table


def _rows(run: int | str, names: Sequence[Any], means: np.ndarray, counts: Any) -> pd.DataFrame:
    """`means` (contrast rows, regions) and their `counts` of voxels as a tidy table."""
    columns = {
        "row": np.repeat(np.arange(len(means)) + 1, len(names)),
        "run": str(run),
        "region": [*names] * len(means),
        "voxels": np.broadcast_to(counts, means.shape).ravel(),
        "effect": means.ravel(),
    }
    return pd.DataFrame(columns)
