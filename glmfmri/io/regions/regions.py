"""One description of regions, for keyword arguments, flags and model files."""

import os
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, field_serializer, field_validator, model_validator

from glmfmri.design import cells
from glmfmri.errors import InputError, OptionError, listing, suggestion
from glmfmri.io.bids.dataset import image_for
from glmfmri.io.images import existing_file
from glmfmri.io.regions import on_parcels, placing
from glmfmri.io.regions.atlas import is_from_nilearn, open_atlases
from glmfmri.io.regions.columns import Name, RegionColumns
from glmfmri.io.regions.names import names_file, stem_of
from glmfmri.io.regions.published import PUBLISHED, is_fetched
from glmfmri.io.regions.sources import (
    MaskOption,
    as_source,
    as_sources,
    is_name,
    is_pattern,
    is_sphere,
)
from glmfmri.io.space import Space
from glmfmri.io.templates import is_mni
from glmfmri.notices import Notice
from glmfmri.options import Options
from glmfmri.paths import split_choice, user_path

Sphere = tuple[float, float, float, Annotated[float, Field(gt=0, le=200)]]


class Functional(Options):
    """The voxels of a parcel that respond best, chosen on other runs than the one measured."""

    parcel: MaskOption
    """Another region's name, a mask's file, or a sphere."""

    contrast: str
    """The name or expression of the contrast whose z ranks the voxels."""

    best: Annotated[float, Field(gt=0)] = 0.1
    """How many voxels to keep, or below 1 their share of the parcel."""

    @field_validator("best")
    @classmethod
    def _whole_or_share(cls, best: float) -> float:
        if best > 1 and not best.is_integer():
            raise ValueError("give a whole number of voxels, or a share below 1")
        return best


class Regions(Options):
    """Regions from atlases, masks and spheres, as in `Regions(spheres={"ffa": (42, -54, -18, 8)})`.

    An image is a path, a nibabel image or an array. In a study it can also be how the name of each
    subject's own file ends, as in "desc-aparcaseg_dseg".

    >>> Regions(spheres={"ffa": (42, -54, -18, 8)}).title
    'ffa (8 mm around 42, -54, -18)'
    """

    atlas: Annotated[tuple[Any, ...], BeforeValidator(as_sources)] = ()
    """A label image, or one for each hemisphere; harvard-oxford or allen, once fetched; or what
    one of nilearn's atlas fetchers returns."""

    names: Any = None
    """The atlas's names, if they are not beside it: a table, XML or a colour table."""

    only: cells.Labels = ()
    """Use only these of the atlas's regions, by name, pattern or number. With no atlas, these of
    the parcels that the data consist of."""

    masks: dict[str, Any] = Field(default_factory=dict)
    """A mask image for each name."""

    spheres: dict[str, Sphere] = Field(default_factory=dict)
    """For each name, the centre's x, y and z and the radius, in mm."""

    functional: dict[str, Functional] = Field(default_factory=dict)
    """For each name, a region defined by function: a parcel, a contrast and how much is best."""

    @classmethod
    def of(cls, given: Any) -> "Regions":
        """Regions from an atlas, a mask, a sphere's numbers, or a dict of masks and spheres.

        Text that names no file, or a list of such texts, names the data's own parcels.
        """
        if isinstance(given, Regions):
            return given
        if isinstance(given, Mapping) and not is_from_nilearn(given):
            spheres = {name: each for name, each in given.items() if is_sphere(each)}
            masks = {name: each for name, each in given.items() if name not in spheres}
            return Regions(masks=masks, spheres=spheres)
        if is_sphere(given):
            return Regions(spheres={"sphere": given})
        if isinstance(given, np.ndarray) and given.dtype == bool:
            return Regions(masks={"mask": given})
        texts = given if isinstance(given, list | tuple) else [given]
        return Regions(only=(*texts,)) if all(map(is_name, texts)) else Regions(atlas=given)

    @classmethod
    def from_cache(cls, space: Space) -> "Regions | None":
        """An atlas that has been fetched, if the data are known to be in MNI space."""
        grids = [part.grid for part in space.structures if part.grid]
        fetched = [name for name in PUBLISHED if is_fetched(name)]
        return Regions(atlas=(fetched[0],)) if fetched and grids and is_mni(grids[0]) else None

    def __bool__(self) -> bool:
        return bool(self.atlas or self.only or self.masks or self.spheres or self.functional)

    @property
    def title(self) -> str:
        """A few words for a caption, with no folders."""
        atlases = [_title_of(each) for each in self.atlas]
        source = " and ".join(atlases) or "the parcels"
        chosen = [f"{', '.join(self.only)} of {source}"] if self.only else atlases
        chosen += self.masks
        for name, (x, y, z, radius) in self.spheres.items():
            chosen.append(f"{name} ({radius:g} mm around {x:g}, {y:g}, {z:g})")
        return ", ".join(chosen)

    @property
    def fixed(self) -> Self:
        """The regions without those defined by function, which need a subject's data."""
        return self.model_copy(update={"functional": {}})

    @property
    def patterns(self) -> list[str]:
        """How the names of each subject's own files end."""
        return [each for each in self._images if is_pattern(each) and each not in self._own_names]

    @property
    def files(self) -> list[Path]:
        """The files that are read, with those of names that are found beside an atlas."""
        images = [each for each in self.atlas if isinstance(each, Path)]
        names = [self.names] if self.names is not None else map(names_file, images)
        return [split_choice(path)[0] for path in (*self._images, *names) if isinstance(path, Path)]

    @property
    def _images(self) -> list[Any]:
        parcels = (each.parcel for each in self.functional.values())
        return [*self.atlas, *self.masks.values(), *parcels]

    @property
    def _own_names(self) -> list[str]:
        return [*self.masks, *self.spheres]

    def for_series(self, bold: Path) -> Self:
        """These regions, with the files of this series' subject in place of patterns."""
        found = {pattern: image_for(bold, pattern) for pattern in self.patterns}

        def resolved(source: Any) -> Any:
            return found.get(source, source) if isinstance(source, str) else source

        chosen = {}
        for name, region in self.functional.items():
            chosen[name] = region.model_copy(update={"parcel": resolved(region.parcel)})
        atlas = tuple(map(resolved, self.atlas))
        masks = {name: resolved(mask) for name, mask in self.masks.items()}
        return self.model_copy(update={"atlas": atlas, "masks": masks, "functional": chosen})

    def check(self) -> None:
        """Raise for a missing file or an unknown name, as far as that shows without any data."""
        for path in self.files:
            existing_file(path, "regions' file")
        shared = [each for each in self.atlas if not is_pattern(each)]
        atlases = [each for source in shared for each in open_atlases(source, self.names)]
        if 0 < len(shared) == len(self.atlas) and all(each.names for each in atlases):
            names = [item for each in atlases for item in each.names.items()]
            known = [name for _, name in names]
            spellings = [*known, *(str(label) for label, _ in names)]
            spellings += [f"{side} {name}" for name in known for side in ("left", "right")]
            spellings += [f"{name} ({label})" for label, name in names]
            for pattern in self.only:
                if not cells.matching(pattern, spellings):
                    raise _unknown(pattern, known)

    def on(self, space: Space, may_be_elsewhere: bool = False) -> RegionColumns:
        """The regions as columns of a space. Those that have none are named in a notice.

        If they `may_be_elsewhere`, a hemisphere that has none of them is no error.
        """
        if self.patterns:
            raise OptionError(
                "A pattern finds each subject's own regions, so it needs a study's subject. Give "
                "the image's path, with its extension."
            )
        if self.functional:
            raise OptionError(
                f"The regions {listing(self.functional)} differ from run to run, so they serve "
                "only to measure a fit's effects. Give other regions here."
            )
        notices: list[str] = []
        is_partial = may_be_elsewhere and placing.is_hemisphere(space)
        atlases = [each for source in self.atlas for each in open_atlases(source, self.names)]
        images = [*(atlas.image for atlas in atlases), *self.masks.values()]
        if space.parcels and (self.spheres or any(map(on_parcels.is_dense, images))):
            if self.only and not self.atlas:
                raise OptionError("Give parcels by their names, or masks and spheres, not both.")
            dense, owners = space.dense
            return on_parcels.by_majority(self.on(dense, may_be_elsewhere), owners, space.n_columns)
        labelled = list(placing.of_atlases(atlases, space, notices))
        if self.only and not self.atlas:
            labelled = on_parcels.own_parcels(space, self.only)
        elif [name for name, _, _ in labelled] == [1] and isinstance(self.atlas[0], Path):
            labelled = [(stem_of(self.atlas[0]), 1, labelled[0][2])]  # a mask, given as an atlas
        labels = {name: label for name, label, _ in labelled}
        chosen = self._chosen(labels, is_partial)
        found = [(name, columns) for name, _, columns in labelled if name in chosen]
        for name, mask in self.masks.items():
            if (columns := placing.of_mask(name, mask, space, notices)) is not None:
                found.append((name, columns))
        found += [(name, placing.of_sphere(each, space)) for name, each in self.spheres.items()]
        if twice := [name for name, n in Counter(name for name, _ in found).items() if n > 1]:
            raise OptionError(f"Two regions are called {listing(twice)}. Rename one.")
        empty = [name for name, columns in found if not len(columns)]
        if len(empty) == len(found) and not is_partial:
            raise InputError(
                f"No region lies in the mask: {listing(empty) or 'none is of this hemisphere'}. "
                "Give regions in the same space as the data."
            )
        if empty:
            notices.append(empty_regions(empty, space))
        kept = {name: np.sort(columns) for name, columns in found if len(columns)}
        said = tuple(dict.fromkeys(notices))
        return RegionColumns(tuple(kept), tuple(kept.values()), space.n_columns, said, labels)

    def named(self, name: str) -> "Regions":
        """Just the region of this name, which may be one of the atlas's."""
        if name in self.masks:
            return Regions(masks={name: self.masks[name]})
        if name in self.spheres:
            return Regions(spheres={name: self.spheres[name]})
        if name in self.functional:
            raise OptionError(
                f"The voxels of {name!r} differ from run to run, so it is no mask. Give its parcel."
            )
        if not (self.atlas or self.only):
            raise _unknown(name, self._own_names)
        return Regions(atlas=self.atlas, names=self.names, only=(name,))

    def _chosen(self, labels: Mapping[Name, int], is_partial: bool) -> set[Name]:
        """The names that `only` asks for. A hemisphere lacks those of the other."""
        known, chosen = {str(name): name for name in labels}, set[Name]()
        for pattern in self.only:
            matches = [known[text] for text in cells.matching(pattern, list(known))]
            matches = matches or [name for name, label in labels.items() if str(label) == pattern]
            if not (matches or is_partial):
                raise _unknown(pattern, known)
            chosen.update(matches)
        return chosen if self.only else set(labels)

    @field_validator("names", mode="before")
    @classmethod
    def _names_file(cls, given: Any) -> Any:
        return user_path(given) if isinstance(given, str | os.PathLike) else given

    @field_validator("masks", "spheres", mode="before")
    @classmethod
    def _by_name(cls, given: Any, info: Any) -> Any:
        """Flags give texts such as 'amygdala=mask.nii.gz' and 'ffa=42,-54,-18,8'."""
        are_spheres = info.field_name == "spheres"
        if not isinstance(given, Mapping):
            texts = [str(each) for each in (given if isinstance(given, list | tuple) else [given])]
            pairs = [t.split("=", 1) if "=" in t else (stem_of(Path(t)), t) for t in texts]
            given = {name: value.split(",") if are_spheres else value for name, value in pairs}
            if len(given) < len(texts):
                raise ValueError("two have the same name; write each as NAME=VALUE")
        if are_spheres and not all(np.shape(each) == (4,) for each in given.values()):
            raise ValueError("give each sphere four numbers: x, y, z and the radius, in mm")
        return {cells.label(k): v if are_spheres else as_source(v) for k, v in given.items()}

    @model_validator(mode="after")
    def _need_an_atlas(self) -> Self:
        if self.names is not None and not self.atlas:
            raise ValueError("names describe an atlas. Give one, or leave them out.")
        if twice := [name for name in self.functional if name in self._own_names]:
            raise ValueError(f"Two regions are called {listing(twice)}. Rename one.")
        return self

    @field_serializer("atlas", "names", "masks")
    def _described(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return [*map(self._described, value)]
        if type(value) is dict:
            return {str(key): self._described(each) for key, each in value.items()}
        is_text = isinstance(value, str | Path)
        return value if value is None else str(value) if is_text else f"<{type(value).__name__}>"


def empty_regions(names: Collection[Name], space: Space) -> Notice:
    """The notice of regions that a mask leaves nothing of."""
    text = f"These regions have no {space.noun} in the mask, and are left out: "
    return Notice("empty_regions", f"{text}{listing(names, 30)}.")


def _unknown(name: str, known: Collection[str]) -> OptionError:
    return OptionError(f"There is no region {name!r}. {suggestion(name, known)}")


def _title_of(atlas: Any) -> str:
    if isinstance(atlas, str):
        return f"the {PUBLISHED[atlas].title}" if atlas in PUBLISHED else atlas
    return atlas.name if isinstance(atlas, Path) else "an atlas"
