"""Small runs with a known answer, and dense references to compare with."""

import numpy as np
import pandas as pd
from scipy import fft, linalg

import glmfmri as gf
from glmfmri.datasets.noise import simulate_noise
from glmfmri.datasets.paradigms import trial_events
from glmfmri.glm.noise.ar1 import AR1_GRID, AR1Noise

TR = 2.0


def make_run(
    rng, conditions="ab", effects=None, volumes=120, voxels=40, sd=1.0, baseline=1000.0,
    rho=0.0, blocks=False, **extra,
):  # fmt: skip
    """A run whose `effects` and noise `sd` are in data units."""
    timing = {"duration": 16.0, "interval": (8.0, 16.0)} if blocks else {}
    events = trial_events(list(conditions), volumes * TR, rng, **timing)
    design = gf.design_matrix(events, np.arange(volumes) * TR).frame
    signal = sum(size * design[name].to_numpy() for name, size in (effects or {}).items())
    noise = simulate_noise("ar1", volumes, voxels, TR, rng, rho=rho)
    return gf.Run(baseline + np.reshape(signal, (-1, 1)) + sd * noise, events, tr=TR, **extra)


def events_of(**onsets):
    rows = [(onset, 4.0, name) for name, times in onsets.items() for onset in times]
    return pd.DataFrame(rows, columns=["onset", "duration", "trial_type"])


def weights_on(design, *rows):
    return np.array([[row.get(name, 0.0) for name in design.frame] for row in rows])


def rejected(contrast, level=0.05):
    """The share of voxels that reject: two-sided for t."""
    p = contrast.p if contrast.kind == "F" else 2 * np.minimum(contrast.p, 1 - contrast.p)
    return np.mean(p < level)


def working_correlation(run, voxel):
    """The dense (volumes, volumes) matrix that a fitted run weighted this voxel by."""
    volumes = len(run.design.frame)
    if run.noise is None:
        return np.eye(volumes)
    if isinstance(run.noise.family, AR1Noise):
        return linalg.toeplitz(AR1_GRID[run.noise.model[voxel]] ** np.arange(volumes))
    cosines = fft.dct(np.eye(volumes), axis=0, norm="ortho")
    return cosines.T * run.noise.family.whitening.spectra[run.noise.model[voxel]] @ cosines
