"""`glmfmri rsa-group`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from glmfmri.analyses.rsa.group import open_results
from glmfmri.analyses.rsa.group_step import STEP, GroupRsaPlan
from glmfmri.analyses.rsa.methods import group_headlines
from glmfmri.analyses.rsa.options import GroupRsaOptions
from glmfmri.cli.inputs import Out
from glmfmri.cli.report import NoReport, results_in
from glmfmri.cli.terminal import print_lines, print_notices, progress_display
from glmfmri.results.names import by_subject


def rsa_group(
    *folders: Path,
    out: Out,
    no_report: NoReport = False,
    options: Annotated[GroupRsaOptions | None, Parameter(name="*", group="Test")] = None,
) -> None:
    """Test subjects' distances and models' scores as a group, with noise ceilings.

    Parameters
    ----------
    folders
        An output folder of glmfmri rsa for each subject.
    """
    subjects = open_results(by_subject(folders))
    plan = GroupRsaPlan(subjects, options or GroupRsaOptions())
    with results_in(out, "grouprsa", no_report) as folder:
        with progress_display() as progress:
            group, record = STEP.run(plan, folder, progress)
        print_notices(record.notices)
        print_lines([*group_headlines(group.tests), f"The results are in {out}"])
