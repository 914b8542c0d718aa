"""The kinds of flag that several commands have."""

from collections.abc import Collection
from copy import deepcopy
from pathlib import Path
from typing import Annotated, Any, TypeVar

from cyclopts import Parameter
from pydantic import create_model

from glmfmri.options import Options

Item = TypeVar("Item")

Several = Annotated[list[Item] | None, Parameter(consume_multiple=True)]
"""A flag that takes all the values that follow it, as in `Several[Path]`."""
Switch = Annotated[bool, Parameter(negative=())]
Out = Annotated[Path, Parameter(name=["--out", "-o"], help="Folder for the results.")]
NoReport = Annotated[Switch, Parameter(help="Write no HTML report.")]


def flags_of(kind: type[Options], without: Collection[str]) -> Any:
    """A class with the options of `kind` that are to be flags, and none of its checks."""
    fields: dict[str, Any] = {}
    for name, field in kind.model_fields.items():
        if name not in without:
            fields[name] = field.annotation, field
            if (alias := kind.aliases.get(name)) and alias not in without:
                # Older versions of pydantic would add the alias to the field that all share.
                aliased = Annotated[field.annotation, Parameter(alias=f"--{alias}")]  # type: ignore
                fields[name] = aliased, deepcopy(field)
    return create_model(f"{kind.__name__}Flags", __base__=Options, **fields)
