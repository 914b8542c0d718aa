"""The steps that there are, which the engine knows only by their entries.

`glmfmri.analyses` fills the registry as the package is imported. A step's module is imported when
it is first used, so a job pays in start-up time for its own steps alone.
"""

from importlib import import_module
from typing import Any, Literal, NamedTuple


class Entry(NamedTuple):
    """Where a step is, and what must be known of it without importing it."""

    home: str
    """The module of the package whose `STEP` it is, such as "analyses.fit.analysis"."""
    table: str
    """The table of the model file that holds its options, and that asks for it."""
    level: Literal["participant", "group"] | None
    """The level of a study that runs it, as a `SubjectStep` or as a `CohortStep`."""
    reads: tuple[str, ...] = ()
    """For a step of the group level, the subjects' steps that its table asks for too."""
    public: tuple[str, ...] = ()
    """The functions and classes of that module that users find in `glmfmri`."""
    command: str = ""
    """The name of the command that is made from it, if there is one."""
    summary: str = ""
    """What that command does, in one line."""
    interface: str = ""
    """The module of the package whose `INTERFACE` it shares, if one loads sooner than its own."""
    is_overview: bool = False
    """Whether it only describes other jobs, as the table of the runs' quality does."""


REGISTRY: dict[str, Entry] = {}
"""By the name of the job, which has no underscore. A step stands after those that it needs."""


def get_step(name: str) -> Any:
    """The `Step`, of the kind that its entry's level says."""
    return import_module(f"glmfmri.{REGISTRY[name].home}").STEP


def get_interface(name: str) -> Any:
    """The step's `Interface`, which is the step itself unless its entry names a module for it."""
    module = REGISTRY[name].interface
    return import_module(f"glmfmri.{module}").INTERFACE if module else get_step(name)


def commands() -> dict[str, str]:
    """The name of each step that has a command made from it, under that command's name."""
    return {entry.command: name for name, entry in REGISTRY.items() if entry.command}
