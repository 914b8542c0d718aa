"""The checks of a set of runs that need no voxel, and the head motion that they use."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from glmfmri.design import Design, cells
from glmfmri.design.strategies import MOTION
from glmfmri.errors import GlmfmriError
from glmfmri.glm.checks.design import check_censoring, check_dof, check_motion
from glmfmri.glm.checks.findings import Finding
from glmfmri.glm.run_fit import FactoredDesign
from glmfmri.runs.tables import Confounds, load_confounds

DISPLACEMENT = "framewise_displacement"
HEAD_RADIUS_MM = 50.0
_EARLY_NAMES = ("X", "Y", "Z", "RotX", "RotY", "RotZ")
_UNNAMED = tuple(f"confound_{k}" for k in range(1, 7))


def head_motion(design: Design, confounds: Confounds) -> pd.DataFrame:
    """The six parameters and framewise displacement, as far as the confounds name them.

    Motion that the model leaves out counts too, so the whole table is read if need be.
    """
    table = design.frame[list(design.confound_columns)]
    if not set(MOTION) <= set(table) and (whole := load_confounds(confounds)) is not None:
        table = whole
    motion = _named(table, MOTION) or _named(table, _EARLY_NAMES)
    columns = dict(zip(MOTION, motion, strict=False))
    if given := _named(table, [DISPLACEMENT]) or _named(table, ["FramewiseDisplacement"]):
        columns[DISPLACEMENT] = given[0]
    elif motion:
        steps = np.abs(np.diff(motion, prepend=np.nan))
        columns[DISPLACEMENT] = steps[:3].sum(axis=0) + HEAD_RADIUS_MM * steps[3:].sum(axis=0)
    return pd.DataFrame(columns, index=range(len(design.frame)))


def _named(table: pd.DataFrame, names: Sequence[str]) -> list[np.ndarray]:
    """All of these columns or none. One that the model does not use may hold anything."""
    headers = cells.headers(table)
    if set(names) <= set(headers):
        with suppress(GlmfmriError):
            return [cells.numbers(table, "confounds", headers.index(name)) for name in names]
    return []


def check_runs(runs: Sequence[FactoredDesign], motion: Sequence[pd.DataFrame]) -> list[Finding]:
    """Six confounds with no names are taken for motion, in an order that does not matter here."""
    measures = [
        run.design.frame[list(_UNNAMED)] if run.design.confound_columns == _UNNAMED else known
        for run, known in zip(runs, motion, strict=True)
    ]
    return [*check_motion(runs, measures), *check_dof(runs), *check_censoring(runs)]
