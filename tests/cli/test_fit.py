import errno
import json
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.notices import Notice, merge_notices
from glmfmri.runs import plan

AFFINE = np.diag([3.0, 3.0, 3.0, 1.0])
EVENTS = pd.DataFrame(
    {"onset": np.arange(8.0, 150, 18), "duration": 8.0, "trial_type": ["go-left", "stop"] * 4}
)


def write_run(name, seed=0, shape=(5, 4, 3), volumes=80, start=0.0):
    """An int16 run in which `go-left` raises voxel (1, 2, 0) by 5%."""
    data = np.random.default_rng(seed).normal(1000, 5, (*shape, volumes))
    column = gf.design_matrix(EVENTS, start + 2.0 * np.arange(80)).frame["go-left"].to_numpy()
    data[1, 2, 0] += 50 * column[:volumes]
    nib.Nifti1Image(data.astype(np.int16), AFFINE).to_filename(name)


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_run("run-1.nii.gz")
    write_run("run-2.nii.gz", seed=1)
    EVENTS.to_csv("events.tsv", sep="\t", index=False)


def fit(*arguments, bold=("run-1.nii.gz",), events=("events.tsv",), tr=("--tr", "2")):
    return main(["fit", *tr, *bold, "--events", *events, *arguments, "--no-report", "-o", "out"])


def load(contrast, stat):
    return nib.load(f"out/contrast-{contrast}_stat-{stat}_statmap.nii.gz")


def provenance():
    return json.loads(Path("out/glmfmri-fit.json").read_text())["provenance"]


def test_maps_equal_those_from_python_and_the_summary_finds_the_peak(capsys):
    bold = ("run-1.nii.gz", "run-2.nii.gz")
    assert fit("--contrast", "go=go-left - stop", bold=bold) == 0
    con = gf.fit_glm([gf.Run(name, EVENTS, tr=2) for name in bold]).contrast("go-left - stop")
    for stat in ("effect", "variance", "t", "z", "p", "dof"):
        np.testing.assert_array_equal(load("go", stat).get_fdata(), con.image(stat).get_fdata())
    assert load("go", "effect").get_fdata()[1, 2, 0] == pytest.approx(5, abs=0.5)
    assert f"{con.z.max():.2f}" in (printed := capsys.readouterr().out) and "3, 6, 0" in printed
    sidecar = json.loads(Path("out/contrast-go_stat-effect_statmap.json").read_text())
    assert (sidecar["Units"], sidecar["Runs"]) == ("% of the mean per regressor unit", [1, 2])
    design = pd.read_csv("out/run-2_design.tsv", sep="\t")
    np.testing.assert_allclose(design, gf.design_matrix(EVENTS, 2.0 * np.arange(80)).frame)


def test_maps_of_int16_data_are_float32_with_nan_outside_the_mask():
    mask = np.ones((5, 4, 3), np.uint8)
    mask[4] = 0
    nib.Nifti1Image(mask, AFFINE).to_filename("mask.nii")
    assert fit("--mask", "mask.nii", "--noise", "ols") == 0
    image = load("goLeft", "t")
    assert image.get_data_dtype() == np.float32
    np.testing.assert_array_equal(np.isnan(image.get_fdata()), mask == 0)
    assert image.header.get_intent()[:2] == ("t test", (75.0,))


def test_the_sidecars_start_time_is_used_and_recorded():
    write_run("run-1.nii.gz", start=1.0)
    Path("run-1.json").write_text('{"RepetitionTime": 2, "StartTime": 1}')
    assert fit(tr=()) == 0
    expected = gf.design_matrix(EVENTS, 1 + 2.0 * np.arange(80)).frame
    np.testing.assert_allclose(pd.read_csv("out/run-1_design.tsv", sep="\t"), expected)
    assert provenance()["runs"][0]["start_time"] == 1


def test_a_basis_with_no_canonical_column_gets_f_tests_by_default():
    assert fit("--hrf", "fir(8, 4)") == 0
    assert load("goLeft", "effect").shape == (5, 4, 3, 2)
    assert np.nanargmax(load("goLeft", "F").get_fdata()) == np.ravel_multi_index(
        (1, 2, 0), (5, 4, 3)
    )


@pytest.mark.parametrize("penalty", ["auto", "3"])
def test_ridge_adds_its_own_maps(penalty):
    assert fit("--ridge", penalty, "--contrast", "stop") == 0
    names = {path.name for path in Path("out").glob("*desc-ridge*.nii.gz")}
    stats = ("effect", "variance", "probability")
    assert names == {f"contrast-stop_desc-ridge_stat-{stat}_statmap.nii.gz" for stat in stats}


def test_region_effects_are_means_per_run_and_combined():
    labels = np.zeros((5, 4, 3), np.int16)
    labels[1, 2, :2], labels[3] = 7, 2
    nib.Nifti1Image(labels, AFFINE).to_filename("atlas.nii")
    assert fit("--atlas", "atlas.nii", bold=("run-1.nii.gz", "run-2.nii.gz")) == 0
    table = pd.read_csv("out/regions.tsv", sep="\t").set_index(["contrast", "run", "region"])
    combined = load("goLeft", "effect").get_fdata()[labels == 7].mean()
    second = gf.fit_glm(gf.Run("run-2.nii.gz", EVENTS, tr=2)).contrast("go-left").image("effect")
    assert table["effect"]["go-left", "combined", 7] == pytest.approx(combined, rel=1e-5)
    assert table["effect"]["go-left", "2", 7] == pytest.approx(
        second.get_fdata()[labels == 7].mean(), rel=1e-5
    )
    assert len(table) == 2 * 3 * 2


def test_regions_by_flags_and_by_function(capsys):
    centre = ",".join(map(str, nib.affines.apply_affine(AFFINE, (2, 2, 1))))
    flags = "--sphere", f"ball={centre},7", "--functional", "top=ball | go-left | 2"
    runs = "run-1.nii.gz", "run-2.nii.gz"
    assert fit(*flags, "--threshold-mask", "ball", bold=runs) == 0
    table = pd.read_csv("out/regions.tsv", sep="\t").groupby("region")["voxels"].max()
    tested = nib.load("out/contrast-goLeft_desc-fdr_thresholded.nii.gz").get_fdata()
    assert table.to_dict() == {"ball": np.isfinite(tested).sum(), "top": 2}
    assert fit(*flags, "--hrf", "auto", bold=runs) == 1
    assert "would be biased" in capsys.readouterr().err


def test_a_new_model_leaves_no_stale_map_and_keeps_the_users_files():
    assert fit("--contrast", "old=stop") == 0
    Path("out/notes.txt").write_text("mine")
    assert fit("--contrast", "new=stop", "--censor", "0-2,9") == 0
    assert not list(Path("out").glob("*-old_*")) and Path("out/notes.txt").read_text() == "mine"
    assert json.loads(Path("out/run-1_design.json").read_text())["CensoredVolumes"] == [0, 1, 2, 9]


def test_default_contrasts_skip_only_the_conditions_that_cannot_be_estimated(capsys):
    twins = pd.concat([EVENTS, EVENTS[1::2].assign(trial_type="twin")])
    twins.to_csv("events.tsv", sep="\t", index=False)
    assert fit() == 0
    assert provenance()["contrasts"]["twin"]["missing"] == "not estimable"
    assert "linearly dependent" in capsys.readouterr().err
    assert not list(Path("out").glob("*twin*")) and load("goLeft", "z")
    with pytest.raises(gf.GlmfmriError, match="'twin' could not be estimated"):
        gf.load("out").contrast("twin")


def test_a_dry_run_checks_and_writes_nothing(capsys, monkeypatch):
    monkeypatch.setattr(plan, "read_columns", lambda *_: pytest.fail("voxels were read"))
    assert fit("--dry-run") == 0 and not Path("out").exists()
    assert fit("--dry-run", "--conjunctions", "both=stop & stpo") == 1
    assert "Did you mean 'stop'" in capsys.readouterr().err


def spoil(case):
    """Make one kind of bad input, and return the arguments that use it."""
    whole = Path("run-1.nii.gz").read_bytes()
    Path("cut.nii.gz").write_bytes(whole[: len(whole) // 2])
    nib.Nifti1Image(np.zeros((5, 4, 3), np.uint8), AFFINE).to_filename("empty.nii")
    write_run("other.nii.gz", shape=(6, 4, 3))
    pd.DataFrame({"x": np.arange(79.0)}).to_csv("short.tsv", sep="\t", index=False)
    wide = np.random.default_rng(0).normal(size=(80, 90))
    pd.DataFrame(wide).add_prefix("c").to_csv("wide.tsv", sep="\t", index=False)
    for number in (1, 2):
        EVENTS.to_csv(f"run-{number}.tsv", sep="\t", index=False)
    two = ("run-1.nii.gz", "run-2.nii.gz")
    return {
        "truncated": ((), {"bold": ["cut.nii.gz"]}),
        "3-D": ((), {"bold": ["empty.nii"]}),
        "grid": ((), {"bold": ["run-1.nii.gz", "other.nii.gz"]}),
        "twice": ((), {"bold": ["run-1.nii.gz"] * 2}),
        "missing.nii": ((), {"bold": ["missing.nii"]}),
        "another run number": ((), {"bold": two, "events": ["run-2.tsv", "run-1.tsv"]}),
        "one for each": (("--confounds", "short.tsv"), {"bold": two}),
        "79": (("--confounds", "short.tsv"), {}),
        "columns": (("--confounds", "wide.tsv"), {}),
        "empty": (("--mask", "empty.nii"), {}),
        "--tr": ((), {"tr": ()}),
        "Did you mean 'stop'": (("--contrast", "stpo"), {}),
        "Two contrasts": (("--contrast", "a=stop", "a=go-left"), {}),
        "period in seconds": (("--high-pass", "0.01"), {}),
        "--censor": (("--censor", "9-3"), {}),
        "--smoth": (("--smoth", "3"), {}),
    }[case]


@pytest.mark.parametrize(
    "words",
    [
        *("truncated", "3-D", "grid", "twice", "missing.nii", "another run number", "one for each"),
        *("79", "columns", "empty", "--tr", "Did you mean 'stop'", "Two contrasts"),
        *("period in seconds", "--censor", "--smoth"),
    ],
)
def test_bad_input_is_named_before_any_fit_and_leaves_nothing(words, capsys, monkeypatch):
    arguments, files = spoil(words)
    monkeypatch.setattr(plan, "read_columns", lambda *_: pytest.fail("voxels were read"))
    assert fit(*arguments, **files) != 0
    assert words in (message := capsys.readouterr().err) and "pydantic" not in message
    assert not Path("out").exists()


def test_a_full_disk_leaves_no_map(capsys, monkeypatch):
    write_bytes = Path.write_bytes

    def nearly_full(path, data):
        if path.name == "5":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, data)

    monkeypatch.setattr(Path, "write_bytes", nearly_full)
    assert fit() == 1
    assert "Free some space" in capsys.readouterr().err
    assert not list(Path("out").rglob("*.nii.gz"))


@pytest.mark.parametrize(
    "arguments", ["--help", "fit run-1.nii.gz --events events.tsv --tr 2 --no-report -o out"]
)
def test_heavy_libraries_stay_unloaded(arguments):
    script = (
        "import sys, glmfmri; from glmfmri.cli import main; assert not main(sys.argv[1:]);"
        "sys.exit(', '.join({'nilearn', 'sklearn', 'matplotlib'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script, *arguments.split()], capture_output=True)
    assert done.returncode == 0, done.stderr


def test_the_help_loads_no_numerics():
    script = (
        "import sys; from glmfmri.cli import main; sys.argv[1:] = ['fit', '--help']; main(); "
        "assert not {'numpy', 'pandas', 'scipy'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and "--smooth" in done.stdout, done.stderr


def test_a_notice_of_many_runs_is_said_once_for_a_study():
    def of_run(subject, run):
        return Notice("outlying_volumes", f"Left out {subject}{run}.", scope=[f"Run {run}"])

    (notice,) = merge_notices({f"sub-{k}": [of_run(k, 1), of_run(k, 2)] for k in range(3)})
    assert notice.startswith("sub-0, sub-1, sub-2: Run 1: Left out 01. (That is for sub-0;")
    lacking = [Notice("missing_contrast", f"{name} gets no map.") for name in "abcd"]
    assert merge_notices({"sub-0": lacking, "sub-1": lacking}) == lacking
