"""Make an analysis's Python function from its inputs and options."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from glmfmri.engine.step import AnyStep
from glmfmri.options import takes
from glmfmri.parallel import Progress, no_progress


def function_of(step: AnyStep, name: str) -> Callable[..., Any]:
    """The function `name`, whose arguments and docstring are those of the step's `inputs`.

    It takes `progress` too, and the step's options as keywords. Bind it to `name` in the step's
    module, and list that name in the step's entry.
    """
    inputs = inspect.signature(step.inputs)

    def function(*args: Any, progress: Progress = no_progress, **keywords: Any) -> Any:
        named = {key: keywords.pop(key) for key in inputs.parameters if key in keywords}
        return step.call(step.inputs(*args, **named), keywords, progress)

    parameters = [
        *inputs.parameters.values(),
        Parameter("progress", Parameter.KEYWORD_ONLY, default=no_progress, annotation=Progress),
        Parameter("options", Parameter.VAR_KEYWORD, annotation=Any),
    ]
    vars(function)["__signature__"] = inspect.Signature(parameters, return_annotation=step.result)
    vars(function)["step"] = step
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    function.__annotations__["return"] = step.result
    function.__name__ = function.__qualname__ = name
    function.__doc__, function.__module__ = step.inputs.__doc__, type(step).__module__
    return takes(*step.option_classes.values(), without=step.without)(function)
