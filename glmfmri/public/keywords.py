"""The options of a function or class, read from the classes that define them."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from inspect import Parameter
from operator import or_
from pathlib import Path
from types import GenericAlias, NoneType
from typing import Any, Literal, NamedTuple, get_args, get_origin

from glmfmri.options import Takes, alternatives

_PROGRESS = (
    "Whether a long call shows its progress in a terminal or notebook; a log gets none. Or a\n"
    "function to call with the name of a stage, the steps done and the steps in all."
)


class Keyword(NamedTuple):
    name: str
    forms: tuple[Any, ...]
    """The types that it may have."""
    default: Any
    meaning: str
    default_omits: bool = False
    """Whether giving the default must count as leaving the option out."""


def keywords_of(target: Any) -> list[Keyword]:
    """The options of an `Options` class, or of a function that is marked with `takes`."""
    is_function = not isinstance(target, type)
    taken = getattr(target, "takes", Takes(())) if is_function else Takes((target,))
    by_name: dict[str, Keyword] = {}
    for kind in (kind for given in taken.kinds for kind in (given, *given.companions)):
        other_forms = [vars(base).get("other_forms", {}) for base in kind.__mro__]
        other_forms.append(taken.other_forms)
        rules = {**kind.when_omitted, **taken.when_omitted} if is_function else {}
        for name, field in kind.model_fields.items():
            hints = [field.annotation, *(forms[name] for forms in other_forms if name in forms)]
            forms = tuple(form for hint in hints for form in _accepted(hint))
            meaning, default = field.description or "", field.get_default(call_default_factory=True)
            default = Parameter.empty if field.is_required() else default
            # A companion comes into being when any of its options is given, even at its default.
            keyword = Keyword(name, forms, default, meaning, kind not in taken.kinds)
            if name in rules:
                keyword = Keyword(name, (*forms, NoneType), None, f"{meaning}\n{rules[name]}", True)
            by_name.setdefault(name, keyword)
    return [keyword for name, keyword in by_name.items() if name not in taken.without]


def _accepted(hint: Any) -> list[Any]:
    """What validation turns into `hint`: a list or one item for a tuple, and text for a path."""
    forms: list[Any] = []
    for form in alternatives(hint):
        kind, inner = get_origin(form), get_args(form)
        if kind is tuple and inner[-1] is ...:
            forms += [*_accepted(inner[0]), GenericAlias(Iterable, _any_accepted(inner[0]))]
        elif kind is tuple:
            forms.append(GenericAlias(Iterable, _any_accepted(*inner)))
        elif kind is dict:
            forms.append(GenericAlias(Mapping, (inner[0], _any_accepted(inner[1]))))
        else:
            forms += [str, Path] if form is Path else [form]
    return forms


def _any_accepted(*hints: Any) -> Any:
    return reduce(or_, (form for hint in hints for form in _accepted(hint)))


def type_text(hints: Iterable[Any], for_checker: bool = False) -> str:
    """A union as a reader would write it, or else with all that a type checker needs."""
    forms = [form for hint in hints for form in alternatives(hint)]
    if Any in forms:
        return "Any"
    texts = [_form_text(form, for_checker) for form in sorted(forms, key=lambda f: f is NoneType)]
    return " | ".join(dict.fromkeys(texts))


def _form_text(form: Any, for_checker: bool) -> str:
    kind, inner = get_origin(form), get_args(form)
    if kind is Literal:
        values = [*map(repr, inner)]
        return f"Literal[{', '.join(values)}]" if for_checker else " | ".join(values)
    if kind is Callable:
        return "Callable"
    if kind is not None:
        return f"{kind.__name__}[{', '.join(type_text([hint], for_checker) for hint in inner)}]"
    if form is Path and for_checker:
        return "PathLike[str]"
    return "None" if form is NoneType else form.__name__


def full_signature(target: Any) -> inspect.Signature:
    """The signature with each option in place of `**options`. Types are left to the docstring."""
    declared = _own_parameters(target)
    parameters = [parameter.replace(annotation=Parameter.empty) for parameter in declared.values()]
    parameters += [
        Parameter(keyword.name, Parameter.KEYWORD_ONLY, default=keyword.default)
        for keyword in keywords_of(target)
        if keyword.name not in declared
    ]
    return inspect.Signature(parameters)


def _own_parameters(target: Any) -> dict[str, Parameter]:
    """The parameters that a function names, as users see them. A class of options has none."""
    declared = () if isinstance(target, type) else inspect.signature(target).parameters.values()
    parameters = {one.name: one for one in declared if one.kind != Parameter.VAR_KEYWORD}
    if "progress" in parameters:
        parameters["progress"] = parameters["progress"].replace(default=True)
    return parameters


def documentation(target: Any) -> str:
    """The docstring, and then each option's type, default and meaning in NumPy's style."""
    heading = "\n\nOther Parameters\n----------------\n"
    declared, entries = _own_parameters(target), []
    for name, forms, default, meaning, _ in keywords_of(target):
        default = declared[name].default if name in declared else default
        stated = "" if default is Parameter.empty else f", default {default!r}"
        entries.append((f"{name} : {type_text(forms)}{stated}", meaning))
    if "progress" in declared:
        entries.append(("progress : bool | Callable, default True", _PROGRESS))
    listed = "\n".join("\n    ".join([line, *text.splitlines()]) for line, text in entries)
    text = inspect.cleandoc(target.__doc__ or "").partition(heading)[0]
    return text + heading + listed if listed else text
