"""Keep a study's HTML pages in step with its results."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from glmfmri.analyses.reports import of_group, of_subject
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.folder import OutputFolder
from glmfmri.results.saved import has_changed
from glmfmri.study.results import Outcome
from glmfmri.study.steps import Job


@dataclass(frozen=True)
class PageJob(Job):
    """Draws the page of its unit's subject, once all that subject's units have ended."""

    def __call__(self, progress: Progress = no_progress) -> Outcome:
        progress("Drawing the report", 0, 1)
        notices = of_subject(self.out, self.unit.entities["sub"]).update()
        return Outcome(self.unit.entities, "done", notices=tuple(notices))

    def fail(self, reason: str) -> Outcome:
        notice = f"The report of {self.unit.name} could not be drawn. {reason}"
        return Outcome(self.unit.entities, "done", notices=(notice,))


def remove_pages(jobs: Iterable[Job]) -> list[str]:
    """Before these jobs run, so that no interruption leaves a page of their earlier results."""
    homes = dict.fromkeys((job.out, job.unit.entities["sub"]) for job in jobs)
    return [notice for home in homes for notice in of_subject(*home).remove()]


def update_pages(
    out: Path,
    jobs: Iterable[Job],
    outcomes: Iterable[Outcome],
    execute: Callable[[list[Job]], Iterable[Outcome]] | None,
) -> list[str]:
    """Remove these subjects' outdated pages and, given a way to `execute` jobs, draw new ones."""
    units = {job.unit.entities["sub"]: job for job in jobs if job.unit.runs}
    notices, waiting = [], list[Job]()
    for subject in dict.fromkeys(outcome.entities["sub"] for outcome in outcomes):
        page = of_subject(out, subject)
        if execute and subject in units and page.sources and not page.is_current:
            waiting.append(PageJob(units[subject].unit, units[subject].settings, out))
        else:
            notices += page.update(draw=execute is not None)
    drawn = execute(waiting) if execute else ()
    return [*notices, *(notice for outcome in drawn for notice in outcome.notices)]


def remove_outdated_group_page(out: Path) -> list[str]:
    page = of_group(out)
    if not page.path.exists():
        return []
    manifest = OutputFolder(out / "group", "group").read_manifest() or {}
    models = manifest.get("provenance", {}).get("models", ())
    inputs = [described for model in models for described in model["inputs"]]
    paths = (Path(each["path"]) for each in inputs)
    has_lost = any(path.is_relative_to(out) and not path.exists() for path in paths)
    if not (has_lost or any(map(has_changed, inputs))):
        return []
    return page.remove() or [
        f"Removed {page.path.name}, as subjects' maps have changed and the group results are out "
        "of date. Run the group level again."
    ]
