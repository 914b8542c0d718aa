"""`glmfmri design`."""

from io import BytesIO
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

from glmfmri.cli.flags import Several
from glmfmri.cli.terminal import print_lines, print_notices
from glmfmri.design import DesignOptions
from glmfmri.design.strategies import Strategy
from glmfmri.design.timing import MAX_VOLUMES, FrameTimes
from glmfmri.errors import OptionError, counted
from glmfmri.glm.checks.findings import describe_checks
from glmfmri.glm.run_fit import FactoredDesign
from glmfmri.io.formats.source import Place
from glmfmri.notices import Notice
from glmfmri.results.folder import OutputFolder
from glmfmri.results.provenance import describe_input, describe_software
from glmfmri.runs.contrasts import request_of
from glmfmri.runs.motion import head_motion
from glmfmri.runs.review import review_design
from glmfmri.runs.tables import build
from glmfmri.study.model import StudyModel
from glmfmri.study.model_file import read_model_file
from glmfmri.study.toml.model import TomlModel
from glmfmri.table import Column, Table, decimals

_LONGEST_TR = 60.0
_COLUMNS = {
    "variance_inflation": decimals("Variance inflation", 1),
    "lost_to_drift": Column("Lost to drift", "{:.0%}".format),
}
_NO_CONFOUNDS = Notice(
    "no_confounds",
    "Without --confounds the design has none, so the real one will be less efficient.",
)
_Flags = Parameter(name="*", consume_multiple=True)


def design(
    events: Path,
    /,
    *,
    tr: float | None = None,
    volumes: int,
    model_file: Annotated[Path | None, Parameter(name=["--model", "-m"])] = None,
    contrast: Several[str] = None,
    confounds: Path | None = None,
    start_time: float | None = None,
    out: Annotated[Path | None, Parameter(name=["--out", "-o"])] = None,
    options: Annotated[DesignOptions | None, _Flags, Parameter(group="Design")] = None,
    strategy: Annotated[Strategy | None, _Flags, Parameter(group="Confounds")] = None,
) -> None:
    """Check a design and draw it, before any scan exists.

    Parameters
    ----------
    events
        The events table of one run.
    tr
        Repetition time in seconds. It is needed unless the model file has it.
    volumes
        Number of volumes in the run.
    model_file
        A study's TOML model file, for its design, confounds and contrasts. A flag wins over it.
    contrast
        NAME=EXPRESSION, as in 'faces=face - house'; repeat it for more. By default each
        condition against baseline.
    confounds
        A confound table, if there is one already.
    start_time
        When the first volume is sampled, in seconds. By default 0.
    out
        Folder for the picture, the design table and the findings. Without it nothing is written.
    """
    flags = {"model": options or DesignOptions(), "confounds": strategy or Strategy()}
    tables, of_model = {name: flag.given() for name, flag in flags.items()}, []
    specs: Any = contrast
    if model_file is not None:
        model = _read_model(model_file).updated(tables)
        tables = {name: model.options(name).given() for name in tables}
        tr, specs = model.input.tr if tr is None else tr, contrast or model.contrasts
        start_time = model.input.start_time if start_time is None else start_time
        if confounds is None:
            tables["model"].pop("confound_columns", None)
            tables["confounds"], of_model = flags["confounds"].given(), [_NO_CONFOUNDS]
            tables["model"] |= flags["model"].given()
        else:  # a study uses its default strategy even if the file names none
            tables["confounds"].setdefault("motion", model.confounds.motion)
    if tr is None:
        raise OptionError("Give the repetition time in seconds, as in --tr 2.")
    if not 0 < tr <= _LONGEST_TR:
        raise OptionError(f"The TR is {tr:g}. Give it in seconds, up to {_LONGEST_TR:g}.")
    if not 2 <= volumes <= MAX_VOLUMES:
        raise OptionError(f"A run has 2 to {MAX_VOLUMES:,} volumes, not {volumes:,}.")
    of_design = {k: v for k, v in tables["model"].items() if k in DesignOptions.model_fields}
    options, start_time = DesignOptions(**of_design, **tables["confounds"]), start_time or 0.0
    place = Place(0, (FrameTimes.checked(start_time + tr * np.arange(volumes)),), (None,))
    made, notices, _ = build(events, confounds, None, place, options)
    notices = (*of_model, *notices)
    run, contrasts = FactoredDesign.of(made), request_of(specs, [made]).weights
    checks, table = review_design(run, head_motion(made, confounds), contrasts)
    print_notices(notices)
    print(
        f"{volumes} volumes in {volumes * tr:g} s, with {counted(len(made.events), 'event')}. "
        f"Columns: {len(made.task_columns)} task, {len(made.confound_columns)} confound, "
        f"{len(made.drift_columns)} drift and the constant. Degrees of freedom: {run.factors.dof}."
    )
    print_lines(Table(table, columns=_COLUMNS).lines())
    print_notices(checks.warnings)
    if not checks.warnings:
        print("No check needs attention.")
    if out is None:
        print("Add -o FOLDER for the picture and the design table.")
        return
    made.plot().savefig(picture := BytesIO(), format="png", dpi=150)
    with OutputFolder(out, job="design").transaction() as files:
        files.write_table("design.tsv", made.frame)
        files.write_bytes("design.png", picture.getvalue())
        files.write_table("design_contrasts.tsv", table)
        files.write_json("design_checks.json", describe_checks(checks))
        files.provenance = describe_software() | {
            "events": describe_input(events),
            "confounds": describe_input(confounds),
            "model_file": describe_input(model_file),
            "tr": tr,
            "volumes": volumes,
            "start_time": start_time,
            "model": options.model_dump(mode="json"),
            "contrasts": {name: weights.text for name, weights in contrasts.items()},
            "notices": notices,
        }
    print(f"The picture is {out / 'design.png'}, beside the design table and the findings.")


def _read_model(path: Path) -> StudyModel:
    if not isinstance(model := read_model_file(path), TomlModel):
        raise OptionError(
            f"{path} is a BIDS Stats Model, whose designs need a dataset. Give a TOML model file, "
            "or check this one by glmfmri run --dry-run."
        )
    return model
