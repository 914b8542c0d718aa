"""Put finished jobs together as a page, or as its figures."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from matplotlib.figure import Figure

from glmfmri.analyses.decoding.chapter import decoding_chapter
from glmfmri.analyses.fit.chapter import SavedFit, fit_chapter
from glmfmri.analyses.group.chapter import group_chapter
from glmfmri.analyses.trials.chapter import threshold_chapter, trials_chapter
from glmfmri.errors import InputError
from glmfmri.report.page import Chapter, Page, Plot, explain
from glmfmri.results.manifests import Manifest
from glmfmri.results.saved import KINDS, Saved

_TITLES = {
    "fit": "First-level fit",
    "betas": "Trial estimates",
    "decode": "Decoding",
    "group": "Group analysis",
    "threshold": "Thresholded maps",
}


def make_page(manifests: Sequence[Manifest], name: str, home: Path) -> tuple[Page, list[str]]:
    """A chapter for each job, and a notice for any that cannot be read. Links start at `home`."""
    jobs = sorted(map(Saved, manifests), key=lambda job: (job.unit, KINDS.index(job.kind)))
    fits = {job.unit: SavedFit(job) for job in jobs if job.kind == "fit"}
    chapters, notices = [], []
    for job in jobs:
        entities = " ".join(job.unit.split("_")[1:]) * (len({each.unit for each in jobs}) > 1)
        title = _TITLES[job.kind] + f": {entities}" * bool(entities)
        try:
            chapters.append(_chapter(job, title, fits.get(job.unit), home))
        except Exception as error:  # whatever the fault, the other chapters are of use
            notices.append(f"The report lacks {title!r}. {explain(error)}")
            chapters.append(Chapter(title, "", [], "", warnings=notices[-1:]))
    return Page(name, chapters), notices


def _chapter(job: Saved, title: str, fit: SavedFit | None, home: Path) -> Chapter:
    if job.kind == "decode":
        with suppress(InputError):  # the fit's chapter has said what is wrong with its files
            return decoding_chapter(job, title, fit.scene if fit else None)
        return decoding_chapter(job, title, None)
    if job.kind == "fit" and fit:
        return fit_chapter(fit, title)
    if job.kind == "group":
        return group_chapter(job, title, home)
    return (trials_chapter if job.kind == "betas" else threshold_chapter)(job, title)


def page_figures(page: Page) -> dict[str, Figure]:
    """Each figure, under its section's title and its own name, as in "Run 1/design"."""
    found: dict[str, Figure] = {}
    for chapter in page.chapters:
        start = f"{chapter.title}/" * (len(page.chapters) > 1)
        for section in chapter.sections:
            plots = (block for block in section.blocks() if isinstance(block, Plot))
            found |= {f"{start}{section.title}/{plot.name}": plot.draw() for plot in plots}
    return found
