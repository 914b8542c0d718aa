"""How each piece of a study went."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from glmfmri.io.entities import Entities, spell

Status = Literal["done", "unchanged", "excluded", "failed"]


@dataclass(frozen=True)
class Outcome:
    """What became of one subject's task and session."""

    entities: Entities
    status: Status
    error: str | None = None
    steps: tuple[str, ...] = ()
    """The steps that were computed this time."""
    censored: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """For each run, the volumes censored and the volumes in all."""
    missing: tuple[str, ...] = ()
    """The contrasts that these data cannot estimate."""
    notices: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return spell(self.entities)


@dataclass(frozen=True, repr=False)
class StudyResult:
    out: Path
    outcomes: tuple[Outcome, ...]
    notices: tuple[str, ...] = ()

    @property
    def failed(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status == "failed"]

    @property
    def tally(self) -> str:
        counts = Counter(outcome.status for outcome in self.outcomes)
        return ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))

    def __repr__(self) -> str:
        return f"<StudyResult: {self.tally}; in {self.out}>"


def short_names(every: Sequence[Entities]) -> list[str]:
    """The subject, and those entities that are not the same for all who have them."""
    labels = Counter(key for key, _ in {item for each in every for item in each.items()})
    return [spell({k: v for k, v in each.items() if k == "sub" or labels[k] > 1}) for each in every]


def merge_notices(by_name: Mapping[str, list[str]]) -> list[str]:
    """Each notice once, the commonest first, led by those whom it concerns unless that is all."""
    names: dict[str, list[str]] = {}
    for name, notices in by_name.items():
        for notice in dict.fromkeys(notices):
            names.setdefault(notice, []).append(name)
    return [
        notice if len(some) == len(by_name) else f"{_few(some)}: {notice}"
        for notice, some in sorted(names.items(), key=lambda item: -len(item[1]))
    ]


def _few(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
