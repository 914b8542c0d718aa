"""Runs that are read side by side give what they give one at a time."""

import threading
from concurrent.futures import CancelledError

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.errors import InputError
from glmfmri.runs import reading
from glmfmri.runs.plan import Plan

pytestmark = pytest.mark.filterwarnings("ignore::glmfmri.errors.GlmfmriWarning")

EVENTS = pd.DataFrame({"onset": 8.0 + 15 * np.arange(8), "duration": 4.0, "trial_type": "a"})
MASK = np.ones((5, 5, 4), bool)


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """Five runs, of which the second has an empty volume."""
    monkeypatch.setenv("GLMFMRI_THREADS", "3")
    paths = [tmp_path / f"run-{k}.nii.gz" for k in range(5)]
    for k, path in enumerate(paths):
        data = 100 + np.random.default_rng(k).standard_normal((*MASK.shape, 70), np.float32)
        data[..., 30] *= k != 1
        nib.Nifti1Image(data, np.diag([3, 3, 3, 1])).to_filename(path)
    return [gf.Run(path, EVENTS, tr=2) for path in paths]


@pytest.fixture
def reads(monkeypatch):
    """Each run's index as it is read, and whether that is on another thread."""
    log, read = [], Plan.read

    def logged(plan, index, *more, **keywords):
        log.append((index, threading.current_thread() is not threading.main_thread()))
        return read(plan, index, *more, **keywords)

    monkeypatch.setattr(Plan, "read", logged)
    return log


@pytest.mark.parametrize(
    "analyse",
    [
        lambda runs: gf.fit_glm(runs, MASK, smooth=5).contrast("a").z,
        lambda runs: gf.fit_glm(runs, MASK, hrf="auto", noise="ols").contrast("a").z,
        lambda runs: gf.fit_trials(runs, MASK).data,
    ],
    ids=["fit", "learnt", "trials"],
)
def test_results_are_those_of_reading_in_turn(runs, reads, analyse, monkeypatch):
    together = analyse(runs)
    assert any(is_ahead for _, is_ahead in reads)
    reads.clear()
    monkeypatch.setattr(reading, "_SPARE_SHARE", 0)
    np.testing.assert_array_equal(together, analyse(runs))
    assert not any(is_ahead for _, is_ahead in reads)


def test_each_run_is_read_once_and_as_many_together_as_there_are_threads(runs, reads):
    gf.fit_glm([runs[0], *runs[2:]], MASK, noise="ols")
    assert sorted(reads) == [(0, False), (1, True), (2, True), (3, False)]


def test_a_damaged_run_that_was_read_ahead_is_named(runs):
    content = bytearray(runs[2].bold.read_bytes())
    content[-6] ^= 1  # in the checksum
    runs[2].bold.write_bytes(content)
    with pytest.raises(InputError, match=r"run-2\.nii\.gz is damaged"):
        gf.fit_glm([runs[0], runs[2]], MASK, noise="ols")


def test_an_interruption_stops_the_runs_that_are_read_ahead(runs, monkeypatch):
    stopped, never = [], threading.Event()

    def read(plan, index, progress, unsmoothed):
        if index == 0:
            raise KeyboardInterrupt
        try:
            for _ in range(1000):
                progress("Reading", 0, 1)
                never.wait(0.01)
        except CancelledError:
            stopped.append(index)

    monkeypatch.setattr(Plan, "read", read)
    with pytest.raises(KeyboardInterrupt):
        gf.fit_glm(runs, MASK)
    assert sorted(stopped) == [1, 2]
