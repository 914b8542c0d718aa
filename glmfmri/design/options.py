"""Every option that shapes a design matrix."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, field_serializer, field_validator, model_validator

from glmfmri.design.responses import Response, get_response
from glmfmri.options import Options

DEFAULT_HIGH_PASS = 128.0

if TYPE_CHECKING:
    Hrf = str | Response
else:
    Hrf = str  # flags and model files can only give text; the validator lets Python give more


class DesignOptions(Options):
    """How events and confounds become a design matrix. Times are in seconds."""

    hrf: Hrf = "spm"
    """Response model: spm, glover, fsl, afni-gam, afni-block or gamma(SHAPE, SCALE), each with
    optional +derivative and +dispersion; or fir(LENGTH, STEP) or gaussian(LENGTH, STEP)."""

    high_pass: Annotated[float | None, Field(ge=0)] = DEFAULT_HIGH_PASS
    """Cutoff period of the cosine drift terms, in seconds; 0 for none."""

    drift: Literal["cosine", "polynomial", "none"] = "cosine"
    """The kind of drift terms."""

    polynomial_degree: Annotated[int | None, Field(ge=0, le=100)] = None
    """Degree of polynomial drift. By default 1, plus 1 for every 150 s of the run."""

    condition_column: str | None = None
    """The events column that names the conditions, if it is not trial_type."""

    conditions: tuple[str, ...] = ()
    """Model only these conditions (names or patterns); other events join the baseline."""

    duration_column: str | None = None
    """The events column to use as durations, such as response_time."""

    duration: Annotated[float | None, Field(ge=0)] = None
    """One duration for all events, in seconds, in place of the table's; 0 makes impulses."""

    amplitude_column: str | None = None
    """The events column that scales each event's response, uncentred, as FSL's third column."""

    modulators: tuple[str, ...] = ()
    """Parametric modulators: COLUMN for every condition, or CONDITION:COLUMN for one."""

    orthogonalize: bool = False
    """Orthogonalise each modulator against its condition and the modulators before it."""

    onset_shift: float = 0.0
    """Seconds added to every onset; negative moves the events earlier."""

    confound_columns: tuple[str, ...] = ()
    """The confounds to use, by name or by pattern such as 'trans_?'. By default, all."""

    @field_validator("hrf", mode="plain")
    @classmethod
    def _known_response(cls, hrf: Any) -> Any:
        response = get_response(hrf)
        return hrf if isinstance(hrf, str) else response

    @field_serializer("hrf")
    def _response_by_name(self, hrf: Any, info: Any) -> Any:
        return hrf.name if isinstance(hrf, Response) and info.mode_is_json() else hrf

    @field_validator("high_pass")
    @classmethod
    def _in_seconds(cls, cutoff: float | None) -> float | None:
        if cutoff and cutoff < 1:
            raise ValueError(
                f"the cutoff is a period in seconds; for {cutoff:g} Hz, give {1 / cutoff:g}"
            )
        return cutoff

    @field_validator("conditions", "modulators", "confound_columns", mode="before")
    @classmethod
    def _as_names(cls, names: Any) -> tuple[str, ...]:
        if names is None:
            return ()
        if isinstance(names, dict):
            raise ValueError("give a name or a list of names")
        several = isinstance(names, Iterable) and not isinstance(names, str)
        return tuple(str(name).strip() for name in (names if several else [names]))

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        if self.duration is not None and self.duration_column is not None:
            raise ValueError("Give duration or duration_column, not both.")
        if self.polynomial_degree is not None and self.drift != "polynomial":
            raise ValueError("polynomial_degree needs drift = 'polynomial'.")
        if self.drift != "cosine" and self.high_pass not in (None, 0, DEFAULT_HIGH_PASS):
            raise ValueError(f"high_pass sets cosine drift, but drift is {self.drift!r}.")
        return self
