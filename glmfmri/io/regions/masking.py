"""Regions where an analysis asks for one mask."""

from pathlib import Path
from typing import Any

import numpy as np

from glmfmri.errors import OptionError
from glmfmri.io.masks import columns_in
from glmfmri.io.meshes import MeshFiles
from glmfmri.io.regions.regions import Regions
from glmfmri.io.regions.sources import as_mask, is_pattern, is_sphere
from glmfmri.io.series import open_stack
from glmfmri.io.space import Space


def resolve_mask(mask: Any, regions: Regions | None = None) -> Any:
    """A sphere, a pattern or the name of one of `regions` as `Regions`; any other mask as it is."""
    mask, regions = as_mask(mask), regions or Regions()
    if is_sphere(mask):
        return Regions(spheres={"sphere": mask})
    if not isinstance(mask, str):
        return mask
    if is_pattern(mask) and mask not in (*regions.masks, *regions.spheres):
        return Regions(masks={"mask": mask})
    if regions:
        return regions.named(mask)
    if Path(mask).is_file():
        return Path(mask)
    raise OptionError(
        f"The mask {mask!r} is no image, and there are no regions that it could name. Give a path "
        "with its extension, or also an atlas or the table [regions]."
    )


def mask_columns(mask: Any, space: Space) -> tuple[np.ndarray, tuple[str, ...]]:
    """Which columns lie in a mask, a sphere or any of some `Regions`, and notices."""
    mask = resolve_mask(mask) if space.layout else mask
    if not isinstance(mask, Regions):
        return columns_in(mask, space)
    found = mask.on(space)
    return found.union, found.notices


def mask_for_reading(mask: Any, image: Any, meshes: MeshFiles = ()) -> tuple[Any, tuple[str, ...]]:
    """A mask that maps like `image` can be read within, and notices."""
    if not isinstance(mask, Regions):
        return mask, ()
    stack = open_stack(image, "map")
    whole = Space(np.ones(stack.shape, bool), stack.layout).with_meshes(meshes)
    inside, notices = mask_columns(mask, whole)
    return inside.reshape(stack.shape), notices
