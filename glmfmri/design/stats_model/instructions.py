"""The transformations of BIDS Stats Models that are supported, and the arguments of each."""

import re
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, model_validator
from pydantic.alias_generators import to_pascal

from glmfmri.design.queries import parse_query
from glmfmri.errors import DesignError, listing, suggestion

T = TypeVar("T")
Several = Annotated[
    tuple[T, ...], BeforeValidator(lambda given: given if isinstance(given, list) else [given])
]
"""A list, or its only item."""

NAMES = (
    *("And", "Assign", "Convolve", "Copy", "Delete", "Demean", "DropNA", "Factor", "Filter"),
    *("Lag", "Not", "Or", "Orthogonalize", "Product", "Rename", "Replace", "Scale", "Select"),
    *("Split", "Sum", "Threshold", "ToDense"),
)
REDUCING = ("And", "Or", "Product", "Sum")
"""These make one variable of all their inputs. The others take each input in turn."""
LOGICAL = ("And", "Or", "Not")
CHOOSING = ("Delete", "Select")
NEEDING_TIMES = ("Assign", "Convolve", "ToDense")
_OUTPUTS = ("output", "output_prefix", "output_suffix")
_REQUIRED = dict.fromkeys(REDUCING, "output") | {"Filter": "query", "Replace": "replace"}
_REQUIRED |= {"Assign": "target", "Orthogonalize": "other", "Split": "by"}


def _standard_name(name: object) -> str:
    return next((known for known in NAMES if known.lower() == str(name).lower()), str(name))


Attribute = Annotated[
    Literal["value", "onset", "duration"],
    BeforeValidator(lambda given: "value" if given == "amplitude" else given),
]


class Part(BaseModel):
    """A JSON object of a stats model. Keys may be in any letter case; unknown ones are refused."""

    model_config = ConfigDict(
        frozen=True,
        alias_generator=to_pascal,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    description: str | None = Field(None, exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        """Match keys whatever their case and underscores, refuse unknown ones, and drop nulls."""
        if not isinstance(given, dict):
            raise ValueError("give an object, in curly brackets")
        known = {str(field.alias).lower(): str(field.alias) for field in cls.model_fields.values()}
        by_alias = {}
        for key, value in given.items():
            if (alias := known.get(key.replace("_", "").strip().lower())) is None:
                raise ValueError(f"{key!r} is not known here. {suggestion(key, known.values())}")
            if alias in by_alias:
                raise ValueError(f"{alias} is given twice")
            by_alias[alias] = value
        return {key: value for key, value in by_alias.items() if value is not None}


class Instruction(Part):
    """One transformation. An argument that only some of them take is annotated with their names."""

    name: Annotated[str, BeforeValidator(_standard_name)]
    input: Annotated[Several[str], Field(min_length=1)]
    output: Several[str] = ()
    output_prefix: str = ""
    output_suffix: str = ""
    groupby: Annotated[Several[str], "Demean", "Lag", "Orthogonalize", "Scale", "Threshold"] = ()
    model: Annotated[str, "Convolve"] = "spm"
    derivative: Annotated[bool, "Convolve"] = False
    dispersion: Annotated[bool, "Convolve"] = False
    fir_delays: Annotated[Several[int], "Convolve"] = ()
    constraint: Annotated[Literal["none", "drop_one"], "Factor"] = "none"
    ref_level: Annotated[str | None, "Factor"] = None
    sep: Annotated[str, "Factor"] = Field(".", min_length=1)
    query: Annotated[str, "Filter"] = ""
    by: Annotated[Several[str], "Filter", "Split"] = ()
    replace: Annotated[dict[str, float | str | None], "Replace"] = Field(default_factory=dict)
    attribute: Annotated[Literal["value"], "Replace"] = "value"
    demean: Annotated[bool, "Scale"] = True
    rescale: Annotated[bool, "Scale"] = True
    replace_na: Annotated[Literal["before", "after"] | None, "Scale"] = None
    weights: Annotated[Several[float], "Sum"] = ()
    threshold: Annotated[float, "Threshold"] = 0.0
    binarize: Annotated[bool, "Threshold"] = False
    above: Annotated[bool, "Threshold"] = True
    signed: Annotated[bool, "Threshold"] = True
    target: Annotated[Several[str], "Assign"] = ()
    input_attr: Annotated[Attribute, "Assign"] = "value"
    target_attr: Annotated[Attribute, "Assign"] = "value"
    other: Annotated[Several[str], "Orthogonalize"] = ()
    shift: Annotated[float, "Lag"] = Field(1.0, ge=-1e6, le=1e6)
    order: Annotated[int, "Lag"] = Field(3, ge=0, le=5)
    mode: Annotated[Literal["nearest", "reflect", "constant"], "Lag"] = "nearest"
    constant: Annotated[float, "Lag"] = 0.0
    difference: Annotated[bool, "Lag"] = False
    sampling_rate: Annotated[PositiveFloat | Literal["TR"] | None, "ToDense"] = None

    @model_validator(mode="before")
    @classmethod
    def _is_supported(cls, given: Any) -> Any:
        """Refuse an unknown transformation as a whole. This runs before its keys are looked at."""
        for key, name in given.items() if isinstance(given, dict) else ():
            if key.strip().lower() == "name" and _standard_name(name) not in NAMES:
                raise ValueError(
                    f"the transformation {name!r} is not supported. Use {listing(NAMES, 30)}, or "
                    "add the variable to your tables"
                )
        return given

    @model_validator(mode="after")
    def _has_its_own_arguments(self) -> Self:
        own = (k for k, field in Instruction.model_fields.items() if self.name in field.metadata)
        allowed = {"name", "input", "description", *own}
        if self.name not in ("Factor", "Split", *CHOOSING):
            allowed.update(_OUTPUTS)
        if others := self.model_fields_set - allowed:
            raise ValueError(f"{self.name} does not take {listing(map(to_pascal, sorted(others)))}")
        if (needed := _REQUIRED.get(self.name)) and not getattr(self, needed):
            raise ValueError(f"{self.name} needs {to_pascal(needed)}")
        if self.name in ("Copy", "Rename") and not any(getattr(self, key) for key in _OUTPUTS):
            raise ValueError(f"{self.name} needs Output, OutputPrefix or OutputSuffix")
        if self.constant and self.mode != "constant":
            raise ValueError("Constant needs the Mode constant")
        if self.name in REDUCING and len(self.output) > 1:
            raise ValueError(f"{self.name} makes one variable, so give one Output")
        if (self.constraint == "drop_one") != (self.ref_level is not None):
            # The first level, which is pybids's default, is not the same in every run.
            raise ValueError("give the Constraint drop_one and its RefLevel together")
        if self.query:
            parse_query(self.query)
        return self

    @property
    def hrf(self) -> str:
        """The response, as the option `hrf` spells it. `afni` is that package's default, GAM."""
        model = re.sub(r"^\s*afni\s*(?=\+|$)", "afni-gam", self.model, flags=re.IGNORECASE)
        extras = [name for name in ("derivative", "dispersion") if getattr(self, name)]
        return "+".join([model, *extras])

    def outputs_of(self, names: list[str]) -> list[str]:
        """The name that each of these variables has afterwards."""
        if self.output and not len(set(self.output)) == len(self.output) == len(names):
            raise DesignError(
                f"{self.name} has the inputs {listing(names)} and the outputs "
                f"{listing(self.output)}. Give each input an Output of its own."
            )
        return [self.output_prefix + name + self.output_suffix for name in self.output or names]


class ModelHrf(Instruction):
    """A node's HRF, as a last Convolve. It applies to X, so a name there brings all its curves."""
