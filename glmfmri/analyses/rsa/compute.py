"""Distances between conditions' patterns, in regions and searchlights, compared with models."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from glmfmri import hooks
from glmfmri.analyses.rsa.options import MEAN_DISTANCE, OFFERED
from glmfmri.decoding.trial_lags import Lags
from glmfmri.engine.result import Result
from glmfmri.errors import OptionError, counted, listing
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, map_threads
from glmfmri.patterns.patterns import SPREAD, Patterns
from glmfmri.patterns.places import Places
from glmfmri.public.arguments import checked
from glmfmri.results.names import file_labels
from glmfmri.results.outputs import Arrays, Map, Mask, Output, Tsv
from glmfmri.similarity.compare import fisher_z
from glmfmri.similarity.noise import Residuals
from glmfmri.similarity.options import RsaSettings
from glmfmri.similarity.patterns import ScaledPatterns
from glmfmri.similarity.task import RsaTask

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_KEPT_PAIRS = 500
"""A searchlight keeps its spheres' distances, for noise ceilings, up to this many pairs."""
_NOT_KEPT = Notice(
    "sphere_distances_not_kept",
    f"With more than {MOST_KEPT_PAIRS} pairs of conditions the spheres' distances are not kept, so "
    "a group's searchlight will have no noise ceiling.",
)

STEM = "desc-rsa_"
SPHERE_RDMS = f"{STEM}sphereRdms"


@dataclass(frozen=True)
class RsaPlan:
    patterns: Patterns
    task: RsaTask
    places: Places
    file: Path | None
    """Where the patterns came from, unless they were given in memory."""
    residuals: Residuals | None
    """Those that the user gave. Otherwise they come from the patterns' runs."""
    runs: Sequence[Any]
    """In a study, the open runs."""
    lags: Lags
    """If the patterns have any, the task is that of their trials."""
    outdated: Sequence[str] = ()
    """A warning if the patterns' own inputs have changed."""

    @property
    def needed(self) -> np.ndarray:
        """The columns that any region or sphere has, in rising order."""
        if self.task.options.searchlight:
            return np.flatnonzero(self.places.inside)
        return np.unique(np.concatenate([*self.places.in_mask.values()]))

    @property
    def notices(self) -> tuple[str, ...]:
        spread = [SPREAD] if self.patterns.denoised else []
        of_parts = *self.task.notices, *self.places.notices, *spread, *self.lags.notices
        return *self.outdated, *of_parts


@dataclass(frozen=True, eq=False, repr=False)
class RsaResult(Result):
    """One subject's distances and scores. A pair of conditions with no distance is NaN.

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> trials = pd.DataFrame({"trial_type": [*"abcd"] * 3, "run": np.repeat([1, 2, 3], 4)})
    >>> patterns = np.random.default_rng(0).normal(size=(12, 20))
    >>> gf.rsa(patterns, table=trials, noise="none").rdms["all"].index.tolist()
    ['a', 'b', 'c', 'd']
    """

    rdms: dict[str, pd.DataFrame]
    """Each region's distances, conditions × conditions. Without regions, the one is `all`."""
    regions: pd.DataFrame
    """By region: its voxels, the shrinkage of its noise covariance, and its mean distance."""
    scores: pd.DataFrame
    """Regions × models."""
    models: dict[str, pd.DataFrame]
    """Each model, as it was joined to the conditions."""
    options: RsaSettings
    """How the distances were measured and compared."""
    space: Space
    maps: dict[str, np.ndarray] = field(default_factory=dict)
    """From a searchlight, a value for each centre: the mean `distance`, and each model's score."""
    sphere_rdms: np.ndarray | None = None
    """(pairs, centres), in the order of `np.triu_indices`, unless there are too many pairs."""
    notices: tuple[str, ...] = ()
    by_lag: pd.DataFrame | None = None
    """For patterns with lags, a row for each `region` and `lag`, with the mean `distance` and each
    model's score. The other fields are then of each trial's mean over the lags."""
    unranked: dict[str, np.ndarray] = field(default_factory=dict)
    """For a model whose rank correlation has few values, a searchlight's Pearson correlation of the
    distances with that model's ranks. Group models test this in place of its score."""

    @property
    def rdm(self) -> pd.DataFrame:
        """The distances of the only region."""
        if len(self.rdms) > 1:
            raise OptionError(f"There are several regions: {listing(self.rdms)}. Use .rdms[NAME].")
        return next(iter(self.rdms.values()))

    @property
    def conditions(self) -> list[str]:
        """The conditions, in the order of the rows of each matrix."""
        return list(next(iter(self.rdms.values())).index)

    def list_outputs(self) -> Iterator[Output]:
        """The searchlight's maps, and then the distances and scores of the regions."""
        options = self.options
        for name, stem in map_stems(self.models).items() if self.maps else ():
            about, label = f"Distances against the model {name}, by {options.compare}", name
            is_offered = options.compare == "regression"  # correlations are offered as z
            if name == MEAN_DISTANCE:
                about = f"Mean {options.distance} distance between conditions"
                label, is_offered = "Mean distance", options.distance == "crossnobis"
            values, offer = self.maps[name], OFFERED + name if is_offered else ""
            sidecar = {"Description": about, "RadiusMm": options.searchlight}
            yield Map(stem, values, sidecar, name=name, label=label, offer=offer, sided="positive")
            if name != MEAN_DISTANCE and not is_offered:
                if name in self.unranked:
                    about = f"Pearson correlation of the distances with the ranks of {name}"
                z = fisher_z(self.unranked.get(name, values))
                of_z = sidecar | {"Description": f"{about}, as Fisher's z"}
                called, offer = f"{name} z", OFFERED + name
                yield Map(z_stem(stem), z, of_z, name=called, offer=offer, sided="positive")
        if self.sphere_rdms is not None:
            sidecar = {"Description": "Each sphere's distances, a map for each pair of conditions"}
            yield Map(SPHERE_RDMS, self.sphere_rdms, sidecar, name="sphere_rdms", intent="effect")
        if self.maps:
            yield Mask(f"{STEM}mask")
        scores = pd.concat([self.regions, self.scores], axis=1)
        models = np.array([model.to_numpy() for model in self.models.values()])
        yield from rdm_outputs(self.rdms, STEM, models=models, scores=scores.to_numpy(float))
        yield Tsv(f"{STEM}scores", scores.reset_index(), name="scores")
        if self.by_lag is not None:
            yield Tsv(f"{STEM}lags", self.by_lag, name="by_lag")

    @checked
    def plot(self, name: str | None = None, **options: Any) -> "Figure":
        """Draw the regions' distances, or the searchlight's map of that `name`, as in `image`.

        The options are those of `glmfmri.report.plot_map`.
        """
        if name is None and options:
            raise OptionError(f"{listing(options)} is for a map. Name one, as in plot('distance').")
        return hooks.plot("plot_rdms", self) if name is None else super().plot(name, **options)

    def _map(self, name: str | None) -> Map:
        if not self.maps:
            raise OptionError("There are no maps without a searchlight. Give searchlight=RADIUS.")
        return super()._map(name)

    def __repr__(self) -> str:
        parts = [
            f"{self.options.distance} distances of {len(self.conditions)} conditions in "
            f"{counted(len(self.rdms), 'region')}{' and a searchlight' if self.maps else ''}"
        ]
        if self.models and len(self.rdms) == 1:
            scores = (f"{name} {score:.2f}" for name, score in self.scores.iloc[0].items())
            parts.append(f"{self.options.compare}: {', '.join(scores)}")
        return f"<RsaResult: {'; '.join(parts)}>"


def map_stems(models: Iterable[str]) -> dict[str, str]:
    """The stems of a searchlight's files: for the mean distance, and for each of the `models`."""
    stems = {MEAN_DISTANCE: f"{STEM}stat-distance_statmap"}
    for name, label in file_labels(models).items():
        stems[name] = f"{STEM}label-{label}_stat-similarity_statmap"
    return stems


def z_stem(stem: str) -> str:
    """The stem of the map that has a model's scores as Fisher's z, which group models take."""
    return stem.removesuffix("similarity_statmap") + "fisherz_statmap"


def rdm_outputs(rdms: Mapping[str, pd.DataFrame], stem: str = "", **more: Any) -> list[Output]:
    """A table with a row for each region and pair, and the same as arrays, with `more` of them."""
    values = np.array([rdm.to_numpy() for rdm in rdms.values()])
    conditions = next(iter(rdms.values())).index.to_numpy()
    first, second = np.triu_indices(len(conditions), 1)
    table = {
        "region": np.repeat(list(rdms), len(first)),
        "first": np.tile(conditions[first], len(rdms)),
        "second": np.tile(conditions[second], len(rdms)),
        MEAN_DISTANCE: values[:, first, second].ravel(),
    }
    return [
        Tsv(f"{stem}distances", pd.DataFrame(table), name="distances"),
        Arrays(f"{stem}rdms", {"rdms": values, **more}, name="rdms"),
    ]


def labelled(
    matrices: Iterable[np.ndarray], names: Iterable[str], conditions: Sequence[str]
) -> dict[str, pd.DataFrame]:
    """Each of the `matrices` by its name, with the `conditions` on its rows and columns."""
    frames = (pd.DataFrame(matrix, list(conditions), list(conditions)) for matrix in matrices)
    return dict(zip(names, frames, strict=True))


def measure(plan: RsaPlan, progress: Progress) -> RsaResult:
    """The distances between conditions in each place, and the models' scores there."""
    source, task, needed, noise, dof = plan.patterns, plan.task, plan.needed, None, 0
    kind, space, regions = task.options.chosen_noise, plan.places.space, plan.places.in_mask
    if kind != "none":
        series = [run.source.bold for run in plan.runs]
        residuals = plan.residuals or Residuals.of(source.read_runs(series))
        noise, dof = residuals.read(needed, progress), residuals.dof
    means = task.pairs.compared(plan.lags.mean(source.data)[np.ix_(task.rows, needed)])
    scaled, is_whole = ScaledPatterns.of(task.pairs, means, noise, dof, kind == "full")
    del means, noise
    notices, columns = list(plan.notices), needed[is_whole]
    if lost := len(needed) - len(columns):
        text = f"{lost:,} {space.noun} lack an estimate in some run, and are left out."
        notices.append(Notice("untested_voxels", text))
    members = [np.flatnonzero(np.isin(columns, of_region)) for of_region in regions.values()]
    if empty := [name for name, used in zip(regions, members, strict=True) if not len(used)]:
        text = f"Regions with no usable voxel have no result: {listing(empty)}."
        notices.append(Notice("empty_regions", text))

    def in_regions(scaled: ScaledPatterns) -> tuple[np.ndarray, ...]:
        """The regions' scores, distances and shrinkage."""
        measured = map_threads(scaled.in_region, members, progress, "Regions")
        distances, shrinkage = map(np.array, zip(*measured, strict=True))
        return task.score(distances.swapaxes(0, 1)), distances[:, 0], shrinkage

    scores, distances, shrinkage = in_regions(scaled)
    names, measures = pd.Index(list(regions), name="region"), [MEAN_DISTANCE, *task.meanings]
    by_lag, maps, unranked, sphere_rdms = None, {}, {}, None
    if lags := plan.lags:
        at_lags = (source.data[np.ix_(rows[task.rows], columns)] for rows in lags.rows)
        curves = np.hstack([in_regions(scaled.with_estimates(values))[0] for values in at_lags])
        index = pd.MultiIndex.from_product([names, lags.seconds], names=["region", "lag"])
        by_lag = pd.DataFrame(curves.reshape(len(index), -1), index, measures).reset_index()
    if task.options.searchlight:
        of_spheres, sphere_rdms = _in_spheres(plan, scaled, columns, progress)
        maps = dict(zip(measures, of_spheres, strict=False))
        coarse = (measures[1 + index] for index in task.coarse)
        unranked = dict(zip(coarse, of_spheres[len(measures) :], strict=True))
        notices += [_NOT_KEPT] if sphere_rdms is None else []
    about = {"voxels": [*map(len, members)], "shrinkage": shrinkage, MEAN_DISTANCE: scores[:, 0]}
    return RsaResult(
        labelled(map(squareform, distances), names, task.conditions),
        pd.DataFrame(about, names),
        pd.DataFrame(scores[:, 1:], names, measures[1:]),
        labelled(map(squareform, task.models), task.meanings, task.conditions),
        task.options,
        space,
        maps,
        sphere_rdms,
        tuple(notices),
        by_lag,
        unranked,
    )


def _in_spheres(
    plan: RsaPlan, scaled: ScaledPatterns, columns: np.ndarray, progress: Progress
) -> tuple[np.ndarray, np.ndarray | None]:
    """The maps of `RsaTask.score` and then of `unranked_score`, and any distances of the pairs."""
    task, space, pairs = plan.task, plan.places.space, len(plan.task.compared)
    maps = np.full((1 + len(task.models) + len(task.coarse), space.n_columns), np.nan)
    shape = pairs, space.n_columns
    kept = np.full(shape, np.nan, np.float32) if pairs <= MOST_KEPT_PAIRS else None

    def keep(centres: np.ndarray, distances: np.ndarray) -> None:
        unranked = [task.unranked_score(distances)] if task.coarse.size else []
        maps[:, columns[centres]] = np.hstack([task.score(distances), *unranked]).T
        if kept is not None:
            kept[:, columns[centres]] = distances[0].T

    scaled.in_spheres(space.nearby(task.options.searchlight or 0, columns).padded(), keep, progress)
    return maps, kept
