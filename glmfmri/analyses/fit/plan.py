"""What a first-level fit is given, and its plan, in which all of that has been checked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from glmfmri.errors import NotEstimableError
from glmfmri.glm.across_runs import why_not_estimable
from glmfmri.glm.expressions import Weights
from glmfmri.glm.null_directions import check_noise
from glmfmri.glm.run_fit import FactoredDesign
from glmfmri.inference.options import InferenceOptions
from glmfmri.io.regions import Regions
from glmfmri.notices import Notice
from glmfmri.regions.subject import SubjectRegions, place_regions
from glmfmri.results.names import file_labels
from glmfmri.runs.contrasts import Request, request_of
from glmfmri.runs.learning import check_learnable
from glmfmri.runs.model import Model
from glmfmri.runs.plan import Plan, make_plan
from glmfmri.runs.run import Run, as_runs, open_runs
from glmfmri.thresholds.batch import check_conjunctions
from glmfmri.thresholds.member import check_joinable
from glmfmri.thresholds.options import ThresholdTable
from glmfmri.thresholds.planned import ForSubject, PlannedThreshold, plan_threshold


@dataclass(frozen=True)
class FitInputs:
    """What a fit that is to be saved works on."""

    runs: Iterable[Run] | Plan
    """A study and `Fit.save` give the runs opened already."""
    mask: Any = None
    contrast: Any = None
    """Texts NAME=EXPRESSION, a dict by name or a study's `Request`. By default each condition."""
    regions: Any = None
    threshold_mask: str | None = None
    has_report: bool = True
    """Without a report, no run is read again just for the series at a contrast's peak."""
    for_subject: ForSubject = lambda regions: regions
    run_prefixes: Sequence[str] = ()
    """What starts the names of each run's own files, if that is not run-1_ and so on."""


class FitKeywords(NamedTuple):
    model: Model
    threshold: InferenceOptions


@dataclass(frozen=True)
class FitPlan:
    inputs: FitInputs
    runs: Plan
    request: Request
    estimable: dict[str, Weights]
    """The contrasts that get maps, by name."""
    labels: dict[str, str]
    """What stands for the name of every contrast in file names."""
    threshold: PlannedThreshold
    regions: SubjectRegions | None
    notices: tuple[str, ...]


def plan_fit(inputs: FitInputs, keywords: FitKeywords) -> FitPlan:
    """Check the runs, contrasts, threshold and regions, and place them in the data's space."""
    runs, request = _open(inputs, keywords.model)
    check_learnable(runs.designs)
    options = keywords.threshold
    if inputs.threshold_mask is not None:
        options = ThresholdTable(**options.given(), mask=inputs.threshold_mask)
    _check_threshold(options, runs.model, request)
    asked = Regions() if inputs.regions is None else Regions.of(inputs.regions)
    threshold = plan_threshold(options, runs.space, asked, inputs.for_subject)
    refused, notices = _refusals(runs, request), [*runs.notices, *threshold.notices]
    for name, reason in refused.items():
        notices.append(Notice("missing_contrast", f"{name!r} gets no map. {reason}"))
    placed = None
    if asked:
        regions = inputs.for_subject(asked)
        placed = place_regions(regions, runs.space, runs.designs, request.weights, request.shared)
        notices += placed.notices
    estimable = {name: weights for name, weights in request.weights.items() if name not in refused}
    labels = file_labels(request.names)
    return FitPlan(inputs, runs, request, estimable, labels, threshold, placed, (*notices,))


def _open(inputs: FitInputs, model: Model) -> tuple[Plan, Request]:
    """The contrasts are read before the mask is computed, which takes longer."""
    if isinstance(inputs.runs, Plan):
        return inputs.runs, request_of(inputs.contrast, inputs.runs.designs)
    opened = open_runs(as_runs(inputs.runs), model)
    request = request_of(inputs.contrast, [run.design for run in opened])
    return make_plan(opened, inputs.mask, model), request


def _check_threshold(options: InferenceOptions, model: Model, request: Request) -> None:
    if options.permutations:
        check_noise(model.noise)
    for name, weights in request.weights.items():
        options.check_size(name, weights.kind)
    # A subject of a study may lack a part of a conjunction. The study stops only if all do.
    excused = lacking_parts(options, request) if request.shared else []
    check_conjunctions(options, [*request.names, *excused])
    for name, parts in options.conjunction_parts.items():
        kinds = [request.weights[part].kind for part in parts if part in request.weights]
        check_joinable(name, kinds, options)


def lacking_parts(options: InferenceOptions, request: Request) -> list[str]:
    """The names in conjunctions that are those of no contrast."""
    named = (part for parts in options.conjunction_parts.values() for part in parts)
    return [part for part in named if part not in request.names]


def _refusals(plan: Plan, request: Request) -> dict[str, str]:
    """By name, why a contrast cannot be estimated. That is an error unless it may be left out."""
    refused, runs = {}, [*map(FactoredDesign.of, plan.designs)]
    for name, weights in request.weights.items():
        has_ridge = plan.model.ridge and weights.task_only
        if not has_ridge and (reason := why_not_estimable(runs, weights)):
            refused[name] = reason
    none_left = len(refused) == len(request.weights) and not request.shared
    if refused and (not request.optional or none_left):
        raise NotEstimableError(next(iter(refused.values())))
    return refused | {name: reason for name, (_, reason) in request.unreadable.items()}
