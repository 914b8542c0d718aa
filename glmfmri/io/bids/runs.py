"""Each run's series, paired with its events, confounds, mask and sidecars."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from glmfmri.design.cells import in_natural_order
from glmfmri.errors import InputError, listing
from glmfmri.io.bids.anatomy import own_meshes
from glmfmri.io.bids.dataset import BidsFile, Dataset, image_for
from glmfmri.io.bids.layout import BidsLayout
from glmfmri.io.bids.selection import (
    PARCELLATED,
    PLAIN_DESCS,
    Selection,
    acquisition,
    choose_version,
    run_key,
)
from glmfmri.io.entities import Entities, has_entities, spell
from glmfmri.io.sidecars import read_metadata, sidecar_path
from glmfmri.notices import Notice

_VOLUMES = (".nii.gz", ".nii")
_SURFACES = (".func.gii", ".dtseries.nii", PARCELLATED)
_GEOMETRY = ("hemi", "space", "cohort", "res", "den", "seg", "atlas")
INPUT_DESC = "inputdesc"
"""The entity under which outputs carry the images' desc label, as they have a desc of their own."""


@dataclass(frozen=True)
class RunFiles:
    entities: Entities
    """Those that name the run: sub, ses, task, run and the like."""
    geometry: Entities
    """Those that name its version: hemi, space, res and the like, and `INPUT_DESC`."""
    bold: Path
    events: Path | None = None
    confounds: Path | None = None
    confounds_sidecar: Path | None = None
    mask: Path | None = None
    sidecars: tuple[Path, ...] = ()
    """JSON files with the run's timing; later ones win."""
    excluded: bool = False
    extra_tables: tuple[Path, ...] = ()
    """The further confounds that the model names, as far as they are there."""
    meshes: tuple[Path, ...] = ()
    """The subject's own surfaces in the series' space, at every density."""
    regions: tuple[Path, ...] = ()
    """The subject's own masks and atlases that the model names, with the files of their names."""

    @property
    def is_volume(self) -> bool:
        return not self.bold.name.endswith(_SURFACES)


@dataclass
class Found:
    """One subject's runs. Each of `problems` says why a task has none."""

    runs: list[RunFiles] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    without_events: list[str] = field(default_factory=list)
    """Tasks such as rest, which are left out unless they are asked for."""


def _is_series(file: BidsFile) -> bool:
    """XCP-D names its parcellated series with the suffix timeseries."""
    if file.extension == PARCELLATED:
        return file.suffix in ("bold", "timeseries")
    return file.suffix == "bold" and file.extension in (*_VOLUMES, *_SURFACES)


def list_series(layout: BidsLayout, subject: str) -> tuple[list[BidsFile], list[BidsFile]]:
    """All of a subject's raw series, and all the preprocessed ones."""
    raw, images = (
        [
            file
            for file in dataset.functional(subject)
            if _is_series(file) and "task" in file.entities
        ]
        for dataset in (layout.raw, layout.images)
    )
    return raw, images


def find_runs(layout: BidsLayout, subject: str, selection: Selection) -> Found:
    """Only the subject's own folders and the datasets' top folders are looked at."""
    found = Found()
    raw, images = (
        [file for file in files if selection.includes(file.entities)]
        for files in list_series(layout, subject)
    )
    for task in in_natural_order({file.entities["task"] for file in raw + images}):
        its_raw = [file for file in raw if file.entities["task"] == task]
        its_images = [file for file in images if file.entities["task"] == task]
        try:
            events = (_events(layout, file, its_raw) for file in its_images or its_raw)
            if not selection.task and not any(map(_has_rows, events)):
                found.without_events.append(task)
                continue
            found.runs += _task_runs(layout, its_raw, its_images, selection, found.notices)
        except InputError as error:
            found.problems[task] = str(error)
    return found


def _has_rows(events: Path | None) -> bool:
    """Converters leave a header and nothing else for a task that has no events."""
    try:
        return events is not None and len(events.read_bytes().strip().splitlines()) > 1
    except OSError:
        return True  # reading it for the design will say what is wrong


def _task_runs(
    layout: BidsLayout,
    raw: list[BidsFile],
    images: list[BidsFile],
    selection: Selection,
    notices: list[str],
) -> list[RunFiles]:
    task = (raw + images)[0].entities["task"]
    wanted = [file for file in raw + images if not selection.excludes(file.entities)]
    if not images and wanted:
        raise InputError(
            f"{layout.images.root} has no preprocessed series of the task {task}, named as in "
            "*_desc-preproc_bold.nii.gz. fMRIPrep writes them from version 1.2, unless it fails "
            "or is run with --level minimal."
        )
    chosen = choose_version(images, selection, notices) if images else []
    _refuse_doubles(chosen)
    have = set(map(run_key, chosen))
    lacking = {run_key(file): spell(acquisition(file)) for file in wanted}
    if lost := [name for key, name in lacking.items() if key not in have]:
        text = f"Left out runs that have no preprocessed series to use: {listing(lost)}."
        notices.append(Notice("runs_not_preprocessed", text))
    runs = [_paired(layout, file, raw, selection) for file in chosen]
    if any(_may_be_shifted(layout, file, raw) for file in chosen) and selection.start_time is None:
        text = (
            "The raw data have SliceTiming, but the derivatives do not say whether it was "
            "corrected, so the first volume is taken to be at 0 s. If fMRIPrep before 20.2.4 "
            "corrected it, as it did by default, set --start-time to the middle slice's time."
        )
        notices.append(Notice("slice_timing_unknown", text, "warning"))
    order = in_natural_order({spell(run.entities) for run in runs})
    return sorted(runs, key=lambda run: order.index(spell(run.entities)))


def _refuse_doubles(series: Sequence[BidsFile]) -> None:
    seen: dict[object, BidsFile] = {}
    for file in series:
        if (other := seen.setdefault((run_key(file), file.entities.get("hemi")), file)) is not file:
            raise InputError(
                f"{other.path} and {file.path.name} are the same run, which would count twice. "
                "Remove one."
            )


def _paired(
    layout: BidsLayout, bold: BidsFile, raw: list[BidsFile], selection: Selection
) -> RunFiles:
    geometry = {key: bold.entities[key] for key in _GEOMETRY if key in bold.entities}
    if bold.entities.get("desc", "") not in PLAIN_DESCS:
        geometry[INPUT_DESC] = bold.entities["desc"]
    if selection.excludes(bold.entities):
        return RunFiles(acquisition(bold), geometry, bold.path, excluded=True)
    beside = [
        file
        for file in layout.images.functional(bold.entities["sub"])
        if file.path.parent == bold.path.parent and run_key(file) == run_key(bold)
    ]
    confounds = _companion(bold, beside, "confounds", ("timeseries", "regressors"), (".tsv",))
    described = confounds and confounds.with_suffix(".json")
    on_grid = [f for f in beside if all(f.entities.get(k) == geometry.get(k) for k in _GEOMETRY)]
    mask = _companion(bold, on_grid, "brain", ("mask",), _VOLUMES)
    if selection.mask_name:
        mask = image_for(bold.path, selection.mask_name)
    elif bold.extension not in _VOLUMES:
        mask = None
    return RunFiles(
        acquisition(bold),
        geometry,
        bold.path,
        _events(layout, bold, raw),
        confounds,
        described if described and described.is_file() else None,
        selection.mask or mask,
        _sidecars(layout, bold, raw),
        meshes=() if bold.extension in _VOLUMES else own_meshes(layout.images, bold.entities),
    )


def _companion(
    bold: BidsFile,
    files: list[BidsFile],
    desc: str,
    suffixes: Sequence[str],
    extensions: Sequence[str],
) -> Path | None:
    """The file of this kind that has the most of the series' entities, and no others."""
    fitting = [
        file
        for file in files
        if file.entities.get("desc") == desc
        and file.suffix in suffixes
        and file.extension in extensions
        and has_entities({**bold.entities, "desc": desc}, file.entities)
    ]
    fitting.sort(key=lambda file: (-len(file.entities), suffixes.index(file.suffix)))
    return fitting[0].path if fitting else None


def _source(bold: BidsFile, raw: list[BidsFile]) -> Entities:
    """The entities of the raw file. A combined series has lost `echo`, which its files may have."""
    sources = (
        file.entities
        for file in raw
        if run_key(file) == run_key(bold) and file.entities.get("rec") == bold.entities.get("rec")
    )
    return {**next(sources, {}), **bold.entities}


def _events(layout: BidsLayout, bold: BidsFile, raw: list[BidsFile]) -> Path | None:
    for dataset in (layout.raw, layout.images):
        if found := _inherited(dataset, bold, raw, "events", ".tsv"):
            return found[-1]
    return None


def _inherited(
    dataset: Dataset, bold: BidsFile, raw: list[BidsFile], suffix: str, extension: str
) -> list[Path]:
    """The files that apply to a run. Only if it has none of its own does it share another run's."""
    has_file = any(
        (file.suffix, file.extension, run_key(file)) == (suffix, extension, run_key(bold))
        for file in dataset.functional(bold.entities["sub"])
    )
    foreign = _other_runs(dataset, bold) if has_file else set()
    return dataset.inherited(
        _source(bold, raw), suffix, extension, lambda file: run_key(file) in foreign
    )


def _other_runs(dataset: Dataset, bold: BidsFile) -> set[frozenset[tuple[str, str]]]:
    """The keys of the subject's other runs in a dataset."""
    files = dataset.functional(bold.entities["sub"])
    series = [file for file in files if _is_series(file)]
    return {run_key(file) for file in series} - {run_key(bold)}


def _sidecars(layout: BidsLayout, bold: BidsFile, raw: list[BidsFile]) -> tuple[Path, ...]:
    """The series' sidecars, on top of the raw ones if they lack the timing."""
    sidecars = _series_sidecars(layout, bold)
    has_timing = read_metadata(sidecars).keys() & {"RepetitionTime", "VolumeTiming"}
    if layout.images is layout.raw or has_timing:
        return tuple(sidecars)
    return (*_inherited(layout.raw, bold, raw, "bold", ".json"), *sidecars)


def _series_sidecars(layout: BidsLayout, bold: BidsFile) -> list[Path]:
    """By inheritance, task-x's sidecar would apply to task-x_acq-mb too, but it describes task-x.

    A series with a sidecar of its own takes nothing from those of its other versions either.
    """
    beside, other_runs = sidecar_path(bold.path), _other_runs(layout.images, bold)
    has_sidecar = beside.is_file()

    def is_foreign(file: BidsFile) -> bool:
        is_version = bool(file.entities.keys() & {*_GEOMETRY, "desc"})
        if has_sidecar and file.path.parent == beside.parent and is_version:
            return True
        return run_key(file) in other_runs and (has_sidecar or is_version)

    found = layout.images.inherited(bold.entities, "bold", ".json", is_foreign)
    return [*found, beside] if has_sidecar and beside not in found else found


def _may_be_shifted(layout: BidsLayout, bold: BidsFile, raw: list[BidsFile]) -> bool:
    if layout.images is layout.raw:
        return False
    if read_metadata(_sidecars(layout, bold, raw)).keys() & {"StartTime", "SliceTimingCorrected"}:
        return False
    return "SliceTiming" in read_metadata(_inherited(layout.raw, bold, raw, "bold", ".json"))
