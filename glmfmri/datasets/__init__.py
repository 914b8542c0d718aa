"""Data to work on: simulated studies whose truth is known, and public datasets."""

from glmfmri.datasets.options import SimulationOptions
from glmfmri.datasets.response import event_responses
from glmfmri.datasets.study import SimulatedRun, SimulatedStudy, simulate_run, simulate_study

__all__ = [
    "SimulatedRun",
    "SimulatedStudy",
    "SimulationOptions",
    "event_responses",
    "simulate_run",
    "simulate_study",
]
