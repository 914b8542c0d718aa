"""The atlases that `glmfmri fetch` gets, and where the cache keeps them."""

from pathlib import Path
from typing import NamedTuple

from glmfmri.io.cache import cache_folder


class Published(NamedTuple):
    title: str
    template: str
    images: tuple[str, ...]
    """In the order in which they are asked for a place's name."""
    licence: str
    credit: str
    unspecific: tuple[str, ...] = ()
    """How the names end of the labels that are left out, since they would hide finer ones."""


PUBLISHED = {
    "harvard-oxford": Published(
        "Harvard-Oxford cortical and subcortical atlases",
        "MNI152NLin6Asym",
        (
            "HarvardOxford/HarvardOxford-sub-maxprob-thr25-2mm.nii.gz",
            "HarvardOxford/HarvardOxford-cort-maxprob-thr25-2mm.nii.gz",
        ),
        "CC BY-SA 4.0 by report; check FSL's licence page before you pass it on",
        "Harvard Center for Morphometric Analysis, distributed with FSL",
        ("Cerebral White Matter", "Cerebral Cortex", "Lateral Ventricle", "Lateral Ventrical"),
    ),
    "allen": Published(
        "Allen Human Reference Atlas, 3D",
        "MNI152NLin2009bSym",
        ("Allen/AllenAtlas.nii.gz",),
        "CC BY 4.0",
        "Ding et al. (2016), Allen Institute for Brain Science",
    ),
}


def folder_of(name: str) -> Path:
    return cache_folder() / "atlases" / name


def is_fetched(name: str) -> bool:
    return all((folder_of(name) / image).is_file() for image in PUBLISHED[name].images)


def published_template(image: Path) -> str | None:
    """The space of one of these atlases' images, wherever it is kept."""
    for atlas in PUBLISHED.values():
        if image.name.startswith(Path(atlas.images[0]).name.split("-")[0].split(".")[0]):
            return atlas.template
    return None
