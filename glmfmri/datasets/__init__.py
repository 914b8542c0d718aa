"""Data to work on: simulated studies whose truth is known, and public datasets."""

from typing import Any

_HOMES = {
    "SimulatedRun": "study",
    "SimulatedStudy": "study",
    "SimulationOptions": "options",
    "event_responses": "response",
    "simulate_run": "study",
    "simulate_study": "study",
    "write_bids": "bids",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from glmfmri.public import load

    return load(__name__, name, _HOMES)


def __dir__() -> list[str]:
    return sorted(__all__)
