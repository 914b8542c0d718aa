"""Named group analyses of a study, conjunctions and families of tests."""

import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from statsmodels.stats.anova import AnovaRM

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.datasets import simulate_study
from glmfmri.datasets.bids import write_bids
from glmfmri.engine.reports import of_group
from glmfmri.errors import GlmfmriError

CELLS = ["sad_low", "sad_high", "glad_low", "glad_high"]
WITHIN = {"face": ["sad", "glad"], "load": ["low", "high"]}
ANOVA = {"within": WITHIN, "within_test": "univariate"}
FIRST_LEVEL = {
    "model": {"noise": "ols"},
    "confounds": {"motion": 0},
    "contrasts": {"low": "sad_low", "high": "sad_high", "sad": ["sad_low", "sad_high"]},
}
FIRST_LEVEL["contrasts"]["sum"] = "sad_low + sad_high"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    root = tmp_path_factory.mktemp("groups")
    study = simulate_study(
        subjects=8, runs=1, volumes=70, voxel_size=12, design="event", conditions=CELLS, effect=8
    )
    write_bids(study, root / "bids")
    model = FIRST_LEVEL | {"groups": {"anova": ANOVA}}
    assert not gf.run_study(root / "bids", root / "out", model, report=False).failed
    return root


@pytest.fixture
def out(fitted, tmp_path):
    return shutil.copytree(fitted / "out", tmp_path / "out")


@pytest.fixture
def run(fitted, out):
    def run(**groups):
        model = FIRST_LEVEL | {"groups": groups}
        return gf.run_study(fitted / "bids", out, model, level="group", report=False)

    return run


def volume(folder, pattern):
    (path,) = folder.glob(pattern)
    return nib.load(path).get_fdata()


def effects(out, label):
    paths = sorted(out.glob(f"sub-*/func/*contrast-{label}_stat-effect_statmap.nii.gz"))
    return np.array([nib.load(path).get_fdata() for path in paths])


def methods(out):
    return " ".join(of_group(out).page()[0].methods.values())


def test_each_analysis_has_its_own_subjects_mask_and_cache(fitted, out, run, tmp_path):
    y, table = effects(out, "low"), pd.read_csv(fitted / "bids/participants.tsv", sep="\t")
    inside = np.isfinite(y).all(axis=0) & (np.arange(y.shape[1]) < 6)[:, None, None]
    affine = nib.load(next(out.glob("sub-01/func/*_mask.nii.gz"))).affine
    nib.save(nib.Nifti1Image(inside.astype("u1"), affine), tmp_path / "left.nii")
    h1 = {"maps": "low", "subjects": "group == 'patient'", "mask": tmp_path / "left.nii"}
    h2 = {"maps": ["high"], "formula": "group", "contrasts": {"ill": "patient", "all": "mean"}}
    _, by_group = run(h1=h1, h2=h2).models.values()
    assert [found.subjects for found in by_group.contrasts.values()] == [4, 8]
    assert not list(out.glob("group/*.nii.gz"))
    t = volume(out, "group/h1/*contrast-low_stat-t_statmap.nii.gz")
    assert_array_equal(np.isfinite(t), inside)
    patients = y[table["group"] == "patient"][:, inside]
    assert_allclose(t[inside], stats.ttest_1samp(patients, 0).statistic, atol=1e-4)
    text = methods(out)
    assert "each test was 4 for high: ill; 8 for high: all" in text
    assert "group == 'patient'" in text and "8 runs of 70 volumes" in text
    (sidecar,) = out.glob("group/h2/*highIll_stat-z_statmap.json")
    assert len(json.loads(sidecar.read_text())["Subjects"]) == 4

    def times():
        return [(out / f"group/{h}/glmfmri-group.json").stat().st_mtime_ns for h in ("h1", "h2")]

    before = times()
    run(h1=h1, h2=h2 | {"sided": "positive"})
    assert [a == b for a, b in zip(before, times(), strict=True)] == [True, False]


@pytest.mark.long
def test_the_record_of_the_first_level_does_not_go_stale(fitted, out, run):
    def recorded():
        return gf.load(out / "group/anova", "group").record

    run(anova=ANOVA)
    before = recorded()
    model = FIRST_LEVEL | {"groups": {"anova": ANOVA}, "regions": {"spheres": {"x": [0, 0, 0, 30]}}}
    model["contrasts"] = FIRST_LEVEL["contrasts"] | {"mood": "sad_low - glad_low"}
    assert not gf.run_study(fitted / "bids", out, model, report=False).failed
    gf.run_study(fitted / "bids", out, model, level="group", report=False)
    assert recorded().created == before.created
    shutil.rmtree(out / "group")
    gf.run_study(fitted / "bids", out, model, level="group", report=False)
    assert "general linear model" in before.first_level_methods
    assert recorded().first_level_methods == before.first_level_methods


def test_flags_reach_every_named_analysis(fitted, out, tmp_path):
    (tmp_path / "m.toml").write_text('[groups.a]\nmaps = ["low"]\n[groups.b]\nmaps = ["high"]')
    command = ["run", str(fitted / "bids"), str(out), "group", "-m", str(tmp_path / "m.toml")]
    assert main([*command, "--threshold", "bonferroni", "--no-report"]) == 0
    assert [p.parent.name for p in sorted(out.glob("group/**/*bonferroni*.nii.gz"))] == ["a", "b"]


def test_factors_over_conditions_need_no_contrasts_of_their_own(out, run):
    contrasts = {"both": "face:load", "cells": "sad:low - sad:high; sad:low - glad:low"}
    run(anova=ANOVA | {"contrasts": contrasts})
    y = np.array([effects(out, label) for label in ("sadLow", "sadHigh", "gladLow", "gladHigh")])
    voxel = tuple(np.argwhere(np.isfinite(y).all(axis=(0, 1)))[0])
    rows = [(*cell.split("_"), subject) for cell in CELLS for subject in range(8)]
    table = pd.DataFrame(rows, columns=[*WITHIN, "subject"]).assign(y=y[:, :, *voxel].ravel())
    peer = AnovaRM(table, "y", "subject", list(WITHIN)).fit().anova_table["F Value"]
    found = volume(out, "group/anova/*contrast-both_stat-F_statmap.nii.gz")[voxel]
    assert found == pytest.approx(peer["face:load"], rel=1e-4)
    z = volume(out, "group/anova/*contrast-cells_stat-z_statmap.nii.gz")
    assert_allclose(
        gf.load_contrast(out / "group/anova", "cells").image().get_fdata(), z, atol=1e-4
    )
    assert "cells, by the univariate F, corrected for sphericity" in methods(out)


def test_first_level_f_contrasts_reach_the_group(out, run):
    run(every={}, anova=ANOVA)
    names = {path.name.split("contrast-")[1] for path in out.glob("group/every/*stat-z*.gz")}
    assert {name.partition("_")[0] for name in names} == {"low", "high", "sad", "sum"}
    y = np.stack([effects(out, "low"), effects(out, "high")], axis=-1)
    voxel = tuple(np.argwhere(np.isfinite(y).all(axis=(0, -1)))[0])
    mean, covariance = y[:, *voxel].mean(axis=0), np.cov(y[:, *voxel].T)
    hotelling = 8 * mean @ np.linalg.solve(covariance, mean) * 6 / (2 * 7)
    found = volume(out, "group/every/*contrast-sad_stat-F_statmap.nii.gz")[voxel]
    assert found == pytest.approx(hotelling, rel=1e-3)


@pytest.mark.parametrize("fwe", ["voxel", "cluster"])
def test_a_conjunction_survives_only_where_its_parts_do(out, run, fwe):
    asked = {"maps": ["low", "sum"], "conjunctions": {"both": ["low", "sum"]}}
    asked |= {"permutations": 300, "fwe": fwe, "cluster_threshold": 0.05, "alpha": 0.2}
    run(apart=asked, together=asked | {"across_contrasts": True})

    def p(folder, name):
        return volume(out, f"group/{folder}/*contrast-{name}_desc-fwe{fwe.title()}_pvalues.nii.gz")

    tested = np.isfinite(p("apart", "both"))
    for folder in ("apart", "together"):
        weaker = np.maximum(p(folder, "low"), p(folder, "sum"))[tested]
        assert (p(folder, "both")[tested] >= weaker).all()
    found = p("together", "both")[tested]
    assert (found <= asked["alpha"]).any()
    if fwe == "voxel":  # a conjunction's clusters are its own, and can be smaller
        assert_array_equal(found[found < 1], weaker[found < 1])
    assert (p("together", "low") >= p("apart", "low"))[tested].all()
    assert (p("together", "low") > p("apart", "low")).any()


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({"subjects": "aeg > 3"}, r"groups\.h1.*Did you mean 'age'"),
        ({"subjects": "age > 200"}, r"groups\.h1.*met by 0 of 8"),
        ({"formula": "group", "contrasts": "pateint"}, "Did you mean 'patient'"),
        ({"maps": ["lwo"]}, "Did you mean 'low'"),
        ({"within": {"face": ["sad", "mad"], "load": ["low", "high"]}}, "'mad_low'"),
        ({"within": WITHIN, "maps": "low"}, "cells, not maps"),
        ({"sidde": "two"}, r"groups\.h1.*'sided'"),
    ],
)
def test_slips_stop_a_study_before_any_work(fitted, tmp_path, table, complaint):
    with pytest.raises(GlmfmriError, match=complaint):
        gf.run_study(fitted / "bids", tmp_path / "new", FIRST_LEVEL | {"groups": {"h1": table}})
    assert not list(tmp_path.glob("new/sub-*"))


def test_one_bad_analysis_stops_them_all(out, run):
    with pytest.raises(GlmfmriError, match=r"groups\.b.*needs 'high'"):
        run(a={}, b={"maps": "low", "conjunctions": {"both": ["low", "high"]}})
    with pytest.raises(GlmfmriError, match="joins t and F"):
        run(a={}, b={"permutations": 19, "conjunctions": {"both": ["low", "sad"]}})
    for names in (["../a"], ["a", "A"]):
        with pytest.raises(GlmfmriError, match="names a folder"):
            run(**{name: {} for name in names})
    assert not (out / "group").exists()


def test_the_command_corrects_both_hemispheres_as_one_family(tmp_path, rng):
    y, paths = rng.normal(size=(2, 2, 8, 50)).astype("f4"), []
    y[..., :2] += 3
    for side, condition, subject in np.ndindex(2, 2, 8):
        name = f"sub-{subject}_hemi-{'LR'[side]}_contrast-{'ab'[condition]}_stat-effect.func.gii"
        paths.append(str(tmp_path / name))
        array = nib.gifti.GiftiDataArray(y[side, condition, subject])
        nib.save(nib.GiftiImage(darrays=[array]), paths[-1])
    tests = ["--within", "kind=a,b", "--contrast", "a", "b", "--conjunctions", "both=a & b"]
    options = [*tests, "--threshold", "bonferroni", "--no-report", "-o", str(tmp_path / "out")]
    assert main(["group", *paths, *options]) == 0
    sidecar = tmp_path / "out/hemi-R_contrast-a_desc-bonferroni_thresholded.json"
    assert json.loads(sidecar.read_text())["CutoffZ"] == pytest.approx(stats.norm.isf(0.025 / 100))
    t = stats.ttest_1samp(y[1, :, :, :2], 0, axis=1).statistic
    both = nib.load(tmp_path / "out/hemi-R_contrast-both_stat-t_statmap.func.gii").agg_data()
    assert_allclose(both[:2], t.min(axis=0), rtol=1e-5)
    assert_allclose(gf.load(tmp_path / "out").contrast("a", hemi="R").stat[:2], t[0], rtol=1e-5)


def test_flags_are_checked_together_with_the_model_file(fitted, out, tmp_path, capsys):
    (model := tmp_path / "m.toml").write_text('[group]\nmaps = ["low"]\npermutations = 20')
    command = ["run", str(fitted / "bids"), str(out), "group", "--no-report", "--seed", "3"]
    assert main([*command, "-m", str(model), "--fwe", "cluster"]) == 0
    assert list(out.glob("group/*fweCluster_thresholded.nii.gz"))
    assert main(command) == 1 and "seed would have no effect" in capsys.readouterr().err


SLIP = {"conjunctions": {"both": ["a", "bb"]}}


@pytest.mark.parametrize("tables", [{"groups": {"both": SLIP}}, {"group": SLIP, "trials": {}}])
def test_a_misspelt_conjunction_stops_the_participant_level(fitted, tmp_path, tables):
    model = {"contrasts": {"a": "sad_low", "b": "glad_low"}} | tables
    with pytest.raises(gf.GlmfmriError, match="'bb'"):
        gf.run_study(fitted / "bids", tmp_path / "new", model)
    assert not (tmp_path / "new").exists()
