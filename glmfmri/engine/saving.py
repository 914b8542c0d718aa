"""Put a step's results in a folder of their own, for its command or its Python function."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from glmfmri.engine.registry import get_step
from glmfmri.engine.reports import of_folder
from glmfmri.engine.result import Result
from glmfmri.errors import warn_of
from glmfmri.paths import user_path
from glmfmri.progress import progress_for
from glmfmri.public.arguments import check_type
from glmfmri.results.aside import ResultFolder, aside_notices
from glmfmri.saving import Folder, Origin


@contextmanager
def result_folder(
    out: Path, step: str, tell: Callable[[Iterable[str]], None]
) -> Iterator[ResultFolder]:
    """A folder whose report goes before its results change. `tell` is given any notices."""
    folder = ResultFolder(out, step)
    folder.check()
    folder.before_change = lambda names: tell(of_folder(out).remove())
    yield folder
    tell(aside_notices(out, [out], folder.generation))


def save(
    result: Any, origin: Origin, where: Folder, report: bool, choices: Mapping[str, Any]
) -> Path:
    """What each result's `save` does. `choices` are its further arguments.

    An object that is no `Result`, such as a `Fit`, goes with its origin's plan and the `choices`
    to its step's `as_computed`, which returns the plan and the result that `write` takes.
    """
    check_type("In save, folder", where, Folder)
    check_type("In save, report", report, bool)
    out, step, notices = user_path(where), get_step(origin.step), list[str]()
    # A warning may be set to raise, so none is given until the files are in place.
    with result_folder(out, origin.step, notices.extend) as folder, progress_for(True) as progress:
        if not isinstance(result, Result):
            plan, computed = step.as_computed(origin.plan, result, progress, **choices)
        with folder.transaction() as staged:
            if isinstance(result, Result):
                record = result.record
                result._write(staged)
            else:
                record = step.write(plan, computed, staged, progress)
            staged.provenance = record.in_folder(out)
    known = getattr(result, "notices", ())
    notices += [notice for notice in record.notices if notice not in known]
    warn_of([*notices, *of_folder(out).update(draw=report)])
    return out
