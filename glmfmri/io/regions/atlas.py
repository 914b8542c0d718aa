"""Label images with their names, from files or from nilearn's fetchers."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import nibabel as nib
from nibabel.filebasedimages import FileBasedImage

from glmfmri.errors import InputError
from glmfmri.io.gifti import structure_of
from glmfmri.io.images import existing_file, is_image
from glmfmri.io.regions import published
from glmfmri.io.regions.names import Names, names_file, names_within, read_names, stem_of
from glmfmri.io.stored import parsing
from glmfmri.io.surface import Surface
from glmfmri.paths import split_choice

_BACKGROUND = ("unknown", "???", "background", "medial_wall", "medial wall")


@dataclass(frozen=True, eq=False)
class Atlas:
    image: Any
    """A path, an image or an array of whole numbers, with 0 for no region."""
    title: str
    names: Names = field(default_factory=dict)
    template: str | None = None
    """Its space, where that is known from more than its own name and header."""
    left_out: tuple[str, ...] = ()
    """How the names of labels that are no regions end."""

    def is_region(self, label: int) -> bool:
        name = self.names.get(label, "")
        return not (name.casefold().endswith(_BACKGROUND) or name.endswith(self.left_out))


def is_from_nilearn(source: Any) -> bool:
    return isinstance(source, Mapping) and not {"maps", "map_left"}.isdisjoint(source)


def open_atlases(source: Any, names: Any = None) -> Iterator[Atlas]:
    """The label images of one atlas. `names` replace those that would be found."""
    given = None if names is None else read_names(names)
    is_annotation = isinstance(source, Path) and source.suffix == ".annot"
    if given is not None and (is_annotation or isinstance(source, str)):
        raise InputError(f"The atlas {source} has names of its own. Leave names out.")
    if isinstance(source, str):
        if not published.is_fetched(source):
            raise InputError(
                f"The atlas {source} is not in the cache. Run `glmfmri fetch {source}`."
            )
        about = published.PUBLISHED[source]
        for image in about.images:
            atlas = _of_image(published.folder_of(source) / image, None)
            yield replace(atlas, title=source, template=about.template, left_out=about.unspecific)
    elif is_from_nilearn(source):
        yield from _of_nilearn(source, given)
    elif is_annotation:
        with parsing(existing_file(source, "atlas"), "an annotation"):
            labels, _, listed = nib.freesurfer.read_annot(source)
        stored_names = {number: name.decode() for number, name in enumerate(listed, 1)}
        surface = Surface(len(labels), structure_of({}, source.name))
        yield Atlas(surface.map_image(labels + 1, "none", ()), source.name, stored_names)
    else:
        yield _of_image(source, given)


def _of_image(source: Any, names: Names | None) -> Atlas:
    if names is None and is_image(source):
        names = names_within(source) or None
    file = source.get_filename() if isinstance(source, FileBasedImage) else source
    if not isinstance(file, str | os.PathLike):
        return Atlas(source, "the atlas", names or {})
    # An image in memory needs its file only for the names beside it, and that may have gone.
    path = existing_file(split_choice(file)[0], "atlas") if file is source else Path(file)
    if names is None and (beside := names_file(path)):
        names = read_names(beside)
    return Atlas(source, stem_of(path), names or {}, published.published_template(path))


def _of_nilearn(fetched: Mapping[str, Any], names: Names | None) -> Iterator[Atlas]:
    if fetched.get("atlas_type") == "probabilistic":
        raise InputError("This atlas holds probabilities. Fetch a deterministic one, or maxprob.")
    if names is None and fetched.get("lut") is not None:
        names = read_names(fetched["lut"])
    elif names is None:
        labels = [each.decode() if isinstance(each, bytes) else each for each in fetched["labels"]]
        first = 0 if str(labels[0]).casefold() in _BACKGROUND else 1
        numbers = fetched.get("indices") or range(first, first + len(labels))
        names = read_names(dict(zip(numbers, labels, strict=True)))
    if "maps" in fetched:
        image, template = fetched["maps"], str(fetched.get("template", ""))
        is_volume = template.startswith(("MNI1", "MNIC", "Talairach"))
        path = Path(image) if isinstance(image, str) else image
        yield Atlas(path, "the atlas", names, template if is_volume else None)
        return
    for side in ("left", "right"):
        labels = fetched[f"map_{side}"]
        image = Surface(len(labels), f"Cortex{side.title()}").map_image(labels, "none", ())
        yield Atlas(image, f"the {side} atlas", names)
