"""Write everything that a fit gives, and redo only the parts whose own inputs have changed.

The estimates and each run's files are one part. Each contrast's maps, its thresholded map, the
tables of its peak, and the regions' series and values are parts that rest on it. Each contrast's
maps are made, written and let go in turn.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cache
from typing import Any, cast

import numpy as np
import pandas as pd

from glmfmri.analyses.fit.compute import fit_plan
from glmfmri.analyses.fit.keys import Keys
from glmfmri.analyses.fit.peaks import peak_outputs
from glmfmri.analyses.fit.plan import FitPlan
from glmfmri.analyses.fit.saved import (
    CURVES,
    ESTIMATES,
    RESPONSIVE_LATENCY,
    SPECTRUM,
    VOLUMES,
    FitRecord,
    RunQuality,
    describe_design,
)
from glmfmri.design.stimuli import with_response
from glmfmri.glm import Contrast, Fit, RunFit
from glmfmri.glm.checks.design import check_contrasts
from glmfmri.glm.checks.findings import Checks, describe_checks
from glmfmri.glm.checks.residuals import residual_spectrum
from glmfmri.glm.response.learnt import LearntResponse
from glmfmri.glm.stored import fit_as_arrays, fit_from_arrays
from glmfmri.io.space import Space
from glmfmri.io.stream import Columns
from glmfmri.parallel import Progress
from glmfmri.regions.courses import RegionSeries
from glmfmri.regions.subject_record import COURSES, VALUES
from glmfmri.results.arrays import read_arrays, write_arrays
from glmfmri.results.contrasts import saved_response
from glmfmri.results.folder import Transaction
from glmfmri.results.maps import contrast_maps, run_maps
from glmfmri.results.outputs import Map, Mask, Tsv, write_outputs
from glmfmri.results.parts import Part, Parts
from glmfmri.results.provenance import describe_input
from glmfmri.results.saved import Saved
from glmfmri.runs.event_counts import event_counts
from glmfmri.runs.learning import curves_table
from glmfmri.runs.plan import describe_plan
from glmfmri.runs.reading import OnceReader
from glmfmri.thresholds.batch import Batch, Key

_NO_MAPS = "not estimable"
_REGION_SERIES = "desc-means_regions.npz"


class FitWriter:
    """Call `estimate`, or `adopt` a fit that has been made, and then `write`."""

    def __init__(self, plan: FitPlan, progress: Progress, earlier: Saved | None = None) -> None:
        self._plan, self._progress, self._earlier = plan, progress, earlier
        self._keys, self._parts = Keys(plan), Parts(earlier)
        is_mixed = plan.regions and plan.runs.model.smooth  # smoothing mixes regions' signals
        self._unsmoothed = plan.regions.columns if plan.regions and is_mixed else ()
        self._reader = OnceReader(plan.runs, progress, self._unsmoothed)
        self._spectra: dict[int, pd.DataFrame] = {}

    def estimate(self) -> Fit:
        """The earlier job's fit if it is of the same runs and model, or else a new one."""
        part = self._parts.get("fit", self._keys.fit)
        if self._earlier and not part.is_new:
            return self._restored(self._earlier, part)
        return fit_plan(self._plan.runs, self._progress, self._keep, self._reader)

    def adopt(self, fit: Fit) -> Fit:
        """Read the runs of a fit that has been made, for their spectra and their peaks."""
        for index, run in enumerate(fit.runs):
            self._keep(index, run, self._reader.read(index))
        return fit

    def _keep(self, index: int, run: RunFit, columns: Columns) -> None:
        self._spectra[index] = residual_spectrum(run, columns.values)

    def _restored(self, earlier: Saved, part: Part) -> Fit:
        plan, designs = self._plan.runs, self._plan.runs.designs
        if subject := saved_response(earlier):
            designs = [with_response(design, subject.response()) for design in designs]
        arrays = read_arrays(earlier, earlier.provenance["prefix"] + ESTIMATES)
        fit = fit_from_arrays(arrays, designs, plan.space, part.fields["unit"], plan.model.ridge)
        # The fit may have censored empty volumes, which a further reading must leave out too.
        plan.runs = tuple(
            replace(opened, design=replace(opened.design, kept=run.design.kept))
            for opened, run in zip(plan.runs, fit.runs, strict=True)
        )
        return replace(fit, checks=Checks.described_by(part.fields["checks"]))

    def write(self, fit: Fit, out: Transaction) -> FitRecord:
        """Stage the fit's files, and return the record for its manifest."""
        plan, atlas, fit = (
            self._plan,
            self._plan.threshold.atlas,
            replace(fit, reread=self._reader.data),
        )
        numbered = [f"{out.prefix}run-{k + 1}_" for k in range(len(fit.runs))]
        run_prefixes = list(plan.inputs.run_prefixes) or numbered
        with self._parts.writing(out, "fit", self._keys.fit) as of_fit:
            if of_fit.is_new:
                self._write_estimates(fit, out, run_prefixes, of_fit)
        notices, contrasts, conjunctions = (
            [*plan.notices, *of_fit.notices],
            _without_maps(plan),
            dict[str, Any](),
        )
        batch, tested = plan.threshold.batch(out, self._progress), dict[str, Any]()
        for done, names in enumerate(families := self._families()):
            self._progress("Writing maps", done, len(families))
            test = cache(lambda name: fit.test(plan.estimable[name]))
            for name in names:
                maps = self._write_maps(out, name, test)
                contrasts[name] |= maps.fields
                notices += maps.notices
            decided = self._write_thresholds(fit, batch, names, test)
            conjunctions |= decided.fields["conjunctions"]
            notices += decided.notices
            tested |= decided.fields["contrasts"]
        for name, about in tested.items():
            contrasts[name] |= about["record"]
            if about["peak"]:
                self._write_peak(fit, out, name, **about["peak"])
        regions = RegionSeries(plan.regions, plan.runs.model, fit) if plan.regions else None
        if regions:
            self._write_regions(regions, out)
        if plan.request.write_more is not None:
            notices += plan.request.write_more(out, fit)
        checks = fit.checks.plus(check_contrasts(fit.runs, plan.estimable))
        out.write_json(f"{out.prefix}checks.json", describe_checks(checks))
        return FitRecord(
            **describe_plan(plan.runs),
            notices=tuple(dict.fromkeys(notices)),
            unit=fit.unit,
            contrasts=cast(Any, contrasts),
            conjunctions=conjunctions,
            warnings=checks.warnings,
            threshold=plan.threshold.options,
            atlas=describe_input(next(iter(atlas.files), atlas) if atlas else None),
            regions=regions.record(plan.inputs.regions) if regions else None,
            prefix=out.prefix,
            run_prefixes=run_prefixes,
            response=fit.response.subject if fit.response else None,
            is_noise_shared=any(run.noise and run.noise.is_shared for run in fit.runs),
            quality=of_fit.fields["quality"],
            ridge={"alphas": fit.ridge.alphas, "prior": fit.ridge.prior} if fit.ridge else None,
            parts=self._parts.described(),
        )

    def _write_estimates(
        self, fit: Fit, out: Transaction, run_prefixes: Sequence[str], part: Part
    ) -> None:
        """The saved fit, and all the files that no contrast bears on."""
        plan, arrays = self._plan.runs, fit_as_arrays(fit, self._keys.has_nuisance)
        write_arrays(out, out.prefix + ESTIMATES, arrays, is_compressed=False)
        for index, prefix in enumerate(run_prefixes):
            _write_design(out, prefix, fit.runs[index], plan.motion[index])
            out.write_table(prefix + SPECTRUM, self._spectra[index])
            write_outputs(out, plan.space, run_maps(fit.runs[index], fit.unit), prefix)
        write_outputs(out, plan.space, [Mask()], out.prefix)
        if fit.response is not None:
            _write_response(out, plan.space, fit.response)
        part.notices += [notice for notice in fit.notices if notice not in plan.notices]
        part.fields = {"unit": fit.unit, "checks": describe_checks(fit.checks)}
        part.fields["quality"] = [*map(_quality, fit.runs)]

    def _families(self) -> list[list[str]]:
        """The names of the contrasts, with those together whose thresholds bear on each other."""
        options, names = self._plan.threshold.options, [*self._plan.estimable]
        joined = {part for parts in options.conjunction_parts.values() for part in parts}
        together = [name for name in names if options.across_contrasts or name in joined]
        return [*([name] for name in names if name not in together), *filter(None, [together])]

    def _write_maps(self, out: Transaction, name: str, test: Callable[[str], Contrast]) -> Part:
        with self._parts.writing(out, f"maps of {name}", self._keys.contrast(name)) as part:
            if part.is_new:
                contrast, rows = test(name), self._plan.estimable[name].named_rows
                runs = [index + 1 for index in contrast.runs]
                maps = contrast_maps(
                    contrast, name, self._plan.labels[name], Weights=rows, Runs=runs
                )
                write_outputs(out, self._plan.runs.space, maps, out.prefix)
                reason = "nothing tested" if contrast.estimable else "ridge maps only"
                part.fields, part.notices = {"runs": runs, "missing": reason}, [*contrast.notices]
        return part

    def _write_thresholds(
        self, fit: Fit, batch: Batch, names: list[str], test: Callable[[str], Contrast]
    ) -> Part:
        """Threshold one family. The part's fields have each contrast's inference and peak."""
        plan, out, key = self._plan, batch.out, self._keys.threshold(names)
        with self._parts.writing(out, f"threshold of {names}", key) as part:
            if part.is_new:
                batch.notices = part.notices
                for name in (name for name in names if test(name).estimable):
                    is_permuted = plan.threshold.options.permutations
                    permutable = fit.permutable(plan.estimable[name]) if is_permuted else None
                    batch.add(Key(out.prefix, name), plan.labels[name], test(name), permutable)
                part.fields = {"conjunctions": batch.finish(), "contrasts": {}}
                for name in names:
                    about = self._peak(fit, name, test(name))
                    about["record"]["inference"] = batch.records.get(Key(out.prefix, name))
                    part.fields["contrasts"][name] = about
        return part

    def _peak(self, fit: Fit, name: str, contrast: Contrast) -> dict[str, Any]:
        """What the contrast's `record` says of its peak, and the `peak` for `_write_peak`."""
        options = self._plan.threshold.options
        if (voxel := contrast.strongest(options.sided)) is None:
            return {"record": {}, "peak": None}
        space = self._plan.runs.space.with_meshes(options.mesh)
        z, place, mm = float(contrast.z[voxel]), space.place(voxel), space.coordinates(voxel)
        record: dict[str, Any] = {"missing": None, "peak_z": z, "peak_mm": mm}
        record["peak_place"] = None if space.grid else place
        sidecar = {"Contrast": name, "Units": fit.unit, "Z": z, "Place": place, "CoordinatesMm": mm}
        runs = [index for index in contrast.runs if fit.runs[index].tested[voxel]]
        return {"record": record, "peak": {"voxel": voxel, "runs": runs, "sidecar": sidecar}}

    def _write_peak(
        self, fit: Fit, out: Transaction, name: str, voxel: int, runs: list[int], sidecar: Any
    ) -> None:
        """Only a report is worth opening a series for."""
        plan, key = self._plan, self._keys.contrast(name, voxel, sidecar)
        with self._parts.writing(out, f"peak of {name}", key) as part:
            if part.is_new and (plan.inputs.has_report or all(map(self._reader.has, runs))):
                series = {index: self._reader.series(index, voxel) for index in runs}
                outputs = peak_outputs(fit, plan.estimable[name], voxel, series, sidecar)
                start = f"{out.prefix}contrast-{plan.labels[name]}_"
                write_outputs(out, plan.runs.space, outputs, start)

    def _write_regions(self, regions: RegionSeries, out: Transaction) -> None:
        """The regions' mean series are saved, so that a new contrast needs no run."""
        plan, fit, file = self._plan, regions.fit, out.prefix + _REGION_SERIES
        with self._parts.writing(out, "region series", self._keys.region_series()) as part:
            if self._earlier and not part.is_new:
                means = [*read_arrays(self._earlier, file).values()]
            else:
                means = [regions.means(k, self._for_regions(k)) for k in range(len(fit.runs))]
                write_arrays(out, file, {f"run-{k}": one for k, one in enumerate(means, 1)})
                self._write_table(out, COURSES, regions.time_courses(means))
        with self._parts.writing(out, "region values", self._keys.region_values()) as part:
            if part.is_new:
                measurer, tables = regions.measurer(means), {}
                for name, weights in plan.estimable.items():
                    if (contrast := fit.test(weights)).estimable:
                        tables[name] = measurer.table(weights, contrast)
                if tables:
                    table = pd.concat(tables, names=["contrast"]).reset_index(level="contrast")
                    self._write_table(out, VALUES, table)

    def _for_regions(self, index: int) -> Columns:
        """A run that is read for the regions alone need not be smoothed."""
        if self._reader.has(index):
            return self._reader.read(index)
        plain = self._plan.runs.without_smoothing()
        return plain.read(index, self._reader.progress(index), self._unsmoothed)

    def _write_table(self, out: Transaction, name: str, table: pd.DataFrame) -> None:
        """A hemisphere may have none of the regions, and then gets no table."""
        if len(table):
            stem = name.removesuffix(".tsv")
            write_outputs(out, self._plan.runs.space, [Tsv(stem, table, name=stem)], out.prefix)


def _without_maps(plan: FitPlan) -> dict[str, dict[str, Any]]:
    """The fields of every contrast's record, as they stay if it cannot be estimated."""
    known = {name: (weights.text, weights.kind) for name, weights in plan.request.weights.items()}
    tests = {**known, **{k: (text, "") for k, (text, _) in plan.request.unreadable.items()}}
    return {
        name: {"label": plan.labels[name], "expression": text, "kind": kind, "missing": _NO_MAPS}
        for name, (text, kind) in tests.items()
    }


def _write_design(out: Transaction, prefix: str, run: RunFit, motion: pd.DataFrame) -> None:
    """A run's design, and a row for each volume with the `motion` and whether it was left out."""
    design, censored = run.design, ~run.design.kept
    out.write_table(f"{prefix}design.tsv", design.frame)
    out.write_json(f"{prefix}design.json", describe_design(run))
    volumes = pd.DataFrame({"time": design.frame_times, "censored": censored.astype(int)})
    volumes["outlying"] = (~run.factors.kept & ~censored).astype(int)
    out.write_table(prefix + VOLUMES, volumes.join(motion))


def _write_response(out: Transaction, space: Space, learnt: LearntResponse) -> None:
    """The maps of the learnt latency, and the table of curves."""
    meaning = "Seconds by which the learnt response peaks later than the canonical one"
    about = {"Units": "s", "SubjectResponse": asdict(learnt.subject)}
    everywhere = {"Description": f"{meaning}; the subject's where the data say little"} | about
    responsive = {"Description": f"{meaning}, only where the task clearly fits"} | about
    maps = [
        Map("stat-latency_statmap", learnt.latency, everywhere),
        Map(RESPONSIVE_LATENCY, np.where(learnt.responsive, learnt.latency, np.nan), responsive),
    ]
    write_outputs(out, space, maps, out.prefix)
    curves = curves_table(learnt.subject, learnt.latency[learnt.responsive])
    out.write_table(out.prefix + CURVES, curves)


def _quality(run: RunFit) -> RunQuality:
    """Data that have no baseline, as after demeaning, have no temporal SNR."""
    usable = run.tested & (run.mean > 0) & (run.unscaled_residual_variance > 0)
    ratios = run.mean[usable] / np.sqrt(run.unscaled_residual_variance[usable])
    tsnr = float(np.median(ratios)) if usable.sum() > 0.9 * run.tested.sum() else None
    return RunQuality(tsnr=tsnr, tested=float(run.tested.mean()), events=event_counts(run.design))
