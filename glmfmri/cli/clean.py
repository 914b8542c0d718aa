"""`glmfmri clean`."""

from itertools import chain
from pathlib import Path

from glmfmri.errors import counted
from glmfmri.paths import user_path
from glmfmri.results.aside import delete_aside, size_of
from glmfmri.study import restore as earlier


def clean(out: Path, /) -> None:
    """Delete the results that later runs set aside. Current results are not touched.

    Parameters
    ----------
    out
        The output folder.
    """
    results = [*chain.from_iterable(earlier.list_generations(user_path(out)))]
    size = size_of(results)
    delete_aside(user_path(out))
    print(f"Deleted {counted(len(results), 'earlier result')} ({size}).")
