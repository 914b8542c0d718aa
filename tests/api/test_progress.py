"""A long call shows its progress in a terminal or a notebook, and nowhere else."""

import io
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import glmfmri as gf
from glmfmri import progress
from glmfmri.datasets import simulate_run


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    simulated = simulate_run(columns=10_000, volumes=60)
    return gf.Run(simulated.data, simulated.events, tr=2)


def written(stream, monkeypatch, run, **options):
    monkeypatch.setattr(sys, "stderr", stream)
    gf.fit_glm(run, **options)
    return stream.getvalue()


def test_a_terminal_gets_a_bar_and_a_log_nothing(run, monkeypatch):
    assert "%" in written(Terminal(), monkeypatch, run)
    assert written(Terminal(), monkeypatch, run, progress=False) == ""
    assert written(io.StringIO(), monkeypatch, run) == ""


def test_a_short_call_shows_nothing(run, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 1000)
    assert written(Terminal(), monkeypatch, run) == ""


def test_a_function_of_the_user_replaces_the_bar(run, monkeypatch):
    stages = []
    assert written(Terminal(), monkeypatch, run, progress=lambda *s: stages.append(s)) == ""
    assert stages


def test_a_notebook_gets_a_bar_that_is_cleared(run, monkeypatch):
    shown = []
    handle = SimpleNamespace(update=lambda output, raw: shown.append(output["text/html"]))
    ipython = SimpleNamespace(
        get_ipython=lambda: SimpleNamespace(kernel=object()),
        display=SimpleNamespace(display=lambda *output, **how: handle),
    )
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    gf.fit_glm(run)
    assert shown[0].startswith("<progress") and shown[-1] == ""


def test_a_warning_points_at_the_line_of_the_user(run):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        gf.fit_glm(gf.Run(np.c_[run.bold, np.ones(60)], run.events, tr=2))
    assert {each.filename for each in caught} == {__file__}


def test_so_does_a_warning_of_saving(tmp_path):
    values = np.arange(12.0).reshape(4, 3)
    fits = [gf.fit_group(values + np.eye(4, 3) * k) for k in (1, 2)]
    fits[0].save(tmp_path, report=False)
    with pytest.warns(gf.GlmfmriWarning, match="Set aside") as caught:
        fits[1].save(tmp_path, report=False)
    assert {each.filename for each in caught} == {__file__}
