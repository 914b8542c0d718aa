"""The base of every validated set of options.

One class serves keyword arguments, command-line flags and model files. The docstring under a field
is that option's help text.
"""

import ast
import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from itertools import pairwise
from numbers import Real
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    NamedTuple,
    TypeVar,
    Union,
    get_args,
    get_origin,
)

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from glmfmri.errors import OptionError, suggestion

Function = TypeVar("Function", bound=Callable[..., Any])
Value = TypeVar("Value")


def as_several(given: Any) -> tuple[Any, ...]:
    """The items of a list, an array or the like; or the one item given; or none for None."""
    if isinstance(given, Mapping) or hasattr(given, "columns"):  # a table would give its headers
        raise ValueError("give one, or a list of several")
    if isinstance(given, Iterable) and not isinstance(given, str | bytes):
        return tuple(given) if getattr(given, "ndim", 1) else (given,)
    return () if given is None else (given,)


def as_names(given: Any) -> tuple[str, ...]:
    """One name or several, as text. Numbers can be names, as of conditions 1 and 2."""
    names = as_several(given)
    for name in names:
        if not isinstance(name, str | Real | PathLike) and getattr(name, "ndim", None) != 0:
            raise ValueError("give a name or a list of names")
    return tuple(str(name).strip() for name in names)


def _as_named_texts(given: Any) -> dict[str, tuple[str, ...]]:
    if not isinstance(given, Mapping | None):
        raise ValueError("give each a name, as in { name = ['a', 'b'] }")
    return {str(name): as_names(texts) for name, texts in (given or {}).items()}


def name_equals(joint: str) -> BeforeValidator:
    """Lets a dict stand for the texts NAME=VALUE of flags. `joint` joins a value's parts."""

    def as_texts(given: Any) -> tuple[str, ...]:
        if not isinstance(given, Mapping):
            return as_names(given)
        return tuple(f"{name}={joint.join(as_names(parts))}" for name, parts in given.items())

    return BeforeValidator(as_texts)


def _as_choice(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    return int(given) if given.isdecimal() else given.casefold()


Several = Annotated[tuple[Value, ...], BeforeValidator(as_several)]
"""The type of an option that takes one value or several, as in `Several[Path]`."""

Names = Annotated[tuple[str, ...], BeforeValidator(as_names)]
"""The type of an option that takes one name or pattern, or several."""

NamedTexts = Annotated[dict[str, tuple[str, ...]], BeforeValidator(_as_named_texts)]
"""The type of an option that takes one text or several for each name."""

Choice = Annotated[Value, BeforeValidator(_as_choice)]
"""A `Literal` whose words may be in any case, and whose numbers may be text, as from a flag."""

Meshes = Several[Path]
"""The type of an option that names a mesh's file, or one for each hemisphere."""


def alternatives(hint: Any) -> tuple[Any, ...]:
    """The members of a union, without their constraints."""
    if get_origin(hint) is Annotated:
        return alternatives(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        return tuple(form for member in get_args(hint) for form in alternatives(member))
    return (NoneType if hint is None else hint,)


@cache
def _field_docstrings(module: str) -> dict[str, dict[str, str]]:
    """By class and attribute, the docstrings in a module's outer classes, if it has a source."""
    try:
        tree = ast.parse(inspect.getsource(sys.modules[module]))
    except (OSError, TypeError):
        return {}
    return {node.name: _documented(node) for node in tree.body if isinstance(node, ast.ClassDef)}


def _documented(node: ast.ClassDef) -> dict[str, str]:
    """The docstring under each attribute of a class that has one."""
    texts = {}
    for pair in pairwise(node.body):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                texts[name] = inspect.cleandoc(text)
    return texts


if TYPE_CHECKING:
    _Base = BaseModel
else:

    class _Unlisted(type(BaseModel)):
        def __dir__(cls) -> list[str]:
            """Leave out pydantic's methods, which would fill pages of `help()`."""
            hidden = {*dir(BaseModel), *Options.__class_vars__}
            return [name for name in super().__dir__() if name not in hidden and name[0] != "_"]

    class _Base(BaseModel, metaclass=_Unlisted):
        model_config = ConfigDict(defer_build=True)


class Options(_Base):
    """Frozen settings. An unknown name or a bad value raises `OptionError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    refusals: ClassVar[dict[str, str]] = {}
    """The messages for names that users may well expect here, but that are not options."""

    other_forms: ClassVar[dict[str, Any]] = {}
    """For help and type checkers, what an option's validator takes besides its declared type."""
    aliases: ClassVar[dict[str, str]] = {}
    """The second name of an option's flag, for commands in which no other option has that name."""
    companions: ClassVar[tuple[type["Options"], ...]] = ()
    """The classes whose options this one takes too."""
    when_omitted: ClassVar[dict[str, str]] = {}
    """What happens without an option, where that differs from giving its default. Functions show
    such an option as None, with this sentence, and take None for leaving it out."""

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        """Give each field the docstring under it, unless the class is nested in something.

        pydantic's own search takes ten times as long.
        """
        for name, text in _field_docstrings(cls.__module__).get(cls.__qualname__, {}).items():
            if name in cls.model_fields:
                cls.model_fields[name].description = text

    def __init__(self, /, **settings: Any) -> None:
        known, settings = type(self).model_fields, self._respelt(settings)
        for name, value in settings.items():
            if name in self.refusals:
                raise OptionError(self.refusals[name])
            if name not in known:
                raise OptionError(f"There is no option {name!r}. {suggestion(name, known)}")
            # pydantic would read True as 1, and so smooth=True as 1 mm.
            if value is True and {int, float} & set(alternatives(known[name].annotation)):
                raise OptionError(f"{name} = True: give a number, not True")
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise OptionError(explain(error)) from None

    @classmethod
    def _respelt(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The settings under their options' names, for a class that has other names for some."""
        return dict(settings)

    def refuse_idle(self, *names: str, remedy: str) -> None:
        """In a validator: refuse any of these options that is set, since it would do nothing."""
        for name in changed(self, names):
            raise ValueError(f"{name} would have no effect. {remedy}, or leave {name} out.")

    def given(self) -> dict[str, Any]:
        """The options that were set, and not left to their defaults."""
        return {name: value for name, value in self if name in self.model_fields_set}


def changed(options: Options, names: Iterable[str]) -> list[str]:
    """Those of these options that are not at their defaults."""
    fields = type(options).model_fields
    return [name for name in names if getattr(options, name) != fields[name].default]


class Takes(NamedTuple):
    kinds: tuple[type[Options], ...]
    without: Collection[str] = ()
    """The options of those classes that the function refuses."""
    other_forms: Mapping[str, Any] = {}
    """The forms of options that only this function takes."""
    when_omitted: Mapping[str, str] = {}
    """As `Options.when_omitted`, for this function alone."""


def takes(
    *kinds: type[Options],
    without: Collection[str] = (),
    when_omitted: Mapping[str, str] = {},
    **other_forms: Any,
) -> Callable[[Function], Function]:
    """Say whose options a public function's `**options` are, for its help and its typing file."""

    def mark(function: Function) -> Function:
        vars(function)["takes"] = Takes(kinds, without, other_forms, when_omitted)
        return function

    return mark


def explain(error: ValidationError) -> str:
    """One line per option, joining the complaints of the alternatives that a union allows."""
    complaints: dict[str, list[str]] = {}
    for problem in error.errors():
        subject = f"{problem['loc'][0]} = {problem['input']!r}: " if problem["loc"] else ""
        complaints.setdefault(subject, []).append(problem["msg"].removeprefix("Value error, "))
    return "\n".join(subject + "; or ".join(texts) for subject, texts in complaints.items())
