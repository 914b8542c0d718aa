"""`glmfmri decode-group`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from glmfmri.analyses.decoding.group_step import STEP, GroupDecodingPlan
from glmfmri.analyses.decoding.labellings import LABELLINGS
from glmfmri.analyses.decoding.methods import spheres_headline
from glmfmri.analyses.decoding.options import GroupDecodingOptions
from glmfmri.analyses.decoding.stored import find_job
from glmfmri.cli.inputs import Out
from glmfmri.cli.report import NoReport, results_in
from glmfmri.cli.terminal import print_lines, print_notices, print_table, progress_display
from glmfmri.results.names import by_subject

_MOST_REGIONS = 10
_TESTS = {"p_fwe": "Corrected p", "prevalence": "Prevalence, at least"}


def decode_group(
    *folders: Path,
    out: Out,
    no_report: NoReport = False,
    options: Annotated[GroupDecodingOptions | None, Parameter(name="*", group="Test")] = None,
) -> None:
    """Test subjects' decoding results as a group, from their own permutations.

    Parameters
    ----------
    folders
        An output folder of glmfmri decode for each subject.
    """
    subjects = {
        name: {"": find_job(folder, LABELLINGS, "scores for a group")}
        for name, folder in by_subject(folders).items()
    }
    plan = GroupDecodingPlan(subjects, options or GroupDecodingOptions())
    with results_in(out, "groupdecode", no_report) as folder:
        with progress_display() as progress:
            group, record = STEP.run(plan, folder, progress)
        print_notices(record.notices)
        assert group.regions is not None
        best = group.regions.dropna(subset="mean").nlargest(_MOST_REGIONS, "mean")
        tests = _TESTS if record.is_tested else {}
        rows = [
            [row["region"], str(row["subjects"]), *(f"{row[key]:.3g}" for key in ("mean", *tests))]
            for row in best.to_dict("records")
        ]
        print(
            f"The best {len(best)} of {len(group.regions)} regions; chance is {group.chance:.3g}."
        )
        print_table(["Region", "Subjects", f"Mean {group.measure}", *tests.values()], rows)
        print_lines([spheres_headline(record, found) for found in record.spheres])
        print(f"The results are in {out}")
