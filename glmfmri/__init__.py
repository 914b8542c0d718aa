"""Task-fMRI statistics: right by default, in seconds.

Names load on first use, so that `import glmfmri` and `glmfmri --help` are quick. Editors and type
checkers read them from `__init__.pyi`, which `make stubs` writes.
"""

import os
from typing import Any

from glmfmri import analyses, hooks  # noqa: F401 (importing the analyses fills the registry)
from glmfmri.engine.registry import REGISTRY
from glmfmri.errors import GlmfmriError, GlmfmriWarning
from glmfmri.version import __version__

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


def _homes() -> dict[str, str]:
    """The module of each public name. The analyses' entries list their own."""
    homes = {name: home for home, names in _NAMES.items() for name in names}
    return homes | {name: entry.home for entry in REGISTRY.values() for name in entry.public}


__all__ = ["GlmfmriError", "GlmfmriWarning", "__version__"]
__all__ += list(_homes())


def __getattr__(name: str) -> Any:
    if name not in (homes := _homes()):
        raise AttributeError(f"module 'glmfmri' has no attribute {name!r}")
    from glmfmri import public

    return public.load(__name__, name, homes)


def __dir__() -> list[str]:
    return sorted(__all__)


def _save(*args: Any) -> Any:
    from glmfmri.engine.saving import save

    return save(*args)


def _load(folder: Any) -> Any:
    from glmfmri.engine.loading import load

    return load(folder)


def _plot(function: str, /, *args: Any, **options: Any) -> Any:
    from glmfmri import report

    return getattr(report, function)(*args, **options)


hooks.save, hooks.load, hooks.plot = _save, _load, _plot
