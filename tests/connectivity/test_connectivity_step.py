"""Connectivity from the command and in a study."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.datasets import simulate_study
from glmfmri.io import delimited
from glmfmri.results.provenance import InputFile
from glmfmri.results.saved import read_manifest
from glmfmri.runs import plan, ppi

SUBJECTS = ("01", "02", "03", "04")
AFFINE = np.diag([3.0, 3, 3, 1])
# Along x lie the shared region, the pattern's, the face's, the house's, and then nothing.
SPHERES = {"seed": [0, 3, 3, 2.9], "fusiform": [6, 3, 3, 2.9], "far": [18, 3, 3, 2.9]}
MODEL = {
    "model": {"smooth": 2},
    "contrasts": {"faces": "face - house"},
    "regions": {"spheres": SPHERES},
    "connectivity": {"method": "both", "seeds": "seed"},
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("connectivity") / "bids"
    study = simulate_study(columns=72, coupling=2, artefacts=False, trial_sd=0, volumes=200)
    for number, label in enumerate(SUBJECTS, 1):
        run, stem = study.run(number), f"sub-{label}/func/sub-{label}_task-t"
        start = root / "derivatives" / "fmriprep" / f"{stem}_space-MNI_desc"
        for folder in (start.parent, (root / stem).parent):
            folder.mkdir(parents=True)
        run.events.to_csv(root / f"{stem}_events.tsv", sep="\t", index=False)
        nib.save(
            nib.Nifti1Image(run.data.T.reshape(8, 3, 3, -1), AFFINE), f"{start}-preproc_bold.nii"
        )
        nib.save(nib.Nifti1Image(np.ones((8, 3, 3), "u1"), AFFINE), f"{start}-brain_mask.nii")
    (root / "derivatives/fmriprep/task-t_bold.json").write_text('{"RepetitionTime": 2}')
    return root


def files_of(dataset):
    return [next(dataset.rglob(f"sub-01*_{end}")) for end in ("bold.nii", "events.tsv", "mask.nii")]


def command(dataset, out, *flags):
    bold, events, mask = files_of(dataset)
    start = ["connectivity", bold, "--events", events, "--mask", mask, "--tr", 2, "--no-report"]
    return main([*map(str, [*start, "-o", out, *flags])])


def test_a_study_tests_maps_and_pairs(dataset, tmp_path, monkeypatch):
    model = MODEL | {"confounds": {"motion": 0}}
    assert not gf.run_study(dataset, tmp_path, model, report=False).failed
    monkeypatch.setattr(delimited, "MAX_LINES", 3)  # the limit on users' tables is none on ours
    gf.run_study(dataset, tmp_path, model, level="group", report=False)
    effect = nib.load(next(tmp_path.glob("group/*facesPpiSeed*effect*.gz"))).get_fdata()
    assert effect[2].mean() > 0.7 and effect[3].mean() < -0.7 and np.isnan(effect[0, 1, 1])
    values, tests = (
        pd.read_csv(next(tmp_path.glob(f"group/*connectivity{end}_pairs.tsv")), sep="\t")
        for end in ("", "Tests")
    )
    assert len(tests) == 2 + 3
    for row in tests.itertuples():
        own = values.query(
            "method == @row.method and region == @row.region and other == @row.other"
        )
        assert row.p == pytest.approx(stats.ttest_1samp(own["effect"], 0).pvalue, rel=1e-3)
    best = tests.query("method == 'ppi'").nsmallest(1, "p").iloc[0]
    assert best["other"] == "fusiform" and best["p_fwe"] == pytest.approx(2 * best["p"])
    maps = sorted(tmp_path.glob("sub-*/func/*facesPpiSeed*effect*.gz"))
    table = gf.region_table(maps, {"fusiform": SPHERES["fusiform"]})
    assert np.allclose(
        table["effect"], values.query("method == 'ppi' and other == 'fusiform'").effect
    )


def test_seeds_share_a_reading_and_equal_single_fits(dataset, tmp_path, monkeypatch):
    readings, read = [], plan.read_columns
    monkeypatch.setattr(plan, "read_columns", lambda *given: readings.append(1) or read(*given))
    flags = ["--sphere=a=0,3,3,4", "--sphere=b=3,3,3,4", "--contrast", "faces=face - house"]
    assert command(dataset, tmp_path / "shared", *flags) == 0 and len(readings) == 1
    monkeypatch.setattr(ppi, "_BYTES_FOR_FITS", 1)
    assert command(dataset, tmp_path / "apart", *flags) == 0 and len(readings) == 3
    bold, events, mask = files_of(dataset)
    fit = gf.fit_glm(gf.Run(bold, events, tr=2), mask, ppi=(3, 3, 3, 4))
    z = fit.contrast("face:ppi - house:ppi").z
    for folder in ("shared", "apart"):
        saved = gf.load_contrast(next((tmp_path / folder).glob("*facesPpiB_stat-z*.gz")))
        assert np.allclose(saved.z, z[np.isfinite(z)], atol=1e-4)
    monkeypatch.setattr(plan, "read_columns", None)  # saving a PPI fits nothing again
    ours = gf.load(fit.save(tmp_path / "ours", "faces=face - house", report=False))
    theirs = gf.load(tmp_path / "shared")
    assert ours.record.excess == pytest.approx(theirs.record.excess[1:])
    np.testing.assert_allclose(theirs.contrast("faces", seed="b").z, z, atol=1e-4)
    np.testing.assert_allclose(ours.contrast("face - house").z, z, atol=1e-4)
    with pytest.raises(gf.GlmfmriError, match=r"faces_ppi_a.*faces_ppi_b"):
        theirs.contrast("faces")
    assert ours.output("designs") == theirs.output("designs")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "Give a seed"),
        ("--sphere=a=0,3,3,4 --sphere=b=90,3,3,4", "The seed 'b' is empty"),
        ("--sphere=amygdala=0,3,3,4 --seeds amygdla", "amygdala"),
        ("--sphere=a=0,3,3,4 --contrast constant", "no condition"),
        ("--sphere=a=0,3,3,4 --estimates lss", "no use for estimates"),
        ("--sphere=a=0,3,3,4 --method beta-series --trials face --contrast house", "no trials"),
    ],
)
def test_slips_show_before_a_voxel_is_read(dataset, tmp_path, monkeypatch, capsys, flags, words):
    monkeypatch.setattr(plan, "read_columns", None)
    assert command(dataset, tmp_path, *flags.split()) and words in capsys.readouterr().err


def test_saved_series_record_the_events_as_they_were_fitted(dataset, tmp_path):
    bold, events, mask = files_of(dataset)
    copy = shutil.copy(events, tmp_path / "events.tsv")
    patterns = gf.fit_trials(gf.Run(bold, copy, tr=2), mask, method="lsa")
    series = gf.beta_series(patterns, (3, 3, 3, 4))
    copy.write_text("onset\tduration\ttrial_type\n0\t1\tother\n")
    folder = series.save(tmp_path / "out", "face", report=False)
    (run,) = read_manifest(folder / "glmfmri-connectivity.json").provenance["runs"]
    assert InputFile(**run["events"]).has_changed


def test_a_study_needs_regions(dataset, tmp_path):
    with pytest.raises(gf.GlmfmriError, match=r"seeds from \[regions\]"):
        gf.run_study(dataset, tmp_path, {"connectivity": {}, "confounds": {"motion": 0}})
