"""`glmfmri regions`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from glmfmri.cli.inputs import Out
from glmfmri.cli.region_flags import RegionFlags
from glmfmri.cli.report import NoReport, results_in
from glmfmri.cli.terminal import print_lines, print_notices, progress_display
from glmfmri.design.group.formula import parse_formula
from glmfmri.errors import counted
from glmfmri.group.options import GroupModel, GroupOptions
from glmfmri.group.places.step import PlacesPlan
from glmfmri.inference.options import Sided
from glmfmri.regions.step import STEP
from glmfmri.regions.table import measure, unmeasured
from glmfmri.regions.trials import trial_results

Test = Parameter(group="Tests")


def regions(
    *maps: Path,
    out: Out,
    chosen: RegionFlags | None = None,
    mesh: list[Path] | None = None,
    table: Annotated[Path | None, Test] = None,
    contrast: Annotated[list[str] | None, Test, Parameter(consume_multiple=True)] = None,
    sided: Annotated[Sided | None, Test] = None,
    beyond: Annotated[float | None, Test] = None,
    within_size: Annotated[float | None, Test] = None,
    across_contrasts: Annotated[bool, Test, Parameter(negative=())] = False,
    permutations: Annotated[int | None, Test] = None,
    seed: Annotated[int | None, Test] = None,
    no_report: NoReport = False,
    model: Annotated[GroupModel | None, Parameter(name="*", group="Model")] = None,
) -> None:
    """Average subjects' maps in regions, and test those values as a group.

    Parameters
    ----------
    maps
        The subjects' effect maps, of one contrast or several; their output folders; or one 4-D
        file. Folders of glmfmri betas give a row for each trial, with its events columns.
    mesh
        For spheres on a surface, its mesh; repeat it for each hemisphere.
    table
        A table such as participants.tsv, for the columns that the formula names.
    contrast
        NAME=EXPRESSION, as in 'disease=patient - control'; repeat it for more. By default the mean
        and every term of the formula.
    sided
        Which effects a t test looks for: two for both signs (the default), positive or negative.
    beyond
        Test that an effect exceeds this size, and not just that it is not 0.
    within_size
        Test that an effect lies within ± this size: an equivalence test.
    across_contrasts
        Correct over all tests together, and not only over the regions of each.
    permutations
        Correct by the maximum statistic of this many permutations, in place of Holm's method.
    seed
        Seed of the random permutations.
    """
    flags: dict[str, Any] = {"table": table, "contrasts": contrast, "sided": sided, "seed": seed}
    flags |= {"permutations": permutations, "across_contrasts": across_contrasts or None}
    flags |= {"beyond": beyond, "within_size": within_size}
    given: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
    options = GroupOptions(**(model or GroupModel()).given(), **given)
    with results_in(out, "regions", no_report) as folder:
        with progress_display() as progress:
            asked = (chosen or RegionFlags()).regions()
            asked.check()
            if maps and parse_formula(options.formula).random and not trial_results(maps):
                STEP.with_models(PlacesPlan(unmeasured(maps), options, options.table))
            values, about = measure(maps, asked, None, mesh or (), options.zeros, progress)
            plan = STEP.plan_of_table(values, about, options.table, options)
            record = STEP.run(plan, folder, progress)[1]
        print_notices(record.notices)
        column, noun = ("map", "map") if "map" in values else ("participant_id", "subject")
        counts = (
            counted(values["region"].nunique(), "region"),
            counted(values[column].nunique(), noun),
        )
        print(f"Measured {' in '.join(counts)}. Effects are in {record.unit}.")
        if saved := folder.saved():
            print_lines(STEP.findings(saved))
        print(f"The tables are in {out}")
