"""`glmfmri group` and the group level of a study."""

import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.datasets import simulate_study
from glmfmri.datasets.bids import write_bids
from glmfmri.errors import InputError
from glmfmri.group.options import GroupOptions

MODEL = {"contrasts": {"faces": "face - house"}, "model": {"noise": "ols"}}
MAPS = "sub-*/func/*contrast-faces_stat-effect_statmap.nii.gz"


def run_group(bids, out, options=None, participant_labels=None):
    tables = {"group": options.given()} if options else None
    return gf.run_study(
        bids, out, tables, level="group", participants=participant_labels, report=False
    )


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    study = simulate_study(subjects=8, runs=1, volumes=60, voxel_size=12, effect=4, subject_sd=0.1)
    write_bids(study, root / "bids")
    assert not gf.run_study(root / "bids", root / "out", MODEL, report=False).failed
    return root


@pytest.fixture
def out(fitted, tmp_path):
    return shutil.copytree(fitted / "out", tmp_path / "out")


def volume(folder, pattern):
    (path,) = folder.glob(pattern)
    return nib.load(path).get_fdata()


def difference(fitted):
    effects = np.array([nib.load(p).get_fdata() for p in sorted((fitted / "out").glob(MAPS))])
    inside = np.isfinite(effects).all(axis=0)
    patient = pd.read_csv(fitted / "bids/participants.tsv", sep="\t")["group"] == "patient"
    y = effects[:, inside]
    return inside, y[patient].mean(axis=0) - y[~patient].mean(axis=0)


def test_the_command_from_first_level_maps_to_permutations(fitted, tmp_path, capsys):
    maps = [str(path) for path in sorted((fitted / "out").glob(MAPS), reverse=True)]
    model = ["--table", str(fitted / "bids/participants.tsv"), "--formula", "group"]
    assert (
        main(["group", *maps, *model, "--permutations", "100", "--no-report", "-o", str(tmp_path)])
        == 0
    )
    printed = capsys.readouterr()
    assert "8 maps of 8 subjects" in printed.out
    assert "patient - control" in printed.out
    assert "unweighted least-squares" not in printed.err
    inside, expected = difference(fitted)
    saved = gf.load_contrast(tmp_path, "patient - control")
    assert_allclose(saved.image("effect").get_fdata()[inside], expected, atol=1e-4)
    in_python = gf.fit_group(maps, model[1], "group").contrast("patient - control")
    assert_allclose(saved.image("z").get_fdata(), in_python.image("z").get_fdata(), atol=1e-4)
    small = gf.threshold(saved, mask=saved.space.to_image(np.ones(len(saved.z))))
    assert "noise_learnt_elsewhere" in [notice.code for notice in small.notices]
    assert_allclose(volume(tmp_path, "stat-coverage_statmap.nii.gz")[inside], 8)
    assert np.nanmin(volume(tmp_path, "contrast-mean_desc-fweVoxel_pvalues.nii.gz")) <= 0.05
    inputs, design = (pd.read_csv(tmp_path / f"{n}.tsv", sep="\t") for n in ("inputs", "design"))
    assert list(inputs["map"]) == maps
    assert list(design) == ["participant_id", "mean", "control", "patient"]


def test_mixed_effects_from_a_table_of_paths(fitted, tmp_path):
    table = pd.DataFrame({"map": sorted((fitted / "out").glob(MAPS))})
    table.to_csv(tmp_path / "maps.tsv", index=False)
    arguments = ["--table", str(tmp_path / "maps.tsv"), "--method", "mixed", "--no-report"]
    assert main(["group", *arguments, "-o", str(tmp_path)]) == 0
    assert np.nanmax(volume(tmp_path, "*betweenVariance_statmap.nii.gz")) > 0
    sidecar = json.loads((tmp_path / "contrast-mean_stat-z_statmap.json").read_text())
    assert (sidecar["Method"], len(sidecar["Subjects"])) == ("mixed", 8)


def test_a_bad_contrast_writes_nothing(fitted, tmp_path, capsys):
    maps = map(str, (fitted / "out").glob(MAPS))
    assert main(["group", *maps, "--contrast", "maen", "-o", str(tmp_path / "new")]) == 1
    assert "Did you mean 'mean'?" in capsys.readouterr().err
    assert not (tmp_path / "new").exists()


def test_a_study_has_a_model_for_each_contrast(fitted, out):
    run_group(fitted / "bids", out, GroupOptions(formula="group"))
    inside, expected = difference(fitted)
    found = volume(out, "group/task-*_contrast-facesPatientMinusControl_stat-effect_statmap.nii.gz")
    assert_allclose(found[inside], expected, atol=1e-4)
    assert main(["run", str(fitted / "bids"), str(out), "group", "--no-report"]) == 0
    assert not list(out.glob("group/*Patient*"))
    assert gf.load_contrast(out / "group", "faces").common_dof == 7


def test_a_study_names_those_it_leaves_out(fitted, out, tmp_path):
    shutil.rmtree(out / "sub-01")
    next(out.glob("sub-02/func/*stat-z_statmap.nii.gz")).unlink()
    table = pd.read_csv(fitted / "bids/participants.tsv", sep="\t")
    table.drop(2).to_csv(tmp_path / "some.csv", index=False)
    result = run_group(
        fitted / "bids", out, GroupOptions(formula="age", table=tmp_path / "some.csv")
    )
    (model,) = result.models.values()
    assert model.subjects == tuple(f"sub-0{k}" for k in range(4, 9))
    reasons = "no results: 'sub-01'", "lost a file: 'sub-02", "no row for them: 'sub-03'"
    assert all(reason in " ".join(result.notices) for reason in reasons)
    with pytest.raises(InputError, match="'sub-01' has no finished maps"):
        run_group(fitted / "bids", out, participant_labels=["01", "04", "05"])


def test_a_study_refuses_subjects_of_another_model(fitted, out):
    smoothed = MODEL | {"model": {"noise": "ols", "smooth": 12}}
    gf.run_study(fitted / "bids", out, smoothed, participants="03", report=False)
    with pytest.raises(
        InputError, match=r"'sub-03' were fitted under another model: model\.smooth"
    ):
        run_group(fitted / "bids", out)
    assert run_group(fitted / "bids", out, participant_labels=["01", "sub-02", "04"]).models


def test_a_studys_searchlights_are_tested_against_chance(tmp_path):
    study = simulate_study(subjects=3, runs=2, volumes=60, voxel_size=12, design="event")
    write_bids(study, tmp_path / "bids")
    gf.run_study(
        tmp_path / "bids", tmp_path / "out", MODEL | {"decoding": {"searchlight": 12}}, report=False
    )
    run_group(tmp_path / "bids", tmp_path / "out")
    maps = [nib.load(p).get_fdata() for p in tmp_path.glob("out/sub-*/func/*aboveChance*.nii.gz")]
    found = volume(tmp_path, "out/group/*searchlightAccuracy_stat-effect_statmap.nii.gz")
    tested = np.isfinite(found) & np.isfinite(maps).all(axis=0)
    assert (np.array(maps)[:, tested] == 0).any()
    assert_allclose(found[tested], np.mean(maps, axis=0)[tested], atol=1e-6)
    sides = {
        "searchlightAccuracy" in path.name: json.loads(path.read_text())["Sided"]
        for path in tmp_path.glob("out/group/*desc-fdr_thresholded.json")
    }
    assert sides == {True: "positive", False: "two"}
