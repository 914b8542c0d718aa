"""The first-level fit as a step."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from glmfmri.analyses.fit.contrasts import Request
from glmfmri.analyses.fit.diagnostics import PeakSeries
from glmfmri.analyses.fit.fit import fit_plan
from glmfmri.analyses.fit.plan import FitPlan, lacking_parts, plan_fit
from glmfmri.analyses.fit.quality import event_counts, fewest_events
from glmfmri.analyses.fit.record import FitRecord
from glmfmri.analyses.fit.response.learn import bytes_per_column
from glmfmri.analyses.fit.write import Fitted, write_fit
from glmfmri.analyses.regions.courses import RegionSeries
from glmfmri.analyses.step import Offer, OnPage, Subject, SubjectStep, Tables
from glmfmri.design import Design
from glmfmri.errors import InputError
from glmfmri.glm import RunFit
from glmfmri.glm.null_directions import MOST_DOF
from glmfmri.io.sidecars import read_sidecar
from glmfmri.io.stream import Columns
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.folder import Transaction
from glmfmri.results.maps import contrast_stem
from glmfmri.results.saved import Saved
from glmfmri.runs.model import Model

if TYPE_CHECKING:
    from glmfmri.report.brains import Scene
    from glmfmri.report.page import Chapter

_BYTES_PER_COLUMN = 400  # a run's estimates and noise model stay until the maps are written


class FitStep(SubjectStep[FitPlan, Fitted, FitRecord]):
    title = "First-level fit"
    options = Model
    record = FitRecord
    tables = ("model", "confounds")

    def depends_on(self, tables: Tables) -> Mapping[str, Any]:
        used = (*self.tables, "contrasts", "threshold", "regions")
        return {name: tables.options(name) for name in used}

    def plan(self, subject: Subject) -> FitPlan:
        runs = subject.plan_runs(subject.tables.options("model"))
        request = subject.contrasts(runs)
        rare = _too_rare(request, runs.designs, subject.tables.options("exclude").min_events)
        return plan_fit(
            runs,
            replace(request, gaps=(*request.gaps, *rare)),
            threshold=subject.tables.options("threshold"),
            regions=subject.tables.options("regions"),
            own=subject.own,
            prefix=subject.prefix,
            run_prefixes=subject.run_prefixes,
        )

    def notices(self, plan: FitPlan) -> Sequence[str]:
        unreadable = {name: why for name, (_, why) in plan.request.unreadable.items()}
        missing = (
            Notice("missing_contrast", f"{name!r} will be missing. {why}")
            for name, why in (unreadable | plan.refused).items()
        )
        return [*plan.runs.notices, *missing]

    def gaps(self, plan: FitPlan) -> Mapping[str, str]:
        unreadable = plan.request.unreadable.items()
        gaps = {name: f"No subject has {name!r}. {why}" for name, (_, why) in unreadable}
        for name in lacking_parts(plan.threshold, plan.request):
            gaps[name] = f"A conjunction needs {name!r}, and no contrast has that name."
        lacking = plan.regions.lacking if plan.regions else {}
        gaps |= {f"the region {name}": why for name, why in lacking.items()}
        return gaps | {gap: gap for gap in plan.request.gaps}

    def memory(self, plan: FitPlan) -> float:
        """One run's masked series is held at a time."""
        volumes = [len(design.kept) for design in plan.runs.designs]
        series = 6 * max(volumes)
        if plan.threshold.permutations:  # a run is read again in float64, beside the directions
            series = 12 * max(volumes) + 4 * min(sum(volumes), MOST_DOF)
        kept = _BYTES_PER_COLUMN * len(volumes) + bytes_per_column(plan.runs.designs)
        localisers = plan.regions.localisers.values() if plan.regions else ()
        parcels = 4 * sum(volumes) * sum(len(each.parcel) for each in localisers)
        return parcels + plan.runs.space.n_columns * (series + kept)

    def main_files(self, plan: FitPlan) -> Iterable[str]:
        stems = [contrast_stem(plan.prefix, label, "z") for label in plan.labels.values()]
        return [stem + plan.runs.space.extension for stem in [*stems, f"{plan.prefix}mask"]]

    def compute(self, plan: FitPlan, progress: Progress = no_progress) -> Fitted:
        series = PeakSeries(plan.runs, plan.estimable)
        of_regions = RegionSeries(plan.regions) if plan.regions else None

        def keep(index: int, run: RunFit, columns: Columns) -> None:
            series.keep(index, run, columns)
            if of_regions is not None:
                of_regions.keep(index, run, columns)

        return Fitted(fit_plan(plan.runs, progress, keep), series, of_regions)

    def write(
        self, plan: FitPlan, result: Fitted, out: Transaction, progress: Progress
    ) -> FitRecord:
        return write_fit(plan, result, out, progress)

    def missing(self, saved: Saved) -> Sequence[str]:
        return [name for name, found in saved.record(FitRecord).contrasts.items() if not found.runs]

    def methods(self, jobs: Sequence[Saved]) -> str:
        from glmfmri.analyses.fit.methods import pooled_methods

        return pooled_methods(jobs)

    def fewest_events(self, saved: Saved, offer: Offer) -> int | None:
        record = saved.record(FitRecord)
        if not record.quality:
            raise InputError(f"min_events needs counts that {saved.job} lacks. Run it again.")
        used = record.contrasts[offer.name].runs if offer.name in record.contrasts else ()
        runs = [run for k, run in enumerate(record.quality, 1) if k in used or not used]
        return fewest_events((column for column, _ in offer.weights), [run.events for run in runs])

    def offers(self, saved: Saved) -> Iterator[Offer]:
        record = saved.record(FitRecord)
        for name, found in record.contrasts.items():
            if found.inference is not None:
                file = saved.image_name(contrast_stem(record.prefix, found.label, "effect"))
                rows = read_sidecar(saved.folder / file).get("Weights", [])
                terms = (term for row in rows for term in sorted(row.items()))
                weights = ((column, round(w, 9)) for column, w in terms if w)
                yield Offer(name, file, found.expression, tuple(weights))

    def scene(self, saved: Saved) -> "Scene":
        from glmfmri.analyses.fit.chapter import mean_scene

        return mean_scene(saved)

    def chapter(self, saved: Saved, place: OnPage) -> "Chapter":
        from glmfmri.analyses.fit.chapter import fit_chapter

        return fit_chapter(saved, place)


def _too_rare(request: Request, designs: Sequence[Design], least: int | None) -> Iterator[str]:
    """Each contrast that min_events would keep this subject out of."""
    counts = [dict(event_counts(design)) for design in designs] if least else []
    for name, weights in request.weights.items():
        columns = [c for c, w in zip(weights.columns, weights.matrix.T, strict=True) if w.any()]
        if least and (fewest_events(columns, counts) or least) < least:
            yield f"min_events would leave everyone out of {name!r}. Lower it."


STEP = FitStep()
