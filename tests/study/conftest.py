import json
import subprocess
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.design.strategies import MOTION
from tests.study.project import Project

VOLUMES, SHAPE, TR, START = 70, (5, 4, 3), 2.0, 0.9
AFFINE = np.diag([3.0, 3.0, 3.0, 1.0])


@dataclass
class Files:
    bold: Path
    events: Path
    confounds: Path
    mask: Path


class Study:
    """A tiny dataset in fMRIPrep's layout. Face is 2% above house in the slab x = 0."""

    def __init__(self, folder):
        self.root, self.out = folder / "bids", folder / "out"
        self.derivatives = self.root / "derivatives" / "fmriprep"
        self.derivatives.mkdir(parents=True)
        timing = {"RepetitionTime": TR, "StartTime": START}
        (self.derivatives / "task-t_bold.json").write_text(json.dumps(timing))
        self.rng = np.random.default_rng(0)

    def add(self, subject, run=1, session=None, conditions=("face", "house")):
        levels = [f"sub-{subject}", *([f"ses-{session}"] if session else [])]
        stem = "/".join([*levels, "func", "_".join([*levels, "task-t", f"run-{run}"])])
        files = Files(
            self.derivatives / f"{stem}_space-MNI_desc-preproc_bold.nii.gz",
            self.root / f"{stem}_events.tsv",
            self.derivatives / f"{stem}_desc-confounds_timeseries.tsv",
            self.derivatives / f"{stem}_space-MNI_desc-brain_mask.nii.gz",
        )
        for path in (files.bold, files.events):
            path.parent.mkdir(parents=True, exist_ok=True)
        kinds = self.rng.permutation(np.resize(conditions, 8))
        events = pd.DataFrame(
            {"onset": 8.0 + 15 * np.arange(8), "duration": 6, "trial_type": kinds}
        )
        events.to_csv(files.events, sep="\t", index=False)
        self._confounds().to_csv(files.confounds, sep="\t", index=False, na_rep="n/a")
        data = self.rng.normal(1000, 5, (*SHAPE, VOLUMES))
        with warnings.catch_warnings(action="ignore"):
            design = gf.design_matrix(events, START + TR * np.arange(VOLUMES)).frame
        data[0] += 20 * np.asarray(design.get("face", 0))
        nib.save(nib.Nifti1Image(data.astype(np.float32), AFFINE), files.bold)
        nib.save(nib.Nifti1Image(np.ones(SHAPE, np.uint8), AFFINE), files.mask)
        return files

    def _confounds(self):
        names = [*MOTION, "csf", "a_comp_cor_00", "a_comp_cor_01"]
        table = pd.DataFrame(self.rng.normal(size=(VOLUMES, len(names))), columns=names)
        return table.assign(
            cosine00=np.cos(np.pi * (np.arange(VOLUMES) + 0.5) / VOLUMES),
            framewise_displacement=[np.nan, *np.where(np.arange(1, VOLUMES) % 20, 0.1, 1.0)],
            non_steady_state_outlier00=np.eye(VOLUMES)[0],
        )

    def run(self, model=None, out=None, **options):
        return gf.run_study(self.root, out or self.out, model, **{"report": False} | options)

    def command(self, *flags, level="participant"):
        return main([*map(str, ["run", self.root, self.out, level, "--no-report", *flags])])

    def maps(self, pattern="*_statmap.nii.gz", out=None):
        """Every such map that a user would see, by its name."""
        paths = [path for path in (out or self.out).rglob(pattern) if ".glmfmri" not in path.parts]
        return {path.name: nib.load(path).get_fdata() for path in sorted(paths)}


@pytest.fixture(scope="session")
def make_study():
    return Study


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Four subjects, analysed serially with the default model."""
    study = Study(tmp_path_factory.mktemp("finished"))
    for subject in ("01", "02", "03", "04"):
        study.add(subject, 1), study.add(subject, 2)
    with warnings.catch_warnings(action="ignore"):
        study.run()
    return study


@pytest.fixture(scope="session")
def _finished_project(tmp_path_factory):
    with warnings.catch_warnings(action="ignore"):
        return Project.create(Study(tmp_path_factory.mktemp("project")))


@pytest.fixture
def project(_finished_project, tmp_path):
    """A finished study with many steps and kinds of input, copied to a new place."""
    return _finished_project.copied_to(tmp_path / "project")


@pytest.fixture
def bids_errors():
    """A function that gives the errors that the BIDS validator finds in a folder."""
    program = Path(sys.executable).with_name("bids-validator-deno")
    if not program.exists():
        pytest.skip("bids-validator-deno is not installed")

    def errors(folder):
        done = subprocess.run([program, folder, "--json"], capture_output=True, text=True)
        issues = json.loads(done.stdout)["issues"]["issues"]
        return [each for each in issues if each["severity"] == "error"]

    return errors
