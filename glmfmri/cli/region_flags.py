"""The flags that describe regions."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclopts import Parameter

from glmfmri.errors import OptionError

if TYPE_CHECKING:
    from glmfmri.io.regions import Regions


@Parameter(name="*", group="Regions")
@dataclass(frozen=True)
class RegionFlags:
    atlas: list[str] | None = None
    """A label image, or harvard-oxford or allen once fetched; repeat it for each hemisphere."""

    atlas_names: Path | None = None
    """The atlas's names, if they are not beside it: a dseg.tsv, FSL's XML or a colour table."""

    region: list[str] | None = None
    """Use only this region of the atlas, or this parcel of the data, by name, pattern or number;
    repeat it for more."""

    region_mask: list[str] | None = None
    """NAME=FILE, a region from a mask image; repeat it for more."""

    sphere: list[str] | None = None
    """NAME=X,Y,Z,RADIUS in mm; repeat it for more."""

    def regions(self, functional: list[str] | None = None) -> "Regions":
        """Each of `functional` is NAME=PARCEL|CONTRAST, with |BEST if it is not the default."""
        from glmfmri.io.regions import Regions  # the help does without it

        defined: dict[str, Any] = {}
        for text in functional or ():
            name, _, rest = text.partition("=")
            parts = [part.strip() for part in rest.split("|")]
            if name.strip() in ("", *defined) or len(parts) not in (2, 3):
                raise OptionError(
                    f"Cannot read --functional {text!r}. Give each a name of its own, as in "
                    "'ffa=fusiform.nii.gz | face - house | 50'."
                )
            defined[name.strip()] = dict(zip(("parcel", "contrast", "best"), parts, strict=False))
        given: dict[str, Any] = {"atlas": self.atlas, "names": self.atlas_names}
        given |= {"only": self.region, "masks": self.region_mask, "spheres": self.sphere}
        return Regions(**{key: value for key, value in given.items() if value}, functional=defined)
