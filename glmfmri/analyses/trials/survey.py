"""The spikes and the checks of trial estimates, which are those of `fit`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from glmfmri.design import Design
from glmfmri.glm.checks.findings import Checks, Finding
from glmfmri.glm.checks.response import check_fixed_response, check_learnt_response
from glmfmri.glm.checks.scan import Scan, scan_run
from glmfmri.glm.checks.timing import check_timing
from glmfmri.glm.noise.outliers import outlying_volumes
from glmfmri.glm.response import SubjectResponse
from glmfmri.glm.run_fit import FactoredDesign
from glmfmri.parallel import serial_blas
from glmfmri.runs.motion import check_runs
from glmfmri.runs.plan import Plan


@dataclass(frozen=True, eq=False, repr=False)
class Survey:
    """What a first look at one run's data found."""

    spikes: np.ndarray
    """Indices of the volumes that an artefact spoilt. They are found without the labels."""
    labelled: FactoredDesign
    """The design with a column for each condition, less the spikes. Only the checks use it."""
    scan: Scan | None


def survey_run(
    plan: Plan, index: int, blind: Design, values: np.ndarray, sample: np.ndarray
) -> Survey:
    """Look at `values` (volumes, voxels) and their `sample`. `blind` has no labels of trials."""
    design, spikes = plan.designs[index], np.empty(0, int)
    with serial_blas():
        if plan.model.noise == "auto":
            task = blind.frame[list(blind.task_columns)].to_numpy()
            tr = float(np.median(np.diff(blind.frame_times)))
            spikes = outlying_volumes(FactoredDesign.of(blind).factors, task, tr, values)
        kept = design.kept.copy()
        kept[spikes] = False
        labelled = FactoredDesign(design, FactoredDesign.of(replace(design, kept=kept)).factors)
    return Survey(spikes, labelled, scan_run(labelled, sample))


def check_surveys(
    plan: Plan, surveys: Sequence[Survey | None], subject: SubjectResponse | None
) -> Checks:
    """The checks of timing, response, motion and degrees of freedom. An unread run has None."""
    scans = [survey.scan if survey else None for survey in surveys]
    designs = [
        survey.labelled if survey else FactoredDesign.of(design)
        for survey, design in zip(surveys, plan.designs, strict=True)
    ]
    checks = check_timing(scans, plan.model.onset_shift).plus(check_runs(designs, plan.motion))
    if subject is None:
        return check_fixed_response(checks, scans, plan.designs[0].response)
    if subject.learnt:
        return check_learnt_response(checks, subject)
    text = (
        "No voxel responds clearly to the trials taken together, so no response was learnt. The "
        "canonical one was used."
    )
    return checks.plus([Finding("response", "skipped", text)])
