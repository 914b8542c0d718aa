"""Redraw the manual's pictures from real output, in docs/figures.

python -m tools.manual.figures [STUDY ...]

The Haxby data are taken from GLMFMRI_TEST_DATA, or else downloaded.
"""

import io
import os
import re
import shlex
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import chdir
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image, ImageOps

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.datasets.haxby import fetch_haxby, haxby_to_bids
from glmfmri.demo import run_demo
from glmfmri.report import plot_map
from pipelines import (
    contrast_maps,
    haxby_decoding,
    lagged_graph,
    optimiser_convergence,
    planted_studies,
    polynomial_fit,
)

ROOT = Path(__file__).parents[2]
WIDEST = 1100
"""In pixels."""

Pictures = Iterator[tuple[str, Figure | Path]]
"""Each picture's name, with its figure or the PNG file that a script wrote."""

FROM_REPORTS = {
    "gambles": {"gambles": "*h1/Contrast: gain/map", "gambles_regions": "Regions: h9/*/effect"},
    "factorial": {"factorial": "*anova/Contrast: load/map", "time_courses": "*/time courses"},
    "stop_signal": {"stop_signal": "*Contrast: errors/map", "quality": "*each run/quality"},
}
"""For each planted study, the pictures' names and which figures of its group report they are."""


def chosen(results: Path, patterns: dict[str, str], subject: str | None = None) -> Pictures:
    figures = gf.report_figures(results, subject)
    for name, pattern in patterns.items():
        matches = [figure for title, figure in figures.items() if fnmatch(title, pattern)]
        if not matches:
            raise SystemExit(f"No figure matches {pattern!r}. There are {list(figures)}.")
        yield name, matches[0]


def haxby(folder: Path) -> Path:
    if data := os.environ.get("GLMFMRI_TEST_DATA"):
        return haxby_to_bids(Path(data) / "haxby/openfmri", folder / "haxby")
    return fetch_haxby().folder


def demo(folder: Path) -> Pictures:
    run_demo(folder)
    yield from chosen(folder / "results", {"demo": "*Contrast: faces/map"})


def tutorial(folder: Path) -> Pictures:
    """The tutorial's two models, and the second under another package's noise model."""
    bids, model = haxby(folder), folder / "model.toml"
    first = {"contrasts": {"places": "house - face"}}
    gf.run_study(bids, folder / "first", first, report=False)
    yield from chosen(folder / "first", {"timing": "*Timing/timing"}, "01")

    page = (ROOT / "docs/start/first-result.md").read_text(encoding="utf-8")
    model.write_text(re.findall(r"```toml\n(.*?)```", page, re.S)[0], encoding="utf-8")
    gf.run_study(bids, folder / "second", model, report=False)
    wanted = {"places": "*Contrast: places/map", "confusion": "*/confusion"}
    yield from chosen(folder / "second", wanted, "01")

    with_ar1 = first | {"model": {"onset_shift": -5, "noise": "ar1"}}
    gf.run_study(bids, folder / "ar1", with_ar1, report=False)
    figure = Figure(figsize=(9, 3), layout="constrained")
    panels = zip(figure.subplots(1, 2), ["second", "ar1"], ["auto", "ar1"], strict=True)
    for panel, results, noise in panels:
        found = gf.threshold(gf.load_contrast(folder / results, "places", subject="01"))
        plot_map(found, views=["z"], vmin=-12, vmax=12, axes=panel)
        panel.set_title(f"--noise {noise}")
    yield "noise_models", figure


def surface(folder: Path) -> Pictures:
    """The commands at the top of the guide to surfaces."""
    page = (ROOT / "docs/guides/surfaces.md").read_text(encoding="utf-8")
    with chdir(folder):
        for line in re.findall(r"```sh\n(.*?)```", page, re.S)[0].splitlines():
            if main(shlex.split(line)[1:]):
                raise SystemExit(f"This command failed: {line}")
    yield from chosen(folder / "maps", {"surface": "*Contrast: faces */map"})


def planted(name: str, folder: Path) -> Pictures:
    bids, model = planted_studies.write_study(name, folder / "bids"), f"pipelines/{name}.toml"
    for level in ("participant", "group"):
        gf.run_study(bids, folder / "results", ROOT / model, level=level, report=False)
    yield from chosen(folder / "results", FROM_REPORTS[name])


def scripts(folder: Path) -> Pictures:
    """The scripts that draw their own figures."""
    haxby_decoding.main(haxby(folder), folder)
    for script in (contrast_maps, lagged_graph, optimiser_convergence, polynomial_fit):
        script.main(folder)
    for path in sorted(folder.glob("*.png")):
        yield path.stem, path


STUDIES = {"tutorial": tutorial, "demo": demo, "surface": surface, "scripts": scripts}
STUDIES |= {name: partial(planted, name) for name in FROM_REPORTS}


def save_small(picture: Figure | Path, path: Path) -> None:
    """The pictures are committed, and 256 colours take a third of the space."""
    source = picture
    if isinstance(picture, Figure):
        source = io.BytesIO()
        picture.savefig(source, format="png", dpi=110, facecolor="white")
    image = Image.open(source).convert("RGB")
    image = ImageOps.expand(image.crop(ImageOps.invert(image).getbbox()), 8, "white")
    image.thumbnail((WIDEST, WIDEST))
    image.quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", gf.GlmfmriWarning)
    if unknown := set(sys.argv[1:]) - set(STUDIES):
        raise SystemExit(f"There is no study {min(unknown)}. Choose from {', '.join(STUDIES)}.")
    for study in sys.argv[1:] or STUDIES:
        with tempfile.TemporaryDirectory() as scratch:
            for name, picture in STUDIES[study](Path(scratch)):
                save_small(picture, ROOT / f"docs/figures/{name}.png")
                print(f"docs/figures/{name}.png", flush=True)
