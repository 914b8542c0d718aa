"""Where patterns are analysed. `regions`, `atlas` and `mask` mean the same in every analysis.

Only the voxels of `mask` are used. Each of `regions` is analysed by itself. `atlas` has the region
that `mask` may name, and without `regions` its own are analysed.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmfmri.decoding.spheres import check_radius
from glmfmri.engine.step import Flag
from glmfmri.errors import InputError, OptionError
from glmfmri.io.meshes import distortion_notices
from glmfmri.io.regions import Regions, mask_columns, resolve_mask
from glmfmri.io.regions.sources import as_mask
from glmfmri.io.space import Space
from glmfmri.notices import Notice

MASK_FLAG = Flag(
    str,
    "Use only an image's voxels, a region by its name, or a sphere given as X,Y,Z,RADIUS in mm. "
    "By default, all that hold values.",
)
REGIONS_WANTED = (
    "the regions: an atlas, a mask or a sphere, as `regions` or by --atlas, --region-mask or "
    "--sphere. The option `mask` only limits their voxels."
)
_ONLY = " To analyse some of its regions, give regions=gf.Regions(atlas=ATLAS, only=[NAME, ...])."


def named_places(regions: Any, atlas: Any, mask: Any) -> tuple[Regions, Any]:
    """The regions to analyse, which may be none, and the mask as `resolve_mask` gives it."""
    if regions is None:
        regions = atlas
    else:
        mask = mask_in_atlas(mask, atlas, _ONLY)
    chosen = Regions.of(regions)
    if regions is not None and not chosen:
        raise OptionError("The regions are empty. Give an atlas, masks or spheres, or omit them.")
    return chosen, resolve_mask(mask, chosen)


def mask_in_atlas(mask: Any, atlas: Any, hint: str = "") -> Any:
    """The region of `atlas` that `mask` names. Without an atlas, the mask is returned as it is.

    The `hint` ends the error for an atlas that would be idle.
    """
    if atlas is None:
        return mask
    if not isinstance(as_mask(mask), str):
        raise OptionError(f"Here atlas serves only to name the mask. Leave it out.{hint}")
    return resolve_mask(mask, Regions.of(atlas))


def part_of(space: Space, kept: np.ndarray) -> Space:
    """The space of just the columns that `kept` marks."""
    mask = space.mask.copy()
    mask[space.mask] = kept
    return replace(space, mask=mask)


@dataclass(frozen=True, eq=False)
class Places:
    """A mask and regions, as columns of the patterns' space."""

    space: Space
    inside: np.ndarray
    """(columns,): True in the mask, or everywhere if there is none."""
    regions: dict[Any, np.ndarray]
    """Each region's columns, whether they are in the mask or not. It is empty without regions."""
    notices: tuple[str, ...]

    @classmethod
    def of(
        cls,
        space: Space,
        regions: Regions,
        mask: Any,
        radius: float | None = None,
        in_study: bool = False,
    ) -> "Places":
        """Place what `named_places` gave, and check the `radius` in mm of any searchlight.

        A study's regions may be defined by function, or lie in the other hemisphere.
        """
        inside, members, notices = np.ones(space.n_columns, bool), {}, list[str]()
        if radius:
            check_radius(space, radius)
            notices += distortion_notices(space.meshes)
        if mask is not None:
            inside, of_mask = mask_columns(mask, space)
            notices += of_mask
        if not inside.any():
            raise InputError("The mask holds none of the patterns' voxels. Check its space.")
        if in_study and regions.functional:
            text = "Functional regions differ from run to run, so they get no distances."
            notices.append(Notice("functional_regions_left_out", text))
            regions = regions.fixed
        if regions:
            placed = regions.on(space, may_be_elsewhere=in_study)
            members = dict(placed)
            notices += placed.notices
        return cls(space, inside, members, tuple(notices))

    @property
    def in_mask(self) -> dict[str, np.ndarray]:
        """Each region's columns in the mask. Without regions, the whole mask is called "all"."""
        regions = self.regions or {"all": np.arange(len(self.inside))}
        return {str(name): columns[self.inside[columns]] for name, columns in regions.items()}
