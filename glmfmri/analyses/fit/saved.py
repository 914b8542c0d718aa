"""What is recorded of a first-level fit, and the fit as it is read back from its folder."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from glmfmri.analyses.fit.compute import fit_one
from glmfmri.design import Design
from glmfmri.design.response_times import ResponseTimes
from glmfmri.design.responses import Response
from glmfmri.engine.contrasts import SavedContrasts
from glmfmri.engine.current import require_current
from glmfmri.errors import ContrastError, InputError, NotEstimableError, listing
from glmfmri.glm import Contrast, Fit, RunFit, assemble_fit
from glmfmri.glm.checks.findings import CHECK_FAILED
from glmfmri.glm.expressions import ContrastSpec, Weights, quote
from glmfmri.glm.fit import read_contrast
from glmfmri.glm.response import SubjectResponse
from glmfmri.glm.stored import fit_from_arrays
from glmfmri.io.series import open_series
from glmfmri.io.timing import Timing
from glmfmri.notices import Notice
from glmfmri.parallel import no_progress
from glmfmri.regions.subject_record import MeasuredRegions
from glmfmri.results.arrays import read_arrays
from glmfmri.results.provenance import AS_SAVED, Input, InputFile, Record
from glmfmri.runs.plan import Plan
from glmfmri.runs.reading import RunReader
from glmfmri.runs.record import RunsRecord, describe_design
from glmfmri.runs.run import OpenRun, Run
from glmfmri.thresholds.options import ThresholdTable
from glmfmri.thresholds.record import InferenceRecord

ESTIMATES = "desc-fit_estimates.npz"
VOLUMES = "desc-volumes_timeseries.tsv"
SPECTRUM = "desc-residuals_spectrum.tsv"
CURVES = "desc-learnt_response.tsv"
RESPONSIVE_LATENCY = "desc-responsive_stat-latency_statmap"


class ContrastRecord(Record):
    label: str
    """What stands for its name in file names."""
    expression: str
    kind: str
    runs: tuple[int, ...] = ()
    """Numbers of the runs used, from 1."""
    peak_z: float | None = None
    """The most extreme z in the direction tested. The first release saved the highest."""
    peak_mm: tuple[float, float, float] | None = None
    peak_place: str | None = None
    """The peak's vertex and structure, where the data are not a volume."""
    missing: str | None = None
    """Why there is no z map."""
    inference: InferenceRecord | None = None


class RunQuality(Record):
    tsnr: float | None
    """The median over voxels of the mean over the residuals' standard deviation."""
    tested: float
    """The share of the mask in which the run has usable data."""
    events: dict[str, int]
    """By condition, how many events were fitted."""


class FitRecord(RunsRecord):
    contrasts: dict[str, ContrastRecord]
    warnings: tuple[str, ...]
    """The messages of the checks that need attention."""
    threshold: Annotated[ThresholdTable, AS_SAVED]
    atlas: Input
    prefix: str
    """The entities that start the names of the fit's files."""
    run_prefixes: list[str]
    """Those that start the names of each run's own files."""
    quality: tuple[RunQuality, ...] = ()
    is_noise_shared: bool = False
    """Whether the runs borrowed from one another's noise spectra."""
    ridge: dict[str, Any] | None = None
    response: SubjectResponse | None = None
    """The subject's curve, if it was learnt."""
    regions: MeasuredRegions | None = None
    conjunctions: dict[str, InferenceRecord] = Field(default_factory=dict)
    parts: dict[str, Any] = Field(default_factory=dict)
    """What `glmfmri.results.parts` needs to redo only some of the job."""

    @property
    def small_volume(self) -> str | None:
        """The image, region or sphere within which the thresholds were corrected, if any."""
        if isinstance(mask := self.threshold.mask, list | tuple):
            return "a sphere of {3:g} mm around {0:g}, {1:g}, {2:g}".format(*mask)
        return mask and Path(str(mask)).name

    @property
    def messages(self) -> list[str]:
        return [*self.notices, *(Notice(CHECK_FAILED, text, "warning") for text in self.warnings)]


def design_sidecar(run: RunFit) -> dict[str, Any]:
    """The content of a run's design.json. With design.tsv it is all that contrasts need."""
    design = run.design
    return describe_design(design, () if run.noise is None else run.noise.outliers) | {
        "Response": design.response.name,
        "Rank": run.factors.rank,
        "Absent": design.absent,
        "Events": design.events.filter(["onset", "duration", "trial_type"]).to_dict("list"),
        "ResponseTimes": design.response_times and vars(design.response_times),
    }


def _design(matrix: pd.DataFrame, about: dict[str, Any]) -> Design:
    """A design from its files. Up to version 0.2 they had no events, and only named the terms."""
    terms = {term: tuple(columns) for term, columns in about["Terms"].items()}
    confounds, taken = tuple(about["Confounds"]), sum(map(len, terms.values()))
    plain = [term for term in terms if term.rpartition(":")[0] not in terms]
    if times := about.get("ResponseTimes"):
        seconds = {name: np.array(values) for name, values in times["by_condition"].items()}
        times = ResponseTimes(times["source"], seconds, times["term"])
    return Design(
        frame=matrix.astype(float).set_axis(pd.Index(about["FrameTimes"], name="time")),
        kept=~np.isin(range(len(matrix)), about["CensoredVolumes"]),
        terms=terms,
        confound_columns=confounds,
        drift_columns=tuple(matrix.columns[taken + len(confounds) : -1]),
        constant_column=matrix.columns[-1],
        absent=tuple(about.get("Absent", ())),
        events=pd.DataFrame(about.get("Events", {"trial_type": plain})),
        response=Response(about.get("Response", ""), {}),
        notices=(),
        response_times=times,
    )


class SavedFit(SavedContrasts):
    """A first-level fit as `glmfmri.load` gives it: its contrasts, new ones too, and its runs."""

    def contrast(self, name: ContrastSpec | None = None, **entities: str | int | None) -> Contrast:
        """The saved contrast that has this `name` or expression, or else a new one.

        A new contrast is written as for `Fit.contrast`. It comes from the saved estimates, so the
        series are not needed. They are fitted again only for a contrast of confounds, or if the
        folder is of a version that saved no estimates. It is refused if an input, such as the
        events, has changed since the fit.
        """
        saved = {**self.record.contrasts, **self.record.conjunctions}
        if isinstance(name, str) and not getattr(saved.get(name), "runs", True):
            raise NotEstimableError(f"{name!r} could not be estimated. The fit's notices say why.")
        files = self._contrast_files
        known = [text for f in files for text in (f.name, f.label, f.sidecar.get("Expression"))]
        if name is None or entities or (isinstance(name, str) and name in known):
            self._refuse_two_meanings(name)
            return super().contrast(None if name is None else str(name), **entities)
        try:
            weights = read_contrast(name, self.designs)
        except ContrastError as error:
            names = listing(self.contrasts)
            raise type(error)(f"{error} The saved contrasts are {names}.") from None
        return self.fit_for(weights).contrast(name)

    def _refuse_two_meanings(self, name: ContrastSpec | None) -> None:
        """A saved contrast may be named like a condition, as in face = "face - house"."""
        for files in (files for files in self._contrast_files if files.name == name):
            own = {column for design in self.designs for column in design.terms.get(files.name, ())}
            if own and any(row.keys() - own for row in files.sidecar.get("Weights", ())):
                expression = files.sidecar["Expression"]
                raise ContrastError(
                    f"{name!r} is both a condition and the saved contrast {expression!r}. Give "
                    f"that expression, or {quote(files.name)!r} for the condition."
                )

    @cached_property
    def designs(self) -> list[Design]:
        """The design of each run."""
        return [*map(_design, self.design_matrices, self.design_sidecars)]

    def fit_for(self, weights: Weights) -> Fit:
        """A fit that can test the contrast: the saved one if that has the estimates for it."""
        fit = self._restored
        is_whole = fit and all(len(run.coordinates) == run.factors.rank for run in fit.runs)
        fit = fit if fit and (weights.task_only or is_whole) else self._refitted
        return replace(fit, smooth=self.record.model.smooth or 0)

    @cached_property
    def _restored(self) -> Fit | None:
        record = self.record
        require_current({record.prefix.rstrip("_") or str(self.saved.folder): self.saved})
        if not self.saved.has(name := record.prefix + ESTIMATES):
            return None
        arrays = read_arrays(self.saved, name)
        return fit_from_arrays(arrays, self.designs, self.space, record.unit, record.model.ridge)

    @cached_property
    def _refitted(self) -> Fit:
        """The saved designs fitted to the series again, with no need of events or confounds."""
        model, runs = self.record.model, []
        lacks = f"{self.saved.manifest} has no saved estimates for this contrast"
        remedy = "Run the analysis again, with the contrast."
        if self.record.response or (model.smooth and model.mesh and not self.space.meshes):
            raise InputError(f"{lacks}. {remedy}")
        for design, run in zip(self.designs, self.record.runs, strict=True):
            bold = run.bold
            if not isinstance(bold, InputFile) or not bold.path.exists() or bold.has_changed:
                place = getattr(bold, "path", bold)
                raise InputError(f"{lacks}, and its series ({place}) has changed or gone. {remedy}")
            timing = Timing(run.tr, run.start_time, design.frame_times, run.tr_source)
            runs.append(OpenRun(Run(bold.path, None), open_series(bold.path), timing, design, ()))
        plan = Plan((*runs,), None, self.space, model, ())
        reader = RunReader(plan, no_progress)
        fits = [fit_one(plan, index, reader)[0] for index in range(len(runs))]
        return assemble_fit(fits, self.space, model.scale, model.ridge)

    def _of_runs(self, ending: str) -> list[Any]:
        read = self.saved.json if ending.endswith(".json") else self.saved.table
        return [read(prefix + ending) for prefix in self.record.run_prefixes]

    @cached_property
    def design_sidecars(self) -> list[dict[str, Any]]:
        """Each run's design.json, with its terms, confounds, times and censored volumes."""
        return self._of_runs("design.json")

    @cached_property
    def design_matrices(self) -> list[pd.DataFrame]:
        """Each run's design, (volumes, columns)."""
        return self._of_runs("design.tsv")

    @cached_property
    def volumes(self) -> list[pd.DataFrame]:
        """For each run, a row for each volume: whether it was left out, and the head's motion."""
        return self._of_runs(VOLUMES)

    @cached_property
    def checks(self) -> dict[str, Any]:
        """The `findings` of the checks, and the curve behind that of the `timing`."""
        return self.saved.json(f"{self.record.prefix}checks.json")
