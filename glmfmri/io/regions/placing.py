"""Find the columns of a space that an atlas's labels, a mask or a sphere cover."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from nibabel.affines import apply_affine

from glmfmri.errors import InputError, listing
from glmfmri.io.chunked import Layout
from glmfmri.io.grayordinates import Grayordinates
from glmfmri.io.images import is_image
from glmfmri.io.masks import columns_in, read_labels
from glmfmri.io.regions.atlas import Atlas
from glmfmri.io.regions.columns import Name
from glmfmri.io.series import open_stack
from glmfmri.io.space import Space
from glmfmri.io.surface import SIDES, Surface
from glmfmri.io.templates import check_template
from glmfmri.notices import Notice

_NAMES_A_SIDE = re.compile(r"(?<![a-z])(left|right|[lr]h?)(?![a-z])", re.IGNORECASE)


def of_atlases(
    atlases: Sequence[Atlas], space: Space, notices: list[str]
) -> Iterator[tuple[Name, int, np.ndarray]]:
    """Each label's name, number and columns. A name that occurs twice gets its side or number."""
    found, is_alone = [], len(atlases) == 1
    for atlas in atlases:
        layout = open_stack(atlas.image, "atlas").layout if is_image(atlas.image) else None
        if (place := _place_for(layout, atlas.title, atlas.template, space, notices)) is None:
            continue
        labels, present, of_reading = read_labels(atlas.image, place[0])
        notices += of_reading
        _refuse_names_from_zero(atlas, present)
        if atlas.names and (unnamed := [k for k in present if k not in atlas.names]):
            text = f"{atlas.title} has no name for {listing(unnamed)}. Check the file of names."
            notices.append(Notice("unnamed_labels", text, "warning"))
        order = np.argsort(labels, kind="stable")
        starts, ends = (np.searchsorted(labels[order], present, side) for side in ("left", "right"))
        side = None if is_alone else _side_of(atlas, layout)
        for label, start, end in zip(present, starts, ends, strict=True):
            name = atlas.names.get(label, label if is_alone else f"{atlas.title} {label}")
            if side and side not in str(name).casefold():
                name = f"{side} {name}"
            if atlas.is_region(label):
                found.append((name, label, place[1][order[start:end]]))
    uses = Counter(name for name, _, _ in found)
    for name, label, columns in found:
        yield f"{name} ({label})" if uses[name] > 1 else name, label, columns


def _refuse_names_from_zero(atlas: Atlas, present: Sequence[int]) -> None:
    """The signs are a region's name at 0, with a side in it or with no name for the top label."""
    name = atlas.names.get(0, "") if atlas.is_region(0) else ""
    is_top_unnamed = bool(present) and present[-1] not in atlas.names
    if name and (is_top_unnamed or _NAMES_A_SIDE.search(name)):
        top = f", and the top label, {present[-1]}, has no name" if is_top_unnamed else ""
        raise InputError(
            f"The names of {atlas.title} seem to count from 0: {name!r} has the label 0, which is "
            f"no region{top}. Add 1 to each index in the file of names. If they are right, give "
            "names in which the label 0 is called background."
        )


def _side_of(atlas: Atlas, layout: Layout | None) -> str | None:
    """The hemisphere that holds all of an atlas's labels. In CIFTI the other may be all 0."""
    if not isinstance(layout, Grayordinates):
        return SIDES.get(layout.structure or "") if isinstance(layout, Surface) else None
    labels = open_stack(atlas.image, "atlas").scaled()[0]
    is_region = np.isin(labels, [k for k in np.unique(labels) if k > 0 and atlas.is_region(k)])
    parts = [part.name for part in layout.structures if is_region[part.columns].any()]
    return SIDES.get(parts[0]) if len(parts) == 1 else None


def is_hemisphere(space: Space) -> bool:
    if space.parcels:
        return len(space.anatomy) == 1 and space.anatomy[0].name in SIDES
    return isinstance(space.layout, Surface) and space.layout.structure in SIDES


def of_mask(name: str, mask: Any, space: Space, notices: list[str]) -> np.ndarray | None:
    """None for a mask of the other hemisphere."""
    layout = open_stack(mask, "mask").layout if is_image(mask) else None
    if (place := _place_for(layout, f"The mask {name!r}", None, space, notices)) is None:
        return None
    inside, of_reading = columns_in(mask, place[0])
    notices += of_reading
    return place[1][inside]


def of_sphere(sphere: Sequence[float], space: Space) -> np.ndarray:
    """The columns within the radius of the centre, and the voxel that holds the centre."""
    space.check_distances("A sphere")
    centre, radius, found = np.array(sphere[:3]), sphere[3], []
    for part in space.structures:
        if (points := space.points(part)) is None:
            raise InputError("These images have no orientation, so no sphere can be placed in mm.")
        inside = np.linalg.norm(points - centre, axis=1) <= radius * (1 + 1e-6)
        if part.grid:
            nearest = np.rint(apply_affine(np.linalg.inv(part.grid.mm_affine), centre))
            inside |= (part.grid.indices(part.places) == nearest).all(axis=1)
        found.append(part.columns[inside])
    return np.sort(np.concatenate(found))


def _place_for(
    layout: Layout | None, title: str, template: str | None, space: Space, notices: list[str]
) -> tuple[Space, np.ndarray] | None:
    """The part of `space` that an image can be read onto, and that part's columns in `space`.

    A hemisphere's file serves that hemisphere of CIFTI data, and a volume serves their voxels.
    It is None for the other hemisphere of a surface.
    """
    whole = space, np.arange(space.n_columns)
    if isinstance(layout, Surface) and isinstance(space.layout, Surface):
        sides = {layout.structure, space.layout.structure}
        return None if sides == set(SIDES) else whole
    if layout is None or isinstance(layout, Grayordinates):
        return whole
    if isinstance(layout, Surface):
        parts = [part for part in space.surfaces if part.name == layout.structure]
    else:
        parts = [part for part in space.structures if part.grid]
        if parts and parts[0].grid:
            notices += check_template(title, layout, template, parts[0].grid)
    if not parts or not isinstance(space.layout, Grayordinates):
        return whole
    part_layout = parts[0].grid or Surface(parts[0].n_vertices or 0, parts[0].name)
    columns = np.full(part_layout.shape, -1).ravel()
    for part in parts:
        columns[part.places] = part.columns
    columns = columns.reshape(part_layout.shape, order="F")
    return Space(columns >= 0, part_layout), columns[columns >= 0]
