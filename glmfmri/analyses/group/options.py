"""The one description of a group analysis, for keyword arguments, flags and model files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from glmfmri.inference.options import InferenceOptions
from glmfmri.options import Options


class GroupModel(Options):
    """How subjects' maps are modelled."""

    formula: str = "1"
    """Columns of the table, as in 'group + age' or 'group * session'. 1 is the mean alone."""

    method: Literal["ols", "mixed"] = "ols"
    """ols tests the subjects' effects. mixed also weights each by its first-level variance."""

    equal_variances: bool = False
    """Assume one variance for all groups, as Student's t does. By default each has its own."""

    min_coverage: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The share of subjects, in each group compared, who must have data for a voxel's test."""

    blocks: str | None = None
    """A column of the table, such as site. Subjects are permuted only within its levels."""

    in_order: bool = False
    """Vouch that the table's rows are in the order of the maps, where no label joins them."""

    zeros: Literal["auto", "missing", "data"] = "auto"
    """What an exact 0 in a map means. auto takes it for outside the brain, except in glmfmri's
    own maps and in maps of few values around 0, such as accuracy minus chance."""

    chance: float | None = None
    """Subtracted from every map, for accuracy maps from other tools."""


class GroupOptions(InferenceOptions, GroupModel):
    """A group model, the contrasts to write and how to threshold them."""

    table: Path | None = None
    """Table with a row per subject or per map. In a BIDS study, participants.tsv by default."""

    contrasts: tuple[str, ...] = ()
    """Each NAME=EXPRESSION, as in 'patient - control'. By default the mean and every term."""

    @field_validator("contrasts", mode="before")
    @classmethod
    def _as_texts(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            return tuple(
                f"{name}={'; '.join(map(str, rows)) if isinstance(rows, list | tuple) else rows}"
                for name, rows in given.items()
            )
        return (given,) if isinstance(given, str) else given or ()
