"""What a user's text or numbers stand for: a file, a published atlas, a name or a sphere."""

import os
import re
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from glmfmri.io.entities import LABEL
from glmfmri.io.regions.published import PUBLISHED
from glmfmri.paths import split_choice, user_path
from glmfmri.public.nilearn_objects import from_nilearn

_PATTERN = re.compile(rf"([A-Za-z]+-{LABEL}_)+[A-Za-z0-9]+")
_FILE = re.compile(r".*\.(nii|gii|img|hdr|mgz|mgh|mnc|head|brik|annot|gz|bz2|zst)", re.IGNORECASE)
_NUMBER = r"\s*[-+]?\d+(\.\d*)?\s*"


def as_source(given: Any) -> Any:
    """A path, unless the text is a published atlas's name or a pattern of entities."""
    if not isinstance(given := from_nilearn(given), str | os.PathLike):
        return given
    text = os.fspath(given)
    if text.casefold() in PUBLISHED:
        return text.casefold()
    return text if _PATTERN.fullmatch(text) else user_path(text)


def as_sources(given: Any) -> tuple[Any, ...]:
    is_several = isinstance(given, list | tuple) and not any(isinstance(v, Real) for v in given)
    return () if given is None else tuple(map(as_source, given if is_several else [given]))


def as_mask(given: Any) -> Any:
    """Text is a path if it ends as an image's name does. Else it is a sphere or a region's name."""
    if not isinstance(given, str | os.PathLike):
        return tuple(given) if is_sphere(given) else given
    text = os.fspath(given)
    if re.fullmatch(rf"{_NUMBER}(,{_NUMBER}){{3}}", text):
        return tuple(map(float, text.split(",")))
    return user_path(text) if _FILE.fullmatch(split_choice(text)[0].name) else text


def is_pattern(source: Any) -> bool:
    return isinstance(source, str) and bool(_PATTERN.fullmatch(source))


def is_name(given: Any) -> bool:
    """Whether this is text that stands for no file, published atlas or pattern of entities."""
    if not isinstance(given, str) or not isinstance(source := as_source(given), Path):
        return False
    return isinstance(as_mask(given), str) and not os.path.exists(source)  # noqa: PTH110


def is_sphere(given: Any) -> bool:
    is_four = isinstance(given, Sequence) and len(given) == 4
    return is_four and all(isinstance(v, Real) and not isinstance(v, bool) for v in given)


def _mask_option(given: Any) -> Any:
    mask = as_mask(given)
    if not (mask is None or isinstance(mask, str | Path) or (is_sphere(mask) and mask[3] > 0)):
        raise ValueError("give a file, a region's name, or a sphere's x, y, z and radius in mm")
    return mask


def _atlas_option(given: Any) -> Any:
    sources = as_sources(given)
    if not all(isinstance(each, str | Path) for each in sources):
        raise ValueError("give a label image's path, or one for each hemisphere")
    return sources[0] if len(sources) == 1 else sources or None


MaskOption = Annotated[Any, BeforeValidator(_mask_option)]
"""The type of a table's mask: None, a path, a name or pattern, or a sphere's four numbers."""

AtlasOption = Annotated[Any, BeforeValidator(_atlas_option)]
"""The type of a table's atlas: None, or one or several paths, published names or patterns."""
