"""The first-level fit as an analysis, with its function, its command and its part in a study."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import pandas as pd

from glmfmri.analyses.fit import FitInputs, FitInterface, FitKeywords
from glmfmri.analyses.fit.compute import (
    FitPlan,
    RunsToFit,
    lacking_parts,
    plan_fit,
)
from glmfmri.analyses.fit.saved import FitRecord, SavedFit
from glmfmri.analyses.fit.write import FitWriter
from glmfmri.design import Design
from glmfmri.engine.offers import Offer
from glmfmri.engine.result import Result
from glmfmri.engine.step import OnPage, Subject, SubjectStep, Tables
from glmfmri.errors import InputError, OptionError, counted, warn_of
from glmfmri.glm import Fit, Noise
from glmfmri.inference.options import InferenceOptions
from glmfmri.io.sidecars import read_sidecar
from glmfmri.options import takes
from glmfmri.parallel import Progress, no_progress
from glmfmri.report.finding import Finding
from glmfmri.report.words import defined, joined, peak, peak_place
from glmfmri.results.folder import OutputFolder, Transaction
from glmfmri.results.maps import contrast_stem
from glmfmri.results.provenance import InputFile
from glmfmri.results.saved import Saved
from glmfmri.runs.contrasts import Request, weight_terms
from glmfmri.runs.event_counts import event_counts, fewest_events
from glmfmri.runs.model import Model
from glmfmri.runs.opening import open_plan
from glmfmri.runs.plan import Plan
from glmfmri.runs.run import Run
from glmfmri.saving import Origin, with_origin
from glmfmri.table import Table, number
from glmfmri.thresholds.record import map_finding

if TYPE_CHECKING:
    from glmfmri.report.brains import Scene
    from glmfmri.report.page import Chapter
    from glmfmri.runs.ppi import PpiPlan


Fittable: TypeAlias = "RunsToFit | PpiPlan"


class FirstLevel(FitInterface, SubjectStep[Any, Any, FitRecord]):
    title = "First-level fit"
    options = Model
    result = SavedFit
    record = FitRecord
    tables = ("model", "confounds")

    def depends_on(self, tables: Tables) -> Mapping[str, Any]:
        used = (*self.tables, "contrasts", "threshold", "regions")
        return {name: tables.options(name) for name in used}

    def given_by(self, subject: Subject) -> tuple[FitInputs, FitKeywords]:
        options = subject.tables.options
        runs = subject.plan_runs(options("model"))
        request = subject.contrasts(runs)
        rare = _too_rare(request, runs.designs, options("exclude").min_events)
        inputs = FitInputs(
            runs,
            contrast=replace(request, gaps=(*request.gaps, *rare)),
            regions=options("regions") or None,
            has_report=subject.has_report,
            for_subject=subject.resolve_regions,
            run_prefixes=subject.run_prefixes,
        )
        return inputs, FitKeywords(runs.model, options("threshold"))

    plan = staticmethod(plan_fit)

    def memory(self, plan: Fittable) -> float:
        return plan.memory

    def gaps(self, plan: FitPlan) -> Mapping[str, str]:
        unreadable = plan.request.unreadable.items()
        gaps = {name: f"No subject has {name!r}. {why}" for name, (_, why) in unreadable}
        for name in lacking_parts(plan.threshold.options, plan.request):
            gaps[name] = f"A conjunction needs {name!r}, and no contrast has that name."
        lacking = plan.regions.lacking if plan.regions else {}
        gaps |= {f"the region {name}": why for name, why in lacking.items()}
        return gaps | {gap: gap for gap in plan.request.gaps}

    def main_files(self, plan: FitPlan) -> Iterable[str]:
        stems = [contrast_stem("", label, "z") for label in plan.labels.values()]
        return [stem + plan.runs.space.extension for stem in [*stems, "mask"]]

    def compute(self, plan: Fittable, progress: Progress = no_progress) -> Fit:
        return plan.fit(progress)

    def work_in(self, plan: FitPlan, folder: OutputFolder, progress: Progress) -> FitWriter:
        """The parts of the earlier job that still hold are taken over, and so may the fit be."""
        self.require_memory(plan)
        return FitWriter(plan, progress, earlier=folder.basis or folder.saved())

    def as_computed(
        self, plan: Plan, result: Fit, progress: Progress, **choices: Any
    ) -> tuple[FitPlan, FitWriter]:
        """The runs are read again for the report's series and spectra, but are not fitted again."""
        _require_same_series(plan)
        inputs = FitInputs(plan, contrast=choices["contrasts"], regions=choices["regions"])
        threshold = InferenceOptions.asked(choices["threshold"])
        whole = plan_fit(inputs, FitKeywords(plan.model, threshold))
        return whole, FitWriter(whole, progress, None, result)

    def write(self, plan: FitPlan, result: Any, out: Transaction, progress: Progress) -> FitRecord:
        return result.write(out)

    def summary(self, result: Result) -> Iterator[str | Table]:
        record, space = result.record, result.space
        yield (
            f"{counted(len(record.runs), 'run')}, {space.n_columns:,} {space.noun}, "
            f"{counted(len(record.contrasts), 'contrast')}. Noise model: {record.model.noise}. "
            f"Effects are in {record.unit}."
        )
        yield contrasts_table(record)
        for name, inference in record.conjunctions.items():
            yield f"Conjunction {name}: {inference.surviving:,} at {inference.label}."

    def lacks_for_report(self, saved: Saved) -> bool:
        record = saved.record(FitRecord)
        peaked = (name for name, about in record.contrasts.items() if about.peak_z is not None)
        return any(f"peak of {name}" not in record.parts for name in peaked)

    def missing(self, saved: Saved) -> Sequence[str]:
        return [name for name, about in saved.record(FitRecord).contrasts.items() if not about.runs]

    def fewest_events(self, saved: Saved, offer: Offer) -> int | None:
        record = saved.record(FitRecord)
        if not record.quality:
            raise InputError(f"min_events needs counts that {saved.job} lacks. Run it again.")
        used = record.contrasts[offer.name].runs if offer.name in record.contrasts else ()
        runs = [run for k, run in enumerate(record.quality, 1) if k in used or not used]
        counts = [dict.fromkeys(offer.conditions, 0), *(run.events for run in runs)]
        return fewest_events((column for column, _ in offer.weights), counts)

    def offers(self, saved: Saved) -> Iterator[Offer]:
        record = saved.record(FitRecord)
        conditions = frozenset(name for run in record.quality for name in run.events)
        for name, about in record.contrasts.items():
            if about.inference is not None:
                file = saved.image_name(contrast_stem(record.prefix, about.label, "effect"))
                weights = weight_terms(read_sidecar(saved.folder / file).get("Weights", []))
                yield Offer(name, file, about.expression, weights, conditions=conditions)

    def methods(self, jobs: Sequence[Saved]) -> str:
        from glmfmri.analyses.fit.report import fit_sentences

        return " ".join(fit_sentences([*map(SavedFit, jobs)]))

    def scene(self, saved: Saved) -> "Scene":
        from glmfmri.analyses.fit.report import mean_scene

        return mean_scene(SavedFit(saved))

    def hypotheses(self, saved: Saved) -> Iterator[Finding]:
        record, noun = saved.record(FitRecord), SavedFit(saved).space.noun
        for name, about in record.contrasts.items():
            title, tested = f"Contrast: {name}", defined(name, about.expression)
            if about.inference is None:
                yield Finding(title, tested, f"Not tested: {about.missing}")
                continue
            strongest = peak(about.peak_z, about.peak_place, about.peak_mm)
            yield map_finding(about.inference, title, tested, noun, strongest, record.small_volume)
        for name, joint in record.conjunctions.items():
            tested = f"the conjunction of {joined(joint.conjunction_of)}"
            yield map_finding(joint, f"Conjunction: {name}", tested, noun, "", record.small_volume)

    def chapter(self, saved: Saved, place: OnPage) -> "Chapter":
        from glmfmri.analyses.fit.report import fit_chapter

        return fit_chapter(SavedFit(saved), place)


def contrasts_table(record: FitRecord) -> Table:
    """A row for each contrast."""
    contrasts = record.contrasts.values()
    at = "At" if any(about.peak_place for about in contrasts) else "At x, y, z (mm)"
    rows = [
        {
            "contrast": name,
            "expression": about.expression,
            "test": about.kind,
            "runs": f"{len(about.runs)} of {len(record.runs)}",
            "peak z": about.missing or number(about.peak_z, 2),
            at: peak_place(about.peak_place, about.peak_mm),
            "surviving": about.inference and number(about.inference.surviving),
            "clusters": about.inference and number(about.inference.clusters),
        }
        for name, about in record.contrasts.items()
    ]
    labels = dict.fromkeys(about.inference.label for about in contrasts if about.inference)
    return Table(pd.DataFrame(rows), f"Threshold: {'; '.join(labels)}." if labels else "")


def _require_same_series(plan: Plan) -> None:
    for bold in (run["bold"] for run in plan.records):
        if isinstance(bold, InputFile) and (bold.has_changed or not bold.path.exists()):
            raise InputError(
                f"{bold.path} has changed or gone since the fit, whose report is drawn from it. "
                "Fit again, or save single maps with fit.contrast(...).save(folder)."
            )


def _too_rare(request: Request, designs: Sequence[Design], least: int | None) -> Iterator[str]:
    """Each contrast that min_events would keep this subject out of."""
    counts = [dict(event_counts(design)) for design in designs] if least else []
    for name, weights in request.weights.items():
        fewest = fewest_events(dict(weight_terms(weights.named_rows)), counts)
        if least and fewest is not None and fewest < least:
            yield f"min_events would leave everyone out of {name!r}. Lower it."


STEP = FirstLevel()


@takes(Model)
def fit_glm(
    runs: Run | Iterable[Run],
    mask: Any = None,
    hrf: Any = "spm",
    high_pass: float | None = 128,
    noise: Noise = "auto",
    smooth: float | None = None,
    ridge: float | Literal["auto"] | None = None,
    *,
    ppi: Any = None,
    interaction: Literal["neural", "bold"] | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> Fit:
    """Fit a GLM to every voxel of one or more `runs`; then call `.contrast("face - house")`.

    `runs` are a `glmfmri.Run` or a list of them, all of one subject. `mask` is a path, an image or
    a boolean array, and is computed if not given. `noise` names the noise model, and `ridge` adds
    estimates with that penalty. `high_pass` is in seconds and `smooth` in mm.
    `hrf="auto"` learns the response, and keeps it in `.response`.
    `glmfmri.Model` describes these and the other `options`. Whatever was decided or left out is
    raised as a `GlmfmriWarning` and kept in `.notices`. So are the checks that need attention,
    which are kept with the others in `.checks`.

    `ppi` is a seed region, as `Regions.of` takes it. The model then has its series, "seed", and
    its interaction with each condition, as in "face:ppi". Those are formed after deconvolution,
    or from the series itself if `interaction` is "bold".

    >>> import glmfmri as gf, numpy as np, pandas as pd
    >>> events = pd.DataFrame({"onset": [10, 70, 130], "duration": 20, "trial_type": "tap"})
    >>> series = np.random.default_rng(0).normal(100, 1, (90, 50))
    >>> series[:, 7] += 5 * gf.design_matrix(events, 2 * np.arange(90)).frame["tap"]
    >>> gf.fit_glm(gf.Run(series, events, tr=2)).contrast("tap").peak
    7
    """
    model = Model(hrf=hrf, high_pass=high_pass, noise=noise, smooth=smooth, ridge=ridge, **options)
    if interaction is not None and ppi is None:
        raise OptionError("The option interaction belongs to a PPI. Give a seed as ppi.")
    opened, how = open_plan(runs, mask, model), interaction or "neural"
    plan: Fittable
    if ppi is None:
        plan, origin = RunsToFit(opened), Origin("fit", opened)
    else:
        from glmfmri.runs.ppi import plan_one_seed  # a plain fit does without its solvers

        plan, origin = plan_one_seed(opened, ppi, how), Origin("connectivity", (opened, ppi, how))
    fit = with_origin(STEP.work(plan, progress), *origin)
    warn_of((*fit.notices, *fit.checks.warnings))
    return fit
