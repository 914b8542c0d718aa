import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.errors import InputError
from glmfmri.io.formats import DesignMatrix, Motion
from glmfmri.runs.run import open_runs

TIMES = 2.0 * np.arange(80)
EVENTS = pd.DataFrame({"onset": [10, 45, 80, 120], "duration": 8, "trial_type": [*"abab"]})
NAMES = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]


@pytest.fixture
def motion(rng):
    return pd.DataFrame(rng.normal(size=(80, 6)) * np.repeat([0.3, 0.004], 3), columns=NAMES)


def as_afni(motion):
    x, y, z, pitch, yaw, roll = motion.to_numpy().T
    return np.column_stack([*np.degrees([roll, pitch, yaw]), z, x, y])


@pytest.mark.parametrize("package", ["spm", "fsl", "afni", "afni -dfile"])
def test_motion_gets_fmripreps_names_and_units(motion, package):
    stored = {
        "spm": motion,
        "fsl": motion[NAMES[3:] + NAMES[:3]],
        "afni": as_afni(motion),
        "afni -dfile": np.column_stack([np.arange(80), as_afni(motion), np.ones((80, 2))]),
    }
    np.savetxt("motion.txt", stored[package])
    design = gf.design_matrix(EVENTS, TIMES, Motion("motion.txt", package.split()[0]))
    np.testing.assert_allclose(design.frame[NAMES], motion)


def test_the_wrong_package_gets_a_notice(motion):
    np.savetxt("rp.txt", motion)
    with pytest.warns(gf.GlmfmriWarning, match="comes from that package"):
        gf.design_matrix(EVENTS, TIMES, Motion("rp.txt", "fsl"))


def test_motion_of_all_runs_is_cut_up_and_survives_a_choice_of_other_confounds(motion, rng):
    np.savetxt("all.1D", as_afni(pd.concat([motion, 2 * motion])))
    other = pd.DataFrame(rng.normal(size=(80, 2)), columns=["csf", "pulse"])
    confounds = [Motion("all.1D", "afni"), other]
    runs = [gf.Run(rng.normal(100, 1, (80, 3)), EVENTS, confounds, tr=2) for _ in range(2)]
    fit = gf.fit_glm(runs, noise="ols", confound_columns="csf")
    assert fit.designs[1].confound_columns == (*NAMES, "csf")
    np.testing.assert_allclose(fit.designs[1].frame[NAMES], 2 * motion)
    fit = gf.fit_glm(runs, noise="ols", confound_columns="rot_?")
    assert fit.designs[0].confound_columns == tuple(NAMES[3:])
    with pytest.raises(gf.GlmfmriError, match="160 rows but is given for 3 runs"):
        gf.fit_glm([*runs, runs[0]])


def test_spms_multiple_regressors(motion):
    savemat("r.mat", {"R": motion.to_numpy()[:, :2], "names": np.array(["p", "q"], object)})
    frame = gf.design_matrix(EVENTS, TIMES, "r.mat").frame
    np.testing.assert_allclose(frame[["p", "q"]], motion.iloc[:, :2])


def test_our_own_design_gives_the_same_maps_again(motion, rng):
    data = rng.normal(1000, 5, (3, 3, 2, 80)).astype("f4")
    nib.Nifti1Image(data, np.eye(4)).to_filename("bold.nii")
    EVENTS.to_csv("events.tsv", sep="\t", index=False)
    np.savetxt("rp.txt", motion)
    fit = "fit bold.nii --tr 2 --no-report --events"
    model = "--hrf spm+derivative --high-pass 60 --censor 7,30 --motion rp.txt --motion-format spm"
    assert main(f"{fit} events.tsv {model} -o one".split()) == 0
    (saved,) = Path("one").glob("*design.tsv")
    assert main(f"{fit} {saved} --events-format design -o two".split()) == 0
    assert Path("two", saved.name).read_text() == saved.read_text()
    maps = sorted(path.name for path in Path("one").glob("*statmap.nii.gz"))
    assert maps and maps == sorted(path.name for path in Path("two").glob("*statmap.nii.gz"))
    for name in maps:
        np.testing.assert_allclose(*(nib.load(f"{out}/{name}").dataobj for out in ("one", "two")))
    record = json.loads(Path("two/glmfmri-fit.json").read_text())
    assert saved.name in record["provenance"]["runs"][0]["events"]


def test_a_dataframe_is_fitted_as_it_is(motion, rng):
    frame = gf.design_matrix(EVENTS, TIMES, motion, high_pass=50).frame
    data = rng.normal(100, 1, (80, 3))
    run = gf.Run(data, DesignMatrix(frame, task=["a", "b"]), tr=2)
    fit = gf.fit_glm(run, noise="ols", scale="none")
    pd.testing.assert_frame_equal(fit.designs[0].frame, frame)
    betas = np.linalg.lstsq(frame, data)[0]
    np.testing.assert_allclose(fit.contrast("a - b").effect, betas[0] - betas[1], atol=1e-4)
    with pytest.raises(gf.GlmfmriError, match="need events"):
        gf.fit_trials(run)


def test_drift_is_modelled_once():
    frame = gf.design_matrix(EVENTS, TIMES, high_pass=50).frame

    def count(table, **options):
        return len(gf.design_matrix(DesignMatrix(table), TIMES, **options).drift_columns)

    assert [count(frame), count(frame, drift="none"), count(frame, high_pass=100)] == [6, 6, 3]
    assert [count(frame[["a"]]), count(frame[["a"]], drift="none")] == [2, 0]


def test_an_afni_matrix_of_two_runs(write, rng):
    values = rng.normal(size=(160, 5))
    values[:, :2] = np.repeat(np.eye(2), 80, axis=0)
    values[80:, 3] = 0
    header = (
        '# <matrix\n#  ColumnLabels = "Run#1Pol#0 ; Run#2Pol#0 ; go#0 ; rare#0 ; roll#0"\n'
        '#  ColumnGroups = "2@-1,1..2,0"\n#  RowTR = "2"\n#  GoodList = "0..84,86..159"\n'
        '#  NRowFull = "160"\n#  RunStart = "0,80"\n# >\n'
    )
    rows = "\n".join(" ".join(map(str, row)) for row in np.delete(values, 85, axis=0))
    source = DesignMatrix(write("X.xmat.1D", header + rows))
    runs = [gf.Run(np.zeros((80, 2)), source, tr=2) for _ in range(2)]
    first, second = (run.design for run in open_runs(runs, gf.Model()))
    assert list(first.frame) == ["go", "rare", "roll", "constant"]
    assert (second.absent, np.flatnonzero(~second.kept).tolist()) == (("rare",), [5])
    np.testing.assert_allclose(second.frame["go"].iloc[6:], values[86:, 2])
    with pytest.raises(gf.GlmfmriError, match="made for a TR of 2 s"):
        gf.design_matrix(source, 1.5 * TIMES)


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({}, {"hrf": "glover"}, "ready-made"),
        ({"task": "c"}, {}, "no column that matches"),
        ({"names": [*"xyz"]}, {}, "3 names"),
        ({"names": "b"}, {}, "two columns"),
    ],
)
def test_settings_that_cannot_apply_are_refused(settings, options, message):
    frame = pd.DataFrame({"a": np.sin(TIMES), "b": np.cos(TIMES)})
    with pytest.raises(gf.GlmfmriError, match=message):
        gf.design_matrix(DesignMatrix(frame, **settings), TIMES, **options)


@pytest.mark.parametrize("row", ["3 0,5", "3"])
def test_a_bad_row_of_a_feat_design_is_named_by_its_line(row):
    Path("design.mat").write_text(f"/NumWaves 2\n/NumPoints 3\n\n/Matrix\n1 2\n{row}\n1 1\n")
    with pytest.raises(InputError, match=r"design\.mat, line 6: expected 2 numbers"):
        gf.design_matrix(DesignMatrix("design.mat"), TIMES)
