"""Turn an atlas into the space of its parcels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from glmfmri.errors import InputError, OptionError
from glmfmri.io.grayordinates import Grayordinates
from glmfmri.io.regions.regions import Regions
from glmfmri.io.space import Space


def parcellate(space: Space, atlas: Sequence[Path]) -> tuple[Space, tuple[str, ...]]:
    """A space with a column for each region of the `atlas` that lies in `space`, and notices.

    Its layout lists the other regions too, so that subjects' maps match whatever their masks.
    """
    if space.layout is None or space.parcels is not None:
        raise OptionError(
            "The option parcels averages voxels or vertices, and these data are arrays or parcels "
            "already. Leave it out."
        )
    if any(part.name == "surface" for part in space.surfaces):
        raise InputError("Parcels need the data's hemisphere. Put hemi-L or hemi-R in their name.")
    placed = Regions(atlas=tuple(atlas)).on(space)
    if len(placed.columns) > placed.union.sum():
        raise InputError("These atlases overlap, and parcels cannot. Give one of them.")
    names, owners = list(placed.labels), np.full(space.n_columns, -1)
    for name, columns in placed:
        owners[columns] = names.index(name)
    layout = Grayordinates.of_parcels([*map(str, names)], space.structures, owners)
    return Space(np.isin(range(len(names)), owners), layout), placed.notices
