"""The options of an encoding model, and the model options that it cannot honour."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from glmfmri.design import get_response
from glmfmri.errors import OptionError
from glmfmri.options import NamedTexts, Names, Options, Several, changed
from glmfmri.runs.event_tables import matched_files
from glmfmri.runs.model import Model

NOT_FOR_ENCODING = (
    "modulators",
    "orthogonalize",
    "amplitude_column",
    "response_time",
    "ridge",
    "noise",
)
FOR_EVENTS = (
    *("condition_column", "conditions", "define", "select_events", "ignore_columns"),
    *("missing_values", "duration_column", "duration", "missing_duration", "allow_overlap"),
    *("stopped_early", "onset_shift", "event_tables", "event_key"),
)


def _groups_of_texts(texts: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Read groups as the command gives them: NAME=PATTERN,PATTERN."""
    groups: dict[str, tuple[str, ...]] = {}
    for text in texts:
        name, _, patterns = text.partition("=")
        if not (name and patterns):
            raise ValueError("give each group's name with its features, as in 'words=w2v_*'")
        groups[name] = (*groups.get(name, ()), *patterns.split(","))
    return groups


class EncodingOptions(Options):
    """Which features predict the voxels, and how they are penalised.

    >>> EncodingOptions(delays=[2, 4, 6]).delays
    (2.0, 4.0, 6.0)
    """

    columns: Names = ()
    """The features, by name or pattern: columns of the features tables or, if there are none, of
    the events. A column of words gives a feature for each word."""

    per: Literal["volume", "event"] | None = None
    """What a row of a features table describes. By default a volume."""

    delays: Several[Annotated[float, Field(ge=-600, le=600)]] = ()
    """Use copies of the features, this many seconds later, in place of convolving them. Each is a
    multiple of the TR; 0 takes the features as they are."""

    groups: NamedTexts = Field(default_factory=dict)
    """For each group with a penalty of its own, its features' names or patterns."""

    partition: bool = False
    """Also split R² into what only each group predicts, and what the groups share. The model is
    fitted again without each group."""

    candidates: Annotated[int, Field(ge=3, le=1000)] = 12
    """How many balances between the groups are tried. Each takes as long as a plain fit."""

    alpha: Annotated[float, Field(gt=0)] | None = None
    """One penalty for all voxels. By default each voxel's is chosen within the training runs."""

    folds: Annotated[int, Field(ge=2, le=100)] = 5
    """At most this many folds. With more runs, neighbouring ones are held out together."""

    standardize: bool = True
    """Give all features the same variance, so that their units do not decide their penalty."""

    weights: bool = True
    """Also estimate a map for each feature. They take 4 bytes for each feature and voxel."""

    @field_validator("delays")
    @classmethod
    def _each_once(cls, delays: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(dict.fromkeys(delays))

    @field_validator("groups", mode="before")
    @classmethod
    def _from_flag(cls, groups: Any) -> Any:
        return _groups_of_texts(map(str, groups)) if isinstance(groups, list) else groups

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        if self.alpha and self.groups:
            raise ValueError("alpha is one penalty for all features. Give it or groups, not both.")
        if changed(self, ["candidates"]) and not self.groups:
            raise ValueError("candidates are balances between groups. Give groups, or omit it.")
        if self.partition and len(self.groups) < 2:
            raise ValueError("partition compares groups of features. Give two or more as groups.")
        return self


class EncodingTable(EncodingOptions):
    """The table [encoding]. The study's model gives the drift, but for what is set here."""

    features: Several[Path] = ()
    """Features tables, or patterns such as features/*.tsv. A run gets the one whose name has its
    entities, as in task-movie_run-1_features.tsv."""

    smooth: Annotated[float | None, Field(ge=0)] = None
    """Smoothing in mm. None by default, whatever the contrast maps use."""

    hrf: str | None = None
    """The response that features are convolved with, if it is not that of the model."""

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that `features` names or matches. A pattern that matches none stays."""
        return tuple(matched_files([path.absolute() for path in self.features]))

    def model_from(self, model: Model) -> Model:
        unused = {*NOT_FOR_ENCODING, *(["hrf"] if self.delays else [])}
        options = {name: value for name, value in model.given().items() if name not in unused}
        options |= {"smooth": self.smooth} | ({"hrf": self.hrf} if self.hrf else {})
        for_encoding = Model(**options)
        check_encoding_model(for_encoding, self)
        return for_encoding


def check_encoding_model(model: Model, options: EncodingOptions) -> None:
    """Refuse what an encoding model would otherwise have to ignore."""
    for name in changed(model, NOT_FOR_ENCODING):
        raise OptionError(f"The option {name} does not apply to an encoding model. Leave it out.")
    if options.delays and changed(model, ("hrf",)):
        raise OptionError("Features are convolved or delayed. Give hrf or delays, not both.")
    if get_response(model.hrf).is_learnt:
        raise OptionError(
            "An encoding model cannot learn the response. Give it delays, or an hrf such as 'spm' "
            "or 'spm+derivative'."
        )
