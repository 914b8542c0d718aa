"""`glmfmri restore`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from glmfmri.cli.flags import Switch
from glmfmri.cli.terminal import print_lines, print_notices, print_table
from glmfmri.errors import counted, listing
from glmfmri.paths import user_path
from glmfmri.results.aside import size_of
from glmfmri.study import restore as earlier

_List = Annotated[Switch, Parameter(name="--list")]


def restore(out: Path, /, *, generation: int = 1, show: _List = False) -> None:
    """Bring back results that a later run set aside. What they displace is set aside in its turn.

    Parameters
    ----------
    out
        The output folder.
    generation
        Which run to undo: 1 is the latest that set anything aside.
    show
        List the generations, and change nothing.
    """
    if not show:
        results, notices = earlier.restore(user_path(out), generation)
        jobs = listing(sorted(result.job for result in results), 6)
        print_lines([f"Brought back {counted(len(results), 'result')}: {jobs}."])
        return print_notices(notices)
    rows = []
    for number, results in enumerate(earlier.list_generations(user_path(out)), 1):
        when = datetime.fromtimestamp(results[0].generation.started_ns / 1e9)
        jobs = listing(sorted(result.job for result in results), 3)
        rows.append([str(number), f"{when:%Y-%m-%d %H:%M:%S}", size_of(results), jobs])
    return print_table(["Generation", "Set aside at", "Size", "Jobs"], rows)
