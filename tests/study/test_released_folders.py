"""Folders that version 0.1.0 wrote: a study of three subjects, and those of single commands."""

import json
import tarfile
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy import stats

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.errors import InputError
from glmfmri.glm.units import PERCENT
from glmfmri.results.provenance import describe_input


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parent / "data" / "written-by-0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def study(level="participant", **options):
    return gf.run_study("bids", "out", "model.toml", level=level, report=False, **options)


def test_they_load_and_are_thresholded_and_decoded_again():
    stored = nib.load("one/contrast-faces_stat-z_statmap.nii.gz").get_fdata().ravel()
    np.testing.assert_allclose(np.sort(gf.load_contrast("one", "faces").z), np.sort(stored), 1e-4)
    assert gf.load_contrast("one", "any").kind == "F"
    assert main(["threshold", "out", "--threshold", "bonferroni", "--no-report", "-o", "new"]) == 0
    assert len(list(Path("new").rglob("*bonferroni_thresholded.nii.gz"))) == 5
    assert gf.decode("trials/betas.nii.gz", table="trials/trials.tsv").accuracy > 0.9


def test_they_are_fitted_again_for_a_new_contrast_if_their_series_are_there():
    with pytest.raises(InputError, match="has changed or gone"):
        gf.load("out", "fit", subject="01").contrast("house - face")
    path = next(Path("out").glob("sub-01/func/glmfmri-*_fit.json"))
    manifest = json.loads(path.read_text())
    for run in manifest["provenance"]["runs"]:  # as if the study had been run in this folder
        series = next(Path("bids").rglob(Path(run["bold"]["path"]).name))
        run["bold"] = describe_input(series).model_dump(mode="json")
    path.write_text(json.dumps(manifest))
    new = gf.load(path).contrast("house - face")
    study(participants="01")
    np.testing.assert_allclose(new.z, -gf.load_contrast("out", "faces", subject="01").z, atol=1e-3)


@pytest.mark.parametrize("folder", ["one", "trials", "strict", "pooled", "out"])
def test_their_reports_are_drawn_whole(folder):
    pages = gf.write_report(folder, ["01"] if folder == "out" else [])
    assert not any("The report lacks" in page.read_text() for page in pages)
    assert not any("could not be drawn" in page.read_text() for page in pages)
    assert not any("signal change" in page.read_text().lower() for page in pages)


def test_their_maps_pool_with_new_ones_under_the_new_name_of_the_unit():
    old = sorted(Path("out").glob("sub-*/func/*contrast-faces_stat-effect_statmap.nii.gz"))
    sidecar = Path(str(old[0]).replace(".nii.gz", ".json"))
    assert "percent signal change" in sidecar.read_text()
    new = replace(gf.load_contrast(old[0]), unit=PERCENT)
    assert gf.fit_group([new, *old[1:]]).unit == PERCENT


def test_their_subjects_go_to_the_group_level_whose_old_results_can_come_back():
    before = Path("out/group/glmfmri-group.json").read_bytes()
    assert gf.report_figures("out")
    study("group")
    effects = [gf.load_contrast("out", "faces", subject=f"0{k}").effect for k in (1, 2, 3)]
    found = gf.load_contrast("out/group", "faces")
    np.testing.assert_allclose(found.stat, stats.ttest_1samp(effects, 0).statistic, 1e-3)
    assert main(["restore", "out"]) == 0
    assert Path("out/group/glmfmri-group.json").read_bytes() == before


def test_they_are_not_pooled_with_new_results_or_after_their_events_changed():
    events = next(Path("bids").glob("sub-03/func/*run-2_events.tsv"))
    events.write_text(events.read_text().replace("8.0", "8.25", 1))
    with pytest.raises(InputError, match="'sub-03': their events changed"):
        study("group")
    study(participants="03")
    assert not Path("out/group/glmfmri-group.json").exists()
    with pytest.raises(InputError, match=r"different versions.*'sub-01', 'sub-02'\."):
        study("group")
