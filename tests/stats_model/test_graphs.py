import shutil
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmfmri as gf
from glmfmri.cli import main
from glmfmri.study import read_model_file
from validation.stats_models import write_dataset

SUBJECTS = [f"{k:02}" for k in range(1, 7)]


def run_group_level(root, out, model):
    return gf.run_study(root, out, model, level="group", report=False)


def image(folder, pattern):
    (path,) = [p for p in folder.rglob(f"{pattern}_statmap.nii.gz") if ".glmfmri" not in p.parts]
    return nib.load(path).get_fdata().ravel()


@pytest.fixture(scope="module")
def study(tmp_path_factory, node, run_node, save):
    """Six subjects, fitted through a Subject node. `group` adds a Dataset node and runs it."""
    folder = tmp_path_factory.mktemp("study")
    root, out = write_dataset(folder / "bids", subjects=6), folder / "out"
    first = run_node(), node("Subject", "subject", ["subject", "contrast"], kind="meta")
    assert not gf.run_study(root, out, save(*first), report=False).failed

    def group(last, only=("faces",)):
        edges = [{"Source": "run", "Destination": "subject"}]
        edges += [{"Source": "subject", "Destination": last["Name"], "Filter": {"contrast": only}}]
        return run_group_level(root, out, read_model_file(save(*first, last, Edges=edges)))

    def effects(name):
        pattern = f"task-t_space-MNI_contrast-{name}_stat-effect"
        return np.array([image(out, f"sub-{label}_{pattern}") for label in SUBJECTS])

    people = pd.read_csv(root / "participants.tsv", sep="\t")
    return SimpleNamespace(**locals())


def test_toml_and_stats_model_give_the_same_maps(study, node, tmp_path):
    toml = tmp_path / "model.toml"
    toml.write_text(
        '[contrasts]\nfaces = "face - house"\nany = ["face", "house"]\n'
        '[group]\nformula = "sex"\ncontrasts = { sex = "M - F" }\n'
    )
    gf.run_study(study.root, tmp_path, toml, report=False)
    run_group_level(study.root, tmp_path, read_model_file(toml))
    steps, contrasts = [{"Name": "Factor", "Input": "sex"}], [("sex", {"sex.M": 1, "sex.F": -1})]
    study.group(node("Dataset", "all", ["contrast"], ["sex.*"], "glm", contrasts, steps))
    names = [f"sub-{s}*MNI_contrast-{c}" for s in SUBJECTS for c in ("faces", "any")]
    for name in [*names, "task-t*contrast-facesSex"]:
        for stat in ("effect", "variance", "z"):
            ours, theirs = (image(out, f"{name}_stat-{stat}") for out in (study.out, tmp_path))
            assert np.isfinite(ours).all()
            assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    assert study.effects("faces")[:, :9].mean() == pytest.approx(2, abs=0.25)


def test_group_covariates_are_not_centred_unless_the_file_says_so(study, node):
    age, effects = study.people["age"].to_numpy(), study.effects("faces")
    for steps, covariate in ([], age), ([{"Name": "Demean", "Input": "age"}], age - age.mean()):
        study.group(node("Dataset", "all", ["contrast"], [1, "age"], steps=steps))
        fits = [stats.linregress(covariate, column) for column in effects.T]
        group = study.out / "group"
        assert_allclose(image(group, "*-faces_stat-effect"), [f.intercept for f in fits], atol=1e-4)
        assert_allclose(image(group, "*-facesAge_stat-effect"), [f.slope for f in fits], atol=1e-5)
        in_python = gf.fit_group(effects, {"age": age}, "age").contrast("age")
        assert_allclose(image(group, "*-facesAge_stat-t"), in_python.stat, atol=1e-3)


def test_group_by_a_variable_gives_a_model_for_each_value(study, node):
    study.group(node("Dataset", "all", ["contrast", "sex"]))
    expected = stats.ttest_1samp(study.effects("faces")[study.people["sex"] == "M"], 0).statistic
    assert_allclose(image(study.out, "*node-all_sex-M_contrast-faces_stat-t"), expected, rtol=1e-3)


def test_two_contrasts_of_a_subject_are_not_taken_for_independent(study, node):
    both = [("both", [{"faces": 1, "house": 0}, {"faces": 0, "house": 1}])]
    paired = [("paired", {"faces": 1, "house": -1})]
    last = node("Dataset", "all", [], ["faces", "house"], "glm", both + paired)
    study.group(last, ["faces", "house"])
    values = np.stack([study.effects("faces"), study.effects("house")]).T
    expected = stats.ttest_rel(values[..., 0], values[..., 1], axis=1).statistic
    assert_allclose(image(study.out, "*contrast-paired_stat-t"), expected, rtol=1e-3)
    squares = np.array([6 * v.mean(0) @ np.linalg.solve(np.cov(v.T), v.mean(0)) for v in values])
    assert_allclose(image(study.out, "*contrast-both_stat-F"), squares * 4 / 10, rtol=1e-3)


@pytest.mark.parametrize(
    ("group_by", "x", "named"),
    [
        ([], [1], "would average the contrasts"),
        (["contrast"], ["age"], "no intercept"),
        (["contrast"], [1, "sex"], "use Factor"),
        (["contrast"], [1, "sex.male"], "0 for every map"),
        (["contrast"], [1, "aeg"], "Did you mean 'age'"),
        (["contrast", "site"], [1], "'site'"),
        ([], ["faces", "house", "age"], "one node cannot fit"),
    ],
)
def test_group_models_that_would_mislead_are_refused(study, node, group_by, x, named):
    with pytest.raises(gf.GlmfmriError, match=named):
        study.group(node("Dataset", "all", group_by, x), ["faces", "house"])


def test_only_changes_within_subjects_are_fitted_again(study, node, run_node, save):
    last = node("Dataset", "all", ["contrast"])
    again = gf.run_study(study.root, study.out, save(*study.first, last), report=False)
    assert again.tally == "6 unchanged"
    other = save(
        run_node(HRF={"Variables": ["trial_type.face"], "Model": "spm"}), study.first[1], last
    )
    with pytest.raises(gf.GlmfmriError, match="participant level again"):
        run_group_level(study.root, study.out, read_model_file(other))


def test_a_level_that_no_run_has_stops_the_study_before_it_starts(study, run_node, save, tmp_path):
    with pytest.raises(gf.GlmfmriError, match=r"No run has an event of 'trial_type\.fcae'"):
        gf.run_study(study.root, tmp_path / "out", save(run_node("trial_type.fcae")))
    assert not (tmp_path / "out").exists()


def test_a_faulty_dataset_node_stops_the_study_before_it_starts(study, node, save, tmp_path):
    model = save(*study.first, node("Dataset", "all", ["contrast"], ["age"]))
    with pytest.raises(gf.GlmfmriError, match="no intercept"):
        gf.run_study(study.root, tmp_path / "out", model)
    assert not (tmp_path / "out").exists()


def test_dry_run_names_what_the_file_leaves_out(study, run_node, save, tmp_path, capsys):
    model = save(run_node(Options={}, Software={"SPM": {}}), Input={"subject": ["02"]})
    assert not main(
        [*map(str, ["run", study.root, tmp_path, "participant", "-m", model, "--dry-run"])]
    )
    printed = " ".join("".join(capsys.readouterr()).split())
    assert "slow drift is not removed" in printed and "'SPM' do not apply" in printed
    assert "0 drift terms" in printed and "sub-01" not in printed


def test_a_run_that_lacks_a_level_is_left_out_of_its_contrasts(study, save, tmp_path):
    root = shutil.copytree(study.root, tmp_path / "bids")
    (events,) = root.glob("sub-01/func/*run-2_events.tsv")
    events.write_text(events.read_text().replace("\tface\t", "\tother\t"))
    out = tmp_path / "out"
    result = gf.run_study(root, out, save(*study.first), participants="01", report=False)
    assert any("'trial_type.face'" in notice for notice in result.notices)
    alone = image(study.out, "sub-01*run-1*contrast-faces_stat-effect")
    assert_allclose(image(out, "*contrast-faces_stat-effect"), alone, atol=1e-5)


def test_nodes_within_a_subject_against_closed_forms(node, run_node, save, tmp_path):
    root, out = write_dataset(tmp_path / "bids", subjects=1, sessions="ab"), tmp_path / "out"
    by_subject, late = ["subject", "contrast"], [{"Name": "Factor", "Input": "runnum"}]
    nodes = [
        run_node(),
        node("Session", "session", [*by_subject, "session"], kind="meta"),
        node("Subject", "both", by_subject, kind="meta"),
        node("Subject", "ols", by_subject),
        node(
            "Subject", "late", by_subject, [1, "runnum.2"], "meta", [("d", {"runnum.2": 1})], late
        ),
    ]
    edges = [{"Source": "session", "Destination": "both"}] + [
        {"Source": "run", "Destination": name, "Filter": {"contrast": "faces"}}
        for name in ("session", "ols", "late")
    ]
    assert not gf.run_study(root, out, save(*nodes, Edges=edges), report=False).failed

    def maps(starts, stat):
        return np.array([image(out, f"*{start}*contrast-faces_stat-{stat}") for start in starts])

    def mean(starts):
        return np.average(maps(starts, "effect"), axis=0, weights=1 / maps(starts, "variance"))

    runs = [f"ses-{session}*run-{run}" for session in "ab" for run in "12"]
    sessions = ["ses-a*node-session", "ses-b*node-session"]
    assert_allclose(maps(sessions, "effect"), [mean(runs[:2]), mean(runs[2:])], atol=5e-3)
    assert_allclose(maps(["node-both"], "effect")[0], mean(sessions), atol=1e-5)
    difference = mean(runs[1::2]) - mean(runs[::2])
    assert_allclose(image(out, "*node-late_contrast-facesD_stat-effect"), difference, atol=5e-3)
    expected = stats.ttest_1samp(maps(runs, "effect"), 0).statistic
    assert_allclose(maps(["node-ols"], "t")[0], expected, rtol=1e-3)
    independent = 1 / (1 / maps(sessions, "variance")).sum(axis=0)
    assert_allclose(maps(["node-both"], "variance")[0], independent, rtol=0.1)


def test_a_replace_that_matches_nothing_stops_the_study(study, node, run_node, save, tmp_path):
    def replace(variable, old):
        return {"Name": "Replace", "Input": variable, "Replace": {old: "x"}}

    run = run_node()
    run["Transformations"]["Instructions"].insert(0, replace("trial_type", "Face"))
    group = node("Dataset", "all", ["contrast"], steps=[replace("sex", "female")])
    for nodes in ([run], [*study.first, group]):
        with pytest.raises(gf.GlmfmriError, match="Replace matches nothing"):
            gf.run_study(study.root, tmp_path, save(*nodes))
    assert not list(tmp_path.rglob("*.nii.gz"))


@pytest.mark.parametrize(("name", "named"), [("any", "F tests do not"), ("face", "mean 'faces'")])
def test_a_filter_that_passes_nothing_stops_the_study(study, node, save, tmp_path, name, named):
    edges = [{"Source": "run", "Destination": "all", "Filter": {"contrast": [name]}}]
    model = save(study.first[0], node("Dataset", "all", ["contrast"]), Edges=edges)
    with pytest.raises(gf.GlmfmriError, match=named):
        gf.run_study(study.root, tmp_path, model)
    assert not list(tmp_path.rglob("*.nii.gz"))


def test_a_mask_further_entities_and_the_names_of_pybids(node, save, tmp_path):
    root = write_dataset(tmp_path / "bids", subjects=1)
    slab = np.zeros((4, 3, 3), np.uint8)
    slab[:2] = 1
    mask = root / "derivatives/fmriprep/space-MNI_label-V1_mask.nii.gz"
    nib.save(nib.Nifti1Image(slab, np.diag([3.0, 3, 3, 1])), mask)
    steps = [{"Name": "Copy", "Input": "trial_type.*", "Output": ["face", "house"]}]
    model = {
        "HRF": {"Variables": ["face"], "Model": "fir", "Parameters": {"fir_delays": [1, 2, 3]}},
        "Options": {"Mask": {"label": "V1", "suffix": "mask"}},
    }
    steps.append({"Name": "Convolve", "Input": "house", "Model": "afni", "Derivative": True})
    x, contrasts = ["face", "house", "rot_[xy]", 1], [("peak", {"face_3": 1})]
    run = node("Run", "run", ["run", "subject"], x, "glm", contrasts, steps, **model)
    path = save(run, Input={"suffix": "bold", "run": [1]})
    assert not gf.run_study(root, tmp_path / "out", path, report=False).failed
    (design,) = (tmp_path / "out/sub-01/func").glob("*_design.tsv")
    columns = ["face_1", "face_2", "face_3", "house", "rot_x", "rot_y", "constant"]
    assert list(pd.read_csv(design, sep="\t")) == columns
    z = image(tmp_path / "out", "*contrast-peak_stat-z").reshape(slab.shape)
    assert np.array_equal(np.isfinite(z), slab)
    assert read_model_file(save(run, Input={"direction": "AP"})).input.filters == {"dir": ("AP",)}
