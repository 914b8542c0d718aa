"""What every public name gains as it is handed to a user: help, argument checks and progress.

A package lists its public names and their modules, and `load` fetches one on first use. Calls
within glmfmri go to the plain functions, so the commands pay for none of this.
"""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import wraps
from importlib import import_module
from typing import Any

from glmfmri.options import Options
from glmfmri.progress import progress_for
from glmfmri.public.arguments import bind_checked
from glmfmri.public.keywords import documentation, full_signature, keywords_of


def load(package: str, name: str, homes: Mapping[str, str]) -> Any:
    """The public `name` of `package`. `homes` gives each name's module within the package."""
    target = getattr(import_module(f"{package}.{homes[name]}"), name)
    if inspect.isfunction(target):
        target = _for_users(target)
        target.__module__ = package  # where pickle looks for it
    elif isinstance(target, type) and issubclass(target, Options):
        target.model_rebuild()  # or its first use would put pydantic's signature back
        target.__doc__, target.__signature__ = documentation(target), full_signature(target)
    return vars(sys.modules[package]).setdefault(name, target)


def _for_users(function: Callable[..., Any]) -> Callable[..., Any]:
    keywords = keywords_of(function)
    validated = {"progress", *(keyword.name for keyword in keywords)}
    omitting = {keyword.name: keyword.default for keyword in keywords if keyword.default_omits}

    @wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        for name in omitting.keys() & kwargs.keys():
            if type(kwargs[name]) is type(omitting[name]) and kwargs[name] == omitting[name]:
                del kwargs[name]
        bound = bind_checked(function, args, kwargs, skip=validated)
        if "progress" not in bound.signature.parameters:
            return function(*bound.args, **bound.kwargs)
        with progress_for(bound.arguments.get("progress", True)) as bound.arguments["progress"]:
            return function(*bound.args, **bound.kwargs)

    public.__doc__ = documentation(function)
    vars(public)["__signature__"] = full_signature(function)
    return public
