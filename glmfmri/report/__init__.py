"""Figures and HTML pages. Names load on first use, because matplotlib is slow to import."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from glmfmri.report.charts import plot_agreement as plot_agreement
    from glmfmri.report.charts import plot_peak as plot_peak
    from glmfmri.report.charts import plot_run as plot_run
    from glmfmri.report.charts import plot_timing as plot_timing
    from glmfmri.report.charts import plot_trials as plot_trials
    from glmfmri.report.decoding_charts import plot_confusion as plot_confusion
    from glmfmri.report.decoding_charts import plot_folds as plot_folds
    from glmfmri.report.decoding_charts import plot_null as plot_null
    from glmfmri.report.decoding_charts import plot_subjects as plot_subjects
    from glmfmri.report.designs import plot_design as plot_design
    from glmfmri.report.maps import plot_map as plot_map
    from glmfmri.report.matrices import plot_matrix as plot_matrix
    from glmfmri.report.regions import plot_regions as plot_regions
    from glmfmri.report.regions import plot_time_courses as plot_time_courses
    from glmfmri.report.similarity import plot_model_scores as plot_model_scores
    from glmfmri.report.similarity import plot_rdms as plot_rdms

_HOMES = {
    "plot_agreement": "charts",
    "plot_confusion": "decoding_charts",
    "plot_design": "designs",
    "plot_folds": "decoding_charts",
    "plot_map": "maps",
    "plot_matrix": "matrices",
    "plot_model_scores": "similarity",
    "plot_null": "decoding_charts",
    "plot_peak": "charts",
    "plot_rdms": "similarity",
    "plot_regions": "regions",
    "plot_time_courses": "regions",
    "plot_run": "charts",
    "plot_subjects": "decoding_charts",
    "plot_timing": "charts",
    "plot_trials": "charts",
}

__all__ = list(_HOMES)

if not TYPE_CHECKING:  # a type checker would take any misspelt name for a good one

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'glmfmri.report' has no attribute {name!r}")
        return import_module("glmfmri.public").load(__name__, name, _HOMES)
