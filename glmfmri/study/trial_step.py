"""Single-trial estimates as a step of a study."""

from typing import Annotated

from pydantic import Field

from glmfmri.analyses.trials.options import NOT_FOR_TRIALS, TrialOptions, check_trial_model
from glmfmri.runs.model import Model
from glmfmri.study.settings import given_options


class TrialStep(TrialOptions):
    """The study's model serves the trials too, but for what is set here."""

    smooth: Annotated[float | None, Field(ge=0)] = None
    """Smoothing for trial estimates, in mm. None by default, whatever the contrast maps use."""

    hrf: str | None = None
    """The response of a trial, if it is not that of the model. It must be a single curve."""

    def model_from(self, model: Model) -> Model:
        options = {k: v for k, v in given_options(model).items() if k not in NOT_FOR_TRIALS}
        options.update(smooth=self.smooth, hrf=self.hrf or model.hrf)
        own = Model(**options)
        check_trial_model(own)
        return own
