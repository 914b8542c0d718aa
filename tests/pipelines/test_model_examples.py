import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from glmfmri.parallel import serial_blas

PIPELINES = Path(__file__).parents[2] / "pipelines"


@pytest.fixture
def run_example(tmp_path):
    def run(name):
        with serial_blas():
            result = runpy.run_path(str(PIPELINES / f"{name}.py"))["main"](tmp_path / "new")
        assert imread(tmp_path / "new" / f"{name}.png").std() > 0.05
        return result

    return run


def test_ridge_cures_polynomial_over_fitting(run_example):
    result = run_example("polynomial_fit")
    noise_sd = 0.2
    assert result.test_error["Least squares"] > 3 * noise_sd
    assert result.test_error["Ridge"] < 1.5 * noise_sd
    assert result.test_error["Bayesian"] < 1.5 * noise_sd
    assert result.coverage > 0.85  # a single fit to 16 points, so the noise is known only roughly


def test_optimisers_converge_in_the_expected_order(run_example):
    for histories in run_example("optimiser_convergence").values():
        steps = {solver: np.flatnonzero(excess < 1e-9) for solver, excess in histories.items()}
        assert steps["newton"][0] < steps["lbfgs"][0] < steps["gd"][0]
        assert histories["sgd"][2] < histories["gd"][2]
        assert histories["sgd"][-1] < 1e-5
        assert histories["gd"][50] < histories["random"][50] < histories["random"][0]


def test_unequal_delays_reverse_the_recovered_edges(run_example):
    neural, equal, unequal = run_example("lagged_graph").values()
    planted = {(0, 1), (0, 2), (3, 4), (5, 4), (6, 7)}
    assert (neural.correct, neural.reversed, neural.spurious) == (planted, set(), set())
    assert (equal.correct, equal.reversed) == (planted, set())
    assert equal.spurious <= {(1, 2), (2, 1)}  # the two regions that share a source
    assert unequal.reversed == {(1, 0), (2, 0), (7, 6)}
    assert unequal.correct == {(3, 4), (5, 4)}
