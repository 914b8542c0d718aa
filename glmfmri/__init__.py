"""Task-fMRI statistics: right by default, in seconds.

Names load on first use, so that `import glmfmri` and `glmfmri --help` are quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from glmfmri.errors import GlmfmriError, GlmfmriWarning
from glmfmri.version import __version__

if TYPE_CHECKING:
    from glmfmri.design import Design as Design
    from glmfmri.glm import Contrast as Contrast
    from glmfmri.glm import Fit as Fit
    from glmfmri.workflows.decoding.fit import decode as decode
    from glmfmri.workflows.decoding.fit import searchlight as searchlight
    from glmfmri.workflows.first_level import fit_glm as fit_glm
    from glmfmri.workflows.group.fit import fit_group as fit_group
    from glmfmri.workflows.model import Model as Model
    from glmfmri.workflows.reports import report_figures as report_figures
    from glmfmri.workflows.reports import write_report as write_report
    from glmfmri.workflows.runs import Run as Run
    from glmfmri.workflows.runs import design_matrix as design_matrix
    from glmfmri.workflows.saved import load_contrast as load_contrast
    from glmfmri.workflows.study import run_study as run_study
    from glmfmri.workflows.thresholds.apply import threshold as threshold
    from glmfmri.workflows.trials.fit import Patterns as Patterns
    from glmfmri.workflows.trials.fit import fit_trials as fit_trials

_HOMES = {
    "Contrast": "glm",
    "Design": "design",
    "Fit": "glm",
    "Model": "workflows.model",
    "Run": "workflows.runs",
    "design_matrix": "workflows.runs",
    "fit_glm": "workflows.first_level",
    "fit_trials": "workflows.trials.fit",
    "Patterns": "workflows.trials.fit",
    "decode": "workflows.decoding.fit",
    "searchlight": "workflows.decoding.fit",
    "fit_group": "workflows.group.fit",
    "threshold": "workflows.thresholds.apply",
    "load_contrast": "workflows.saved",
    "report_figures": "workflows.reports",
    "write_report": "workflows.reports",
    "run_study": "workflows.study",
}

__all__ = ["GlmfmriError", "GlmfmriWarning", "__version__"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'glmfmri' has no attribute {name!r}")
    return getattr(import_module(f"glmfmri.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
