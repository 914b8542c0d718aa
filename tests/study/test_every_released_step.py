"""Folders that version 0.2.0 wrote: `out` is a study with every step, `single` has each command's.

The archive also holds the study's dataset, `bids`, and its model file. It was written in another
place than it is opened in, as a project that has moved.
"""

import shutil
import tarfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy import stats

import glmfmri as gf
from glmfmri.cli import main

ARCHIVE = Path(__file__).parent / "data" / "written-by-0.2.0.tar.xz"
SUBJECTS = (1, 2, 3)
COMMANDS = (
    *("fit-1", "betas-1", "decode-1", "rsa-1", "encode", "connectivity"),
    *("group", "regions", "decode-group", "rsa-group", "threshold"),
)


@pytest.fixture(scope="module", autouse=True)
def released(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, tarfile.open(ARCHIVE) as archive:
        patch.chdir(tmp_path_factory.mktemp("released"))
        archive.extractall(filter="data")
        yield


def command(*words):
    assert main([*map(str, words), "--no-report"]) == 0


def voxels(folder, ending):
    (path,) = Path(folder).glob(f"*{ending}.nii.gz")
    return nib.load(path).get_fdata()


def test_contrasts_and_decoders_load():
    for folder, contrast in {
        "out/sub-01/func": gf.load_contrast("out", "faces", subject="01"),
        "out/group/flips": gf.load_contrast("out/group/flips", "faces"),
        "single/fit-1": gf.load_contrast("single/fit-1", "faces"),
    }.items():
        stored = voxels(folder, "contrast-faces_stat-z_statmap")
        np.testing.assert_allclose(contrast.image("z").get_fdata(), stored, atol=1e-4)
    predicted = gf.load_decoder("single/decode-1").predict("single/betas-1/betas.nii.gz")
    assert len(predicted) == 32 and set(predicted) == {"face", "house", "tool", "word"}


@pytest.mark.parametrize("folder", ["out", *(f"single/{name}" for name in COMMANDS)])
def test_reports_are_drawn_whole(folder):
    pages = [page.read_text() for page in gf.write_report(folder, ["01"] * (folder == "out"))]
    assert pages
    assert not any("The report lacks" in page or "could not be drawn" in page for page in pages)


@pytest.mark.parametrize("folder", ["out/sub-01", "out/group/flips", "single/connectivity"])
def test_maps_are_thresholded_again(folder, tmp_path):
    command("threshold", folder, "--threshold", "bonferroni", "-o", tmp_path)
    assert len(list(tmp_path.rglob("*bonferroni_thresholded.nii.gz"))) >= len(
        list(Path(folder).rglob("*stat-z_statmap.nii.gz"))
    )


def test_single_commands_go_to_the_group_level(tmp_path):
    effect = "contrast-faces_stat-effect_statmap"
    command("group", *(f"single/fit-{k}/{effect}.nii.gz" for k in SUBJECTS), "-o", tmp_path / "fit")
    expected = stats.ttest_1samp([voxels(f"single/fit-{k}", effect) for k in SUBJECTS], 0).statistic
    np.testing.assert_allclose(voxels(tmp_path / "fit", "stat-t_statmap"), expected, 1e-3)

    for name, of_subject, of_group in (
        ("decode", "stat-aboveChance_statmap", "stat-aboveChance_statmap"),
        ("rsa", "stat-distance_statmap", "label-distance_stat-mean_statmap"),
    ):
        folders = [f"single/{name}-{k}" for k in SUBJECTS]
        command(f"{name}-group", *folders, "-o", tmp_path / name)
        expected = np.mean([voxels(folder, of_subject) for folder in folders], axis=0)
        np.testing.assert_allclose(voxels(tmp_path / name, of_group), expected, atol=1e-5)


def test_the_study_goes_to_the_group_level_and_gets_its_maps_back(tmp_path):
    out = shutil.copytree("out", tmp_path / "out", ignore=shutil.ignore_patterns("group"))
    gf.run_study("bids", out, "model.toml", level="group", report=False)
    stored = sorted(Path("out/group").rglob("*_stat-[tz]_statmap.nii.gz"))
    assert len(stored) >= 16
    for path in stored:
        again, was = (nib.load(file).get_fdata() for file in (tmp_path / path, path))
        if "searchlightAccuracy" in path.name:  # a score that all subjects share now has a test
            scores = Path("out").glob("sub-*/func/*searchlight_stat-aboveChance*.nii.gz")
            is_same = np.ptp([nib.load(file).get_fdata() for file in scores], axis=0) == 0
            assert is_same.any() and np.isnan(was[is_same]).all() and (again[is_same] > 0).all()
            again[is_same] = np.nan
        np.testing.assert_allclose(again, was, 1e-3, 1e-4, err_msg=path.name)
    for analysis in ("decoding", "rsa", "between-subjects"):
        assert list((out / "group" / analysis).glob("*.tsv"))


def test_a_thresholded_map_loads():
    stored = voxels("single/threshold", "_thresholded")
    loaded = gf.load("single/threshold").image().get_fdata()
    np.testing.assert_array_equal(np.nan_to_num(loaded), np.nan_to_num(stored))


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "threshold"])
def test_each_folder_loads_with_every_output(name):
    result = gf.load(f"single/{name}")
    outputs = {output.name: result.output(output.name) for output in result.list_outputs()}
    assert result.record.version == "0.2.0" and len(outputs) > 1


@pytest.mark.parametrize("folder", ["single/group", "single/connectivity", "out/group/flips"])
def test_saved_contrasts_load_by_name(folder):
    result = gf.load(folder, "connectivity" if "connectivity" in folder else "group")
    assert result.contrasts
    for name in result.contrasts:
        expected = gf.load_contrast(folder, name).image("z").get_fdata()
        np.testing.assert_array_equal(result.contrast(name).image("z").get_fdata(), expected)


def test_an_encoding_model_loads_as_the_object_that_made_it():
    result = gf.load("out", "encode", subject="01")
    assert isinstance(result, gf.EncodingResult) and len(result.weights) == len(result.regressors)
    stored = voxels("out/sub-01/func", "encoding_stat-rSquare_statmap")
    np.testing.assert_array_equal(result.image().get_fdata(), stored)
    assert result.offers()["encoding correlation"].sided == "positive"
