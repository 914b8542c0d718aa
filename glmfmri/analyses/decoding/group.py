"""The group level of decoding: the common tests of the scores, and decoding's own extras.

The extras are a test against the subjects' own permutations, and the prevalence of information,
both in regions and in searchlights.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from glmfmri import hooks
from glmfmri.analyses.decoding.analysis import ACCURACY, OVER_LAGS, DecodingRecord
from glmfmri.analyses.decoding.compute import (
    REGION_MAP,
    DecodingResult,
    SearchlightResult,
    chance_of,
    measure_name,
    measure_of,
    sidecar_of,
)
from glmfmri.analyses.decoding.options import GroupDecodingOptions
from glmfmri.decoding.group import run_group_test
from glmfmri.decoding.places import WHOLE
from glmfmri.engine.function import function_of
from glmfmri.engine.loading import SavedResult, find_job
from glmfmri.engine.result import Result
from glmfmri.engine.step import OnPage
from glmfmri.errors import InputError, OptionError, counted, listing
from glmfmri.group.places.record import ScoresRecord
from glmfmri.group.places.result import PlaceTests
from glmfmri.group.places.scores import ScoreInputs, ScoresStep, has_shared_space, within_mask
from glmfmri.group.places.step import PlacesPlan
from glmfmri.group.places.wording import LAG_COLUMNS
from glmfmri.io.maps import read_maps
from glmfmri.io.memory import require_memory
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress
from glmfmri.patterns.patterns import shared_space
from glmfmri.patterns.places import part_of
from glmfmri.patterns.tables import SUBJECT_COLUMN
from glmfmri.public.arguments import checked
from glmfmri.report.finding import Finding
from glmfmri.report.words import place
from glmfmri.results.arrays import read_arrays
from glmfmri.results.outputs import Map, Output
from glmfmri.results.provenance import AS_SAVED, Record
from glmfmri.results.saved import Saved
from glmfmri.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from glmfmri.report.page import Section


class Labellings:
    """What the group level needs of one subject: their scores under each labelling."""

    def __init__(self, result: Any, with_spheres: bool = False) -> None:
        """From a result or a finished job. A job's spheres are large, and are read if asked for."""
        if isinstance(result, Saved):
            result, without = SavedResult(result), None if with_spheres else "spheres_"
            arrays = read_arrays(result.saved, result.files["labellings"], without)
        else:
            arrays = result.labellings
        self.result, self.arrays, self.about = result, arrays, result.output("scores")
        self.names = pd.Index(arrays.get("names", ()), dtype=str)
        """Of the whole mask and of each region. A searchlight from Python has none."""
        self.kind = "regions" if len(self.names) else "spheres"
        self.null = arrays[f"{self.kind}_null"]
        self.has_lags = "lags" in self.about and not isinstance(result, SearchlightResult)

    def at(self, kind: str, places: np.ndarray) -> np.ndarray:
        """What `run_group_test` takes, at some "regions" or "spheres". −1 is one that they lack."""
        null = self.arrays[f"{kind}_null"].take(places, axis=2)
        scores = np.insert(null, 0, self.arrays[f"{kind}_observed"][places], axis=1)
        scores[..., places < 0] = np.nan
        return scores


Sides = Mapping[str, Mapping[str, Labellings]]
"""By hemisphere and then by subject. Data that are not split have the one hemisphere ""."""

GROUP_MAPS = {
    "above_chance": ("searchlightMean_stat-aboveChance", "The subjects' mean score minus chance"),
    "p": ("searchlightMean_stat-p", "One-sided p-value that no subject has information"),
    "p_fwe": ("searchlightMeanFwe_stat-p", "Family-wise p-value that no subject has information"),
    "prevalence": (
        "searchlight_stat-prevalence",
        "Family-wise lower bound on the share of the population who have information",
    ),
    "prevalence_estimate": (
        "searchlightEstimate_stat-prevalence",
        "Uncorrected estimate of that share, from the subjects who are significant by themselves",
    ),
    "p_majority_fwe": (
        "searchlightMajorityFwe_stat-p",
        "Family-wise p-value that at most half of the population has information",
    ),
}
"""For each map of a `GroupDecoding`, the middle of its file's name and its meaning."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupDecoding(PlaceTests):
    """A group's decoding scores. Prevalence is there only if every subject has permutations.

    `tests` has the group model's tests of the scores less chance, as `region_tests` gives them.

    >>> import glmfmri as gf, numpy as np
    >>> labels, runs = np.tile([0, 1], 12), np.repeat([1, 2, 3], 8)
    >>> patterns = np.random.default_rng(0).normal(size=(6, 24, 20))
    >>> results = [gf.decode(data, labels, runs, model="ridge", alpha=1) for data in patterns]
    >>> gf.decode_group(results).accuracies.shape
    (6, 1)
    """

    stems: ClassVar[Mapping[str, str]] = {
        "tests": "desc-decodingTests_regions",
        "tested": "desc-decodingTested_regions",
        "accuracies": "accuracies",
        "regions": "desc-groupDecoding_regions",
    }
    measure: str = ""
    """Balanced accuracy or AUC, or the correlation for a continuous target."""
    chance: float = 0.0
    """The subjects' mean."""
    target: str = ""
    """The column that was decoded."""
    subjects: tuple[str, ...] = ()
    """The names of the subjects who were tested."""
    accuracies: pd.DataFrame | None = None
    """The `measure` of each subject (rows) in each region (columns)."""
    regions: pd.DataFrame | None = None
    """A row for each region: its subjects, mean and sd, and the fields of a `GroupTest`."""
    maps: Mapping[str, Mapping[str, np.ndarray]] = field(default_factory=dict)
    """For each hemisphere, the searchlight's maps by name, on the columns of its space."""
    spaces: Mapping[str, Space] = field(default_factory=dict)
    """For each hemisphere, where the columns of its `maps` lie."""
    region_maps: Mapping[str, Any] = field(default_factory=dict)
    """For each hemisphere, the image "region_map" of mean scores less chance, and its meshes."""

    def list_outputs(self) -> Iterator[Output]:
        """The searchlight's maps, whose names end in their hemisphere if any, and the tables."""
        about = {"Subjects": len(self.subjects), "Measure": self.measure, "Alpha": self.alpha}
        for side, maps in self.maps.items():
            for name, values in maps.items():
                intent, is_mean = "p" if name.split("_")[0] == "p" else None, name == "above_chance"
                yield Map(
                    map_stem(name, side),
                    partial(self.spaces[side].to_image, values, intent) if side else values,
                    {"Description": GROUP_MAPS[name][1]} | about,
                    name=f"{name} {side}".strip(),
                    intent=intent,
                    label="Mean score − chance" if is_mean else "",
                    shown=maps["p_fwe"] <= self.alpha if is_mean and "p_fwe" in maps else None,
                )
        for side, (image, meshes) in self.region_maps.items():
            stem, label = f"hemi-{side}_" * bool(side) + REGION_MAP, "Mean score − chance"
            sidecar = {"Description": "Each region's mean score minus chance", "Mesh": meshes}
            name = f"region_map {side}".strip()
            yield Map(stem, partial(copy, image), sidecar | about, name=name, label=label)
        yield from super().list_outputs()

    @checked
    def image(self, name: str | None = "above_chance", hemisphere: str = "") -> Any:
        """The searchlight's mean "above_chance", or a test such as "p_fwe" or "prevalence"."""
        return super().image(f"{name} {hemisphere}" if hemisphere else name)

    @checked
    def plot(self, name: str | None = None, **options: Any) -> "Figure":
        """Draw subjects' scores in the 20 best regions, or the searchlight's map of that `name`.

        The options are those of `glmfmri.report.plot_map`.
        """
        if name is not None or options or self.accuracies is None:
            return super().plot(name, **options)
        best = self.accuracies[self.accuracies.mean().nlargest(20).index]
        return hooks.plot("plot_subjects", best, self.chance, self.measure)


class GroupSpheres(Record):
    """A group's searchlight."""

    hemisphere: str
    stems: dict[str, str]
    """For each map of a `GroupDecoding`, its file's name without the extension."""
    spheres: int
    peak: float
    peak_mm: tuple[float, float, float] | None
    significant: int | None
    in_majority: int | None


class GroupDecodingRecord(ScoresRecord):
    """What is saved of a group's decoding, beside its outputs."""

    options: Annotated[GroupDecodingOptions, AS_SAVED] = Field(default_factory=GroupDecodingOptions)
    target: str = ""
    measure: str = ""
    chance: float = 0.0
    is_tested: bool = False
    """Whether the subjects had the permutations that prevalence needs."""
    spheres: tuple[GroupSpheres, ...] = ()

    @property
    def alpha(self) -> float:
        return self.options.alpha


@dataclass(frozen=True)
class DecodeGroupInputs(ScoreInputs):
    """Test subjects' decoding scores as a group, and bound the share who carry information.

    `results` has one entry for each subject: the result of `decode` or of `searchlight`, or its
    output folder. A dict names the subjects. `table` and `formula` are as in `fit_group`; with a
    table, give a dict, or folders whose paths have the subjects' labels. Prevalence is built from
    the subjects' own permutations.

    >>> import glmfmri as gf, numpy as np
    >>> labels, runs = [*"ab"] * 12, np.repeat([1, 2, 3], 8)
    >>> patterns = np.random.default_rng(0).normal(size=(6, 24, 20))
    >>> results = [gf.decode(data, labels, runs, model="ridge", alpha=1) for data in patterns]
    >>> people = {"participant_id": [*"uvwxyz"], "group": ["patient", "control"] * 3}
    >>> group = gf.decode_group(dict(zip("uvwxyz", results)), people, "group", contrasts="group")
    >>> group.tests[["region", "test", "subjects"]].values.tolist()
    [['whole mask', 'group', 6]]
    """


class _Keywords(NamedTuple):
    test: GroupDecodingOptions


class GroupDecodingStep(ScoresStep):
    """The common tests of subjects' scores, with those that rest on their own permutations."""

    title = "Group decoding"
    inputs, keywords, options = DecodeGroupInputs, _Keywords, GroupDecodingOptions
    result, record = GroupDecoding, GroupDecodingRecord
    of_step = "decode"
    folder = "decoding"

    def open(self, given: Any) -> Result | Saved:
        if isinstance(given, str | os.PathLike):
            if "labellings" not in SavedResult(job := find_job(given, "decode")).files:
                raise InputError(f"{given} is from a version with no group test. Decode again.")
            return job
        if isinstance(given, DecodingResult | SearchlightResult):
            return given
        raise InputError(
            f"A {type(given).__name__} is no decoding. Give results of decode or searchlight, or "
            "output folders of glmfmri decode."
        )

    def read(self, saved: Result | Saved) -> Mapping[str, pd.DataFrame]:
        """A searchlight from Python has no score, but its subject must be there to be chosen."""
        subject = Labellings(saved)
        scores, measure = subject.arrays.get("scores", np.nan), measure_of(subject.about)
        tables = {ACCURACY: pd.DataFrame({"region": [*subject.names] or [WHOLE], measure: scores})}
        if subject.has_lags:
            tables |= {offer: subject.result.output(name) for name, offer in OVER_LAGS.items()}
        return {
            name: table.filter(["region", *LAG_COLUMNS]).assign(
                contrast=name, effect=table[measure] - chance_of(subject.about)
            )
            for name, table in tables.items()
        }

    def described(self, plan: PlacesPlan, jobs: Sequence[Result | Saved]) -> PlacesPlan:
        first = Labellings(jobs[0])
        if first.names.empty and (plan.options.formula != "1" or plan.options.contrasts):
            raise OptionError(
                "decode_group tests only the mean of searchlights. For a formula or contrasts, "
                "give them to fit_group."
            )
        unit, target = f"{measure_name(first.about)} less chance", first.about["target"]
        definition = f"Each subject's value was their held-out {unit}, in decoding {target}."
        models = () if first.names.empty else plan.models
        tested = dict.fromkeys(plan.values.get("contrast", ()), "score - chance")
        return replace(plan, models=models, definition=definition, unit=unit, expressions=tested)

    def compute(self, plan: PlacesPlan, progress: Progress = no_progress) -> GroupDecoding:
        common = super().compute(plan, progress)
        names = dict.fromkeys(side for parts in plan.results.values() for side in parts)
        if lacking := [name for name, parts in plan.results.items() if len(parts) < len(names)]:
            text = f"Prevalence leaves out {listing(lacking, 30)}, with one hemisphere decoded."
            common = replace(common, notices=(*common.notices, Notice("subjects_left_out", text)))
        jobs = {name: parts for name, parts in plan.results.items() if name not in lacking}
        if len(jobs) < 2:
            return common
        read = partial(Labellings, with_spheres=has_shared_space(plan))
        sides = {side: {name: read(parts[side]) for name, parts in jobs.items()} for side in names}
        return pool_subjects(common, sides, plan, progress)

    def recorded(self, plan: PlacesPlan, result: GroupDecoding) -> dict[str, Any]:
        tables = [result.regions] if result.regions is not None else result.maps.values()
        return super().recorded(plan, result) | {
            **{name: getattr(result, name) for name in ("subjects", "target", "measure", "chance")},
            "options": _own_options(plan),
            "called": _mask_called(plan),
            "is_tested": any("p" in table for table in tables),
            "spheres": [_spheres_record(result, side) for side in result.maps],
        }

    def load(self, saved: SavedResult, **known: Any) -> GroupDecoding:
        maps, spaces = {}, {}
        for spheres in saved.record.spheres:
            side, stems = spheres.hemisphere, spheres.stems
            spaces[side] = saved.space_of(saved.saved.image_name(stems["above_chance"]))
            maps[side] = {name: saved.saved.values(stems[name], spaces[side]) for name in stems}
        if (scores := GroupDecoding.table_of(saved, "accuracies")) is not None:
            known["accuracies"] = scores.set_index(SUBJECT_COLUMN).rename_axis(columns="region")
        names = [name for name in saved.files if name.startswith("region_map")]
        known["region_maps"] = {name.partition(" ")[2]: _region_map(saved, name) for name in names}
        return super().load(saved, maps=maps, spaces=spaces, **known)

    def summary(self, result: Result) -> Iterator[str | Table]:
        yield from super().summary(result)
        if (regions := GroupDecoding.table_of(result, "regions")) is not None:
            yield regions_headline(result.record, regions)
        for spheres in result.record.spheres:
            yield group_spheres_headline(result.record, spheres)

    def extra_sections(self, result: SavedResult, place: OnPage) -> "Iterable[Section]":
        """What follows the common tests: the subjects' scores, prevalence, and searchlights."""
        from glmfmri.analyses.decoding.report import group_sections

        return group_sections(result)

    def hypotheses(self, saved: Saved) -> Iterator[Finding]:
        yield from super().hypotheses(saved)
        record = saved.record(GroupDecodingRecord)
        regions = GroupDecoding.table_of(SavedResult(saved), "regions")
        tested = f"information on {record.target} in some subjects, and in most"
        how = f"Family-wise p ≤ {record.alpha:g} by subjects' own permutations" * record.is_tested
        row = Finding("Regions", tested, "", None, len(record.subjects), how)
        if regions is not None and record.is_tested:
            of_regions = row.at_places("Regions", regions["p_fwe"] <= record.alpha, "region")
            yield of_regions._replace(outcome=regions_headline(record, regions))
        for spheres in record.spheres:
            yield row._replace(
                section=f"Searchlight {spheres.hemisphere}".strip(),
                outcome=group_spheres_headline(record, spheres),
                surviving=spheres.significant,
                search_volume=f"{spheres.spheres:,} spheres",
            )

    def sentences(self, record: GroupDecodingRecord) -> Iterable[str]:
        """The sentences on the tests that rest on the subjects' own permutations."""
        if not record.is_tested:
            return
        families = "regions, and separately over spheres" if record.spheres else "regions"
        yield (
            f"The held-out {record.measure} of "
            f"{counted(len(record.subjects), 'subject')} was tested against their own "
            "permutations, one-sided. The null distribution of the group's mean came "
            f"from {record.options.draws:,} draws of one of each subject's own label permutations "
            "(Stelzer et al., 2013), and the family-wise error was controlled by the maximum over "
            f"{families}. The prevalence of information in the population was bounded from below "
            f"at a family-wise level of {record.options.alpha:g}, by the minimum statistic "
            "(Allefeld et al., 2016)."
        )


def _mask_called(plan: PlacesPlan) -> dict[str, str]:
    """What a report calls the whole mask, if all the subjects were decoded within a named one."""
    jobs = (job for parts in plan.results.values() for job in parts.values())
    names = {job.record(DecodingRecord).within if isinstance(job, Saved) else "" for job in jobs}
    name = names.pop().removeprefix(" in ") if len(names) == 1 else ""
    return {WHOLE: f"all of {name}"} if name else {}


def _own_options(plan: PlacesPlan) -> GroupDecodingOptions:
    analysis = plan.options
    return plan.own_options or GroupDecodingOptions(alpha=analysis.bound_level, seed=analysis.seed)


def _spheres_record(group: GroupDecoding, side: str) -> GroupSpheres:
    maps, space, alpha = group.maps[side], group.spaces[side], group.alpha
    peak, is_tested = int(np.argmax(maps["above_chance"])), "p" in maps
    return GroupSpheres(
        hemisphere=side,
        stems={name: group.prefix + map_stem(name, side) for name in maps},
        spheres=space.n_columns,
        peak=float(maps["above_chance"][peak]),
        peak_mm=space.coordinates(peak),
        significant=int(np.sum(maps["p_fwe"] <= alpha)) if is_tested else None,
        in_majority=int(np.sum(maps["p_majority_fwe"] <= alpha)) if is_tested else None,
    )


def regions_headline(record: GroupDecodingRecord, regions: pd.DataFrame) -> str:
    """The findings in regions, in words."""
    if not record.is_tested:
        best, chance = regions["mean"].max(), record.chance
        return f"The best region's mean {record.measure} is {best:.3f}; chance is {chance:.3f}."
    alpha = record.options.alpha
    some, most = ((regions[key] <= alpha).sum() for key in ("p_fwe", "p_majority_fwe"))
    return (
        f"At a family-wise p ≤ {alpha:g}, some subjects carry information in {some} of "
        f"{counted(len(regions), 'region')}, and most of the population does in {most or 'none'}."
    )


def group_spheres_headline(record: GroupDecodingRecord, spheres: GroupSpheres) -> str:
    """The findings of one hemisphere's searchlight, in words."""
    side = f" in hemisphere {spheres.hemisphere}" if spheres.hemisphere else ""
    text = f"Of {spheres.spheres:,} spheres{side}, the best is {spheres.peak:.3f} above chance"
    text += f", at {place(spheres.peak_mm)} mm." if spheres.peak_mm else "."
    if not record.is_tested:
        return text
    return (
        f"{text} At a family-wise p ≤ {record.options.alpha:g}, some subjects carry information in "
        f"{spheres.significant or 'none'} of them, and most of the population does in "
        f"{spheres.in_majority or 'none'}."
    )


def map_stem(name: str, side: str) -> str:
    """The name of the file of one of `GROUP_MAPS`, without the job's prefix and the extension."""
    return f"{f'hemi-{side}_' if side else ''}desc-{GROUP_MAPS[name][0]}_statmap"


def pool_subjects(
    common: GroupDecoding, sides: Sides, plan: PlacesPlan, progress: Progress
) -> GroupDecoding:
    """Add the extras to the `common` tests.

    Regions are one family, and the spheres in the plan's mask another, each over both hemispheres.
    """
    subjects = next(iter(sides.values()))
    notices, first = _check_alike(subjects), next(iter(subjects.values()))
    group = replace(
        common,
        measure=measure_name(first.about),
        chance=float(np.mean([chance_of(subject.about) for subject in subjects.values()])),
        target=first.about["target"],
        subjects=tuple(subjects),
        notices=(*common.notices, *notices),
    )
    if first.kind == "regions":
        table, scores = _in_regions(sides, plan)
        summary = {"subjects": table.count(), "mean": table.mean(), "sd": table.std()}
        regions = pd.DataFrame(summary | _tests(scores, plan, progress)).reset_index()
        group = replace(group, accuracies=table, regions=regions)
        if has_shared_space(plan):
            group = _with_region_maps(group, sides)
    if "spheres_null" not in first.arrays:
        return group
    spaces, scores = _in_spheres(sides, plan)
    whole = {"above_chance": np.mean([subject[0, 0] for subject in scores], axis=0)}
    whole |= _tests(scores, plan, progress)
    maps, ends = {}, np.cumsum([space.n_columns for space in spaces.values()])
    for (side, space), end in zip(spaces.items(), ends, strict=True):
        maps[side] = {name: values[end - space.n_columns : end] for name, values in whole.items()}
    return replace(group, maps=maps, spaces=spaces, space=next(iter(spaces.values())))


def _region_map(result: Any, name: str = "region_map") -> tuple[Any, list[str]] | None:
    """The image of a result's scores in regions and its meshes, if it has one."""
    if isinstance(result, SavedResult) and name in result.files:
        return result.image(name), sidecar_of(result, result.files[name])["Mesh"]
    if getattr(result, name, None) is None:
        return None
    return result.image(name), [*map(str, result.space.meshes)]


def _with_region_maps(group: GroupDecoding, sides: Sides) -> GroupDecoding:
    """Add the mean of the subjects' maps of their regions, if all have one on the same grid."""
    for side, subjects in sides.items():
        given = [*filter(None, (_region_map(subject.result) for subject in subjects.values()))]
        if len(given) < len(subjects):
            continue
        with suppress(InputError):
            maps = read_maps([image for image, _ in given])
            if np.isfinite(mean := maps.values.mean(axis=0)).any():
                region_maps = {**group.region_maps, side: (maps.space.to_image(mean), given[0][1])}
                group = replace(group, region_maps=region_maps, space=maps.space)
    return group


def _check_alike(subjects: Mapping[str, Labellings]) -> list[str]:
    """Refuse subjects who were decoded in unlike ways, or twice given. It returns notices."""
    kinds = {
        "classes, and not a quantity": lambda subject: bool(subject.about["classes"]),
        "regions or a whole mask": lambda subject: len(subject.names) > 0,
        "the AUC as the score": lambda subject: measure_of(subject.about) == "auc",
        "lags": lambda subject: subject.has_lags,
        "a searchlight": lambda subject: "spheres_null" in subject.arrays,
        "permutations": lambda subject: subject.null.size > 0,
        "cross-decoding": lambda subject: len(subject.null) > 1,
    }
    for kind, has in kinds.items():
        if 0 < len(having := [name for name in subjects if has(subjects[name])]) < len(subjects):
            others = listing(name for name in subjects if name not in having)
            raise InputError(
                f"The subjects {listing(having)} were decoded with {kind}, and {others} were not. "
                "Decode all of them alike."
            )
    seen: dict[bytes, str] = {}
    for name, subject in subjects.items():
        null = subject.null[..., :100]
        content = subject.arrays[f"{subject.kind}_observed"].tobytes() + null.tobytes()
        if len(np.unique(null)) > 8 and seen.setdefault(content, name) != name:
            raise InputError(f"{seen[content]} and {name} are the same result. Give each once.")
    notices: list[str] = []
    classes = dict.fromkeys(tuple(subject.about["classes"]) for subject in subjects.values())
    if len(classes) > 1:
        text = (
            f"Subjects have different classes: {'; '.join(map(listing, classes))}. Each is tested "
            "against their own chance, but their accuracies are not comparable."
        )
        notices.append(Notice("classes_differ", text, "warning"))
    if not next(iter(subjects.values())).null.size:
        text = (
            "The scores are not tested against the subjects' own null, and prevalence is not "
            "bounded. For that, decode each subject with permutations; 100 are enough."
        )
        notices.append(Notice("no_subject_permutations", text))
    return notices


def _tests(scores: list[np.ndarray], plan: PlacesPlan, progress: Progress) -> dict[str, Any]:
    """The fields of a `GroupTest`, or none if the subjects have no permutations."""
    if scores[0].shape[1] == 1:
        return {}
    options = _own_options(plan)
    return vars(run_group_test(scores, options.draws, options.alpha, options.seed, progress))


def _in_regions(sides: Sides, plan: PlacesPlan) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """The regions that the analysis tests are joined by name, and a subject may lack some."""
    tables, scores = [], []
    for side, parts in sides.items():
        own = {name: pd.Series(part.arrays["scores"], part.names) for name, part in parts.items()}
        table = pd.concat(own, axis=1, names=[SUBJECT_COLUMN]).T.rename_axis(columns="region")
        regions = table.columns[table.columns.isin(plan.values["region"])]
        tables.append(table[regions].add_prefix(f"{side} " if side else ""))
        scores.append([one.at("regions", one.names.get_indexer(regions)) for one in parts.values()])
    return pd.concat(tables, axis=1), [*map(_joined, zip(*scores, strict=True))]


def _in_spheres(sides: Sides, plan: PlacesPlan) -> tuple[dict[str, Space], list[np.ndarray]]:
    """The centres that every subject has, since the worst subject decides on prevalence."""
    spaces, scores = {}, []
    for side, subjects in sides.items():
        centres = {
            name: part_of(one.result.space, np.isfinite(one.arrays["spheres_observed"]))
            for name, one in subjects.items()
        }
        spaces[side] = within_mask(shared_space(centres)[0], plan)
        needed = 2 * sum(one.arrays["spheres_null"].nbytes for one in subjects.values())
        job = f"The permuted searchlights of {len(subjects)} subjects"
        require_memory(needed, job, "Decode within a smaller mask.")
        inside = ((one, spaces[side].mask[one.result.space.mask]) for one in subjects.values())
        scores.append([one.at("spheres", np.flatnonzero(shared)) for one, shared in inside])
    return spaces, [*map(_joined, zip(*scores, strict=True))]


def _joined(hemispheres: Sequence[np.ndarray]) -> np.ndarray:
    """One subject's scores side by side. Those of a searchlight are too large to copy idly."""
    return np.dstack(hemispheres) if len(hemispheres) > 1 else hemispheres[0]


STEP = GroupDecodingStep()
decode_group = function_of(STEP, "decode_group")
