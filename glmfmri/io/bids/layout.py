"""A raw BIDS dataset together with the derivatives that hold its preprocessed images."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from glmfmri.design.cells import in_natural_order
from glmfmri.errors import InputError, listing, suggestion
from glmfmri.io.bids.dataset import BidsFile, Dataset
from glmfmri.io.entities import Entities, has_entities, tasks_of
from glmfmri.io.sidecars import read_metadata
from glmfmri.notices import Notice
from glmfmri.paths import user_path

_SUBJECTS_TO_SAMPLE = 5
_RAW_FOLDERS = ("rawbids", "rawdata", "sourcedata", "sourcedata/*")
"""Where BIDS keeps the raw dataset within a study, or within a derivative of it."""


@dataclass(frozen=True)
class BidsLayout:
    """`images` is `raw` itself where there are no derivatives."""

    raw: Dataset
    images: Dataset
    from_fmriprep: bool
    notices: tuple[Notice, ...] = ()

    def subjects(self) -> list[str]:
        return in_natural_order({*self.raw.subjects(), *self.images.subjects()})

    def has_lost(self, entities: Entities) -> bool:
        """Whether the subject, session, task or space that these entities name is no longer there.

        Files that are merely out of reach are not lost. So this holds only where the dataset has
        others of the kind, such as other sessions of the subject, and no trace of this one.
        """
        subject = entities["sub"]
        if not self.raw.has(subject):
            return any(self.raw.subjects())
        if "ses" in entities:
            raw, images = ([*d.root.glob(f"sub-{subject}/ses-*")] for d in (self.raw, self.images))
            if f"ses-{entities['ses']}" not in [folder.name for folder in raw or images]:
                return True
        session = {"ses": entities["ses"]} if "ses" in entities else {}
        tasks = [session | {"task": task} for task in tasks_of(entities)] or [session]
        grid = {key: entities[key] for key in ("space", "cohort", "res", "den") if key in entities}
        files = [*self.raw.files_of(subject), *self.images.files_of(subject)]
        of_task = [f for f in files if any(has_entities(f.entities, task) for task in tasks)]
        if not of_task:
            return any(file.suffix == "bold" for file in files)
        has_others = any(file.suffix == "bold" and "space" in file.entities for file in of_task)
        return has_others and not any(has_entities(file.entities, grid) for file in of_task)

    def has_lost_run(self, run: Entities) -> bool:
        """Whether no file of a run is left, although other series of its task are."""
        task = {key: run[key] for key in ("ses", "task") if key in run}
        own = task | {key: run[key] for key in ("acq", "ce", "dir", "run") if key in run}
        files = [*self.raw.files_of(run["sub"]), *self.images.files_of(run["sub"])]
        has_others = any(f.suffix == "bold" and has_entities(f.entities, task) for f in files)
        return has_others and not any(has_entities(file.entities, own) for file in files)

    def subject(self, label: str) -> str:
        """A label as the user gave it, checked and without `sub-`."""
        label = label.removeprefix("sub-")
        if self.raw.has(label) or self.images.has(label):
            return label
        known = self.subjects()
        padded = [other for other in known if other.lstrip("0") == label.lstrip("0")]
        hint = f"Did you mean {padded[0]!r}?" if padded else f"Choose from {listing(known)}."
        raise InputError(f"{self.raw.root} has no subject {label!r}. {hint}")


def open_layout(
    bids_dir: str | os.PathLike[str], derivatives: str | os.PathLike[str] | None = None
) -> BidsLayout:
    """Find the raw dataset and its preprocessed images, starting from either or from their study.

    `derivatives`, if it is given, holds the images.
    """
    given = Dataset(_folder(bids_dir, "BIDS dataset"))
    raw = _raw_dataset(given)
    named = None if derivatives is None else _folder(derivatives, "derivatives")
    if named is None:
        found = [given] if raw is not given and any(given.subjects()) else _derivatives_of(raw)
    elif any(Dataset(named).subjects()):
        found = [Dataset(named)]
    elif not (found := _preprocessed_in(named)):
        raise InputError(
            f"{named} holds no preprocessed images. Give --derivatives the folder that has "
            "fMRIPrep's sub-* folders."
        )
    if len(found := [*filter(_is_fmriprep, found)] or found) > 1:
        raise InputError(
            f"Several folders hold preprocessed images: {listing(other.root for other in found)}. "
            "Choose one with --derivatives."
        )
    if not found and not any(raw.subjects()):
        inside = [path.name for path in raw.root.iterdir() if any(Dataset(path).subjects())]
        hint = suggestion(inside[0], inside) if inside else "Give the top folder of the dataset."
        raise InputError(f"{raw.root} has no sub-* folders, so it is not a BIDS dataset. {hint}")
    images = found[0] if found and found[0].root != raw.root else raw
    notices = []
    if raw is not given:
        notices.append(Notice("raw_dataset_found", f"Using the raw dataset in {raw.root}."))
    if images.root not in (raw.root, given.root, named):
        notices.append(Notice("derivatives_found", f"Using the derivatives in {images.root}."))
    if (named or not found) and not _is_derivative(images):
        text = (
            f"The images in {images.root} are not known to be preprocessed, and are fitted as they "
            "are. Unless they were realigned, the maps are wrong: run fMRIPrep and give its output "
            'as --derivatives. If they were, set "DatasetType" to "derivative" in that folder\'s '
            "dataset_description.json."
        )
        notices.append(Notice("not_preprocessed", text, "warning"))
    return BidsLayout(raw, images, _is_fmriprep(images), tuple(notices))


def _raw_dataset(given: Dataset) -> Dataset:
    """`given` itself, unless it is a study's top folder or a derivative that has no events."""
    found = _raw_within(given.root)
    if any(given.subjects()):
        if not _is_derivative(given) or _has_events(given):
            return given
        found = _with_subjects_of(given, found) or _with_subjects_of(given, _raw_above(given.root))
    if len(found) > 1:
        raise InputError(
            f"Several folders could be the raw dataset: {listing(each.root for each in found)}. "
            "Give the right one as the BIDS dataset."
        )
    return found[0] if found else given


def _raw_within(study: Path) -> list[Dataset]:
    """fMRIPrep keeps FreeSurfer's subjects in sourcedata too, and DICOM files may lie there."""
    paths = [path for pattern in _RAW_FOLDERS for path in sorted(study.glob(pattern))]
    datasets = [Dataset(path) for path in paths if not path.name.startswith("sub-")]
    return [each for each in datasets if _is_raw(each)]


def _raw_above(derivative: Path) -> list[Dataset]:
    """The raw dataset of the study in whose derivatives folder this lies."""
    for folder in (derivative, *derivative.parents[:2]):
        if folder.name == "derivatives":
            study = Dataset(folder.parent)
            return [study] if any(study.subjects()) else _raw_within(study.root)
    return []


def _derivatives_of(raw: Dataset) -> list[Dataset]:
    """Those within the raw dataset, or else those of the study or derivative that holds it."""
    within = _preprocessed_in(raw.root / "derivatives")
    if within or _is_derivative(raw):
        return within
    study = raw.root.parent
    if study.name == "sourcedata":
        study = study.parent
    is_source = raw.root.relative_to(study).parts[:1] == ("sourcedata",)
    if is_source and _with_subjects_of(raw, [holder := Dataset(study)]) and _is_derivative(holder):
        return [holder]
    found = _with_subjects_of(raw, _preprocessed_in(study / "derivatives"))
    if not found:
        return []
    # Derivatives that lie beside several raw datasets with the same subjects may be any one's.
    paths = [path for path in sorted(raw.root.parent.iterdir()) if os.access(path, os.R_OK)]
    siblings = [Dataset(path) for path in paths if path.name not in (raw.root.name, "sourcedata")]
    if other := next(filter(_is_raw, _with_subjects_of(found[0], siblings)), None):
        raise InputError(
            f"{study / 'derivatives'} may belong to {raw.root} or to {other.root}. Give "
            f"--derivatives {found[0].root} to use it, or --derivatives {raw.root} to fit that "
            "dataset's own images."
        )
    return found


def _with_subjects_of(dataset: Dataset, others: Iterable[Dataset]) -> list[Dataset]:
    subjects = set(dataset.subjects())
    return [other for other in others if not subjects.isdisjoint(other.subjects())]


def _folder(path: str | os.PathLike[str], role: str) -> Path:
    folder = Path(os.path.abspath(user_path(path)))  # noqa: PTH100 (links stay links)
    if not folder.is_dir():
        raise InputError(f"The {role} {path} is not a folder. Check the path.")
    return folder


def _preprocessed_in(top: Path) -> list[Dataset]:
    """Before 21.0, fMRIPrep wrote into a subfolder of the one that it was given."""
    if _has_preprocessed(Dataset(top)):
        return [Dataset(top)]
    below = [Dataset(path) for pattern in ("*", "*/fmriprep") for path in sorted(top.glob(pattern))]
    below = [dataset for dataset in below if any(dataset.subjects())]
    # An fMRIPrep folder counts even without series: falling back on raw images would be wrong.
    return [dataset for dataset in below if _is_fmriprep(dataset) or _has_preprocessed(dataset)]


def _has_preprocessed(dataset: Dataset) -> bool:
    return any(f.suffix == "bold" and f.entities.get("desc") == "preproc" for f in _sample(dataset))


def _sample(dataset: Dataset) -> list[BidsFile]:
    """The functional files of the first few subjects that have any."""
    of_each = filter(None, map(dataset.files_of, sorted(dataset.subjects())))
    return [file for files in islice(of_each, _SUBJECTS_TO_SAMPLE) for file in files]


def _has_events(dataset: Dataset) -> bool:
    at_top = any(dataset.root.glob("*events.tsv"))
    return at_top or any(file.suffix == "events" for file in _sample(dataset))


def _is_derivative(dataset: Dataset) -> bool:
    """By its description or its files. A folder's name proves nothing."""
    description = _description(dataset)
    is_declared = description.get("DatasetType") == "derivative"
    names_maker = description.get("GeneratedBy") or description.get("PipelineDescription")
    if is_declared or (names_maker and _is_fmriprep(dataset)):
        return True
    series = (file for file in _sample(dataset) if file.suffix == "bold")
    return any(file.entities.keys() & {"desc", "space"} for file in series)


def _is_raw(dataset: Dataset) -> bool:
    has_series = any(".nii" in file.extension for file in _sample(dataset))
    is_bids = has_series or (bool(_description(dataset)) and _has_events(dataset))
    return is_bids and not _is_derivative(dataset)


def _description(dataset: Dataset) -> dict[str, Any]:
    path = dataset.root / "dataset_description.json"
    return read_metadata([path] if path.is_file() else [])


def _is_fmriprep(dataset: Dataset) -> bool:
    description = _description(dataset)
    makers = description.get("GeneratedBy") or [description.get("PipelineDescription")]
    maker = makers[0] if isinstance(makers, list) else makers
    name = maker.get("Name") if isinstance(maker, dict) else dataset.root.name
    return "fmriprep" in str(name).lower()
