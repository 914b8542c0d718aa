"""`glmfmri neurovault`."""

from pathlib import Path

from glmfmri.cli.flags import Out
from glmfmri.cli.terminal import print_lines
from glmfmri.group.neurovault import TABLE, gather_maps


def neurovault(folder: Path, /, *, out: Out = Path("neurovault")) -> None:
    """Gather the unthresholded group maps, with a table of what each is. Nothing is uploaded.

    Parameters
    ----------
    folder
        The output folder of group, or of run at the group level.
    """
    table = gather_maps(folder, out)
    print_lines([f"Copied {len(table)} maps to {out}. {out / TABLE} says what each is."])
