"""Which template a grid lies in, as far as that can be known."""

import re

import numpy as np
from nibabel.affines import apply_affine

from glmfmri.errors import InputError
from glmfmri.io.grid import Grid
from glmfmri.notices import Notice

_ADULT_MNI = re.compile(r"MNI(?!.*(infant|pa?ediatric))|IXI549|ICBM152", re.IGNORECASE)
OWN_SPACES = (
    *("T1w", "T2w", "anat", "individual", "func", "run", "boldref", "sbref", "orig", "scanner"),
    *("fsnative", "native", "ACPC"),
)
"""A subject's own spaces, in which a voxel is not the same place in other subjects."""
_SCANNER_CODE, MNI_CODE = 1, 4
_OWN_FAMILY = "own"
_BY_NIFTI_CODE = {3: "Talairach", 4: "MNI"}
_MNI_BOXES = (
    ((-90, -126, -72), (90, 90, 108)),  # FSL
    ((-96, -132, -78), (96, 96, 114)),  # ICBM 2009c
    ((-78, -112, -50), (78, 76, 85)),  # SPM up to 8
    ((-78, -112, -70), (78, 76, 85)),  # SPM12
)
"""The outermost voxel centres of the usual grids, whose headers often name no template."""


def template_of(grid: Grid) -> str | None:
    """The space that the file's name gives, or else "MNI" or "Talairach" from its header."""
    if grid.template or not grid.is_oriented:
        return grid.template
    corners = np.sort(apply_affine(grid.mm_affine, [(0, 0, 0), np.subtract(grid.shape, 1)]), axis=0)
    is_usual = any(np.all(np.abs(corners - box) < grid.voxel_mm.max()) for box in _MNI_BOXES)
    return "MNI" if is_usual else _BY_NIFTI_CODE.get(grid.sform_code)


def family_of(template: str) -> str:
    """One name for templates that agree to a few millimetres, and for a subject's own spaces."""
    if _ADULT_MNI.match(template):
        return "MNI"
    return _OWN_FAMILY if template in OWN_SPACES else template


def is_mni(grid: Grid) -> bool:
    return family_of(template_of(grid) or "") == "MNI"


def has_midline_at_zero(grid: Grid) -> bool:
    """Whether the grid is known to lie in a template whose hemispheres meet at x = 0."""
    return family_of(template_of(grid) or "").startswith(("MNI", "Talairach"))


def check_template(name: str, layout: Grid, known: str | None, grid: Grid) -> list[Notice]:
    """Refuse the atlas or mask `name`, on `layout`, if it is for another space than `grid` is.

    `known` is its template, if more than its file tells that. Headers give every template the code
    of MNI, so on the data's own grid they count only if they set it apart from a subject's data.
    """
    is_own = layout.template in OWN_SPACES or grid.template in OWN_SPACES
    if is_own and layout.subject and grid.subject and layout.subject != grid.subject:
        raise InputError(
            f"{name} is of sub-{layout.subject}, and the data are of sub-{grid.subject}. Subjects' "
            "own spaces do not line up, so give each subject their own file. In a study, give just "
            "the end of its name, such as desc-aseg_dseg."
        )
    named, is_same_grid = layout.template or known, layout.matches(grid)
    template, of_data = named or template_of(layout), template_of(grid)
    if (
        of_data is None
        and not is_same_grid
        and (grid.sform_code or grid.qform_code) == _SCANNER_CODE
    ):
        of_data = "scanner"
    if template is None or of_data is None:
        return []
    families = {family_of(template), family_of(of_data)}
    is_set_apart = _OWN_FAMILY in families and layout.sform_code == MNI_CODE != grid.sform_code
    is_named_apart = named and (grid.template or _OWN_FAMILY in families)
    if is_same_grid and not (is_named_apart or is_set_apart):
        return []
    if len(families) > 1:
        raise InputError(
            f"{name} is in the space {template}, and the data are in {of_data}, so its regions "
            "would lie in the wrong places. Give one for the data's space, or transform it. If the "
            "two are in one space, say so in both files' names, as in space-MNI152NLin6Asym."
        )
    if template == of_data or "MNI" in (template, of_data) or families != {"MNI"}:
        return []
    text = f"{name} is for {template}, which differs from the data's {of_data} by a few mm."
    return [Notice("other_mni_template", text)]
