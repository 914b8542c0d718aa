"""The learnt response of a fit: its first look at the runs."""

from glmfmri.analyses.fit.reading import RunReader
from glmfmri.errors import OptionError
from glmfmri.glm.response import learn_response, survey_run
from glmfmri.glm.response.learnt import ResponseLearner
from glmfmri.runs.plan import Plan


def learn_subject(plan: Plan, reader: RunReader) -> ResponseLearner:
    """Learn the subject's curve from a sample of every run, before any run is fitted in full."""
    if not all(design.stimuli for design in plan.designs):
        raise OptionError(
            "The response 'auto' cannot be learnt for the columns of a BIDS Stats Model. Name a "
            "fixed response, such as 'spm', or set hrf = \"auto\" in a TOML model file."
        )
    surveys = [
        survey_run(plan.designs[index], sample, plan.model.noise)
        for index, sample in reader.samples()
    ]
    return ResponseLearner(learn_response(surveys), plan.designs)
