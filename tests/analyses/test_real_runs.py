"""The real runs, from the command line, beside nilearn and statsmodels."""

import json
import warnings

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from nilearn.glm.first_level import FirstLevelModel

import glmfmri as gf
from glmfmri.cli import main


def fit_command(*arguments):
    assert main(["fit", *map(str, arguments), "--no-report"]) == 0


def read_map(folder, contrast, stat="z"):
    return nib.load(folder / f"contrast-{contrast}_stat-{stat}_statmap.nii.gz").get_fdata()


@pytest.fixture
def haxby(real_data):
    return sorted((real_data / "haxby/openfmri/sub001/BOLD").iterdir())


def test_trial_estimates_flag_haxbys_timing(haxby):
    runs = [gf.Run(run / "bold_1slice.nii.gz", run / "bold_events.tsv") for run in haxby]
    checks = gf.fit_trials(runs, method="lsa").checks
    assert [found.level for found in checks.findings if found.check == "timing"] == ["warning"]
    assert -7.5 <= checks.timing.best_shift <= -5


def test_haxby_finds_houses_in_both_halves_of_its_runs(haxby, tmp_path):
    """Its responses come about 5 s before the onsets predict."""
    halves = []
    for name, runs in (("all", haxby), ("odd", haxby[::2]), ("even", haxby[1::2])):
        fit_command(
            *(run / "bold_1slice.nii.gz" for run in runs),
            *("--events", *(run / "bold_events.tsv" for run in runs)),
            *("--confounds", *(run / "bold_moest.txt" for run in runs)),
            *("--contrast", "fh=face - house", "--onset-shift", -5, "-o", tmp_path / name),
        )
        halves.append(read_map(tmp_path / name, "fh"))
    inside = np.isfinite(halves[0])
    assert inside.sum() == 530 and np.nanmin(halves[0]) < -5
    assert np.corrcoef(halves[1][inside], halves[2][inside])[0, 1] > 0.3
    sidecar = json.loads((tmp_path / "all/contrast-fh_stat-z_statmap.json").read_text())
    assert sidecar["Runs"] == list(range(1, 13))


def test_pyhrf_separates_auditory_from_visual_regions(real_data, tmp_path):
    folder = real_data / "pyhrf-localizer"
    fit_command(
        folder / "real_data_vol_4_regions_BOLD.nii.gz",
        *("--events", folder / "paradigm_loc_av.csv", "--tr", 2.4),
        *("--atlas", folder / "real_data_vol_4_regions_mask.nii.gz"),
        *("--contrast", "av=audio - video", "-o", tmp_path),
    )
    z = read_map(tmp_path, "av")
    assert np.nanmax(z) > 6 and np.nanmin(z) < -6
    regions = pd.read_csv(tmp_path / "regions.tsv", sep="\t").query("run == 'combined'")
    assert np.sign(regions["effect"][:4]).tolist() == [1, 1, -1, -1]


def test_fsl_audiovisual_needs_no_mask(real_data, tmp_path):
    folder = real_data / "fsl-audiovisual"
    fit_command(
        folder / "filtered_func_data.nii.gz",
        *("--events", folder / "events.derived.tsv", "--tr", 3, "-o", tmp_path),
    )
    visual, auditory = (np.argwhere(read_map(tmp_path, c) > 3.1) for c in ("visual", "auditory"))
    assert min(len(visual), len(auditory)) > 30
    assert np.median(visual[:, 1]) < np.median(auditory[:, 1]) - 8  # the visual cortex lies behind


def test_ols_agrees_with_nilearn_and_statsmodels(real_data, haxby):
    bold, events = haxby[0] / "bold_1slice.nii.gz", haxby[0] / "bold_events.tsv"
    mask = real_data / "haxby/concatenated/mask.nii.gz"
    fit = gf.fit_glm(gf.Run(bold, events, tr=2.5), mask, noise="ols")
    t, f = fit.contrast("face - house"), fit.contrast(["face", "house"])
    with warnings.catch_warnings(action="ignore"):
        peer = FirstLevelModel(
            2.5, hrf_model="spm", high_pass=1 / 128, noise_model="ols", mask_img=mask
        ).fit(bold, pd.read_csv(events, sep="\t"))
        z = fit.space.to_columns(peer.compute_contrast("face - house"))
    assert np.corrcoef(t.z, z)[0, 1] > 0.999

    data = fit.space.to_columns(bold)
    for voxel in range(0, 530, 53):
        direct = sm.OLS(100 * data[:, voxel] / data[:, voxel].mean(), fit.designs[0].frame).fit()
        np.testing.assert_allclose(fit.runs[0].betas[:, voxel], direct.params, atol=1e-5)
        assert t.stat[voxel] == pytest.approx(direct.t_test("face - house").tvalue.item(), abs=1e-5)
        assert f.stat[voxel] == pytest.approx(direct.f_test("face, house").fvalue, abs=1e-5)


def test_fir_recovers_a_haemodynamic_response_in_area_mt(real_data):
    table = pd.read_csv(real_data / "nitime/event_related_fmri.csv")
    onsets = 2.0 * np.flatnonzero(table["events"])
    events = pd.DataFrame({"onset": onsets, "duration": 0.0, "trial_type": "motion"})
    fit = gf.fit_glm(gf.Run(table["bold"].to_numpy(), events, tr=2), hrf="fir(24, 2)")
    con = fit.contrast("basis(motion)")
    assert 2 * con.effect[:, 0].argmax() in (4, 6, 8)
    assert con.z[0] > 8
