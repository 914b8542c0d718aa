"""A whole BIDS study, from files to files. It names no analysis: it runs registered steps.

`level` holds what one call asks, which `participant_level` or `group_level` does.
`model` says what is wanted, and `toml` and `stats_model` read it. `units` cuts the dataset into
pieces of work, and `screening` applies [exclude] to them. `ledger` declares what each of a unit's
steps depends on, from which `glmfmri.engine.current` judges whether it is done. `checks` looks for
problems before any work, `job` does one unit, and `executors` decide where. For the `group_level`,
`present` finds each unit again and `pooling` has the same judge pass its results. `displaced` sets
aside what has gone out of date, and `restore` brings it back.
"""

from glmfmri.study.driver import run_study
from glmfmri.study.model import StudyModel
from glmfmri.study.model_file import read_model_file
from glmfmri.study.results import Outcome, StudyGroup, StudyResult

__all__ = ["Outcome", "StudyGroup", "StudyModel", "StudyResult", "read_model_file", "run_study"]
