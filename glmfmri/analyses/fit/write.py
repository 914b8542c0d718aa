"""Write everything that a fit gives, and redo only the parts whose own inputs have changed.

The estimates and each run's files are one part. Each contrast's maps, its thresholded map, the
tables of its peak, and the regions' series and values are parts that rest on it. Each contrast's
maps are made, written and let go in turn.
"""

import os
import secrets
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd

from glmfmri.analyses.fit.compute import FitPlan, fit_plan
from glmfmri.analyses.fit.saved import (
    CURVES,
    ESTIMATES,
    RESPONSIVE_LATENCY,
    SPECTRUM,
    VOLUMES,
    FitRecord,
    RunQuality,
    design_sidecar,
)
from glmfmri.design.stimuli import with_response
from glmfmri.engine.facts import checksum, fact_of
from glmfmri.glm import Contrast, Fit, RunFit
from glmfmri.glm.checks.design import check_contrasts
from glmfmri.glm.checks.findings import Checks, describe_checks
from glmfmri.glm.checks.residuals import around_onsets, residual_spectrum, split_series
from glmfmri.glm.expressions import Weights
from glmfmri.glm.response.learnt import LearntResponse
from glmfmri.glm.stored import fit_as_arrays, fit_from_arrays
from glmfmri.io.regions import Regions
from glmfmri.io.space import Space
from glmfmri.io.stamps import stamp
from glmfmri.io.stream import Columns
from glmfmri.parallel import Progress
from glmfmri.paths import split_choice
from glmfmri.regions.courses import RegionSeries
from glmfmri.regions.subject import SubjectRegions
from glmfmri.regions.subject_record import COURSES, VALUES, MeasuredRegions
from glmfmri.results.arrays import load_arrays, write_arrays
from glmfmri.results.contrasts import (
    ContrastFiles,
    RoundedContrast,
    read_contrast_maps,
    saved_response,
)
from glmfmri.results.folder import Transaction
from glmfmri.results.maps import contrast_maps, contrast_stem, run_maps
from glmfmri.results.outputs import Map, Mask, Tsv, write_outputs
from glmfmri.results.parts import Part, Parts
from glmfmri.results.provenance import describe_input, describe_software
from glmfmri.results.saved import Saved, rows_name
from glmfmri.runs.event_counts import event_counts
from glmfmri.runs.learning import curves_table
from glmfmri.runs.plan import describe_plan, stamps_of_series
from glmfmri.runs.reading import OnceReader
from glmfmri.runs.run import OpenRun
from glmfmri.thresholds.batch import Batch, Key

_NO_MAPS = "not estimable"
_REGION_SERIES = "desc-means_regions.npz"


def _key_of_estimates(plan: FitPlan) -> str:
    """A digest of all that the estimates depend on. A command, a study and a `save` agree on it."""
    runs, software = plan.runs, describe_software() | {"created": None}
    designs = [replace(design, frame=_as_arrays(design.frame)) for design in runs.designs]
    of_runs = [*map(_series, runs.runs)], designs, [*map(_as_arrays, runs.motion)]
    places = runs.space.mask, runs.space.meshes
    return _digest(software, runs.model, places, of_runs, plan.inputs.run_prefixes)


def _digest(*values: Any) -> str:
    """A digest of any nest of values, options and arrays, in which files count by content."""
    fact = fact_of(values)
    return checksum([fact.value, [*map(stamp, fact.paths)]])


def _as_arrays(table: pd.DataFrame) -> Any:
    """Numbers are digested far more quickly as an array than as a table's text."""
    return list(table.columns), table.index.to_numpy(), table.to_numpy(float)


def _plain(weights: Weights) -> Any:
    return weights.text, weights.kind, weights.columns, weights.matrix


def _series(run: OpenRun) -> Any:
    """What identifies a run's data. Those in memory are taken to be like no others."""
    if not (isinstance(run.source.bold, str | os.PathLike) and run.series.path):
        return secrets.token_hex()
    return stamps_of_series(run.series.path), split_choice(run.source.bold)[1]


class FitWriter:
    """Making one gets the fit, and `write` then stages its files.

    A `fit` that has been made is read again, for its spectra and peaks. Without one, the `earlier`
    job's serves if it is of the same runs and model, and otherwise the runs are fitted.
    """

    def __init__(
        self, plan: FitPlan, progress: Progress, earlier: Saved | None, fit: Fit | None = None
    ) -> None:
        self._plan, self._progress, self._earlier = plan, progress, earlier
        self._key, self._parts = _key_of_estimates(plan), Parts(earlier)
        self._reader = OnceReader(plan.runs, progress, plan.unsmoothed)
        self._spectra: dict[int, pd.DataFrame] = {}
        self._localisers = [*plan.regions.localisers.values()] if plan.regions else []
        tested = [*plan.estimable.values(), *(one.weights for one in self._localisers)]
        self._has_nuisance = not all(weights.task_only for weights in tested)
        """Whether some contrast is of confounds or drift, whose estimates must then be saved."""
        if fit is not None:
            self._reader.expect(range(len(fit.runs)))
            for index, run in enumerate(fit.runs):
                self._keep(index, run, self._reader.read(index))
        elif self._parts.get("fit", _digest(self._key, self._has_nuisance)).is_new:
            fit = fit_plan(plan.runs, progress, self._keep, self._reader)
        self._new_fit = fit

    def _part(self, out: Transaction, name: str, *depends_on: Any) -> AbstractContextManager[Part]:
        """The part that rests on the estimates and on whatever else it `depends_on`."""
        return self._parts.writing(out, name, _digest(self._key, *depends_on))

    def _asked(self, *names: str) -> list[Any]:
        """All that the maps of the contrasts with these `names` depend on, beside the estimates."""
        return [(k, self._plan.labels[k], _plain(self._plan.estimable[k])) for k in names]

    @cached_property
    def _fit(self) -> Fit:
        """The earlier job's is restored only once a part needs it, which a threshold does not."""
        return replace(self._new_fit or self._restored(), reread=self._reader.data)

    def _keep(self, index: int, run: RunFit, columns: Columns) -> None:
        self._spectra[index] = residual_spectrum(run, columns.values)

    def _restored(self) -> Fit:
        plan, earlier = self._plan.runs, cast(Saved, self._earlier)
        designs, unit = plan.designs, earlier.provenance["unit"]
        if subject := saved_response(earlier):
            designs = [with_response(design, subject.response()) for design in designs]
        arrays = load_arrays(earlier.folder / (earlier.provenance["prefix"] + ESTIMATES))
        fit = fit_from_arrays(arrays, designs, plan.space, unit, plan.model.ridge)
        # The fit may have censored empty volumes, which a further reading must leave out too.
        plan.runs = tuple(
            replace(opened, design=replace(opened.design, kept=run.design.kept))
            for opened, run in zip(plan.runs, fit.runs, strict=True)
        )
        return replace(fit, smooth=plan.model.smooth or 0)

    def write(self, out: Transaction) -> FitRecord:
        """Stage the fit's files, and return the record for its manifest."""
        plan, atlas = self._plan, self._plan.threshold.atlas
        with self._part(out, "fit", self._has_nuisance) as of_fit:
            if of_fit.is_new:
                self._write_estimates(out, of_fit)
        notices, contrasts = [*plan.notices, *of_fit.notices], _without_maps(plan)
        batch, conjunctions = plan.threshold.batch(out, self._progress), dict[str, Any]()
        for done, names in enumerate(families := self._families()):
            self._progress("Writing maps", done, len(families))
            tested: dict[str, Contrast] = {}
            for name in names:
                maps = self._write_maps(out, name, tested)
                contrasts[name] |= maps.fields
                notices += maps.notices
            decided = self._write_thresholds(batch, names, tested)
            conjunctions |= decided.fields["conjunctions"]
            notices += decided.notices
            for name, (about, voxel) in decided.fields["contrasts"].items():
                contrasts[name] |= about
                if voxel is not None:
                    self._write_peak(out, name, voxel, contrasts[name])
        regions = self._write_regions(out, plan.regions) if plan.regions else None
        if plan.request.write_more is not None:
            notices += plan.request.write_more(out, self._fit)
        return FitRecord(
            **describe_plan(plan.runs),
            **of_fit.fields["record"],
            notices=tuple(dict.fromkeys(notices)),
            contrasts=cast(Any, contrasts),
            conjunctions=conjunctions,
            warnings=self._write_checks(out, Checks.described_by(of_fit.fields["checks"])),
            threshold=plan.threshold.options,
            atlas=describe_input(next(iter(atlas.files), atlas) if atlas else None),
            regions=regions,
            parts=self._parts.described(),
        )

    def _write_estimates(self, out: Transaction, part: Part) -> None:
        """The saved fit, and all the files that no contrast bears on."""
        plan, fit = self._plan.runs, self._fit
        numbered = [f"{out.prefix}run-{k + 1}_" for k in range(len(fit.runs))]
        run_prefixes = list(self._plan.inputs.run_prefixes) or numbered
        arrays = fit_as_arrays(fit, self._has_nuisance)
        write_arrays(out, out.prefix + ESTIMATES, arrays, is_compressed=False)
        for index, prefix in enumerate(run_prefixes):
            _write_design(out, prefix, fit.runs[index], plan.motion[index])
            out.write_table(prefix + SPECTRUM, self._spectra[index])
            write_outputs(out, plan.space, run_maps(fit.runs[index], fit.unit), prefix)
        write_outputs(out, plan.space, [Mask()], out.prefix)
        if fit.response is not None:
            _write_response(out, plan.space, fit.response)
        part.notices += [notice for notice in fit.notices if notice not in plan.notices]
        part.fields["checks"] = describe_checks(fit.checks)
        part.fields["record"] = {
            "prefix": out.prefix,
            "run_prefixes": run_prefixes,
            "unit": fit.unit,
            "response": fit.response and asdict(fit.response.subject),
            "is_noise_shared": any(run.noise and run.noise.is_shared for run in fit.runs),
            "quality": [*map(_quality, fit.runs)],
            "ridge": fit.ridge and {"alphas": fit.ridge.alphas, "prior": fit.ridge.prior},
        }

    def _write_checks(self, out: Transaction, of_fit: Checks) -> tuple[str, ...]:
        """Add the contrasts' checks to the fit's, and return the warnings of both."""
        with self._part(out, "checks", self._asked(*self._plan.estimable)) as part:
            if part.is_new:
                checks = of_fit.plus(check_contrasts(self._fit.runs, self._plan.estimable))
                out.write_json(f"{out.prefix}checks.json", describe_checks(checks))
                part.notices += checks.warnings
        return tuple(part.notices)

    def _families(self) -> list[list[str]]:
        """The names of the contrasts, with those together whose thresholds bear on each other."""
        options, names = self._plan.threshold.options, [*self._plan.estimable]
        joined = {part for parts in options.conjunction_parts.values() for part in parts}
        together = [name for name in names if options.across_contrasts or name in joined]
        return [*([name] for name in names if name not in together), *filter(None, [together])]

    def _write_maps(self, out: Transaction, name: str, tested: dict[str, Contrast]) -> Part:
        """A contrast that has to be tested for its maps is added to those `tested`."""
        with self._part(out, f"maps of {name}", self._asked(name)) as part:
            if part.is_new:
                label, weights = self._plan.labels[name], self._plan.estimable[name]
                contrast = self._fit.test(weights)
                tested[name] = write_contrast(out, Key(out.prefix, name), label, contrast, weights)
                reason = "nothing tested" if contrast.estimable else "ridge maps only"
                part.fields = {"runs": [index + 1 for index in contrast.runs], "missing": reason}
                part.notices = [*contrast.notices]
        return part

    def _read_maps(self, prefix: str, name: str) -> Contrast:
        """A contrast whose maps were taken over, as `_write_maps` gave it when it made them."""
        space, label = self._plan.runs.space, self._plan.labels[name]
        earlier = cast(Saved, self._earlier)
        files = ContrastFiles(earlier.folder, prefix, label, space.extension)
        if not (contrast := read_contrast_maps(earlier, files, space)).estimable:
            return contrast
        z = earlier.values(contrast_stem(prefix, label, "z"), space)
        return RoundedContrast.of(contrast, z)

    def _write_thresholds(self, batch: Batch, names: list[str], made: dict[str, Contrast]) -> Part:
        """Threshold one family. The part has more of each contrast's record, and its peak's voxel.

        The maps are thresholded as they are saved, so a new threshold need test nothing again.
        """
        plan, out, options = self._plan, batch.out, batch.options
        atlas = batch.atlas or Regions.from_cache(plan.runs.space) or Regions()
        asked = self._asked(*names), options, batch.mask, atlas, atlas.files
        with self._part(out, f"threshold of {names}", *asked) as part:
            if part.is_new:
                batch.notices = part.notices
                maps = made | {k: self._read_maps(out.prefix, k) for k in names if k not in made}
                for name in (name for name in names if maps[name].estimable):
                    weights = plan.estimable[name]
                    permutable = self._fit.permutable(weights) if options.permutations else None
                    batch.add(Key(out.prefix, name), plan.labels[name], maps[name], permutable)
                part.fields = {"conjunctions": batch.finish(), "contrasts": {}}
                for name in names:
                    about: dict[str, Any] = {"inference": batch.records.get(Key(out.prefix, name))}
                    if (voxel := maps[name].strongest(options.sided)) is not None:
                        about |= {"missing": None, "peak_z": float(maps[name].z[voxel])}
                        about["peak_mm"] = self._space.coordinates(voxel)
                        about["peak_place"] = None if self._space.grid else self._space.place(voxel)
                    part.fields["contrasts"][name] = about, voxel
        return part

    @cached_property
    def _space(self) -> Space:
        """The space in which peaks are placed, which has any meshes of the threshold."""
        return self._plan.runs.space.with_meshes(self._plan.threshold.options.mesh)

    def _write_peak(self, out: Transaction, name: str, voxel: int, record: dict[str, Any]) -> None:
        """The series at a contrast's peak with the model's fit, and their means around onsets.

        Only a report is worth opening a series for.
        """
        plan, runs = self._plan, [number - 1 for number in record["runs"]]
        place = {"Place": self._space.place(voxel), "CoordinatesMm": self._space.coordinates(voxel)}
        with self._part(out, f"peak of {name}", self._asked(name), voxel, place) as part:
            if part.is_new and (plan.inputs.has_report or all(map(self._reader.has, runs))):
                fits = {k: self._fit.runs[k] for k in runs if self._fit.runs[k].tested[voxel]}
                splits = [split_series(fits[k], voxel, self._series(k, voxel)) for k in fits]
                start = f"{out.prefix}contrast-{plan.labels[name]}_desc-peak_"
                tables = map(_measured_and_fitted, fits, splits)
                out.write_table(f"{start}timeseries.tsv", pd.concat(tables, ignore_index=True))
                about = {"Contrast": name, "Units": self._fit.unit, "Z": record["peak_z"]}
                out.write_json(f"{start}timeseries.json", about | place)
                if len(response := around_onsets([*fits.values()], splits, plan.estimable[name])):
                    out.write_table(f"{start}response.tsv", response)

    def _series(self, index: int, voxel: int) -> np.ndarray:
        columns = self._reader.read(index)
        return np.asarray(columns.values[:, voxel]) + columns.offset[voxel]

    def _write_regions(self, out: Transaction, placed: SubjectRegions) -> MeasuredRegions:
        """The regions' mean series are saved, so that a new contrast needs no run."""
        plan, fit, file = self._plan, self._fit, out.prefix + _REGION_SERIES
        regions = RegionSeries(placed, plan.runs.model, fit)
        by_function = [(one.parcel, _plain(one.weights), one.best) for one in self._localisers]
        chosen = placed.names, placed.fixed.members, by_function
        with self._part(out, "region series", chosen) as part:
            if self._earlier and not part.is_new:
                means = [*load_arrays(self._earlier.folder / file).values()]
            else:
                means = [regions.means(k, self._for_regions(k)) for k in range(len(fit.runs))]
                write_arrays(out, file, {f"run-{k}": one for k, one in enumerate(means, 1)})
                self._write_table(out, COURSES, regions.time_courses(means))
        asked = self._asked(*plan.estimable)
        with self._part(out, "region values", chosen, placed.fixed.labels, asked) as part:
            if part.is_new:
                measurer, tables = regions.measurer(means), {}
                for name, weights in plan.estimable.items():
                    if (contrast := fit.test(weights)).estimable:
                        tables[name] = measurer.table(weights, contrast)
                if tables:
                    table = pd.concat(tables, names=["contrast"]).reset_index(level="contrast")
                    self._write_table(out, VALUES, table)
                part.fields["row_checksums"] = {
                    rows_name(out.prefix + VALUES, name): checksum(rows.to_csv())
                    for name, rows in tables.items()
                }
        return regions.record(plan.inputs.regions)

    def _for_regions(self, index: int) -> Columns:
        """A run that is read for the regions alone need not be smoothed, nor held whole."""
        if self._reader.has(index):
            return self._reader.read(index)
        runs, progress = self._plan.runs, self._reader.progress(index)
        if runs.model.smooth:
            return runs.read_unsmoothed(index, progress, self._plan.unsmoothed)
        return runs.read(index, progress)

    def _write_table(self, out: Transaction, name: str, table: pd.DataFrame) -> None:
        """A hemisphere may have none of the regions, and then gets no table."""
        if len(table):
            stem = name.removesuffix(".tsv")
            write_outputs(out, self._plan.runs.space, [Tsv(stem, table, name=stem)], out.prefix)


def write_contrast(
    out: Transaction, key: Key, label: str, contrast: Contrast, weights: Weights
) -> Contrast:
    """Stage a contrast's maps, and return it as they hold it, which is how it is thresholded."""
    runs = [index + 1 for index in contrast.runs]
    maps = contrast_maps(contrast, key.name, label, Weights=weights.named_rows, Runs=runs)
    write_outputs(out, cast(Space, contrast.space), maps, key.prefix)
    return RoundedContrast.of(contrast, contrast.z)


def _measured_and_fitted(index: int, split: tuple[pd.DataFrame, np.ndarray]) -> pd.DataFrame:
    """A row for each volume of the run with this index, from what `split_series` gave."""
    parts, residuals = split
    fitted = parts.to_numpy().sum(axis=1)
    columns = {"time": parts.index, "measured": fitted + residuals, "fitted": fitted}
    return pd.DataFrame({"run": index + 1} | columns)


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
    out.write_json(f"{prefix}design.json", design_sidecar(run))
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
