"""Connectivity as an analysis: its inputs, its plan, and what it offers the group level."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from glmfmri.analyses.connectivity.compute import (
    DESIGNS,
    PAIRS,
    ConnectivityPlan,
    ConnectivityRecord,
    Fitted,
    MapRecord,
    SavedConnectivity,
    Writer,
)
from glmfmri.analyses.connectivity.options import (
    TITLES,
    ConnectivityOptions,
    ConnectivityTable,
    Kind,
)
from glmfmri.analyses.connectivity.ppi import Ppi
from glmfmri.analyses.connectivity.series import BetaSeries, too_few_trials, why_untestable
from glmfmri.analyses.trials.compute import TrialsPlan, open_trial_runs, plan_trials
from glmfmri.design import cells, get_response
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.offers import Offer
from glmfmri.engine.result import Result
from glmfmri.engine.step import Flag, OnPage, Subject, SubjectStep
from glmfmri.errors import (
    InputError,
    OptionError,
    counted,
    listing,
    suggestion,
    warn_of,
)
from glmfmri.glm.connectivity.ppi import stimuli_in
from glmfmri.glm.expressions import ContrastSpec, Weights
from glmfmri.group.places.wording import outcome
from glmfmri.inference.options import InferenceOptions, ThresholdOptions
from glmfmri.io.regions import RegionColumns, Regions
from glmfmri.io.regions.placing import is_hemisphere
from glmfmri.io.space import Space
from glmfmri.notices import Notice
from glmfmri.options import takes
from glmfmri.parallel import Progress, no_progress
from glmfmri.patterns.options import NOT_FOR_TRIALS, TrialOptions
from glmfmri.patterns.places import named_places
from glmfmri.report.finding import Finding
from glmfmri.results.folder import Transaction
from glmfmri.results.maps import contrast_stem
from glmfmri.results.saved import Saved
from glmfmri.runs.contrasts import MISSING, Request, request_of, share_contrasts
from glmfmri.runs.event_counts import fewest_events
from glmfmri.runs.model import Model
from glmfmri.runs.opening import open_plan
from glmfmri.runs.plan import Plan
from glmfmri.runs.ppi import PpiPlan, check_model
from glmfmri.runs.run import Run, as_runs
from glmfmri.saving import with_origin
from glmfmri.table import Table, number
from glmfmri.thresholds.options import ThresholdTable
from glmfmri.thresholds.planned import ForSubject, plan_threshold
from glmfmri.thresholds.record import map_finding

if TYPE_CHECKING:
    from glmfmri.report.page import Chapter

MOST_DEFAULT_SEEDS = 20

_OF_THRESHOLD = {*ThresholdOptions.model_fields, "mask", "atlas"} - {"conjunctions"}
_NOT_PERMUTED = Notice(
    "not_permuted",
    "A subject's connectivity maps are not permuted. They get the parametric threshold.",
)


@dataclass(frozen=True)
class ConnectivityInputs:
    """The runs, the regions among which the seeds are, and the contrasts of conditions."""

    runs: Sequence[Run] | Plan
    regions: Any = None
    contrast: Any = None
    """Anything that `request_of` takes."""
    mask: Any = None
    for_subject: ForSubject = lambda regions: regions
    atlas: Any = None
    estimated: TrialsPlan | None = None
    """The plan of trials that have been estimated already, whose events may have changed since."""


class ConnectivityKeywords(NamedTuple):
    method: ConnectivityOptions
    model: Model
    threshold: ThresholdOptions


def plan_connectivity(
    inputs: ConnectivityInputs, keywords: ConnectivityKeywords
) -> ConnectivityPlan:
    """Check the runs, place the seeds, and find which contrasts each method can test."""
    (options, model, asked), for_subject = keywords, inputs.for_subject
    if not isinstance(inputs.runs, Plan):  # trials that are estimated already may have any response
        check_model(model)
    regions, mask = named_places(inputs.regions, inputs.atlas, inputs.mask)
    runs = open_plan(inputs.runs, mask, model)
    if not regions and not runs.space.parcels:
        raise OptionError(
            "Give a seed, with --sphere NAME=X,Y,Z,RADIUS, --region-mask or --atlas. A study takes "
            "its seeds from [regions], as in spheres = { fusiform = [42, -54, -18, 8] }."
        )
    regions = regions or Regions(only=("*",))
    request = request_of(inputs.contrast, runs.designs)
    threshold = ThresholdTable(**{k: v for k, v in asked.given().items() if k in _OF_THRESHOLD})
    if runs.model.response_time and "ppi" not in options.kinds:
        if not request.shared:
            raise OptionError("Beta series give each trial its own size. Leave response_time out.")
        # A study has it for its other steps, and these methods must not claim it.
        runs = replace(runs, model=runs.model.model_copy(update={"response_time": None}))
    planned = plan_threshold(threshold, runs.space, regions, for_subject)
    placed = for_subject(regions).fixed.on(runs.space, request.shared)
    notices = (*runs.notices, *planned.notices, *placed.notices)
    is_partial = request.shared and is_hemisphere(runs.space)
    seeds = _seeds(options, regions, placed, runs.space, is_partial)
    if is_partial:
        text = "Each hemisphere is a file of its own, so seeds are related only to their own side."
        notices += (Notice("within_hemisphere", text),)
    # Without seeds every region is one, for the pairs alone.
    seeded = RegionColumns((*seeds,), (*seeds.values(),), placed.n_columns) if seeds else placed
    ppi = PpiPlan(runs, seeded, options.interaction) if "ppi" in options.kinds else None
    trials = None
    if "series" in options.kinds:
        trials = inputs.estimated or _plan_trials(runs, options)
    contrasts: dict[Kind, dict[str, Weights]] = {kind: {} for kind in options.kinds}
    refused = {}
    for kind, (name, weights) in product(options.kinds, request.weights.items()):
        if reason := _why_untestable(weights, runs, trials if kind == "series" else None):
            refused[f"{name}_{kind}"] = reason
        else:
            contrasts[kind][name] = weights
    refused = request.left_out(refused, any(contrasts.values()))
    notices += tuple(Notice(MISSING, f"{name} is left out. {why}") for name, why in refused.items())
    if getattr(asked, "permutations", None):
        notices += (_NOT_PERMUTED,)
    return ConnectivityPlan(
        runs, planned, options, regions, placed, seeds, contrasts, refused, ppi, trials, notices
    )


def _seeds(
    options: ConnectivityOptions,
    regions: Regions,
    placed: RegionColumns,
    space: Space,
    is_partial: bool,
) -> dict[str, np.ndarray]:
    """The columns of each seed. A hemisphere `is_partial`, and may lack any."""
    columns = {str(name): members for name, members in placed}
    single, names = [*regions.masks, *regions.spheres], [*columns]
    seeds = dict[str, None]()
    for pattern in options.seeds:
        matches = cells.matching(pattern, list(dict.fromkeys([*names, *single])))
        if not (matches or is_partial):
            raise OptionError(
                f"No region with data is called {pattern!r}. {suggestion(pattern, names)}"
            )
        seeds |= dict.fromkeys(matches)
    if not options.seeds:
        seeds = dict.fromkeys(single or (names if len(names) <= MOST_DEFAULT_SEEDS else ()))
        if not seeds and names and "ppi" in options.kinds and not space.parcels:
            raise OptionError(
                f"Each of {len(names)} regions would be a seed, with maps of its own. Choose with "
                f"the option seeds, as in {names[0]!r}, or give '*' for all. For just the pairs, "
                "give the atlas as the option parcels."
            )
    if (empty := [name for name in seeds if name not in names]) and not is_partial:
        raise InputError(
            f"The seed {listing(empty)} is empty: none of it lies in the mask. Give it in the same "
            "space as the data, or make it larger."
        )
    return {name: columns[name] for name in seeds if name in columns}


def _plan_trials(runs: Plan, options: ConnectivityOptions) -> TrialsPlan:
    """Regions are read without smoothing, and the voxels' estimates are smoothed afterwards."""
    given = {k: v for k, v in runs.model.given().items() if k not in (*NOT_FOR_TRIALS, "smooth")}
    is_one_curve = list(get_response(runs.model.hrf).kernels) == [""]
    given["hrf"] = runs.model.hrf if is_one_curve else "spm"
    of_trials = TrialOptions(method=options.estimates, trials=options.trials)
    mask = runs.mask if runs.model.parcels else runs.space.mask
    return plan_trials(open_trial_runs(runs.runs, mask, Model(**given)), of_trials)


def _why_untestable(weights: Weights, runs: Plan, trials: TrialsPlan | None) -> str | None:
    """Why a contrast cannot be tested in the beta series of `trials`, or without them in a PPI."""
    if trials:
        return why_untestable(weights, {*trials.table["trial_type"]}, too_few_trials(trials.table))
    terms = {term for design in runs.designs for term in stimuli_in(design)}
    others = [column for column in weights.columns if column not in terms]
    return f"{listing(others)} is no condition, and so has no interaction." if others else None


class ConnectivityStep(SubjectStep[ConnectivityPlan, Fitted, ConnectivityRecord]):
    title = "Connectivity"
    inputs = ConnectivityInputs
    keywords = ConnectivityKeywords
    without = ("conjunctions",)
    flags = {
        "contrast": Flag(
            list[str],
            "NAME=EXPRESSION of conditions, as in 'faces=face - house'; repeat it for more. By "
            "default each condition by itself.",
        )
    }
    options = ConnectivityTable
    result = SavedConnectivity
    record = ConnectivityRecord
    needs = ("fit",)
    tables = ("connectivity", "regions")

    def given_by(self, subject: Subject) -> tuple[ConnectivityInputs, ConnectivityKeywords]:
        tables = subject.tables
        options, model = tables.options("connectivity"), tables.options("model")
        # The allowance for misfit takes the place of a learnt response.
        plain = {"ridge": None, "hrf": "spm" if model.hrf == "auto" else model.hrf}
        runs = subject.plan_runs(model.model_copy(update=plain))
        request = share_contrasts(options.contrasts or tables.options("contrasts"), runs.designs)
        regions, resolve = tables.options("regions").fixed or None, subject.resolve_regions
        inputs = ConnectivityInputs(runs, regions, request, for_subject=resolve)
        return inputs, ConnectivityKeywords(options, runs.model, tables.options("threshold"))

    plan = staticmethod(plan_connectivity)

    def gaps(self, plan: ConnectivityPlan) -> Mapping[str, str]:
        """Some of the model's contrasts may not suit, and a hemisphere may lack a seed."""
        is_asked = getattr(plan.options, "contrasts", None) or not all(plan.contrasts.values())
        refused = plan.refused.items() if is_asked else ()
        gaps = {name: f"No subject has the connectivity {name}. {why}" for name, why in refused}
        for pattern in (p for p in plan.options.seeds if not cells.matching(p, [*plan.seeds])):
            gaps[f"the seed {pattern}"] = f"No region with data is called {pattern!r}."
        return gaps

    def memory(self, plan: ConnectivityPlan) -> float:
        of_ppi = plan.ppi.memory if plan.ppi else 0
        if plan.trials is None:
            return of_ppi
        # Once they are estimated, the trials are held with a copy and with a few seeds' maps.
        held = 12 * len(plan.trials.table) * plan.runs.space.n_columns
        return max(of_ppi, plan.trials.memory, held)

    def main_files(self, plan: ConnectivityPlan) -> Iterable[str]:
        maps = (contrast_stem("", label, "z") for label in plan.labels.values())
        return [f"{DESIGNS}.json", *(stem + plan.runs.space.extension for stem in maps)]

    def compute(self, plan: ConnectivityPlan, progress: Progress = no_progress) -> Fitted:
        """Nothing yet: the seeds are fitted as their maps are written."""
        return None

    def as_computed(
        self, plan: Any, result: Fitted, progress: Progress, **choices: Any
    ) -> tuple[ConnectivityPlan, Fitted]:
        """For `beta_series`, `fit_ppi` and `fit_glm(ppi=...)`, which are not fitted again."""
        threshold = InferenceOptions.asked(choices["threshold"])
        if choices.get("regions") is not None or threshold.given().keys() - _OF_THRESHOLD:
            raise OptionError(
                "Connectivity is saved without regions, conjunctions or permutations. Leave them "
                "out, or save the result of gf.threshold or gf.region_table."
            )
        contrasts, trials = choices.get("contrasts"), None
        if isinstance(result, BetaSeries):
            (runs, regions, options), trials = _of_series(*plan), plan[0]
        elif isinstance(result, Ppi):
            runs, regions, options = plan.runs, plan.asked, plan.options
            contrasts = Request(plan.contrasts["ppi"], optional=False)
        else:
            runs, regions, interaction = plan
            options = ConnectivityOptions(interaction=interaction)
        inputs = ConnectivityInputs(runs, regions, contrasts, estimated=trials)
        keywords = ConnectivityKeywords(options, runs.model, threshold)
        return plan_connectivity(inputs, keywords), result

    def write(
        self, plan: ConnectivityPlan, result: Fitted, out: Transaction, progress: Progress
    ) -> ConnectivityRecord:
        return Writer(plan, out, progress).write(result)

    def summary(self, result: Result) -> Iterator[str | Table]:
        record = result.record
        seeds = f"with {counted(len(record.seeds), 'seed')}" if record.seeds else "between regions"
        titles = " and ".join(TITLES[kind] for kind in record.options.kinds)
        yield f"{titles} in {counted(len(record.runs), 'run')}, {seeds}."
        if record.maps:
            yield maps_table(record)

    def missing(self, saved: Saved) -> Sequence[str]:
        return saved.record(ConnectivityRecord).missing

    def methods(self, jobs: Sequence[Saved]) -> str:
        from glmfmri.analyses.connectivity.report import pooled_methods

        return pooled_methods(jobs)

    def fewest_events(self, saved: Saved, offer: Offer) -> int | None:
        counts = saved.record(ConnectivityRecord).events
        return fewest_events((name for name, _ in offer.weights), counts)

    def offers(self, saved: Saved) -> Iterator[Offer]:
        record = saved.record(ConnectivityRecord)
        conditions = frozenset(name for counts in record.events for name in counts)

        def offer(name: str, file: str, contrast: str, is_map: bool) -> Offer:
            expression, weights = record.expressions[contrast], record.weights[contrast]
            return Offer(name, file, expression, weights, conditions, is_map=is_map)

        for name, about in record.maps.items():
            if about.inference is not None:
                file = saved.image_name(contrast_stem(record.prefix, about.label, "effect"))
                yield offer(name, file, about.contrast, is_map=True)
        if saved.has(file := f"{record.prefix}{PAIRS}.tsv"):
            for method, contrast in product(record.options.kinds, record.weights):
                yield offer(f"{contrast}_{method}", file, contrast, is_map=False)

    def hypotheses(self, saved: Saved) -> Iterator[Finding]:
        result = SavedResult(saved)
        for about in result.record.maps.values():
            if about.inference:
                title = map_title(about)
                yield map_finding(about.inference, title, title, result.space.noun)
        pairs = result.output("pairs") if "pairs" in result.files else pd.DataFrame()
        alpha = result.record.threshold.bound_level
        for (method, contrast), rows in pairs.groupby(["method", "contrast"]) if len(pairs) else ():
            title = f"{TITLES[method]} between regions: {contrast}"
            is_tested = "p_fwe" in rows and rows["p_fwe"].notna().any()
            yield Finding(title, title, outcome(rows, alpha, "pair") if is_tested else "Not tested")

    def chapter(self, saved: Saved, place: OnPage) -> "Chapter":
        from glmfmri.analyses.connectivity.report import connectivity_chapter

        return connectivity_chapter(SavedResult(saved), place)


def map_title(about: MapRecord) -> str:
    return f"{TITLES[about.method]} from {about.seed}: {about.contrast}"


def maps_table(record: ConnectivityRecord) -> Table:
    """A row for each map. Those that have `links` lead to their sections of a page."""
    rows = [
        {
            "map": name,
            "seed": about.seed,
            "seed's size": record.seeds[about.seed],
            "contrast": record.expressions[about.contrast],
            "surviving": about.inference and number(about.inference.surviving),
            "clusters": about.inference and number(about.inference.clusters),
        }
        for name, about in record.maps.items()
    ]
    labels = {about.inference.label for about in record.maps.values() if about.inference}
    return Table(pd.DataFrame(rows), f"Threshold: {'; '.join(sorted(labels))}." if labels else "")


def _of_series(
    trials: TrialsPlan, regions: Regions, smooth: float | None, mask: Any
) -> tuple[Plan, Regions, ConnectivityOptions]:
    """What the command would be given to make the result of `beta_series` with these arguments."""
    runs, how = trials.runs, trials.options
    if runs.model.smooth or how.denoise == "auto" or how.per == "run" or mask is not None:
        raise OptionError(
            "These series rest on smoothed, denoised, per-run or masked estimates, which the saved "
            "methods would not say. Call fit_trials with any mask and without smooth, denoise and "
            "per, or save one contrast."
        )
    runs = replace(runs, model=runs.model.model_copy(update={"smooth": smooth}))
    of_trials: dict[str, Any] = {"trials": how.trials, "estimates": how.chosen_method}
    return runs, regions, ConnectivityOptions(method="beta-series", **of_trials)


STEP = ConnectivityStep()


@takes(ConnectivityOptions, Model, without=["method", "trials", "estimates", "ridge"])
def fit_ppi(
    runs: Run | Iterable[Run],
    regions: Any = None,
    contrasts: str | Sequence[str] | Mapping[str, ContrastSpec] | None = None,
    *,
    mask: Any = None,
    atlas: Any = None,
    progress: Progress = no_progress,
    **options: Any,
) -> Ppi:
    """Fit the PPI of many seeds in one call; then call `.matrix()`, or `.contrast(seed=...)`.

    `runs` and `mask` are as in `fit_glm`, and each seed's result is that of `fit_glm(ppi=seed)`.
    `regions` is anything that `Regions.of` takes. For data in parcels they are by default all of
    those, and every one is a seed. `atlas` has the region that `mask` may name, and without
    `regions` its own are the regions. `contrasts` are of conditions, as in "faces=face - house"; by
    default each condition. `options` are `seeds`, `interaction` and those of `glmfmri.Model`.

    >>> import numpy as np, pandas as pd, glmfmri as gf
    >>> events = pd.DataFrame({"onset": range(10, 200, 40), "duration": 20, "trial_type": "face"})
    >>> bold = np.random.default_rng(0).normal(100, 1, (110, 6))
    >>> len(gf.fit_ppi(gf.Run(bold, events, tr=2), np.arange(1, 7), "face").pairs)
    30
    """
    inputs = ConnectivityInputs(as_runs(runs), regions, contrasts, mask, atlas=atlas)
    own = {name: options.pop(name) for name in ("seeds", "interaction") if name in options}
    method, model = ConnectivityOptions(**own), Model(**options)
    plan = plan_connectivity(inputs, ConnectivityKeywords(method, model, ThresholdOptions()))
    STEP.require_memory(plan)
    (ppi := Ppi(plan))._fit(progress)
    warn_of(ppi.notices)
    return with_origin(ppi, "connectivity", plan)
