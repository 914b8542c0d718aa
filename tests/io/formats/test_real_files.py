"""Files that SPM, FSL and AFNI read, against the designs that they built from them."""

import numpy as np
import pytest
from scipy.io import loadmat

import glmfmri as gf
from glmfmri.io.formats import AfniEvents, DesignMatrix, FslEvents, Motion, SpmEvents

TIMES = 2.0 * np.arange(104)


def agreement(ours, theirs):
    pairs = zip(np.asarray(ours).T, np.asarray(theirs).T, strict=True)
    least = min(np.corrcoef(*pair)[0, 1] for pair in pairs)
    print(f"least r = {least:.6f}")
    return least


def as_feat_filters(columns, sigma=15):
    """Less a running line with Gaussian weights; a 60 s cutoff at TR 2 s is 15 volumes."""
    columns, index = np.asarray(columns), np.arange(len(columns))
    trend = []
    for centre in index:
        lags = index - centre
        weights = np.exp(-0.25 * (lags / sigma) ** 2) * (np.abs(lags) <= 3 * sigma)
        trend.append(np.polyfit(lags, columns, 1, w=weights)[1])
    return columns - trend


@pytest.mark.parametrize(("name", "hrf"), [("fsl_motion_reg", "fsl"), ("fsl_hrf_gammadiff", "spm")])
def test_fsl(real_data, name, hrf):
    folder = real_data / "ref-nidm" / name
    motion = Motion(folder / "mc/prefiltered_func_data_mcf.par", "fsl")
    ours = gf.design_matrix(FslEvents(folder / "custom_timing_files"), TIMES + 1, motion, hrf=hrf)
    theirs = gf.design_matrix(DesignMatrix(folder / "design.mat"), TIMES, drift="none").frame
    np.testing.assert_array_equal(
        theirs.iloc[:, :-1], np.loadtxt(folder / "design.mat", skiprows=5)
    )
    names = ["ev1", "ev2", "rot_x", "rot_y", "rot_z", "trans_x", "trans_y", "trans_z"]
    count = theirs.shape[1] - 1
    assert agreement(as_feat_filters(ours.frame[names[:count]]), theirs.iloc[:, :count]) > 0.99


@pytest.mark.parametrize(
    ("name", "file", "hrf", "duration", "column"),
    [
        ("afni_gam", "onset_times", "afni-gam", 0, "tone_counting_onset_times.txt"),
        ("afni_hrf_gammadiff", "onset_times", "spm", 4, "tone_counting"),
        ("afni_hrf_gammadiff", "probe_duration", "afni-block", None, "probe"),
    ],
)
def test_afni(real_data, name, file, hrf, duration, column):
    folder = real_data / "ref-nidm" / name
    files = {"a": folder / f"stimuli/tone_counting_{file}.txt"}
    motion = Motion(folder / "motion_demean.1D", "afni")
    ours = gf.design_matrix(AfniEvents(files, "local", durations=duration), TIMES, motion, hrf=hrf)
    theirs = gf.design_matrix(DesignMatrix(folder / "X.xmat.1D"), TIMES)
    kept = np.loadtxt(folder / "motion_sub_001_censor.1D") == 1
    np.testing.assert_array_equal(theirs.kept, kept)
    ours, frame = ours.frame[kept], theirs.frame[kept]
    assert agreement(ours[["a"]], frame[[column]]) > 0.999
    rotations = np.degrees(ours[["rot_z", "rot_x", "rot_y"]])
    np.testing.assert_allclose(rotations, frame[["roll", "pitch", "yaw"]], atol=1e-5)
    assert len(theirs.drift_columns) == 2


@pytest.mark.parametrize(
    ("name", "hrf"),
    [
        ("spm_default", "spm"),
        ("spm_HRF_informed_basis", "spm+derivative+dispersion"),
        ("spm_full_example001", "spm"),  # scans as bytes, at a TR of 7 s
    ],
)
def test_spm(real_data, name, hrf):
    path = real_data / "ref-nidm" / name / "SPM.mat"
    spm = loadmat(path, simplify_cells=True)["SPM"]
    times = float(spm["xY"]["RT"]) * (np.arange(spm["nscan"]) + 7 / 16)
    ours = gf.design_matrix(SpmEvents(path), times, hrf=hrf)
    theirs = gf.design_matrix(DesignMatrix(path), times)
    assert ours.terms == theirs.terms
    task, drift = list(theirs.task_columns), list(theirs.drift_columns)
    np.testing.assert_array_equal(theirs.frame[task], spm["xX"]["X"][:, :-1])
    np.testing.assert_allclose(ours.frame[drift], theirs.frame[drift], atol=1e-9)
    assert agreement(ours.frame[task], theirs.frame[task]) > 0.99


def test_haxbys_three_column_files_are_its_events_tables(real_data):
    study, times = real_data / "haxby/openfmri", 2.5 * np.arange(121)
    key = (study / "models/model001/condition_key.txt").read_text().split("\n")
    names = dict(line.split()[1:] for line in key if line)
    folders = sorted(study.glob("sub001/model/model001/onsets/*"))
    assert len(folders) == 12
    for folder in folders:
        run = study / "sub001/BOLD" / folder.name
        files = {name: folder / f"{file}.txt" for file, name in names.items()}
        ours = gf.design_matrix(FslEvents(files), times, Motion(run / "bold_moest.txt", "fsl"))
        table = gf.design_matrix(run / "bold_events.tsv", times).frame
        np.testing.assert_allclose(ours.frame[list(table)], table, atol=1e-12)
        assert len(ours.confound_columns) == 6
