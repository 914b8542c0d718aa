"""Outside a study too, a result whose inputs have changed never passes for current."""

import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.errors import GlmfmriWarning, InputError
from glmfmri.io.formats import FslEvents, Motion
from glmfmri.results.aside import ResultFolder

pytestmark = pytest.mark.filterwarnings("ignore::glmfmri.errors.GlmfmriWarning")

EVENTS = pd.DataFrame({"onset": 8.0 + 15 * np.arange(8), "duration": 4.0})
EVENTS["trial_type"] = list("abbabaab")
MASK = np.ones((4, 4, 3), bool)


def image(seed):
    data = 100 + np.random.default_rng(seed).standard_normal((*MASK.shape, 70), np.float32)
    return nib.Nifti1Image(data, np.diag([3, 3, 3, 1]))


def write_inputs(folder, seed=0):
    Path(folder).mkdir(parents=True)
    image(seed).to_filename(f"{folder}/bold.nii.gz")
    EVENTS.to_csv(f"{folder}/events.tsv", sep="\t", index=False)
    Path(folder, "bold.json").write_text('{"RepetitionTime": 2}')


def fit(folder, seed=0):
    write_inputs(folder, seed)
    inputs = [f"{folder}/bold.nii.gz", "--events", f"{folder}/events.tsv", "--noise", "ols"]
    assert main(["fit", *inputs, "--contrast", "a", "--no-report", "-o", f"{folder}/out"]) == 0


def fit_in_python(folder):
    write_inputs(folder)
    run = gf.Run(f"{folder}/bold.nii.gz", f"{folder}/events.tsv")
    gf.fit_glm(run, MASK, noise="ols").save(f"{folder}/out", "a", report=False)


def swap_conditions(folder):
    swapped = EVENTS.assign(trial_type=list("baababba"))
    swapped.to_csv(f"{folder}/events.tsv", sep="\t", index=False)


def is_refused(folder):
    try:
        gf.load(folder).contrast("a - b")
    except InputError as error:
        assert "out of date" in str(error)
        return True
    return False


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("make", [fit, fit_in_python])
def test_a_copied_fit_is_judged_by_the_inputs_that_were_copied_with_it(make):
    make("first")
    for copy in "intact", "edited":
        shutil.copytree("first", copy)
    shutil.copytree("first/out", "alone/out")
    swap_conditions("edited")
    folders = ["first/out", "intact/out", "edited/out", "alone/out"]
    assert [*map(is_refused, folders)] == [False, False, True, False]
    swap_conditions("first")
    assert [*map(is_refused, folders)] == [True, False, True, True]
    with pytest.warns(GlmfmriWarning, match=r"out of date: their inputs changed \(events.tsv\)"):
        assert gf.load("edited/out").contrast("a").kind == "t"


@pytest.mark.parametrize("changed", ["bold.json", "rp_bold.txt", "more.tsv"])
def test_every_file_that_a_run_read_is_watched(changed):
    write_inputs("in")
    rng = np.random.default_rng(0)
    np.savetxt("in/rp_bold.txt", rng.normal(0, 0.001, (70, 6)))
    pd.DataFrame({"csf": rng.normal(size=70)}).to_csv("in/more.tsv", sep="\t", index=False)
    confounds = [Motion("in/rp_bold.txt", "spm"), "in/more.tsv"]
    run = gf.Run("in/bold.nii.gz", "in/events.tsv", confounds)
    gf.fit_glm(run, MASK, noise="ols").save("out", "a", report=False)
    assert not is_refused("out")
    Path("in", changed).write_text(Path("in", changed).read_text().replace("2", "3"))
    assert is_refused("out")


def test_an_output_folder_that_moved_alone_keeps_its_own_inputs():
    fit("first")
    write_inputs("second", seed=1)
    Path("first/out").rename("second/out")
    assert not is_refused("second/out")
    swap_conditions("first")
    assert is_refused("second/out")


@pytest.mark.parametrize("files", ["on", ["a=on/a.txt", "b=on/b.txt"], "on/*.txt", None], ids=str)
def test_timing_files_are_watched_however_they_are_named(files):
    Path("on").mkdir()
    for name, rows in EVENTS.groupby("trial_type"):
        np.savetxt(f"on/{name}.txt", rows[["onset", "duration"]].assign(amplitude=1))
    run = gf.Run(image(0), FslEvents(files or Path("on").glob("*.txt")), tr=2)
    gf.fit_glm(run, MASK, noise="ols").save("out", "a", report=False)
    assert not is_refused("out")
    shutil.copy("on/a.txt", "on/b.txt")
    assert is_refused("out")


def test_both_halves_of_a_pair_are_followed():
    Path("first").mkdir()
    pairs = [nib.Nifti1Pair(image(seed).dataobj, np.diag([3, 3, 3, 1])) for seed in (0, 1)]
    pairs[0].to_filename("first/bold.hdr")
    run = gf.Run("first/bold.hdr", EVENTS, tr=2)
    gf.fit_glm(run, MASK, noise="ols").save("first/out", "a", report=False)
    Path("first").rename("moved")
    assert not is_refused("moved/out")
    pairs[1].to_filename("moved/bold.hdr")
    assert is_refused("moved/out")


@pytest.mark.parametrize("analyse", [gf.decode, gf.rsa])
def test_outdated_trial_estimates_are_warned_of(analyse):
    for seed in range(3):
        write_inputs(f"run-{seed}", seed)
    runs = [gf.Run(f"run-{k}/bold.nii.gz", f"run-{k}/events.tsv") for k in range(3)]
    gf.fit_trials(runs, MASK, hrf="spm").save("betas", report=False)
    assert not any("out of date" in text for text in analyse("betas").notices)
    analyse("betas").save("result", report=False)
    swap_conditions("run-1")
    for again in lambda: analyse("betas"), lambda: gf.load("result"):
        with pytest.warns(GlmfmriWarning, match=r"out of date.*events\.tsv"):
            again()


def test_a_folder_of_volumes_is_watched_but_may_be_copied():
    Path("first/volumes").mkdir(parents=True)
    volumes = nib.four_to_three(image(0))
    for k, volume in enumerate(volumes):
        volume.to_filename(f"first/volumes/vol{k:02}.nii")
    run = gf.Run("first/volumes", EVENTS, tr=2)
    gf.fit_glm(run, MASK, noise="ols").save("first/out", "a", report=False)
    shutil.copytree("first", "copy", copy_function=shutil.copyfile)
    Path("first/volumes/notes.txt").write_text("Not a volume.")
    assert not is_refused("first/out") and not is_refused("copy/out")
    volumes[0].to_filename("first/volumes/vol30.nii")
    assert is_refused("first/out")


def test_maps_that_are_given_as_files_or_made_from_saved_fits_are_judged_too(capsys):
    subjects = [f"sub-0{k}" for k in (1, 2, 3)]
    for seed, subject in enumerate(subjects):
        fit(subject, seed)
    folders = [f"{subject}/out" for subject in subjects]
    maps = [f"{folder}/contrast-a_stat-effect_statmap.nii.gz" for folder in folders]
    assert main(["contrast", *folders, "--contrast", "a - b", "--no-report", "-o", "more"]) == 0
    assert gf.fit_group(maps).design.frame.shape == gf.fit_group("more").design.frame.shape

    ResultFolder("sub-03/out", "fit").retire()
    with pytest.raises(InputError, match="the results that they were made from have changed"):
        gf.fit_group("more")
    assert main(["restore", "sub-03/out"]) == 0
    gf.fit_group("more").save("group", report=False)

    swap_conditions("sub-01")
    with pytest.warns(GlmfmriWarning, match=r"out of date: for contrast, for fit, .*events"):
        gf.load("group")
    with pytest.raises(InputError, match=r"(?s)out of date.*events\.tsv"):
        gf.fit_group("more")
    for use in gf.fit_group, lambda maps: gf.region_table(maps, {"ball": (3, 3, 3, 4)}):
        with pytest.warns(GlmfmriWarning, match=r"sub-01[^,]* are out of date.*events\.tsv"):
            use(maps)
    for folder, is_outdated in zip(folders, [True, False], strict=False):
        capsys.readouterr()
        assert main(["threshold", folder, "--no-report", "-o", "again"]) == 0
        assert ("out of date" in "".join(capsys.readouterr())) == is_outdated
    Path(folders[1], "glmfmri-fit.json").write_text("{")
    assert gf.load("again").z.shape == (MASK.size,)


@pytest.mark.parametrize("analyse", [gf.fit_glm, gf.fit_trials])
def test_a_run_that_is_given_again_in_another_form_is_refused(analyse):
    image(0).to_filename("run.nii.gz")
    image(0).to_filename("run.nii")
    for copy in "run.nii", image(0):
        runs = [gf.Run(bold, EVENTS, tr=2) for bold in ("run.nii.gz", image(1))]
        runs.append(gf.Run(copy, EVENTS, tr=2, censor=[0, 9]))
        with pytest.raises(InputError, match=r"Runs 1 \(run.nii.gz\) and 3 .* hold the same data"):
            analyse(runs, MASK)
