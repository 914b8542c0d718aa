"""Have pydantic check a call's arguments against its annotations, before it does any work."""

import inspect
import os
import reprlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, wraps
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar, get_args, get_origin

import numpy as np
from pydantic import ValidationError
from pydantic_core import CoreSchema, SchemaValidator, core_schema

from glmfmri.errors import InputError, OptionError, suggestion
from glmfmri.options import alternatives
from glmfmri.public.keywords import type_text
from glmfmri.public.nilearn_objects import from_nilearn

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_WIDER: dict[Any, Any] = {
    float: Real,
    int: Integral,
    bool: (bool, np.bool_),
    Path: (str, os.PathLike),
}
"""What may be given in place of these types, such as NumPy's numbers."""
_signature = cache(inspect.signature)


def checked(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Give a method of a public class the checks that public functions have."""

    @wraps(method)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        bound = bind_checked(method, args, kwargs)
        return method(*bound.args, **bound.kwargs)

    return guarded


def bind_checked(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], skip: Collection[str] = ()
) -> inspect.BoundArguments:
    """Bind the arguments, with nilearn's objects converted, and raise unless their types fit.

    Those in `skip` are left to an `Options` class.
    """
    title, signature = function.__name__, _signature(function)
    parameters = signature.parameters
    is_open = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    for name in kwargs:
        if not (is_open or name in parameters):
            raise OptionError(f"There is no option {name!r}. {suggestion(name, parameters)}")
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise OptionError(f"{title}: {error}. Its help() lists the arguments.") from None
    bound.arguments.update(from_nilearn(bound.arguments))
    for name, value in bound.arguments.items():
        parameter = parameters[name]
        is_plain = parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if is_plain and name not in skip and parameter.annotation is not parameter.empty:
            check_type(f"In {title}, {name}", value, parameter.annotation)
    return bound


def check_type(subject: str, value: Any, hint: Any) -> None:
    """Raise unless `value` is of a kind that the annotation `hint` allows."""
    try:
        _validator(hint).validate_python(value)
    except ValidationError:
        shown = f"a {type(value).__name__}" if hasattr(value, "shape") else reprlib.repr(value)
        raise InputError(f"{subject} cannot be {shown}. Give {type_text([hint])}.") from None


@cache
def _validator(hint: Any) -> SchemaValidator:
    return SchemaValidator(_schema(hint))


def _schema(hint: Any) -> CoreSchema:
    """A schema that converts nothing, and that does not look inside objects such as a `Run`."""
    choices: list[Any] = []
    for form in alternatives(hint):
        kind, inner = get_origin(form) or form, get_args(form)
        if kind is Literal:  # the function itself explains a wrong choice
            choices.append(core_schema.is_instance_schema(tuple(map(type, inner)), cls_repr=""))
        elif kind is Any or not isinstance(kind, type):
            choices.append(core_schema.any_schema())
        elif kind in (Iterable, Sequence, list, tuple) and inner:
            item = str | int if inner[0] is str else inner[0]  # labels may be numbers
            items = core_schema.list_schema(_schema(item))
            choices.append(core_schema.no_info_before_validator_function(_items, items))
        else:
            choices.append(core_schema.is_instance_schema(_WIDER.get(kind, kind), cls_repr=""))
    return core_schema.union_schema(choices)


def _items(value: Any) -> Any:
    """A generator must not be used up, and a table's rows or headers are not its items."""
    if isinstance(value, Iterator):
        return ()
    return value if getattr(value, "ndim", 1) == 1 else None
