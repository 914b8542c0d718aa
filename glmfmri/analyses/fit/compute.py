"""A first-level fit's checked plan, and the fit itself, run by run."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from glmfmri.analyses.fit import FitInputs, FitKeywords
from glmfmri.errors import InputError
from glmfmri.glm import Fit, RunFit, fit_run
from glmfmri.glm.checks.response import check_fixed_response, check_learnt_response, undone_shift
from glmfmri.glm.checks.scan import scan_run
from glmfmri.glm.checks.timing import check_timing
from glmfmri.glm.expressions import Weights
from glmfmri.glm.null_directions import MOST_DOF, check_noise
from glmfmri.glm.response.learnt import ResponseLearner
from glmfmri.glm.run_fit import FactoredDesign
from glmfmri.inference.options import InferenceOptions
from glmfmri.io.regions import Regions
from glmfmri.io.stream import Columns
from glmfmri.notices import Notice
from glmfmri.parallel import Progress
from glmfmri.regions.subject import SubjectRegions, place_regions
from glmfmri.results.names import file_labels
from glmfmri.runs.contrasts import Request, request_of
from glmfmri.runs.learning import bytes_per_column, check_learnable, learn_subject
from glmfmri.runs.model import Model
from glmfmri.runs.motion import check_runs
from glmfmri.runs.plan import Plan, censors_empty_volumes, make_plan
from glmfmri.runs.reading import OnceReader, RunReader, bytes_ahead, spare_bytes
from glmfmri.runs.run import as_runs, by_run, open_runs
from glmfmri.thresholds.batch import check_conjunctions
from glmfmri.thresholds.member import check_joinable
from glmfmri.thresholds.options import ThresholdTable
from glmfmri.thresholds.planned import PlannedThreshold, plan_threshold

Keep = Callable[[int, RunFit, Columns], None]
"""Called with a run's index, its fit and its data, before the data are let go."""


_BYTES_PER_COLUMN = 600  # a run's estimates and noise model stay until the maps are written


@dataclass(frozen=True)
class RunsToFit:
    """The plan of `fit_glm`, which is asked for no contrast until the fit has been made."""

    runs: Plan

    def __post_init__(self) -> None:
        check_learnable(self.runs.designs)

    @property
    def memory(self) -> float:
        return _memory(self.runs)

    def fit(self, progress: Progress) -> Fit:
        return fit_plan(self.runs, progress)


@dataclass(frozen=True)
class FitPlan(RunsToFit):
    """The plan of a fit that is to be written, with all that is asked of it."""

    inputs: FitInputs
    request: Request
    estimable: dict[str, Weights]
    """The contrasts that get maps, by name."""
    labels: dict[str, str]
    """What stands for the name of every contrast in file names."""
    threshold: PlannedThreshold
    regions: SubjectRegions | None
    notices: tuple[str, ...]

    @property
    def unsmoothed(self) -> np.ndarray:
        """The columns that are also read as they are, since smoothing mixes regions' signals."""
        return self.regions.columns if self.regions and self.runs.model.smooth else np.zeros(0, int)

    @property
    def memory(self) -> float:
        return _memory(self.runs, len(self.unsmoothed), bool(self.threshold.options.permutations))


def plan_fit(inputs: FitInputs, keywords: FitKeywords) -> FitPlan:
    """Check the runs, contrasts, threshold and regions, and place them in the data's space."""
    (runs, request), options = _open(inputs, keywords.model), keywords.threshold
    if inputs.threshold_mask is not None:
        options = ThresholdTable(**options.given(), mask=inputs.threshold_mask)
    _check_threshold(options, runs.model, request)
    asked = Regions() if inputs.regions is None else Regions.of(inputs.regions)
    threshold = plan_threshold(options, runs.space, asked, inputs.for_subject)
    estimable, of_contrasts = request.estimable(runs.designs, bool(runs.model.ridge))
    notices, placed = (*runs.notices, *threshold.notices, *of_contrasts), None
    if asked:
        regions = inputs.for_subject(asked)
        placed = place_regions(regions, runs.space, runs.designs, request.weights, request.shared)
        notices += placed.notices
    labels = file_labels(request.names)
    return FitPlan(runs, inputs, request, estimable, labels, threshold, placed, notices)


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


def _memory(runs: Plan, unsmoothed: int = 0, is_permuted: bool = False) -> float:
    """The bytes that a fit holds at its peak. If memory is short, it holds one run at a time."""
    volumes = [len(design.kept) for design in runs.designs]
    series = 6 * max(volumes)
    if is_permuted:  # a run is read again in float64, beside the directions
        series = 12 * max(volumes) + 4 * min(sum(volumes), MOST_DOF)
    kept = _BYTES_PER_COLUMN * len(volumes) + bytes_per_column(runs.designs)
    held = max(spare_bytes(runs, unsmoothed), bytes_ahead(runs, unsmoothed))
    others = 4 * max(volumes) * unsmoothed + held
    return runs.space.n_columns * (series + kept) + others


@censors_empty_volumes
def fit_plan(
    plan: Plan, progress: Progress, keep: Keep | None = None, reader: RunReader | None = None
) -> Fit:
    """Fit every run of a plan, and check the result. A `reader` may hold the runs for later."""
    is_learnt = plan.designs[0].response.is_learnt  # each run is then looked at twice
    reader = reader or (OnceReader if is_learnt else RunReader)(plan, progress)
    learner = learn_subject(plan, reader) if is_learnt else None
    fits, scans = [], []
    reader.expect(range(len(plan.runs)))
    for index, opened in enumerate(plan.runs):
        run, columns = fit_one(plan, index, reader, learner)
        if keep is not None:
            keep(index, run, columns)
        # The timing is judged against the response that was asked for, and not one fitted to it.
        as_given = FactoredDesign(opened.design, run.factors)
        scans.append(scan_run(as_given, reader.sample(columns), plan.model.amplitude_column))
        fits.append(run)
        del columns  # or two runs would be in memory while the next is read
    checks = check_timing(scans, plan.model.onset_shift).plus(check_runs(fits, plan.motion))
    notices = [*plan.notices, *by_run([_notices_of(run, plan.space.noun) for run in fits])]
    if learner is None:
        response, checks = None, check_fixed_response(checks, scans, plan.designs[0].response)
    else:
        fits, response = learner.finish(fits)
        checks = check_learnt_response(checks, response.subject)
    fit, subject = plan.assemble(fits), response.subject if response else None
    notices += [*fit.notices, *undone_shift(subject, plan.model.onset_shift)]
    return replace(fit, notices=tuple(notices), checks=checks, response=response)


def fit_one(
    plan: Plan, index: int, reader: RunReader, learner: ResponseLearner | None = None
) -> tuple[RunFit, Columns]:
    """Read and fit the run with this index. Its data are returned too."""
    run, columns = plan.runs[index], reader.read(index)
    design = run.design if learner is None else learner.designs[index]
    fit = fit_run(columns.values, columns.offset, design, plan.model.noise, reader.progress(index))
    if not fit.tested.any():
        raise InputError(
            f"Every voxel of {run.series.name} in the mask is constant or not finite, so there is "
            "nothing to fit. Check the mask, and censor any volume that holds NaN."
        )
    if learner is not None:
        learner.add(index, fit, columns.values)
    return fit, columns


def _notices_of(run: RunFit, noun: str) -> list[str]:
    notices: list[str] = []
    if untested := int((~run.tested).sum()):
        counts = f"{untested:,} of {len(run.tested):,} {noun}"
        text = f"{counts} are constant or not finite, and were left out."
        notices.append(Notice("untested_voxels", text))
    return notices if run.noise is None else notices + run.noise.notices
