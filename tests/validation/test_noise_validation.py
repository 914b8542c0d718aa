"""A small seeded part of `python -m validation noise`."""

import numpy as np
import pytest

import glmfmri as gf
from validation import noise
from validation.noise_trials import (
    Setting,
    false_positives,
    holds,
    null_figures,
    null_run,
    random_events,
    recovery,
)

pytestmark = pytest.mark.long


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("White", Setting(2, 100, "block", confounds=True, censored=True, runs=4)),
        ("AR(1) plus white", Setting(0.72, 300, "block", confounds=True, censored=True)),
        ("AR(1), ρ from 0 to 0.7 by voxel", Setting(2, 100, "block")),
        ("1/f", Setting(3, 100, "event", confounds=True)),
        ("Respiratory peak", Setting(0.72, 300, "event")),
    ],
    ids=str,
)
def test_true_nulls_are_rejected_at_the_nominal_rate(rng, name, setting):
    runs = [null_run(*noise.NOISES[name], setting, 16_000, rng) for _ in range(setting.runs)]
    figures = false_positives(runs)
    for usual, strict, _ in figures["t"], figures["F"]:
        assert 0.04 <= usual <= 0.06 and strict <= 0.002


@pytest.mark.parametrize(("volumes", "least_power"), [(100, 0.9), (300, 0.95)])
def test_power_is_near_that_of_gls_with_the_true_covariance(rng, volumes, least_power):
    run = null_run("ar1+white", {}, Setting(2, volumes, "block"), 12_000, rng)
    power, ratio, coverage = recovery(run, "ar1+white", {})
    assert least_power < power < 1.02
    assert ratio == pytest.approx(1, abs=0.01)
    assert 0.94 < coverage < 0.96


def test_real_rest_data_are_calibrated_where_ar1_is_not(real_data, rng):
    data = np.load(real_data / "rest-abide-slices/Dat2.derived.npz")["bold"][:, ::12]
    runs = [gf.Run(data, random_events("block", 2 * len(data), rng), tr=2) for _ in range(40)]
    cell = noise.Cell("ABIDE", "block", [false_positives([run], peer=True) for run in runs])
    usual, strict, _ = cell.mean("t")
    assert 0.035 <= usual <= 0.065 and strict <= 0.003
    assert holds(cell["t"], cells=2) and not holds(cell["nilearn"], cells=2)


def test_a_fault_in_the_far_tail_alone_is_caught(rng):
    p = rng.uniform(size=(100, 2000))
    assert holds([null_figures(row) for row in p], cells=20)
    p[::4, 0] = 1e-6
    assert not holds([null_figures(row) for row in p], cells=20)
