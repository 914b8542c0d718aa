"""What another package's timing files say about the model, besides the events themselves."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Modulator(NamedTuple):
    """The term CONDITION:`name`, which weighs each event by (`column` − `centre`)^`power`."""

    name: str
    column: str
    centre: float | None = None
    """By default, the mean of the condition's events in the run."""
    power: int = 1


@dataclass(frozen=True)
class Stated:
    conditions: tuple[str, ...] = ()
    """All that the files name, with or without events in this run."""
    amplitude_column: str | None = None
    modulators: Mapping[str, tuple[Modulator, ...]] = field(default_factory=dict)
    """By condition."""
    orthogonal: frozenset[str] = frozenset()
    """The conditions whose modulators are orthogonalised in order."""
    notices: tuple[str, ...] = ()
    """What the user should know of these."""
