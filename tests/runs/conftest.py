import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.cli import main


@pytest.fixture
def blocks():
    """Eighteen events of 3 s, which fill a run of 150 volumes at a TR of 2 s."""
    return pd.DataFrame(
        {"onset": 10.0 + 15 * np.arange(18), "duration": 3.0, "trial_type": ["left", "right"] * 9}
    )


@pytest.fixture
def scan(tmp_path, monkeypatch, blocks):
    """Write a run in which `left` is 2% in every voxel, in the current folder."""
    monkeypatch.chdir(tmp_path)
    response = gf.design_matrix(blocks, 2.0 * np.arange(150)).frame["left"].to_numpy()

    def write(name="sub-11_run-1_bold.nii", volumes=150, seed=0):
        noise = np.random.default_rng(volumes + seed).normal(0, 0.3, (3, 3, 2, volumes))
        image = nib.Nifti1Image((1000 + 20 * response[:volumes] + noise).astype("f4"), np.eye(4))
        image.header.set_xyzt_units("mm", "sec")
        image.header["pixdim"][4] = 2
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        image.to_filename(name)
        return name

    return write


@pytest.fixture
def fit_command():
    """Run `glmfmri fit`, and give the mean effect of `left` and the first run's design."""

    def run(*arguments):
        rest = ["--noise", "ols", "--contrast", "left=left", "--no-report", "-o", "out"]
        assert main(["fit", *arguments, *rest]) == 0
        effect = gf.load_contrast("out", "left").effect.mean()
        return effect, pd.read_csv("out/run-1_design.tsv", sep="\t")

    return run
