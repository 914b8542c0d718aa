"""A small simulated study, taken through every stage and scored against its truth."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from glmfmri.datasets import SimulatedStudy, SimulationOptions, simulate_study
from glmfmri.datasets.bids import write_bids
from glmfmri.datasets.options import SHARED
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


class DemoResult:
    """What the analysis in the folder `out` found, beside what the `study` had planted."""

    def __init__(self, study: SimulatedStudy, space: Space, out: Path) -> None:
        self._study, self._space, self._out, self._results = study, space, out, out / "results"
        self._signs = {name: self._surviving(name) for name in _PLANTED}
        null = ~np.any(list(study.truth.regions.values()), axis=0)
        self.null_voxels = int(null.sum())
        self.false_voxels = int(np.any([*self._signs.values()], axis=0)[null].sum())
        self.correlation = np.mean([self._agreement(k + 1, ~null) for k in range(STUDY.subjects)])
        """Of the subjects' face − house effects with the planted ones, on average."""
        scores = self._results.glob("sub-*/func/*decoding.json")
        self.accuracy = np.mean([json.loads(path.read_bytes())["accuracy"] for path in scores])
        """The subjects' mean decoding accuracy."""

    @property
    def regions(self) -> pd.DataFrame:
        """For each contrast and planted region: its sign, and its voxels found and in all."""
        rows = []
        for contrast, regions in _PLANTED.items():
            for region, sign in regions.items():
                found = self._signs[contrast][self._study.truth.regions[region]] == sign
                rows.append((contrast, region, "+" if sign > 0 else "-", found.sum(), len(found)))
        return pd.DataFrame(rows, columns=["contrast", "region", "sign", "voxels_found", "voxels"])

    @property
    def peaks(self) -> pd.DataFrame:
        """The highest peak of each of the group's clusters, with its contrast and region."""
        files = {name: self._file(name, "desc-fwe*_peaks.tsv") for name in _PLANTED}
        tables = {name: pd.read_csv(path, sep="\t") for name, path in files.items()}
        return pd.concat(tables, names=["contrast"]).query("peak == 1").reset_index("contrast")

    def draw_figure(self) -> Path:
        """The group's effect of faces, outlined where it survives, as a paper would show it."""
        from glmfmri.report.brains import Framing, Scene, draw_map
        from glmfmri.report.colours import Overlay
        from glmfmri.report.pdf import to_pdf

        effect = self._space.to_columns(self._file("faces", "stat-effect_statmap.nii.gz"))
        overlay = Overlay(effect, "Face − house (%)", self._signs["faces"] != 0, is_faint=True)
        framing = Framing(("x", "z"), {0: 2, 2: 3})
        figure = draw_map(Scene(self._space, name="MNI152"), overlay, framing)
        with OutputFolder(self._out, job="demo-figure").transaction() as files:
            files.write_bytes("faces.pdf", to_pdf(figure))
        return self._out / "faces.pdf"

    def _file(self, contrast: str, ending: str) -> Path:
        (path,) = self._results.glob(f"group/*_contrast-{contrast}_{ending}")
        return path

    def _surviving(self, contrast: str) -> np.ndarray:
        """The sign of each voxel of the corrected group map, 0 where it does not survive."""
        path = self._file(contrast, "desc-fwe*_thresholded.nii.gz")
        return np.sign(np.nan_to_num(self._space.to_columns(path)))

    def _agreement(self, number: int, active: np.ndarray) -> float:
        planted = self._study.subject_truth(number).effects
        estimate = load_contrast(self._results, "faces", subject=f"{number:02}").effect
        return np.corrcoef(estimate[active], (planted["face"] - planted["house"])[active])[0, 1]


def run_demo(out: Path, progress: Progress = no_progress) -> DemoResult:
    """Write the study to `out`/study and its results, without pages, to `out`/results."""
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
    return DemoResult(study, space, out)
