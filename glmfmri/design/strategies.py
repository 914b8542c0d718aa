"""Confound strategies: which columns of an fMRIPrep table to use, and which volumes to censor."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from glmfmri.errors import OptionError
from glmfmri.options import Choice, Names, Options, Several

MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
DISPLACEMENT = "framewise_displacement"


class Strategy(Options):
    """Confounds by kind, from a table with fMRIPrep's column names.

    >>> Strategy(motion=24, censor_fd=0.5).censor_fd
    0.5
    """

    when_omitted: ClassVar[dict[str, str]] = {
        "motion": "By default 6 of fMRIPrep's table, unless confound_columns alone chooses.",
        "tissue": "By default none of fMRIPrep's table. Other tables are used whole.",
        "compcor": "By default none of fMRIPrep's table. Other tables are used whole.",
        "censor_non_steady": "By default, unless confound_columns alone chooses.",
    }

    motion: Choice[Literal[0, 6, 12, 24]] = 6
    """Motion parameters: 6, 12 with their differences, 24 with the squares of both, or 0."""
    tissue: Several[Literal["csf", "white_matter", "global_signal"]] = ()
    """Mean signals: any of csf, white_matter and global_signal."""
    compcor: Annotated[int, Field(ge=0)] = 0
    """Use up to this many CompCor components, with the cosines that they were computed after."""
    compcor_mask: Literal["combined", "separate", "temporal"] = "combined"
    """CompCor from CSF and white matter combined, from each of them, or temporal CompCor."""
    censor_fd: Annotated[float | None, Field(gt=0)] = None
    """Censor volumes whose framewise displacement is above this, in mm."""
    censor_dvars: Annotated[float | None, Field(gt=0)] = None
    """Censor volumes whose standardised DVARS is above this."""
    censor_before: Annotated[int, Field(ge=0, le=100)] = 0
    """Also censor this many volumes before each that censor_fd or censor_dvars takes."""
    censor_after: Annotated[int, Field(ge=0, le=100)] = 0
    """Also censor this many volumes after each that censor_fd or censor_dvars takes."""
    censor_non_steady: bool = True
    """Censor the volumes that are marked as not yet in the steady state."""
    extra_tables: Names = ()
    """Further confounds of each run, by how their file names end, as in desc-physio_timeseries.tsv.
    They lie beside the BOLD file, or in another dataset, as in tedana/desc-noise_timeseries.tsv."""

    def check(self) -> None:
        """Refuse options that would do nothing. Flags and a file may each give a part of them."""
        if (self.censor_before or self.censor_after) and not (self.censor_fd or self.censor_dvars):
            raise OptionError("censor_before and censor_after need censor_fd or censor_dvars.")
        if self.compcor_mask != "combined" and not self.compcor:
            raise OptionError("compcor_mask needs compcor, the number of components.")

    def check_drift(self, drift: str | None) -> None:
        """Refuse a model of drift that does not go with these confounds."""
        if self.compcor and drift == "polynomial":
            raise OptionError(
                "CompCor components need the cosines that they were computed after, which "
                "polynomial drift would replace. Remove drift or compcor."
            )

    @property
    def needs_table(self) -> bool:
        """Whether any option reads columns of a confounds table."""
        return any((self.motion, self.tissue, self.compcor, self.censor_fd, self.censor_dvars))
