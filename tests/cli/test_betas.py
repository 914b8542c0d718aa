import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.datasets.response import event_responses
from glmfmri.io.memory import IDLE_BYTES


@pytest.fixture
def arguments(tmp_path, rng):
    for name in ("one", "two"):
        volumes = (100 + rng.normal(size=(3, 4, 2, 60))).astype("f4")
        nib.save(nib.Nifti1Image(volumes, np.eye(4)), tmp_path / f"{name}.nii")
    nib.save(nib.Nifti1Image(np.ones((3, 4, 2), "u1"), np.eye(4)), tmp_path / "brain.nii")
    events = {"onset": 9.0 * np.arange(9), "duration": 1, "trial_type": ["a", "b", "cue"] * 3}
    pd.DataFrame(events).to_csv(tmp_path / "events.tsv", sep="\t", index=False)
    line = "@one.nii @two.nii --events @events.tsv --mask @brain.nii --tr 2 -o @out --no-report"
    return ["betas", *(word.replace("@", f"{tmp_path}/") for word in line.split())]


def runs_in(folder):
    return [gf.Run(folder / f"{name}.nii", folder / "events.tsv", tr=2) for name in ("one", "two")]


def test_files_hold_what_python_gives(arguments, tmp_path, capsys):
    assert main([*arguments, "--trials", "a", "b", "--onset-shift", "1", "--hrf", "glover"]) == 0
    assert "12 patterns of 24 voxels by ridge" in capsys.readouterr().out
    expected = gf.fit_trials(
        runs_in(tmp_path), tmp_path / "brain.nii", trials=["a", "b"], onset_shift=1, hrf="glover"
    )
    out = tmp_path / "out"
    np.testing.assert_array_equal(expected.space.to_columns(out / "betas.nii.gz"), expected.data)
    table = pd.read_csv(out / "trials.tsv", sep="\t")
    pd.testing.assert_frame_equal(table, expected.table, check_dtype=False)
    assert (
        json.loads((out / "betas.json").read_text())["Units"] == "% of the mean per regressor unit"
    )
    provenance = json.loads((out / "glmfmri-betas.json").read_text())["provenance"]
    used = {"method": "ridge", "per": "trial", "trials": ["a", "b"], "denoise": "none", "lags": []}
    assert (provenance["trials"], provenance["response"]) == (used, None)
    assert provenance["runs"][0]["events"]["path"].endswith("events.tsv")


def test_wrong_timing_is_learnt_and_flagged(arguments, tmp_path, rng, capsys):
    onsets = 10 + 12.0 * np.arange(8) + rng.uniform(0, 5, 8)
    signal = event_responses(onsets - 5, np.ones(8), 2.0 * np.arange(60)).sum(axis=1)
    for name in ("one", "two"):
        volumes = (100 + 20 * signal + rng.normal(size=(3, 4, 2, 60))).astype("f4")
        nib.save(nib.Nifti1Image(volumes, np.eye(4)), tmp_path / f"{name}.nii")
    events = pd.DataFrame({"onset": onsets, "duration": 1, "trial_type": "a"})
    events.to_csv(tmp_path / "events.tsv", sep="\t", index=False)
    assert main(arguments[:-1]) == 0
    assert "earlier than the onsets predict" in capsys.readouterr().err
    latency = nib.load(tmp_path / "out" / "stat-latency_statmap.nii.gz").get_fdata()
    assert np.median(latency) == pytest.approx(-5, abs=0.5)
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    for text in ("earlier than the onsets predict", "all onsets are shifted", "curve peaked"):
        assert text in page


def test_a_job_too_large_for_memory_is_refused(arguments, monkeypatch, capsys):
    monkeypatch.setattr("glmfmri.io.memory.memory_limit", lambda: IDLE_BYTES + 1e7)
    assert main(arguments) != 0
    assert "The trial estimates would take" in capsys.readouterr().err


def test_contrast_maps_refuse_denoising_with_the_reason(arguments, tmp_path, capsys):
    assert main(["fit", *arguments[1:], "--denoise", "auto"]) != 0
    assert "for trial estimates only" in capsys.readouterr().err
    with pytest.raises(gf.GlmfmriError, match="for trial estimates only"):
        gf.fit_glm(runs_in(tmp_path), denoise="auto")


def test_a_second_method_leaves_nothing_stale(arguments, tmp_path):
    penalty = tmp_path / "out" / "stat-penalty_statmap.nii.gz"
    assert main(arguments) == 0
    assert penalty.exists()
    assert main([*arguments, "--per", "run"]) == 0
    assert not penalty.exists()
    assert nib.load(tmp_path / "out" / "betas.nii.gz").shape == (3, 4, 2, 6)


@pytest.mark.parametrize("flags", ["--noise ar1", "--modulators x", "--hrf fir", "--trials c"])
def test_refusals_write_nothing(arguments, tmp_path, capsys, flags):
    assert main([*arguments, *flags.split()]) != 0
    assert flags.split()[0][2:] in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("has_roles", [True, False])
def test_patterns_are_loaded_and_saved_again(arguments, tmp_path, has_roles):
    events = pd.read_csv(tmp_path / "events.tsv", sep="\t").assign(code="007", size=2.5)
    events.to_csv(tmp_path / "events.tsv", sep="\t", index=False)
    made = gf.fit_trials(runs_in(tmp_path), tmp_path / "brain.nii")
    manifest = made.save(tmp_path / "first", report=False) / "glmfmri-betas.json"
    fields = json.loads(manifest.read_text())
    manifest.write_text(json.dumps({k: v for k, v in fields.items() if has_roles or k != "roles"}))
    loaded = gf.load(gf.load(manifest).save(tmp_path / "second", report=False))
    for name in ("data", "penalty", "latency"):
        np.testing.assert_allclose(getattr(loaded, name), getattr(made, name), rtol=1e-6)
    pd.testing.assert_frame_equal(loaded.table, made.table, check_dtype=False)
    assert (loaded.notices, repr(loaded.checks)) == (made.notices, repr(made.checks))
    assert loaded._repr_html_() == made._repr_html_()
    for ours, theirs in zip(loaded.read_runs(), made.read_runs(), strict=True):
        np.testing.assert_allclose(ours.residuals(), theirs.residuals(), atol=1e-4)


def test_patterns_of_arrays_are_saved(arguments, tmp_path, rng):
    made = gf.fit_trials(gf.Run(rng.normal(100, 1, (60, 5)), tmp_path / "events.tsv", tr=2))
    np.testing.assert_array_equal(
        gf.load(made.save(tmp_path / "out", report=False)).data, made.data
    )
