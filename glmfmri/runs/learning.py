"""A fit's first look at its runs, from which it learns the subject's response."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmfmri.design import Design, get_response
from glmfmri.errors import OptionError
from glmfmri.glm.response import RunSurvey, SubjectResponse, learn_response
from glmfmri.glm.response.learnt import ResponseLearner
from glmfmri.glm.response.subject import task_terms
from glmfmri.runs.plan import Plan
from glmfmri.runs.reading import RunReader

MOST_TERMS = 200  # memory grows with their square

_LAGS = np.arange(-100, 301) / 10  # seconds from a brief event
_BYTES_PER_TERM = 24  # a voxel's products with the five or so changes that a delay makes
_BYTES_PER_SEARCH = 300


def check_learnable(designs: Sequence[Design]) -> None:
    """Refuse designs that ask for a learnt response and cannot have one."""
    if not designs[0].response.is_learnt:
        return
    if not all(design.stimuli for design in designs):
        raise OptionError(
            "The response 'auto' cannot be learnt for the columns of a BIDS Stats Model. Name a "
            "fixed response, such as 'spm', or set hrf = \"auto\" in a TOML model file."
        )
    if (count := len(task_terms(designs))) > MOST_TERMS:
        raise OptionError(
            f"The response 'auto' takes up to {MOST_TERMS} conditions and modulators, and there "
            f"are {count}. Model fewer, or for one effect per trial use fit_trials (glmfmri betas)."
        )


def bytes_per_column(designs: Sequence[Design]) -> int:
    """What learning the response, if the designs ask for that, adds to a voxel's memory."""
    if not designs[0].response.is_learnt:
        return 0
    terms = len(task_terms(designs)) + sum(len(design.stimuli) for design in designs)
    return _BYTES_PER_SEARCH + _BYTES_PER_TERM * terms


def learn_subject(plan: Plan, reader: RunReader) -> ResponseLearner:
    """Learn the subject's curve from a sample of every run, before any run is fitted in full."""
    designs, noise = plan.designs, plan.model.noise
    first_last = range(len(designs))[::-1]  # so that it is in memory when the fit starts
    reader.expect(first_last)
    surveys = [RunSurvey(designs[k], reader.sample(reader.read(k)), noise) for k in first_last]
    return ResponseLearner(learn_response(surveys), designs)


def curves_table(subject: SubjectResponse, latencies: np.ndarray) -> pd.DataFrame:
    """Responses to a brief event: `canonical`, the `subject`'s, and `early` and `late` voxels'.

    Those two are at the 10th and 90th percentiles of `latencies`, if there are any.
    """
    responses = {"canonical": get_response("spm"), "subject": subject.response()}
    if len(latencies):
        early, late = np.percentile(latencies, [10, 90]) - subject.latency
        responses |= {"early": subject.response(early), "late": subject.response(late)}
    curves = {name: response.kernels[""].value(_LAGS) for name, response in responses.items()}
    return pd.DataFrame({"time": _LAGS} | curves).round(6)
