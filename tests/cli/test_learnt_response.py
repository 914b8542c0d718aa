"""A learnt response from the command line: its files, its report, and the advice to learn one."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from glmfmri.cli import main
from tests.glm.test_response import planted_run

SHAPE = (6, 6, 5)


@pytest.fixture
def fit_command(rng, tmp_path):
    """Fit a run whose first two planes respond 1 s late and 3 s late. It gives the report."""
    run = planted_run(rng, np.repeat([1.0, 3.0], 30), 120, size=15)
    volumes = run.bold.T.reshape(*SHAPE, -1).astype(np.float32)
    nib.Nifti1Image(volumes, 3 * np.diag([1, 1, 1, 1 / 3])).to_filename(tmp_path / "bold.nii")
    run.events.to_csv(tmp_path / "events.tsv", sep="\t", index=False)

    def fit(*flags):
        inputs = [tmp_path / "bold.nii", "--events", tmp_path / "events.tsv", "--tr", 2]
        arguments = [*inputs, "--contrast", "a=a", *flags, "-o", tmp_path / "out"]
        assert main(["fit", *map(str, arguments)]) == 0
        return (tmp_path / "out/report.html").read_text(encoding="utf-8")

    return fit


def test_latencies_and_curves_are_saved_and_reported(fit_command, tmp_path):
    report, out = fit_command("--hrf", "auto"), tmp_path / "out"
    latency = nib.load(out / "stat-latency_statmap.nii.gz").get_fdata()
    np.testing.assert_allclose(latency[:2].mean(axis=(1, 2)), [1, 3], atol=0.3)
    shown = nib.load(out / "desc-responsive_stat-latency_statmap.nii.gz").get_fdata()
    assert np.isfinite(shown[:2]).all() and np.isfinite(shown[2:]).sum() <= 1

    subject = json.loads((out / "glmfmri-fit.json").read_text())["provenance"]["response"]
    peaks = pd.read_csv(out / "desc-learnt_response.tsv", sep="\t", index_col="time").idxmax()
    assert peaks["subject"] - peaks["canonical"] == pytest.approx(subject["latency"], abs=0.1)
    np.testing.assert_allclose(peaks[["early", "late"]], [6, 8], atol=0.5)
    assert "Learnt response" in report and "p-values allow for the choice of that" in report

    # The peak is drawn with its own latency, so only its noise, of about 0.1%, is left.
    peak = pd.read_csv(out / "contrast-a_desc-peak_timeseries.tsv", sep="\t")
    assert (peak["measured"] - peak["fitted"]).std() < 0.105


def test_the_report_says_where_the_canonical_response_fits_worse(fit_command):
    report = fit_command()
    assert "The canonical response fits clearly worse" in report
    assert "Learnt response" not in report
