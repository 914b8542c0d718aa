"""The learnt response of a fit: its first look at the runs."""

from glmfmri.analyses.fit.reading import RunReader
from glmfmri.errors import OptionError
from glmfmri.glm.response import learn_response, survey_run
from glmfmri.glm.response.learnt import ResponseLearner
from glmfmri.glm.response.subject import task_terms
from glmfmri.runs.plan import Plan

MOST_TERMS = 200  # memory grows with their square


def learn_subject(plan: Plan, reader: RunReader) -> ResponseLearner:
    """Learn the subject's curve from a sample of every run, before any run is fitted in full."""
    if not all(design.stimuli for design in plan.designs):
        raise OptionError(
            "The response 'auto' cannot be learnt for the columns of a BIDS Stats Model. Name a "
            "fixed response, such as 'spm', or set hrf = \"auto\" in a TOML model file."
        )
    if (count := len(task_terms(plan.designs))) > MOST_TERMS:
        raise OptionError(
            f"The response 'auto' takes up to {MOST_TERMS} conditions and modulators, and there "
            f"are {count}. Model fewer, or for one effect per trial use fit_trials (glmfmri betas)."
        )
    surveys = [
        survey_run(plan.designs[index], sample, plan.model.noise)
        for index, sample in reader.samples()
    ]
    return ResponseLearner(learn_response(surveys), plan.designs)
