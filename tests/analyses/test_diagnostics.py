"""What a fit saves for its report, against the data that it was given."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import glmfmri as gf
from glmfmri.analyses.fit import FitInputs
from glmfmri.analyses.fit.analysis import STEP
from glmfmri.design.strategies import MOTION
from glmfmri.io.formats import DesignMatrix
from glmfmri.results.folder import OutputFolder

TIMES = 2.0 * np.arange(160)
EVENTS = pd.DataFrame({"onset": 10.0 + 38 * np.arange(8), "duration": 8.0})
EVENTS["trial_type"] = ["a", "b"] * 4


def image(seed, rho=0.5, delay=0.0, shape=(8, 8, 4)):
    noise = np.random.default_rng(seed).standard_normal((*shape, 160))
    data = 100 + lfilter([1], [1, -rho], noise)
    data[1:3, 1:4, 1] += 6 * gf.design_matrix(EVENTS, TIMES - delay).frame["a"].to_numpy()
    return nib.Nifti1Image(data.astype(np.float32), np.diag([3, 3, 3, 1]))


def saved(folder, runs, options=None):
    mask = np.ones(runs[0].bold.shape[:3], bool)
    inputs = FitInputs(runs, mask, "x=a - b")
    return STEP.run(STEP.plan(inputs, STEP.read_options(options or {})), OutputFolder(folder))[1]


def table(folder, name):
    return pd.read_csv(folder / f"{name}.tsv", sep="\t")


def test_the_peak_tables_hold_the_data_less_nuisance(tmp_path):
    runs = [gf.Run(image(k), EVENTS, tr=2, censor=[30]) for k in range(2)]
    saved(tmp_path, runs, {"noise": "ols"})
    place = json.loads((tmp_path / "contrast-x_desc-peak_timeseries.json").read_text())
    y = runs[1].bold.get_fdata()[tuple(int(mm / 3) for mm in place["CoordinatesMm"])]
    kept, x = np.arange(160) != 30, gf.design_matrix(EVENTS, TIMES).frame.to_numpy()
    y = 100 * y / y[kept].mean()
    betas = np.linalg.lstsq(x[kept], y[kept])[0]
    series = table(tmp_path, "contrast-x_desc-peak_timeseries").query("run == 2")
    measured = np.where(kept, y - x[:, 2:] @ betas[2:], np.nan)
    np.testing.assert_allclose(series["measured"], measured, atol=1e-3)
    np.testing.assert_allclose(series["fitted"], x[:, :2] @ betas[:2], atol=1e-3)

    response = table(tmp_path, "contrast-x_desc-peak_response").set_index(["condition", "lag"])
    planted = 6 * x[5 + 5, 0]  # 10 s after the first onset
    assert response.loc[("a", 10), "measured"] == pytest.approx(planted, abs=1.2)
    assert response.loc[("a", 10), "events"] == 8
    assert response.loc["b", "fitted"].abs().max() < 1


@pytest.mark.parametrize("noise", ["auto", "ar1", "ols"])
def test_the_spectrum_is_that_of_the_noise_and_flat_once_whitened(tmp_path, noise):
    saved(tmp_path, [gf.Run(image(0), EVENTS, tr=2, censor=[50])], {"noise": noise})
    spectrum = table(tmp_path, "run-1_desc-residuals_spectrum")
    ratio = spectrum["before"] * (1.25 - np.cos(2 * np.pi * spectrum["frequency"] * 2))
    np.testing.assert_allclose(ratio / ratio.mean(), 1, atol=0.25)
    np.testing.assert_allclose(spectrum["after"], spectrum["before"] if noise == "ols" else 1, 0.25)


def test_volumes_have_motion_displacement_and_what_was_left_out(tmp_path, rng):
    motion = pd.DataFrame(1e-6 * rng.standard_normal((160, 6)), columns=MOTION)
    motion.loc[100:, ["trans_y", "rot_z"]] += [-0.5, 0.01]
    bold = image(0)
    bold.dataobj[..., 70] += 10 * rng.standard_normal(bold.shape[:3])
    saved(tmp_path, [gf.Run(bold, EVENTS, motion, 2, censor=[3])], {"confound_columns": "rot_x"})
    volumes = table(tmp_path, "run-1_desc-volumes_timeseries")
    assert [np.flatnonzero(volumes[k]).tolist() for k in ("censored", "outlying")] == [[3], [70]]
    assert volumes["framewise_displacement"][100] == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(volumes[list(MOTION)], motion)


def test_findings_and_thresholds_are_saved_and_warnings_end_the_notices(tmp_path):
    runs = [gf.Run(image(0, delay=-4), EVENTS, tr=2)]
    summary = saved(tmp_path, runs, {"threshold": "uncorrected"})
    checks = json.loads((tmp_path / "checks.json").read_text())
    first, curve = checks["findings"][0], checks["timing"]
    assert (first["check"], first["level"]) == ("timing", "warning")
    assert summary.messages[-1] == first["message"]
    assert curve["shifts"][np.argmax(curve["r_squared"])] == -4
    assert {found["contrast"] for found in checks["findings"]} == {None, "x"}
    z = nib.load(tmp_path / "contrast-x_stat-z_statmap.nii.gz").get_fdata()
    kept = nib.load(tmp_path / "contrast-x_desc-uncorrected_thresholded.nii.gz").get_fdata()
    np.testing.assert_array_equal(kept, np.where(np.abs(z) >= 3.290527, z, 0))


def test_a_design_without_events_skips_what_needs_them(tmp_path):
    gf.design_matrix(EVENTS, TIMES).frame[["a", "b"]].to_csv(
        tmp_path / "x.tsv", sep="\t", index=False
    )
    saved(tmp_path, [gf.Run(image(0), DesignMatrix(tmp_path / "x.tsv"), tr=2)])
    checks = json.loads((tmp_path / "checks.json").read_text())
    levels = {found["check"]: found["level"] for found in checks["findings"]}
    assert (levels["timing"], levels["variance_inflation"]) == ("skipped", "ok")
    assert len(table(tmp_path, "contrast-x_desc-peak_timeseries")) == 160
    assert not (tmp_path / "contrast-x_desc-peak_response.tsv").exists()
