"""Task-fMRI statistics: right by default, in seconds.

Names load on first use, so that `import glmfmri` and `glmfmri --help` are quick. Editors and type
checkers read them from `__init__.pyi`, which `make stubs` writes.
"""

import os
from functools import partial
from importlib import import_module
from typing import Any

from glmfmri import analyses, hooks  # noqa: F401 (importing the analyses fills the registry)
from glmfmri.engine.registry import REGISTRY
from glmfmri.errors import GlmfmriError as GlmfmriError
from glmfmri.errors import GlmfmriWarning as GlmfmriWarning
from glmfmri.lazy import lazy_names
from glmfmri.version import __version__ as __version__

# A container's user may have neither HOME nor an account. Libraries that seek their caches then
# fail, or make a folder called ~, so such a user gets the home that Docker would give.
if os.path.expanduser("~") == "~":  # noqa: PTH111 (pathlib raises instead)
    os.environ["HOME"] = "/"

_NAMES = {
    "analyses.connectivity.analysis": ["fit_ppi"],
    "analyses.connectivity.options": ["ConnectivityOptions"],
    "analyses.connectivity.ppi": ["Ppi"],
    "analyses.connectivity.series": ["beta_series", "BetaSeries"],
    "analyses.fit.analysis": ["fit_glm"],
    "group.fit": ["GroupFit"],
    "group.function": ["fit_group"],
    "group.options": ["GroupModel", "GroupOptions"],
    "regions.function": ["region_tests", "save_regions"],
    "regions.sample_size": ["sample_size", "SampleSize"],
    "regions.table": ["region_table"],
    "engine.loading": ["load"],
    "engine.reports": ["report_figures", "write_report"],
    "thresholds.apply": ["threshold"],
    "thresholds.conjunction": ["conjunction"],
    "thresholds.inputs": ["StatisticOptions"],
    "thresholds.result": ["Thresholded"],
    "decoding.decoder": ["Decoder"],
    "decoding.options": ["DecodingOptions"],
    "design": ["Design", "DesignOptions"],
    "design.strategies": ["Strategy"],
    "glm": ["Contrast", "Fit"],
    "glm.checks.findings": ["Checks"],
    "glm.group.fit": ["GroupContrast"],
    "inference.options": ["InferenceOptions"],
    "io.regions": ["Regions"],
    "notices": ["Notice"],
    "results.contrasts": ["load_contrast"],
    "runs.model": ["Model"],
    "runs.run": ["design_matrix", "Run"],
    "study": ["read_model_file", "run_study", "StudyGroup", "StudyModel", "StudyResult"],
}


for _entry in REGISTRY.values():
    _NAMES.setdefault(_entry.home, []).extend(_entry.public)
__all__, __getattr__, __dir__ = lazy_names(__name__, _NAMES)
__all__ += ["GlmfmriError", "GlmfmriWarning", "__version__"]


def _call(module: str, function: str, /, *args: Any, **options: Any) -> Any:
    """Call a function of a module that is imported only now."""
    return getattr(import_module(f"{__name__}.{module}"), function)(*args, **options)


hooks.save = partial(_call, "engine.saving", "save")
hooks.load = partial(_call, "engine.loading", "load")
hooks.plot = partial(_call, "report")
