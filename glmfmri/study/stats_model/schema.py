"""The parts of a BIDS Stats Models file, as far as they are supported."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from glmfmri.design.cells import label
from glmfmri.design.group.formula import parse_formula
from glmfmri.design.stats_model.instructions import Instruction, Part, Several
from glmfmri.design.stats_model.variables import INTERCEPT

_NUMBER = r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*"


def _weight(given: Any) -> Any:
    if isinstance(given, str) and (fraction := re.fullmatch(f"{_NUMBER}/{_NUMBER}", given)):
        return float(fraction[1]) / float(fraction[2]) if float(fraction[2]) else given
    return given


def _spelt_as(*choices: str) -> BeforeValidator:
    known = {choice.lower(): choice for choice in choices}
    return BeforeValidator(lambda given: known.get(str(given).strip().lower(), given))


ENTITIES = {"subject": "sub", "session": "ses", "task": "task", "acquisition": "acq"}
ENTITIES |= {"ceagent": "ce", "direction": "dir", "run": "run"}

Name = Annotated[str, Field(min_length=1), AfterValidator(label)]
"""Without spaces around it, and 1 for 1.0, as in the tables."""
Key = Annotated[Name, _spelt_as(*ENTITIES, "contrast")]
Column = Annotated[Name, AfterValidator(lambda name: INTERCEPT if name == "1" else name)]
Test = Annotated[Literal["t", "F", "pass"], _spelt_as("t", "F", "pass")]
Level = Literal["Run", "Session", "Subject", "Dataset"]
Row = tuple[Annotated[float, BeforeValidator(_weight)], ...]


class NodeContrast(Part):
    name: Column
    condition_list: Annotated[Several[Column], Field(min_length=1)]
    weights: tuple[Row, ...]
    test: Test

    @field_validator("weights", mode="before")
    @classmethod
    def _as_rows(cls, given: Any) -> Any:
        rows = given if isinstance(given, list) else [given]
        return rows if rows and isinstance(rows[0], list) else [rows]

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if len(set(self.condition_list)) < len(self.condition_list):
            raise ValueError("ConditionList names a variable twice")
        if any(len(row) != len(self.condition_list) or not any(row) for row in self.weights):
            raise ValueError("each row of Weights needs a weight for each condition, not all 0")
        if self.test != "F" and len(self.weights) > 1:
            raise ValueError("several rows of Weights need the Test F, or a contrast each")
        return self

    @property
    def spec(self) -> Any:
        """The weights by name, in the form that `parse_contrast` takes."""
        rows = [dict(zip(self.condition_list, row, strict=True)) for row in self.weights]
        return rows if self.test == "F" else rows[0]


class DummyContrasts(Part):
    contrasts: Several[Column] | None = None
    test: Test


class Hrf(Part):
    variables: Annotated[Several[Name], Field(min_length=1)]
    model: Name
    parameters: dict[str, Any] = Field(default_factory=dict)


class ModelOptions(Part):
    high_pass_filter_cutoff_hz: Annotated[float, Field(ge=0, lt=1)] | None = None
    low_pass_filter_cutoff_hz: float | None = None
    replace_variables: dict[str, Any] | None = None
    mask: dict[str, Several[str]] | None = None
    aggregate: str = "none"


class NodeModel(Part):
    type: Annotated[Literal["glm", "meta"], _spelt_as("glm", "meta")] | None = None
    x: Annotated[Several[Column], Field(min_length=1)]
    formula: str | None = None
    hrf: Hrf | None = Field(None, alias="HRF")
    options: ModelOptions | None = None
    software: dict[str, dict[str, Any]] = Field(default_factory=dict)

    @field_validator("formula")
    @classmethod
    def _readable(cls, text: str) -> str:
        parse_formula(text)
        return text

    @property
    def text(self) -> str:
        return self.formula or " + ".join("1" if name == INTERCEPT else name for name in self.x)


class Transformations(Part):
    transformer: Literal["pybids-transforms-v1"]
    instructions: tuple[Instruction, ...]


class Node(Part):
    level: Annotated[Level, _spelt_as(*get_args(Level))]
    name: Name
    group_by: Several[Key]
    transformations: Transformations | None = None
    model: NodeModel
    contrasts: tuple[NodeContrast, ...] = ()
    dummy_contrasts: DummyContrasts | None = None

    @property
    def instructions(self) -> tuple[Instruction, ...]:
        return self.transformations.instructions if self.transformations else ()

    @property
    def is_within_subject(self) -> bool:
        return self.level != "Dataset" or "subject" in self.group_by

    def all_contrasts(self, columns: Any = ()) -> dict[str, NodeContrast]:
        """Dummy contrasts, of `columns` if none is listed, and then those that may replace them."""
        by_name = {}
        if dummies := self.dummy_contrasts:
            for name in columns if dummies.contrasts is None else dummies.contrasts:
                by_name[name] = NodeContrast.model_construct(
                    name=name, condition_list=(name,), weights=((1.0,),), test=dummies.test
                )
        return by_name | {contrast.name: contrast for contrast in self.contrasts}


class Edge(Part):
    source: Name
    destination: Name
    filter: dict[Key, Several[Name]] = Field(default_factory=dict)


class StatsModel(Part):
    name: str
    version: Annotated[str, Field(alias="BIDSModelVersion", pattern=r"^1(\.|$)")]
    input: dict[Key, Several[Name]] = Field(default_factory=dict)
    nodes: Annotated[tuple[Node, ...], Field(min_length=1, max_length=200)]
    edges: tuple[Edge, ...] = ()
