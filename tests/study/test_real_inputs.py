"""Datasets and images as people have them, through the commands."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.cli import main

EFFECT = "*contrast-face_stat-effect_statmap.nii.gz"


def slab_effect(study):
    (effect,) = study.maps(EFFECT).values()
    return effect[0].mean()


def fit_command(study, files, *flags):
    arguments = ["fit", files.bold, "--events", files.events, "--tr", 2, "-o", study.out, *flags]
    return main([*map(str, arguments)])


def rewrite(files, change):
    image = nib.load(files.bold)
    nib.save(change(np.asarray(image.dataobj), image.affine), files.bold)
    files.mask.unlink()


def test_the_derivatives_beside_a_raw_folder_are_fitted(study):
    files = study.add("01")
    raw = study.root / "rawbids"
    raw.mkdir()
    (study.root / "sub-01").rename(raw / "sub-01")
    unprocessed = raw / "sub-01/func/sub-01_task-t_run-1_bold.nii.gz"
    noise = study.rng.normal(1000, 5, nib.load(files.bold).shape)
    nib.save(nib.Nifti1Image(noise, np.eye(4)), unprocessed)
    gf.run_study(raw, study.out, report=False)
    assert slab_effect(study) == pytest.approx(2, abs=0.3)


def test_denoised_images_are_used_only_on_request(study, capsys):
    files = study.add("01")
    files.bold.rename(str(files.bold).replace("preproc", "smoothAROMAnonaggr"))
    assert study.command()
    assert "--desc" in "".join(capsys.readouterr())
    assert not study.command("--desc", "smoothAROMAnonaggr")
    assert all("inputdesc-smoothAROMAnonaggr" in name for name in study.maps())
    assert slab_effect(study) == pytest.approx(2, abs=0.3)


def test_a_series_is_fitted_with_its_own_start_time(study):
    first, second = study.add("01", 1), study.add("01", 2)
    (study.derivatives / "task-t_bold.json").unlink()
    for files, acq, timing in (first, "", {"StartTime": 0.9}), (second, "_acq-mb", {}):
        for path in vars(files).values():
            moved = path.with_name(path.name.replace("_run-1", "").replace("_run-2", acq))
            path.rename(moved)
            if path == files.bold:
                sidecar = moved.with_name(moved.name.replace(".nii.gz", ".json"))
                sidecar.write_text(json.dumps({"RepetitionTime": 2} | timing))
    study.run()
    records = [json.loads(path.read_text()) for path in study.out.rglob("*fit.json")]
    (runs,) = [record["provenance"]["runs"] for record in records]
    assert sorted(run["start_time"] for run in runs) == [0, 0.9]


@pytest.mark.parametrize("through", ["fit", "run"])
def test_vertices_saved_as_a_volume_are_not_smoothed_along_their_numbers(study, through, capsys):
    files = study.add("01")
    rewrite(
        files,
        lambda data, affine: nib.Nifti1Image(
            np.tile(data, (3, 1, 1, 1)).reshape(180, 1, 1, -1), affine
        ),
    )
    flags = "--smooth", 6, "--no-report"
    assert fit_command(study, files, *flags) if through == "fit" else study.command(*flags[:2])
    assert "180 vertices" in "".join(capsys.readouterr())


@pytest.mark.parametrize("through", ["fit", "run"])
def test_mirrored_transforms_stop_the_commands(study, through, capsys):
    def mirrored(data, affine):
        image = nib.Nifti1Image(data, affine)
        image.set_qform(affine * [-1, 1, 1, 1], 1, update_affine=False)
        return image

    rewrite(files := study.add("01"), mirrored)
    assert fit_command(study, files) if through == "fit" else study.command()
    assert "left and right" in "".join(capsys.readouterr())


def test_a_fit_without_orientation_saves_and_reports_no_coordinates(study):
    rewrite(files := study.add("01"), lambda data, affine: nib.Nifti1Image(data, None))
    assert not fit_command(study, files, "--contrast", "face")
    (table,) = study.out.rglob("*clusters.tsv")
    clusters = pd.read_csv(table, sep="\t")
    assert clusters["i"][0] == 0 and "x_mm" not in clusters
    (image,) = study.out.rglob(EFFECT)
    assert nib.load(image).header["sform_code"] == nib.load(image).header["qform_code"] == 0
    (page,) = study.out.glob("*.html")
    assert "left and right are unknown" in page.read_text(encoding="utf-8")


@pytest.mark.parametrize("through", ["fit", "run"])
def test_one_event_and_heavy_censoring_are_warned_of(study, through, capsys):
    files = study.add("01", conditions=("face",) * 7 + ("house",))
    table = pd.read_csv(files.confounds, sep="\t")
    events = pd.read_csv(files.events, sep="\t")
    rare = events.loc[events["trial_type"] == "house", "onset"].item()
    far = np.argsort(-np.abs(2 * table.index - rare))[:25]
    table.loc[far, "framewise_displacement"] = 3
    table.to_csv(files.confounds, sep="\t", index=False, na_rep="n/a")
    if through == "fit":
        flags = "--confounds", files.confounds, "--censor-fd", 2, "--no-report"
        assert not fit_command(study, files, *flags)
    else:
        assert not study.command("--censor-fd", 2)
    said = " ".join("".join(capsys.readouterr()).split())
    assert "% of the volumes" in said and "single event" in said
