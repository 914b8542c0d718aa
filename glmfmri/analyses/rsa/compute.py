"""Distances between conditions' patterns, in regions and searchlights, compared with models."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmfmri import hooks
from glmfmri.analyses.rsa.options import MEAN_DISTANCE, OFFERED, RsaSettings
from glmfmri.analyses.rsa.task import Places, RsaTask
from glmfmri.analyses.trials.patterns import SPREAD, Patterns
from glmfmri.decoding.trial_lags import Lags
from glmfmri.engine.result import Result
from glmfmri.errors import OptionError, counted, listing
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, map_threads
from glmfmri.public.arguments import checked
from glmfmri.results.names import file_labels
from glmfmri.results.outputs import Arrays, Map, Mask, Output, Tsv
from glmfmri.similarity.compare import Comparer, fisher_z
from glmfmri.similarity.noise import Residuals, checked_residuals, scale_patterns
from glmfmri.similarity.patterns import ScaledPatterns

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_KEPT_PAIRS = 500
"""A searchlight keeps its spheres' distances, for noise ceilings, up to this many pairs."""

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
    series: Sequence[Any]
    """In a study, each run's file."""
    volumes: int
    """Of all runs, if that is known before they are read."""
    lags: Lags | None = None
    """Those of the patterns, if they have several. The task is then that of their trials."""

    @property
    def notices(self) -> tuple[str, ...]:
        spread = [SPREAD] if self.patterns.denoised else []
        of_lags = self.lags.notices if self.lags else ()
        return *self.task.notices, *self.places.notices, *spread, *of_lags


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
            if name == MEAN_DISTANCE:
                about, label = (
                    f"Mean {options.distance} distance between conditions",
                    "Mean distance",
                )
            sidecar = {"Description": about, "RadiusMm": options.searchlight}
            has_zero = name != MEAN_DISTANCE or options.distance == "crossnobis"
            offer = OFFERED + name if has_zero else ""
            values, for_groups = self.maps[name], None
            if name != MEAN_DISTANCE and options.compare != "regression":
                of_z = sidecar | {"Description": f"{about}, as Fisher's z"}
                z, called = fisher_z(values), f"{name} z"
                for_groups = Map(z_stem(stem), z, of_z, name=called, offer=offer, sided="positive")
                offer = ""
            yield Map(stem, values, sidecar, name=name, label=label, offer=offer, sided="positive")
            if for_groups:
                yield for_groups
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


def measure(plan: RsaPlan, progress: Progress) -> RsaResult:
    """The distances between conditions in each place, and the models' scores there."""
    source, task, places, residuals = plan.patterns, plan.task, plan.places, plan.residuals
    options = task.options
    if options.chosen_noise != "none":
        residuals = residuals or Residuals.of(source.read_runs(plan.series))
        residuals = checked_residuals(residuals, len(places.needed))
    scaled, columns = scale_patterns(
        (plan.lags.mean(source.data) if plan.lags else source.data)[
            np.ix_(task.rows, places.needed)
        ],
        task.pairs,
        places.needed,
        residuals,
        options.chosen_noise == "diagonal",
        progress,
    )
    notices = list(plan.notices)
    if lost := len(places.needed) - len(columns):
        text = f"{lost:,} {places.space.noun} lack an estimate in some run, and are left out."
        notices.append(Notice("untested_voxels", text))
    score = _scorer(task)

    def in_region(scaled: ScaledPatterns, members: np.ndarray) -> tuple[np.ndarray, int, float]:
        if not len(voxels := np.flatnonzero(np.isin(columns, members))):
            return np.full((1 + task.pairs.splits, len(task.compared)), np.nan), 0, np.nan
        distances, shrinkage = scaled.in_region(voxels)
        return distances, len(voxels), shrinkage

    def in_regions(scaled: ScaledPatterns) -> tuple[np.ndarray, ...]:
        """The regions' scores, distances, sizes and shrinkage."""
        work = partial(in_region, scaled)
        measured = map_threads(work, places.regions.values(), progress, "Regions")
        distances, voxels, shrinkage = map(np.array, zip(*measured, strict=True))
        return score(distances.swapaxes(0, 1)), distances, voxels, shrinkage

    scores, distances, voxels, shrinkage = in_regions(scaled)
    names, by_lag = pd.Index(list(places.regions), name="region"), None
    if lags := plan.lags:
        at_lags = (source.data[np.ix_(rows[task.rows], columns)] for rows in lags.rows)
        curves = np.hstack([in_regions(scaled.with_estimates(values))[0] for values in at_lags])
        index = pd.MultiIndex.from_product([names, lags.seconds], names=["region", "lag"])
        measures = [MEAN_DISTANCE, *options.models]
        by_lag = pd.DataFrame(curves.reshape(len(index), -1), index, measures).reset_index()

    def labelled(rows: Iterable[np.ndarray], keys: Iterable[str]) -> dict[str, pd.DataFrame]:
        return {
            key: pd.DataFrame(task.pairs.square(row), task.conditions, task.conditions)
            for key, row in zip(keys, rows, strict=True)
        }

    result = RsaResult(
        labelled(distances[:, 0], names),
        pd.DataFrame(
            {"voxels": voxels, "shrinkage": shrinkage, MEAN_DISTANCE: scores[:, 0]}, names
        ),
        pd.DataFrame(scores[:, 1:], names, list(options.models)),
        labelled(task.models, options.models),
        RsaSettings(**{name: getattr(options, name) for name in RsaSettings.model_fields}),
        places.space,
        notices=tuple(notices),
        by_lag=by_lag,
    )
    return _with_spheres(result, scaled, columns, task, progress) if options.searchlight else result


def _scorer(task: RsaTask) -> Callable[[np.ndarray], np.ndarray]:
    """The function from distances (1 + splits, sets, pairs) to their mean and models' scores."""
    against = correction = None
    if task.options.models:
        comparer = Comparer(task.options.compare, task.compared)
        against = comparer.against(task.models)
        if task.pairs.splits:
            correction = comparer.correction(task.models, task.noise_trends)

    def score(distances: np.ndarray) -> np.ndarray:
        mean = distances[0][:, task.pairs.is_measured].mean(axis=1, keepdims=True)
        if against is None:
            return mean
        scores = against(distances[0])
        return np.hstack([mean, scores + correction(distances) if correction else scores])

    return score


def _with_spheres(
    result: RsaResult,
    scaled: ScaledPatterns,
    columns: np.ndarray,
    task: RsaTask,
    progress: Progress,
) -> RsaResult:
    assert task.options.searchlight
    space, score, pairs = result.space, _scorer(task), len(task.compared)
    maps = np.full((1 + len(task.models), space.n_columns), np.nan)
    kept, notices = None, list(result.notices)
    if pairs <= MOST_KEPT_PAIRS:
        kept = np.full((pairs, space.n_columns), np.nan, np.float32)
    else:
        text = (
            f"With more than {MOST_KEPT_PAIRS} pairs of conditions the spheres' distances are not "
            "kept, so a group's searchlight will have no noise ceiling."
        )
        notices.append(Notice("sphere_distances_not_kept", text))

    def keep(centres: np.ndarray, distances: np.ndarray) -> None:
        maps[:, columns[centres]] = score(distances).T
        if kept is not None:
            kept[:, columns[centres]] = distances[0].T

    scaled.in_spheres(space.nearby(task.options.searchlight, columns).padded(), keep, progress)
    named = dict(zip([MEAN_DISTANCE, *task.options.models], maps, strict=True))
    return replace(result, maps=named, sphere_rdms=kept, notices=tuple(notices))
