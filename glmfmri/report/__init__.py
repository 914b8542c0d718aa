"""Figures and HTML pages. Names load on first use, because matplotlib is slow to import."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from glmfmri.report.designs import plot_design as plot_design

_HOMES = {
    "plot_design": "designs",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'glmfmri.report' has no attribute {name!r}")
    return getattr(import_module(f"glmfmri.report.{_HOMES[name]}"), name)
