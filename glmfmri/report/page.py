"""What a page is made of, and how it becomes one HTML file that needs nothing else."""

import base64
import hashlib
import math
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2
import matplotlib.style
import pandas as pd
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from glmfmri.errors import GlmfmriError
from glmfmri.notices import Notice
from glmfmri.report.colours import Overlay
from glmfmri.report.finding import Finding
from glmfmri.report.fonts import lend_fonts
from glmfmri.report.pdf import to_pdf
from glmfmri.report.png import to_png
from glmfmri.report.references import cited_in
from glmfmri.report.viewer import pack_map, pack_volume
from glmfmri.report.volumes import Volume
from glmfmri.report.words import joined
from glmfmri.results.names import file_labels
from glmfmri.table import Link, Table
from glmfmri.version import __version__

_TEMPLATES = Path(__file__).with_name("templates")
_PIXELS_PER_INCH = 100
_NUMBER = re.compile(r"([\d−<–].{0,21})?")
_OF_FINDINGS = ["analysis", "what was tested", "subjects", "correction", "search_volume", "outcome"]
_DRAWING = threading.Lock()  # matplotlib's settings are shared by all threads


@dataclass(frozen=True)
class Note:
    text: str
    style: str = ""
    """lead, warning, or nothing for plain text."""


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    draw: Callable[[], Figure]


@dataclass(frozen=True)
class Viewer:
    volume: Volume
    overlay: Overlay


Block = Note | Table | Plot | Viewer


@dataclass(frozen=True, eq=False)
class Section:
    """`blocks` reads its files only when it is called, so one that fails spoils no other."""

    title: str
    blocks: Callable[[], Iterable[Block]]
    is_open: bool = True
    is_check: bool = False
    """Whether it only checks the data. It then follows the methods, and has no files for print."""


@dataclass
class Chapter:
    """The report of one job."""

    title: str
    summary: str
    sections: list[Section]
    methods: str
    warnings: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    checks: list[tuple[str, str]] = field(default_factory=list)
    """The level, ok or skipped, and the message of each check that gave no warning."""
    facts: Mapping[str, str] = field(default_factory=dict)
    findings: Sequence[Finding] = ()


@dataclass(frozen=True)
class Page:
    title: str
    chapters: list[Chapter]
    methods: Mapping[str, str] = field(default_factory=dict)
    """By heading, the paragraphs of the one methods text."""
    group_page: str = ""
    """For a subject of a study, the address of the group's page."""


def anchor(*names: str) -> str:
    """An element's id, the same wherever it is linked from, whatever the names hold."""
    return "s" + hashlib.sha256(repr(names).encode()).hexdigest()[:10]


def explain(error: Exception) -> str:
    """An error as a sentence for the user, with a request to report it if it is not ours."""
    known = isinstance(error, GlmfmriError)
    return str(error) if known else f"{type(error).__name__}: {error}. Please report this."


class Rendered(NamedTuple):
    html: str
    figures: dict[str, bytes]
    """PDF files, by their paths from the page."""
    notices: list[str]
    """One for each part that could not be drawn."""


def render(page: Page, figure_folder: str | None = None) -> Rendered:
    """The page, with files of its figures if they have a folder."""
    renderer, names = _Renderer(), _figure_names(page, figure_folder)
    sections = [section for chapter in page.chapters for section in chapter.sections]
    with _DRAWING, matplotlib.style.context("default"):
        drawn = {section: renderer.section(section, names.get(section)) for section in sections}
    script = "".join((_TEMPLATES / name).read_text("utf-8") for name in ("viewer.js", "page.js"))
    html = _template().render(
        page=page,
        drawn=drawn,
        failures=renderer.failures,
        volumes=[pack_volume(volume) for volume in renderer.volumes],
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
        findings=renderer.block(_findings_table(page)),
        warnings=_once(page, "warnings"),
        notices=_once(page, "notices"),
        references=cited_in(" ".join(page.methods.values())),
        anchor=anchor,
        version=__version__,
    )
    return Rendered(html, renderer.figures, renderer.failures)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["link"] = lambda cell: isinstance(cell, Link)
    environment.filters["breakable"] = _breakable
    return environment.get_template("page.html")


def _findings_table(page: Page) -> Table:
    """A row for each finding of any chapter, which links to its section."""
    rows = []
    for chapter in page.chapters:
        titles = [section.title for section in chapter.sections]
        for finding in chapter.findings:
            section = finding.section or next(iter(titles), "")
            link = Link(finding.tested, f"#{anchor(chapter.title, section)}")
            tested = link if section in titles else finding.tested
            analysis = chapter.title if len(page.chapters) > 1 else None
            rows.append(finding._asdict() | {"analysis": analysis, "what was tested": tested})
    table = pd.DataFrame(rows, columns=_OF_FINDINGS).replace("", None).dropna(axis=1, how="all")
    caption = "Every test on this page. Those in which something survives are marked."
    return Table(table, caption, flagged=[bool(row["surviving"]) for row in rows])


def _once(page: Page, kind: str) -> dict[str, str]:
    """Each of the chapters' "warnings" or "notices", with the chapters that give it."""
    titles = defaultdict(list)
    for chapter in page.chapters:
        for text in dict.fromkeys(getattr(chapter, kind)):
            titles[text].append(chapter.title)
    return {
        text: joined(some, 4) if len(some) < len(page.chapters) else ""
        for text, some in titles.items()
    }


def _figure_names(page: Page, folder: str | None) -> dict[Section, str]:
    """How the names of each section's files start."""
    titles = {
        section: f"{chapter.title} {section.title}" if len(page.chapters) > 1 else section.title
        for chapter in page.chapters
        for section in chapter.sections
        if folder is not None and not section.is_check
    }
    labels = file_labels(titles.values())
    return {section: f"{folder}/{labels[title]}" for section, title in titles.items()}


def _breakable(text: str) -> Markup:
    """Long names may break after an underscore or a slash, and within a very long word."""
    pieces = re.findall(r"[^_/\s]{16}(?=\w{8})|[^_/\s]+[_/]?|.", text, re.S)
    return Markup("<wbr>").join(pieces) if re.search(r"\S{20}", text) else escape(text)


class _Renderer:
    def __init__(self) -> None:
        self.failures: list[str] = []
        self.volumes: list[Volume] = []
        self.figures: dict[str, bytes] = {}

    def section(self, section: Section, stem: str | None) -> list[dict[str, Any]]:
        """Draw a section's blocks. One that fails becomes a warning, and the rest go on."""
        drawn = []
        try:
            for block in section.blocks():
                try:
                    drawn.append(self.block(block, stem))
                except Exception as error:  # whatever the fault, the other figures are of use
                    drawn.append(self._failure(section, error))
        except Exception as error:
            drawn.append(self._failure(section, error))
        return drawn

    def _failure(self, section: Section, error: Exception) -> dict[str, Any]:
        text = f"The report lacks part of {section.title!r}. {explain(error)}"
        self.failures.append(Notice("report_incomplete", text, "warning"))
        return self.block(Note(f"This could not be drawn. {explain(error)}", "warning"))

    def block(self, block: Block, stem: str | None = None) -> dict[str, Any]:
        """What the template needs to show one block."""
        shown: dict[str, Any] = {"kind": type(block).__name__.lower(), "block": block}
        if isinstance(block, Plot):
            shown |= self._plot(block, stem)
        elif isinstance(block, Table):
            shown["numeric"] = [_is_numeric(cells) for cells in zip(*block.rows, strict=True)]
            shown["values"] = block.frame[: block.most].map(_sort_value).to_numpy(object)
        elif isinstance(block, Viewer):
            self.volumes += [] if block.volume in self.volumes else [block.volume]
            shown["data"] = pack_map(block.volume, block.overlay)
            shown["data"]["volume"] = self.volumes.index(block.volume)
        return shown

    def _plot(self, plot: Plot, stem: str | None) -> dict[str, Any]:
        """Draw a figure for the page and, if it has a `stem`, as a PDF under an unused name."""
        figure, file = plot.draw(), None
        width, height = (figure.get_size_inches() * _PIXELS_PER_INCH).round().astype(int)
        shown = {"png": _base64(to_png(figure)), "width": width, "height": height}
        if stem is not None:
            start = f"{stem}_{file_labels([plot.name])[plot.name]}"
            taken = {name.casefold() for name in self.figures}
            names = (f"{start}{k or ''}.pdf" for k in range(len(taken) + 1))
            file = next(name for name in names if name.casefold() not in taken)
            self.figures[file] = to_pdf(figure)
        return shown | {"file": file and quote(f"./{file}"), "lacking": lend_fonts(figure)}


def _sort_value(value: Any) -> str:
    """The unrounded number by which a cell sorts, if it has one. An interval sorts by its start."""
    first = value[0] if isinstance(value, tuple) else value
    return repr(float(first)) if isinstance(first, Real) and math.isfinite(first) else ""


def _is_numeric(cells: Sequence[str | Link]) -> bool:
    return all(isinstance(cell, str) and _NUMBER.fullmatch(cell) for cell in cells)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
