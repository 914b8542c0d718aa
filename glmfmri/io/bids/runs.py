"""Each run's series, paired with its events, confounds, mask and sidecars."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from glmfmri.design.cells import in_natural_order
from glmfmri.errors import InputError, listing
from glmfmri.io.bids.anatomy import own_meshes
from glmfmri.io.bids.dataset import VOLUMES, BidsFile, Dataset, image_for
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

_SURFACES = (".func.gii", ".dtseries.nii", PARCELLATED)
# XCP-D names its parcellated series with the suffix timeseries.
_SERIES = {f"timeseries{PARCELLATED}", *(f"bold{end}" for end in (*VOLUMES, *_SURFACES))}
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


def _series_in(dataset: Dataset, subject: str) -> list[BidsFile]:
    return [f for f in dataset.files_of(subject) if f.ending in _SERIES and "task" in f.entities]


def list_series(layout: BidsLayout, subject: str) -> tuple[list[BidsFile], list[BidsFile]]:
    """All of a subject's raw series, and all the preprocessed ones."""
    return _series_in(layout.raw, subject), _series_in(layout.images, subject)


def find_runs(layout: BidsLayout, subject: str, selection: Selection) -> Found:
    """Only the subject's own folders and the datasets' top folders are looked at."""
    found = Found()
    all_raw, all_images = (
        [file for file in files if selection.includes(file.entities)]
        for files in list_series(layout, subject)
    )
    for name in in_natural_order({file.entities["task"] for file in all_raw + all_images}):
        raw = [file for file in all_raw if file.entities["task"] == name]
        images = [file for file in all_images if file.entities["task"] == name]
        task = _Task(layout, selection, raw)
        try:
            if selection.task or any(_has_rows(task.events(file)) for file in images or raw):
                found.runs += task.runs(images, found.notices)
            else:
                found.without_events.append(name)
        except InputError as error:
            found.problems[name] = str(error)
    return found


def _has_rows(events: Path | None) -> bool:
    """Converters leave a header and nothing else for a task that has no events."""
    try:
        return events is not None and len(events.read_bytes().strip().splitlines()) > 1
    except OSError:
        return True  # reading it for the design will say what is wrong


@dataclass(frozen=True)
class _Task:
    """Finds the files that go with one subject's series of one task."""

    layout: BidsLayout
    selection: Selection
    raw: list[BidsFile]
    """The task's series in the raw dataset."""

    def runs(self, images: list[BidsFile], notices: list[str]) -> list[RunFiles]:
        """One version of each run among the preprocessed `images`, with its files, in order."""
        wanted = [file for file in self.raw + images if not self.selection.excludes(file.entities)]
        if not images and wanted:
            raise InputError(
                f"{self.layout.images.root} has no preprocessed series of the task "
                f"{wanted[0].entities['task']}, named as in *_desc-preproc_bold.nii.gz. fMRIPrep "
                "writes them from version 1.2, unless it fails or is run with --level minimal."
            )
        chosen = choose_version(images, self.selection, notices) if images else []
        seen: dict[object, BidsFile] = {}
        for file in chosen:
            if (other := seen.setdefault((run_key(file), file.entities.get("hemi")), file)) != file:
                raise InputError(
                    f"{other.path} and {file.path.name} are the same run, which would count twice. "
                    "Remove one."
                )
        have = set(map(run_key, chosen))
        lacking = {run_key(file): spell(acquisition(file)) for file in wanted}
        if lost := [name for key, name in lacking.items() if key not in have]:
            text = f"Left out runs that have no preprocessed series to use: {listing(lost)}."
            notices.append(Notice("runs_not_preprocessed", text))
        runs = [self._paired(file) for file in chosen]
        if any(map(self._may_be_shifted, chosen)) and self.selection.start_time is None:
            text = (
                "The raw data have SliceTiming, but the derivatives do not say whether it was "
                "corrected, so the first volume is taken to be at 0 s. If fMRIPrep before 20.2.4 "
                "corrected it, as it did by default, set --start-time to the middle slice's time."
            )
            notices.append(Notice("slice_timing_unknown", text, "warning"))
        order = in_natural_order({spell(run.entities) for run in runs})
        return sorted(runs, key=lambda run: order.index(spell(run.entities)))

    def events(self, bold: BidsFile) -> Path | None:
        """The nearest events that apply to a series, in the raw dataset if it has any."""
        for dataset in (self.layout.raw, self.layout.images):
            if inherited := self._inherited(dataset, bold, "events.tsv"):
                return inherited[-1]
        return None

    def _paired(self, bold: BidsFile) -> RunFiles:
        images, selection = self.layout.images, self.selection
        geometry = {key: bold.entities[key] for key in _GEOMETRY if key in bold.entities}
        if bold.entities.get("desc", "preproc") not in PLAIN_DESCS:
            geometry[INPUT_DESC] = bold.entities["desc"]
        if selection.excludes(bold.entities):
            return RunFiles(acquisition(bold), geometry, bold.path, excluded=True)
        files = [f for f in images.files_of(bold.entities["sub"]) if run_key(f) == run_key(bold)]
        confounds = _companion(bold, files, "confounds", ("timeseries.tsv", "regressors.tsv"))
        described = confounds and confounds.with_suffix(".json")
        on_grid = [f for f in files if all(f.entities.get(k) == geometry.get(k) for k in _GEOMETRY)]
        mask = selection.mask
        if selection.mask_name:
            mask = image_for(bold.path, selection.mask_name)
        elif mask is None and bold.extension in VOLUMES:
            mask = _companion(bold, on_grid, "brain", ("mask.nii", "mask.nii.gz"))
        return RunFiles(
            acquisition(bold),
            geometry,
            bold.path,
            self.events(bold),
            confounds,
            described if described and described.is_file() else None,
            mask,
            self._sidecars(bold),
            meshes=() if bold.extension in VOLUMES else own_meshes(images, bold.entities),
        )

    def _inherited(self, dataset: Dataset, bold: BidsFile, ending: str) -> list[Path]:
        """The files that apply to a run. It shares another run's only if it has none of its own."""
        subject, key = bold.entities["sub"], run_key(bold)
        has_own = any(f.ending == ending and run_key(f) == key for f in dataset.files_of(subject))
        foreign = set(map(run_key, _series_in(dataset, subject))) - {key} if has_own else set()
        # A combined series has lost the entity echo, which its raw files and theirs may have.
        rec = bold.entities.get("rec")
        sources = (f for f in self.raw if run_key(f) == key and f.entities.get("rec") == rec)
        entities = {**next(sources, bold).entities, **bold.entities}
        return dataset.inherited(entities, ending, lambda file: run_key(file) in foreign)

    def _sidecars(self, bold: BidsFile) -> tuple[Path, ...]:
        """The series' sidecars, on top of the raw ones if they lack the timing.

        By inheritance, task-x's sidecar would apply to task-x_acq-mb too, but it describes task-x.
        A series with a sidecar of its own takes nothing from those of its other versions either.
        """
        images, beside = self.layout.images, sidecar_path(bold.path)
        other_runs = set(map(run_key, _series_in(images, bold.entities["sub"]))) - {run_key(bold)}
        has_sidecar = beside.is_file()

        def is_foreign(file: BidsFile) -> bool:
            is_version = bool(file.entities.keys() & {*_GEOMETRY, "desc"})
            if has_sidecar and file.path.parent == beside.parent and is_version:
                return True
            return run_key(file) in other_runs and (has_sidecar or is_version)

        sidecars = images.inherited(bold.entities, "bold.json", is_foreign)
        if has_sidecar and beside not in sidecars:
            sidecars.append(beside)
        has_timing = read_metadata(sidecars).keys() & {"RepetitionTime", "VolumeTiming"}
        if images is self.layout.raw or has_timing:
            return tuple(sidecars)
        return (*self._inherited(self.layout.raw, bold, "bold.json"), *sidecars)

    def _may_be_shifted(self, bold: BidsFile) -> bool:
        if self.layout.images is self.layout.raw:
            return False
        if read_metadata(self._sidecars(bold)).keys() & {"StartTime", "SliceTimingCorrected"}:
            return False
        return "SliceTiming" in read_metadata(self._inherited(self.layout.raw, bold, "bold.json"))


def _companion(
    bold: BidsFile, files: list[BidsFile], desc: str, endings: Sequence[str]
) -> Path | None:
    """The file of this kind beside a series that has the most of its entities, and no others."""
    fitting = [
        file
        for file in files
        if file.path.parent == bold.path.parent
        and file.entities.get("desc") == desc
        and file.ending in endings
        and has_entities({**bold.entities, "desc": desc}, file.entities)
    ]
    fitting.sort(key=lambda file: (-len(file.entities), endings.index(file.ending)))
    return fitting[0].path if fitting else None
