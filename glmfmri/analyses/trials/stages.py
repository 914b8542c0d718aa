"""From a plan's data to each run's trial coordinates, learning what is asked for on the way.

There are up to three kinds of pass over the runs, with one run in memory at a time:

1. A sample of each run gives its spikes, the subject's response and the shared noise.
2. If a response was learnt, all voxels give their departures from it.
3. Each voxel is projected on the trials, as they look with its own response.

All of it is done with the trials as one condition or as one column each, so labels play no part.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glmfmri.design.learnt_curve import CANONICAL_PEAK
from glmfmri.design.responses import Response
from glmfmri.design.trials import RunTrials
from glmfmri.errors import InputError
from glmfmri.glm import fit_run, response
from glmfmri.glm.checks.findings import Checks, Finding
from glmfmri.glm.checks.response import check_fixed_response, check_learnt_response
from glmfmri.glm.checks.scan import Scan, scan_run
from glmfmri.glm.checks.timing import check_timing
from glmfmri.glm.run_fit import FactoredDesign
from glmfmri.glm.solver import find_spikes
from glmfmri.glm.trials.denoise import shared_noise
from glmfmri.glm.trials.estimates import TrialModel, TrialRun, VoxelGroup, reduce_run
from glmfmri.glm.trials.noise import Whitener
from glmfmri.io.stream import Columns
from glmfmri.parallel import Progress, serial_blas
from glmfmri.patterns.options import TrialOptions
from glmfmri.runs.motion import check_runs
from glmfmri.runs.plan import Plan
from glmfmri.runs.reading import RunReader

DEPARTURE_STEP = 0.5
"""Seconds to which a voxel's departure is rounded, since each value needs a model of its own."""
MOST_CURVES = round(np.ptp(response.DEPARTURES) / DEPARTURE_STEP) + 1


def chosen_model(trials: RunTrials, options: TrialOptions) -> TrialModel:
    """The model that the chosen method fits."""
    if options.lags:
        return TrialModel.of(trials.lag_design(options.lags, options.by_condition), "lags")
    return TrialModel.of(trials.trial_design(options.by_condition), options.chosen_method)


def voxel_response(subject: response.SubjectResponse, departure: float) -> Response:
    """The curve of a voxel that is `departure` seconds later than the subject's.

    It is wider too, as a gamma density is: by the root of its time to peak.
    """
    stretch = np.sqrt(1 + departure / CANONICAL_PEAK)
    return replace(subject, width=subject.width * stretch).response(departure)


class Survey(NamedTuple):
    """What a first look at one run's data found."""

    spikes: np.ndarray
    """Indices of the volumes that an artefact spoilt. They are found without the labels."""
    labelled: FactoredDesign
    """The design with a column for each condition, less the spikes. Only the checks use it."""
    scan: Scan | None


@dataclass(eq=False, repr=False)
class TrialFitter:
    """Call `learn`, and then `reduce`. The fields hold what was learnt. Keys are run indices."""

    plan: Plan
    options: TrialOptions
    trials: dict[int, RunTrials]
    """The runs that have trials, with what has been learnt of their spikes, response and noise."""
    progress: Progress

    def __post_init__(self) -> None:
        self.surveys: dict[int, Survey] = {}
        self.subject: response.SubjectResponse | None = None
        self.components = dict.fromkeys(self.trials, 0)
        self.departures = np.zeros(self.plan.space.n_columns)
        self.models: dict[int, TrialModel] = {}
        """At the subject's response. They give the table."""
        self._reader = RunReader(self.plan, self.progress)
        self._held: dict[int, Columns] = {}

    def learn(self) -> None:
        """Find the response and the shared noise, as far as they are asked for."""
        learns = self.plan.designs[0].response.is_learnt
        if learns or self.options.denoises:
            samples = {k: self._survey(k) for k in self._pass()}
            samples = dict(sorted(samples.items()))
            if learns:
                self._learn_subject(samples)
            if self.options.denoises:
                self._learn_shared_noise(samples)
            del samples
        if self.subject is not None and self.subject.learnt:
            self._learn_departures(self.subject)

    def reduce(self, outs: Mapping[int, np.ndarray]) -> dict[int, TrialRun]:
        """Each run's coordinates, which are kept in its `outs` (trials, voxels)."""
        runs = {k: self._reduce(k, outs[k]) for k in self._pass()}
        self._held.clear()
        self.models = dict(sorted(self.models.items()))
        return dict(sorted(runs.items()))

    def checks(self) -> Checks:
        """The checks of timing, response, motion and degrees of freedom, which are a fit's."""
        plan, subject = self.plan, self.subject
        surveys = [self.surveys.get(index) for index in range(len(plan.runs))]
        scans = [survey.scan if survey else None for survey in surveys]
        designs = [
            survey.labelled if survey else FactoredDesign.of(design)
            for survey, design in zip(surveys, plan.designs, strict=True)
        ]
        checks = check_timing(scans, plan.model.onset_shift).plus(check_runs(designs, plan.motion))
        if self.options.lags:
            return checks
        if subject is None:
            return check_fixed_response(checks, scans, plan.designs[0].response)
        if subject.learnt:
            return check_learnt_response(checks, subject)
        text = (
            "No voxel responds clearly to the trials taken together, so no response was learnt. "
            "The canonical one was used."
        )
        return checks.plus([Finding("response", "skipped", text)])

    def _pass(self) -> list[int]:
        """The run indices, starting with the run that is still in memory."""
        self._reader.expect(index for index in self.trials if index not in self._held)
        return sorted(self.trials, key=lambda index: index not in self._held)

    def _read(self, index: int) -> Columns:
        if index not in self._held:
            self._held.clear()
            self._held[index] = self._reader.read(index)
        return self._held[index]

    def _survey(self, index: int) -> np.ndarray:
        """Find a run's spikes and make its checks. Returns the sample that the checks used."""
        columns, trials = self._read(index), self.trials[index]
        sample = self._reader.sample(columns)
        design, blind = self.plan.designs[index], trials.label_blind()
        with serial_blas():
            spikes = find_spikes(blind, columns.values, self.plan.model.noise)
            kept = design.kept.copy()
            kept[spikes] = False
            labelled = FactoredDesign(design, FactoredDesign.of(replace(design, kept=kept)).factors)
        self.surveys[index] = Survey(spikes, labelled, scan_run(labelled, sample))
        self.trials[index] = trials.without(spikes)
        return sample

    def _learn_subject(self, samples: Mapping[int, np.ndarray]) -> None:
        noise = self.plan.model.noise
        surveys = [
            response.RunSurvey(self.trials[k].label_blind(), samples[k], noise) for k in samples
        ]
        # Trials are compared within a subject, so an error of scale that all share does no harm.
        self.subject = response.learn_response(surveys, favour_canonical=False)
        curve = self.subject.response()
        self.trials = {k: trials.with_response(curve) for k, trials in self.trials.items()}

    def _learn_shared_noise(self, samples: Mapping[int, np.ndarray]) -> None:
        models = [TrialModel.of(self.trials[k].trial_design(), "ridge") for k in samples]
        for k, components in zip(samples, shared_noise(models, [*samples.values()]), strict=True):
            self.trials[k] = self.trials[k].with_confounds(components)
            self.components[k] = components.shape[1]

    def _learn_departures(self, subject: response.SubjectResponse) -> None:
        designs = {k: self.trials[k].label_blind() for k in self.trials}
        evidence = response.DepartureEvidence(subject, [*designs.values()])
        for k in self._pass():
            values, offset = self._read(k).values, self._read(k).offset
            fit = fit_run(
                values, offset, designs[k], self.plan.model.noise, self._reader.progress(k)
            )
            evidence.add([*designs].index(k), fit, values)
            del values
        log_posterior = evidence.log_posterior()
        posterior = np.exp(log_posterior - log_posterior.max(axis=0))
        mean = response.DEPARTURES @ posterior / posterior.sum(axis=0)
        self.departures = DEPARTURE_STEP * np.round(mean / DEPARTURE_STEP)

    def _reduce(self, index: int, out: np.ndarray) -> TrialRun:
        if index not in self.surveys:
            self._survey(index)
        columns = self._read(index)
        trials = self.trials[index]
        self.models[index] = model = chosen_model(trials, self.options)

        def group(departure: float) -> VoxelGroup:
            voxels = np.flatnonzero(self.departures == departure)
            if self.subject is None or departure == 0:
                return VoxelGroup(voxels, model)
            curve = voxel_response(self.subject, departure)
            return VoxelGroup(voxels, chosen_model(trials.with_response(curve), self.options))

        whitener = None
        if self.options.chosen_method == "ridge" and self.plan.model.noise == "auto":
            with serial_blas():
                whitener = Whitener.learn(model.factors, model.design.tr, columns.values)
        groups = [group(departure) for departure in np.unique(self.departures)]
        progress = self._reader.progress(index)
        run = reduce_run(columns.values, columns.offset, groups, whitener, out, progress)
        if not run.tested.any():
            raise InputError(
                f"Every voxel of {self.plan.runs[index].series.name} in the mask is constant or "
                "not finite. Check the mask, and censor any volume that holds NaN."
            )
        return run
