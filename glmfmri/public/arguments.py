"""Check a call's arguments against the function's annotations, before it does any work."""

import inspect
import os
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import wraps
from numbers import Integral, Real
from pathlib import Path
from types import NoneType
from typing import Any, Literal, ParamSpec, TypeVar, get_args, get_origin

import numpy as np

from glmfmri.errors import InputError, OptionError, suggestion
from glmfmri.public.keywords import alternatives

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_WIDER: dict[Any, Any] = {
    float: Real,
    int: Integral,
    bool: bool | np.bool_,
    Path: str | os.PathLike,
    Sequence: Iterable,
    list: list | tuple,
    tuple: list | tuple,
}
_WORDS: dict[Any, str] = {
    str: "text",
    float: "a number",
    int: "a whole number",
    bool: "True or False",
    Path: "a path",
    os.PathLike: "a path",
    Mapping: "a dict",
    dict: "a dict",
    Callable: "a function",
    np.ndarray: "an array",
    NoneType: "None",
}
_PLURALS: dict[Any, str] = {str: "texts", float: "numbers", int: "whole numbers", Path: "paths"}
_SEVERAL = (Iterable, Sequence, list, tuple)


def checked(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Give a method of a public class the checks that public functions have."""
    signature = inspect.signature(method)

    @wraps(method)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        bind_checked(method.__name__, signature, args, kwargs)
        return method(*args, **kwargs)

    return guarded


def bind_checked(
    function: str,
    signature: inspect.Signature,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    skip: Collection[str] = (),
) -> inspect.BoundArguments:
    """Raise unless the arguments fit. Those in `skip` are left to an `Options` class."""
    parameters = signature.parameters
    is_open = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    if not is_open and (unknown := [name for name in kwargs if name not in parameters]):
        raise OptionError(
            f"There is no option {unknown[0]!r}. {suggestion(unknown[0], parameters)}"
        )
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise OptionError(f"{function}: {error}. Its help() lists the arguments.") from None
    for name, value in bound.arguments.items():
        parameter = parameters[name]
        is_plain = parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if is_plain and name not in skip and parameter.annotation is not parameter.empty:
            check_type(f"In {function}, {name}", value, parameter.annotation)
    return bound


def check_type(subject: str, value: Any, hint: Any) -> None:
    """Raise unless `value` is of a kind that the annotation `hint` allows."""
    if not _fits(value, hint):
        raise InputError(f"{subject} cannot be {_described(value)}. Give {_in_words(hint)}.")


def _fits(value: Any, hint: Any) -> bool:
    return any(_fits_one(value, form) for form in alternatives(hint))


def _fits_one(value: Any, form: Any) -> bool:
    kind, inner = get_origin(form) or form, get_args(form)
    if kind is Literal:  # the function itself explains a wrong choice
        return isinstance(value, tuple(map(type, inner)))
    if kind is Any or not isinstance(kind, type):
        return True
    if getattr(kind, "_is_protocol", False):
        return all(hasattr(value, name) for name in vars(kind) if not name.startswith("_"))
    if not isinstance(value, _WIDER.get(kind, kind)):
        return False
    if kind in _SEVERAL and inner:
        if getattr(value, "ndim", 1) != 1:  # a table's rows or names are not its items
            return False
        # Text is iterable but is never meant as its letters, and a generator must not be used up.
        items = value if isinstance(value, list | tuple | set) else ()
        item = str | int if inner[0] is str else inner[0]  # labels may be numbers
        return not isinstance(value, str | bytes) and all(_fits(each, item) for each in items)
    return True


def _described(value: Any) -> str:
    if value is None or isinstance(value, str | Real | list | tuple | dict | set):
        return reprlib.repr(value)
    return _one(type(value).__name__)


def _one(noun: str) -> str:
    return f"{'an' if noun[0].upper() in 'AEIOU' else 'a'} {noun}"


def _in_words(hint: Any) -> str:
    *others, last = dict.fromkeys(map(_form_in_words, alternatives(hint)))
    return f"{', '.join(others)} or {last}" if others else last


def _form_in_words(form: Any) -> str:
    kind, inner = get_origin(form) or form, get_args(form)
    if kind is Literal:
        return ", ".join(map(repr, inner))
    if kind in _SEVERAL:
        return f"a list of {_PLURALS[inner[0]]}" if inner and inner[0] in _PLURALS else "a list"
    return _WORDS.get(kind) or _one(kind.__name__)
