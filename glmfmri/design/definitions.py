"""Conditions that are defined by queries on the events' columns, as a model file states them.

As in `options`, whatever needs pandas is imported only once a definition is given.
"""

import tomllib
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from glmfmri.errors import OptionError, located
from glmfmri.options import Names, Options


class Definition(Options):
    """One entry of `[conditions]`: which rows are its events, and how they are modelled."""

    name: str
    """The condition's name, or the start of its names if it has `cross`."""
    where: str | None = None
    """The query that its rows meet. By default, every row."""
    cross: Names = ()
    """Columns whose every combination of values makes a condition, NAME_VALUE_VALUE."""
    prefix: bool = True
    """Whether the names that `cross` makes start with NAME."""
    among: str | None = None
    """The query for the rows that are trials: `previous` and `next` pass over all others."""
    onset: str | None = None
    """A column or a sum, such as `onset + rt`, in place of the table's onset."""
    duration: Annotated[float, Field(ge=0)] | str | None = None
    """Seconds, a column or a sum, in place of the model's durations."""
    modulators: Names = ()
    """Columns that modulate this condition, such as `rt` or `previous.rt`."""

    @model_validator(mode="after")
    def _is_readable(self) -> Self:
        from glmfmri.design.queries import parse_query, parse_sum

        for query in (self.where, self.among):
            if query is not None:
                parse_query(query)
        for total in (self.onset, self.duration):
            if isinstance(total, str):
                parse_sum(total)
        if not self.name:
            raise ValueError("Give the condition a name.")
        if not self.prefix and not self.cross:
            raise ValueError("prefix needs cross.")
        return self


def as_definitions(given: Any) -> tuple[Definition, ...]:
    """From a mapping of names to queries or tables, or from texts such as `hit=correct == 1`."""
    if isinstance(given, Mapping):
        definitions = [_definition(name, entry) for name, entry in given.items()]
    else:
        definitions = [*map(_of_item, given if isinstance(given, list | tuple) else [given])]
    for name, count in Counter(definition.name for definition in definitions).items():
        if count > 1:
            raise OptionError(f"The condition {name!r} is defined twice. Join its queries by or.")
    return tuple(definitions)


def _of_item(item: Any) -> Definition:
    """A definition from a saved model's table, or from text such as 'hit=correct == 1'."""
    if isinstance(item, Definition):
        return item
    if isinstance(item, Mapping):  # as a saved model has it
        return Definition(**item)
    name, _, entry = str(item).partition("=")
    if not entry.strip() or entry.startswith("=") or name.endswith(("<", ">", "!")):
        raise OptionError("Start with the condition's name, as in 'hit=correct == 1'.")
    if not entry.lstrip().startswith("{"):
        return _definition(name, entry)
    try:
        return _definition(name, tomllib.loads(f"entry = {entry}")["entry"])
    except tomllib.TOMLDecodeError as error:
        raise OptionError(
            f"{error}. Write it as in 'go={{where=\"go == 1\", duration=0}}'."
        ) from None


def _definition(name: object, entry: Any) -> Definition:
    """A definition from its name and either a query or a table of its fields."""
    from glmfmri.design.cells import label

    fields = {"where": entry} if isinstance(entry, str) else entry
    if not isinstance(fields, Mapping) or "name" in fields:
        raise OptionError(
            f'The condition {name!r} must be a query, as in "correct == 1", or a table of where, '
            "cross, among, onset, duration and modulators."
        )
    with located(f"The condition {name!r}", OptionError):
        return Definition(name=label(name), **fields)
