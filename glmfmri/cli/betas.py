"""`glmfmri betas`."""

from itertools import islice
from pathlib import Path
from time import monotonic
from typing import Annotated, Any, Literal

from cyclopts import Parameter
from pydantic import create_model

from glmfmri.analyses.trials.fit import Patterns, TrialOptions, plan_trials
from glmfmri.analyses.trials.methods import learnt_sentences
from glmfmri.analyses.trials.options import NOT_FOR_TRIALS
from glmfmri.analyses.trials.step import STEP, plan_betas
from glmfmri.cli.inputs import Inputs, Out
from glmfmri.cli.report import NoReport, results_in
from glmfmri.cli.terminal import print_notices, print_table, progress_display
from glmfmri.errors import counted
from glmfmri.options import Options
from glmfmri.runs.model import Model

_MOST_ROWS = 20

_FIELDS: dict[str, Any] = {
    name: (field.annotation, field)
    for name, field in Model.model_fields.items()
    if name not in NOT_FOR_TRIALS
}
_FIELDS["hrf"] = (
    Annotated[
        str | None,
        Parameter(
            help="Response: auto, which learns it, spm, glover, fsl, afni-gam or "
            "gamma(SHAPE, SCALE). By default auto for the method ridge, and spm for the others."
        ),
    ],
    None,
)
_FIELDS["noise"] = (
    Annotated[
        Literal["auto", "ols"],
        Parameter(help="auto prewhitens ridge, and ols does not. lsa and lss are always ols."),
    ],
    "auto",
)
ModelFlags: Any = create_model("ModelFlags", __base__=Options, **_FIELDS)


def betas(
    *bold: Path,
    inputs: Inputs,
    out: Out,
    no_report: NoReport = False,
    options: Annotated[
        TrialOptions | None, Parameter(name="*", group="Estimates", consume_multiple=True)
    ] = None,
    flags: Annotated[
        ModelFlags | None, Parameter(name="*", group="Model", consume_multiple=True)
    ] = None,
) -> None:
    """Estimate a response pattern for each trial, or for each condition in each run.

    Parameters
    ----------
    bold
        The runs of one subject: 4-D images, or folders of 3-D volumes.
    """
    started = monotonic()
    options = options or TrialOptions()
    model = options.with_default_response(Model(**(flags.given() if flags else {})))
    with results_in(out, "betas", no_report) as folder:
        with progress_display() as progress:
            runs = plan_trials(inputs.runs(bold), inputs.mask, model)
            print_notices(runs.notices)
            patterns, record = STEP.run(plan_betas(runs, options), folder, progress)
        print_notices(notice for notice in record.notices if notice not in runs.notices)
        print(
            f"Estimated {counted(len(patterns.table), 'pattern')} of {runs.space.n_columns:,} "
            f"{runs.space.noun} by {options.chosen_method} in {monotonic() - started:.1f} s, "
            f"in {patterns.unit}."
        )
        if learnt := [*learnt_sentences(record)]:
            print(*learnt)
        _print_conditions(patterns)
        image, table = out / f"betas{runs.space.extension}", out / "trials.tsv"
        print(f"The patterns are in {image}, with a row for each in {table}")


def _print_conditions(patterns: Patterns) -> None:
    groups = patterns.table.groupby("trial_type")
    rows = []
    for name, trials in islice(groups, _MOST_ROWS):
        counts = len(trials), trials["usable"].sum(), trials["run"].nunique()
        rows.append([name, *map(str, counts), f"{trials['vif'].median():.1f}"])
    print_table(["Condition", "Patterns", "Usable", "Runs", "Median VIF"], rows)
    if len(groups) > _MOST_ROWS:
        print(f"  and {len(groups) - _MOST_ROWS} more conditions")
