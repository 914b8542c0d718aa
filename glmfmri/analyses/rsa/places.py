"""The regions and spheres of a similarity analysis."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from glmfmri.analyses.rsa.options import RsaOptions
from glmfmri.decoding.spheres import check_radius
from glmfmri.errors import InputError
from glmfmri.io.meshes import distortion_notices
from glmfmri.io.regions import Regions, mask_columns
from glmfmri.io.space import Space
from glmfmri.notices import Notice


@dataclass(frozen=True, eq=False)
class Places:
    """Where in a space the distances are measured."""

    space: Space
    regions: dict[str, np.ndarray]
    needed: np.ndarray
    """The columns that any region or sphere has, in rising order."""
    notices: tuple[str, ...]

    @classmethod
    def of(
        cls, space: Space, regions: Regions, mask: Any, options: RsaOptions, in_study: bool = False
    ) -> "Places":
        inside, notices = np.ones(space.n_columns, bool), list[str]()
        if mask is not None:
            inside, of_mask = mask_columns(mask, space)
            notices += of_mask
        if not inside.any():
            raise InputError(
                "The mask holds none of the patterns' voxels. Give one in their space."
            )
        members = {"all": np.flatnonzero(inside)}
        if in_study and regions.functional:
            text = "Functional regions differ from run to run, so they get no distances."
            notices.append(Notice("functional_regions_left_out", text))
            regions = regions.model_copy(update={"functional": {}})
        if regions:
            # A hemisphere that has none of a study's regions is analysed whole.
            placed = regions.on(space, may_be_elsewhere=in_study)
            members = {str(name): columns[inside[columns]] for name, columns in placed} or members
            notices += placed.notices
        if options.searchlight:
            space = space.with_meshes(options.mesh)
            check_radius(space, options.searchlight)
            notices += distortion_notices(space.meshes)
        in_regions = np.unique(np.concatenate([*members.values()]))
        needed = np.flatnonzero(inside) if options.searchlight else in_regions
        return cls(space, members, needed, tuple(notices))
