"""The parts that add up to a simulated run, each in percent of the voxel's mean."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator
from scipy.linalg import cholesky, toeplitz

from glmfmri.datasets.anatomy import Anatomy
from glmfmri.datasets.options import SHARED, SimulationOptions
from glmfmri.datasets.response import event_responses
from glmfmri.datasets.truth import NoiseTruth
from glmfmri.parallel import blocks

if TYPE_CHECKING:
    from glmfmri.datasets.study import SimulatedRun

_BLOCK_VOXELS = 4096
_ARTEFACT_FWHM_MM = 25.0
_NEURAL_STEP = 0.5  # seconds


def smooth_noise(
    options: SimulationOptions, anatomy: Anatomy, truth: NoiseTruth, rng: Generator
) -> np.ndarray:
    """Float32 (volumes, voxels): smooth white maps, times the Cholesky factor of the covariance.

    Neighbours share their white noise, so it stays smooth where the autocorrelation changes.
    """
    noise = anatomy.random_fields(options.volumes, options.noise_fwhm, rng)
    for level, autocorrelation in enumerate(truth.autocorrelation(options.volumes).T):
        factor = truth.sd * cholesky(toeplitz(autocorrelation), lower=True)
        # Subnormal numbers would slow the product many times over.
        factor = np.where(np.abs(factor) < 1e-20, 0, factor).astype(np.float32)
        voxels = np.flatnonzero(truth.level == level)
        for block in blocks(len(voxels), _BLOCK_VOXELS):
            columns = block if len(truth.levels) == 1 else voxels[block]
            noise[:, columns] = factor @ noise[:, columns]
    return noise


def add_task(run: "SimulatedRun", times: np.ndarray) -> None:
    """Add each region's delayed response, less its mean, which belongs to the baseline."""
    truth, (onsets, durations) = run.truth, run.events[["onset", "duration"]].to_numpy(float).T
    for name, region in truth.group.regions.items():
        responses = event_responses(onsets + truth.subject.delays[name], durations, times)
        responses -= responses[truth.non_steady :].mean(axis=0)
        amplitudes = truth.active_amplitudes[:, region[truth.active]]
        run.data[:, region] += responses.astype(np.float32) @ amplitudes


def add_coupling(run: "SimulatedRun", times: np.ndarray, coupling: float, rng: Generator) -> None:
    """Add white neural activity to the shared region, and to each condition's during its events."""
    events, starts = run.events, np.arange(times[0] - 32, times[-1], _NEURAL_STEP)
    steps = np.full(len(starts), _NEURAL_STEP)
    size = np.linalg.norm(event_responses(starts, steps, times[-1:]))
    activity = rng.standard_normal(len(starts)) / size
    for name, region in run.truth.group.regions.items():
        timing = events.loc[events["trial_type"] == name, ["onset", "duration"]].to_numpy(float)
        since, durations = (starts + _NEURAL_STEP / 2)[:, None] - timing[:, 0], timing[:, 1]
        is_on = ((since >= 0) & (since < np.where(durations > 0, durations, 1))).any(axis=1)
        followed = activity if name == SHARED else coupling * is_on * activity
        responses = event_responses(starts + run.truth.subject.delays[name], steps, times)
        run.data[:, region] += (responses @ followed)[:, None]


def add_artefacts(run: "SimulatedRun", options: SimulationOptions, rng: Generator) -> None:
    """Add drift, motion-linked signal, spikes and the bright first volumes."""
    data, anatomy, spikes = run.data, run.anatomy, run.truth.spikes
    steady = slice(options.non_steady, None)
    trends = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(data)), 3)[:, 1:]
    drift = options.drift * _unit_mixture(trends, np.array([4.0, 2.0, 1.0]), steady)
    of_motion = options.motion_signal * _unit_mixture(run.motion.to_numpy(), np.ones(6), steady)
    courses = np.hstack([drift, of_motion]).astype(np.float32)
    maps = anatomy.random_fields(9, _ARTEFACT_FWHM_MM, rng)
    maps[3:] *= anatomy.edges
    for block in blocks(anatomy.n_voxels, _BLOCK_VOXELS):
        data[:, block] += courses @ maps[:, block]
    data[spikes] += options.spike_size * anatomy.random_fields(len(spikes), _ARTEFACT_FWHM_MM, rng)
    # Magnetisation settles most slowly in CSF.
    excess = np.outer(np.geomspace(20, 5, options.non_steady), 1 + anatomy.csf)
    data[: options.non_steady] += excess


def _unit_mixture(courses: np.ndarray, weights: np.ndarray, steady: slice) -> np.ndarray:
    """Centre the columns, with SDs in the ratio of `weights` and variances that sum to 1."""
    standard = (courses - courses[steady].mean(axis=0)) / courses[steady].std(axis=0)
    return standard * weights / np.linalg.norm(weights)
