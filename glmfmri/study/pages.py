"""Keep a study's HTML pages in step with its results."""

from collections.abc import Iterable

from glmfmri.engine.reports import of_subject
from glmfmri.notices import Notice
from glmfmri.parallel import Progress, no_progress
from glmfmri.study.executors import Executor
from glmfmri.study.job import Job
from glmfmri.study.ledger import Ledger
from glmfmri.study.results import Outcome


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


def update_pages(ledgers: Iterable[Ledger], executor: Executor) -> list[str]:
    """Remove the outdated pages of these units' subjects, and draw those that are asked for."""
    notices, waiting = [], list[Job]()
    for subject, ledger in {ledger.unit.entities["sub"]: ledger for ledger in ledgers}.items():
        page = of_subject(ledger.out, subject)
        if ledger.has_report and page.sources and not page.is_final:
            waiting.append(PageJob(ledger))
        else:
            notices += page.update(draw=False)
    return [*notices, *(notice for outcome in executor.run(waiting) for notice in outcome.notices)]
