"""Figures and HTML pages. Names load on first use, because matplotlib is slow to import."""

from typing import TYPE_CHECKING

from glmfmri.lazy import lazy_names

if TYPE_CHECKING:
    from glmfmri.report.charts import plot_agreement as plot_agreement
    from glmfmri.report.charts import plot_peak as plot_peak
    from glmfmri.report.charts import plot_run as plot_run
    from glmfmri.report.charts import plot_timing as plot_timing
    from glmfmri.report.charts import plot_trials as plot_trials
    from glmfmri.report.decoding_charts import plot_confusion as plot_confusion
    from glmfmri.report.decoding_charts import plot_folds as plot_folds
    from glmfmri.report.decoding_charts import plot_null as plot_null
    from glmfmri.report.decoding_charts import plot_predictions as plot_predictions
    from glmfmri.report.decoding_charts import plot_subjects as plot_subjects
    from glmfmri.report.designs import plot_design as plot_design
    from glmfmri.report.lags import plot_lags as plot_lags
    from glmfmri.report.maps import plot_map as plot_map
    from glmfmri.report.matrices import plot_matrix as plot_matrix
    from glmfmri.report.regions import plot_power as plot_power
    from glmfmri.report.regions import plot_regions as plot_regions
    from glmfmri.report.regions import plot_time_courses as plot_time_courses
    from glmfmri.report.similarity import plot_model_scores as plot_model_scores
    from glmfmri.report.similarity import plot_rdms as plot_rdms
else:  # a type checker would take any misspelt name for a good one
    _NAMES = {
        "charts": ["plot_agreement", "plot_peak", "plot_run", "plot_timing", "plot_trials"],
        "decoding_charts": [
            "plot_confusion",
            "plot_folds",
            "plot_null",
            "plot_predictions",
            "plot_subjects",
        ],
        "designs": ["plot_design"],
        "lags": ["plot_lags"],
        "maps": ["plot_map"],
        "matrices": ["plot_matrix"],
        "regions": ["plot_power", "plot_regions", "plot_time_courses"],
        "similarity": ["plot_model_scores", "plot_rdms"],
    }
    __all__, __getattr__, __dir__ = lazy_names(__name__, _NAMES)
