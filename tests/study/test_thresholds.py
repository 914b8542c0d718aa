"""Families, conjunctions and permutations, through commands and model files."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.gifti import GiftiDataArray
from scipy import spatial, stats

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.errors import GlmfmriError

CONTRASTS = {"face": "face", "faces": "face - house"}


def call(*arguments):
    return main([*map(str, arguments), "--no-report"])


def test_a_subject_is_permuted_in_a_mask_with_a_conjunction(study, tmp_path):
    files = study.add("01")
    inside = np.zeros(nib.load(files.mask).shape, np.uint8)
    inside[:2] = 1
    nib.save(nib.Nifti1Image(inside, nib.load(files.mask).affine), tmp_path / "region.nii")
    threshold = {"permutations": 99, "fwe": "cluster", "mask": tmp_path / "region.nii"}
    threshold |= {"conjunctions": {"both": ["face", "faces"]}, "across_contrasts": True}
    study.run({"contrasts": CONTRASTS, "threshold": threshold}, report=True)
    (z,) = study.maps("*contrast-both_desc-fweCluster_thresholded.nii.gz").values()
    assert (z[0] > 0).mean() > 0.9
    assert not z[1].any()
    assert np.isnan(z[2:]).all()
    page = (study.out / "sub-01.html").read_text(encoding="utf-8")
    for words in "Conjunction: both", "over 3 maps together", "Langsrud", "Family-wise p</th>":
        assert words in page


def test_slips_are_found_before_any_work(study, tmp_path, capsys):
    files = study.add("01")
    with pytest.raises(GlmfmriError, match="needs 'hose'"):
        study.run({"threshold": {"conjunctions": {"both": "face & hose"}}})
    start = "fit", files.bold, "--events", files.events, "--tr", 2, "-o", tmp_path / "fit"
    for flags, words in {
        ("--conjunctions", "both=face & hose"): "'house'",
        ("--conjunctions", "face & house"): "give a name",
        ("--permutations", 99, "--noise", "ols"): "OLS",
    }.items():
        assert call(*start, *flags) != 0
        assert words in capsys.readouterr().err
    assert not list(tmp_path.rglob("*statmap*"))


def test_a_subjects_hemispheres_share_the_error_rate_and_a_table(study, tmp_path):
    files = study.add("01")
    data = nib.load(files.bold).get_fdata(dtype=np.float32).reshape(-1, 70)
    flat = np.argwhere(np.ones((5, 6)))
    points = GiftiDataArray(np.float32(np.pad(flat, [(0, 0), (0, 1)])), "pointset")
    faces = GiftiDataArray(np.int32(spatial.Delaunay(flat).simplices), "triangle")
    meshes = [tmp_path / f"{side}.surf.gii" for side in ("rh", "lh")]
    for hemi, rows, mesh in zip("LR", (data[::2], data[1::2]), meshes, strict=True):
        image = nib.GiftiImage(darrays=[GiftiDataArray(volume.copy()) for volume in rows[:30].T])
        name = f"sub-01_task-t_run-1_hemi-{hemi}_space-fsaverage5_bold.func.gii"
        nib.save(image, files.bold.with_name(name))
        nib.save(nib.GiftiImage(darrays=[points, faces]), mesh)
    model = {"contrasts": {"face": "face"}, "input": {"space": "fsaverage5"}}
    study.run(model | {"threshold": {"threshold": "bonferroni"}})
    cutoffs = [pd.read_json(p, typ="series")["CutoffZ"] for p in study.out.rglob("*olded.json")]
    assert cutoffs == pytest.approx([stats.norm.isf(0.025 / 60)] * 2)

    assert call("threshold", study.out, "--mesh", *meshes, "-o", tmp_path / "again") == 0
    start = tmp_path / "again/sub-01_task-t_space-fsaverage5_contrast-face_desc-fdr"
    clusters, peaks = (pd.read_table(f"{start}_{kind}.tsv") for kind in ("clusters", "peaks"))
    p = np.array([2 * stats.norm.sf(abs(gf.load_contrast(study.out, hemi=h).z)) for h in "LR"])
    passing = (stats.false_discovery_control(p.ravel()) <= 0.05).reshape(2, -1).sum(axis=1)
    assert clusters.groupby("hemisphere")["size"].sum().tolist() == passing.tolist()
    assert clusters["peak_z"].abs().is_monotonic_decreasing
    assert peaks.query("peak == 1")["z"].tolist() == clusters["peak_z"].tolist()


def test_z_maps_of_other_programs_are_thresholded_in_a_mask_and_joined(rng, tmp_path):
    z = rng.normal(size=(2, 8, 8, 8))
    z[0, :4, :4] += 7
    z[1, :4, 2:6] += 7
    paths = [tmp_path / f"zstat{k}.nii.gz" for k in (1, 2)]
    for path, values in zip([*paths, tmp_path / "mask.nii"], [*z, np.ones((2, 8, 8))], strict=True):
        nib.save(nib.Nifti1Image(values, np.eye(4)), path)
    flags = "--mask", tmp_path / "mask.nii", "--threshold", "bonferroni", "-o", tmp_path / "out"
    joined = "--conjunctions", "both=zstat1 & zstat2"
    assert main([*map(str, ["threshold", *paths, *flags, *joined])]) == 0
    both = pd.read_table(tmp_path / "out/contrast-both_desc-bonferroni_clusters.tsv")
    assert both["size"].tolist() == [2 * 2 * 8]
    assert "Nichols" in next((tmp_path / "out").glob("*.html")).read_text(encoding="utf-8")
