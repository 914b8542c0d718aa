"""Chosen subjects of an OpenNeuro dataset, with what a GLM needs of their fMRIPrep derivatives."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import requests

from glmfmri.datasets.buckets import Tree
from glmfmri.datasets.download import Fetched, Remote, download
from glmfmri.errors import InputError, OptionError, OutputError, listing, suggestion
from glmfmri.io.cache import cache_folder
from glmfmri.io.entities import parse_entities
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress
from glmfmri.paths import user_path
from glmfmri.results.moves import explained

SERVER = "https://s3.amazonaws.com"
DERIVATIVES = "derivatives/fmriprep/"

_USUAL_SPACE = "MNI152NLin2009cAsym"
_SERIES = re.compile(r"(_desc-preproc_bold\.nii(\.gz)?|\.func\.gii|_bold\.dtseries\.nii)$")
_COMPANIONS = re.compile(r"(_desc-brain_mask\.(nii(\.gz)?|json)|_bold(\.dtseries)?\.json)$")
_CONFOUNDS = re.compile(r"_desc-confounds_(timeseries|regressors)\.(tsv|json)$")
_TEXT = re.compile(r"(\.(json|tsv|md|txt|rst|cff)|README|CHANGES|LICENSE|\.bidsignore)$")
_FUNCTIONAL_TEXT = re.compile(rf"(?!.*/(anat|dwi|fmap)/).*{_TEXT.pattern}")


def fetch_openneuro(
    dataset: str,
    subjects: Sequence[str] | str,
    folder: str | os.PathLike[str] | None = None,
    *,
    tasks: Sequence[str] | str = (),
    space: str | None = None,
    raw: bool = False,
    mirror: str | None = None,
    progress: Progress = no_progress,
) -> Fetched:
    """Download what `list_files` gives into `folder`, by default a folder in the cache."""
    progress("Listing files", 0, 1)
    files = list_files(dataset, subjects, tasks=tasks, space=space, raw=raw, mirror=mirror)
    target = cache_folder() / dataset if folder is None else user_path(folder)
    _claim(target, dataset)
    fetched = download(files, target, progress)
    if unchecked := sum(file.checksum is None for file in fetched.downloaded):
        text = f"Only the size of {unchecked} files was checked: the server has no checksum."
        return replace(fetched, notices=(*fetched.notices, Notice("no_checksum", text)))
    return fetched


def list_files(
    dataset: str,
    subjects: Sequence[str] | str,
    *,
    tasks: Sequence[str] | str = (),
    space: str | None = None,
    raw: bool = False,
    mirror: str | None = None,
) -> list[Remote]:
    """The dataset's tables and sidecars, and series in one space with their masks and confounds.

    `raw` adds the unprocessed images. `mirror` stands in for `SERVER`.
    """
    if not re.fullmatch(r"ds[0-9]{6}", dataset):
        raise OptionError(f"{dataset!r} is not an OpenNeuro accession number, such as ds000102.")
    server = (mirror or SERVER).rstrip("/")
    with requests.Session() as session:
        source = Tree(session, f"{server}/openneuro.org", f"{dataset}/")
        if not (described := source.top()[0]):
            raise InputError(f"{source.url} has no dataset {dataset}. Check the accession number.")
        derived, of_derived, present = _derivatives(source, server, dataset)
        choices = f"Give --participant-label from {listing(present, 30)}."
        if not (labels := _labels(subjects, "sub")):
            raise OptionError(f"{dataset} has {len(present)} preprocessed subjects. {choices}")
        if unknown := listing(label for label in labels if label not in present):
            raise OptionError(f"{dataset} has no preprocessed subject {unknown}. {choices}")
        of_source = [file for label in labels for file in source.under(f"sub-{label}")]
        preprocessed = {label: derived.under(f"sub-{label}") for label in labels}
    chosen = [file for file in described + of_derived if _TEXT.search(file.name)]
    # A manifest of ours describes the folder that it was written in, and its name is reserved.
    chosen = [file for file in chosen if not file.name.startswith("glmfmri-")]
    chosen += [file for file in of_source if raw or _FUNCTIONAL_TEXT.match(file.name)]
    wanted = _labels(tasks, "task")
    return _of_tasks(chosen, wanted) + _for_glm(preprocessed, wanted, space)


def _derivatives(source: Tree, server: str, dataset: str) -> tuple[Tree, list[Remote], list[str]]:
    """OpenNeuro's own fMRIPrep results, or else the authors': their top files, and subjects."""
    central = replace(
        source, url=f"{server}/openneuro-derivatives", root=f"fmriprep/{dataset}-fmriprep/"
    )
    for place in (central, replace(source, root=source.root + DERIVATIVES)):
        files, folders = (tree := replace(place, saved_under=DERIVATIVES)).top()
        if present := [name.removeprefix("sub-") for name in folders if name.startswith("sub-")]:
            return tree, files, present
    raise InputError(
        f"{dataset} has no fMRIPrep derivatives on {server}, and glmfmri needs preprocessed "
        "images. Choose another dataset, or download it from openneuro.org and run fMRIPrep."
    )


def _labels(given: Sequence[str] | str, key: str) -> list[str]:
    listed = [given] if isinstance(given, str) else given
    return list(dict.fromkeys(str(label).removeprefix(f"{key}-") for label in listed))


def _entity(file: Remote, key: str) -> str:
    """A file's label for an entity. It is empty if there is none, or for the space, native."""
    return parse_entities(Path(file.name).name).get(key, "native" if key == "space" else "")


def _of_tasks(files: list[Remote], tasks: list[str]) -> list[Remote]:
    return [file for file in files if not tasks or _entity(file, "task") in ("", *tasks)]


def _for_glm(
    subjects: dict[str, list[Remote]], tasks: list[str], space: str | None
) -> list[Remote]:
    """Of fMRIPrep's files, those that a fit needs: one space's series, and what goes with them."""
    files = [file for files in subjects.values() for file in files if "/func/" in file.name]
    present = sorted({_entity(file, "task") for file in files if _SERIES.search(file.name)})
    for task in tasks:
        if task not in present:
            raise OptionError(f"These subjects have no task {task!r}. {suggestion(task, present)}")
    files = _of_tasks(files, tasks)
    series = [file for file in files if _SERIES.search(file.name)]
    if not (spaces := sorted({_entity(file, "space") for file in series})):
        raise InputError(
            "The derivatives of these subjects hold no preprocessed series that fMRIPrep 1.2 or "
            "later named. Choose other subjects or another dataset."
        )
    space = space or (spaces[0] if len(spaces) == 1 else _USUAL_SPACE)
    if space not in spaces:
        raise OptionError(f"No series is in {space!r}. Give --space one of {listing(spaces)}.")
    in_space = [file for file in files if _entity(file, "space") == space]
    series = [file for file in in_space if _SERIES.search(file.name)]
    if lacking := subjects.keys() - {_entity(file, "sub") for file in series}:
        raise InputError(
            f"There are no such preprocessed series of subject {listing(sorted(lacking))} in the "
            f"space {space}. Choose other subjects, tasks or another space."
        )
    companions = [file for file in in_space if _COMPANIONS.search(file.name)]
    return [*companions, *(file for file in files if _CONFOUNDS.search(file.name)), *series]


def _claim(folder: Path, dataset: str) -> None:
    """Note which dataset a folder holds, and raise if it holds another.

    Two datasets name their files alike, so one would pass for a new version of the other.
    """
    note = folder / ".glmfmri" / "dataset"
    with explained(folder):
        note.parent.mkdir(parents=True, exist_ok=True)
        if not (held := note.read_text() if note.exists() else ""):
            note.write_text(dataset)
    if held not in ("", dataset):
        raise OutputError(f"{folder} holds {held}. Choose another folder for {dataset}.")
