"""Five whole studies, each one model file and two commands, recover what was planted."""

import runpy
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.affines import apply_affine

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.datasets import event_responses
from glmfmri.engine.reports import of_group

pytestmark = pytest.mark.long

PIPELINES = Path(__file__).parents[2] / "pipelines"
PLANTED = runpy.run_path(str(PIPELINES / "planted_studies.py"))


def analyse(name, folder):
    bids, out = PLANTED["write_study"](name, folder / "bids", voxel_size=12), folder / "out"
    for level in ("participant", "group"):
        arguments = ["run", bids, out, level, "--model", PIPELINES / f"{name}.toml", "--no-report"]
        assert main([*map(str, arguments)]) == 0
    return out / "group"


def found(folder, label="*"):
    """The planted regions in which at least half of the voxels survive the correction."""
    (path,) = folder.glob(f"*_contrast-{label}_desc-*_thresholded.nii.gz")
    image = nib.load(path)
    z = image.get_fdata()
    places, survives = (
        apply_affine(image.affine, np.argwhere(np.isfinite(z))),
        z[np.isfinite(z)] != 0,
    )
    near = {
        name: np.linalg.norm(places - centre, axis=1) < PLANTED["RADIUS_MM"]
        for name, centre in PLANTED["CENTRES"].items()
    }
    assert survives[~np.any(list(near.values()), axis=0)].sum() <= 4
    return {
        name for name, inside in near.items() if inside.any() and survives[inside].mean() >= 0.5
    }


def test_the_nine_hypotheses_of_mixed_gambles(tmp_path):
    group = analyse("gambles", tmp_path)
    both, striatum, vmpfc, amygdala = {"vmPFC", "striatum"}, {"striatum"}, {"vmPFC"}, {"amygdala"}
    expected = [both, both, striatum, striatum, vmpfc, vmpfc, set(), amygdala, amygdala]
    assert [found(group / f"h{number}") for number in range(1, 10)] == expected


def test_a_factorial_design_with_a_conjunction_and_time_courses(tmp_path):
    group = analyse("factorial", tmp_path)
    assert found(group / "anova", "gladMinusSad") == {"fusiform", "frontal"}
    assert found(group / "anova", "load") == {"parietal", "frontal"}
    assert found(group / "anova", "faceByLoad") == {"frontal"}
    courses = pd.read_table(group / "desc-timeCourses_regions.tsv").query("region == 'parietal'")
    mean = courses.pivot_table("signal", "lag", "condition")
    assert 4 <= mean["sad_high"].idxmax() <= 8
    unit = event_responses(np.zeros(1), np.full(1, 2.0), mean.index.to_numpy())[:, 0]
    for size, load in enumerate(["low", "mid", "high"]):
        course = mean[[f"sad_{load}", f"glad_{load}"]].mean(axis=1)
        np.testing.assert_allclose(course, size * unit, atol=0.15)  # three standard errors
    assert found(group / "load", "both") == {"parietal"}


def test_a_longitudinal_study_with_siblings_and_drop_outs(tmp_path):
    group = analyse("longitudinal", tmp_path)
    assert (found(group, "facesDecline"), found(group, "facesSymptoms")) == (
        {"parietal"},
        {"frontal"},
    )
    tests = pd.read_table(next(group.glob("*desc-tests_regions.tsv"))).set_index(["test", "region"])
    assert (tests["subjects"] == 16).all() and tests["converged"].all()
    planted = {("decline", "parietal"): -0.15, ("symptoms", "frontal"): 0.4}
    for place, row in tests.iterrows():
        assert abs(row["effect"] - planted.get(place, 0)) < 3 * row["standard_error"] < 0.1
    of_families = tests.loc["decline", "var(intercept | family)"]
    assert of_families["fusiform"] > 0.3 > of_families.drop("fusiform").max()
    assert np.nanmax(gf.load(group, "group").components["intercept | family"]) > 0.3


def test_a_code_carries_over_between_tasks_at_its_lags_and_remembered_items_return(tmp_path):
    group = analyse("two_tasks", tmp_path)
    decoded, items = (
        pd.read_table(next(group.rglob(f"task-recall+study_*desc-{name}Tests_regions.tsv")))
        for name in ("decoding", "items")
    )
    curves = decoded.query("contrast == 'accuracy by lag' and region != 'whole mask'")
    passing = curves.query("p_fwe <= 0.05").groupby("region")["lag"].agg(set)
    assert list(passing.index) == ["fusiform"] and {4, 6} <= passing.iloc[0] <= {2, 4, 6, 8}
    passing = items.query("p_fwe <= 0.05")
    assert set(passing["region"]) == {"frontal"}
    page = of_group(group.parent).page()[0]
    assert "in one training and test split." in page.methods["Decoding"]
    assert "the mean of accuracy (score - chance)" in (group / "hypotheses.tsv").read_text("utf-8")
    names = ["", " remembered", " remembered - forgotten"]
    assert set(passing["contrast"]) == {f"item similarity{name}" for name in names}


def test_a_stop_signal_task_with_faultless_and_restless_subjects(tmp_path):
    group = analyse("stop_signal", tmp_path)
    assert (found(group, "stopping"), found(group, "errors")) == ({"frontal"}, {"cingulate"})
    tested = pd.read_table(next(group.glob("*contrast-errors_desc-model_inputs.tsv")))
    assert tested["participant_id"].tolist() == [f"sub-{number:02}" for number in range(3, 12)]
    quality = pd.read_table(group / "quality.tsv")
    assert quality["participant_id"][quality["excluded"]].tolist() == ["sub-11", "sub-12", "sub-12"]


def test_a_learning_study_tells_errors_from_rewards_under_every_variant(tmp_path):
    bids, out = PLANTED["write_study"]("learning", tmp_path / "bids", 12), tmp_path / "out"
    (bids / "code").mkdir()
    model = shutil.copy(PIPELINES / "learning.toml", bids / "code")
    quick = "--noise", "ols", "--no-report", "--participant-label", "01", "02", "03", "04", "12"
    for level in ("participant", "group"):
        assert main([*map(str, ["run", bids, out, level, "--model", model, *quick])]) == 0
    table = pd.read_table(out / "group/variants.tsv").query("test == 'error over reward'")
    table = table.set_index(["region", "variant"]).sort_index()
    assert (table.loc["striatum", "effect"] > 0.05).all()
    assert (table.loc["vmPFC", "effect"] < -0.05).all()
    subjects = {"main": 4, "smoothed": 4, "motion24": 4, "everyone": 5}
    assert table.loc["vmPFC", "subjects"].to_dict() == subjects
    methods = of_group(out).page()[0].methods
    assert "The data were 8 runs" in methods["First-level fit"]  # and not the variants' too
    assert "centred in each condition" in methods["First-level fit"]
    assert "response_rate was the mean of responded" in methods["Sample"]
