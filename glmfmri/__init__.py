"""Task-fMRI statistics: right by default, in seconds.

Names load on first use, so that `import glmfmri` and `glmfmri --help` are quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from glmfmri.errors import GlmfmriError, GlmfmriWarning
from glmfmri.version import __version__

if TYPE_CHECKING:
    from glmfmri.analyses.connectivity.series import beta_series as beta_series
    from glmfmri.analyses.decoding.fit import decode as decode
    from glmfmri.analyses.decoding.fit import searchlight as searchlight
    from glmfmri.analyses.decoding.group import decode_group as decode_group
    from glmfmri.analyses.decoding.stored import load_decoder as load_decoder
    from glmfmri.analyses.decoding.stored import save_decoder as save_decoder
    from glmfmri.analyses.fit.fit import fit_glm as fit_glm
    from glmfmri.analyses.group.fit import fit_group as fit_group
    from glmfmri.analyses.regions.statistics import region_tests as region_tests
    from glmfmri.analyses.regions.table import region_table as region_table
    from glmfmri.analyses.reports import report_figures as report_figures
    from glmfmri.analyses.reports import write_report as write_report
    from glmfmri.analyses.threshold.apply import threshold as threshold
    from glmfmri.analyses.threshold.conjunction import conjunction as conjunction
    from glmfmri.analyses.trials.fit import Patterns as Patterns
    from glmfmri.analyses.trials.fit import fit_trials as fit_trials
    from glmfmri.design import Design as Design
    from glmfmri.glm import Contrast as Contrast
    from glmfmri.glm import Fit as Fit
    from glmfmri.io.regions import Regions as Regions
    from glmfmri.results.contrasts import load_contrast as load_contrast
    from glmfmri.runs.model import Model as Model
    from glmfmri.runs.run import Run as Run
    from glmfmri.runs.run import design_matrix as design_matrix
    from glmfmri.study import run_study as run_study

_HOMES = {
    "Contrast": "glm",
    "Design": "design",
    "Fit": "glm",
    "Model": "runs.model",
    "Regions": "io.regions",
    "Run": "runs.run",
    "design_matrix": "runs.run",
    "fit_glm": "analyses.fit.fit",
    "fit_trials": "analyses.trials.fit",
    "Patterns": "analyses.trials.fit",
    "decode": "analyses.decoding.fit",
    "searchlight": "analyses.decoding.fit",
    "decode_group": "analyses.decoding.group",
    "load_decoder": "analyses.decoding.stored",
    "save_decoder": "analyses.decoding.stored",
    "beta_series": "analyses.connectivity.series",
    "fit_group": "analyses.group.fit",
    "region_table": "analyses.regions.table",
    "region_tests": "analyses.regions.statistics",
    "threshold": "analyses.threshold.apply",
    "conjunction": "analyses.threshold.conjunction",
    "load_contrast": "results.contrasts",
    "report_figures": "analyses.reports",
    "write_report": "analyses.reports",
    "run_study": "study",
}

__all__ = ["GlmfmriError", "GlmfmriWarning", "__version__"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'glmfmri' has no attribute {name!r}")
    return getattr(import_module(f"glmfmri.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
