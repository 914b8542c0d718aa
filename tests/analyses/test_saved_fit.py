"""A saved fit answers new questions as a refit would, and only what has changed is redone."""

import re
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.signal import butter, filtfilt, lfilter

import glmfmri as gf
from glmfmri.analyses.fit import FitInputs, compute, write
from glmfmri.analyses.fit.analysis import STEP
from glmfmri.cli import main
from glmfmri.errors import InputError
from glmfmri.glm import assemble_fit, fit_run
from glmfmri.glm.stored import fit_as_arrays, fit_from_arrays
from glmfmri.results.aside import ResultFolder
from glmfmri.results.saved import read_manifest
from glmfmri.runs import reading
from glmfmri.runs.plan import Plan

pytestmark = pytest.mark.filterwarnings("ignore::glmfmri.errors.GlmfmriWarning")

EVENTS = pd.DataFrame({"onset": 8.0 + 15 * np.arange(12), "duration": 4.0})
EVENTS["trial_type"] = list("abcbacacbcab")
EVENTS["response_time"] = 0.5 + 0.3 * (EVENTS["trial_type"] == "a") + np.arange(12) / 100
BOLD = ["run-1.nii.gz", "run-2.nii.gz"]


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    """The first run has a dead voxel, and the second an empty volume."""
    monkeypatch.chdir(tmp_path)
    EVENTS.to_csv("events.tsv", sep="\t", index=False)
    late = gf.design_matrix(EVENTS, 2.0 * np.arange(100) - 1.5).frame["a"].to_numpy()
    for seed, name in enumerate(BOLD):
        noise = np.random.default_rng(seed).standard_normal((6, 6, 4, 100))
        data = 100 + lfilter([1], [1, -0.4], noise)
        data[:3, :3] += 8 * late
        data[(..., 40) if seed else (5, 5, 3)] = 0
        nib.Nifti1Image(data.astype(np.float32), np.diag([3, 3, 3, 1])).to_filename(name)
    nib.Nifti1Image(np.ones((6, 6, 4), np.uint8), np.diag([3, 3, 3, 1])).to_filename("mask.nii")
    return [gf.Run(name, "events.tsv", tr=2) for name in BOLD]


@pytest.mark.parametrize(
    "options",
    [{"smooth": 5, "ridge": "auto"}, {"hrf": "auto"}, {"noise": "ar1"}, {"noise": "ols"}],
    ids=str,
)
def test_new_contrasts_equal_a_refits_with_the_series_absent(runs, options):
    fit = gf.fit_glm(runs, "mask.nii", **options)
    fit.save("out", "a", report=False)
    for name in (*BOLD, "events.tsv"):
        Path(name).unlink()
    loaded = gf.load("out")
    for spec in ("a - c", ["a - b", "b - c"]):
        new, refitted = loaded.contrast(spec), fit.contrast(spec)
        assert new.notices == refitted.notices and new.maps().keys() == refitted.maps().keys()
        for name, values in refitted.maps().items():
            np.testing.assert_allclose(new.maps()[name], values, rtol=1e-9, err_msg=name)
    with pytest.raises(InputError, match="Run the analysis again"):
        loaded.contrast("drift_1")


def test_a_contrast_of_drift_is_fitted_again(runs):
    fit = gf.fit_glm(runs, "mask.nii", smooth=5)
    loaded = gf.load(fit.save("out", "a", report=False))
    np.testing.assert_allclose(loaded.contrast("drift_1").z, fit.contrast("drift_1").z, atol=1e-4)


def fit_into(folder, *flags):
    inputs = [*BOLD, "--events", "events.tsv", "--mask", "mask.nii", "--tr", "2", "--smooth", "5"]
    assert main(["fit", *inputs, "--contrast", "x=a - b", *flags, "--no-report", "-o", folder]) == 0
    return read_manifest(Path(folder, "glmfmri-fit.json"))


def test_only_what_has_changed_is_redone_and_all_equals_a_fresh_run(monkeypatch):
    """The runs go through temporary files, as large ones do."""
    monkeypatch.setattr(reading, "_SPARE_SHARE", 0)
    reads, read, fits = [], Plan._same_series, []
    monkeypatch.setattr(Plan, "_same_series", lambda *given: reads.append(given[1]) or read(*given))
    monkeypatch.setattr(compute, "fit_run", lambda *given: fits.append(1) or fit_run(*given))
    flags, before = [], fit_into("out")
    assert reads == [0, 1, 1]  # the second again, once its empty volume is censored
    steps = [
        (["--sphere", "ball=3,3,3,4", "--functional", "top=ball|x|3"], [0, 1], "regions"),
        (["--contrast", "y=a - c"], [], "contrast-y|checks|^regions.tsv"),
        (["--threshold", "bonferroni"], [], "bonferroni"),
        (["--permutations", "50"], [0, 1], "contrast-"),
    ]
    for number, (more, expected_reads, changed) in enumerate(steps):
        flags = [*flags[: -2 if "--permutations" in more else None], *more]
        times = {name: Path("out", name).stat().st_mtime_ns for name in before.files}
        reads.clear(), fits.clear()
        after = fit_into("out", *flags)
        assert reads == expected_reads and not fits
        written = [n for n in after.files if Path("out", n).stat().st_mtime_ns != times.get(n)]
        assert written and all(re.search(f"{changed}|checks", name) for name in written)
        fresh = fit_into(f"fresh-{number}", *flags)
        lacking = fresh.files.keys() - after.files.keys()
        assert all("contrast-y_desc-peak" in name for name in lacking)
        assert after.files.items() <= fresh.files.items()
        for key in ("contrasts", "notice_fields", "quality", "warnings"):
            assert after.provenance[key] == fresh.provenance[key]
        before = after
    assert main(["restore", "out", "--generation", "4"]) == 0
    first = read_manifest(Path("out/glmfmri-fit.json"))
    assert list(first.provenance["contrasts"]) == ["x"] and all(
        map(first.is_unchanged, first.files)
    )


@pytest.mark.parametrize(
    "more", [["--beyond", "0.5"], ["--across-contrasts", "--conjunctions", "both=x & any"]], ids=str
)
def test_a_new_threshold_is_taken_from_the_saved_maps_and_equals_a_fresh_runs(more, monkeypatch):
    flags = ["--hrf", "auto"] if "--beyond" in more else ["--noise", "ar1", "--ridge", "1"]
    flags += ["--contrast", "any=a - b; b - c"] * ("--conjunctions" in more)
    fresh, _ = fit_into("fresh", *flags, *more), fit_into("out", *flags)
    monkeypatch.delattr(write, "fit_from_arrays")
    after = fit_into("out", *flags, *more)
    assert after.files == fresh.files
    for key in fresh.provenance.keys() - {"created", "made_from", "folder"}:
        assert after.provenance[key] == fresh.provenance[key], key


@pytest.mark.parametrize("change", ["series", "events", "damage"])
def test_a_saved_fit_is_not_used_once_it_or_its_inputs_have_changed(change):
    fit_into("out")
    if change == "series":
        shutil.move(BOLD[0], "first"), shutil.move(BOLD[1], BOLD[0]), shutil.move("first", BOLD[1])
    elif change == "events":
        EVENTS.assign(duration=3.0).to_csv("events.tsv", sep="\t", index=False)
    else:
        Path("out/desc-fit_estimates.npz").write_bytes(b"")
    assert fit_into("out").files == fit_into("fresh").files


def test_the_command_gives_a_refits_maps_with_the_series_absent(capsys):
    fit_into("out")
    fresh = fit_into("fresh", "--contrast", "y=a - c")
    for name in BOLD:
        Path(name).unlink()
    assert main(["contrast", "out", "--contrast", "y=a - c", "--no-report", "-o", "new"]) == 0
    files = read_manifest(Path("new/glmfmri-contrast.json")).files
    assert len(files) > 12 and files.items() <= fresh.files.items()
    assert gf.load("new").contrast("y").expression == "a - c"
    assert main(["contrast", "out", "--contrast", "a - e", "-o", "none"]) == 1
    assert "no condition or column 'e'" in capsys.readouterr().err


def test_a_group_takes_new_contrasts_and_is_refused_once_a_fit_has_changed(runs, capsys):
    fits = [gf.fit_glm(run, "mask.nii", noise="ols") for run in (*runs, runs)]
    folders = [str(fit.save(f"fits/sub-{k}", "a", report=False)) for k, fit in enumerate(fits)]
    quiet = ["--no-report", "-o"]
    assert main(["contrast", *folders, "--contrast", "y=a - c", "z=b", *quiet, "new"]) == 0
    group = ["group", "new", "--map-name", "y", "--equal-variances", *quiet, "group"]
    assert main(group) == 0
    expected = np.mean([fit.contrast("a - c").effect for fit in fits], axis=0)
    mean = gf.load("group").contrast("mean")
    np.testing.assert_allclose(mean.image("effect").get_fdata()[0, 0, 0], expected[0], rtol=1e-5)
    gf.fit_glm(runs[0], "mask.nii", noise="ar1").save(folders[0], "a", report=False)
    assert main(group) == 1 and "out of date" in capsys.readouterr().err


def test_new_contrasts_of_two_tasks_are_not_averaged(runs):
    plan = STEP.plan(FitInputs(runs[:1], "mask.nii", ["a"]), STEP.read_options({"noise": "ols"}))
    for task in ("go", "stop"):
        STEP.run(plan, ResultFolder("fits", f"sub-1_task-{task}_fit"))
    assert main(["contrast", "fits", "--contrast", "y=a - c", "--no-report", "-o", "new"]) == 0
    with pytest.raises(InputError, match="holds maps of 'task-go', 'task-stop'"):
        gf.fit_group(["new"])


@pytest.mark.parametrize("kind", ["filtered", "censored", "uneven"])
def test_a_fit_of_unusual_runs_comes_back_exactly(kind, rng):
    times = 2.0 * np.arange(400)
    if kind == "uneven":
        times += 0.7 * (np.arange(400) % 2)
    data = lfilter([1], [1, -0.4], rng.standard_normal((400, 200)), axis=0)
    if kind == "filtered":
        data = filtfilt(*butter(5, [0.03, 0.15], "bandpass", fs=0.5), data, axis=0)
    censor = range(100, 400, 2) if kind == "censored" else None
    design = gf.design_matrix(EVENTS, times, censor=censor)
    run = fit_run(data.astype(np.float32), np.full(200, 100.0), design)
    assert bool(run.noise.slowest and run.noise.low_pass_hz) == (kind == "filtered")
    fit = assemble_fit([run], None)
    back = fit_from_arrays(fit_as_arrays(fit, True), [design], None, fit.unit, None)
    for spec in ("a - c", "drift_1"):
        np.testing.assert_array_equal(back.contrast(spec).z, fit.contrast(spec).z)


def test_a_surface_fit_gives_new_contrasts(rng):
    arrays = [nib.gifti.GiftiDataArray(row) for row in rng.normal(100, 1, (100, 150)).astype("f4")]
    nib.GiftiImage(darrays=arrays).to_filename("hemi-L_bold.func.gii")
    fit = gf.fit_glm(gf.Run("hemi-L_bold.func.gii", EVENTS, tr=2))
    new = gf.load(fit.save("out", "a", report=False)).contrast("a - c")
    np.testing.assert_allclose(new.image().agg_data(), fit.contrast("a - c").image().agg_data())


def test_thresholding_a_folder_of_several_contrasts_says_where_to_choose(runs):
    gf.fit_glm(runs[0], noise="ols", mask="mask.nii").save("fit", report=False)
    with pytest.raises(gf.GlmfmriError, match=r"Choose name.*gf.load_contrast\('fit', "):
        gf.threshold("fit")
    assert gf.threshold(gf.load_contrast("fit", name="a")).survives.any()


def test_a_fit_whose_events_were_edited_gives_only_its_saved_contrasts(runs, capsys):
    gf.fit_glm(runs[0], noise="ols", mask="mask.nii").save("saved", report=False)
    fit = ["fit", BOLD[0], "--events", "events.tsv", "--tr", "2", "--noise", "ols", "--no-report"]
    assert main([*fit, "--mask", "mask.nii", "-o", "out"]) == 0
    EVENTS.assign(duration=3.0).to_csv("events.tsv", sep="\t", index=False)
    for folder in ("out", "saved"):
        assert gf.load(folder).contrast("a").kind == "t"
        with pytest.raises(InputError, match=r"changed \(events.tsv"):
            gf.load(folder).contrast("a - c")
    assert main(["contrast", "out", "--contrast", "d=a - c", "-o", "more", "--no-report"]) == 1
    assert "out of date" in capsys.readouterr().err


def test_a_name_that_is_a_saved_contrast_and_a_condition_is_refused(runs):
    fit = gf.fit_glm(runs[0], noise="ols", mask="mask.nii")
    loaded = gf.load(fit.save("fit", {"b": "a - c", "a": "a"}, report=False))
    with pytest.raises(gf.GlmfmriError, match=r"""both a condition and .*'a - c'.*'"b"' for"""):
        loaded.contrast("b")
    for given, meant in [('"b"', "b"), ("a - c", "a - c"), ("a", "a")]:
        np.testing.assert_allclose(loaded.contrast(given).z, fit.contrast(meant).z, atol=1e-4)
