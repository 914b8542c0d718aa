"""A fit whose runs, contrasts, threshold and atlas have all been checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from glmfmri.analyses.fit.contrasts import Request
from glmfmri.errors import NotEstimableError
from glmfmri.glm.across_runs import check_estimable
from glmfmri.glm.expressions import Weights
from glmfmri.inference.options import ThresholdOptions
from glmfmri.io.geometry import check_geometry
from glmfmri.io.masks import read_atlas
from glmfmri.results.names import file_labels
from glmfmri.runs.plan import Plan


@dataclass(frozen=True)
class FitPlan:
    runs: Plan
    request: Request
    refused: dict[str, str]
    """Why each contrast that will get no map cannot be estimated."""
    threshold: ThresholdOptions
    atlas: Path | None
    regions: np.ndarray | None
    """The atlas's label for each column."""
    notices: tuple[str, ...]
    prefix: str
    run_prefixes: list[str]
    rereads: bool = True
    """Whether a run is read again where that is the only way to a peak's series, for a report."""

    @property
    def labels(self) -> dict[str, str]:
        return file_labels([*self.request.weights, *self.request.unreadable])

    @property
    def estimable(self) -> dict[str, Weights]:
        return {k: weights for k, weights in self.request.weights.items() if k not in self.refused}


def plan_fit(
    runs: Plan,
    request: Request,
    *,
    threshold: ThresholdOptions | None = None,
    atlas: Path | None = None,
    prefix: str = "",
    run_prefixes: Sequence[str] = (),
    rereads: bool = True,
) -> FitPlan:
    """`prefix` starts every file name: folders and entities, ending in `_`.

    `run_prefixes` start the names of each run's own files, in place of `{prefix}run-1_` and so on.
    """
    threshold = threshold or ThresholdOptions()
    check_geometry(runs.space, threshold)
    starts = list(run_prefixes) or [f"{prefix}run-{k + 1}_" for k in range(len(runs.runs))]
    refused = _refusals(runs, request)
    regions, notices = (None, ()) if atlas is None else read_atlas(atlas, runs.space)
    return FitPlan(
        runs, request, refused, threshold, atlas, regions, notices, prefix, starts, rereads
    )


def _refusals(plan: Plan, request: Request) -> dict[str, str]:
    refused = {}
    for name, weights in request.weights.items():
        try:
            if not (plan.model.ridge and weights.task_only):
                check_estimable(plan.designs, weights)
        except NotEstimableError as error:
            refused[name] = str(error)
    none_left = len(refused) == len(request.weights) and not request.shared
    if refused and (not request.optional or none_left):
        raise NotEstimableError(next(iter(refused.values())))
    return refused
