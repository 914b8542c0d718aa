"""A subject's anatomy from fMRIPrep's anat folder, and standard meshes in place of their own."""

from collections.abc import Sequence
from pathlib import Path

from glmfmri.errors import listing
from glmfmri.io.bids.dataset import BidsFile, Dataset
from glmfmri.io.entities import Entities, parse_entities
from glmfmri.io.grayordinates import Structure
from glmfmri.io.standard_meshes import standard_mesh, with_vertices
from glmfmri.notices import Notice

_LETTERS = {"CortexLeft": "L", "CortexRight": "R"}
_KINDS = ("midthickness", "white", "smoothwm")


def own_meshes(images: Dataset, entities: Entities) -> tuple[Path, ...]:
    """A subject's meshes, of the best kind, in the space and hemisphere that `entities` name."""
    files = [
        file
        for file in images.anatomical(entities["sub"])
        if file.extension == ".surf.gii"
        and _space_of(file.entities) == _space_of(entities)
        and entities.get("hemi") in (None, file.entities.get("hemi"))
    ]
    best = next(filter(None, ([f for f in files if f.suffix == kind] for kind in _KINDS)), [])
    return tuple(file.path for file in _of_session(best, entities.get("ses")))


def own_t1w(bold: Path) -> Path | None:
    """fMRIPrep's T1-weighted image in the space of a series, if it lies in the same dataset."""
    entities = parse_entities(bold.name)
    if "space" not in entities or bold.parent.name != "func":
        return None
    wanted = None if entities["space"] in ("T1w", "anat") else entities["space"]
    session = bold.parent.parent
    subject = session.parent if "ses" in entities else session
    for folder in (session, subject, *sorted(subject.glob("ses-*"))):
        for path in sorted(folder.glob("anat/sub-*_desc-preproc_T1w.nii*")):
            of_image = parse_entities(path.name)
            if (of_image.get("space"), of_image.get("cohort")) == (wanted, entities.get("cohort")):
                return path if path.is_file() else None
    return None


def choose_meshes(
    of_subject: Sequence[Path], space: str | None, surfaces: Sequence[Structure]
) -> tuple[tuple[Path, ...], tuple[Notice, ...]]:
    """A mesh for each of `surfaces` or for none: those `of_subject`, or else those of `space`.

    The size tells the density, whose label differs between a CIFTI file and its meshes.
    """
    fitting = [
        list(with_vertices(_of_side(of_subject, part), part.n_vertices or 0)) for part in surfaces
    ]
    if all(len(found) == 1 for found in fitting):
        return tuple(found[0] for found in fitting), ()
    if several := next((found for found in fitting if len(found) > 1), None):
        text = (
            "Several meshes could belong to these data, so none is used: "
            f"{listing(file.name for file in several)}. Choose with the option mesh (--mesh)."
        )
        return (), (Notice("several_meshes", text, "warning"),)
    return standard_meshes(space, surfaces), ()


def standard_meshes(space: str | None, surfaces: Sequence[Structure]) -> tuple[Path, ...]:
    """The space's mesh for each of `surfaces`, or none unless all are at hand."""
    found = [standard_mesh(space, part.name, part.n_vertices or 0) for part in surfaces]
    return tuple(filter(None, found)) if all(found) else ()


def _of_side(files: Sequence[Path], part: Structure) -> list[Path]:
    letter = _LETTERS.get(part.name, "")
    return [file for file in files if parse_entities(file.name).get("hemi") == letter]


def _of_session(files: list[BidsFile], session: str | None) -> list[BidsFile]:
    """An anatomy from any session serves, unless this session has its own."""
    return [file for file in files if file.entities.get("ses") == session] or files


def _space_of(entities: Entities) -> str:
    """A subject's own surfaces name no space."""
    return entities.get("space", "fsnative")
