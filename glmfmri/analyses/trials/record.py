"""What is saved of trial estimates."""

from typing import Annotated

from glmfmri.analyses.fit.record import RunsRecord
from glmfmri.analyses.trials.options import TrialOptions
from glmfmri.results.provenance import AS_SAVED


class TrialsRecord(RunsRecord):
    trials: Annotated[TrialOptions, AS_SAVED]
