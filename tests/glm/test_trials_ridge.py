import numpy as np
import pandas as pd
import pytest
from scipy import fft
from scipy.linalg import null_space

from glmfmri.datasets.noise import simulate_noise
from glmfmri.design import DesignOptions, build_design
from glmfmri.design.trials import RunTrials
from glmfmri.glm.trials.estimates import TrialModel, VoxelGroup, reduce_run
from glmfmri.glm.trials.noise import Whitener
from glmfmri.glm.trials.ridge import RELATIVE_PENALTIES, ridge


def simulated(rng, whiten):
    """A reduced run, and its Z and y formed directly, with dense matrices."""
    events = pd.DataFrame({"onset": 7 * np.arange(20) + rng.uniform(0, 4, 20), "duration": 1.0})
    design = build_design(events, 2.0 * np.arange(80), censor=[0, 31, 32])
    events = design.reachable_events.reset_index(drop=True)
    trials = RunTrials(design, events, np.ones(20, bool)).trial_design()
    amplitudes = 1 + rng.normal(size=(20, 30)) * np.geomspace(0.01, 30, 30)
    values = (trials.responses @ amplitudes + simulate_noise("ar1", 80, 30, 2.0, rng)).astype("f4")
    model, kept = TrialModel.of(trials, "ridge"), design.kept
    whitener = Whitener.learn(model.factors, 2.0, values) if whiten else None
    spectrum = whitener.design.spectrum if whiten else np.ones(80)
    cosines = fft.dct(np.eye(80), axis=0, norm="ortho")[:, kept]
    root = np.linalg.inv(np.linalg.cholesky((cosines.T * spectrum) @ cosines))
    clean = null_space((root @ trials.nuisance[kept]).T).T @ root
    groups = [VoxelGroup(np.arange(first, 30, 2), model) for first in (0, 1)]
    run = reduce_run(values, np.zeros(30), groups, whitener, np.empty((20, 30), np.float32))
    return run, clean @ trials.responses[kept], clean @ values[kept]


def log_evidence(z, y, alpha):
    free = null_space(z.sum(axis=1)[None]).T
    covariance = np.eye(len(free)) + free @ z @ z.T @ free.T / alpha
    squares = (free @ y * np.linalg.solve(covariance, free @ y)).sum(axis=0)
    return -0.5 * (len(free) * np.log(squares) + np.linalg.slogdet(covariance)[1])


def posterior_mean(z, y, alpha):
    """δ, from the normal equations of μ and δ together."""
    x = np.column_stack([z.sum(axis=1), z])
    return np.linalg.solve(x.T @ x + np.diag([0] + [alpha] * 20), x.T @ y)[1:]


@pytest.mark.parametrize("whiten", [False, True])
def test_ridge_equals_dense_algebra(rng, whiten):
    runs, zs, ys = zip(*(simulated(rng, whiten) for _ in range(2)), strict=True)
    chosen, outs = ridge(runs), [run.values for run in runs]

    usable = [run.groups[0].model.usable for run in runs]
    sizes = [np.square(z).sum(axis=0)[rows] for z, rows in zip(zs, usable, strict=True)]
    alphas = np.median(np.concatenate(sizes)) * RELATIVE_PENALTIES
    evidence = [sum(map(log_evidence, zs, ys, [alpha] * 2)) for alpha in alphas]
    np.testing.assert_allclose(chosen, alphas[np.argmax(evidence, axis=0)], rtol=1e-6)

    boosts = []
    for voxel, alpha in enumerate(chosen):
        gain = np.mean([np.trace(posterior_mean(z, z, alpha)) / 19 for z in zs])
        boosts.append(1 / gain)
        for z, y, out in zip(zs, ys, outs, strict=True):
            delta = boosts[-1] * posterior_mean(z, y[:, voxel], alpha)
            common = np.linalg.lstsq(z.sum(axis=1)[:, None], y[:, voxel] - z @ delta)[0]
            np.testing.assert_allclose(out[:, voxel], common + delta, atol=1e-3)
    assert min(boosts) < 1.05
    assert max(boosts) > 2


def test_a_scan_that_stopped_early_has_the_trials_that_were_scanned():
    events = pd.DataFrame({"onset": np.arange(5, 500, 12), "duration": 1.0})
    design = build_design(events, 2.0 * np.arange(80), options=DesignOptions(stopped_early=True))
    trials = design.reachable_events.reset_index(drop=True)
    assert trials["onset"].tolist() == list(range(5, 158, 12))
