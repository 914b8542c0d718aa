"""A subject's anatomy from fMRIPrep's anat folder, and standard meshes in place of their own."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from glmfmri.errors import InputError, listing
from glmfmri.io.bids.dataset import Dataset, image_for
from glmfmri.io.entities import Entities, parse_entities
from glmfmri.io.grayordinates import Structure
from glmfmri.io.standard_meshes import standard_mesh, with_vertices
from glmfmri.io.surface import SIDES
from glmfmri.notices import Notice


def own_meshes(images: Dataset, entities: Entities) -> tuple[Path, ...]:
    """A subject's meshes, of the best kind, in the space and hemisphere that `entities` name."""
    for kind in "midthickness", "white", "smoothwm":
        files = [
            file
            for file in images.files_of(entities["sub"], "anat")
            if file.ending == f"{kind}.surf.gii"
            # A subject's own surfaces name no space.
            and file.entities.get("space", "fsnative") == entities.get("space", "fsnative")
            and entities.get("hemi") in (None, file.entities.get("hemi"))
        ]
        if files:
            # An anatomy from any session serves, unless this session has its own.
            own = [file for file in files if file.entities.get("ses") == entities.get("ses")]
            return tuple(file.path for file in own or files)
    return ()


def own_t1w(bold: Path) -> Path | None:
    """fMRIPrep's T1-weighted image in the space of a series, if it lies in the same dataset."""
    with suppress(InputError):
        if (path := image_for(bold, "desc-preproc_T1w")).is_file():
            return path
    return None


def choose_meshes(
    of_subject: Sequence[Path], space: str | None, surfaces: Sequence[Structure]
) -> tuple[tuple[Path, ...], tuple[Notice, ...]]:
    """A mesh for each of `surfaces` or for none: those `of_subject`, or else those of `space`.

    The size tells the density, whose label differs between a CIFTI file and its meshes.
    """
    chosen = []
    for part in surfaces:
        letter = SIDES.get(part.name, "")[:1].upper()
        of_side = [file for file in of_subject if parse_entities(file.name).get("hemi") == letter]
        if len(fitting := list(with_vertices(of_side, part.n_vertices or 0))) > 1:
            text = (
                "Several meshes could belong to these data, so none is used: "
                f"{listing(file.name for file in fitting)}. Choose with the option mesh (--mesh)."
            )
            return (), (Notice("several_meshes", text, "warning"),)
        chosen += fitting
    if len(chosen) == len(surfaces):
        return tuple(chosen), ()
    return standard_meshes(space, surfaces), ()


def standard_meshes(space: str | None, surfaces: Sequence[Structure]) -> tuple[Path, ...]:
    """The space's mesh for each of `surfaces`, or none unless all are at hand."""
    found = [standard_mesh(space, part.name, part.n_vertices or 0) for part in surfaces]
    return tuple(filter(None, found)) if all(found) else ()
