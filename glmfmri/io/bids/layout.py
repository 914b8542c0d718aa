"""A raw BIDS dataset together with the derivatives that hold its preprocessed images."""

import os
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from glmfmri.design.cells import in_natural_order
from glmfmri.errors import InputError, listing, suggestion
from glmfmri.io.bids.dataset import Dataset
from glmfmri.io.sidecars import read_metadata

_SUBJECTS_TO_SAMPLE = 5


@dataclass(frozen=True)
class Layout:
    """`images` is `raw` itself where there are no derivatives."""

    raw: Dataset
    images: Dataset
    from_fmriprep: bool
    notices: tuple[str, ...] = ()

    def subjects(self) -> list[str]:
        return in_natural_order({*self.raw.subjects(), *self.images.subjects()})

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
) -> Layout:
    """Find the preprocessed images: in `derivatives` if it is given, else under derivatives/."""
    raw = Dataset(_folder(bids_dir, "BIDS dataset"))
    top = raw.root / "derivatives" if derivatives is None else _folder(derivatives, "derivatives")
    found = _preprocessed_in(top, is_named=derivatives is not None)
    if len(found) > 1:
        found = [dataset for dataset in found if _is_fmriprep(dataset)] or found
    if len(found) > 1:
        raise InputError(
            f"Several folders hold preprocessed images: {listing(each.root for each in found)}. "
            "Choose one with --derivatives."
        )
    if found:
        chosen = () if found[0].root == top else (f"Using the derivatives in {found[0].root}.",)
        return Layout(raw, found[0], _is_fmriprep(found[0]), chosen)
    if derivatives is not None:
        raise InputError(
            f"{top} holds no preprocessed images. Give --derivatives the folder that has "
            "fMRIPrep's sub-* folders."
        )
    if not any(raw.subjects()):
        inside = [path.name for path in raw.root.iterdir() if any(Dataset(path).subjects())]
        hint = suggestion(inside[0], inside) if inside else "Give the top folder of the dataset."
        raise InputError(f"{raw.root} has no sub-* folders, so it is not a BIDS dataset. {hint}")
    notice = (
        f"No preprocessed derivatives were found, so the images in {raw.root} are taken to be "
        "preprocessed already. If they are not, run fMRIPrep and give its output as --derivatives."
    )
    return Layout(raw, raw, _is_fmriprep(raw), (notice,))


def _folder(path: str | os.PathLike[str], role: str) -> Path:
    folder = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (links stay links)
    if not folder.is_dir():
        raise InputError(f"The {role} {path} is not a folder. Check the path.")
    return folder


def _preprocessed_in(top: Path, is_named: bool) -> list[Dataset]:
    """Before 21.0, fMRIPrep wrote into a subfolder of the one that it was given."""
    if any((itself := Dataset(top)).subjects()) and (is_named or _has_preprocessed(itself)):
        return [itself]
    below = [Dataset(path) for pattern in ("*", "*/fmriprep") for path in sorted(top.glob(pattern))]
    # An fMRIPrep folder counts even without series: falling back on raw images would be wrong.
    return [
        dataset
        for dataset in below
        if any(dataset.subjects()) and (_is_fmriprep(dataset) or _has_preprocessed(dataset))
    ]


def _has_preprocessed(dataset: Dataset) -> bool:
    return any(
        file.suffix == "bold" and file.entities.get("desc") == "preproc"
        for subject in islice(dataset.subjects(), _SUBJECTS_TO_SAMPLE)
        for file in dataset.functional(subject)
    )


def _is_fmriprep(dataset: Dataset) -> bool:
    path = dataset.root / "dataset_description.json"
    description = read_metadata([path] if path.is_file() else [])
    makers = description.get("GeneratedBy") or [description.get("PipelineDescription")]
    maker = makers[0] if isinstance(makers, list) else makers
    name = maker.get("Name") if isinstance(maker, dict) else dataset.root.name
    return "fmriprep" in str(name).lower()
