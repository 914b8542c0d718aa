"""Simulated studies and runs.

Each subject, run and ingredient has a random stream of its own. A run is therefore the same in a
study of any size, and changing the effect or the artefacts leaves its noise as it was.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from glmfmri.datasets import signals
from glmfmri.datasets.anatomy import Anatomy, mni_brain, plain_columns
from glmfmri.datasets.confounds import measure_confounds
from glmfmri.datasets.cortex import SPACES, fsaverage_cortex
from glmfmri.datasets.options import SimulationOptions
from glmfmri.datasets.paradigms import simulate_motion, trial_events
from glmfmri.datasets.truth import (
    GroupTruth,
    RunTruth,
    SubjectTruth,
    partly_shared,
    plant_group,
    plant_subject,
)
from glmfmri.errors import InputError, OptionError, listing
from glmfmri.options import takes

MEAN_AGE = 40
MOST_VALUES = 10**9
MOST_EVENTS = 5000
_USUAL_TIMING = {"block": (16.0, (8.0, 16.0)), "event": (1.0, (3.0, 7.0))}  # duration, interval
_STREAMS = ("participant", "subject", "events", "trials", "motion", "noise", "artefacts", "seed")


@dataclass(frozen=True, eq=False, repr=False)
class SimulatedRun:
    """One run, with what a real one would come with, and its truth.

    >>> from glmfmri.datasets import simulate_run
    >>> run = simulate_run(columns=20, volumes=100)
    >>> run.data.shape, run.truth.active.shape
    ((100, 20), (20,))
    """

    data: np.ndarray
    """Float32, shape (volumes, voxels)."""
    events: pd.DataFrame
    """A row for each event, with its onset and duration in seconds and its trial_type."""
    motion: pd.DataFrame
    """The six motion parameters."""
    tr: float
    """Seconds from one volume to the next."""
    start_time: float
    """Volume k was sampled at start_time + k·tr seconds."""
    anatomy: Anatomy
    """Where the voxels lie."""
    truth: RunTruth
    """The effects and artefacts that were planted in the data."""

    @property
    def confounds(self) -> pd.DataFrame:
        """fMRIPrep's whole table, with NaN in the first row of differences. Choose from it."""
        return self._confounds[0]

    @property
    def confounds_sidecar(self) -> dict[str, Any]:
        """The content of the JSON file that describes the confounds."""
        return self._confounds[1]

    @cached_property
    def _confounds(self) -> tuple[pd.DataFrame, dict[str, Any]]:
        return measure_confounds(self.data, self.motion, self.tr, self.anatomy, self.truth)

    def image(self) -> nib.Nifti1Image:
        """The run as a 4D image, or on surfaces as a CIFTI series, with its TR in the header."""
        return self.anatomy.series_image(self.data, self.tr)

    def __repr__(self) -> str:
        volumes, voxels = self.data.shape
        return f"<SimulatedRun: {volumes} volumes × {voxels} voxels, {len(self.events)} events>"


@dataclass(frozen=True, eq=False, repr=False)
class SimulatedStudy:
    """A study that makes each run when asked and keeps none. Subjects and runs count from 1.

    `options` are its `SimulationOptions`, `anatomy` says where its voxels lie, and `truth` has the
    population's effects and regions.

    >>> from glmfmri.datasets import simulate_study
    >>> study = simulate_study(columns=20, volumes=100)
    >>> study.run(2, 1).data.shape, study.truth.effects["face"].shape
    ((100, 20), (20,))
    """

    options: SimulationOptions
    anatomy: Anatomy
    truth: GroupTruth

    @property
    def participants(self) -> pd.DataFrame:
        """Columns participant_id, age and group."""
        numbers = range(1, self.options.subjects + 1)
        rows = [(self.label(number), *self._participant(number)) for number in numbers]
        return pd.DataFrame(rows, columns=["participant_id", "age", "group"])

    def label(self, subject: int) -> str:
        """The BIDS name of a subject, as in sub-01 for subject 1."""
        return f"sub-{subject:02d}"

    def subject_truth(self, subject: int = 1) -> SubjectTruth:
        """What is planted in one subject. Subjects are numbered from 1."""
        options, rng = self.options, self._stream("subject", subject)
        age, arm = self._participant(subject)
        expected = 1 + options.age_effect * (age - MEAN_AGE) / 10
        expected += options.group_effect * (0.5 if arm == "patient" else -0.5)
        return plant_subject(options, self.anatomy, self.truth, expected, rng)

    def events(self, subject: int = 1, run: int = 1) -> pd.DataFrame:
        """A run's events, without the cost of its voxels."""
        options, rng = self.options, self._stream("events", subject, run)
        duration, interval = _USUAL_TIMING[options.design]
        duration = duration if options.duration is None else options.duration
        timing: dict[str, Any] = {"duration": duration, "interval": options.interval or interval}
        seconds = options.volumes * options.tr
        events = trial_events(options.conditions, seconds, rng, order=options.order, **timing)
        return _checked(events, options.conditions)

    def runs(self, subject: int = 1) -> list[SimulatedRun]:
        """All runs of one subject."""
        return [self.run(subject, run) for run in range(1, self.options.runs + 1)]

    def run(
        self, subject: int = 1, run: int = 1, events: pd.DataFrame | None = None
    ) -> SimulatedRun:
        """One run. `events` (onset, duration, trial_type) replaces the random design."""
        options, anatomy = self.options, self.anatomy
        events = self.events(subject, run) if events is None else events
        events = _checked(events, options.conditions)
        truth = self._run_truth(subject, run, events)
        rng = self._stream("motion", subject, run)
        motion = simulate_motion(options.volumes, rng, jerks=truth.spikes.tolist())
        rng = self._stream("noise", subject, run)
        data = signals.smooth_noise(options, anatomy, truth.subject.noise, rng)
        made = SimulatedRun(data, events, motion, options.tr, options.start_time, anatomy, truth)
        times = options.start_time + options.tr * np.arange(options.volumes)
        signals.add_task(made, times)
        if options.coupling:
            signals.add_coupling(made, times, options.coupling, self._stream("seed", subject, run))
        if options.artefacts:
            signals.add_artefacts(made, options, self._stream("artefacts", subject, run))
        data += 100
        data *= (anatomy.baseline / 100).astype(np.float32)
        return made

    def _run_truth(self, subject: int, run: int, events: pd.DataFrame) -> RunTruth:
        """Draw one run's trial amplitudes and spikes, around its subject's effects."""
        options, planted = self.options, self.subject_truth(subject)
        spike_rng, trial_rng = self._stream("trials", subject, run).spawn(2)
        active = self.truth.profile > 0
        effects = [planted.effects[name][active] for name in events["trial_type"]]
        amplitudes = np.array(effects, np.float32)
        amplitudes *= 1 + options.trial_sd * partly_shared(len(events), active.sum(), trial_rng)
        non_steady = options.non_steady if options.artefacts else 0
        rate = options.spike_rate if options.artefacts else 0
        spikes = np.flatnonzero(spike_rng.random(options.volumes) < rate)
        spikes = spikes[spikes > non_steady]
        return RunTruth(self.truth, planted, active, amplitudes, spikes, non_steady)

    def _participant(self, subject: int) -> tuple[int, str]:
        """Age and group. Groups alternate, so that they are balanced in a study of any size."""
        age = self._stream("participant", subject).integers(MEAN_AGE - 20, MEAN_AGE + 21)
        return int(age), ("patient", "control")[subject % 2]

    def _stream(self, purpose: str, subject: int, run: int = 1) -> np.random.Generator:
        options = self.options
        if not (1 <= subject <= options.subjects and 1 <= run <= options.runs):
            raise OptionError(
                f"There is no run {run} of subject {subject}. Choose a subject from 1 to "
                f"{options.subjects} and a run from 1 to {options.runs}, or simulate more."
            )
        key = (subject, run, _STREAMS.index(purpose))
        return np.random.default_rng(np.random.SeedSequence(options.seed, spawn_key=key))

    def __repr__(self) -> str:
        options = self.options
        return (
            f"<SimulatedStudy: {options.subjects} subjects × {options.runs} runs × "
            f"{options.volumes} volumes × {self.anatomy.n_voxels} voxels>"
        )


@takes(SimulationOptions)
def simulate_study(options: SimulationOptions | None = None, /, **settings: Any) -> SimulatedStudy:
    """A study from `options`, or from the defaults, with `settings` overriding single fields.

    >>> from glmfmri.datasets import simulate_study
    >>> simulate_study(subjects=2, columns=20).participants["participant_id"].tolist()
    ['sub-01', 'sub-02']
    """
    options = SimulationOptions(**(options.model_dump() if options else {}) | settings)
    if options.columns:
        anatomy = plain_columns(options.columns)
    elif options.surface:
        voxel_size = options.voxel_size if options.surface == "cifti" else None
        anatomy = fsaverage_cortex(options.vertices or max(SPACES), voxel_size)
    else:
        anatomy = mni_brain(options.voxel_size)
    if options.volumes * anatomy.n_voxels > MOST_VALUES:
        raise OptionError(
            f"A run of {options.volumes} volumes and {anatomy.n_voxels:,} voxels has over "
            f"{MOST_VALUES:,} values. Ask for fewer volumes, larger voxels or fewer columns."
        )
    return SimulatedStudy(options, anatomy, plant_group(options, anatomy))


@takes(SimulationOptions)
def simulate_run(
    options: SimulationOptions | None = None,
    /,
    *,
    events: pd.DataFrame | None = None,
    **settings: Any,
) -> SimulatedRun:
    """The first run that `simulate_study` makes of `options`, with your own `events` if given.

    >>> from glmfmri.datasets import simulate_run
    >>> simulate_run(voxel_size=12, volumes=40, design="event").image().shape[-1]
    40
    """
    return simulate_study(options, **settings).run(events=events)


def _checked(events: pd.DataFrame, conditions: tuple[str, ...]) -> pd.DataFrame:
    """A user's events, which must have finite times and only the study's conditions."""
    if missing := [name for name in ("onset", "duration", "trial_type") if name not in events]:
        raise InputError(f"The events have no column {listing(missing)}. Add it.")
    if not 1 <= len(events) <= MOST_EVENTS:
        raise InputError(f"A run has {len(events)} events. Give it from 1 to {MOST_EVENTS}.")
    if unknown := sorted(set(events["trial_type"]) - set(conditions), key=str):
        raise InputError(
            f"The events have {listing(unknown)}, but the study's conditions are "
            f"{listing(conditions)}. Set `conditions` to the events' names."
        )
    times = events[["onset", "duration"]].apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if (bad := ~np.isfinite(times).all(axis=1) | (times[:, 1] < 0)).any():
        raise InputError(
            f"Event {bad.argmax() + 1} has no usable onset or duration. "
            "Give both in seconds, the duration from 0."
        )
    return events
