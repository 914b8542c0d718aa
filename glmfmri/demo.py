"""A small simulated study, taken through every stage and scored against its truth."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from glmfmri.datasets import SimulatedStudy, SimulationOptions, simulate_study
from glmfmri.datasets.bids import write_bids
from glmfmri.datasets.options import SHARED
from glmfmri.engine.reports import of_group, of_subject
from glmfmri.errors import GlmfmriError
from glmfmri.io.grid import Grid
from glmfmri.io.space import Space
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.contrasts import load_contrast
from glmfmri.results.folder import OutputFolder
from glmfmri.study import read_model_file
from glmfmri.study.group_level import GroupLevel
from glmfmri.study.participant_level import ParticipantLevel

STUDY = SimulationOptions(
    subjects=12, runs=3, volumes=110, voxel_size=7, region_radius=20, pattern=0.1
)

MODEL = """\
[contrasts]
faces = "face - house"
task = "(face + house)/2"

[regions]
atlas = "planted_dseg.nii.gz"

[trials]
method = "lsa"  # the blocks are far apart, so they need no shrinkage

[decoding]
mask = "pattern region"

[group]
permutations = 2000
tfce = true
"""

# The regions that each contrast should find, with their signs.
_PLANTED = {"faces": {"face": 1, "house": -1}, "task": {SHARED: 1}}


@dataclass(frozen=True)
class DemoResult:
    regions: pd.DataFrame
    """For each contrast and planted region: its sign, and its voxels found and in all."""
    false_voxels: int
    null_voxels: int
    correlation: float
    """Of the subjects' face − house effects with the planted ones, on average."""
    accuracy: float
    """The subjects' mean decoding accuracy."""
    peaks: pd.DataFrame
    """The highest peak of each of the group's clusters, with its contrast and region."""
    figure: Path | None
    pages: list[Path]
    notices: list[str]


def run_demo(out: Path, report: bool = True, progress: Progress = no_progress) -> DemoResult:
    """Write the study to `out`/study and its results to `out`/results."""
    study, bids, results = simulate_study(STUDY), out / "study", out / "results"
    space = Space(study.anatomy.mask, Grid.of(study.anatomy.mask_image(), "the template"))
    write_bids(study, bids, progress)
    with OutputFolder(out, job="demo").transaction() as files:
        files.write_text("model.toml", MODEL)
        labels = sum(k * inside for k, inside in enumerate(study.truth.regions.values(), 1))
        files.write_bytes("planted_dseg.nii.gz", space.encode(space.to_image(labels)))
        names = [f"{name} region" for name in study.truth.regions]
        table = pd.DataFrame({"index": range(1, len(names) + 1), "name": names})
        files.write_table("planted_dseg.tsv", table)

    settings = read_model_file(out / "model.toml")
    subjects = ParticipantLevel(bids, results, settings, report=False).run(progress)
    if subjects.failed:
        raise GlmfmriError(f"{subjects.failed[0].name} failed. {subjects.failed[0].error}")
    GroupLevel(bids, results, settings, "group", report=False).run(progress)
    # One subject's page shows what they are like; `glmfmri report` draws the rest.
    pages = [of_subject(results, "01"), of_group(results)]
    progress("Drawing the reports", 0, 1)
    notices = [notice for page in pages for notice in page.update(draw=report)]

    surviving = {name: _surviving(results, name, space) for name in _PLANTED}
    null = ~np.any(list(study.truth.regions.values()), axis=0)
    scores = (json.loads(path.read_bytes()) for path in results.glob("sub-*/func/*decoding.json"))
    return DemoResult(
        _regions_found(study, surviving),
        int(np.any([signs[null] for signs in surviving.values()], axis=0).sum()),
        int(null.sum()),
        _agreement(study, results, ~null),
        float(np.mean([score["accuracy"] for score in scores])),
        _peaks(results),
        _draw_figure(out, results, space) if report else None,
        [page.path for page in reversed(pages) if page.path.exists()],
        notices,
    )


def _draw_figure(out: Path, results: Path, space: Space) -> Path:
    """The group's effect of faces, outlined where it survives, as a paper would show it."""
    from glmfmri.report.brains import Framing, Scene, draw_map
    from glmfmri.report.colours import Overlay
    from glmfmri.report.pdf import to_pdf

    (effect,) = (results / "group").glob("*_contrast-faces_stat-effect_statmap.nii.gz")
    survives = _surviving(results, "faces", space) != 0
    overlay = Overlay(space.to_columns(effect), "Face − house (%)", survives, is_faint=True)
    framing = Framing(("x", "z"), {0: 2, 2: 3})
    figure = draw_map(Scene(space, name="MNI152"), overlay, framing)
    with OutputFolder(out, job="demo-figure").transaction() as files:
        files.write_bytes("faces.pdf", to_pdf(figure))
    return out / "faces.pdf"


def _surviving(results: Path, contrast: str, space: Space) -> np.ndarray:
    """The sign of each voxel of the corrected group map, 0 where it does not survive."""
    (path,) = (results / "group").glob(f"*_contrast-{contrast}_desc-fwe*_thresholded.nii.gz")
    return np.sign(np.nan_to_num(space.to_columns(path)))


def _peaks(results: Path) -> pd.DataFrame:
    tables = {
        contrast: pd.read_csv(path, sep="\t").query("peak == 1")
        for contrast in _PLANTED
        for path in (results / "group").glob(f"*_contrast-{contrast}_desc-fwe*_peaks.tsv")
    }
    return pd.concat(tables, names=["contrast"]).reset_index(level="contrast")


def _regions_found(study: SimulatedStudy, surviving: dict[str, np.ndarray]) -> pd.DataFrame:
    rows = []
    for contrast, regions in _PLANTED.items():
        for region, sign in regions.items():
            is_found = surviving[contrast][study.truth.regions[region]] == sign
            rows.append((contrast, region, "+" if sign > 0 else "-", is_found.sum(), len(is_found)))
    return pd.DataFrame(rows, columns=["contrast", "region", "sign", "voxels_found", "voxels"])


def _agreement(study: SimulatedStudy, results: Path, active: np.ndarray) -> float:
    correlations = []
    for number in range(1, STUDY.subjects + 1):
        planted = study.subject_truth(number).effects
        estimate = load_contrast(results, "faces", subject=f"{number:02}").effect
        truth = planted["face"] - planted["house"]
        correlations.append(np.corrcoef(estimate[active], truth[active])[0, 1])
    return float(np.mean(correlations))
