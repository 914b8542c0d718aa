"""The Python function that runs a study, at either level."""

from collections.abc import Iterable
from typing import Any, Literal, overload

from glmfmri.errors import OptionError, warn_of
from glmfmri.parallel import Progress, no_progress
from glmfmri.paths import user_path
from glmfmri.study.group_level import GroupLevel
from glmfmri.study.level import PathLike
from glmfmri.study.model_file import ModelLike, as_model
from glmfmri.study.participant_level import ParticipantLevel
from glmfmri.study.results import StudyGroup, StudyResult

LEVELS = {"participant": ParticipantLevel, "quality": GroupLevel, "group": GroupLevel}


# The typing file gives each overload the other arguments in full.
@overload
def run_study(*args: Any, level: Literal["participant"] = ..., **kwargs: Any) -> StudyResult: ...


@overload
def run_study(*args: Any, level: Literal["quality", "group"], **kwargs: Any) -> StudyGroup: ...


def run_study(  # type: ignore[misc]
    bids_dir: PathLike,
    out: PathLike,
    model: ModelLike = None,
    *,
    level: Literal["participant", "quality", "group"] = "participant",
    derivatives: PathLike | None = None,
    participants: str | Iterable[str] | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    allow_drop: bool = False,
    report: bool = True,
    progress: Progress = no_progress,
) -> StudyResult | StudyGroup:
    """Write every subject's maps to `out`, or with `level="group"` test those together.

    The level "quality" writes just the overview of the runs, which the group level starts with.
    `bids_dir` is the dataset, and `derivatives` its preprocessed data if they lie elsewhere.
    `participants` are the labels of the subjects to use, by default all.
    `model` is a TOML or stats model file, or a dict. What is already there and up to date is
    skipped, and what is displaced is set aside. A run that would drop whole steps or runs from a
    finished subject is refused, unless `allow_drop` confirms it.

    `jobs` subjects run at once; `scheduler`, a Dask address, cluster or client, runs them there
    instead. A subject that fails does not stop the rest: it is in the result's `.failed`, and
    raises a warning as each notice does. With `report`, the HTML pages are drawn too.

    >>> import glmfmri as gf
    >>> from glmfmri.datasets import simulate_study, write_bids
    >>> _ = write_bids(simulate_study(subjects=1, runs=1, volumes=40, voxel_size=12), "bids")
    >>> gf.run_study("bids", "out", {"contrasts": {"faces": "face - house"}}, report=False).tally
    '1 done'
    """
    if level not in LEVELS:
        raise OptionError(f"There is no level {level!r}. Choose participant, quality or group.")
    labels = [participants] if isinstance(participants, str) else list(participants or ())
    settings = level, derivatives, labels, jobs, scheduler, allow_drop, report
    result = LEVELS[level](bids_dir, user_path(out), as_model(model), *settings).run(progress)
    failures = [f"{one.name} failed. {one.error}" for one in getattr(result, "failed", ())]
    warn_of([*result.notices, *failures])
    return result
