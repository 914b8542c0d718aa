"""The work of a decoding and of a searchlight, their results, and the files of a decoder."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from glmfmri import hooks
from glmfmri.decoding.columns import spelling
from glmfmri.decoding.decoder import Decoder, train_decoder
from glmfmri.decoding.features import Features, make_features
from glmfmri.decoding.lags import decode_lags
from glmfmri.decoding.nested import cross_validate, null_scores
from glmfmri.decoding.places import WHOLE, PlaceDecoder
from glmfmri.decoding.scoring import balanced_chance, chance_score
from glmfmri.decoding.searchlight import SphereScores, run_searchlight
from glmfmri.decoding.task import Task
from glmfmri.decoding.trial_lags import Lags
from glmfmri.decoding.validated import Validated
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.registry import get_step
from glmfmri.engine.result import Result
from glmfmri.errors import InputError, OptionError, suggestion, warn_of
from glmfmri.io.regions import RegionColumns
from glmfmri.io.space import Space
from glmfmri.io.tables import read_own_table
from glmfmri.notices import Notice
from glmfmri.parallel import Progress
from glmfmri.patterns.patterns import Patterns
from glmfmri.patterns.places import Places
from glmfmri.public.arguments import checked
from glmfmri.results.arrays import read_arrays
from glmfmri.results.names import file_labels
from glmfmri.results.outputs import Arrays, Json, Map, Mask, Output, Tsv
from glmfmri.results.saved import Saved
from glmfmri.saving import Folder
from glmfmri.table import capital

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Scores = dict[str, Any]
"""The content of decoding.json. What does not apply is absent, as is what later versions added."""

REGION_MAP = "desc-decodingRegions_stat-aboveChance_statmap"
_KEPT_PERMUTATIONS = 1000
_SCORE_FIELDS = ["model", "accuracy", "chance", "balanced_accuracy", "balanced_chance"]
_SCORE_FIELDS += ["auc", "correlation", "r2", "p", "smallest_p"]
_MEANINGS = {
    "weight": "Decoder weights on standardised voxels; a weight does not show where signal is",
    "pattern": "Haufe pattern: change in the data per standard deviation of the decoder's score",
}


@dataclass(frozen=True, eq=False)
class DecodingPlan:
    """Patterns whose table, mask and regions have all been checked, and which may be unread."""

    task: Task
    patterns: Patterns
    places: Places
    notices: tuple[str, ...]
    recorded: Mapping[str, Any]
    """What the record says of the inputs."""
    lags: Lags
    """If the patterns have any, the task is that of their trials."""
    is_opened: bool = False
    """Whether the patterns were opened for this plan, so that nobody has seen their notices."""
    is_searchlight: bool = False
    """Whether the result is the searchlight alone."""
    spheres: "SearchlightResult | None" = None
    """The searchlight, if it is done already."""
    sides: int = 1
    """How many hemispheres are decoded apart, and share the family-wise error rate."""
    prefix: str = ""
    """Between a study's subjects, how the names of the files start."""


@dataclass(frozen=True, eq=False, repr=False)
class SearchlightResult(SphereScores, Result):
    """How well the sphere around each voxel decodes, as `glmfmri.searchlight` returns it.

    `image` and `plot` take "above_chance", which is their default, "score", "voxels" or, with
    permutations, "p". `glmfmri.fit_group` and `glmfmri.decode_group` take it, or its folder.

    >>> import glmfmri as gf, numpy as np
    >>> labels, runs = np.tile([0, 1], 12), np.repeat([1, 2, 3], 8)
    >>> import nibabel as nib
    >>> volumes = np.random.default_rng(0).normal(size=(3, 3, 3, 24)) + 2 * labels
    >>> result = gf.searchlight(nib.Nifti1Image(volumes, np.eye(4)), labels, runs, radius=2)
    >>> result.chance, result.image().shape
    (0.5, (3, 3, 3))
    """

    chance: float
    """The `score` of guessing."""
    radius: float
    """In mm."""
    model: str
    """The name of the model that was fitted in each sphere."""
    measure: str
    """The name of what `score` measures."""
    scores: Scores
    """The sizes and summary numbers of the analysis, as they are saved."""
    labellings: dict[str, np.ndarray]
    """For the group level, the maps less chance of the true labels and of some permutations."""
    space: Space
    notices: tuple[str, ...]
    whole: "DecodingPlan | DecodingResult | None" = None
    """The decoding of the whole mask that is saved with it, or the plan that will give that."""

    @property
    def above_chance(self) -> np.ndarray:
        """Each sphere's `score` minus `chance`."""
        return self.score - self.chance

    @property
    def peak(self) -> int:
        """The column with the best score."""
        return int(np.nanargmax(self.score))

    def list_outputs(self) -> Iterator[Output]:
        """The maps. Only the score less chance and any p are saved."""
        units = f"{self.measure} minus chance"
        about = {"Target": self.scores["target"], "Classes": self.scores["classes"]}
        about |= {"Chance": self.chance, "RadiusMm": self.radius, "Model": self.model}
        yield Map(
            "desc-searchlight_stat-aboveChance_statmap",
            self.above_chance,
            {"Description": f"Held-out {units}, from the sphere around each voxel", "Units": units}
            | about,
            name="above_chance",
            label=f"{capital(self.measure)} − chance",
            shown=None if self.p is None else self.p <= 0.05,
            offer="searchlight accuracy",
            sided="positive",
        )
        if self.p is not None:
            about["Description"] = "Family-wise p-value, from the best sphere of each permutation"
            about |= {"Permutations": len(self.null), "SmallestP": self.scores["smallest_p"]}
            yield Map("desc-searchlightFwe_stat-p_statmap", self.p, about, name="p", intent="p")
        yield Map("", self.score, name="score")
        if self.voxels is not None:
            yield Map("", self.voxels, name="voxels")
        yield Json("", self.scores, name="scores")

    def save(self, folder: Folder, *, report: bool = True) -> Path:
        """Write the files and the `report` that the command would, and return the `folder`.

        Those include a decoding of the whole mask, which is done now.
        """
        made_from, whole = self.record.made_from, self.whole
        if not isinstance(whole, DecodingResult):
            assert whole is not None
            whole = get_step("decode").work(replace(whole, spheres=self), made_from=made_from)
            warn_of(notice for notice in whole.notices if notice not in self.notices)
        return whole.save(folder, report=report)

    def __repr__(self) -> str:
        passed = "" if self.p is None else f"; {np.sum(self.p <= 0.05):,} with corrected p ≤ 0.05"
        return (
            f"<SearchlightResult: {np.isfinite(self.score).sum():,} spheres of {self.radius:g} mm, "
            f"{self.model}; best {self.measure} {self.score[self.peak]:.3f}, chance "
            f"{self.chance:.3f}{passed}>"
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DecodingResult(Result):
    """A cross-validated decoding, as `glmfmri.decode` returns it. What does not apply is None.

    >>> import glmfmri as gf, numpy as np
    >>> labels, runs = np.tile([0, 1], 12), np.repeat([1, 2, 3], 8)
    >>> patterns = np.random.default_rng(0).normal(size=(24, 20)) + 2 * labels[:, None]
    >>> result = gf.decode(patterns, labels, runs)
    >>> result.confusion.to_numpy().tolist(), result.patterns.shape
    ([[12, 0], [0, 12]], (1, 20))
    """

    model: str
    """The name of the model, or of the scikit-learn estimator's class."""
    classes: tuple[Any, ...]
    """The classes that were told apart. A continuous target has none."""
    accuracy: float | None
    """The share of held-out patterns that were given their own class."""
    chance: float
    """The accuracy of naming the commonest class of each run or site; 0 for a correlation."""
    balanced_accuracy: float | None
    """The mean of the classes' own accuracies in each run, averaged over runs by their size."""
    balanced_chance: float | None
    """The balanced accuracy of guessing."""
    auc: float | None
    """The area under the ROC curve within runs, of each class against the rest. Chance is 0.5."""
    correlation: float | None
    """Between a continuous target and its prediction, both centred within runs."""
    r2: float | None
    """1 − held-out squared error / the target's sum of squares. Noise gives less than 0."""
    p: float | None
    """The one-sided p-value of `score`, if there were permutations."""
    smallest_p: float | None
    """The smallest `p` that these permutations could have given."""
    null: np.ndarray
    """`statistic` for each permutation; in cross-decoding, the training side's come first."""
    permutations: pd.DataFrame | None
    """`null` as a table, with the best sphere's score and the side that was shuffled, if any."""
    table: pd.DataFrame
    """A row for each held-out prediction. `pattern` counts the patterns given from 1. With
    covariates, a quantity's `true` and `predicted` values are both adjusted for them."""
    predictions: np.ndarray | None
    """For each pattern given, its held-out class or value; None or NaN if it was not tested. A
    loaded result whose splitter tested some pattern twice has only `table`."""
    probabilities: np.ndarray | None
    """(patterns given, classes), with NaN if untested. They assume equally likely classes."""
    folds: pd.DataFrame
    """A row for each fold, with its sizes, its penalty and its measures."""
    regions: pd.DataFrame | None = None
    """A row for each region, with its measures. `p_fwe` is corrected for all of them."""
    region_map: np.ndarray | None = None
    """Each region's `score` less chance, at all of its columns. Where they overlap, the best."""
    by_lag: pd.DataFrame | None = None
    """A row for each `lag` of the whole mask and then of each `region`, with its measures. `p_fwe`
    is corrected for all the whole mask's lags, or for all the lags of all regions."""
    lag_pairs: pd.DataFrame | None = None
    """`across_lags` with a row for each `training_lag` and tested `lag`."""
    searchlight: SearchlightResult | None
    """The searchlight, if a command or a study made one too."""
    scores: Scores
    """The numbers above and the sizes of the analysis, as decoding.json has them."""
    labellings: dict[str, np.ndarray]
    """For the group level, each place's score under the true labels and under some permutations."""
    fits: Validated | tuple[Decoder, np.ndarray | None]
    """The folds' fits. A loaded result has the decoder and the patterns in their place."""
    unit: str
    """The unit of the patterns that were decoded."""
    space: Space
    notices: tuple[str, ...]

    @property
    def score(self) -> float:
        """What `p` tests: the balanced accuracy, the AUC if asked for, or the correlation."""
        return self.scores[measure_of(self.scores)]

    @property
    def statistic(self) -> float:
        """`score`, with ties broken in cross-decoding."""
        return self.scores.get("statistic", self.score)

    @property
    def confusion(self) -> pd.DataFrame | None:
        """Counts, with true classes down the rows and predicted ones across."""
        axes = (pd.Index(self.classes, name=name) for name in ("true", "predicted"))
        return pd.DataFrame(self.scores["confusion"], *axes) if self.classes else None

    @property
    def across_lags(self) -> pd.DataFrame | None:
        """The whole mask's `score`, with training lags down the rows and test lags across."""
        if self.lag_pairs is None:
            return None
        return self.lag_pairs.set_index(["training_lag", "lag"])[measure_of(self.scores)].unstack()

    @cached_property
    def _final(self) -> tuple[Decoder, np.ndarray | None]:
        if isinstance(self.fits, tuple):
            return self.fits
        return train_decoder(self.fits.features, self.fits.task, self.space)

    @property
    def decoder(self) -> Decoder:
        """One model of all the training patterns, which `glmfmri.save_decoder` saves."""
        return self._final[0]

    @property
    def outputs(self) -> tuple[str, ...]:
        """What each row of `weights` and `patterns` favours. Two classes need one row."""
        return _favoured(self.scores)

    @property
    def weights(self) -> np.ndarray | None:
        """(outputs, columns), per SD of a voxel, from one model of all the training patterns."""
        if self.decoder.weights is None:
            return None
        weights = np.full((len(self.outputs), self.space.n_columns), np.nan)
        weights[:, self.decoder.columns] = self.decoder.weights
        return weights

    @property
    def patterns(self) -> np.ndarray | None:
        """(outputs, columns): Haufe patterns, which show where the decoded signal is."""
        return self._final[1]

    def list_outputs(self) -> Iterator[Output]:
        """The scores and tables, and then the maps and the decoder, which need one more fit."""
        yield Json("decoding", self.scores, name="scores")
        yield Arrays("labellings", self.labellings, name="labellings")
        yield Tsv("predictions", self.table, name="table")
        yield Tsv("folds", self.folds, name="folds")
        if (counts := self.confusion) is not None:
            yield Tsv("confusion", counts.add_prefix("predicted_").reset_index(), name="confusion")
        if self.regions is not None:
            yield Tsv("desc-decoding_regions", self.regions, name="regions")
        if self.by_lag is not None:
            yield Tsv("desc-decoding_lags", self.by_lag, name="by_lag")
            yield Tsv("desc-decoding_lagPairs", self.lag_pairs, name="lag_pairs")
        if self.permutations is not None:
            yield Tsv("permutations", self.permutations, name="permutations")
        if self.patterns is not None:
            yield Map("", self.patterns, name="patterns", label="Pattern", rows=self.outputs)
        yield from self._class_maps("weight", self.weights, "score per standard deviation")
        yield from self._class_maps("pattern", self.patterns, self.unit)
        if self.region_map is not None:
            units = f"{measure_name(self.scores)} minus chance"
            meshes = [*map(str, self.space.meshes)]
            about = {"Description": f"Each region's {units}", "Units": units, "Mesh": meshes}
            label = f"{capital(measure_name(self.scores))} − chance"
            yield Map(REGION_MAP, self.region_map, about, name="region_map", label=label)
        if self.searchlight is not None:
            yield from self.searchlight._maps()
        yield from decoder_outputs(self.decoder)

    def _class_maps(self, stat: str, maps: np.ndarray | None, units: str) -> Iterator[Map]:
        labels = file_labels(self.outputs)
        for name, row in zip(self.outputs, () if maps is None else maps, strict=False):
            about = {"Description": _MEANINGS[stat], "Units": units, "Favours": name}
            stem = f"label-{labels[name]}_stat-{stat}_statmap"
            yield Map(stem, row, about | {"Model": self.model}, name=f"{stat} {labels[name]}")

    @checked
    def predict(
        self, data: Any, groups: Any = None, *, covariates: Any = None, centre: bool | None = None
    ) -> np.ndarray:
        """The class or value of each new pattern. `Decoder.predict` describes the arguments."""
        return self.decoder.predict(data, groups, covariates=covariates, centre=centre)

    @checked
    def image(self, name: str | None = "patterns", output: Any = None) -> Any:
        """The "patterns" or "weights" of one of `outputs`, or else a volume for each.

        With regions there is also the "region_map" of their scores.
        """
        if name == "region_map" and output is None:
            return super().image(name)
        if name not in ("patterns", "weights"):
            raise OptionError(f"There is no map {name!r}. Choose 'patterns' or 'weights'.")
        if (maps := getattr(self, name)) is None:
            raise OptionError(f"{self.model} has no linear weights to map. Use a linear model.")
        if output is None:
            return self.space.to_image(maps[0] if len(maps) == 1 else maps)
        if str(output) not in self.outputs:
            raise OptionError(f"There is no {output!r}. {suggestion(str(output), self.outputs)}")
        return self.space.to_image(maps[self.outputs.index(str(output))])

    @checked
    def plot(self, name: str | None = None, **options: Any) -> "Figure":
        """Draw the confusion matrix or, for a continuous target, true against predicted values.

        With the `name` of one of `outputs` it draws that pattern, and with "region_map" the
        regions' scores, with the `options` of `glmfmri.report.plot_map`. Of patterns with lags it
        draws "by_lag", or "across_lags".
        """
        if self.by_lag is not None and name in (None, "by_lag", "across_lags") and not options:
            table = self.lag_pairs if name == "across_lags" else self.by_lag
            return hooks.plot("plot_lags", table, measure_of(self.scores), chance_of(self.scores))
        if name is not None or options:
            return super().plot(name, **options)
        return hooks.plot("plot_confusion" if self.classes else "plot_predictions", self)

    def _made_by(self, step: str, record: Any) -> Self:
        if self.searchlight is not None:
            vars(self.searchlight._made_by(step, record))["whole"] = self
        return super()._made_by(step, record)

    def __repr__(self) -> str:
        scores, test = self.scores, "" if self.p is None else f", p = {self.p:.3g}"
        target = f"{len(self.classes)} classes" if self.classes else scores["target"]
        return (
            f"<DecodingResult: {measure_name(scores)} {self.score:.3f}, chance "
            f"{chance_of(scores):.3f}{test}; {self.model}, {target}, "
            f"{scores['patterns']:,} patterns × {scores['voxels']:,} voxels, "
            f"{len(self.folds)} folds>"
        )


def measure_of(scores: Scores) -> str:
    """The key of the score that is tested, which is also its column in the tables."""
    return scores.get("measure", "balanced_accuracy" if scores["classes"] else "correlation")


def measure_name(scores: Scores) -> str:
    """The score that is tested, as a sentence names it."""
    return measure_of(scores).replace("_", " ").replace("auc", "AUC")


def chance_of(scores: Scores) -> float:
    """What the score that is tested would be by guessing."""
    return 0.5 if measure_of(scores) == "auc" else scores.get("balanced_chance", 0.0)


def _favoured(scores: Scores) -> tuple[str, ...]:
    classes = scores["classes"] or [scores["target"]]
    return (f"{classes[1]} - {classes[0]}",) if len(classes) == 2 else tuple(classes)


def run_plan(plan: DecodingPlan, progress: Progress) -> DecodingResult | SearchlightResult:
    """Read the patterns, and decode from the whole mask, from each region and from each sphere."""
    task, inside = plan.task, plan.places.inside
    features = make_features(plan.lags.mean(plan.patterns.data), task, inside)
    notices = [*plan.notices, *(plan.patterns.notices if plan.is_opened else ())]
    if lost := inside.sum() - len(features.columns):
        text = f"Left out {lost:,} of {inside.sum():,} voxels, which are constant, or missing in "
        notices.append(Notice("unusable_voxels", text + "some pattern."))
    spheres = plan.spheres and replace(plan.spheres)
    if task.options.searchlight and spheres is None:
        spheres = _search(plan, features, notices, progress)
        if plan.is_searchlight:
            return spheres
    trained = cross_validate(features.values, task, progress)
    whole = Validated(task, features, trained, null_scores(features.values, task, progress))
    places = PlaceDecoder(task, plan.places.regions, notices, progress, plan.sides)
    return _decode(plan, whole, places, spheres)


def _decode(
    plan: DecodingPlan, whole: Validated, places: PlaceDecoder, spheres: SearchlightResult | None
) -> DecodingResult:
    """Add the regions, the lags and the finished `spheres` to the fits of the `whole` mask."""
    task, space, members = plan.task, plan.places.space, plan.places.regions
    scores = {"accuracy": None, **whole.row, **_described(task)}
    scores |= {"model": task.model_name(), "folds": whole.folds}
    if task.classes:
        scores["confusion"] = whole.confusion.tolist()
    if whole.null.size:
        statistic = float(whole.statistics[0])
        scores |= {"p": float(task.shuffles.p_value(statistic, whole.null)), "statistic": statistic}
    (table, statistics), measure = places.scores(whole), measure_of(scores)
    labellings = {"names": table["region"].to_numpy(str), "scores": table[measure].to_numpy()}
    labellings |= _by_side("regions", statistics[task.shuffles.sample(_KEPT_PERMUTATIONS)], task)
    fields = {name: scores.get(name) for name in _SCORE_FIELDS}
    if members:
        fields["regions"] = places.tested(table[1:], statistics[:, 1:])
    if members and space.layout:
        placed = RegionColumns(tuple(members), tuple(members.values()), space.n_columns)
        of_names = dict(zip(labellings["names"], table[measure], strict=True))
        fields["region_map"] = placed.painted(of_names) - chance_of(scores)
    if spheres is not None:
        scores["searchlight"] = spheres.scores["searchlight"]
        labellings |= spheres.labellings
        places.notices.extend(spheres.notices)
    if lags := plan.lags:
        fields["by_lag"], matrix = decode_lags(plan.patterns.data, lags, plan.places.inside, places)
        pairs = pd.MultiIndex.from_product([lags.seconds] * 2, names=["training_lag", "lag"])
        across = pd.DataFrame({"region": WHOLE, measure: matrix.ravel()}, pairs)
        fields["lag_pairs"], scores["lags"] = across.reset_index(), lags.seconds.tolist()
    fields["predictions"], fields["probabilities"] = whole.by_pattern()
    scores["notices"] = tuple(dict.fromkeys(places.notices))
    return DecodingResult(
        **fields,  # type: ignore[arg-type]
        classes=task.classes,
        null=whole.null,
        permutations=_null_table(measure, whole, spheres) if whole.null.size else None,
        table=whole.table,
        folds=pd.DataFrame(scores["folds"]),
        searchlight=spheres,
        scores=scores,
        labellings=labellings,
        fits=whole,
        unit=plan.patterns.unit,
        space=space,
        notices=scores["notices"],
    )


def _null_table(measure: str, whole: Validated, spheres: SearchlightResult | None) -> pd.DataFrame:
    table = pd.DataFrame({measure: whole.null})
    if spheres is not None:
        table["searchlight_maximum"] = spheres.null
    if len(sides := whole.task.shuffles.sides) > 1:
        table["shuffled"] = np.where(table.index < sides[0].stop, "training", "test")
    return table.round(12)


def _search(
    plan: DecodingPlan, features: Features, notices: list[str], progress: Progress
) -> SearchlightResult:
    """Decode from each sphere, and describe the best. This adds to `notices`."""
    task, space = plan.task, plan.places.space
    spheres, statistics = run_searchlight(features, task, space, notices, progress)
    scores, peak = _described(task), int(np.nanargmax(spheres.score))
    about = scores["searchlight"] = {
        "radius_mm": task.options.searchlight,
        "model": task.model_name(searchlight=True),
        "measure": measure_name(scores),
        "chance": chance_score(task),
        "spheres": len(features.columns),
        "median_voxels": float(np.nanmedian(np.asarray(spheres.voxels))),
        "peak": float(spheres.score[peak]),
        "peak_mm": space.coordinates(peak),
        "peak_place": space.place(peak),
        "is_geodesic": bool(space.surfaces),
    }
    if spheres.p is not None:
        spheres = replace(spheres, p=(p := np.minimum(plan.sides * spheres.p, 1)))
        about |= {"peak_p": float(p[peak]), "significant": int(np.sum(p <= 0.05))}
    fields = {"labellings": _by_side("spheres", statistics, task), "notices": tuple(notices)}
    return _searchlight_result(spheres, scores, **fields, space=space, whole=plan)


def _searchlight_result(maps: SphereScores, scores: Scores, **fields: Any) -> SearchlightResult:
    about = scores["searchlight"]
    fields |= {name: about[name] for name in ("chance", "model", "measure")}
    return SearchlightResult(**vars(maps), **fields, radius=about["radius_mm"], scores=scores)


def _described(task: Task) -> Scores:
    """The part of the scores that the table settles."""
    scores: Scores = {"target": task.options.target, "classes": [*map(str, task.classes)]}
    scores |= {"rows": len(task.table), "patterns": len(task.rows), "tested": len(task.tested)}
    scores |= {"runs": len(task.run_names), "centred": task.centred}
    scores["permutations"] = task.shuffles.count
    if task.classes:
        scores["balanced_chance"] = balanced_chance(task)
    if task.options.auc:
        scores["measure"] = "auc"
    if task.shuffles.count:
        scores |= {"smallest_p": task.shuffles.smallest_p, "exact": task.shuffles.exact}
    if task.subjects is not None:
        scores |= {"subjects": len(task.subject_names), "one_label_each": task.is_between}
        scores["scored_within"] = task.scored_within
    return scores


def _by_side(kind: str, statistics: np.ndarray, task: Task) -> dict[str, np.ndarray]:
    """The true scores less chance and those of each side, from the rows of `Shuffles.sample`."""
    above, sides = (statistics - chance_score(task)).astype(np.float32), len(task.shuffles.sides)
    return {f"{kind}_observed": above[0], f"{kind}_null": np.stack(np.split(above[1:], sides))}


def load_result(saved: SavedResult) -> DecodingResult:
    """The decoding in a folder. Versions before 0.2 saved no decoder, and so give none."""
    scores, files = saved.output("scores"), saved.files
    decoder = read_decoder(saved.saved)
    saved.space = decoder.space
    nulls = saved.output("permutations") if "permutations" in files else pd.DataFrame()
    labels = file_labels(favoured := _favoured(scores))
    names = [f"pattern {labels[name]}" for name in favoured]
    patterns, unit = None, ""
    if names[0] in files:
        patterns = np.vstack([*map(saved.output, names)])
        unit = sidecar_of(saved, files[names[0]])["Units"]
    are_named = any(isinstance(name, str) for name in decoder.classes)
    text = [*saved.saved.roles[files["table"]].text, *(("true", "predicted") if are_named else ())]
    table, spheres = read_own_table(saved.saved.path(files["table"]), text), None
    if about := scores.get("searchlight"):
        score, p = saved.output("above_chance") + about["chance"], None
        if "p" in files:  # in float32, a p of just 0.05 would no longer pass that level
            p = saved.output("p").astype(float).round(8)
        maps = SphereScores(score, p, np.array(nulls.get("searchlight_maximum", ())), None)
        fields = {"labellings": saved.output("labellings"), "notices": saved.notices}
        spheres = _searchlight_result(maps, scores, **fields, space=saved.space)
    return saved.as_result(
        DecodingResult,
        **{name: scores.get(name) for name in _SCORE_FIELDS},
        classes=decoder.classes,
        null=np.array(nulls.get(measure_of(scores), ())),
        searchlight=spheres,
        fits=(decoder, patterns),
        **_by_pattern(table, scores, decoder),
        table=table,
        unit=unit,
    )


def sidecar_of(saved: SavedResult, file: str) -> dict[str, Any]:
    """What a job says of one of its maps."""
    return saved.saved.json(f"{file.rpartition('_statmap')[0]}_statmap.json")


def _by_pattern(table: pd.DataFrame, scores: Scores, decoder: Decoder) -> dict[str, Any]:
    """The predictions and probabilities of a saved `table`, with a row for each pattern given."""
    if not table["pattern"].is_unique:
        return {}
    count = scores.get("rows", table["pattern"].max())  # version 0.2 did not save it
    rows = table.set_index("pattern").reindex(range(1, count + 1))
    predicted = rows["predicted"].to_numpy()
    if decoder.classes:
        classes = {spelling(name): name for name in decoder.classes}
        predicted = np.array([classes.get(spelling(cell)) for cell in predicted])
    shares = rows.filter(regex="^probability_").to_numpy()
    return {"predictions": predicted, "probabilities": shares if shares.size else None}


def decoder_outputs(decoder: Decoder) -> Iterator[Output]:
    """A decoder's description, its arrays and its mask. Nothing is pickled."""
    description, arrays = decoder.as_plain()
    if decoder.space.layout is None:
        arrays["mask"] = decoder.space.mask
    else:
        yield Mask("desc-decoder_mask")
    yield Json("decoder", description, name="decoder.json")
    yield Arrays("decoder", arrays, name="decoder.npz")


def read_decoder(saved: Saved) -> Decoder:
    """The decoder among a job's files."""
    if not (files := [name for name in saved.files if name.endswith("decoder.json")]):
        raise InputError(f"{saved.folder} has no decoder, as glmfmri 0.1 saved none. Decode again.")
    prefix = files[0].removesuffix("decoder.json")
    arrays = read_arrays(saved, f"{prefix}decoder.npz")
    space = Space(arrays["mask"]) if "mask" in arrays else saved.space(f"{prefix}desc-decoder_")
    return Decoder.from_plain(saved.json(f"{prefix}decoder.json"), arrays, space)
