"""Keep a study's HTML pages in step with its results."""

from collections.abc import Iterable
from dataclasses import dataclass

from glmfmri.engine.reports import of_subject
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress
from glmfmri.study.executors import Execute
from glmfmri.study.job import Job
from glmfmri.study.results import Outcome


@dataclass(frozen=True)
class PageJob(Job):
    """Draws the page of its unit's subject, once all that subject's units have ended."""

    @property
    def seconds(self) -> float:
        return 2.0

    def __call__(self, progress: Progress = no_progress) -> Outcome:
        progress("Drawing the report", 0, 1)
        entities = self.ledger.unit.entities
        notices = of_subject(self.ledger.out, entities["sub"]).update()
        return Outcome(entities, "done", notices=tuple(notices))

    def fail(self, reason: str) -> Outcome:
        notice = Notice("report_failed", f"The report of {self.name} could not be drawn. {reason}")
        return Outcome(self.ledger.unit.entities, "done", notices=(notice,))


def update_pages(jobs: Iterable[Job], execute: Execute) -> list[str]:
    """Remove the outdated pages of these jobs' subjects, and draw those that the jobs ask for."""
    notices, waiting = [], list[Job]()
    for subject, job in {job.ledger.unit.entities["sub"]: job for job in jobs}.items():
        page = of_subject(job.ledger.out, subject)
        if job.has_report and page.sources and not page.is_final:
            waiting.append(PageJob(job.ledger, has_report=True))
        else:
            notices += page.update(draw=False)
    return [*notices, *(notice for outcome in execute(waiting) for notice in outcome.notices)]
