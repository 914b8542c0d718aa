"""The transformations of BIDS Stats Models that are supported, and the arguments of each."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_pascal

from glmfmri.design.queries import parse_query
from glmfmri.errors import listing, suggestion

T = TypeVar("T")
Several = Annotated[
    tuple[T, ...], BeforeValidator(lambda given: given if isinstance(given, list) else [given])
]
"""A list, or its only item."""

ARGUMENTS = {
    "And": (),
    "Convolve": ("model", "derivative", "dispersion", "fir_delays"),
    "Copy": (),
    "Demean": (),
    "Factor": ("constraint", "ref_level", "sep"),
    "Filter": ("query", "by"),
    "Not": (),
    "Or": (),
    "Product": (),
    "Rename": (),
    "Replace": ("replace", "attribute"),
    "Scale": ("demean", "rescale", "replace_na"),
    "Sum": ("weights",),
    "Threshold": ("threshold", "binarize", "above", "signed"),
}
REDUCING = ("And", "Or", "Product", "Sum")
"""These make one variable of all their inputs. The others take each input in turn."""
LOGICAL = ("And", "Or", "Not")
_REQUIRED = dict.fromkeys([*REDUCING, "Copy", "Rename"], "output")
_REQUIRED |= {"Filter": "query", "Replace": "replace"}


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
        if not isinstance(given, dict):
            raise ValueError("give an object, in curly brackets")
        cls.check_kind(given)
        known = {str(field.alias).lower(): str(field.alias) for field in cls.model_fields.values()}
        found = {}
        for key, value in given.items():
            if (alias := known.get(key.replace("_", "").strip().lower())) is None:
                raise ValueError(f"{key!r} is not known here. {suggestion(key, known.values())}")
            if alias in found:
                raise ValueError(f"{alias} is given twice")
            found[alias] = value
        return {key: value for key, value in found.items() if value is not None}

    @classmethod
    def check_kind(cls, given: dict[str, Any]) -> None:
        """Refuse the object as a whole, before any of its keys."""


class Instruction(Part):
    name: Annotated[str, BeforeValidator(lambda name: str(name).capitalize())]
    input: Annotated[Several[str], Field(min_length=1)]
    output: Several[str] = ()

    model: str = "spm"
    derivative: bool = False
    dispersion: bool = False
    fir_delays: Several[int] = ()
    constraint: Literal["none", "drop_one"] = "none"
    ref_level: str | None = None
    sep: Annotated[str, Field(min_length=1)] = "."
    query: str = ""
    by: Several[str] = ()
    replace: dict[str, float | str | None] = Field(default_factory=dict)
    attribute: Literal["value"] = "value"
    demean: bool = True
    rescale: bool = True
    replace_na: Literal["before", "after"] | None = None
    weights: Several[float] = ()
    threshold: float = 0.0
    binarize: bool = False
    above: bool = True
    signed: bool = True

    @classmethod
    def check_kind(cls, given: dict[str, Any]) -> None:
        for key, name in given.items():
            if key.strip().lower() == "name" and str(name).capitalize() not in ARGUMENTS:
                raise ValueError(
                    f"the transformation {name!r} is not supported. Use {listing(ARGUMENTS, 20)}, "
                    "or add the variable to your tables"
                )

    @model_validator(mode="after")
    def _has_its_own_arguments(self) -> Self:
        own = {"name", "input", "description", *ARGUMENTS[self.name]}
        own |= set() if self.name == "Factor" else {"output"}
        if others := self.model_fields_set - own:
            raise ValueError(f"{self.name} does not take {listing(map(to_pascal, sorted(others)))}")
        if (needed := _REQUIRED.get(self.name)) and not getattr(self, needed):
            raise ValueError(f"{self.name} needs {to_pascal(needed)}")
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
        return self.model + "+derivative" * self.derivative + "+dispersion" * self.dispersion
