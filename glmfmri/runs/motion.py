"""The checks of a set of runs that need no voxel, and the head motion that they use."""

from collections.abc import Sequence

import pandas as pd

from glmfmri.design import Design
from glmfmri.design.fmriprep import motion_of
from glmfmri.design.strategies import DISPLACEMENT, MOTION
from glmfmri.glm.checks.design import check_censoring, check_dof, check_motion
from glmfmri.glm.checks.findings import Finding
from glmfmri.glm.run_fit import FactoredDesign
from glmfmri.runs.confounds import Confounds, load_confounds, parts_of

_UNNAMED = tuple(f"confound_{k}" for k in range(1, 7))


def head_motion(design: Design, confounds: Confounds) -> pd.DataFrame:
    """The six parameters and framewise displacement, as far as the confounds name them.

    Motion that the model leaves out counts too, so the whole table is read if need be.
    """
    table = design.frame[list(design.confound_columns)]
    if parts_of(confounds) and not {*MOTION, DISPLACEMENT} <= set(table):
        table = load_confounds(confounds)
    return pd.DataFrame(motion_of(table), index=range(len(design.frame)))


def check_runs(runs: Sequence[FactoredDesign], motion: Sequence[pd.DataFrame]) -> list[Finding]:
    """Six confounds with no names are taken for motion, in an order that does not matter here."""
    measures = [
        run.design.frame[list(_UNNAMED)] if run.design.confound_columns == _UNNAMED else known
        for run, known in zip(runs, motion, strict=True)
    ]
    return [*check_motion(runs, measures), *check_dof(runs), *check_censoring(runs)]
