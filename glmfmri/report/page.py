"""What a page is made of, and how it becomes one HTML file that needs nothing else."""

import base64
import hashlib
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style
from matplotlib.figure import Figure

from glmfmri.errors import GlmfmriError
from glmfmri.notices import Notice
from glmfmri.report.colours import Overlay
from glmfmri.report.style import to_png
from glmfmri.report.viewer import pack_map, pack_volume
from glmfmri.report.volumes import Volume
from glmfmri.version import __version__

_TEMPLATES = Path(__file__).with_name("templates")
_PIXELS_PER_INCH = 100
_DRAWING = threading.Lock()  # matplotlib's settings are shared by all threads


@dataclass(frozen=True)
class Note:
    text: str
    style: str = ""
    """lead, warning, or nothing for plain text."""


@dataclass(frozen=True)
class Link:
    text: str
    address: str
    """Relative to the page, and already quoted."""


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str | Link]]
    caption: str = ""
    places: Sequence[Sequence[float] | None] = ()
    """For each row, the place in mm to which it moves the section's viewer."""
    flagged: Sequence[bool] = ()
    is_sortable: bool = False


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


@dataclass(frozen=True)
class Page:
    title: str
    chapters: list[Chapter]


def anchor(*names: str) -> str:
    """An element's id, the same wherever it is linked from, whatever the names hold."""
    return "s" + hashlib.sha256(repr(names).encode()).hexdigest()[:10]


def explain(error: Exception) -> str:
    known = isinstance(error, GlmfmriError)
    return str(error) if known else f"{type(error).__name__}: {error}. Please report this."


def render(page: Page) -> tuple[str, list[str]]:
    """The HTML, and a notice for each part that could not be drawn."""
    renderer = _Renderer()
    with _DRAWING, matplotlib.style.context("default"):
        drawn = {s: renderer.section(s) for chapter in page.chapters for s in chapter.sections}
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["link"] = lambda cell: isinstance(cell, Link)
    script = (_TEMPLATES / "viewer.js").read_text("utf-8")
    html = environment.get_template("page.html").render(
        page=page,
        drawn=drawn,
        failures=renderer.failures,
        volumes=[pack_volume(volume) for volume in renderer.volumes],
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
        anchor=anchor,
        version=__version__,
    )
    return html, renderer.failures


class _Renderer:
    def __init__(self) -> None:
        self.failures: list[str] = []
        self.volumes: list[Volume] = []

    def section(self, section: Section) -> list[dict[str, Any]]:
        drawn = []
        try:
            for block in section.blocks():
                try:
                    drawn.append(self._block(block))
                except Exception as error:  # whatever the fault, the other figures are of use
                    drawn.append(self._failure(section, error))
        except Exception as error:
            drawn.append(self._failure(section, error))
        return drawn

    def _failure(self, section: Section, error: Exception) -> dict[str, Any]:
        text = f"The report lacks part of {section.title!r}. {explain(error)}"
        self.failures.append(Notice("report_incomplete", text, "warning"))
        return self._block(Note(f"This could not be drawn. {explain(error)}", "warning"))

    def _block(self, block: Block) -> dict[str, Any]:
        shown: dict[str, Any] = {"kind": type(block).__name__.lower(), "block": block}
        if isinstance(block, Plot):
            figure = block.draw()
            width, height = (figure.get_size_inches() * _PIXELS_PER_INCH).round().astype(int)
            shown |= {"png": _base64(to_png(figure)), "width": width, "height": height}
        elif isinstance(block, Table):
            shown["numeric"] = [_is_numeric(cells) for cells in zip(*block.rows, strict=True)]
        elif isinstance(block, Viewer):
            self.volumes += [] if block.volume in self.volumes else [block.volume]
            shown["data"] = pack_map(block.volume, block.overlay)
            shown["data"]["volume"] = self.volumes.index(block.volume)
        return shown


def _is_numeric(cells: Sequence[str | Link]) -> bool:
    return all(isinstance(cell, str) and cell[:1] in "0123456789−<–" for cell in cells)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
