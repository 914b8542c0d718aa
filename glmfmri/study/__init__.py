"""A whole BIDS study, from files to files. It names no analysis: it runs registered steps.

`model` says what is wanted, and `toml` and `stats_model` read it. `units` cuts the dataset into
pieces of work, `ledger` says which of a piece's steps are done, `checks` looks for problems before
any work, `job` does one piece, and `executors` decide where. `pooling` chooses the results that
may enter the `group_level`, and `displaced` sets aside those that have gone out of date.
"""

from glmfmri.study.driver import run_study
from glmfmri.study.model import StudyModel
from glmfmri.study.model_file import read_model_file
from glmfmri.study.results import Outcome, StudyGroup, StudyResult

__all__ = ["Outcome", "StudyGroup", "StudyModel", "StudyResult", "read_model_file", "run_study"]
