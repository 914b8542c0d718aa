"""Threshold saved contrasts again, into a folder of their own."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from glmfmri.engine.current import describe_sources, jobs_behind, outdated_files
from glmfmri.engine.layout import VARIANTS
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.result import Result
from glmfmri.engine.step import Flag, OnPage, Step
from glmfmri.errors import InputError, OptionError, OutputError
from glmfmri.glm import Contrast
from glmfmri.inference.options import InferenceOptions, ThresholdOptions
from glmfmri.io.entities import parse_entities
from glmfmri.io.regions import Regions, resolve_mask
from glmfmri.io.sidecars import sidecar_path
from glmfmri.parallel import Progress, no_progress
from glmfmri.paths import split_choice, user_path
from glmfmri.report.finding import Finding
from glmfmri.results.contrasts import ContrastFiles, contrast_of_map
from glmfmri.results.folder import Transaction
from glmfmri.results.maps import contrast_maps
from glmfmri.results.names import file_labels
from glmfmri.results.outputs import write_outputs
from glmfmri.results.provenance import Input, describe_input, describe_software
from glmfmri.results.saved import Saved
from glmfmri.table import Table
from glmfmri.thresholds.apply import threshold
from glmfmri.thresholds.batch import Batch, Key, check_conjunctions
from glmfmri.thresholds.inputs import StatisticOptions, StatMap, as_contrast, is_saved_contrast
from glmfmri.thresholds.options import ThresholdTable
from glmfmri.thresholds.record import (
    TEXT_COLUMNS,
    InferenceRecord,
    Rethresholded,
    ThresholdRecord,
    map_finding,
    overview,
)
from glmfmri.thresholds.result import Thresholded
from glmfmri.thresholds.write import write_thresholded

if TYPE_CHECKING:
    from glmfmri.report.page import Chapter

ATLAS_FLAG = Flag(
    list[str],
    "A label image that names clusters and peaks, or harvard-oxford or allen; repeat it for each "
    "hemisphere. In MNI space an atlas that has been fetched is the default.",
    is_repeated=True,
)


@dataclass(frozen=True)
class GivenMap:
    """One map of a contrast, and what its results are called."""

    path: Path
    key: Key
    label: str

    @property
    def subject(self) -> str:
        return parse_entities(self.key.prefix.rpartition("/")[2]).get("sub", "")


@dataclass(frozen=True)
class ThresholdInputs:
    """Threshold saved contrasts or other maps and list their clusters, without fitting again."""

    maps: Sequence[Path]
    mask: Any = None
    atlas: Any = None


class ThresholdKeywords(NamedTuple):
    threshold: ThresholdOptions
    stated: StatisticOptions


@dataclass(frozen=True)
class ThresholdPlan:
    maps: list[GivenMap]
    """Each subject's are together."""
    root: Path
    """The folder that holds them all. Those below it are repeated in the output folder."""
    options: InferenceOptions
    mask: Path | Regions | None
    atlas: Regions | None
    stated: StatisticOptions
    notices: Sequence[str] = ()


def _given_map(path: Path, root: Path, files: ContrastFiles | Path) -> GivenMap:
    """Another program's map is called by its contrast entity, or else by its file's name."""
    folder = path.relative_to(root).as_posix().removesuffix(path.name)
    if isinstance(files, ContrastFiles):
        return GivenMap(path, Key(folder + files.prefix, files.name), files.label)
    if named := ContrastFiles.of(path):
        return GivenMap(path, Key(folder + named.prefix, named.label), named.label)
    file, choice = split_choice(path)
    name = "_".join(filter(None, [sidecar_path(file).stem, choice]))
    return GivenMap(path, Key(folder, name), file_labels([name])[name])


def _refuse_clashes(maps: Sequence[GivenMap]) -> None:
    seen: dict[tuple[str, str], GivenMap] = {}
    for given in maps:
        if (other := seen.setdefault((given.key.prefix, given.label.lower()), given)) is not given:
            raise InputError(
                f"The results of {other.path} and {given.path} would have the same names. Give "
                "one z map of each contrast, or rename one of these."
            )


def _maps_in(source: Path) -> list[Path]:
    """The z maps in and below a folder, but not in hidden folders. A file stands for itself."""
    if not source.is_dir():
        return [source]
    maps = [
        path
        for path in sorted(source.rglob("*contrast-*_stat-z_statmap.*"))
        if not any(part.startswith(".") for part in path.relative_to(source).parts)
        and not path.is_relative_to(source / VARIANTS)
    ]
    if not maps:
        raise InputError(f"{source} holds no z maps. Give the output folder of a fit.")
    return maps


class ThresholdStep(Step[ThresholdPlan, Iterator[Contrast], ThresholdRecord]):
    """In a study its table sets the thresholds of the subjects' maps, which the fit writes."""

    title = "Thresholded maps"
    options = ThresholdTable
    record = ThresholdRecord
    inputs = ThresholdInputs
    keywords = ThresholdKeywords
    flags: ClassVar = {
        "maps": Flag(
            list[Path],
            "Any one map of each contrast, output folders for all the contrasts in them, or z, t "
            "or F maps from other programs. Permutation tests need the data: see glmfmri fit and "
            "group.",
            is_positional=True,
        ),
        "mask": Flag(
            str,
            "Small-volume correction: test and correct for only an image's voxels, a region of the "
            "atlas by its name, or a sphere given as X,Y,Z,RADIUS in mm.",
        ),
        "atlas": ATLAS_FLAG,
    }

    def plan(self, inputs: ThresholdInputs, keywords: ThresholdKeywords) -> ThresholdPlan:
        if not inputs.maps:
            raise OptionError("Give a contrast's map or an output folder, before the options.")
        paths = [path for given in inputs.maps for path in _maps_in(user_path(given).absolute())]
        images = [path for path in paths if path.suffix != ".json"]  # a shell's * takes sidecars
        by_contrast: dict[ContrastFiles | Path, Path] = {}
        for path in (image.parent.resolve() / image.name for image in images or paths):
            is_saved = not os.path.lexists(split_choice(path)[0]) or is_saved_contrast(path)
            by_contrast.setdefault(contrast_of_map(path) if is_saved else path, path)
        root = Path(os.path.commonpath([path.parent for path in by_contrast.values()]))
        maps = [_given_map(path, root, files) for files, path in by_contrast.items()]
        _refuse_clashes(maps)
        notices = outdated_files(given.path for given in maps)
        check_conjunctions(keywords.threshold, dict.fromkeys(given.key.name for given in maps))
        maps.sort(key=lambda given: given.subject)
        options, atlas = InferenceOptions.of(keywords.threshold), Regions.of(inputs.atlas) or None
        mask = resolve_mask(inputs.mask, atlas)
        return ThresholdPlan(maps, root, options, mask, atlas, keywords.stated, notices)

    def compute(self, plan: ThresholdPlan, progress: Progress = no_progress) -> Iterator[Contrast]:
        """The contrasts one at a time, since a study's would not fit in memory together."""
        for done, given in enumerate(plan.maps):
            progress("Thresholding", done, len(plan.maps))
            yield as_contrast(given.path, plan.stated)

    def as_computed(self, plan: Any, result: Any, progress: Progress) -> tuple[Any, Any]:
        """A contrast gets the default threshold. All that a result's `plan` holds is its mask."""
        return plan, threshold(result) if isinstance(result, Contrast) else result

    def add(self, batch: Batch, given: Any, contrast: Contrast) -> None:
        """Stage what is written of one contrast, which is the `given` one of the plan's maps."""
        is_one_sided = contrast.is_one_sided and "sided" not in batch.options.given()
        batch.add(given.key, given.label, contrast, is_one_sided=is_one_sided)

    def write(
        self, plan: Any, result: Any, out: Transaction, progress: Progress
    ) -> ThresholdRecord:
        if isinstance(result, Thresholded):
            return _write_held(result, plan, out)
        if out.folder.resolve() == plan.root:
            raise OutputError(
                f"{out.folder} holds the maps themselves, and a later fit would leave these "
                f"results looking current. Choose another, such as {out.folder / 'thresholded'}."
            )
        contrasts, notices = {}, [*plan.notices]
        for _, of_subject in groupby(plan.maps, lambda given: given.subject):
            batch, inputs = Batch(out, plan.options, plan.mask, atlas=plan.atlas), {}
            for given in of_subject:
                self.add(batch, given, next(result))
                inputs[given.key] = describe_input(given.path)
            batch.finish()
            for key in dict.fromkeys([*inputs, *batch.records]):
                record = Rethresholded(**batch.records[key], input=inputs.get(key))
                contrasts[record.start] = record
            notices += batch.notices
        behind = jobs_behind(given.path for given in plan.maps).items()
        read = ((job, job.name_of(path)) for path, job in behind if path != job.manifest)
        sources = describe_sources(read, out.folder.resolve())
        whole = _record(plan.options, describe_input(plan.mask), contrasts, notices)
        return whole.model_copy(update={"sources": sources})

    def summary(self, result: Result) -> list[str | Table]:
        return [overview(result.record.contrasts)]

    def load(self, saved: SavedResult) -> Any:
        """A `Thresholded` or, of several contrasts, a dict of them by their files' names."""
        records = saved.record.contrasts
        results = {name: _load(saved, record) for name, record in records.items()}
        return results if len(results) > 1 else results.popitem()[1]

    def hypotheses(self, saved: Saved) -> list[Finding]:
        record = saved.record(ThresholdRecord)
        return [
            map_finding(test, name, name, saved.space_of(test.files["z"]).noun, mask=record.mask)
            for name, test in record.contrasts.items()
        ]

    def chapter(self, saved: Saved, place: OnPage) -> "Chapter":
        from glmfmri.thresholds.chapter import threshold_chapter

        return threshold_chapter(saved, place)


def _record(
    options: InferenceOptions, mask: Input, contrasts: dict[str, Any], notices: Sequence[str]
) -> ThresholdRecord:
    about: dict[str, Any] = describe_software() | {"notices": tuple(dict.fromkeys(notices))}
    return ThresholdRecord(**about, options=options, mask=mask, contrasts=contrasts)


def _write_held(result: Thresholded, mask: Input, out: Transaction) -> ThresholdRecord:
    """Write a map that was thresholded in Python, within any `mask`, and the contrast behind it."""
    member, name = result.member, result.member.contrast.expression
    label = file_labels([name])[name]
    if not isinstance(member.contrast, StatMap):
        write_outputs(out, member.space, contrast_maps(member.contrast, name, label))
    record = Rethresholded(**write_thresholded(out, result, name, f"contrast-{label}"), input=None)
    notices = [*member.contrast.notices, *result.notices]
    return _record(member.options, mask, {record.start: record}, notices)


def _load(job: SavedResult, record: InferenceRecord) -> Thresholded:
    """Read back a thresholded map with its tables and family-wise p, but without its contrast."""
    saved, files = job.saved, record.files
    space = job.space_of(files["z"])
    z = space.to_columns(saved.path(files["z"]))
    fields = record.model_dump(include={"cutoff", "method", "label", "atlas"})
    fields |= dict.fromkeys(["member", "bounds"])
    for field, key in {"clusters": "clusters", "peaks": "peaks", "regions": "shares"}.items():
        fields[field] = saved.table(files[key], TEXT_COLUMNS) if key in files else None
    tests: list[str] = [test for test in ("voxel", "cluster", "tfce") if test in files]
    p = {test: space.to_columns(saved.path(files[test])) for test in tests}
    return Thresholded(z, np.nan_to_num(z) != 0, space=space, notices=record.notices, p=p, **fields)


STEP = ThresholdStep()
