"""What an analysis takes: all that its command needs to read arguments or to print its help.

This module imports no numerics. A step whose interface lies in such a module too, which its entry
then names, gives its help without loading any.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, get_type_hints

from glmfmri.engine.grouping import grouped
from glmfmri.errors import OptionError, suggestion
from glmfmri.options import Options


class Flag(NamedTuple):
    """How a command takes an input, or an option that it cannot take as its class declares it."""

    kind: Any
    """Such as `Path`, `str` or `list[Path]`."""
    help: str
    """A flag that has none is hidden."""
    is_positional: bool = False
    group: str | None = None
    """The heading in the help that it stands under."""
    is_per_run: bool = False
    """Whether its files pair with the runs by position, so that their run numbers are checked."""
    is_repeated: bool = False
    """Whether each value of a list needs the flag again, so that positional inputs may follow."""


class Interface:
    """The inputs and options of an analysis, and how its command takes them."""

    inputs: ClassVar[Any]
    """A dataclass of what it works on. Its fields and docstring are its Python function's.

    `runs` with `mask`, and `regions`, come from the usual flags and from a study by themselves.
    """
    keywords: ClassVar[Any]
    """A NamedTuple of `Options` classes, whose fields are its function's keywords and its flags.

    Its names head the flags in the help. An option that two classes have goes to the first.
    """
    without: ClassVar[Sequence[str]] = ()
    """The options of those classes that it does not offer."""
    flags: ClassVar[Mapping[str, Flag]] = {}
    """By name, the command's flags for the other inputs, and for options of an awkward type."""
    needs_events: ClassVar[bool] = True
    """Whether the command demands events with the runs."""

    @cached_property
    def option_classes(self) -> dict[str, type[Options]]:
        return get_type_hints(self.keywords)

    def read_options(self, given: Mapping[str, Any]) -> Any:
        """Its `keywords`, from the keyword arguments or flags that were `given`."""
        kinds, known, owners = self.option_classes.values(), set[str](), dict[str, Any]()
        for kind in reversed(kinds):  # a name that two of them take goes to the first
            own = {name for some in (kind, *kind.companions) for name in some.model_fields}
            known |= own.difference(self.without)
            owners |= dict.fromkeys([*own, *kind.refusals], kind)
        for name in given:
            if name not in owners:
                raise OptionError(f"There is no option {name!r}. {suggestion(name, sorted(known))}")
        shares = grouped((owners[name], (name, value)) for name, value in given.items())
        return self.keywords(*(kind(**dict(shares.get(kind, ()))) for kind in kinds))
