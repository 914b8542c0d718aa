"""The methods paragraph of trial estimates."""

from glmfmri.analyses.fit.methods import data_methods, event_methods
from glmfmri.analyses.trials.record import TrialsRecord
from glmfmri.report.words import paragraph

_TRIALS = {
    "lsa": "ordinary least squares, with all of them in one model (LS-A)",
    "lss": "ordinary least squares, with each trial fitted against the sum of the others (LS-S)",
    "ridge": "ridge regression towards each run's common response, with each voxel's penalty "
    "chosen by marginal likelihood",
}


def trials_methods(record: TrialsRecord, total: int, usable: int) -> str:
    method, per_run = record.trials.chosen_method, record.trials.per == "run"
    what = "condition in each run" if per_run and method == "lsa" else "trial"
    sentences = [*data_methods(record), *event_methods(record.model)]
    sentences.append(f"A response was estimated for each {what} by {_TRIALS[method]}.")
    if per_run and method != "lsa":
        sentences.append("Each condition's usable trials were averaged within each run.")
    sentences.append(f"Of {total:,} estimates, in {record.unit}, {usable:,} were usable.")
    return paragraph(sentences)
