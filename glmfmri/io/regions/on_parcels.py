"""Regions of data whose columns are parcels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glmfmri.errors import InputError, OptionError, listing
from glmfmri.io.images import is_image
from glmfmri.io.regions.columns import Name, RegionColumns
from glmfmri.io.series import open_stack
from glmfmri.io.space import Space
from glmfmri.notices import Notice, as_notice


def own_parcels(space: Space, asked: Sequence[str]) -> list[tuple[Name, int, np.ndarray]]:
    """Each parcel's name, its number from 1 and its column, which a masked parcel lacks."""
    if space.parcels is None:
        raise OptionError(
            f"There is no file {listing(asked)}, and no atlas or parcels in which to find that "
            "name. Give the atlas too, or data in parcels."
        )
    return [(part.name, number, part.columns) for number, part in enumerate(space.structures, 1)]


def is_dense(source: Any) -> bool:
    """Whether a mask or atlas is an image of voxels or vertices."""
    layout = open_stack(source, "atlas").layout if is_image(source) else None
    return layout is not None and layout.noun != "parcels"


def by_majority(dense: RegionColumns, owners: np.ndarray, n_parcels: int) -> RegionColumns:
    """Regions of `Space.dense`, whose parcels are `owners`, as the parcels mostly in each."""
    sizes = np.bincount(owners, minlength=n_parcels)
    counts = {name: np.bincount(owners[columns], minlength=n_parcels) for name, columns in dense}
    held = {name: np.flatnonzero(2 * n > sizes) for name, n in counts.items() if any(2 * n > sizes)}
    if dense.names and not held:
        raise InputError("No region holds most of a parcel. Give the data's own atlas, or names.")
    notices = tuple(n for n in dense.notices if as_notice(n).code != "resampled")
    if cutting := [str(name) for name, n in counts.items() if any((n > 0) & (n < sizes))]:
        text = f"{listing(cutting)} cut across parcels, and get only those that lie mostly inside."
        notices += (Notice("parcels_cut", text),)
    fields: dict[str, Any] = {"names": tuple(held), "members": tuple(held.values())}
    return replace(dense, **fields, n_columns=n_parcels, notices=notices)
