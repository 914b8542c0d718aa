"""The base of every validated set of options.

One class serves keyword arguments, command-line flags and model files. The docstring under a field
is that option's help text.
"""

from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from glmfmri.errors import OptionError, suggestion


def _one_or_several(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else () if value is None else (value,)


Meshes = Annotated[tuple[Path, ...], BeforeValidator(_one_or_several)]
"""The type of an option that names a mesh's file, or one for each hemisphere."""


class Options(BaseModel):
    """Frozen settings. An unknown name or a bad value raises `OptionError`."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    refusals: ClassVar[dict[str, str]] = {}
    """The messages for names that users may well expect here, but that are not options."""

    def __init__(self, /, **settings: Any) -> None:
        known = type(self).model_fields
        for name in settings:
            if name in self.refusals:
                raise OptionError(self.refusals[name])
            if name not in known:
                raise OptionError(f"There is no option {name!r}. {suggestion(name, known)}")
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise OptionError(explain(error)) from None

    def given(self) -> dict[str, Any]:
        """The options that were set, and not left to their defaults."""
        return {name: value for name, value in self if name in self.model_fields_set}


def explain(error: ValidationError) -> str:
    """One line per option, joining the complaints of the alternatives that a union allows."""
    complaints: dict[str, list[str]] = {}
    for problem in error.errors():
        subject = f"{problem['loc'][0]} = {problem['input']!r}: " if problem["loc"] else ""
        complaints.setdefault(subject, []).append(problem["msg"].removeprefix("Value error, "))
    return "\n".join(subject + "; or ".join(texts) for subject, texts in complaints.items())
