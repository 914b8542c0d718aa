"""How each piece of a study went."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from glmfmri.engine.registry import get_step
from glmfmri.errors import GlmfmriError, listing
from glmfmri.io.entities import Entities, spell
from glmfmri.results.saved import Saved

Status = Literal["done", "unchanged", "excluded", "failed"]


@dataclass(frozen=True)
class Outcome:
    """What became of one subject's task and session."""

    entities: Entities
    status: Status
    error: str | None = None
    steps: tuple[str, ...] = ()
    """The steps that were computed this time. A variant may have taken over others."""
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
    """What became of each subject at the participant level of `run_study`.

    `out` is the output folder. `outcomes` has the status and any error of each subject's task and
    session, and `notices` say what was decided or left out.

    >>> import glmfmri as gf
    >>> from glmfmri.datasets import simulate_study, write_bids
    >>> _ = write_bids(simulate_study(subjects=1, runs=1, volumes=40, voxel_size=12), "bids")
    >>> result = gf.run_study("bids", "out", {"model": {"noise": "ols"}}, report=False)
    >>> [outcome.status for outcome in result.outcomes], result.failed
    (['done'], [])
    """

    out: Path
    outcomes: tuple[Outcome, ...]
    notices: tuple[str, ...] = ()
    variants: Mapping[str, "StudyResult"] = field(default_factory=dict)
    """The same for each of the model's variants, by its name."""

    @property
    def failed(self) -> list[Outcome]:
        """The outcomes that ended in an error, with those that did so only in a variant."""
        failed = [outcome for outcome in self.outcomes if outcome.status == "failed"]
        return failed + [
            replace(outcome, error=f"In [variants.{name}]: {outcome.error}")
            for name, variant in self.variants.items()
            for outcome in variant.failed
            if outcome not in failed
        ]

    @property
    def tally(self) -> str:
        """How many outcomes have each status, as in "3 done, 1 failed"."""
        counts = Counter(outcome.status for outcome in self.outcomes)
        return ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))

    def __repr__(self) -> str:
        return f"<StudyResult: {self.tally}; in {self.out}>"


@dataclass(frozen=True, repr=False)
class StudyGroup:
    """What the group level of `run_study` made.

    `jobs` are its finished results, which are all in or below the folder `out`. `notices` say what
    was decided or left out.

    >>> import glmfmri as gf
    >>> from glmfmri.datasets import simulate_study, write_bids
    >>> _ = write_bids(simulate_study(subjects=3, runs=1, volumes=40, voxel_size=12), "bids")
    >>> model = {"model": {"noise": "ols"}, "contrasts": {"faces": "face - house"}}
    >>> subjects = gf.run_study("bids", "out", model, report=False)
    >>> group = gf.run_study("bids", "out", model, level="group", report=False)
    >>> any("faces" in name for name in group.models)
    True
    """

    out: Path
    jobs: tuple[Saved, ...]
    notices: tuple[str, ...]

    @property
    def models(self) -> dict[str, Any]:
        """Each model's summary, by a name such as "task-faces_space-MNI: face"."""
        of_each = (get_step(saved.step).summaries(saved) for saved in self.jobs)
        return {name: summary for summaries in of_each for name, summary in summaries.items()}

    def __repr__(self) -> str:
        return f"<StudyGroup: {listing(self.models, 4)}; in {self.out}>"


def short_names(every: Sequence[Entities]) -> list[str]:
    """A name for each unit: its subject, and those entities in which the units differ."""
    labels = Counter(key for key, _ in {item for unit in every for item in unit.items()})
    return [spell({k: v for k, v in unit.items() if k == "sub" or labels[k] > 1}) for unit in every]


def explain(error: BaseException) -> str:
    """An error as a sentence for the summary of a study."""
    if isinstance(error, GlmfmriError):
        return str(error)
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer --jobs, a smaller mask or a larger machine."
    return f"Unexpected {type(error).__name__}: {error}. Please report this."
