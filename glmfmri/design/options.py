"""Every option that shapes a design matrix.

Help texts need these options, and must not wait for numpy, pandas or scipy. So the validators
import what they need only when an option is given.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    field_serializer,
    field_validator,
    model_validator,
)

from glmfmri.design.definitions import Definition, as_definitions
from glmfmri.design.response_model import Response
from glmfmri.design.strategies import Strategy
from glmfmri.errors import OptionError, suggestion
from glmfmri.options import Names, Options, Several, as_names

DEFAULT_HIGH_PASS = 128.0

if TYPE_CHECKING:
    Hrf = str | Response
    Definitions = tuple[Definition, ...]
else:
    Hrf = str  # flags and model files can only give text; the validator lets Python give more
    Definitions = tuple[str, ...]


def _as_pairs(given: Any) -> tuple[str, ...]:
    if isinstance(given, Mapping):
        given = [f"{name}={code}" for name in given for code in as_names(given[name])]
    pairs = as_names(given)
    if not all(all(map(str.strip, pair.partition("="))) for pair in pairs):
        raise ValueError("give a column and its code, as in rt=0")
    return pairs


MissingCodes = Annotated[tuple[str, ...], BeforeValidator(_as_pairs)]
"""The type of an option that declares codes for missing values, each as COLUMN=CODE."""


class DesignOptions(Options):
    """How events and confounds become a design matrix. Times are in seconds.

    The options of `Strategy`, such as `motion` and `censor_fd`, can be given as keywords too.

    >>> DesignOptions(hrf="spm+derivative", high_pass=100).drift
    'cosine'
    """

    companions = (Strategy,)
    other_forms: ClassVar[dict[str, Any]] = {
        "hrf": Response,
        "conditions": Mapping[str, Any] | int | Iterable[int] | None,
        "define": Mapping[str, Any] | None,
        "missing_values": Mapping[str, Any] | None,
        **dict.fromkeys(("modulators", "confound_columns", "ignore_columns")),
    }

    _strategy: Strategy | None = PrivateAttr(None)
    _notes_amplitudes: bool = PrivateAttr(True)

    hrf: Hrf = "spm"
    """Response model: spm, glover, fsl, afni-gam, afni-block or gamma(SHAPE, SCALE), each with
    optional +derivative and +dispersion; or fir(LENGTH, STEP) or gaussian(LENGTH, STEP); or
    auto, which learns the subject's latency and shape, and each voxel's latency."""

    high_pass: Annotated[float | None, Field(ge=0)] = DEFAULT_HIGH_PASS
    """Cutoff period of the cosine drift terms, in seconds; 0 for none."""

    drift: Literal["cosine", "polynomial", "none"] = "cosine"
    """The kind of drift terms."""

    polynomial_degree: Annotated[int | None, Field(ge=0, le=100)] = None
    """Degree of polynomial drift. By default 1, plus 1 for every 150 s of the run."""

    condition_column: str | None = None
    """The events column that names the conditions, if it is not trial_type."""

    conditions: Names = ()
    """Model only these conditions (names or patterns); other events join the baseline."""

    define: Definitions = ()
    """Conditions from any events columns, in place of trial_type's: NAME=QUERY for each, as in
    'hit=correct == 1 and rt > 0.2'. In Python, a dict, which `conditions` takes too."""

    event_tables: Several[Path] = ()
    """Further tables of trial-wise values, or patterns such as fits/*.tsv, whose columns join the
    events. A run takes the files that its entities name, and of those its own rows."""

    event_key: Names = ()
    """The columns by which event_tables join the events, such as trial. By default, by row."""

    select_events: str | None = None
    """Use only the rows of the events that meet this query, as in "sub == '{sub}'". A name in
    curly brackets is that label in the BOLD file's name."""

    ignore_columns: Names = ()
    """Events columns to read as if they were not there."""

    missing_values: MissingCodes = ()
    """Codes that stand for a missing value in the events: COLUMN=CODE for each, as in rt=0."""

    duration_column: str | None = None
    """The events column to use as durations, such as response_time."""

    duration: Annotated[float | None, Field(ge=0)] = None
    """One duration for all events, in seconds, in place of the table's; 0 makes impulses."""

    missing_duration: Annotated[float | None, Field(ge=0)] = None
    """The duration of the events that have none, in seconds; 0 makes them impulses."""

    allow_overlap: bool = False
    """Vouch that events of one condition really overlap for long, so that their responses add."""

    stopped_early: bool = False
    """Vouch that scans stopped before their events did. What was acquired is then fitted."""

    amplitude_column: str | None = None
    """The events column that scales each event's response, uncentred, as FSL's third column."""

    modulators: Names = ()
    """Parametric modulators: COLUMN for every condition, or CONDITION:COLUMN for one."""

    response_time: Annotated[str | None, Field(min_length=1)] = None
    """The events column of response times, in seconds, or a sum such as 'rt / 1000'. It adds the
    term response_time, over all conditions, which lasts as long as each response."""

    orthogonalize: bool = False
    """Orthogonalise each modulator against its condition and the modulators before it."""

    onset_shift: float = 0.0
    """Seconds added to every onset; negative moves the events earlier."""

    confound_columns: Names = ()
    """The confounds to use, by name or by pattern such as 'trans_?'. By default, all; but of
    fMRIPrep's table, the six motion parameters."""

    def __init__(self, /, **settings: Any) -> None:
        of_strategy = {
            name: settings.pop(name) for name in Strategy.model_fields if name in settings
        }
        if isinstance(settings.get("conditions"), Mapping) and "define" not in settings:
            settings["define"] = settings.pop("conditions")
        # Here, as pydantic would quote every definition for one fault.
        if settings.get("define") is not None:
            settings["define"] = as_definitions(settings["define"])
        known = [*type(self).model_fields, *Strategy.model_fields]
        if unknown := [name for name in settings if name not in (*known, *self.refusals)]:
            raise OptionError(f"There is no option {unknown[0]!r}. {suggestion(unknown[0], known)}")
        super().__init__(**settings)
        self._strategy = Strategy(**of_strategy) if of_strategy else None

    @property
    def strategy(self) -> Strategy | None:
        """The confound options that were given, if any. Flags and model files keep them apart."""
        return self._strategy

    def without_amplitudes(self) -> Self:
        """The same options, with no column such as `modulation` taken for a modulator unasked."""
        plain = self.model_copy()
        plain._notes_amplitudes = False
        return plain

    @field_validator("define", mode="plain")
    @classmethod
    def _as_definitions(cls, given: Any) -> Any:
        return as_definitions(given or ())

    @field_serializer("define")
    def _definitions_as_tables(self, definitions: Any) -> Any:
        return [
            definition.model_dump(mode="json", exclude_defaults=True) for definition in definitions
        ]

    @field_validator("select_events")
    @classmethod
    def _readable(cls, query: str | None) -> str | None:
        from glmfmri.design.queries import parse_query

        if query is not None:
            parse_query(query)
        return query

    @field_validator("hrf", mode="plain")
    @classmethod
    def _known_response(cls, hrf: Any) -> Any:
        from glmfmri.design.responses import get_response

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

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        if self.duration is not None and self.duration_column is not None:
            raise ValueError("Give duration or duration_column, not both.")
        if self.duration is not None and self.missing_duration is not None:
            raise ValueError("Give duration or missing_duration, not both.")
        if self.define and self.condition_column is not None:
            raise ValueError("Define conditions or give condition_column, not both.")
        if not self.event_tables:
            self.refuse_idle("event_key", remedy="Give event_tables too")
        if self.polynomial_degree is not None and self.drift != "polynomial":
            raise ValueError("polynomial_degree needs drift = 'polynomial'.")
        if self.drift != "cosine" and self.high_pass not in (None, 0, DEFAULT_HIGH_PASS):
            raise ValueError(f"high_pass sets cosine drift, but drift is {self.drift!r}.")
        return self
