"""Agreement with what SPM, AFNI and nilearn compute, and real tables."""

import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat

from glmfmri.design import get_response
from glmfmri.errors import DesignError
from glmfmri.io.tables import read_confounds, read_events


def correlations(ours, theirs):
    pairs = zip(np.asarray(ours).T, np.asarray(theirs).T, strict=True)
    return np.array([np.corrcoef(*pair)[0, 1] for pair in pairs])


def test_spm_curves_for_54_parameter_sets(real_data):
    saved = loadmat(real_data / "ref-nipy/spm_hrfs.mat", simplify_cells=True)
    assert len(saved["params"]) == 54
    for (dt, *parameters), theirs in zip(saved["params"], saved["hrfs"], strict=True):
        response = get_response(f"spm({', '.join(map(str, parameters))})")
        ours = response.curves(dt * np.arange(len(theirs)))[:, 0]
        np.testing.assert_allclose(ours / ours.sum(), theirs, atol=1e-6)


def test_spm_derivatives(real_data):
    saved = loadmat(real_data / "ref-nipy/spm_bases.mat", simplify_cells=True)
    theirs = np.column_stack([saved["hrf"], saved["dhrf"], saved["ddhrf"]]) / saved["dt"]
    ours = get_response("spm+derivative+dispersion").curves(saved["dt"] * np.arange(len(theirs)))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("volumes", [5, 10, 100])
def test_spm_cosines(design, real_data, volumes):
    theirs = np.loadtxt(real_data / f"ref-nipy/dct_{volumes}.txt")[:, 1:-2]
    built = design([(0, 1, "a")], np.arange(volumes), high_pass=2 * volumes / (volumes - 2.5))
    np.testing.assert_allclose(built.frame[list(built.drift_columns)], theirs, atol=1e-7)


@pytest.mark.parametrize(
    ("folder", "hrf"),
    [
        ("spm_default", "spm"),
        ("spm_HRF_informed_basis", "spm+derivative+dispersion"),
        ("spm_full_example001", "spm"),
    ],
)
def test_spm_designs(design, real_data, folder, hrf):
    spm = loadmat(real_data / "ref-nidm" / folder / "SPM.mat", simplify_cells=True)["SPM"]
    tr, basis, inputs = float(spm["xY"]["RT"]), spm["xBF"], spm["Sess"]["U"]
    unit = tr if basis["UNITS"] == "scans" else 1.0
    events = [
        (unit * float(onset), unit * float(duration), k)
        for k, condition in enumerate(inputs if isinstance(inputs, list) else [inputs])
        for onset, duration in np.broadcast(condition["ons"], condition["dur"])
    ]
    theirs = spm["xX"]["X"][:, :-1]
    times = tr * (np.arange(len(theirs)) + (basis["T0"] - 1) / basis["T"])
    built = design(events, times, hrf=hrf)
    ours = built.frame[list(built.task_columns)].to_numpy()
    assert correlations(ours, theirs).min() > 0.99
    # SPM's boxcars last one sixteenth of a TR longer than asked.
    np.testing.assert_allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.07)


@pytest.mark.parametrize(
    ("folder", "timing", "hrf", "duration", "column"),
    [
        ("afni_gam", "onset_times", "afni-gam", 0, 3),
        ("afni_hrf_gammadiff", "onset_times", "spm", 4, 3),
        ("afni_hrf_gammadiff", "probe_duration", "afni-block", None, 4),
    ],
)
def test_afni_designs(design, real_data, folder, timing, hrf, duration, column):
    folder = real_data / "ref-nidm" / folder
    entries = (folder / f"stimuli/tone_counting_{timing}.txt").read_text().split()
    events = [(*entry.partition(":")[::2], "a") for entry in entries]
    built = design(events, 2.0 * np.arange(104), hrf=hrf, duration=duration, drift="polynomial")
    theirs = np.loadtxt(folder / "X.nocensor.xmat.1D")
    ours = built.frame[["drift_1", "drift_2", "a"]]
    assert correlations(ours, theirs[:, [1, 2, column]]).min() > 0.99


@pytest.mark.parametrize("hrf", ["spm", "glover"])
def test_nilearn_designs(design, rng, hrf):
    from nilearn.glm.first_level import make_first_level_design_matrix

    events = pd.DataFrame(
        {
            "onset": np.sort(rng.uniform(-10, 190, 30)),
            "duration": rng.uniform(1, 5, 30),
            "trial_type": rng.choice(["a", "b"], 30),
        }
    )
    ours = design(events, hrf=hrf, high_pass=100).frame
    theirs = make_first_level_design_matrix(ours.index.to_numpy(), events, hrf, oversampling=500)
    assert list(ours) == list(theirs)
    np.testing.assert_allclose(ours, theirs, atol=0.005)


def test_every_real_events_file_builds_a_design_or_says_it_has_no_events(design, real_data):
    paths = sorted((real_data / "events").rglob("*events.tsv"))
    assert len(paths) > 50
    for path in paths:
        events = read_events(path)
        if events.empty:
            with pytest.raises(DesignError, match="has no events"):
                design(events)
            continue
        built = design(events, np.arange(0, events["onset"].astype(float).max() + 40, 2))
        labels = events.get("trial_type", pd.Series("event", events.index)).dropna()
        assert set(built.task_columns) == set(labels), path
        assert len(built.events) == len(labels), path
        assert np.isfinite(built.frame.to_numpy()).all(), path


def test_real_fmriprep_tables(design, real_data):
    paths = sorted((real_data / "confounds").rglob("*desc-confounds*.tsv"))
    assert len(paths) > 5
    for path in paths:
        table = read_confounds(path)
        run = {"events": [(0, 30, "a")], "times": 2.0 * np.arange(len(table)), "confounds": table}
        built = design(**run, confound_columns=["trans_?", "rot_?", "non_steady*", "cosine*"])
        assert (~built.kept).sum() == table.filter(like="non_steady").shape[1], path
        assert bool(built.drift_columns) != ("cosine00" in built.confound_columns), path
        if table.shape[1] > len(table):
            with pytest.raises(DesignError, match="confound_columns"):
                design(**run)
