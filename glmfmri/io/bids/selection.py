"""Which runs of a BIDS dataset to analyse, and which version of each."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from glmfmri.errors import InputError, listing
from glmfmri.io.bids.dataset import VOLUMES, BidsFile
from glmfmri.io.entities import (
    ENTITY_NAMES,
    LABEL,
    Entities,
    comparable,
    has_entities,
    parse_entities,
)
from glmfmri.io.templates import OWN_SPACES
from glmfmri.notices import Notice
from glmfmri.options import Options, as_several

# Files that differ only in these entities are versions of one acquisition, never separate runs.
VERSION_ENTITIES = ("part", "echo", "space", "desc", "cohort", "res", "den", "rec", "proc", "seg")
# Older versions of XCP-D name the parcellation as atlas, and newer ones add stat-mean.
_OF_PARCELS = ("atlas", "stat")
PARCELLATED = ".ptseries.nii"
_FILTERS = {"task": "task", "session": "ses", "run": "run", "acq": "acq", "ce": "ce", "dir": "dir"}
_NONE = "none"
_USUAL = {"part": {_NONE, "mag"}, "echo": {_NONE}, "desc": {"preproc"}}
PLAIN_DESCS = (_NONE, "preproc")
"""Any other desc label marks images that were smoothed, denoised or otherwise changed."""


class Selection(Options):
    """The inputs of a study. By default, every run that has events."""

    task: tuple[str, ...] = ()
    """Analyse only these tasks."""
    session: tuple[str, ...] = ()
    """Analyse only these sessions."""
    run: tuple[str, ...] = ()
    """Analyse only the runs with these numbers."""
    acq: tuple[str, ...] = ()
    """Analyse only the runs with these acq labels."""
    ce: tuple[str, ...] = ()
    """Analyse only the runs with these contrast agents."""
    dir: tuple[str, ...] = ()
    """Analyse only the runs with these phase-encoding directions."""
    exclude: tuple[str, ...] = ()
    """Runs to leave out, named by their entities, as in sub-03_run-2 or sub-07."""
    pool_sessions: bool = False
    """Combine a subject's runs over sessions. By default each session has its own maps."""
    pool_tasks: tuple[str, ...] = ()
    """Analyse these tasks' runs together, as one task with a label such as study+test. Decoding
    can then train on one and test on another."""

    space: str | None = None
    """The space of the images, such as T1w, fsaverage5 or fsLR. By default, the only template."""
    res: str | None = None
    """The res label of the images, if there are several; none for images without one."""
    den: str | None = None
    """The den label of surface data, if there are several."""
    seg: str | None = None
    """Use the parcellated series (.ptseries.nii) that have this seg or atlas label, or none. By
    default they are used only if there are no others."""
    cohort: str | None = None
    """The cohort of the template, if there are several."""
    desc: str | None = None
    """The desc label of the images, if it is not preproc. Outputs carry it as inputdesc."""
    rec: str | None = None
    """The reconstruction, if runs have several."""
    proc: str | None = None
    """The proc label, if runs have several."""
    echo: str | None = None
    """One echo, in place of the combined series."""

    mask: Path | None = None
    """One mask for all subjects, in place of each run's brain mask."""
    mask_name: str | None = None
    """How the name of each run's mask in the dataset ends, as in label-GM_mask, if it is not the
    brain mask. It lies beside the series, in the subject's anat folder or in the top folder."""
    tr: Annotated[float | None, Field(gt=0)] = None
    """Repetition time in seconds, in place of what the sidecars say."""
    start_time: float | None = None
    """When the first volume was sampled, in seconds, in place of the sidecars' StartTime."""

    @field_validator(*_FILTERS, "exclude", "pool_tasks", mode="before")
    @classmethod
    def _as_labels(cls, given: Any, info: ValidationInfo) -> tuple[str, ...]:
        entity = (_FILTERS | {"pool_tasks": "task"}).get(str(info.field_name), "")
        return tuple(_label(value, entity) for value in as_several(given))

    @field_validator(*VERSION_ENTITIES[1:], mode="before")
    @classmethod
    def _as_label(cls, given: Any, info: ValidationInfo) -> str | None:
        return None if given is None else _label(given, str(info.field_name))

    @field_validator("exclude")
    @classmethod
    def _named_by_entities(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        entity = f"({'|'.join(ENTITY_NAMES)})-[A-Za-z0-9+]+"
        for name in names:
            if not re.fullmatch(f"{entity}(_{entity})*", name):
                keys = listing(ENTITY_NAMES)
                raise ValueError(f"write {name!r} as in 'sub-03_run-2', with any of {keys}")
        return names

    @field_validator("mask_name")
    @classmethod
    def _entities_and_suffix(cls, name: str | None) -> str | None:
        name = name and re.sub(r"\.nii(\.gz)?$", "", name)
        if name is not None and not re.fullmatch(f"([a-z]+-{LABEL}_)*[A-Za-z0-9]+", name):
            raise ValueError("give entities and a suffix, as in label-GM_mask")
        return name

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.mask and self.mask_name:
            raise ValueError("Give mask, or mask_name (a stats model's Mask), but not both.")
        pooled = set(self.pool_tasks)
        if len(pooled) == 1 or (self.task and not pooled <= set(self.task)):
            raise ValueError("Give pool_tasks two tasks or more, and any option task all of them.")
        return self

    def label_of(self, task: str) -> str:
        """The task label of the results that a run of this `task` enters."""
        return "+".join(sorted(set(self.pool_tasks))) if task in self.pool_tasks else task

    @property
    def filters(self) -> dict[str, tuple[str, ...]]:
        """The labels that are asked for, by entity."""
        return {key: getattr(self, name) for name, key in _FILTERS.items() if getattr(self, name)}

    @property
    def exclusions(self) -> dict[str, Entities]:
        return {name: parse_entities(name) for name in self.exclude}

    def includes(self, entities: Entities) -> bool:
        return all(
            any(has_entities(entities, {key: label}) for label in labels)
            for key, labels in self.filters.items()
        )

    def excludes(self, entities: Entities) -> bool:
        return any(has_entities(entities, named) for named in self.exclusions.values())


def _label(value: Any, key: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError("give a label in quotation marks")
    return str(value).strip().removeprefix(f"{key}-")


def acquisition(file: BidsFile) -> dict[str, str]:
    """The entities that say which run a file belongs to."""
    of_version = (*VERSION_ENTITIES, *_OF_PARCELS, "hemi")
    return {key: label for key, label in file.entities.items() if key not in of_version}


def run_key(file: BidsFile) -> frozenset[tuple[str, str]]:
    return frozenset((key, comparable(key, value)) for key, value in acquisition(file).items())


def choose_version(
    series: Sequence[BidsFile], selection: Selection, notices: list[str]
) -> list[BidsFile]:
    """Of the series of one task, one for each run and hemisphere."""
    wants_parcels = selection.seg is not None
    chosen = [file for file in series if (file.extension == PARCELLATED) == wants_parcels]
    if wants_parcels and not chosen:
        raise InputError(f"There are no {PARCELLATED} files for seg to choose among. Leave it out.")
    chosen = chosen or list(series)
    if selection.space is None and selection.den is None:
        chosen = [file for file in chosen if file.extension in VOLUMES] or chosen
    for key in VERSION_ENTITIES:
        if (asked := getattr(selection, key, None)) is not None:
            labelled = [file for file in chosen if _of(file, key) == comparable(key, asked)]
            if not labelled:
                raise InputError(
                    f"No image of the task {series[0].entities['task']} has {key}-{asked}. "
                    f"Choose --{key} from {_options(chosen, key)}."
                )
            chosen = labelled
    if plain := [file for file in chosen if _of(file, "desc") in PLAIN_DESCS]:
        chosen = plain
    elif selection.desc is None:
        raise InputError(
            f"{chosen[0].path.name} is not a desc-preproc image, so it may be smoothed or denoised "
            f"already. To analyse such images, choose --desc from {_options(chosen, 'desc')} (or "
            "desc under [input] in the model file), and leave out of the model what was done to "
            "them."
        )
    else:
        text = (
            f"The images are desc-{selection.desc}. Any smoothing and confounds in the model come "
            "on top of what was done to them."
        )
        notices.append(Notice("processed_images", text))
    for key in VERSION_ENTITIES:
        chosen = _only_choice(chosen, key)
    chosen = [file for file in chosen if file.extension == ".dtseries.nii"] or chosen
    space = _of(chosen[0], "space")
    if selection.space is None and (others := [f for f in series if _of(f, "space") != space]):
        text = f"Using the space {space}. To use {_options(others, 'space')} instead, give --space."
        notices.append(Notice("space_chosen", text))
    return chosen


def _of(file: BidsFile, key: str) -> str:
    """A file's label for an entity, or the word none."""
    label = file.entities.get(key, file.entities.get("atlas") if key == "seg" else None)
    return _NONE if label is None else comparable(key, label)


def _options(files: Iterable[BidsFile], key: str) -> str:
    return listing(sorted({_of(file, key) for file in files}))


def _only_choice(files: list[BidsFile], key: str) -> list[BidsFile]:
    """Spaces and grids are chosen for all runs alike, and the rest for each run."""
    groups: dict[object, list[BidsFile]] = {}
    for file in files:
        for_all = key in ("space", "cohort", "res", "den", "desc", "seg")
        groups.setdefault(None if for_all else run_key(file), []).append(file)
    chosen = []
    for group in groups.values():
        labels = {_of(file, key) for file in group}
        usual = labels - {_NONE, *OWN_SPACES} if key == "space" else labels & _USUAL.get(key, set())
        if len(usual := usual or labels) > 1:
            raise InputError(
                f"The task {group[0].entities['task']} has images with several {key} labels: "
                f"{_options(group, key)}. Choose one with --{key}, or with {key} under [input] in "
                "the model file."
            )
        chosen += [file for file in group if _of(file, key) in usual]
    return chosen
