"""The command of any analysis, made from the inputs and options that its step declares."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from inspect import Parameter as Argument
from inspect import Signature
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from cyclopts import Parameter

from glmfmri.cli.flags import NoReport, Out, Switch, flags_of
from glmfmri.cli.inputs import Inputs, InputsWithOptionalEvents, refuse_mispaired
from glmfmri.cli.region_flags import RegionFlags
from glmfmri.engine.interface import Flag, Interface
from glmfmri.engine.registry import REGISTRY, commands, get_interface, get_step

_BOLD = Flag(list[Path], "The runs of one subject: 4-D images, or folders of 3-D volumes.", True)
_DryRun = Annotated[Switch, Parameter(help="Check all that needs no voxel, and stop.")]


def __getattr__(function: str) -> Callable[..., None]:
    """The parser imports a command by its name, with _ for -, when that command is run."""
    if (name := commands().get(function.replace("_", "-"))) is None:
        raise AttributeError(function)
    return command_of(name)


def command_of(name: str) -> Callable[..., None]:
    """A function whose signature tells the parser the flags of the step that has this `name`."""
    step = get_interface(name)
    arguments = sorted(_arguments(step), key=lambda argument: argument.kind)
    signature = Signature(arguments)

    def command(*args: Any, **kwargs: Any) -> None:
        from glmfmri.cli.job import rehearse, run_job  # the help does without the numerics

        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments
        inputs, keywords = _inputs_and_keywords(step, given)
        options = step.read_options(keywords)
        if given["dry_run"]:
            rehearse(get_step(name), inputs, options)
        else:
            run_job(get_step(name), inputs, options, given["out"], given["no_report"])

    vars(command)["__signature__"], command.__doc__ = signature, REGISTRY[name].summary
    command.__annotations__ = {argument.name: argument.annotation for argument in arguments}
    return command


def _arguments(step: Interface) -> Iterator[Argument]:
    """The inputs `runs` and `regions` have the same flags in every command."""
    inputs = {field.name: field for field in dataclasses.fields(step.inputs)}
    if "runs" in inputs:
        yield _of_flag("bold", _BOLD, is_required=True)
        if step.needs_events:
            yield _keyword("run_flags", Inputs)
        else:
            yield _keyword("run_flags", InputsWithOptionalEvents, InputsWithOptionalEvents())
    yield _keyword("out", Out)
    for name, flag in step.flags.items():
        yield _of_flag(name, flag, name in inputs and inputs[name].default is dataclasses.MISSING)
    if "regions" in inputs:
        yield _keyword("region_flags", RegionFlags, RegionFlags())
    yield _keyword("no_report", NoReport, False)
    yield _keyword("dry_run", _DryRun, False)
    taken = {*step.without, *step.flags}
    for title, kind in step.option_classes.items():
        flags = flags_of(kind, taken)
        taken |= kind.model_fields.keys()
        group = Parameter(name="*", group=title.capitalize(), consume_multiple=True)
        yield _keyword(f"{title}_options", Annotated[flags | None, group], None)


def _keyword(name: str, annotation: Any, default: Any = Argument.empty) -> Argument:
    return Argument(name, Argument.KEYWORD_ONLY, annotation=annotation, default=default)


def _of_flag(name: str, flag: Flag, is_required: bool) -> Argument:
    is_list = get_origin(flag.kind) is list
    about = Parameter(help=flag.help, group=flag.group or "Parameters", show=bool(flag.help))
    if flag.is_positional:
        kind = get_args(flag.kind)[0] if is_list else flag.kind
        how = Argument.VAR_POSITIONAL if is_list else Argument.POSITIONAL_ONLY
        return Argument(name, how, annotation=Annotated[kind, about])
    several = Parameter(consume_multiple=is_list and not flag.is_repeated)
    if is_required:
        return _keyword(name, Annotated[flag.kind, about, several])
    return _keyword(name, Annotated[flag.kind | None, about, several], None)


def _inputs_and_keywords(step: Interface, given: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """What the parser read, as the step's Python function would be given it."""
    keywords = {name: given[name] for name in step.flags if given[name] is not None}
    for title in step.option_classes:
        keywords |= flags.given() if (flags := given[f"{title}_options"]) else {}
    names = [field.name for field in dataclasses.fields(step.inputs)]
    inputs = {name: keywords.pop(name) for name in names if name in keywords}
    if "runs" in names:
        inputs |= {"runs": given["run_flags"].runs(given["bold"]), "mask": given["run_flags"].mask}
    if "regions" in names:
        inputs["regions"] = given["region_flags"].regions(keywords.pop("functional", None)) or None
    if "has_report" in names:
        inputs["has_report"] = not given["no_report"]
    for name, flag in step.flags.items():
        if flag.is_per_run and len(given[name] or ()) == len(given["bold"]):
            refuse_mispaired(given["bold"], given[name], f"--{name}")
    return step.inputs(**inputs), keywords
