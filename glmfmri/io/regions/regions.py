"""One description of regions, for keyword arguments, flags and model files."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, field_serializer, field_validator, model_validator

from glmfmri.design import cells
from glmfmri.errors import InputError, OptionError, listing, suggestion
from glmfmri.io.bids.dataset import image_for
from glmfmri.io.entities import LABEL
from glmfmri.io.regions import placing
from glmfmri.io.regions.atlas import is_from_nilearn, open_atlases
from glmfmri.io.regions.columns import Name, RegionColumns
from glmfmri.io.regions.names import names_file, stem_of
from glmfmri.io.regions.published import PUBLISHED, is_fetched
from glmfmri.io.space import Space
from glmfmri.io.templates import is_mni
from glmfmri.notices import Notice
from glmfmri.options import Options

_PATTERN = re.compile(rf"([A-Za-z]+-{LABEL}_)+[A-Za-z0-9]+")

Sphere = tuple[float, float, float, Annotated[float, Field(gt=0, le=200)]]


class Regions(Options):
    """Regions from atlases, masks and spheres, as in `Regions(spheres={"ffa": (42, -54, -18, 8)})`.

    An image is a path, a nibabel image or an array. In a study it can also be how the name of each
    subject's own file ends, as in "desc-aparcaseg_dseg".
    """

    atlas: tuple[Any, ...] = ()
    """A label image, or one for each hemisphere; harvard-oxford or allen, once fetched; or what
    one of nilearn's atlas fetchers returns."""

    names: Any = None
    """The atlas's names, if they are not beside it: a dseg.tsv, FSL's XML or a colour table."""

    only: tuple[str, ...] = ()
    """Use only these of the atlas's regions, by name, pattern or number."""

    masks: dict[str, Any] = Field(default_factory=dict)
    """A mask image for each name."""

    spheres: dict[str, Sphere] = Field(default_factory=dict)
    """For each name, the centre's x, y and z and the radius, in mm."""

    @classmethod
    def of(cls, given: Any) -> "Regions":
        """Regions from an atlas, a mask, a sphere's numbers, or a dict of masks and spheres."""
        if isinstance(given, Regions):
            return given
        if isinstance(given, Mapping) and not is_from_nilearn(given):
            spheres = {name: each for name, each in given.items() if _is_sphere(each)}
            masks = {name: each for name, each in given.items() if name not in spheres}
            return Regions(masks=masks, spheres=spheres)
        if _is_sphere(given):
            return Regions(spheres={"sphere": given})
        if isinstance(given, np.ndarray) and given.dtype == bool:
            return Regions(masks={"mask": given})
        return Regions(atlas=given)

    @classmethod
    def from_cache(cls, space: Space) -> "Regions | None":
        """An atlas that has been fetched, if the data are known to be in MNI space."""
        grids = [part.grid for part in space.structures if part.grid]
        fetched = [name for name in PUBLISHED if is_fetched(name)]
        return Regions(atlas=(fetched[0],)) if fetched and grids and is_mni(grids[0]) else None

    def __bool__(self) -> bool:
        return bool(self.atlas or self.masks or self.spheres)

    @property
    def are_subjects_own(self) -> bool:
        return any(map(_is_pattern, (*self.atlas, *self.masks.values())))

    @property
    def files(self) -> list[Path]:
        """The files that are read, with those of names that are found beside an atlas."""
        images = [each for each in self.atlas if isinstance(each, Path)]
        names = [self.names] if self.names is not None else map(names_file, images)
        return [each for each in (*images, *names, *self.masks.values()) if isinstance(each, Path)]

    def for_series(self, bold: Path) -> Self:
        """These regions, with the files of this series' subject in place of patterns."""

        def own(source: Any) -> Any:
            return image_for(bold, source) if _is_pattern(source) else source

        masks = {name: own(mask) for name, mask in self.masks.items()}
        return self.model_copy(update={"atlas": tuple(map(own, self.atlas)), "masks": masks})

    def on(self, space: Space) -> RegionColumns:
        """The regions as columns of a space. Those that have none are named in a notice."""
        if self.are_subjects_own:
            raise OptionError(
                "A pattern finds each subject's own regions, so it needs a study's subject. Give "
                "the image's path, with its extension."
            )
        notices: list[str] = []
        atlases = [each for source in self.atlas for each in open_atlases(source, self.names)]
        found = self._chosen(list(placing.of_atlases(atlases, space, notices)))
        if len(found) == 1 and found[0][0] == 1 and isinstance(self.atlas[0], Path):
            found = [(stem_of(self.atlas[0]), found[0][1])]  # a mask that was given as an atlas
        for name, mask in self.masks.items():
            if (columns := placing.of_mask(name, mask, space, notices)) is not None:
                found.append((name, columns))
        found += [(name, placing.of_sphere(each, space)) for name, each in self.spheres.items()]
        if twice := [name for name, n in Counter(name for name, _ in found).items() if n > 1]:
            raise OptionError(f"Two regions are called {listing(twice)}. Rename one.")
        empty = [name for name, columns in found if not len(columns)]
        if len(empty) == len(found):
            raise InputError(
                f"No region lies in the mask: {listing(empty) or 'none is of this hemisphere'}. "
                "Give regions in the same space as the data."
            )
        if empty:
            text = f"These regions have no {space.noun} in the mask, and are left out: "
            notices.append(Notice("empty_regions", f"{text}{listing(empty, 30)}."))
        names, members = zip(
            *((n, np.sort(columns)) for n, columns in found if len(columns)), strict=True
        )
        return RegionColumns(names, members, space.n_columns, tuple(dict.fromkeys(notices)))

    def named(self, name: str) -> "Regions":
        """Just the region of this name, which may be one of the atlas's."""
        if name in self.masks:
            return Regions(masks={name: self.masks[name]})
        if name in self.spheres:
            return Regions(spheres={name: self.spheres[name]})
        if not self.atlas:
            known = [*self.masks, *self.spheres]
            raise OptionError(f"There is no region {name!r}. {suggestion(name, known)}")
        return Regions(atlas=self.atlas, names=self.names, only=(name,))

    def _chosen(self, found: list[tuple[Name, np.ndarray]]) -> list[tuple[Name, np.ndarray]]:
        known, chosen = [str(name) for name, _ in found], set()
        for pattern in self.only:
            if not (matches := cells.matching(pattern, known)):
                raise OptionError(f"There is no region {pattern!r}. {suggestion(pattern, known)}")
            chosen.update(matches)
        return [each for each in found if not self.only or str(each[0]) in chosen]

    @field_validator("atlas", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> tuple[Any, ...]:
        is_several = isinstance(given, list | tuple) and not any(isinstance(v, Real) for v in given)
        return () if given is None else tuple(map(_as_source, given if is_several else [given]))

    @field_validator("names", mode="before")
    @classmethod
    def _names_file(cls, given: Any) -> Any:
        return Path(given).expanduser() if isinstance(given, str | os.PathLike) else given

    @field_validator("only", mode="before")
    @classmethod
    def _as_names(cls, given: Any) -> tuple[str, ...]:
        return tuple(map(cells.label, given if isinstance(given, list | tuple) else [given]))

    @field_validator("masks", "spheres", mode="before")
    @classmethod
    def _by_name(cls, given: Any, info: Any) -> Any:
        """Flags give texts such as 'amygdala=mask.nii.gz' and 'ffa=42,-54,-18,8'."""
        is_sphere = info.field_name == "spheres"
        if not isinstance(given, Mapping):
            texts = [str(each) for each in (given if isinstance(given, list | tuple) else [given])]
            pairs = [t.split("=", 1) if "=" in t else (stem_of(Path(t)), t) for t in texts]
            given = {name: value.split(",") if is_sphere else value for name, value in pairs}
            if len(given) < len(texts):
                raise ValueError("two have the same name; write each as NAME=VALUE")
        if is_sphere and not all(np.shape(each) == (4,) for each in given.values()):
            raise ValueError("give each sphere four numbers: x, y, z and the radius, in mm")
        return {cells.label(k): v if is_sphere else _as_source(v) for k, v in given.items()}

    @model_validator(mode="after")
    def _need_an_atlas(self) -> Self:
        if (self.names is not None or self.only) and not self.atlas:
            raise ValueError("names and only describe an atlas. Give one, or leave them out.")
        return self

    @field_serializer("atlas", "names", "masks")
    def _described(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return [*map(self._described, value)]
        if type(value) is dict:
            return {str(key): self._described(each) for key, each in value.items()}
        is_text = isinstance(value, str | Path)
        return value if value is None else str(value) if is_text else f"<{type(value).__name__}>"


def _as_source(given: Any) -> Any:
    """A path, unless the text is a published atlas's name or a pattern of entities."""
    if not isinstance(given, str | os.PathLike):
        return given
    text = os.fspath(given)
    if text.casefold() in PUBLISHED:
        return text.casefold()
    return text if _PATTERN.fullmatch(text) else Path(text).expanduser()


def _is_pattern(source: Any) -> bool:
    return isinstance(source, str) and source not in PUBLISHED


def _is_sphere(given: Any) -> bool:
    is_four = isinstance(given, Sequence) and len(given) == 4
    return is_four and all(isinstance(v, Real) and not isinstance(v, bool) for v in given)
