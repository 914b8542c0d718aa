"""A whole BIDS study, from files to files.

`settings` and `model_file` say what is wanted, `units` cuts it into pieces of work, `prepare` and
`steps` do one piece, `store` remembers what is done, and `executors` decide where pieces run.
"""

from glmfmri.study.driver import run_study
from glmfmri.study.model_file import read_model_file
from glmfmri.study.results import Outcome, StudyResult
from glmfmri.study.settings import Settings

__all__ = ["Outcome", "Settings", "StudyResult", "read_model_file", "run_study"]
