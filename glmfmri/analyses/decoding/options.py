"""Decoding's tables in a model file, and the options of its group test."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from glmfmri.decoding.options import DecodingOptions
from glmfmri.options import Options


class _InStudy(DecodingOptions):
    mask: Path | None = None
    """Decode from these voxels. By default, from the whole brain mask."""
    atlas: Path | None = None
    """A label image. Each region is decoded too."""


class DecodingTable(_InStudy):
    """The table [decoding]: decoding within each subject's trial estimates."""

    @model_validator(mode="before")
    @classmethod
    def _within_subjects(cls, given: Any) -> Any:
        if any(given.get(name) for name in ("subjects", "covariates", "folds")):
            raise ValueError(
                "This table decodes within each subject. To hold out whole subjects, put the "
                "options under [between_subjects]."
            )
        return given


class BetweenTable(_InStudy):
    """The table [between_subjects]: decoding of all subjects' trial estimates together.

    The target and the covariates may be columns of participants.tsv.
    """

    subjects: Literal["participant_id"] = "participant_id"
    """Subjects are always told apart by their labels."""


class GroupDecodingOptions(Options):
    """A group test of decoding scores."""

    draws: Annotated[int, Field(ge=19, le=1_000_000)] = 9999
    """How often one of each subject's own permutations is drawn, to make the group's null."""

    alpha: Annotated[float, Field(gt=0, le=0.5)] = 0.05
    """The family-wise error rate of the lower bounds on prevalence."""

    seed: Annotated[int, Field(ge=0)] = 0
    """Seed of the draws."""
