"""Write the page of some finished jobs, as a job of its own that can fail without harm."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from glmfmri.engine.current import Judge
from glmfmri.engine.facts import Facts, declare
from glmfmri.engine.layout import group_manifests, subject_manifests
from glmfmri.engine.registry import REGISTRY, get_step
from glmfmri.errors import GlmfmriError, InputError, listing, warn_of
from glmfmri.io.entities import spell
from glmfmri.io.stamps import digest
from glmfmri.notices import Notice, as_notice
from glmfmri.parallel import Progress, no_progress
from glmfmri.paths import user_path
from glmfmri.report.finding import Finding
from glmfmri.results.folder import OutputFolder
from glmfmri.results.moves import STATE, explained, locked
from glmfmri.results.saved import read_manifest
from glmfmri.saving import Folder
from glmfmri.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from glmfmri.report.page import Page

_HYPOTHESES = "group/hypotheses.tsv"


@dataclass(frozen=True)
class Report:
    """The page `name`.html in `home`, which shows the jobs whose manifests are `sources`."""

    home: Path
    name: str
    title: str
    sources: tuple[Path, ...]

    @property
    def path(self) -> Path:
        return self.home / f"{self.name}.html"

    @property
    def is_current(self) -> bool:
        """Whether the page is there, and was drawn from the jobs as they are now."""
        with suppress(InputError, FileNotFoundError):
            return Judge().is_current(self._folder.finished(), self._facts)
        return False

    @property
    def is_final(self) -> bool:
        """Whether it is current, and neither lacks a part nor warns of changed inputs."""
        return self.is_current and read_manifest(self._folder.manifest_path).provenance["is_final"]

    def update(self, draw: bool = True) -> list[str]:
        """Remove a page that is out of date, and draw a new one. Any trouble is a notice."""
        try:
            if self.is_final if draw else self.is_current:
                return []
            notices = self._retire()
            return notices or (self.draw() if draw and self.sources else [])
        except Exception as error:  # the maps are safe, whatever the fault
            why = error if isinstance(error, GlmfmriError) else f"{type(error).__name__}: {error}."
            text = (
                f"The results are complete, but {self.path} could not be written. {why} "
                f"`glmfmri report {self.home}` tries again."
            )
            return [Notice("report_failed", text)]

    def remove(self) -> list[str]:
        """Take the page away. One that the user has edited stays, with a notice."""
        # A subject's tasks and hemispheres share one page, and their jobs may run side by side.
        with explained(self.home), locked(self.home / STATE / "pages.lock", wait=True):
            return self._retire()

    def _retire(self) -> list[str]:
        with suppress(FileNotFoundError):  # another process was quicker
            if self._folder.retire() and self.path.exists():
                text = (
                    f"{self.path} shows earlier results. It has been edited, so it was left as it "
                    f"is. Move or delete it, and run `glmfmri report {self.home}`."
                )
                return [Notice("report_edited", text)]
        return []

    def draw(self) -> list[str]:
        """Write the page and its figures, and return a notice for each part that it lacks."""
        from glmfmri.report.page import render

        self._folder.check([self.path.name])
        made_from, (page, notices) = Judge().record(self._facts, self.home), self.page()
        folder = "figures" if self.name == "report" else f"figures/{self.name}"
        html, figures, failures = render(page, folder)
        warnings = (as_notice(text) for chapter in page.chapters for text in chapter.warnings)
        is_final = not (notices or failures or any(w.code == "outdated" for w in warnings))
        if edited := self._taken(figures):
            text = (
                f"{listing(edited, 3)} in {self.home} may show earlier results. They have been "
                "edited, so they were left as they are. Move them away to get new ones."
            )
            notices.append(Notice("figures_edited", text))
        with self._folder.transaction() as out:
            out.write_text(self.path.name, html)
            for name in figures.keys() - set(edited):
                out.write_bytes(name, figures[name])
            out.provenance = {"made_from": made_from, "is_final": is_final}
        return [*notices, *failures]

    def _taken(self, names: Iterable[str]) -> list[str]:
        """Those of the files that are there and are the user's own."""
        saved = self._folder.saved()
        there = [name for name in names if (self.home / name).exists()]
        return [n for n in there if not (saved and saved.has(n) and saved.is_unchanged(n))]

    def page(self) -> tuple["Page", list[str]]:
        """The page before it is rendered, and a notice for each chapter that it lacks."""
        from glmfmri.engine.pages import make_page

        page, notices = make_page([*map(read_manifest, self.sources)], self.title, self.home)
        is_of_subject = self.name.startswith("sub-")
        return replace(page, group_page="./group.html" if is_of_subject else ""), notices

    @property
    def _folder(self) -> OutputFolder:
        return OutputFolder(self.home, "report" if self.name == "report" else f"{self.name}_report")

    @property
    def _facts(self) -> Facts:
        """A manifest holds the checksum of each of its job's files.

        No date counts, so that a restored folder is the same to the byte.
        """
        return declare({"page": {"version": __version__, "jobs": [*map(digest, self.sources)]}})


class _Hypotheses(Report):
    """The group's findings as a table. It is kept current as a page is, but needs no drawing."""

    @property
    def path(self) -> Path:
        return self.home / _HYPOTHESES

    def draw(self) -> list[str]:
        jobs = sorted(map(read_manifest, self.sources), key=lambda job: [*REGISTRY].index(job.step))
        rows = [
            (job.provenance.get("name") or None, step.title, spell(job.entities) or None, *row[1:])
            for job, step in ((job, get_step(job.step)) for job in jobs)
            for row in step.hypotheses(job)
        ]
        table = pd.DataFrame(rows, columns=["analysis", "kind", "data", *Finding._fields[1:]])
        made_from = Judge().record(self._facts, self.home)
        with self._folder.transaction() as out:
            out.write_table(_HYPOTHESES, table.replace("", None).convert_dtypes())
            out.provenance = {"made_from": made_from, "is_final": True}
        return []


class _GroupReport(Report):
    """The group's page, which hypotheses.tsv comes and goes with, even where no page is drawn."""

    @property
    def _table(self) -> Report:
        return _Hypotheses(self.home, "hypotheses", "", self.sources)

    def update(self, draw: bool = True) -> list[str]:
        return list(dict.fromkeys([*self._table.update(), *super().update(draw)]))

    def remove(self) -> list[str]:
        return [*self._table.remove(), *super().remove()]

    def draw(self) -> list[str]:
        return [*self._table.update(), *super().draw()]


def of_folder(folder: Path) -> Report:
    """report.html, with a chapter for each command whose results are in the folder."""
    manifests = (folder / f"glmfmri-{step}.json" for step in REGISTRY)
    return Report(folder, "report", folder.resolve().name, tuple(filter(Path.is_file, manifests)))


def of_subject(out: Path, subject: str) -> Report:
    """sub-X.html in a study, with all of that subject's tasks, sessions and steps."""
    name = f"sub-{subject}"
    return Report(out, name, name, tuple(subject_manifests(out, subject)))


def of_group(out: Path) -> Report:
    """group.html in a study, with all the jobs of its group level."""
    return _GroupReport(out, "group", "Group", tuple(group_manifests(out)))


def find_reports(folder: Folder, subjects: Iterable[str] = ()) -> list[Report]:
    """Every page that a folder can have. In a study, the group's is last: it links to the rest."""
    folder, labels = user_path(folder), [str(s).removeprefix("sub-") for s in subjects]
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the output folder of a glmfmri command.")
    _refuse_part_of_study(folder)
    if labels:
        reports = [of_subject(folder, label) for label in labels]
        if lacking := [report.name for report in reports if not report.sources]:
            raise InputError(f"{folder} holds no results of {lacking[0]}. Check the label.")
        return reports
    reports = [of_folder(folder)]
    if _is_study(folder):
        labels = sorted(path.name.removeprefix("sub-") for path in folder.glob("sub-*/"))
        reports += [*(of_subject(folder, label) for label in labels), of_group(folder)]
    if with_results := [report for report in reports if report.sources]:
        return with_results
    raise InputError(
        f"{folder} holds no finished results. Give the output folder of glmfmri fit, betas, "
        "decode, group, threshold or run."
    )


def _is_study(folder: Path) -> bool:
    return (folder / "glmfmri-dataset.json").is_file()


def _refuse_part_of_study(folder: Path) -> None:
    """No later run would know of a page in there, so it would go out of date unnoticed."""
    whole = folder.resolve()
    for root in filter(_is_study, whole.parents[:3]):
        top = whole.relative_to(root).parts[0]
        if top == "group" or (top.startswith("sub-") and not of_folder(folder).sources):
            raise InputError(f"{folder} is part of a study. Give the study's folder, {root}.")


def draw_all(reports: Sequence[Report], progress: Progress) -> list[str]:
    """Draw the pages, whether or not they are current, and return their notices."""
    notices: list[str] = []
    for done, report in enumerate(reports):
        progress("Drawing reports", done, len(reports))
        notices += report.draw()
    return notices


def write_report(
    folder: Folder, subjects: Iterable[str] = (), *, progress: Progress = no_progress
) -> list[Path]:
    """Draw the pages of an output `folder` again from its saved results, and return their paths.

    In a study's folder, `subjects` limits the pages to theirs.

    >>> import glmfmri as gf, numpy as np
    >>> values = gf.region_table(np.arange(12.0).reshape(4, 3), {"all": np.ones(3, bool)})
    >>> [page.suffix for page in gf.write_report(gf.save_regions(values, "out", report=False))]
    ['.html']
    """
    reports = find_reports(folder, subjects)
    warn_of(draw_all(reports, progress))
    return [report.path for report in reports]


def report_figures(folder: Folder, subject: str | None = None) -> dict[str, "Figure"]:
    """The figures of the page of an output `folder`, by names such as "Run 1/design".

    In a study's folder they are the group's, unless a `subject` is given.

    >>> import glmfmri as gf, numpy as np
    >>> values = gf.region_table(np.arange(12.0).reshape(4, 3), {"all": np.ones(3, bool)})
    >>> figures = gf.report_figures(gf.save_regions(values, "regions", report=False))
    >>> next(iter(figures.values())).savefig("first.svg")
    """
    from glmfmri.engine.pages import page_figures

    *others, report = find_reports(folder, [] if subject is None else [subject])
    if others and report.name != "group":
        raise InputError(f"{folder} holds several subjects and no group. Choose a subject.")
    page, notices = report.page()
    warn_of(notices)
    return page_figures(page)
