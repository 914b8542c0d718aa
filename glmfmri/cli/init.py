"""`glmfmri init`."""

import shlex
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from glmfmri.cli.terminal import print_lines, print_notices
from glmfmri.errors import listing
from glmfmri.io.bids.selection import Selection
from glmfmri.runs.model import Model
from glmfmri.study.participant_level import ParticipantLevel
from glmfmri.study.toml.model import TomlModel
from glmfmri.study.toml.starter import write_starter

_INPUT = Parameter(name="*", group="Input", consume_multiple=True)


def init(
    bids_dir: Path,
    /,
    *,
    out: Annotated[Path, Parameter(name=["--out", "-o"])] = Path("model.toml"),
    derivatives: Path | None = None,
    condition_column: str | None = None,
    selection: Annotated[Selection | None, _INPUT] = None,
) -> None:
    """Write a starter model file for a BIDS dataset.

    Parameters
    ----------
    bids_dir
        The raw dataset, which has the events.
    out
        The file to write. It must not exist yet.
    derivatives
        fMRIPrep's output, if it is not in the dataset's derivatives folder.
    condition_column
        The events column that names the conditions, if it is not trial_type.
    """
    tables = {"input": selection or Selection(), "model": Model(condition_column=condition_column)}
    results = bids_dir / "derivatives" / "glmfmri"
    study = ParticipantLevel(bids_dir, results, TomlModel(tables), derivatives=derivatives)
    print_notices(study.notices)
    conditions = write_starter(study, out)
    command = ["glmfmri", "run", bids_dir, results, "participant", "--model", out]
    command += ["--derivatives", derivatives] if derivatives else []
    wrote = f"Wrote {out}, with the conditions {listing(conditions)}. Edit it, and then run:"
    print_lines([wrote, f"  {shlex.join(map(str, command))}"])
